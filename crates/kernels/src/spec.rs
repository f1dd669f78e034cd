//! What the specs of all kernels have in common.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use codegen::graph::Graph;
use gpu_arch::Target;
use serde::{Deserialize, Serialize};

use crate::{
    AttentionProblem, AttentionSpec, Data, Error, GemmProblem, GemmSpec, RmsNormSpec, RowsProblem,
    SoftmaxSpec, Trial,
};

/// Any kernel of this crate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kernel", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Spec {
    /// A matrix product.
    Gemm(GemmSpec),
    /// Flash attention, forward.
    Attention(AttentionSpec),
    /// Softmax of each row.
    Softmax(SoftmaxSpec),
    /// RMS normalisation of each row.
    RmsNorm(RmsNormSpec),
}

/// The sizes of one launch of any kernel of this crate.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Problem {
    /// For a [`GemmSpec`].
    Gemm(GemmProblem),
    /// For an [`AttentionSpec`].
    Attention(AttentionProblem),
    /// For a [`SoftmaxSpec`] or an [`RmsNormSpec`].
    Rows(RowsProblem),
}

macro_rules! variants_from {
    ($whole:ident: $($variant:ident($part:ty)),*) => {$(
        impl From<$part> for $whole {
            fn from(part: $part) -> Self {
                Self::$variant(part)
            }
        }
    )*};
}

variants_from!(Spec: Gemm(GemmSpec), Attention(AttentionSpec), Softmax(SoftmaxSpec), RmsNorm(RmsNormSpec));
variants_from!(Problem: Gemm(GemmProblem), Attention(AttentionProblem), Rows(RowsProblem));

impl Problem {
    /// The data that bring out this kind of kernel's faults. The first is the most telling.
    pub fn data(&self) -> [Data; 2] {
        match self {
            Self::Gemm(_) => [Data::Integers, Data::Random],
            Self::Attention(_) | Self::Rows(_) => [Data::Random, Data::Extreme],
        }
    }

    /// This with gaps wherever a stride was left open.
    #[must_use]
    pub fn padded(self) -> Self {
        match self {
            Self::Gemm(problem) => problem.with_padded(true).into(),
            Self::Rows(problem) => problem.with_padded(true).into(),
            Self::Attention(_) => self,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gemm(problem) => problem.fmt(f),
            Self::Attention(problem) => problem.fmt(f),
            Self::Rows(problem) => problem.fmt(f),
        }
    }
}

impl Spec {
    /// Multiply-adds in `problem`, which measure what it costs to simulate.
    pub fn work(&self, problem: &Problem) -> u64 {
        let factors = match (self, problem) {
            (_, Problem::Gemm(p)) => vec![p.batch, p.m, p.n, p.k],
            (Self::Attention(spec), Problem::Attention(p)) => {
                vec![2, spec.head_dim, p.batch, p.heads, p.seq_q, p.seq_k]
            }
            (_, Problem::Rows(p)) => vec![p.rows, p.cols],
            _ => vec![0],
        };
        factors.into_iter().fold(1, |work, factor| work.saturating_mul(factor.into()))
    }

    /// The GPU that the kernel is for.
    pub fn target(&self) -> Target {
        match self {
            Self::Gemm(spec) => spec.target,
            Self::Attention(spec) => spec.target,
            Self::Softmax(spec) => spec.target,
            Self::RmsNorm(spec) => spec.target,
        }
    }

    /// This spec with the generator's choices filled in, where the kernel has many.
    pub fn resolved(&self) -> Result<Self, Error> {
        match self {
            Self::Gemm(spec) => spec.resolved().map(Self::Gemm),
            _ => Ok(self.clone()),
        }
    }

    /// The kernel's graph, before it is lowered.
    pub fn graph(&self) -> Result<Graph, Error> {
        match self {
            Self::Gemm(spec) => spec.graph(spec.resolved()?.tile_or_default()),
            Self::Attention(spec) => Ok(spec.graph()?.0),
            Self::Softmax(spec) => Ok(spec.graph()?.0),
            Self::RmsNorm(spec) => Ok(spec.graph()?.0),
        }
    }

