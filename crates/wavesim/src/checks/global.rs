//! Ordering between waves' accesses to global memory, after LLVM's AMDGPU memory model.
//!
//! A store reaches another workgroup along a chain: it is written back (where L2 is not shared) and
//! waited for; an atomic or coherent store then releases it; an atomic or coherent load of the same
//! address observes the release; and an invalidation after that load has returned acquires it.
//! Barriers pass each of these steps on to the other waves of a workgroup. Vector clocks carry the chain.
//!
//! Within a workgroup the chain is a barrier, with as much around it as [`Sharing`] says.

use std::{collections::VecDeque, sync::Arc};

use isa::{DescriptorField, KernelDescriptor};
use rustc_hash::FxHashMap;

use super::pending::{Pending, Ticket};

/// The most waves in a workgroup.
const WAVES: u32 = 32;

/// The waves that see an access without the help of a cache operation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// Those of one compute unit.
    #[default]
    Unit,
    Workgroup,
    Device,
}

/// What an access does.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A load to vector registers.
    #[default]
    Load,
    /// A load to scalar registers or to LDS, which no release waits for.
    Fetch,
    Store,
    Atomic,
}

/// How the waves of one workgroup reach memory, which decides what orders them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    /// Through one cache, in order of issue.
    InOrder,
    /// Through one cache, in any order.
    OneCache,
    /// Through the caches of several compute units.
    SeveralCaches,
}

impl Sharing {
    pub(crate) fn of(descriptor: &KernelDescriptor) -> Self {
        let spreading = [DescriptorField::TgSplit, DescriptorField::WorkgroupProcessorMode];
        if spreading.into_iter().any(|field| descriptor.enabled(field)) {
            Self::SeveralCaches
        } else if descriptor.target().processor().cache_policies().serves_in_order {
            Self::InOrder
        } else {
            Self::OneCache
        }
    }

    /// What must stand between two waves' accesses.
    pub(crate) fn mend(self) -> &'static str {
        match self {
            Self::InOrder => "put a barrier between the two",
            Self::OneCache => "wait for the first access, and then put a barrier before the second",
            Self::SeveralCaches => {
                "wait for the first access, put a barrier before the second, and before a load invalidate at workgroup scope"
            }
        }
    }
}

/// How far one wave's accesses, numbered from one, are known to have come.
#[derive(Clone, Copy, Default)]
struct Progress {
    issued: u32,
    loaded: u32,
    stored: u32,
    written_back: u32,
}

impl Progress {
    fn join(&mut self, other: Self) {
        self.issued = self.issued.max(other.issued);
        self.loaded = self.loaded.max(other.loaded);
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
    pub kind: Kind,
    scope: Scope,
}

impl Stamp {
    /// The position of its workgroup among those launched.
    pub(crate) fn workgroup(self) -> usize {
        (self.agent / WAVES) as usize
    }

    /// Its wave within that workgroup.
    pub(crate) fn wave(self) -> usize {
        (self.agent % WAVES) as usize
    }

    pub(super) fn exists(self) -> bool {
        self.number != 0
    }

    pub(super) fn is_by_wave_of(self, other: Self) -> bool {
        self.exists() && self.agent == other.agent
    }

    pub(super) fn is_by_workgroup_of(self, other: Self) -> bool {
        self.exists() && self.workgroup() == other.workgroup()
    }

    pub(crate) fn writes(self) -> bool {
        matches!(self.kind, Kind::Store | Kind::Atomic)
    }

    /// It goes past the caches that are not coherent.
    pub(crate) fn is_coherent(self) -> bool {
        self.scope == Scope::Device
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
    /// Unfinished loads, where a barrier alone does not order them.
    loads: VecDeque<(u32, Ticket)>,
    sharing: Sharing,
    /// For each wave of its workgroup, the stores that it knew of when it last invalidated its cache.
    refreshed: Vec<u32>,
    /// Unfinished write-backs, with the stores of each wave that they cover.
    write_backs: Vec<(Ticket, Vec<u32>)>,
    /// Releases that unfinished loads have read.
    arriving: Vec<(Ticket, Clock)>,
}

impl Visibility {
    pub(crate) fn new(workgroup: usize, wave: usize, waves: usize, sharing: Sharing) -> Self {
        Self {
            agent: workgroup as u32 * WAVES + wave as u32,
            issued: 0,
            knowledge: Knowledge {
                siblings: vec![Progress::default(); waves],
                ..Knowledge::default()
            },
            stores: VecDeque::new(),
            loads: VecDeque::new(),
            sharing,
            refreshed: Vec::new(),
            write_backs: Vec::new(),
            arriving: Vec::new(),
        }
    }

    fn wave(&self) -> usize {
        (self.agent % WAVES) as usize
    }

    pub(crate) fn sharing(&self) -> Sharing {
        self.sharing
    }

    /// Numbers a new access.
    pub(crate) fn stamp(&mut self, op: u32, kind: Kind, scope: Scope, ticket: Ticket) -> Stamp {
        self.issued += 1;
        match kind {
            Kind::Store | Kind::Atomic => self.stores.push_back((self.issued, ticket)),
            Kind::Load if self.sharing != Sharing::InOrder => {
                self.loads.push_back((self.issued, ticket));
            }
            Kind::Load | Kind::Fetch => {}
        }
        Stamp { agent: self.agent, number: self.issued, op, kind, scope }
    }

