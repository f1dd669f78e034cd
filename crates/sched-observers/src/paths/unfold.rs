//! Copies each block once for each state of knowledge in which it can be reached.
//!
//! Knowledge is the outcomes of earlier branches, and the values of phis. It is dropped as soon as
//! nothing ahead can use it, so that copies join again. In
//!
//! ```text
//! A: s_cmp_eq_u32 s4, 1; s_cbranch_scc1 C
//! B: ...
//! C: s_cmp_eq_u32 s4, 1; s_cbranch_scc1 E
//! D: ...
//! E: ...
//! ```
//!
//! C gets two copies. The one after B leads only to D, the other only to E, and E has one copy.
//!
//! Every path that can happen is a path of the result, whatever is dropped. A block has a bounded
//! number of copies, so the result grows linearly with the program.

use std::{collections::BTreeMap, ops::RangeInclusive};

use rustc_hash::FxHashMap;

use super::{
    Node, Paths, Value, Values, Waves, Workgroup,
    evaluate::Evaluator,
    terms::{Form, Term, Terms},
    uses::{Uses, subject},
    values::Condition,
};

/// The copies of one block, besides the one that knows nothing. They are fewest in a program whose
/// blocks would otherwise have more than `ALL_COPIES`.
const COPIES: RangeInclusive<usize> = 8..=32;
const ALL_COPIES: usize = 1 << 15;
const MAX_OUTCOMES: usize = 16;
/// The values that a phi may take before it counts as unknown.
const MAX_PHI_VALUES: usize = 8;

/// The way that an earlier branch's comparison came out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Outcome {
    test: Term,
    holds: bool,
}

/// Both lists are sorted by term.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Knowledge {
    outcomes: Vec<Outcome>,
    phis: Vec<(Term, Value)>,
}

/// What a node is a copy of.
struct Origin {
    node: usize,
    knowledge: Knowledge,
    waves: Waves,
}

/// A way into a block that has no copy to lead to yet.
struct Arrival {
    /// The copy and the exit of it that it comes by, unless it is a root.
    from: Option<(usize, usize)>,
    knowledge: Knowledge,
    waves: Waves,
}

/// The copies, with what is known in each.
pub(crate) struct Unfolded<'v> {
    pub(crate) paths: Paths,
    origins: Vec<Origin>,
    evaluator: Evaluator<'v>,
}

impl Unfolded<'_> {
    /// The waves that can reach a node.
    pub(crate) fn waves(&self, node: usize) -> Waves {
        self.origins[node].waves
    }

    /// Evaluates terms within a node.
    pub(crate) fn values_in(&mut self, node: usize) -> impl FnMut(Term) -> Value {
        self.evaluator.move_to(&self.origins[node].knowledge.phis);
        |term| self.evaluator.value(term)
    }
}

/// Unfolds `plain` by the outcomes of branches and, given a workgroup, by its LDS addresses.
pub(crate) fn unfold<'v>(
    plain: &Paths,
    values: &'v Values,
    workgroup: Option<Workgroup>,
) -> Unfolded<'v> {
    let evaluator = Evaluator::new(&values.terms, workgroup);
    let mut unfolder = Unfolder {
        plain,
        values,
        workgroup,
        uses: Uses::new(plain, values, workgroup.is_some()),
        seen: FxHashMap::default(),
        copies: vec![Vec::new(); plain.nodes.len()],
        arriving: BTreeMap::new(),
        result: Unfolded { paths: Paths::default(), origins: Vec::new(), evaluator },
    };
    let waves = workgroup.map_or(1, |workgroup| workgroup.all_waves());
    for &root in &plain.roots {
        let mut knowledge = Knowledge::default();
        if plain.nodes[root].steps.start == 0 {
            knowledge.phis = unfolder.entering_phis(root, |slot| values.at_entry.get(slot));
        }
        unfolder.arriving.insert(root, vec![Arrival { from: None, knowledge, waves }]);
    }
    while let Some((node, arrivals)) = unfolder.arriving.pop_first() {
        let first_new = unfolder.result.origins.len();
        unfolder.admit(node, arrivals);
        (first_new..unfolder.result.origins.len()).for_each(|copy| unfolder.leave(copy));
    }
    unfolder.result
}

struct Unfolder<'a, 'v> {
    plain: &'a Paths,
    values: &'v Values,
    workgroup: Option<Workgroup>,
    uses: Uses,
    /// The values that each phi has had.
    seen: FxHashMap<Term, Vec<Value>>,
    /// For each plain node, its copies.
    copies: Vec<Vec<usize>>,
    arriving: BTreeMap<usize, Vec<Arrival>>,
    result: Unfolded<'v>,
}

