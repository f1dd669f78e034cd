//! The bank model: what one wave's access costs.

use crate::{Direction, Error, Evidence, Lds, Op, Rule};

/// What one wave's instruction costs the LDS, in clock cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cost {
    /// Cycles for which the banks are busy: one per phase, plus conflicts and misalignment.
    pub phase_cycles: u16,
    /// The part of `phase_cycles` lost to bank conflicts, as `SQ_LDS_BANK_CONFLICT` counts it.
    pub conflict_cycles: u16,
    /// Cycles for which the port of the wave's SIMD pair is busy.
    pub port_cycles: u16,
    /// Whether it reads or writes.
    pub direction: Direction,
    /// Some lane's address is not a multiple of [`Op::alignment`]. Unless `evidence` is
    /// [`Evidence::Measured`], hardware may take longer than `phase_cycles`.
    pub misaligned: bool,
    /// The weakest rule that this answer rests on.
    pub evidence: Evidence,
    /// The 64 KiB segment of a gfx1250 access.
    pub(crate) segment: u8,
}

/// The set bits of `mask`, lowest first.
pub(crate) fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Lds {
    /// The cost of `op` when lane `l` accesses byte `addresses[l]`. Later lanes are inactive.
    pub fn cost(self, op: Op, addresses: &[u32]) -> Result<Cost, Error> {
        self.masked_cost(op, addresses, u64::MAX)
    }

    /// As [`Lds::cost`], with only the lanes in `exec` active.
    pub fn masked_cost(self, op: Op, addresses: &[u32], exec: u64) -> Result<Cost, Error> {
        let rule = self.rule(op)?;
        let active = self.active_lanes(op, addresses.len(), exec)?;
        Ok(self.price(op, rule, addresses, active))
    }

    /// The cost of `op` without conflicts, for when its addresses are not known.
    pub fn ideal_cost(self, op: Op) -> Cost {
        self.conflict_free(op, self.nearest_rule(op))
    }

    fn conflict_free(self, op: Op, rule: Rule) -> Cost {
        // A write sends its address through the port before its data.
        let dwords = op.dwords() + u32::from(op.direction() == Direction::Write);
        let port_cycles = (4 * dwords * self.wave_size()).div_ceil(self.port_bytes(op.direction()));
        Cost {
            phase_cycles: (rule.phase_count() * op.accesses().len() as u32) as u16,
            conflict_cycles: 0,
            port_cycles: port_cycles as u16,
            direction: op.direction(),
            misaligned: false,
            evidence: rule.evidence,
            segment: 0,
        }
    }

    /// The lanes of `exec` that have one of `given` addresses.
    pub(crate) fn active_lanes(self, op: Op, given: usize, exec: u64) -> Result<u64, Error> {
        let wave_size = self.wave_size();
        if given == 0 || given > wave_size as usize {
            return Err(Error::LaneCount { given, wave_size });
        }
        let active = exec & (u64::MAX >> (64 - given));
        if op.transposed_bits().is_some() && active.count_ones() != wave_size {
            return Err(Error::PartialTranspose(wave_size));
        }
        Ok(active)
    }

    /// The lanes of `active` whose access at `offset` lies inside the LDS, and the bitwise OR of
    /// their addresses.
    pub(crate) fn in_range(self, addresses: &[u32], offset: u32, active: u64) -> (u64, u32) {
        let limit = self.bytes().saturating_sub(offset);
        // Nearly always every lane qualifies, which one vectorised pass shows.
        let all = addresses.iter().fold(0, |bits, address| bits | address);
        if all < limit && offset == 0 && active.count_ones() as usize == addresses.len() {
            return (active, all);
        }
        lanes_of(active)
            .filter(|&lane| addresses[lane] < limit)
            .fold((0, 0), |(lanes, bits), lane| {
                (lanes | 1 << lane, bits | (addresses[lane] + offset))
            })
    }

    pub(crate) fn price(self, op: Op, rule: Rule, addresses: &[u32], active: u64) -> Cost {
        let mut cost = self.conflict_free(op, rule);
        for offset in op.accesses() {
            let (lanes, address_bits) = self.in_range(addresses, offset, active);
            if let Some(first) = lanes_of(lanes).next() {
                cost.segment = self.segment(addresses[first] + offset);
            }
            let aligned = address_bits & (op.alignment() - 1) == 0;
            if !aligned {
                cost.misaligned = true;
                cost.evidence = Evidence::Assumed;
                if let Some((cycles, _)) = self.misaligned_price(op) {
                    cost.phase_cycles = cycles as u16;
                    // The measurement is of a full wave at multiples of four bytes.
                    if address_bits % 8 == 4 && lanes == u64::MAX {
                        cost.evidence = Evidence::Measured;
                    }
                    return cost;
                }
            }
            cost.conflict_cycles += if aligned {
                aligned_conflicts(op, rule, addresses, offset, lanes)
            } else {
                let conflicts = |phase: u64| {
                    let starts = lanes_of(phase & lanes).map(|lane| addresses[lane] + offset);
                    let mut dwords = starts.flat_map(|start| dwords_at(start, op));
                    let Some(first) = dwords.clone().next() else { return 0 };
                    // At worst 32 lanes touch three dwords each.
                    let padded: [_; 96] = std::array::from_fn(|_| dwords.next().unwrap_or(first));
                    extra_cycles(&padded, rule.banks)
                };
                rule.phases().map(conflicts).sum()
            };
        }
        cost.phase_cycles += cost.conflict_cycles;
        cost
    }

    /// Steady-state cycles between back-to-back instructions of each wave, when one wave for each
    /// of `costs` runs on the same LDS. Waves go to the two SIMD pairs in turn.
    pub fn cycles_per_instruction(self, costs: &[Cost]) -> u32 {
        let mut banks = [0; crate::queue::SEGMENTS];
        let mut ports = [0; 2];
        for (wave, cost) in costs.iter().enumerate() {
            banks[usize::from(cost.segment)] += u32::from(cost.phase_cycles);
            ports[wave % 2] += u32::from(cost.port_cycles);
        }
        let issue = self.issue_cycles() * costs.len().div_ceil(4) as u32;
        banks.into_iter().chain(ports).fold(issue, u32::max)
    }
}

