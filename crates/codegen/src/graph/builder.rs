//! Starts a graph, declares its arguments, and collects its nodes.

use std::cell::{RefCell, RefMut};

use gpu_arch::DataType;
use isa::{ArgType, Parameter, ScratchPolicy};
use petgraph::graph::{DiGraph, NodeIndex};

use super::{
    Axis, Edge, Graph, GraphError, IntoValue, Node, Pointer, Region, Shape, Term, Value, ValueInfo,
};
use crate::expr::{Arena, Expr, ExprId, Facts, Op, Type, ValueId, Variance};

/// The most elements in a tile.
const MAX_TILE_ELEMENTS: u64 = 1 << 18;
/// The most nodes in a graph.
const MAX_NODES: usize = 4096;
/// The longest chain of operations in an expression.
const MAX_EXPRESSION_HEIGHT: u16 = 256;
/// The most parameters of a kernel.
const MAX_PARAMETERS: usize = 64;
/// The most operations in a size whose divisibility is checked at launch.
const MAX_CHECKED_SIZE: u16 = 1000;
/// The longest name of a kernel or parameter.
const MAX_NAME_BYTES: usize = 256;

pub(super) type Checked<T> = Result<T, GraphError>;

/// Describes what one workgroup of a kernel computes.
///
/// Operations do not fail one by one: the first mistake is kept, and [`Builder::finish`] returns it.
#[derive(Debug)]
pub struct Builder {
    state: RefCell<Draft>,
}

/// A graph being built.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) graph: Graph,
    /// The regions being filled, outermost first.
    pub(super) open: Vec<usize>,
    has_grid: bool,
    error: Option<GraphError>,
}

impl Builder {
    /// Starts the kernel called `name`, with a grid of one workgroup.
    pub fn new(name: &str) -> Self {
        let mut exprs = Arena::default();
        let graph = Graph {
            name: name.to_owned(),
            grid: [exprs.int(1); 3],
            exprs,
            parameters: Vec::new(),
            preconditions: Vec::new(),
            scratch: Vec::new(),
            scratch_types: Vec::new(),
            pointees: Vec::new(),
            nodes: DiGraph::new(),
            regions: vec![Region::default()],
            values: Vec::new(),
        };
        let error = check_name(name, "a kernel", |c| c.is_ascii_alphabetic() || c == '_').err();
        Self { state: RefCell::new(Draft { graph, open: vec![0], has_grid: false, error }) }
    }

