//! Ordering between workgroups' accesses to global memory, after LLVM's AMDGPU memory model.
//!
//! A store reaches another workgroup along a chain: it is written back (where L2 is not shared) and
//! waited for; an atomic or coherent store then releases it; an atomic or coherent load of the same
//! address observes the release; and an invalidation after that load has returned acquires it.
//! Barriers pass each of these steps on to the other waves of a workgroup. Vector clocks carry the chain.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    granules::Granules,
    pending::{Pending, Ticket},
};
use crate::memory::PAGE_BYTES;

/// The most waves in a workgroup.
const WAVES: u32 = 32;

/// How far one wave's accesses, numbered from one, are known to have come.
#[derive(Clone, Copy, Default)]
struct Progress {
    issued: u32,
    stored: u32,
    written_back: u32,
}

impl Progress {
    fn join(&mut self, other: Self) {
        self.issued = self.issued.max(other.issued);
        self.stored = self.stored.max(other.stored);
        self.written_back = self.written_back.max(other.written_back);
    }
}

/// The progress of waves in other workgroups. Copies share their storage until they differ.
#[derive(Clone, Default)]
pub(crate) struct Clock(Option<Arc<FxHashMap<u32, Progress>>>);

impl Clock {
    fn of(&self, agent: u32) -> Progress {
        self.0.as_ref().and_then(|map| map.get(&agent).copied()).unwrap_or_default()
    }

    fn raise(&mut self, agent: u32, progress: Progress) {
        Arc::make_mut(self.0.get_or_insert_default()).entry(agent).or_default().join(progress);
    }

    pub(crate) fn join(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (None, _) => self.0.clone_from(&other.0),
            (Some(own), Some(theirs)) if !Arc::ptr_eq(own, theirs) => {
                theirs.iter().for_each(|(&agent, &progress)| self.raise(agent, progress));
            }
            _ => {}
        }
    }
}

/// One execution of a memory instruction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The wave, counted through the whole launch.
    agent: u32,
    /// Its number among that wave's accesses; zero for no access.
    number: u32,
    pub op: u32,
    /// It goes past the caches that are not coherent, as atomics do.
    coherent: bool,
    /// It is a write of the value that was there.
    repeats: bool,
}

impl Stamp {
    /// The position of its workgroup among those launched.
    pub(crate) fn workgroup(self) -> usize {
        (self.agent / WAVES) as usize
    }
}

/// The step of the chain that is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    Synchronisation,
    Release,
    Acquire,
    /// The two waves are of one workgroup.
    Barrier,
}

/// What a wave knows, and passes on at a barrier.
#[derive(Clone, Default)]
pub(crate) struct Knowledge {
    /// The waves of its own workgroup.
    siblings: Vec<Progress>,
    observed: Clock,
    acquired: Clock,
}

impl Knowledge {
    pub(crate) fn join(&mut self, other: &Self) {
        self.siblings.resize(other.siblings.len().max(self.siblings.len()), Progress::default());
        self.siblings.iter_mut().zip(&other.siblings).for_each(|(own, theirs)| own.join(*theirs));
        self.observed.join(&other.observed);
        self.acquired.join(&other.acquired);
    }
}

/// One wave's place in the ordering.
pub(crate) struct Visibility {
    agent: u32,
    issued: u32,
    knowledge: Knowledge,
    /// Unfinished stores, by number.
    stores: VecDeque<(u32, Ticket)>,
    /// Unfinished write-backs, with the stores of each wave that they cover.
    write_backs: Vec<(Ticket, Vec<u32>)>,
    /// Releases that unfinished loads have read.
    arriving: Vec<(Ticket, Clock)>,
}

impl Visibility {
    pub(crate) fn new(workgroup: usize, wave: usize, waves: usize) -> Self {
        Self {
            agent: workgroup as u32 * WAVES + wave as u32,
            issued: 0,
            knowledge: Knowledge {
                siblings: vec![Progress::default(); waves],
                ..Knowledge::default()
            },
            stores: VecDeque::new(),
            write_backs: Vec::new(),
            arriving: Vec::new(),
        }
    }

    fn wave(&self) -> usize {
        (self.agent % WAVES) as usize
    }

    /// Numbers a new access. A store brings its ticket.
    pub(crate) fn stamp(&mut self, op: u32, coherent: bool, store: Option<Ticket>) -> Stamp {
        self.issued += 1;
        self.stores.extend(store.map(|ticket| (self.issued, ticket)));
        Stamp { agent: self.agent, number: self.issued, op, coherent, repeats: false }
    }

    /// Takes in whatever has finished.
    pub(crate) fn settle(&mut self, pending: &Pending) {
        while self.stores.pop_front_if(|(_, ticket)| pending.is_finished(*ticket)).is_some() {}
        let Knowledge { siblings, observed, .. } = &mut self.knowledge;
        for (_, stored) in
            self.write_backs.extract_if(.., |(ticket, _)| pending.is_finished(*ticket))
        {
            for (progress, written_back) in siblings.iter_mut().zip(stored) {
                progress.join(Progress { written_back, ..Progress::default() });
            }
        }
        for (_, clock) in self.arriving.extract_if(.., |(ticket, _)| pending.is_finished(*ticket)) {
            observed.join(&clock);
        }
    }

