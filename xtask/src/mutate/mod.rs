//! `cargo xtask mutate`: deletes or weakens each wait, nop and barrier in turn, and accounts for
//! every mutant.

mod argument;
mod mutants;
mod paths;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use mutants::{Mutant, Victim};
use paths::{Step, Waves};
use rayon::prelude::*;
use wavesmith::{
    gpu_arch::{Counter, OpcodeFlags},
    isa::Program,
    sched_observers::{self, Strictness},
    wavesim::{Case, FindingKind, Order},
};

use crate::conformance::Corpus;

/// Our own kernels, as arguments of `wavesmith`.
const GENERATED: &[&str] = &[
    "gemm --arch gfx908 --tile 64x64x32 --size 70x50x170 --beta 1",
    "gemm --arch gfx90a --type f64 --layout NT --size 70x50x90 --beta 1",
    "gemm --arch gfx942 --tile 128x128x32 --size 130x100x200 --beta 1",
    "gemm --arch gfx942 --tile 64x64x32 --split-k 3 --size 70x50x500",
    "gemm --arch gfx950 --tile 128x128x64 --layout NN --type bf16 --size 130x100x400",
    "gemm --arch gfx950 --type fp4 --mx --size 130x100x1280",
    "gemm --arch gfx1201 --tile 64x64x32 --size 70x50x170 --beta 1",
    "gemm --arch gfx1250 --tile 64x64x64 --split-k 2 --size 70x50x700",
];

/// Delete or weaken each wait, nop and barrier of some kernels, and see what notices
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder of cases from other compilers, to mutate as well
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Try only every Nth mutant
    #[arg(long, value_name = "N", default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Only kernels whose folder or command line contains this
    #[arg(long, value_name = "TEXT", default_value = "")]
    matching: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Both,
    Simulator,
    CheckOffPath,
    CheckOwnRule,
    CheckCautious,
    Harmless,
    HarmlessOnWalks,
    BeyondRules,
    Unreached,
    Disagreement,
    Unexplained,
}

impl Verdict {
    fn describe(self) -> &'static str {
        match self {
            Self::Both => "Caught by the simulator and by `check`",
            Self::Simulator => "Caught by the simulator: ordering of LDS or between workgroups",
            Self::CheckOffPath => "Caught by `check`, on a path that the case does not take",
            Self::CheckOwnRule => "Caught by `check`, under a rule that the simulator leaves to it",
            Self::CheckCautious => "Caught by `check --cautious`",
            Self::Harmless => "Harmless on the paths executed",
            Self::HarmlessOnWalks => "Not executed; harmless on seeded paths",
            Self::BeyondRules => {
                "Not caught: a nop, `s_wait_alu` or `s_wait_xcnt` that no rule needs"
            }
            Self::Unreached => "Not judged: orders LDS on a path that the case does not take",
            Self::Disagreement => "The simulator and `check` disagree",
            Self::Unexplained => "Neither caught nor shown harmless",
        }
    }
}

/// The faults that both tools must see alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    RegisterWait,
    WaitStates,
}

/// The shared faults that `check` finds, and whether it finds any other error.
fn checked(program: &Program, strictness: Strictness) -> (BTreeSet<Fault>, bool) {
    let (mut faults, mut others) = (BTreeSet::new(), false);
    for finding in sched_observers::check(program, strictness) {
        match finding.kind {
            sched_observers::FindingKind::MissingWait { counter, .. }
                if !counter.is_alu() && counter != Counter::X =>
            {
                faults.insert(Fault::RegisterWait);
            }
            sched_observers::FindingKind::MissingNops { rule, .. }
                if program.processor().hazards().any(|row| row.name == rule) =>
            {
                faults.insert(Fault::WaitStates);
            }
            _ => others |= finding.severity() == sched_observers::Severity::Error,
        }
    }
    (faults, others)
}

/// A case whose kernel passes, with what is known of it.
struct Subject {
    case: Case,
    program: Program,
    workgroups: Vec<([u32; 3], Waves)>,
    /// What `check --cautious` finds in it already.
    precautions: usize,
}

