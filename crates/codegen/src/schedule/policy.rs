//! The five ways of picking among candidates.

use super::source::NodeId;
use crate::Scheduler;

/// What a policy may ask the engine about a candidate.
pub(super) trait Judge {
    /// The stream that it heads.
    fn stream(&self, node: NodeId) -> u32;

    /// What its kind costs.
    fn base_cost(&self, node: NodeId) -> u64;

    /// A cost that it cannot be below, from what is known without asking the observers.
    fn floor(&self, node: NodeId) -> u64;

    /// Its cost according to the observers, unless it has no registers.
    fn cost(&mut self, node: NodeId) -> Option<u64>;

    /// Whether there are registers for it to go now.
    fn affordable(&self, node: NodeId) -> bool;
}

pub(super) struct Policy {
    scheduler: Scheduler,
    random: fastrand::Rng,
    /// The stream of the last pick.
    current: Option<u32>,
    /// Candidates with their floor and tie-breaker; kept to save allocating.
    ranked: Vec<(u64, u64, NodeId)>,
}

impl Policy {
    pub(super) fn new(scheduler: Scheduler, seed: u64) -> Self {
        Self {
            scheduler,
            random: fastrand::Rng::with_seed(seed),
            current: None,
            ranked: Vec::new(),
        }
    }

    /// Whether it always takes the oldest node.
    pub(super) fn is_sequential(&self) -> bool {
        self.scheduler == Scheduler::Sequential
    }

    /// One of `candidates`, unless none can go.
    pub(super) fn pick(&mut self, candidates: &[NodeId], judge: &mut impl Judge) -> Option<NodeId> {
        let current = self.current.or_else(|| Some(judge.stream(*candidates.iter().min()?)))?;
        // Orders the streams from `first` round to the one before it, and a stream's nodes by age.
        let turn = |stream: u32, first: u32, node: NodeId| {
            u64::from(stream.wrapping_sub(first)) << 32 | u64::from(node)
        };
        let affordable = candidates.iter().copied().filter(|&node| judge.affordable(node));
        let picked = match self.scheduler {
            Scheduler::Sequential => affordable.min(),
            Scheduler::RoundRobin => {
                let next = current + u32::from(self.current.is_some());
                affordable.min_by_key(|&node| turn(judge.stream(node), next, node))
            }
            Scheduler::Random => affordable.min_by_key(|_| self.random.u64(..)),
            Scheduler::Cooperative => {
                let own = affordable.filter(|&node| judge.stream(node) == current).min();
                // Its kind is the price of staying; anything on top is a reason to look around.
                own.filter(|&node| judge.cost(node) == Some(judge.base_cost(node)))
                    .or_else(|| self.cheapest(candidates, judge, |s, node| turn(s, current, node)))
            }
            Scheduler::Priority => self.cheapest(candidates, judge, |_, node| node.into()),
        }?;
        self.current = Some(judge.stream(picked));
        Some(picked)
    }

    /// Asks the observers about candidates from the lowest floor up, until none left can win.
    fn cheapest(
        &mut self,
        candidates: &[NodeId],
        judge: &mut impl Judge,
        tie_breaker: impl Fn(u32, NodeId) -> u64,
    ) -> Option<NodeId> {
        let rank =
            |&node: &NodeId| (judge.floor(node), tie_breaker(judge.stream(node), node), node);
        self.ranked.clear();
        self.ranked.extend(candidates.iter().map(rank));
        let mut best = None;
        while let Some(index) = (0..self.ranked.len()).min_by_key(|&index| self.ranked[index]) {
            let lowest @ (_, tie, node) = self.ranked.swap_remove(index);
            if best.is_some_and(|best| best < lowest) {
                break;
            }
            if let Some(cost) = judge.affordable(node).then(|| judge.cost(node)).flatten() {
                best = Some(best.map_or((cost, tie, node), |best| (cost, tie, node).min(best)));
            }
        }
        best.map(|(_, _, node)| node)
    }
}
