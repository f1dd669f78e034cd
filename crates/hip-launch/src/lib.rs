//! Loads the HIP runtime at run time: devices, buffers and launches.
