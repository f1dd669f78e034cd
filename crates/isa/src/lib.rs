//! AMDGPU instructions and programs, with assembly text in and out.
