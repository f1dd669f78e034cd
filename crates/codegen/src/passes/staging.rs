//! Routes the loaded operands of products through LDS.

use gpu_arch::{Processor, TransposingRead};
use ldsmodel::Op;
use petgraph::graph::NodeIndex;

use super::{Factor, Plan, Stream};
use crate::{
    Error, Result,
    expr::ValueId,
    graph::{Access, Blocking, Node},
    layout::{Digit, Image, Layout, Pieces, Spread},
};

/// Bytes in lines, such as those of block scales, that each use a sliver of a cache line. Fetching
/// two tiles at once halves the cache lines that they take.
const SHORT_LINES: [u32; 2] = [4, 8];

/// A load whose tile goes to LDS, where products read their fragments.
#[derive(Debug)]
pub(crate) struct Staging {
    pub(crate) access: Access,
    pub(crate) spread: Spread,
    pub(crate) image: Image,
    pub(crate) writes: Pieces,
    /// How each factor that it is reads it.
    pub(crate) reads: Vec<(FactorId, Pieces)>,
    /// The image keeps memory's order, although K is not the contiguous axis.
    pub(crate) transposing_read: Option<&'static TransposingRead>,
    /// A pipelined loop loads it without passing through registers.
    pub(crate) is_direct: bool,
    /// Consecutive tiles, one or two, that are fetched as one. `access` spans them all. Half of a
    /// pair's loads are issued a tile early, so that every iteration has its share.
    pub(crate) batch: u32,
}

/// A product, and the position of one of its factors.
pub(crate) type FactorId = (NodeIndex, usize);

impl Staging {
    pub(crate) fn reads_of(&self, id: FactorId) -> &Pieces {
        &self.reads.iter().find(|(reader, _)| *reader == id).expect("a staged factor has reads").1
    }

    /// Registers that hold one tile on its way to LDS.
    pub(crate) fn registers(&self) -> u32 {
        self.loads() * self.spread.vector_bytes().div_ceil(4)
    }

    /// Buffers that it needs to keep `tiles` consecutive tiles.
    pub(crate) fn buffers(&self, tiles: u32) -> u32 {
        if self.batch == 1 { tiles } else { tiles.div_ceil(self.batch) + 1 }
    }

    /// The loads or writes that fill LDS in each iteration.
    pub(super) fn fills(&self) -> u32 {
        (self.writes.layout.len() / self.writes.run).div_ceil(self.batch)
    }

    /// Each thread's global loads for one tile.
    pub(crate) fn loads(&self) -> u32 {
        self.writes.layout.len() / self.spread.vector
    }

    /// Searches for the image's arrangement, with `slack` bytes to spare.
    pub(super) fn arrange(&mut self, processor: Processor, slack: u32) -> Result<()> {
        let in_lane_order = self.is_direct
            && processor.direct_to_lds().is_some_and(|direct| !direct.per_lane_address);
        let direct = in_lane_order.then(|| self.spread.vector_bytes());
        let accesses: Vec<_> =
            self.reads.iter().map(|(_, pieces)| pieces).chain([&self.writes]).collect();
        self.image = self.image.arranged(processor, &accesses, slack, direct)?;
        Ok(())
    }
}