    /// An i32 argument that is not negative, such as a size or a stride.
    pub fn size(&self, name: &str) -> Value<'_> {
        self.build(|draft| {
            let parameter = Parameter::new(name, ArgType::I32).with_range(0..=i32::MAX.into());
            draft.parameter(parameter, Type::I32)
        })
    }

    /// An argument of type i32, i64, f32 or f64.
    pub fn scalar(&self, name: &str, ty: DataType) -> Value<'_> {
        self.build(|draft| {
            let argument = match ty {
                DataType::I32 => ArgType::I32,
                DataType::I64 => ArgType::I64,
                DataType::F32 => ArgType::F32,
                DataType::F64 => ArgType::F64,
                _ => {
                    return Err(GraphError::Type(format!(
                        "argument `{name}` cannot be {ty}; make it i32, i64, f32 or f64"
                    )));
                }
            };
            draft.parameter(Parameter::new(name, argument), Type::Data(ty))
        })
    }

    /// An argument that points to elements of type `ty`.
    pub fn pointer(&self, name: &str, ty: DataType) -> Pointer<'_> {
        let parameter = Parameter::new(name, ArgType::Pointer);
        self.draft().graph.pointees.push((name.to_owned(), ty));
        Pointer::new(self.build(|draft| draft.parameter(parameter, Type::I64)), ty)
    }

    /// Room for `elements` elements in the workspace that the caller lends under `policy`.
    pub fn scratch<'g>(
        &'g self,
        policy: ScratchPolicy,
        ty: DataType,
        elements: impl IntoValue<'g>,
    ) -> Pointer<'g> {
        let bytes = elements.into_value(self).cast(DataType::I64) * ty.bits().div_ceil(8);
        let address = self.build(|draft| {
            draft.known_at_launch(bytes, "the size of scratch memory")?;
            let leaf = Expr::Scratch(draft.graph.scratch.len() as u32);
            draft.graph.scratch.push((policy, bytes.term.expr));
            draft.graph.scratch_types.push(ty);
            Ok(draft.scalar_leaf(leaf, Facts::new(Type::I64, Variance::Uniform)))
        });
        Pointer::new(address, ty)
    }

    /// Launches `x` by `y` by `z` workgroups, and returns this workgroup's index along each.
    pub fn grid<'g>(
        &'g self,
        x: impl IntoValue<'g>,
        y: impl IntoValue<'g>,
        z: impl IntoValue<'g>,
    ) -> [Value<'g>; 3] {
        let sizes = [x.into_value(self), y.into_value(self), z.into_value(self)];
        self.attempt(|draft| match std::mem::replace(&mut draft.has_grid, true) {
            true => Err(GraphError::Usage("a kernel has one grid; call `grid` once".to_owned())),
            false => Ok(()),
        });
        std::array::from_fn(|axis| {
            self.build(|draft| {
                let size = draft.known_at_launch(sizes[axis], "the grid")?;
                draft.graph.grid[axis] = draft.index(sizes[axis], "the grid")?;
                if draft.graph.exprs.as_int(size) == Some(1) {
                    return Ok(Term { expr: draft.graph.exprs.int(0), shape: [1, 1] });
                }
                let facts = Facts::new(Type::I32, Variance::Uniform).within(0, i32::MAX.into());
                Ok(draft.scalar_leaf(Expr::Workgroup(axis as u8), facts))
            })
        })
    }

    /// A scalar constant: i32 for an integer, f32 for a float.
    pub fn constant<'g>(&'g self, value: impl IntoValue<'g>) -> Value<'g> {
        value.into_value(self)
    }

    /// A tile of zeros.
    pub fn zeros(&self, shape: [u32; 2], ty: DataType) -> Value<'_> {
        self.build(|draft| Ok(Term { expr: draft.graph.exprs.zero(Type::Data(ty)), shape }))
    }

    /// A tile whose every element is `value`, converted to `ty`.
    pub fn filled(&self, shape: [u32; 2], ty: DataType, value: f64) -> Value<'_> {
        self.build(|draft| {
            let number = draft.literal(value, Type::Data(ty).widened())?;
            Ok(Term { shape, ..draft.cast(number, Type::Data(ty))? })
        })
    }

    /// The numbers from 0 to `count - 1` along `axis`: a single column for [`Axis::Rows`], and a
    /// single row for [`Axis::Columns`].
    pub fn indices(&self, axis: Axis, count: u32) -> Value<'_> {
        self.build(|draft| {
            let mut shape = [1, 1];
            shape[axis as usize] = count;
            let facts = Facts::new(Type::I32, Variance::Lane).within(0, MAX_TILE_ELEMENTS as i64);
            let exprs = &mut draft.graph.exprs;
            let coordinate = Expr::Coordinate(axis as u8);
            Ok(Term {
                expr: if count == 1 { exprs.int(0) } else { exprs.leaf(coordinate, facts) },
                shape,
            })
        })
    }

    /// States that `condition` holds.
    ///
    /// Outside loops and branches, a condition on integer arguments alone is checked at launch,
    /// which is refused with `message`. Any other is checked by the kernel, as
    /// [`Options`](crate::Options) says.
    pub fn assert(&self, condition: Value<'_>, message: &str) {
        self.attempt(|draft| {
            let condition = draft.condition(condition, "an assertion")?;
            let message = message.to_owned();
            let Graph { exprs, parameters, .. } = &draft.graph;
            if draft.open.len() == 1 && exprs.at_launch(condition, parameters).is_some() {
                draft.graph.preconditions.push((condition, message));
            } else {
                draft.push(Node::Assert { condition, message })?;
            }
            Ok(())
        });
    }

    /// The graph, or the first mistake in it.
    pub fn finish(&self) -> Result<Graph, GraphError> {
        let draft = self.draft();
        match &draft.error {
            Some(error) => Err(error.clone()),
            None if draft.open.len() > 1 => Err(GraphError::Usage(
                "`finish` was called inside a loop or branch; call it after them".to_owned(),
            )),
            None => Ok(draft.graph.clone()),
        }
    }

    pub(super) fn draft(&self) -> RefMut<'_, Draft> {
        self.state.borrow_mut()
    }

    /// Runs one step unless an earlier one failed, and keeps its mistake.
    pub(super) fn attempt<T>(&self, step: impl FnOnce(&mut Draft) -> Checked<T>) -> Option<T> {
        let mut draft = self.draft();
        if draft.error.is_some() {
            return None;
        }
        step(&mut draft).map_err(|error| draft.error = Some(error)).ok()
    }

    /// Like [`Self::attempt`], with a placeholder for the value of a step that failed.
    pub(super) fn build(&self, step: impl FnOnce(&mut Draft) -> Checked<Term>) -> Value<'_> {
        let term = self.attempt(|draft| {
            let term = step(draft)?;
            draft.check_limits(term)?;
            Ok(term)
        });
        let placeholder = || Term { expr: self.draft().graph.exprs.int(0), shape: [1, 1] };
        Value { builder: self, term: term.unwrap_or_else(placeholder) }
    }
}

