//! Which shapes get timed, and the ranking of what was found.

use rayon::prelude::*;

use crate::{Error, Ranking, Task, estimate::Estimate, probe, space::Shape};

/// The most promising tiles, which are each timed in their most promising shape.
const TILES_TRIED: usize = 16;
/// The fastest of those, which are then timed in more shapes.
const TILES_REFINED: usize = 4;
/// The shapes that are timed for each of them.
const SHAPES_REFINED: usize = 8;
/// Kernels in a ranking.
const LISTED: usize = 8;

pub(crate) fn run(task: &Task<'_>, exhaustive: bool) -> Result<Ranking, Error> {
    task.spec.validate()?;
    let mut bounds: Vec<_> = task.shapes().iter().filter_map(|shape| task.bound(shape)).collect();
    bounds.sort_by(Estimate::order);
    let considered = bounds.len();
    let mut search = Search {
        task,
        open: bounds.iter().map(|b| b.shape).collect(),
        found: Vec::new(),
        timed: 0,
    };
    if exhaustive {
        search.time(|_| true)?;
    } else {
        search.prune()?;
    }
    search.rank(considered)
}

struct Search<'a> {
    task: &'a Task<'a>,
    /// Shapes not yet tried, most promising first.
    open: Vec<Shape>,
    /// The estimates of those that were timed, fastest first.
    found: Vec<Estimate>,
    timed: usize,
}

/// The first `count` different tiles of `shapes`.
fn first_tiles(shapes: impl Iterator<Item = Shape>, count: usize) -> Vec<[u32; 3]> {
    let mut tiles = Vec::new();
    for shape in shapes {
        if tiles.len() < count && !tiles.contains(&shape.tile) {
            tiles.push(shape.tile);
        }
    }
    tiles
}

impl Search<'_> {
    /// Times the open shapes that `choose` accepts, and gives their number.
    fn time(&mut self, choose: impl FnMut(&mut Shape) -> bool) -> Result<usize, Error> {
        let chosen: Vec<_> = self.open.extract_if(.., choose).collect();
        let probes = chosen.par_iter().with_max_len(1).map(|shape| self.task.probe(shape));
        for probe in probes.collect::<Vec<_>>() {
            match probe {
                Ok(estimates) => {
                    self.found.extend(estimates);
                    self.timed += 1;
                }
                Err(error) if error.is_refusal() => {}
                Err(error) => return Err(error),
            }
        }
        self.found.sort_by(Estimate::order);
        Ok(chosen.len())
    }

    fn prune(&mut self) -> Result<(), Error> {
        // Where the generator refuses a tile's most promising shape, the next takes its place.
        loop {
            let timed = first_tiles(self.found.iter().map(|found| found.shape), usize::MAX);
            let untimed = self.open.iter().copied().filter(|shape| !timed.contains(&shape.tile));
            let mut wanted = first_tiles(untimed, TILES_TRIED - timed.len());
            let once =
                |shape: &mut Shape| wanted.extract_if(.., |tile| *tile == shape.tile).count() > 0;
            if self.time(once)? == 0 {
                break;
            }
        }
        let leaders = first_tiles(self.found.iter().map(|found| found.shape), TILES_REFINED);
        let mut room = [SHAPES_REFINED; TILES_REFINED];
        self.time(|shape| {
            let leader = leaders.iter().position(|tile| *tile == shape.tile);
            leader.filter(|&place| room[place] > 0).inspect(|&place| room[place] -= 1).is_some()
        })?;
        Ok(())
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
                return Ok(Ranking { candidates, considered, timed: self.timed });
            }
        }
        // The generator says best why the spec cannot be built, and what could be.
        let nothing =
            || kernels::Error::unsupported("no tile suits these choices; pin fewer of them");
        Err(refusal.unwrap_or_else(|| task.spec.generate().err().unwrap_or_else(nothing).into()))
    }
}
