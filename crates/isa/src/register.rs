//! Physical and virtual registers.

use std::{fmt, ops::Range};

use gpu_arch::RegisterFile;

/// The address space that a physical register lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RegisterKind {
    /// An SGPR.
    Scalar,
    /// A VGPR.
    Vector,
    /// An AGPR.
    Accumulator,
    /// A trap temporary, `ttmp0` to `ttmp15`.
    Trap,
    /// One of the named constants of [`Register`], such as [`Register::VCC`].
    Special,
}

impl From<RegisterFile> for RegisterKind {
    fn from(file: RegisterFile) -> Self {
        match file {
            RegisterFile::Scalar => Self::Scalar,
            RegisterFile::Vector => Self::Vector,
            RegisterFile::Accumulator => Self::Accumulator,
        }
    }
}

/// A run of adjacent physical registers, in one word.
///
/// A special register's index is its gfx9 source operand code (gfx12 swaps `m0` and `null`), so
/// `vcc_lo` overlaps `vcc` as `s0` overlaps `s[0:1]`. Every special index is below 256.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register {
    kind: RegisterKind,
    base: u16,
    count: u8,
}

macro_rules! special_registers {
    ($($constant:ident $name:literal $base:literal $count:literal;)*) => {
        impl Register {
            $(
                #[doc = concat!("`", $name, "`.")]
                pub const $constant: Self = Self::new(RegisterKind::Special, $base, $count);
            )*

            pub(crate) const SPECIAL: &'static [(&'static str, Self)] =
                &[$(($name, Self::$constant)),*];
        }
    };
}

special_registers! {
    VCC "vcc" 106 2;
    VCC_LO "vcc_lo" 106 1;
    VCC_HI "vcc_hi" 107 1;
    M0 "m0" 124 1;
    NULL "null" 125 1;
    EXEC "exec" 126 2;
    EXEC_LO "exec_lo" 126 1;
    EXEC_HI "exec_hi" 127 1;
    FLAT_SCRATCH "flat_scratch" 102 2;
    FLAT_SCRATCH_LO "flat_scratch_lo" 102 1;
    FLAT_SCRATCH_HI "flat_scratch_hi" 103 1;
    XNACK_MASK "xnack_mask" 104 2;
    XNACK_MASK_LO "xnack_mask_lo" 104 1;
    XNACK_MASK_HI "xnack_mask_hi" 105 1;
    FLAT_SCRATCH_BASE_LO "src_flat_scratch_base_lo" 230 1;
    FLAT_SCRATCH_BASE_HI "src_flat_scratch_base_hi" 231 1;
    SHARED_BASE "src_shared_base" 235 1;
    SHARED_LIMIT "src_shared_limit" 236 1;
    PRIVATE_BASE "src_private_base" 237 1;
    PRIVATE_LIMIT "src_private_limit" 238 1;
    POPS_EXITING_WAVE_ID "src_pops_exiting_wave_id" 239 1;
    VCCZ "src_vccz" 251 1;
    EXECZ "src_execz" 252 1;
    SCC "src_scc" 253 1;
    LDS_DIRECT "src_lds_direct" 254 1;
    MODE "mode" 255 1;
}

impl Register {
    /// `count` registers from `base`. Indices saturate, far past any target's limits.
    #[inline]
    pub const fn new(kind: RegisterKind, base: u32, count: u32) -> Self {
        let base = if base > u16::MAX as u32 { u16::MAX } else { base as u16 };
        let count = if count > u8::MAX as u32 { u8::MAX } else { count as u8 };
        Self { kind, base, count }
    }

    /// `count` SGPRs from `base`.
    pub const fn sgpr(base: u32, count: u32) -> Self {
        Self::new(RegisterKind::Scalar, base, count)
    }

    /// `count` VGPRs from `base`.
    pub const fn vgpr(base: u32, count: u32) -> Self {
        Self::new(RegisterKind::Vector, base, count)
    }

    /// `count` AGPRs from `base`.
    pub const fn agpr(base: u32, count: u32) -> Self {
        Self::new(RegisterKind::Accumulator, base, count)
    }

    /// `count` trap temporaries from `base`.
    pub const fn ttmp(base: u32, count: u32) -> Self {
        Self::new(RegisterKind::Trap, base, count)
    }

    /// As much of VCC as a wave of this size uses.
    pub const fn vcc(wave_size: u32) -> Self {
        if wave_size == 32 { Self::VCC_LO } else { Self::VCC }
    }

