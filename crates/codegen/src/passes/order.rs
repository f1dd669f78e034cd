//! Renumbers the rows and the K of matrix instructions, which no sum can notice.

use gpu_arch::LaneLayout;

use crate::layout::Digit;

/// An instruction's lane layout in binary digits. Axis 0 is A's rows, and axis 1 is K or columns.
pub(super) struct Hardware {
    pub(super) lanes: Vec<Digit>,
    pub(super) elements: Vec<Digit>,
}

impl Hardware {
    pub(super) fn new(layout: &LaneLayout, transposed: bool) -> Self {
        let [lanes, elements] = [layout.lane_digits(), layout.element_digits()].map(|digits| {
            let axis = |digit: &gpu_arch::Digit| {
                usize::from((digit.axis == gpu_arch::Axis::Row) == transposed)
            };
            digits
                .iter()
                .flat_map(|digit| Digit::new(digit.size, axis(digit), digit.stride).bits())
                .collect()
        });
        Self { lanes, elements }
    }

    pub(super) fn elements(&self) -> u32 {
        1 << self.elements.len()
    }
}

/// A renumbering of one axis over several instructions that gives each lane runs of neighbours.
pub(super) struct Order {
    /// The old strides of the bits that move, in their new order.
    moved: Vec<u32>,
    repeats: Digit,
}

impl Order {
    /// For `repeats` instructions of `size` along `hardware`'s `axis`, and runs of up to `run`.
    pub(super) fn new(hardware: &Hardware, axis: usize, size: u32, repeats: u32, run: u32) -> Self {
        let strides = |digits: &[Digit]| -> Vec<u32> {
            digits
                .iter()
                .filter(|digit| digit.axis == axis && digit.size == 2)
                .map(|digit| digit.stride)
                .collect()
        };
        let repeats = Digit::new(repeats, axis, size);
        let own =
            [strides(&hardware.elements), strides(&repeats.bits().collect::<Vec<_>>())].concat();
        let (leading, rest) = own.split_at(own.len().min(run.ilog2() as usize));
        let is_in_order = leading.iter().enumerate().all(|(bit, &stride)| stride == 1 << bit);
        let moved = if is_in_order {
            Vec::new()
        } else {
            [leading, &strides(&hardware.lanes), rest].concat()
        };
        Self { moved, repeats }
    }

    /// Gives neighbours, up to `vector` of them, to different instructions. Lanes then read lines as
    /// far apart as those that they write after a transposition, and one swizzle serves both.
    pub(super) fn interleaved(size: u32, repeats: u32, vector: u32) -> Self {
        let leading = (0..repeats.trailing_zeros().min(vector.ilog2())).map(|bit| size << bit);
        let moved = leading.chain((0..size.ilog2()).map(|bit| 1 << bit)).collect();
        Self { moved, repeats: Digit::new(repeats, 0, size) }
    }

    pub(super) fn place(&self, digit: Digit, axis: usize) -> Digit {
        let bit = self.moved.iter().position(|&stride| stride == digit.stride);
        Digit { axis, stride: bit.map_or(digit.stride, |bit| 1 << bit), ..digit }
    }

    pub(super) fn repeats(&self, axis: usize) -> impl Iterator<Item = Digit> {
        self.repeats.bits().map(move |digit| self.place(digit, axis))
    }
}
