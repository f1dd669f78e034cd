//! The commonest accesses, for a whole wave at once. Whatever is unusual is left to the lanes.

use super::{address::Addresses, run::Lanes};
use crate::{
    checks::lds::Accessor,
    memory::PAGE_BYTES,
    operands::SHARED_APERTURE,
    registers::{LANES, lanes_of},
    wave::Step,
};

impl Step<'_, '_> {
    /// Loads the lanes that lie in written pages of one read-only buffer, and returns the others.
    pub(super) fn read_input(&self, addresses: &Addresses, exec: u64, lanes: &mut Lanes) -> u64 {
        let first = lanes_of(exec).find(|&lane| addresses.in_range[lane] != 0);
        let nearest = first.and_then(|lane| self.run.memory.nearest(addresses.of_lane[lane]));
        let Some(allocation) = nearest else { return exec };
        // Finding every page first lets the host fetch them side by side.
        let (mut pages, mut last, mut left) = ([None; LANES], (u64::MAX, None), exec);
        for lane in lanes_of(exec) {
            let (address, bytes) = (addresses.of_lane[lane], addresses.in_range[lane]);
            if last.0 != address / PAGE_BYTES {
                last = (address / PAGE_BYTES, allocation.frozen_page(address));
            }
            let within = address % PAGE_BYTES + u64::from(bytes) <= PAGE_BYTES;
            pages[lane] = last.1.filter(|_| within && allocation.holds(address, bytes.into()));
        }
        for (lane, page) in pages.into_iter().enumerate() {
            if let Some(page) = page {
                let offset = (addresses.of_lane[lane] % PAGE_BYTES) as usize;
                lanes[lane] = page.load(offset, addresses.in_range[lane].into());
                left &= !(1 << lane);
            }
        }
        left
    }

    /// Reads, or with `WRITES` writes, `bytes` bytes of LDS in each lane, unless one lies elsewhere.
    /// Returns the lanes that are left: all or none.
    pub(super) fn move_lds<const WRITES: bool>(
        &mut self,
        addresses: &Addresses,
        bytes: usize,
        exec: u64,
        lanes: &mut Lanes,
    ) -> u64 {
        let (lds, history) = (&mut self.group.lds, &mut self.group.lds_history);
        let place = |lane: usize| addresses.of_lane[lane].wrapping_sub(SHARED_APERTURE) as usize;
        let starts = (lds.len() + 1).saturating_sub(bytes);
        if lanes_of(exec).any(|lane| place(lane) >= starts || addresses.in_range[lane] == 0) {
            return exec;
        }
        let by =
            Accessor { pending: &self.wave.pending, barriers_passed: self.wave.barriers_passed };
        let mut conflicts = Vec::new();
        for lane in lanes_of(exec) {
            let at = place(lane);
            let earlier = if WRITES {
                let changed = lds.store(at, bytes, lanes[lane]) != 0;
                history.as_mut().and_then(|history| history.write(at, bytes, changed, &by))
            } else {
                lanes[lane] = lds.load(at, bytes);
                history.as_mut().and_then(|history| history.read(at, bytes, &by))
            };
            if let Some(earlier) = earlier {
                conflicts.push((earlier, at));
            }
        }
        for (earlier, at) in conflicts {
            self.report_lds(earlier, at, if WRITES { "writes" } else { "reads" });
        }
        0
    }
}
