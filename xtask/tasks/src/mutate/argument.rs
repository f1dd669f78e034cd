//! Why a mutant that nothing catches is harmless: it leaves unordered no pair of conflicting accesses
//! that the original orders.
//!
//! This is a third, brute-force account of waits and barriers. It shares only the counter table with
//! the simulator and with `check`, and compares every pair of accesses on whole paths.

use std::{collections::HashSet, ops::Range};

use wavesmith::{
    gpu_arch::{Count, Counter, Event, Generation, OpcodeClass, OpcodeFlags},
    isa::{Instruction, Modifier, Operand, Program, Register, RegisterKind},
};

use super::paths::Step;

/// Two steps, each as a wave and a position on its path.
type Pair = [(usize, usize); 2];

/// Whether `mutant` orders all that `original` does, on these waves of one workgroup.
pub(super) fn keeps_order(original: &Program, mutant: &Program, waves: &[Vec<Step>]) -> bool {
    let awaited = original.instructions.iter().flat_map(|record| record.wait_count().iter());
    let partial =
        awaited.map(|(counter, _)| counter).filter(|&own| own.is_alu() || own == Counter::X);
    let partial = partial.collect();
    unordered(mutant, waves, &partial).is_subset(&unordered(original, waves, &partial))
}

/// Whether the nop at `index` never stands between two near instructions that share a register which
/// one of them writes. Every hazard in the manuals is between such a pair, or has a hardware register
/// in it; and on gfx12, the first of the pair is vector arithmetic.
pub(super) fn separates_nothing(program: &Program, index: usize, waves: &[Vec<Step>]) -> bool {
    const LONGEST_HAZARD: usize = 20;
    let instruction = |step: &Step| &program.instructions[step.index];
    let gfx9 = program.target.generation() == Generation::Gfx9;
    let related = |first: &Instruction, second: &Instruction| {
        let shares = |a: &Instruction, b: &Instruction| {
            a.writes().any(|written| b.reads().chain(b.writes()).any(|used| written.overlaps(used)))
        };
        (gfx9 || is_vector_alu(first)) && (shares(first, second) || shares(second, first))
            || gfx9 && first.is(OpcodeFlags::SET_REGISTER)
    };
    waves.iter().all(|path| {
        (0..path.len()).filter(|&at| path[at].index == index).all(|at| {
            let mut before = path[..at].iter().rev().take(LONGEST_HAZARD).map(instruction);
            let after = path[at + 1..].iter().take(LONGEST_HAZARD).map(instruction);
            !before.any(|first| after.clone().any(|second| related(first, second)))
        })
    })
}

fn is_vector_alu(instruction: &Instruction) -> bool {
    instruction.class().is_some_and(OpcodeClass::is_vector_alu)
}

fn event(instruction: &Instruction) -> Option<Event> {
    Event::of(
        instruction.opcode()?,
        instruction.writes().any(|written| written.register().is_some()),
    )
}

/// The position from which the operation at `start` has certainly finished.
fn finish(program: &Program, path: &[&Instruction], start: usize, own: Event) -> usize {
    let processor = program.processor();
    let on_counter = |count: &Count| {
        let mut later = 0;
        let finishes = |instruction: &&Instruction| {
            let waited = instruction.wait_count().get(count.counter);
            let done = waited.is_some_and(|left| left <= later)
                || Some(later) == count.counter.max(processor).map(u32::from);
            let follows =
                event(instruction).is_some_and(|event| event.counts(processor).contains(count));
            later += u32::from(follows && count.in_order_with.is_some());
            done
        };
        path[start + 1..]
            .iter()
            .position(finishes)
            .map_or(path.len(), |distance| start + 1 + distance)
    };
    own.counts(processor).iter().map(on_counter).max().unwrap_or(start)
}

