//! What each wave of one workgroup executed, with the cost of its addresses.

use std::ops::Range;

use gpu_arch::{LaunchTimings, Processor, Timings};
use isa::Instruction;
use ldsmodel::{Cost, Explanation, Lds};
use rustc_hash::FxHashMap;

use super::{
    skipping::Stretch,
    work::{Kind, Matrix, Transfer, Work},
};
use crate::Tracer;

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
        /// What all lanes move together, whether active or not, or a tile's size.
        bytes: u32,
        /// The first byte that it fills, if it loads to LDS.
        lds_address: u32,
    },
}

/// The instructions that the waves of one workgroup executed.
#[derive(Clone, Debug)]
pub(super) struct Trace {
    pub(super) processor: Processor,
    pub(super) lds: Lds,
    pub(super) machine: Timings,
    /// By position in the program.
    pub(super) work: Vec<Work>,
    pub(super) waves: Vec<Vec<Step>>,
    /// For each wave, the steps that also stand for skipped ones.
    pub(super) stretches: Vec<Vec<Stretch>>,
    /// The address of each atomic of the first wave that returned what it found.
    pub(super) counters: Vec<u64>,
    /// Addresses divided by [`SECTOR_BYTES`].
    pub(super) sectors: Vec<u64>,
    /// The addresses and active lanes with which each LDS instruction first ran.
    first_accesses: FxHashMap<u32, (Vec<u32>, u64)>,
    /// The source line of each instruction.
    pub(super) lines: Vec<Option<u32>>,
}

impl Trace {
    /// An empty trace of `waves` waves that run `instructions`.
    pub(super) fn new(
        processor: Processor,
        wave_size: u32,
        instructions: &[Instruction],
        waves: usize,
    ) -> Self {
        let machine =
            processor.timings().in_passes((wave_size / processor.limits().wave_size).max(1));
        let lds = Lds::new(processor);
        Self {
            processor,
            lds: lds.with_wave_size(wave_size).unwrap_or(lds),
            machine,
            work: Work::of_all(instructions, &machine),
            waves: vec![Vec::new(); waves],
            stretches: vec![Vec::new(); waves],
            counters: Vec::new(),
            sectors: Vec::new(),
            first_accesses: FxHashMap::default(),
            lines: instructions.iter().map(|record| Some(record.source()?.line)).collect(),
        }
    }

    /// The banks that the LDS instruction at `index` used when it first ran.
    pub(super) fn banks(&self, index: usize) -> Option<Explanation> {
        let (addresses, active) = self.first_accesses.get(&(index as u32))?;
        let Kind::Lds(op) = self.work[index].kind else { return None };
        self.lds.masked_explain(op?, addresses, *active).ok()
    }

    /// How many executions each step of `wave` stands for.
    pub(super) fn weights(&self, wave: usize) -> Vec<f64> {
        let mut weights = vec![1.0; self.waves[wave].len()];
        for Stretch { steps, repeats, .. } in &self.stretches[wave] {
            weights[steps.clone()].iter_mut().for_each(|weight| *weight *= 1.0 + repeats);
        }
        weights
    }

    /// The sum of `each` over the matrix instructions that `wave` executes.
    pub(super) fn sum_matrix(&self, wave: usize, each: impl Fn(Matrix) -> f64) -> f64 {
        let term = |(step, weight): (&Step, f64)| match self.kind(step) {
            Kind::Matrix(matrix) => each(matrix) * weight,
            _ => 0.0,
        };
        self.waves[wave].iter().zip(self.weights(wave)).map(term).sum()
    }

    /// Whether any wave executes a matrix instruction.
    pub(super) fn has_products(&self) -> bool {
        self.waves.iter().flatten().any(|step| matches!(self.kind(step), Kind::Matrix(_)))
    }

    /// The workgroup's [`matrix_cycles`](super::Workload::matrix_cycles).
    pub(super) fn matrix_load(&self, timings: &LaunchTimings) -> f64 {
        let load = |matrix: Matrix| f64::from(matrix.cycles) * timings.power_of(matrix.rows.into());
        let all: f64 = (0..self.waves.len()).map(|wave| self.sum_matrix(wave, load)).sum();
        all / f64::from(self.processor.limits().simds)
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

impl Tracer for Trace {
    fn step(&mut self, wave: usize, index: usize) {
        self.waves[wave].push(Step { index: index as u32, access: Access::None });
    }

    fn lds(&mut self, wave: usize, addresses: &[u32], active: u64) {
        if let Some(step) = self.waves[wave].last_mut()
            && let Kind::Lds(Some(op)) = self.work[step.index as usize].kind
            && let Ok(cost) = self.lds.masked_cost(op, addresses, active)
        {
            step.access = Access::Lds(cost);
            self.first_accesses.entry(step.index).or_insert_with(|| (addresses.to_vec(), active));
        } else if let Some(Step { access: Access::Memory { lds_address, .. }, .. }) =
            self.waves[wave].last_mut()
        {
            *lds_address = addresses.first().copied().unwrap_or(0);
        }
    }

    fn memory(&mut self, wave: usize, addresses: &[u64], active: u64, bytes: u32) {
        let Some(step) = self.waves[wave].last_mut() else { return };
        if wave == 0
            && matches!(self.work[step.index as usize].kind, Kind::Memory(Transfer::Exchange))
        {
            self.counters.extend(addresses.get(active.trailing_zeros() as usize));
        }
        let start = self.sectors.len();
        for (&address, _) in addresses.iter().zip(0..).filter(|(_, lane)| active >> lane & 1 == 1) {
            let last = address.saturating_add(u64::from(bytes.max(1)) - 1);
            for sector in address / u64::from(SECTOR_BYTES)..=last / u64::from(SECTOR_BYTES) {
                // Lanes mostly follow one another upwards.
                if self.sectors[start..].last().is_none_or(|&highest| highest < sector) {
                    self.sectors.push(sector);
                } else if let Err(place) = self.sectors[start..].binary_search(&sector) {
                    self.sectors.insert(start + place, sector);
                }
            }
        }
        let sectors = start as u32..self.sectors.len() as u32;
        step.access =
            Access::Memory { sectors, bytes: bytes * self.lds.wave_size(), lds_address: 0 };
    }

    fn tile(&mut self, wave: usize, rows: &[Range<u64>], lds_address: u32, bytes: u32) {
        let Some(step) = self.waves[wave].last_mut() else { return };
        let size = u64::from(SECTOR_BYTES);
        let filled = rows.iter().filter(|row| !row.is_empty());
        let mut own: Vec<_> =
            filled.flat_map(|row| row.start / size..row.end.div_ceil(size)).collect();
        own.sort_unstable();
        own.dedup();
        let start = self.sectors.len() as u32;
        self.sectors.extend(own);
        step.access =
            Access::Memory { sectors: start..self.sectors.len() as u32, bytes, lds_address };
    }
}
