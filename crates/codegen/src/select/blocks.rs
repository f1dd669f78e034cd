//! Clears or copies a whole block of registers with one matrix instruction.
//!
//! It adds a product of integer zeros to the block, which changes no bit of it, whatever its type.

use gpu_arch::{DataType, Processor, RegisterFile};
use isa::{Operand, VirtualRegister, operands};

use super::Selector;

/// Such an instruction.
#[derive(Clone, Copy)]
pub(super) struct Mover {
    dwords: u32,
    mnemonic: &'static str,
}

/// Those of `processor`. Each takes one register of each factor.
pub(super) fn movers(processor: Processor) -> Vec<Mover> {
    let lanes = processor.limits().wave_size;
    let suitable = processor.matrix_instructions().filter(|each| {
        each.a_types == [DataType::I8] && each.m * each.k * each.blocks == 4 * lanes
    });
    let mover = |each: &gpu_arch::MatrixInstruction| Mover {
        dwords: each.m * each.n * each.blocks / lanes,
        mnemonic: each.mnemonic,
    };
    suitable.filter(|_| processor.matrix_unit().constant_addend).map(mover).collect()
}

impl Selector {
    /// The largest block of `file` that one instruction moves, and that divides `dwords`.
    pub(crate) fn block_size(&self, file: RegisterFile, dwords: u32) -> Option<u32> {
        let is_reached = file == RegisterFile::Accumulator
            || !self.ctx.processor().matrix_unit().accumulates_in_agprs;
        let sizes = self.movers.iter().map(|mover| mover.dwords);
        sizes.filter(|&size| is_reached && dwords.is_multiple_of(size)).max()
    }

    /// `count` new tuples of `dwords` zeros each, unless they make no whole blocks.
    pub(crate) fn zeroed_blocks(
        &mut self,
        name: &'static str,
        file: RegisterFile,
        dwords: u32,
        count: u32,
    ) -> Option<Vec<VirtualRegister>> {
        let size = self.block_size(file, dwords * count).filter(|it| it.is_multiple_of(dwords))?;
        let mut tuples = Vec::new();
        for _ in 0..dwords * count / size {
            let block = self.ctx.named_register(name, file, size);
            self.move_block(block, 0.into());
            tuples.extend((0..size / dwords).map(|index| block.part(index * dwords, dwords)));
        }
        Some(tuples)
    }

    /// Sets `dst` to zero. AGPRs are written one at a time, unless they are a block.
    pub(crate) fn clear(&mut self, dst: VirtualRegister) {
        let is_block = dst.file() == RegisterFile::Accumulator
            && dst.offset().is_multiple_of(dst.count())
            && self.block_size(dst.file(), dst.count()) == Some(dst.count());
        if is_block { self.move_block(dst, 0.into()) } else { self.ctx.fill(dst, 0) }
    }

    /// Copies zero, or another block of its file, to `dst`, which has a [block's size](Self::block_size).
    pub(crate) fn move_block(&mut self, dst: VirtualRegister, source: Operand) {
        let mover = self.movers.iter().find(|mover| mover.dwords == dst.count());
        let (mnemonic, zero) = (mover.expect("it is a block").mnemonic, self.exprs.int(0));
        let zero = self.vector(zero);
        self.ctx.op(mnemonic, &operands![dst, zero, zero, source]);
    }
}
