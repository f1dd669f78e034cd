//! AMDGPU instructions and programs, with assembly text in and out.
//!
//! ```
//! use isa::{Counter, Instruction, ParseOptions, Processor, Register, Target, WaitCount, operands};
//!
//! let gpu = Processor::Gfx942;
//! let text = ".set SUM, 4 \n ds_read_b32 v[SUM], v0 offset:8*2  ; a fragment";
//! let mut program = ParseOptions::new().target(Target::from(gpu)).parse(text)?.programs.remove(0);
//!
//! let sum = Register::vgpr(4, 1);
//! let add = Instruction::new(gpu.opcode("v_add_f32").unwrap(), &operands![sum, 1.0, sum]);
//! program.instructions.push(add.with_wait(WaitCount::of(Counter::Ds, 0)));
//!
//! assert!(program.to_string().ends_with("
//!     ds_read_b32 v4, v0 offset:16
//!     s_waitcnt lgkmcnt(0)
//!     v_add_f32 v4, 1.0, v4\n"));
//! # Ok::<(), isa::ParseError>(())
//! ```
//!
//! A [`Program`] is a list of [`Instruction`]s with a [`KernelDescription`], whose [`LaunchRule`]
//! turns named values into argument bytes and a grid. [`ControlFlowGraph`] and [`Summary`] analyse
//! a program. [`InstructionStatus`] is what a scheduler's observers predict about an instruction.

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
pub use gpu_arch::{self, Counter, Encoding, Modifier, Opcode, Processor, Target};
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
pub use parse::{ParseError, ParseErrorKind, ParseOptions, evaluate, parse, parse_definition};
pub use print::Verbosity;
pub use program::{Module, Program, StaticData};
pub use register::{Register, RegisterKind, VirtualRegister};
pub use status::{CoexecCategory, DisallowedCoexec, InstructionStatus};
pub use summary::{InstructionMix, Summary};
pub use syntax::is_symbol;
pub use wait::WaitCount;