impl Draft {
    fn parameter(&mut self, parameter: Parameter, ty: Type) -> Checked<Term> {
        let name = &parameter.name;
        check_name(name, "an argument", |c| c.is_ascii_alphabetic())?;
        if self.graph.parameters.iter().any(|known| known.name == *name) {
            return Err(GraphError::Usage(format!(
                "two arguments are called `{name}`; rename one"
            )));
        }
        if self.graph.parameters.len() == MAX_PARAMETERS {
            return Err(GraphError::Limit(format!(
                "a kernel takes at most {MAX_PARAMETERS} arguments; pass the rest in a buffer"
            )));
        }
        let mut facts =
            Facts::new(ty, if ty.is_float() { Variance::Uniform } else { Variance::Launch });
        if let Some(range) = &parameter.range {
            facts = facts.within(*range.start(), *range.end());
        }
        let leaf = Expr::Parameter(self.graph.parameters.len() as u32);
        self.graph.parameters.push(parameter);
        Ok(self.scalar_leaf(leaf, facts))
    }

    fn scalar_leaf(&mut self, leaf: Expr, facts: Facts) -> Term {
        Term { expr: self.graph.exprs.leaf(leaf, facts), shape: [1, 1] }
    }

    fn check_limits(&self, Term { expr, shape: [rows, columns] }: Term) -> Checked<()> {
        if !(1..=MAX_TILE_ELEMENTS).contains(&(u64::from(rows) * u64::from(columns))) {
            return Err(GraphError::Limit(format!(
                "a tile of {rows}x{columns} is not possible; keep it between 1 and \
                 {MAX_TILE_ELEMENTS} elements, and loop over larger ones"
            )));
        }
        if self.graph.exprs.facts(expr).height > MAX_EXPRESSION_HEIGHT {
            return Err(GraphError::Limit(format!(
                "an expression chains more than {MAX_EXPRESSION_HEIGHT} operations; use a loop"
            )));
        }
        Ok(())
    }

    /// The term of `value`, which must come from this builder.
    pub(super) fn own(&self, value: Value<'_>) -> Checked<Term> {
        if std::ptr::eq(value.builder.state.as_ptr(), self) {
            Ok(value.term)
        } else {
            Err(GraphError::Usage(
                "a value belongs to another builder; use one per kernel".to_owned(),
            ))
        }
    }

