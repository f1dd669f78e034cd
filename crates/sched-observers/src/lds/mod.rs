//! Finds the waits that LDS accesses lack, from their addresses.
//!
//! An access that may be in flight races with
//!
//! - a later access of its own wave that takes another way to LDS, and
//! - another wave's access between the barrier at which it was in flight and the next one,
//!
//! if the two share a byte and one of them writes it. A missing barrier is not looked for.

mod flights;
mod footprint;

use std::{collections::BTreeMap, ops::Range};

use flights::{ANYWHERE, Access, Effect, Flight, Flights, FootprintId};
pub(crate) use footprint::{Addressing, Base};
use footprint::{Between, Footprint, Overlap};
use gpu_arch::{Counter, OpcodeClass, OpcodeFlags, Rule};
use isa::{Instruction, Program, WaitCount};
use rustc_hash::FxHashMap;

use crate::{
    flow::Step,
    paths::{Paths, Values, Waves, Workgroup, unfold},
};

/// How sure it is that two accesses race.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// They share these bytes, and perhaps more.
    Overlap(Range<u32>),
    /// The address of one of them, or the threads that take part, are not known.
    UnknownAddress,
    /// Code that cannot be seen follows the barrier: a function, the rest of a fragment, or the path
    /// of other waves.
    UnseenCode,
}

/// A wait that would keep two accesses apart.
#[derive(Clone, Debug)]
pub(crate) struct Race {
    /// The instruction that must wait: the later access, or the barrier between the two.
    pub(crate) instruction: usize,
    pub(crate) counter: Counter,
    pub(crate) count: u8,
    pub(crate) earlier: usize,
    /// The later access, if it is seen and follows a barrier.
    pub(crate) later: Option<usize>,
    pub(crate) at_barrier: bool,
    pub(crate) verdict: Verdict,
    pub(crate) rule: Rule,
}

impl Race {
    pub(crate) fn is_sure(&self) -> bool {
        matches!(self.verdict, Verdict::Overlap(_))
    }

    pub(crate) fn wait(&self) -> WaitCount {
        WaitCount::of(self.counter, self.count.into())
    }
}

/// A program's LDS accesses, on each path.
pub(crate) struct LdsOrder<'a> {
    program: &'a Program,
    paths: Paths,
    /// The waves that reach each node, and all of them.
    waves: Vec<Waves>,
    all_waves: Waves,
    footprints: Vec<Footprint>,
    /// By node and instruction. The rest are [`ANYWHERE`].
    known: FxHashMap<(usize, usize), FootprintId>,
    /// Every pair that races if nothing is mended, by the wait that it lacks.
    races: Vec<Race>,
}

