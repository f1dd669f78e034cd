//! Guards the edges of global accesses.
//!
//! A tile is *regular* when its origin is not negative, each vector lies wholly inside or outside the
//! tensor, and 32 bits span it. Then buffer instructions serve, and lanes outside aim past the buffer's end. Any other tile
//! takes 64-bit addresses and an EXEC mask for each element.

use std::ops::Range;

use gpu_arch::RegisterFile;
use isa::VirtualRegister;

use super::{Lowering, packing::Packed, tile::Tile};
use crate::{
    BufferAccess, GlobalAccess,
    expr::{ExprId, Facts, Op, Type, ValueId, Variance},
    graph::Access,
    layout::{Layout, Point, dividing_power_of_two},
};

/// A buffer offset beyond every regular tile, even after adding an offset within one.
const OUTSIDE: i32 = i32::MIN;
/// The most bytes that a regular tile spans.
const MAX_SPAN: u32 = (1 << 31) - (1 << 24);
/// The largest immediate offset of every global and buffer instruction.
const MAX_IMMEDIATE: u32 = (1 << 12) - 1;

/// One tile of a tensor, as this code sees it.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) access: Access,
    /// The address of the tile's first element.
    pub(super) base: ExprId,
    /// Its rows and columns that lie before the tensor's first, as a negative origin makes them.
    pub(super) before: [ExprId; 2],
    /// Its rows and columns up to the tensor's end, counting those before.
    pub(super) inside: [ExprId; 2],
}

/// A window as the threads of one layout see it.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) window: Window,
    /// The line, and the byte in it, of the thread's first element.
    pub(super) line: ExprId,
    pub(super) byte: ExprId,
    /// Whether the thread takes part.
    pub(super) is_active: ExprId,
    /// The buffer that spans the tile, if that is regular.
    pub(super) buffer: Option<VirtualRegister>,
}

