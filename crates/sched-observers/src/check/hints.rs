//! Finds waits and nops that could be shorter.
//!
//! A pause is weakened on trial, and the code after it followed until the weakening no longer shows
//! in the trackers' state. Each hint assumes the earlier ones taken, so all can be taken together.

use std::ops::Range;

use gpu_arch::{Counter, Kind, OpcodeFlags};

use super::{Analysis, Finding};
use crate::{
    flow::{Cause, Pause, Step, Strictness, Tracker},
    hazard::NopTracker,
    waitcnt::WaitTracker,
};

/// The instructions that one trial follows before it gives up.
const LOOKAHEAD: usize = 48;

/// The counters whose every purpose the trackers know, or can at least recognise.
const JUDGED: [Counter; 5] =
    [Counter::Load, Counter::Store, Counter::Ds, Counter::Km, Counter::Async];

/// The trackers, following the code as written. A wait that one strictness ignores may matter to
/// the other, so both are asked.
#[derive(Clone)]
struct AsWritten([WaitTracker; 2], NopTracker);

impl Tracker for AsWritten {
    fn causes(&self, step: &Step, mut report: impl FnMut(Cause)) {
        self.0.iter().for_each(|waits| waits.causes(step, &mut report));
        self.1.causes(step, report);
    }

    fn need(&self, _step: &Step) -> Pause {
        Pause::default()
    }

    fn pause(&mut self, pause: &Pause) {
        self.0.iter_mut().for_each(|waits| waits.pause(pause));
        self.1.pause(pause);
    }

    fn issue(&mut self, step: &Step, index: u32) {
        self.0.iter_mut().for_each(|waits| waits.issue(step, index));
        self.1.issue(step, index);
    }

    fn join(&mut self, other: &Self) -> bool {
        self.0[0].join(&other.0[0]) | self.0[1].join(&other.0[1]) | self.1.join(&other.1)
    }
}

pub(super) fn find(analysis: &Analysis) -> Vec<Finding> {
    let Analysis { program, steps, plain, .. } = analysis;
    let processor = program.processor();
    let start = AsWritten(
        [Strictness::Required, Strictness::Cautious]
            .map(|strictness| WaitTracker::new(processor, strictness)),
        NopTracker::new(program.target, Strictness::Cautious),
    );
    let states = plain.solve(&start, AsWritten::join, |node, state| {
        for index in plain.nodes[node].steps.clone() {
            state.advance(&steps[index], index as u32);
        }
    });
    let (mut entered, mut findings) = (vec![false; plain.nodes.len()], Vec::new());
    plain.nodes.iter().flat_map(|node| node.successors()).for_each(|node| entered[node] = true);
    for (number, (block, mut state)) in plain.nodes.iter().zip(states).enumerate() {
        // What is in flight is unknown where nothing is seen to lead, and on entering a function.
        let mut known = entered[number] || (block.steps.start == 0 && program.kernel.is_some());
        for index in block.steps.clone() {
            let mut step = steps[index].clone();
            // gfx1250 kernels must open with a `v_nop` and a prefetch.
            let opening = steps.get(index + 1).is_some_and(|s| s.is(OpcodeFlags::CACHE_CONTROL));
            if known && step.opcode.is_none() && !step.is_fence && !opening {
                let trial = Trial { state: &state, steps, rest: index..block.steps.end };
                let enough = trial.shortest_pause(processor);
                if enough != step.pause {
                    findings.push(Finding::needless(processor, index, &step.pause, &enough));
                    step.pause = enough;
                }
            }
            known |= step.opcode.is_some();
            state.advance(&step, index as u32);
        }
    }
    findings
}

struct Trial<'a> {
    /// The state before the pause.
    state: &'a AsWritten,
    steps: &'a [Step],
    /// The pause's step and the others of its block.
    rest: Range<usize>,
}

impl Trial<'_> {
    fn shortest_pause(&self, processor: gpu_arch::Processor) -> Pause {
        let mut pause = self.steps[self.rest.start].pause;
        for counter in JUDGED {
            let Some((count, max)) = pause.wait.get(counter).zip(counter.max(processor)) else {
                continue;
            };
            let without = Pause { wait: pause.wait.without(counter), ..pause };
            let with = |count| Pause { wait: without.wait.with(counter, count), ..pause };
            if self.is_enough(&without) {
                pause = without;
            } else if !self.is_enough(&with(u32::from(max) - 1)) {
                // Otherwise any count would do, and the instruction serves as a wait state.
                let looser = (count + 1..max.into()).map(with);
                pause = looser.take_while(|pause| self.is_enough(pause)).last().unwrap_or(pause);
            }
        }
        let fewer = (0..pause.nops).rev().map(|nops| Pause { nops, ..pause });
        fewer.take_while(|pause| self.is_enough(pause)).last().unwrap_or(pause)
    }

    fn is_enough(&self, pause: &Pause) -> bool {
        let written = &self.steps[self.rest.start];
        let loosened = pause.wait != written.pause.wait;
        let (mut actual, mut weakened) = (self.state.clone(), self.state.clone());
        actual.pause(&written.pause);
        weakened.pause(pause);
        for index in self.rest.clone().skip(1).take(LOOKAHEAD) {
            if !actual.clone().join(&weakened) {
                return true;
            }
            let step = &self.steps[index];
            let mut lacking = loosened && may_publish(step);
            weakened.causes(step, |_| lacking = true);
            if lacking {
                return false;
            }
            if step.is(OpcodeFlags::END) {
                return !loosened;
            }
            for state in [&mut actual, &mut weakened] {
                state.advance(step, index as u32);
            }
        }
        !actual.join(&weakened)
    }
}

/// Whether other waves could tell from this instruction that earlier accesses are over.
fn may_publish(step: &Step) -> bool {
    let flags = OpcodeFlags::BARRIER
        | OpcodeFlags::MESSAGE
        | OpcodeFlags::ATOMIC
        | OpcodeFlags::STORE
        | OpcodeFlags::CACHE_CONTROL;
    step.kinds.contains(Kind::Vmem) || step.opcode.is_some_and(|o| o.flags().intersects(flags))
}
