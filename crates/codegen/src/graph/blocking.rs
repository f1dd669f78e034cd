//! Tensors that are stored block by block.

use super::Axis;

/// The order of elements within the blocks of a tensor that is stored block by block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    bits: &'static [(Axis, u32)],
}

impl Blocking {
    /// For each bit of an element's position in its block, lowest first: the axis along which the
    /// bit moves, and by which power of two.
    pub const fn new(bits: &'static [(Axis, u32)]) -> Self {
        Self { bits }
    }

    /// The rows and columns of a block.
    pub fn shape(self) -> [u32; 2] {
        [Axis::Rows, Axis::Columns]
            .map(|axis| 1 << self.bits.iter().filter(|bit| bit.0 == axis).count().min(15))
    }

    /// Where an element is stored: its row of blocks, and its position in that row.
    pub fn position(self, [row, column]: [u64; 2]) -> [u64; 2] {
        let [height, width] = self.shape().map(u64::from);
        let is_set =
            |&(axis, step): &(Axis, u32)| [row, column][axis as usize] & u64::from(step) != 0;
        let inside = self.bits.iter().rev().fold(0, |sum, bit| sum << 1 | u64::from(is_set(bit)));
        [row / height, column / width * height * width + inside]
    }

    pub(super) fn is_valid(self) -> bool {
        let shape = self.shape();
        self.bits.iter().enumerate().all(|(index, bit)| {
            bit.1.is_power_of_two()
                && bit.1 < shape[bit.0 as usize]
                && !self.bits[..index].contains(bit)
        })
    }
}
