//! The order in which workgroups run, and what happens when one waits for another.

use rayon::prelude::*;

use crate::{
    Order, SimError, Tracer,
    launch::Run,
    wave::Pause,
    workgroup::{Round, Workgroup},
};

/// The instructions in a wave's turn, unless a seed decides.
const TURN: u64 = 1 << 16;

/// The workgroups that a seeded order interleaves, while none of them waits.
const RESIDENT: usize = 4;

/// The most workgroups that wait for others at once: more than any GPU holds.
const MAX_WAITING: usize = 4096;

const NOBODY_WRITES: &str = "the wave spins on memory that no running workgroup will change";

pub(crate) fn run(run: &Run) -> Result<(), SimError> {
    let shuffled = |seed| {
        let (mut random, mut positions) =
            (fastrand::Rng::with_seed(seed), Vec::from_iter(0..run.workgroups.len()));
        random.shuffle(&mut positions);
        (random, positions)
    };
    match run.launch.order {
        Order::Parallel => in_parallel(run),
        Order::Seeded(seed) => {
            let (random, positions) = shuffled(seed);
            interleave(run, Vec::new(), positions, Some(random))
        }
        Order::OneAtATime(seed) => {
            shuffled(seed).1.into_iter().try_for_each(|position| run_alone(run, position, None))
        }
    }
}

/// Runs one workgroup to its end, while no other runs.
pub(crate) fn run_alone<'k>(
    run: &'k Run<'k>,
    position: usize,
    mut tracer: Option<&mut dyn Tracer>,
) -> Result<(), SimError> {
    if run.is_stopped() {
        return Ok(());
    }
    let mut workgroup = Workgroup::new(run, position);
    loop {
        match workgroup.round(
            TURN,
            0,
            tracer.as_mut().map(|tracer| &mut **tracer as &mut dyn Tracer),
        )? {
            Round::Finished => return Ok(()),
            Round::Stuck => workgroup.deadlock(Pause::Stuck, NOBODY_WRITES),
            Round::Working | Round::Polling => {}
        }
    }
}

fn in_parallel<'k>(run: &'k Run<'k>) -> Result<(), SimError> {
    let until_waiting = |position| {
        let mut workgroup = (!run.is_stopped()).then(|| Workgroup::new(run, position))?;
        loop {
            match workgroup.round(TURN, 0, None) {
                Ok(Round::Working) => {}
                Ok(Round::Finished) => return None,
                Ok(Round::Polling | Round::Stuck) => return Some(Ok(workgroup)),
                Err(error) => return Some(Err(error)),
            }
        }
    };
    let (count, mut waiting) = (run.workgroups.len(), Vec::new());
    for start in (0..count).step_by(MAX_WAITING / 2) {
        if waiting.len() > MAX_WAITING / 2 {
            return interleave(run, waiting, (start..count).rev().collect(), None);
        }
        let batch = (start..count.min(start + MAX_WAITING / 2)).into_par_iter();
        waiting.extend(batch.filter_map(until_waiting).collect::<Result<Vec<_>, _>>()?);
    }
    interleave(run, waiting, Vec::new(), None)
}

/// Gives the `resident` workgroups turns, and starts the `queued` ones, last first, as there is room
/// or as the resident ones all wait.
fn interleave<'k>(
    run: &'k Run<'k>,
    mut resident: Vec<Workgroup<'k>>,
    mut queued: Vec<usize>,
    mut random: Option<fastrand::Rng>,
) -> Result<(), SimError> {
    let mut room = RESIDENT;
    while !(run.is_stopped() || resident.is_empty() && queued.is_empty()) {
        while resident.len() < room
            && let Some(position) = queued.pop()
        {
            resident.push(Workgroup::new(run, position));
        }
        let mut rounds = Vec::with_capacity(resident.len());
        for workgroup in &mut resident {
            let (turn, first) = random
                .as_mut()
                .map_or((TURN, 0), |random| (1 << random.u32(3..12), random.usize(..32)));
            rounds.push(workgroup.round(turn, first, None)?);
        }
        let waiting = rounds.iter().all(|round| matches!(round, Round::Polling | Round::Stuck));
        if waiting && !queued.is_empty() && resident.len() < MAX_WAITING {
            room = (2 * resident.len()).min(MAX_WAITING);
        } else if rounds.iter().all(|round| *round == Round::Stuck) {
            resident[0].deadlock(Pause::Stuck, NOBODY_WRITES);
        }
        let mut rounds = rounds.into_iter();
        resident.retain(|_| rounds.next() != Some(Round::Finished));
    }
    Ok(())
}
