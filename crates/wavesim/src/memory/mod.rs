//! Sparse global memory.

pub(crate) mod bytes;

use std::{
    fmt,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::{SimError, checks::history::PageHistory};

pub(crate) const PAGE_BYTES: u64 = 1024;
const SHARDS: usize = 64;

/// Buffers are further apart than any 32-bit offset reaches, so that no stray access lands in one.
const SPACING: u64 = 1 << 34;

/// Each buffer starts this far below a multiple of 4 GiB, to expose address arithmetic that drops
/// the carry into the high dword.
const HEADROOM: u64 = PAGE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Output,
    Input,
    Scratch,
    Uninitialised,
}

/// A buffer to allocate. Unless told otherwise it holds zeros and counts as an output: storing an
/// uninitialised value in it is a finding.
#[derive(Clone, Debug)]
#[must_use]
pub struct Buffer {
    pub(crate) name: String,
    pub(crate) bytes: u64,
    pub(crate) usage: Use,
    pattern: Vec<u8>,
}

impl Buffer {
    /// A buffer of exactly `bytes` bytes. Findings call it `name`.
    pub fn new(name: impl Into<String>, bytes: u64) -> Self {
        Self { name: name.into(), bytes, usage: Use::Output, pattern: vec![0] }
    }

    /// Bytes that nothing has written repeat `pattern`, from the buffer's start.
    pub fn filled_with(self, pattern: &[u8]) -> Self {
        if pattern.is_empty() { self } else { Self { pattern: pattern.to_vec(), ..self } }
    }

    /// A store to it is a finding. Loads from it are quicker, as they cannot race.
    pub fn read_only(self) -> Self {
        Self { usage: Use::Input, ..self }
    }

    /// It may hold uninitialised values, which stay so when they are loaded again.
    pub fn scratch(self) -> Self {
        Self { usage: Use::Scratch, ..self }
    }

    /// [Scratch](Self::scratch) whose bytes are uninitialised until written.
    pub fn uninitialised(self) -> Self {
        Self { usage: Use::Uninitialised, ..self }
    }
}

/// A buffer and its address.
pub(crate) struct Allocation {
    /// How many buffers came before it.
    pub number: usize,
    pub start: u64,
    pub buffer: Buffer,
    /// The written pages of a read-only buffer, which are kept here since they need no lock.
    frozen: FxHashMap<u64, Bytes>,
}

impl Allocation {
    #[inline]
    pub(crate) fn holds(&self, address: u64, bytes: usize) -> bool {
        let room = self.buffer.bytes.checked_sub(address.wrapping_sub(self.start));
        room.is_some_and(|room| bytes as u64 <= room)
    }

    /// The written page of a read-only buffer in which `address` lies.
    #[inline]
    pub(crate) fn frozen_page(&self, address: u64) -> Option<&Bytes> {
        self.frozen.get(&(address / PAGE_BYTES))
    }

    /// The page numbered `number`, as it is before anything writes it.
    fn blank(&self, number: u64) -> Bytes {
        let Buffer { pattern, usage, .. } = &self.buffer;
        let phase = (number * PAGE_BYTES - self.start) % pattern.len() as u64;
        Bytes::new(PAGE_BYTES as usize, pattern, phase as usize, *usage == Use::Uninitialised)
    }
}

pub(crate) struct Page {
    pub bytes: Bytes,
    pub written: bool,
    pub history: PageHistory,
    /// What it held before the latest launch wrote it, if that was kept.
    before: Option<Bytes>,
    /// Whether its shard lists it among the recent ones.
    is_recent: bool,
}

impl Page {
    /// Keeps what it holds before the launch's first write to it, for [`Memory::undo_launch`].
    #[inline]
    pub(crate) fn keep(&mut self) {
        self.before.get_or_insert_with(|| self.bytes.clone());
    }
}

#[derive(Default)]
struct Shard {
    pages: FxHashMap<u64, Page>,
    /// The pages that have been used since the latest launch began.
    recent: Vec<u64>,
}

/// Global memory. Only pages that are touched take space, so a buffer's size costs nothing.
pub struct Memory {
    /// In order of address.
    allocations: Vec<Allocation>,
    shards: Vec<Mutex<Shard>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { allocations: Vec::new(), shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.allocations.iter().map(|at| (at.start, &at.buffer))).finish()
    }
}

fn lock(shard: &Mutex<Shard>) -> MutexGuard<'_, Shard> {
    shard.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Splits a run of bytes at page boundaries, into addresses and ranges of the run.
pub(crate) fn pieces(address: u64, bytes: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, address + done as u64);
        done = bytes.min(done + (PAGE_BYTES - at % PAGE_BYTES) as usize);
        (start < bytes).then_some((at, start..done))
    })
}

impl Memory {
    /// Memory without buffers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer and returns its address.
    pub fn allocate(&mut self, buffer: Buffer) -> Result<u64, SimError> {
        let used = self.allocations.last().map_or(0, |last| last.start + last.buffer.bytes);
        let start = used.next_multiple_of(SPACING) + SPACING - HEADROOM;
        if start.saturating_add(buffer.bytes) > 1 << 47 {
            return Err(SimError::AddressSpace(buffer.name));
        }
        let number = self.allocations.len();
        self.allocations.push(Allocation { number, start, buffer, frozen: FxHashMap::default() });
        Ok(start)
    }

