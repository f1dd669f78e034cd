//! `docs/targets.md`, written from what the generator accepts.

use std::{fs, path::PathBuf};

use anyhow::Result;
use wavesmith::{Capabilities, Processor, gpu_arch::Product};

use crate::tools;

const INTRODUCTION: &str = "\
# Targets

<!-- Written by `cargo xtask targets-page`. -->

`--arch` takes a processor or a product, in any letter case. A processor that has the settings also
takes `:sramecc+`, `:sramecc-`, `:xnack+` and `:xnack-`. `wavesmith targets` prints this table.

Every GEMM type works in the layouts NN, NT, TN and TT, with strided batches, per-tensor scales,
split-K, Stream-K and fused epilogues. `fp8` and `bf8` are the fnuz formats on gfx942, and the OCP
formats elsewhere.
";

fn path() -> PathBuf {
    tools::workspace().join("docs/targets.md")
}

fn page() -> String {
    let rows = Processor::ALL.iter().map(|&processor| {
        let products: Vec<_> = Product::of(processor).map(|product| product.name).collect();
        let mut cells =
            vec![("Processor", processor.to_string()), ("Products", products.join(", "))];
        cells.extend(Capabilities::of(processor).rows());
        cells.into_iter().unzip()
    });
    let rows: Vec<(Vec<_>, Vec<_>)> = rows.collect();
    let labels = &rows[0].0;
    let body: String =
        rows.iter().map(|(_, cells)| format!("| {} |\n", cells.join(" | "))).collect();
    format!("{INTRODUCTION}\n| {} |\n|{}\n{body}", labels.join(" | "), "---|".repeat(labels.len()))
}

pub(crate) fn write() -> Result<()> {
    Ok(fs::write(path(), page())?)
}

#[test]
fn the_page_is_up_to_date() {
    let stored = fs::read_to_string(path()).unwrap().replace("\r\n", "\n");
    assert_eq!(stored, page(), "run `cargo xtask targets-page`");
}
