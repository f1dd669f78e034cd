//! What the pipeliner decides about a block, and about a loop.

use std::fmt;

use super::{Kernel, OpId, Uses};
use crate::expr::{ExprId, ValueId};

/// How a loop overlaps its iterations. A *tile* is one iteration's data.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pipeline {
    /// A stream comes after the one whose address it feeds.
    pub(crate) streams: Vec<Stream>,
    /// Tiles of each operand in LDS at once.
    pub(crate) buffers: u32,
    /// Tiles of each operand in registers at once, unless it goes straight to LDS.
    pub(crate) register_sets: u32,
    /// Sets of registers that the tiles for the body and for addresses take in turn. With only one,
    /// the body copies its tile out of them.
    pub(crate) rotation: u32,
    /// Copies of the body: a multiple of all three, so that constants name buffers and registers.
    pub(crate) unroll: u32,
    /// Half of those will do, if some addresses in LDS alternate between two buffers.
    pub(crate) alternates: bool,
    pub(crate) usage: Usage,
    /// The steady state. Unless the loop [resumes](Kernel::resumes), the body's own schedule
    /// serves the iterations whose tiles need guards.
    pub(crate) schedule: Vec<Step>,
}

/// A load that is issued ahead of its iteration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub(crate) load: OpId,
    pub(crate) destination: Destination,
    /// Without a steady motion, each tile is located afresh.
    pub(crate) motion: Option<Motion>,
    /// Each tile picks its lines anew, anywhere in memory, and checks each one. So none needs guards.
    pub(crate) is_paged: bool,
    /// The carried scalars that place it. The stream keeps its own copies, which run ahead with it.
    pub(crate) recurrences: Vec<Recurrence>,
}

/// What takes a stream's tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Destination {
    /// This copy or write, which puts them in LDS.
    Lds(OpId),
    /// The stream at this position, to locate its own.
    Address(usize),
    /// The arithmetic of their own iteration.
    #[default]
    Body,
}

/// Each tile lies `distance` further along `axis` than the one before, and nothing else changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Motion {
    pub(crate) axis: usize,
    pub(crate) distance: u32,
    pub(crate) skipped: Option<Skipped>,
}

/// The one iteration of a loop in which a load's tensor is switched off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Skipped {
    #[default]
    First,
    Last,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recurrence {
    pub(crate) carried: ValueId,
    pub(crate) next: ExprId,
}

/// The cycles for which one iteration of all the workgroup's waves needs each resource, estimated
/// from its operations. The largest is the least that an iteration can take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) matrix: u32,
    /// This includes the time for which matrix instructions keep vector arithmetic out.
    pub(crate) vector: u32,
    pub(crate) lds: u32,
    pub(crate) memory: u32,
}

/// One entry of a block's schedule.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Step {
    pub(crate) action: Action,
    /// It works on the tile of this many iterations later.
    pub(crate) ahead: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Action {
    /// All of an operation.
    Whole {
        op: OpId,
    },
    /// One of its [parts](super::Kernel::parts).
    Part {
        op: OpId,
        part: u32,
    },
    /// Issues the first loads of a load, a copy or a pipelined loop that comes later in the block.
    Start {
        op: OpId,
    },
    /// Reads a fragment into registers that last throughout the loop. They have a number for even
    /// tiles and one for odd ones.
    ReadKept {
        op: OpId,
        part: u32,
        registers: [u32; 2],
    },
    /// Points a stream without a motion at the tile, and ends the loop before it if it needs guards.
    Locate {
        stream: usize,
    },
    /// Finds and loads all the lines of a paged stream's tile.
    Fetch {
        stream: usize,
    },
    /// Tells the next load straight into LDS where to write.
    Aim {
        stream: usize,
        vector: u32,
    },
    Load {
        stream: usize,
        vector: u32,
    },
    /// Moves a stream with a motion on to its next tile.
    Advance {
        stream: usize,
    },
    /// Takes the tile out of the stream's registers, so that they can be loaded again.
    Receive {
        stream: usize,
    },
    /// One vector of a copy or write, from registers to LDS.
    Write {
        op: OpId,
        vector: u32,
    },
    /// The barrier after which the tile is whole in LDS. It may also free the tile before.
    Ready {
        frees_previous: bool,
    },
    /// The barrier after which the tile's buffers may be filled again.
    #[default]
    Free,
    /// Has the next [`Self::Barrier`] free the [piece](super::Pieces) that this load is to write.
    Release {
        stream: usize,
        vector: u32,
    },
    /// Has it declare that piece ready.
    Await {
        stream: usize,
        vector: u32,
    },
    /// A barrier for the pieces that have been marked so since the last, if any have.
    Barrier,
    /// Sets the wave's priority on its SIMD.
    Priority {
        level: u32,
    },
}