    /// As much of EXEC as a wave of this size uses.
    pub const fn exec(wave_size: u32) -> Self {
        if wave_size == 32 { Self::EXEC_LO } else { Self::EXEC }
    }

    /// Its address space.
    pub const fn kind(self) -> RegisterKind {
        self.kind
    }

    /// The file it is allocated from, unless it is a trap or special register.
    pub const fn file(self) -> Option<RegisterFile> {
        match self.kind {
            RegisterKind::Scalar => Some(RegisterFile::Scalar),
            RegisterKind::Vector => Some(RegisterFile::Vector),
            RegisterKind::Accumulator => Some(RegisterFile::Accumulator),
            RegisterKind::Trap | RegisterKind::Special => None,
        }
    }

    /// The first index.
    pub const fn base(self) -> u32 {
        self.base as u32
    }

    /// The number of 32-bit registers.
    pub const fn count(self) -> u32 {
        self.count as u32
    }

    /// The indices covered.
    pub const fn indices(self) -> Range<u32> {
        self.base()..self.base() + self.count()
    }

    /// `count` of its registers, from the one at `offset`.
    #[inline]
    pub const fn part(self, offset: u32, count: u32) -> Self {
        Self::new(self.kind, self.base() + offset, count)
    }

    /// Whether it holds one value per lane: a VGPR or an AGPR.
    pub const fn is_vector(self) -> bool {
        matches!(self.kind, RegisterKind::Vector | RegisterKind::Accumulator)
    }

    /// Whether it can never be a destination operand.
    pub const fn is_read_only(self) -> bool {
        matches!(self.kind, RegisterKind::Special) && self.base > Self::EXEC_HI.base
    }

    /// Whether the two share a register. `null` overlaps nothing.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.kind == other.kind && intersect(self.indices(), other.indices()) && self != Self::NULL
    }
}

pub(crate) fn intersect<T: PartialOrd>(a: Range<T>, b: Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.kind {
            RegisterKind::Scalar => "s",
            RegisterKind::Vector => "v",
            RegisterKind::Accumulator => "a",
            RegisterKind::Trap => "ttmp",
            RegisterKind::Special => match Self::SPECIAL.iter().find(|(_, r)| r == self) {
                Some((name, _)) => return f.write_str(name),
                None => "special",
            },
        };
        match self.count {
            0 | 1 => write!(f, "{prefix}{}", self.base),
            _ => write!(f, "{prefix}[{}:{}]", self.base, self.indices().end - 1),
        }
    }
}

impl fmt::Debug for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A run of registers within a value that has no physical place yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VirtualRegister {
    id: u32,
    file: RegisterFile,
    offset: u16,
    count: u8,
}

impl VirtualRegister {
    /// The first `count` registers (at most 255) of value `id`.
    #[inline]
    pub const fn new(id: u32, file: RegisterFile, count: u32) -> Self {
        Self { id, file, offset: 0, count: 0 }.part(0, count)
    }

    /// The value it is part of.
    pub const fn id(self) -> u32 {
        self.id
    }

    /// The file that the value will lie in.
    pub const fn file(self) -> RegisterFile {
        self.file
    }

    /// Its first register within the value.
    pub const fn offset(self) -> u32 {
        self.offset as u32
    }

    /// The number of 32-bit registers.
    pub const fn count(self) -> u32 {
        self.count as u32
    }

    /// The value's registers that it covers.
    pub const fn indices(self) -> Range<u32> {
        self.offset()..self.offset() + self.count()
    }

    /// `count` of its registers, from the one at `offset`.
    #[inline]
    pub const fn part(self, offset: u32, count: u32) -> Self {
        let run = Register::vgpr(self.offset() + offset, count);
        Self { offset: run.base, count: run.count, ..self }
    }

    /// Its registers once the whole value starts at index `base`.
    #[inline]
    pub fn placed_at(self, base: u32) -> Register {
        Register::new(self.file.into(), base + self.offset(), self.count())
    }

    /// Whether the two share a register.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.id == other.id && intersect(self.indices(), other.indices())
    }
}

impl fmt::Display for VirtualRegister {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = ["s", "v", "a"][self.file as usize];
        write!(f, "%{prefix}{}[{}", self.id, self.offset)?;
        if self.count > 1 {
            write!(f, ":{}", self.indices().end - 1)?;
        }
        f.write_str("]")
    }
}

impl fmt::Debug for VirtualRegister {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
