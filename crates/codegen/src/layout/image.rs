//! A tile in LDS, and the accesses that move it to or from a register layout.

use std::ops::RangeInclusive;

use gpu_arch::Processor;
use ldsmodel::{Lds, Op, Pattern};

use super::{
    Layout, Point, dividing_power_of_two,
    flips::{Flips, Phase, Step},
    gcd,
};
use crate::{Error, Resource, Result, graph::Shape};

/// The most bytes that one lane moves at once. Buffers start on a multiple of it.
pub(super) const WIDEST: u32 = 16;
/// The bytes after which a tensor load can pad, if they are a power of two, and the most that is tried.
const TENSOR_INTERVALS: RangeInclusive<u32> = 16..=1024;
const MAX_TENSOR_PADDING: u32 = 128;

/// A layout whose registers move to or from memory several at a time.
#[derive(Clone, Debug, Default, PartialEq)]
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
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Image {
    pub(crate) axis: usize,
    pub(crate) bits: u32,
    /// The bits that it allows for each element. If those are more, it is accessed only in vectors
    /// that fill [`WIDEST`] bytes so, and their spare bytes come last.
    pub(crate) pitch: u32,
    pub(crate) lines: u32,
    /// Each line is cut into this many equal parts. The first parts of all lines make the first
    /// plane, and so on. `arrangement` is that of one plane, and has no padding if there are more.
    pub(crate) planes: u32,
    pub(crate) arrangement: ldsmodel::Layout,
    /// They take the place of a padding or swizzle, where no such arrangement is as good.
    pub(crate) flips: Flips,
}

impl Image {
    /// A tile of `shape`, line after line.
    pub(crate) fn plain(shape: Shape, axis: usize, bits: u32) -> Self {
        Self::spaced(shape, axis, bits, bits)
    }

    /// The same, with a [`Self::pitch`] of its own.
    pub(crate) fn spaced(shape: Shape, axis: usize, bits: u32, pitch: u32) -> Self {
        let arrangement = ldsmodel::Layout::plain(shape[axis] * pitch / 8);
        let (lines, flips) = (shape[1 - axis], Flips::default());
        Self { axis, bits, pitch, lines, planes: 1, arrangement, flips }
    }

    pub(crate) fn bytes(&self) -> u32 {
        self.arrangement.bytes(self.lines * self.planes).next_multiple_of(WIDEST)
    }

    /// How far `byte` of a line is from the line's start, before any swizzle.
    pub(crate) fn along(&self, byte: u32) -> u32 {
        let width = self.arrangement.row_bytes;
        if self.planes == 1 { byte } else { byte / width * self.lines * width + byte % width }
    }

    /// The bytes that each access moves for `vectors`.
    pub(crate) fn access_bytes(&self, vectors: &Vectors) -> u32 {
        vectors.lds_bytes(self.pitch) * self.bits / self.pitch
    }

    pub(crate) fn line_start(&self, line: u32) -> u32 {
        line * self.arrangement.row_bytes + line / self.arrangement.pad_every * self.arrangement.pad
    }

    /// The address of each line and byte in `places`, moved on by `lines` and `bytes`. Each part of an
    /// address has a loop of its own, which is vectorised or not run at all.
    pub(crate) fn addresses(&self, places: &[(u32, u32)], (lines, bytes): (u32, u32)) -> Vec<u32> {
        let (ldsmodel::Layout { pad, pad_every, .. }, mut unpadded) =
            (self.arrangement, self.arrangement);
        (unpadded.pad, unpadded.pad_every) = (0, 1);
        let address = |&(line, byte): &(u32, u32)| unpadded.address(line + lines, byte + bytes);
        let mut addresses: Vec<_> = places.iter().map(address).collect();
        if self.planes > 1 {
            for (address, (_, byte)) in addresses.iter_mut().zip(places) {
                *address += self.along(byte + bytes) - (byte + bytes);
            }
        }
        if pad > 0 {
            for (address, (line, _)) in addresses.iter_mut().zip(places) {
                *address += (line + lines) / pad_every * pad;
            }
        }
        for (bit, flipped) in self.flips.by_bit() {
            for (address, (line, _)) in addresses.iter_mut().zip(places) {
                *address ^= if ((line + lines) >> bit) & 1 == 1 { flipped } else { 0 };
            }
        }
        addresses
    }

