//! Ordering between accesses to one workgroup's LDS.
//!
//! An access is ordered before another wave's once its own wave has waited for it and then signalled
//! a barrier that the other has passed. The verdict does not depend on the order in which the
//! simulator runs the waves.

use super::{
    granules::Granules,
    pending::{Pending, Ticket},
};

/// The way by which an access reaches LDS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Path {
    /// `ds_` and flat instructions, which one wave performs in order.
    Direct,
    /// gfx9's loads to LDS, which are in order among themselves.
    Load,
    /// gfx1250's asynchronous moves, which are in no order.
    Async,
    /// gfx1250's tensor moves, which are in order among themselves.
    Tensor,
}

/// One execution of an instruction that touches LDS.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub wave: u32,
    pub op: u32,
    pub ticket: Ticket,
    pub path: Path,
    pub atomic: bool,
    /// The number of the first barrier that its wave signalled after it had finished.
    published: u32,
}

/// Indices into the list of accesses; zero is none.
#[derive(Clone, Copy, Default)]
struct Cell {
    write: u32,
    /// The waves that wrote this same value.
    writers: u32,
    /// The waves that have an entry in their own table of reads since the write.
    readers: u32,
}

pub(crate) struct LdsHistory {
    bytes: usize,
    accesses: Vec<Access>,
    cells: Granules<Cell>,
    /// For each wave, its last read of each byte.
    reads: Vec<Granules<u32>>,
    /// For each wave, its accesses that no barrier has published.
    unpublished: Vec<Vec<u32>>,
}

/// The wave that makes an access, as far as ordering goes.
pub(crate) struct Accessor<'a> {
    pub pending: &'a Pending<'a>,
    pub barriers_passed: u32,
}

impl Access {
    pub(crate) fn new(wave: u32, op: u32, ticket: Ticket, path: Path, atomic: bool) -> Self {
        Self { wave, op, ticket, path, atomic, published: u32::MAX }
    }

    #[inline]
    fn is_before(&self, later: &Self, accessor: &Accessor) -> bool {
        self.published <= accessor.barriers_passed
            || self.atomic && later.atomic
            || self.wave == later.wave
                && (self.path == later.path && self.path != Path::Async
                    || accessor.pending.is_finished(self.ticket))
    }
}

impl LdsHistory {
    pub(crate) fn new(bytes: usize, waves: usize) -> Self {
        let none =
            Access { published: 0, ..Access::new(0, 0, Ticket::default(), Path::Direct, false) };
        Self {
            bytes,
            accesses: vec![none],
            cells: Granules::default(),
            reads: (0..waves).map(|_| Granules::default()).collect(),
            unpublished: vec![Vec::new(); waves],
        }
    }

    /// Begins the access that [`Self::read`] and [`Self::write`] then add lanes to.
    pub(crate) fn begin(&mut self, access: Access) {
        self.unpublished[access.wave as usize].push(self.accesses.len() as u32);
        self.accesses.push(access);
    }

    /// `wave` signals barrier number `barrier`, counted from one.
    pub(crate) fn publish(&mut self, wave: usize, barrier: u32, pending: &Pending) {
        self.unpublished[wave].retain(|&id| {
            let access = &mut self.accesses[id as usize];
            let finished = pending.is_finished(access.ticket);
            if finished {
                access.published = barrier;
            }
            !finished
        });
    }

    /// Records a read, and returns a write that is not ordered before it.
    #[inline(always)]
    pub(crate) fn read(&mut self, start: usize, bytes: usize, by: &Accessor) -> Option<Access> {
        let id = self.accesses.len() - 1;
        let current = &self.accesses[id];
        let (mut conflict, own) = (None, 1 << current.wave);
        for cell in self.cells.cells(start, bytes, self.bytes) {
            let write = &self.accesses[cell.write as usize];
            let own_copy = write.wave != current.wave && cell.writers & own != 0;
            if !write.is_before(current, by) && !own_copy {
                conflict = Some(*write);
            }
            cell.readers |= own;
        }
        self.reads[current.wave as usize].cells(start, bytes, self.bytes).fill(id as u32);
        conflict
    }

    /// Records a write, and returns an access that is not ordered before it. Waves may race to write
    /// the same value, which compilers rely on for replicated layouts: `changed` says if they differ.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        start: usize,
        bytes: usize,
        changed: bool,
        by: &Accessor,
    ) -> Option<Access> {
        let id = self.accesses.len() as u32 - 1;
        let current = &self.accesses[id as usize];
        let mut conflict = None;
        let cells = self.cells.cells(start, bytes, self.bytes);
        let size = if cells.len() == 1 { bytes } else { bytes / cells.len() };
        for (cell, at) in cells.iter_mut().zip((start..).step_by(size)) {
            let write = &self.accesses[cell.write as usize];
            let ordered = cell.write == id || write.is_before(current, by);
            let mut kept = Cell { write: id, writers: 1 << current.wave, readers: 0 };
            for wave in crate::registers::lanes_of(cell.readers.into()) {
                for &read in &*self.reads[wave].cells(at, size, self.bytes) {
                    let read = &self.accesses[read as usize];
                    if read.is_before(current, by) {
                        continue;
                    }
                    kept.readers |= 1 << wave;
                    if changed || cell.writers >> wave & 1 == 0 {
                        conflict = Some(*read);
                    } else {
                        kept.writers |= 1 << wave;
                    }
                }
            }
            if !ordered && changed {
                conflict = Some(*write);
            } else if !ordered {
                // Whatever overwrites the value must come after both writers, as after a reader.
                self.reads[write.wave as usize].cells(at, size, self.bytes).fill(cell.write);
                kept.writers |= cell.writers;
                kept.readers |= 1 << write.wave;
            }
            *cell = kept;
        }
        conflict
    }
}
