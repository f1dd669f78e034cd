//! Guards the edges of global accesses.
//!
//! A tile *fits a buffer* when its origin is not negative, its lines do not overlap, and 32 bits span
//! it. Then buffer instructions serve, and lanes outside aim past the buffer's end. It is *regular*
//! if each vector also lies wholly inside or outside the tensor. Without a buffer, an access takes a
//! 64-bit address and an EXEC mask.

use std::ops::Range;

use gpu_arch::RegisterFile;
use isa::{VirtualRegister, operands};
use smallvec::SmallVec;

use super::{Selector, packing::Packed};
use crate::{
    BufferAccess, GlobalAccess,
    expr::{Expr, ExprId, Facts, MachineOp, Op, Type, Variance},
    graph::Access,
    layout::{Layout, Point},
};

/// A buffer offset beyond every regular tile, even after adding an offset within one.
const OUTSIDE: i32 = i32::MIN;
/// The most bytes that a regular tile spans.
const MAX_SPAN: u32 = (1 << 31) - (1 << 24);
/// The largest immediate offset of every global and buffer instruction.
const MAX_IMMEDIATE: u32 = (1 << 12) - 1;

/// One tile of a tensor, as this code sees it.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) access: Access,
    /// The address of the tile's first element.
    pub(crate) base: ExprId,
    /// Its rows and columns that lie before the tensor's first, as a negative origin makes them.
    pub(crate) before: [ExprId; 2],
    /// Its rows and columns up to the tensor's end, counting those before. Along a gathered
    /// axis these are all, and each index is checked instead.
    pub(crate) inside: [ExprId; 2],
}

/// A window as the threads of one layout see it.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub(crate) window: Window,
    /// The line, and the byte in it, of the thread's first element.
    pub(crate) line: ExprId,
    pub(crate) byte: ExprId,
    /// Whether the thread takes part.
    pub(crate) is_active: ExprId,
    /// The buffer that spans the tile, if that is regular.
    pub(crate) buffer: Option<VirtualRegister>,
    /// Along each gathered axis, the index of the vector that is moved next.
    pub(crate) indices: [Option<ExprId>; 2],
}

/// How far a place is from a thread's first element.
struct Distance {
    lines: u32,
    /// In bytes.
    along: u32,
    /// What is to be added for that, to a register and as an immediate.
    far: u32,
    immediate: u32,
}

impl Cursor {
    fn distance(&self, offset: Point, skip: u32) -> Distance {
        let access = &self.window.access;
        let along = offset[access.contiguous] * access.ty.bits() / 8 + skip;
        let constant = if self.indices[access.contiguous].is_some() { 0 } else { along };
        let (far, immediate) = (constant & !MAX_IMMEDIATE, constant & MAX_IMMEDIATE);
        Distance { lines: offset[access.strided()], along, far, immediate }
    }
}

/// What an access does with its data.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Load,
    /// A load into registers that hold zeros already where the tensor has nothing.
    LoadOverZeros,
    Store,
    /// It combines the data with memory by this instruction, which takes no buffer.
    Atomic(&'static str),
    /// It adds this VGPR to memory, and the data is what was there. It takes no buffer either.
    FetchAdd(VirtualRegister),
}

