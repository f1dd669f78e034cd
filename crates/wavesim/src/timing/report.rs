//! The timing model's answers.

use std::{fmt, ops::Index};

use serde::{Serialize, Serializer};

/// Why a wave could not issue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Another wave had the unit, or the instruction takes several turns.
    Issue,
    /// The matrix unit was busy. A loop at its limit stalls for no other reason.
    Matrix,
    /// The queue to the LDS was full.
    LdsQueue,
    /// An LDS write was sending its data.
    LdsWrite,
    /// A wait for LDS accesses or scalar loads.
    LdsWait,
    /// The queue to the L1 was full.
    MemoryQueue,
    /// A wait for loads or stores.
    MemoryWait,
    /// Other waves had not reached the barrier.
    Barrier,
    /// A branch was taken.
    Branch,
    /// `s_nop` or `s_sleep`, beyond its first turn.
    Nop,
}

impl Cause {
    /// Every cause.
    pub const ALL: &'static [Self] = &[
        Self::Issue,
        Self::Matrix,
        Self::LdsQueue,
        Self::LdsWrite,
        Self::LdsWait,
        Self::MemoryQueue,
        Self::MemoryWait,
        Self::Barrier,
        Self::Branch,
        Self::Nop,
    ];

    /// Its key in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Issue => "issue",
            Self::Matrix => "matrix",
            Self::LdsQueue => "lds_queue",
            Self::LdsWrite => "lds_write",
            Self::LdsWait => "lds_wait",
            Self::MemoryQueue => "memory_queue",
            Self::MemoryWait => "memory_wait",
            Self::Barrier => "barrier",
            Self::Branch => "branch",
            Self::Nop => "nop",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Stall cycles by [`Cause`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stalls(pub(super) [f64; Cause::ALL.len()]);

impl Stalls {
    /// Cycles for all causes together.
    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// The causes that occurred, longest first.
    pub fn ranked(&self) -> Vec<(Cause, f64)> {
        let mut ranked: Vec<_> = Cause::ALL.iter().copied().zip(self.0).collect();
        ranked.retain(|&(_, cycles)| cycles > 0.0);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

impl Index<Cause> for Stalls {
    type Output = f64;

    fn index(&self, cause: Cause) -> &f64 {
        &self.0[cause as usize]
    }
}

impl Serialize for Stalls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.ranked().iter().map(|&(cause, cycles)| (cause.name(), cycles)))
    }
}

/// What one instruction cost, as a mean per wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct InstructionTime {
    /// Its position in [`isa::Program::expanded`].
    pub index: usize,
    /// Its line, if the program was read from text.
    pub line: Option<u32>,
    /// How often it ran.
    pub executions: f64,
    /// Cycles that its wave spent on it beyond one turn.
    pub stalls: Stalls,
    /// Cycles that it lost to LDS bank conflicts.
    pub conflict_cycles: f64,
    /// Cycles for which the matrix unit stood still while its wave was at it.
    pub matrix_idle: f64,
    /// The banks that an LDS read or write used when it first ran. Only [`crate::Launch::time`] gives
    /// them, in the profile of the whole run.
    #[serde(skip)]
    pub banks: Option<ldsmodel::Explanation>,
}

/// Where the time went, as a mean per wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The stalls of all instructions.
    pub stalls: Stalls,
    /// The bank conflict cycles of all instructions.
    pub conflict_cycles: f64,
    /// Each instruction that ran, in program order.
    pub instructions: Vec<InstructionTime>,
}

/// A part of the compute unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// A SIMD's matrix unit.
    Matrix,
    /// A SIMD's vector arithmetic.
    Vector,
    /// Scalar arithmetic, scalar loads and branches.
    Scalar,
    /// The LDS.
    Lds,
    /// The L1.
    Memory,
    /// No unit: the wave is at a wait, a barrier or a nop.
    Wait,
}

/// A unit's work on one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Span {
    /// The unit.
    pub unit: Unit,
    /// The wave, counted over all resident workgroups.
    pub wave: u32,
    /// The instruction's position in [`isa::Program::expanded`].
    pub index: usize,
    /// The first cycle, counted from the start of the iteration.
    pub start: u32,
    /// The cycle after the last.
    pub end: u32,
}

/// The steady state of the loop that does the most matrix work, or else the most work.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MainLoop {
    /// Its matrix FLOPs over what the peak rate for their type allows in the same cycles: 0 to 1.
    pub mfma_busy: f64,
    /// Cycles in which every resident wave gets through one iteration.
    pub cycles_per_iteration: f64,
    /// Iterations that ran in a row.
    pub iterations: u32,
    /// The position of its first instruction in [`isa::Program::expanded`].
    pub first: usize,
    /// The position of the branch that closes it.
    pub last: usize,
    /// Figures per wave and iteration.
    #[serde(flatten)]
    pub profile: Profile,
    /// One iteration of the waves on the first SIMD.
    #[serde(skip)]
    pub timeline: Vec<Span>,
}

/// How long one compute unit takes over its resident workgroups. Every figure is simulated.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// Shader cycles from the first instruction until the last wave and its stores have finished.
    pub cycles: u64,
    /// Cycles of matrix work on the busiest SIMD. No schedule could take fewer.
    pub matrix_floor: u64,
    /// Workgroups that ran together.
    pub workgroups: u32,
    /// Their waves.
    pub waves: u32,
    /// Whether the model was compared with kernels measured on this processor.
    pub calibrated: bool,
    /// `None` if no loop ran twice.
    pub main_loop: Option<MainLoop>,
    /// Figures per wave, over the whole run.
    #[serde(flatten)]
    pub profile: Profile,
    /// The whole launch, unless only a [`Recording`](super::Recording) was timed.
    pub launch: Option<super::LaunchTime>,
}

impl Timing {
    /// The cycles of the same kernel if its main loop ran `iterations` times.
    pub fn extrapolate(&self, iterations: f64) -> f64 {
        let more =
            |main: &MainLoop| (iterations - f64::from(main.iterations)) * main.cycles_per_iteration;
        self.cycles as f64 + self.main_loop.as_ref().map_or(0.0, more)
    }
}
