//! What follows from the operations that fill and read LDS.

use gpu_arch::{Processor, TransposingRead};
use ldsmodel::Op as LdsOp;

use super::{BlockId, Kernel, OpId, Read};
use crate::{
    Result,
    layout::{Image, LdsPattern},
};

impl Kernel {
    /// The operations of `block` that put tiles in LDS.
    pub(crate) fn fills(&self, block: BlockId) -> Vec<OpId> {
        self.ops(block).filter(|(_, op)| op.fills_lds()).map(|(id, _)| id).collect()
    }

    /// Buffers that `fill` needs to keep `tiles` consecutive tiles.
    pub(crate) fn lds_buffers(&self, fill: OpId, tiles: u32) -> u32 {
        match self[fill].as_copy() {
            Some(copy) if copy.is_tensor && copy.batch > 1 => tiles.div_ceil(copy.batch) + 1,
            Some(copy) if copy.batch > 1 => (tiles + copy.batch - 2).div_ceil(copy.batch) + 1,
            Some(copy) if copy.is_doubled => tiles.max(2),
            _ => tiles,
        }
    }

    /// The image of `fill`, with the elements that its writes count.
    pub(crate) fn written_image(&self, fill: OpId) -> Image {
        let image = *self.image(self[fill].result());
        match self[fill].as_copy().map(|copy| copy.access.ty.bits()) {
            Some(bits) if bits != image.bits => Image { bits, pitch: bits, ..image },
            _ => image,
        }
    }

    /// The LDS that `tiles` consecutive tiles of all `fills` take.
    pub(crate) fn lds_bytes(&self, fills: &[OpId], tiles: u32) -> u64 {
        let bytes =
            |&fill: &OpId| self.image(self[fill].result()).bytes() * self.lds_buffers(fill, tiles);
        fills.iter().map(bytes).map(u64::from).sum()
    }
}

impl Read {
    /// Its accesses to an image of `bits`-bit elements.
    pub(crate) fn pattern(&self, processor: Processor, bits: u32) -> Result<LdsPattern<'_>> {
        match transposing_read(processor, bits).filter(|_| self.transposes) {
            Some(instruction) => {
                LdsPattern::new(&self.fetches, bits, |_| instruction.mnemonic.parse())
            }
            None => LdsPattern::new(&self.fetches, bits, LdsOp::read),
        }
    }
}

/// The read that transposes elements of `bits` bits.
pub(crate) fn transposing_read(
    processor: Processor,
    bits: u32,
) -> Option<&'static TransposingRead> {
    processor.transposing_reads().iter().find(|read| read.element_bits == bits)
}

/// Whether elements of `bits` bits fill registers. A factor then needs no transposing, as its lanes
/// can read one element from each line at the LDS's full rate.
pub(crate) fn is_read_singly(bits: u32) -> bool {
    bits >= 32
}

/// Whether a wave can move a whole tile from memory to LDS with one instruction.
pub(crate) fn has_tensor_loads(processor: Processor) -> bool {
    processor.opcode("tensor_load_to_lds").is_some()
}
