//! Issues loads ahead of the operations before them, so that less of memory's latency is waited out.
//!
//! | These loads | Go before |
//! |---|---|
//! | A pipelined loop's first | Most of the product that precedes it, as in a skewed loop |
//! | A pipelined loop's first | The gathered rows that precede it, which must wait for their indices |
//! | A pipelined loop's first | A factor that stays in registers throughout the loop |
//! | Those of a copy to LDS | The loads into registers that precede it, since its way is longer |
//! | Half of those of such a factor | The arithmetic that follows it, which the other half then follow |
//! | Those of a copy to LDS after a loop | The arithmetic on the other operands of its product |

use crate::tile::{Action, BlockId, Kernel, Kind, OpId, ReductionParts, SCALAR, Step, Uses};

/// The matrix instructions that still go ahead of a loop's first loads.
const HEAD_START: usize = 3;

/// Adds the steps that start such operations to the `schedule` of `block`.
pub(super) fn insert(kernel: &Kernel, uses: &Uses, block: BlockId, schedule: &mut Vec<Step>) {
    let ops = &kernel[block].ops;
    for &op in ops.iter().filter(|&&op| kernel[op].as_loop().is_some() && !kernel.is_frugal) {
        compute_while_copying(kernel, op, schedule);
    }
    for (position, &op) in ops.iter().enumerate() {
        let before = |is_harmless: &dyn Fn(OpId) -> bool| -> Vec<_> {
            ops[..position].iter().rev().copied().take_while(|&op| is_harmless(op)).collect()
        };
        let passed = match kernel[op].kind {
            Kind::Loop(_) => {
                let is_slow = |op| is_gathered_row(kernel, op) || is_factor(kernel, uses, op);
                Some(before(&|op| needs_only_registers(kernel, op) || is_slow(op))).filter(
                    |passed| {
                        passed.iter().any(|&op| kernel[op].is_product() || is_slow(op))
                            && can_start(kernel, uses, op, passed)
                    },
                )
            }
            Kind::Copy(_) => {
                let is_tile_load = |op: OpId| {
                    matches!(&kernel[op].kind, Kind::Load { access, .. } if !access.shape.contains(&1))
                        && !kernel.is_deferred(kernel[op].result())
                };
                let passed =
                    before(&|op| is_tile_load(op) || matches!(kernel[op].kind, Kind::Map { .. }));
                let fills = ops[position..].iter().take_while(|&&op| kernel[op].fills_lds());
                let mut read = fills.flat_map(|&fill| kernel.reads(fill));
                let is_free = !read.any(|value| passed.contains(&uses.definition(value)));
                (is_free && passed.iter().any(|&op| is_tile_load(op))).then_some(passed)
            }
            _ => None,
        };
        let Some(passed) = passed.filter(|_| !kernel.is_frugal) else { continue };
        let is_passed = |step: &Step| matches!(step.action, Action::Whole { op } | Action::Part { op, .. } if passed.contains(&op));
        if let Some(own) = schedule.iter().position(|step| step.action == Action::Whole { op }) {
            let first = schedule[..own]
                .iter()
                .rposition(|step| !is_passed(step))
                .map_or(0, |last| last + 1);
            // Loads that wait for room in the queue would hold up the first matrix instructions.
            let is_matrix = |&at: &usize| matches!(schedule[at].action, Action::Part { op, .. } if kernel[op].is_product());
            let first = (first..own).filter(is_matrix).nth(HEAD_START).unwrap_or(first);
            schedule.insert(first, Step { action: Action::Start { op }, ahead: 0 });
        }
    }
    for &op in ops.iter().filter(|&&op| is_factor(kernel, uses, op) && !kernel.is_frugal) {
        compute_while_loading(kernel, op, schedule);
    }
}

/// Puts the arithmetic that follows `load` between the halves of its vectors. The waves queue for the
/// L1, so the last one would otherwise keep all the others waiting for that.
fn compute_while_loading(kernel: &Kernel, load: OpId, schedule: &mut Vec<Step>) {
    let is_apart = |step: &&Step| {
        matches!(step.action, Action::Whole { op } | Action::Part { op, .. }
            if matches!(kernel[op].kind, Kind::Map { .. })
                && kernel.reads(op).all(|value| value != kernel[load].result()))
    };
    let Some(own) = schedule.iter().position(|step| step.action == Action::Whole { op: load })
    else {
        return;
    };
    let count = schedule[own + 1..].iter().take_while(is_apart).count();
    if count > 0 {
        schedule[own..=own + count].rotate_left(1);
        schedule.insert(own, Step { action: Action::Start { op: load }, ahead: 0 });
    }
}

