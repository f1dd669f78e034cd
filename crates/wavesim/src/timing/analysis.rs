//! Turns the waves' records into a [`Timing`].

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use super::{
    InstructionTime, MainLoop, Profile, Span, Timing, Unit,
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
        self.runs.iter().map(|(run, _, share)| inside(run) as f64 * share).sum()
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
        let matrix_ends = self.matrix.iter().filter_map(|simd| Some(simd.runs.last()?.0.end));
        Timing {
            cycles: self.waves.iter().map(Wave::finished).chain(matrix_ends).max().unwrap_or(0),
            matrix_floor: self.matrix.iter().map(|simd| simd.total).max().unwrap_or(0),
            workgroups: (self.waves.len() / self.trace.waves.len().max(1)) as u32,
            waves: self.waves.len() as u32,
            calibrated: self.trace.machine.calibrated,
            main_loop: self.main_loop(),
            profile: self.profile(&(0..u64::MAX), 1.0),
        }
    }

    /// The steps issued in `window`, as a mean per wave and for one of `repeats`.
    fn profile(&self, window: &Range<u64>, repeats: f64) -> Profile {
        let mut all = vec![InstructionTime::default(); self.trace.work.len()];
        for wave in self.waves {
            let matrix = &self.matrix[wave.simd];
            for position in issued_in(wave, window) {
                let (step, issue) = (&wave.steps[position], &wave.log[position]);
                let reached = position.checked_sub(1).map_or(0, |last| wave.log[last].released);
                let time = &mut all[step.index as usize];
                time.executions += 1.0;
                time.stalls.0[issue.before as usize] += (issue.issued - reached) as f64;
                time.stalls.0[issue.after as usize] +=
                    (issue.released - issue.issued - u64::from(self.trace.machine.turn)) as f64;
                let busy = matrix.busy_before(issue.released) - matrix.busy_before(reached);
                time.matrix_idle += (issue.released - reached - busy) as f64;
                if let Access::Lds(cost) = step.access {
                    time.conflict_cycles += f64::from(cost.conflict_cycles);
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

    /// The first and last instruction of the main loop of `steps`.
    fn find_loop(&self, steps: &[Step]) -> Option<(u32, u32)> {
        let mut back_edges = BTreeMap::<_, u64>::new();
        for pair in steps.windows(2).filter(|pair| pair[1].index <= pair[0].index) {
            *back_edges.entry((pair[1].index, pair[0].index)).or_default() += 1;
        }
        let mut matrix_before = vec![0];
        for work in &self.trace.work {
            let cycles = if let Kind::Matrix(matrix) = work.kind { matrix.cycles } else { 0 };
            matrix_before.push(matrix_before[matrix_before.len() - 1] + u64::from(cycles));
        }
        let weight = |&(&(first, last), &taken): &(&(u32, u32), &u64)| {
            let matrix = matrix_before[last as usize + 1] - matrix_before[first as usize];
            (taken * matrix, taken * u64::from(last - first + 1))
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
        let run = visits.chunk_by(repeated).min_by_key(|run| Reverse(run.len()))?;
        // The first iterations wait for the pipeline to fill.
        let steady = &run[(run.len() / 4).max(1).min(run.len().checked_sub(2)?)..];
        let start = |visit: usize| wave.log[steady[visit]].issued;
        let window = start(0)..start(steady.len() - 1);

        // Older workgroups go first, so the others may get less far in the same time.
        let leaders = self.waves.iter().step_by(self.trace.waves.len());
        let steps: usize = leaders.clone().map(|leader| issued_in(leader, &window).len()).sum();
        let progress = steps as f64 / (leaders.len() * issued_in(wave, &window).len()) as f64;
        let iterations = progress * (steady.len() - 1) as f64;
        let cycles = (window.end - window.start) as f64;
        let peak_cycles: f64 = self.matrix.iter().map(|simd| simd.peak_cycles(&window)).sum();
        Some(MainLoop {
            mfma_busy: peak_cycles / (cycles * self.matrix.len() as f64),
            cycles_per_iteration: cycles / iterations,
            iterations: run.len() as u32,
            first: first as usize,
            last: last as usize,
            profile: self.profile(&window, iterations),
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
                    Kind::Vector { .. } => (Unit::Vector, busy.clone()),
                    Kind::Lds(_) => (Unit::Lds, busy.clone()),
                    Kind::Memory { .. } => (Unit::Memory, busy.clone()),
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
