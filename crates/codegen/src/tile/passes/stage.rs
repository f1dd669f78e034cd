//! Routes the loaded operands of products through LDS.
//!
//! Memory is read best in a coalesced layout, and a product needs its instruction's layout, in which
//! several waves hold each element. So a load becomes a copy to LDS, and each reader reads the image.
//! In a loop, an operand that is computed from loads is computed once, on its way there:
//!
//! ```text
//! %0 = load a                    %1 = load b              (in a coalesced layout)
//! %1 = load b             =>     %0 = copy a
//! product(%0, f16(%1))           %2 = write f16(%1)
//!                                product(read %0, read %2)
//! ```

use gpu_arch::TransposingRead;

use super::{Backoff, Settings, bypass::skips_lds};
use crate::{
    Error, Result,
    expr::ValueId,
    graph::Access,
    layout::{Coalescing, Digit, Image, Layout, REGISTER, Vectors, bits, dividing_power_of_two},
    tile::{
        BlockId, Copy, Kernel, Kind, Lookahead, Motion, Op, OpId, Operand, Read, SCALAR, Space,
        Tiling, Uses, has_tensor_loads, is_read_singly, rewrite::Substitution, transposing_read,
    },
};

/// Bytes in lines, such as those of block scales, that each use a sliver of a cache line. Fetching
/// two tiles at once halves the cache lines that they take.
const SHORT_LINES: [u32; 2] = [4, 8];
/// A tensor load fetches this many tiles of such lines at once.
const TENSOR_BATCH: u32 = 4;
/// The most streams of a loop with tensor loads. A descriptor takes twelve SGPRs.
const MAX_TENSOR_STREAMS: usize = 4;
/// The most lines of a tensor load, and bytes in each. Padded, they still fit its 16-bit fields.
const MAX_TENSOR_SIDE: u32 = 1 << 15;

pub(super) fn run(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    let processor = kernel.processor();
    if settings.mapping.direct_to_lds == Some(true) && processor.direct_to_lds().is_none() {
        return Err(Error::unsupported(format!("{processor} cannot load straight into LDS")));
    }
    let mut uses = Uses::new(kernel);
    let factors = |&product: &OpId| {
        (0..kernel[product].operands.len() - 1).map(move |position| (product, position))
    };
    let products = uses.ops().iter().filter(|&&op| kernel[op].is_product());
    let bypassing: Vec<_> = products
        .flat_map(factors)
        .filter(|&(product, position)| skips_lds(kernel, &uses, settings, product, position))
        .collect();
    if settings.backoff < Backoff::Overlap && separate_inputs(kernel, &uses, &bypassing) {
        kernel.remove_dead_ops();
        uses = Uses::new(kernel);
    }
    for block in uses.blocks(kernel) {
        let stager = Stager { kernel, uses: &uses, settings, bypassing: &bypassing, block };
        let mut staged = stager.stagings()?;
        staged.sort_by_key(|staging| kernel[staging.fill].result());
        rewrite(kernel, block, staged);
    }
    Ok(())
}

/// Makes a write of each factor that is computed from loads. Those loads, and the indices of each
/// gathered factor, get copies of their own, as they need layouts of their own. Says if any did.
/// The factors that are `bypassing` LDS, each given by its product and position, get no write.
fn separate_inputs(kernel: &mut Kernel, uses: &Uses, bypassing: &[(OpId, usize)]) -> bool {
    let mut written: Vec<(BlockId, Operand, usize, ValueId)> = Vec::new();
    let mut has_changed = false;
    for &product in uses.ops() {
        let block = uses.block(product);
        let factors =
            if kernel[product].is_product() { kernel[product].operands.len() - 1 } else { 0 };
        for position in 0..factors {
            let factor = Operand { layout: None, ..kernel[product].operands[1 + position].clone() };
            let Some(load) = uses.principal_load(kernel, &factor, block) else { continue };
            if kernel.plain(&factor) == Some(kernel[load].result()) {
                has_changed |= separate_indices(kernel, uses, load, uses.block(load));
                continue;
            }
            if bypassing.contains(&(product, position)) {
                kernel[product].operands[1 + position].expr =
                    with_own_inputs(kernel, uses, &factor, block, Some(load)).expr;
                separate_indices(kernel, uses, load, block);
                has_changed = true;
                continue;
            }
            let (ty, k_axis) = (kernel.exprs.ty(factor.expr), Tiling::k_axis(position));
            if ty.bits() < 8 {
                continue;
            }
            let known = written
                .iter()
                .find(|known| (known.0, &known.1, known.2) == (block, &factor, k_axis));
            let value = known.map(|known| known.3).unwrap_or_else(|| {
                let (own, value) = (
                    with_own_inputs(kernel, uses, &factor, block, None),
                    kernel.define(ty, factor.shape),
                );
                let write = kernel.add(Op::new(Kind::Write { vector: 1 }, [own], value));
                kernel.insert_before(block, product, write);
                value
            });
            kernel[product].operands[1 + position].expr = kernel[value].expr;
            written.push((block, factor, k_axis, value));
            has_changed = true;
        }
    }
    has_changed
}

