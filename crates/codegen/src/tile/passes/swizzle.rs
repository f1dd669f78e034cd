//! Has `ldsmodel` pad or swizzle each tile in LDS for the accesses that it really gets.

use ldsmodel::Op as LdsOp;

use super::Settings;
use crate::{
    Result,
    expr::ValueId,
    layout::{Image, LdsPattern, Vectors},
    tile::{Kernel, Kind, OpId, Space, Stream, Uses},
};

/// The bytes after each line where speed does not matter.
const SLOW_PADDING: u32 = 16;

/// A search for an arrangement. A pipelined loop's tiles are often also copied before or after it.
struct Search {
    plain: Image,
    accesses: Vec<(LdsOp, Vectors)>,
    direct: Option<u32>,
    slack: u32,
    found: Image,
}

pub(super) fn run(kernel: &mut Kernel, _: &Settings) -> Result<()> {
    let (uses, room) = (Uses::new(kernel), u64::from(kernel.target.limits().lds_bytes));
    let mut searches = Vec::new();
    for block in uses.blocks(kernel) {
        let fills = kernel.fills(block);
        let pipeline =
            uses.owner(block).and_then(|owner| kernel[owner].as_loop()?.pipeline.as_ref());
        let buffers = pipeline.map_or(1, |pipeline| pipeline.buffers);
        let bytes = kernel.lds_bytes(&fills, buffers);
        // Padding must not cost the second workgroup its room.
        let spare = if 2 * bytes <= room { room / 2 } else { room }.saturating_sub(bytes);
        let streams = pipeline.map_or(Vec::new(), |pipeline| pipeline.streams.clone());
        pad_tensors(kernel, &uses, &streams, room.saturating_sub(bytes) as f64 / bytes as f64)?;
        for &fill in &fills {
            if !kernel[fill].as_copy().is_some_and(|copy| copy.is_tensor) {
                let slack = spare as u32 / buffers / fills.len() as u32;
                arrange(kernel, &uses, fill, slack, &mut searches)?;
            }
        }
    }
    Ok(())
}

/// Pads the images that tensor loads make, each by at most the share `growth` of its size.
///
/// Those loads cannot swizzle. If padding leaves conflicts in an image that each lane's own loads
/// could make, all such images of the loop get those, which would only queue behind whole tiles.
fn pad_tensors(kernel: &mut Kernel, uses: &Uses, streams: &[Stream], growth: f64) -> Result<()> {
    let (processor, mut padded, mut falls_back) = (kernel.processor(), Vec::new(), false);
    for &Stream { load, motion, .. } in streams {
        let tensor = kernel[load].as_copy().filter(|copy| copy.is_tensor);
        let Some((copy, motion)) = tensor.zip(motion) else { continue };
        let (value, image) = (kernel[load].result(), kernel.image(kernel[load].result()));
        let writes = LdsPattern::new(&copy.writes, image.bits, LdsOp::write)?;
        let (slack, share) = (f64::from(image.bytes()) * growth, image.lines / kernel.waves);
        let (image, conflicts) =
            image.padded(processor, &reads(kernel, uses, value)?, writes, slack as u32, share);
        let bytes = copy.loads.bytes(image.bits);
        let suits_lanes = copy.batch == 1
            && copy.access.unpadded[1 - motion.axis]
            && bytes >= 4
            && processor.direct_to_lds().is_some_and(|route| route.widths.contains(&bytes));
        falls_back |= suits_lanes && conflicts > 0;
        padded.push((load, image, suits_lanes));
    }
    for (load, image, suits_lanes) in padded {
        let value = kernel[load].result();
        match &mut kernel[load].kind {
            Kind::Copy(copy) if falls_back && suits_lanes => {
                (copy.is_tensor, copy.writes) = (false, copy.loads.clone())
            }
            _ => kernel[value].space = Space::Lds(image),
        }
    }
    Ok(())
}

/// The accesses with which the image `value` is read.
fn reads<'k>(kernel: &'k Kernel, uses: &Uses, value: ValueId) -> Result<Vec<LdsPattern<'k>>> {
    let pattern = |&user: &OpId| match &kernel[user].kind {
        Kind::Read(read) => Some(read.pattern(kernel.processor(), kernel.image(value).bits)),
        _ => None,
    };
    uses.users(value).iter().filter_map(pattern).collect()
}

/// Arranges the image that `fill` makes, with `slack` bytes to spare, unless one of the earlier
/// `searches` has the answer.
fn arrange(
    kernel: &mut Kernel,
    uses: &Uses,
    fill: OpId,
    slack: u32,
    searches: &mut Vec<Search>,
) -> Result<()> {
    let (value, processor, writes) =
        (kernel[fill].result(), kernel.processor(), kernel.writes(fill));
    // Padded lines take no search, and the fewest instructions to address.
    let mut padded = *kernel.image(value);
    let line = padded.arrangement.row_bytes;
    if line.is_multiple_of(SLOW_PADDING)
        && padded.lines * SLOW_PADDING <= slack
        && uses.ancestors(fill).any(|op| uses.is_slow_path(kernel, op))
    {
        padded.arrangement.row_bytes += SLOW_PADDING;
        kernel[value].space = Space::Lds(padded);
        return Ok(());
    }
    let (image, mut patterns) = (*kernel.image(value), reads(kernel, uses, value)?);
    // The writes to a plane follow one another, so no swizzle makes them conflict.
    if image.planes == 1 {
        patterns.push(LdsPattern::new(&writes, image.pitch, LdsOp::write)?);
    }
    let in_lane_order = kernel[fill].as_copy().is_some_and(|copy| copy.is_direct)
        && processor.direct_to_lds().is_some_and(|direct| !direct.per_lane_address);
    let direct = in_lane_order.then(|| writes.bytes(kernel.written_image(fill).pitch));
    let accesses: Vec<_> = patterns.iter().map(|it| (it.op, it.vectors.clone())).collect();
    // What was best with more room is still best, if it fits.
    let answers = |it: &&Search| {
        (it.plain, it.direct, &it.accesses) == (image, direct, &accesses)
            && (it.slack == slack || it.slack > slack && it.found.bytes() == image.bytes())
    };
    let arranged = match searches.iter().find(answers) {
        Some(earlier) => earlier.found,
        None => image.arranged(processor, &patterns, slack, direct)?,
    };
    searches.push(Search { plain: image, accesses, direct, slack, found: arranged });
    kernel[value].space = Space::Lds(arranged);
    Ok(())
}
