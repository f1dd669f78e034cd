//! Ordering a kernel's instructions and placing its registers.
//!
//! [`source`] cuts the instructions into regions, [`lifetimes`] finds how long each value needs
//! its registers, [`dag`] finds what must precede what, and [`engine`] walks that graph, asking the
//! observers about each candidate and a [`policy`] which to take.
//!
//! # The default order
//!
//! At each step the candidates are the next ready instruction of each ordered kind, and the few
//! oldest ready arithmetic instructions. With the default weights, a matrix instruction goes as
//! soon as its unit is free. An instruction that is too long for what is left of a gap waits for
//! the next gap. Loads, and the arithmetic that they depend on, go before other work. A memory
//! instruction that the emitter put in a short run between two matrix instructions may slip later,
//! but moves at most one matrix instruction earlier. The [`copies`] of an unrolled loop's body share
//! their order.
//!
//! # Registers
//!
//! A wave may use its share of a SIMD's registers with one workgroup resident. What source order
//! needs is known in advance, so an instruction may take registers early only if the instructions
//! that it passes still fit. Values that last through a loop are packed from the bottom of the
//! file, and temporaries from the top. Registers that a matrix or memory instruction has just
//! released are not reused for a while, if others are free. On gfx1250 the bottom of the file is
//! kept for scale operands, which must lie in the first 256 registers.

mod copies;
mod cost;
mod dag;
mod engine;
mod lifetimes;
mod liveness;
mod locks;
mod placement;
mod policy;
mod ready;
mod source;

pub use cost::Weights;
use gpu_arch::Target;
use isa::{Instruction, Operand, Program, Text, VirtualRegister};
use regalloc::{AllocationOptions, Strategy};
use sched_observers::{MemoryKind, MemoryModel, Observer, ObserverOptions, Observers};

use self::{
    dag::Dag,
    engine::{Engine, Stuck},
    lifetimes::Lifetimes,
    placement::Budget,
    source::Source,
};
use crate::{Cost, Diagnostics, DsObserver, Error, Options, Result, Scheduler};

/// Memory that nothing writes while the kernel runs.
pub(crate) const CONSTANT_MEMORY: Operand = Operand::memory(1 << 31);

/// One virtual register's needs.
pub(crate) struct Value {
    /// All of it.
    pub(crate) register: VirtualRegister,
    pub(crate) options: AllocationOptions,
    /// Where it lies when the kernel starts, if it is filled by then.
    pub(crate) fixed: Option<u32>,
    pub(crate) name: Text,
}

impl Value {
    fn describe(&self) -> String {
        if self.name.is_empty() { self.register.to_string() } else { format!("`{}`", self.name) }
    }
}

pub(crate) type ObserverFactory = Box<dyn Fn() -> Box<dyn Observer>>;

/// A note to the scheduler. It travels as an instruction, so that it can be captured and emitted
/// again with its neighbours, and never reaches the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    Fence,
    BeginStream,
    EndStream,
    /// The values among its extra sources are no longer wanted.
    Release,
    BeginKept,
    EndKept,
}

impl Marker {
    const ALL: [Self; 6] = [
        Self::BeginKept,
        Self::EndKept,
        Self::Fence,
        Self::BeginStream,
        Self::EndStream,
        Self::Release,
    ];

    fn token(self) -> Operand {
        Operand::memory(u32::MAX - self as u32)
    }

    pub(crate) fn instruction(self) -> Instruction {
        Instruction::default().with_extra_dst(self.token())
    }

    pub(crate) fn of(instruction: &Instruction) -> Option<Self> {
        let token = instruction.opcode().is_none().then(|| instruction.extra_dsts().first())??;
        Self::ALL.into_iter().find(|marker| marker.token() == *token)
    }
}

/// All that scheduling needs besides the program and its values.
pub(crate) struct Job<'a> {
    pub(crate) options: &'a Options,
    pub(crate) waves: u32,
    pub(crate) lds_bytes: u32,
    pub(crate) observers: &'a [ObserverFactory],
    /// The first instructions fill the fixed values, by physical registers. They stay as they are.
    pub(crate) entry_length: usize,
}