/// The registers that `instruction` holds until `counter` shows that it has written or read them.
fn held(instruction: &Instruction, counter: Counter) -> Vec<Operand> {
    let is = |operand: &Operand, kind| operand.register().is_some_and(|own| own.kind() == kind);
    let vcc = |operand: &Operand| operand.overlaps(Register::VCC.into());
    let (class, valu) = (instruction.class(), is_vector_alu(instruction));
    let (reads, writes) = (instruction.reads(), instruction.writes());
    match counter {
        Counter::VaVdst if valu => writes.filter(|own| is(own, RegisterKind::Vector)).collect(),
        Counter::VaSdst if valu => writes.filter(|own| is(own, RegisterKind::Scalar)).collect(),
        Counter::VaVcc if valu => writes.filter(vcc).collect(),
        Counter::SaSdst if class == Some(OpcodeClass::Salu) => {
            writes.filter(|own| is(own, RegisterKind::Scalar) || vcc(own)).collect()
        }
        Counter::VmVsrc if event(instruction).is_some() => {
            reads.filter(|own| is(own, RegisterKind::Vector)).collect()
        }
        // LLVM counts no asynchronous move on `xcnt`.
        Counter::X if instruction.is(OpcodeFlags::ASYNC) => Vec::new(),
        Counter::X if event(instruction).is_some_and(|event| event != Event::Lds) => {
            reads.collect()
        }
        _ => Vec::new(),
    }
}

/// The positions that touch what the instruction at `start` holds, before a wait on `counter`, which
/// is `xcnt` or a field of `s_wait_alu`.
fn unguarded(
    program: &Program,
    path: &[&Instruction],
    start: usize,
    counter: Counter,
) -> Vec<usize> {
    let (own, registers) = (path[start], held(path[start], counter));
    let holds = |operand: Operand| registers.iter().any(|held| held.overlaps(operand));
    let unit = |instruction: &Instruction| match instruction.class() {
        Some(OpcodeClass::Dot) => Some(OpcodeClass::Valu),
        Some(OpcodeClass::Global | OpcodeClass::Scratch) => Some(OpcodeClass::Flat),
        class => class,
    };
    let end = event(own).map_or(path.len(), |event| finish(program, path, start, event));
    let (mut later, mut passed, mut found) = (0, 0, Vec::new());
    for (at, &next) in path.iter().enumerate().take(end).skip(start + 1) {
        let full = counter.max(program.processor()).is_some_and(|max| later >= max.into());
        if registers.is_empty()
            || full
            || next.wait_count().get(counter).is_some_and(|n| n <= later)
        {
            break;
        }
        let (reads, writes) = (next.reads().any(holds), next.writes().any(holds));
        let touches = match counter {
            Counter::VaVdst => (reads || writes) && event(next).is_some(),
            Counter::VmVsrc | Counter::X => writes,
            _ => reads,
        };
        found.extend(touches.then_some(at));
        // A WMMA is over when a ninth vector instruction issues, as that one may read its result.
        passed += u32::from(is_vector_alu(next));
        if passed == 9 && unit(own) == Some(OpcodeClass::Matrix) {
            break;
        }
        later += match counter {
            // A WMMA finishes after all earlier arithmetic, and a scaled one counts twice.
            Counter::VaVdst if unit(next) == Some(OpcodeClass::Matrix) => {
                1 + u32::from(next.is(OpcodeFlags::SCALED))
            }
            Counter::VaVdst | Counter::VmVsrc => (unit(next) == unit(own)).into(),
            Counter::X => (unit(next) == unit(own) && unit(own) != Some(OpcodeClass::Smem)).into(),
            _ => 0,
        };
    }
    found
}

struct LdsAccess<'a> {
    place: (usize, usize),
    bytes: Option<&'a [Range<u32>]>,
    writes: bool,
    event: Event,
    finish: usize,
    /// The barriers passed before it starts, and those signalled before it has finished.
    after: usize,
    before: usize,
}

