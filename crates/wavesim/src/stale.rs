//! Lets a timed run leave out the work that cannot change its time.
//!
//! Time depends on addresses and branches, and most data reach neither. So a timed run starts by
//! leaving out matrix products, loads wider than a dword, and rounding to narrow floats. Their
//! results are *stale*, and so are those of every instruction that reads something stale, which is
//! then left out too.
//!
//! Nothing stale ever steers a wave. When a branch, an address or EXEC would depend on it, the run
//! stops, and is repeated with that value's [`Origins`] worked out. Attention, for example, starts
//! without Q, K, V and its products. A branch then tests the scores, so the next run loads Q and K
//! and multiplies them. It still leaves out V, and all that is made from it.

use std::{
    ops::{BitAnd, BitOr, Range},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use crate::{
    Kernel,
    action::Action,
    alu::{
        number::Type,
        part::{Field, Part, Place, Rest},
    },
    kernel::Op,
    lanes::{Inactive, LaneOp},
    registers::{EXEC, SCALARS},
    wave::{Pause, Step},
};

/// A set of reasons why a value can be stale. A value need not list all of its own, since the run
/// after these have been worked out finds the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origins(u32);

impl Origins {
    pub(crate) const NONE: Self = Self(0);
    const PRODUCTS: Self = Self(1);
    /// Arithmetic that gives floats of 16 bits or fewer, which are slow to round.
    const NARROW_FLOATS: Self = Self(2);
    /// For a wave that runs alone, the reads of LDS that were stale when all its workgroup ran.
    const OTHER_WAVES: Self = Self(4);
    /// Buffers this far apart are not told from each other.
    pub(crate) const BUFFERS: usize = 29;

    /// Wide loads from the buffer with this number, which is below [`Self::BUFFERS`].
    pub(crate) fn buffer(number: usize) -> Self {
        Self(8 << number)
    }

    pub(crate) fn any(self) -> bool {
        self != Self::NONE
    }
}

impl BitOr for Origins {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Origins {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What the timed runs of one launch still leave out.
#[derive(Debug)]
pub(crate) struct LeftOut {
    origins: AtomicU32,
    /// For each op, whether its latest read of LDS was stale, since the origins last changed.
    stale_reads: Vec<AtomicBool>,
}

impl LeftOut {
    pub(crate) fn everything(kernel: &Kernel) -> Self {
        let stale_reads = kernel.ops.iter().map(|_| false.into()).collect();
        Self { origins: u32::MAX.into(), stale_reads }
    }

    pub(crate) fn get(&self) -> Origins {
        Origins(self.origins.load(Relaxed))
    }
}

/// How staleness passes through an instruction, beyond the registers that it reads and writes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    /// Its inputs decide where the wave goes, or how it runs.
    steers: bool,
    /// A lane's result may come from another lane.
    crosses_lanes: bool,
    /// Some of its destination's old contents may remain, in lanes that are on.
    keeps: bool,
    /// Why it may be left out although its inputs are fresh.
    own: Origins,
}

impl Flow {
    pub(crate) fn of(action: &Action, writes: &[Range<u16>]) -> Self {
        let is_exec = |slot: usize| (EXEC..EXEC + 2).contains(&slot);
        let steers = writes.iter().any(|slots| is_exec(slots.start.into()));
        match action {
            Action::Scalar(arithmetic) | Action::Vector(arithmetic) => {
                let outputs = || arithmetic.parts.iter().map(|part| part.output);
                let sets_exec = outputs().any(|output| {
                    matches!(output.field.place, Place::Scalar(at) | Place::LaneBit(at) if is_exec(at))
                });
                let bits_written = |place| -> u32 {
                    outputs().filter(|it| it.field.place == place).map(|it| it.field.bits).sum()
                };
                let keeps = outputs().any(|it| {
                    let is_vector = matches!(it.field.place, Place::Vector(_));
                    is_vector && it.rest == Rest::Keep && bits_written(it.field.place) < 32
                });
                let shares = |part: &Part| {
                    part.inputs.iter().any(|it| matches!(it.field.place, Place::Shared { .. }))
                };
                let crosses_lanes = arithmetic.dpp.is_some() || arithmetic.parts.iter().any(shares);
                let is_narrow =
                    outputs().any(|it| matches!(it.ty, Type::Float(format) if format.bits() <= 16));
                let own = if is_narrow { Origins::NARROW_FLOATS } else { Origins::NONE };
                Self { steers: steers || sets_exec, crosses_lanes, keeps, own }
            }
            Action::Lanes(operation) => {
                let keeps = matches!(
                    **operation,
                    LaneOp::Write { .. }
                        | LaneOp::SwapRows { .. }
                        | LaneOp::Gather { inactive: Inactive::KeepDestination, .. }
                );
                Self { steers, crosses_lanes: true, keeps, own: Origins::NONE }
            }
            Action::Matrix(_) => {
                Self { steers, crosses_lanes: true, keeps: false, own: Origins::PRODUCTS }
            }
            _ => Self { steers: true, ..Self::default() },
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Mark {
    lanes: u64,
    origins: Origins,
}

/// The stale lanes of a wave's registers, by slot. A scalar register is stale in all or none.
pub(crate) struct StaleRegisters(Vec<Mark>);

impl StaleRegisters {
    pub(crate) fn new(slots: usize) -> Self {
        Self(vec![Mark::default(); slots])
    }

    /// Why any of `slots` is stale, where only `lanes` of a vector register count.
    #[inline]
    pub(crate) fn of(&self, slots: Range<usize>, lanes: u64) -> Origins {
        let lanes = if slots.start < SCALARS { u64::MAX } else { lanes };
        let stale = self.0.get(slots).into_iter().flatten().filter(|mark| mark.lanes & lanes != 0);
        stale.fold(Origins::NONE, |all, mark| all | mark.origins)
    }

    #[inline]
    fn of_all(&self, slots: &[Range<u16>], lanes: u64) -> Origins {
        slots.iter().fold(Origins::NONE, |all, slots| all | self.of(widened(slots), lanes))
    }

    pub(crate) fn of_field(&self, field: Field, lanes: u64) -> Origins {
        let first = match field.place {
            Place::Vector(index) => SCALARS + index,
            Place::Scalar(index) => index,
            _ => return Origins::NONE,
        };
        self.of(first..first + (field.shift + field.bits).div_ceil(32) as usize, lanes)
    }

    /// Notes a write to `lanes` of `slots`, of a value that is stale if it has any `origins`.
    #[inline]
    pub(crate) fn write(&mut self, slots: Range<usize>, lanes: u64, origins: Origins) {
        let lanes = if slots.start < SCALARS { u64::MAX } else { lanes };
        for mark in self.0.get_mut(slots).into_iter().flatten() {
            if origins.any() {
                *mark = Mark { lanes: mark.lanes | lanes, origins };
            } else {
                mark.lanes &= !lanes;
            }
        }
    }
}

fn widened(slots: &Range<u16>) -> Range<usize> {
    slots.start.into()..slots.end.into()
}

/// Where a workgroup has left out stores.
#[derive(Default)]
pub(crate) struct StaleMemory {
    /// For each dword of LDS, up to the last that has been stale.
    lds: Vec<Origins>,
    /// A buffer stays stale as a whole.
    pub buffers: [Origins; Origins::BUFFERS],
}

impl StaleMemory {
    #[inline]
    pub(crate) fn of_lds(&self, bytes: Range<usize>) -> Origins {
        let dwords = self.lds.iter().take(bytes.end.div_ceil(4)).skip(bytes.start / 4);
        dwords.fold(Origins::NONE, |all, &origins| all | origins)
    }

    /// Notes a write to `bytes` of an LDS of `size` bytes. A dword is fresh once all of it is.
    #[inline]
    pub(crate) fn write_lds(&mut self, bytes: Range<usize>, size: usize, origins: Origins) {
        let mut dwords = bytes.start.div_ceil(4)..bytes.end / 4;
        if origins.any() {
            self.lds.resize(size.div_ceil(4), Origins::NONE);
            dwords = bytes.start / 4..bytes.end.div_ceil(4);
        }
        let end = dwords.end.min(self.lds.len());
        self.lds[dwords.start.min(end)..end].fill(origins);
    }
}

impl Step<'_, '_> {
    /// Those of `origins` that this run leaves out.
    #[inline]
    pub(crate) fn left_out(&self, origins: Origins) -> Origins {
        self.run.launch.left_out.as_ref().map_or(Origins::NONE, |all| all.get() & origins)
    }

    /// Why the present op's read of LDS is stale, given a way to `look` there. A wave that runs alone
    /// cannot see what the others would have left out, so it also goes by the runs before.
    pub(crate) fn stale_lds_read(&self, look: impl FnOnce() -> Origins) -> Origins {
        let Some(left_out) = &self.run.launch.left_out else { return Origins::NONE };
        let (was_stale, is_alone) =
            (&left_out.stale_reads[self.op as usize], self.run.launch.blank_lds);
        if is_alone && was_stale.load(Relaxed) && self.left_out(Origins::OTHER_WAVES).any() {
            return Origins::OTHER_WAVES;
        }
        let found = look();
        if !is_alone {
            was_stale.store(found.any(), Relaxed);
        }
        found
    }

    /// Stops the run if something that steers it has any `origins`, and says whether it did.
    #[inline]
    pub(crate) fn stops_for(&mut self, origins: Origins) -> bool {
        if let Some(left_out) = self.run.launch.left_out.as_ref().filter(|_| origins.any()) {
            left_out.origins.fetch_and(!origins.0, Relaxed);
            left_out.stale_reads.iter().for_each(|read| read.store(false, Relaxed));
            self.wave.pause = Pause::Ended;
            self.run.stop();
        }
        origins.any()
    }

    /// Whether a timed run leaves out `op`. Loads and stores decide that once they have their addresses.
    #[inline]
    pub(crate) fn leaves_out(&mut self, op: &Op) -> bool {
        let (exec, all) = (self.wave.registers.exec(), self.wave.registers.all_lanes());
        let Flow { steers, crosses_lanes, keeps, own } = op.flow;
        let written = match &op.action {
            Action::Nothing | Action::Wait(_) | Action::Transfer(_) => return false,
            Action::Vector(arithmetic) if !self.wave.indexing => {
                arithmetic.dpp.as_ref().map_or(exec, |dpp| dpp.written(exec))
            }
            // An index may reach any register.
            Action::Vector(_) | Action::Relative { .. } => {
                let stale = &self.wave.stale;
                return self.stops_for(stale.of(0..stale.0.len(), all));
            }
            Action::Lanes(_) if !keeps => exec,
            _ => all,
        };
        let own = self.left_out(own);
        let (stale, read) = (&mut self.wave.stale, if crosses_lanes { all } else { exec });
        let kept = if keeps { stale.of_all(&op.writes, written) } else { Origins::NONE };
        let origins = own | kept | stale.of_all(&op.reads, read);
        op.writes.iter().for_each(|slots| stale.write(widened(slots), written, origins));
        if steers { self.stops_for(origins) } else { origins.any() }
    }
}
