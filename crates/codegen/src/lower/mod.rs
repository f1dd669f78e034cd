//! Lowers a planned graph to instructions over virtual registers.
//!
//! A tile is lowered to one expression for each element that a thread holds. Elementwise work
//! therefore emits nothing until a store, product, reduction or loop needs its result.

mod control;
mod feed;
mod global;
mod lds;
mod packing;
mod pipeline;
mod prepare;
mod product;
mod reduce;
mod rounds;
mod stage;
mod store;
mod sync;
mod tile;

use std::rc::Rc;

use gpu_arch::{RegisterFile, Target};
use isa::{ArgType, LaunchExpr, Program, VirtualRegister};
use rustc_hash::FxHashMap;
use tile::Tile;

use crate::{
    Context, Error, Mapping, Options, Resource, Result,
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    graph::{Graph, Node},
    layout::Layout,
    passes::{Factor, Plan, Thrift},
    select::Selector,
};

/// The most instructions that a graph may lower to.
const MAX_INSTRUCTIONS: usize = 1 << 18;

impl Graph {
    /// The kernel as scheduled machine code. The same inputs always give the same program.
    pub fn generate(
        &self,
        target: impl Into<Target>,
        mapping: &Mapping,
        options: &Options,
    ) -> Result<Program> {
        self.plan(target, mapping)?.generate(options)
    }

    /// Decides how the graph is to run: the quick first half of [`Self::generate`].
    pub fn plan(&self, target: impl Into<Target>, mapping: &Mapping) -> Result<Plan<'_>> {
        Plan::new(self, target.into(), *mapping, Thrift::Generous)
    }
}

impl Plan<'_> {
    /// The kernel as scheduled machine code.
    pub fn generate(&self, options: &Options) -> Result<Program> {
        match Lowering::run(self, options).and_then(Context::finish) {
            Err(Error::LimitExceeded { resource: Resource::Registers(_), .. }) => {
                let frugal = Plan::new(self.graph, self.target, self.mapping, Thrift::Frugal)?;
                Lowering::run(&frugal, options)?.finish()
            }
            outcome => outcome,
        }
    }
}

struct Lowering<'p> {
    plan: &'p Plan<'p>,
    code: Selector,
    /// The wave's index in its workgroup.
    wave: ExprId,
    /// The address of each scratch allocation.
    scratch: Vec<ExprId>,
    /// What each value is in the code being emitted. A body that is emitted again binds its own anew.
    values: Vec<Option<Rc<Tile>>>,
    staged: FxHashMap<ValueId, stage::Buffers>,
    /// The fragments of each operand that was computed in an open region. A later product takes
    /// these rather than keep what they were computed from.
    operands: Vec<(&'p Factor, Vec<VirtualRegister>)>,
    /// The next product's sums, if the one before it has given them their initial values.
    prepared_sums: Option<Rc<[VirtualRegister]>>,
    /// Slower waves may still be using LDS that is free here.
    lds_was_used: bool,
}

impl<'p> Lowering<'p> {
    fn run(plan: &'p Plan<'p>, options: &Options) -> Result<Context> {
        let graph = plan.graph;
        let mut options = options.clone();
        options.lazy_arguments |= plan.thrift == Thrift::Frugal;
        let mut ctx = Context::for_target(plan.target, &graph.name, options);
        ctx.set_workgroup_size([plan.mapping.waves * ctx.wave_size(), 1, 1]);
        let mut code = Selector::new(ctx, &graph.exprs, graph.parameters.clone());
        let wave = wave_index(&mut code);
        let values = vec![None; graph.values.len()];
        let mut lowering = Self {
            plan,
            code,
            wave,
            scratch: Vec::new(),
            values,
            staged: FxHashMap::default(),
            operands: Vec::new(),
            prepared_sums: None,
            lds_was_used: false,
        };
        lowering.describe_launch();
        lowering.region(0, &[], None)?;
        Ok(lowering.code.ctx)
    }

    fn describe_launch(&mut self) {
        let graph = self.plan.graph;
        *self.code.ctx.launch_mut() = graph.launch_rule();
        for (index, &(policy, bytes)) in graph.scratch.iter().enumerate() {
            let ctx = &mut self.code.ctx;
            let bytes = graph.exprs.at_launch(bytes, &graph.parameters);
            let offset = ctx.allocate_scratch(policy, bytes.expect("the builder has checked it"));
            let offset = (offset != LaunchExpr::default())
                .then(|| ctx.derived_argument(&format!("_scratch{index}"), ArgType::I64, offset));
            let (base, facts) =
                (ctx.scratch_pointer(policy), Facts::new(Type::I64, Variance::Uniform));
            let mut address = self.code.leaf(base, facts);
            if let Some(offset) = offset {
                let offset = self.code.leaf(offset, facts);
                address = self.code.exprs.binary(Op::Add, address, offset);
            }
            self.scratch.push(address);
        }
    }

