//! Which parts of a tile an access touches, to tell whether two accesses meet.

use super::Layout;

/// The rows and the columns in which some thread has one of a run of its elements.
pub(crate) struct Footprint([Vec<bool>; 2]);

impl Footprint {
    /// That of run number `run`, where each has `length` elements.
    pub(crate) fn of(layout: &Layout, run: u32, length: u32) -> Self {
        let offsets: Vec<_> =
            (run * length..(run + 1) * length).map(|index| layout.offset(index)).collect();
        Self([0, 1].map(|axis| {
            let mut places: Vec<_> = offsets.iter().map(|offset| offset[axis]).collect();
            places.sort_unstable();
            places.dedup();
            for digit in
                layout.lanes().iter().chain(layout.waves()).filter(|digit| digit.moves_along(axis))
            {
                let moved = |place| (0..digit.size).map(move |count| place + count * digit.stride);
                places = places.into_iter().flat_map(moved).collect();
            }
            let mut is_there = vec![false; layout.cover()[axis] as usize];
            places.into_iter().for_each(|place| is_there[place as usize] = true);
            is_there
        }))
    }

    /// The same with `axis` counted in bytes, of which it has any that an element of `bits` touches.
    pub(crate) fn in_bytes(mut self, axis: usize, bits: u32) -> Self {
        let (elements, bits) = (&self.0[axis], bits as usize);
        let touches = |byte: usize| {
            let end = (8 * byte + 8).div_ceil(bits).min(elements.len());
            elements[8 * byte / bits..end].contains(&true)
        };
        self.0[axis] = (0..(elements.len() * bits).div_ceil(8)).map(touches).collect();
        self
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own.iter().zip(other).any(|(a, b)| a & b))
    }
}
