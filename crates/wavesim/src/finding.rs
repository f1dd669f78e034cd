//! The faults that a run brings to light.

use std::fmt;

use serde::Serialize;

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
    /// The particulars, and the mend.
    pub message: String,
    /// The instruction at which it showed.
    pub at: Site,
    /// The earlier instruction involved.
    pub other: Option<Site>,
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
    /// The faults found, in program order. A run stops once it has [`Self::MAX_FINDINGS`].
    pub findings: Vec<Finding>,
    /// Instructions executed, by all waves together.
    pub instructions: u64,
}

impl Report {
    /// The most findings that one run reports.
    pub const MAX_FINDINGS: usize = 50;
}
