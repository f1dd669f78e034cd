//! The pipeliner: when each part of each operation happens, in a block that has products.
//!
//! The matrix instructions keep their order, and are the clock. Everything else is placed by them:
//!
//! | Module | Decides |
//! |---|---|
//! | [`prefetch`](mod@prefetch) | Which of a loop's loads run ahead, and through how many buffers |
//! | [`rotation`] | When the tiles that skip LDS are loaded, and the schedule of a loop with no product |
//! | [`registers`] | Where sums are kept, and how many registers are spare |
//! | [`tasks`] | What depends on what within one iteration |
//! | [`shadow`] | Behind which matrix instruction each piece of vector arithmetic hides |
//! | [`reads`] | When fragments are read from LDS, and into which registers |
//! | [`fills`] | The barriers, and from those when LDS is written and memory is read |
//! | [`halves`] | How a single buffer is refilled while it is still being read |
//! | [`rolling`] | How direct loads refill buffers piece by piece, in place of [`fills`] |
//! | [`start`] | Which loads outside a loop go ahead of the operations before them |
//! | [`usage`] | How long an iteration needs each resource, and so what bounds the loop |
//!
//! A loop is a modulo schedule. Each action is timed for tile 0, in cycles from that tile's first
//! matrix instruction, and a negative time falls in an earlier iteration. With a period of 1024
//! cycles and 16 to an instruction, a load at -1500 is issued before instruction 34 of the body, for
//! the tile that is two iterations ahead. The prologue is the same schedule, run for the first tiles.
//!
//! The schedule paces a block. The instruction scheduler then fits it to the issue slots.

mod fills;
mod halves;
mod prefetch;
mod reads;
mod registers;
mod rolling;
mod rotation;
mod shadow;
mod start;
mod tasks;
mod usage;

pub(crate) use prefetch::{SHORT_ITERATION, is_worth_prefetching, prefetch};
use reads::Reads;
pub(crate) use rotation::rotating_loads;
use tasks::Tasks;
pub(crate) use usage::arithmetic_cycles;

use crate::{
    Result,
    tile::{
        Action, BlockId, Kernel, Kind, Loop, Op, OpId, Pipeline, SCALAR, Step, Usage, Uses,
        passes::{Backoff, Settings},
    },
};

/// The matrix instructions of a block or of one product. Each is a *slot*.
#[derive(Clone, Copy)]
struct Clock {
    slots: i64,
    /// Cycles from one to the next, with the waves that share a SIMD taking turns.
    slot_cycles: i64,
}

impl Clock {
    fn new(kernel: &Kernel, products: &[OpId]) -> Self {
        let lengths = products
            .iter()
            .filter_map(|&product| kernel[product].tiling())
            .map(|tiling| i64::from(tiling.len()));
        let cycles = products.last().and_then(|&last| kernel.instruction_cycles(last)).unwrap_or(1);
        Self { slots: lengths.sum(), slot_cycles: (cycles * waves_per_simd(kernel)).into() }
    }

    fn period(self) -> i64 {
        self.slots * self.slot_cycles
    }

    /// Where in the body an action falls that tile 0 has at `time`.
    fn place(self, Timed { time, action }: Timed) -> Placed {
        let slot = time.div_euclid(self.slot_cycles);
        Placed {
            slot: slot.rem_euclid(self.slots),
            step: Step { action, ahead: -slot.div_euclid(self.slots) as u32 },
        }
    }
}

#[derive(Clone, Copy)]
struct Timed {
    time: i64,
    action: Action,
}

/// A step that comes right before the matrix instruction in `slot`.
#[derive(Clone, Copy)]
struct Placed {
    slot: i64,
    step: Step,
}

fn waves_per_simd(kernel: &Kernel) -> u32 {
    kernel.waves.div_ceil(kernel.target.limits().simds)
}

/// Whether the loop body `block` is to keep the order of its schedule, instruction for instruction.
///
/// The instruction scheduler sees one wave. It lets each matrix instruction go as soon as it can, and
/// leaves the arithmetic between two products to pile up before the second. Where waves share a SIMD,
/// it is those piles that idle the matrix unit.
pub(crate) fn is_paced(kernel: &Kernel, block: BlockId) -> bool {
    let has_reduction = kernel.ops(block).any(|(_, op)| matches!(op.kind, Kind::Reduce { .. }));
    let has_index = kernel[block].arguments.len() > kernel.yielded(block).len();
    has_index && waves_per_simd(kernel) > 1 && has_reduction && products(kernel, block).len() > 1
}

