//! Generates, verifies and launches AMD GPU kernels.
