//! What each wave of one workgroup executed, with the cost of its addresses.

use std::ops::Range;

use gpu_arch::Processor;
use isa::Instruction;
use ldsmodel::{Cost, Lds};

use super::{
    machine::Machine,
    work::{Kind, Work},
};

/// Memory is traced in aligned pieces of this size.
pub(super) const SECTOR_BYTES: u32 = 64;

/// One executed instruction.
#[derive(Clone, Debug)]
pub(super) struct Step {
    /// Its position in the program.
    pub(super) index: u32,
    pub(super) access: Access,
}

#[derive(Clone, Debug)]
pub(super) enum Access {
    /// It has no addresses, or they are not known.
    None,
    Lds(Cost),
    Memory {
        /// Its part of [`Trace::sectors`], in rising order.
        sectors: Range<u32>,
        bytes_per_lane: u8,
    },
}

/// The instructions that the waves of one workgroup executed.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub(super) processor: Processor,
    pub(super) lds: Lds,
    pub(super) machine: Machine,
    /// By position in the program.
    pub(super) work: Vec<Work>,
    pub(super) waves: Vec<Vec<Step>>,
    /// Addresses divided by [`SECTOR_BYTES`].
    pub(super) sectors: Vec<u64>,
}

impl Trace {
    /// An empty trace of `waves` waves that run `instructions`.
    pub(crate) fn new(
        processor: Processor,
        wave_size: u32,
        instructions: &[Instruction],
        waves: usize,
    ) -> Self {
        let machine = Machine::of(processor, wave_size);
        let lds = Lds::new(processor);
        Self {
            processor,
            lds: lds.with_wave_size(wave_size).unwrap_or(lds),
            machine,
            work: Work::of_all(instructions, &machine),
            waves: vec![Vec::new(); waves],
            sectors: Vec::new(),
        }
    }

    /// Records that `wave` executes the instruction at `index`.
    pub(crate) fn step(&mut self, wave: usize, index: usize) {
        if !matches!(self.work[index].kind, Kind::Nothing) {
            self.waves[wave].push(Step { index: index as u32, access: Access::None });
        }
    }

    /// Gives that step its LDS addresses, without the immediate offset.
    pub(crate) fn lds(&mut self, wave: usize, addresses: &[u32], exec: u64) {
        if let Some(step) = self.waves[wave].last_mut()
            && let Kind::Lds(Some(op)) = self.work[step.index as usize].kind
            && let Ok(cost) = self.lds.masked_cost(op, addresses, exec)
        {
            step.access = Access::Lds(cost);
        }
    }

    /// Gives that step the memory addresses of its lanes that are active and in range.
    pub(crate) fn memory(
        &mut self,
        wave: usize,
        addresses: impl Iterator<Item = u64>,
        bytes_per_lane: u32,
    ) {
        let Some(step) = self.waves[wave].last_mut() else { return };
        let start = self.sectors.len();
        for address in addresses {
            let last = address.saturating_add(u64::from(bytes_per_lane.max(1)) - 1);
            for sector in address / u64::from(SECTOR_BYTES)..=last / u64::from(SECTOR_BYTES) {
                if let Err(place) = self.sectors[start..].binary_search(&sector) {
                    self.sectors.insert(start + place, sector);
                }
            }
        }
        let sectors = start as u32..self.sectors.len() as u32;
        step.access = Access::Memory { sectors, bytes_per_lane: bytes_per_lane as u8 };
    }

    pub(super) fn kind(&self, step: &Step) -> Kind {
        self.work[step.index as usize].kind
    }

    /// Whether control went from `step` to `next` by a jump.
    pub(super) fn jumped(&self, step: &Step, next: &Step) -> bool {
        let between = self.work.get(step.index as usize + 1..next.index as usize);
        between.is_none_or(|skipped| skipped.iter().any(|work| !matches!(work.kind, Kind::Nothing)))
    }
}
