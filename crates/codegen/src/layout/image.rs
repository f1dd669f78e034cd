//! A tile in LDS, and the accesses that move it to or from a register layout.

use gpu_arch::Processor;
use ldsmodel::{Lds, Op, Pattern};

use super::{Layout, Point, dividing_power_of_two};
use crate::{Error, Resource, Result, graph::Shape};

/// Buffers start on a multiple of the widest access.
const ALIGNMENT: u32 = 16;

/// A tile in LDS: lines that run along `axis`, padded or swizzled against bank conflicts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub(crate) axis: usize,
    pub(crate) bits: u32,
    pub(crate) lines: u32,
    pub(crate) arrangement: ldsmodel::Layout,
}

/// A register layout cut into the LDS accesses of one thread.
#[derive(Clone, Debug)]
pub(crate) struct Pieces {
    pub(crate) layout: Layout,
    /// Consecutive elements that are neighbours in the image.
    pub(crate) run: u32,
    /// Bytes in each access: a power of two that divides a run's.
    pub(crate) bytes: u32,
    pub(crate) op: Op,
}

impl Pieces {
    /// Accesses by `op` of each `run` elements of `layout`.
    pub(crate) fn new(
        layout: Layout,
        run: u32,
        bits: u32,
        op: impl FnOnce(u32) -> Result<Op, ldsmodel::Error>,
    ) -> Result<Self> {
        let bytes = dividing_power_of_two(run * bits / 8, ALIGNMENT);
        Ok(Self { layout, run, bytes, op: op(bytes).map_err(internal)? })
    }
}

impl Image {
    /// A tile of `shape`, line after line.
    pub(crate) fn plain(shape: Shape, axis: usize, bits: u32) -> Self {
        let arrangement = ldsmodel::Layout::plain(shape[axis] * bits / 8);
        Self { axis, bits, lines: shape[1 - axis], arrangement }
    }

    pub(crate) fn bytes(&self) -> u32 {
        self.arrangement.bytes(self.lines).next_multiple_of(ALIGNMENT)
    }

    pub(crate) fn line_start(&self, line: u32) -> u32 {
        line * self.arrangement.row_bytes + line / self.arrangement.pad_every * self.arrangement.pad
    }

    /// The line and the byte in it of the element at `point`.
    pub(crate) fn locate(&self, point: Point) -> (u32, u32) {
        (point[1 - self.axis], point[self.axis] * self.bits / 8)
    }

    /// The line and byte of each of a thread's accesses, relative to its first element.
    pub(crate) fn offsets(&self, pieces: &Pieces) -> impl Iterator<Item = (u32, u32)> {
        let runs = (0..pieces.layout.len()).step_by(pieces.run as usize);
        runs.flat_map(move |first| {
            let (line, byte) = self.locate(pieces.layout.offset(first));
            let within = (0..pieces.run * self.bits / 8).step_by(pieces.bytes as usize);
            within.map(move |step| (line, byte + step))
        })
    }

    /// The same tile, arranged so that `accesses` conflict least. It grows by at most `slack`
    /// bytes. `direct` gives the bytes of each lane when lanes write it one after another.
    pub(crate) fn arranged(
        self,
        processor: Processor,
        accesses: &[&Pieces],
        slack: u32,
        direct: Option<u32>,
    ) -> Result<Self> {
        let budget = self.bytes() + slack - slack % ALIGNMENT;
        let mut tile = ldsmodel::Tile::new(self.lines, self.arrangement.row_bytes).budget(budget);
        if let Some(bytes) = direct {
            tile = tile
                .unit(bytes)
                .alignment(bytes)
                .lane_contiguous(bytes * processor.limits().wave_size);
        }
        // A run of several accesses must stay in one piece, or each would need its own address.
        let runs = accesses.iter().map(|pieces| pieces.run * self.bits / 8);
        if let Some(odd) = runs.filter(|bytes| !bytes.is_power_of_two()).max() {
            tile = tile.unit(odd);
        }
        let first_accesses: Vec<Vec<_>> = accesses
            .iter()
            .map(|pieces| {
                pieces.layout.lane_origins().into_iter().map(|point| self.locate(point)).collect()
            })
            .collect();
        let patterns = accesses.iter().zip(&first_accesses).map(|(pieces, lanes)| {
            Pattern::new(pieces.op, lanes)
                .weight(pieces.layout.len() * self.bits / 8 / pieces.bytes)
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