impl Plan<'_> {
    /// The factors that `value` is, if it is a load that nothing else reads and they agree on K.
    pub(super) fn readers(&self, value: ValueId) -> Option<Vec<(FactorId, &Factor)>> {
        let load = self.graph.value(value).node;
        let mut readers = Vec::new();
        for user in self.uses.users(value) {
            let factors = self.products.get(&user)?.factors.iter().enumerate();
            let plain = factors.filter(|(_, factor)| self.uses.plain(factor.term) == Some(value));
            let before = readers.len();
            readers.extend(plain.map(|(position, factor)| ((user, position), factor)));
            if readers.len() - before != self.uses.mentions(user, value)
                || !self.uses.can_defer(load, user)
            {
                return None;
            }
        }
        readers.sort_by_key(|(id, _)| *id);
        let k_axis = readers.first()?.1.k_axis;
        readers.iter().all(|(_, factor)| factor.k_axis == k_axis).then_some(readers)
    }

    /// Plans how the load `value` is staged, with a plain image. If it is a `direct` stream, it
    /// goes straight to LDS where that is possible.
    pub(super) fn stage(&self, value: ValueId, direct: Option<&Stream>) -> Result<Option<Staging>> {
        let Node::Load { access, blocking, .. } = self.graph.nodes[self.graph.value(value).node]
        else {
            return Ok(None);
        };
        let (processor, bits) = (self.target.processor(), access.ty.bits());
        let Some(readers) = self.readers(value) else {
            if blocking.is_some() || bits < 8 {
                return Err(Error::unsupported(format!(
                    "a packed or blocked tile of {} can only be given straight to products beside its load",
                    access.ty
                )));
            }
            return Ok(None);
        };
        let stored = |factor: &Factor| {
            blocking.map_or_else(
                || Ok(factor.layout.clone()),
                |blocking| in_blocks(&factor.layout, blocking),
            )
        };
        let mut layouts =
            readers.iter().map(|(_, factor)| stored(factor)).collect::<Result<Vec<_>>>()?;

        let mut axis = if blocking.is_some() { access.contiguous } else { readers[0].1.k_axis };
        let mut transposing_read = None;
        if axis != access.contiguous
            && let Some(read) = self::transposing_read(processor, bits)
            && readers.iter().all(|(_, factor)| factor.fragment * bits >= read.bytes * 8)
            && let Some(fetched) =
                layouts.iter().map(|layout| fetched_by(read, layout, 1 - axis)).collect()
        {
            (axis, transposing_read, layouts) = (access.contiguous, Some(read), fetched);
        }
        let reads = readers.iter().zip(layouts).map(|(&(id, factor), layout)| {
            let run = crate::layout::dividing_power_of_two(layout.run(axis), factor.fragment);
            let pieces = match transposing_read {
                Some(read) => {
                    Pieces::new(layout, read.bytes * 8 / bits, bits, |_| read.mnemonic.parse())
                }
                None => Pieces::new(layout, run, bits, Op::read),
            };
            Ok((id, pieces?))
        });

        let spread_of = |access: &Access| {
            Spread::new(
                access.shape,
                access.contiguous,
                bits,
                self.target.limits().wave_size,
                self.mapping.waves,
            )
            .transposing(axis != access.contiguous)
        };
        let stream = direct;
        let route =
            processor.direct_to_lds().filter(|_| stream.is_some() && axis == access.contiguous);
        let direct = route.and_then(|route| {
            let line_bytes = access.shape[axis] * bits / 8;
            let adjoins = stream
                .is_some_and(|stream| (stream.axis, stream.step) == (axis, access.shape[axis]));
            let batch = 1 + u32::from(
                adjoins && !route.per_lane_address && SHORT_LINES.contains(&line_bytes),
            );
            let mut wider = access;
            wider.shape[axis] *= batch;
            let spread = spread_of(&wider).best_of(|spread| {
                let bytes = spread.vector_bytes();
                // Short lines can only be swizzled if they are written a dword at a time.
                let fits = route.widths.contains(&bytes)
                    && route.lane_stride(bytes) == bytes
                    && (batch == 1 || bytes == 4);
                fits && (route.per_lane_address || spread.is_lane_contiguous())
            });
            Some((wider, spread?, batch))
        });
        let (access, spread, batch) =
            direct.unwrap_or_else(|| (access, spread_of(&access).best(), 1));
        let writes = Pieces::new(spread.write(), spread.write_run(), bits, Op::write)?;
        let image = Image::plain(writes.layout.cover(), axis, bits);
        let (mut reads, is_direct) = (reads.collect::<Result<Vec<_>>>()?, direct.is_some());
        for (_, pieces) in &mut reads {
            // The batch's later tiles follow as further fragments.
            pieces
                .layout
                .registers
                .extend((batch > 1).then(|| Digit::new(batch, axis, access.shape[axis] / batch)));
        }
        Ok(Some(Staging {
            access,
            spread,
            image,
            writes,
            reads,
            transposing_read,
            is_direct,
            batch,
        }))
    }
}

/// The read that transposes elements of `bits` bits. Those of 12 bytes would need padded lines.
pub(super) fn transposing_read(
    processor: Processor,
    bits: u32,
) -> Option<&'static TransposingRead> {
    processor
        .transposing_reads()
        .iter()
        .find(|read| read.element_bits == bits && read.bytes.is_power_of_two())
}

fn all_bits(digits: &[Digit]) -> impl Iterator<Item = Digit> {
    digits.iter().flat_map(|digit| digit.bits())
}

/// The same elements as `layout`, by where a blocked tensor stores them.
fn in_blocks(layout: &Layout, blocking: Blocking) -> Result<Layout> {
    let block = blocking.shape();
    let stored = |digit: Digit| {
        let mut point = [0; 2];
        point[digit.axis] = u64::from(digit.stride);
        let [row, column] = blocking.position(point).map(|coordinate| coordinate as u32);
        let is_bit = digit.size == 2 && digit.stride.is_power_of_two();
        if is_bit || digit.stride.is_multiple_of(block[digit.axis]) {
            return Ok(Digit::new(digit.size, usize::from(row == 0), row + column));
        }
        Err(Error::unsupported(format!(
            "each wave's share of a blocked tile must be whole {}x{} blocks",
            block[0], block[1]
        )))
    };
    let [registers, lanes, waves] = [&layout.registers, &layout.lanes, &layout.waves]
        .map(|digits| all_bits(digits).map(stored).collect::<Result<Vec<_>>>());
    Ok(Layout::new(registers?, lanes?, waves?))
}

/// What each lane must fetch for `read` to deliver `layout`, if those are runs along `axis`.
fn fetched_by(read: &TransposingRead, layout: &Layout, axis: usize) -> Option<Layout> {
    let sources = read.sources();
    let moves = sources.lane_digits().iter().chain(sources.element_digits()).flat_map(|digit| {
        Digit::new(digit.size, usize::from(digit.axis == gpu_arch::Axis::Column), digit.stride)
            .bits()
    });
    let mut lanes: Vec<_> = all_bits(&layout.lanes).collect();
    let mut wanted = all_bits(&layout.lanes).chain(all_bits(&layout.registers));
    for source in moves {
        let digit = wanted.next().filter(|digit| digit.size == 2)?;
        match source.axis {
            0 => lanes[source.stride.ilog2() as usize] = digit,
            _ if (digit.axis, digit.stride) == (axis, source.stride) => {}
            _ => return None,
        }
    }
    let run = Digit::new(sources.elements(), axis, 1);
    Some(Layout::new([run].into_iter().chain(wanted), lanes, layout.waves.iter().copied()))
}
