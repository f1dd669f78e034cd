//! Kernel graphs lowered to scheduled AMDGPU machine code.