    pub(super) fn ty(&self, term: Term) -> Type {
        self.graph.exprs.ty(term.expr)
    }

    fn scalar_of(&self, value: Value<'_>, ty: Type, role: &str) -> Checked<ExprId> {
        let term = self.own(value)?;
        if term.shape != [1, 1] {
            let [rows, columns] = term.shape;
            return Err(GraphError::Shape(format!(
                "{role} must be a scalar, not a {rows}x{columns} tile; reduce it first"
            )));
        }
        match self.ty(term) {
            found if found == ty => Ok(term.expr),
            found => Err(GraphError::Type(format!("{role} must be {ty}, not {found}"))),
        }
    }

    /// `value`, which must be an i32 scalar.
    pub(super) fn index(&self, value: Value<'_>, role: &str) -> Checked<ExprId> {
        self.scalar_of(value, Type::I32, role)
    }

    /// `value`, which must be an i64 scalar.
    pub(super) fn address(&self, value: Value<'_>) -> Checked<ExprId> {
        self.scalar_of(value, Type::I64, "a pointer's offset")
    }

    /// `value`, which must be a boolean scalar.
    pub(super) fn condition(&self, value: Value<'_>, role: &str) -> Checked<ExprId> {
        self.scalar_of(value, Type::Bool, &format!("the condition of {role}"))
    }

    pub(super) fn known_at_launch(&self, value: Value<'_>, role: &str) -> Checked<ExprId> {
        let expr = self.own(value)?.expr;
        match self.graph.exprs.at_launch(expr, &self.graph.parameters) {
            Some(_) => Ok(expr),
            None => Err(GraphError::Usage(format!(
                "{role} is computed at launch, so it may depend only on integer arguments"
            ))),
        }
    }

    /// Makes sure that `expr` is a multiple of `factor`, by its form or by a check at launch.
    pub(super) fn require_multiple(
        &mut self,
        expr: ExprId,
        factor: u32,
        role: &str,
    ) -> Checked<()> {
        let exprs = &mut self.graph.exprs;
        if is_multiple(exprs, expr, factor.into()) {
            return Ok(());
        }
        let cone = exprs.cone(expr);
        let on_host = |id: &ExprId| {
            exprs.facts(*id).variance == Variance::Launch
                && exprs.facts(*id).size < MAX_CHECKED_SIZE
        };
        // A product is a multiple if the factor that the host knows is one.
        let checked = match exprs.get(expr) {
            _ if on_host(&expr) => Some(expr),
            Expr::Apply(Op::Mul, [a, b, _]) => [a, b].into_iter().find(on_host),
            _ => None,
        };
        let Some(checked) = checked else {
            return Err(GraphError::Usage(format!("{role} must be a multiple of {factor}")));
        };
        let names = cone.iter().filter_map(|&id| match exprs.get(id) {
            Expr::Parameter(index) if id <= checked => {
                Some(&*self.graph.parameters[index as usize].name)
            }
            _ => None,
        });
        let names = names.collect::<Vec<_>>().join(", ");
        let low_bits = exprs.with_int(Op::And, checked, factor - 1);
        let condition = exprs.with_int(Op::Eq, low_bits, 0);
        if self.graph.preconditions.iter().all(|known| known.0 != condition) {
            let message = format!("{role} ({names}) must be a multiple of {factor}");
            self.graph.preconditions.push((condition, message));
        }
        Ok(())
    }

    pub(super) fn region(&self) -> usize {
        self.open[self.open.len() - 1]
    }

    /// A new value of the node that is pushed next, or of `node`.
    pub(super) fn define(
        &mut self,
        node: Option<NodeIndex>,
        facts: Facts,
        shape: Shape,
    ) -> (ValueId, Term) {
        let id = ValueId(self.graph.values.len() as u32);
        let node = node.unwrap_or(NodeIndex::new(self.graph.nodes.node_count()));
        self.graph.values.push(ValueInfo { ty: facts.ty, shape, node, region: self.region() });
        let variance = if shape == [1, 1] { Variance::Uniform } else { Variance::Lane };
        let expr = self.graph.exprs.leaf(Expr::Value(id), Facts { variance, ..facts });
        (id, Term { expr, shape })
    }

