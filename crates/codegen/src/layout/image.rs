//! A tile in LDS, and the accesses that move it to or from a register layout.

use gpu_arch::Processor;
use ldsmodel::{Lds, Op, Pattern};

use super::{Layout, Point, dividing_power_of_two};
use crate::{Error, Resource, Result, graph::Shape};

/// The most bytes that one lane moves at once. Buffers start on a multiple of it.
pub(super) const WIDEST: u32 = 16;

/// A layout whose registers move to or from memory several at a time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Vectors {
    pub(crate) layout: Layout,
    /// Consecutive registers whose elements are neighbours in memory.
    pub(crate) length: u32,
}

impl Vectors {
    /// The longest that `layout` has along `axis`, for elements of `bits` bits.
    pub(crate) fn along(layout: &Layout, axis: usize, bits: u32) -> Self {
        let layout = layout.along(axis);
        Self { length: dividing_power_of_two(layout.run(axis), 8 * WIDEST / bits), layout }
    }

    /// Vectors in each thread.
    pub(crate) fn count(&self) -> u32 {
        self.layout.len() / self.length
    }

    /// Where vector `index` starts, relative to the thread's first element.
    pub(crate) fn offset(&self, index: u32) -> Point {
        self.layout.offset(index * self.length)
    }

    pub(crate) fn bytes(&self, bits: u32) -> u32 {
        self.length * bits / 8
    }

    /// The bytes of each LDS access: a power of two that divides a vector's.
    pub(crate) fn lds_bytes(&self, bits: u32) -> u32 {
        dividing_power_of_two(self.bytes(bits), WIDEST)
    }
}

/// Accesses to an image, with the instruction that makes them.
#[derive(Clone, Copy)]
pub(crate) struct LdsPattern<'a> {
    pub(crate) vectors: &'a Vectors,
    pub(crate) op: Op,
}

impl<'a> LdsPattern<'a> {
    /// `op` gives the instruction for a number of bytes.
    pub(crate) fn new(
        vectors: &'a Vectors,
        bits: u32,
        op: impl FnOnce(u32) -> Result<Op, ldsmodel::Error>,
    ) -> Result<Self> {
        Ok(Self { vectors, op: op(vectors.lds_bytes(bits)).map_err(internal)? })
    }
}

/// A tile in LDS: lines that run along `axis`, padded or swizzled against bank conflicts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub(crate) axis: usize,
    pub(crate) bits: u32,
    pub(crate) lines: u32,
    pub(crate) arrangement: ldsmodel::Layout,
}

impl Image {
    /// A tile of `shape`, line after line.
    pub(crate) fn plain(shape: Shape, axis: usize, bits: u32) -> Self {
        let arrangement = ldsmodel::Layout::plain(shape[axis] * bits / 8);
        Self { axis, bits, lines: shape[1 - axis], arrangement }
    }

    pub(crate) fn bytes(&self) -> u32 {
        self.arrangement.bytes(self.lines).next_multiple_of(WIDEST)
    }

    pub(crate) fn line_start(&self, line: u32) -> u32 {
        line * self.arrangement.row_bytes + line / self.arrangement.pad_every * self.arrangement.pad
    }

    /// The line and the byte in it of the element at `point`.
    pub(crate) fn locate(&self, point: Point) -> (u32, u32) {
        (point[1 - self.axis], point[self.axis] * self.bits / 8)
    }

    /// The line and byte of each of a thread's accesses, relative to its first element.
    pub(crate) fn offsets(&self, vectors: &Vectors) -> impl Iterator<Item = (u32, u32)> {
        (0..vectors.count()).flat_map(move |index| {
            let (line, byte) = self.locate(vectors.offset(index));
            let width = vectors.lds_bytes(self.bits) as usize;
            (0..vectors.bytes(self.bits)).step_by(width).map(move |step| (line, byte + step))
        })
    }

    /// The same tile, arranged so that `accesses` conflict least. It grows by at most `slack`
    /// bytes. `direct` gives the bytes of each lane when lanes write it one after another.
    pub(crate) fn arranged(
        self,
        processor: Processor,
        accesses: &[LdsPattern<'_>],
        slack: u32,
        direct: Option<u32>,
    ) -> Result<Self> {
        let budget = self.bytes() + slack - slack % WIDEST;
        let mut tile = ldsmodel::Tile::new(self.lines, self.arrangement.row_bytes).budget(budget);
        if let Some(bytes) = direct {
            let wave_bytes = bytes * processor.limits().wave_size;
            tile = tile.unit(bytes).alignment(bytes).lane_contiguous(wave_bytes);
        }
        // A vector of several accesses must stay in one piece, or each would need its own address.
        let lengths = accesses.iter().map(|access| access.vectors.bytes(self.bits));
        if let Some(odd) = lengths.filter(|bytes| !bytes.is_power_of_two()).max() {
            tile = tile.unit(odd);
        }
        let first_access = |access: &LdsPattern| -> Vec<_> {
            access.vectors.layout.lane_origins().into_iter().map(|at| self.locate(at)).collect()
        };
        let first_accesses: Vec<_> = accesses.iter().map(first_access).collect();
        let patterns =
            accesses.iter().zip(&first_accesses).map(|(LdsPattern { vectors, op }, lanes)| {
                let count = vectors.layout.len() * self.bits / 8 / vectors.lds_bytes(self.bits);
                Pattern::new(*op, lanes).weight(count)
            });
        match Lds::new(processor).search(&tile, &patterns.collect::<Vec<_>>()) {
            Ok(choice) => Ok(Self { arrangement: choice.layout, ..self }),
            Err(ldsmodel::Error::OverBudget { bytes, budget }) => Err(Error::limit(
                Resource::Lds,
                format!(
                    "a tile needs {bytes} bytes of LDS and {processor} has {budget}; use a smaller one"
                ),
            )),
            Err(error) => Err(internal(error)),
        }
    }
}

fn internal(error: ldsmodel::Error) -> Error {
    Error::internal(error.to_string())
}
