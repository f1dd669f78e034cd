//! One workgroup: its waves, their LDS and their barrier.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    FindingKind, SimError, Tracer, abi,
    alu::Results,
    checks::{
        global::{Knowledge, Sharing, Visibility},
        hazards::Window,
        lds::LdsHistory,
        pending::Pending,
    },
    launch::Run,
    matrix::Dense,
    memory::bytes::Bytes,
    registers::{POISON, SCALARS},
    stale::{StaleMemory, StaleRegisters},
    wave::{Pause, Step, Wave},
};

/// What a workgroup's waves share.
pub(crate) struct Shared {
    pub id: [u32; 3],
    pub lds: Bytes,
    pub stale: StaleMemory,
    /// Present when checks are on.
    pub lds_history: Option<LdsHistory>,
    /// What waves brought to the barriers of even and of odd number. A wave can be one barrier ahead.
    pub knowledge: [Knowledge; 2],
    pub latest_signal: u32,
    /// A store has changed global memory during this round.
    pub changed_memory: bool,
    /// The ops of the last read of global memory that raced with another of its waves' stores, and
    /// of that store. What was read counts as undefined.
    pub raced: Option<[u32; 2]>,
    pub reported: FxHashSet<(FindingKind, u32, Option<u32>)>,
    pub results: Vec<Results>,
    pub dense: Dense,
}

/// How a round of a workgroup's waves ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Round {
    Working,
    /// Its waves do nothing but wait for memory to change.
    Polling,
    /// The same, and they would go on for ever.
    Stuck,
    Finished,
}

pub(crate) struct Workgroup<'k> {
    run: &'k Run<'k>,
    shared: Shared,
    waves: Vec<Wave<'k>>,
}

impl<'k> Workgroup<'k> {
    /// The workgroup at `position` among those that the launch runs.
    pub(crate) fn new(run: &'k Run<'k>, position: usize) -> Self {
        let (kernel, launch, id) = (run.kernel, run.launch, run.workgroups[position]);
        let count = (launch.threads() as usize).div_ceil(kernel.lanes()).min(launch.most_waves);
        let poisoned = |bytes| Bytes::new(bytes, &POISON.to_le_bytes(), 0, launch.checks);
        let slots = SCALARS + kernel.vectors;
        let wave = |index| Wave {
            index,
            registers: abi::initial_registers(run, id, index),
            stale: StaleRegisters::new(if launch.left_out.is_some() { slots } else { 0 }),
            scratch: poisoned(launch.scratch_bytes() as usize * kernel.lanes()),
            pending: Pending::new(&kernel.queues, if launch.checks { slots } else { 0 }),
            visibility: Visibility::new(
                position,
                index,
                count,
                Sharing::of(&kernel.description.descriptor),
            ),
            barriers_signalled: 0,
            barriers_passed: 0,
            steps: 0,
            pause: Pause::Ready,
            pc: kernel.preloaded_entry.filter(|_| launch.preload).unwrap_or(0),
            last: 0,
            window: Window::default(),
            indexing: false,
            polls: FxHashMap::default(),
        };
        let lds_bytes = launch.lds_bytes() as usize;
        let shared = Shared {
            id,
            lds: if launch.blank_lds {
                Bytes::new(lds_bytes, &[0], 0, false)
            } else {
                poisoned(lds_bytes)
            },
            stale: StaleMemory::default(),
            lds_history: launch.checks.then(|| LdsHistory::new(lds_bytes, count)),
            knowledge: Default::default(),
            latest_signal: 0,
            changed_memory: false,
            raced: None,
            reported: FxHashSet::default(),
            results: Vec::new(),
            dense: Dense::default(),
        };
        Self { run, shared, waves: (0..count).map(wave).collect() }
    }

    fn step<'s>(&'s mut self, index: usize, tracer: Option<&'s mut dyn Tracer>) -> Step<'s, 'k> {
        let wave = &mut self.waves[index];
        Step { run: self.run, group: &mut self.shared, op: wave.last, wave, tracer }
    }

    /// Gives each wave a turn of up to `turn` instructions, starting with wave `first`.
    pub(crate) fn round(
        &mut self,
        turn: u64,
        first: usize,
        mut tracer: Option<&mut dyn Tracer>,
    ) -> Result<Round, SimError> {
        let (count, mut moved) = (self.waves.len(), false);
        self.shared.changed_memory = false;
        for index in (0..count).map(|i| (first + i) % count) {
            let pause = self.waves[index].pause;
            match pause {
                _ if self.run.is_stopped() && self.run.launch.left_out.is_some() => break,
                Pause::Ended => continue,
                Pause::AtBarrier if !self.pass_barrier(index) => continue,
                _ => {}
            }
            let before = self.waves[index].steps;
            let tracer = tracer.as_mut().map(|tracer| &mut **tracer as &mut dyn Tracer);
            self.step(index, tracer).execute(turn)?;
            self.run.count(self.waves[index].steps - before);
            moved |= !matches!(self.waves[index].pause, Pause::Polling | Pause::Stuck);
        }
        let [polling, stuck] = [Pause::Polling, Pause::Stuck]
            .map(|pause| self.waves.iter().any(|wave| wave.pause == pause));
        Ok(if self.run.is_stopped() || self.waves.iter().all(|wave| wave.pause == Pause::Ended) {
            Round::Finished
        } else if moved || self.shared.changed_memory {
            Round::Working
        } else if polling {
            Round::Polling
        } else if stuck {
            Round::Stuck
        } else {
            self.deadlock(
                Pause::AtBarrier,
                "the wave waits at a barrier that some wave will never signal",
            );
            Round::Finished
        })
    }

    /// Lets a wave through its barrier if every wave that has not ended has signalled it.
    fn pass_barrier(&mut self, index: usize) -> bool {
        let barrier = self.waves[index].barriers_passed + 1;
        let complete = self
            .waves
            .iter()
            .all(|wave| wave.pause == Pause::Ended || wave.barriers_signalled >= barrier);
        if complete {
            let wave = &mut self.waves[index];
            wave.barriers_passed = barrier;
            wave.visibility.learn(&self.shared.knowledge[barrier as usize % 2]);
        }
        complete
    }

    /// Ends the launch, blaming the first wave that is paused in this way.
    pub(crate) fn deadlock(&mut self, pause: Pause, cause: &str) {
        if let Some(index) = self.waves.iter().position(|wave| wave.pause == pause) {
            self.step(index, None).halt(FindingKind::Deadlock, &|| format!("deadlock: {cause}"));
        }
    }
}