impl Selector {
    pub(crate) fn window(&mut self, mut access: Access) -> Window {
        let exprs = &mut self.exprs;
        let before = [0, 1].map(|axis| {
            let origin =
                exprs.with_int(Op::Max, access.origin[axis], -i64::from(access.shape[axis]));
            let zero = exprs.int(0);
            let distance = exprs.binary(Op::Sub, zero, origin);
            exprs.binary(Op::Max, distance, zero)
        });
        let inside = [0, 1].map(|axis| {
            if access.gathered[axis] {
                return exprs.int(access.shape[axis] as i32);
            }
            let [extent, origin] = [access.extent[axis], access.origin[axis]]
                .map(|index| exprs.with_int(Op::Max, index, 0));
            let rest = exprs.binary(Op::Sub, extent, origin);
            let rest = exprs.with_int(Op::Max, rest, 0);
            let rest = exprs.with_int(Op::Min, rest, access.shape[axis]);
            let end = exprs.binary(Op::Add, rest, before[axis]);
            exprs.with_int(Op::Min, end, access.shape[axis])
        });
        let [line, stride, along] =
            [access.origin[access.strided()], access.stride, access.origin[access.contiguous]]
                .map(|index| exprs.convert(index, Type::I64));
        let skipped = exprs.binary(Op::Mul, line, stride);
        let first = exprs.binary(Op::Add, skipped, along);
        let bytes = exprs.bytes_of(first, access.ty);
        let base = exprs.binary(Op::Add, access.address, bytes);
        if access.shape[access.strided()] == 1 && !access.gathered[access.contiguous] {
            // No second line is touched, so any stride that keeps it out of the buffer will do.
            access.stride = exprs.int(access.shape[access.contiguous] as i32);
            access.extent[access.contiguous] = access.stride;
        }
        Window { access, base, before, inside }
    }

    /// Whether the tile fits a buffer, and is not gathered along its lines.
    pub(crate) fn is_compact(&mut self, window: Window, layout: &Layout) -> ExprId {
        if window.access.gathered[window.access.contiguous] {
            return self.exprs.boolean(false);
        }
        self.fits_buffer(window, layout)
    }

    /// Whether the origin is not negative, lines do not overlap, and 32 bits span those that
    /// `layout` covers, or all if they are gathered.
    pub(crate) fn fits_buffer(&mut self, Window { access, .. }: Window, layout: &Layout) -> ExprId {
        let exprs = &mut self.exprs;
        let longest = |lines: u32| {
            (u64::from(MAX_SPAN / lines) * 8 / u64::from(access.ty.bits())).min(i32::MAX as u64)
                as i64
        };
        let is_short = if access.gathered[access.strided()] {
            let lines = exprs.with_int(Op::Max, access.extent[access.strided()], 1);
            self.spans_at_most([lines, access.stride], longest(1))
        } else {
            exprs.with_int(Op::Le, access.stride, longest(layout.cover()[access.strided()]))
        };
        let exprs = &mut self.exprs;
        let length = exprs.with_int(Op::Max, access.extent[access.contiguous], 0);
        let is_apart = exprs.binary(Op::Le, length, access.stride);
        let (mut is_compact, zero) = (exprs.binary(Op::And, is_short, is_apart), exprs.int(0));
        for origin in access.origin {
            let is_natural = exprs.binary(Op::Le, zero, origin);
            is_compact = exprs.binary(Op::And, is_compact, is_natural);
        }
        is_compact
    }

    /// Whether some lines times their stride are at most `limit`, for a stride that is not negative.
    fn spans_at_most(&mut self, factors @ [lines, stride]: [ExprId; 2], limit: i64) -> ExprId {
        let exprs = &mut self.exprs;
        if exprs.facts(lines).max.saturating_mul(exprs.facts(stride).max) <= limit {
            return exprs.boolean(true);
        }
        let is_known = |&factor: &ExprId| exprs.has_launch_form(factor);
        // Only the host can compare 64 bits.
        if factors.iter().all(is_known) {
            let [lines, stride] = factors.map(|factor| exprs.convert(factor, Type::I64));
            let span = exprs.binary(Op::Mul, lines, stride);
            return exprs.with_int(Op::Le, span, limit);
        }
        let (low, high) = (
            exprs.binary(Op::Mul, lines, stride),
            exprs.binary(Op::Machine(MachineOp::MulHighUnsigned), lines, stride),
        );
        let sign = exprs.with_int(Op::Shr, low, 31);
        let excess = exprs.binary(Op::Or, high, sign);
        let (is_exact, is_small) =
            (exprs.with_int(Op::Eq, excess, 0), exprs.with_int(Op::Le, low, limit));
        exprs.binary(Op::And, is_exact, is_small)
    }

