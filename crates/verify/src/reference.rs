//! Running a kernel's code object against its CPU reference.

use gpu_arch::{OpcodeClass, OperandName, Target};
use isa::{DescriptorField, PackedLaunch, Program, Register};
use kernels::{Problem, Spec};
use wavesim::{Launch, Order, Soffset};

use crate::{Error, Run, Simulator, Subject, Verification, coverage::Coverage, staged::Staged};

/// The most multiply-adds in a problem that is simulated whole. That is a GEMM of 4096³.
const MAX_WORK: u64 = 1 << 36;

/// How to verify. Start from `VerifyOptions::default()`.
#[derive(Clone, Debug, Default)]
pub struct VerifyOptions {
    seed: u64,
    workgroups: Option<Vec<[u32; 3]>>,
}

impl VerifyOptions {
    /// Seeds the data and the order of workgroups.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Runs only these workgroups and checks only what they store. The inputs are still made whole.
    #[must_use]
    pub fn with_workgroups(self, workgroups: Vec<[u32; 3]>) -> Self {
        Self { workgroups: Some(workgroups), ..self }
    }
}

/// Refuses a problem that would take too long to simulate whole.
pub(crate) fn check_work(spec: &Spec, problem: &Problem) -> Result<(), Error> {
    let work = spec.work(problem);
    if work > MAX_WORK {
        return Err(Error::unsupported(format!(
            "the problem has {:.1e} multiply-adds, and the simulator takes at most 2^36; use a smaller one, since the kernel is the same at every size",
            work as f64
        )));
    }
    Ok(())
}

/// Whether some buffer access has a scalar offset, which the range checks of gfx9 may or may not count.
fn depends_on_soffset(program: &Program) -> bool {
    let accesses =
        program.instructions.iter().filter(|record| record.class() == Some(OpcodeClass::Buffer));
    let mut offsets = accesses.filter_map(|access| access.operand(OperandName::Offset));
    !program.processor().buffer_descriptor().soffset_is_checked
        && offsets.any(|offset| offset.int() != Some(0) && offset != Register::NULL.into())
}

/// A setting of everything in which hardware may vary when it runs a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) description: &'static str,
    soffset: Soffset,
    preload: bool,
    order: Order,
}

impl Conditions {
    /// The usual conditions, and conditions that differ from those in every way that hardware may.
    pub(crate) fn both(target: Target, seed: u64) -> [Self; 2] {
        let (description, soffset) = if target.processor().buffer_descriptor().soffset_is_checked {
            ("one workgroup at a time", Soffset::Checked)
        } else {
            ("one workgroup at a time, soffset unchecked", Soffset::Unchecked)
        };
        [
            Self {
                description: "",
                soffset: Soffset::Checked,
                preload: true,
                order: Order::Parallel,
            },
            Self { description, soffset, preload: false, order: Order::OneAtATime(seed) },
        ]
    }

    pub(crate) fn launch<'a>(
        &self,
        code: &'a wavesim::Kernel,
        packed: &'a PackedLaunch,
    ) -> Launch<'a> {
        let launch = Launch::new(code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        launch.soffset(self.soffset).preload(self.preload).order(self.order)
    }
}

impl Subject<'_> {
    /// Runs the code object on the simulator with every check on, and compares with the reference.
    ///
    /// Buffers have their exact length, and the output and all padding start as NaN. A GEMM must be
    /// exact on small integers, and within the rounding of its sums on random data. A kernel with a
    /// workspace must also repeat to the bit when its workgroups run one at a time. The code
    /// must pass `check` too.
    ///
    /// The first data run with odd, padded leading dimensions, and the second with dense ones and
    /// without preloaded arguments. On gfx9, code that uses a buffer's scalar offset runs the first
    /// data twice, because the manuals and hardware disagree on whether the range check counts that
    /// offset.
    pub fn verify(
        &self,
        problem: &Problem,
        options: &VerifyOptions,
    ) -> Result<Verification, Error> {
        self.verify_each(std::slice::from_ref(problem), options)
    }

    /// [`Self::verify`] on small problems that together reach every path of the kernel.
    pub fn verify_all_paths(&self, options: &VerifyOptions) -> Result<Verification, Error> {
        self.verify_each(&self.spec()?.covering_problems(), options)
    }

    fn verify_each(
        &self,
        problems: &[Problem],
        options: &VerifyOptions,
    ) -> Result<Verification, Error> {
        let code = self.decoded()?;
        let (mut runs, mut coverage) = (Vec::new(), Coverage::new(&code));
        for problem in problems {
            runs.extend(self.simulate(&code, problem, options, &mut coverage)?);
            if !runs.iter().all(Run::passed) {
                break;
            }
        }
        Ok(self.conclude(&problems[0], runs, &coverage))
    }

    pub(crate) fn conclude(
        &self,
        problem: &dyn std::fmt::Display,
        runs: Vec<Run>,
        coverage: &Coverage,
    ) -> Verification {
        let mut verification = Verification::new(problem, runs).checked(self.program);
        verification.unreached = coverage.unreached(self.program);
        verification
    }

    /// The runs of one problem, up to the first that fails.
    fn simulate(
        &self,
        code: &wavesim::Kernel,
        problem: &Problem,
        options: &VerifyOptions,
        coverage: &mut Coverage,
    ) -> Result<Vec<Run>, Error> {
        let (spec, whole) = (self.spec()?, options.workgroups.is_none());
        if whole {
            check_work(spec, problem)?;
        }
        let [usual, unusual] = Conditions::both(spec.target(), options.seed);
        let preloads =
            self.description.descriptor.enabled(DescriptorField::UserSgprKernargPreloadLength);
        let description = if preloads { "arguments not preloaded" } else { "" };
        let without_preload = Conditions { description, preload: false, ..usual };
        let cooperates =
            self.description.launch.as_ref().is_some_and(|rule| !rule.workspaces.is_empty());

        let [first, second] = problem.data();
        let mut runs = Vec::new();
        // Each data set runs again under the unusual conditions only if they could change its
        // result.
        for (data, problem, usual, repeated) in [
            (first, problem.clone().padded(), usual, depends_on_soffset(self.program)),
            (second, problem.clone(), without_preload, cooperates),
        ] {
            let trial = spec.trial(&problem, data, options.seed)?;
            let mut earlier = None;
            for conditions in [&usual, &unusual].into_iter().take(1 + usize::from(repeated)) {
                let mut simulator = Simulator::new();
                let staged = Staged::new(&mut simulator, self, &trial, whole)?;
                let mut run = Run::new(&problem, data, conditions.description);
                for packed in &staged.launches {
                    let mut launch = conditions.launch(code, packed);
                    if let Some(workgroups) = &options.workgroups {
                        launch = launch.only(workgroups.clone());
                    }
                    let report = launch.run(&mut simulator.memory)?;
                    coverage.add(&report);
                    run.findings.extend(report.findings);
                }
                let digest = staged.check_outputs(&simulator, &mut run)?;
                if earlier.replace(digest).is_some_and(|earlier| earlier != digest) && run.passed()
                {
                    run.fault(|| "the output differs from that of the run before".to_owned());
                }
                tracing::info!(run = run.description, passed = run.passed(), "simulated");
                runs.push(run);
                if !runs.iter().all(Run::passed) {
                    return Ok(runs);
                }
            }
        }
        Ok(runs)
    }
}
