//! The addresses of accesses to a tile in LDS.

use std::sync::Arc;

use isa::{AddressPattern, Operand};
use regalloc::LdsAllocation;

use super::Selector;
use crate::{
    LdsAccess,
    expr::{ExprId, Op},
    layout::{Digit, Image, Point, Term, Vectors, gcd},
};

/// The largest immediate offset of an LDS instruction.
const MAX_IMMEDIATE: u32 = (1 << 16) - 1;

/// The addresses of a thread's accesses to an image, as a few registers and many constants.
#[derive(Clone, Debug)]
pub(crate) struct Addresses {
    /// Each per-thread part, with its values in the first wave.
    bases: Vec<(ExprId, Arc<AddressPattern>)>,
    /// For each access, its base and the constant added to that.
    accesses: Vec<(usize, u32)>,
    /// What each access moves.
    pub(crate) bytes: u32,
}

impl Addresses {
    /// Their per-thread parts, to put others in place of.
    pub(crate) fn bases_mut(&mut self) -> impl Iterator<Item = &mut ExprId> {
        self.bases.iter_mut().map(|(base, _)| base)
    }
}

/// The addresses of some vectors in an image, which the next tile like it has too.
pub(super) struct Addressed {
    image: Image,
    vectors: Vectors,
    addresses: Addresses,
}

/// A buffer, and the block that holds it and its fellows.
#[derive(Clone, Copy)]
pub(crate) struct LdsPlace {
    pub(crate) buffer: LdsAllocation,
    pub(crate) block: LdsAllocation,
}

impl From<LdsAllocation> for LdsPlace {
    fn from(block: LdsAllocation) -> Self {
        Self { buffer: block, block }
    }
}

impl LdsPlace {
    /// What the registers of all accesses to its block hold beside their places in it, if that is
    /// the same for all.
    pub(crate) fn added(self) -> Option<u32> {
        (self.block.bytes <= MAX_IMMEDIATE + 1).then(|| self.split(0).0)
    }

    /// The address of `byte` of the buffer, as a part for a register and an immediate offset.
    fn split(self, byte: u32) -> (u32, u32) {
        let Self { buffer, block } = self;
        let start = if block.offset + block.bytes > MAX_IMMEDIATE + 1 { block.offset } else { 0 };
        let rest = buffer.offset + byte - start;
        (start + (rest & !MAX_IMMEDIATE), rest & MAX_IMMEDIATE)
    }
}

impl Selector {
    /// The bits that `image` flips in the addresses of `line`.
    pub(crate) fn swizzle(&mut self, image: &Image, line: ExprId) -> ExprId {
        let (exprs, arrangement) = (&mut self.exprs, image.arrangement);
        let steering = exprs.with_int(Op::Shr, line, arrangement.shift);
        let steering = exprs.with_int(Op::And, steering, arrangement.mask);
        let swizzle = exprs.with_int(Op::Mul, steering, arrangement.unit);
        if image.flips.is_none() {
            return swizzle;
        }
        image.flips.terms().fold(swizzle, |all, Term { mask, shift }| {
            let bits = exprs.with_int(Op::And, line, mask);
            let direction = if shift < 0 { Op::Shr } else { Op::Shl };
            let placed = exprs.with_int(direction, bits, shift.abs());
            exprs.binary(Op::Xor, all, placed)
        })
    }

    /// The address within `image` at which `line` starts.
    pub(crate) fn line_start(&mut self, image: &Image, line: ExprId) -> ExprId {
        let (exprs, arrangement) = (&mut self.exprs, image.arrangement);
        let data = exprs.with_int(Op::Mul, line, arrangement.row_bytes);
        if arrangement.pad == 0 {
            return data;
        }
        let paddings = exprs.with_int(Op::Div, line, arrangement.pad_every);
        let padding = exprs.with_int(Op::Mul, paddings, arrangement.pad);
        exprs.binary(Op::Add, data, padding)
    }

    /// The addresses of `vectors`. All are `shift` lines and bytes further on, if that is given.
    pub(crate) fn addresses(
        &mut self,
        image: &Image,
        vectors: &Vectors,
        shift: Option<[ExprId; 2]>,
    ) -> Addresses {
        if shift.is_some() {
            return self.new_addresses(image, vectors, shift);
        }
        let is_alike = |known: &&Addressed| known.image == *image && known.vectors == *vectors;
        if let Some(known) = self.addressed.iter().find(is_alike) {
            return known.addresses.clone();
        }
        let addresses = self.new_addresses(image, vectors, None);
        let (image, vectors) = (*image, vectors.clone());
        self.addressed.push(Addressed { image, vectors, addresses: addresses.clone() });
        addresses
    }

