//! A graph in the making, and the checks on all that is added to it.

use std::{fmt::Display, sync::Arc};

use isa::Parameter;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{
    Edge, Graph, GraphError, Node, Region, Shape, Term, Value, ValueInfo, preconditions::Need,
    stored::Recorder,
};
use crate::expr::{Arena, Expr, ExprId, Facts, Op, Type, ValueId, Variance};

/// The most elements in a tile.
pub(super) const MAX_TILE_ELEMENTS: u64 = 1 << 18;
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

/// Room for most graphs, so that they seldom grow by copying.
const USUAL_EXPRESSIONS: usize = 896;

pub(super) type Checked<T> = Result<T, GraphError>;

/// A graph being built.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) graph: Graph,
    /// The regions being filled, outermost first.
    pub(super) open: Vec<usize>,
    pub(super) has_grid: bool,
    pub(super) needs: Vec<Need>,
    pub(super) recorder: Recorder,
    pub(super) error: Option<GraphError>,
}

impl Draft {
    pub(super) fn new(name: &str) -> Self {
        let mut exprs = Arena::with_capacity(USUAL_EXPRESSIONS);
        let graph = Graph {
            name: name.to_owned(),
            grid: [exprs.int(1); 3],
            exprs,
            parameters: Arc::default(),
            preconditions: Vec::new(),
            pointer_checks: Vec::new(),
            scratch: Vec::new(),
            scratch_types: Vec::new(),
            pointees: Vec::new(),
            nodes: DiGraph::new(),
            regions: vec![Region::default()],
            values: Vec::new(),
            steps: Default::default(),
        };
        let error = check_name(name, "a kernel", |c| c.is_ascii_alphabetic() || c == '_').err();
        Self {
            graph,
            open: vec![0],
            has_grid: false,
            needs: Vec::new(),
            recorder: Recorder::new(),
            error,
        }
    }

    pub(super) fn parameter(&mut self, parameter: Parameter, ty: Type) -> Checked<Term> {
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
        Arc::make_mut(&mut self.graph.parameters).push(parameter);
        Ok(self.scalar_leaf(leaf, facts))
    }

    pub(super) fn scalar_leaf(&mut self, leaf: Expr, facts: Facts) -> Term {
        Term { expr: self.graph.exprs.leaf(leaf, facts), shape: [1, 1] }
    }

    pub(super) fn check_limits(&self, Term { expr, shape: [rows, columns] }: Term) -> Checked<()> {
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

    fn scalar_of(&self, value: Value<'_>, ty: Type, role: impl Display) -> Checked<ExprId> {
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
        self.scalar_of(value, Type::Bool, format_args!("the condition of {role}"))
    }

    pub(super) fn known_at_launch(&self, value: Value<'_>, role: &str) -> Checked<ExprId> {
        let expr = self.own(value)?.expr;
        match self.graph.exprs.has_launch_form(expr) {
            true => Ok(expr),
            false => Err(GraphError::Usage(format!(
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
        debug_assert!(self.recorder.depth > 0, "a stored graph would lack {node:?}");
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
