//! Moves what a buffer access leaves out of an irregular tile, between memory and registers.
//!
//! A load or store first moves the vectors that lie wholly inside the tensor, through a buffer that
//! is empty if the tile does not fit one. For a regular tile that is all. Otherwise the code here
//! follows: whole vectors by 64-bit addresses if the buffer was empty, and then the one vector of
//! each line that an edge cuts. Only the waves that hold that vector move it.
//!
//! Every access lies wholly inside the tensor, so none relies on how a range check treats part of
//! a dword. For a line of 21 `f16` in vectors of 8:
//!
//! ```text
//! elements   0..8   8..16   16 17   18 19   20
//! moved as   whole  whole   dword   dword   short
//! ```

use gpu_arch::DataType;
use isa::VirtualRegister;

use super::{Emitter, load::Indices};
use crate::{
    expr::{Arena, ExprId, Op, Type},
    layout::{Point, Vectors},
    select::{Cursor, Packed, Transfer, Window, Words, pack, word_of},
};

/// The lines whose cut vectors are in flight together. Each takes up to six registers.
const LINES_IN_FLIGHT: usize = 4;

/// Vectors of one tile on their way to or from memory.
pub(super) struct Passage {
    /// It has no buffer.
    pub(super) cursor: Cursor,
    pub(super) indices: Indices,
    pub(super) vectors: Vectors,
    pub(super) fits_buffer: ExprId,
    pub(super) held: Vec<Held>,
}

/// A vector and its registers.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) offset: Point,
    pub(super) data: VirtualRegister,
}

/// Where a tensor's lines start or end within a tile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Start,
    End,
}

impl Edge {
    /// The start comes last, since that is also right for a vector that both edges cut.
    pub(super) const BOTH: [Self; 2] = [Self::End, Self::Start];

    /// How many elements along the tile's lines it is.
    pub(super) fn position(self, window: &Window) -> ExprId {
        let edges = if self == Self::Start { window.before } else { window.inside };
        edges[window.access.contiguous]
    }
}

/// Where in each line the vector is that an edge cuts.
#[derive(Clone, Copy)]
pub(super) struct CutVector {
    edge: Edge,
    bytes: u32,
    /// The most bytes that no edge can cut, up to a dword.
    piece: u32,
    /// The byte of the line at which it starts, and that of the dword with the edge.
    pub(super) start: ExprId,
    dword: ExprId,
}

impl CutVector {
    pub(super) fn new(exprs: &mut Arena, window: &Window, vectors: &Vectors, edge: Edge) -> Self {
        let (ty, position) = (window.access.ty, edge.position(window));
        let (bytes, piece) = (vectors.bytes(ty.bits()), piece_bytes(ty));
        let first = exprs.with_int(Op::And, position, -i64::from(vectors.length));
        let [start, byte] = [first, position].map(|elements| exprs.bytes_of(elements, ty));
        let dword = exprs.with_int(Op::And, byte, -i64::from(bytes.min(4)));
        Self { edge, bytes, piece, start, dword }
    }

    /// Whether the edge is in its dword `index`.
    fn has_edge(&self, exprs: &mut Arena, index: usize) -> ExprId {
        let distance = exprs.binary(Op::Sub, self.dword, self.start);
        exprs.with_int(Op::Eq, distance, 4 * index as i64)
    }
}

fn piece_bytes(ty: DataType) -> u32 {
    ty.bits().div_ceil(8).min(4)
}

/// The cut vector of one of a thread's lines.
#[derive(Clone, Copy)]
struct Cut<'a> {
    passage: &'a Passage,
    vector: CutVector,
    /// The thread's vectors in that line, one of which it may be.
    line: &'a [Held],
    /// Whether there is one, and this wave holds it.
    is_here: ExprId,
}

impl Passage {
    fn bytes(&self) -> u32 {
        self.vectors.bytes(self.cursor.window.access.ty.bits())
    }
}