    fn new_addresses(
        &mut self,
        image: &Image,
        vectors: &Vectors,
        shift: Option<[ExprId; 2]>,
    ) -> Addresses {
        let layout = &vectors.layout;
        let mut line = self.thread_offset(layout, 1 - image.axis, 8);
        let mut byte = self.thread_offset(layout, image.axis, image.pitch);
        if let Some([lines, bytes]) = shift {
            (line, byte) =
                (self.exprs.binary(Op::Add, line, lines), self.exprs.binary(Op::Add, byte, bytes));
        }
        let (period, span) = (image.period(), image.span());
        // Threads that are whole periods and spans apart behave alike, so one stands for them all.
        let distinct = layout.map(|digit| {
            let (step, cycle) = match digit.axis == image.axis {
                true => (digit.stride * image.pitch, span * 8),
                false => (digit.stride, period),
            };
            Digit { size: digit.size.min(cycle / gcd(cycle, step)), ..digit }
        });
        let located = |origins: Vec<Point>| -> Vec<_> {
            origins.into_iter().map(|point| image.locate(point)).collect()
        };
        let (threads, lanes) = (located(distinct.thread_origins()), located(layout.lane_origins()));

        let mut addresses = Addresses {
            bases: Vec::new(),
            accesses: Vec::with_capacity(vectors.count() as usize),
            bytes: image.access_bytes(vectors),
        };
        let mut values: Vec<Vec<u32>> = Vec::new();
        let mut classes: Vec<((u32, u32), (usize, u32))> = Vec::new();
        for (lines, bytes) in image.offsets(vectors) {
            // Whole periods and spans only add a constant. Whether the rest does is tried out.
            let low = (lines % period, bytes % span);
            let known = classes.iter().find(|(class, _)| *class == low).map(|&(_, found)| found);
            let (base, constant) = known.unwrap_or_else(|| {
                let own = image.addresses(&threads, low);
                let distance = |other: &Vec<u32>| {
                    let distance = own[0].checked_sub(other[0]).filter(|_| shift.is_none())?;
                    own.iter()
                        .zip(other)
                        .all(|(own, other)| *own == other + distance)
                        .then_some(distance)
                };
                let shared = values
                    .iter()
                    .enumerate()
                    .find_map(|(base, other)| Some((base, distance(other)?)));
                let found = shared.unwrap_or_else(|| {
                    let line = self.exprs.with_int(Op::Add, line, low.0);
                    let (start, swizzle) =
                        (self.line_start(image, line), self.swizzle(image, line));
                    let exprs = &mut self.exprs;
                    let mut byte = exprs.with_int(Op::Add, byte, low.1);
                    let width = image.arrangement.row_bytes;
                    if image.planes > 1 {
                        let plane = exprs.with_int(Op::Div, byte, width);
                        let skipped = exprs.with_int(Op::Mul, plane, image.along(width) - width);
                        byte = exprs.binary(Op::Add, byte, skipped);
                    }
                    let address = if image.planes == 1 && span > width {
                        let plain = exprs.binary(Op::Add, start, byte);
                        exprs.binary(Op::Xor, plain, swizzle)
                    } else {
                        let swizzled = exprs.binary(Op::Xor, byte, swizzle);
                        exprs.binary(Op::Add, start, swizzled)
                    };
                    let pattern = AddressPattern::new(image.addresses(&lanes, low));
                    addresses.bases.push((address, pattern));
                    values.push(own);
                    (values.len() - 1, 0)
                });
                classes.push((low, found));
                found
            });
            addresses
                .accesses
                .push((base, constant + image.line_start(lines - low.0) + bytes - low.1));
        }
        addresses
    }

    /// Computes the registers that all of `addresses` need for the image at `place`.
    pub(crate) fn prepare_addresses(&mut self, addresses: &Addresses, place: LdsPlace) {
        let mut last = None;
        for &(base, constant) in &addresses.accesses {
            let (added, _) = place.split(constant);
            if last.replace((base, added)) != Some((base, added)) {
                let address = self.exprs.with_int(Op::Add, addresses.bases[base].0, added);
                self.vector(address);
            }
        }
    }

    /// Access `index` of `addresses`, to the image at `place`.
    pub(crate) fn lds_access(
        &mut self,
        addresses: &Addresses,
        index: u32,
        place: LdsPlace,
    ) -> LdsAccess {
        let (base, constant) = addresses.accesses[index as usize];
        let ((base, pattern), (added, immediate)) = (&addresses.bases[base], place.split(constant));
        let address = self.exprs.with_int(Op::Add, *base, added);
        let access = LdsAccess::new(self.vector(address)).offset(immediate);
        access.region(place.buffer.offset, place.buffer.bytes).modelled(pattern.clone())
    }

    /// Access `index` of `addresses` without an immediate offset.
    pub(crate) fn lds_address(
        &mut self,
        addresses: &Addresses,
        index: u32,
        buffer: LdsAllocation,
    ) -> LdsAccess {
        let (base, constant) = addresses.accesses[index as usize];
        let address =
            self.exprs.with_int(Op::Add, addresses.bases[base].0, buffer.offset + constant);
        LdsAccess::new(self.vector(address))
    }

    /// Writes `words`, which are the vector with this `index`.
    pub(crate) fn write_vector(
        &mut self,
        words: &[ExprId],
        index: u32,
        addresses: &Addresses,
        place: LdsPlace,
        is_active: ExprId,
    ) {
        let per_access =
            (addresses.bytes * 8 / self.exprs.ty(words[0]).bits().max(32)).max(1) as usize;
        let accesses = (words.len() / per_access) as u32;
        for (words, index) in words.chunks(per_access).zip(index * accesses..) {
            let (data, at) = (self.tuple(words), self.lds_access(addresses, index, place));
            self.masked(is_active, |ctx| ctx.lds_write(data, addresses.bytes, &at));
        }
    }
}

/// `block` as something for a barrier to order.
pub(crate) fn region(block: LdsAllocation) -> Operand {
    Operand::lds(block.offset, block.bytes)
}
