//! The accesses to global memory that later ones must be ordered after.
//!
//! Only a change of value can race. So each byte remembers the write that gave it its value, and two
//! accesses that have relied on that value since: reads, and writes that repeat it. Two are enough
//! within one interval between barriers, since a writer is at most one of their two waves.
//!
//! For example, waves 0 and 1 both store 5, and wave 1 then stores 7. The byte's write is wave 0's,
//! the repeat is no race, and the 7 races with wave 0's 5, which may land last.

use rustc_hash::FxHashMap;

use super::{
    global::{Clock, Kind, Missing, Stamp, Visibility},
    granules::Granules,
};
use crate::memory::{PAGE_BYTES, bytes::byte_mask};

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    since: [Stamp; 2],
    /// The waves of the write's workgroup that have stored this value.
    writers: u32,
    /// The write stored the value that was there before the launch, or another workgroup's.
    repeats: bool,
    /// The first of `since` is the writer's own read of the value before, which a repeat by another
    /// wave might overtake.
    read_old_value: bool,
}

impl Cell {
    /// Remembers an access that relies on the value, in place of one that it follows if there is one.
    #[inline]
    fn rely(&mut self, stamp: Stamp, by: &Visibility) {
        let is_spent = |known: &Stamp| {
            !known.exists()
                || known.is_by_wave_of(stamp)
                || known.is_by_workgroup_of(stamp) && by.follows_sibling(*known, stamp, false)
        };
        let slot = self.since.iter().position(is_spent).unwrap_or(1);
        self.read_old_value &= slot != 0;
        self.since[slot] = stamp;
    }
}

/// The accesses to one page during one launch.
#[derive(Default)]
pub(crate) struct PageHistory {
    cells: Granules<Cell>,
    /// What has been released at each offset.
    pub released: FxHashMap<usize, Clock>,
}

/// An earlier access that is not ordered before the current one.
pub(crate) type Race = (Stamp, Missing);

impl PageHistory {
    #[inline]
    pub(crate) fn read(
        &mut self,
        start: usize,
        bytes: usize,
        stamp: Stamp,
        by: &Visibility,
    ) -> Option<Race> {
        let mut race = None;
        for cell in self.cells.cells(start, bytes, PAGE_BYTES as usize) {
            let is_same_either_way = cell.repeats || cell.writers >> stamp.wave() & 1 == 1;
            match by.missing(cell.write, stamp, true) {
                Some(Missing::Barrier) if is_same_either_way => {}
                Some(missing) => {
                    race = race
                        .filter(|(_, known)| *known != Missing::Barrier)
                        .or(Some((cell.write, missing)));
                }
                None => {}
            }
            if stamp.kind != Kind::Atomic {
                cell.rely(stamp, by);
            }
        }
        race
    }

    /// `changed` has the bits that the write changes.
    #[inline]
    pub(crate) fn write(
        &mut self,
        start: usize,
        bytes: usize,
        changed: u128,
        stamp: Stamp,
        by: &Visibility,
    ) -> Option<Race> {
        let mut race: Option<Race> = None;
        let mut check = |earlier: Stamp| {
            // A sibling's read may turn out to be harmless, so any other race comes first.
            if let Some(missing) = by.missing(earlier, stamp, false)
                && race.is_none_or(|(known, why)| !known.writes() && why == Missing::Barrier)
            {
                race = Some((earlier, missing));
            }
        };
        let cells = self.cells.cells(start, bytes, PAGE_BYTES as usize);
        let (size, own) = (bytes / cells.len(), 1 << stamp.wave());
        for (index, cell) in cells.iter_mut().enumerate() {
            // Before the atomic, the same store would have led to another value.
            let follows_atomic = cell.write.kind == Kind::Atomic && stamp.kind == Kind::Store;
            if changed >> (8 * size * index) & byte_mask(size) != 0 || follows_atomic {
                [cell.write, cell.since[0], cell.since[1]].into_iter().for_each(&mut check);
                let own_read = |known: &Stamp| known.is_by_wave_of(stamp) && !known.writes();
                let read = cell.since.into_iter().find(own_read);
                *cell = Cell {
                    write: stamp,
                    since: [read.unwrap_or_default(), Stamp::default()],
                    writers: own,
                    repeats: false,
                    read_old_value: read.is_some(),
                };
            } else if cell.write.is_by_workgroup_of(stamp) {
                if cell.read_old_value {
                    check(cell.since[0]);
                }
                cell.writers |= own;
                cell.rely(stamp, by);
            } else {
                *cell = Cell {
                    write: stamp,
                    writers: own,
                    repeats: true,
                    read_old_value: false,
                    ..*cell
                };
            }
        }
        race
    }
}
