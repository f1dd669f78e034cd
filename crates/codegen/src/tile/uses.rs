//! Where each operation and value of a kernel is, and who reads what.

use smallvec::SmallVec;

use super::{BlockId, Kernel, Kind, OpId, Operand};
use crate::expr::{Expr, ExprId, Op as Arithmetic, ValueId};

/// An analysis of a kernel as it was when this was made.
pub(crate) struct Uses {
    /// Every operation in program order, with each body after its loop or branch.
    order: Vec<OpId>,
    ops: Vec<OpPlace>,
    /// By block: its loop or branch.
    owners: Vec<Option<OpId>>,
    values: Vec<ValuePlace>,
}

#[derive(Clone, Copy, Default)]
struct OpPlace {
    block: BlockId,
    /// Where it is in program order, and where what follows its body is.
    position: u32,
    end: u32,
}

#[derive(Default)]
struct ValuePlace {
    /// A block's argument counts as defined by the block's owner.
    definition: OpId,
    scope: BlockId,
    /// In program order, once for each expression that reads it.
    users: SmallVec<[OpId; 6]>,
}

impl Uses {
    pub(crate) fn new(kernel: &Kernel) -> Self {
        let mut uses = Self {
            order: Vec::with_capacity(kernel.ops.len()),
            ops: vec![OpPlace::default(); kernel.ops.len()],
            owners: vec![None; kernel.blocks.len()],
            values: kernel.values.iter().map(|_| ValuePlace::default()).collect(),
        };
        uses.visit(kernel, BlockId::ENTRY);
        uses
    }

    fn visit(&mut self, kernel: &Kernel, block: BlockId) {
        for (id, op) in kernel.ops(block) {
            let position = self.order.len() as u32;
            self.order.push(id);
            kernel.reads(id).for_each(|value| self.values[value.index()].users.push(id));
            self.define(&op.results, id, block);
            if let Some(body) = op.body() {
                self.owners[body.0 as usize] = Some(id);
                self.define(&kernel[body].arguments, id, body);
                self.visit(kernel, body);
            }
            self.ops[id.0 as usize] = OpPlace { block, position, end: self.order.len() as u32 };
        }
    }

    fn define(&mut self, values: &[ValueId], definition: OpId, scope: BlockId) {
        for value in values {
            let place = &mut self.values[value.index()];
            (place.definition, place.scope) = (definition, scope);
        }
    }

    /// Every operation, in program order.
    pub(crate) fn ops(&self) -> &[OpId] {
        &self.order
    }

    /// Every block, outer ones first.
    pub(crate) fn blocks(&self, kernel: &Kernel) -> Vec<BlockId> {
        let bodies = self.order.iter().filter_map(|&op| kernel[op].body());
        [BlockId::ENTRY].into_iter().chain(bodies).collect()
    }

    /// The operations in the body of `owner`, and in the bodies within that.
    pub(crate) fn within(&self, owner: OpId) -> &[OpId] {
        let OpPlace { position, end, .. } = self.ops[owner.0 as usize];
        &self.order[position as usize + 1..end as usize]
    }

    pub(crate) fn block(&self, op: OpId) -> BlockId {
        self.ops[op.0 as usize].block
    }

    pub(crate) fn position(&self, op: OpId) -> u32 {
        self.ops[op.0 as usize].position
    }

    pub(crate) fn owner(&self, block: BlockId) -> Option<OpId> {
        self.owners[block.0 as usize]
    }

    /// The loop whose body `block` is.
    pub(crate) fn loop_of(&self, kernel: &Kernel, block: BlockId) -> Option<OpId> {
        self.owner(block).filter(|&owner| kernel[owner].as_loop().is_some())
    }

    /// `op`, and then each loop or branch around it.
    pub(crate) fn ancestors(&self, op: OpId) -> impl Iterator<Item = OpId> {
        std::iter::successors(Some(op), |&op| self.owner(self.block(op)))
    }

    /// Whether `value` was there when the analysis was made.
    pub(crate) fn knows(&self, value: ValueId) -> bool {
        value.index() < self.values.len()
    }

    pub(crate) fn definition(&self, value: ValueId) -> OpId {
        self.values[value.index()].definition
    }

    /// The block in which `value` is known.
    pub(crate) fn scope(&self, value: ValueId) -> BlockId {
        self.values[value.index()].scope
    }

    pub(crate) fn users(&self, value: ValueId) -> &[OpId] {
        &self.values[value.index()].users
    }

    /// Whether `value` is an argument of its block.
    pub(crate) fn is_argument(&self, value: ValueId) -> bool {
        self.block(self.definition(value)) != self.scope(value)
    }

    /// Whether `value` is made within the body of `owner`.
    pub(crate) fn is_inside(&self, value: ValueId, owner: OpId) -> bool {
        self.owner(self.scope(value)).is_some_and(|own| self.ancestors(own).any(|op| op == owner))
    }

    /// Whether `expr` reads anything that is made within the body of `owner`.
    pub(crate) fn varies_in(&self, kernel: &Kernel, expr: ExprId, owner: OpId) -> bool {
        kernel.exprs.values(expr).any(|value| self.is_inside(value, owner))
    }

    /// Whether `op` nests loops of products and lets none be pipelined. Its graph is not after speed there.
    pub(crate) fn is_slow_path(&self, kernel: &Kernel, op: OpId) -> bool {
        let within = || self.within(op).iter().map(|&inside| &kernel[inside]);
        let mut loops = within().filter_map(|op| op.as_loop()).peekable();
        kernel[op].as_loop().is_some_and(|outer| outer.is_unpipelined)
            && loops.peek().is_some()
            && loops.all(|inner| inner.is_unpipelined)
            && within().any(|op| op.is_product())
    }

