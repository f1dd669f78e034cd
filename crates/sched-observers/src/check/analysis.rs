//! One program, in which `check` and `fix` find and mend one kind of breach after another.

use std::{cell::OnceCell, cmp::Reverse, collections::BTreeMap};

use gpu_arch::{Counter, Evidence, OpcodeFlags, Rule};
use isa::{Directive, Instruction, Program};

use super::cache_controls::CacheControlTracker;
use crate::{
    flow::{Awaited, Cause, Graph, Lack, Pause, Step, Strictness, Tracker, decode},
    hazard::{ForwardingTracker, NopTracker, SgprTracker},
    lds::{LdsOrder, Race},
    paths::{Paths, Values, unfold},
    vgpr_indexing::modes_in_effect,
    waitcnt::WaitTracker,
};

/// An instruction that comes too early.
#[derive(Clone, Copy)]
pub(crate) struct Breach {
    pub(crate) instruction: usize,
    pub(crate) cause: Cause,
    pub(crate) rule: Rule,
}

impl Breach {
    pub(super) fn place_and_cure(&self) -> impl Ord + use<> {
        (self.instruction, cure(&self.cause).0)
    }
}

/// What mends a cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cure {
    Wait(Counter),
    IdleAlu,
    Nops,
    IdleValu,
}

/// The cure for a cause, and how much of it is needed.
fn cure(cause: &Cause) -> (Cure, u8) {
    match cause.lack {
        Lack::Wait { counter, count, .. } => (Cure::Wait(counter), u8::MAX - count),
        Lack::IdleAlu => (Cure::IdleAlu, 0),
        Lack::States { missing, .. } => (Cure::Nops, missing),
        Lack::ClauseBreak => (Cure::Nops, 0),
        Lack::IdleValu(_) => (Cure::IdleValu, 0),
    }
}

/// The rule that a cause breaks, if it is found by counting as the hardware does.
fn rule_of(cause: &Cause) -> Rule {
    match cause.lack {
        Lack::Wait { awaited: Awaited::Access, .. } => Rule::PENDING_LDS,
        Lack::Wait { counter, .. } => match counter {
            Counter::X => Rule::REPLAYED_SOURCE,
            Counter::VaVdst | Counter::VmVsrc => Rule::EXPERT_MODE,
            _ => Rule::PENDING_REGISTER,
        },
        Lack::States { hazard, .. } | Lack::IdleValu(hazard) => hazard.rule(),
        Lack::ClauseBreak => Rule::REPLAYED_CLAUSE,
        Lack::IdleAlu => Rule::BUSY_STATUS,
    }
}

/// The rule that a cause breaks, if it is found only by counting as LLVM does.
fn precaution_of(cause: &Cause) -> Rule {
    match (rule_of(cause), cause.lack) {
        (rule, _) if rule.evidence == Evidence::Precaution => rule,
        (_, Lack::Wait { .. } | Lack::IdleAlu) => Rule::LLVM_WAIT,
        (_, Lack::ClauseBreak) => Rule::CLAUSE_IF_XNACK,
        _ => Rule::LLVM_WAIT_STATES,
    }
}

/// Whether it is a word of the code that is no known instruction.
pub(super) fn is_raw_word(instruction: &Instruction) -> bool {
    matches!(instruction.attached_directive(), Some(Directive::Words { .. }))
}

pub(crate) struct Analysis<'p> {
    pub(super) program: &'p Program,
    /// The instructions, each with what has been added to its pause so far.
    pub(crate) steps: Vec<Step>,
    /// What has been added, by instruction.
    pub(crate) added: BTreeMap<usize, Pause>,
    /// The VGPR banks of each instruction, unless paths disagree on them.
    pub(super) banks: Vec<Option<u8>>,
    /// The jumps whose targets are not known.
    pub(super) blind_jumps: Vec<usize>,
    pub(super) plain: Paths,
    /// Whether to leave out paths that cannot happen, and hazards on an EXEC that has been replaced.
    /// LLVM does neither.
    is_exact: bool,
    values: OnceCell<Values>,
    /// `plain`, without the paths that cannot happen.
    feasible: OnceCell<Paths>,
}

impl<'p> Analysis<'p> {
    pub(crate) fn new(program: &'p Program, strictness: Strictness) -> Self {
        let graph = Graph::new(program);
        let untargeted = graph.blocks.iter().filter(|block| block.target.is_none());
        let mut blind_jumps: Vec<_> = untargeted.map(|block| block.steps.end - 1).collect();
        blind_jumps.retain(|&index| program.instructions[index].is(OpcodeFlags::INDIRECT));
        let mut analysis = Self {
            program,
            steps: Vec::new(),
            added: BTreeMap::new(),
            banks: modes_in_effect(program, &graph),
            plain: Paths::new(&graph, !blind_jumps.is_empty()),
            blind_jumps,
            is_exact: strictness != Strictness::Cautious,
            values: OnceCell::new(),
            feasible: OnceCell::new(),
        };
        analysis.start_again();
        analysis
    }

    /// Takes back all that has been mended.
    pub(crate) fn start_again(&mut self) {
        self.steps = decode(&self.program.instructions, &self.banks, self.program.processor());
        self.added.clear();
        for (step, instruction) in self.steps.iter_mut().zip(&self.program.instructions) {
            step.fillers += u16::from(is_raw_word(instruction));
        }
    }

