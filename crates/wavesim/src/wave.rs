//! One wave, and the execution of its instructions.

use gpu_arch::Rule;
use isa::DescriptorField;
use rustc_hash::FxHashMap;

use crate::{
    Finding, FindingKind, SimError, Tracer,
    action::Action,
    alu::Arithmetic,
    checks::{
        global::{Scope, Visibility},
        hazards::{TooClose, Window},
        pending::{Early, Pending, Ticket},
    },
    kernel::Op,
    launch::Run,
    memory::bytes::Bytes,
    registers::{Bits, M0, MODE, Registers, SCALARS, SCC, TTMP, low_bits},
    stale::StaleRegisters,
    workgroup::Shared,
};

/// The bit of MODE that makes a wave pass over its vector instructions.
const VSKIP: u32 = 28;

/// Why a wave is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// Its turn is over.
    Ready,
    /// It has read the same value from another workgroup's reach twice running.
    Polling,
    /// The same, with all its registers unchanged: only a store by someone else can free it.
    Stuck,
    AtBarrier,
    Ended,
}

pub(crate) struct Wave<'k> {
    pub index: usize,
    pub registers: Registers,
    pub stale: StaleRegisters,
    pub scratch: Bytes,
    pub pending: Pending<'k>,
    pub visibility: Visibility,
    pub barriers_signalled: u32,
    pub barriers_passed: u32,
    pub steps: u64,
    pub pause: Pause,
    /// The next op, and the last one executed.
    pub pc: u32,
    pub last: u32,
    pub window: Window<'k>,
    /// gfx9's VGPR indexing is on.
    pub indexing: bool,
    /// For each op that reads coherently, digests of what it last read and of the registers then.
    pub polls: FxHashMap<u32, (u64, Option<u64>)>,
}

/// A wave that is executing, with all that it can reach.
pub(crate) struct Step<'s, 'k> {
    pub run: &'k Run<'k>,
    pub group: &'s mut Shared,
    pub wave: &'s mut Wave<'k>,
    pub tracer: Option<&'s mut dyn Tracer>,
    pub op: u32,
}

