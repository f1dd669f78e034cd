//! Lets one copy of a loop's body serve both buffers in LDS, where a constant for each would take two.
//!
//! Each address gets a register of its own, in which one bit is flipped once in every iteration. That
//! must come after its accesses to one tile and before those to the next. Among those places, it
//! goes where the fewest other instructions lie between two matrix instructions.

use std::rc::Rc;

use gpu_arch::{OpcodeClass, OpcodeFlags, RegisterFile};
use isa::{Instruction, VirtualRegister, operands};

use super::{Emitter, stage::Buffers};
use crate::{expr::ValueId, tile::OpId};

/// How many plain instructions a slow one counts as.
const SLOW: u32 = 4;

/// A steady state whose addresses alternate.
pub(super) struct Alternation {
    /// Where its code starts.
    start: usize,
    addresses: Vec<Address>,
    /// Where the code of each step ends, and how far ahead its tile is.
    ends: Vec<(usize, u32)>,
    /// The buffers as the code outside it addresses them.
    fixed: Vec<(ValueId, Rc<Buffers>)>,
}

struct Address {
    own: VirtualRegister,
    /// What that holds for the first buffer, and the bit that leads to the second.
    first: VirtualRegister,
    bit: u32,
}

impl Alternation {
    /// Notes that the instructions up to `end` work on the tile that is `ahead`.
    pub(super) fn note(&mut self, end: usize, ahead: u32) {
        self.ends.push((end, ahead));
    }
}

impl Emitter<'_> {
    /// Makes the accesses to the buffers of `fills` use registers that are yet to be set.
    pub(super) fn begin_alternation(&mut self, fills: &[OpId]) -> Alternation {
        let (mut addresses, mut fixed) = (Vec::new(), Vec::new());
        for &fill in fills {
            let (value, buffers) = (self.kernel[fill].result(), self.buffers_of(fill));
            let (bit, mut moving) = (self.kernel.image(value).bytes(), buffers.as_one());
            let reads = moving.reads.iter_mut().map(|(_, addresses)| addresses);
            for base in reads.chain([&mut moving.writes]).flat_map(|it| it.bases_mut()) {
                let own = self.code.ctx.named_register("address", RegisterFile::Vector, 1);
                addresses.push(Address { own, first: self.code.vector(*base), bit });
                *base = self.code.leaf(own, *self.code.exprs.facts(*base));
            }
            self.buffers.insert(value, Rc::new(moving));
            fixed.push((value, buffers));
        }
        Alternation { start: self.code.ctx.emitted(), addresses, ends: Vec::new(), fixed }
    }

    /// Sets the registers before the loop that has been emitted since, and flips them within it.
    pub(super) fn end_alternation(&mut self, alternation: Alternation) {
        let Alternation { start, addresses, ends, fixed } = alternation;
        self.buffers.extend(fixed);
        // By matrix instruction: where it is, and how much lies between it and the one before.
        let (mut gaps, mut crowd) = (Vec::new(), 0);
        // By address: where each access is, and how far ahead its tile.
        let mut accesses = vec![Vec::new(); addresses.len()];
        for (instruction, at) in self.code.ctx.emitted_from(start).iter().zip(start..) {
            match instruction.class() {
                Some(OpcodeClass::Matrix) => gaps.push((at, std::mem::take(&mut crowd))),
                Some(OpcodeClass::Lds) => {
                    let (_, ahead) = ends[ends.partition_point(|&(end, _)| end <= at)];
                    let reads = |it: &Address| instruction.operands().contains(&it.own.into());
                    if let Some(address) = addresses.iter().position(reads) {
                        accesses[address].push((at, ahead));
                    }
                }
                _ => {}
            }
            crowd += weight(instruction);
        }
        gaps.iter_mut().take(1).for_each(|(_, first)| *first += crowd);
        let (mut flips, mut firsts) = (Vec::new(), Vec::new());
        for (Address { own, first, bit }, accesses) in addresses.into_iter().zip(accesses) {
            let Some(&(opening, _)) = accesses.first() else { continue };
            // With the flip at `at`, how far ahead the register starts, if all accesses agree on that.
            let ahead_with = |at: usize| {
                let mut each = accesses.iter().map(|&(own, it)| it as i32 - i32::from(own >= at));
                each.next().filter(|&ahead| each.all(|other| other == ahead))
            };
            let gap = gaps.iter_mut().filter(|(at, _)| ahead_with(*at).is_some());
            let at = gap.min_by_key(|(_, crowd)| *crowd).map(|(at, crowd)| {
                *crowd += 1;
                *at
            });
            let next = accesses.iter().find(|&&(_, ahead)| ahead > accesses[0].1);
            let at = at.unwrap_or(next.map_or(opening, |&(at, _)| at));
            let ahead = ahead_with(at).expect("a tile's accesses lie within one iteration");
            let ctx = &mut self.code.ctx;
            let parity = if ahead % 2 == 0 { 0 } else { bit };
            firsts.push(ctx.instruction("v_xor_b32", &operands![own, parity, first]));
            flips.push((at, ctx.instruction("v_xor_b32", &operands![own, bit, own])));
        }
        flips.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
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
