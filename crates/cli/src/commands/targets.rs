//! `wavesmith targets`.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;
use wavesmith::gpu_arch::{Processor, Product};

use crate::output::{Outcome, heading};

/// List the supported GPUs and what each can do
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wavesmith targets\n  wavesmith targets MI300X")]
pub(crate) struct Arguments {
    /// Show only this GPU
    gpu: Option<Processor>,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let (mut text, mut rows) = (String::new(), Vec::new());
    for &processor in Processor::ALL.iter().filter(|&&p| arguments.gpu.is_none_or(|gpu| gpu == p)) {
        let products = Product::ALL.iter().filter(|product| product.processor == processor);
        let products: Vec<_> = products.map(|product| product.name).collect();
        writeln!(text, "{}  {}", heading(processor), products.join(", "))?;
        rows.push(json!({ "name": processor.name(), "products": products }));
    }
    Ok(Outcome::new(text, json!({ "targets": rows })))
}
