//! The vector registers that a block needs at least, and what follows from that.

use gpu_arch::RegisterFile;

use crate::{
    Error, Resource, Result,
    expr::ValueId,
    tile::{BlockId, Destination, Kernel, Kind, Order, Pipeline, SCALAR, Stream, Uses},
};

/// VGPRs left for LDS addresses, the thread's id and passing values.
const RESERVE: u32 = 16;
/// A loop that keeps its order needs more, as its passing values cannot wait for a register.
const PACED_RESERVE: u32 = 6;
/// The tuples of a product that is used up, and the vectors of a read for arithmetic, that are live.
const IN_FLIGHT: u32 = 2;

struct Demand {
    sums: u32,
    rest: u32,
    /// The part of the rest that is fragments from LDS, of which a loop would like a second set.
    fragments: u32,
}

/// AGPRs where the target has nothing else for sums, or where they relieve VGPRs that run short.
pub(super) fn accumulator_file(kernel: &Kernel, uses: &Uses) -> Result<RegisterFile> {
    let limits = kernel.target.limits();
    let budget = limits.vector_budget(kernel.waves);
    let vgprs = budget.min(limits.vgprs);
    let mut demands = uses.blocks(kernel).into_iter().map(|block| demand(kernel, uses, block));
    let is_tight = demands
        .any(|Demand { sums, rest, fragments }| sums + rest + fragments.max(rest / 2) > vgprs);
    let has_agprs_to_spare = limits.agprs > 0 && budget > vgprs && (is_tight || kernel.is_frugal);
    let (file, room) =
        match kernel.target.processor().matrix_unit().accumulates_in_agprs || has_agprs_to_spare {
            true => (RegisterFile::Accumulator, budget.min(limits.agprs)),
            false => (RegisterFile::Vector, vgprs),
        };
    let products = uses.ops().iter().filter(|&&op| kernel[op].is_product());
    match products.map(|&op| registers(kernel, kernel[op].result())).find(|&needed| needed > room) {
        None => Ok(file),
        Some(needed) => Err(Error::limit(
            Resource::Registers(file),
            format!("a product's sums need {needed} {file}s in each wave, which has {room}"),
        )),
    }
}

/// The VGPRs that the loop `body` may spend on hiding latency.
pub(super) fn spare(kernel: &Kernel, uses: &Uses, body: BlockId) -> u32 {
    let (limits, Demand { sums, rest, .. }) = (kernel.target.limits(), demand(kernel, uses, body));
    let budget = limits.vector_budget(kernel.waves);
    let shared = if limits.unified_vector_file { budget.saturating_sub(sums) } else { budget };
    let rest = if super::is_paced(kernel, body) { rest + PACED_RESERVE } else { rest };
    if kernel.is_frugal { 0 } else { shared.min(limits.vgprs).saturating_sub(rest) }
}

/// Whether the sums of `body` take a quarter of the register file. With all else that its waves hold,
/// a second workgroup then seldom fits.
pub(super) fn are_sums_many(kernel: &Kernel, body: BlockId) -> bool {
    let products = kernel.ops(body).filter(|(_, op)| op.is_product());
    let sums: u32 = products.map(|(_, op)| registers(kernel, op.result())).sum();
    4 * sums >= kernel.target.limits().vector_budget(kernel.waves)
}

fn registers(kernel: &Kernel, value: ValueId) -> u32 {
    (kernel.layout(value).len() * kernel[value].ty.bits()).div_ceil(32)
}

fn demand(kernel: &Kernel, uses: &Uses, block: BlockId) -> Demand {
    let mut demand = Demand { sums: 0, rest: RESERVE, fragments: 0 };
    for (id, op) in kernel.ops(block) {
        if matches!(&op.kind, Kind::Read(read) if read.fragment.is_none()) {
            demand.rest += IN_FLIGHT * kernel.part_registers(id);
        }
        let Some(tiling) = op.tiling() else { continue };
        // For a product that is used up, these are the sums that it is merged into.
        let sums = registers(kernel, op.result());
        demand.sums += sums;
        if tiling.order == Order::Tuples {
            demand.rest += IN_FLIGHT * sums / (tiling.repeats[0] * tiling.repeats[1]);
        }
        for (position, factor) in op.operands[1..].iter().enumerate() {
            let source = uses.definition(kernel.plain(factor).expect("factors are split"));
            let live = match (&kernel[source].kind, tiling.order) {
                (Kind::Read(_), _)
                    if super::reads::is_inherited(kernel, uses, id, 1 - tiling.outer_side()) =>
                {
                    0
                }
                (Kind::Read(_), Order::Steps) => tiling.fragments_at_once(position),
                (Kind::Read(_), Order::Tuples) if position % 2 == tiling.outer_side() => {
                    2 * tiling.steps
                }
                // What skips LDS is counted among the prefetched tiles, and packed as it is used.
                _ if uses.block(source) == block
                    && kernel[source]
                        .operands
                        .first()
                        .and_then(|packed| uses.principal_load(kernel, packed, block))
                        .is_some() =>
                {
                    IN_FLIGHT
                }
                _ => tiling.fragments(position),
            };
            let each =
                registers(kernel, kernel[source].result()).div_ceil(tiling.fragments(position));
            demand.rest += live * each;
            if matches!(kernel[source].kind, Kind::Read(_)) {
                demand.fragments += live * each;
            }
        }
    }
    if let Some(pipeline) =
        uses.owner(block).and_then(|owner| kernel[owner].as_loop()?.pipeline.as_ref())
    {
        demand.rest += carried_beside_sums(kernel, uses, block) + prefetched(kernel, pipeline);
    }
    demand
}

/// The registers of the tiles that `body` carries, but for those that end as a product's sums.
fn carried_beside_sums(kernel: &Kernel, uses: &Uses, body: BlockId) -> u32 {
    let is_sums = |value| {
        let op = uses.definition(value);
        let is_used_up = |read| {
            kernel[uses.definition(read)]
                .tiling()
                .is_some_and(|tiling| tiling.order == Order::Tuples)
        };
        kernel[op].is_product() || kernel.reads(op).any(is_used_up)
    };
    let next = kernel
        .yielded(body)
        .iter()
        .filter(|next| next.shape != SCALAR)
        .filter_map(|next| kernel.plain(next));
    next.filter(|&value| !is_sums(value)).map(|value| kernel.layout(value).len()).sum()
}

/// Each load takes an offset, and registers for each tile that is on its way.
fn prefetched(kernel: &Kernel, pipeline: &Pipeline) -> u32 {
    let of_stream = |stream: &Stream| {
        let (op, loads) = (&kernel[stream.load], kernel.loads(stream.load));
        let tiles = match stream.destination {
            _ if op.as_copy().is_some_and(|copy| copy.is_tensor) => return 0,
            _ if op.as_copy().is_some_and(|copy| copy.is_direct) => 0,
            Destination::Lds(_) => pipeline.register_sets,
            Destination::Address(_) => pipeline.rotation,
            Destination::Body => pipeline.rotation.max(2),
        };
        loads.count() * (1 + tiles * loads.bytes(kernel[op.result()].ty.bits()).div_ceil(4))
    };
    pipeline.streams.iter().map(of_stream).sum()
}