impl<'k> Step<'_, 'k> {
    /// Executes up to `turn` instructions, stopping when the wave pauses.
    pub(crate) fn execute(&mut self, turn: u64) -> Result<(), SimError> {
        let (kernel, launch) = (self.run.kernel, self.run.launch);
        let end = self.wave.steps.saturating_add(turn).min(launch.step_limit);
        self.wave.pause = Pause::Ready;
        while self.wave.steps < end && self.wave.pause == Pause::Ready {
            self.op = self.wave.pc;
            let op = &kernel.ops[self.op as usize];
            (self.wave.pc, self.wave.last) = (op.next, self.op);
            self.wave.steps += 1;
            if op.is_skippable && self.wave.registers.word(MODE) >> VSKIP & 1 == 1 {
                continue;
            }
            self.run.reach(op);
            if let (Some(tracer), Some(_)) = (&mut self.tracer, &op.hazards) {
                tracer.step(self.wave.index, op.index as usize);
                if matches!(op.action, Action::Scalar(_) | Action::Branch { .. }) {
                    let (sgprs, vgprs) = self.wave.registers.sgprs_and_vgprs();
                    tracer.scalars(self.wave.index, sgprs, vgprs);
                }
            }
            if launch.left_out.is_some() && self.leaves_out(op) {
                continue;
            }
            let ticket = if launch.checks { self.check(op) } else { Ticket::default() };
            self.perform(op, ticket)?;
        }
        if self.wave.steps >= launch.step_limit && self.wave.pause != Pause::Ended {
            self.halt(FindingKind::StepLimit, &|| {
                format!("the wave has executed its limit of {} instructions; if the loop does end, raise the step limit", launch.step_limit)
            });
        }
        Ok(())
    }

    /// The checks that every instruction gets. Returns the ticket of the operation that it starts.
    #[inline]
    fn check(&mut self, op: &'k Op) -> Ticket {
        if let Some(register) = op.undeclared {
            self.report(FindingKind::UndeclaredRegister, None, &|| {
                format!("{register} is beyond the registers that the kernel descriptor declares")
            });
        }
        if let Some(register) = op.aliased {
            let offset = self.run.kernel.first_agpr;
            self.report(FindingKind::AliasedRegister, None, &|| {
                format!("{register} reaches `accum_offset`, {offset}, where the AGPRs start: v{offset} is a0")
            });
        }
        if op.needs_full_exec {
            let (exec, all) = (self.wave.registers.exec(), self.wave.registers.all_lanes());
            if exec != all && exec != 0 {
                self.report(FindingKind::PartialExec, None, &|| {
                    format!("EXEC is {exec:#x}, but this instruction needs every lane on")
                });
            }
        }
        if let Some(early) = self.wave.pending.early(&op.reads, None) {
            self.report_early(early, "read");
        } else if let Some(early) = self.wave.pending.early(&op.writes, op.issue) {
            self.report_early(early, "overwritten");
        }
        let rules = &self.run.kernel.rules;
        let too_close =
            op.hazards.as_ref().and_then(|own| self.wave.window.step(rules, own, self.op));
        if let Some(TooClose { producer, rule, needed, found }) = too_close {
            self.report_under(FindingKind::WaitStates, Some(rule.rule()), Some(producer), &|| {
                format!("too few wait states, {found} of {needed}: {}", rule.name)
            });
        }
        op.issue.map_or_else(Ticket::default, |issue| {
            self.wave.pending.start(issue, self.op, &op.writes)
        })
    }

    #[cold]
    fn report_early(&mut self, Early { slot, load, counter, count }: Early, verb: &str) {
        let kernel = self.run.kernel;
        self.report(FindingKind::PendingRegister, Some(load), &|| {
            let (register, counter) = (kernel.register(slot), counter.name(kernel.processor()));
            format!("{register} is {verb} while its load is pending; wait for {counter} to reach {count}")
        });
    }

    #[inline]
    fn perform(&mut self, op: &Op, ticket: Ticket) -> Result<(), SimError> {
        let Wave { registers, visibility, pending, indexing, steps, .. } = &mut *self.wave;
        match &op.action {
            Action::Nothing => {}
            Action::Scalar(arithmetic) => arithmetic.run_scalar(registers),
            Action::Vector(arithmetic) if *indexing => {
                let m0 = registers.scalar(M0, 32);
                self.run_indexed(arithmetic, false, m0.value as u32 >> 12, m0.map(|m0| m0 & 0xFF));
            }
            Action::Vector(arithmetic) => arithmetic.run_vector(registers, &mut self.group.results),
            Action::Relative { arithmetic, scalar, operands } => {
                let m0 = registers.scalar(M0, 32);
                self.run_indexed(arithmetic, *scalar, *operands, m0);
            }
            Action::SetIndexing { on, index, operands } => {
                *indexing = on.unwrap_or(*indexing);
                if let Some(index) = index {
                    insert(registers, M0, 0, 8, index.read(registers, 0));
                }
                if let Some(operands) = operands {
                    insert(registers, M0, 12, 4, Bits::known((*operands).into()));
                }
            }
            Action::Lanes(operation) => operation.run(registers),
            Action::Matrix(product)
                if self.run.launch.left_out.is_some() && product.add_nothing(registers) => {}
            Action::Matrix(product) if self.run.launch.matrix_arithmetic => {
                product.run(registers, &mut self.group.dense)
            }
            Action::Matrix(product) => product.skip(registers),
            Action::Transfer(transfer) => self.transfer(transfer, ticket),
            Action::Tensor(tensor) => {
                if !self.move_tensor(tensor, ticket) {
                    return Err(self.unsupported(op));
                }
            }
            Action::WriteBack => visibility.write_back(ticket),
            Action::Invalidate(scope) => visibility.invalidate(*scope),
            Action::WriteBackAndInvalidate => {
                visibility.write_back(ticket);
                visibility.invalidate(Scope::Device);
            }
            Action::Wait(wait) => {
                pending.wait(*wait);
                visibility.settle(pending);
            }
            Action::Branch { tested: None, .. } => self.wave.pc = op.target,
            Action::Branch { tested: Some((register, zero)), .. } => {
                let tested = if *register == SCC {
                    registers.scalar(SCC, 32)
                } else {
                    registers.lane_mask(*register)
                };
                let known =
                    if tested.zeroness_is_known() { Bits::known(tested.value) } else { tested };
                if (self.branch_on(known, "the branch") == 0) == *zero {
                    self.wave.pc = op.target;
                }
            }
            Action::Call { link, .. } => {
                registers.set_scalar(*link, 64, self.run.address_after(op));
                self.wave.pc = op.target;
            }
            Action::SetSkip { from, bit } => {
                let (from, bit) = (from.read(registers, 0), bit.read(registers, 0));
                let bit = self.branch_on(bit, "VSKIP") % 32;
                let skip = self.branch_on(from.map(|bits| bits >> bit & 1), "VSKIP");
                insert(&mut self.wave.registers, MODE, VSKIP, 1, Bits::known(skip));
            }
            Action::GetPc { to } => registers.set_scalar(*to, 64, self.run.address_after(op)),
            Action::Jump { to, relative, link } => {
                let (to, next) = (to.read(registers, 0), self.run.address_after(op));
                link.iter().for_each(|&link| registers.set_scalar(link, 64, next));
                let from = if *relative { next.value } else { 0 };
                let address = self.branch_on(to, "the jump").wrapping_add(from);
                self.jump(address);
            }
            Action::Barrier { signals, waits, tells_first } => {
                if *signals {
                    let first = self.signal();
                    if *tells_first {
                        self.wave.registers.set_word(SCC, first.into());
                    }
                }
                if *waits {
                    self.wave.pause = Pause::AtBarrier;
                }
            }
            Action::GetMode { to, shift, bits } => {
                registers.set_word(*to, registers.word(MODE) >> shift & low_bits(*bits) as u32);
            }
            Action::SetMode { from, shift, bits } => {
                insert(registers, MODE, *shift, *bits, from.read(registers, 0))
            }
            Action::ReadClock { to, bits } => registers.set_scalar(*to, *bits, Bits::known(*steps)),
            Action::End => {
                pending.drain();
                visibility.settle(pending);
                self.signal();
                self.wave.pause = Pause::Ended;
            }
            Action::Trap => self.halt(FindingKind::Trap, &|| "the kernel traps".to_owned()),
            Action::PastEnd => self.halt(FindingKind::OutOfBounds, &|| {
                "the wave runs past the end of the code; end it with `s_endpgm`".to_owned()
            }),
            Action::Unsupported => return Err(self.unsupported(op)),
        }
        Ok(())
    }

    #[cold]
    fn unsupported(&self, op: &Op) -> SimError {
        let kernel = self.run.kernel;
        let site = Box::new(kernel.site(op.index as usize));
        SimError::Unsupported { site, processor: kernel.processor() }
    }

    fn jump(&mut self, address: u64) {
        match self.run.kernel.landing(address.wrapping_sub(self.run.image_address)) {
            Some(op) => self.wave.pc = op,
            None => self.halt(FindingKind::OutOfBounds, &|| {
                format!("the wave jumps to {address:#x}, where no instruction starts")
            }),
        }
    }

    fn run_indexed(&mut self, arithmetic: &Arithmetic, scalar: bool, operands: u32, index: Bits) {
        let index = self.branch_on(index, "the register index") as usize;
        let declared =
            self.run.kernel.description.descriptor.get(DescriptorField::NextFreeVgpr) as usize;
        let limit = if scalar { TTMP } else { declared.min(self.wave.registers.vectors()) };
        match arithmetic.indexed(scalar, operands, index.min(SCALARS * 4), limit) {
            Some(moved) if scalar => moved.run_scalar(&mut self.wave.registers),
            Some(moved) => moved.run_vector(&mut self.wave.registers, &mut self.group.results),
            None => self.report(FindingKind::UndeclaredRegister, None, &|| {
                format!(
                    "index {index} reaches beyond the registers that the kernel descriptor declares"
                )
            }),
        }
    }

    /// Signals the workgroup's barrier, and says whether no other wave has yet.
    fn signal(&mut self) -> bool {
        self.wave.barriers_signalled += 1;
        let barrier = self.wave.barriers_signalled;
        if let Some(history) = &mut self.group.lds_history {
            history.publish(self.wave.index, barrier, &self.wave.pending);
            self.wave.visibility.share(&mut self.group.knowledge[barrier as usize % 2]);
        }
        let first = self.group.latest_signal < barrier;
        self.group.latest_signal = self.group.latest_signal.max(barrier);
        first
    }

    /// Notes that a coherent read gave data with this digest, and pauses a wave that is spinning.
    pub(crate) fn poll(&mut self, digest: u64) {
        let Wave { polls, registers, pause, .. } = &mut *self.wave;
        let last = polls.get(&self.op).filter(|(last, _)| *last == digest).map(|(_, state)| *state);
        let state = last.map(|_| registers.fingerprint());
        polls.insert(self.op, (digest, state));
        if let Some(last) = last {
            *pause = if last == state { Pause::Stuck } else { Pause::Polling };
        }
    }

    /// The value of something that steers the wave, which must be defined.
    #[inline]
    pub(crate) fn branch_on(&mut self, bits: Bits, what: &str) -> u64 {
        if bits.undefined != 0 {
            self.report(FindingKind::Uninitialised, None, &|| {
                format!("{what} depends on an uninitialised value")
            });
        }
        bits.value
    }

    /// Reports a fault that ends the launch.
    pub(crate) fn halt(&mut self, kind: FindingKind, message: &dyn Fn() -> String) {
        self.wave.pause = Pause::Ended;
        self.report(kind, None, message);
        self.run.stop();
    }

    /// Reports a fault of the current instruction, in which op `other` may have a part.
    #[cold]
    pub(crate) fn report(
        &mut self,
        kind: FindingKind,
        other: Option<u32>,
        message: &dyn Fn() -> String,
    ) {
        self.report_under(kind, None, other, message);
    }

    /// As [`Self::report`], under a `rule` of the hazard table instead of the kind's own.
    #[cold]
    fn report_under(
        &mut self,
        kind: FindingKind,
        rule: Option<Rule>,
        other: Option<u32>,
        message: &dyn Fn() -> String,
    ) {
        let kernel = self.run.kernel;
        let index = |op: u32| kernel.ops[op as usize].index as usize;
        if (self.run.launch.checks || self.wave.pause == Pause::Ended)
            && self.group.reported.insert((kind, self.op, other))
        {
            let (kind, message, other) = match self.group.raced {
                Some([read, write]) if kind == FindingKind::Uninitialised => {
                    let (effect, read) = (message(), kernel.site(index(read)));
                    let cause = "races with a store by another wave";
                    let mend = self.wave.visibility.sharing().mend();
                    (
                        FindingKind::GlobalRace,
                        format!("{effect}: {read} {cause}; {mend}"),
                        Some(write),
                    )
                }
                _ => (kind, message(), other),
            };
            self.run.record(Finding {
                kind,
                rule: rule.map_or_else(|| kind.name().to_owned(), Rule::id),
                grade: rule.map_or(kind.grade(), Rule::grade),
                ends_run: self.wave.pause == Pause::Ended,
                message,
                at: kernel.site(index(self.op)),
                other: other.map(|other| kernel.site(index(other))),
                workgroup: self.group.id,
                wave: self.wave.index as u32,
            });
        }
    }
}

/// Replaces `bits` bits of a scalar register, from bit `shift`.
fn insert(registers: &mut Registers, index: usize, shift: u32, bits: u32, new: Bits) {
    let mask = low_bits(bits) << shift;
    let (old, new) =
        (registers.scalar(index, 32).map(|old| old & !mask), new.map(|new| new << shift & mask));
    registers.set_scalar(
        index,
        32,
        Bits { value: old.value | new.value, undefined: old.undefined | new.undefined },
    );
}
