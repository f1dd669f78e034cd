//! Turns the waves' records into a [`Timing`].

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use super::{
    InstructionTime, MainLoop, Profile, Span, Timing, Unit,
    skipping::Stretch,
    trace::{Access, Step, Trace},
    wave::{Issue, Wave},
    work::Kind,
};

/// When one SIMD's matrix unit was busy.
#[derive(Default)]
struct MatrixUse {
    /// Each instruction's time, the busy cycles before it, and its share of the peak rate.
    runs: Vec<(Range<u64>, u64, f64)>,
    total: u64,
}

impl MatrixUse {
    /// Busy cycles before `time`.
    fn busy_before(&self, time: u64) -> u64 {
        match self.runs.get(self.runs.partition_point(|(run, ..)| run.end <= time)) {
            Some((run, earlier, _)) => earlier + time.saturating_sub(run.start),
            None => self.total,
        }
    }

    /// The cycles that the FLOPs done in `window` would take at the peak rate.
    fn peak_cycles(&self, window: &Range<u64>) -> f64 {
        let inside =
            |run: &Range<u64>| run.end.min(window.end).saturating_sub(run.start.max(window.start));
        // An empty `sum` would be -0.
        self.runs.iter().fold(0.0, |sum, (run, _, share)| sum + inside(run) as f64 * share)
    }
}

pub(super) struct Analysis<'a> {
    trace: &'a Trace,
    waves: &'a [Wave<'a>],
    matrix: Vec<MatrixUse>,
}

/// The positions in its log of the steps that `wave` issued in `window`.
fn issued_in(wave: &Wave<'_>, window: &Range<u64>) -> Range<usize> {
    let position = |time| wave.log.partition_point(|issue| issue.issued < time);
    position(window.start)..position(window.end)
}

