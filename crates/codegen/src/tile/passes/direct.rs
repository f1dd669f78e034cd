//! Chooses how the tiles of a loop go straight to LDS, without passing through registers.
//!
//! The L1 takes as long over a sliver of a cache line as over all of it, and cannot keep a line from
//! one iteration to the next. So these copies fetch whole lines where they can:
//!
//! | A tile whose lines are | Is fetched |
//! |---|---|
//! | A few bytes, as those of block scales are | Together with the next tiles, as a *batch* |
//! | Several cache lines, with no room for a second buffer | A cache line at a time, as [planes](Image::planes) |

use gpu_arch::DataType;

use crate::{
    graph::Access,
    layout::{Coalescing, Digit, Image, REGISTER, Vectors},
    pipeline::SHORT_ITERATION,
    tile::{BlockId, Copy, Kernel, Motion, transposing_read},
};

/// The most bytes in the lines that are fetched in batches, and in those of a loop with one buffer.
const SHORT_LINE: u32 = 8;
const SHORT_LINE_IF_SINGLE: u32 = 16;
/// A tile that takes at most this share of the LDS is small.
const SMALL_SHARE: u32 = 16;
/// A tensor load fetches this many tiles of such lines at once.
const TENSOR_BATCH: u32 = 4;
/// The tiles that any other batch may have. The loop is unrolled over two batches.
const BATCHES: [u32; 3] = [2, 4, 8];
/// The most lines of a tensor load, and bytes in each. Padded, they still fit its 16-bit fields.
const MAX_TENSOR_SIDE: u32 = 1 << 15;
/// The bytes that each lane loads of a plane.
const PLANE_VECTOR: u32 = 16;

/// What the direct copies of one loop have in common.
pub(super) struct Direct<'k> {
    kernel: &'k Kernel,
    /// The most bytes in a line that is fetched in batches.
    short_line: u32,
    /// The tiles in a batch, unless tensor loads fetch it.
    batch: u32,
    /// The LDS has room for only one tile of each fill.
    is_single: bool,
    /// It then still has room for a second of each small one.
    has_spare_room: bool,
}

/// How one tile is read.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// Only products read it.
    pub(super) is_factor: bool,
    /// They read along its lines, which are not blocks.
    pub(super) is_along_lines: bool,
    /// They read across its lines.
    pub(super) is_across: bool,
    /// As [`Image::pitch`].
    pub(super) pitch: u32,
}

impl<'k> Direct<'k> {
    /// Those of the loop `body`, which loads `tiles` for LDS. Only if it `may_be_double`, with two
    /// buffers, can it have a long batch.
    pub(super) fn new(
        kernel: &'k Kernel,
        body: BlockId,
        tiles: &[(Access, Reading)],
        may_be_double: bool,
    ) -> Self {
        let (timings, limits) = (kernel.processor().timings(), kernel.target.limits());
        let (accesses, room) = (|| tiles.iter().map(|(access, _)| access), limits.lds_bytes);
        // The LDS that the tiles take, if short lines come in batches, of which it holds two.
        let held = |short_line, batch: u32, buffers: u32| -> u32 {
            let of = |(access, reading): &(Access, Reading)| {
                let copies = if is_short(access, short_line) { 2 * batch } else { buffers };
                access.shape[0] * access.shape[1] * reading.pitch / 8 * copies
            };
            tiles.iter().map(of).sum()
        };
        let l1_cycles = |batch: u32| -> u32 {
            let of = |access: &Access| {
                let fetched = line_bytes(access).next_multiple_of(timings.line_bytes);
                let cycles = access.shape[access.strided()] * fetched / timings.l1_rate;
                if is_short(access, SHORT_LINE) { cycles / batch } else { cycles }
            };
            accesses().map(of).sum()
        };
        let matrix_cycles = kernel.matrix_cycles(body) * kernel.waves.div_ceil(limits.simds);

        // A longer batch leaves room for only two buffers, and makes the code longer. So pairs serve
        // if they leave the matrix unit idle for at most a ninth of the time.
        let is_enough = |batch| 8 * l1_cycles(batch) <= 9 * matrix_cycles;
        let may_lengthen = may_be_double && matrix_cycles >= SHORT_ITERATION;
        let batch = BATCHES
            .into_iter()
            .find(|&batch| may_lengthen && is_enough(batch) && held(SHORT_LINE, batch, 2) <= room)
            .unwrap_or(BATCHES[0]);

        let is_single = held(SHORT_LINE, batch, 2) > room;
        let batches_more = is_single && held(SHORT_LINE_IF_SINGLE, batch, 1) <= room;
        let short_line = if batches_more { SHORT_LINE_IF_SINGLE } else { SHORT_LINE };
        let doubled = accesses().filter(|it| is_small(kernel, it) && !is_short(it, short_line));
        let has_spare_room =
            is_single && held(short_line, batch, 1) + doubled.map(tile_bytes).sum::<u32>() <= room;
        Self { kernel, short_line, batch, is_single, has_spare_room }
    }

