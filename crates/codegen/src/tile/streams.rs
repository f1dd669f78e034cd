//! Which loads of a loop can be issued ahead of their iteration.
//!
//! A load can if nothing in the loop writes its memory, and if its place can be worked out early.
//! That place may depend on the loop's index, on carried scalars, and on other loads. Those loads
//! become streams too, which run further ahead. In this body, `%3` is a stream that feeds `%4`, and
//! `%4` keeps a copy of `%0` that it advances by itself:
//!
//! ```text
//! %3 = load table at (0, %index)
//! %4 = copy keys at (%3 * 64, %0)
//! yield %0 + 16
//! ```
//!
//! A load that depends on itself, as in a linked list, cannot run ahead.

use super::{Destination, Kernel, Kind, Motion, OpId, Recurrence, SCALAR, Skipped, Stream, Uses};
use crate::{
    expr::{ExprId, Op},
    graph::Access,
};

/// The most streams in a loop. Each takes a buffer descriptor's four SGPRs.
pub(crate) const MAX_STREAMS: usize = 12;

/// The streams of one loop, as far as they have been found.
pub(crate) struct Lookahead<'k> {
    kernel: &'k Kernel,
    uses: &'k Uses,
    owner: OpId,
    pub(crate) streams: Vec<Stream>,
}

impl<'k> Lookahead<'k> {
    /// The streams that bring the data of `fills` ahead, if all can be. Those are the copies and
    /// writes of the loop `owner`, or loads that are to become copies.
    pub(crate) fn new(
        kernel: &'k Kernel,
        uses: &'k Uses,
        owner: OpId,
        fills: &[OpId],
    ) -> Option<Self> {
        let body = kernel[owner].as_loop().filter(|inner| !inner.is_unpipelined)?.body;
        let mut lookahead = Self { kernel, uses, owner, streams: Vec::new() };
        for &fill in fills {
            let inputs = match kernel[fill].kind {
                Kind::Write { .. } => {
                    uses.loaded_inputs(kernel, &kernel[fill].operands[0], body)?
                }
                _ => vec![fill],
            };
            for input in inputs {
                match kernel[input].kind {
                    Kind::Reindex(_) => lookahead.moves_nothing(input).then_some(())?,
                    _ => lookahead.add(input, Destination::Lds(fill))?,
                }
            }
        }
        Some(lookahead)
    }

    /// Adds `load` for the body's own use, if it can run ahead.
    pub(crate) fn try_add(&mut self, load: OpId) {
        let known = self.streams.len();
        if self.add(load, Destination::Body).is_none() {
            self.streams.truncate(known);
        }
    }

    /// Whether every stream only copies its tiles to LDS, and moves steadily.
    pub(crate) fn is_plain(&self) -> bool {
        self.streams.iter().all(|stream| {
            stream.destination == Destination::Lds(stream.load) && stream.motion.is_some()
        })
    }

    fn add(&mut self, load: OpId, destination: Destination) -> Option<()> {
        let Self { kernel, uses, owner, .. } = *self;
        let (access, body) = (kernel[load].access()?, kernel[owner].body()?);
        let varies = |expr| uses.varies_in(kernel, expr, owner);
        // What each lane adds to the tile's address is worked out once, before the loop.
        let lanes_change = varies(access.stride)
            || access.gathered[access.contiguous]
            || access.gathered[access.strided()] && varies(access.extent[access.strided()]);
        let is_possible = !lanes_change
            && self.streams.len() < MAX_STREAMS
            && !kernel.is_deferred(kernel[load].result())
            && (uses.is_constant_in(kernel, load, owner) || self.is_only_replaced(load));
        is_possible.then_some(())?;

        let (mut pending, mut seen): (Vec<_>, _) = (kernel.reads(load).collect(), Vec::new());
        let (mut recurrences, mut inputs) = (Vec::new(), Vec::new());
        while let Some(value) = pending.pop() {
            if uses.scope(value) != body || seen.contains(&value) {
                continue;
            }
            seen.push(value);
            let slot = kernel[body].arguments.iter().position(|&argument| argument == value);
            match slot.map(|slot| kernel.yielded(body).get(slot)) {
                Some(Some(next)) if next.shape == SCALAR => {
                    recurrences.push(Recurrence { carried: value, next: next.expr });
                    pending.extend(kernel.exprs.values(next.expr));
                }
                // The index is the one argument that is not carried.
                Some(None) => {}
                None if matches!(kernel[uses.definition(value)].kind, Kind::Load { .. }) => {
                    inputs.push(uses.definition(value));
                }
                None if self.moves_nothing(uses.definition(value)) => {
                    pending.extend(kernel.reads(uses.definition(value)));
                }
                _ => return None,
            }
        }
        let position = self.streams.len();
        let motion = uses.motion(kernel, load, owner);
        self.streams.push(Stream { load, destination, motion, is_paged: false, recurrences });
        inputs.into_iter().try_for_each(|input| self.add(input, Destination::Address(position)))
    }

