//! A few workgroups that stand for a whole launch.

use std::collections::BTreeMap;

use gpu_arch::Product;

use super::{
    BufferUse, Cycles, Gpu, Recording, Rounds, Timing, TimingError, Traffic, Workload,
    census::Census,
    footprint::{Footprint, footprints},
    skipping::Loops,
};
use crate::{Launch, Memory};

/// Workgroups from all over the grid whose instructions are counted, and how many of them show
/// whether the rest are needed.
const COUNTED: u64 = 16;
const FIRST_COUNTED: usize = 2;
/// Workgroups that differ by less than this share of their instructions count as alike.
const ALIKE: f64 = 0.05;
/// The most workgroups of one chiplet that are asked what they read, and for how many steps.
const NEIGHBOURS: u64 = 48;
const NEIGHBOUR_STEPS: usize = 1500;

/// A workgroup that does something else than the first.
#[derive(Clone, Debug)]
struct Variant {
    recording: Recording,
    /// The mean workgroup lies this far from the first towards it: 0 to 1.
    share: f64,
}

/// What some workgroups of a launch executed, and what all of them read and write.
#[derive(Clone, Debug)]
pub struct Sample {
    product: &'static Product,
    workgroups: u64,
    first: Recording,
    /// The one that differs most from the first, such as a short row of causal attention.
    outlier: Option<Variant>,
    /// The first as the last to arrive at a counter, when it adds up the others' sums.
    finisher: Option<Variant>,
    traffic: Traffic,
}

impl Launch<'_> {
    /// Records the first workgroup that would run, and whichever others differ from it. `memory` is
    /// left as by [`Launch::record`].
    pub fn sample(&self, memory: &mut Memory) -> Result<Sample, TimingError> {
        let loops = Loops::of(self.kernel.program());
        let id = self.chosen.iter().flatten().next().copied().unwrap_or_default();
        let first = self.record_with(&loops, memory, id)?;
        let census = Census::new(self, &loops, &first.trace.work);
        let mut survey = Survey { launch: self, loops: &loops, census, memory, first: &first, id };
        let finisher = survey.finisher();
        let outlier = survey.outlier();
        let traffic = survey.traffic([&outlier, &finisher]);
        let workgroups = survey.workgroups();
        Ok(Sample { product: self.gpu, workgroups, first, outlier, finisher, traffic })
    }
}

struct Survey<'a> {
    launch: &'a Launch<'a>,
    loops: &'a Loops,
    census: Census<'a>,
    memory: &'a mut Memory,
    first: &'a Recording,
    /// The first workgroup's place in the grid.
    id: [u32; 3],
}

impl Survey<'_> {
    fn workgroups(&self) -> u64 {
        self.launch.grid.map(u64::from).into_iter().fold(1, u64::saturating_mul)
    }

    /// The workgroup that is launched after `earlier` others.
    fn place(&self, earlier: u64) -> [u32; 3] {
        let [width, height, _] = self.launch.grid.map(u64::from);
        [earlier % width, earlier / width % height, earlier / width / height].map(|at| at as u32)
    }

    fn counter(&self, address: u64) -> u32 {
        let mut bytes = [0; 4];
        self.memory.read(address, &mut bytes).map_or(0, |()| u32::from_le_bytes(bytes))
    }

    /// An atomic outside every buffer had no effect, so there is none to change.
    fn set_counter(&mut self, address: u64, value: u32) {
        let _ = self.memory.write(address, &value.to_le_bytes());
    }

    fn undo_arrivals(&mut self, counters: &[u64]) {
        for &address in counters {
            self.set_counter(address, self.counter(address).saturating_sub(1));
        }
    }

    /// Run alone, a workgroup is always the first to arrive at a counter. Arriving twice shows which
    /// test reads the counter, and so what the last arrival finds there.
    fn finisher(&mut self) -> Option<Variant> {
        let counters = self.first.trace.counters.clone();
        let &address = counters.first()?;
        self.undo_arrivals(&counters);
        let before: Vec<_> = counters.iter().map(|&counter| self.counter(counter)).collect();
        let restore = |survey: &mut Self| {
            counters.iter().zip(&before).for_each(|(&at, &value)| survey.set_counter(at, value));
        };
        let runs = [(); 2].map(|()| self.census.count(self.memory, self.id));
        restore(self);
        let [Some(once), Some(twice)] = runs else { return None };
        let mut tests = once.tests.iter().zip(&twice.tests);
        let ((_, gap), (_, next)) = tests.find(|(a, b)| a.0 == b.0 && a.1 != b.1)?;
        let others = u32::try_from(gap.checked_div(gap.wrapping_sub(*next))?).ok()?;
        self.set_counter(address, before[0].wrapping_add(others));
        let recording = self.launch.record_with(self.loops, self.memory, self.id);
        restore(self);
        Some(Variant { recording: recording.ok()?, share: 1.0 / (f64::from(others) + 1.0) })
    }

    fn steps(&mut self, workgroup: [u32; 3]) -> Option<f64> {
        let count = self.census.count(self.memory, workgroup)?;
        self.undo_arrivals(&count.counters);
        Some(count.steps as f64)
    }

    fn outlier(&mut self) -> Option<Variant> {
        let count = self.workgroups();
        if count == 1 {
            return None;
        }
        // Steps of the golden ratio fall evenly over every period that a grid may have.
        let golden = |index: u64| ((index as f64 * 0.618_033_988_75).fract() * count as f64) as u64;
        let spread: Vec<_> = if count <= COUNTED {
            (0..count).collect()
        } else {
            (1..=COUNTED).map(golden).collect()
        };
        // Edges tend to come last, in the grid or on the last chiplet.
        let mut ends =
            vec![count - 1, (count - count % u64::from(self.launch.gpu.chiplets)).max(2) - 1];
        ends.dedup();
        let own: f64 = self.first.trace.weights(0).iter().sum();
        let mut counted = |all: &[u64]| -> Vec<_> {
            let places: Vec<_> = all.iter().map(|&earlier| self.place(earlier)).collect();
            places.into_iter().filter_map(|place| Some((place, self.steps(place)? - own))).collect()
        };
        let (few, others) = spread.split_at(FIRST_COUNTED);
        let (mut spread, ends) = (counted(few), counted(&ends));
        if spread.iter().chain(&ends).all(|(_, more)| more.abs() <= ALIKE * own) {
            return None;
        }
        spread.extend(counted(others));
        let mean = spread.iter().map(|(_, more)| more).sum::<f64>() / spread.len().max(1) as f64;
        let direction = if mean < -ALIKE * own { -1.0 } else { 1.0 };
        let all = spread.iter().chain(&ends);
        let &(place, more) = all.max_by(|a, b| (direction * a.1).total_cmp(&(direction * b.1)))?;
        if more.abs() <= ALIKE * own {
            return None;
        }
        let recording = self.launch.record_with(self.loops, self.memory, place).ok()?;
        // The grid has at least one of each.
        let one = (count as f64).recip();
        Some(Variant { recording, share: (mean / more).clamp(one, 1.0 - one) })
    }

    fn traffic(&mut self, variants: [&Option<Variant>; 2]) -> Traffic {
        let (gpu, count) = (self.launch.gpu, self.workgroups());
        let own = footprints(&self.first.trace, self.memory);
        let mut mean: BTreeMap<u64, BufferUse> = BTreeMap::new();
        let mut add = |footprints: &BTreeMap<u64, Footprint>, share: f64| {
            for (&buffer, Footprint { usage, .. }) in footprints {
                let mean = mean.entry(buffer).or_insert(BufferUse::new(usage.bytes));
                mean.read += share * count as f64 * usage.read;
                mean.written += share * count as f64 * usage.written;
            }
        };
        add(&own, 1.0);
        for Variant { recording, share } in variants.into_iter().flatten() {
            add(&footprints(&recording.trace, self.memory), *share);
            add(&own, -share);
        }

        let rounds = Rounds::new(gpu, count, self.first.occupancy);
        let neighbours = (0..u64::from(rounds.neighbours).min(NEIGHBOURS))
            .map(|index| self.place(index * u64::from(gpu.chiplets)))
            .collect();
        let reads = own.values().filter_map(|footprint| footprint.first_read);
        // Other workgroups may take a few more steps to get as far.
        let steps =
            reads.filter(|&steps| steps <= NEIGHBOUR_STEPS).max().map_or(0, |last| last + 8);
        let shares = self.census.distinct_shares(self.memory, neighbours, steps);
        let mut traffic = Traffic::default();
        for (buffer, usage) in mean {
            let distinct = shares.get(&buffer).copied().unwrap_or(1.0);
            traffic.add(gpu, &rounds, &BufferUse { distinct, ..usage });
        }
        traffic
    }
}

