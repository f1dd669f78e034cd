//! Moves elements between registers, lanes and waves.

use std::rc::Rc;

use gpu_arch::{DataType, RegisterFile};
use ldsmodel::Op as LdsOp;
use regalloc::LdsAllocation;

use super::{Emitter, tile::Tile};
use crate::{
    LdsAccess, Result,
    expr::{ExprId, Facts, MachineOp, Op, Type, Variance},
    graph::Reindexing,
    layout::{Image, LANE, Layout, LdsPattern, REGISTER, Route, Vectors},
    select::{Packed, pack, region, word_of},
    tile::{Kind, OpId, SCALAR},
};

impl Emitter<'_> {
    /// `tile` with each element in the thread that `layout` puts it in.
    pub(super) fn converted(&mut self, tile: Rc<Tile>, layout: &Layout) -> Result<Rc<Tile>> {
        Ok(Rc::new(match tile.layout.route_to(layout) {
            Route::None => return Ok(tile),
            Route::WithinLane(sources) => self.picked(&tile, layout, &sources, false),
            Route::AcrossLanes(sources) => self.picked(&tile, layout, &sources, true),
            Route::ThroughLds => self.through_lds(&tile, layout)?,
        }))
    }

    /// Takes each element from where `sources` says. Where threads differ in the register that they
    /// want, each takes all candidates and keeps its own.
    fn picked(
        &mut self,
        tile: &Tile,
        layout: &Layout,
        sources: &Layout,
        crosses_lanes: bool,
    ) -> Tile {
        let (choices, first) = (sources.register_choices(), self.code.thread_origin(sources));
        let element = |index| {
            let (offset, exprs) = (sources.offset(index), &mut self.code.exprs);
            let (lane, mut picked) = (exprs.with_int(Op::Add, first[LANE], offset[LANE]), None);
            for &choice in &choices {
                let mut candidate = tile.elements[(offset[REGISTER] + choice) as usize];
                if crosses_lanes {
                    candidate = exprs.binary(Op::Machine(MachineOp::FromLane), candidate, lane);
                }
                let is_wanted = exprs.with_int(Op::Eq, first[REGISTER], choice);
                picked = Some(
                    picked.map_or(candidate, |other| exprs.select(is_wanted, candidate, other)),
                );
            }
            let picked = picked.expect("there is a choice");
            // The old tile's registers may be overwritten from here on.
            let ty = self.code.exprs.ty(picked);
            let copy =
                self.code.ctx.named_register("moved", RegisterFile::Vector, ty.bits().div_ceil(32));
            self.code.write(picked, copy);
            self.code.leaf(copy, Facts::new(ty, Variance::Lane))
        };
        Tile::new(layout.clone(), (0..layout.len()).map(element).collect())
    }

    fn through_lds(&mut self, tile: &Tile, layout: &Layout) -> Result<Tile> {
        let ty = self.code.exprs.ty(tile.elements[0]);
        let (bits, covers) = (held_type(ty).bits(), [tile.layout.cover(), layout.cover()]);
        let runs = |axis| {
            (tile.layout.along(axis).run(axis) * layout.along(axis).run(axis), covers[0][axis])
        };
        let axis = usize::from(runs(1) >= runs(0));
        let [writes, reads] =
            [&tile.layout, layout].map(|layout| Vectors::along(layout, axis, bits));
        let mut shape = [0, 1].map(|axis| covers[0][axis].max(covers[1][axis]));
        shape[axis] = shape[axis].next_multiple_of(writes.length.max(reads.length));
        let patterns = [
            LdsPattern::new(&writes, bits, LdsOp::write)?,
            LdsPattern::new(&reads, bits, LdsOp::read)?,
        ];
        let image = Image::plain(shape, axis, bits).arranged(
            self.kernel.processor(),
            &patterns,
            0,
            None,
        )?;

        let block = self.published(tile, &image, &writes)?;
        let (addresses, mut packed) =
            (self.code.addresses(&image, &reads, None), Packed::default());
        for index in 0..reads.count() {
            let at = self.code.lds_access(&addresses, index, block.into());
            self.read_words(&at, addresses.bytes, ty, &mut packed);
        }
        self.return_lds(block);
        Ok(self.unpacked(&packed, reads.layout, ty))
    }

    /// Writes `tile` to new LDS, for all waves to read.
    fn published(&mut self, tile: &Tile, image: &Image, writes: &Vectors) -> Result<LdsAllocation> {
        let block = self.claim_lds(image.bytes())?;
        let (addresses, is_active) =
            (self.code.addresses(image, writes, None), self.code.is_first_replica(&tile.layout));
        for index in 0..writes.count() {
            let registers = index * writes.length..(index + 1) * writes.length;
            let elements: Vec<_> =
                registers.map(|register| tile.at(writes.layout.offset(register))).collect();
            let words = pack(&mut self.code.exprs, &elements, image.bits);
            self.code.write_vector(&words, index, &addresses, block.into(), is_active);
        }
        self.code.ctx.barrier(&[region(block)]);
        Ok(block)
    }

    fn read_words(&mut self, at: &LdsAccess, bytes: u32, ty: Type, packed: &mut Packed) {
        let data = self.code.ctx.named_register("moved", RegisterFile::Vector, bytes.div_ceil(4));
        self.code.ctx.lds_read(data, bytes, at);
        self.code.append_words(data, bytes, word_of(ty), packed);
    }

    fn unpacked(&mut self, packed: &Packed, layout: Layout, ty: Type) -> Tile {
        let element = |index| {
            let held = packed.element(&mut self.code.exprs, index, held_type(ty));
            self.code.exprs.field(held, 0, ty)
        };
        let elements = (0..layout.len()).map(element).collect();
        Tile::new(layout, elements)
    }

    /// A transposition or reindexing.
    pub(super) fn rearrange(&mut self, op: OpId) -> Result<()> {
        let (kernel, operand, result) =
            (self.kernel, &self.kernel[op].operands[0], self.kernel[op].result());
        let (source, layout) =
            (self.evaluate(operand, kernel.layout_of(operand)), kernel.layout(result));
        let tile = match (&kernel[op].kind, kernel.renaming(op)) {
            (&Kind::Reindex(reindexing), None) => {
                self.reindexed_through_lds(&source, reindexing, layout)?
            }
            (Kind::Reindex(_), Some(registers)) => Tile::new(
                layout.clone(),
                registers.into_iter().map(|register| source.elements[register as usize]).collect(),
            ),
            _ => {
                let transposed = Tile::new(source.layout.transposed(), source.elements);
                self.bind(result, transposed);
                return Ok(());
            }
        };
        if kernel[result].shape == SCALAR {
            self.bind_uniform(result, tile.elements[0])
        } else {
            self.bind(result, tile)
        }
        Ok(())
    }

    /// Each element is read by itself, from an address that its thread works out.
    fn reindexed_through_lds(
        &mut self,
        source: &Tile,
        Reindexing { axis, repeat, start, period }: Reindexing,
        layout: &Layout,
    ) -> Result<Tile> {
        let (ty, cover) = (self.code.exprs.ty(source.elements[0]), source.layout.cover());
        let image = Image::plain(cover, axis, held_type(ty).bits());
        let block =
            self.published(source, &image, &Vectors::along(&source.layout, axis, image.bits))?;
        let (origin, mut packed) = (self.code.thread_origin(layout), Packed::default());
        for offset in (0..layout.len()).map(|index| layout.offset(index)) {
            let exprs = &mut self.code.exprs;
            let [along, across]: [ExprId; 2] =
                [axis, 1 - axis].map(|axis| exprs.with_int(Op::Add, origin[axis], offset[axis]));
            // A thread in the overhang reads some element that there is.
            let line = exprs.with_int(Op::Min, across, cover[1 - axis] - 1);
            let repeated = exprs.with_int(Op::Div, along, repeat);
            let (shifted, period) =
                (exprs.with_int(Op::Add, repeated, start), exprs.int(period as i32));
            let (position, skipped) =
                (exprs.remainder(shifted, period), exprs.with_int(Op::Mul, line, cover[axis]));
            let element = exprs.binary(Op::Add, skipped, position);
            let byte = exprs.with_int(Op::Mul, element, image.bits / 8);
            let address = exprs.with_int(Op::Add, byte, block.offset);
            let at = LdsAccess::new(self.code.vector(address)).region(block.offset, block.bytes);
            self.read_words(&at, image.bits / 8, ty, &mut packed);
        }
        self.return_lds(block);
        Ok(self.unpacked(&packed, layout.clone(), ty))
    }
}

/// On its way through LDS, an element takes at least a byte.
fn held_type(ty: Type) -> Type {
    if ty.bits() < 8 { Type::Data(DataType::I8) } else { ty }
}
