//! Why a mutant that nothing catches is harmless: it leaves unordered no pair of conflicting accesses
//! that the original orders.
//!
//! This is a third, brute-force account of waits and barriers. It shares only the counter table with
//! the simulator and with `check`, and compares every pair of accesses on whole paths.

use std::{collections::HashSet, ops::Range};

use wavesmith::{
    gpu_arch::{Count, Event, OpcodeClass, OpcodeFlags},
    isa::{Instruction, Modifier, Program},
};

use super::paths::Step;

/// Two steps, each as a wave and a position on its path.
type Pair = [(usize, usize); 2];

/// Whether `mutant` orders all that `original` does, on these waves of one workgroup.
pub(super) fn keeps_order(original: &Program, mutant: &Program, waves: &[Vec<Step>]) -> bool {
    unordered(mutant, waves).is_subset(&unordered(original, waves))
}

fn event(instruction: &Instruction) -> Option<Event> {
    Event::of(
        instruction.opcode()?,
        instruction.writes().any(|written| written.register().is_some()),
    )
}

/// The position from which the operation at `start` has certainly finished.
fn finish(program: &Program, path: &[&Instruction], start: usize, own: Event) -> usize {
    let (processor, generation) = (program.processor(), program.target.generation());
    let on_counter = |count: &Count| {
        let mut later = 0;
        let finishes = |instruction: &&Instruction| {
            let waited = instruction.wait_count().get(count.counter);
            let done = waited.is_some_and(|left| left <= later)
                || Some(later) == count.counter.max(processor).map(u32::from);
            let follows =
                event(instruction).is_some_and(|event| event.counts(generation).contains(count));
            later += u32::from(follows && count.in_order_with.is_some());
            done
        };
        path[start + 1..]
            .iter()
            .position(finishes)
            .map_or(path.len(), |distance| start + 1 + distance)
    };
    own.counts(generation).iter().map(on_counter).max().unwrap_or(start)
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

fn unordered(program: &Program, waves: &[Vec<Step>]) -> HashSet<Pair> {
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
            let Some(event) = event(instruction) else { continue };
            let finish = finish(program, &path, start, event);
            let loaded: Vec<_> = instruction.writes().collect();
            let stores =
                matches!(event, Event::VectorStore | Event::FlatStore | Event::CacheControl);
            for (at, &later) in path.iter().enumerate().take(finish).skip(start + 1) {
                let in_order = self::event(later) == Some(event)
                    && event.writes_in_order(program.target.generation());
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
