//! Quick looks at many workgroups, by running only their first waves.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    skipping::{Loops, Patience, Skipper},
    work::{Kind, Transfer, Work},
};
use crate::{
    Launch, Memory, Tracer,
    launch::Run,
    registers::Row,
    workgroup::{Round, Workgroup},
};

/// The comparisons after an arrival among which its test is looked for.
const COMPARISONS_WATCHED: usize = 16;

/// What a workgroup's first wave did.
#[derive(Default)]
pub(super) struct Count {
    /// Instructions, with the skipped ones.
    pub(super) steps: usize,
    /// The address of each atomic whose result it asked for.
    pub(super) counters: Vec<u64>,
    /// The first tests for equality after each of those.
    pub(super) tests: Vec<Test>,
}

/// A scalar test for equality.
#[derive(Clone, Copy)]
pub(super) struct Test {
    /// The address of the last atomic before it.
    pub(super) counter: u64,
    /// Its place in the program, and the difference of its operands.
    pub(super) index: usize,
    pub(super) gap: i32,
}

struct Counter<'a> {
    loops: &'a Loops,
    work: &'a [Work],
    skipper: Skipper<'a>,
    index: usize,
    count: Count,
}

fn first_active(addresses: &[u64], active: u64) -> Option<u64> {
    addresses.get(active.trailing_zeros() as usize).copied()
}

impl Tracer for Counter<'_> {
    fn step(&mut self, _: usize, index: usize) {
        (self.index, self.count.steps) = (index, self.count.steps.saturating_add(1));
    }

    fn lds(&mut self, _: usize, _: &[u32], _: u64) {}

    fn memory(&mut self, _: usize, addresses: &[u64], active: u64, _: u32) {
        if matches!(self.work[self.index].kind, Kind::Memory(Transfer::Exchange)) {
            self.count.counters.extend(first_active(addresses, active));
        }
    }

    fn scalars(&mut self, _: usize, sgprs: &mut [[u32; 2]], vgprs: &mut [Row]) {
        let Count { steps, counters, tests } = &mut self.count;
        let test = self.loops.comparisons[self.index].filter(|test| test.is_equality);
        if let Some((test, &counter)) = test.zip(counters.last())
            && tests.len() < COMPARISONS_WATCHED * counters.len()
        {
            tests.push(Test { counter, index: self.index, gap: test.gap(sgprs) as i32 });
        }
        if let Some(stretch) = self.skipper.see(self.index, *steps, sgprs, vgprs) {
            *steps = steps.saturating_add((stretch.repeats * stretch.steps.len() as f64) as usize);
        }
    }
}

/// Where a wave starts to read each buffer.
struct Starts<'a> {
    memory: &'a Memory,
    steps: usize,
    /// By the buffer's own address.
    found: FxHashMap<u64, u64>,
}

impl Tracer for Starts<'_> {
    fn step(&mut self, _: usize, _: usize) {
        self.steps += 1;
    }

    fn lds(&mut self, _: usize, _: &[u32], _: u64) {}

    fn memory(&mut self, _: usize, addresses: &[u64], active: u64, _: u32) {
        let Some(address) = first_active(addresses, active) else { return };
        if let Some(buffer) = self.memory.nearest(address) {
            self.found.entry(buffer.start).or_insert(address);
        }
    }

    fn tile(&mut self, wave: usize, rows: &[Range<u64>], _: u32, _: u32) {
        if let Some(row) = rows.first() {
            self.memory(wave, &[row.start], 1, 0);
        }
    }
}

/// Looks at the workgroups of one launch.
pub(super) struct Census<'a> {
    launch: Launch<'a>,
    loops: &'a Loops,
    work: &'a [Work],
}

impl<'a> Census<'a> {
    /// `launch` is [for timing](Launch::for_timing).
    pub(super) fn new(launch: &Launch<'a>, loops: &'a Loops, work: &'a [Work]) -> Self {
        let mut launch = launch.clone();
        // A lone wave that reads what the others would have put in LDS must find zeros there, and not
        // poison or an old tile. Otherwise it takes paths that the whole workgroup never would.
        (launch.most_waves, launch.blank_lds) = (1, true);
        Self { launch, loops, work }
    }

    /// Runs the first wave of `workgroup`, unless that cannot finish alone.
    pub(super) fn count(&self, memory: &mut Memory, workgroup: [u32; 3]) -> Option<Count> {
        let run = |memory: &mut Memory| {
            let (loops, skipper) = (self.loops, Skipper::new(self.loops, Patience::ToCount));
            let mut counter =
                Counter { loops, work: self.work, skipper, index: 0, count: Count::default() };
            let report = self.launch.trace(memory, workgroup, &mut counter)?;
            Ok(report.findings.is_empty().then_some(counter.count))
        };
        self.launch.until_settled(memory, run).ok()?
    }

    /// For each buffer that `workgroups` reach within `steps`: at how many places they start in it,
    /// over how many of them do. Those that start at the same place are taken to read the same data.
    pub(super) fn distinct_shares(
        &self,
        memory: &mut Memory,
        workgroups: Vec<[u32; 3]>,
        steps: usize,
    ) -> FxHashMap<u64, f64> {
        let mut starts = FxHashMap::<u64, Vec<u64>>::default();
        let mut look = |run: &Run| {
            starts.clear();
            for position in 0..run.workgroups.len() {
                let mut wave = Workgroup::new(run, position);
                let mut seen = Starts { memory: run.memory, steps: 0, found: FxHashMap::default() };
                while seen.steps < steps
                    && wave.round((steps - seen.steps) as u64, 0, Some(&mut seen))?
                        == Round::Working
                {}
                for (buffer, start) in seen.found {
                    starts.entry(buffer).or_default().push(start);
                }
            }
            Ok(())
        };
        // A workgroup that cannot run ends the look, and what was seen until then serves.
        let _ = self.launch.until_settled(memory, |memory| {
            self.launch.execute(memory, workgroups.clone(), &mut look)
        });
        let share = |all: &[u64]| FxHashSet::from_iter(all).len() as f64 / all.len() as f64;
        starts.into_iter().map(|(buffer, all)| (buffer, share(&all))).collect()
    }
}
