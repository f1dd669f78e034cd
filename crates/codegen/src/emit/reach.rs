//! Works out how many of a stream's tiles a pipelined loop can take, as they need no guards.

use super::Emitter;
use crate::{
    expr::{ExprId, Op},
    graph::{Access, whole_byte_elements},
    layout::Vectors,
    select::Window,
    tile::{Motion, OpId, Skipped, Stream},
};

/// How far a stream can go without guards.
pub(super) struct Reach {
    /// Its tiles, as far as they are alike, placed at the first that it does not skip.
    pub(super) window: Window,
    /// The bytes that its vectors may run past its lines.
    pub(super) spill: ExprId,
    /// If the tensor's end may cut its last tile short: the lines from its first tile's first on.
    pub(super) lines: Option<ExprId>,
    /// How many there are, if that is known beforehand. A skipped first one counts.
    pub(super) tiles: Option<ExprId>,
    /// Whether there can be any.
    pub(super) is_possible: ExprId,
}

impl Emitter<'_> {
    /// Whether the buffer's limit can give zeros for the lines that a stream's last tile lacks.
    pub(super) fn can_end_ragged(&self, stream: &Stream) -> bool {
        let (Some(motion), Some(access)) = (stream.motion, self.kernel[stream.load].access())
        else {
            return false;
        };
        motion.axis == access.strided()
            && motion.distance >= access.shape[motion.axis]
            && access.shape[motion.axis] > 1
            && !access.unpadded[access.contiguous]
            && !access.gathered.contains(&true)
            && self.kernel.has_descriptor(stream.load)
            && !self.is_tensor(stream.load)
            && self.code.ctx.has_whole_buffer_sizes()
    }

    /// If it `ends_ragged`, that counts a last tile that lacks some lines.
    pub(super) fn reach(&mut self, owner: OpId, stream: &Stream, ends_ragged: bool) -> Reach {
        let (kernel, loads) = (self.kernel, self.kernel.loads(stream.load));
        let mut access = *kernel[stream.load].access().expect("a stream loads");
        if let Some(motion) = stream.motion {
            let (strided, extent) = (access.strided(), &mut access.extent);
            let lines = &mut extent[strided];
            *lines = kernel.switched_off(*lines, owner).map_or(*lines, |(_, lines)| lines);
            let mut access = self.resolve(&access);
            if motion.skipped == Some(Skipped::First) {
                let origin = &mut access.origin[motion.axis];
                *origin = self.code.exprs.with_int(Op::Add, *origin, motion.distance);
            }
            let mut reach = self.steady_reach(stream.load, access, motion, &loads);
            if ends_ragged {
                let exprs = &mut self.code.exprs;
                let [extent, origin] = [access.extent, access.origin]
                    .map(|along| exprs.with_int(Op::Max, along[motion.axis], 0));
                let lines = exprs.binary(Op::Sub, extent, origin);
                let before_last = exprs.with_int(Op::Add, lines, -1);
                let whole = exprs.with_int(Op::Div, before_last, motion.distance);
                (reach.lines, reach.tiles) = (Some(lines), Some(exprs.with_int(Op::Add, whole, 1)));
            }
            if motion.skipped == Some(Skipped::First) {
                let exprs = &mut self.code.exprs;
                reach.tiles = reach.tiles.map(|tiles| {
                    let tiles = exprs.with_int(Op::Min, tiles, i32::MAX - 1);
                    exprs.with_int(Op::Add, tiles, 1)
                });
            }
            return reach;
        }
        if stream.is_paged {
            access.address = access.buffer;
            let access = self.resolve(&access);
            let window = self.code.window(access);
            let is_possible = self.code.can_gather(window, loads.length);
            return Reach {
                window,
                spill: self.code.exprs.int(0),
                lines: None,
                tiles: None,
                is_possible,
            };
        }
        // Along an axis on which it moves, take a whole tile.
        for axis in 0..2 {
            if self.moves_along(owner, &access, axis) {
                (access.origin[axis], access.extent[axis]) =
                    (self.code.exprs.int(0), self.code.exprs.int(access.shape[axis] as i32));
            }
        }
        access.address = access.buffer;
        let access = self.resolve(&access);
        let window = self.code.window(access);
        let is_possible = self.code.is_regular(window, &loads.layout);
        Reach { window, spill: self.code.exprs.int(0), lines: None, tiles: None, is_possible }
    }

    pub(super) fn moves_along(&self, owner: OpId, access: &Access, axis: usize) -> bool {
        [access.origin[axis], access.extent[axis]]
            .into_iter()
            .any(|expr| self.uses.varies_in(self.kernel, expr, owner))
    }

    fn steady_reach(
        &mut self,
        load: OpId,
        access: Access,
        Motion { axis, distance, .. }: Motion,
        loads: &Vectors,
    ) -> Reach {
        let mut window = self.code.window(access);
        window.inside[axis] = self.code.exprs.int(access.shape[axis] as i32);
        // A tensor load can stop at any byte.
        let is_tensor = self.is_tensor(load);
        let vector = if is_tensor { whole_byte_elements(access.ty) } else { loads.length };
        let (is_compact, is_ragged) =
            (self.code.is_compact(window, &loads.layout), self.code.is_ragged(window, vector));
        let (has_descriptor, batch) = (
            self.kernel.has_descriptor(load),
            self.kernel[load].as_copy().map_or(1, |copy| copy.batch),
        );
        let exprs = &mut self.code.exprs;
        let (zero, mut is_possible) = (exprs.int(0), is_compact);
        let (mut spill, mut margin) = (zero, zero);
        if access.unpadded[access.contiguous]
            && !is_tensor
            && access.shape[axis] > 1
            && !access.gathered.contains(&true)
        {
            // A vector that the edge cuts runs on into later lines, so there must be enough of them.
            let [bytes, lines] =
                [loads.bytes(access.ty.bits()), loads.length].map(|count| exprs.int(count as i32));
            (spill, margin) =
                (exprs.select(is_ragged, bytes, zero), exprs.select(is_ragged, lines, zero));
        } else {
            let is_whole = exprs.not(is_ragged);
            is_possible = exprs.binary(Op::And, is_possible, is_whole);
        }
        if !has_descriptor {
            let has_lines = exprs.binary(Op::Lt, zero, window.inside[1 - axis]);
            is_possible = exprs.binary(Op::And, is_possible, has_lines);
        }
        let extent = exprs.with_int(Op::Max, access.extent[axis], 0);
        let room = exprs.binary(Op::Sub, extent, access.origin[axis]);
        let room = exprs.binary(Op::Sub, room, margin);
        let room = exprs.with_int(
            Op::Add,
            room,
            i64::from(distance) - i64::from(access.shape[axis] / batch),
        );
        Reach {
            window,
            spill,
            lines: None,
            tiles: Some(exprs.with_int(Op::Div, room, distance)),
            is_possible,
        }
    }

    fn is_tensor(&self, load: OpId) -> bool {
        self.kernel[load].as_copy().is_some_and(|copy| copy.is_tensor)
    }
}