impl Stream {
    /// Whether its tiles that need no guards can be counted before the loop.
    pub(crate) fn is_counted(&self) -> bool {
        self.motion.is_some() || self.is_paged
    }
}

impl Action {
    pub(crate) fn is_ready(self) -> bool {
        matches!(self, Self::Ready { .. })
    }

    /// Whether it marks a piece for the next barrier.
    pub(crate) fn is_mark(self) -> bool {
        matches!(self, Self::Release { .. } | Self::Await { .. })
    }
}

impl Pipeline {
    pub(crate) fn stages(&self) -> u32 {
        self.buffers + self.register_sets - 1
    }

    /// The fewest copies of the body that the loop may get.
    pub(crate) fn least_copies(&self) -> u32 {
        self.unroll >> u32::from(self.alternates)
    }

    /// The steps that the iterations before the first would have taken, each `ahead` by its tile.
    pub(crate) fn prologue(&self) -> impl Iterator<Item = Step> {
        let depth = self.schedule.iter().map(|step| step.ahead).max().unwrap_or(0);
        (1..=depth).rev().flat_map(move |back| {
            let earlier =
                move |step: &Step| Some(Step { ahead: step.ahead.checked_sub(back)?, ..*step });
            // The first tiles find their buffers free.
            let is_needless = move |step: &Step| {
                matches!(step.action, Action::Release { .. }) && step.ahead < self.buffers
            };
            self.schedule.iter().filter_map(earlier).filter(move |step| !is_needless(step))
        })
    }

    /// Whether its buffers are refilled [piece](super::Pieces) by piece.
    pub(crate) fn is_rolling(&self) -> bool {
        self.schedule.iter().any(|step| step.action == Action::Barrier)
    }

    /// Whether it is rolling, and its loads take longer than its matrix instructions. The instruction
    /// scheduler would then hold them back, so the schedule's order is final.
    pub(crate) fn overloads_l1(&self) -> bool {
        self.usage.memory > self.usage.matrix && self.is_rolling()
    }

    /// Whether the tiles that need no guards can be counted before the loop.
    pub(crate) fn is_counted(&self) -> bool {
        self.streams.iter().all(Stream::is_counted)
    }

    /// Whether the stream at `position` is loaded into rotating registers for the body, or locates
    /// one that is.
    pub(crate) fn rotates(&self, position: usize) -> bool {
        match self.streams[position].destination {
            Destination::Lds(_) => false,
            Destination::Address(user) => self.rotates(user),
            Destination::Body => self.rotation > 1,
        }
    }
}

impl Kernel {
    /// Whether `op` is a loop whose steady state also takes the tiles that need guards. Its body then
    /// has no schedule of its own.
    pub(crate) fn resumes(&self, op: OpId) -> bool {
        self[op].as_loop().is_some_and(|inner| {
            self[inner.body].schedule.is_empty()
                && inner.pipeline.as_ref().is_some_and(|pipeline| self.can_resume(pipeline))
        })
    }

    /// Whether some loop resumes, which shows that SGPRs are not [short](super::passes::Backoff).
    pub(crate) fn is_brief(&self, uses: &Uses) -> bool {
        uses.ops().iter().any(|&op| self.resumes(op))
    }

    /// Whether another tile can take the first one's place in LDS, right before the prologue declares
    /// that ready. What the loop fetches beyond it must come from empty buffers.
    pub(crate) fn can_resume(&self, pipeline: &Pipeline) -> bool {
        let is_copied = |stream: &Stream| {
            stream.destination == Destination::Lds(stream.load)
                && stream.motion.is_some()
                && self.has_descriptor(stream.load)
        };
        let fills_first = |step: Step| {
            step.ahead == 0 && matches!(step.action, Action::Write { .. } | Action::Load { .. })
        };
        let mut later = pipeline.prologue().skip_while(|step| !step.action.is_ready());
        pipeline.streams.iter().all(is_copied)
            && later.next().is_some()
            && !later.chain(pipeline.schedule.iter().copied()).any(fills_first)
    }

    /// Whether the stream of `load` fetches through a descriptor, of a buffer or of a tensor.
    pub(crate) fn has_descriptor(&self, load: OpId) -> bool {
        self[load].as_copy().is_none_or(|copy| !copy.is_direct || copy.is_tensor)
            || self.processor().direct_to_lds().is_some_and(|route| !route.per_lane_address)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matrix, vector, lds, memory } = *self;
        let all = [
            ("memory", memory),
            ("LDS", lds),
            ("the vector unit", vector),
            ("the matrix unit", matrix),
        ];
        let (bound, _) = all.into_iter().max_by_key(|resource| resource.1).unwrap_or_default();
        write!(
            f,
            "bound by {bound} (cycles: matrix {matrix}, vector {vector}, LDS {lds}, memory {memory})"
        )
    }
}
