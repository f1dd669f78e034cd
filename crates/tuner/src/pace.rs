//! A GEMM kernel in a few numbers, from which its workload at any size follows at once.
//!
//! Sampling a launch takes milliseconds. That is too long for ranking thousands of candidates, or for
//! choosing a kernel at run time, so both ask the timing model about the workload worked out here.

use codegen::Mapping;
use gpu_arch::Product;
use kernels::{GemmProblem, GemmSpec, Layout, Split};
use serde::{Deserialize, Serialize};
use wavesim::timing::{BufferUse, Cycles, Rounds, Traffic, Workload};

/// A tile that spans this many bytes is beyond a buffer's reach, and is read by the slow loop.
pub(crate) const BUFFER_REACH: f64 = (1u64 << 31) as f64;
/// The widest access. A tile whose edge cuts one is handled element by element.
const VECTOR_BITS: u64 = 128;

/// The cycles that some workgroups take together on one compute unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    pub(crate) resident: u32,
    /// Everything but the K steps.
    pub(crate) fixed: Cycles,
    /// One K step of a whole tile.
    pub(crate) step: Cycles,
    /// One K step of a tile that lies almost wholly outside the problem, and so loads nothing.
    pub(crate) empty_step: Cycles,
}

/// How fast a GEMM kernel runs on one compute unit, whatever the problem.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// For one workgroup, for two, and for as many as fit.
    pub(crate) rounds: [Round; 3],
    /// What each K step of a workgroup takes beyond that if rows do not start on cache lines.
    pub(crate) misaligned_step: Cycles,
    /// A K step in the slow loop.
    pub(crate) slow_step: Cycles,
    /// The extra time of a last K step that is short, and of one that cuts a vector too.
    pub(crate) short_k: Cycles,
    pub(crate) cut_k: Cycles,
    /// The extra time of storing a tile whose edge cuts a vector.
    pub(crate) cut_store: Cycles,
    /// The extra time of a workgroup that leaves its sums for another.
    pub(crate) hand_over: f64,
    /// The extra time of the one that adds them up: once, and for each share.
    pub(crate) finish: f64,
    pub(crate) finish_share: f64,
}

impl Pace {
    pub(crate) fn occupancy(&self) -> u32 {
        self.rounds[2].resident
    }

    /// Whether it could have been measured, as one that was read from a file may not.
    pub fn is_plausible(&self) -> bool {
        let runs = |round: &Round| round.resident > 0 && round.step.cached > 0.0;
        self.rounds.iter().all(runs) && self.rounds.is_sorted_by_key(|round| round.resident)
    }

    /// `cycles` of the round of `resident` workgroups, between the nearest that are known.
    #[inline]
    fn at(&self, resident: u32, cycles: impl Fn(&Round) -> Cycles) -> Cycles {
        let [one, two, most] = &self.rounds;
        match resident {
            1 => cycles(one),
            _ if resident >= most.resident => cycles(most),
            _ => {
                let beyond = resident.saturating_sub(two.resident);
                let share = f64::from(beyond) / f64::from(most.resident - two.resident).max(1.0);
                cycles(two) * (1.0 - share) + cycles(most) * share
            }
        }
    }
}

/// What a kernel's workload depends on besides its pace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub(crate) tile: [u32; 3],
    pub(crate) split: Split,
    /// The rows of A for each of D.
    halves: u32,
    /// Of A and B.
    pub(crate) bits: [u32; 2],
    pub(crate) k_is_contiguous: [bool; 2],
    /// Of the sums, and of D.
    pub(crate) sum_bits: u32,
    pub(crate) output_bits: u32,
    /// Whether the last share of a split keeps its sums out of memory.
    keeps_last_share: bool,
    group_size: u32,
    /// The cycles of one K step at the peak rate of a whole compute unit.
    pub(crate) matrix_cycles: f64,
}

/// What the busiest workgroup does.
struct Share {
    workgroups: u64,
    /// Its passes through the prologue and epilogue, its K steps, and the passes that end with it
    /// leaving its sums.
    passes: u64,
    steps: u64,
    hand_overs: u64,
    /// The workgroups that share a tile, or 1.
    sharers: u64,
}

impl Tiling {
    pub(crate) fn new(spec: &GemmSpec, tile: [u32; 3]) -> Self {
        let (processor, [a, b]) = (spec.target.processor(), spec.factor_types());
        let rate = processor.peak_matrix_flops(a, b).unwrap_or(1);
        let flops = 2.0 * tile.map(f64::from).iter().product::<f64>();
        let unsplit = Self {
            tile,
            split: Split::None,
            halves: spec.halves(),
            bits: [spec.type_a.bits(), spec.type_b.bits()],
            k_is_contiguous: [
                matches!(spec.layout, Layout::TN | Layout::TT),
                matches!(spec.layout, Layout::NN | Layout::TN),
            ],
            sum_bits: spec.accumulator().bits(),
            output_bits: spec.type_d.bits(),
            keeps_last_share: false,
            group_size: spec.group_size.unwrap_or(4).max(1),
            matrix_cycles: flops / f64::from(rate * processor.limits().simds),
        };
        unsplit.with_split(spec, spec.split, spec.waves.unwrap_or(Mapping::default().waves))
    }