/// Gives the indices of `load` their own inputs from `block`, and says whether it has any indices.
fn separate_indices(kernel: &mut Kernel, uses: &Uses, load: OpId, block: BlockId) -> bool {
    for index in 0..kernel[load].operands.len() {
        let indices = kernel[load].operands[index].clone();
        kernel[load].operands[index] = with_own_inputs(kernel, uses, &indices, block, None);
    }
    !kernel[load].operands.is_empty()
}

/// `operand` over copies of the loads and reindexings in `block` that it is computed from, but
/// for one that is `kept`.
fn with_own_inputs(
    kernel: &mut Kernel,
    uses: &Uses,
    operand: &Operand,
    block: BlockId,
    kept: Option<OpId>,
) -> Operand {
    let mut substitution = Substitution::default();
    let is_known = kernel.exprs.values(operand.expr).all(|value| uses.knows(value));
    let inputs = is_known.then(|| uses.loaded_inputs(kernel, operand, block)).flatten();
    for input in inputs.unwrap_or_default() {
        if kernel[kernel[input].result()].shape == SCALAR || Some(input) == kept {
            continue;
        }
        let copy = substitution.copy(kernel, input);
        kernel.insert_after(block, input, copy);
        if let Kind::Load { .. } = kernel[copy].kind {
            separate_indices(kernel, uses, copy, block);
        }
    }
    substitution.operand(kernel, operand)
}

/// How one value goes through LDS.
struct Staging {
    /// The load or write that gives the value, and what that becomes.
    fill: OpId,
    kind: Kind,
    /// The layout in which it evaluates its operands.
    layout: Layout,
    image: Image,
    readers: Vec<Reader>,
}

struct Reader {
    op: OpId,
    /// The position of the factor that the value is, if it is one.
    factor: Option<usize>,
    read: Read,
}

struct Stager<'a> {
    kernel: &'a Kernel,
    uses: &'a Uses,
    settings: &'a Settings,
    bypassing: &'a [(OpId, usize)],
    block: BlockId,
}