fn products(kernel: &Kernel, block: BlockId) -> Vec<OpId> {
    kernel.ops(block).filter(|(_, op)| op.is_product()).map(|(id, _)| id).collect()
}

/// Gives each pipelined loop its schedule, and one to each block with products that also runs by itself.
pub(crate) fn schedule(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    let uses = Uses::new(kernel);
    kernel.is_frugal = settings.backoff >= Backoff::SpareRegisters;
    kernel.accumulator_file = registers::accumulator_file(kernel, &uses)?;
    for block in uses.blocks(kernel) {
        let has_products = !products(kernel, block).is_empty();
        let mut resumes = false;
        if let Some(owner) = uses.loop_of(kernel, block) {
            let pipeline = kernel[owner].as_loop().and_then(|inner| inner.pipeline.clone());
            let schedule = if has_products { scheduled } else { rotation::scheduled };
            let scheduled = pipeline.map(|pipeline| schedule(kernel, &uses, block, pipeline));
            // A loop around it would keep all the arguments in SGPRs as well.
            let is_outermost =
                uses.ancestors(owner).skip(1).all(|op| kernel[op].as_loop().is_none());
            resumes = settings.backoff == Backoff::Nothing
                && is_outermost
                && scheduled.as_ref().is_some_and(|it| kernel.can_resume(it));
            if let Kind::Loop(inner) = &mut kernel[owner].kind {
                inner.pipeline = scheduled;
            }
        }
        if !resumes && (has_products || start::follows_load(kernel, &uses, block)) {
            kernel[block].schedule = plain_schedule(kernel, &uses, block);
        }
    }
    Ok(())
}

/// The block by itself, where each product's operands are whole in LDS before it starts.
fn plain_schedule(kernel: &Kernel, uses: &Uses, block: BlockId) -> Vec<Step> {
    let tasks = Tasks::new(kernel, uses, block, None);
    let (mut placed, mut first) = (Vec::new(), 0);
    for product in products(kernel, block) {
        let clock = Clock::new(kernel, &[product]);
        let reads = Reads::new(kernel, uses, &[product], clock).alone();
        placed.extend(
            reads
                .into_iter()
                .map(|read| clock.place(read))
                .map(|read| Placed { slot: first + read.slot, ..read }),
        );
        first += clock.slots;
    }
    let mut schedule = shadow::Placement::new(&tasks, false).merged_with(&placed, false);
    start::insert(kernel, uses, block, &mut schedule);
    schedule
}

/// `pipeline` with the schedule of its steady state.
fn scheduled(kernel: &Kernel, uses: &Uses, body: BlockId, mut pipeline: Pipeline) -> Pipeline {
    let (products, tasks) =
        (products(kernel, body), Tasks::new(kernel, uses, body, Some(&pipeline)));
    let (clock, placement) = (Clock::new(kernel, &products), shadow::Placement::new(&tasks, true));
    let mut reads = Reads::new(kernel, uses, &products, clock);
    // Arithmetic and its writes need the time that thinner reads would take.
    let computes = |(_, op): (OpId, &Op)| {
        matches!(op.kind, Kind::Map { .. } | Kind::Reduce { .. } | Kind::Write { .. })
            && op.operands[0].shape != SCALAR
    };
    let is_bare = !kernel.ops(body).any(computes);
    if is_bare {
        reads.relax(pipeline.buffers);
    }
    let may_roll = is_bare
        && placement.last_read_slot().is_none()
        && rolling::applies(kernel, &pipeline, body, clock);
    if may_roll {
        reads.spread_evenly();
    } else if fills::is_rushed(kernel, &pipeline, body, clock) {
        reads.hurry();
    }
    pipeline.alternates = !may_roll && can_alternate(kernel, body, &pipeline, clock, &tasks);
    reads.spend(registers::spare(kernel, uses, body), &pipeline);
    let other_reads = placement.last_read_slot().map(|slot| slot * clock.slot_cycles);
    let fragment_reads = reads.in_loop(other_reads);

    let beside = fills::Beside {
        fragments: &fragment_reads,
        other_reads,
        branches: placement.branch_slots(),
    };
    let rolled = may_roll.then(|| rolling::place(kernel, uses, &pipeline, clock, &fragment_reads));
    let mut placed = rolled
        .flatten()
        .unwrap_or_else(|| fills::place(kernel, uses, &pipeline, body, clock, &beside));
    placed.extend(fragment_reads.into_iter().map(|read| clock.place(read)));
    placed.sort_by_key(|placed| (placed.slot, placed.step.ahead, rank(placed.step.action)));
    let usage = usage::estimate(kernel, &pipeline, body, clock, &tasks, &reads);
    let steps = placement.merged_with(&placed, tasks.has_idle_turn);
    let schedule = rotation::with_loads(kernel, &pipeline, clock, steps);
    Pipeline { schedule, usage, ..pipeline }
}