/// Whether a loop of `block` follows a gathered row or a factor, which is reason enough to give that
/// a schedule.
pub(super) fn follows_load(kernel: &Kernel, uses: &Uses, block: BlockId) -> bool {
    let mut ops = kernel[block].ops.iter().copied();
    let is_loop = |op: OpId| kernel[op].as_loop().is_some_and(|inner| inner.pipeline.is_some());
    ops.any(|op| is_gathered_row(kernel, op) || is_factor(kernel, uses, op)) && ops.any(is_loop)
}

/// Whether `op` loads a tile into registers, where it is packed for products.
fn is_factor(kernel: &Kernel, uses: &Uses, op: OpId) -> bool {
    let packs = |&user: &OpId| matches!(kernel[user].kind, Kind::Map { packed: true, .. });
    matches!(kernel[op].kind, Kind::Load { .. })
        && !kernel.is_deferred(kernel[op].result())
        && uses.users(kernel[op].result()).iter().any(packs)
}

fn is_gathered_row(kernel: &Kernel, op: OpId) -> bool {
    matches!(&kernel[op].kind, Kind::Load { access, .. }
        if access.shape.contains(&1) && access.gathered.contains(&true))
}

/// If only arithmetic parts the loop `owner` from a copy, as after a skewed loop, puts that and the
/// arithmetic that follows between the copy's loads and its writes.
fn compute_while_copying(kernel: &Kernel, owner: OpId, schedule: &mut Vec<Step>) {
    let is_map = |step: &&Step| {
        matches!(step.action, Action::Whole { op } | Action::Part { op, .. }
            if matches!(kernel[op].kind, Kind::Map { .. }) && kernel[kernel[op].result()].shape != SCALAR)
    };
    let after_maps = |at: usize| at + schedule[at..].iter().take_while(is_map).count();
    let Some(last) = schedule.iter().position(|step| step.action == Action::Whole { op: owner })
    else {
        return;
    };
    let own = after_maps(last + 1);
    if let Some(&Step { action: Action::Whole { op }, .. }) = schedule.get(own)
        && kernel[op].as_copy().is_some()
        && kernel[op].operands.is_empty()
        && let end = after_maps(own + 1)
        && end > own + 1
    {
        schedule[own..end].rotate_left(1);
        schedule.insert(last + 1, Step { action: Action::Start { op }, ahead: 0 });
    }
}

/// Whether `op` neither touches global memory nor takes LDS.
fn needs_only_registers(kernel: &Kernel, op: OpId) -> bool {
    match kernel[op].kind {
        Kind::Reduce { axis, .. } => !ReductionParts::new(kernel, op, axis).crosses_waves,
        ref kind => {
            matches!(kind, Kind::Product(_) | Kind::Map { .. } | Kind::Read(_) | Kind::Deallocate)
        }
    }
}

/// Whether the loop `owner` can find its first tiles, and room for them, before the `passed` operations.
fn can_start(kernel: &Kernel, uses: &Uses, owner: OpId, passed: &[OpId]) -> bool {
    let Some((inner, pipeline)) =
        kernel[owner].as_loop().and_then(|inner| Some((inner, inner.pipeline.as_ref()?)))
    else {
        return false;
    };
    let bounds = [inner.start, inner.end].into_iter().flat_map(|bound| kernel.exprs.values(bound));
    let mut read =
        bounds.chain(pipeline.streams.iter().flat_map(|stream| kernel.reads(stream.load)));
    let (fills, room) = (kernel.fills(inner.body), u64::from(kernel.target.limits().lds_bytes));
    let (own, others) = (
        kernel.lds_bytes(&fills, pipeline.buffers).max(1),
        kernel.lds_bytes(&kernel.fills(uses.block(owner)), 1),
    );
    // Tiles that go straight to LDS need their buffers at once, which must not cost a SIMD its second wave.
    let is_direct =
        fills.iter().any(|&fill| kernel[fill].as_copy().is_some_and(|copy| copy.is_direct));
    let workgroups =
        |bytes: u64| (room / bytes).min(u64::from(2 / super::waves_per_simd(kernel)).max(1));
    pipeline.streams.iter().all(|stream| stream.motion.is_some())
        && !read.any(|value| passed.contains(&uses.definition(value)))
        && (!is_direct || workgroups(own + others) == workgroups(own))
}