    /// The kernel's program.
    pub fn generate(&self) -> Result<isa::Program, Error> {
        match self {
            Self::Gemm(spec) => spec.generate(),
            Self::Attention(spec) => spec.generate(),
            Self::Softmax(spec) => spec.generate(),
            Self::RmsNorm(spec) => spec.generate(),
        }
    }

    /// [`Self::resolved`] and [`Self::generate`], for the price of the second.
    pub fn resolve_and_generate(&self) -> Result<(Self, isa::Program), Error> {
        match self {
            Self::Gemm(spec) => spec.resolve_and_generate().map(|(spec, code)| (spec.into(), code)),
            _ => Ok((self.clone(), self.generate()?)),
        }
    }

    /// Seeded inputs for `problem`, and the output that they must give.
    pub fn trial(&self, problem: &Problem, data: Data, seed: u64) -> Result<Trial, Error> {
        match (self, problem) {
            (Self::Gemm(spec), Problem::Gemm(problem)) => problem.trial(spec, data, seed),
            (Self::Attention(spec), Problem::Attention(problem)) => problem.trial(spec, data, seed),
            (Self::Softmax(spec), Problem::Rows(problem)) => {
                problem.softmax_trial(spec, data, seed)
            }
            (Self::RmsNorm(spec), Problem::Rows(problem)) => {
                problem.rmsnorm_trial(spec, data, seed)
            }
            _ => Err(Error::unsupported("the problem is for another kind of kernel than the spec")),
        }
    }
}

/// Sizes along `N` axes, written as `128x128x32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Extents<const N: usize>(pub [u32; N]);

impl<const N: usize> From<[u32; N]> for Extents<N> {
    fn from(sizes: [u32; N]) -> Self {
        Self(sizes)
    }
}

impl<const N: usize> fmt::Display for Extents<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|size| size.to_string()).join("x"))
    }
}

impl<const N: usize> FromStr for Extents<N> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let sizes = text.split(['x', 'X', '×', '*']).map(|size| size.trim().parse().ok());
        let sizes = sizes.collect::<Option<Vec<u32>>>().and_then(|sizes| sizes.try_into().ok());
        sizes.map(Self).ok_or_else(|| {
            let example = Self([16; N]);
            Error::unsupported(format!(
                "`{text}` is not {N} whole numbers below 2^32, written as in {example}"
            ))
        })
    }
}

impl<const N: usize> TryFrom<String> for Extents<N> {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl<const N: usize> From<Extents<N>> for String {
    fn from(extents: Extents<N>) -> Self {
        extents.to_string()
    }
}

/// Builder methods: `with_x(x: Type) = value` stores `value` in the field `x`.
macro_rules! setters {
    ($($method:ident($field:ident: $type:ty) = $value:expr;)*) => {$(
        #[doc = concat!("This with [`", stringify!($field), "`](Self::", stringify!($field), ") set.")]
        #[must_use]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field: $value, ..self }
        }
    )*};
}
pub(crate) use setters;

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use stored_as_text;

/// Refuses the request unless a condition holds. The rest is the message, as for `format!`.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::unsupported(format!($($message)*)));
        }
    };
}
pub(crate) use require;

/// Refuses a setting outside `range`.
pub(crate) fn check_range(
    what: &str,
    values: impl IntoIterator<Item = u32>,
    range: RangeInclusive<u32>,
) -> Result<(), Error> {
    for value in values {
        require!(
            range.contains(&value),
            "{what} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        );
    }
    Ok(())
}

/// Checks the settings that every spec has. A name goes into assembly and metadata as it is, so it
/// must be an identifier.
pub(crate) fn check_name_and_waves(name: Option<&str>, waves: Option<u32>) -> Result<(), Error> {
    const LONGEST: usize = 200;
    if let Some(name) = name {
        require!(name.len() <= LONGEST, "a kernel name has at most {LONGEST} characters");
        require!(
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
            "the kernel name {name:?} must be letters, digits and `_`, and not start with a digit"
        );
    }
    check_range("the number of waves", waves, 1..=8)
}