impl<'a> LdsOrder<'a> {
    /// `values` is called only if some wait depends on addresses.
    pub(crate) fn new<'v>(
        program: &'a Program,
        steps: &[Step],
        plain: &Paths,
        values: impl FnOnce() -> &'v Values,
    ) -> Self {
        let workgroup = Workgroup::of(program);
        let all_waves = Waves::MAX >> (32 - workgroup.waves());
        let mut order = Self {
            program,
            paths: plain.clone(),
            waves: vec![all_waves; plain.nodes.len()],
            all_waves,
            footprints: vec![Footprint::somewhere(0..u32::MAX, all_waves)],
            known: FxHashMap::default(),
            races: Vec::new(),
        };
        if !order.find_races(steps, true).is_empty() {
            order.work_out_addresses(steps, values(), workgroup);
            order.races = order.find_races(steps, false);
        }
        order
    }

    fn work_out_addresses(&mut self, steps: &[Step], values: &Values, workgroup: Workgroup) {
        let mut unfolded = unfold(&self.paths, values, Some(workgroup));
        self.paths = std::mem::take(&mut unfolded.paths);
        self.waves = (0..self.paths.nodes.len()).map(|node| unfolded.waves(node)).collect();
        let limit = self.program.target.limits().lds_bytes;
        let mut ids = FxHashMap::default();
        for (number, node) in self.paths.nodes.iter().enumerate() {
            let (mut value, waves) = (unfolded.values_in(number), self.waves[number]);
            for index in node.steps.clone() {
                let addressing = Addressing::of(&self.program.instructions[index], &steps[index]);
                let Some((pointer, addressing)) = values.pointers.get(&index).zip(addressing)
                else {
                    continue;
                };
                let key = (addressing, [pointer.address, pointer.active].map(&mut value), waves);
                let id = ids.entry(key).or_insert_with_key(|(addressing, lanes, _)| {
                    let footprint = Footprint::new(addressing, lanes, (workgroup, waves), limit);
                    self.footprints.push(footprint);
                    self.footprints.len() as FootprintId - 1
                });
                self.known.insert((number, index), *id);
            }
        }
    }

    /// Follows every path, with `added` waits. Then shows `visit` each instruction of each node once,
    /// with its access and the state after its own wait.
    fn follow(
        &self,
        steps: &[Step],
        added: &FxHashMap<usize, WaitCount>,
        mut visit: impl FnMut(usize, usize, Option<Access>, &Flights),
    ) {
        let processor = self.program.processor();
        let walk = |node: usize, state: &mut Flights, visit: &mut dyn FnMut(_, _, _, &Flights)| {
            for index in self.paths.nodes[node].steps.clone() {
                let step = &steps[index];
                state.wait(step.pause.wait);
                let is_barrier = is_workgroup_barrier(&self.program.instructions[index]);
                let is_last = index + 1 == self.paths.nodes[node].steps.end;
                if step.event.is_none() && !is_barrier && !is_last {
                    continue;
                }
                let access = Access::of(step, index, processor).map(|mut access| {
                    access.footprint = self.known.get(&(node, index)).copied().unwrap_or(ANYWHERE);
                    access
                });
                visit(node, index, access, state);
                added.get(&index).into_iter().for_each(|&wait| state.wait(wait));
                if is_barrier && step.is_fence {
                    state.signal(index);
                }
                if is_barrier && step.opcode.is_some_and(|o| !o.mnemonic().contains("signal")) {
                    state.pass_barrier();
                }
                if let Some(event) = step.event {
                    state.start(event, access, processor);
                } else if step.is_call() {
                    // By the calling convention, a function starts by waiting for everything.
                    *state = Flights::default();
                }
            }
        };
        let transfer = |node, state: &mut Flights| walk(node, state, &mut |_, _, _, _| {});
        let states = self.paths.solve(&Flights::default(), Flights::join, transfer);
        for (node, mut state) in states.into_iter().enumerate() {
            walk(node, &mut state, &mut visit);
        }
    }

    /// For each instruction, counter and rule, the race that needs the strictest wait. A `first_look`,
    /// without addresses, finds some race if addresses could show any.
    fn find_races(&self, steps: &[Step], first_look: bool) -> Vec<Race> {
        let mut races = BTreeMap::<_, Race>::new();
        let mut overlaps = FxHashMap::default();
        let is_staggered = first_look || self.is_staggered();
        self.follow(steps, &FxHashMap::default(), |node, index, access, state| {
            let mut report = |flight: &Flight, later: Option<&Access>, verdict: Verdict| {
                let is_sure = matches!(verdict, Verdict::Overlap(_));
                let rule = match later {
                    _ if !is_sure => Rule::UNDECIDED_LDS,
                    Some(later) if later.effect == Effect::Write => Rule::LDS_OVERWRITTEN,
                    _ => Rule::PENDING_LDS,
                };
                let (instruction, counter) =
                    (flight.barrier.map_or(index, |at| at as usize), flight.access.counter);
                let key = (instruction, counter, rule.name);
                if races.get(&key).is_none_or(|known| flight.age < known.count) {
                    let at_barrier = flight.barrier.is_some();
                    let race = Race {
                        instruction,
                        counter,
                        count: flight.age,
                        earlier: flight.access.instruction as usize,
                        later: later.filter(|_| at_barrier).map(|later| later.instruction as usize),
                        at_barrier,
                        verdict,
                        rule,
                    };
                    races.insert(key, race);
                }
            };
            if let Some(access) = access {
                let passed = state.flying.iter().filter(|flight| access.may_pass(&flight.access));
                for flight in passed.chain(&state.crossed).filter(|f| access.depends_on(&f.access))
                {
                    let between = if flight.barrier.is_some() {
                        Between::OtherWaves
                    } else {
                        Between::SameWave
                    };
                    let [own, earlier] = [access.footprint, flight.access.footprint];
                    let overlap = overlaps.entry((own, earlier, between)).or_insert_with(|| {
                        self.footprints[own as usize]
                            .overlap(&self.footprints[earlier as usize], between)
                    });
                    // Without addresses, a load to LDS is taken to fill a buffer that is free.
                    let is_doubted =
                        first_look || flight.barrier.is_some() || !access.is_transfer();
                    // Waves that share this path may then be a barrier apart.
                    let is_skewed = is_staggered
                        && between == Between::OtherWaves
                        && self.waves[node] == self.all_waves;
                    match overlap.clone() {
                        _ if is_skewed => {}
                        Overlap::Sure(bytes) => {
                            report(flight, Some(&access), Verdict::Overlap(bytes))
                        }
                        Overlap::Possible if is_doubted => {
                            report(flight, Some(&access), Verdict::UnknownAddress);
                        }
                        _ => {}
                    }
                }
            }
            let (step, waves) = (&steps[index], self.waves[node]);
            let is_own = |flight: &&Flight| {
                self.footprints[flight.access.footprint as usize].waves & waves != 0
            };
            let leaves = self.leaves_sight(node, index, step);
            if is_workgroup_barrier(&self.program.instructions[index])
                && (leaves || is_staggered)
                && step.is_fence
            {
                for flight in state.flying.iter().filter(is_own) {
                    report(
                        &Flight { barrier: Some(index as u32), ..*flight },
                        None,
                        Verdict::UnseenCode,
                    );
                }
            } else if leaves {
                state.at_barriers().for_each(|flight| report(flight, None, Verdict::UnseenCode));
            }
        });
        races.into_values().collect()
    }

    /// Whether only some waves take some barrier. The others then meet it with another one, so what
    /// they do after a barrier need not be what follows it in the code.
    fn is_staggered(&self) -> bool {
        let partial =
            self.paths.nodes.iter().zip(&self.waves).filter(|(_, w)| **w != self.all_waves);
        let code = &self.program.instructions;
        partial.flat_map(|(node, _)| &code[node.steps.clone()]).any(is_workgroup_barrier)
    }

    /// Whether the wave goes on after this instruction in code that is not followed.
    fn leaves_sight(&self, node: usize, index: usize, step: &Step) -> bool {
        let node = &self.paths.nodes[node];
        let is_cut_off = match step.class() {
            Some(OpcodeClass::Branch) => step.is(OpcodeFlags::INDIRECT) && node.exits[1].is_none(),
            _ => index + 1 == self.program.instructions.len() && !step.is(OpcodeFlags::END),
        };
        is_cut_off || step.is_call()
    }

    /// The `chosen` races that are left when each of the others is mended.
    pub(crate) fn races(&self, steps: &[Step], chosen: impl Fn(&Race) -> bool) -> Vec<Race> {
        let races: Vec<&Race> = self.races.iter().filter(|race| chosen(race)).collect();
        if races.is_empty() {
            return Vec::new();
        }
        let mut added = FxHashMap::<usize, WaitCount>::default();
        races
            .iter()
            .for_each(|race| added.entry(race.instruction).or_default().combine(race.wait()));
        let mut is_left = vec![false; races.len()];
        self.follow(steps, &added, |_, index, _, state| {
            let first = races.partition_point(|race| race.instruction < index);
            for (position, race) in
                (first..).zip(&races[first..]).take_while(|r| r.1.instruction == index)
            {
                let ends = |f: &Flight| f.access.counter == race.counter && f.age >= race.count;
                is_left[position] |= state.flying.iter().any(ends);
            }
        });
        races
            .into_iter()
            .zip(is_left)
            .filter_map(|(race, left)| left.then(|| race.clone()))
            .collect()
    }
}

/// Whether it is a barrier of the workgroup, or a half of one. gfx12's numbers below -1 are those of
/// the trap handler and the cluster.
fn is_workgroup_barrier(instruction: &Instruction) -> bool {
    let name = instruction.opcode().filter(|o| o.is(OpcodeFlags::BARRIER)).map(|o| o.mnemonic());
    let number = instruction.srcs().first().and_then(|id| id.int()).map_or(-1, |id| id as i16);
    let halves = ["s_barrier_signal", "s_barrier_signal_isfirst", "s_barrier_wait"];
    number >= -1 && name.is_some_and(|name| name == "s_barrier" || halves.contains(&name))
}
