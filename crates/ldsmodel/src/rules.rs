//! Which lanes are served together, over how many banks, and how that is known.

use std::fmt;

use crate::{Direction, Error, Lds, Op, target::Design};

/// How well a rule is known, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Evidence {
    /// Carried over from a similar operation or GPU.
    Assumed,
    /// Stated by AMD or in a compiler's source, without figures.
    Documented,
    /// Published measurements of real GPUs show it.
    Measured,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Assumed => "assumed",
            Self::Documented => "documented",
            Self::Measured => "measured",
        })
    }
}

/// The phases of 32 lanes, as lane masks. The upper half of a wave64 repeats them.
type Groups = &'static [u32];

const RUN_32: Groups = &[0xffff_ffff];
const RUNS_16: Groups = &[0x0000_ffff, 0xffff_0000];
const RUNS_8: Groups = &[0x0000_00ff, 0x0000_ff00, 0x00ff_0000, 0xff00_0000];
/// Lanes {0-3, 20-23}, {4-7, 16-19}, {8-11, 28-31}, {12-15, 24-27}.
const CROSSED_8: Groups = &[0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000];
/// Lanes {0-3, 12-15, 20-27}, {4-11, 16-19, 28-31}.
const CROSSED_16: Groups = &[0x0ff0_f00f, 0xf00f_0ff0];

const SHARK: &str = "nod-ai/amd-shark-ai, docs/empirical-lds";
const GUIDE: &str = "AMDGPU kernel optimization guide, nod-ai/amd-shark-ai";
const KITTENS: &str = "HazyResearch/HipKittens, phase experiments";
const GLUON: &str = "ROCm/gfx950-gluon-tutorials";
const PROFILER: &str = "rocprofiler-compute manual, LDS examples";
const TRITON: &str = "triton-lang/triton, pull 11365";
const HIPBLASLT: &str = "ROCm/hipBLASLt, pull 1180";
const DISPUTED: &str = "disputed: rocRoller has 32 banks, amd-shark-ai one phase over 64";
const LIKE_GFX942: &str = "as on gfx942";
const LIKE_B128: &str = "as the 128-bit access";
const FULL_BANKS: &str = "consecutive lanes that fill the banks";

/// How one GPU serves one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// Dword-wide banks. The bank of an address is `address / 4 % banks`.
    pub banks: u32,
    /// How well the rule is known.
    pub evidence: Evidence,
    /// Where it comes from.
    pub source: &'static str,
    groups: Groups,
    halves: u32,
}

impl Rule {
    /// The lanes of each phase, as a mask. Only lanes of one phase can collide.
    pub fn phases(self) -> impl Iterator<Item = u64> {
        (0..self.halves).flat_map(move |half| {
            self.groups.iter().map(move |&group| u64::from(group) << (32 * half))
        })
    }

    pub(crate) fn lanes_per_phase(self) -> usize {
        32 >> self.groups.len().trailing_zeros()
    }

    pub(crate) fn phase_count(self) -> u32 {
        self.halves * self.groups.len() as u32
    }

    /// The same rule, stretched to a case that `source` knows no better than `evidence`.
    fn at_best(self, evidence: Evidence, source: &'static str) -> Self {
        if evidence < self.evidence { Self { evidence, source, ..self } } else { self }
    }
}

