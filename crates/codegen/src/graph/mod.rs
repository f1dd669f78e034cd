//! The kernel graph: what one workgroup computes, as operations on tiles.
//!
//! A [`Builder`] makes a [`Graph`]. Nothing in it names a target, a lane or a register.
//!
//! ```
//! use codegen::graph::{Arguments, Axis, Builder};
//! use gpu_arch::{DataType, Processor};
//!
//! // The length of each row of a matrix with four columns.
//! let kernel = Builder::new("lengths");
//! let rows = kernel.size("rows");
//! let points = kernel.pointer("points", DataType::F16).row_major(rows, 4, 4);
//! let lengths = kernel.pointer("lengths", DataType::F32).column(rows);
//! let [group, ..] = kernel.grid(rows.div_ceil(256), 1, 1);
//! let tile = points.load((group * 256, 0), [256, 4]);
//! lengths.store((group * 256, 0), (tile * tile).sum_along(Axis::Columns).sqrt());
//! let graph = kernel.finish()?;
//! println!("{graph}");
//!
//! let arguments = Arguments::new()
//!     .with("rows", 2)
//!     .with_buffer("points", [3.0, 4.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0])
//!     .with_random("lengths", 2);
//! let result = graph.interpret(Processor::Gfx942, &arguments)?;
//! assert_eq!(result.buffer("lengths").unwrap().values(), [5.0, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod blocking;
mod builder;
mod control;
mod draft;
mod interpret;
mod launch;
mod node;
mod operators;
mod pointers;
mod preconditions;
mod print;
mod reindex;
mod scan;
mod stored;
mod tensor;
mod tile;
mod value;

pub(crate) use batch::Batch;
pub use blocking::Blocking;
pub use builder::Builder;
pub use control::Loop;
use std::sync::Arc;

use gpu_arch::DataType;
pub(crate) use interpret::apply;
pub use interpret::{Arguments, Buffer, InterpretError, Interpretation, Number};
use isa::{Parameter, ScratchPolicy};
pub(crate) use node::{Access, Body, Edge, Node, Reduction, Region, Reindexing, Shape, Term};
use petgraph::graph::{DiGraph, NodeIndex};
pub use pointers::PointerUse;
pub use stored::{Definition, LoadError, Stepper};
pub(crate) use tensor::whole_byte_elements;
pub use tensor::{Pointer, Tensor};
pub use value::{IntoValue, Value};

use crate::expr::{Arena, ExprId, Type, ValueId};

/// A direction in a tile or tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Axis {
    /// From one row to the next: the first coordinate.
    Rows,
    /// From one column to the next: the second coordinate.
    Columns,
}

/// A mistake in the description of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// Tiles whose shapes do not fit an operation.
    #[error("{0}")]
    Shape(String),
    /// Values whose types do not fit an operation.
    #[error("{0}")]
    Type(String),
    /// A name, or a value used where it is not known.
    #[error("{0}")]
    Usage(String),
    /// A graph past a stated limit.
    #[error("{0}")]
    Limit(String),
}

impl From<GraphError> for crate::Error {
    fn from(error: GraphError) -> Self {
        Self::unsupported(error.to_string())
    }
}

/// A checked description of a kernel.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) name: String,
    pub(crate) exprs: Arena,
    pub(crate) parameters: Arc<Vec<Parameter>>,
    /// Conditions on the arguments alone, with their messages.
    pub(crate) preconditions: Vec<(ExprId, String)>,
    /// More of those, which follow from the graph: that no pointer in use is null.
    pointer_checks: Vec<(ExprId, String)>,
    pub(crate) grid: [ExprId; 3],
    /// Each scratch allocation's policy and size in bytes.
    pub(crate) scratch: Vec<(ScratchPolicy, ExprId)>,
    /// The element type of each scratch allocation.
    scratch_types: Vec<DataType>,
    /// The element type of each pointer parameter.
    pointees: Vec<(String, DataType)>,
    pub(crate) nodes: DiGraph<Node, Edge>,
    /// The kernel's body first, then those of loops and branches.
    pub(crate) regions: Vec<Region>,
    pub(crate) values: Vec<ValueInfo>,
    /// The calls that built it.
    steps: Arc<Vec<stored::Step>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ValueInfo {
    pub(crate) ty: Type,
    pub(crate) shape: Shape,
    pub(crate) node: NodeIndex,
    /// The region in which it is known.
    pub(crate) region: usize,
}

impl Graph {
    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn pointee(&self, name: &str) -> Option<DataType> {
        self.pointees.iter().find(|pointee| pointee.0 == name).map(|pointee| pointee.1)
    }

    pub(crate) fn value(&self, id: ValueId) -> &ValueInfo {
        &self.values[id.index()]
    }

    /// The nodes that read `value`.
    pub(crate) fn users(&self, value: ValueId) -> impl Iterator<Item = NodeIndex> {
        use petgraph::visit::EdgeRef;
        let edges = self.nodes.edges(self.value(value).node);
        edges.filter(move |edge| *edge.weight() == Edge::Data(value)).map(|edge| edge.target())
    }
}
