//! Finds the opcodes of the few mnemonics that a kernel uses again and again.

use gpu_arch::Processor;
use isa::Opcode;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Context;

const USUAL_MNEMONICS: usize = 100;

/// The mnemonics looked up so far.
pub(super) struct Opcodes(FxHashMap<Spelling, Option<Opcode>>);

/// A mnemonic of 8 to 24 bytes, as words that are quick to hash and compare. They may overlap.
#[derive(PartialEq, Eq)]
struct Spelling {
    first: u64,
    middle: u64,
    last: u64,
    length: usize,
}

impl Spelling {
    #[inline]
    fn of(mnemonic: &str) -> Option<Self> {
        let (bytes, length) = (mnemonic.as_bytes(), mnemonic.len());
        let word = |start: usize| bytes[start..].first_chunk().copied().map(u64::from_ne_bytes);
        let end = length.checked_sub(8).filter(|&end| end <= 16)?;
        Some(Self { first: word(0)?, middle: word(end / 2)?, last: word(end)?, length })
    }
}

impl std::hash::Hash for Spelling {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.first ^ self.last.rotate_left(29));
    }
}

impl Opcodes {
    pub(super) fn new() -> Self {
        Self(FxHashMap::with_capacity_and_hasher(USUAL_MNEMONICS, FxBuildHasher))
    }

    #[cold]
    fn learn(&mut self, processor: Processor, mnemonic: &str) -> Option<Opcode> {
        let opcode = processor.opcode(mnemonic);
        self.0.extend(Spelling::of(mnemonic).map(|spelling| (spelling, opcode)));
        opcode
    }
}

impl Context {
    /// As [`Processor::opcode`], but many times quicker for a mnemonic that was asked for before.
    #[inline(never)]
    pub(crate) fn opcode(&mut self, mnemonic: &str) -> Option<Opcode> {
        match Spelling::of(mnemonic).and_then(|spelling| self.opcodes.0.get(&spelling)) {
            Some(&known) => known,
            None => self.opcodes.learn(self.processor(), mnemonic),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mnemonic_is_taken_for_another() {
        let processor = Processor::Gfx950;
        let mut ctx = Context::for_target(processor, "kernel", crate::Options::default());
        for opcode in processor.opcodes().chain(processor.opcodes()) {
            assert_eq!(ctx.opcode(opcode.mnemonic()), Some(opcode));
        }
        assert_eq!(ctx.opcode("v_no_such_opcode"), None);
    }
}
