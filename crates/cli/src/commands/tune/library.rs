//! A kernel library: the best kernel for each of many problems, each kernel stored once.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use wavesmith::{GemmProblem, GemmSpec, Kernel, kernels::Split, tuner::Candidate};

use crate::generating::kernel_files;

/// The version of `library.json`.
const VERSION: u32 = 1;

#[derive(Default)]
pub(super) struct Library {
    /// Each kernel's spec, which has its name.
    kernels: Vec<GemmSpec>,
    problems: Vec<Value>,
}

/// A symbol that tells the searched choices of `spec` apart.
fn name(spec: &GemmSpec) -> String {
    let part = |prefix: &str, value: Option<String>| value.map(|value| format!("_{prefix}{value}"));
    let parts = [
        part("", spec.tile.map(|tile| tile.to_string())),
        part("w", spec.waves.map(|waves| waves.to_string())),
        part("i", spec.instruction.map(|shape| shape.0[0].to_string())),
        part("s", spec.stages.map(|stages| stages.to_string())),
        part(
            "",
            (spec.split != Split::None).then(|| spec.split.to_string().replace(['-', ':'], "")),
        ),
    ];
    let base = spec.name.clone().unwrap_or_else(|| "gemm".to_owned());
    parts.into_iter().flatten().fold(base, |name, part| name + &part)
}

impl Library {
    /// Adds `best` as the kernel for `problem`, and gives the kernel's name.
    pub(super) fn add(&mut self, problem: &GemmProblem, best: &Candidate) -> String {
        let name = name(&best.spec);
        let spec = best.spec.clone().with_name(&name);
        if !self.kernels.contains(&spec) {
            self.kernels.push(spec);
        }
        let GemmProblem { m, n, k, batch, .. } = problem;
        let Candidate { microseconds, tflops, clock_mhz, .. } = best;
        self.problems.push(json!({
            "m": m, "n": n, "k": k, "batch": batch, "kernel": name,
            "microseconds": microseconds, "tflops": tflops, "clock_mhz": clock_mhz,
        }));
        name
    }

    pub(super) fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    /// What `library.json` holds.
    pub(super) fn index(&self, gpu: &str) -> Value {
        let kernels: Vec<_> = self.kernels.iter().map(|spec| &spec.name).collect();
        json!({ "version": VERSION, "gpu": gpu, "kernels": kernels, "problems": self.problems })
    }

    /// A folder for each kernel, and the index.
    pub(super) fn files(&self, gpu: &str, folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let mut files = Vec::new();
        for spec in &self.kernels {
            let kernel = Kernel::generate(spec.clone())?;
            files.extend(kernel_files(&kernel, &folder.join(&kernel.description().name)));
        }
        files.push((folder.join("library.json"), format!("{:#}\n", self.index(gpu)).into()));
        Ok(files)
    }
}