    /// Whether the tensor's end cuts a vector of `vector` elements.
    pub(crate) fn is_ragged(&mut self, window: Window, vector: u32) -> ExprId {
        self.cuts_vector(window.inside[window.access.contiguous], vector)
    }

    /// Whether an edge that is `edge` elements along the tile's lines falls within a vector.
    pub(crate) fn cuts_vector(&mut self, edge: ExprId, vector: u32) -> ExprId {
        let cut = self.exprs.with_int(Op::And, edge, vector - 1);
        self.exprs.with_int(Op::Ne, cut, 0)
    }

    /// Whether the tile is regular for `layout`.
    pub(crate) fn is_regular(&mut self, window: Window, layout: &Layout) -> ExprId {
        let (is_compact, is_ragged) = (
            self.is_compact(window, layout),
            self.is_ragged(window, window.access.vectors(layout).length),
        );
        let is_whole = self.exprs.not(is_ragged);
        self.exprs.binary(Op::And, is_compact, is_whole)
    }

    /// A cursor that uses 64-bit addresses and masks.
    pub(crate) fn cursor(&mut self, window: Window, layout: &Layout) -> Cursor {
        let line = self.thread_offset(layout, window.access.strided(), 8);
        let byte = self.thread_offset(layout, window.access.contiguous, window.access.ty.bits());
        Cursor {
            window,
            line,
            byte,
            is_active: self.exprs.boolean(true),
            buffer: None,
            indices: [None; 2],
        }
    }

    /// A cursor that uses a buffer if the tile `is_regular`.
    pub(crate) fn open(&mut self, window: Window, layout: &Layout, is_regular: bool) -> Cursor {
        let always = self.exprs.boolean(true);
        let buffer = is_regular.then(|| self.buffer_if(always, window));
        Cursor { buffer, ..self.cursor(window, layout) }
    }

    /// A buffer that spans the tile if it `fits`, and is otherwise empty.
    pub(crate) fn buffer_if(&mut self, fits: ExprId, window: Window) -> VirtualRegister {
        let (span, none) = (self.span(window), self.exprs.int(0));
        let bytes = self.exprs.select(fits, span, none);
        let (base, bytes) = (self.scalar_register(window.base), self.scalar(bytes));
        self.ctx.buffer_descriptor(base, bytes)
    }

    /// `window` without the vector of `vector` elements that the tensor's end cuts.
    pub(crate) fn whole_vectors(&mut self, mut window: Window, vector: u32) -> Window {
        let inside = &mut window.inside[window.access.contiguous];
        let count = self.exprs.with_int(Op::Div, *inside, vector);
        *inside = self.exprs.with_int(Op::Mul, count, vector);
        window
    }

    /// The bytes of the lines that are inside the tensor.
    pub(crate) fn span(&mut self, Window { access, inside, .. }: Window) -> ExprId {
        let pitch = self.exprs.bytes_of(access.stride, access.ty);
        let lines = match access.gathered[access.strided()] {
            true => self.exprs.with_int(Op::Max, access.extent[access.strided()], 0),
            false => inside[access.strided()],
        };
        self.exprs.binary(Op::Mul, lines, pitch)
    }

    /// The bytes up to the tensor's end along the last line that is inside it.
    pub(crate) fn exact_span(&mut self, window: Window) -> ExprId {
        let (span, access, exprs) = (self.span(window), window.access, &mut self.exprs);
        let line = exprs.binary(
            Op::Sub,
            access.extent[access.contiguous],
            access.origin[access.contiguous],
        );
        let beyond = exprs.binary(Op::Sub, access.stride, line);
        let beyond = exprs.bytes_of(beyond, access.ty);
        let bytes = exprs.binary(Op::Sub, span, beyond);
        exprs.with_int(Op::Max, bytes, 0)
    }

