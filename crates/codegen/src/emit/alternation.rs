//! Lets half as many copies of a loop's body serve both of a fill's buffers in LDS.
//!
//! Each address gets a register of its own, in which one bit is flipped once in every trip. That must
//! come after its accesses to one buffer and before those to the other. Among those places, it goes
//! where the fewest other instructions lie between two matrix instructions.

use std::{cmp::Reverse, rc::Rc};

use gpu_arch::{OpcodeClass, OpcodeFlags, RegisterFile};
use isa::{Instruction, VirtualRegister, operands};

use super::{Emitter, feed::Target, pipeline::Run, stage::Buffers};
use crate::{
    expr::{ExprId, Op, ValueId},
    tile::OpId,
};

/// How many plain instructions a slow one counts as.
const SLOW: u32 = 4;

/// A steady state whose addresses alternate.
#[derive(Default)]
pub(super) struct Alternation {
    /// Where its code starts, and how many tiles each trip takes.
    start: usize,
    copies: u32,
    addresses: Vec<Address>,
    /// Where the code of each step ends, and its tile.
    ends: Vec<(usize, u32)>,
    /// The buffers, and the targets of some streams, as the code outside it addresses them.
    buffers: Vec<(ValueId, Rc<Buffers>)>,
    targets: Vec<(usize, Vec<Target>)>,
}

/// An SGPR aims loads into LDS, and a VGPR serves reads or writes.
struct Address {
    own: VirtualRegister,
    /// What that holds for the first buffer, and the bit that leads to the second.
    first: VirtualRegister,
    bit: u32,
}

/// A use of an address: where it is, and how many buffers after the trip's first its own comes.
#[derive(Clone, Copy)]
struct Use {
    at: usize,
    buffer: i32,
}

/// The stretch of code before the matrix instruction that is `at`.
struct Gap {
    at: usize,
    crowd: u32,
}

impl Alternation {
    /// Notes that the instructions up to `end` work on `tile`.
    pub(super) fn note(&mut self, end: usize, tile: u32) {
        self.ends.push((end, tile));
    }

    /// The gaps of the loop's `code`, and the uses of each address.
    fn survey(&self, code: &[Instruction]) -> (Vec<Gap>, Vec<Vec<Use>>) {
        let (mut gaps, mut crowd) = (Vec::new(), 0);
        let mut uses = vec![Vec::new(); self.addresses.len()];
        for (instruction, at) in code.iter().zip(self.start..) {
            let is_read = |it: &Address| instruction.operands().contains(&it.own.into());
            match instruction.class() {
                Some(OpcodeClass::Matrix) => {
                    gaps.push(Gap { at, crowd: std::mem::take(&mut crowd) })
                }
                Some(class @ (OpcodeClass::Lds | OpcodeClass::Salu))
                    if let Some(address) = self.addresses.iter().position(is_read) =>
                {
                    let (_, tile) = self.ends[self.ends.partition_point(|&(end, _)| end <= at)];
                    // A batch is loaded with its first tile and those before.
                    let buffer = match class {
                        OpcodeClass::Salu => tile.div_ceil(self.copies),
                        _ => tile / self.copies,
                    };
                    uses[address].push(Use { at, buffer: buffer as i32 });
                }
                _ => {}
            }
            crowd += weight(instruction);
        }
        gaps.iter_mut().take(1).for_each(|first| first.crowd += crowd);
        (gaps, uses)
    }
}

impl<'k> Emitter<'k> {
    /// The fills of `run` whose buffers come round only once in all the copies of its body.
    fn slowest_fills(&self, run: &Run<'k>) -> Vec<OpId> {
        let is_slowest = |fill: &&OpId| self.buffers_of(**fill).period() == run.pipeline.unroll;
        run.fills.iter().filter(is_slowest).copied().collect()
    }

    /// Whether the pipeliner lets the addresses of `run` alternate, and one bit tells its buffers apart.
    pub(super) fn can_alternate(&self, run: &Run<'k>) -> bool {
        let has_one_bit = |fill| {
            let place = self.buffers_of(fill).holding(0);
            place.added().is_some_and(|added| added.is_multiple_of(place.block.bytes))
        };
        run.pipeline.alternates && self.slowest_fills(run).into_iter().all(has_one_bit)
    }