/// The dwords that an access at byte `start` touches.
pub(crate) fn dwords_at(start: u32, op: Op) -> std::ops::Range<u32> {
    start / 4..(start + op.bytes()).div_ceil(4)
}

/// The conflict cycles of an aligned access. Lanes that share one bank then share all of theirs, so
/// each lane counts as one wide word in one of a few wide banks.
fn aligned_conflicts(op: Op, rule: Rule, addresses: &[u32], offset: u32, lanes: u64) -> u16 {
    let shift = op.alignment().max(4).trailing_zeros();
    let banks = (4 * rule.banks) >> shift;
    let mut words = [0; 64];
    for (word, address) in words.iter_mut().zip(addresses) {
        *word = address.wrapping_add(offset) >> shift;
    }
    let conflicts = |phase: u64| {
        let Some(first) = lanes_of(phase & lanes).next() else { return 0 };
        // Idle lanes repeat an active one, which costs nothing.
        lanes_of(phase & !lanes).for_each(|lane| words[lane] = words[first]);
        match rule.lanes_per_phase() {
            8 => extra_cycles(&gather::<8>(&words, phase), banks),
            16 => extra_cycles(&gather::<16>(&words, phase), banks),
            _ => extra_cycles(&gather::<32>(&words, phase), banks),
        }
    };
    rule.phases().map(conflicts).sum()
}

/// The words of the `N` lanes of `phase`, which is made of aligned runs of four.
fn gather<const N: usize>(words: &[u32; 64], phase: u64) -> [u32; N] {
    let mut gathered = [0; N];
    let starts = lanes_of(phase & 0x1111_1111_1111_1111);
    for (run, start) in gathered.as_chunks_mut::<4>().0.iter_mut().zip(starts) {
        *run = words.as_chunks().0[start / 4];
    }
    gathered
}

/// One less than the most distinct `words` in one of `banks` banks. An idle phase still runs.
fn extra_cycles<const N: usize>(words: &[u32; N], banks: u32) -> u16 {
    let bank = |word: u32| (word & (banks - 1) & 63) as usize;
    let used = words.iter().fold(0u64, |used, &word| used | 1 << bank(word));
    if used.count_ones() as usize == N {
        return 0;
    }
    // Whether a word repeats an earlier one. Each pass compiles to a few vector comparisons.
    let mut repeats = [0u32; N];
    let positions: [u32; N] = std::array::from_fn(|position| position as u32);
    for (&word, earlier) in words.iter().zip(positions) {
        for lane in 0..N {
            repeats[lane] |= u32::from((words[lane] == word) & (positions[lane] > earlier));
        }
    }
    let (mut depths, mut deepest) = ([0u8; 64], 1);
    for (&word, repeats) in words.iter().zip(repeats) {
        let depth = &mut depths[bank(word)];
        *depth += 1 - repeats as u8;
        deepest = deepest.max(*depth);
    }
    u16::from(deepest) - 1
}
