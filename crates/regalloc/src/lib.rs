//! Register and LDS allocators for AMD GPU kernels.
