//! Which shapes get timed, and the ranking of what was found.

use rayon::prelude::*;

use crate::{Error, Ranking, Task, estimate::Estimate, probe, space::Shape};

/// The [`effort`] that a pruned search spends on timing.
const BUDGET: f64 = 1000.0;
/// The most shapes of one tile that are timed, so that other tiles get their turn.
const SHAPES_PER_TILE: usize = 5;
/// Kernels in a ranking.
const LISTED: usize = 5;

pub(crate) fn run(task: &Task<'_>, exhaustive: bool) -> Result<Ranking, Error> {
    task.spec.validate()?;
    let mut bounds: Vec<_> = task.shapes().iter().filter_map(|shape| task.bound(shape)).collect();
    bounds.sort_by(Estimate::order);
    let considered = bounds.len();
    let mut search = Search {
        task,
        open: bounds.iter().map(|b| b.shape).collect(),
        found: Vec::new(),
        timed: Vec::new(),
    };
    if exhaustive {
        search.time(|_| true)?;
    } else {
        search.prune(SHAPES_PER_TILE)?;
        // With few tiles to choose from, some of the budget is left.
        search.prune(usize::MAX)?;
    }
    search.rank(considered)
}

struct Search<'a> {
    task: &'a Task<'a>,
    /// Shapes not yet tried, most promising first.
    open: Vec<Shape>,
    /// The estimates of those that were timed, fastest first.
    found: Vec<Estimate>,
    timed: Vec<Shape>,
}

/// Roughly the milliseconds that it takes to generate and time `shape`. Counting these instead of
/// watching the clock makes the search repeatable.
fn effort(task: &Task<'_>, shape: &Shape) -> f64 {
    let [m, n, k] = shape.tile;
    20.0 + f64::from(m * n) / 1024.0 + task.operand_bytes([m, n], k) / 2048.0
}

impl Search<'_> {
    /// Times the open shapes that `choose` accepts, and gives their number.
    fn time(&mut self, choose: impl FnMut(&mut Shape) -> bool) -> Result<usize, Error> {
        let chosen: Vec<_> = self.open.extract_if(.., choose).collect();
        let probes = chosen.par_iter().with_max_len(1).map(|shape| self.task.probe(shape));
        for (shape, probe) in chosen.iter().zip(probes.collect::<Vec<_>>()) {
            match probe {
                Ok(estimates) => {
                    self.found.extend(estimates);
                    self.timed.push(*shape);
                }
                Err(error) if error.is_refusal() => {}
                Err(error) => return Err(error),
            }
        }
        self.found.sort_by(Estimate::order);
        Ok(chosen.len())
    }

    /// Times the most promising shapes. Where the generator refuses one, the next takes its place.
    fn prune(&mut self, shapes_per_tile: usize) -> Result<(), Error> {
        let task = self.task;
        loop {
            let mut planned = self.timed.clone();
            let mut spent: f64 = planned.iter().map(|shape| effort(task, shape)).sum();
            let affordable = |shape: &mut Shape| {
                let alike = planned.iter().filter(|other| other.tile == shape.tile).count();
                let is_chosen = spent < BUDGET && alike < shapes_per_tile;
                if is_chosen {
                    planned.push(*shape);
                    spent += effort(task, shape);
                }
                is_chosen
            };
            if self.time(affordable)? == 0 {
                return Ok(());
            }
        }
    }

    /// The fastest estimates whose own kernels, split included, can be generated and launched.
    fn rank(self, considered: usize) -> Result<Ranking, Error> {
        let task = self.task;
        let confirm = |estimate: &Estimate| {
            let candidate = task.candidate(estimate);
            probe::pack(
                &candidate.spec.try_generate()?,
                task.problem,
                &mut wavesim::Memory::new(),
            )?;
            Ok::<_, Error>(candidate)
        };
        let (mut candidates, mut refusal) = (Vec::new(), None);
        for batch in self.found.chunks(LISTED) {
            for confirmed in batch.par_iter().map(confirm).collect::<Vec<_>>() {
                match confirmed {
                    Ok(candidate) => candidates.push(candidate),
                    Err(error) if error.is_refusal() => refusal = refusal.or(Some(error)),
                    Err(error) => return Err(error),
                }
            }
            if !candidates.is_empty() {
                return Ok(Ranking { candidates, considered, timed: self.timed.len() });
            }
        }
        // The generator says best why the spec cannot be built, and what could be.
        let nothing =
            || kernels::Error::unsupported("no tile suits these choices; pin fewer of them");
        Err(refusal.unwrap_or_else(|| task.spec.generate().err().unwrap_or_else(nothing).into()))
    }
}
