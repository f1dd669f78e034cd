//! Observers that price AMDGPU instructions and add their registers, waits and nops.