impl LdsAccess<'_> {
    fn precedes(&self, other: &Self) -> bool {
        if self.place.0 != other.place.0 {
            return self.before < other.after;
        }
        let one_stream = self.event == other.event && self.event != Event::AsyncLoad;
        self.place.1 < other.place.1 && (one_stream || self.finish <= other.place.1)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (Some(own), Some(theirs)) = (self.bytes, other.bytes) else { return true };
        own.iter().any(|range| {
            let next = theirs.partition_point(|other| other.end <= range.start);
            theirs.get(next).is_some_and(|other| other.start < range.end)
        })
    }
}

/// `partial` has the counters for [`unguarded`].
fn unordered(program: &Program, waves: &[Vec<Step>], partial: &HashSet<Counter>) -> HashSet<Pair> {
    let (mut pairs, mut lds) = (HashSet::new(), Vec::new());
    let named = |instruction: &Instruction, names: [&str; 2]| {
        instruction.opcode().is_some_and(|opcode| names.contains(&opcode.mnemonic()))
    };
    let invalidates = |instruction: &Instruction| {
        instruction.is(OpcodeFlags::CACHE_CONTROL)
            && instruction.opcode().is_some_and(|opcode| opcode.mnemonic().contains("inv"))
    };
    let global_atomic = |instruction: &Instruction| {
        instruction.is(OpcodeFlags::ATOMIC) && instruction.class() != Some(OpcodeClass::Lds)
    };
    let shares_results = program.instructions.iter().any(invalidates)
        && program.instructions.iter().any(global_atomic);
    for (wave, steps) in waves.iter().enumerate() {
        let path: Vec<_> = steps.iter().map(|step| &program.instructions[step.index]).collect();
        let barriers = |half| {
            Vec::from_iter((0..path.len()).filter(|&at| named(path[at], ["s_barrier", half])))
        };
        let (signals, passes) = (barriers("s_barrier_signal"), barriers("s_barrier_wait"));
        for (start, &instruction) in path.iter().enumerate() {
            let early =
                partial.iter().flat_map(|&counter| unguarded(program, &path, start, counter));
            pairs.extend(early.map(|at| [(wave, start), (wave, at)]));
            let Some(event) = event(instruction) else { continue };
            let finish = finish(program, &path, start, event);
            let loaded: Vec<_> = instruction.writes().collect();
            let stores =
                matches!(event, Event::VectorStore | Event::FlatStore | Event::CacheControl);
            for (at, &later) in path.iter().enumerate().take(finish).skip(start + 1) {
                let in_order =
                    self::event(later) == Some(event) && event.writes_in_order(program.processor());
                let mut touched = later.reads().chain(later.writes().filter(|_| !in_order));
                let releases = stores
                    && (global_atomic(later)
                        || signals.contains(&at) && program.target.limits().wave_size == 32);
                let acquires =
                    global_atomic(instruction) && (invalidates(later) || signals.contains(&at));
                if touched.any(|touched| loaded.iter().any(|load| load.overlaps(touched)))
                    || shares_results && (releases || acquires)
                {
                    pairs.insert([(wave, start), (wave, at)]);
                }
            }
            let fills = instruction.is(OpcodeFlags::TO_LDS) || instruction.has(Modifier::Lds);
            let direct = matches!(instruction.class(), Some(OpcodeClass::Lds | OpcodeClass::Flat))
                && !instruction.is(OpcodeFlags::PERMUTE);
            if fills || direct || instruction.is(OpcodeFlags::FROM_LDS) {
                lds.push(LdsAccess {
                    place: (wave, start),
                    bytes: steps[start].lds.as_deref(),
                    writes: fills || direct && !instruction.is(OpcodeFlags::LOAD),
                    event,
                    finish,
                    after: passes.partition_point(|&at| at < start),
                    before: signals.partition_point(|&at| at < finish),
                });
            }
        }
    }
    for write in lds.iter().filter(|access| access.writes) {
        let apart = |other: &&LdsAccess| {
            other.place != write.place && !write.precedes(other) && !other.precedes(write)
        };
        pairs.extend(
            lds.iter()
                .filter(apart)
                .filter(|other| write.overlaps(other))
                .map(|other| [write.place, other.place]),
        );
    }
    pairs
}
