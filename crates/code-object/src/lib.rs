//! AMDGPU machine code and HSA code objects, written and read.
