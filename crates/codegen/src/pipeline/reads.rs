//! Times the reads of fragments from LDS.
//!
//! Fragments that are never needed at once form a *ring*, and take turns in one set of registers, or
//! in more where some are spare. A read can come no earlier than the last use of the fragment whose
//! registers it takes, and no later than its own first use.
//!
//! With one set, and fragments that are used in slots 0 to 15 and 32 to 47 of 64, the second is read
//! from slot 16 on. The first is read from slot 48 of the iteration before, so its ring is *kept*:
//! its registers last throughout the loop.

use ldsmodel::Lds;

use super::{Clock, Timed};
use crate::{
    layout::Image,
    tile::{Action, Kernel, Kind, OpId, Order, Pipeline, Uses},
};

#[derive(Clone, Copy)]
struct Fragment {
    read: OpId,
    part: u32,
    first_use: i64,
    last_use: i64,
}

struct Ring {
    /// Tells rings apart that are otherwise equally deserving of registers.
    ordinal: usize,
    fragments: Vec<Fragment>,
    /// Those of one fragment.
    registers: u32,
    /// Cycles of LDS time for all waves to read one fragment.
    cycles: i64,
    sets: u32,
    /// Each fragment is used in one stretch, and the next right after it.
    is_streamed: bool,
}

/// The fragment at `position` of a ring, and when it is read.
#[derive(Clone, Copy)]
struct Read {
    ring: usize,
    position: usize,
    time: i64,
}

pub(super) struct Reads {
    rings: Vec<Ring>,
    clock: Clock,
    /// A tile's reads are spread over this many quarters of the time that the LDS needs for them.
    quarters: i64,
    /// The longest time over which a tile's reads are spread.
    longest_span: i64,
    /// Cycles of LDS time that packed scales spare the steps after their first.
    spared: i64,
    /// Cycles from an LDS access to its completion, when the queue is busy.
    latency: i64,
}

/// Cycles of LDS time for all waves to do one part of the read `op`.
pub(super) fn part_cycles(kernel: &Kernel, op: OpId) -> u32 {
    let Kind::Read(read) = &kernel[op].kind else { return 0 };
    let image @ &Image { bits, .. } = kernel.image(kernel.source(op));
    let cost = read
        .pattern(kernel.processor(), bits)
        .map(|pattern| Lds::new(kernel.processor()).ideal_cost(pattern.op));
    let accesses =
        read.fragment.unwrap_or(read.fetches.length) * bits / 8 / image.access_bytes(&read.fetches);
    u32::from(cost.map_or(0, |cost| cost.phase_cycles).max(4)) * kernel.waves * accesses
}

/// Whether the factor at `position` of `product` was read from LDS for an earlier product.
pub(super) fn is_inherited(kernel: &Kernel, uses: &Uses, product: OpId, position: usize) -> bool {
    kernel.plain(&kernel[product].operands[1 + position]).is_some_and(|factor| {
        matches!(kernel[uses.definition(factor)].kind, Kind::Read(_))
            && uses.users(factor)[0] != product
    })
}

