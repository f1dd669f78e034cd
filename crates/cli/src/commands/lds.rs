//! `wavesmith lds`.

use std::{fmt::Write, path::PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use wavesmith::ldsmodel::{Error, Explanation, Lds, Op, lane_addresses};

use crate::{files, output::Outcome};

/// Predict the bank conflicts of one LDS instruction
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wavesmith lds --arch gfx950 --op ds_read_b128 --addr '128*(l&15) + 16*(l>>4)' --waves 4
  wavesmith lds --arch MI300X --op ds_write_b64 --addr '136*l' --svg banks.svg
  wavesmith lds --arch gfx1201 --op ds_load_b32 --addr 0,128,256 --lanes 3")]
pub(crate) struct Arguments {
    /// The GPU: a target, a product name, or gfx1100
    #[arg(long, default_value = "gfx942")]
    arch: Lds,
    /// The instruction, in gfx9 or gfx12 spelling
    #[arg(long)]
    op: Op,
    /// Each lane's byte address: a C expression in l (lane) and w (wave), or a list
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    addr: String,
    /// Waves that run the instruction back to back, sharing the LDS
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=32))]
    waves: u32,
    /// Only lanes 0 to N-1 are active [default: the whole wave]
    #[arg(long, value_name = "N")]
    lanes: Option<u32>,
    /// Lanes in a wave, on GPUs that have a choice [default: the GPU's usual size]
    #[arg(long, value_name = "32|64")]
    wave_size: Option<u32>,
    /// The first offset of a read2 or write2 form, in elements
    #[arg(long, value_name = "N")]
    offset0: Option<u8>,
    /// The second offset of a read2 or write2 form, in elements [default: 1]
    #[arg(long, value_name = "N")]
    offset1: Option<u8>,
    /// Draw lanes against banks into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Arguments {
    /// The access of each wave.
    fn explain(&self) -> Result<Vec<Explanation>> {
        // `--lanes 64` implies wave64.
        let implied = self.lanes.filter(|&lanes| lanes == 64);
        let lds = match self.wave_size {
            Some(lanes) => self.arch.with_wave_size(lanes)?,
            None => implied.and_then(|n| self.arch.with_wave_size(n).ok()).unwrap_or(self.arch),
        };
        let (wave_size, op) = (lds.wave_size(), self.op);
        let lanes = self.lanes.unwrap_or(wave_size);
        if !(1..=wave_size).contains(&lanes) {
            return Err(Error::LaneCount { given: lanes as usize, wave_size }.into());
        }
        anyhow::ensure!(
            op.is_pair() || self.offset0.or(self.offset1).is_none(),
            "{op} has no offset0 or offset1; add its offset to --addr"
        );
        let op = op.with_offsets(self.offset0.unwrap_or(0), self.offset1.unwrap_or(1));
        let explain = |wave| match lane_addresses(&self.addr, wave, lanes) {
            Err(error @ Error::ListLength { given, .. }) if given < lanes as usize => {
                Err(anyhow::anyhow!("{error}, or add --lanes {given}"))
            }
            addresses => Ok(lds.explain(op, &addresses?)?),
        };
        (0..self.waves).map(explain).collect()
    }
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let waves = arguments.explain()?;
    let costs: Vec<_> = waves.iter().map(|wave| wave.cost).collect();
    // If the waves differ, show the first of the slowest.
    let shown = (0..waves.len()).rev().max_by_key(|&wave| costs[wave].phase_cycles).unwrap_or(0);
    let Explanation { lds, op, rule, cost, phases, .. } = &waves[shown];
    let interval = lds.cycles_per_instruction(&costs);

    let mut text = String::new();
    if costs.iter().any(|other| other.phase_cycles != cost.phase_cycles) {
        writeln!(text, "the waves differ; wave {shown} is the slowest")?;
    }
    let who =
        if waves.len() == 1 { "one wave".into() } else { format!("each of {} waves", waves.len()) };
    writeln!(text, "{}back to back, {who} issues it every {interval} cycles", waves[shown])?;
    if let Some(path) = &arguments.svg {
        files::write(path, waves[shown].svg())?;
    }

    // `json!` would copy a list once for each level of nesting, so lists are moved into their places.
    let members = |mask: u64| (0..64u32).filter(|lane| mask >> lane & 1 == 1).collect::<Value>();
    let with_lanes = |mut object: Value, mask| {
        object["lanes"] = members(mask);
        object
    };
    let phases = phases.iter().map(|phase| {
        let conflicts = phase.banks.iter().filter(|used| used.dwords > 1);
        let mut json = json!({ "offset": phase.offset, "cycles": phase.cycles() });
        json["conflicts"] = conflicts
            .map(|used| with_lanes(json!({ "bank": used.bank, "ways": used.dwords }), used.lanes))
            .collect();
        with_lanes(json, phase.lanes)
    });
    let mut json = json!({
        "arch": lds.to_string(),
        "op": op.to_string(),
        "waves": waves.len(),
        "wave": shown,
        "phase_cycles": cost.phase_cycles,
        "conflict_cycles": cost.conflict_cycles,
        "cycles_per_instruction": interval,
        "misaligned": costs.iter().any(|cost| cost.misaligned),
        "outside_lanes": members(waves[shown].outside_lanes),
        "evidence": cost.evidence.to_string(),
        "source": rule.source,
        "banks": rule.banks,
    });
    json["phases"] = phases.collect();
    Ok(Outcome::new(text, json))
}