    /// Whether `op` could as well happen at `later`: nothing between them changes memory.
    pub(crate) fn can_defer(&self, kernel: &Kernel, op: OpId, later: OpId) -> bool {
        let between = &self.order[self.position(op) as usize..self.position(later) as usize];
        let is_harmless =
            |&op: &OpId| kernel[op].is_pure() || matches!(kernel[op].kind, Kind::Deallocate);
        self.block(op) == self.block(later) && between.iter().all(is_harmless)
    }

    /// Whether what `load` reads stays the same while the loop `owner` runs.
    pub(crate) fn is_constant_in(&self, kernel: &Kernel, load: OpId, owner: OpId) -> bool {
        !self.within(owner).iter().map(|&op| &kernel[op]).any(|op| {
            matches!(op.kind, Kind::Release | Kind::Acquire)
                || !op.is_pure() && op.buffer() == kernel[load].buffer()
        })
    }

    /// How much `root` grows with each iteration of the loop `owner`, if it reads nothing from the
    /// body but the index.
    pub(crate) fn slope(&self, kernel: &Kernel, root: ExprId, owner: OpId) -> Option<i64> {
        let (exprs, index) = (&kernel.exprs, *kernel[kernel[owner].body()?].arguments.last()?);
        let cone = exprs.cone_where(root, |facts| facts.reads_values);
        let mut slopes: Vec<i64> = Vec::new();
        for &id in &cone {
            let of = |operand| cone.binary_search(&operand).map_or(0, |at| slopes[at]);
            slopes.push(match exprs.get(id) {
                Expr::Value(value) if value == index => 1,
                Expr::Value(value) if self.is_inside(value, owner) => return None,
                Expr::Apply(Arithmetic::Add, [a, b, _]) => of(a).checked_add(of(b))?,
                Expr::Apply(Arithmetic::Sub, [a, b, _]) => of(a).checked_sub(of(b))?,
                Expr::Apply(Arithmetic::Mul, [a, b, _]) if of(a) != 0 => {
                    of(a).checked_mul(exprs.as_int(b)?)?
                }
                Expr::Apply(Arithmetic::Shr, [a, b, _]) if of(a) != 0 => {
                    let shift = exprs.as_int(b).filter(|shift| (0..32).contains(shift))?;
                    (of(a) % (1 << shift) == 0).then(|| of(a) >> shift)?
                }
                other if other.operands().iter().all(|&operand| of(operand) == 0) => 0,
                _ => return None,
            });
        }
        Some(slopes.pop().unwrap_or(0))
    }

    /// If all that `operand` reads from `block` is loaded there and at most reindexed: those loads
    /// and reindexings, in program order. The block's index may be read too.
    pub(crate) fn loaded_inputs(
        &self,
        kernel: &Kernel,
        operand: &Operand,
        block: BlockId,
    ) -> Option<Vec<OpId>> {
        let index = self.loop_of(kernel, block).and(kernel[block].arguments.last());
        let (mut pending, mut inputs) = (vec![operand.expr], Vec::new());
        while let Some(expr) = pending.pop() {
            let inside = kernel
                .exprs
                .values(expr)
                .filter(|value| self.scope(*value) == block && Some(value) != index);
            for op in inside.map(|value| self.definition(value)) {
                match kernel[op].kind {
                    _ if inputs.contains(&op) => continue,
                    Kind::Load { .. } => {}
                    Kind::Reindex(_) => pending.push(kernel[op].operands[0].expr),
                    _ => return None,
                }
                inputs.push(op);
            }
        }
        inputs.sort_by_key(|&op| self.position(op));
        Some(inputs)
    }

    /// The reindexings beside `load` through which other values reach its place, in program order.
    pub(crate) fn reindexings_before(&self, kernel: &Kernel, load: OpId) -> Vec<OpId> {
        let (mut pending, mut found) = (vec![load], Vec::new());
        while let Some(op) = pending.pop() {
            for input in kernel.reads(op).map(|value| self.definition(value)) {
                let is_reindexing = matches!(kernel[input].kind, Kind::Reindex(_));
                if is_reindexing && self.block(input) == self.block(load) && !found.contains(&input)
                {
                    found.push(input);
                    pending.push(input);
                }
            }
        }
        found.sort_by_key(|&op| self.position(op));
        found
    }

    /// The load that a product's factor in `block` is. In a loop it may also be the largest of the
    /// [`Self::loaded_inputs`] that the factor is computed from, if that is no single row or column.
    pub(crate) fn principal_load(
        &self,
        kernel: &Kernel,
        factor: &Operand,
        block: BlockId,
    ) -> Option<OpId> {
        let is_load = |op: &OpId| matches!(kernel[*op].kind, Kind::Load { .. });
        if let Some(load) = kernel.plain(factor).map(|value| self.definition(value)).filter(is_load)
        {
            return Some(load);
        }
        self.loop_of(kernel, block)?;
        let shape = |op: &OpId| kernel[kernel[*op].result()].shape;
        let loads = self.loaded_inputs(kernel, factor, block)?.into_iter().filter(is_load);
        loads
            .filter(|op| !shape(op).contains(&1))
            .rev()
            .max_by_key(|op| shape(op).iter().product::<u32>())
    }
}