    pub(crate) fn add_waits<'r>(&mut self, races: impl IntoIterator<Item = &'r Race>) {
        for race in races {
            self.add(race.instruction, &Pause { wait: race.wait(), ..Pause::default() });
        }
    }

    fn add(&mut self, instruction: usize, pause: &Pause) {
        self.steps[instruction].pause.append(pause);
        self.added.entry(instruction).or_default().append(pause);
    }

    /// Mends the waits for registers that the `chosen` rules ask for.
    pub(crate) fn mend_waits(&mut self, chosen: impl Fn(Rule) -> bool) -> Vec<Breach> {
        // Whatever precedes a fragment may have turned replays on.
        let replays = self.program.kernel.is_none() || self.steps.iter().any(|s| s.enables_replay);
        let tracker = WaitTracker::new(self.program.processor(), Strictness::Required);
        let tracker = tracker.without_unknown_regions().replaying(replays);
        self.mend(&tracker, |cause| Some(rule_of(cause)).filter(|&rule| chosen(rule)))
    }

    /// Mends the wait states, and RDNA's waits for arithmetic, that the `chosen` rules ask for.
    pub(crate) fn mend_hazards(&mut self, chosen: impl Fn(Rule) -> bool) -> Vec<Breach> {
        let judge = |cause: &Cause| Some(rule_of(cause)).filter(|&rule| chosen(rule));
        let mut breaches = Vec::new();
        let (processor, wave_size) = (self.program.processor(), self.program.wave_size());
        if let Some(sgprs) = SgprTracker::new(processor, wave_size).filter(|own| chosen(own.rule()))
        {
            breaches = self.mend(&sgprs, |_| Some(sgprs.rule()));
        }
        for tracker in ForwardingTracker::all(processor, wave_size, Strictness::Required)
            .filter(|own| chosen(own.rule()))
        {
            breaches.extend(self.mend(&tracker, |_| Some(tracker.rule())));
        }
        let tracker = NopTracker::new(self.program.target, Strictness::Required);
        breaches.extend(self.mend(&tracker, judge));
        breaches
    }

    /// Mends the precautions that `chosen` picks, once all other rules are obeyed.
    pub(crate) fn mend_precautions(&mut self, chosen: impl Fn(Rule) -> bool) -> Vec<Breach> {
        let exact = self.is_exact;
        let judge = |cause: &Cause| {
            let (rule, precaution) = (rule_of(cause), precaution_of(cause));
            // In expert mode LLVM trusts the counts of mixed operations, and only we may not.
            let is_ours = exact && rule == Rule::EXPERT_MODE;
            (chosen(rule) && chosen(precaution) && !is_ours).then_some(precaution)
        };
        let (target, processor) = (self.program.target, self.program.processor());
        let waits = WaitTracker::new(processor, Strictness::Cautious).without_unknown_regions();
        let mut breaches = self.mend(&waits, judge);
        if let Some(controls) = CacheControlTracker::new(processor) {
            breaches.extend(self.mend(&controls, judge));
        }
        let nops = NopTracker::new(target, Strictness::Cautious).replacing_exec(exact);
        breaches.extend(self.mend(&nops, judge));
        breaches
    }

    pub(crate) fn lds_order(&self) -> LdsOrder<'p> {
        LdsOrder::new(self.program, &self.steps, &self.plain, || self.values())
    }

    fn values(&self) -> &Values {
        self.values.get_or_init(|| Values::new(self.program, &self.steps, &self.banks, &self.plain))
    }

    /// Finds and mends the causes to which `judge` gives a rule.
    fn mend<T: Tracker>(
        &mut self,
        start: &T,
        judge: impl Fn(&Cause) -> Option<Rule>,
    ) -> Vec<Breach> {
        let mut breaches = self.breaches(&self.plain, start, &judge);
        // Most code is clean on every path, and then nobody needs to know which can happen.
        if self.is_exact && !breaches.is_empty() && self.plain.nodes.len() > 1 {
            let feasible =
                self.feasible.get_or_init(|| unfold(&self.plain, self.values(), None).paths);
            breaches = self.breaches(feasible, start, &judge);
        }
        for same in breaches.chunk_by(|one, next| one.instruction == next.instruction) {
            let mut pause = Pause::default();
            same.iter().for_each(|breach| pause.cure(&breach.cause));
            self.add(same[0].instruction, &pause);
        }
        breaches
    }

    /// For each instruction and cure, the breach that needs most of it, if all before it are mended.
    fn breaches<T: Tracker>(
        &self,
        paths: &Paths,
        start: &T,
        judge: &impl Fn(&Cause) -> Option<Rule>,
    ) -> Vec<Breach> {
        // A node's last visit is the one with its final state.
        let mut found = vec![Vec::<Breach>::new(); paths.nodes.len()];
        paths.solve(start, T::join, |node, state| {
            let found = &mut found[node];
            found.clear();
            for instruction in paths.nodes[node].steps.clone() {
                let (step, mut need) = (&self.steps[instruction], Pause::default());
                state.causes(step, |cause| {
                    if let Some(rule) = judge(&cause) {
                        need.cure(&cause);
                        found.push(Breach { instruction, cause, rule });
                    }
                });
                state.advance_with(step, Some(&need), instruction as u32);
            }
        });
        let mut breaches = found.concat();
        breaches.sort_by_key(|breach| (breach.place_and_cure(), Reverse(cure(&breach.cause).1)));
        breaches.dedup_by_key(|breach| breach.place_and_cure());
        breaches
    }
}
