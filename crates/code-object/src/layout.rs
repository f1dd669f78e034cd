//! Where a program's instructions lie in its machine code.

use isa::{Directive, Instruction, Program};

use crate::{
    WriteError,
    assemble::Draft,
    symbols::{self, Place, Reference},
};

/// The offset of each of a program's instructions, for following addresses within it. Long branches
/// get no relays, and an instruction that has no encoding counts as eight bytes.
pub struct CodeLayout {
    /// One for each instruction, and then the end.
    starts: Vec<u32>,
    bytes: Vec<u8>,
    /// The operations that name symbols, by position.
    symbolic: Vec<(usize, Place)>,
}

impl CodeLayout {
    /// Lays out `program`.
    ///
    /// # Errors
    /// If the code is too long, or a label is defined twice.
    pub fn new(program: &Program) -> Result<Self, WriteError> {
        let mut draft = Draft::lay_out(program, |_| Ok(&[0; 8]))?;
        draft.resolve();
        let Draft { mut starts, code, symbolic, .. } = draft;
        starts.push(code.bytes.len() as u32);
        Ok(Self { starts, bytes: code.bytes, symbolic })
    }

    /// The layout of decoded code. `starts` ends with its length.
    pub(crate) fn decoded(starts: Vec<u32>) -> Self {
        Self { starts, bytes: Vec::new(), symbolic: Vec::new() }
    }

    /// The machine code, with zeros for the values of symbols.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The first byte of the instruction at `position`, or for one past the last the code's length.
    pub fn offset(&self, position: usize) -> u64 {
        self.starts[position].into()
    }

    /// The position of the first of `program`'s instructions and labels at `offset`, or after it if
    /// it lies in an alignment's padding. `None` within an instruction or outside the code.
    pub fn position(&self, program: &Program, offset: u64) -> Option<usize> {
        let position = self.starts.partition_point(|&start| u64::from(start) < offset);
        let is_in_padding = || {
            let directive = program.instructions[position - 1].attached_directive();
            offset.is_multiple_of(4)
                && matches!(
                    directive,
                    Some(Directive::Align { .. } | Directive::AlignWithin { .. })
                )
        };
        (u64::from(*self.starts.get(position)?) == offset || is_in_padding()).then_some(position)
    }

    /// Each instruction of `program` that names symbols, with their values in their place, and its
    /// position. `address` gives each name's offset from the start of the code. An
    /// instruction is left out if one of its symbols has no value.
    pub fn resolve(
        &self,
        program: &Program,
        address: &mut dyn FnMut(&str, Reference) -> Option<u64>,
    ) -> Vec<(usize, Instruction)> {
        let resolve = |&(position, place): &(usize, Place)| {
            let instruction = &program.instructions[position];
            Some((position, symbols::resolve(program, instruction, place, address)?))
        };
        self.symbolic.iter().filter_map(resolve).collect()
    }

    /// Looks up the offset of a label of `program`, or of the kernel's own name.
    pub fn label_offsets(&self, program: &Program) -> impl Fn(&str) -> Option<u64> {
        let positions = program.label_positions();
        move |name| {
            let position = program.labels.get(name).and_then(|label| positions[label.index()]);
            Some(self.offset(position.or((program.name() == Some(name)).then_some(0))?))
        }
    }
}
