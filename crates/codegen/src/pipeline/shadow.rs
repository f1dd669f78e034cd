//! Places vector arithmetic in the shadow of the matrix instructions.
//!
//! Each floating task gets a window. It opens after the anchors that the task depends on, and closes
//! at the first that depends on the task. A window never closes before one of a task that it depends
//! on, so the order of closing is also an order in which the tasks can be done.
//!
//! Outside a pipelined loop, each task stays where it was written, and a fragment is packed just
//! before its first use. Within one, the work is spread evenly: each matrix instruction is given the
//! least share that lets all that remains finish in time, most urgent first. Say that 40 cycles are
//! due within 4 instructions and 80 more within 16. The first four then hide 10 each, not the mean
//! of 7.5, and the other twelve under 7. No instruction is given more than its shadow, unless the share is.

use petgraph::{Direction, graph::NodeIndex};

use super::{
    Placed,
    tasks::{Role, Task, Tasks},
};
use crate::tile::{Action, Step};

/// Matrix instructions over which the uses of a transient result may spread.
const TRANSIENT_SLACK: u32 = 3;
/// A branch waits until its deadline is this near, which keeps it apart from the loop's own.
const BRANCH_LEAD: u32 = 6;

/// The time of every task, and their order within it.
pub(super) struct Placement<'t> {
    tasks: &'t Tasks,
    order: Vec<NodeIndex>,
    /// By task, once it is in the order.
    times: Vec<Option<u32>>,
}

/// A floating task that is yet to be placed.
#[derive(Clone, Copy)]
struct Pending {
    task: NodeIndex,
    cycles: u32,
    deadline: u32,
}

impl<'t> Placement<'t> {
    pub(super) fn new(tasks: &'t Tasks, spreads: bool) -> Self {
        let (graph, deadlines) = (&tasks.graph, deadlines(tasks, spreads));
        let floating = graph.node_indices().filter(|&task| !is_anchor(&graph[task]));
        let mut waiting: Vec<_> = floating
            .map(|task| Pending {
                task,
                cycles: graph[task].cycles,
                deadline: deadlines[task.index()],
            })
            .collect();
        waiting.sort_by_key(|each| each.deadline);
        let mut pending = &mut waiting[..];
        let mut placement =
            Self { tasks, order: Vec::new(), times: vec![None; graph.node_count()] };
        let mut credit = 0;
        for now in 0..=tasks.anchors.len() as u32 {
            let is_shadowed =
                spreads && now > 0 && graph[tasks.anchors[now as usize - 1]].role == Role::Matrix;
            let mut room = i64::MAX;
            if is_shadowed {
                let share = least_share(pending, now);
                credit = credit.min(0) + i64::from(share);
                if share <= tasks.shadow {
                    room = tasks.shadow.into();
                }
            }
            let due = pending.partition_point(|each| each.deadline <= now);
            for &Pending { task, cycles, .. } in &pending[..due] {
                (credit, room) = (credit - i64::from(cycles), room - i64::from(cycles));
                placement.push(task, now);
            }
            pending = &mut pending[due..];
            if is_shadowed {
                // A branch ends the shadow, so that only another wave's work comes while it is taken.
                let (mut branch, mut gone) = (None, 0);
                for at in 0..pending.len() {
                    let Pending { task, cycles, deadline } = pending[at];
                    let fits = i64::from(cycles) <= room || cycles > tasks.shadow;
                    if credit <= 0 && cycles > 0 || !fits {
                        continue;
                    }
                    let is_due = graph[task].role != Role::Branching
                        || graph.neighbors_directed(task, Direction::Incoming).next().is_some()
                        || deadline <= now + BRANCH_LEAD;
                    if is_due && placement.is_ready(task, now) {
                        (credit, room) = (credit - i64::from(cycles), room - i64::from(cycles));
                        match graph[task].role {
                            Role::Branching if branch.is_none() => branch = Some(task),
                            _ => placement.push(task, now),
                        }
                        pending.copy_within(gone..at, gone + 1);
                        gone += 1;
                    }
                }
                pending = &mut pending[gone..];
                branch.into_iter().for_each(|task| placement.push(task, now));
            }
            tasks
                .anchors
                .get(now as usize)
                .into_iter()
                .for_each(|&anchor| placement.push(anchor, now));
        }
        placement
    }

    fn push(&mut self, task: NodeIndex, now: u32) {
        self.order.push(task);
        self.times[task.index()] = Some(now);
    }

