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

use gpu_arch::{DataType, TransposingRead};

use super::{
    Backoff, Settings,
    bypass::skips_lds,
    direct::{Direct, Reading},
};
use crate::{
    Error, Result,
    expr::ValueId,
    graph::Access,
    layout::{Coalescing, Digit, Image, Layout, REGISTER, Vectors, bits, dividing_power_of_two},
    tile::{
        BlockId, Copy, Kernel, Kind, Lookahead, Motion, Op, OpId, Operand, Order, Read, SCALAR,
        Space, Tiling, Uses, has_tensor_loads, is_read_singly, rewrite::Substitution,
        transposing_read,
    },
};

/// The most streams of a loop with tensor loads. A descriptor takes twelve SGPRs.
const MAX_TENSOR_STREAMS: usize = 4;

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
        let wants_direct = self.settings.mapping.wants_direct_to_lds(processor);
        let may_describe = (1..=MAX_TENSOR_STREAMS).contains(&streams.len())
            && has_tensor_loads(processor)
            && self.settings.backoff < Backoff::Overlap;
        let tile = |(&fill, readers): (&OpId, &Vec<Reader>)| {
            Some((*kernel[fill].access()?, self.reading(fill, readers)))
        };
        let direct = (wants_direct && !streams.is_empty()).then(|| {
            let tiles: Vec<_> = fills.iter().zip(&readers).filter_map(tile).collect();
            // A factor that skips LDS sets the number of buffers by its own needs.
            let may_be_double = self.bypassing.is_empty()
                && self.settings.mapping.stages.is_none_or(|stages| stages == 2);
            Direct::new(kernel, self.block, &tiles, may_be_double)
        });
        let stage = |(fill, readers)| {
            let stream = streams.iter().find(|stream| stream.load == fill);
            let stream = direct.as_ref().zip(stream.map(|stream| stream.motion));
            self.staging(fill, readers, stream, may_describe)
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
        stream: Option<(&Direct<'_>, Option<Motion>)>,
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

        let reading = self.reading(fill, &readers);
        // Turned round on their way, its elements lie close together.
        let reading = if transposes { Reading { pitch: bits, ..reading } } else { reading };
        let direct = stream.filter(|_| !transposes).and_then(|(direct, motion)| {
            let tensor = motion
                .filter(|_| may_describe)
                .and_then(|motion| direct.by_tensor_loads(*access, motion, reading));
            tensor.or_else(|| direct.by_lanes(*access, motion, reading))
        });
        let (copy, image) = direct.unwrap_or_else(|| {
            let all = Coalescing::new(access.shape, access.contiguous, bits, kernel.threads())
                .transposing(transposes);
            // Each load has a register for its offset, so wider ones spare some.
            let is_short = transposes && self.settings.backoff == Backoff::Overlap;
            let wide = is_short.then(|| all.best_of(|each| each.vector_bytes() > 4));
            let best = wide.flatten().unwrap_or_else(|| all.best());
            let image = Image::spaced(best.writes().layout.cover(), axis, bits, reading.pitch);
            (Copy::new(*access, best.loads(), best.writes()), image)
        });
        for Reader { read: Read { fetches: Vectors { layout, .. }, .. }, .. } in &mut readers {
            let later_tiles = Digit::new(copy.batch, axis, access.shape[axis]);
            *layout =
                layout.with(REGISTER, layout.registers().iter().copied().chain([later_tiles]));
        }
        // The indices of gathered lines need a layout that covers the tile, though its loads count bytes.
        let (layout, covered) = (&copy.loads.layout, copy.loads.layout.cover()[contiguous]);
        let further = Digit::new(access.shape[contiguous].div_ceil(covered), contiguous, covered);
        let layout = layout.with(REGISTER, layout.registers().iter().copied().chain([further]));
        Ok(Staging { fill, kind: Kind::Copy(Box::new(copy)), layout, image, readers })
    }

    /// How `readers` read the tile of `load`, if it stays as memory has it.
    fn reading(&self, load: OpId, readers: &[Reader]) -> Reading {
        let (op, bits) = (&self.kernel[load], self.kernel[self.kernel[load].result()].ty.bits());
        let contiguous = op.access().filter(|_| op.blocking().is_none()).map(|it| it.contiguous);
        let k_axes = || readers.iter().map(|reader| reader.factor.map(Tiling::k_axis));
        let is_across = k_axes().any(|k_axis| k_axis.zip(contiguous).is_some_and(|(a, b)| a != b));
        Reading {
            is_factor: k_axes().all(|k_axis| k_axis.is_some()),
            is_along_lines: k_axes().all(|k_axis| k_axis.is_some() && k_axis == contiguous),
            is_across,
            // Each lane's address in a transposing read must be a multiple of a power of two.
            pitch: if is_across { bits.next_power_of_two() } else { bits },
        }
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
}

/// Puts each fill right before its first reader, so that those of one product share their barriers.
/// The reads follow them, and the LDS is given back after the last.
fn rewrite(kernel: &mut Kernel, block: BlockId, staged: Vec<Staging>) {
    for Staging { fill, readers, .. } in &staged {
        kernel.remove(block, *fill);
        kernel.insert_before(block, readers[0].op, *fill);
    }
    for Staging { fill, mut kind, layout, image, readers } in staged {
        let value = kernel[fill].result();
        if let Kind::Copy(copy) = &mut kind
            && image.planes > 1
            && !image.bits.is_power_of_two()
        {
            count_in_bytes(kernel, &mut copy.access);
        }
        (kernel[fill].kind, kernel[value].space) = (kind, Space::Lds(image));
        kernel[fill].operands.iter_mut().for_each(|operand| operand.layout = Some(layout.clone()));
        let (mut last, mut held) = (fill, None::<(OpId, usize)>);
        for Reader { op, factor, read } in readers {
            let before = std::mem::replace(&mut held, held_factor(kernel, op, factor));
            if let Some(((earlier, position), own)) = before.zip(held)
                && (position, &kernel[earlier].operands[1 + position].layout)
                    == (own.1, &kernel[op].operands[1 + position].layout)
            {
                let shared = kernel[earlier].operands[1 + position].clone();
                (kernel[op].operands[1 + position], last) = (shared, op);
                continue;
            }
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

/// Makes `access`, whose elements are narrower than a byte, an access to their bytes.
fn count_in_bytes(kernel: &mut Kernel, access: &mut Access) {
    let (axis, ty) = (access.contiguous, access.ty);
    for count in [&mut access.extent[axis], &mut access.origin[axis], &mut access.stride] {
        *count = kernel.exprs.bytes_of(*count, ty);
    }
    (access.ty, access.shape[axis]) = (DataType::U8, access.shape[axis] * ty.bits() / 8);
}

/// `product` and the `position` of its factor, if it holds all of that factor's fragments from its
/// start to its end. The next product can then use them too, where its own would take as many registers.
fn held_factor(kernel: &Kernel, product: OpId, position: Option<usize>) -> Option<(OpId, usize)> {
    let (tiling, position) = (kernel[product].tiling()?, position?);
    (tiling.order == Order::Tuples && position == 1 - tiling.outer_side())
        .then_some((product, position))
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
