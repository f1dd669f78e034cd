//! From `--config` and flags to a spec.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde_json::{Map, Value};
use wavesmith::{
    DataType, Settings, Spec, Target,
    codegen::{Cost, Scheduler},
};

use crate::{files, output::note, rocroller::Solution};

/// Flags for the keys that every spec has.
#[derive(clap::Args)]
#[command(next_help_heading = "Kernel")]
pub(crate) struct SpecFlags {
    /// Read settings from a TOML spec file, a kernel.json or a rocRoller YAML file; flags override it
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The GPU: gfx942, MI300X, gfx942:sramecc+:xnack-, ... [default: gfx942]
    #[arg(long, value_name = "GPU")]
    arch: Option<Target>,
    /// The type of the inputs; `wavesmith targets` lists them. fp8 and bf8 are fnuz on gfx942, and
    /// OCP elsewhere [default: f16]
    #[arg(long = "type", value_name = "TYPE")]
    data_type: Option<DataType>,
    /// Waves in a workgroup, 1 to 8
    #[arg(long, value_name = "N")]
    waves: Option<u32>,
    /// The kernel's symbol
    #[arg(long)]
    name: Option<String>,
    /// sequential, round-robin, random, cooperative or priority [default: priority]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<Scheduler>,
    /// The scheduler's cost function [default: linear-weighted]
    #[arg(long, value_name = "NAME")]
    cost: Option<Cost>,
    /// Seeds the random scheduler and the test data [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// Sets `key` if its flag was given.
pub(crate) fn set(settings: &mut Settings, key: &str, flag: Option<impl Serialize>) -> Result<()> {
    Ok(flag.map_or(Ok(()), |value| settings.set(key, value))?)
}

impl SpecFlags {
    /// The defaults of `kernel`, overridden in turn by `--config`, by `rocroller`'s flags, by these
    /// flags and by those that `own` sets.
    pub(crate) fn settings(
        &self,
        kernel: &str,
        rocroller: &Solution,
        own: impl FnOnce(&mut Settings) -> Result<()>,
    ) -> Result<Settings> {
        let mut settings = Settings::new(kernel)?;
        let in_file = self.config.as_ref().map(|path| read(path, &mut settings)).transpose()?;
        let solution = in_file.unwrap_or_default().overridden_by(rocroller);
        let mut notes = Vec::new();
        if solution.is_empty() {
            set(&mut settings, "arch", self.arch)?;
        } else {
            notes = solution.apply(&mut settings, self.arch)?;
        }
        set(&mut settings, "type", self.data_type)?;
        set(&mut settings, "waves", self.waves)?;
        set(&mut settings, "name", self.name.as_ref())?;
        set(&mut settings, "scheduler", self.scheduler)?;
        set(&mut settings, "cost", self.cost)?;
        set(&mut settings, "seed", self.seed)?;
        own(&mut settings)?;
        if !solution.is_empty() {
            notes.extend(solution.check(&settings)?);
        }
        notes.into_iter().for_each(note);
        Ok(settings)
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }
}

fn is_yaml(path: &Path) -> bool {
    files::has_extension(path, &["yaml", "yml"])
}

/// What a file of settings holds.
enum Contents {
    /// Text that [`Settings::read`] takes.
    Ours(String),
    RocRoller(Solution),
}

impl Contents {
    /// A YAML file is ours if it has a `kernel` key.
    fn of(path: &Path) -> Result<Self> {
        let text = files::read_text(path, Settings::MAX_BYTES as u64 >> 20)?;
        if !is_yaml(path) && !text.starts_with("---") {
            return Ok(Self::Ours(text));
        }
        let parse = || {
            // Otherwise YAML 1.1 reads the `N` of `trans_B: N` as false.
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            let table: Map<String, Value> = serde_saphyr::from_str_with_options(&text, options)
                .map_err(|error| anyhow!("{error}"))?;
            if table.is_empty() || table.keys().any(|key| key.eq_ignore_ascii_case("kernel")) {
                return Ok(Self::Ours(Value::Object(table).to_string()));
            }
            let solution = Solution::from_table(&table).map_err(|error| {
                anyhow!("{error:#} (YAML without a `kernel` key is read as rocRoller's)")
            });
            solution.map(Self::RocRoller)
        };
        parse().with_context(|| path.display().to_string())
    }
}

/// Reads our own keys into `settings`, or gives rocRoller's.
fn read(path: &Path, settings: &mut Settings) -> Result<Solution> {
    match Contents::of(path)? {
        Contents::Ours(text) => {
            settings.read(&text).with_context(|| path.display().to_string())?;
            Ok(Solution::default())
        }
        Contents::RocRoller(solution) => Ok(solution),
    }
}

/// The file at `path` as text that [`Settings::read`] takes. rocRoller's keys are translated.
pub(crate) fn read_as_ours(path: &Path) -> Result<String> {
    match Contents::of(path)? {
        Contents::Ours(text) => Ok(text),
        Contents::RocRoller(solution) => {
            let mut settings = Settings::new("gemm")?;
            let notes = solution.apply(&mut settings, None)?;
            notes.into_iter().chain(solution.check(&settings)?).for_each(note);
            Ok(Settings::to_toml(&settings.spec()?)?)
        }
    }
}

/// The text of a file at `path` that `--config` turns back into `spec`.
pub(crate) fn file_text(path: &Path, spec: &Spec) -> Result<String> {
    let text = Settings::to_toml(spec)?;
    let value = || toml::from_str::<Value>(&text);
    Ok(match () {
        () if is_yaml(path) => serde_saphyr::to_string(&value()?)?,
        () if files::has_extension(path, &["json"]) => format!("{:#}\n", value()?),
        () => text,
    })
}
