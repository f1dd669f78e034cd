//! What observers predict about an instruction.

use std::{borrow::Cow, fmt};

use gpu_arch::{Counter, RegisterFile};

use crate::{WaitCount, wait::COUNTERS};

/// The kinds of instruction that may or may not issue beside a matrix instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CoexecCategory {
    /// A label, comment or the like.
    NotAnInstruction,
    /// Scalar ALU, memory and control, waits included.
    Scalar,
    /// A scaled matrix instruction.
    XdlScale,
    /// Any other matrix or dot instruction.
    Xdl,
    /// A transcendental.
    ValuTrans,
    /// Any other vector ALU instruction.
    Valu,
    /// Vector memory.
    Vmem,
    /// LDS.
    Lds,
}

/// The categories that may not issue in each of the next [`Self::HORIZON`] quad-cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DisallowedCoexec([u8; Self::HORIZON as usize]);

impl DisallowedCoexec {
    /// Cycles from this one on forbid nothing.
    pub const HORIZON: u32 = 32;

    /// Forbids `categories` at `cycle`.
    pub fn forbid(&mut self, cycle: u32, categories: &[CoexecCategory]) {
        if let Some(set) = self.0.get_mut(cycle as usize) {
            *set = categories.iter().fold(*set, |set, &category| set | 1 << category as u8);
        }
    }

    /// Whether `category` may not issue at `cycle`.
    #[inline]
    pub fn forbids(&self, cycle: u32, category: CoexecCategory) -> bool {
        self.0.get(cycle as usize).is_some_and(|set| set & 1 << category as u8 != 0)
    }

    /// Adds all that `other` forbids, `offset` cycles later.
    #[inline]
    pub fn combine(&mut self, other: &Self, offset: u32) {
        let start = offset.min(Self::HORIZON) as usize;
        for (set, more) in self.0[start..].iter_mut().zip(other.0) {
            *set |= more;
        }
    }

    /// Moves the present on by `cycles`.
    pub fn advance(&mut self, cycles: u32) {
        let passed = cycles.min(Self::HORIZON) as usize;
        self.0.copy_within(passed.., 0);
        self.0[Self::HORIZON as usize - passed..].fill(0);
    }

    /// Whether nothing is forbidden.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What an instruction would need and cost if it were scheduled now. Times are quad-cycles.
///
/// Arrays by register file are indexed with `file as usize`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InstructionStatus {
    /// Delay before it issues. Combines to the maximum.
    pub stall_cycles: u32,
    /// Issue time beyond one slot. Combines to the maximum.
    pub additional_cycles: u32,
    /// Wait states needed before it. Combines to the maximum.
    pub nops: u32,
    /// Matrix operands shared with the previous matrix instruction. Combines to the maximum.
    pub reused_operands: u32,
    /// The wait needed before it. Combines to the stricter.
    pub wait: WaitCount,
    wait_lengths: [u8; COUNTERS],
    /// Registers that it allocates. Combines to the maximum.
    pub allocated_registers: [u32; 3],
    /// Growth of the high-water mark. Combines to the maximum.
    pub high_water_delta: [u32; 3],
    /// Registers free after it, if known. Combines to the minimum.
    pub remaining_registers: [Option<u32>; 3],
    /// Files with no room for it. Combines to the union.
    pub out_of_registers: [bool; 3],
    /// Why it cannot be scheduled. Combines by appending.
    pub errors: Vec<Cow<'static, str>>,
    /// What may not issue in the cycles after it. Combines to the union.
    pub disallowed_coexec: DisallowedCoexec,
}

impl InstructionStatus {
    /// Only a stall.
    pub fn stall(cycles: u32) -> Self {
        Self { stall_cycles: cycles, ..Self::default() }
    }

    /// Only a wait.
    pub fn wait(wait: WaitCount) -> Self {
        Self { wait, ..Self::default() }
    }

    /// Only nops.
    pub fn nops(nops: u32) -> Self {
        Self { nops, ..Self::default() }
    }

    /// Only an error.
    pub fn error(message: impl Into<Cow<'static, str>>) -> Self {
        Self { errors: vec![message.into()], ..Self::default() }
    }

    /// The operations of `counter` in flight after it. Combines to the maximum.
    #[inline]
    pub fn wait_length(&self, counter: Counter) -> u8 {
        self.wait_lengths[counter as usize]
    }

    /// Raises [`Self::wait_length`] to at least `length`.
    #[inline]
    pub fn raise_wait_length(&mut self, counter: Counter, length: u8) {
        let known = &mut self.wait_lengths[counter as usize];
        *known = length.max(*known);
    }

    /// Whether some file has no room for it.
    #[inline]
    pub fn is_out_of_registers(&self) -> bool {
        self.out_of_registers != [false; 3]
    }

    /// Merges another observer's status, by each field's rule.
    pub fn combine(&mut self, other: &Self) {
        self.stall_cycles = self.stall_cycles.max(other.stall_cycles);
        self.additional_cycles = self.additional_cycles.max(other.additional_cycles);
        self.nops = self.nops.max(other.nops);
        self.reused_operands = self.reused_operands.max(other.reused_operands);
        self.wait.combine(other.wait);
        merge(&mut self.wait_lengths, other.wait_lengths, Ord::max);
        merge(&mut self.allocated_registers, other.allocated_registers, Ord::max);
        merge(&mut self.high_water_delta, other.high_water_delta, Ord::max);
        merge(&mut self.remaining_registers, other.remaining_registers, |a, b| {
            a.min(b).or(a).or(b)
        });
        merge(&mut self.out_of_registers, other.out_of_registers, Ord::max);
        self.errors.extend_from_slice(&other.errors);
        self.disallowed_coexec.combine(&other.disallowed_coexec, 0);
    }
}

fn merge<T: Copy, const N: usize>(into: &mut [T; N], other: [T; N], rule: impl Fn(T, T) -> T) {
    for (slot, value) in into.iter_mut().zip(other) {
        *slot = rule(*slot, value);
    }
}

/// Lists the fields that are not at their initial values.
impl fmt::Display for InstructionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stall {}", self.stall_cycles)?;
        let mut count = |name: fmt::Arguments, value: u32| match value {
            0 => Ok(()),
            _ => write!(f, ", {name} {value}"),
        };
        count(format_args!("additional"), self.additional_cycles)?;
        count(format_args!("nops"), self.nops)?;
        count(format_args!("reused"), self.reused_operands)?;
        for (counter, length) in Counter::ALL.iter().zip(self.wait_lengths) {
            count(format_args!("{counter:?} queue"), length.into())?;
        }
        for file in RegisterFile::ALL {
            count(format_args!("new {file}s"), self.allocated_registers[file as usize])?;
            count(format_args!("{file} mark up"), self.high_water_delta[file as usize])?;
            count(
                format_args!("free {file}s"),
                self.remaining_registers[file as usize].unwrap_or(0),
            )?;
        }
        for file in RegisterFile::ALL.into_iter().filter(|&f| self.out_of_registers[f as usize]) {
            write!(f, ", out of {file}s")?;
        }
        if !self.wait.is_empty() {
            write!(f, ", wait {:?}", self.wait)?;
        }
        self.errors.iter().try_for_each(|error| write!(f, ", error: {error}"))
    }
}
