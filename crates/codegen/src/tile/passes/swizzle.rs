//! Has `ldsmodel` pad or swizzle each tile in LDS for the accesses that it really gets.

use ldsmodel::Op as LdsOp;

use super::Settings;
use crate::{
    Result,
    layout::LdsPattern,
    tile::{Kernel, Kind, OpId, Space, Uses},
};

pub(super) fn run(kernel: &mut Kernel, _: &Settings) -> Result<()> {
    let (uses, room) = (Uses::new(kernel), u64::from(kernel.target.limits().lds_bytes));
    for block in uses.blocks(kernel) {
        let fills = kernel.fills(block);
        let pipeline =
            uses.owner(block).and_then(|owner| kernel[owner].as_loop()?.pipeline.as_ref());
        let buffers = pipeline.map_or(1, |pipeline| pipeline.buffers);
        let bytes = kernel.lds_bytes(&fills, buffers);
        // Padding must not cost the second workgroup its room.
        let spare = if 2 * bytes <= room { room / 2 } else { room }.saturating_sub(bytes);
        for &fill in &fills {
            arrange(kernel, &uses, fill, spare as u32 / buffers / fills.len() as u32)?;
        }
    }
    Ok(())
}

/// Arranges the image that `fill` makes, with `slack` bytes to spare.
fn arrange(kernel: &mut Kernel, uses: &Uses, fill: OpId, slack: u32) -> Result<()> {
    let (value, processor, writes) =
        (kernel[fill].result(), kernel.processor(), kernel.writes(fill));
    let (image, mut patterns) = (*kernel.image(value), Vec::new());
    for &user in uses.users(value) {
        if let Kind::Read(read) = &kernel[user].kind {
            patterns.push(read.pattern(processor, image.bits)?);
        }
    }
    patterns.push(LdsPattern::new(&writes, image.bits, LdsOp::write)?);
    let in_lane_order = kernel[fill].as_copy().is_some_and(|copy| copy.is_direct)
        && processor.direct_to_lds().is_some_and(|direct| !direct.per_lane_address);
    let arranged = image.arranged(
        processor,
        &patterns,
        slack,
        in_lane_order.then(|| writes.bytes(image.bits)),
    )?;
    kernel[value].space = Space::Lds(arranged);
    Ok(())
}