impl Lowering<'_> {
    /// `access` with its scalars as they are held here.
    pub(super) fn resolve(&mut self, access: &Access) -> Access {
        Access {
            address: self.scalar(access.address),
            extent: access.extent.map(|extent| self.scalar(extent)),
            origin: access.origin.map(|origin| self.scalar(origin)),
            stride: self.scalar(access.stride),
            ..*access
        }
    }

    pub(super) fn window(&mut self, mut access: Access) -> Window {
        let exprs = &mut self.code.exprs;
        let before = [0, 1].map(|axis| {
            let origin =
                exprs.with_int(Op::Max, access.origin[axis], -i64::from(access.shape[axis]));
            let zero = exprs.int(0);
            let distance = exprs.binary(Op::Sub, zero, origin);
            exprs.binary(Op::Max, distance, zero)
        });
        let inside = [0, 1].map(|axis| {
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
        if access.shape[access.strided()] == 1 {
            // No second line is touched, so any stride that keeps it out of the buffer will do.
            access.stride = exprs.int(access.shape[access.contiguous] as i32);
            access.extent[access.contiguous] = access.stride;
        }
        Window { access, base, before, inside }
    }

    /// Whether the origin is not negative, lines do not overlap, and 32 bits span those that
    /// `layout` covers.
    pub(super) fn is_compact(&mut self, Window { access, .. }: Window, layout: &Layout) -> ExprId {
        let exprs = &mut self.code.exprs;
        let longest = u64::from(MAX_SPAN / layout.cover()[access.strided()]) * 8
            / u64::from(access.ty.bits());
        let is_short = exprs.with_int(Op::Le, access.stride, longest.min(i32::MAX as u64) as i64);
        let length = exprs.with_int(Op::Max, access.extent[access.contiguous], 0);
        let is_apart = exprs.binary(Op::Le, length, access.stride);
        let (mut is_compact, zero) = (exprs.binary(Op::And, is_short, is_apart), exprs.int(0));
        for origin in access.origin {
            let is_natural = exprs.binary(Op::Le, zero, origin);
            is_compact = exprs.binary(Op::And, is_compact, is_natural);
        }
        is_compact
    }

    /// Whether the tensor's end cuts a vector of `vector` elements.
    pub(super) fn is_ragged(&mut self, window: Window, vector: u32) -> ExprId {
        self.cuts_vector(window.inside[window.access.contiguous], vector)
    }

    /// Whether an edge that is `edge` elements along the tile's lines falls within a vector.
    pub(super) fn cuts_vector(&mut self, edge: ExprId, vector: u32) -> ExprId {
        let cut = self.code.exprs.with_int(Op::And, edge, vector - 1);
        self.code.exprs.with_int(Op::Ne, cut, 0)
    }

    /// Whether the tile is regular for `layout`.
    pub(super) fn is_regular(&mut self, window: Window, layout: &Layout) -> ExprId {
        let (is_compact, is_ragged) = (
            self.is_compact(window, layout),
            self.is_ragged(window, vector_of(&window.access, layout)),
        );
        let is_whole = self.code.exprs.not(is_ragged);
        self.code.exprs.binary(Op::And, is_compact, is_whole)
    }

    /// A cursor that uses 64-bit addresses and masks.
    pub(super) fn cursor(&mut self, window: Window, layout: &Layout) -> Cursor {
        let line = self.thread_offset(layout, window.access.strided(), 8);
        let byte = self.thread_offset(layout, window.access.contiguous, window.access.ty.bits());
        Cursor { window, line, byte, is_active: self.code.exprs.boolean(true), buffer: None }
    }

    /// A cursor that uses a buffer if the tile `is_regular`.
    pub(super) fn open(&mut self, window: Window, layout: &Layout, is_regular: bool) -> Cursor {
        let buffer = is_regular.then(|| {
            let bytes = self.span(window);
            let (base, bytes) = (self.code.scalar_register(window.base), self.code.scalar(bytes));
            self.code.ctx.buffer_descriptor(base, bytes)
        });
        Cursor { buffer, ..self.cursor(window, layout) }
    }

    /// The bytes of the lines that are inside the tensor.
    pub(super) fn span(&mut self, Window { access, inside, .. }: Window) -> ExprId {
        let pitch = self.code.exprs.bytes_of(access.stride, access.ty);
        self.code.exprs.binary(Op::Mul, inside[access.strided()], pitch)
    }

    /// The bytes up to the tensor's end along the last line that is inside it.
    pub(super) fn exact_span(&mut self, window: Window) -> ExprId {
        let (span, access, exprs) = (self.span(window), window.access, &mut self.code.exprs);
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
    pub(super) fn buffer_offset(
        &mut self,
        cursor: &Cursor,
        lines: u32,
        byte: ExprId,
        immediate: u32,
    ) -> ExprId {
        let (exprs, access) = (&mut self.code.exprs, cursor.window.access);
        let pitch = exprs.bytes_of(access.stride, access.ty);
        let line_start = exprs.binary(Op::Mul, cursor.line, pitch);
        let offset = exprs.binary(Op::Add, line_start, byte);
        let (reached, limit) = (
            exprs.with_int(Op::Add, byte, immediate),
            exprs.bytes_of(cursor.window.inside[access.contiguous], access.ty),
        );
        let is_inside = exprs.binary(Op::Lt, reached, limit);
        let (is_wanted, outside) =
            (exprs.binary(Op::And, is_inside, cursor.is_active), exprs.int(OUTSIDE));
        let guarded = exprs.select(is_wanted, offset, outside);
        let further = exprs.with_int(Op::Mul, pitch, lines);
        exprs.binary(Op::Add, guarded, further)
    }

    /// The offset of a vector `lines` further on and at `byte`, or zero if that is outside.
    pub(super) fn clamped_offset(&mut self, cursor: &Cursor, lines: u32, byte: ExprId) -> ExprId {
        let (offset, span) = (self.buffer_offset(cursor, lines, byte, 0), self.span(cursor.window));
        let exprs = &mut self.code.exprs;
        let (offset, zero) = (exprs.with_int(Op::Max, offset, 0), exprs.int(0));
        let is_inside = exprs.binary(Op::Lt, offset, span);
        exprs.select(is_inside, offset, zero)
    }

    /// Moves `bytes` bytes between `data` and the place that is `skip` bytes past the element at `offset`.
    pub(super) fn transfer(
        &mut self,
        cursor: &Cursor,
        offset: Point,
        skip: u32,
        bytes: u32,
        data: VirtualRegister,
        is_store: bool,
    ) {
        let access = cursor.window.access;
        let (lines, along) =
            (offset[access.strided()], offset[access.contiguous] * access.ty.bits() / 8 + skip);
        let (far, immediate) = (along & !MAX_IMMEDIATE, along & MAX_IMMEDIATE);
        let memory = access.buffer.index() as u32;
        if let Some(buffer) = cursor.buffer {
            let near = self.buffer_offset(cursor, lines, cursor.byte, along);
            let offset = self.code.exprs.with_int(Op::Add, near, far);
            let at = BufferAccess::new(buffer)
                .voffset(self.code.vector(offset))
                .offset(immediate)
                .memory(memory);
            let ctx = &mut self.code.ctx;
            return if is_store {
                ctx.buffer_store(data, bytes, at)
            } else {
                ctx.buffer_load(data, bytes, at)
            };
        }
        let (address, is_inside) =
            (self.address(cursor, lines, far), self.is_inside(cursor, lines, along..along + bytes));
        let at =
            GlobalAccess::new(self.code.vector(address)).offset(immediate as i32).memory(memory);
        if is_store {
            return self.code.masked(is_inside, |ctx| ctx.global_store(data, bytes, at));
        }
        self.code.ctx.fill(data, 0);
        self.code.masked(is_inside, |ctx| ctx.global_load(data, bytes, at.masked()));
    }

    fn address(&mut self, cursor: &Cursor, lines: u32, bytes: u32) -> ExprId {
        let (exprs, Window { access, base, .. }) = (&mut self.code.exprs, cursor.window);
        let [stride, line, byte] =
            [access.stride, cursor.line, cursor.byte].map(|index| exprs.convert(index, Type::I64));
        let pitch = exprs.bytes_of(stride, access.ty);
        let (line_start, further) =
            (exprs.binary(Op::Mul, line, pitch), exprs.with_int(Op::Mul, pitch, lines));
        let within = exprs.binary(Op::Add, line_start, byte);
        let first = exprs.binary(Op::Add, within, base);
        let further = exprs.with_int(Op::Add, further, bytes);
        exprs.binary(Op::Add, first, further)
    }

    /// Whether the tensor has these `bytes`, counted from the thread's first, of the line that is
    /// `lines` on.
    fn is_inside(&mut self, cursor: &Cursor, lines: u32, bytes: Range<u32>) -> ExprId {
        let (exprs, Window { access, before, inside, .. }) = (&mut self.code.exprs, cursor.window);
        let line = exprs.with_int(Op::Add, cursor.line, lines);
        let has_line = exprs.binary(Op::Lt, line, inside[access.strided()]);
        let mut has_line = exprs.binary(Op::And, has_line, cursor.is_active);
        let (first_byte, byte) = (
            exprs.bytes_of(before[access.contiguous], access.ty),
            exprs.with_int(Op::Add, cursor.byte, bytes.start),
        );
        for (first, own) in [(before[access.strided()], line), (first_byte, byte)] {
            if exprs.as_int(first) != Some(0) {
                let has_begun = exprs.binary(Op::Le, first, own);
                has_line = exprs.binary(Op::And, has_line, has_begun);
            }
        }
        let limit = exprs.bytes_of(inside[access.contiguous], access.ty);
        let (room, none) = (exprs.binary(Op::Sub, limit, cursor.byte), exprs.int(0));
        let (room, needed) = (exprs.select(has_line, room, none), exprs.int(bytes.end as i32));
        exprs.binary(Op::Le, needed, room)
    }

    /// Loads the `bytes` bytes at `offset`, `piece` bytes at a time, onto the end of `packed`.
    pub(super) fn load_pieces(
        &mut self,
        cursor: &Cursor,
        offset: Point,
        bytes: u32,
        piece: u32,
        word: Facts,
        packed: &mut Packed,
    ) {
        for skip in (0..bytes).step_by(piece as usize) {
            let data =
                self.code.ctx.named_register("loaded", RegisterFile::Vector, piece.div_ceil(4));
            self.transfer(cursor, offset, skip, piece, data, false);
            self.append_words(data, piece, word, packed);
        }
    }

    /// Puts the `bytes` bytes in `data` onto the end of `packed`, as words like `word`.
    pub(super) fn append_words(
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
                .map(|index| self.code.leaf(data.part(index * dwords, dwords), word)),
        );
    }

    /// A load into registers.
    pub(super) fn load(&mut self, access: &Access, result: ValueId) {
        let layout = self.plan.layouts.of_value(result).along(access.contiguous);
        let access = self.resolve(access);
        let (window, vector) = (self.window(access), vector_of(&access, &layout));
        let (ty, size) = (Type::Data(access.ty), access.ty.bits() / 8);
        let word = Facts {
            variance: if access.shape == [1, 1] { Variance::Uniform } else { Variance::Lane },
            ..word_of(&access)
        };
        let vectors: Vec<_> = (0..layout.len() / vector)
            .map(|index| {
                (
                    layout.offset(index * vector),
                    self.code.ctx.named_register(
                        "loaded",
                        RegisterFile::Vector,
                        (vector * size).div_ceil(4),
                    ),
                )
            })
            .collect();
        let is_regular = self.is_regular(window, &layout);
        self.either("irregular_load", &[is_regular], |this, case| {
            let cursor = this.open(window, &layout, case == 0);
            for &(offset, data) in &vectors {
                if case == 0 || vector == 1 {
                    this.transfer(&cursor, offset, 0, vector * size, data, false);
                } else {
                    let mut elements = Packed::default();
                    this.load_pieces(&cursor, offset, vector * size, size, word, &mut elements);
                    let words =
                        super::packing::pack(&mut this.code.exprs, &elements.words, size * 8);
                    this.code.write_all(&words, data);
                }
            }
        });
        let mut packed = Packed::default();
        vectors
            .iter()
            .for_each(|&(_, data)| self.append_words(data, vector * size, word, &mut packed));
        let elements = (0..layout.len())
            .map(|index| packed.element(&mut self.code.exprs, index, ty))
            .collect();
        self.bind(result, Tile::new(layout, elements));
    }
}

/// Elements that one access moves, for a layout that is in order along the contiguous axis.
pub(super) fn vector_of(access: &Access, layout: &Layout) -> u32 {
    dividing_power_of_two(layout.run(access.contiguous), 128 / access.ty.bits())
}

/// The words into which elements of `access` are loaded.
pub(super) fn word_of(access: &Access) -> Facts {
    Facts::new(
        if access.ty.bits() >= 32 { Type::Data(access.ty) } else { Type::I32 },
        Variance::Lane,
    )
}
