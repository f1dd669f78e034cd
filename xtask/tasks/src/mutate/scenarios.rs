//! Launches of one kernel that between them take as many of its paths as can be found.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Result, ensure};
use wavesmith::{
    gpu_arch::OpcodeFlags,
    isa::Program,
    wavesim::{Case, CaseArg, Finding, Launch, Order},
};

use super::paths::{self, Step, Waves};

/// How many times its size each buffer of a changed case has, so that a size can grow.
const ROOM: usize = 3;

/// A wave of a changed case that runs for longer than this has been given nonsense.
const STEP_LIMIT: u64 = 200_000;

/// The usual order of the workgroups.
pub(super) const INTERLEAVED: Order = Order::Seeded(1);

/// Some workgroups of a launch that has no finding.
pub(super) struct Scenario {
    case: Arc<Case>,
    ids: Vec<[u32; 3]>,
    /// A branch that is taken out, so that the code which it skips runs.
    forced: Option<usize>,
    /// What each of them executes.
    pub(super) workgroups: Vec<Waves>,
}

fn adjusted(launch: Launch) -> Launch {
    launch.preload(false).step_limit(STEP_LIMIT)
}

fn without(program: &Program, branch: Option<usize>) -> Program {
    let mut changed = program.clone();
    if let Some((index, idle)) = branch.zip(paths::idle(program)) {
        changed.instructions[index] = idle;
    }
    changed
}

impl Scenario {
    fn trace(
        case: &Arc<Case>,
        program: &Program,
        ids: Vec<[u32; 3]>,
        forced: Option<usize>,
    ) -> Result<Self> {
        let mut prepared = case.prepare_with(&without(program, forced))?;
        let (launch, memory) = prepared.launch();
        let launch = adjusted(launch).checks(false).matrix_arithmetic(false);
        let traced = ids.iter().map(|&id| paths::executed(&launch, memory, id));
        Ok(Self { case: case.clone(), workgroups: traced.collect::<Result<_>>()?, ids, forced })
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Vec<Step>> {
        self.workgroups.iter().flatten()
    }

    pub(super) fn executes(&self, index: usize) -> bool {
        self.paths().flatten().any(|step| step.index == index)
    }

    /// Each two instructions that some wave executes one after the other.
    fn edges(&self) -> impl Iterator<Item = [usize; 2]> {
        self.paths().flat_map(|path| path.array_windows().map(|[a, b]| [a.index, b.index]))
    }

    /// What the simulator finds with `program` in place of the kernel.
    pub(super) fn findings(&self, program: &Program, order: Order) -> Result<Vec<Finding>> {
        let mut prepared = self.case.prepare_with(&without(program, self.forced))?;
        let (launch, memory) = prepared.launch();
        let report = adjusted(launch).order(order).only(self.ids.clone()).run(memory)?;
        Ok(report.findings)
    }
}

/// Scenarios of one program, each of which takes some way through the code that the earlier ones do not.
pub(super) struct Coverage<'a> {
    program: &'a Program,
    pub(super) scenarios: Vec<Scenario>,
    edges: HashSet<[usize; 2]>,
}

impl<'a> Coverage<'a> {
    pub(super) fn new(program: &'a Program) -> Self {
        Self { program, scenarios: Vec::new(), edges: HashSet::new() }
    }

    /// Keeps a scenario that is new and has no finding. Returns false for a new one that has.
    fn offer(&mut self, scenario: Scenario) -> Result<bool> {
        if scenario.edges().all(|edge| self.edges.contains(&edge)) {
            return Ok(true);
        }
        let clean = scenario.findings(self.program, INTERLEAVED)?.is_empty();
        if clean {
            self.edges.extend(scenario.edges());
            self.scenarios.push(scenario);
        }
        Ok(clean)
    }

    /// The case's workgroups one by one, or all together if they may depend on each other.
    fn sets(&self, case: &Case) -> Vec<Vec<[u32; 3]>> {
        let [width, height, depth] = case.grid;
        let all = (0..width * height * depth)
            .map(|i| [i % width, i / width % height, i / width / height]);
        let cooperates =
            self.program.instructions.iter().any(|record| record.is(OpcodeFlags::ATOMIC));
        if cooperates { vec![all.collect()] } else { all.map(|id| vec![id]).collect() }
    }

    /// Adds a case that must have no finding.
    pub(super) fn add(&mut self, case: &Case) -> Result<()> {
        let shared = Arc::new(case.clone());
        for ids in self.sets(case) {
            let clean = self.offer(Scenario::trace(&shared, self.program, ids, None)?)?;
            ensure!(clean, "the simulator faults the kernel itself");
        }
        Ok(())
    }

    /// Forces a way into code with barriers that every scenario skips, as one that no size reaches.
    pub(super) fn add_skipped(&mut self) -> Result<()> {
        let (code, labels) = (&self.program.instructions, self.program.label_positions());
        for (index, branch) in code.iter().enumerate() {
            let target = branch.branch_target().and_then(|label| labels[label.index()]);
            let skipped = target.and_then(|target| code.get(index..target)).unwrap_or_default();
            let Some(offset) = skipped.iter().position(|record| record.is(OpcodeFlags::BARRIER))
            else {
                continue;
            };
            let runs = |at| self.scenarios.iter().find(|scenario| scenario.executes(at));
            if let (true, Some(base), None) =
                (branch.is(OpcodeFlags::CONDITIONAL), runs(index), runs(index + offset))
            {
                let forced =
                    Scenario::trace(&base.case, self.program, base.ids.clone(), Some(index));
                self.offer(forced?)?;
            }
        }
        Ok(())
    }

    /// Adds launches that differ from the case in one integer argument, as far as they have no finding.
    pub(super) fn add_other_sizes(&mut self, case: &Case) -> Result<()> {
        let (roomy, program) = (with_room(case), self.program);
        let ids = self.sets(case).into_iter().next().unwrap_or_default();
        let length = |scenario: &Scenario| scenario.paths().map(Vec::len).sum::<usize>();
        let usual = self.scenarios.first().map(length);
        for (position, arg) in case.args.iter().enumerate() {
            let &CaseArg::I32(size @ 16..=4096) = arg else { continue };
            let changed = |size| {
                let mut case = roomy.clone();
                case.args[position] = CaseArg::I32(size);
                Scenario::trace(&Arc::new(case), program, ids.clone(), None)
            };
            // Halving a stride changes no path, and halving the depth of a loop does.
            if Some(length(&changed(size / 32 * 16)?)) != usual {
                let step = (size as usize / 16).next_power_of_two().max(16);
                for size in (0..ROOM as i32 * size).step_by(step) {
                    self.offer(changed(size)?)?;
                }
            }
        }
        Ok(())
    }
}

/// The case with its data repeated, and without the text that is not needed again.
fn with_room(case: &Case) -> Case {
    let mut roomy = case.clone();
    roomy.source.clear();
    roomy.files.values_mut().for_each(|bytes| *bytes = bytes.repeat(ROOM));
    roomy
}
