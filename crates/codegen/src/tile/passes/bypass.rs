//! Which factors go from memory to registers without LDS.
//!
//! LDS lets waves share a tile, and lets memory be read in another layout than the product's. A
//! factor needs neither if each element has one wave, and if each lane's elements lie in vectors.
//! The `products` pass numbers rows and K to make those long, and `stage` then leaves the load alone.

use super::{Backoff, Settings};
use crate::tile::{BlockId, Kernel, OpId, Uses, transposing_read};

/// The share of a wave's VGPRs that one tile of such a factor may take. There are at least two.
const REGISTER_SHARE: u32 = 4;
/// Narrower loads cost more than a trip through LDS.
const LEAST_BYTES: u32 = 8;

/// The load behind the factor at `position` of `product`, if a `wave_grid` lets that skip LDS.
pub(super) fn unshared_load(
    kernel: &Kernel,
    uses: &Uses,
    settings: &Settings,
    product: OpId,
    position: usize,
    wave_grid: [u32; 2],
) -> Option<OpId> {
    if wave_grid[1 - position % 2] > 1 || settings.mapping.bypass_lds == Some(false) {
        return None;
    }
    let (block, limits) = (uses.block(product), kernel.target.limits());
    uses.loop_of(kernel, block)?;
    let load = uses.principal_load(kernel, &kernel[product].operands[1 + position], block)?;
    let access = kernel[load].access()?;
    let registers = (access.shape[0] * access.shape[1] * access.ty.bits())
        .div_ceil(32 * limits.wave_size * kernel.waves);
    // Parts of bytes are too slow to turn round in registers, where a read from LDS could do it.
    let bits = kernel.exprs.ty(kernel[product].operands[1 + position].expr).bits();
    let is_better_read = bits < 8
        && kernel[load].contiguous_axis() == Some(position)
        && transposing_read(kernel.processor(), bits).is_some();
    let is_possible = uses.block(load) == block
        && !is_better_read
        && access.ty.bits().is_power_of_two()
        && !access.gathered[access.contiguous];
    let fits = settings.backoff < Backoff::Overlap
        && registers <= limits.vector_budget(kernel.waves).min(limits.vgprs) / REGISTER_SHARE;
    (is_possible && (fits || is_wanted(kernel, block))).then_some(load)
}

/// Whether the factor at `position` of `product`, which has its layouts, skips LDS.
pub(super) fn skips_lds(
    kernel: &Kernel,
    uses: &Uses,
    settings: &Settings,
    product: OpId,
    position: usize,
) -> bool {
    let Some(tiling) = kernel[product].tiling() else { return false };
    let Some(load) = unshared_load(kernel, uses, settings, product, position, tiling.wave_grid)
    else {
        return false;
    };
    let (factor, tile) = (&kernel[product].operands[1 + position], &kernel[kernel[load].result()]);
    // What is repeated or sliced on its way has no layout yet.
    if tile.shape != factor.shape {
        return true;
    }
    let stored = kernel[load].as_stored(kernel.layout_of(factor)).zip(kernel[load].access());
    let bytes =
        stored.map_or(0, |(layout, access)| access.vectors(&layout).bytes(access.ty.bits()));
    bytes >= if is_wanted(kernel, uses.block(product)) { 1 } else { LEAST_BYTES }
}

/// A graph batches its products to keep the waves apart, which LDS and its barriers would undo.
pub(super) fn is_wanted(kernel: &Kernel, block: BlockId) -> bool {
    kernel.ops(block).any(|(id, op)| op.is_product() && kernel.batch(id).count > 1)
}
