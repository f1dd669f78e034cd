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
    /// The candidates by their floors; kept to save allocating.
    ranked: Vec<Rank>,
}

/// Orders nodes by cost, then by their stream's turn, and then by age, with one comparison.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(u128);

impl Rank {
    fn new(cost: u64, turn: u32, node: NodeId) -> Self {
        Self(u128::from(cost) << 64 | u128::from(turn) << 32 | u128::from(node))
    }

    fn with_cost(self, cost: u64) -> Self {
        Self(u128::from(cost) << 64 | u128::from(self.0 as u64))
    }

    fn node(self) -> NodeId {
        self.0 as NodeId
    }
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
        let affordable = candidates.iter().copied().filter(|&node| judge.affordable(node));
        let picked = match self.scheduler {
            Scheduler::Sequential => affordable.min(),
            Scheduler::RoundRobin => {
                let next = current + u32::from(self.current.is_some());
                affordable.min_by_key(|&node| (judge.stream(node).wrapping_sub(next), node))
            }
            Scheduler::Random => affordable.min_by_key(|_| self.random.u64(..)),
            Scheduler::Cooperative => {
                let own = affordable.filter(|&node| judge.stream(node) == current).min();
                // Its kind is the price of staying; anything on top is a reason to look around.
                own.filter(|&node| judge.cost(node) == Some(judge.base_cost(node))).or_else(|| {
                    self.cheapest(candidates, judge, |stream| stream.wrapping_sub(current))
                })
            }
            Scheduler::Priority => self.cheapest(candidates, judge, |_| 0),
        }?;
        self.current = Some(judge.stream(picked));
        Some(picked)
    }

    /// Asks the observers about candidates from the lowest floor up, until none left can win.
    /// `turn` orders the streams, to break ties.
    fn cheapest(
        &mut self,
        candidates: &[NodeId],
        judge: &mut impl Judge,
        turn: impl Fn(u32) -> u32,
    ) -> Option<NodeId> {
        let rank = |&node: &NodeId| Rank::new(judge.floor(node), turn(judge.stream(node)), node);
        self.ranked.clear();
        self.ranked.extend(candidates.iter().map(rank));
        let mut best = None;
        while let Some(&lowest) = self.ranked.iter().min()
            && best.is_none_or(|best| best >= lowest)
        {
            let node = lowest.node();
            if let Some(cost) = judge.affordable(node).then(|| judge.cost(node)).flatten() {
                let found = lowest.with_cost(cost);
                best = Some(best.map_or(found, |best| found.min(best)));
                if found == lowest {
                    break;
                }
            }
            self.ranked.retain(|&rank| rank != lowest);
        }
        best.map(Rank::node)
    }
}
