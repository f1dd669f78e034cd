//! Packs the scales of neighbouring matrix instructions into one register, so that one read serves all.
//!
//! An instruction takes one byte from each lane, and can pick any of a register's four. Scales that
//! are neighbours in LDS must then go to the same lane of successive instructions, which a
//! [renumbering](super::renumbering) sees to. With row-major scales and four groups of lanes:
//!
//! ```text
//! block of K          0  1  2  3  4  5  6  7
//! lanes, as it was    0  1  2  3  0  1  2  3      two reads of a byte
//! lanes, renumbered   0  0  1  1  2  2  3  3      one read of two bytes
//! ```

use super::renumbering::Span;
use crate::{
    layout::bits,
    tile::{Kind, Op, Packing},
};

/// What the lowest bits of an instruction's repeat and step are to be worth, in rows and in blocks.
#[derive(Clone, Default)]
pub(super) struct Pins {
    pub(super) rows: Vec<u32>,
    pub(super) blocks: Vec<u32>,
}

/// The instructions along the rows or the blocks of a tile of scales.
#[derive(Clone, Copy)]
pub(super) struct Freedom {
    pub(super) span: Span,
    /// The factor that they scale is read as quickly in any order.
    pub(super) may_reorder: bool,
}

impl Pins {
    /// Those that pack the scales that `load` gives.
    pub(super) fn new(load: &Op, [rows, blocks]: [Freedom; 2]) -> Self {
        let mut pins = Self::default();
        for byte in [1, 2] {
            let Some((axis, pin)) = neighbour(load, byte) else { break };
            let is_in_order = axis == 1 || pins.blocks.is_empty();
            let (Freedom { span, may_reorder }, own) =
                if axis == 0 { (rows, &mut pins.rows) } else { (blocks, &mut pins.blocks) };
            let is_possible = is_in_order
                && own.last().is_none_or(|&last| last < pin)
                && span.can_pin(own.len(), pin)
                && (may_reorder || pin == span.size << own.len());
            if !is_possible {
                break;
            }
            own.push(pin);
        }
        pins
    }

    pub(super) fn packing(&self) -> Packing {
        Packing { repeats: 1 << self.rows.len(), steps: 1 << self.blocks.len() }
    }
}

/// The axis and the distance of the scale that lies `byte` bytes after the first in LDS. Unless its
/// tensor is blocked, an image has its lines along K.
fn neighbour(load: &Op, byte: u32) -> Option<(usize, u32)> {
    let Kind::Load { access, blocking } = &load.kind else { return None };
    let Some(blocking) = blocking else { return Some((1, byte)) };
    [blocking.registers(), blocking.lanes()].into_iter().enumerate().find_map(|(axis, digits)| {
        let mut binary = bits(digits).take_while(|digit| digit.size == 2);
        let bit =
            binary.position(|digit| (digit.axis, digit.stride) == (access.contiguous, byte))?;
        Some((axis, 1 << bit))
    })
}
