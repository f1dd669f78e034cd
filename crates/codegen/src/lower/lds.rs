//! LDS addresses, and moving a tile from one layout to another through LDS.

use std::{rc::Rc, sync::Arc};

use gpu_arch::RegisterFile;
use isa::{AddressPattern, Operand};
use ldsmodel::Op as LdsOp;
use regalloc::LdsAllocation;

use super::{
    Lowering,
    packing::{Packed, pack},
    tile::Tile,
};
use crate::{
    LdsAccess, Result,
    expr::{ExprId, Facts, Op, Type, Variance},
    layout::{Image, Layout, Pieces, dividing_power_of_two},
};

/// The largest immediate offset of an LDS instruction.
const MAX_IMMEDIATE: u32 = (1 << 16) - 1;

/// The addresses of a thread's accesses to an image, as a few registers and many constants.
#[derive(Debug)]
pub(super) struct Addresses {
    /// Each per-thread part, with its values in the first wave.
    bases: Vec<(ExprId, Arc<AddressPattern>)>,
    /// For each access, its base and the constant added to that.
    accesses: Vec<(usize, u32)>,
}

impl Addresses {
    pub(super) fn len(&self) -> u32 {
        self.accesses.len() as u32
    }
}

impl Lowering<'_> {
    /// Takes LDS, once no wave uses it any more.
    pub(super) fn claim_lds(&mut self, bytes: u32) -> Result<LdsAllocation> {
        let block = self.code.ctx.allocate_lds(bytes.next_multiple_of(16), 16)?;
        if self.lds_was_used {
            self.code.ctx.barrier(&[region(block)]);
        }
        Ok(block)
    }

    pub(super) fn return_lds(&mut self, block: LdsAllocation) {
        self.code.ctx.free_lds(block);
        self.lds_was_used = true;
    }

    /// What `image`'s swizzle does to the bytes of `line`.
    pub(super) fn swizzle(&mut self, image: &Image, line: ExprId) -> ExprId {
        let (exprs, arrangement) = (&mut self.code.exprs, image.arrangement);
        let steering = exprs.with_int(Op::Shr, line, arrangement.shift);
        let steering = exprs.with_int(Op::And, steering, arrangement.mask);
        exprs.with_int(Op::Mul, steering, arrangement.unit)
    }

    /// The address within `image` at which `line` starts.
    pub(super) fn line_start(&mut self, image: &Image, line: ExprId) -> ExprId {
        let (exprs, arrangement) = (&mut self.code.exprs, image.arrangement);
        let (data, paddings) = (
            exprs.with_int(Op::Mul, line, arrangement.row_bytes),
            exprs.with_int(Op::Div, line, arrangement.pad_every),
        );
        let padding = exprs.with_int(Op::Mul, paddings, arrangement.pad);
        exprs.binary(Op::Add, data, padding)
    }

    /// The addresses of `pieces`. All are `shift` lines and bytes further on, if that is given.
    pub(super) fn addresses(
        &mut self,
        image: &Image,
        pieces: &Pieces,
        shift: Option<[ExprId; 2]>,
    ) -> Addresses {
        let (arrangement, layout) = (image.arrangement, &pieces.layout);
        let mut line = self.thread_offset(layout, 1 - image.axis, 8);
        let mut byte = self.thread_offset(layout, image.axis, image.bits);
        if let Some([lines, bytes]) = shift {
            (line, byte) = (
                self.code.exprs.binary(Op::Add, line, lines),
                self.code.exprs.binary(Op::Add, byte, bytes),
            );
        }
        let origins: Vec<_> =
            layout.thread_origins().into_iter().map(|point| image.locate(point)).collect();
        let (period, span) = (arrangement.period(), (arrangement.mask + 1) * arrangement.unit);

        let mut addresses = Addresses { bases: Vec::new(), accesses: Vec::new() };
        let mut values: Vec<Vec<u32>> = Vec::new();
        let mut classes: Vec<((u32, u32), (usize, u32))> = Vec::new();
        for (lines, bytes) in image.offsets(pieces) {
            // Whole periods and spans only add a constant. Whether the rest does is tried out.
            let low = (lines % period, bytes % span);
            let known = classes.iter().find(|(class, _)| *class == low).map(|&(_, found)| found);
            let (base, constant) = known.unwrap_or_else(|| {
                let own: Vec<_> = origins
                    .iter()
                    .map(|&(line, byte)| arrangement.address(line + low.0, byte + low.1))
                    .collect();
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
                    let line = self.code.exprs.with_int(Op::Add, line, low.0);
                    let (start, swizzle) =
                        (self.line_start(image, line), self.swizzle(image, line));
                    let exprs = &mut self.code.exprs;
                    let byte = exprs.with_int(Op::Add, byte, low.1);
                    let swizzled = exprs.binary(Op::Xor, byte, swizzle);
                    let pattern = AddressPattern::new(
                        own[..self.code.ctx.wave_size() as usize].iter().copied(),
                    );
                    addresses
                        .bases
                        .push((self.code.exprs.binary(Op::Add, start, swizzled), pattern));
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

    /// Access `index` of `addresses`, to the image in `buffer`. All its buffers lie in `block`.
    pub(super) fn lds_access(
        &mut self,
        addresses: &Addresses,
        index: u32,
        buffer: LdsAllocation,
        block: LdsAllocation,
    ) -> LdsAccess {
        let (base, constant) = addresses.accesses[index as usize];
        let (base, pattern) = &addresses.bases[base];
        let start = if block.offset + block.bytes > MAX_IMMEDIATE + 1 { block.offset } else { 0 };
        let rest = buffer.offset + constant - start;
        let address = self.code.exprs.with_int(Op::Add, *base, start + (rest & !MAX_IMMEDIATE));
        let access = LdsAccess::new(self.code.vector(address)).offset(rest & MAX_IMMEDIATE);
        access.region(buffer.offset, buffer.bytes).modelled(pattern.clone())
    }

    /// Access `index` of `addresses` without an immediate offset.
    pub(super) fn lds_address(
        &mut self,
        addresses: &Addresses,
        index: u32,
        buffer: LdsAllocation,
    ) -> LdsAccess {
        let (base, constant) = addresses.accesses[index as usize];
        let address =
            self.code.exprs.with_int(Op::Add, addresses.bases[base].0, buffer.offset + constant);
        LdsAccess::new(self.code.vector(address))
    }

    /// Writes `words`, which are the run of `pieces` with this index.
    pub(super) fn write_run(
        &mut self,
        words: &[ExprId],
        run: u32,
        pieces: &Pieces,
        addresses: &Addresses,
        place: [LdsAllocation; 2],
        is_active: ExprId,
    ) {
        let per_access =
            (pieces.bytes * 8 / self.code.exprs.ty(words[0]).bits().max(32)).max(1) as usize;
        let accesses = (words.len() / per_access) as u32;
        for (words, index) in words.chunks(per_access).zip(run * accesses..) {
            let (data, at) =
                (self.code.tuple(words), self.lds_access(addresses, index, place[0], place[1]));
            self.code.masked(is_active, |ctx| ctx.lds_write(data, pieces.bytes, &at));
        }
    }

    /// `tile` with each element in the thread that `layout` puts it in.
    pub(super) fn laid_out(&mut self, tile: Rc<Tile>, layout: &Layout) -> Result<Rc<Tile>> {
        if tile.layout.same_threads(layout) {
            return Ok(tile);
        }
        let ty = self.code.exprs.ty(tile.elements[0]);
        let (bits, covers) = (ty.bits(), [tile.layout.cover(), layout.cover()]);
        let runs = |axis| {
            (tile.layout.along(axis).run(axis) * layout.along(axis).run(axis), covers[0][axis])
        };
        let axis = usize::from(runs(1) >= runs(0));
        let cut = |layout: &Layout, op: fn(u32) -> _| {
            let layout = layout.along(axis);
            let run = dividing_power_of_two(layout.run(axis), 128 / bits);
            Pieces::new(layout, run, bits, op)
        };
        let (writes, reads) = (cut(&tile.layout, LdsOp::write)?, cut(layout, LdsOp::read)?);
        let mut shape = [0, 1].map(|axis| covers[0][axis].max(covers[1][axis]));
        shape[axis] = shape[axis].next_multiple_of(writes.run.max(reads.run));
        let image = Image::plain(shape, axis, bits).arranged(
            self.code.ctx.processor(),
            &[&writes, &reads],
            0,
            None,
        )?;
        let block = self.claim_lds(image.bytes())?;

        let (addresses, is_active) =
            (self.addresses(&image, &writes, None), self.is_first_replica(&tile.layout));
        for run in 0..writes.layout.len() / writes.run {
            let elements: Vec<_> = (0..writes.run)
                .map(|index| tile.at(writes.layout.offset(run * writes.run + index)))
                .collect();
            let words = pack(&mut self.code.exprs, &elements, bits);
            self.write_run(&words, run, &writes, &addresses, [block; 2], is_active);
        }
        self.code.ctx.barrier(&[region(block)]);
        let (addresses, mut packed) = (self.addresses(&image, &reads, None), Packed::default());
        let word = Facts::new(if bits >= 32 { ty } else { Type::I32 }, Variance::Lane);
        for index in 0..reads.layout.len() / reads.run {
            let data = self.code.ctx.named_register(
                "moved",
                RegisterFile::Vector,
                reads.bytes.div_ceil(4),
            );
            let at = self.lds_access(&addresses, index, block, block);
            self.code.ctx.lds_read(data, reads.bytes, &at);
            self.append_words(data, reads.bytes, word, &mut packed);
        }
        self.return_lds(block);
        let elements = (0..reads.layout.len())
            .map(|index| packed.element(&mut self.code.exprs, index, ty))
            .collect();
        Ok(Rc::new(Tile::new(reads.layout, elements)))
    }
}

/// `block` as something for a barrier to order.
pub(super) fn region(block: LdsAllocation) -> Operand {
    Operand::lds(block.offset, block.bytes)
}
