//! Which loads of a direct copy each read needs, for a loop that refills its buffers piece by piece.
//!
//! A *piece* is what one load of every wave writes. Waits follow from the LDS regions that
//! instructions name, so each piece gets a slice of its buffer as a name. That need not be where it
//! lies: the slices are ordered so that one region can name all that a read needs, and little else.

use std::ops::Range;

use super::{Kernel, Kind, OpId, Uses};
use crate::layout::Footprint;

#[derive(Clone)]
pub(crate) struct Pieces {
    /// By load, the position of its slice.
    slices: Vec<u32>,
    needs: Vec<Need>,
}

/// The loads that one part of a read needs.
#[derive(Clone)]
struct Need {
    read: OpId,
    part: u32,
    loads: Vec<u32>,
    /// The first line that its first thread reads.
    line: u32,
}

impl Pieces {
    /// Those of the direct copy `fill`. The reads of a batch count as needing all of it.
    pub(crate) fn new(kernel: &Kernel, uses: &Uses, fill: OpId) -> Self {
        let (value, loads) = (kernel[fill].result(), kernel.loads(fill));
        let (image, written) = (kernel.image(value), kernel.written_image(fill));
        let is_batched = kernel[fill].as_copy().is_some_and(|copy| copy.batch > 1);
        let piece = |load| {
            Footprint::of(&loads.layout, load, loads.length).in_bytes(image.axis, written.bits)
        };
        let pieces: Vec<_> = (0..loads.count()).filter(|_| !is_batched).map(piece).collect();
        let mut needs = Vec::new();
        for &read in uses.users(value) {
            let Kind::Read(how) = &kernel[read].kind else { continue };
            let (layout, length) =
                (&how.fetches.layout, how.fragment.unwrap_or(how.fetches.length));
            needs.extend((0..kernel.parts(read)).map(|part| {
                let own = (!is_batched)
                    .then(|| Footprint::of(layout, part, length).in_bytes(image.axis, image.bits));
                let is_needed =
                    |&load: &u32| own.as_ref().is_none_or(|own| own.meets(&pieces[load as usize]));
                let (line, _) = image.locate(layout.offset(part * length));
                Need { read, part, loads: (0..loads.count()).filter(is_needed).collect(), line }
            }));
        }
        let mut order: Vec<_> = (0..loads.count()).collect();
        order.sort_by_cached_key(|load| {
            needs.iter().find(|need| need.loads.contains(load)).map(|need| (need.line, need.part))
        });
        let mut slices = vec![0; order.len()];
        order.into_iter().zip(0..).for_each(|(load, slice)| slices[load as usize] = slice);
        Self { slices, needs }
    }

    pub(crate) fn count(&self) -> u32 {
        self.slices.len() as u32
    }

    /// The loads that `part` of `read` needs.
    pub(crate) fn needed(&self, read: OpId, part: u32) -> &[u32] {
        let need = self.needs.iter().find(|need| (need.read, need.part) == (read, part));
        need.map_or(&[], |need| &need.loads)
    }

    /// The slices from the first to the last of those of `loads`.
    pub(crate) fn slices(&self, loads: &[u32]) -> Range<u32> {
        let slices = loads.iter().map(|&load| self.slices[load as usize]);
        slices.clone().min().unwrap_or(0)..slices.max().map_or(self.count(), |last| last + 1)
    }
}
