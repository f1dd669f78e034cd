//! Generates and times candidates, and keeps the fastest.

use kernels::{Problem, Spec};
use rayon::prelude::*;
use wavesim::timing::{LaunchTime, Sample};

use crate::{Candidate, Error, Ranking, Tuner, launch::Simulated};

/// Kernels in a ranking.
const LISTED: usize = 5;

/// The program of `spec`. A product's refusal is quick, as it suggests nothing.
pub(crate) fn try_generate(spec: &Spec) -> Result<isa::Program, kernels::Error> {
    match spec {
        Spec::Gemm(gemm) => gemm.try_generate(),
        Spec::Moe(moe) => moe.try_generate(),
        other => other.generate(),
    }
}

struct Trial {
    spec: Spec,
    sample: Sample,
    time: LaunchTime,
}

/// The candidates that have been timed on one problem.
pub(crate) struct Trials<'a> {
    tuner: &'a Tuner,
    problem: &'a Problem,
    /// Fastest first.
    best: Vec<Trial>,
    timed: usize,
    /// Why the problem ruled out a kernel that could be generated.
    refusal: Option<Error>,
}

impl<'a> Trials<'a> {
    pub(crate) fn new(tuner: &'a Tuner, problem: &'a Problem) -> Self {
        Self { tuner, problem, best: Vec::new(), timed: 0, refusal: None }
    }

    /// `None` if the generator refuses `spec`.
    fn run(&self, spec: Spec) -> Result<Option<Trial>, Error> {
        let program = match try_generate(&spec) {
            Err(fault @ kernels::Error::Internal(_)) => return Err(fault.into()),
            Err(_) => return Ok(None),
            Ok(program) => program,
        };
        let samples = Simulated::new(&program, &spec)?.samples(self.problem)?;
        Ok(Some(Trial { time: samples.time(&self.tuner.gpu), spec, sample: samples.last }))
    }

    /// The microseconds of each of `specs` that can be generated and launched. It uses every core.
    pub(crate) fn time(&mut self, specs: Vec<Spec>) -> Result<Vec<Option<f64>>, Error> {
        let trials: Vec<_> =
            specs.into_par_iter().with_max_len(1).map(|spec| self.run(spec)).collect();
        let mut times = Vec::new();
        for trial in trials {
            let trial = match trial {
                Err(error) if error.is_refusal() => {
                    self.refusal.get_or_insert(error);
                    None
                }
                trial => trial?,
            };
            times.push(trial.as_ref().map(|trial| trial.time.microseconds));
            self.best.extend(trial);
        }
        self.timed += times.iter().flatten().count();
        self.best.sort_by(|a, b| a.time.microseconds.total_cmp(&b.time.microseconds));
        self.best.truncate(LISTED);
        Ok(times)
    }

    /// The fastest so far.
    pub(crate) fn leader(&self) -> Option<&Spec> {
        self.best.first().map(|trial| &trial.spec)
    }

    /// The result of the search for `asked`.
    pub(crate) fn ranking(self, asked: &Spec, considered: usize) -> Result<Ranking<Spec>, Error> {
        if self.best.is_empty() {
            // The generator says best why the spec cannot be built, and what could be.
            let nothing =
                || kernels::Error::unsupported("no tile suits these choices; pin fewer of them");
            let refused = || asked.generate().err().unwrap_or_else(nothing).into();
            return Err(self.refusal.unwrap_or_else(refused));
        }
        let flops = 2.0 * asked.work(self.problem) as f64;
        let candidate = |Trial { spec, sample, time }: Trial| Candidate {
            spec,
            microseconds: time.microseconds,
            tflops: flops / time.microseconds / 1e6,
            clock_mhz: time.clock_mhz.round() as u32,
            mfma_busy: sample.mfma_busy(),
            workgroups: time.rounds.workgroups,
            limit: time.limit,
        };
        let candidates = self.best.into_par_iter().map(candidate).collect();
        Ok(Ranking { candidates, considered, timed: self.timed })
    }
}