    /// Emits a region. Its yield fills `homes`, and its products drive `pipeline`.
    fn region(
        &mut self,
        region: usize,
        homes: &[Rc<Tile>],
        mut pipeline: Option<&mut pipeline::Running<'p>>,
    ) -> Result<()> {
        let (plan, outer_operands) = (self.plan, self.operands.len());
        for (index, node) in plan.uses.region(region) {
            if plan.fences.precedes(index) {
                self.code.ctx.fence_workgroup();
            }
            match node {
                Node::Load { result, .. } if plan.is_staged(*result) || plan.is_fused(*result) => {}
                Node::Load { access, result, .. } => self.load(access, *result),
                Node::Store { access, value } => self.store(index, access, *value)?,
                Node::Multiply { accumulator, result, .. } => {
                    self.multiply(index, *accumulator, *result, pipeline.as_deref_mut())?;
                }
                Node::Reduce { reduction, axis, value, result } => {
                    let tile = self.reduce(index, *reduction, *axis, *value)?;
                    self.bind(*result, tile);
                }
                Node::Transpose { value, result } => {
                    let tile = self.evaluate(*value, plan.layouts.of_operand(index))?;
                    self.bind(*result, tile.transposed());
                }
                Node::Loop { start, end, index: counter, body, .. } => {
                    self.lower_loop(index, [*start, *end], *counter, body)?
                }
                Node::Branch { condition, body } => self.branch(index, *condition, body)?,
                Node::Yield(values) => self.carry(values, homes)?,
                Node::Release => self.release(),
                Node::Acquire => self.code.ctx.acquire(),
                Node::AtomicAdd { address, amount, result, .. } => {
                    self.atomic_add(*address, *amount, *result)?
                }
                Node::Assert { condition, message } => self.assert(*condition, message),
            }
            if self.code.ctx.emitted() > MAX_INSTRUCTIONS {
                let message = format!(
                    "the kernel needs more than {MAX_INSTRUCTIONS} instructions; use smaller tiles in a loop"
                );
                return Err(Error::limit(Resource::KernelSize, message));
            }
        }
        self.operands.truncate(outer_operands);
        Ok(())
    }

    fn bind(&mut self, value: ValueId, tile: impl Into<Rc<Tile>>) {
        self.values[value.index()] = Some(tile.into());
    }

    fn bind_scalar(&mut self, value: ValueId, expr: ExprId) {
        self.bind(value, Tile::new(self.uniform_layout(), vec![expr]));
    }

    fn tile(&self, value: ValueId) -> Rc<Tile> {
        self.values[value.index()].clone().expect("a value is bound before it is used")
    }

    fn uniform_layout(&self) -> Layout {
        Layout::uniform(self.code.ctx.wave_size(), self.plan.mapping.waves)
    }

    /// A graph expression with its scalars replaced by what holds them here.
    fn scalar(&mut self, expr: ExprId) -> ExprId {
        let (graph, cone) = (self.plan.graph, self.code.exprs.cone(expr));
        self.code.exprs.substitute(&cone, |exprs, id| match exprs.get(id) {
            Expr::Scratch(index) => Some(self.scratch[index as usize]),
            Expr::Value(value) if graph.value(value).shape == [1, 1] => {
                self.values[value.index()].as_ref().map(|tile| tile.elements[0])
            }
            _ => None,
        })
    }
}

fn wave_index(code: &mut Selector) -> ExprId {
    let (waves, wave_size) = (code.ctx.waves(), code.ctx.wave_size());
    if waves == 1 {
        return code.exprs.int(0);
    }
    let (thread, first) =
        (code.vector(code.thread), code.ctx.named_register("wave", RegisterFile::Scalar, 1));
    code.ctx.copy(first, thread);
    let first = code.leaf(
        first,
        Facts::new(Type::I32, Variance::Uniform).within(0, (waves * wave_size - 1).into()),
    );
    code.exprs.with_int(Op::Div, first, wave_size)
}