    /// Lines that lie a multiple of this apart differ by a constant.
    pub(crate) fn period(&self) -> u32 {
        self.arrangement.period().max(self.flips.period())
    }

    /// So do the bytes of a line that lie a multiple of this apart.
    pub(crate) fn span(&self) -> u32 {
        if self.planes > 1 {
            return self.planes * self.arrangement.row_bytes;
        }
        ((self.arrangement.mask + 1) * self.arrangement.unit).max(self.flips.span())
    }

    /// The line and the byte in it of the element at `point`.
    pub(crate) fn locate(&self, point: Point) -> (u32, u32) {
        (point[1 - self.axis], point[self.axis] * self.pitch / 8)
    }

    /// The line and byte of each of a thread's accesses, relative to its first element.
    pub(crate) fn offsets(&self, vectors: &Vectors) -> impl Iterator<Item = (u32, u32)> {
        (0..vectors.count()).flat_map(move |index| {
            let (line, byte) = self.locate(vectors.offset(index));
            let width = vectors.lds_bytes(self.pitch) as usize;
            (0..vectors.bytes(self.pitch)).step_by(width).map(move |step| (line, byte + step))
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
        let mut tile = ldsmodel::Tile::new(self.lines, self.arrangement.row_bytes);
        if let Some(bytes) = direct {
            let wave_bytes = bytes * processor.limits().wave_size;
            tile = tile.unit(bytes).alignment(bytes).lane_contiguous(wave_bytes);
        }
        // A vector of several accesses must stay in one piece, or each would need its own address.
        let lengths = accesses.iter().map(|access| access.vectors.bytes(self.pitch));
        let odd = lengths.filter(|bytes| !bytes.is_power_of_two() && self.planes == 1).max();
        if let Some(odd) = odd {
            tile = tile.unit(odd);
        }
        let (lds, samples) = (Lds::new(processor), self.samples(accesses));
        let patterns: Vec<_> = samples.iter().map(Sample::pattern).collect();
        let search = |slack: u32| {
            let budget = self.bytes() / self.planes + slack - slack % WIDEST;
            lds.search(&tile.budget(budget), &patterns).map_err(|error| match error {
                ldsmodel::Error::OverBudget { bytes, budget } => {
                    let message = format!(
                        "a tile needs {bytes} bytes of LDS and {processor} has {budget}; use a smaller one"
                    );
                    Error::limit(Resource::Lds, message)
                }
                other => internal(other),
            })
        };
        // Padding comes last, as it takes room and the longest search.
        let swizzled = search(0)?;
        let mut best = Self { arrangement: swizzled.layout, ..self };
        let mut least = if swizzled.misaligned { u64::MAX } else { swizzled.conflict_cycles };
        if least > 0 && !swizzled.misaligned && odd.is_none() {
            let flipped = self.flipped(lds, &samples, direct);
            let conflicts = flipped.conflicts(lds, &samples);
            if conflicts < least {
                (best, least) = (flipped, conflicts);
            }
        }
        if least > 0 && slack >= WIDEST && self.planes == 1 {
            let padded = search(slack)?;
            if padded.conflict_cycles < least {
                best = Self { arrangement: padded.layout, ..self };
            }
        }
        Ok(best)
    }

    /// This plain image with the padding of a tensor load under which `reads` conflict least, and their
    /// conflict cycles. It grows by at most `slack` bytes, and each load fills `share` lines. The
    /// `writes` outside the pipelined loop need only stay aligned.
    pub(crate) fn padded(
        self,
        processor: Processor,
        reads: &[LdsPattern<'_>],
        writes: LdsPattern<'_>,
        slack: u32,
        share: u32,
    ) -> (Self, u64) {
        let (lds, length) = (Lds::new(processor), self.arrangement.row_bytes);
        let widths = reads.iter().chain([&writes]).map(|access| access.op.alignment());
        let (step, reads) = (widths.fold(4, u32::max), self.samples(reads));
        let intervals = (0..=share.trailing_zeros()).map(|bit| 1 << bit).filter(|lines| {
            (lines * length).is_power_of_two() && TENSOR_INTERVALS.contains(&(lines * length))
        });
        let mut candidates = vec![self];
        for pad in (step..=MAX_TENSOR_PADDING).step_by(step as usize) {
            // A longer line is filled up with zeros, which serves where no interval does.
            let mut longer = self;
            longer.arrangement.row_bytes += pad;
            let skipping = intervals.clone().map(|lines| {
                let mut image = self;
                (image.arrangement.pad, image.arrangement.pad_every) = (pad, lines);
                image
            });
            candidates.extend(skipping.chain([longer]));
        }
        candidates.retain(|image| image.bytes() <= self.bytes() + slack);
        candidates.sort_by_key(Self::bytes);
        let (mut best, mut least) = (self, u64::MAX);
        for image in candidates {
            let conflicts = if least == 0 { break } else { image.conflicts(lds, &reads) };
            if conflicts < least {
                (best, least) = (image, conflicts);
            }
        }
        (best, least)
    }

    /// This plain image with the flips under which `samples` conflict least. Lanes that write it one
    /// after another, `direct` bytes each, can only take their data from elsewhere in their line.
    fn flipped(self, lds: Lds, samples: &[Sample], direct: Option<u32>) -> Self {
        let length = self.arrangement.row_bytes;
        let phases: Vec<_> =
            samples.iter().filter_map(|sample| sample.phase(lds, length)).collect();
        let bank_row =
            (phases.iter().fold(0, |all, phase| all | phase.bank_bits) + 1).next_power_of_two();
        let widths = samples.iter().map(|sample| sample.op.alignment());
        let unit = widths.chain(direct).fold(4, u32::max);
        let may_leave_line = direct.is_none()
            && length.is_power_of_two()
            && (self.lines * length).is_multiple_of(bank_row);
        let reach = |bit: u32| gcd(if may_leave_line { length << bit } else { length }, bank_row);
        Self { flips: Flips::search(&phases, unit, reach), ..self }
    }

    fn samples(&self, accesses: &[LdsPattern<'_>]) -> Vec<Sample> {
        // All planes start in the same bank.
        let in_plane = |(line, byte)| match self.planes {
            1 => (line, byte),
            _ => (line, byte % self.arrangement.row_bytes),
        };
        let locate = |at| in_plane(self.locate(at));
        let sample = |&LdsPattern { vectors, op }: &LdsPattern<'_>| Sample {
            op,
            lanes: vectors.layout.lane_origins().into_iter().map(locate).collect(),
            count: vectors.layout.len() * self.pitch / 8 / vectors.lds_bytes(self.pitch),
        };
        accesses.iter().map(sample).collect()
    }

    /// The cycles that one wave loses to bank conflicts in all its accesses.
    fn conflicts(&self, lds: Lds, samples: &[Sample]) -> u64 {
        let lost = |Sample { op, lanes, count }: &Sample| {
            let addresses = self.addresses(lanes, (0, 0));
            let cycles = lds.cost(*op, &addresses).map_or(0, |cost| cost.conflict_cycles);
            u64::from(*count) * u64::from(cycles)
        };
        samples.iter().map(lost).sum()
    }
}

/// The first of `count` accesses of a wave that conflict alike.
struct Sample {
    op: Op,
    /// Each lane's line, and its byte in that.
    lanes: Vec<(u32, u32)>,
    count: u32,
}

impl Sample {
    fn pattern(&self) -> Pattern<'_> {
        Pattern::new(self.op, &self.lanes).weight(self.count)
    }

    /// Its first phase, in a plain image whose lines have `length` bytes.
    fn phase(&self, lds: Lds, length: u32) -> Option<Phase> {
        let (rule, word) = (lds.rule(self.op).ok()?, self.op.alignment().max(4));
        let mask = rule.phases().next()?;
        let lanes: Vec<_> = (0u32..)
            .zip(&self.lanes)
            .filter(|(lane, _)| mask >> lane & 1 == 1)
            .map(|(_, &at)| at)
            .collect();
        let address = |(line, byte): (u32, u32)| line * length + byte;
        let step = |bit: u32| {
            let (first, other) = (lanes[0], lanes[1 << bit]);
            Step { line: first.0 ^ other.0, address: address(first) ^ address(other) }
        };
        // Lanes that want the same word do not conflict.
        let steps = (0..lanes.len().checked_ilog2()?).map(step).filter(|step| step.address >= word);
        Some(Phase {
            steps: steps.collect(),
            bank_bits: (4 * rule.banks - 1) & !(word - 1),
            count: self.count * rule.phases().count() as u32,
        })
    }
}

fn internal(error: ldsmodel::Error) -> Error {
    Error::internal(error.to_string())
}
