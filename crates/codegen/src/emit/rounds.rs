//! Runs the same code on one part of a thread's elements after another, to keep a kernel short.
//!
//! Registers cannot be indexed, so each round first copies its share of every tile. Where each share is
//! whole blocks of a product's sums, one matrix instruction copies a block. It cannot take them from
//! AGPRs to VGPRs, though. So if nothing needs such sums later, every round reads the first share's
//! AGPRs, and then moves the next share there.

use gpu_arch::RegisterFile;
use isa::{VirtualRegister, operands};

use std::rc::Rc;

use super::{
    Emitter,
    tile::{Formula, Tile, element_register},
};
use crate::{
    Condition,
    expr::{ExprId, Facts, Op, Type, Variance},
    layout::{Digit, Digits, Layout, Point, REGISTER, bits, count},
    select::Words,
};

/// A matrix instruction's result takes some nops, so it is not worth moving fewer registers.
const LEAST_BLOCK: u32 = 16;

/// Some of each thread's elements of a term.
pub(super) struct Share {
    pub(super) formula: Formula,
    pub(super) layout: Layout,
    /// How far its first element is from that of the whole.
    pub(super) shift: [ExprId; 2],
    /// Nothing reads its tiles afterwards.
    pub(super) is_last_use: bool,
}

/// One tile's share in a round.
struct Copy {
    layout: Layout,
    ty: Type,
    storage: Rc<[VirtualRegister]>,
    /// By round: the blocks that it is, if all rounds have theirs in the same order.
    blocks: Option<Vec<Vec<VirtualRegister>>>,
}

/// While `condition` holds, the only elements that matter are those at `position` along `axis`.
#[derive(Clone, Copy)]
pub(super) struct Focus {
    pub(super) condition: ExprId,
    pub(super) axis: usize,
    pub(super) position: ExprId,
}

