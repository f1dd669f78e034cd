//! AMDGPU instructions and programs, with assembly text in and out.

mod cfg;
mod descriptor;
mod instruction;
mod kernel;
mod label;
mod launch;
mod metadata;
mod operand;
mod parse;
mod print;
mod program;
mod register;
mod status;
mod summary;
mod syntax;
mod wait;

pub use cfg::{Block, ControlFlowGraph, Loop};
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
pub use metadata::Metadata;
pub use operand::{Half, Operand, Value};
pub use parse::{ParseError, ParseErrorKind, ParseOptions, parse};
pub use print::Verbosity;
pub use program::{Module, Program};
pub use register::{Register, RegisterKind, VirtualRegister};
pub use status::{CoexecCategory, DisallowedCoexec, InstructionStatus};
pub use summary::{InstructionMix, Summary};
pub use syntax::is_symbol;
pub use wait::WaitCount;
