//! What `check` reports, and its wording.

use std::fmt;

use gpu_arch::{Counter, Filler, Generation, Hazard, Processor};
use isa::{Instruction, Labels, Program, WaitCount};

use crate::flow::{Awaited, Cause, Lack, Pause};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The kernel can compute a wrong result.
    Error,
    /// Only running the kernel can tell.
    Note,
    /// The kernel waits longer than it must.
    Hint,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Note => "note",
            Self::Hint => "hint",
        })
    }
}

/// What was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// A wait is absent or too loose.
    MissingWait {
        /// The counter to wait on.
        counter: Counter,
        /// The loosest count that will do.
        count: u32,
    },
    /// Two instructions are too close together.
    MissingNops {
        /// The wait states to add.
        missing: u32,
        /// The name of the [`Hazard`], or of the rule.
        rule: &'static str,
    },
    /// The answer depends on addresses or on the path taken.
    Undecided,
    /// A wait could be looser, or go.
    NeedlessWait,
    /// Fewer nops would do.
    NeedlessNops,
}

impl FindingKind {
    /// A stable name, such as `missing-wait`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::MissingWait { .. } => "missing-wait",
            Self::MissingNops { .. } => "missing-nops",
            Self::Undecided => "undecided",
            Self::NeedlessWait => "needless-wait",
            Self::NeedlessNops => "needless-nops",
        }
    }
}

/// One thing wrong, undecided or needless.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub kind: FindingKind,
    /// The index of the instruction concerned.
    pub instruction: usize,
    /// The index of the earlier instruction involved.
    pub other: Option<usize>,
    /// What is the matter.
    pub message: String,
    /// What to do about it.
    pub help: String,
}

const CLAUSE_RULE: &str = "a replayed run of memory instructions changes its own inputs";

/// The assembly for a pause, one instruction each.
pub(crate) fn assembly(pause: &Pause, processor: Processor) -> Vec<String> {
    let carrier = Instruction::wait(pause.wait).with_nops(pause.nops.into());
    let labels = Labels::default();
    let text = |instruction: Instruction| instruction.display(&labels).to_string();
    carrier.attached_instructions(processor).map(text).collect()
}

/// `s_nop 3` or `4 × v_nop`, in backquotes.
fn quoted(pause: &Pause, processor: Processor) -> String {
    match assembly(pause, processor).as_slice() {
        [first, _, ..] if processor.generation() != Generation::Gfx9 && pause.wait.is_empty() => {
            format!("{} × `{first}`", pause.nops)
        }
        lines => format!("`{}`", lines.join("` and `")),
    }
}

fn plural(count: u8, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Finding {
    /// How much it matters.
    pub const fn severity(&self) -> Severity {
        match self.kind {
            FindingKind::MissingWait { .. } | FindingKind::MissingNops { .. } => Severity::Error,
            FindingKind::Undecided => Severity::Note,
            FindingKind::NeedlessWait | FindingKind::NeedlessNops => Severity::Hint,
        }
    }

    pub(super) fn of_cause(program: &Program, instruction: usize, cause: &Cause) -> Self {
        let (processor, other) = (program.processor(), cause.origin as usize);
        let earlier = program.instructions[other].opcode().map_or("", |opcode| opcode.mnemonic());
        let register = cause.span.and_then(|span| span.register());
        let mut cure = Pause::default();
        cure.cure(cause);
        let mut help = format!("insert {} before it", quoted(&cure, processor));
        let nops = |missing: u8, rule| FindingKind::MissingNops { missing: missing.into(), rule };
        let (kind, message) = match cause.lack {
            Lack::Wait { counter, count, awaited } => {
                let message = match (awaited, register) {
                    (Awaited::Result, Some(register)) => {
                        format!("{register} is used while `{earlier}` may still be writing it")
                    }
                    (Awaited::Sources, Some(register)) => {
                        format!("{register} is overwritten while `{earlier}` may still read it")
                    }
                    _ => format!("`{earlier}` may still be in flight"),
                };
                (FindingKind::MissingWait { counter, count: count.into() }, message)
            }
            Lack::States { hazard, needed, missing } => {
                let subject = register.map(|register| format!(" ({register})")).unwrap_or_default();
                let unit = if hazard.filler == Filler::AnyInstruction {
                    "wait state"
                } else {
                    "VALU instruction"
                };
                let message = format!(
                    "{}{subject}: needs {} after `{earlier}`, and has {}",
                    hazard.name,
                    plural(needed, unit),
                    needed - missing
                );
                (nops(missing, hazard.name), message)
            }
            Lack::IdleValu(&Hazard { name, .. }) => {
                help = "insert `v_cmp_eq_u32 null, 0, 0`; `v_nop` does not count".into();
                (nops(1, name), format!("{name}: needs a VALU instruction after `{earlier}`"))
            }
            Lack::ClauseBreak => (nops(1, CLAUSE_RULE), format!("with XNACK, {CLAUSE_RULE}")),
            Lack::IdleAlu => {
                let kind = FindingKind::MissingWait { counter: Counter::VaVdst, count: 0 };
                let message = "this status register is read while arithmetic may be running".into();
                return Self { kind, instruction, other: None, message, help };
            }
            Lack::Undecided { counter, count } => {
                let wait = Pause { wait: WaitCount::of(counter, count.into()), ..Pause::default() };
                help = format!(
                    "if their LDS addresses can meet, insert {}; `wavesmith run` can tell",
                    quoted(&wait, processor)
                );
                (FindingKind::Undecided, format!("undecided: `{earlier}` may still be using LDS"))
            }
        };
        Self { kind, instruction, other: Some(other), message, help }
    }

    /// A hint that `enough` would do in place of the pause `written`.
    pub(super) fn needless(
        processor: Processor,
        instruction: usize,
        written: &Pause,
        enough: &Pause,
    ) -> Self {
        let (kind, what) = match written.wait == enough.wait {
            true => (FindingKind::NeedlessNops, "nop"),
            false => (FindingKind::NeedlessWait, "wait"),
        };
        let (message, help) = if enough.is_empty() {
            (format!("this {what} is not needed"), "remove it".to_owned())
        } else {
            let help = format!("{} is enough", quoted(enough, processor));
            (format!("this {what} is longer than needed"), help)
        };
        Self { kind, instruction, other: None, message, help }
    }

    pub(super) fn ambiguous_banks(instruction: usize) -> Self {
        Self::undecided(
            instruction,
            "the paths to here set different VGPR banks, so bank 0 is assumed",
            "put an `s_set_vgpr_msb` after the label",
        )
    }

    pub(super) fn indirect_jump(instruction: usize) -> Self {
        Self::undecided(
            instruction,
            "this jump's target is in registers, so it is not followed",
            "`wavesmith run` checks the path that is taken",
        )
    }

    fn undecided(instruction: usize, message: &str, help: &str) -> Self {
        let (message, help) = (format!("undecided: {message}"), help.to_owned());
        Self { kind: FindingKind::Undecided, instruction, other: None, message, help }
    }
}
