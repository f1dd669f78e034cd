//! The faults that a run brings to light.

use std::fmt;

use gpu_arch::Grade;
use serde::{Serialize, Serializer};

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A register was read or written while a load into it was pending.
    PendingRegister,
    /// A wave touched LDS that one of its own transfers might still read or write.
    PendingLds,
    /// Two instructions were too few wait states apart.
    WaitStates,
    /// Two waves touched the same LDS, one to write, without a wait and a barrier between.
    LdsRace,
    /// Two workgroups touched the same memory, one to write, without release and acquire between;
    /// or two waves of one workgroup did, without a barrier and the waits that it needs.
    GlobalRace,
    /// An uninitialised value reached an output, an address or a branch.
    Uninitialised,
    /// An access was outside its buffer, the LDS, scratch memory or the code, or wrote an input.
    OutOfBounds,
    /// A load reached beyond the workgroup's LDS, which gives zero. A warning.
    ReadBeyondLds,
    /// A VGPR lies past `accum_offset` in a kernel that uses AGPRs, and so is one of them. A warning.
    AliasedRegister,
    /// An atomic or a transposing read had an address that is no multiple of its size.
    Misaligned,
    /// An instruction that needs every lane ran with some of them off.
    PartialExec,
    /// An instruction named a register that the descriptor does not declare.
    UndeclaredRegister,
    /// Waves wait for something that cannot happen.
    Deadlock,
    /// A wave executed as many instructions as the launch allows.
    StepLimit,
    /// A wave executed `s_trap`, as a failed assertion does.
    Trap,
}

impl FindingKind {
    /// Every kind.
    pub const ALL: &'static [Self] = &[
        Self::PendingRegister,
        Self::PendingLds,
        Self::WaitStates,
        Self::LdsRace,
        Self::GlobalRace,
        Self::Uninitialised,
        Self::OutOfBounds,
        Self::ReadBeyondLds,
        Self::AliasedRegister,
        Self::Misaligned,
        Self::PartialExec,
        Self::UndeclaredRegister,
        Self::Deadlock,
        Self::StepLimit,
        Self::Trap,
    ];

    /// The name of its rule.
    pub const fn name(self) -> &'static str {
        match self {
            Self::PendingRegister => "pending-register",
            Self::PendingLds => "pending-lds",
            Self::WaitStates => "wait-states",
            Self::LdsRace => "lds-race",
            Self::GlobalRace => "global-race",
            Self::Uninitialised => "uninitialised",
            Self::OutOfBounds => "out-of-bounds",
            Self::ReadBeyondLds => "read-beyond-lds",
            Self::AliasedRegister => "aliased-register",
            Self::Misaligned => "misaligned",
            Self::PartialExec => "partial-exec",
            Self::UndeclaredRegister => "undeclared-register",
            Self::Deadlock => "deadlock",
            Self::StepLimit => "step-limit",
            Self::Trap => "trap",
        }
    }

    pub(crate) const fn grade(self) -> Grade {
        match self {
            Self::ReadBeyondLds | Self::AliasedRegister => Grade::Warning,
            _ => Grade::Error,
        }
    }
}

fn serialize_grade<S: Serializer>(grade: &Grade, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(if *grade == Grade::Error { "error" } else { "warning" })
}

/// One instruction of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Site {
    /// Its position in [`Kernel::program`](crate::Kernel::program).
    pub index: usize,
    /// Its line, if the program was parsed. For a macro, that of the call.
    pub line: Option<u32>,
    /// Where it is, in words: `line 12 (expanded from line 3)`, or `instruction 40`.
    pub location: String,
    /// Its assembly.
    pub text: String,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: `{}`", self.location, self.text)
    }
}

/// One fault, reported once however many waves run into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What went wrong.
    pub kind: FindingKind,
    /// The name of the rule that is broken: its kind's, or for wait states the hazard's.
    pub rule: String,
    /// How much it matters.
    #[serde(rename = "severity", serialize_with = "serialize_grade")]
    pub grade: Grade,
    /// The particulars, and the mend.
    pub message: String,
    /// The instruction at which it showed.
    pub at: Site,
    /// The earlier instruction involved.
    pub other: Option<Site>,
    /// The run could not go on after it.
    #[serde(skip)]
    pub ends_run: bool,
    /// A workgroup in which it showed.
    pub workgroup: [u32; 3],
    /// The wave within that workgroup.
    pub wave: u32,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, at, wave, workgroup: [x, y, z], .. } = self;
        write!(f, "{message}\n  at {at} (wave {wave} of workgroup {x},{y},{z})")?;
        self.other.iter().try_for_each(|other| write!(f, "\n  after {other}"))
    }
}

/// The outcome of a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The faults found, in program order. Warnings are among them.
    pub findings: Vec<Finding>,
    /// Instructions executed, by all waves together.
    pub instructions: u64,
    /// For each instruction of [`Kernel::program`](crate::Kernel::program), whether a wave executed it.
    #[serde(skip)]
    pub reached: Vec<bool>,
}