    /// The buffer offset of a vector `lines` further on and at `byte`, but for `immediate` bytes.
    pub(crate) fn buffer_offset(
        &mut self,
        cursor: &Cursor,
        lines: u32,
        byte: ExprId,
        immediate: u32,
    ) -> ExprId {
        let access = cursor.window.access;
        let (line, lines, is_active) = match cursor.indices[access.strided()] {
            Some(index) => (index, 0, self.has_line(cursor, lines)),
            None => (cursor.line, lines, self.has_indices(cursor, cursor.is_active)),
        };
        let exprs = &mut self.exprs;
        let pitch = exprs.bytes_of(access.stride, access.ty);
        let line_start = exprs.binary(Op::Mul, line, pitch);
        let gathered = cursor.indices[access.contiguous];
        let within = gathered.map_or(byte, |index| exprs.bytes_of(index, access.ty));
        let offset = exprs.binary(Op::Add, line_start, within);
        let (reached, limit) = (
            exprs.with_int(Op::Add, byte, immediate),
            exprs.bytes_of(cursor.window.inside[access.contiguous], access.ty),
        );
        let is_inside = exprs.binary(Op::Lt, reached, limit);
        let (is_wanted, outside) =
            (exprs.binary(Op::And, is_inside, is_active), exprs.int(OUTSIDE));
        let guarded = exprs.select(is_wanted, offset, outside);
        let further = exprs.with_int(Op::Mul, pitch, lines);
        exprs.binary(Op::Add, guarded, further)
    }

    /// The offset of a vector `lines` further on and at `byte`, or zero if that is outside.
    pub(crate) fn clamped_offset(&mut self, cursor: &Cursor, lines: u32, byte: ExprId) -> ExprId {
        let (offset, span) = (self.buffer_offset(cursor, lines, byte, 0), self.span(cursor.window));
        let exprs = &mut self.exprs;
        let (offset, zero) = (exprs.with_int(Op::Max, offset, 0), exprs.int(0));
        let is_inside = exprs.binary(Op::Lt, offset, span);
        exprs.select(is_inside, offset, zero)
    }

    /// The buffer offset and the immediate of the place that is `skip` bytes past the element at `offset`.
    pub(crate) fn buffer_place(
        &mut self,
        cursor: &Cursor,
        offset: Point,
        skip: u32,
    ) -> (ExprId, u32) {
        let Distance { lines, along, far, immediate } = cursor.distance(offset, skip);
        let near = self.buffer_offset(cursor, lines, cursor.byte, along);
        (self.exprs.with_int(Op::Add, near, far), immediate)
    }

    /// Moves `bytes` bytes between `data` and the place that is `skip` bytes past the element at `offset`.
    pub(crate) fn transfer(
        &mut self,
        cursor: &Cursor,
        offset: Point,
        skip: u32,
        bytes: u32,
        data: VirtualRegister,
        transfer: Transfer,
    ) {
        let memory = cursor.window.access.buffer.index() as u32;
        if let Some(buffer) = cursor.buffer {
            let (offset, immediate) = self.buffer_place(cursor, offset, skip);
            let at = BufferAccess::new(buffer)
                .voffset(self.vector(offset))
                .offset(immediate)
                .memory(memory);
            let ctx = &mut self.ctx;
            return if let Transfer::Store = transfer {
                ctx.buffer_store(data, bytes, at)
            } else {
                ctx.buffer_load(data, bytes, at)
            };
        }
        let Distance { lines, along, far, immediate } = cursor.distance(offset, skip);
        let (address, is_inside) =
            (self.address(cursor, lines, far), self.is_inside(cursor, lines, along..along + bytes));
        let at = GlobalAccess::new(self.vector(address)).offset(immediate as i32);
        match transfer {
            Transfer::Store => {
                self.masked(is_inside, |ctx| ctx.global_store(data, bytes, at.memory(memory)))
            }
            Transfer::Atomic(mnemonic) => {
                self.masked(is_inside, |ctx| ctx.global_atomic(mnemonic, data, at))
            }
            Transfer::FetchAdd(amount) => {
                self.ctx.fill(data, 0);
                self.masked(is_inside, |ctx| ctx.global_atomic_add(data, amount, at.masked()));
            }
            Transfer::Load | Transfer::LoadOverZeros => {
                if matches!(transfer, Transfer::Load) {
                    self.ctx.fill(data, 0);
                }
                self.masked(is_inside, |ctx| {
                    ctx.global_load(data, bytes, at.memory(memory).masked())
                });
            }
        }
    }

