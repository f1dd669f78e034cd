//! Swaps vectors between lanes, so that each store fills whole sectors of memory.
//!
//! A 32x32 matrix instruction gives a row to only two lanes, whose vectors make half a sector. So two
//! vectors that follow one another trade places between lanes 16 apart:
//!
//! ```text
//!            lanes 0 to 15          lanes 16 to 31
//! first      rows 0.., bytes 0..    rows 16.., bytes 0..    =>   rows 0.., bytes 0..    rows 0.., bytes 32..
//! second     rows 0.., bytes 32..   rows 16.., bytes 32..   =>   rows 16.., bytes 0..   rows 16.., bytes 32..
//! ```

use isa::{VirtualRegister, operands};

use super::Selector;
use crate::{
    graph::Access,
    layout::{Digits, LANE, REGISTER, Vectors, bits},
};

const SWAP: &str = "v_permlane16_swap_b32";
/// The bit of a lane's index in which the partners of a swap differ.
const SWAPPED_BIT: usize = 4;
/// Memory takes as long to write any part of a sector as the whole.
const SECTOR_BITS: u32 = 64 * 8;

impl Selector {
    /// What `vectors` are once each pair is [swapped](Self::swap_vectors), if that fills sectors.
    pub(crate) fn in_sectors(&mut self, access: &Access, vectors: &Vectors) -> Option<Vectors> {
        let (layout, axis) = (&vectors.layout, access.contiguous);
        let (mut registers, mut lanes): (Digits, Digits) =
            (bits(layout.registers()).collect(), bits(layout.lanes()).collect());
        let along = lanes.iter().filter(|digit| digit.moves_along(axis));
        let run = along.fold(vectors.length, |run, digit| run * digit.size);
        let (next, lane) =
            (registers.get_mut(vectors.length.ilog2() as usize)?, lanes.get_mut(SWAPPED_BIT)?);
        let fills = 2 * run * access.ty.bits() == SECTOR_BITS
            && (next.axis, next.stride, next.size) == (axis, run, 2)
            && lane.moves_along(access.strided())
            && vectors.bytes(access.ty.bits()) >= 4;
        std::mem::swap(next, lane);
        (fills && !access.gathered.contains(&true) && self.has(SWAP)).then(|| Vectors {
            layout: layout.with(REGISTER, registers).with(LANE, lanes),
            length: vectors.length,
        })
    }

    pub(crate) fn swap_vectors(&mut self, first: VirtualRegister, second: VirtualRegister) {
        for dword in 0..first.count() {
            self.ctx.op(SWAP, &operands![first.part(dword, 1), second.part(dword, 1)]);
        }
    }
}