fn precautions(program: &Program) -> usize {
    let findings = sched_observers::check(program, Strictness::Cautious);
    findings.iter().filter(|finding| finding.severity() == sched_observers::Severity::Error).count()
}

impl Subject {
    fn load(folder: &Path) -> Result<Self> {
        let case = Case::load(folder)?;
        let program = case.program()?.expanded();
        let workgroups = paths::executed(&case, &program)?;
        let subject = Self { precautions: precautions(&program), case, program, workgroups };
        let clean = subject.simulated(&subject.program)?.is_empty()
            && checked(&subject.program, Strictness::Required) == Default::default();
        ensure!(clean, "the kernel has findings before any mutation");
        Ok(subject)
    }

    fn simulated(&self, program: &Program) -> Result<Vec<FindingKind>> {
        let mut prepared = self.case.prepare_with(program)?;
        let (mut launch, memory) = prepared.launch();
        if !program.instructions.iter().any(|instruction| instruction.is(OpcodeFlags::ATOMIC)) {
            launch = launch.only(self.workgroups.iter().map(|(id, _)| *id).collect());
        }
        let report = launch.preload(false).order(Order::Seeded(1)).run(memory)?;
        Ok(report.findings.iter().map(|finding| finding.kind).collect())
    }

    /// What `check` finds on the very paths that the waves take.
    fn checked_as_executed(&self, program: &Program) -> BTreeSet<Fault> {
        let indices = |path: &[Step]| Vec::from_iter(path.iter().map(|step| step.index));
        let waves = self.workgroups.iter().flat_map(|(_, waves)| waves);
        let distinct: BTreeMap<_, _> = waves.map(|path| (indices(path), path)).collect();
        distinct
            .values()
            .flat_map(|path| checked(&paths::unrolled(program, path), Strictness::Required).0)
            .collect()
    }

    fn judge(&self, mutant: &Mutant) -> Result<Verdict> {
        let program = mutant.apply(&self.program);
        let findings = self.simulated(&program)?;
        let shared = |kind: &FindingKind| match kind {
            FindingKind::PendingRegister => Some(Fault::RegisterWait),
            FindingKind::WaitStates => Some(Fault::WaitStates),
            _ => None,
        };
        let simulated: BTreeSet<_> = findings.iter().filter_map(shared).collect();
        let (found, own_rule) = checked(&program, Strictness::Required);
        // `check` judges what follows an error as if it were mended, so only the first need match.
        let agree = |found: &BTreeSet<Fault>| {
            found.is_subset(&simulated) && found.is_empty() == simulated.is_empty()
        };
        Ok(match (findings.is_empty(), simulated.is_empty(), found.is_empty()) {
            (_, false, true) => Verdict::Disagreement,
            _ if !agree(&found) && !agree(&self.checked_as_executed(&program)) => {
                Verdict::Disagreement
            }
            (_, false, _) => Verdict::Both,
            (false, ..) => Verdict::Simulator,
            (.., false) => Verdict::CheckOffPath,
            _ if own_rule => Verdict::CheckOwnRule,
            _ if precautions(&program) > self.precautions => Verdict::CheckCautious,
            _ => self.argue(mutant, &program),
        })
    }

    fn argue(&self, mutant: &Mutant, program: &Program) -> Verdict {
        let wait = self.program.instructions[mutant.index].wait_count();
        if mutant.victim == Victim::Nop
            || wait.iter().any(|(counter, _)| counter.is_alu() || counter == Counter::X)
        {
            return Verdict::BeyondRules;
        }
        let keeps_order = |waves: &Waves| argument::keeps_order(&self.program, program, waves);
        let mut executed = self.workgroups.iter().map(|(_, waves)| waves);
        if executed.clone().flatten().flatten().any(|step| step.index == mutant.index) {
            return if executed.all(keeps_order) {
                Verdict::Harmless
            } else {
                Verdict::Unexplained
            };
        }
        let walks = paths::walks(&self.program, mutant.index);
        let harmless =
            !walks.is_empty() && walks.into_iter().all(|walk| keeps_order(&vec![walk; 2]));
        if harmless { Verdict::HarmlessOnWalks } else { Verdict::Unreached }
    }
}

