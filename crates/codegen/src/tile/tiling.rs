//! How a product is made of matrix instructions.

use gpu_arch::{DataType, MatrixInstruction};

use super::{BlockId, Kernel, OpId, Operand};
use crate::{
    expr::Type,
    layout::{Digit, LANE, Layout, REGISTER, bits},
};

/// Side 0 is the left operand, which spans the result's rows, and side 1 the right one, which spans
/// its columns. The *factors* are both operands by side, and then any scales by side. A factor's
/// registers are *fragments*: one for each repeat of each step, unless its scales are packed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub(crate) instruction: &'static MatrixInstruction,
    /// The side that is the instruction's A. Each lane holds runs of results along it.
    pub(crate) first: usize,
    pub(crate) wave_grid: [u32; 2],
    /// Instructions along each side of one wave's share.
    pub(crate) repeats: [u32; 2],
    /// K is taken in `steps`, each `depth` instructions deep so that fragments fill wide reads.
    pub(crate) steps: u32,
    pub(crate) depth: u32,
    pub(crate) order: Order,
    /// Of each side's scales.
    pub(crate) packings: [Packing; 2],
}

/// The neighbouring instructions whose scales share a register, and so one read. Each picks its byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Packing {
    /// These count the bytes first.
    pub(crate) repeats: u32,
    pub(crate) steps: u32,
}

impl Packing {
    pub(crate) const NONE: Self = Self { repeats: 1, steps: 1 };
}

/// The order of a product's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Step by step, and each step quadrant by quadrant. Every fragment then rests for a quarter of
    /// the step: time enough to read its successor into the same registers.
    Steps,
    /// One tuple of sums after another, each through all of K, for a result that is used up as it
    /// appears. Only a few tuples then need registers at once.
    Tuples,
}

/// One matrix instruction of a product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) step: u32,
    /// Its place within the step's depth.
    pub(crate) layer: u32,
    pub(crate) repeat: [u32; 2],
}

impl Tiling {
    /// Matrix instructions in each wave.
    pub(crate) fn len(&self) -> u32 {
        self.repeats[0] * self.repeats[1] * self.steps * self.depth
    }

    /// In [`Order::Tuples`], the side whose fragments are each used for one stretch. Those of the
    /// other, shorter side are used throughout.
    pub(crate) fn outer_side(&self) -> usize {
        usize::from(self.repeats[1] > self.repeats[0])
    }

    /// Its instructions in order.
    pub(crate) fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(self.len() as usize);
        if self.order == Order::Tuples {
            let (outer, layers) = (self.outer_side(), self.steps * self.depth);
            for tuple in 0..self.repeats[0] * self.repeats[1] {
                let mut repeat = [tuple / self.repeats[1 - outer], tuple % self.repeats[1 - outer]];
                repeat.rotate_left(outer);
                slots.extend((0..layers).map(|at| Slot {
                    step: at / self.depth,
                    layer: at % self.depth,
                    repeat,
                }));
            }
            return slots;
        }
        let halves = self.repeats.map(|count| [0..count.div_ceil(2), count.div_ceil(2)..count]);
        for step in 0..self.steps {
            for quadrant in 0..4 {
                let (rows, columns) = (&halves[0][quadrant / 2], &halves[1][quadrant % 2]);
                for layer in 0..self.depth {
                    for column in columns.clone() {
                        slots.extend(rows.clone().map(|row| Slot {
                            step,
                            layer,
                            repeat: [row, column],
                        }));
                    }
                }
            }
        }
        slots
    }

    fn packing(&self, position: usize) -> Packing {
        position.checked_sub(2).map_or(Packing::NONE, |side| self.packings[side])
    }

    /// How many fragments of the factor at `position` one step needs.
    pub(crate) fn fragments_at_once(&self, position: usize) -> u32 {
        self.repeats[position % 2] / self.packing(position).repeats
    }

    /// How many it has in all.
    pub(crate) fn fragments(&self, position: usize) -> u32 {
        self.steps / self.packing(position).steps * self.fragments_at_once(position)
    }

    /// Which of them `slot` multiplies.
    pub(crate) fn fragment_at(&self, position: usize, slot: Slot) -> u32 {
        let Packing { repeats, steps } = self.packing(position);
        slot.step / steps * self.fragments_at_once(position) + slot.repeat[position % 2] / repeats
    }

    /// Which byte of its fragment is the scale of `side` in `slot`.
    pub(crate) fn scale_byte(&self, side: usize, slot: Slot) -> u32 {
        let Packing { repeats, steps } = self.packings[side];
        slot.step % steps * repeats + slot.repeat[side] % repeats
    }

    /// The tuple of sums that `slot` adds to.
    pub(crate) fn tuple_at(&self, slot: Slot) -> u32 {
        slot.repeat[0] + slot.repeat[1] * self.repeats[0]
    }

    /// The axis along which the factor at `position` is summed.
    pub(crate) fn k_axis(position: usize) -> usize {
        usize::from(position != 1)
    }
}

impl Kernel {
    /// The layout in which `factor` is read from LDS.
    ///
    /// RDNA3 wants all of an instruction's K in both halves of the wave. Yet its factors are laid out
    /// with half in each, so that nothing is loaded or computed twice, and the halves then exchange
    /// their packed fragments. Only from LDS does each lane read all.
    pub(crate) fn layout_as_read(&self, factor: &Operand) -> Layout {
        const ELEMENT_BITS: usize = 3;
        let layout = self.layout_of(factor);
        let mut lanes: Vec<_> = bits(layout.lanes()).collect();
        let Some(half) =
            lanes.last_mut().filter(|_| self.processor().matrix_unit().replicates_inputs)
        else {
            return layout.clone();
        };
        let mut registers: Vec<_> = bits(layout.registers()).collect();
        registers.insert(ELEMENT_BITS, std::mem::replace(half, Digit::replicas(2)));
        layout.with(REGISTER, registers).with(LANE, lanes)
    }

    /// The types of a product's left and right operand.
    pub(crate) fn factor_types(&self, product: OpId) -> [DataType; 2] {
        [1, 2].map(|position| match self.exprs.ty(self[product].operands[position].expr) {
            Type::Data(ty) => ty,
            Type::Bool => DataType::I32,
        })
    }

    /// The cycles for which one wave's products in `block` take the matrix unit.
    pub(crate) fn matrix_cycles(&self, block: BlockId) -> u32 {
        let cycles = |&op: &OpId| Some(self[op].tiling()?.len() * self.instruction_cycles(op)?);
        self[block].ops.iter().filter_map(cycles).sum()
    }

    /// The cycles for which each instruction of `op` takes the matrix unit, if it is a product.
    pub(crate) fn instruction_cycles(&self, op: OpId) -> Option<u32> {
        let tiling = self[op].tiling()?;
        let [left, right] = self.factor_types(op);
        Some(tiling.instruction.cycles(left, right))
    }
}