impl Stager<'_> {
    fn stagings(&self) -> Result<Vec<Staging>> {
        let (kernel, processor) = (self.kernel, self.kernel.processor());
        let (mut fills, mut readers) = (Vec::new(), Vec::new());
        for (id, _) in kernel
            .ops(self.block)
            .filter(|(_, op)| matches!(op.kind, Kind::Load { .. } | Kind::Write { .. }))
        {
            if let Some(found) = self.readers(id) {
                fills.push(id);
                readers.push(found);
            }
        }
        let lookahead = self
            .uses
            .owner(self.block)
            .filter(|_| !fills.is_empty())
            .and_then(|owner| Lookahead::new(kernel, self.uses, owner, &fills));
        let streams = lookahead.map_or(Vec::new(), |lookahead| lookahead.streams);
        let route = processor.direct_to_lds();
        let wants_direct = self
            .settings
            .mapping
            .direct_to_lds
            .unwrap_or(route.is_some_and(|route| route.widths.contains(&16)));
        let may_describe = (1..=MAX_TENSOR_STREAMS).contains(&streams.len())
            && has_tensor_loads(processor)
            && self.settings.backoff < Backoff::Overlap;
        let stage = |(fill, readers)| {
            let stream = streams.iter().find(|stream| stream.load == fill).filter(|_| wants_direct);
            self.staging(fill, readers, stream.map(|stream| stream.motion), may_describe)
        };
        let staged = fills.into_iter().zip(readers).map(stage).collect::<Result<Vec<_>>>()?;

        let is_direct =
            |staging: &Staging| matches!(&staging.kind, Kind::Copy(copy) if copy.is_direct);
        if !streams.is_empty()
            && self.settings.mapping.direct_to_lds == Some(true)
            && !staged.iter().any(is_direct)
        {
            return Err(Error::unsupported(format!(
                "{processor} cannot load these tiles straight into LDS, as they must be transposed on the \
                 way or their lines are no power of two"
            )));
        }
        Ok(staged)
    }

    /// Who reads the result of `fill`, if it is a factor of products beside it that agree on K.
    /// In a loop, other operations may read it too.
    fn readers(&self, fill: OpId) -> Option<Vec<Reader>> {
        let (kernel, value) = (self.kernel, self.kernel[fill].result());
        let is_write = kernel[fill].fills_lds();
        let may_share = self.settings.backoff < Backoff::Overlap
            && self.uses.loop_of(kernel, self.block).is_some()
            && matches!(kernel[fill].kind, Kind::Load { access, blocking: None } if access.ty.bits() >= 8);
        let mut readers = Vec::new();
        for mentions in self.uses.users(value).chunk_by(|a, b| a == b) {
            let op = mentions[0];
            let factors =
                kernel[op].operands.iter().skip(1).enumerate().filter(|_| kernel[op].is_product());
            let before = readers.len();
            let plain = factors.filter(|(_, factor)| kernel.plain(factor) == Some(value));
            readers.extend(plain.map(|(position, _)| Reader {
                op,
                factor: Some(position),
                read: Read::default(),
            }));
            let is_shared = readers.len() - before < mentions.len();
            readers.extend(is_shared.then(|| Reader { op, factor: None, read: Read::default() }));
            if is_shared && !may_share || !is_write && !self.uses.can_defer(kernel, fill, op) {
                return None;
            }
        }
        let mut k_axes = readers.iter().filter_map(|reader| reader.factor).map(Tiling::k_axis);
        let first = k_axes.next()?;
        let is_bypassing = |reader: &Reader| {
            reader.factor.is_none_or(|position| self.bypassing.contains(&(reader.op, position)))
        };
        if readers.iter().all(is_bypassing) {
            return None;
        }
        let has_vectors =
            kernel[fill].access().is_none_or(|access| !access.gathered[access.contiguous]);
        (has_vectors && k_axes.all(|k_axis| k_axis == first)).then_some(readers)
    }

    /// With a `stream`, which may have a motion, the tile goes straight to LDS where it can: by
    /// tensor loads, if the loop `may_describe` its streams.
    fn staging(
        &self,
        fill: OpId,
        mut readers: Vec<Reader>,
        stream: Option<Option<Motion>>,
        may_describe: bool,
    ) -> Result<Staging> {
        let (kernel, op) = (self.kernel, &self.kernel[fill]);
        let (shape, bits) = (kernel[op.result()].shape, kernel[op.result()].ty.bits());
        let load = op.operands.first().filter(|_| op.fills_lds());
        let load = load
            .and_then(|operand| self.uses.principal_load(kernel, operand, self.block))
            .unwrap_or(fill);
        let Kind::Load { access, blocking } = &kernel[load].kind else {
            return Err(Error::internal("a write reads no load"));
        };
        // A write takes the tile as the graph sees it, and a copy as it is stored.
        let (contiguous, blocking) = match op.fills_lds() {
            true => (kernel[load].contiguous_axis().unwrap_or(access.contiguous), None),
            false => (access.contiguous, blocking.as_ref()),
        };
        let axis = self.choose_reads(&mut readers, contiguous, bits, blocking)?;
        let transposes = axis != contiguous;
        if op.fills_lds() {
            // A load that is repeated along its lines has fewer bits for each element.
            let loaded_bits = access.ty.bits() * kernel[kernel[load].result()].shape[contiguous]
                / shape[contiguous];
            let coalescing =
                Coalescing::new(shape, contiguous, loaded_bits.max(4), kernel.threads());
            let Vectors { layout, length } = coalescing.transposing(transposes).best().writes();
            let (image, vector) =
                (Image::plain(layout.cover(), axis, bits), length.min(128 / bits));
            return Ok(Staging { fill, kind: Kind::Write { vector }, layout, image, readers });
        }

        let may_batch = readers.iter().all(|reader| reader.factor.is_some());
        let direct = stream.filter(|_| !transposes).and_then(|motion| {
            let tensor = motion
                .filter(|_| may_describe)
                .and_then(|motion| self.tensor_copy(*access, motion, may_batch));
            tensor.or_else(|| self.direct_copy(*access, motion, may_batch))
        });
        let copy = direct.unwrap_or_else(|| {
            let best = Coalescing::new(access.shape, access.contiguous, bits, kernel.threads())
                .transposing(transposes)
                .best();
            Copy {
                access: *access,
                loads: best.loads(),
                writes: best.writes(),
                is_direct: false,
                is_tensor: false,
                batch: 1,
            }
        });
        for Reader { read: Read { fetches: Vectors { layout, .. }, .. }, .. } in &mut readers {
            let later_tiles = Digit::new(copy.batch, axis, access.shape[axis]);
            *layout =
                layout.with(REGISTER, layout.registers().iter().copied().chain([later_tiles]));
        }
        let (layout, image) =
            (copy.loads.layout.clone(), Image::plain(copy.writes.layout.cover(), axis, bits));
        Ok(Staging { fill, kind: Kind::Copy(Box::new(copy)), layout, image, readers })
    }

    /// Says how each factor is read, and returns the axis along which the image's lines run: K,
    /// unless the tile can stay as memory has it.
    fn choose_reads(
        &self,
        readers: &mut [Reader],
        contiguous: usize,
        bits: u32,
        blocking: Option<&Layout>,
    ) -> Result<usize> {
        let (mut reads, mut axis) = (Vec::new(), contiguous);
        for Reader { op, factor, read } in readers {
            let (Some(position), Some(tiling)) = (*factor, self.kernel[*op].tiling()) else {
                continue;
            };
            let layout = self.kernel.layout_as_read(&self.kernel[*op].operands[1 + position]);
            let stored = blocking.map_or(Some(layout.clone()), |blocking| layout.then(blocking));
            read.fetches.layout = stored.ok_or_else(|| {
                Error::unsupported("each wave's share of a blocked tile must be whole blocks")
            })?;
            read.fragment = Some(layout.len() / tiling.fragments(position));
            let stays = blocking.is_some() || is_read_singly(bits);
            axis = if stays { contiguous } else { Tiling::k_axis(position) };
            reads.push(read);
        }
        if axis != contiguous
            && let Some(instruction) = transposing_read(self.kernel.processor(), bits)
            && reads.iter().all(|read| read.fragment >= Some(instruction.bytes * 8 / bits))
            && let Some(fetched) = reads
                .iter()
                .map(|read| fetched_by(instruction, &read.fetches.layout, contiguous))
                .collect::<Option<Vec<_>>>()
        {
            for (read, layout) in reads.into_iter().zip(fetched) {
                (read.fetches, read.transposes) =
                    (Vectors { layout, length: instruction.bytes * 8 / bits }, true);
            }
            return Ok(contiguous);
        }
        for Read { fetches, fragment, .. } in reads {
            fetches.length = dividing_power_of_two(fetches.layout.run(axis), fragment.unwrap_or(1));
        }
        Ok(axis)
    }

    /// The copy of `access` that does not pass through registers, if the target has one.
    fn direct_copy(
        &self,
        mut access: Access,
        motion: Option<Motion>,
        may_batch: bool,
    ) -> Option<Copy> {
        let (route, axis, bits) =
            (self.kernel.processor().direct_to_lds()?, access.contiguous, access.ty.bits());
        let is_gathered = access.gathered.contains(&true);
        // Without a bounds check, lanes beyond the tensor fetch something else instead of zeros.
        if route.per_lane_address && (is_gathered || !access.unpadded[1 - motion?.axis]) {
            return None;
        }
        let is_paired = may_batch
            && motion == Some(Motion { axis, distance: access.shape[axis], skipped: None })
            && !route.per_lane_address
            && !is_gathered
            && SHORT_LINES.contains(&(access.shape[axis] * bits / 8));
        let batch = 1 + u32::from(is_paired);
        access.shape[axis] *= batch;
        let best = Coalescing::new(access.shape, axis, bits, self.kernel.threads()).best_of(
            |candidate| {
                let bytes = candidate.vector_bytes();
                // Short lines can only be swizzled if they are written a dword at a time.
                let fits = route.widths.contains(&bytes)
                    && route.lane_stride(bytes) == bytes
                    && (batch == 1 || bytes == 4);
                fits && (route.per_lane_address || candidate.is_lane_contiguous())
            },
        )?;
        let (loads, writes) = (best.loads(), best.writes());
        Some(Copy { access, loads, writes, is_direct: true, is_tensor: false, batch })
    }

    /// The copy of `access` by tensor loads, if the waves can share its lines.
    fn tensor_copy(&self, mut access: Access, motion: Motion, may_batch: bool) -> Option<Copy> {
        let (kernel, axis, bits) = (self.kernel, access.contiguous, access.ty.bits());
        let is_batched = may_batch
            && motion == Motion { axis, distance: access.shape[axis], skipped: None }
            && SHORT_LINES.contains(&(access.shape[axis] * bits / 8));
        let batch = if is_batched { TENSOR_BATCH } else { 1 };
        access.shape[axis] *= batch;
        let best = Coalescing::new(access.shape, axis, bits, kernel.threads()).best();
        let (loads, writes) = (best.loads(), best.writes());
        let image = Image::plain(writes.layout.cover(), axis, bits);
        let suits = !access.gathered.contains(&true)
            && access.shape[1 - axis] > 1
            && image.lines.is_multiple_of(kernel.waves)
            && image.arrangement.row_bytes.is_multiple_of(4)
            && image.arrangement.row_bytes.max(image.lines) <= MAX_TENSOR_SIDE;
        suits.then_some(Copy { access, loads, writes, is_direct: true, is_tensor: true, batch })
    }
}