impl Emitter<'_> {
    /// Emits `body` once, in a loop that gives it at most `limit` elements of `whole` at a time.
    /// With a `focus`, along whose axis `whole` must be laid out, it skips the rounds that do not matter.
    pub(super) fn in_rounds(
        &mut self,
        whole: &Share,
        limit: u32,
        focus: Option<Focus>,
        body: impl FnOnce(&mut Self, &Share),
    ) {
        let layout = &whole.layout;
        if layout.len() <= limit {
            return body(self, whole);
        }
        let mut inner: Digits = bits(layout.registers()).collect();
        let mut outer = Digits::new();
        while count(&inner) > limit {
            outer.extend(inner.pop());
        }
        let [inner, rounds] = [inner, outer].map(|registers| layout.with(REGISTER, registers));

        let round = self.code.ctx.named_register("round", RegisterFile::Scalar, 1);
        let again = self.code.ctx.label("round");
        let [start, end] = self.round_range(&rounds, focus);
        self.code.write(start, round);
        let end = self.code.scalar(end);
        self.code.open_scope(false);
        self.code.ctx.place(again);
        // Shares that take one another's place cannot be skipped.
        let may_move = whole.is_last_use && focus.is_none();
        let share = self.copy_share(whole, inner, &rounds, round, may_move);
        body(self, &share);
        let ctx = &mut self.code.ctx;
        ctx.op("s_add_i32", &operands![round, round, 1]);
        ctx.op("s_cmp_lt_i32", &operands![round, end]);
        ctx.branch_if(Condition::Scc, again);
        self.code.close_scope();
    }

    /// The first round that matters, and the one after the last. They follow one another, since the
    /// digits along the focus's axis are the highest of `rounds`.
    fn round_range(&mut self, rounds: &Layout, focus: Option<Focus>) -> [ExprId; 2] {
        let all = [0, rounds.len() as i32].map(|round| self.code.exprs.int(round));
        let Some(Focus { condition, axis, position }) = focus else { return all };
        let (mut start, mut below, mut lines) = (all[0], 1, 1);
        for &digit in rounds.registers() {
            if digit.moves_along(axis) {
                let value = self.code.digit_at(digit, position);
                let term = self.code.exprs.with_int(Op::Mul, value, below);
                start = self.code.exprs.binary(Op::Add, start, term);
            } else {
                lines *= digit.size;
            }
            below *= digit.size;
        }
        let focused = [start, self.code.exprs.with_int(Op::Add, start, lines)];
        [0, 1].map(|bound| self.code.exprs.select(condition, focused[bound], all[bound]))
    }

    /// Copies of the elements of `round`, which is an index into the registers of `rounds`. If it
    /// `may_move` the later shares, it can overwrite the first.
    fn copy_share(
        &mut self,
        whole: &Share,
        layout: Layout,
        rounds: &Layout,
        round: VirtualRegister,
        may_move: bool,
    ) -> Share {
        let mut formula = whole.formula.clone();
        let mut copies = Vec::new();
        for (value, tile) in &formula.tiles {
            let info = &self.kernel[*value];
            let mut layout = layout.map(|digit| {
                if info.shape[digit.axis] == 1 { Digit::replicas(digit.size) } else { digit }
            });
            // Pairs can be moved and multiplied by one instruction.
            layout.tuple =
                if info.ty == Type::F32 && layout.len().is_multiple_of(2) { 2 } else { 1 };
            let blocks = self
                .blocks_of(tile, &layout, rounds)
                .filter(|blocks| blocks[0][0].file() == RegisterFile::Vector || may_move);
            let mut storage = self.allocate_in(RegisterFile::Vector, &layout, info.ty);
            let blocks = match blocks {
                Some(blocks) if blocks[0][0].file() == RegisterFile::Accumulator => {
                    self.copy_elements(tile, &layout, &storage, [0, 0]);
                    Some(blocks)
                }
                Some(blocks) => {
                    layout.tuple = blocks[0][0].count();
                    storage = self.allocate_in(RegisterFile::Vector, &layout, info.ty);
                    Some(blocks)
                }
                None => None,
            };
            copies.push(Copy { layout, ty: info.ty, storage, blocks });
        }
        if copies.iter().any(|copy| copy.blocks.is_some()) {
            let zero = self.code.exprs.int(0);
            self.code.vector(zero);
        }
        let shift = [0, 1].map(|axis| {
            let moves = rounds.registers().iter().any(|digit| digit.moves_along(axis));
            moves.then(|| self.code.ctx.register(RegisterFile::Scalar, 1))
        });
        let index = self.code.leaf(round, Facts::new(Type::I32, Variance::Uniform));
        let is_case = |case| self.code.exprs.with_int(Op::Eq, index, case);
        // An edge mostly cuts the end of a line, so the last round is looked for first.
        let conditions: Vec<_> = (1..rounds.len()).rev().map(is_case).collect();
        self.either("next_share", &conditions, |this, case| {
            let number = rounds.len() as usize - 1 - case;
            let by = rounds.offset(number as u32);
            for ((_, tile), Copy { layout, storage, blocks, .. }) in
                formula.tiles.iter().zip(&copies)
            {
                let (to, from) = match blocks {
                    None => {
                        this.copy_elements(tile, layout, storage, by);
                        continue;
                    }
                    Some(blocks) if blocks[0][0].file() == RegisterFile::Accumulator => {
                        (&blocks[0][..], blocks.get(number + 1).map_or(&[][..], Vec::as_slice))
                    }
                    Some(blocks) => (&storage[..], &blocks[number][..]),
                };
                to.iter().zip(from).for_each(|(&to, &from)| this.code.move_block(to, from.into()));
            }
            for (shift, by) in shift.into_iter().zip(by) {
                shift.into_iter().for_each(|shift| this.code.ctx.copy(shift, by));
            }
        });
        for ((_, tile), Copy { storage, layout, ty, .. }) in formula.tiles.iter_mut().zip(&copies) {
            *tile = self.held(layout, storage, Facts::new(*ty, Variance::Lane), self.code.depth());
        }

        let cover = rounds.cover();
        let shift = [0, 1].map(|axis| {
            let facts = Facts::new(Type::I32, Variance::Uniform).within(0, cover[axis].into());
            match shift[axis] {
                Some(shift) => self.code.leaf(shift, facts),
                None => self.code.exprs.int(0),
            }
        });
        let mut shifted = |from: [ExprId; 2]| {
            [0, 1].map(|axis| self.code.exprs.binary(Op::Add, from[axis], shift[axis]))
        };
        formula.origin = shifted(formula.origin);
        Share { formula, layout, shift: shifted(whole.shift), is_last_use: false }
    }

    /// Copies the elements of `tile` that are `by` further on than those of `layout` to `storage`.
    fn copy_elements(
        &mut self,
        tile: &Tile,
        layout: &Layout,
        storage: &[VirtualRegister],
        by: Point,
    ) {
        for (&copy, first) in storage.iter().zip((0..).step_by(layout.tuple as usize)) {
            let offsets = (first..first + layout.tuple).map(|index| layout.offset(index));
            let words: Words =
                offsets.map(|[row, column]| tile.at([row + by[0], column + by[1]])).collect();
            self.code.write_all(&words, copy);
        }
    }

    /// For each of `rounds`, the blocks of registers that hold its share of `tile` in the order of
    /// `layout`, if there are such.
    fn blocks_of(
        &self,
        tile: &Tile,
        layout: &Layout,
        rounds: &Layout,
    ) -> Option<Vec<Vec<VirtualRegister>>> {
        let is_whole = tile.layout.len() == layout.len() * rounds.len();
        let storage = tile.storage.as_ref().filter(|_| is_whole)?;
        let size = self
            .code
            .block_size(storage[0].file(), layout.len())
            .filter(|&it| it >= LEAST_BLOCK)?;
        let block = |by: Point, first: u32| {
            let register = |index: u32| {
                let [row, column] = layout.offset(first + index);
                let own = tile.layout.index_of([row + by[0], column + by[1]]);
                element_register(storage, &tile.layout, own)
            };
            let start = register(0);
            let is_block = start.offset().is_multiple_of(size)
                && (0..size).all(|index| register(index) == start.part(index, 1));
            is_block.then(|| start.part(0, size))
        };
        let firsts = || (0..layout.len()).step_by(size as usize);
        let share = |round| firsts().map(|first| block(rounds.offset(round), first)).collect();
        (0..rounds.len()).map(share).collect()
    }
}
