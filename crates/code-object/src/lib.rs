//! AMDGPU machine code and HSA code objects, written and read without LLVM.
//!
//! ```
//! use code_object::isa::{Instruction, KernelDescription, Processor, Program};
//!
//! let target = Processor::Gfx942.into();
//! let mut program = Program::new(target);
//! program.kernel = Some(KernelDescription::new("nothing", target));
//! let end = Processor::Gfx942.opcode("s_endpgm").expect("every processor has it");
//! program.instructions.push(Instruction::new(end, &[]));
//!
//! assert_eq!(code_object::encode(&program)?, [0x00, 0x00, 0x81, 0xbf]);
//! let module = code_object::read(&code_object::write(&program)?)?;
//! assert_eq!(module.programs[0].instructions, program.instructions);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assemble;
mod bundle;
mod descriptor;
mod disassemble;
mod elf;
mod error;
mod instruction;
mod jumps;
mod layout;
mod lift;
mod relay;
mod symbols;

pub use error::{InstructionError, ReadError, WriteError};
use gpu_arch::{Processor, Target};
pub use instruction::Misfit;
pub use isa;
use isa::{Module, Program};
pub use layout::CodeLayout;
pub use lift::lift;
pub use symbols::Reference;

/// The most machine code that is written or read. The largest real kernels have under 1 MiB.
pub const MAX_CODE_BYTES: usize = 16 << 20;

/// The machine code of a program. Each instruction gets the encoding that `llvm-mc` would choose,
/// and branches too long for their field go through relays.
///
/// # Errors
/// If an instruction has no encoding, or a label is missing.
pub fn encode(program: &Program) -> Result<Vec<u8>, WriteError> {
    Ok(assemble::assemble(program)?.bytes)
}

/// `program` with the relays that [`encode`] gives its long branches, if it has any. Only that form
/// prints as text that other assemblers accept.
///
/// # Errors
/// As [`encode`].
pub fn with_relays(program: &Program) -> Result<Option<Program>, WriteError> {
    let mut draft = assemble::Draft::new(program)?;
    (!draft.resolve()).then(|| relay::with_relays(program, &draft)).transpose()
}

/// The fragment that some machine code holds, at the target's default wave size.
///
/// # Errors
/// If the bytes are not all instructions, or a branch leads out of them.
pub fn decode(target: Target, code: &[u8]) -> Result<Program, ReadError> {
    disassemble::disassemble(Program::new(target), code)
}

/// A loadable code object, version 5, that holds one kernel.
///
/// # Errors
/// As [`encode`], or if the program has no valid kernel description.
pub fn write(program: &Program) -> Result<Vec<u8>, WriteError> {
    elf::write(program.target.into(), &[program])
}

/// A loadable code object that holds all of a module's kernels.
///
/// # Errors
/// As [`write()`], for any of its programs that holds code.
pub fn write_module(module: &Module) -> Result<Vec<u8>, WriteError> {
    let matters = |program: &&Program| {
        program.kernel.is_some()
            || program.instructions.iter().any(|instruction| instruction.opcode().is_some())
    };
    elf::write(module.named_target(), &module.programs.iter().filter(matters).collect::<Vec<_>>())
}

/// The kernels of a code object of version 4 to 6, linked or not, or of a bundle of one. It holds no
/// launch rules, and register counts come back rounded up to what the hardware grants. The programs are
/// as [`lift`] leaves them.
///
/// # Errors
/// If the bytes are not a whole code object for a supported processor.
pub fn read(bytes: &[u8]) -> Result<Module, ReadError> {
    read_for(bytes, None)
}

/// As [`read`], taking `processor`'s code object out of a bundle, and reading generic code as its.
///
/// # Errors
/// As [`read`], or if there is no code for `processor`.
pub fn read_for(bytes: &[u8], processor: Option<Processor>) -> Result<Module, ReadError> {
    if bundle::is_bundle(bytes) {
        return elf::read(bundle::unbundle(&bundle::decompress(bytes)?, processor)?, processor);
    }
    elf::read(bytes, processor)
}

/// Whether `bytes` start as a code object or a bundle of them does, rather than as text.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::elf::ELFMAG) || bundle::is_bundle(bytes)
}