    /// The copy of `access` by each lane's own loads and its image, if the target has such loads.
    pub(super) fn by_lanes(
        &self,
        mut access: Access,
        motion: Option<Motion>,
        reading: Reading,
    ) -> Option<(Copy, Image)> {
        let (processor, axis, bits) =
            (self.kernel.processor(), access.contiguous, access.ty.bits());
        let (route, is_gathered) = (processor.direct_to_lds()?, access.gathered.contains(&true));
        // Without a bounds check, lanes beyond the tensor fetch something else instead of zeros.
        if route.per_lane_address && (is_gathered || !access.unpadded[1 - motion?.axis]) {
            return None;
        }
        let has_planes = !route.per_lane_address
            && route.widths.contains(&PLANE_VECTOR)
            && reading.is_along_lines
            && motion.is_some()
            && (self.is_single || !bits.is_power_of_two());
        if let Some(planes) = has_planes.then(|| self.by_planes(access)).flatten() {
            return Some(planes);
        }
        let is_batched = is_batchable(&access, motion, reading, self.short_line)
            && !route.per_lane_address
            && !is_gathered;
        let batch = if is_batched { self.batch } else { 1 };
        access.shape[axis] *= batch;
        let best = Coalescing::new(access.shape, axis, bits, self.kernel.threads()).best_of(
            |candidate| {
                let bytes = candidate.vector_bytes();
                // Short lines can only be swizzled if they are written a dword at a time.
                let fits = route.widths.contains(&bytes)
                    && route.lane_stride(bytes) * bits == bytes * reading.pitch
                    && (batch == 1 || bytes == 4);
                fits && (route.per_lane_address || candidate.is_lane_contiguous())
            },
        )?;
        let image = Image::spaced(best.writes().layout.cover(), axis, bits, reading.pitch);
        let is_doubled = self.has_spare_room
            && is_small(self.kernel, &access)
            && batch == 1
            && !route.per_lane_address;
        Some((Copy { batch, is_doubled, ..direct(access, best.loads()) }, image))
    }

    /// The copy of `access` in which each load takes one cache line from several of the tile's lines.
    /// Elements that straddle its vectors are copied as bytes.
    fn by_planes(&self, access: Access) -> Option<(Copy, Image)> {
        let (axis, width) = (access.contiguous, self.kernel.processor().timings().line_bytes);
        let planes = line_bytes(&access) / width;
        if planes < 2 || !line_bytes(&access).is_multiple_of(width) {
            return None;
        }
        let bits = access.ty.bits();
        let unit = if bits.is_power_of_two() { bits } else { DataType::U8.bits() };
        let mut plane = access.shape;
        plane[axis] = width * 8 / unit;
        let best = Coalescing::new(plane, axis, unit, self.kernel.threads()).best_of(|each| {
            each.vector_bytes() == PLANE_VECTOR
                && each.is_lane_contiguous()
                && each.loads().layout.cover()[axis] == plane[axis]
        })?;
        let Vectors { layout, length } = best.loads();
        let image = Image { bits, pitch: bits, planes, ..Image::plain(layout.cover(), axis, unit) };
        let (vector, rest) = layout.registers().split_at(1);
        let further = [Digit::new(planes, axis, plane[axis])];
        let layout = layout.with(REGISTER, [vector, &further, rest].concat());
        Some((direct(access, Vectors { layout, length }), image))
    }

    /// The copy of `access` by tensor loads and its image, if the waves can share its lines.
    pub(super) fn by_tensor_loads(
        &self,
        mut access: Access,
        motion: Motion,
        reading: Reading,
    ) -> Option<(Copy, Image)> {
        let (kernel, axis, bits) = (self.kernel, access.contiguous, access.ty.bits());
        let batch =
            if is_batchable(&access, Some(motion), reading, SHORT_LINE) { TENSOR_BATCH } else { 1 };
        access.shape[axis] *= batch;
        let loads = Coalescing::new(access.shape, axis, bits, kernel.threads()).best().loads();
        let image = Image::plain(loads.layout.cover(), axis, bits);
        let suits = !access.gathered.contains(&true)
            && reading.pitch == bits
            && access.shape[1 - axis] > 1
            && image.lines.is_multiple_of(kernel.waves)
            && image.arrangement.row_bytes.is_multiple_of(4)
            && image.arrangement.row_bytes.max(image.lines) <= MAX_TENSOR_SIDE;
        let mut copy = Copy { is_tensor: true, batch, ..direct(access, loads) };
        // A read that takes half of a vector from each line needs padding that is as fine, and the
        // writes outside the loop must stay aligned under that.
        if let Some(read) = transposing_read(kernel.processor(), bits)
            && reading.is_across
            && bits < 8
        {
            copy.writes.length = copy.writes.length.min(8 * read.bytes / bits);
        }
        suits.then_some((copy, image))
    }
}

fn direct(access: Access, loads: Vectors) -> Copy {
    Copy { is_direct: true, ..Copy::new(access, loads.clone(), loads) }
}

fn line_bytes(access: &Access) -> u32 {
    access.shape[access.contiguous] * access.ty.bits() / 8
}

fn tile_bytes(access: &Access) -> u32 {
    access.shape[access.strided()] * line_bytes(access)
}

fn is_small(kernel: &Kernel, access: &Access) -> bool {
    tile_bytes(access) <= kernel.target.limits().lds_bytes / SMALL_SHARE
}

/// Whether its lines are one or more dwords, a power of two, and at most `most` bytes.
fn is_short(access: &Access, most: u32) -> bool {
    line_bytes(access).is_power_of_two() && (4..=most).contains(&line_bytes(access))
}

/// Whether each tile's lines are short, and go on where those of the tile before end.
fn is_batchable(
    access: &Access,
    motion: Option<Motion>,
    reading: Reading,
    short_line: u32,
) -> bool {
    let axis = access.contiguous;
    reading.is_factor
        && motion == Some(Motion { axis, distance: access.shape[axis], skipped: None })
        && is_short(access, short_line)
}
