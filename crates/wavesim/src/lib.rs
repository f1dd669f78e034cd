//! Runs AMDGPU kernels on the CPU, finds their faults and times them.
pub mod timing;
