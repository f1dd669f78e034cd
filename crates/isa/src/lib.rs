//! AMDGPU instructions and programs, with assembly text in and out.

mod descriptor;
mod instruction;
mod kernel;
mod label;
mod launch;
mod operand;
mod program;
mod register;
mod status;
mod wait;

pub use descriptor::{DescriptorField, KernelDescriptor};
pub use gpu_arch::{Counter, Encoding, Modifier, Opcode};
pub use instruction::{
    AddressPattern, Allocation, BodyLocation, Dependency, Directive, Instruction, LockOperation,
    ModelledAddresses, SourceLocation, Text,
};
pub use kernel::{Argument, ArgumentKind, KernelDescription};
pub use label::{Label, Labels};
pub use launch::{
    ArgType, ArgValue, ArgValues, Derived, LaunchError, LaunchExpr, LaunchOp, LaunchRule,
    PackedLaunch, Parameter, Precondition, ScratchPolicy, Workspace, WorkspaceSize,
};
pub use operand::{Half, Operand, Value};
pub use program::{Module, Program};
pub use register::{Register, RegisterKind, VirtualRegister};
pub use status::{CoexecCategory, DisallowedCoexec, InstructionStatus};
pub use wait::WaitCount;
