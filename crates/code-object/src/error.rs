//! Why a program could not be written, or a code object read.

use gpu_arch::Processor;
use isa::{DescriptorField, SourceLocation};

use crate::Misfit;

/// Why a program has no machine code or code object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// An instruction has no encoding.
    #[error(transparent)]
    Instruction(Box<InstructionError>),
    /// A branch names a label that the program does not define.
    #[error("label `{0}` is not defined in this kernel")]
    UndefinedLabel(String),
    /// A label is defined twice.
    #[error("label `{0}` is defined twice; rename one")]
    RepeatedLabel(String),
    /// So many long branches cross one place that relays cannot carry them all.
    #[error("too many branches span more than 96 KiB of code; split the kernel")]
    TooManyLongBranches,
    /// The code is longer than [`MAX_CODE_BYTES`](crate::MAX_CODE_BYTES).
    #[error("the code is longer than {} MiB; split it", crate::MAX_CODE_BYTES >> 20)]
    TooLong,
    /// An alignment directive asks for more than a page.
    #[error("code cannot be aligned to 2^{0} bytes; use 2^12 or less")]
    Alignment(u8),
    /// There is no kernel, or there is code outside the kernels.
    #[error("a code object holds only kernels; give the code an .amdhsa_kernel block")]
    NotAKernel,
    /// A kernel's name is no symbol, or is another kernel's.
    #[error(
        "`{0}` cannot name this kernel; use letters, digits and underscores, in a name that no other has"
    )]
    KernelName(String),
    /// A kernel or its descriptor is for another target than the code object.
    #[error("kernel `{0}` is for another target than the code object")]
    MixedTargets(String),
    /// A descriptor field has a value that the hardware cannot take.
    #[error("kernel `{kernel}`: .amdhsa_{} is {value}, but must be {expected}", .field.name())]
    Descriptor {
        /// The kernel's name.
        kernel: String,
        /// The field.
        field: DescriptorField,
        /// Its value.
        value: u32,
        /// What it may be.
        expected: String,
    },
    /// The metadata or the ELF file could not be serialised.
    #[error("cannot write the code object: {0}")]
    Serialise(String),
}

/// An instruction that has no encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{}cannot encode `{text}`: {}{misfit}",
    .location.as_ref().map(|location| format!("{location}: ")).unwrap_or_default(),
    .operand.map(|position| format!("operand {}: ", position + 1)).unwrap_or_default()
)]
#[non_exhaustive]
pub struct InstructionError {
    /// The instruction, as assembly.
    pub text: String,
    /// Where it was parsed from.
    pub location: Option<SourceLocation>,
    /// The operand at fault, from 0, if one is.
    pub operand: Option<usize>,
    /// What is wrong.
    pub misfit: Misfit,
}

/// Why bytes could not be read as machine code or a code object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The bytes are not an ELF file for AMD GPUs under HSA.
    #[error("not an AMDGPU HSA code object")]
    NotACodeObject,
    /// A bundle holds code objects for these targets, and none of them was asked for.
    #[error("this bundle holds code for {0}; name one of them (--arch)")]
    Bundle(String),
    /// The code object is for another processor than was asked for.
    #[error("the code object is for {found}, not {asked}")]
    OtherProcessor {
        /// Its own processor.
        found: Processor,
        /// The one asked for.
        asked: Processor,
    },
    /// The code object has a version other than 4, 5 or 6.
    #[error("code object version {0} is not supported; compile with -mcode-object-version=5")]
    Version(u32),
    /// The code object is for an unsupported processor.
    #[error("the code object is for an unsupported processor (EF_AMDGPU_MACH {0:#x})")]
    Processor(u32),
    /// The file is truncated, or its parts contradict each other.
    #[error("the code object is corrupt: {0}")]
    Corrupt(String),
    /// The code is longer than [`MAX_CODE_BYTES`](crate::MAX_CODE_BYTES).
    #[error("the code is longer than {} MiB", crate::MAX_CODE_BYTES >> 20)]
    TooLong,
    /// Some bytes are no instruction.
    #[error(
        "the code at offset {offset:#x} ({dword:#010x}) is no {processor} instruction that can be decoded"
    )]
    Instruction {
        /// The processor.
        processor: Processor,
        /// Where, from the start of the kernel.
        offset: usize,
        /// The first four bytes there.
        dword: u32,
    },
    /// A branch leads out of the kernel, or into the middle of an instruction.
    #[error("the branch at offset {0:#x} does not lead to an instruction of its kernel")]
    Branch(usize),
}
