//! Turns a scheduled kernel into instructions over virtual registers. It decides nothing.
//!
//! A tile becomes one expression for each element that a thread holds. An operand therefore emits
//! nothing until its operation needs an element, and the [`Selector`] then emits each once.

mod alternation;
mod control;
mod convert;
mod edges;
mod feed;
mod load;
mod parts;
mod pipeline;
mod product;
mod reach;
mod reduce;
mod rounds;
mod scan;
mod stage;
mod store;
mod sync;
mod tensor;
mod tile;

use std::rc::Rc;

use isa::{ArgType, LaunchExpr, LaunchRule, ScratchPolicy};
use rustc_hash::FxHashMap;
use tile::{Binding, Tile};

use crate::{
    Context, Error, Options, Resource, Result,
    expr::{Expr, ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Access,
    layout::Layout,
    pipeline::has_plain_lead,
    select::Selector,
    tile::{Action, BlockId, Kernel, Kind, OpId, SCALAR, Uses},
};

/// The most instructions that a kernel may have.
const MAX_INSTRUCTIONS: usize = 1 << 18;

/// What the host does for a kernel.
pub(crate) struct Launch {
    pub(crate) rule: LaunchRule,
    /// Each scratch allocation's policy and size in bytes.
    pub(crate) scratch: Vec<(ScratchPolicy, LaunchExpr)>,
}

/// The kernel's instructions, in an order that would be right as it stands.
pub(crate) fn emit(kernel: &Kernel, launch: Launch, options: Options) -> Result<Context> {
    let mut ctx = Context::for_target(kernel.target, &kernel.name, options);
    ctx.set_workgroup_size([kernel.waves * ctx.wave_size(), 1, 1]);
    let uses = Uses::new(kernel);
    let mut emitter = Emitter {
        kernel,
        uses: &uses,
        code: Selector::new(ctx, &kernel.exprs, kernel.parameters.clone()),
        scratch: Vec::new(),
        values: vec![None; kernel.value_count()],
        fragments: parts::Fragments::default(),
        buffers: FxHashMap::default(),
        underway: Vec::new(),
        lds_was_used: false,
        holding: Vec::new(),
        is_leading: false,
        is_paced: false,
        is_brief: kernel.is_brief(&uses),
        started: None,
        fetched: None,
        loading: None,
    };
    emitter.describe_launch(launch);
    emitter.block(BlockId::ENTRY)?;
    Ok(emitter.code.ctx)
}

struct Emitter<'k> {
    kernel: &'k Kernel,
    uses: &'k Uses,
    code: Selector,
    /// The address of each scratch allocation.
    scratch: Vec<ExprId>,
    /// What each value is in the code being emitted. A body that is emitted again binds its own anew.
    values: Vec<Option<Binding>>,
    /// For a factor of a product, the registers of each fragment instead.
    fragments: parts::Fragments,
    /// For a tile in LDS, where it is.
    buffers: FxHashMap<ValueId, Rc<stage::Buffers>>,
    /// By operation, those of which some parts have been emitted, but not all.
    underway: Vec<Option<Box<parts::Underway>>>,
    /// Slower waves may still be using LDS that is free here.
    lds_was_used: bool,
    /// The pipelined loop whose first loads have been issued ahead of it.
    started: Option<pipeline::Started<'k>>,
    /// Likewise the next copies to LDS.
    fetched: Option<stage::Fetched<'k>>,
    /// Likewise the next load into registers.
    loading: Option<load::Loading>,
    /// The conditions of the branches around the code being emitted.
    holding: Vec<ExprId>,
    /// The code being emitted leads to a steady state, and keeps its order.
    is_leading: bool,
    /// The code being emitted is a steady state that keeps its order.
    is_paced: bool,
    /// SGPRs may be spent on making the kernel shorter.
    is_brief: bool,
}

