//! Programs as assembly text.

mod file;
mod linked;
mod listing;
mod operation;

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use crate::{Instruction, Labels, Module, Program};

/// How much a listing says besides the code. Each level adds to those before it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verbosity {
    /// Only the code.
    None,
    /// Warnings.
    Warning,
    /// Comments that stand alone, as headings.
    Terse,
    /// All comments.
    #[default]
    Info,
    /// Control ops, allocations, extra operands, referenced arguments and locks.
    Verbose,
    /// Predicted stalls and queue lengths.
    Debug,
    /// Each instruction's category and whole status.
    Trace,
}

impl Program {
    /// A complete assembly file with descriptor and metadata, or for a fragment only the code.
    pub fn to_assembly(&self, verbosity: Verbosity) -> String {
        let mut text = String::with_capacity(self.instructions.len() * 56 + 4096);
        // Writing to a string cannot fail.
        let _ = file::write(&mut text, self, verbosity);
        text
    }
}

impl Module {
    /// An assembly file of one of its kernels that stands alone: with the functions and the data.
    pub fn to_assembly_of(&self, kernel: &Program, verbosity: Verbosity) -> String {
        let mut text = kernel.to_assembly(verbosity);
        let _ = linked::write(&mut text, self, verbosity);
        text
    }
}

/// The assembly at the default [`Verbosity`].
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_assembly(Verbosity::default()))
    }
}

impl Instruction {
    /// The operation on one line, without attached parts. With no operation, the label it defines.
    pub fn display<'a>(&'a self, labels: &'a Labels) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| {
            let mut text = String::new();
            match self.defined_label().filter(|_| self.opcode().is_none()) {
                Some(label) => write!(text, "{}:", operation::label_name(label, labels))?,
                None => operation::write(&mut text, self, labels)?,
            }
            f.pad(&text)
        })
    }
}

/// As [`Instruction::display`], with labels shown by number.
impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(&Labels::default()).fmt(f)
    }
}

/// As in assembly, with labels shown by number.
impl fmt::Display for crate::Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        operation::write_operand(&mut text, *self, &Labels::default())?;
        f.pad(&text)
    }
}