    /// Takes in whatever has finished.
    pub(crate) fn settle(&mut self, pending: &Pending) {
        for queue in [&mut self.stores, &mut self.loads] {
            while queue.pop_front_if(|(_, ticket)| pending.is_finished(*ticket)).is_some() {}
        }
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

    /// The last of its own accesses up to which every load, and every store, has finished.
    fn progress(&self) -> Progress {
        let [loaded, stored] = [&self.loads, &self.stores]
            .map(|queue| queue.front().map_or(self.issued, |(number, _)| number - 1));
        Progress { issued: self.issued, loaded, stored, written_back: 0 }
    }

    pub(crate) fn write_back(&mut self, ticket: Ticket) {
        let mut stored: Vec<_> = self.knowledge.siblings.iter().map(|wave| wave.stored).collect();
        stored[self.wave()] = self.issued;
        self.write_backs.push((ticket, stored));
    }

    pub(crate) fn invalidate(&mut self, scope: Scope) {
        if scope >= Scope::Workgroup {
            self.refreshed = self.knowledge.siblings.iter().map(|wave| wave.stored).collect();
        }
        if scope == Scope::Device {
            self.knowledge.acquired = self.knowledge.observed.clone();
        }
    }

    pub(crate) fn observe(&mut self, ticket: Ticket, released: Clock) {
        if released.0.is_some() {
            self.arriving.push((ticket, released));
        }
    }

    /// Adds what it knows to a barrier's.
    pub(crate) fn share(&self, barrier: &mut Knowledge) {
        barrier.join(&self.knowledge);
        let mut own = self.progress();
        if self.sharing == Sharing::InOrder {
            own.stored = own.issued;
        }
        barrier.siblings[self.wave()].join(own);
    }

    pub(crate) fn learn(&mut self, barrier: &Knowledge) {
        self.knowledge.join(barrier);
    }

    /// What an atomic or coherent store of this wave now releases.
    pub(crate) fn release(&self) -> Clock {
        let mut clock = self.knowledge.acquired.clone();
        for (agent, &progress) in (self.agent / WAVES * WAVES..).zip(&self.knowledge.siblings) {
            let own = Progress { written_back: progress.written_back, ..self.progress() };
            clock.raise(agent, if agent == self.agent { own } else { progress });
        }
        clock
    }

    /// What keeps `earlier` from being ordered before `later`, an access of this wave that `reads`
    /// or else writes.
    #[inline]
    pub(super) fn missing(&self, earlier: Stamp, later: Stamp, reads: bool) -> Option<Missing> {
        if !earlier.exists() || earlier.agent == later.agent {
            return None;
        }
        // Coherent accesses may serve as flags. But of two stores, either may be the one that stays.
        let both_store = earlier.kind == Kind::Store && later.kind == Kind::Store;
        let scope = earlier.scope.min(later.scope);
        if earlier.workgroup() != later.workgroup() {
            let is_flag = scope == Scope::Device && !both_store;
            return self.missing_between_workgroups(earlier, later, reads).filter(|_| !is_flag);
        }
        let is_flag = match (earlier.kind, later.kind) {
            (Kind::Atomic, Kind::Atomic) => true,
            (_, Kind::Load | Kind::Fetch) => later.is_coherent(),
            _ => scope == Scope::Device && !both_store,
        };
        (!is_flag && !self.follows_sibling(earlier, later, reads)).then_some(Missing::Barrier)
    }

    /// Whether `later` comes after `earlier`, an access by another wave of this workgroup.
    pub(super) fn follows_sibling(&self, earlier: Stamp, later: Stamp, reads: bool) -> bool {
        let reached = |progress: Progress| match earlier.kind {
            _ if self.sharing == Sharing::InOrder => progress.issued,
            Kind::Fetch => progress.issued,
            Kind::Load => progress.loaded,
            Kind::Store | Kind::Atomic => progress.stored,
        };
        let Knowledge { siblings, observed, acquired } = &self.knowledge;
        let may_be_stale = self.sharing == Sharing::SeveralCaches
            && reads
            && later.kind != Kind::Atomic
            && later.scope == Scope::Unit;
        let (by_barrier, by_atomic) = match may_be_stale {
            true => (self.refreshed.get(earlier.wave()).copied().unwrap_or(0), acquired),
            false => (reached(siblings[earlier.wave()]), observed),
        };
        by_barrier >= earlier.number || reached(by_atomic.of(earlier.agent)) >= earlier.number
    }

    fn missing_between_workgroups(
        &self,
        earlier: Stamp,
        later: Stamp,
        reads: bool,
    ) -> Option<Missing> {
        let reached = |clock: &Clock| match clock.of(earlier.agent) {
            progress if !earlier.writes() || earlier.is_coherent() && !reads => progress.issued,
            progress if earlier.is_coherent() => progress.stored,
            progress => progress.written_back,
        };
        let Knowledge { observed, acquired, .. } = &self.knowledge;
        let arriving =
            |(_, clock): &(Ticket, Clock)| clock.of(earlier.agent).issued >= earlier.number;
        if observed.of(earlier.agent).issued < earlier.number {
            Some(if self.arriving.iter().any(arriving) {
                Missing::Acquire
            } else {
                Missing::Synchronisation
            })
        } else if reached(observed) < earlier.number {
            Some(Missing::Release)
        } else {
            (reads && !later.is_coherent() && reached(acquired) < earlier.number)
                .then_some(Missing::Acquire)
        }
    }
}
