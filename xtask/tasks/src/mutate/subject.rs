//! One kernel, and the verdict on each of its mutants.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use wavesmith::{
    gpu_arch::{Evidence, Grade, Rule},
    isa::Program,
    sched_observers::{Severity, Strictness, check_without_hints},
    wavesim::{Case, FindingKind, Order},
};

use super::{
    argument,
    mutants::{Mutant, Victim},
    paths::{self, Step, Waves},
    scenarios::{Coverage, INTERLEAVED, Scenario},
    tally::Verdict,
};

/// The faults that both tools must see alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    RegisterWait,
    WaitStates,
    /// Wait states that only a warning asks for, where there is no error.
    Warning,
}

fn gravest(mut faults: BTreeSet<Fault>) -> BTreeSet<Fault> {
    if faults.len() > 1 {
        faults.remove(&Fault::Warning);
    }
    faults
}

/// What `check` finds by default.
#[derive(Default)]
struct Checked {
    shared: BTreeSet<Fault>,
    lds_race: bool,
    /// An error under a rule that the simulator lacks.
    own_error: bool,
    /// The warnings that are not among `shared`.
    warnings: usize,
}

fn checked(program: &Program) -> Checked {
    let mut found = Checked::default();
    for finding in check_without_hints(program, Strictness::Required) {
        let Some(rule) = finding.rule else { continue };
        let is_row = || program.processor().hazards().any(|row| row.rule() == rule);
        match (rule, rule.grade()) {
            (Rule::PENDING_REGISTER, _) => found.shared.extend([Fault::RegisterWait]),
            (Rule::PENDING_LDS | Rule::LDS_OVERWRITTEN, _) => found.lds_race = true,
            (_, Grade::Error) if is_row() => found.shared.extend([Fault::WaitStates]),
            (_, Grade::Error) => found.own_error = true,
            _ if rule.evidence != Evidence::Precaution && is_row() => {
                found.shared.extend([Fault::Warning]);
            }
            _ => found.warnings += 1,
        }
    }
    Checked { shared: gravest(found.shared), ..found }
}

/// What `check` finds on the very paths that the waves take.
fn checked_as_executed(program: &Program, scenario: &Scenario) -> BTreeSet<Fault> {
    let indices = |path: &[Step]| Vec::from_iter(path.iter().map(|step| step.index));
    let distinct: BTreeMap<_, _> = scenario.paths().map(|path| (indices(path), path)).collect();
    gravest(
        distinct
            .values()
            .flat_map(|path| checked(&paths::unrolled(program, path)).shared)
            .collect(),
    )
}

/// The shared faults that the simulator finds, and whether it finds anything else.
fn simulated(
    program: &Program,
    scenario: &Scenario,
    order: Order,
) -> Result<(BTreeSet<Fault>, bool)> {
    let (mut faults, mut others) = (BTreeSet::new(), false);
    for finding in scenario.findings(program, order)? {
        match finding.kind {
            FindingKind::WaitStates if finding.grade == Grade::Warning => {
                faults.extend([Fault::Warning]);
            }
            FindingKind::PendingRegister => faults.extend([Fault::RegisterWait]),
            FindingKind::WaitStates => faults.extend([Fault::WaitStates]),
            _ => others = true,
        }
    }
    Ok((gravest(faults), others))
}

/// `check` judges what follows an error as if it were mended, so only the first need match.
fn agree(checked: &BTreeSet<Fault>, simulated: &BTreeSet<Fault>) -> bool {
    checked.is_subset(simulated) && checked.is_empty() == simulated.is_empty()
}

/// The verdict where the two seem to differ. The workgroup that ends a split sum depends on their
/// order, so the path on which `check` has `found` a fault may need another.
fn settle(program: &Program, scenario: &Scenario, found: &BTreeSet<Fault>) -> Result<Verdict> {
    for seed in (0..16).filter(|_| !found.is_empty() && scenario.workgroups.len() > 1) {
        if agree(found, &simulated(program, scenario, Order::OneAtATime(seed))?.0) {
            return Ok(Verdict::Both);
        }
    }
    Ok(Verdict::Disagreement)
}

