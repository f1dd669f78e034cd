//! Which GEMM kernels get timed.
//!
//! Arithmetic guesses every candidate's time. The most promising are timed a few at a time, and each
//! result corrects the guesses for the candidates that resemble it.

use kernels::{MoeProblem, Problem, Routing, Spec};

use crate::{
    Error, Ranking, Tuner,
    candidates::{Guess, rank_of_split},
    space::Space,
    trials::Trials,
};

/// The [`effort`](Guess::effort) that a pruned search spends on timing.
pub(crate) const BUDGET: f64 = 640.0;
/// Until this share of it is spent, each tile is timed once, and costly candidates wait.
const EXPLORING: f64 = 0.5;
/// Candidates that are timed between corrections. It does not follow the number of cores, so that
/// the result does not.
const BATCH: usize = 4;
/// A candidate whose guess is this many times the best one's is not considered.
const HOPELESS: f64 = 1.5;
/// The candidates that are timed on a random routing itself.
const FINALISTS: usize = 3;

impl Guess {
    /// How much the error of this guess says about that of `other`.
    fn resemblance(&self, other: &Self) -> f64 {
        let (a, b) = (self.shape, other.shape);
        let traits = [
            (a.tile[..2] == b.tile[..2], 4.0),
            (a.tile[2] == b.tile[2], 2.0),
            (a.waves == b.waves, 2.0),
            (a.instruction == b.instruction, 2.0),
            (a.stages == b.stages, 2.0),
            (rank_of_split(self.split) == rank_of_split(other.split), 3.0),
        ];
        traits.iter().filter(|(is_shared, _)| *is_shared).map(|(_, weight)| weight).product()
    }
}

/// Tunes `asked`, which is or has the GEMM of `space`, until `budget` is spent.
pub(crate) fn run(
    tuner: &Tuner,
    asked: &Spec,
    problem: &Problem,
    space: &Space<'_>,
    budget: f64,
) -> Result<Ranking<Spec>, Error> {
    let spec = space.spec;
    spec.validate()?;
    let mut all = space.ranked();
    let (considered, mut trials) = (all.len(), Trials::new(tuner, problem));
    let mut timed: Vec<(Guess, f64)> = Vec::new();
    let mut spent = 0.0;
    // Only if the generator refuses all the promising candidates do the next ones get their turn.
    while timed.is_empty() && !all.is_empty() && spent < BUDGET {
        let limit = HOPELESS * all[0].microseconds;
        let mut open: Vec<_> = all.extract_if(.., |guess| guess.microseconds <= limit).collect();
        while !open.is_empty() && (tuner.exhaustive || spent < budget) {
            let count = if tuner.exhaustive { 16 * BATCH } else { BATCH };
            let batch = next(&mut open, &timed, count, spent < EXPLORING * budget);
            let specs = batch.iter().map(|guess| guess.apply(asked, spec));
            for (guess, time) in batch.iter().zip(trials.time(specs.collect())?) {
                spent += if time.is_some() { guess.effort } else { guess.effort / 8.0 };
                match time {
                    Some(microseconds) => timed.push((*guess, microseconds)),
                    // A split only adds to what the generator could not fit.
                    None => open.retain(|other| {
                        other.shape != guess.shape
                            || rank_of_split(other.split) < rank_of_split(guess.split)
                    }),
                }
            }
        }
    }
    if budget >= BUDGET && spec.wave_grid.is_none() {
        let others = trials.leader().map(other_grids).unwrap_or_default();
        trials.time(others)?;
    }
    trials.ranking(asked, considered)
}

/// [`run`] for experts with a random routing, whose timing looks at hundreds of workgroups. The search
/// is on an even routing that gives each expert the tokens of `space`, and only its best are timed on
/// `problem`.
pub(crate) fn run_as_if_even(
    tuner: &Tuner,
    asked: &Spec,
    problem: &MoeProblem,
    space: &Space<'_>,
) -> Result<Ranking<Spec>, Error> {
    let mut even = problem.clone().with_routing(Routing::Even);
    even.tokens = space.problem.n.saturating_mul(space.problem.batch) / problem.top_k.max(1);
    let problem = problem.clone().into();
    // With more tokens, the even routing may pass a limit that the problem keeps.
    let Ok(first) = run(tuner, asked, &even.into(), space, BUDGET) else {
        return run(tuner, asked, &problem, space, BUDGET);
    };
    let mut trials = Trials::new(tuner, &problem);
    trials.time(first.candidates.into_iter().take(FINALISTS).map(|it| it.spec).collect())?;
    Ok(Ranking { timed: first.timed, ..trials.ranking(asked, first.considered)? })
}

/// `leader` with its waves in a row, and in a column. One of its factors may then skip LDS, which
/// arithmetic cannot judge.
fn other_grids(leader: &Spec) -> Vec<Spec> {
    let Some((gemm, waves)) = leader.gemm().and_then(|gemm| Some((gemm, gemm.waves?))) else {
        return Vec::new();
    };
    let own = gemm.resolved().ok().and_then(|resolved| resolved.wave_grid);
    let grids = [[waves, 1], [1, waves]].into_iter().filter(|&grid| own != Some(grid.into()));
    grids.map(|grid| leader.clone().with_gemm(gemm.clone().with_wave_grid(grid))).collect()
}

/// Takes the `count` candidates with the best corrected guesses out of `open`.
fn next(
    open: &mut Vec<Guess>,
    timed: &[(Guess, f64)],
    count: usize,
    exploring: bool,
) -> Vec<Guess> {
    let corrected = |guess: &Guess| {
        let (mut errors, mut weights) = (0.0, f64::MIN_POSITIVE);
        for (known, microseconds) in timed.iter().take(64) {
            let weight = known.resemblance(guess);
            errors += weight * microseconds / known.microseconds;
            weights += weight;
        }
        guess.microseconds * if timed.is_empty() { 1.0 } else { errors / weights }
    };
    let mut scores: Vec<_> = open.iter().map(corrected).collect();
    let mut batch: Vec<Guess> = Vec::new();
    while batch.len() < count && !open.is_empty() {
        let must_wait = |guess: &Guess| {
            let mut earlier = timed.iter().map(|(known, _)| known).chain(&batch);
            let is_known = earlier.any(|known| known.shape.tile[..2] == guess.shape.tile[..2]);
            exploring && (is_known || guess.effort > BUDGET / BATCH as f64)
        };
        let order = |&at: &usize| (must_wait(&open[at]), scores[at].to_bits());
        let best = (0..open.len()).min_by_key(order).expect("some are open");
        scores.remove(best);
        batch.push(open.remove(best));
    }
    batch
}
