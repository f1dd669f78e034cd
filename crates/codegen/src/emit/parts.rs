//! Operations that are emitted part by part, with other work in between.

use std::rc::Rc;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::{
    Emitter,
    product::Multiplying,
    reduce::Reducing,
    tile::{Formula, element_register},
};
use crate::{
    Error, Result,
    expr::ValueId,
    select::{Words, pack},
    tile::{Kind, OpId, Operand},
};

/// The registers of the parts of products' factors: by value, tile and part. The tile tells a
/// pipelined loop's reads apart, and is otherwise zero.
#[derive(Default)]
pub(super) struct Fragments(Vec<Vec<Vec<Option<VirtualRegister>>>>);

impl Fragments {
    pub(super) fn get(&self, value: ValueId, part: u32, tile: u32) -> VirtualRegister {
        self.0[value.index()][tile as usize][part as usize].expect("it is made before its use")
    }
}

/// `items[index]`, which is added if it is not there yet.
fn entry<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if items.len() <= index {
        items.resize_with((2 * index).max(8), T::default);
    }
    &mut items[index]
}

pub(super) struct Underway {
    parts_left: u32,
    state: State,
}

/// What the first part of an operation sets up for the others. Its result is bound from then on, as
/// the schedule reads no element before the part that gives it.
enum State {
    /// With registers, unless it is packed.
    Map {
        formula: Formula,
        length: u32,
        storage: Option<Rc<[VirtualRegister]>>,
    },
    /// The registers of each vector.
    Read(Vec<VirtualRegister>),
    /// A packed map whose fragments take several parts each, with the registers of each fragment.
    Pieces {
        formula: Formula,
        length: u32,
        fragments: Vec<VirtualRegister>,
    },
    Product(Multiplying),
    Reduce(Box<Reducing>),
}