impl Emitter<'_> {
    fn describe_launch(&mut self, Launch { rule, scratch }: Launch) {
        *self.code.ctx.launch_mut() = rule;
        for (index, (policy, bytes)) in scratch.into_iter().enumerate() {
            let ctx = &mut self.code.ctx;
            let offset = ctx.allocate_scratch(policy, bytes);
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

    fn block(&mut self, block: BlockId) -> Result<()> {
        let (kernel, block) = (self.kernel, &self.kernel[block]);
        let first_body = block.ops.iter().find(|&&op| kernel[op].body().is_some());
        if first_body.is_some_and(|&op| has_plain_lead(kernel, op)) {
            self.code.ctx.keep_order(true);
            self.is_leading = true;
        }
        if block.schedule.is_empty() {
            return self.in_order(&block.ops);
        }
        block.schedule.iter().try_for_each(|step| match step.action {
            Action::Whole { op } => self.op(op),
            Action::Part { op, part } => self.part(op, part, 0),
            Action::Start { op } => self.start_early(op),
            other => Err(Error::internal(format!("{other:?} is outside a pipelined loop"))),
        })
    }

    /// Ends the code that [leads](has_plain_lead) to a loop, if this is such.
    fn end_lead(&mut self) {
        if std::mem::take(&mut self.is_leading) {
            self.code.ctx.keep_order(false);
        }
    }

    fn op(&mut self, op: OpId) -> Result<()> {
        let kernel = self.kernel;
        match &kernel[op].kind {
            Kind::Load { .. } if kernel.is_deferred(kernel[op].result()) => {}
            Kind::Load { .. } => self.load(&[op]),
            Kind::Store { access, .. } if !kernel[op].results.is_empty() => {
                self.fetch_add(op, access)
            }
            Kind::Store { access, atomic } => self.store(op, access, *atomic),
            Kind::Copy(_) | Kind::Write { .. } => self.stage(op)?,
            Kind::Deallocate => self.return_buffers(kernel.source(op)),
            _ if let Some(guard) = kernel[op].guard() => self.guarded_maps(op, guard),
            Kind::Map { packed: false, .. } if kernel.parts(op) == 1 => self.whole_map(op),
            Kind::Read(_) | Kind::Map { .. } | Kind::Product(_) | Kind::Reduce { .. } => {
                (0..kernel.parts(op)).try_for_each(|part| self.part(op, part, 0))?;
            }
            Kind::Convert => {
                let source = self.tile(kernel.source(op));
                let converted = self.converted(source, kernel.layout(kernel[op].result()))?;
                self.bind(kernel[op].result(), converted);
            }
            &Kind::Scan { reduction, axis } => self.scan(op, reduction, axis)?,
            Kind::Transpose | Kind::Reindex(_) => self.rearrange(op)?,
            Kind::Loop(inner) => self.emit_loop(op, inner)?,
            Kind::Branch { condition, body } => self.branch(op, *condition, *body)?,
            Kind::Yield => self.carry(op),
            Kind::Fence => self.code.ctx.fence_workgroup(),
            Kind::Release => self.release(),
            Kind::Acquire => self.code.ctx.acquire(),
            Kind::AtomicAdd { address, amount, .. } => {
                self.atomic_add(*address, *amount, kernel[op].result())?
            }
            Kind::Assert { condition, message } => self.assert(*condition, message),
        }
        self.check_size()
    }

    /// Issues the first loads of `op` ahead of the operations before it.
    fn start_early(&mut self, op: OpId) -> Result<()> {
        match &self.kernel[op].kind {
            Kind::Loop(inner) => self.start_loop(op, inner)?,
            Kind::Load { .. } => self.start_load(op),
            _ => self.fetched = Some(self.fetch_fills(op)),
        }
        Ok(())
    }

    fn check_size(&self) -> Result<()> {
        if self.code.ctx.emitted() <= MAX_INSTRUCTIONS {
            return Ok(());
        }
        let message = format!(
            "the kernel needs more than {MAX_INSTRUCTIONS} instructions; use smaller tiles in a loop"
        );
        Err(Error::limit(Resource::KernelSize, message))
    }

    fn bind(&mut self, value: ValueId, tile: impl Into<Rc<Tile>>) {
        self.values[value.index()] = Some(Binding::Tile(tile.into()));
    }

    fn bind_scalar(&mut self, value: ValueId, expr: ExprId) {
        self.bind(value, Tile::new(Layout::uniform(self.kernel.threads()), vec![expr]));
    }

    /// An expression of the kernel with its scalars replaced by what holds them here.
    fn scalar(&mut self, expr: ExprId) -> ExprId {
        let has_scratch = !self.scratch.is_empty();
        let may_change =
            |facts: &Facts| facts.reads_values || has_scratch && facts.variance > Variance::Launch;
        let cone = self.code.exprs.cone_where(expr, may_change);
        if cone.is_empty() {
            return expr;
        }
        self.code.exprs.substitute(&cone, |exprs, id| match exprs.get(id) {
            Expr::Scratch(index) => Some(self.scratch[index as usize]),
            Expr::Value(value) => match &self.values[value.index()] {
                Some(Binding::Tile(tile)) if self.kernel[value].shape == SCALAR => {
                    Some(tile.elements[0])
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// `access` with its scalars as they are held here.
    fn resolve(&mut self, access: &Access) -> Access {
        Access {
            address: self.scalar(access.address),
            extent: access.extent.map(|extent| self.scalar(extent)),
            origin: access.origin.map(|origin| self.scalar(origin)),
            stride: self.scalar(access.stride),
            ..*access
        }
    }
}