impl Emitter<'_> {
    /// [`Self::only_if`], for code that cannot fail.
    pub(super) fn when(&mut self, name: &str, condition: ExprId, emit: impl FnOnce(&mut Self)) {
        let emitted = self.only_if(name, condition, |this| {
            emit(this);
            Ok(())
        });
        emitted.expect("only its code can fail");
    }

    /// A cursor for the whole vectors of `passage`, unless it is known not to fit a buffer.
    pub(super) fn buffered(&mut self, passage: &Passage) -> Option<Cursor> {
        (self.code.exprs.as_int(passage.fits_buffer) != Some(0)).then(|| {
            let window = self.code.whole_vectors(passage.cursor.window, passage.vectors.length);
            let buffer = self.code.buffer_if(passage.fits_buffer, window);
            Cursor { window, buffer: Some(buffer), ..passage.cursor }
        })
    }

    pub(super) fn move_vector(
        &mut self,
        passage: &Passage,
        cursor: &Cursor,
        Held { offset, data }: Held,
        transfer: Transfer,
    ) {
        let cursor = self.gathering(cursor, &passage.indices, offset);
        self.code.transfer(&cursor, offset, 0, passage.bytes(), data, transfer);
    }

    /// Moves all of `passages` that their [buffers](Self::buffered) have not.
    pub(super) fn complete(&mut self, passages: &[Passage], transfer: Transfer) {
        let misfits: Vec<_> =
            passages.iter().map(|passage| self.code.exprs.not(passage.fits_buffer)).collect();
        let any_misfit = self.any(misfits.iter().copied());
        // A tile whose start is cut has a negative origin, and so is among the misfits.
        let ragged: Vec<_> = passages.iter().map(|each| self.is_cut(each, Edge::End)).collect();
        let is_irregular = self.any(ragged.into_iter().chain([any_misfit]));
        self.when("regular", is_irregular, |this| {
            this.code.ctx.keep_order(true);
            this.when("buffered", any_misfit, |this| {
                let is_load = matches!(transfer, Transfer::Load);
                if is_load && this.code.exprs.as_int(any_misfit).is_none() {
                    this.code.ctx.finish_loads();
                }
                for (passage, &misfit) in passages.iter().zip(&misfits) {
                    let transfer = match this.code.exprs.as_int(misfit) {
                        Some(0) => continue,
                        // An empty buffer has given zeros.
                        None if is_load => Transfer::LoadOverZeros,
                        _ => transfer,
                    };
                    for &held in &passage.held {
                        this.move_vector(passage, &passage.cursor, held, transfer);
                    }
                }
            });
            for edge in Edge::BOTH {
                this.move_cut_vectors(passages, edge, transfer);
            }
            this.code.ctx.keep_order(false);
        });
    }

    pub(super) fn any(&mut self, conditions: impl IntoIterator<Item = ExprId>) -> ExprId {
        let none = self.code.exprs.boolean(false);
        conditions.into_iter().fold(none, |any, each| self.code.exprs.binary(Op::Or, any, each))
    }

    fn is_cut(&mut self, passage: &Passage, edge: Edge) -> ExprId {
        let window = &passage.cursor.window;
        if passage.bytes() == piece_bytes(window.access.ty) {
            return self.code.exprs.boolean(false);
        }
        self.code.cuts_vector(edge.position(window), passage.vectors.length)
    }

    fn move_cut_vectors(&mut self, passages: &[Passage], edge: Edge, transfer: Transfer) {
        let cuts: Vec<_> = passages.iter().flat_map(|passage| self.cuts(passage, edge)).collect();
        let mut conditions: Vec<_> = cuts.iter().map(|cut| cut.is_here).collect();
        conditions.dedup();
        let any_here = self.any(conditions);
        self.when("uncut", any_here, |this| {
            this.code.ctx.comment("Move the vectors that the tensor's edge cuts.");
            if let Transfer::Store = transfer {
                return cuts.iter().for_each(|cut| this.store_cut(cut));
            }
            for cuts in cuts.chunks(if this.kernel.is_frugal { 1 } else { LINES_IN_FLIGHT }) {
                let loaded: Vec<_> = cuts.iter().map(|cut| this.load_cut(cut)).collect();
                cuts.iter().zip(loaded).for_each(|(cut, dwords)| this.put_in_place(cut, &dwords));
            }
        });
    }

    /// One for each of a thread's lines, unless `edge` is known to cut nothing.
    fn cuts<'a>(&mut self, passage: &'a Passage, edge: Edge) -> Vec<Cut<'a>> {
        let (access, is_cut) = (passage.cursor.window.access, self.is_cut(passage, edge));
        if self.code.exprs.as_int(is_cut) == Some(0) {
            return Vec::new();
        }
        let position = edge.position(&passage.cursor.window);
        let is_own = self.code.wave_holds(&passage.vectors.layout, access.contiguous, position);
        let exprs = &mut self.code.exprs;
        let is_here = exprs.binary(Op::And, is_cut, is_own);
        let vector = CutVector::new(exprs, &passage.cursor.window, &passage.vectors, edge);
        let across = access.strided();
        let lines = passage.held.chunk_by(|a, b| a.offset[across] == b.offset[across]);
        lines.map(|line| Cut { passage, vector, line, is_here }).collect()
    }

    /// Whether the thread's vector `held` is the one that is cut.
    fn is_the_cut(&mut self, cut: &Cut<'_>, held: Held) -> ExprId {
        let (cursor, exprs) = (&cut.passage.cursor, &mut self.code.exprs);
        let (access, nowhere) = (cursor.window.access, exprs.int(-1));
        let wanted = exprs.select(cut.is_here, cut.vector.start, nowhere);
        let along = held.offset[access.contiguous] * access.ty.bits() / 8;
        let first = exprs.with_int(Op::Sub, wanted, along);
        exprs.binary(Op::Eq, cursor.byte, first)
    }

    /// A cursor at the cut vector for the threads that are active, and the offset of its line.
    fn at_cut(&mut self, cut: &Cut<'_>, is_active: ExprId) -> (Cursor, Point) {
        let (Passage { cursor, indices, .. }, mut offset) = (cut.passage, cut.line[0].offset);
        let cursor = self.gathering(cursor, indices, offset);
        offset[cursor.window.access.contiguous] = 0;
        let is_active = self.code.exprs.binary(Op::And, cursor.is_active, is_active);
        (Cursor { byte: cut.vector.start, is_active, ..cursor }, offset)
    }

    fn load_cut(&mut self, cut: &Cut<'_>) -> Words {
        let (cursor, offset) = self.at_cut(cut, cut.is_here);
        self.load_cut_vector(&cut.vector, &cursor, offset)
    }

    /// The dwords of the cut vector of the line at `offset`, with zeros outside the tensor.
    pub(super) fn load_cut_vector(
        &mut self,
        cut: &CutVector,
        cursor: &Cursor,
        offset: Point,
    ) -> Words {
        let mut load = |byte, bytes: u32, piece: u32| {
            let (cursor, mut packed) = (Cursor { byte, ..*cursor }, Packed::default());
            let places = (0..bytes / piece).map(|index| (offset, index * piece));
            self.code.load_pieces(&cursor, places, piece, word_of(Type::I32), &mut packed);
            packed.words
        };
        let &CutVector { bytes, piece, .. } = cut;
        if cut.edge == Edge::Start {
            let pieces = load(cut.start, bytes, piece);
            return pack(&mut self.code.exprs, &pieces, piece * 8);
        }
        // The end leaves out at least the last piece of the vector, and of the dword that it is in.
        let mut dwords = Words::from(load(cut.start, bytes.saturating_sub(4), 4));
        let pieces = load(cut.dword, bytes.min(4) - piece, piece);
        let zero = self.code.exprs.int(0);
        dwords.push(zero);
        let rest = pieces.into_iter().zip(0..).fold(zero, |rest, (word, index)| {
            let placed = self.code.exprs.with_int(Op::Shl, word, index * piece * 8);
            self.code.exprs.binary(Op::Or, rest, placed)
        });
        for (index, dword) in dwords.iter_mut().enumerate().filter(|_| rest != zero) {
            let has_edge = cut.has_edge(&mut self.code.exprs, index);
            *dword = self.code.exprs.select(has_edge, rest, *dword);
        }
        dwords
    }

    /// Gives `dwords` to the vector that is cut.
    fn put_in_place(&mut self, cut: &Cut<'_>, dwords: &[ExprId]) {
        for &held in cut.line {
            let is_cut = self.is_the_cut(cut, held);
            let own = self.dwords_in(&[held.data], cut.passage.bytes()).words;
            for (index, (own, &loaded)) in (0..).zip(own.into_iter().zip(dwords)) {
                let chosen = self.code.exprs.select(is_cut, loaded, own);
                self.code.write(chosen, held.data.part(index, 1));
            }
        }
    }

    fn store_cut(&mut self, cut: &Cut<'_>) {
        let CutVector { edge, bytes, piece, dword, .. } = cut.vector;
        let (mut dwords, mut is_holder) = (Vec::new(), self.code.exprs.boolean(false));
        for &held in cut.line {
            let is_cut = self.is_the_cut(cut, held);
            let mut own = self.dwords_in(&[held.data], bytes).words;
            for (own, &earlier) in own.iter_mut().zip(&dwords) {
                let chosen = self.code.exprs.select(is_cut, *own, earlier);
                *own = self.code.settle(chosen);
            }
            (dwords, is_holder) = (own, self.code.exprs.binary(Op::Or, is_holder, is_cut));
        }
        let (cursor, offset) = self.at_cut(cut, is_holder);
        if edge == Edge::Start {
            return self.store_pieces(&cursor, offset, &dwords, bytes, piece);
        }
        self.store_pieces(&cursor, offset, &dwords, bytes.saturating_sub(4), 4);
        let rest = (1..dwords.len()).fold(dwords[0], |rest, index| {
            let has_edge = cut.vector.has_edge(&mut self.code.exprs, index);
            self.code.exprs.select(has_edge, dwords[index], rest)
        });
        let cursor = Cursor { byte: dword, ..cursor };
        self.store_pieces(&cursor, offset, &[rest], bytes.min(4) - piece, piece);
    }

    /// Stores the first `bytes` bytes of `dwords` at `offset`, `piece` bytes at a time.
    pub(super) fn store_pieces(
        &mut self,
        cursor: &Cursor,
        offset: Point,
        dwords: &[ExprId],
        bytes: u32,
        piece: u32,
    ) {
        let prepare = |skip| {
            let word = self.code.exprs.field(dwords[skip as usize / 4], skip % 4 * 8, Type::I32);
            (skip, self.code.vector(word))
        };
        let pieces: Vec<_> = (0..bytes).step_by(piece as usize).map(prepare).collect();
        for (skip, data) in pieces {
            self.code.transfer(cursor, offset, skip, piece, data, Transfer::Store);
        }
    }
}
