//! Where each value is named, and which of its dwords each block needs on entry.

use std::ops::Range;

use isa::ControlFlowGraph;

use super::{
    Value,
    lifetimes::Lifetime,
    source::{NodeId, Source},
};
use crate::{Error, Result};

/// The first pass over the references: which values some block reads before it writes them.
pub(super) struct Exposure<'a> {
    values: &'a [Value],
    pub(super) lifetimes: Vec<Lifetime>,
    /// Where each value's dwords start in `written_in`.
    first_dword: Vec<u32>,
    /// By dword: one more than the last block that writes it, or zero.
    written_in: Vec<u32>,
    exposed: Vec<bool>,
    several_blocks: Vec<bool>,
}

/// Where each value's dwords start when all are numbered in turn, and then their total.
pub(super) fn number_dwords(sizes: impl Iterator<Item = u32>) -> Vec<u32> {
    let ends = sizes.scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

impl<'a> Exposure<'a> {
    pub(super) fn new(
        graph: &ControlFlowGraph,
        source: &Source,
        values: &'a [Value],
    ) -> Result<Self> {
        let first_dword = number_dwords(values.iter().map(|value| value.register.count()));
        let unused = |value: &Value| {
            let first = if value.fixed.is_some() { 0 } else { NodeId::MAX };
            Lifetime { first, last: 0, uses: 0, lasting: false }
        };
        let mut pass = Self {
            values,
            lifetimes: values.iter().map(unused).collect(),
            written_in: vec![0; first_dword[values.len()] as usize],
            first_dword,
            exposed: vec![false; values.len()],
            several_blocks: vec![false; values.len()],
        };
        for (stamp, block) in (1..).zip(graph.blocks()) {
            let start = block.instructions.start as NodeId;
            for node in start..block.instructions.end as NodeId {
                // Sources come last among the references, and are read first.
                for reference in source.references(node).iter().rev() {
                    let id = reference.register.id() as usize;
                    let lifetime = &mut pass.lifetimes[id];
                    lifetime.first = lifetime.first.min(node);
                    lifetime.last = node;
                    lifetime.uses += 1;
                    pass.several_blocks[id] |= lifetime.first < start;
                    let first = (pass.first_dword[id] + reference.register.offset()) as usize;
                    let dwords =
                        &mut pass.written_in[first..][..reference.register.count() as usize];
                    pass.exposed[id] |= reference.reads && dwords.iter().any(|&b| b != stamp);
                    if reference.writes {
                        dwords.fill(stamp);
                    }
                }
            }
        }
        let never_written = (0..values.len()).find(|&id| {
            pass.exposed[id]
                && values[id].fixed.is_none()
                && pass.dwords(id).iter().all(|&b| b == 0)
        });
        match never_written.map(|id| values[id].describe()) {
            Some(value) => Err(Error::internal(format!("{value} is read, but never written"))),
            None => Ok(pass),
        }
    }

    /// The dwords of the values that are named in several blocks, or read before they are written.
    pub(super) fn crossing_dwords(&self) -> usize {
        let crossing =
            (0..self.values.len()).filter(|&id| self.exposed[id] || self.several_blocks[id]);
        crossing.map(|id| self.dwords(id).len()).sum()
    }

    fn dwords(&self, id: usize) -> &[u32] {
        &self.written_in[self.first_dword[id] as usize..self.first_dword[id + 1] as usize]
    }

    /// Solves liveness for the dwords of exposed values. Those that nothing writes hold nothing.
    pub(super) fn live_in(&self, graph: &ControlFlowGraph, source: &Source) -> LiveIn {
        let sizes = self.values.iter().zip(&self.exposed);
        let first_bit =
            number_dwords(sizes.map(|(v, &exposed)| v.register.count() * u32::from(exposed)));
        let words = (first_bit[self.values.len()] as usize).div_ceil(64);
        let blocks = graph.blocks();
        let mut live = vec![0u64; words * blocks.len()];
        let mut written = live.clone();
        let mut empty = vec![0u64; words];
        for id in
            (0..self.values.len()).filter(|&id| self.exposed[id] && self.values[id].fixed.is_none())
        {
            for (bit, _) in (first_bit[id]..).zip(self.dwords(id)).filter(|&(_, &block)| block == 0)
            {
                empty[bit as usize / 64] |= 1 << (bit % 64);
            }
        }
        for (index, block) in blocks.iter().enumerate() {
            let nodes = block.instructions.start as NodeId..block.instructions.end as NodeId;
            let live = &mut live[index * words..][..words];
            let written = &mut written[index * words..][..words];
            for node in nodes {
                for reference in source.references(node).iter().rev() {
                    let Range { start, end } = reference.register.indices();
                    let id = reference.register.id() as usize;
                    if !self.exposed[id] {
                        continue;
                    }
                    for (word, mask) in masks(first_bit[id] + start..first_bit[id] + end) {
                        live[word] |= if reference.reads { mask & !written[word] } else { 0 };
                        written[word] |= if reference.writes { mask } else { 0 };
                    }
                }
            }
            live.iter_mut().zip(&empty).for_each(|(live, empty)| *live &= !empty);
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (index, block) in blocks.iter().enumerate().rev() {
                for &successor in block.successors() {
                    for word in 0..words {
                        let own = index * words + word;
                        let new = live[successor * words + word] & !written[own] & !live[own];
                        live[own] |= new;
                        changed |= new != 0;
                    }
                }
            }
        }
        LiveIn { first_bit, words, live }
    }
}

/// The dwords that each block needs on entry.
pub(super) struct LiveIn {
    first_bit: Vec<u32>,
    words: usize,
    live: Vec<u64>,
}

impl LiveIn {
    /// The value of each dword that `block` needs.
    pub(super) fn needed_by(&self, block: usize) -> impl Iterator<Item = usize> {
        let words = (0..).step_by(64).zip(&self.live[block * self.words..][..self.words]);
        let bits = words.flat_map(|(first, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + rest.trailing_zeros())
        });
        bits.map(|bit| self.first_bit.partition_point(|&first| first <= bit) - 1)
    }
}

/// A run of bits, word by word.
fn masks(Range { mut start, end }: Range<u32>) -> impl Iterator<Item = (usize, u64)> {
    std::iter::from_fn(move || {
        let bits = end.min((start | 63) + 1).checked_sub(start).filter(|&bits| bits > 0)?;
        let word = (start as usize / 64, u64::MAX >> (64 - bits) << (start % 64));
        start += bits;
        Some(word)
    })
}