/// Whether the two halves of the unrolled `body` differ in nothing but one bit of some addresses in
/// LDS, and there is time to flip that.
fn can_alternate(
    kernel: &Kernel,
    body: BlockId,
    pipeline: &Pipeline,
    clock: Clock,
    tasks: &Tasks,
) -> bool {
    let Pipeline { buffers, unroll, register_sets, rotation, .. } = *pipeline;
    let batch = |fill: OpId| kernel[fill].as_copy().map_or(1, |copy| copy.batch);
    let mut slowest = kernel.fills(body);
    slowest.retain(|&fill| batch(fill) * kernel.lds_buffers(fill, buffers) == unroll);
    let can_flip = |&fill: &OpId| {
        kernel.lds_buffers(fill, buffers) == 2
            && kernel.image(kernel[fill].result()).bytes().is_power_of_two()
            && !kernel[fill].as_copy().is_some_and(|copy| copy.is_tensor)
    };
    // Loads straight into LDS are waited for by the names of their buffers, which one copy would lack.
    let suits = || {
        unroll > 2
            || is_paced(kernel, body)
                && !fills::has_direct(kernel, body)
                && tasks.has_spare_shadows()
    };
    (buffers, register_sets, rotation) == (2, 1, 1)
        && !kernel.is_frugal
        && clock.period() * i64::from(unroll / 2) >= prefetch::BRANCH_INTERVAL.into()
        && !slowest.is_empty()
        && prefetch::scale_sets(kernel, body) < unroll
        && slowest.iter().all(can_flip)
        && suits()
}

/// Whether the instruction scheduler is to leave the steady state of `body` as it is. It has nothing to
/// gain where a second wave fills the stalls of iterations so long that two of them make a trip.
pub(crate) fn keeps_order(kernel: &Kernel, body: BlockId, pipeline: &Pipeline) -> bool {
    let is_long = pipeline.alternates && pipeline.least_copies() == 2;
    is_paced(kernel, body) || pipeline.overloads_l1() || is_long && waves_per_simd(kernel) > 1
}

/// Whether the code before `owner` is to keep its order, as that is a loop which the matrix unit bounds.
/// Such code mostly waits for memory.
///
/// If the instruction scheduler orders the loop, it must know which loads to registers are in flight.
/// It then sees all that follows the first loads, which is enough if there is one set of registers.
pub(crate) fn has_plain_lead(kernel: &Kernel, owner: OpId) -> bool {
    let Some(Loop { body, pipeline: Some(pipeline), .. }) = kernel[owner].as_loop() else {
        return false;
    };
    let Usage { matrix, vector, memory, .. } = pipeline.usage;
    pipeline.is_counted()
        && pipeline.rotation == 1
        && matrix >= vector.max(memory)
        && (pipeline.register_sets == 1 || keeps_order(kernel, *body, pipeline))
}

/// The order of one tile's actions within a slot. Equals keep the order in which they were timed.
fn rank(action: Action) -> (u8, usize, u32, bool) {
    match action {
        Action::Locate { .. } => (0, 0, 0, false),
        Action::Aim { stream, vector } => (1, stream, vector, false),
        Action::Load { stream, vector } => (1, stream, vector, true),
        Action::Advance { .. } => (2, 0, 0, false),
        Action::Write { .. } => (3, 0, 0, false),
        Action::Ready { .. } | Action::Release { .. } | Action::Await { .. } => (4, 0, 0, false),
        Action::Barrier => (4, 0, 0, true),
        Action::Free => (6, 0, 0, false),
        Action::Priority { level } => (7, 0, level, false),
        _ => (5, 0, 0, false),
    }
}