impl Reads {
    pub(super) fn new(kernel: &Kernel, uses: &Uses, products: &[OpId], clock: Clock) -> Self {
        let (mut rings, mut first_slot, mut ordinal, mut spared) = (Vec::<Ring>::new(), 0, 0, 0);
        for (product, tiling) in products.iter().filter_map(|&op| Some((op, kernel[op].tiling()?)))
        {
            let slots = tiling.slots();
            for (position, factor) in kernel[product].operands[1..].iter().enumerate() {
                let read = uses.definition(kernel.plain(factor).expect("factors are split"));
                if !matches!(kernel[read].kind, Kind::Read(_)) {
                    continue;
                }
                let unused = |part| Fragment { read, part, first_use: i64::MAX, last_use: 0 };
                let mut fragments: Vec<_> = (0..tiling.fragments(position)).map(unused).collect();
                for (&slot, at) in slots.iter().zip(first_slot..) {
                    let fragment = &mut fragments[tiling.fragment_at(position, slot) as usize];
                    (fragment.first_use, fragment.last_use) = (fragment.first_use.min(at), at);
                }
                // An earlier product has read them, and each has a ring to itself.
                if is_inherited(kernel, uses, product, position) {
                    let own = rings.iter_mut().filter(|ring| ring.fragments[0].read == read);
                    for (ring, fragment) in own.zip(fragments) {
                        ring.fragments[0].last_use = fragment.last_use;
                    }
                    continue;
                }
                let (repeats, is_streamed) = (
                    tiling.fragments_at_once(position) as usize,
                    tiling.order == Order::Tuples && position % 2 == tiling.outer_side(),
                );
                let groups: Vec<Vec<_>> = match tiling.order {
                    Order::Steps => (0..repeats)
                        .map(|repeat| {
                            fragments.iter().copied().skip(repeat).step_by(repeats).collect()
                        })
                        .collect(),
                    Order::Tuples => fragments
                        .chunks(if is_streamed { repeats } else { 1 })
                        .map(<[_]>::to_vec)
                        .collect(),
                };
                let (registers, cycles) =
                    (kernel.part_registers(read), i64::from(part_cycles(kernel, read)));
                let unpacked = tiling.steps * tiling.fragments_at_once(position);
                spared += i64::from(unpacked - tiling.fragments(position)) * cycles;
                // Beside an inherited factor, the stream goes on through the registers that it had.
                let streams = rings.iter_mut().filter(|ring| ring.is_streamed).rev();
                let mut earlier: Vec<_> = streams.take(groups.len()).collect();
                let is_alike = |ring: &&mut Ring| {
                    ring.registers == registers && repeats.is_multiple_of(ring.sets as usize)
                };
                if is_streamed
                    && is_inherited(kernel, uses, product, 1 - position % 2)
                    && earlier.len() == groups.len()
                    && earlier.iter().all(is_alike)
                {
                    earlier
                        .iter_mut()
                        .rev()
                        .zip(groups)
                        .for_each(|(ring, more)| ring.fragments.extend(more));
                    continue;
                }
                let sets = if is_streamed && repeats.is_multiple_of(2) { 2 } else { 1 };
                rings.extend(groups.into_iter().map(|fragments| Ring {
                    ordinal,
                    fragments,
                    registers,
                    cycles,
                    sets,
                    is_streamed,
                }));
                ordinal += 1;
            }
            first_slot += slots.len() as i64;
        }
        let latency = kernel.processor().timings().allowances.busy_lds.into();
        Self { rings, clock, quarters: 5, longest_span: clock.period() * 3 / 4, spared, latency }
    }

    /// Cycles of LDS time for all the reads.
    pub(super) fn cycles(&self) -> i64 {
        self.rings.iter().map(|ring| ring.cycles * ring.fragments.len() as i64).sum()
    }

    /// Spreads the reads more thinly, so that they leave room in the LDS's queues, as far as the
    /// `buffers` leave time for refilling.
    pub(super) fn relax(&mut self, buffers: u32) {
        match buffers {
            ..=1 => {}
            2 => self.quarters = 6,
            _ => (self.quarters, self.longest_span) = (8, self.clock.period() * 15 / 16),
        }
    }

    /// Spreads them over the whole period, for a loop that need not free its buffers all at once.
    pub(super) fn spread_evenly(&mut self) {
        self.spared = 0;
        (self.quarters, self.longest_span) = (16, self.clock.period());
    }

    /// Crowds the reads into under half of the period, to free their buffer the sooner.
    pub(super) fn hurry(&mut self) {
        self.longest_span = self.clock.period() * 7 / 16;
    }