fn precautions(program: &Program) -> usize {
    let findings = check_without_hints(program, Strictness::Cautious);
    findings.iter().filter(|finding| finding.severity() == Severity::Error).count()
}

/// A kernel that passes, with what is known of it.
pub(super) struct Subject {
    pub(super) program: Program,
    scenarios: Vec<Scenario>,
    /// What `check --cautious` finds in it already.
    precautions: usize,
    /// The warnings that it has already.
    warnings: usize,
}

impl Subject {
    /// From launches of one kernel. If there is only one, others are made from it.
    pub(super) fn new(cases: &[Case]) -> Result<Self> {
        let program = cases[0].program()?.expanded();
        let Checked { shared, lds_race, own_error, warnings } = checked(&program);
        ensure!(shared.is_empty() && !lds_race && !own_error, "`check` faults the kernel itself");
        let mut coverage = Coverage::new(&program);
        for case in cases {
            ensure!(case.source == cases[0].source, "the kernel changes with its problem");
            coverage.add(case)?;
        }
        if let [only] = cases {
            coverage.add_other_sizes(only)?;
        }
        coverage.add_skipped()?;
        let scenarios = coverage.scenarios;
        Ok(Self { precautions: precautions(&program), warnings, program, scenarios })
    }

    pub(super) fn judge(&self, mutant: &Mutant) -> Result<Verdict> {
        let program = mutant.apply(&self.program);
        let Checked { shared: found, lds_race, own_error, warnings } = checked(&program);
        let reaching = || self.scenarios.iter().filter(|scenario| scenario.executes(mutant.index));
        let mut out_of_order = false;
        for scenario in reaching() {
            let (simulated, others) = simulated(&program, scenario, INTERLEAVED)?;
            if !agree(&found, &simulated) {
                let on_paths = checked_as_executed(&program, scenario);
                if found.is_empty() || !agree(&on_paths, &simulated) {
                    return settle(&program, scenario, &found);
                }
            }
            if !simulated.is_empty() {
                return Ok(if simulated.contains(&Fault::Warning) {
                    Verdict::BothWarn
                } else {
                    Verdict::Both
                });
            }
            out_of_order |= others;
            if found.is_empty() && (out_of_order || own_error) {
                break;
            }
        }
        Ok(if out_of_order && lds_race {
            Verdict::BothLds
        } else if out_of_order {
            Verdict::Simulator
        } else if !found.is_empty() {
            Verdict::CheckOffPath
        } else if own_error {
            Verdict::CheckOwnRule
        } else if lds_race {
            Verdict::CheckLds
        } else if warnings > self.warnings {
            Verdict::CheckWarns
        } else if precautions(&program) > self.precautions {
            Verdict::CheckCautious
        } else {
            let executed = reaching().flat_map(|scenario| &scenario.workgroups);
            self.argue(mutant, &program, &executed.collect::<Vec<_>>())
        })
    }

    fn argue(&self, mutant: &Mutant, program: &Program, executed: &[&Waves]) -> Verdict {
        let harmless = |waves: &Waves| match mutant.victim {
            Victim::Nop => argument::separates_nothing(&self.program, mutant.index, waves),
            Victim::Wait | Victim::Barrier => argument::keeps_order(&self.program, program, waves),
        };
        if !executed.is_empty() {
            let holds = executed.iter().all(|waves| harmless(waves));
            return if holds { Verdict::Harmless } else { Verdict::Unexplained };
        }
        let walks = paths::walks(&self.program, mutant.index);
        let holds = !walks.is_empty() && walks.into_iter().all(|walk| harmless(&vec![walk; 2]));
        if holds { Verdict::HarmlessOnWalks } else { Verdict::Unexplained }
    }
}