    /// The same kernel of `spec` on so many `waves`, with another split.
    pub(crate) fn with_split(self, spec: &GemmSpec, split: Split, waves: u32) -> Self {
        let [m, n, _] = self.tile;
        Self { split, keeps_last_share: spec.keeps_last_share(split, [m, n], waves), ..self }
    }

    /// The same kernel with another tile.
    pub(crate) fn with_tile(self, tile: [u32; 3]) -> Self {
        let volume = |tile: [u32; 3]| tile.map(f64::from).iter().product::<f64>();
        Self { tile, matrix_cycles: self.matrix_cycles * volume(tile) / volume(self.tile), ..self }
    }

    /// The bytes of so many rows of A and of B in one K step.
    pub(crate) fn step_bytes(&self, rows: [u32; 2]) -> f64 {
        let bits = |side: usize| f64::from(rows[side]) * f64::from(self.bits[side]);
        (bits(0) + bits(1)) / 8.0 * f64::from(self.tile[2])
    }

    #[inline]
    fn rows_of_a(&self, problem: &GemmProblem) -> u32 {
        problem.m.saturating_mul(self.halves)
    }

    /// Tiles along M and N, and K steps.
    #[inline]
    pub(crate) fn counts(&self, problem: &GemmProblem) -> [u32; 3] {
        let [m, n, k] = self.tile;
        [self.rows_of_a(problem).div_ceil(m), problem.n.div_ceil(n), problem.k.div_ceil(k)]
    }

    /// The tiles of the whole batch.
    #[inline]
    pub(crate) fn tiles(&self, problem: &GemmProblem) -> u64 {
        let [rows, columns, _] = self.counts(problem).map(u64::from);
        (rows * columns).saturating_mul(problem.batch.into())
    }

    #[inline]
    fn share(&self, gpu: &Product, tiles: u64, steps: u64) -> Share {
        match self.split {
            Split::SplitK(parts @ 2..) => {
                let sharers = u64::from(parts);
                let (workgroups, steps) = (tiles.saturating_mul(sharers), steps.div_ceil(sharers));
                Share { workgroups, passes: 1, steps, hand_overs: 1, sharers }
            }
            Split::StreamK(workgroups) => {
                let workgroups = u64::from(workgroups.unwrap_or(gpu.units).max(1));
                let (whole, shared) = (tiles / workgroups, tiles % workgroups);
                let own = whole.saturating_mul(steps);
                if shared == 0 || steps == 0 {
                    return Share {
                        workgroups,
                        passes: whole,
                        steps: own,
                        hand_overs: 0,
                        sharers: 1,
                    };
                }
                let length = (shared * steps).div_ceil(workgroups).max(steps.min(2));
                let touched = 1 + u64::from(!steps.is_multiple_of(length) && shared > 1);
                Share {
                    workgroups: if whole == 0 {
                        (shared * steps).div_ceil(length)
                    } else {
                        workgroups
                    },
                    passes: whole + touched,
                    steps: own.saturating_add(length),
                    hand_overs: if length < steps { touched } else { 0 },
                    sharers: steps.div_ceil(length),
                }
            }
            _ => Share { workgroups: tiles, passes: 1, steps, hand_overs: 0, sharers: 1 },
        }
    }

    /// What a kernel of this tiling and `pace` asks of `gpu` for a densely packed `problem`.
    pub(crate) fn workload(&self, pace: &Pace, gpu: &Product, problem: &GemmProblem) -> Workload {
        let (counts @ [.., depth], tiles) = (self.counts(problem), self.tiles(problem));
        let share = self.share(gpu, tiles, depth.into());
        let rounds = Rounds::new(gpu, share.workgroups, pace.occupancy());
        Workload {
            rounds,
            cycles: self.cycles(pace, gpu, problem, &share, &rounds),
            matrix_cycles: self.matrix_cycles * tiles as f64 * f64::from(depth),
            traffic: self.traffic(gpu, problem, counts, &share, &rounds),
        }
    }

    /// The rows of A and B that the first tile has.
    fn loaded_rows(&self, problem: &GemmProblem) -> [u32; 2] {
        [self.tile[0].min(self.rows_of_a(problem)), self.tile[1].min(problem.n)]
    }

