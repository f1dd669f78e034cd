//! Computes once, in a map of its own, a tile that several operations of a pipelined loop evaluate.
//!
//! The emitter would compute it once in any case, for whichever came first. As a map it has its own
//! small parts, which spread evenly, and it can take the registers of the tile that it is made from.
//!
//! ```text
//! %1 = reduce sum (exp2(%0))              %3 = map (exp2(%0))
//! %2 = product(.., f16(exp2(%0)))    =>   %1 = reduce sum (%3)
//!                                         %2 = product(.., f16(%3))
//! ```
//!
//! Nothing else that was computed before a loop is kept for after it. But a skewed loop's first half
//! iteration waits for memory, and its last would wait for its addresses. So those become maps too.

use super::{Backoff, Settings};
use crate::{
    Result,
    expr::{Cone, Expr, ExprId, ValueId},
    graph::Access,
    tile::{BlockId, Kernel, Kind, Op, OpId, Operand, SCALAR, Space, Uses, rewrite::Substitution},
};

/// Each address that is kept takes two SGPRs.
const MAX_ADDRESSES: usize = 4;

pub(super) fn run(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    let uses = Uses::new(kernel);
    for &op in uses.ops() {
        if let Some(inner) = kernel[op].as_loop().filter(|inner| inner.pipeline.is_some()) {
            let body = inner.body;
            while share_one(kernel, body).is_some() {}
            if settings.backoff == Backoff::Nothing && !is_in_pipeline(kernel, &uses, op) {
                share_addresses(kernel, &uses, op);
            }
        }
    }
    Ok(())
}

/// Whether a pipelined loop holds `op`. Its streams start before it, so their addresses cannot come
/// from maps in its body.
fn is_in_pipeline(kernel: &Kernel, uses: &Uses, op: OpId) -> bool {
    uses.ops().iter().any(|&outer| {
        kernel[outer].as_loop().is_some_and(|outer| outer.pipeline.is_some())
            && uses.within(outer).contains(&op)
    })
}

/// If a product comes before the loop `owner`, or a load before its several products, computes the
/// addresses of the accesses after that loop while those operands are on their way.
fn share_addresses(kernel: &mut Kernel, uses: &Uses, owner: OpId) {
    let block = uses.block(owner);
    let (before, after) = kernel[block].ops.split_at(kernel.index_in(block, owner));
    let is_start = |op: &&OpId| kernel[**op].is_product() || kernel[**op].fills_lds();
    let is_chained = uses.within(owner).iter().filter(|&&op| kernel[op].is_product()).count() > 1
        && before.iter().any(|&op| matches!(kernel[op].kind, Kind::Load { .. }));
    let Some(&start) = before.iter().find(is_start).or(is_chained.then_some(&owner)) else {
        return;
    };
    let later = after[1..].iter().flat_map(|op| std::iter::once(op).chain(uses.within(*op)));
    let later: Vec<_> = later.copied().collect();
    let mut held: Vec<(ExprId, ExprId)> = Vec::new();
    for op in later {
        let Some(&Access { address, .. }) = kernel[op].access() else { continue };
        let is_early = |value| {
            uses.knows(value) && uses.position(uses.definition(value)) < uses.position(start)
        };
        let is_wanted = !kernel.exprs.get(address).operands().is_empty()
            && kernel.exprs.values(address).all(is_early)
            && held.len() < MAX_ADDRESSES;
        if is_wanted && held.iter().all(|&(known, _)| known != address) {
            let result = kernel.define(kernel.exprs.ty(address), SCALAR);
            let operand = Operand { expr: address, shape: SCALAR, layout: None };
            let map = kernel.add(Op::new(Kind::Map { part: 1, packed: false }, [operand], result));
            kernel.insert_before(block, start, map);
            held.push((address, kernel[result].expr));
        }
        if let Some(&(_, result)) = held.iter().find(|&&(known, _)| known == address) {
            kernel[op].exprs_mut().filter(|expr| **expr == address).for_each(|expr| *expr = result);
        }
    }
}

fn share_one(kernel: &mut Kernel, body: BlockId) -> Option<()> {
    let readers: Vec<_> = kernel.ops(body).flat_map(|(id, _)| readers(kernel, id)).collect();
    let (first, operand) = readers.iter().enumerate().find_map(|(index, first)| {
        let is_shared =
            |expr: &&ExprId| readers[index + 1..].iter().any(|other| other.tiles.contains(expr));
        let mut shared = first.tiles.iter().rev().filter(is_shared);
        Some((first.op, shared.find_map(|&expr| in_own_layout(kernel, body, expr))?))
    })?;
    let result = kernel.define(kernel.exprs.ty(operand.expr), operand.shape);
    kernel[result].space = Space::Registers(operand.layout.clone()?);
    let substitution = Substitution::of(operand.expr, kernel[result].expr);
    for reader in readers {
        let old = kernel[reader.op].operands[reader.position].clone();
        kernel[reader.op].operands[reader.position] = substitution.operand(kernel, &old);
    }
    let map = kernel.add(Op::new(Kind::Map { part: 1, packed: false }, [operand], result));
    kernel.insert_before(body, first, map);
    Some(())
}

/// An operand that is evaluated beside the products.
struct Reader {
    op: OpId,
    position: usize,
    /// The words that it computes for each element of a tile.
    tiles: Cone,
}

fn readers(kernel: &Kernel, op: OpId) -> impl Iterator<Item = Reader> {
    let is_beside = kernel[op].guard().is_none()
        && matches!(
            kernel[op].kind,
            Kind::Product(_) | Kind::Reduce { .. } | Kind::Map { .. } | Kind::Yield
        );
    let operands = kernel[op].operands.iter().enumerate().filter(move |_| is_beside);
    operands.map(move |(position, operand)| {
        let mut tiles = kernel.exprs.cone_where(operand.expr, |facts| facts.reads_values);
        tiles.retain(|&mut expr| {
            matches!(kernel.exprs.get(expr), Expr::Apply(..))
                && kernel.exprs.ty(expr).bits() == 32
                && !kernel.exprs.facts(expr).is_uniform()
        });
        Reader { op, position, tiles }
    })
}

/// `expr` in the layout of a tile of its own shape that it reads from `body`, if all that it reads
/// is in registers.
fn in_own_layout(kernel: &Kernel, body: BlockId, expr: ExprId) -> Option<Operand> {
    let (spans, values) = (kernel.spans(expr), || kernel.exprs.values(expr));
    let is_own = |value: &ValueId| {
        kernel[body].arguments.contains(value)
            || kernel.ops(body).any(|(_, op)| op.results.contains(value))
    };
    let like =
        values().filter(is_own).find(|&value| kernel[value].shape.map(|size| size > 1) == spans)?;
    (!values().any(|value| kernel.is_deferred(value)))
        .then(|| Operand { expr, ..kernel.operand(like) })
}