    /// The last of its own accesses up to which every store has finished.
    fn stored(&self) -> u32 {
        self.stores.front().map_or(self.issued, |(number, _)| number - 1)
    }

    pub(crate) fn write_back(&mut self, ticket: Ticket) {
        let mut stored: Vec<_> = self.knowledge.siblings.iter().map(|wave| wave.stored).collect();
        stored[self.wave()] = self.issued;
        self.write_backs.push((ticket, stored));
    }

    pub(crate) fn invalidate(&mut self) {
        self.knowledge.acquired = self.knowledge.observed.clone();
    }

    pub(crate) fn observe(&mut self, ticket: Ticket, released: Clock) {
        if released.0.is_some() {
            self.arriving.push((ticket, released));
        }
    }

    /// Adds what it knows to a barrier's. Where a workgroup's accesses pass through one cache
    /// `in_order`, its stores need not have finished.
    pub(crate) fn share(&self, barrier: &mut Knowledge, in_order: bool) {
        barrier.join(&self.knowledge);
        let stored = if in_order { self.issued } else { self.stored() };
        barrier.siblings[self.wave()].join(Progress {
            issued: self.issued,
            stored,
            written_back: 0,
        });
    }

    pub(crate) fn learn(&mut self, barrier: &Knowledge) {
        self.knowledge.join(barrier);
    }

    /// What an atomic or coherent store of this wave now releases.
    pub(crate) fn release(&self) -> Clock {
        let mut clock = self.knowledge.acquired.clone();
        for (agent, &progress) in (self.agent / WAVES * WAVES..).zip(&self.knowledge.siblings) {
            let own = Progress { issued: self.issued, stored: self.stored(), ..progress };
            clock.raise(agent, if agent == self.agent { own } else { progress });
        }
        clock
    }

    /// What keeps `earlier`, a write or else a read, from being ordered before `later`.
    fn missing(&self, earlier: Stamp, wrote: bool, later: Stamp, reads: bool) -> Option<Missing> {
        if earlier.number == 0 || earlier.agent == later.agent {
            return None;
        } else if earlier.workgroup() == later.workgroup() {
            let Knowledge { siblings, observed, .. } = &self.knowledge;
            let known = [siblings[(earlier.agent % WAVES) as usize], observed.of(earlier.agent)];
            let apart = known.iter().all(|progress| progress.issued < earlier.number);
            return (apart && reads && !later.coherent && !earlier.repeats)
                .then_some(Missing::Barrier);
        }
        let reached = |clock: &Clock| match clock.of(earlier.agent) {
            progress if !wrote || earlier.coherent && !reads => progress.issued,
            progress if earlier.coherent => progress.stored,
            progress => progress.written_back,
        };
        let Knowledge { observed, acquired, .. } = &self.knowledge;
        let arriving =
            |(_, clock): &(Ticket, Clock)| clock.of(earlier.agent).issued >= earlier.number;
        if earlier.coherent && later.coherent {
            None
        } else if observed.of(earlier.agent).issued < earlier.number {
            Some(if self.arriving.iter().any(arriving) {
                Missing::Acquire
            } else {
                Missing::Synchronisation
            })
        } else if reached(observed) < earlier.number {
            Some(Missing::Release)
        } else {
            (reads && !later.coherent && reached(acquired) < earlier.number)
                .then_some(Missing::Acquire)
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Stamp,
    /// One read since that write: the first by another workgroup than the latest reader's.
    read: Stamp,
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
            if let Some(missing) = by.missing(cell.write, true, stamp, true) {
                race = race
                    .filter(|(_, known)| *known != Missing::Barrier)
                    .or(Some((cell.write, missing)));
            }
            if cell.read.number == 0 || cell.read.workgroup() == stamp.workgroup() {
                cell.read = stamp;
            }
        }
        race
    }

    /// A write that has not `changed` the bytes races with nothing before it.
    #[inline]
    pub(crate) fn write(
        &mut self,
        start: usize,
        bytes: usize,
        changed: bool,
        stamp: Stamp,
        by: &Visibility,
    ) -> Option<Race> {
        let mut race = None;
        for cell in self.cells.cells(start, bytes, PAGE_BYTES as usize) {
            for (earlier, wrote) in [(cell.read, false), (cell.write, true)] {
                if let Some(missing) = by.missing(earlier, wrote, stamp, false).filter(|_| changed)
                {
                    race = Some((earlier, missing));
                }
            }
            *cell = Cell { write: Stamp { repeats: !changed, ..stamp }, read: Stamp::default() };
        }
        race
    }
}
