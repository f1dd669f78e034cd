//! A few workgroups that stand for a whole launch.

use std::collections::BTreeMap;

use gpu_arch::Product;

use super::{
    BufferUse, Cycles, Gpu, Recording, Rounds, Timing, TimingError, Traffic, Workload,
    census::{Census, Count},
    footprint::{Footprint, footprints},
    skipping::Loops,
};
use crate::{Launch, Memory};

/// Workgroups from all over the grid whose instructions are counted, and how many of them show
/// whether the rest are needed.
const COUNTED: u64 = 16;
const FIRST_COUNTED: usize = 2;
/// Those that are counted if only one or two differ much.
const COUNTED_IF_RARE: u64 = 80;
/// Those that are counted if a table gives each its own amount of work.
const COUNTED_IF_UNEVEN: u64 = 512;
/// Workgroups that differ by less than this share of their instructions count as alike.
const ALIKE: f64 = 0.05;
/// The most workgroups that are recorded to find one that stands for those that differ.
const MOST_TRIED: usize = 4;
/// The most workgroups of one chiplet that are asked what they read, and for how many steps.
const NEIGHBOURS: u64 = 48;
const NEIGHBOUR_STEPS: usize = 1500;
/// The most counters at which one workgroup is taken to arrive last, one after another.
const MOST_LEVELS: usize = 4;

/// A workgroup that does something else than the first.
#[derive(Clone, Debug)]
struct Variant {
    recording: Recording,
    /// The mean workgroup lies this far from the first towards it: 0 to 1.
    share: f64,
}

/// What a workgroup finds in a counter.
#[derive(Clone, Copy)]
struct Arrival {
    counter: u64,
    finds: u32,
}

/// What some workgroups of a launch executed, and what all of them read and write.
#[derive(Clone, Debug)]
pub struct Sample {
    product: &'static Product,
    workgroups: u64,
    first: Recording,
    /// The one that differs most from the first, such as a short row of causal attention. Of an
    /// uneven launch, both the shortest and the longest.
    outliers: Vec<Variant>,
    is_uneven: bool,
    /// The first as the last to arrive at a counter, when it adds up the others' sums. In a tree of
    /// counters it then arrives at another, and each variant goes one level further than the one before.
    finishers: Vec<Variant>,
    traffic: Traffic,
}

