//! How much of each buffer a workgroup reads and writes.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{
    BufferUse,
    trace::{Access, SECTOR_BYTES, Trace},
    work::{Kind, Transfer},
};
use crate::Memory;

/// One workgroup's use of a buffer.
pub(super) struct Footprint {
    pub(super) usage: BufferUse,
    /// The steps that its first wave has made when it first reads there.
    pub(super) first_read: Option<usize>,
}

/// The footprints of a traced workgroup, by the address of their buffer.
///
/// Bytes that it touches again count once, as the L2 still has them, unless a long loop lies between.
pub(super) fn footprints(trace: &Trace, memory: &Memory) -> BTreeMap<u64, Footprint> {
    let (mut all, mut seen) = (BTreeMap::new(), FxHashSet::default());
    for (wave, steps) in trace.waves.iter().enumerate() {
        for (position, (step, weight)) in steps.iter().zip(trace.weights(wave)).enumerate() {
            let Access::Memory { sectors, .. } = &step.access else { continue };
            let sectors = &trace.sectors[sectors.start as usize..sectors.end as usize];
            let address = sectors.first().map(|sector| sector * u64::from(SECTOR_BYTES));
            let Some(buffer) = address.and_then(|address| memory.nearest(address)) else {
                continue;
            };
            let reads =
                matches!(trace.kind(step), Kind::Memory(Transfer::Load | Transfer::LoadToLds));
            let epoch = trace.stretches[wave].iter().filter(|s| s.steps.end <= position).count();
            let fresh = sectors.iter().filter(|&&sector| seen.insert((sector, epoch, reads)));
            let bytes = fresh.count() as f64 * f64::from(SECTOR_BYTES) * weight;
            let footprint = all.entry(buffer.start).or_insert_with(|| Footprint {
                usage: BufferUse::new(buffer.buffer.bytes as f64),
                first_read: None,
            });
            *(if reads { &mut footprint.usage.read } else { &mut footprint.usage.written }) +=
                bytes;
            if reads && wave == 0 {
                footprint.first_read.get_or_insert(position + 1);
            }
        }
    }
    all
}
