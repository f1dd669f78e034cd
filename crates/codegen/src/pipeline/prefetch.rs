//! Chooses the loops to pipeline, their streams, and how many tiles are on their way at once.

use super::{registers, rotation};
use crate::{
    Error, Resource, Result,
    layout::gcd,
    tile::{
        BlockId, Destination, Kernel, Kind, Lookahead, OpId, Pipeline, Stream, Uses,
        passes::{Backoff, Settings},
    },
};

/// Cycles of matrix work that make the branch back cost about one percent.
pub(super) const BRANCH_INTERVAL: u32 = 4096;
/// Cycles of matrix work below which one iteration cannot hide a global load.
pub(crate) const SHORT_ITERATION: u32 = 1024;
/// The most buffers that are taken unasked. Each makes another copy of the body.
const MAX_BUFFERS: u32 = 4;
/// The most copies of a body that are made just to branch less often.
const MAX_UNROLL: u32 = 4;
/// The most matrix instructions in a body that is pipelined.
const MAX_SLOTS: u32 = 8192;
/// The most registers of a tile that is prefetched for the body's arithmetic. It takes twice as many.
const MAX_RECEIVED_REGISTERS: u32 = 16;

pub(crate) fn prefetch(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    let uses = Uses::new(kernel);
    for block in uses.blocks(kernel) {
        let fills = kernel.fills(block);
        let owner = uses.loop_of(kernel, block);
        let pipeline = owner.and_then(|owner| {
            let rotates =
                settings.backoff < Backoff::Overlap && rotation::applies(kernel, &uses, owner);
            let mut streams = streams(kernel, &uses, owner, &fills, settings.backoff, rotates)?;
            // A loop that may start again cannot tell its first tile by counting.
            if !streams.iter().all(Stream::is_counted) {
                for stream in &mut streams {
                    stream.motion.take_if(|motion| motion.skipped.is_some());
                }
            }
            (!streams.is_empty()).then(|| buffered(kernel, block, streams, settings, rotates))
        });
        check_room(kernel, &fills, pipeline.as_ref().map_or(1, |pipeline| pipeline.buffers))?;
        if let Some(Kind::Loop(inner)) = owner.map(|owner| &mut kernel[owner].kind) {
            inner.pipeline = pipeline;
        }
    }
    Ok(())
}

/// Whether `load` is small, and in a loop whose products it would otherwise hold up.
pub(crate) fn is_worth_prefetching(kernel: &Kernel, uses: &Uses, load: OpId) -> bool {
    let (block, Kind::Load { access, .. }) = (uses.block(load), &kernel[load].kind) else {
        return false;
    };
    let vectors = kernel.loads(load);
    uses.loop_of(kernel, block).is_some()
        && kernel.ops(block).any(|(_, op)| op.fills_lds())
        && vectors.count() * vectors.bytes(access.ty.bits()).div_ceil(4) <= MAX_RECEIVED_REGISTERS
}

fn streams(
    kernel: &Kernel,
    uses: &Uses,
    owner: OpId,
    fills: &[OpId],
    backoff: Backoff,
    rotates: bool,
) -> Option<Vec<Stream>> {
    if fills.is_empty() && !rotates {
        return None;
    }
    let (body, mut lookahead) =
        (kernel[owner].body()?, Lookahead::new(kernel, uses, owner, fills)?);
    let slots: u32 =
        kernel.ops(body).filter_map(|(_, op)| op.tiling()).map(|tiling| tiling.len()).sum();
    if slots > MAX_SLOTS {
        return None;
    }
    if backoff == Backoff::Overlap {
        return lookahead.is_plain().then_some(lookahead.streams);
    }
    if rotates {
        rotation::add_streams(kernel, uses, body, &mut lookahead);
        return Some(lookahead.streams);
    }
    // Backwards, as the loads that only place a stream are no longer needed in the body.
    for &op in kernel[body].ops.iter().rev() {
        if is_worth_prefetching(kernel, uses, op)
            && is_needed_in_body(kernel, uses, &lookahead.streams, op)
        {
            lookahead.try_add(op);
        }
    }
    Some(lookahead.streams)
}

/// Whether the steady state needs the result of `op` in its own iteration.
pub(super) fn is_needed_in_body(
    kernel: &Kernel,
    uses: &Uses,
    streams: &[Stream],
    op: OpId,
) -> bool {
    let is_received = |op| {
        streams.iter().any(|stream| (stream.load, stream.destination) == (op, Destination::Body))
    };
    let needs_it = |&user: &OpId| match kernel[user].kind {
        _ if uses.block(user) != uses.block(op) => true,
        Kind::Load { .. } | Kind::Reindex(_) => {
            !is_received(user) && is_needed_in_body(kernel, uses, streams, user)
        }
        _ => !kernel[user].fills_lds(),
    };
    uses.users(kernel[op].result()).iter().any(needs_it)
}