impl Unfolder<'_, '_> {
    /// Leads each arrival to a copy of `node`, forgetting what it must to keep their number down.
    fn admit(&mut self, node: usize, mut arrivals: Vec<Arrival>) {
        let most = (ALL_COPIES / self.plain.nodes.len()).clamp(*COPIES.start(), *COPIES.end());
        // Room is left for those that come round a loop later.
        let room = most.saturating_sub(self.copies[node].len()).div_ceil(4).max(2);
        let is_full = self.copies[node].len() >= most;
        let waves_by_knowledge = loop {
            let mut merged = FxHashMap::<&Knowledge, Waves>::default();
            arrivals.iter().for_each(|a| *merged.entry(&a.knowledge).or_default() |= a.waves);
            let new =
                merged.iter().filter(|(known, waves)| self.copy(node, known, **waves).is_none());
            // The last copies are kept for addresses, which outcomes would crowd out.
            let has_outcomes = merged.keys().any(|knowledge| !knowledge.outcomes.is_empty());
            let is_closed = is_full || has_outcomes && self.copies[node].len() >= most * 3 / 4;
            let fits = new.count() <= if is_closed { 0 } else { room };
            if fits || merged.keys().all(|knowledge| **knowledge == Knowledge::default()) {
                break arrivals.iter().map(|a| merged[&a.knowledge]).collect::<Vec<_>>();
            }
            self.forget_something(node, &mut arrivals);
        };
        for (Arrival { from, knowledge, .. }, waves) in arrivals.into_iter().zip(waves_by_knowledge)
        {
            let copy = self.copy(node, &knowledge, waves).unwrap_or_else(|| {
                let (steps, copy) =
                    (self.plain.nodes[node].steps.clone(), self.result.origins.len());
                // A full block's last copy must serve every wave.
                let waves = if is_full { self.result.origins[0].waves } else { waves };
                self.result.paths.nodes.push(Node { steps, exits: [None; 2] });
                self.result.origins.push(Origin { node, knowledge, waves });
                self.copies[node].push(copy);
                copy
            });
            match from {
                Some((from, exit)) => self.result.paths.nodes[from].exits[exit] = Some(copy),
                None => self.result.paths.roots.push(copy),
            }
        }
    }

    /// The copy of `node` that knows just this and serves these waves.
    fn copy(&self, node: usize, knowledge: &Knowledge, waves: Waves) -> Option<usize> {
        self.copies[node].iter().copied().find(|&copy| {
            let origin = &self.result.origins[copy];
            origin.knowledge == *knowledge && waves & !origin.waves == 0
        })
    }

    /// Forgets the outcomes that are asked for last or, if none is left, the newest phis. With many
    /// arrivals it forgets many, so that they are not gone through once for each.
    fn forget_something(&self, node: usize, arrivals: &mut [Arrival]) {
        let terms = &self.values.terms;
        let next_test = |outcome: &Outcome| self.uses.next_test(subject(terms, outcome.test), node);
        let cutoff = |mut keys: Vec<usize>| {
            keys.sort_unstable();
            keys.dedup();
            keys.get(keys.len().saturating_sub(1) * 7 / 8).copied()
        };
        let all = || arrivals.iter().map(|arrival| &arrival.knowledge);
        if let Some(first) = cutoff(all().flat_map(|k| &k.outcomes).map(next_test).collect()) {
            let is_kept = |outcome: &Outcome| next_test(outcome) < first;
            arrivals.iter_mut().for_each(|arrival| arrival.knowledge.outcomes.retain(is_kept));
        } else if let Some(first) =
            cutoff(all().flat_map(|k| &k.phis).map(|p| p.0.index()).collect())
        {
            let is_kept = |(phi, _): &(Term, Value)| phi.index() < first;
            arrivals.iter_mut().for_each(|arrival| arrival.knowledge.phis.retain(is_kept));
        }
    }

