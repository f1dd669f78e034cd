//! What verification found.

use std::fmt;

use serde::Serialize;
use wavesim::Finding;

/// Faults and findings that are described for each run. The rest are only counted.
const SHOWN: usize = 8;

/// The runs of one verification, up to the first that failed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use = "a wrong result is not an error; ask whether it `passed`"]
pub struct Verification {
    /// The problem, in words.
    pub problem: String,
    passed: bool,
    /// Each launch.
    pub runs: Vec<Run>,
}

impl Verification {
    pub(crate) fn new(problem: &dyn fmt::Display, runs: Vec<Run>) -> Self {
        Self { problem: problem.to_string(), passed: runs.iter().all(Run::passed), runs }
    }

    /// Whether every run was right and free of findings.
    pub fn passed(&self) -> bool {
        self.passed
    }
}

/// One launch, compared with the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// Its data and conditions, in words.
    pub description: String,
    /// Output elements that were compared.
    pub elements: u64,
    /// Elements that a graph leaves open, and so were not compared.
    pub undetermined: u64,
    /// The largest difference from the reference, once that is rounded to the output's type.
    pub largest_error: f64,
    /// The largest difference that would have been accepted.
    pub tolerance: f64,
    /// Wrong elements, and bytes that should have been left alone.
    pub faults: u64,
    /// The first few faults, in words.
    pub examples: Vec<String>,
    /// What the simulator's checks found.
    pub findings: Vec<Finding>,
}

impl Run {
    pub(crate) fn new(data: impl fmt::Display, conditions: &str) -> Self {
        let separator = if conditions.is_empty() { "" } else { ", " };
        Self {
            description: format!("{data}{separator}{conditions}"),
            elements: 0,
            undetermined: 0,
            largest_error: 0.0,
            tolerance: 0.0,
            faults: 0,
            examples: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub(crate) fn fault(&mut self, describe: impl FnOnce() -> String) {
        self.faults += 1;
        if self.examples.len() < SHOWN {
            self.examples.push(describe());
        }
    }

    /// Whether it was right and free of findings.
    pub fn passed(&self) -> bool {
        self.faults == 0 && self.findings.is_empty()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { description, elements, largest_error, tolerance, faults, .. } = self;
        write!(f, "{description}: ")?;
        match (self.passed(), *tolerance == 0.0) {
            (true, true) => write!(f, "{elements} elements exact")?,
            (true, false) => {
                write!(f, "largest error {largest_error:.1e}, tolerance up to {tolerance:.1e}")?
            }
            (false, _) => write!(
                f,
                "{faults} wrong among {elements} elements, findings: {}",
                self.findings.len()
            )?,
        }
        if self.undetermined > 0 {
            write!(f, ", {} undetermined", self.undetermined)?;
        }
        let findings = self.findings.iter().take(SHOWN).map(ToString::to_string);
        for text in findings.chain(self.examples.iter().cloned()) {
            text.lines().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", if self.passed { "passed" } else { "FAILED" }, self.problem)?;
        self.runs.iter().try_for_each(|run| write!(f, "\n{run}"))
    }
}
