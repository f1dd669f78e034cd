//! Finds missing and needless waits and nops in finished code.

mod finding;
mod hints;

use std::collections::HashSet;

use gpu_arch::OpcodeFlags;
use isa::Program;

pub(crate) use finding::assembly;
pub use finding::{Finding, FindingKind, Severity};

use crate::{
    flow::{Cause, Graph, Lack, Pause, Solver, Strictness, Tracker},
    hazard::{NopTracker, SgprTracker, has_sgpr_hazard},
    settle::decode,
    waitcnt::{AssumeOverlap, WaitTracker},
};

/// Everything wrong, undecided or needless about a program's waits and nops, in program order.
///
/// Each error is reported once: what follows it is judged as if it had been mended.
pub fn check(program: &Program, strictness: Strictness) -> Vec<Finding> {
    examine(program, strictness, true)
}

/// [`check`], without the search for needless waits and nops, which takes most of its time.
pub fn check_without_hints(program: &Program, strictness: Strictness) -> Vec<Finding> {
    examine(program, strictness, false)
}

fn examine(program: &Program, strictness: Strictness, with_hints: bool) -> Vec<Finding> {
    let processor = program.processor();
    let (mut solver, ambiguous) = decode(program, Graph::new(program));
    let mut findings = Vec::new();
    let waits = WaitTracker::new(processor, strictness, AssumeOverlap::Nowhere);
    report_lacks(program, &mut solver, &waits, &mut findings);
    if has_sgpr_hazard(processor) {
        report_lacks(program, &mut solver, &SgprTracker::default(), &mut findings);
    }
    report_lacks(program, &mut solver, &NopTracker::new(program.target, strictness), &mut findings);
    findings.extend(ambiguous.first().map(|&index| Finding::ambiguous_banks(index)));
    let untargeted = solver.graph.blocks.iter().filter(|block| block.target.is_none());
    let ends = untargeted.map(|block| block.steps.end - 1);
    let jumps = ends.filter(|&index| program.instructions[index].is(OpcodeFlags::INDIRECT));
    findings.extend(jumps.map(Finding::indirect_jump));
    if with_hints {
        hints::report(program, solver, &mut findings);
    }
    findings.sort_by_key(|finding| (finding.instruction, finding.severity()));
    findings
}

fn report_lacks<T: Tracker>(
    program: &Program,
    solver: &mut Solver,
    start: &T,
    findings: &mut Vec<Finding>,
) {
    let states = solver.solve(start).states;
    let mut doubted = HashSet::new();
    for (block, mut state) in solver.graph.blocks.iter().zip(states) {
        for index in block.steps.clone() {
            let step = &solver.steps[index];
            let (mut need, mut worst) = (Pause::default(), Vec::<Cause>::new());
            state.causes(step, |cause| {
                need.cure(&cause);
                match worst.iter_mut().find(|known| rank(known).0 == rank(&cause).0) {
                    Some(known) if rank(known).1 >= rank(&cause).1 => {}
                    Some(known) => *known = cause,
                    None => worst.push(cause),
                }
            });
            // One note for each earlier access is enough, however many follow it.
            worst.retain(|cause| {
                !matches!(cause.lack, Lack::Undecided { .. }) || doubted.insert(cause.origin)
            });
            findings.extend(worst.iter().map(|cause| Finding::of_cause(program, index, cause)));
            state.advance(step, &need, index as u32);
        }
    }
}

/// What would cure a cause, and how much of that it takes.
fn rank(cause: &Cause) -> (Option<(gpu_arch::Counter, bool)>, u8) {
    match cause.lack {
        Lack::Wait { counter, count, .. } => (Some((counter, true)), u8::MAX - count),
        Lack::Undecided { counter, count } => (Some((counter, false)), u8::MAX - count),
        Lack::States { missing, .. } => (None, missing),
        Lack::ClauseBreak | Lack::IdleAlu => (None, 0),
        Lack::IdleValu(_) => (None, u8::MAX),
    }
}