    /// Whether `op` is a reindexing that only renames registers, as far as layouts are known yet.
    fn moves_nothing(&self, op: OpId) -> bool {
        let kernel = self.kernel;
        matches!(kernel[op].kind, Kind::Reindex(_))
            && (kernel[op].operands[0].layout.is_none() || kernel.renaming(op).is_some())
    }

    /// Whether the loop changes the memory of `load` only by storing to the tile that the same
    /// iteration has loaded, which no later one loads again.
    fn is_only_replaced(&self, load: OpId) -> bool {
        let Self { kernel, uses, owner, .. } = *self;
        let (Some(own), Some(motion)) = (kernel[load].access(), uses.motion(kernel, load, owner))
        else {
            return false;
        };
        let place =
            |access: &Access| (access.exprs(), access.contiguous, access.shape, access.gathered);
        let is_harmless = |&op: &OpId| match &kernel[op].kind {
            Kind::Release | Kind::Acquire => false,
            _ if kernel[op].is_pure() || kernel[op].buffer() != Some(own.buffer) => true,
            Kind::Store { access, .. } => {
                place(access) == place(own) && uses.position(op) > uses.position(load)
            }
            _ => false,
        };
        motion.distance >= own.shape[motion.axis]
            && own.gathered == [false; 2]
            && (!own.unpadded[own.contiguous] || own.shape[own.strided()] == 1)
            && uses.within(owner).iter().all(is_harmless)
    }
}

impl Uses {
    /// How the tiles of `load` move in the loop `owner`, if they do so steadily.
    pub(crate) fn motion(&self, kernel: &Kernel, load: OpId, owner: OpId) -> Option<Motion> {
        let (op, slope) = (&kernel[load], |expr| self.slope(kernel, expr, owner));
        let access = op.access()?;
        let mut extent = access.extent;
        let switched = kernel.switched_off(extent[access.strided()], owner);
        if let Some((_, lines)) = switched {
            extent[access.strided()] = lines;
        }
        let indices = op.operands.iter().map(|operand| operand.expr);
        let mut fixed = [access.address, extent[0], extent[1]].into_iter().chain(indices);
        if fixed.any(|expr| self.varies_in(kernel, expr, owner)) {
            return None;
        }
        let (axis, distance) = match [slope(access.origin[0])?, slope(access.origin[1])?] {
            [distance @ 1..0x100_0000, 0] => (0, distance as u32),
            [0, distance @ 1..0x100_0000] => (1, distance as u32),
            _ => return None,
        };
        Some(Motion { axis, distance, skipped: switched.map(|(skipped, _)| skipped) })
    }
}

impl Kernel {
    /// Whether a stream can skip a tile, which takes a buffer descriptor that can be emptied.
    pub(crate) fn can_skip_tiles(&self) -> bool {
        self.processor().direct_to_lds().is_none_or(|route| !route.per_lane_address)
    }

    /// If a tensor's `lines` are none in just the first or the last iteration of the loop `owner`:
    /// which that is, and how many they are in the others.
    pub(crate) fn switched_off(&self, lines: ExprId, owner: OpId) -> Option<(Skipped, ExprId)> {
        let (exprs, inner) = (&self.exprs, self[owner].as_loop()?);
        let [condition, lines, none] = exprs.matches(lines, Op::Select)?;
        let [low, high, _] = exprs.matches(condition, Op::Lt)?;
        let index = self[*self[inner.body].arguments.last()?].expr;
        let (variable, constant) = exprs.split_constant(high);
        let skipped = if (low, high) == (inner.start, index) {
            Skipped::First
        } else if low == index && exprs.split_constant(inner.end) == (variable, constant + 1) {
            Skipped::Last
        } else {
            return None;
        };
        (exprs.as_int(none) == Some(0) && self.can_skip_tiles()).then_some((skipped, lines))
    }
}