    fn address(&mut self, cursor: &Cursor, lines: u32, bytes: u32) -> ExprId {
        let (exprs, Window { access, base, .. }) = (&mut self.exprs, cursor.window);
        let (line, mut lines) =
            cursor.indices[access.strided()].map_or((cursor.line, lines), |index| (index, 0));
        let mut byte = exprs.convert(cursor.byte, Type::I64);
        if let Some(index) = cursor.indices[access.contiguous] {
            let index = exprs.convert(index, Type::I64);
            byte = exprs.bytes_of(index, access.ty);
        }
        let stride = exprs.convert(access.stride, Type::I64);
        let pitch = exprs.bytes_of(stride, access.ty);
        // One instruction multiplies two dwords and adds, so the element's size goes where it fits.
        let factors = match access.ty.bits() {
            ..8 => [line, exprs.bytes_of(access.stride, access.ty)],
            _ if exprs.facts(line).fits_unsigned(24) => {
                [exprs.bytes_of(line, access.ty), access.stride]
            }
            _ => [line, pitch],
        };
        let [line, factor] = factors.map(|factor| exprs.convert(factor, Type::I64));
        let line_start = exprs.binary(Op::Mul, line, factor);
        let within = exprs.binary(Op::Add, line_start, byte);
        let mut address = exprs.binary(Op::Add, within, base);
        // Bit by bit, so that a thread's lines share their steps and each takes one addition.
        while let Some(bit) = lines.checked_ilog2() {
            let step = exprs.with_int(Op::Mul, pitch, 1_u32 << bit);
            (address, lines) = (exprs.binary(Op::Add, address, step), lines - (1 << bit));
        }
        exprs.with_int(Op::Add, address, bytes)
    }

    /// Adds `addend` to `product` in one instruction, if that is of two widened i32. Says whether it is.
    pub(super) fn add_wide_product(
        &mut self,
        product: ExprId,
        addend: ExprId,
        dst: VirtualRegister,
    ) -> bool {
        let narrow = |wide| match self.exprs.get(wide) {
            Expr::Apply(Op::Convert, [own, ..]) => Some(own),
            _ => None,
        };
        let factors = self.fusable(product, Op::Mul).and_then(|[a, b, _]| narrow(a).zip(narrow(b)));
        let Some((a, b)) = factors.filter(|_| self.has("v_mad_i64_i32")) else { return false };
        let carry = self.ctx.register(RegisterFile::Scalar, self.ctx.wave_size() / 32);
        let sum = self.instruction("v_mad_i64_i32", &operands![dst, carry], &[a, b, addend], None);
        self.ctx.emit(sum);
        true
    }

    /// Whether the thread takes part, the line that is `lines` on comes before the window's end, and
    /// the tensor has the cursor's indices.
    fn has_line(&mut self, cursor: &Cursor, lines: u32) -> ExprId {
        let (exprs, Window { access, inside, .. }) = (&mut self.exprs, cursor.window);
        let line = exprs.with_int(Op::Add, cursor.line, lines);
        let has_line = exprs.binary(Op::Lt, line, inside[access.strided()]);
        let is_active = exprs.binary(Op::And, has_line, cursor.is_active);
        self.has_indices(cursor, is_active)
    }

    /// Whether `condition` holds, and the tensor has the cursor's indices.
    fn has_indices(&mut self, cursor: &Cursor, condition: ExprId) -> ExprId {
        let (exprs, mut all) = (&mut self.exprs, condition);
        for (index, extent) in cursor.indices.into_iter().zip(cursor.window.access.extent) {
            let Some(index) = index else { continue };
            let zero = exprs.int(0);
            for holds in [exprs.binary(Op::Le, zero, index), exprs.binary(Op::Lt, index, extent)] {
                all = exprs.binary(Op::And, all, holds);
            }
        }
        all
    }