/// How many mutants of each victim got each verdict.
#[derive(Default)]
pub(crate) struct Tally {
    counts: BTreeMap<Verdict, [usize; 3]>,
    kernels: usize,
    /// The mutants that are neither caught nor shown harmless, one a line.
    survivors: String,
}

impl Tally {
    fn add(&mut self, name: &str, folder: &Path, every: usize) -> Result<()> {
        let subject = Subject::load(folder).with_context(|| name.to_owned())?;
        let mutants: Vec<_> = mutants::all(&subject.program)
            .into_iter()
            .skip(self.kernels % every)
            .step_by(every)
            .collect();
        let verdicts: Vec<_> =
            mutants.par_iter().map(|mutant| subject.judge(mutant)).collect::<Result<_>>()?;
        for (mutant, verdict) in mutants.iter().zip(verdicts) {
            self.counts.entry(verdict).or_default()[mutant.victim as usize] += 1;
            if verdict >= Verdict::BeyondRules {
                writeln!(
                    self.survivors,
                    "{}: {name}, {}",
                    verdict.describe(),
                    mutant.describe(&subject.program)
                )?;
            }
        }
        self.kernels += 1;
        Ok(())
    }

    fn total(&self) -> usize {
        self.counts.values().flatten().sum()
    }

    fn print(&self, title: &str) {
        println!("\n{title}: {} mutants of {} kernels\n", self.total(), self.kernels);
        println!("| Verdict | Waits | Nops | Barriers |\n|---|--:|--:|--:|");
        for (verdict, [waits, nops, barriers]) in &self.counts {
            println!("| {} | {waits} | {nops} | {barriers} |", verdict.describe());
        }
    }
}

/// The tallies of generated kernels and of the corpus.
fn mutate(corpus: &[PathBuf], every: usize, matching: &str) -> Result<[Tally; 2]> {
    let [mut generated, mut foreign] = [Tally::default(), Tally::default()];
    for line in GENERATED.iter().filter(|line| line.contains(matching)) {
        let folder = tempfile::tempdir()?;
        let path = folder.path().to_string_lossy();
        let (_, answer) = cli::run_for_json(
            ["wavesmith"].into_iter().chain(line.split(' ')).chain(["--save-case", &path]),
        );
        ensure!(answer["error"].is_null(), "{line}: {}", answer["error"]);
        generated.add(line, folder.path(), every)?;
    }
    for folder in corpus.iter().filter(|folder| folder.to_string_lossy().contains(matching)) {
        foreign.add(&folder.file_name().unwrap_or_default().to_string_lossy(), folder, every)?;
    }
    Ok([generated, foreign])
}

fn accounted_for(tallies: &[Tally; 2]) -> Result<String> {
    let count = |from: Verdict| -> usize {
        tallies
            .iter()
            .flat_map(|tally| tally.counts.range(from..))
            .flat_map(|(_, counts)| counts)
            .sum()
    };
    let survivors = [tallies[0].survivors.as_str(), &tallies[1].survivors].concat();
    ensure!(count(Verdict::Disagreement) == 0, "some mutants are not accounted for:\n{survivors}");
    let (all, beyond) = (count(Verdict::Both), count(Verdict::BeyondRules));
    Ok(format!(
        "{} mutants are caught or harmless, and the other {beyond} are not judged",
        all - beyond
    ))
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let corpus = arguments.corpus.as_deref().map(Corpus::open).transpose()?;
    let cases = corpus.map_or(Vec::new(), |corpus| corpus.cases);
    let tallies = mutate(&cases, arguments.every.get(), &arguments.matching)?;
    tallies[0].print("Generated");
    tallies[1].print("Corpus");
    let summary = accounted_for(&tallies)?;
    println!("\n{}{}{summary}", tallies[0].survivors, tallies[1].survivors);
    Ok(())
}

/// The slice that conformance runs.
pub(crate) fn check(corpus: &Corpus) -> Result<String> {
    accounted_for(&mutate(&corpus.cases, 23, "")?)
}
