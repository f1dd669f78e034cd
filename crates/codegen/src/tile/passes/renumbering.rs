//! Renumbers the rows and the K of matrix instructions, which no sum can notice.
//!
//! An instruction may give a lane the K indices 0 to 3, and the next instruction 16 to 19. If the
//! index that is worth 16 is instead made worth 4, the lane has 0 to 7, and one read fetches both.

use gpu_arch::LaneLayout;

use crate::layout::{Digit, Digits, Layout, bits};

/// An instruction's operand in one wave. Axis 0 is A's rows, and axis 1 is K or columns.
pub(super) fn of_instruction(layout: &LaneLayout, transposed: bool) -> Layout {
    let [elements, lanes] = [layout.element_digits(), layout.lane_digits()].map(|digits| {
        digits.iter().map(move |digit| {
            Digit::new(
                digit.size,
                usize::from((digit.axis == gpu_arch::Axis::Row) == transposed),
                digit.stride,
            )
        })
    });
    Layout::new(elements, lanes, [])
}

/// An operand that both halves of a wave hold whole, with half of its K in each instead.
pub(super) fn halved(operand: &Layout) -> Layout {
    let depth = operand.len() / 2;
    let share = |&digit: &Digit| if digit.stride == 0 { Digit::new(2, 1, depth) } else { digit };
    Layout::new([Digit::new(depth, 1, 1)], operand.lanes().iter().map(share), [])
}

/// Consecutive instructions along one axis.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// What each instruction covers.
    pub(super) size: u32,
    pub(super) repeats: u32,
}

impl Span {
    /// The digit that counts the instructions.
    pub(super) fn digit(self, axis: usize) -> Digit {
        Digit::new(self.repeats, axis, self.size)
    }

    /// The renumbering that gives each lane of `instruction` runs of up to `run` along `axis`. The
    /// lowest bits of an instruction's number become worth `pins`, which must rise.
    pub(super) fn in_runs(
        self,
        instruction: &Layout,
        axis: usize,
        run: u32,
        pins: &[u32],
    ) -> Digits {
        let strides = |digits| binary_strides(digits, axis);
        let counting = binary_strides(&[self.digit(axis)], axis);
        let (pinned, free) = counting.split_at(pins.len());
        let own = [&strides(instruction.registers()), free].concat();
        let (leading, rest) = own.split_at(own.len().min(run.ilog2() as usize));
        let has_runs = leading.iter().enumerate().all(|(bit, &stride)| stride == 1 << bit);
        if has_runs && pins.is_empty() {
            return self.reordered(&[]);
        }
        let mut order = [leading, &strides(instruction.lanes()), rest].concat();
        if has_runs {
            order.sort_unstable();
        }
        pins.iter().zip(pinned).for_each(|(pin, &old)| order.insert(pin.ilog2() as usize, old));
        self.reordered(&order)
    }

    /// The renumbering that cuts each lane's runs along `axis` down to `run`, and gives the next ones
    /// to the other lanes.
    pub(super) fn in_short_runs(self, instruction: &Layout, axis: usize, run: u32) -> Digits {
        let own = binary_strides(&[instruction.registers(), &[self.digit(axis)]].concat(), axis);
        let (leading, rest) = own.split_at(own.len().min(run.ilog2() as usize));
        self.reordered(&[leading, &binary_strides(instruction.lanes(), axis), rest].concat())
    }

    /// Whether bit `bit` of an instruction's number can be made worth `pin`.
    pub(super) fn can_pin(self, bit: usize, pin: u32) -> bool {
        self.repeats.is_multiple_of(2 << bit) && (self.size * self.repeats).is_multiple_of(2 * pin)
    }

    /// The renumbering that gives neighbours, up to `vector` of them, to different instructions.
    /// Lanes then read lines as far apart as those that they write after a transposition, and one
    /// swizzle serves both.
    pub(super) fn interleaved(self, vector: u32) -> Digits {
        let leading =
            (0..self.repeats.trailing_zeros().min(vector.ilog2())).map(|bit| self.size << bit);
        self.reordered(
            &leading.chain((0..self.size.ilog2()).map(|bit| 1 << bit)).collect::<Vec<_>>(),
        )
    }

    /// The digits of the old index, with the bits that were worth `lowest` now lowest, in that order.
    fn reordered(self, lowest: &[u32]) -> Digits {
        let place = |digit: Digit| {
            let bit = lowest.iter().position(|&stride| stride == digit.stride);
            Digit { stride: bit.map_or(digit.stride, |bit| 1 << bit), ..digit }
        };
        Digit::new(self.size * self.repeats, 0, 1).bits().map(place).collect()
    }
}

/// What each bit of `digits` that moves along `axis` is worth.
fn binary_strides(digits: &[Digit], axis: usize) -> Vec<u32> {
    let along = bits(digits).filter(|digit| digit.moves_along(axis) && digit.size == 2);
    along.map(|digit| digit.stride).collect()
}

/// `layout` with each of its axes renumbered, and turned into the axis that goes with that.
pub(super) fn renumbered(layout: &Layout, axes: [(&Digits, usize); 2]) -> Layout {
    let turned =
        axes.map(|(digits, axis)| digits.iter().map(|&digit| Digit { axis, ..digit }).collect());
    layout.then(&Layout::of_coordinates(turned)).expect("a renumbering moves whole bits")
}