    /// Whether the tensor has these `bytes`, counted from the thread's first, of the line that is
    /// `lines` on.
    fn is_inside(&mut self, cursor: &Cursor, lines: u32, bytes: Range<u32>) -> ExprId {
        let Window { access, before, inside, .. } = &cursor.window;
        let (exprs, strided) = (&mut self.exprs, access.strided());
        let limit = exprs.bytes_of(inside[access.contiguous], access.ty);
        let (room, none) = (exprs.binary(Op::Sub, limit, cursor.byte), exprs.int(0));
        let needed = exprs.int(bytes.end as i32);
        // Each access takes one comparison. The other test is shared: by the vectors that start the
        // thread's lines, or else by the accesses to one line.
        if lines > 0 && bytes.start == 0 && *before == [none; 2] && cursor.indices == [None; 2] {
            let has_bytes = exprs.binary(Op::Le, needed, room);
            let is_wanted = exprs.binary(Op::And, has_bytes, cursor.is_active);
            let left = exprs.binary(Op::Sub, inside[strided], cursor.line);
            let (left, lines) = (exprs.select(is_wanted, left, none), exprs.int(lines as i32));
            return exprs.binary(Op::Lt, lines, left);
        }
        let (mut has_line, exprs) = (self.has_line(cursor, lines), &mut self.exprs);
        let first_byte = exprs.bytes_of(before[access.contiguous], access.ty);
        for (first, own, further) in
            [(before[strided], cursor.line, lines), (first_byte, cursor.byte, bytes.start)]
        {
            if first != none {
                let own = exprs.with_int(Op::Add, own, further);
                let has_begun = exprs.binary(Op::Le, first, own);
                has_line = exprs.binary(Op::And, has_line, has_begun);
            }
        }
        let has_bytes = exprs.binary(Op::Le, needed, room);
        if exprs.as_int(has_bytes) == Some(1) {
            return has_line;
        }
        let room = exprs.select(has_line, room, none);
        exprs.binary(Op::Le, needed, room)
    }

    /// Loads `bytes` bytes from each of `places` onto the end of `packed`. A place is some bytes past
    /// the element at an offset.
    pub(crate) fn load_pieces(
        &mut self,
        cursor: &Cursor,
        places: impl ExactSizeIterator<Item = (Point, u32)>,
        bytes: u32,
        word: Facts,
        packed: &mut Packed,
    ) {
        let (dwords, is_masked) = (bytes.div_ceil(4), cursor.buffer.is_none());
        // Masked loads follow one another, into registers that are cleared in pairs beforehand.
        let together = if is_masked && dwords == 1 { 2 } else { 1 };
        let mut pieces = SmallVec::<[_; 16]>::new();
        while pieces.len() < places.len() {
            let count = together.min(places.len() - pieces.len()) as u32;
            let data = self.ctx.named_register("loaded", RegisterFile::Vector, count * dwords);
            pieces.extend((0..count).map(|index| data.part(index * dwords, dwords)));
            if is_masked {
                self.ctx.fill(data, 0);
            }
        }
        for ((offset, skip), data) in places.zip(pieces) {
            self.transfer(cursor, offset, skip, bytes, data, Transfer::LoadOverZeros);
            self.append_words(data, bytes, word, packed);
        }
    }

    /// Puts the `bytes` bytes in `data` onto the end of `packed`, as words like `word`.
    pub(crate) fn append_words(
        &mut self,
        data: VirtualRegister,
        bytes: u32,
        word: Facts,
        packed: &mut Packed,
    ) {
        let dwords = word.ty.bits() / 32;
        packed.word_bits = word.ty.bits().min(bytes * 8);
        packed.words.extend(
            (0..data.count() / dwords)
                .map(|index| self.leaf(data.part(index * dwords, dwords), word)),
        );
    }
}

/// The words in which elements of `ty` are loaded or read.
pub(crate) fn word_of(ty: Type) -> Facts {
    Facts::new(if ty.bits() >= 32 { ty } else { Type::I32 }, Variance::Lane)
}