/// How far the copies of wave `slot` get in `window`, as a mean and as a share of how far it gets
/// itself. Older workgroups go first, so the others may get less far.
fn progress(trace: &Trace, waves: &[Wave<'_>], slot: usize, window: &Range<u64>) -> f64 {
    let copies = waves[slot..].iter().step_by(trace.waves.len());
    let steps: usize = copies.clone().map(|copy| issued_in(copy, window).len()).sum();
    steps as f64 / (copies.len() * issued_in(&waves[slot], window).len()) as f64
}

/// The cycles until all waves and their stores have finished, with those of skipped iterations.
pub(super) fn cycles(trace: &Trace, waves: &[Wave<'_>]) -> f64 {
    let skipped = |(slot, stretches): (usize, &Vec<Stretch>)| -> f64 {
        let (log, weights) = (&waves[slot].log, trace.weights(slot));
        let cycles = |Stretch { steps, repeats, .. }: &Stretch| {
            let window = log.get(steps.start)?.issued..log.get(steps.end)?.issued;
            let once = (window.end - window.start) as f64 / progress(trace, waves, slot, &window);
            // The closing branch lies in no inner loop, so its weight is this and the outer ones'.
            Some(once * repeats * weights[steps.end - 1] / (1.0 + repeats))
        };
        stretches.iter().filter_map(cycles).sum()
    };
    let skipped = trace.stretches.iter().enumerate().map(skipped).filter(|&cycles| cycles > 0.0);
    let skipped: Vec<_> = skipped.collect();
    let ran = waves.iter().map(Wave::finished).max().unwrap_or(0);
    ran as f64 + skipped.iter().sum::<f64>() / skipped.len().max(1) as f64
}

impl<'a> Analysis<'a> {
    pub(super) fn new(trace: &'a Trace, waves: &'a [Wave<'a>]) -> Self {
        let mut matrix: Vec<MatrixUse> = Vec::new();
        matrix.resize_with(trace.processor.limits().simds as usize, MatrixUse::default);
        for wave in waves {
            for (step, issue) in wave.steps.iter().zip(&wave.log) {
                if let Kind::Matrix(work) = trace.kind(step) {
                    let share = f64::from(work.peak_cycles) / f64::from(work.cycles);
                    matrix[wave.simd].runs.push((issue.busy.clone(), 0, share));
                }
            }
        }
        for simd in &mut matrix {
            simd.runs.sort_by_key(|(run, ..)| run.start);
            for (run, earlier, _) in &mut simd.runs {
                *earlier = simd.total;
                simd.total += run.end - run.start;
            }
        }
        Self { trace, waves, matrix }
    }

    pub(super) fn timing(&self) -> Timing {
        let mut floors = vec![0.0; self.matrix.len()];
        for (slot, wave) in self.waves.iter().enumerate() {
            floors[wave.simd] +=
                self.trace.sum_matrix(slot % self.trace.waves.len(), |matrix| matrix.cycles.into());
        }
        let floor = floors.into_iter().fold(0.0, f64::max);
        Timing {
            cycles: cycles(self.trace, self.waves).max(floor).round() as u64,
            matrix_floor: floor.round() as u64,
            workgroups: (self.waves.len() / self.trace.waves.len().max(1)) as u32,
            waves: self.waves.len() as u32,
            calibrated: self.trace.machine.calibrated,
            main_loop: self.main_loop(),
            profile: self.profile(&(0..u64::MAX), 1.0, |wave| self.trace.weights(wave)),
            launch: None,
        }
    }

    /// The steps issued in `window`, as a mean per wave and for one of `repeats`. Each counts as
    /// often as `weights` says for its wave.
    fn profile(
        &self,
        window: &Range<u64>,
        repeats: f64,
        weights: impl Fn(usize) -> Vec<f64>,
    ) -> Profile {
        let mut all = vec![InstructionTime::default(); self.trace.work.len()];
        for (slot, wave) in self.waves.iter().enumerate() {
            let (matrix, weights) =
                (&self.matrix[wave.simd], weights(slot % self.trace.waves.len()));
            for position in issued_in(wave, window) {
                let (step, issue) = (&wave.steps[position], &wave.log[position]);
                let reached = position.checked_sub(1).map_or(0, |last| wave.log[last].released);
                let (time, weight) = (&mut all[step.index as usize], weights[position]);
                time.executions += weight;
                time.stalls.0[issue.before as usize] += weight * (issue.issued - reached) as f64;
                let own_turn = issue.issued + u64::from(self.trace.machine.turn);
                time.stalls.0[issue.after as usize] +=
                    weight * issue.released.saturating_sub(own_turn) as f64;
                let busy = matrix.busy_before(issue.released) - matrix.busy_before(reached);
                time.matrix_idle += weight * (issue.released - reached - busy) as f64;
                if let Access::Lds(cost) = step.access {
                    time.conflict_cycles += weight * f64::from(cost.conflict_cycles);
                }
            }
        }
        let samples = repeats * self.waves.len() as f64;
        let mut profile = Profile::default();
        for (index, mut time) in all.into_iter().enumerate().filter(|(_, t)| t.executions > 0.0) {
            (time.index, time.line) = (index, self.trace.lines.get(index).copied().flatten());
            time.executions /= samples;
            time.conflict_cycles /= samples;
            time.matrix_idle /= samples;
            profile.conflict_cycles += time.conflict_cycles;
            for (cycles, total) in time.stalls.0.iter_mut().zip(&mut profile.stalls.0) {
                *cycles /= samples;
                *total += *cycles;
            }
            profile.instructions.push(time);
        }
        profile
    }

    /// The first and last instruction of the main loop of `steps`, which are the first wave's.
    fn find_loop(&self, steps: &[Step]) -> Option<(u32, u32)> {
        let mut back_edges = BTreeMap::<_, f64>::new();
        for (pair, weight) in steps.windows(2).zip(self.trace.weights(0)) {
            if pair[1].index <= pair[0].index {
                *back_edges.entry((pair[1].index, pair[0].index)).or_default() += weight;
            }
        }
        let mut matrix_before = vec![0];
        for work in &self.trace.work {
            let cycles = if let Kind::Matrix(matrix) = work.kind { matrix.cycles } else { 0 };
            matrix_before.push(matrix_before[matrix_before.len() - 1] + u64::from(cycles));
        }
        let weight = |&(&(first, last), &taken): &(&(u32, u32), &f64)| {
            let matrix = matrix_before[last as usize + 1] - matrix_before[first as usize];
            [matrix, (last - first + 1).into()].map(|each| (taken * each as f64) as u64)
        };
        back_edges.iter().max_by_key(weight).map(|(&edge, _)| edge)
    }

    fn main_loop(&self) -> Option<MainLoop> {
        let wave = self.waves.first()?;
        let (first, last) = self.find_loop(wave.steps)?;
        // An outer loop enters again from elsewhere, which starts another run of iterations.
        let visits = (0..wave.log.len()).filter(|&position| wave.steps[position].index == first);
        let visits: Vec<_> = visits.collect();
        let repeated =
            |_: &usize, &next: &usize| (first..=last).contains(&wave.steps[next - 1].index);
        let stretch_in = |run: &[usize]| {
            let mut stretches = self.trace.stretches[0].iter();
            stretches.find(|stretch| stretch.first == first && run.contains(&stretch.steps.start))
        };
        let skipped = |run: &[usize]| stretch_in(run).map_or(0, |stretch| stretch.skipped);
        let length = |run: &&[usize]| Reverse(run.len() + skipped(run) as usize);
        let run = visits.chunk_by(repeated).min_by_key(length)?;
        // The first iterations wait for the pipeline to fill.
        let steady = match stretch_in(run) {
            Some(Stretch { steps, .. }) => {
                let before = |position: usize| run.partition_point(|&visit| visit < position);
                &run[before(steps.start)..before(steps.end + 1)]
            }
            None => &run[(run.len() / 4).max(1).min(run.len().checked_sub(2)?)..],
        };
        let start = |visit: usize| wave.log[steady[visit]].issued;
        let window = start(0)..start(steady.len().checked_sub(2)? + 1);
        let iterations = progress(self.trace, self.waves, 0, &window) * (steady.len() - 1) as f64;
        let cycles = (window.end - window.start) as f64;
        let peak_cycles: f64 = self.matrix.iter().map(|simd| simd.peak_cycles(&window)).sum();
        Some(MainLoop {
            mfma_busy: peak_cycles / (cycles * self.matrix.len() as f64),
            cycles_per_iteration: cycles / iterations,
            iterations: (run.len() as u32).saturating_add(skipped(run)),
            first: first as usize,
            last: last as usize,
            profile: self
                .profile(&window, iterations, |wave| vec![1.0; self.trace.waves[wave].len()]),
            timeline: self.timeline(&(start(steady.len() - 2)..window.end)),
        })
    }

    fn timeline(&self, window: &Range<u64>) -> Vec<Span> {
        let mut spans = Vec::new();
        for (slot, wave) in self.waves.iter().enumerate().filter(|(_, wave)| wave.simd == 0) {
            for position in issued_in(wave, window) {
                let (step, Issue { issued, released, busy, .. }) =
                    (&wave.steps[position], &wave.log[position]);
                let (unit, time) = match self.trace.kind(step) {
                    Kind::Matrix(_) => (Unit::Matrix, busy.clone()),
                    Kind::Vector { .. } | Kind::Transcendental(_) => (Unit::Vector, busy.clone()),
                    Kind::Lds(_) => (Unit::Lds, busy.clone()),
                    Kind::Memory(_) => (Unit::Memory, busy.clone()),
                    Kind::Wait(_) | Kind::Barrier { .. } | Kind::Idle(_) => {
                        (Unit::Wait, *issued..*released)
                    }
                    _ => (Unit::Scalar, *issued..*released),
                };
                let [start, end] = [time.start, time.end].map(|time| (time - window.start) as u32);
                spans.push(Span {
                    unit,
                    wave: slot as u32,
                    index: step.index as usize,
                    start,
                    end,
                });
            }
        }
        spans
    }
}