    /// Whether `task` could go `now` without waiting for anything.
    fn is_ready(&self, task: NodeIndex, now: u32) -> bool {
        let graph = &self.tasks.graph;
        let is_over = |earlier: NodeIndex| {
            self.times[earlier.index()].is_some_and(|time| time + graph[earlier].latency <= now)
        };
        graph[task].earliest <= now
            && graph.neighbors_directed(task, Direction::Incoming).all(is_over)
    }

    /// Each task in order, with the slot of the next matrix instruction from it on.
    fn slots(&self) -> impl Iterator<Item = (i64, &Task)> {
        self.order.iter().map(|&task| &self.tasks.graph[task]).scan(0, |next, task| {
            Some((std::mem::replace(next, *next + i64::from(task.role == Role::Matrix)), task))
        })
    }

    /// The slots of the tasks that branch.
    pub(super) fn branch_slots(&self) -> Vec<i64> {
        self.slots()
            .filter(|(_, task)| task.role == Role::Branching)
            .map(|(slot, _)| slot)
            .collect()
    }

    /// The slot of the last task that reads LDS.
    pub(super) fn last_read_slot(&self) -> Option<i64> {
        self.slots().filter(|(_, task)| task.role == Role::Reading).map(|(slot, _)| slot).last()
    }

    /// The schedule, in which the `placed` steps come right before their matrix instructions. If it
    /// `reads_first`, one read goes right after the instruction before instead.
    pub(super) fn merged_with(&self, mut placed: &[Placed], reads_first: bool) -> Vec<Step> {
        let mut schedule = Vec::with_capacity(self.order.len() + placed.len());
        for (slot, task) in self.slots() {
            if task.role == Role::Matrix {
                let due = placed.iter().take_while(|placed| placed.slot <= slot).count();
                schedule.extend(placed[..due].iter().map(|placed| placed.step));
                placed = &placed[due..];
            }
            schedule.push(Step { action: task.action, ahead: 0 });
            let is_read = |next: &&Placed| {
                next.slot == slot + 1
                    && matches!(next.step.action, Action::Part { .. } | Action::ReadKept { .. })
            };
            if reads_first
                && task.role == Role::Matrix
                && let Some(next) = placed.first().filter(is_read)
            {
                schedule.push(next.step);
                placed = &placed[1..];
            }
        }
        schedule
    }
}

/// The fewest cycles for each matrix instruction from `now` on that let all of `pending` finish in time.
fn least_share(pending: &[Pending], now: u32) -> u32 {
    let (mut share, mut total) = (0, 0);
    for &Pending { cycles, deadline, .. } in pending {
        let slots = deadline + 1 - now;
        total += cycles;
        if u64::from(total) > u64::from(share) * u64::from(slots) {
            share = total.div_ceil(slots);
        }
    }
    share
}

fn is_anchor(task: &Task) -> bool {
    matches!(task.role, Role::Matrix | Role::Unsplit)
}

/// By task, the time at which its window closes.
fn deadlines(tasks: &Tasks, spreads: bool) -> Vec<u32> {
    let (graph, end) = (&tasks.graph, tasks.anchors.len() as u32);
    // What must come after a task cannot open before this.
    let mut opens = vec![0; graph.node_count()];
    let mut deadlines = vec![end; graph.node_count()];
    for id in graph.node_indices() {
        let (task, inputs) = (&graph[id], graph.neighbors_directed(id, Direction::Incoming));
        if is_anchor(task) {
            (opens[id.index()], deadlines[id.index()]) = (task.earliest + 1, task.earliest);
            continue;
        }
        let own = inputs.clone().map(|input| opens[input.index()]).fold(task.earliest, u32::max);
        // A transient result is to be used as soon as it is there.
        let transient = inputs.filter(|&input| graph[input].is_transient);
        let used_by = transient
            .map(|input| deadlines[input.index()] + graph[input].latency + TRANSIENT_SLACK)
            .max();
        let stays = (!spreads && task.role != Role::Packing).then_some(task.written_at);
        let wanted = used_by.into_iter().chain(stays).fold(end, u32::min);
        (opens[id.index()], deadlines[id.index()]) = (own, wanted.max(own).min(task.latest));
    }
    for id in graph.node_indices().rev().filter(|&id| !is_anchor(&graph[id])) {
        let users = graph.neighbors(id).map(|user| deadlines[user.index()]);
        let needed = users.min().unwrap_or(u32::MAX);
        // What takes long to arrive starts that much earlier, so that other work fills the wait.
        let in_time = needed.saturating_sub(graph[id].latency).max(opens[id.index()]).min(needed);
        deadlines[id.index()] = deadlines[id.index()].min(if spreads { in_time } else { needed });
    }
    deadlines
}