    /// Adds a node with one result.
    pub(super) fn compute(
        &mut self,
        ty: Type,
        shape: Shape,
        node: impl FnOnce(ValueId) -> Node,
    ) -> Checked<Term> {
        let (result, term) = self.define(None, Facts::new(ty, Variance::Lane), shape);
        self.push(node(result))?;
        Ok(term)
    }

    pub(super) fn push(&mut self, node: Node) -> Checked<NodeIndex> {
        if self.graph.nodes.node_count() == MAX_NODES {
            return Err(GraphError::Limit(format!(
                "a graph holds at most {MAX_NODES} operations; use a loop"
            )));
        }
        let exprs = &self.graph.exprs;
        let mut inputs: Vec<_> = node.exprs().into_iter().flat_map(|id| exprs.values(id)).collect();
        inputs.sort();
        inputs.dedup();
        if inputs.iter().any(|&input| !self.open.contains(&self.graph.value(input).region)) {
            return Err(GraphError::Usage(
                "a value is used after the loop or branch that made it; carry it out".to_owned(),
            ));
        }
        let predecessors = self.memory_predecessors(&node);
        let index = self.graph.nodes.add_node(node);
        for input in inputs {
            self.graph.nodes.add_edge(self.graph.value(input).node, index, Edge::Data(input));
        }
        for earlier in predecessors {
            self.graph.nodes.add_edge(earlier, index, Edge::Order);
        }
        let region = self.region();
        self.graph.regions[region].nodes.push(index);
        Ok(index)
    }

    /// The last node of this region with an effect, and the loads since then if `node` has one.
    fn memory_predecessors(&self, node: &Node) -> Vec<NodeIndex> {
        let is_load = |node: &Node| matches!(node, Node::Load { .. });
        let has_effect = |node: &Node| !node.is_pure() && !matches!(node, Node::Yield(_));
        let mut found = Vec::new();
        if is_load(node) || has_effect(node) {
            for &earlier in self.graph.regions[self.region()].nodes.iter().rev() {
                let other = &self.graph.nodes[earlier];
                if has_effect(other) || is_load(other) && has_effect(node) {
                    found.push(earlier);
                }
                if has_effect(other) {
                    break;
                }
            }
        }
        found
    }
}

/// Names go into assembly and metadata as they are.
fn check_name(name: &str, of: &str, may_start: fn(char) -> bool) -> Checked<()> {
    if name.len() > MAX_NAME_BYTES {
        return Err(GraphError::Limit(format!(
            "the name of {of} has at most {MAX_NAME_BYTES} characters; shorten it"
        )));
    }
    if name.starts_with(may_start) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(());
    }
    Err(GraphError::Usage(format!(
        "{name:?} cannot name {of}; use a letter, then letters, digits and `_`"
    )))
}

fn is_multiple(exprs: &Arena, root: ExprId, factor: i64) -> bool {
    let mut multiples = Vec::new();
    for id in exprs.cone(root) {
        let known = |operand| multiples.binary_search(&operand).is_ok();
        let is_multiple = match exprs.get(id) {
            Expr::Int(value) => value % factor == 0,
            Expr::Apply(Op::Mul | Op::And, [a, b, _]) => known(a) || known(b),
            Expr::Apply(Op::Add | Op::Sub | Op::Min | Op::Max, [a, b, _])
            | Expr::Apply(Op::Select, [_, a, b]) => known(a) && known(b),
            Expr::Apply(Op::Convert, [a, ..]) => known(a),
            _ => false,
        };
        if is_multiple {
            multiples.push(id);
        }
    }
    multiples.last() == Some(&root)
}
