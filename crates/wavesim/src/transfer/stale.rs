//! The loads and stores that a timed run leaves out. [`crate::stale`] says why it may.

use std::ops::Range;

use super::{LdsSide, Motion, Placement, Sources, Transfer, address::Addresses};
use crate::{
    memory::Allocation,
    operands::{PRIVATE_APERTURE, SHARED_APERTURE},
    registers::{LANES, M0, SCALARS, lanes_of},
    stale::Origins,
    wave::Step,
};

/// The number under which scratch memory counts as a buffer.
const SCRATCH: usize = Origins::BUFFERS - 1;

/// What one lane accesses.
pub(super) enum Location {
    Lds(Range<usize>),
    Buffer(usize),
}

impl Location {
    pub(super) fn buffer(allocation: &Allocation) -> Self {
        Self::Buffer(allocation.number % SCRATCH)
    }
}

fn slots(first: usize, count: usize) -> Range<usize> {
    first..first + count
}

impl<'k> Step<'_, 'k> {
    /// Why a load from `location` gives stale data. Only a `wide` one is ever left out by choice.
    #[inline]
    pub(super) fn stale_at(&self, location: Location, wide: bool) -> Origins {
        let (stored, own) = match location {
            Location::Lds(bytes) => (self.group.stale.of_lds(bytes), Origins::NONE),
            Location::Buffer(SCRATCH) => (self.group.stale.buffers[SCRATCH], Origins::NONE),
            Location::Buffer(number) => (self.group.stale.buffers[number], Origins::buffer(number)),
        };
        if wide { stored | self.left_out(own) } else { stored }
    }

    /// Notes a store to `location`, of data that are stale if they have any `origins`.
    #[inline]
    pub(super) fn note_store(&mut self, location: Location, origins: Origins) {
        let (stale, size) = (&mut self.group.stale, self.group.lds.len());
        match location {
            Location::Lds(bytes) => stale.write_lds(bytes, size, origins),
            Location::Buffer(number) => stale.buffers[number] = stale.buffers[number] | origins,
        }
    }

    /// Where the lanes of `exec` go. Lanes that follow one another into a buffer count once.
    fn locations<'a>(
        &self,
        transfer: &Transfer,
        addresses: &'a Addresses,
        exec: u64,
    ) -> impl Iterator<Item = Location> + use<'a, 'k> {
        let (memory, bytes, (first, second)) = (self.run.memory, transfer.bytes, transfer.offsets);
        let mut last: Option<&Allocation> = None;
        let shifts = [0].into_iter().chain(second.map(|second| second - first));
        let lanes = move |shift| lanes_of(exec).map(move |lane| (lane, shift));
        shifts.flat_map(lanes).filter_map(move |(lane, shift)| {
            let address = addresses.of_lane[lane];
            if addresses.in_range[lane] == 0 || last.is_some_and(|last| last.holds(address, 1)) {
                None
            } else if address >> 32 == SHARED_APERTURE >> 32 {
                let start = (address as u32).wrapping_add(shift as u32);
                Some(Location::Lds(slots(start as usize, bytes)))
            } else if address >> 58 == PRIVATE_APERTURE >> 58 {
                Some(Location::Buffer(SCRATCH))
            } else {
                last = memory.nearest(address);
                last.map(Location::buffer)
            }
        })
    }

    fn first_stale(&self, locations: impl Iterator<Item = Location>, wide: bool) -> Origins {
        locations.map(|at| self.stale_at(at, wide)).find(|it| it.any()).unwrap_or_default()
    }

    fn stale_sources(&self, sources: Sources, exec: u64) -> Origins {
        let [first, second] =
            sources.map(|(first, count)| self.wave.stale.of(slots(SCALARS + first, count), exec));
        first | second
    }

    /// Why the addresses of `transfer` are stale.
    pub(super) fn stale_addresses(&self, transfer: &Transfer, exec: u64) -> Origins {
        let stale = &self.wave.stale;
        let lds_side = match transfer.motion {
            Motion::ToLds(side) | Motion::FromLds(side) => match side {
                LdsSide::Consecutive(_) => slots(M0, 1),
                LdsSide::Addressed(index) => slots(SCALARS + index, 1),
            },
            _ => 0..0,
        };
        let fields = transfer.addressing.fields().into_iter();
        fields.fold(stale.of(lds_side, exec), |all, field| all | stale.of_field(field, exec))
    }

    /// Whether a timed run leaves out `transfer`. `lds_side` has the LDS addresses of a move between
    /// memory and LDS, and its lanes.
    pub(super) fn leaves_out_transfer(
        &mut self,
        transfer: &Transfer,
        addresses: &Addresses,
        exec: u64,
        lds_side: Option<&([u32; LANES], u64)>,
    ) -> bool {
        let (wide, none) = (transfer.bytes > 4, Origins::NONE);
        let own = self.locations(transfer, addresses, exec);
        let found = |wide| self.first_stale(self.locations(transfer, addresses, exec), wide);
        // A load of less than a dword into consecutive places fills a whole one.
        let bytes = match transfer.motion {
            Motion::ToLds(LdsSide::Consecutive(_)) => transfer.bytes.max(4),
            _ => transfer.bytes,
        };
        let in_lds = lds_side.into_iter().flat_map(|(places, lanes)| {
            lanes_of(*lanes).map(move |lane| Location::Lds(slots(places[lane] as usize, bytes)))
        });
        let (origins, result, stores) = match transfer.motion {
            Motion::ScalarLoad { to, dwords } => (found(false), slots(to, dwords), false),
            Motion::Load { to, dwords, placement, .. } => {
                let to = slots(SCALARS + to, dwords);
                let keeps = matches!(placement, Placement::Half(_));
                let kept = if keeps { self.wave.stale.of(to.clone(), exec) } else { none };
                let read = if transfer.is_lds() {
                    self.stale_lds_read(|| found(wide))
                } else {
                    found(wide)
                };
                (read | kept, to, false)
            }
            Motion::ScalarStore { from, dwords } => {
                (self.wave.stale.of(slots(from, dwords), exec), 0..0, true)
            }
            Motion::Store { from, .. } => (self.stale_sources(from, exec), 0..0, true),
            Motion::ScalarAtomic { data, dwords, .. } => {
                let operands = self.wave.stale.of(slots(data, dwords), exec);
                (operands | found(false), transfer.atomic_result().unwrap_or_default(), true)
            }
            Motion::Atomic { data, .. } => {
                let operands = self.stale_sources(data, exec);
                (operands | found(false), transfer.atomic_result().unwrap_or_default(), true)
            }
            Motion::FromLds(_) => (self.first_stale(in_lds, true), 0..0, true),
            Motion::ToLds(_) if self.run.launch.blank_lds => return true,
            Motion::ToLds(_) => {
                let origins = found(true);
                in_lds.for_each(|location| self.note_store(location, origins));
                return origins.any();
            }
        };
        let is_lds_store = matches!(transfer.motion, Motion::Store { .. }) && transfer.is_lds();
        if self.run.launch.blank_lds && wide && is_lds_store {
            return true;
        }
        self.wave.stale.write(result, exec, origins);
        if stores {
            own.for_each(|location| self.note_store(location, origins));
        }
        origins.any()
    }
}
