//! `wavesmith targets`.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;
use wavesmith::{Capabilities, Processor, Target, gpu_arch::Product};

use crate::output::{Outcome, heading};

/// List the supported GPUs and what each can do
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wavesmith targets\n  wavesmith targets MI300X")]
pub(crate) struct Arguments {
    /// Show only this GPU
    gpu: Option<Target>,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let (mut text, mut rows) = (String::new(), Vec::new());
    for &processor in
        Processor::ALL.iter().filter(|&&p| arguments.gpu.is_none_or(|gpu| gpu.processor() == p))
    {
        let products: Vec<_> = Product::of(processor).map(|product| product.name).collect();
        let (able, limits) = (Capabilities::of(processor), processor.limits());
        writeln!(text, "{}  {}", heading(processor), products.join(", "))?;
        let hardware = format!("wave{}, {} KiB of LDS", limits.wave_size, limits.lds_bytes >> 10);
        for (label, value) in [("hardware", hardware)].into_iter().chain(able.rows()) {
            writeln!(text, "  {label:18} {value}")?;
        }
        rows.push(json!({
            "name": processor.name(),
            "products": products,
            "wave_size": limits.wave_size,
            "lds_bytes": limits.lds_bytes,
            "supports": able,
        }));
    }
    Ok(Outcome::new(text, json!({ "targets": rows })))
}