impl Emitter<'_> {
    /// Emits one part of `op`. In a pipelined loop, `tile` says which buffers and fragments it uses.
    pub(super) fn part(&mut self, op: OpId, part: u32, tile: u32) -> Result<()> {
        if matches!(&self.kernel[op].kind, Kind::Read(read) if read.fragment.is_some()) {
            self.read_fragment(op, part, tile, None);
            return Ok(());
        }
        let own = &self.kernel[op];
        if matches!(own.kind, Kind::Map { packed: false, .. })
            && self.kernel.is_zero(&own.operands[0])
            && self.kernel.parts(op) == 1
        {
            self.whole_map(op);
            return Ok(());
        }
        let mut underway = match entry(&mut self.underway, op.index()).take() {
            Some(underway) => underway,
            None => {
                Box::new(Underway { parts_left: self.kernel.parts(op), state: self.begin(op)? })
            }
        };
        match &mut underway.state {
            State::Map { formula, length, storage } => {
                self.map(op, formula, part, *length, storage.as_deref())
            }
            State::Pieces { formula, length, fragments } => {
                self.piece(op, formula, part, *length, fragments)
            }
            State::Read(vectors) => self.read_into(op, part, tile, vectors[part as usize]),
            State::Product(state) => self.multiply(op, state, part, tile),
            State::Reduce(state) => self.reduce(state, part)?,
        }
        underway.parts_left -= 1;
        self.underway[op.index()] = (underway.parts_left > 0).then_some(underway);
        self.check_size()
    }

    /// Emits a map of one part.
    pub(super) fn whole_map(&mut self, op: OpId) {
        if self.zero_sums(self.kernel[op].result(), &self.kernel[op].operands[0]) {
            return;
        }
        let storage = self.storage_for(self.kernel[op].result());
        self.fill(&self.kernel[op].operands[0], &storage);
        self.bind_held(self.kernel[op].result(), &storage);
    }

    /// If `operand` is zero and `value` is a product's sums, puts those in new registers, which lie
    /// in blocks that one instruction clears. Says whether it has.
    pub(super) fn zero_sums(&mut self, value: ValueId, operand: &Operand) -> bool {
        let (kernel, layout, ty) = (self.kernel, self.kernel.layout(value), self.kernel[value].ty);
        let is_sums = layout.tuple > 1 && ty == ty.widened() && kernel[value].reuses.is_none();
        if !is_sums || !kernel.is_zero(operand) {
            return false;
        }
        let (dwords, count) = (layout.tuple * ty.bits() / 32, layout.len() / layout.tuple);
        let storage = self.code.zeroed_blocks("tile", kernel.accumulator_file, dwords, count);
        storage.map(|storage| self.bind_held(value, &storage.into())).is_some()
    }

    fn begin(&mut self, op: OpId) -> Result<State> {
        let (kernel, result) = (self.kernel, self.kernel[op].result());
        Ok(match &kernel[op].kind {
            &Kind::Map { part: length, packed: true }
                if let Some(count) =
                    self.fragment_count(result).filter(|&count| count < kernel.parts(op)) =>
            {
                let dwords = kernel.layout(result).len() * kernel[result].ty.bits() / 32 / count;
                let fragment = |index| {
                    let registers =
                        self.code.ctx.named_register("fragment", RegisterFile::Vector, dwords);
                    self.set_fragment(result, index, 0, registers);
                    registers
                };
                let fragments = (0..count).map(fragment).collect();
                State::Pieces { formula: self.formula(&kernel[op].operands[0]), length, fragments }
            }
            &Kind::Map { part: length, packed } => {
                let formula = self.formula(&kernel[op].operands[0]);
                let storage = (!packed).then(|| self.storage_for(result));
                storage.iter().for_each(|storage| self.bind_held(result, storage));
                State::Map { formula, length, storage }
            }
            Kind::Read(read) => State::Read(self.bind_vectors(result, &read.fetches, "read")),
            Kind::Product(Some(tiling)) => State::Product(self.begin_product(op, tiling)?),
            &Kind::Reduce { reduction, axis } => {
                State::Reduce(Box::new(self.begin_reduction(op, reduction, axis)))
            }
            other => return Err(Error::internal(format!("{other:?} has no parts"))),
        })
    }

    fn map(
        &mut self,
        op: OpId,
        formula: &Formula,
        part: u32,
        length: u32,
        storage: Option<&[VirtualRegister]>,
    ) {
        let result = self.kernel[op].result();
        let (layout, first) = (self.kernel.layout(result), part * length);
        let elements = self.elements(formula, layout, first..first + length);
        let Some(storage) = storage else {
            let mut words = pack(&mut self.code.exprs, &elements, self.kernel[result].ty.bits());
            if self.kernel.processor().matrix_unit().replicates_inputs {
                words = self.code.of_both_halves(&words);
            }
            let fragment = self.fragment_of(formula, &words);
            return self.set_fragment(result, part, 0, fragment);
        };
        let width = length.min(layout.tuple);
        for (words, index) in elements.chunks(width as usize).zip((first..).step_by(width as usize))
        {
            let register = element_register(storage, layout, index);
            self.code.write_all(words, register.part(0, register.count() * width));
        }
    }

    /// How many fragments the products that read the packed `value` take it as.
    fn fragment_count(&self, value: ValueId) -> Option<u32> {
        let product = &self.kernel[*self.uses.users(value).first()?];
        let position = product.operands[1..]
            .iter()
            .position(|factor| self.kernel.plain(factor) == Some(value))?;
        Some(product.tiling()?.fragments(position))
    }

    fn piece(
        &mut self,
        op: OpId,
        formula: &Formula,
        part: u32,
        length: u32,
        fragments: &[VirtualRegister],
    ) {
        let result = self.kernel[op].result();
        let elements =
            self.elements(formula, self.kernel.layout(result), part * length..(part + 1) * length);
        let words = pack(&mut self.code.exprs, &elements, self.kernel[result].ty.bits());
        let (first, each) = (part * words.len() as u32, fragments[0].count());
        self.code.write_all(
            &words,
            fragments[(first / each) as usize].part(first % each, words.len() as u32),
        );
    }

    /// `words` side by side, in registers that nothing overwrites while the fragment is needed.
    fn fragment_of(&mut self, formula: &Formula, words: &Words) -> VirtualRegister {
        if formula.tiles.iter().all(|(_, tile)| tile.storage.is_none()) {
            return self.code.tuple(words);
        }
        let dwords = words.iter().map(|&word| self.code.exprs.ty(word).bits().div_ceil(32)).sum();
        let fragment = self.code.ctx.named_register("fragment", RegisterFile::Vector, dwords);
        self.code.write_all(words, fragment);
        fragment
    }

    pub(super) fn set_fragment(
        &mut self,
        value: ValueId,
        part: u32,
        tile: u32,
        registers: VirtualRegister,
    ) {
        let tiles = entry(&mut self.fragments.0, value.index());
        *entry(entry(tiles, tile as usize), part as usize) = Some(registers);
    }
}