fn buffered(
    kernel: &Kernel,
    body: BlockId,
    streams: Vec<Stream>,
    settings: &Settings,
    rotates: bool,
) -> Pipeline {
    let (fills, limits) = (kernel.fills(body), kernel.target.limits());
    let fit = |tiles, workgroups: u64| {
        workgroups * kernel.lds_bytes(&fills, tiles) <= limits.lds_bytes.into()
    };
    let any_direct = super::fills::has_direct(kernel, body);
    let cycles = kernel.matrix_cycles(body);

    let double_buffered = 1 + u32::from(!fills.is_empty() && fit(2, 1));
    // A third buffer hides more of memory's latency, if it leaves room for a second workgroup.
    let shared =
        if any_direct && cycles < SHORT_ITERATION && fit(3, 2) { 3 } else { double_buffered };
    // A workgroup that has its compute unit to itself must hide all of it.
    let is_large = !fit(2, 2) || registers::are_sums_many(kernel, body);
    let (latency, period) = (
        kernel.processor().timings().allowances.busy_memory,
        cycles * super::waves_per_simd(kernel),
    );
    let deepest = (2 + latency / period.max(1)).min(MAX_BUFFERS);
    let deep = (shared..=deepest).rfind(|&buffers| any_direct && is_large && fit(buffers, 1));
    // Three buffers would come round together with a long batch's only after dozens of copies.
    let long_batch =
        fills.iter().find_map(|&fill| kernel[fill].as_copy().filter(|it| it.batch > 2));
    let natural = match (deep.unwrap_or(shared), long_batch) {
        (3.., Some(copy)) => 2 + 2 * u32::from(copy.is_tensor && fit(4, 1)),
        (natural, _) => natural,
    };
    // Loads finish in order, so those for LDS run as far ahead as the rotating ones.
    let stages_for = |sets: u32| match any_direct {
        true => (2..=sets).rfind(|&buffers| fit(buffers, 1)).unwrap_or(1),
        false if double_buffered == 2 => sets / 2 * 2 + 1,
        false => sets,
    };
    let stages = match settings.mapping.stages {
        asked if !rotates => asked.unwrap_or(natural),
        asked if settings.backoff >= Backoff::SpareRegisters => {
            asked.unwrap_or(u32::MAX).min(stages_for(2))
        }
        asked => {
            asked.unwrap_or_else(|| stages_for(rotation::sets(kernel, body, &streams, cycles)))
        }
    };
    let buffers = if any_direct { stages } else { stages.min(double_buffered) };
    let register_sets = stages - buffers + 1;
    let rotation = if rotates { register_sets.max(buffers).max(2) } else { 1 };

    let period = |&fill: &OpId| {
        kernel[fill].as_copy().map_or(1, |copy| copy.batch) * kernel.lds_buffers(fill, buffers)
    };
    let least = fills
        .iter()
        .map(period)
        .chain([rotation, scale_sets(kernel, body)])
        .fold(register_sets, |a, b| a / gcd(a, b) * b);
    // A second wave on the SIMD keeps the matrix unit busy during a branch.
    let is_alone = kernel.waves <= limits.simds && !rotates;
    let wanted = if is_alone { (BRANCH_INTERVAL / cycles.max(1)).clamp(1, MAX_UNROLL) } else { 1 };
    Pipeline {
        streams,
        buffers,
        register_sets,
        rotation,
        unroll: (wanted / least).max(1) * least,
        ..Pipeline::default()
    }
}

/// Scales that serve all steps are in use all the time, so they take two sets of registers in turn.
pub(super) fn scale_sets(kernel: &Kernel, body: BlockId) -> u32 {
    let mut packings =
        kernel.ops(body).filter_map(|(_, op)| op.tiling()).flat_map(|it| it.packings);
    1 + u32::from(packings.any(|packing| packing.steps > 1))
}

fn check_room(kernel: &Kernel, fills: &[OpId], buffers: u32) -> Result<()> {
    let (bytes, room) = (kernel.lds_bytes(fills, buffers), kernel.target.limits().lds_bytes);
    if bytes <= room.into() {
        return Ok(());
    }
    let stages = if buffers > 1 { format!(" in {buffers} stages") } else { String::new() };
    let message = format!(
        "the operand tiles need {bytes} bytes of LDS{stages}, and {} has {room}",
        kernel.processor()
    );
    Err(Error::limit(Resource::Lds, message))
}