    /// Makes the accesses to the slowest buffers use registers that are yet to be set.
    pub(super) fn begin_alternation(&mut self, run: &mut Run<'k>) -> Alternation {
        let mut it = Alternation { copies: run.pipeline.least_copies(), ..Alternation::default() };
        for fill in self.slowest_fills(run) {
            let (value, buffers) = (self.kernel[fill].result(), self.buffers_of(fill));
            let (place, mut moving) = (buffers.holding(0), buffers.as_one());
            let (bit, added) = (place.buffer.bytes, place.added().expect("it can alternate"));
            let direct =
                run.feeds.iter().position(|feed| feed.stream.load == fill && feed.direct.is_some());
            let reads = moving.reads.iter_mut().map(|(_, addresses)| addresses);
            let writes = direct.is_none().then_some(&mut moving.writes);
            for base in reads.chain(writes).flat_map(|addresses| addresses.bases_mut()) {
                let whole = self.code.exprs.with_int(Op::Add, *base, added);
                let own = self.own_address(whole, RegisterFile::Vector, bit, &mut it);
                *base = self.code.exprs.with_int(Op::Sub, own, added);
            }
            if let Some(stream) = direct {
                let targets = &mut run.feeds[stream].targets;
                it.targets.push((stream, targets.clone()));
                for alike in targets.chunk_by_mut(|a, b| a.0 == b.0) {
                    let start = alike[0].0.unwrap_or(self.code.exprs.int(0));
                    let own = self.own_address(start, RegisterFile::Scalar, bit, &mut it);
                    alike.iter_mut().for_each(|target| target.0 = Some(own));
                }
            }
            self.buffers.insert(value, Rc::new(moving));
            it.buffers.push((value, buffers));
        }
        Alternation { start: self.code.ctx.emitted(), ..it }
    }

    /// What stands for `address` in the loop.
    fn own_address(
        &mut self,
        address: ExprId,
        file: RegisterFile,
        bit: u32,
        alternation: &mut Alternation,
    ) -> ExprId {
        let own = self.code.ctx.named_register("address", file, 1);
        let first = match file {
            RegisterFile::Scalar => self.code.scalar_register(address),
            _ => self.code.vector(address),
        };
        alternation.addresses.push(Address { own, first, bit });
        self.code.leaf(own, *self.code.exprs.facts(address))
    }

    /// Sets the registers before the loop that has been emitted since, and flips them within it.
    pub(super) fn end_alternation(&mut self, run: &mut Run<'k>, alternation: Alternation) {
        let (mut gaps, uses) = alternation.survey(self.code.ctx.emitted_from(alternation.start));
        let Alternation { start, addresses, buffers, targets, .. } = alternation;
        self.buffers.extend(buffers);
        targets.into_iter().for_each(|(stream, targets)| run.feeds[stream].targets = targets);
        let (mut flips, mut firsts) = (Vec::new(), Vec::new());
        for (Address { own, first, bit }, uses) in addresses.into_iter().zip(uses) {
            let Some(opening) = uses.first() else { continue };
            // With the flip at `at`, the buffer at which the register starts, if all uses agree on that.
            let start_with = |at: usize| {
                let mut each = uses.iter().map(|it| it.buffer - i32::from(it.at >= at));
                each.next().filter(|&buffer| each.all(|other| other == buffer))
            };
            let possible = gaps.iter_mut().filter(|gap| start_with(gap.at).is_some());
            let at = match possible.min_by_key(|gap| gap.crowd) {
                Some(gap) => {
                    gap.crowd += 1;
                    gap.at
                }
                None => uses.iter().find(|it| it.buffer > opening.buffer).unwrap_or(opening).at,
            };
            let buffer = start_with(at).expect("a buffer's accesses lie within one trip");
            let xor = if own.file() == RegisterFile::Scalar { "s_xor_b32" } else { "v_xor_b32" };
            let (ctx, parity) = (&mut self.code.ctx, if buffer % 2 == 0 { 0 } else { bit });
            firsts.push(ctx.instruction(xor, &operands![own, parity, first]));
            flips.push((at, ctx.instruction(xor, &operands![own, bit, own])));
        }
        flips.sort_by_key(|&(at, _)| Reverse(at));
        flips.into_iter().for_each(|(at, flip)| self.code.ctx.insert(at, vec![flip]));
        self.code.ctx.insert(start, firsts);
    }
}

/// How long `instruction` holds its wave, in plain instructions.
fn weight(instruction: &Instruction) -> u32 {
    match instruction.class() {
        None => 0,
        Some(OpcodeClass::Trans) => SLOW,
        Some(OpcodeClass::Branch) => 2 * SLOW,
        _ if instruction.is(OpcodeFlags::STORE) || instruction.is(OpcodeFlags::BARRIER) => 2 * SLOW,
        Some(_) => 1,
    }
}
