//! A GEMM's `--config` file, which may be rocRoller's.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value};
use wavesmith::{Settings, Spec};

use crate::{files::has_extension, generating::read_spec_file, rocroller::Solution};

fn is_yaml(path: &Path) -> bool {
    has_extension(path, "yaml") || has_extension(path, "yml")
}

/// Reads our own keys into `settings`, or gives rocRoller's. A YAML file is ours if it has a
/// `kernel` key.
pub(super) fn read(path: &Path, settings: &mut Settings) -> Result<Solution> {
    let text = read_spec_file(path)?;
    let mut parse = || {
        if !is_yaml(path) && !text.starts_with("---") {
            return Ok(settings.read(&text).map(|()| Solution::default())?);
        }
        // Otherwise YAML 1.1 reads the `N` of `trans_B: N` as false.
        let options = serde_saphyr::options! { strict_booleans: true };
        let table: Map<String, Value> = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| anyhow!("{error}"))?;
        if table.is_empty() || table.contains_key("kernel") {
            return Ok(settings.set_all(table).map(|()| Solution::default())?);
        }
        Solution::from_table(&table)
    };
    parse().with_context(|| path.display().to_string())
}

/// The text of a file at `path` that [`read`] turns back into `spec`.
pub(super) fn write(path: &Path, spec: &Spec) -> Result<String> {
    let text = Settings::to_toml(spec)?;
    if is_yaml(path) {
        Ok(serde_saphyr::to_string(&toml::from_str::<Value>(&text)?)?)
    } else {
        Ok(text)
    }
}
