//! Reads that a later store by another wave of the workgroup might have overtaken.
//!
//! Such a read does harm only if its value is used, which is no longer known when the store comes. So
//! a launch that has any is run again, and then these reads give undefined values.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::global::Stamp;
use crate::memory::bytes::{WIDEST, byte_mask};

/// One lane's store, and the earlier read that it was not ordered after.
#[derive(Clone)]
pub(crate) struct Overtaking {
    pub bytes: Range<u64>,
    pub store: Stamp,
    pub read: Stamp,
    /// The barriers that the storing wave had passed. Other waves' reads between the same two
    /// barriers race with it too.
    pub barriers: u32,
}

/// By workgroup, and by each block of [`WIDEST`] bytes that a store touches.
#[derive(Default)]
pub(crate) struct Overtaken(FxHashMap<(usize, u64), Vec<Overtaking>>);

fn blocks(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / WIDEST as u64..bytes.end.div_ceil(WIDEST as u64)
}

impl Overtaken {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, new: &Overtaking) {
        // A loop may race at one place again and again, which tells nothing new.
        const MOST_PER_BLOCK: usize = 64;
        for block in blocks(&new.bytes) {
            let known = self.0.entry((new.store.workgroup(), block)).or_default();
            if known.len() < MOST_PER_BLOCK {
                known.push(new.clone());
            }
        }
    }

    /// A store that might overtake `read` of `bytes`, by a wave that has passed so many `barriers`, and
    /// the bits of the read that such stores cover.
    pub(crate) fn find(
        &self,
        read: Stamp,
        bytes: Range<u64>,
        barriers: u32,
    ) -> Option<(Stamp, u128)> {
        let nearby =
            blocks(&bytes).filter_map(|block| self.0.get(&(read.workgroup(), block))).flatten();
        let races = |known: &&Overtaking| {
            known.read == read || known.barriers == barriers && known.store.wave() != read.wave()
        };
        let below =
            |end: u64| byte_mask((end.clamp(bytes.start, bytes.end) - bytes.start) as usize);
        let covered =
            |known: &Overtaking| (known.store, below(known.bytes.end) & !below(known.bytes.start));
        let racing = nearby.filter(races).map(covered).filter(|(_, bits)| *bits != 0);
        racing.reduce(|(store, bits), (_, more)| (store, bits | more))
    }
}
