//! The calls that build a graph, as data. `docs/stored-graphs.md` describes each.

use std::borrow::Cow;

use gpu_arch::DataType;
use isa::ScratchPolicy;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::graph::{Axis, Shape};

/// A value or pointer. They are numbered from 0 in the order in which steps define them.
pub(in crate::graph) type Id = usize;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(in crate::graph) enum Step {
    Size(String),
    Scalar(String, DataType),
    Pointer(String, DataType),
    Scratch(ScratchPolicy, DataType, Id),
    Grid([Id; 3]),
    Constant(DataType, Literal),
    Zeros(Shape, DataType),
    Filled(Shape, DataType, Literal),
    Indices(Axis, u32),
    /// A method or operator of values that takes only other values, by name.
    Apply(Cow<'static, str>, Operands),
    /// Likewise for a method that takes an axis.
    Along(String, Id, Axis),
    Cast(Id, DataType),
    Bitcast(Id, DataType),
    Broadcast(Id, Shape),
    Slice(Id, Axis, u32, u32),
    Repeat(Id, Axis, u32),
    Concatenate(Id, Id, Axis),
    Interleave(Id, Id, Axis),
    Offset(Id, Id),
    Optional(Id),
    NeededIf(Id, Id),
    IsNull(Id),
    Load(Box<StoredTensor>, [Id; 2], Shape),
    Store(Box<StoredTensor>, [Id; 2], Id),
    /// An atomic on a tile, by name.
    Atomic(String, Box<StoredTensor>, [Id; 2], Id),
    AtomicAdd(Id, Id),
    FetchAdd(Box<StoredTensor>, [Id; 2], Id),
    Assert(Id, String),
    Release,
    Acquire,
    Loop {
        range: [Id; 2],
        #[serde(default)]
        initial: Vec<Id>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        unpipelined: bool,
    },
    When {
        condition: Id,
        #[serde(default)]
        initial: Vec<Id>,
    },
    End(Vec<Id>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::graph) struct StoredTensor {
    pub(in crate::graph) pointer: Id,
    pub(in crate::graph) size: [Id; 2],
    pub(in crate::graph) stride: Id,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(in crate::graph) column_major: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(in crate::graph) unpadded: Vec<Axis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::graph) blocking: Option<Vec<(Axis, u32)>>,
}

/// A list that takes no allocation for any method's operands.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<Id>", into = "Vec<Id>")]
pub(in crate::graph) struct Operands(pub(in crate::graph) SmallVec<[Id; 3]>);

impl From<Vec<Id>> for Operands {
    fn from(ids: Vec<Id>) -> Self {
        Self(SmallVec::from_vec(ids))
    }
}

impl From<Operands> for Vec<Id> {
    fn from(Operands(ids): Operands) -> Self {
        ids.into_vec()
    }
}

/// A number. It is written as text, since JSON has no infinity and its readers round long numbers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(in crate::graph) struct Literal(pub(in crate::graph) f64);

impl From<Literal> for String {
    fn from(Literal(value): Literal) -> Self {
        format!("{value:?}").trim_end_matches(".0").to_owned()
    }
}

impl TryFrom<String> for Literal {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| format!("{text:?} is no number"))
    }
}
