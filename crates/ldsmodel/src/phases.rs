//! Aligned accesses to a tile, boiled down so that many swizzles can be priced quickly.
//!
//! A swizzle XORs an address with some bits of its row. It keeps different words apart, so lanes that
//! share a word need to be found only once. It is also linear. The rows 8 to 15 are the rows 0 to 7
//! XOR 8, so a phase that reads the former has the banks of one that reads the latter, XOR a constant.
//! The two conflict alike under every swizzle, and are priced as one.

use crate::{Layout, Op, Rule};

#[derive(Default)]
pub(crate) struct Phases {
    distinct: Vec<Phase>,
    /// The lanes of the phase that is being added.
    lanes: Vec<Word>,
}

/// A word's row, and its number in the plain layout, each XOR that of the phase's first lane.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Word {
    row: u32,
    number: u32,
}

struct Phase {
    lanes: Vec<Word>,
    /// The same without repeats.
    words: Vec<Word>,
    /// A word has two to this power of bytes, and is as wide as a bank.
    shift: u32,
    banks: u32,
    weight: u64,
}

impl Phases {
    /// Adds a phase of `op`, whose lanes have these rows and plain addresses.
    pub(crate) fn add(
        &mut self,
        op: Op,
        rule: Rule,
        places: impl Iterator<Item = (u32, u32)> + Clone,
        weight: u32,
    ) {
        let Some(first) = places.clone().next() else { return };
        let shift = op.alignment().max(4).trailing_zeros();
        let banks = (4 * rule.banks) >> shift;
        let word = |(row, address): (u32, u32)| Word {
            row: row ^ first.0,
            number: (address ^ first.1) >> shift,
        };
        self.lanes.clear();
        self.lanes.extend(places.map(word));
        let is_alike = |phase: &&mut Phase| {
            (phase.shift, phase.banks) == (shift, banks) && phase.lanes == self.lanes
        };
        if let Some(alike) = self.distinct.iter_mut().find(is_alike) {
            alike.weight += u64::from(weight);
            return;
        }
        let (lanes, mut words) = (self.lanes.clone(), Vec::with_capacity(self.lanes.len()));
        for &word in &lanes {
            if !words.contains(&word) {
                words.push(word);
            }
        }
        self.distinct.push(Phase { lanes, words, shift, banks, weight: weight.into() });
    }

    /// The conflict cycles under the unpadded `layout`, summed by weight. It stops at `limit`.
    pub(crate) fn conflicts(&self, layout: Layout, limit: u64) -> u64 {
        let mut sum = 0;
        for phase in &self.distinct {
            let (mut depths, mut deepest, step) = ([0_u8; 64], 1, layout.unit >> phase.shift);
            for word in &phase.words {
                let moved = word.number ^ (((word.row >> layout.shift) & layout.mask) * step);
                let depth = &mut depths[(moved & (phase.banks - 1) & 63) as usize];
                *depth += 1;
                deepest = deepest.max(*depth);
            }
            sum += phase.weight * u64::from(deepest - 1);
            if sum >= limit {
                break;
            }
        }
        sum
    }
}