    /// Doubles the sets of the rings that are used longest, as those would otherwise be read last.
    pub(super) fn spend(&mut self, mut spare: u32, pipeline: &Pipeline) {
        self.rings.sort_by_key(|ring| {
            std::cmp::Reverse((ring.is_streamed, ring.fragments[0].last_use, ring.ordinal))
        });
        for ring in &mut self.rings {
            // The sets must come round with every second tile, and with the unrolled body.
            let turns = ring.fragments.len() as u32 * (2 - pipeline.least_copies() % 2);
            if turns.is_multiple_of(2 * ring.sets) && ring.sets * ring.registers <= spare {
                spare -= ring.sets * ring.registers;
                ring.sets *= 2;
            }
        }
    }

    /// The reads of products whose operands are whole in LDS from their start.
    pub(super) fn alone(&self) -> Vec<Timed> {
        let timed = |Read { ring, position, time }| {
            let Fragment { read: op, part, .. } = self.rings[ring].fragments[position];
            Timed { time: time.max(0), action: Action::Part { op, part } }
        };
        self.times(false, None).into_iter().map(timed).collect()
    }

    /// The reads of a loop, which reads the same buffers for arithmetic until `other_reads`.
    pub(super) fn in_loop(&self, other_reads: Option<i64>) -> Vec<Timed> {
        let reads = self.times(true, other_reads);
        let mut is_kept = vec![false; self.rings.len()];
        reads.iter().for_each(|read| is_kept[read.ring] |= read.time < 0);
        let most_sets = self.rings.iter().map(|ring| ring.sets).max().unwrap_or(1);
        let timed = |Read { ring: index, position, time }| {
            let Ring { ref fragments, sets, .. } = self.rings[index];
            let registers = [0, 1].map(|tile| {
                index as u32 * most_sets + (tile * fragments.len() + position) as u32 % sets
            });
            let Fragment { read: op, part, .. } = fragments[position];
            Timed {
                time,
                action: if is_kept[index] {
                    Action::ReadKept { op, part, registers }
                } else {
                    Action::Part { op, part }
                },
            }
        };
        reads.into_iter().map(timed).collect()
    }

    /// The reads in the order of need. The first comes as late as it can and the rest as early, which
    /// leaves the longest gap for refilling LDS. All of one tile's lie within a period.
    fn times(&self, is_loop: bool, other_reads: Option<i64>) -> Vec<Read> {
        let (period, slot_cycles) = (self.clock.period(), self.clock.slot_cycles);
        let of_ring = |(ring, Ring { fragments, .. }): (usize, &Ring)| {
            (0..fragments.len()).map(move |position| Read { ring, position, time: 0 })
        };
        let mut reads: Vec<_> = self.rings.iter().enumerate().flat_map(of_ring).collect();
        let needed =
            |read: &Read| self.rings[read.ring].fragments[read.position].first_use * slot_cycles;
        reads.sort_by_key(needed);
        // The step with the most reads sets the pace.
        let busy = self.cycles() + self.spared;
        let span = (busy * self.quarters / 4).min(self.longest_span);
        let gap = |read: &Read| self.rings[read.ring].cycles * span / busy.max(1);

        let (mut time, mut queued) = (0, 0);
        for read in &reads {
            queued += gap(read);
            time = time.min(needed(read) - self.latency - queued);
        }
        for read in &mut reads {
            let Ring { ref fragments, sets, .. } = self.rings[read.ring];
            let (previous, length) =
                (read.position as i64 - i64::from(sets), fragments.len() as i64);
            if is_loop || previous >= 0 {
                let last_use = fragments[previous.rem_euclid(length) as usize].last_use;
                time =
                    time.max((last_use + 1) * slot_cycles + previous.div_euclid(length) * period);
            }
            read.time = time.min(needed(read));
            time = read.time + gap(read);
        }
        let earliest =
            reads.iter().map(|read| read.time).chain(other_reads).max().unwrap_or(0) - period;
        reads.iter_mut().for_each(|read| read.time = read.time.max(earliest));
        reads
    }
}
