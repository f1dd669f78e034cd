//! `wavesmith devices`.

use anyhow::Result;
use serde_json::json;
use wavesmith::Hip;

use crate::output::Outcome;

/// List the GPUs that the HIP runtime finds
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wavesmith devices
  wavesmith softmax --device 0

A generating command's --device takes one of the numbers, and verifies and times the kernel there.")]
pub(crate) struct Arguments {}

pub(crate) fn run(_: Arguments) -> Result<Outcome> {
    let (mut text, mut listed) = (String::new(), Vec::new());
    for device in Hip::load()?.devices()? {
        let supported = device.target().is_ok();
        text += &format!("{device}{}\n", if supported { "" } else { ", not supported" });
        listed.push(json!({
            "index": device.index(),
            "name": device.name(),
            "target": device.target_id(),
            "supported": supported,
        }));
    }
    Ok(Outcome::new(text, json!({ "devices": listed })))
}