    /// Sends an arrival along each exit of `copy` that some wave can take.
    fn leave(&mut self, copy: usize) {
        let Origin { node, ref knowledge, waves } = self.result.origins[copy];
        let (known, values) = (knowledge.clone(), self.values);
        self.result.evaluator.move_to(&known.phis);
        let condition = values.nodes[node].condition;
        let takers =
            condition.map_or([waves; 2], |condition| self.takers(condition, &known, waves));
        for (exit, next) in self.plain.nodes[node].exits.into_iter().enumerate() {
            let Some(next) = next.filter(|_| takers[exit] != 0) else { continue };
            let mut knowledge = known.clone();
            if let Some(Condition { test, jumps_if }) = condition.filter(|_| takers[1 - exit] != 0)
            {
                let outcome = Outcome { test, holds: jumps_if == (exit == 1) };
                if let Err(position) = knowledge.outcomes.binary_search(&outcome) {
                    knowledge.outcomes.insert(position, outcome);
                }
            }
            let terms = &values.terms;
            let lasts = |term| next > node || terms.predates(term, next);
            knowledge.outcomes.retain(|outcome| {
                lasts(outcome.test) && self.uses.is_tested_from(subject(terms, outcome.test), next)
            });
            if knowledge.outcomes.len() > MAX_OUTCOMES {
                knowledge.outcomes.remove(0);
            }
            knowledge.phis.retain(|&(phi, _)| lasts(phi) && self.uses.is_read_from(phi, next));
            let entering = self.entering_phis(next, |slot| values.nodes[node].at_exit.get(slot));
            knowledge.phis.extend(entering);
            knowledge.phis.sort_unstable_by_key(|(phi, _)| *phi);
            let arrival = Arrival { from: Some((copy, exit)), knowledge, waves: takers[exit] };
            self.arriving.entry(next).or_default().push(arrival);
        }
    }

    /// Of `waves`, those that may fall through and those that may jump.
    fn takers(&mut self, condition: Condition, known: &Knowledge, waves: Waves) -> [Waves; 2] {
        let value = self.result.evaluator.value(condition.test);
        let holding = if value.is_exact() {
            let lanes = self.workgroup.map_or(0, |workgroup| workgroup.lanes);
            let holds = |wave: &usize| waves >> wave & 1 != 0 && value.at(wave * lanes) != 0;
            (0..32).filter(holds).fold(0, |holding, wave| holding | 1 << wave)
        } else {
            match implied(&self.values.terms, &known.outcomes, condition.test) {
                Some(true) => waves,
                Some(false) => 0,
                None => return [waves; 2],
            }
        };
        let jumping = if condition.jumps_if { holding } else { waves & !holding };
        [waves & !jumping, jumping]
    }

    /// The phis of `node` that are worth knowing and known, if it is entered with these registers.
    fn entering_phis(&mut self, node: usize, input: impl Fn(u16) -> Term) -> Vec<(Term, Value)> {
        let (values, mut known) = (self.values, Vec::new());
        for &phi in values.nodes[node].phis.iter().filter(|&&phi| self.uses.is_read_from(phi, node))
        {
            let Form::Phi { slot, .. } = values.terms.form(phi) else { continue };
            if !self.uses.follows(phi, input(slot), &values.terms) {
                continue;
            }
            let value = self.result.evaluator.value(input(slot));
            let seen = self.seen.entry(phi).or_default();
            if value != Value::UNKNOWN && seen.len() < MAX_PHI_VALUES && !seen.contains(&value) {
                seen.push(value.clone());
            }
            if seen.contains(&value) {
                known.push((phi, value));
            }
        }
        known
    }
}

/// Whether `test` holds, if earlier outcomes settle that.
///
/// Comparisons of one value with constants can change their result only next to those constants and
/// at the ends of the signed and unsigned ranges, so trying those values tries them all.
fn implied(terms: &Terms, outcomes: &[Outcome], test: Term) -> Option<bool> {
    let tested = subject(terms, test);
    let related = outcomes.iter().filter(|outcome| subject(terms, outcome.test) == tested);
    if tested == test {
        return related.clone().find(|outcome| outcome.test == test).map(|outcome| outcome.holds);
    }
    let related = related.filter(|outcome| outcome.test != tested);
    let holds_at = |test: Term, value: u32| {
        let Form::Binary(op, a, b) = terms.form(test) else { return false };
        let [a, b] = [a, b].map(|operand| terms.as_constant(operand).unwrap_or(value));
        op.apply(a, b) != 0
    };
    let tests = related.clone().map(|outcome| outcome.test).chain([test]);
    let constants =
        tests.flat_map(|test| terms.form(test).operands()).filter_map(|o| terms.as_constant(o));
    let mut results = (constants.chain([0, 1 << 31]))
        .flat_map(|constant| [constant.wrapping_sub(1), constant, constant.wrapping_add(1)])
        .filter(|&value| {
            related.clone().all(|outcome| holds_at(outcome.test, value) == outcome.holds)
        })
        .map(|value| holds_at(test, value));
    let first = results.next()?;
    results.all(|other| other == first).then_some(first)
}