    #[inline]
    fn cycles(
        &self,
        pace: &Pace,
        gpu: &Product,
        problem: &GemmProblem,
        share: &Share,
        rounds: &Rounds,
    ) -> Cycles {
        let (loaded, sizes) = (self.loaded_rows(problem), [problem.m, problem.n]);
        let line_bits = 8 * u64::from(gpu.processor.timings().line_bytes);
        let [mut is_misaligned, mut is_slow, mut cuts_k, mut cuts_edge] = [false; 4];
        for side in 0..2 {
            let along_k = self.k_is_contiguous[side];
            let (length, lines) =
                if along_k { (problem.k, loaded[side]) } else { (sizes[side], self.tile[2]) };
            let bits = u64::from(length) * u64::from(self.bits[side]);
            is_misaligned |= bits & (line_bits - 1) != 0;
            is_slow |= bits as f64 / 8.0 * f64::from(lines) >= BUFFER_REACH;
            *(if along_k { &mut cuts_k } else { &mut cuts_edge }) |= bits % VECTOR_BITS != 0;
        }

        let filled = self.step_bytes(loaded) / self.step_bytes([self.tile[0], self.tile[1]]);
        let step = |round: &Round| {
            // Loads hide behind the rest of a step in a deep pipeline, and add to it in a shallow one.
            let hidden = round.empty_step.max(round.step * filled);
            let added = round.empty_step * (1.0 - filled) + round.step * filled;
            let misaligned = if is_misaligned { filled * f64::from(round.resident) } else { 0.0 };
            let fast = (hidden + added) * 0.5 + pace.misaligned_step * misaligned;
            if is_slow { fast.max(pace.slow_step) } else { fast }
        };
        let tail = match problem.k % self.tile[2] {
            0 => Cycles::default(),
            _ if cuts_k => pace.cut_k,
            _ => pace.short_k,
        };
        let (passes, steps) = (share.passes as f64, share.steps as f64);
        let extra = tail * passes + Cycles::uniform(pace.hand_over * share.hand_overs as f64);
        let round = |resident: u32| {
            pace.at(resident, |round| round.fixed * passes + step(round) * steps) + extra
        };
        let mut cycles = rounds.total(round(rounds.resident), round);

        // Only the last row of tiles has an edge that is cut, and only one sharer finishes a tile.
        let on_busiest_unit = |one_in: f64| (rounds.count() / one_in).max(1.0);
        if cuts_edge {
            cycles = cycles.max(pace.slow_step * steps + pace.rounds[0].fixed);
        }
        if u64::from(problem.m) * u64::from(self.output_bits) % VECTOR_BITS != 0 {
            let rows = f64::from(self.counts(problem)[0]);
            let edges = if rounds.count() > 1.0 { rounds.count() / rows } else { 1.0 };
            cycles = cycles + pace.cut_store * edges;
        }
        if share.sharers > 1 {
            let sharers = share.sharers as f64;
            let finish = pace.finish + pace.finish_share * sharers;
            cycles = cycles + Cycles::uniform(finish * on_busiest_unit(sharers));
        }
        cycles
    }

    #[inline]
    fn traffic(
        &self,
        gpu: &Product,
        problem: &GemmProblem,
        counts: [u32; 3],
        share: &Share,
        rounds: &Rounds,
    ) -> Traffic {
        let ([rows, columns, _], batch) = (counts.map(f64::from), f64::from(problem.batch));
        let sizes = [self.rows_of_a(problem), problem.n].map(f64::from);
        // A chiplet's tiles fill a group's rows before they move along its columns.
        let sharers = if share.passes > share.hand_overs { 1.0 } else { share.sharers as f64 };
        let together =
            (f64::from(rounds.neighbours) / sharers).clamp(1.0, (rows * columns).max(1.0));
        let down = f64::from(self.group_size).min(together).max(together / columns).min(rows);
        let distinct = [down / together, 1.0 / down];

        let (mut traffic, workgroups) = (Traffic::default(), share.workgroups as f64);
        for (side, uses) in [columns, rows].into_iter().enumerate() {
            let bytes =
                sizes[side] * f64::from(problem.k) * batch * f64::from(self.bits[side]) / 8.0;
            let usage =
                BufferUse { bytes, read: bytes * uses, written: 0.0, distinct: distinct[side] };
            traffic.add(gpu, rounds, &usage);
        }
        let tile_sums = f64::from(self.tile[0] * self.sum_bits / 8) * sizes[1] / columns;
        let kept = if self.keeps_last_share { (share.sharers as f64).recip() } else { 0.0 };
        let partials = tile_sums * (share.hand_overs as f64 - kept).max(0.0) * workgroups;
        traffic.add(
            gpu,
            rounds,
            &BufferUse { read: partials, written: partials, ..BufferUse::new(partials) },
        );
        let output = f64::from(problem.m) * sizes[1] * batch * f64::from(self.output_bits) / 8.0;
        let read = if problem.beta == 0.0 { 0.0 } else { output };
        traffic.add(gpu, rounds, &BufferUse { read, written: output, ..BufferUse::new(output) });
        traffic
    }
}