impl Launch<'_> {
    /// Records the first workgroup that would run, and whichever others differ from it. `memory` is
    /// left as by [`Launch::record`].
    pub fn sample(&self, memory: &mut Memory) -> Result<Sample, TimingError> {
        self.sample_with(memory, false)
    }

    /// [`Self::sample`], which looks at many more workgroups if the launch `is_uneven`: if tables such
    /// as the lengths of sequences give any of them any amount of work.
    pub fn sample_with(&self, memory: &mut Memory, is_uneven: bool) -> Result<Sample, TimingError> {
        let (launch, loops) = (&self.for_timing(), Loops::of(self.kernel.program()));
        let id = self.chosen.iter().flatten().next().copied().unwrap_or_default();
        let first = launch.record_with(&loops, memory, id)?;
        let census = Census::new(launch, &loops, &first.trace.work);
        let mut survey = Survey { launch, loops: &loops, census, memory, first: &first, id };
        let finishers = survey.finishers();
        let outliers = survey.outliers(is_uneven);
        let traffic = survey.traffic(&outliers, &finishers);
        let workgroups = survey.workgroups();
        Ok(Sample { product: self.gpu, workgroups, first, outliers, is_uneven, finishers, traffic })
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

    /// What `run` gives if the counters hold `found`. They are then as they were.
    fn arriving<T>(
        &mut self,
        found: &[Arrival],
        run: impl FnOnce(&mut Self) -> (T, Vec<u64>),
    ) -> T {
        let before: Vec<_> = found.iter().map(|arrival| self.counter(arrival.counter)).collect();
        found.iter().for_each(|arrival| self.set_counter(arrival.counter, arrival.finds));
        let (result, counters) = run(self);
        self.undo_arrivals(&counters);
        found
            .iter()
            .zip(before)
            .for_each(|(arrival, value)| self.set_counter(arrival.counter, value));
        result
    }

    fn count_arriving(&mut self, found: &[Arrival]) -> Option<Count> {
        self.arriving(found, |survey| {
            let count = survey.census.count(survey.memory, survey.id);
            let counters = count.iter().flat_map(|count| count.counters.clone()).collect();
            (count, counters)
        })
    }

    /// Run alone, a workgroup is always the first to arrive at a counter. Arriving second as well shows
    /// which test reads `counter`, and so how many others arrive before the last.
    fn others_at(&mut self, counter: u64, earlier: &[Arrival]) -> Option<u32> {
        let first = self.counter(counter);
        let [once, twice] = [0, 1].map(|others| {
            let own = Arrival { counter, finds: first.wrapping_add(others) };
            self.count_arriving(&[earlier, &[own]].concat())
        });
        let (once, twice) = (once?.tests, twice?.tests);
        let (a, b) = once
            .iter()
            .zip(&twice)
            .find(|(a, b)| a.counter == counter && a.index == b.index && a.gap != b.gap)?;
        u32::try_from(a.gap.checked_div(a.gap.wrapping_sub(b.gap))?).ok()
    }

    fn finishers(&mut self) -> Vec<Variant> {
        let (mut finishers, mut arrivals) = (Vec::<Variant>::new(), Vec::<Arrival>::new());
        self.undo_arrivals(&self.first.trace.counters);
        while finishers.len() < MOST_LEVELS {
            let (reached, share) =
                finishers.last().map_or((self.first, 1.0), |last| (&last.recording, last.share));
            let is_new = |&counter: &u64| arrivals.iter().all(|arrival| arrival.counter != counter);
            let Some(counter) = reached.trace.counters.iter().copied().find(is_new) else { break };
            let Some(others) = self.others_at(counter, &arrivals) else { break };
            arrivals.push(Arrival { counter, finds: self.counter(counter).wrapping_add(others) });
            let recording = self.arriving(&arrivals, |survey| {
                let recording =
                    survey.launch.record_with(survey.loops, survey.memory, survey.id).ok();
                let counters = recording.iter().flat_map(|it| it.trace.counters.clone()).collect();
                (recording, counters)
            });
            let Some(recording) = recording else { break };
            finishers.push(Variant { recording, share: share / (f64::from(others) + 1.0) });
        }
        finishers
    }

    fn steps(&mut self, workgroup: [u32; 3]) -> Option<f64> {
        let count = self.census.count(self.memory, workgroup)?;
        self.undo_arrivals(&count.counters);
        Some(count.steps as f64)
    }

    fn outliers(&mut self, is_uneven: bool) -> Vec<Variant> {
        let (count, most) =
            (self.workgroups(), if is_uneven { COUNTED_IF_UNEVEN } else { COUNTED });
        if count == 1 {
            return Vec::new();
        }
        // Steps of the golden ratio fall evenly over every period that a grid may have.
        let golden = |index: u64| ((index as f64 * 0.618_033_988_75).fract() * count as f64) as u64;
        let spread: Vec<_> =
            if count <= most { (0..count).collect() } else { (1..=most).map(golden).collect() };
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
        if !is_uneven && spread.iter().chain(&ends).all(|(_, more)| more.abs() <= ALIKE * own) {
            return Vec::new();
        }
        spread.extend(counted(others));
        // One or two that differ may be far rarer than they seem, as Stream-K's idle workgroups are.
        let differing = spread.iter().filter(|(_, more)| more.abs() > own / 2.0).count();
        if count > most && !is_uneven && (1..=2).contains(&differing) {
            spread.extend(counted(&(most + 1..=COUNTED_IF_RARE).map(golden).collect::<Vec<_>>()));
        }
        // The mean of the differences from the first that `count`.
        let mean = |counts: &dyn Fn(&f64) -> bool| {
            spread.iter().map(|&(_, more)| more).filter(counts).sum::<f64>()
                / spread.len().max(1) as f64
        };
        let directions = match is_uneven {
            true => &[-1.0, 1.0][..],
            false if mean(&|_| true) < -ALIKE * own => &[-1.0],
            false => &[1.0],
        };
        let furthest = |&direction: &f64| {
            let mut all: Vec<_> = spread.iter().chain(&ends).copied().collect();
            all.retain(|&(_, more)| {
                more.abs() > ALIKE * own && (!is_uneven || direction * more > 0.0)
            });
            all.sort_by(|a, b| (direction * a.1).total_cmp(&(direction * b.1)));
            all.into_iter().rev().take(MOST_TRIED).find_map(|(place, more)| {
                let recording = self.launch.record_with(self.loops, self.memory, place).ok()?;
                self.undo_arrivals(&recording.trace.counters);
                let share = mean(&|more| !is_uneven || direction * more > 0.0) / more;
                // The grid has at least one of each.
                let one = (count as f64).recip();
                let stands_for_others = share > 1.0 / COUNTED as f64;
                (!stands_for_others || !self.is_at_edge(&recording))
                    .then(|| Variant { recording, share: share.clamp(one, 1.0 - one) })
            })
        };
        directions.iter().filter_map(furthest).collect()
    }

    /// Whether a workgroup reads much less than the first for its matrix work. Its tile then
    /// overhangs a tensor, which says nothing about the others that take as many instructions.
    fn is_at_edge(&self, recording: &Recording) -> bool {
        let [[first_work, first_read], [work, read]] = [self.first, recording].map(|it| {
            let read: f64 =
                footprints(&it.trace, self.memory).values().map(|it| it.usage.read).sum();
            [it.trace.sum_matrix(0, |matrix| matrix.cycles.into()), read]
        });
        first_work > 0.0 && read < (1.0 - ALIKE) * first_read * (work / first_work).min(1.0)
    }

    fn traffic(&mut self, outliers: &[Variant], finishers: &[Variant]) -> Traffic {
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
        for Variant { recording, share } in outliers {
            add(&footprints(&recording.trace, self.memory), *share);
            add(&own, -share);
        }
        let mut before = None;
        for Variant { recording, share } in finishers {
            add(before.as_ref().unwrap_or(&own), -share);
            add(before.insert(footprints(&recording.trace, self.memory)), *share);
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
        self.levels().map(|(cycles, _)| cycles).sum()
    }

    /// For each level of counters: what being its last takes, and the share of workgroups that are.
    fn levels(&self) -> impl Iterator<Item = (f64, f64)> {
        let alone = |it: &Recording| it.cycles(1, it.trace.machine.cache_latency);
        let mut before = None;
        self.finishers.iter().map(move |Variant { recording, share }| {
            let cycles = alone(recording);
            let beyond = cycles - before.replace(cycles).unwrap_or_else(|| alone(&self.first));
            (beyond.max(0.0), *share)
        })
    }

    fn rounds(&self) -> Rounds {
        Rounds::new(self.product, self.workgroups, self.occupancy())
    }

    /// What the launch asks of `gpu`, which models the product that it was sampled for.
    pub fn workload(&self, gpu: &Gpu) -> Workload {
        let rounds = self.rounds();
        let own = self.round(gpu, rounds.resident);
        let own_matrix_cycles = self.first.trace.matrix_load(&gpu.timings);
        let (mut mean, mut most, mut matrix_cycles) = (own, own, own_matrix_cycles);
        for Variant { recording, share } in &self.outliers {
            let theirs = recording.round(gpu, rounds.resident);
            (mean, most) = (mean + (theirs - own) * *share, most.max(theirs));
            matrix_cycles +=
                share * (recording.trace.matrix_load(&gpu.timings) - own_matrix_cycles);
        }
        // The longest workgroup shares its compute unit with ordinary ones, and is no faster than alone.
        let mut longest = mean + (most - mean) * f64::from(rounds.resident).recip();
        if self.is_uneven {
            let all = self.outliers.iter().map(|outlier| &outlier.recording).chain([&self.first]);
            longest = all.map(|recording| recording.round(gpu, 1)).fold(longest, Cycles::max);
        }
        let scale = mean.cached / own.cached.max(1.0);
        let all = rounds.total(mean, |rest| self.round(gpu, rest) * scale).max(longest);
        let finishing =
            self.levels().map(|(cycles, share)| cycles * (share * rounds.count()).max(1.0));
        Workload {
            rounds,
            cycles: all + Cycles::uniform(finishing.sum()),
            matrix_cycles: matrix_cycles * self.workgroups as f64,
            traffic: self.traffic,
        }
    }

    /// The first workgroup, unless it has no matrix work and another has.
    fn shown(&self) -> &Recording {
        let mut all = [&self.first].into_iter().chain(self.outliers.iter().map(|it| &it.recording));
        all.find(|recording| recording.trace.has_products()).unwrap_or(&self.first)
    }

    /// The share of the matrix unit's peak rate in the main loop of [`Self::first`]: 0 to 1.
    pub fn mfma_busy(&self) -> f64 {
        let main = self.shown().trace.has_products().then(|| self.first().main_loop);
        main.flatten().map_or(0.0, |main| main.mfma_busy)
    }

    /// The first workgroup in detail, beside as many others as share its compute unit. If it is idle,
    /// as that of an expert without tokens is, one that has matrix work takes its place.
    pub fn first(&self) -> Timing {
        self.shown().time(self.rounds().resident, 0.0)
    }

    /// That, with the banks of its LDS instructions and the time of the whole launch.
    pub fn timing(&self, gpu: &Gpu) -> Timing {
        let mut timing = self.first();
        let shown = self.shown();
        for instruction in &mut timing.profile.instructions {
            instruction.banks = shown.trace.banks(instruction.index);
        }
        Timing { launch: Some(gpu.time(&self.workload(gpu))), ..timing }
    }
}