/// Reorders `program` and makes its registers physical. Returns how many of each file it uses.
pub(crate) fn run(
    job: &Job,
    program: &mut Program,
    values: &mut [Value],
    mut diagnostics: Option<&mut Diagnostics>,
) -> Result<[u32; 3]> {
    let by_cost = matches!(job.options.scheduler, Scheduler::Priority | Scheduler::Cooperative);
    let source =
        Source::new(program, values, job.entry_length, by_cost && job.observers.is_empty())?;
    // The observers do not see code whose order is given, and showing it to them would change
    // what they say of the rest. So whoever wants to look gets a replay of the finished schedule.
    let replays = source.may_skip && (diagnostics.is_some() || job.options.keep_statuses);
    let lifetimes = Lifetimes::new(program, &source, values)?;
    let budget = Budget::new(job, program.target, lifetimes.peaks());
    if diagnostics.is_none() {
        budget.check(&lifetimes, values)?;
    }
    let dag = Dag::new(&program.instructions, &source, values);
    // Observers of the caller's may change instructions in ways that a second attempt cannot undo.
    let mut pristine = (!job.observers.is_empty()).then(|| program.instructions.clone());

    let mut options = observer_options(job.options, program.target, job.waves);
    options.registers = budget.capacity;
    options.diagnostics = diagnostics.is_some();
    let mut scheduler = job.options.scheduler;
    loop {
        let mut observers = Observers::new(program.target, &options);
        job.observers.iter().for_each(|make| observers.add(make()));
        let plan = engine::Plan { job, source: &source, dag: &dag, lifetimes: &lifetimes, values };
        let (order, outcome) =
            Engine::new(plan, &budget, scheduler, &mut observers, program)?.run();
        if replays {
            observers = Observers::new(program.target, &options);
            let mut copy = program.clone();
            Engine::new(plan, &budget, scheduler, &mut observers, &mut copy)?.replay(&order);
            for (instruction, seen) in program.instructions.iter_mut().zip(&copy.instructions) {
                if let Some(status) = seen.peeked_status() {
                    instruction.set_peeked_status(status.clone());
                }
            }
        }
        if let Some(diagnostics) = diagnostics.as_deref_mut() {
            let labels = &program.labels;
            diagnostics.listing = observers.listing().map(|l| l.text(labels)).unwrap_or_default();
            diagnostics.liveness = observers.liveness().map(|l| l.grid(labels)).unwrap_or_default();
        }
        match outcome {
            Ok(()) => {
                permute(&mut program.instructions, order);
                return Ok(placement::used(observers.registers()));
            }
            Err(Stuck::Refused(message)) => return Err(Error::internal(message)),
            Err(Stuck::OutOfRegisters(node)) if scheduler == Scheduler::Sequential => {
                budget.check(&lifetimes, values)?;
                let wanted = source.references(node).iter().map(|reference| reference.register);
                return Err(placement::fragmented(observers.registers(), wanted, values));
            }
            Err(Stuck::OutOfRegisters(_)) => {
                tracing::debug!("out of registers under {scheduler}; trying source order");
                scheduler = Scheduler::Sequential;
                if let Some(pristine) = pristine.take() {
                    program.instructions = pristine;
                }
            }
        }
    }
}

/// The observers that `options` ask for.
pub(crate) fn observer_options(options: &Options, target: Target, waves: u32) -> ObserverOptions {
    let processor = target.processor();
    let mut chosen = ObserverOptions::new(processor);
    // The Simple sets are rocRoller's, tuned there together with their weights.
    let tuned = match options.cost {
        Cost::LinearWeightedSimple => Some([MemoryModel::new(149, 3), MemoryModel::new(46, 2)]),
        Cost::LinearWeightedSimpleStreamK => {
            Some([MemoryModel::new(410, 3), MemoryModel::new(94, 1)])
        }
        _ => None,
    };
    let [vector_memory, lds] =
        tuned.unwrap_or([chosen.vector_memory, MemoryModel::typical(MemoryKind::Lds, processor)]);
    chosen.vector_memory = vector_memory;
    chosen.lds = (options.ds_observer == DsObserver::Weighted).then_some(lds);
    chosen.coexecution = tuned.is_some();
    // Waves that share a SIMD take turns, so only one on each is in step with the others.
    chosen.waves = waves.min(target.limits().simds);
    chosen.strategy = if options.first_fit { Strategy::FirstFit } else { Strategy::PerfectFit };
    chosen
}

/// Puts `items[order[i]]` at `i`, moving only those that are out of place.
fn permute<T>(items: &mut [T], mut order: Vec<u32>) {
    for start in 0..items.len() {
        let mut at = start;
        loop {
            let from = std::mem::replace(&mut order[at], at as u32) as usize;
            if from == start || from == at {
                break;
            }
            items.swap(at, from);
            at = from;
        }
    }
}