/// Puts each fill right before its first reader, so that those of one product share their barriers.
/// The reads follow them, and the LDS is given back after the last.
fn rewrite(kernel: &mut Kernel, block: BlockId, staged: Vec<Staging>) {
    for Staging { fill, readers, .. } in &staged {
        kernel.remove(block, *fill);
        kernel.insert_before(block, readers[0].op, *fill);
    }
    for Staging { fill, kind, layout, image, readers } in staged {
        let value = kernel[fill].result();
        (kernel[fill].kind, kernel[value].space) = (kind, Space::Lds(image));
        kernel[fill].operands.iter_mut().for_each(|operand| operand.layout = Some(layout.clone()));
        let mut last = fill;
        for Reader { op, factor, read } in readers {
            let result = kernel.define_like(value);
            let read = kernel.add(Op::new(Kind::Read(read), [kernel.operand(value)], result));
            kernel.insert_before(block, op, read);
            if let Some(position) = factor {
                kernel[op].operands[1 + position].expr = kernel[result].expr;
                let layout = kernel.layout_as_read(&kernel[op].operands[1 + position]);
                kernel[op].operands[1 + position].layout = Some(layout.clone());
                kernel[result].space = Space::Registers(layout);
            } else {
                Substitution::of(kernel[value].expr, kernel[result].expr).apply(kernel, op);
            }
            last = if kernel[op].is_product() { op } else { read };
        }
        // A map that uses a product up stays right after it.
        let mut index = kernel.index_in(block, last) + 1;
        let follows = |op: &OpId| matches!(kernel[*op].kind, Kind::Map { .. } | Kind::Deallocate);
        index += kernel[block].ops[index..].iter().take_while(|op| follows(op)).count();
        let deallocate = kernel.add(Op::new(Kind::Deallocate, [kernel.operand(value)], None));
        kernel[block].ops.insert(index, deallocate);
    }
}

/// What each lane must fetch for `read` to deliver `layout`, if those are runs along `axis`.
fn fetched_by(read: &TransposingRead, layout: &Layout, axis: usize) -> Option<Layout> {
    let sources = read.sources();
    let moves = sources.lane_digits().iter().chain(sources.element_digits()).flat_map(|digit| {
        Digit::new(digit.size, usize::from(digit.axis == gpu_arch::Axis::Column), digit.stride)
            .bits()
    });
    let mut lanes: Vec<_> = bits(layout.lanes()).collect();
    let mut wanted = bits(layout.lanes()).chain(bits(layout.registers()));
    for source in moves {
        let digit = wanted.next().filter(|digit| digit.size == 2)?;
        match source.axis {
            0 => lanes[source.stride.ilog2() as usize] = digit,
            _ if (digit.axis, digit.stride) == (axis, source.stride) => {}
            _ => return None,
        }
    }
    let run = Digit::new(sources.elements(), axis, 1);
    Some(Layout::new([run].into_iter().chain(wanted), lanes, layout.waves().iter().copied()))
}