/// The rule for a plain access of `dwords` per lane.
fn plain(
    design: Design,
    direction: Direction,
    dwords: u32,
) -> (Groups, u32, Evidence, &'static str) {
    use {Design::*, Direction::*, Evidence::*};
    match (design, direction, dwords) {
        (EarlyCdna, Read, 1) => (RUN_32, 32, Documented, PROFILER),
        (EarlyCdna, ..) => (plain(Cdna3, direction, dwords).0, 32, Assumed, LIKE_GFX942),

        (Cdna3 | Rdna3 | Rdna4, Read, 1) => (RUN_32, 32, Measured, SHARK),
        (Cdna3 | Rdna3 | Rdna4, Read, 2) => (RUNS_16, 32, Measured, SHARK),
        (Cdna3 | Rdna3, Read, 3) => (CROSSED_8, 32, Assumed, LIKE_B128),
        (Cdna3 | Rdna3, Read, _) => (CROSSED_8, 32, Measured, SHARK),
        (Cdna3, Write, 1) => (RUN_32, 32, Documented, HIPBLASLT),
        (Cdna3, Write, 4) => (RUNS_8, 32, Documented, GUIDE),

        (Cdna4, Read, 1) => (RUN_32, 32, Assumed, DISPUTED),
        (Cdna4, Read, 2) => (RUN_32, 64, Measured, KITTENS),
        (Cdna4, Read, 3) => (CROSSED_8, 32, Measured, KITTENS),
        (Cdna4, Read, _) => (CROSSED_16, 64, Measured, KITTENS),
        (Cdna4, Write, 2) => (RUNS_16, 32, Measured, KITTENS),

        (Rdna4, Read, 3) => (RUNS_8, 32, Documented, TRITON),
        (Rdna4, Read, _) => (RUNS_8, 32, Measured, SHARK),

        (Cdna5, Read, 1 | 2) => (RUN_32, 64, Documented, TRITON),
        (Cdna5, Read, _) => (RUNS_16, 64, Documented, TRITON),
        (Cdna5, Write, 1 | 2) => (RUN_32, 64, Assumed, FULL_BANKS),
        (Cdna5, Write, _) => (RUNS_16, 64, Assumed, FULL_BANKS),

        (_, Write, 1) => (RUN_32, 32, Assumed, FULL_BANKS),
        (_, Write, 2) => (RUNS_16, 32, Assumed, FULL_BANKS),
        (_, Write, _) => (RUNS_8, 32, Assumed, FULL_BANKS),
    }
}

impl Lds {
    /// The lane groups and banks with which this LDS serves `op`.
    pub fn rule(self, op: Op) -> Result<Rule, Error> {
        match (op.transposed_bits(), self.design(), op.bytes()) {
            (None, ..)
            | (Some(_), Design::Cdna4, 8 | 12)
            | (Some(4..=8), Design::Cdna5, _)
            | (Some(_), Design::Cdna5, 16) => Ok(self.nearest_rule(op)),
            _ => Err(Error::Unsupported { lds: self, op }),
        }
    }

    /// The rule for `op`, or for a plain read of its width if this GPU lacks it.
    pub(crate) fn nearest_rule(self, op: Op) -> Rule {
        use Evidence::{Assumed, Documented};
        let design = self.design();
        let (groups, banks, evidence, source) =
            plain(design, op.direction(), op.bytes().div_ceil(4));
        let rule = Rule { banks, evidence, source, groups, halves: self.wave_size() / 32 };
        let reads_b64 = op.direction() == Direction::Read && op.bytes() == 8;
        match (design, op.is_pair(), op.transposed_bits()) {
            (Design::Rdna3 | Design::Rdna4, ..) if rule.halves == 2 => {
                rule.at_best(Assumed, "the wave32 rule, for each half of the wave")
            }
            (Design::Cdna3, true, _) if reads_b64 => rule.at_best(Documented, GUIDE),
            (_, true, _) => rule.at_best(Assumed, "as two single accesses"),
            (Design::Cdna4, _, Some(_)) if reads_b64 => rule.at_best(Documented, GLUON),
            (_, _, Some(_)) => rule.at_best(Assumed, "as the plain read of the same width"),
            _ if op.bytes() < 4 => rule.at_best(Assumed, "as the 32-bit access"),
            _ => rule,
        }
    }

    /// The measured cycles of a misaligned `op`, and where they were published.
    pub(crate) fn misaligned_price(self, op: Op) -> Option<(u32, &'static str)> {
        let measured =
            self.design() == Design::Cdna4 && op.direction() == Direction::Read && op.bytes() == 16;
        measured.then_some((64, GLUON))
    }
}