    /// Copies `bytes` into a buffer, from `address` on.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), SimError> {
        let start = self.holding(address, bytes.len())?.start;
        let index = self.allocations.partition_point(|earlier| earlier.start < start);
        for (at, range) in pieces(address, bytes.len()) {
            let (allocation, number) = (&mut self.allocations[index], at / PAGE_BYTES);
            if allocation.buffer.usage == Use::Input {
                let known = allocation.frozen.remove(&number);
                let mut page = known.unwrap_or_else(|| allocation.blank(number));
                page.copy_in((at % PAGE_BYTES) as usize, &bytes[range]);
                allocation.frozen.insert(number, page);
                continue;
            }
            self.with_page(&self.allocations[index], at, |page, offset| {
                page.bytes.copy_in(offset, &bytes[range]);
                page.written = true;
            });
        }
        Ok(())
    }

    /// Fills `bytes` from a buffer, from `address` on.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), SimError> {
        let allocation = self.holding(address, bytes.len())?;
        for (at, range) in pieces(address, bytes.len()) {
            let (offset, piece) = ((at % PAGE_BYTES) as usize, &mut bytes[range]);
            let mut copy =
                |page: &Bytes| piece.copy_from_slice(&page.values()[offset..][..piece.len()]);
            match allocation.frozen_page(at) {
                Some(page) => copy(page),
                None => self.with_page(allocation, at, |page, _| copy(&page.bytes)),
            }
        }
        Ok(())
    }

    /// The parts of the buffer at `address` that the host or a kernel may have written, as
    /// ascending offsets, to the nearest KiB. The rest still holds its fill.
    pub fn written(&self, address: u64) -> Vec<Range<u64>> {
        let Ok(allocation) = self.holding(address, 0) else { return Vec::new() };
        let frozen = allocation.frozen.keys().map(|number| number * PAGE_BYTES - allocation.start);
        let mut offsets: Vec<_> = frozen.collect();
        for shard in &self.shards {
            let shard = lock(shard);
            let starts =
                shard.pages.iter().filter(|(_, page)| page.written).map(|(n, _)| n * PAGE_BYTES);
            offsets.extend(
                starts.filter(|&at| allocation.holds(at, 1)).map(|at| at - allocation.start),
            );
        }
        offsets.sort_unstable();
        let run =
            |run: &[u64]| run[0]..(run[run.len() - 1] + PAGE_BYTES).min(allocation.buffer.bytes);
        offsets.chunk_by(|a, b| a + PAGE_BYTES == *b).map(run).collect()
    }

    fn holding(&self, address: u64, bytes: usize) -> Result<&Allocation, SimError> {
        let allocation = self.nearest(address).filter(|found| found.holds(address, bytes));
        allocation.ok_or(SimError::OutsideBuffers { address, bytes })
    }

    /// The buffer that `address` is in or close to.
    pub(crate) fn nearest(&self, address: u64) -> Option<&Allocation> {
        let reach = SPACING / 2;
        let after = self.allocations.partition_point(|a| a.start <= address.saturating_add(reach));
        let found = &self.allocations[after.checked_sub(1)?];
        (address < found.start + found.buffer.bytes + reach).then_some(found)
    }

    /// Calls `visit` with the page of `address`, which is in `allocation`, and the offset within it.
    /// The frozen pages of a read-only buffer are not among these.
    #[inline]
    pub(crate) fn with_page<T>(
        &self,
        allocation: &Allocation,
        address: u64,
        visit: impl FnOnce(&mut Page, usize) -> T,
    ) -> T {
        let number = address / PAGE_BYTES;
        let mut shard = lock(&self.shards[number as usize % SHARDS]);
        let Shard { pages, recent } = &mut *shard;
        let page = pages.entry(number).or_insert_with(|| Page {
            bytes: allocation.blank(number),
            written: false,
            history: PageHistory::default(),
            before: None,
            is_recent: false,
        });
        if !std::mem::replace(&mut page.is_recent, true) {
            recent.push(number);
        }
        visit(page, (address % PAGE_BYTES) as usize)
    }

    pub(crate) fn buffers(&self) -> usize {
        self.allocations.len()
    }

    fn for_each_recent_page(&mut self, visit: impl Fn(&mut Page)) {
        for shard in &self.shards {
            let Shard { pages, recent } = &mut *lock(shard);
            recent.iter().for_each(|number| pages.get_mut(number).into_iter().for_each(&visit));
        }
    }

    pub(crate) fn begin_launch(&mut self) {
        self.for_each_recent_page(|page| (page.before, page.is_recent) = (None, false));
        self.shards.iter().for_each(|shard| lock(shard).recent.clear());
    }

    /// Takes back the writes of the latest launch, to the pages that were [kept](Page::keep).
    pub(crate) fn undo_launch(&mut self) {
        self.for_each_recent_page(|page| {
            if let Some(before) = page.before.take() {
                page.bytes = before;
            }
        });
    }

    /// Ends a launch, which orders all its accesses before later ones, and frees its own buffers: all
    /// but the first `kept`.
    pub(crate) fn end_launch(&mut self, kept: usize) {
        let end =
            self.allocations.drain(kept..).next().map_or(u64::MAX, |own| own.start / PAGE_BYTES);
        self.for_each_recent_page(|page| page.history = PageHistory::default());
        for shard in &self.shards {
            let Shard { pages, recent } = &mut *lock(shard);
            for number in recent.extract_if(.., |&mut number| number >= end) {
                pages.remove(&number);
            }
        }
    }
}