impl Sample {
    /// How many of its workgroups fit on a compute unit.
    pub fn occupancy(&self) -> u32 {
        self.first.occupancy
    }

    /// The cycles of `resident` copies of the first workgroup on one compute unit.
    pub fn round(&self, gpu: &Gpu, resident: u32) -> Cycles {
        self.first.round(gpu, resident)
    }

    /// The cycles that the last workgroup to arrive at a counter takes beyond the others. What it
    /// reads has just been written, so a cache has it.
    pub fn finishing(&self) -> f64 {
        let alone = |it: &Recording| it.cycles(1, it.trace.machine.cache_latency);
        let beyond = |last: &Variant| alone(&last.recording) - alone(&self.first);
        self.finisher.as_ref().map_or(0.0, beyond).max(0.0)
    }

    fn rounds(&self) -> Rounds {
        Rounds::new(self.product, self.workgroups, self.occupancy())
    }

    /// What the launch asks of `gpu`, which models the product that it was sampled for.
    pub fn workload(&self, gpu: &Gpu) -> Workload {
        let rounds = self.rounds();
        let own = self.round(gpu, rounds.resident);
        let (mut mean, mut longest) = (own, own);
        let mut matrix_cycles = self.first.trace.matrix_load(&gpu.timings);
        if let Some(Variant { recording, share }) = &self.outlier {
            let more = recording.round(gpu, rounds.resident) - own;
            mean = own + more * *share;
            // The longest workgroup shares its compute unit with ordinary ones.
            longest = mean + (own.max(own + more) - mean) * f64::from(rounds.resident).recip();
            matrix_cycles += share * (recording.trace.matrix_load(&gpu.timings) - matrix_cycles);
        }
        let scale = mean.cached / own.cached.max(1.0);
        let all = rounds.total(mean, |rest| self.round(gpu, rest) * scale).max(longest);
        let finishers = self.finisher.as_ref().map_or(0.0, |last| last.share * rounds.count());
        Workload {
            rounds,
            cycles: all + Cycles::uniform(self.finishing() * finishers.max(1.0)),
            matrix_cycles: matrix_cycles * self.workgroups as f64,
            traffic: self.traffic,
        }
    }

    /// The first workgroup in detail, beside as many others as share its compute unit.
    pub fn first(&self) -> Timing {
        self.first.time(self.rounds().resident, 0.0)
    }

    /// That, with the banks of its LDS instructions and the time of the whole launch.
    pub fn timing(&self, gpu: &Gpu) -> Timing {
        let mut timing = self.first();
        for instruction in &mut timing.profile.instructions {
            instruction.banks = self.first.trace.banks(instruction.index);
        }
        Timing { launch: Some(gpu.time(&self.workload(gpu))), ..timing }
    }
}
