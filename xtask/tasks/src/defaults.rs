//! `cargo xtask bench --only defaults`: every type in every layout, with no tiling given.

use anyhow::{Context, Result};
use wavesmith::{
    Capabilities,
    DataType::{self, Bf6, Bf8, Fp4, Fp6, Fp8},
    GemmProblem, GemmSpec, Kernel, Processor,
    isa::Modifier,
    kernels::{Layout, Scales},
    ldsmodel::{Lds, Op},
    wavesim::timing::{MainLoop, Unit},
};

use crate::bench::heading;

/// The types of A and B that are timed besides each with itself: every pair of widths.
const MIXED: [[DataType; 2]; 8] = [
    [Fp8, Bf8],
    [Fp8, Fp6],
    [Fp6, Fp8],
    [Fp8, Fp4],
    [Fp4, Fp8],
    [Fp6, Bf6],
    [Fp6, Fp4],
    [Fp4, Fp6],
];

/// A limit below this is shown.
const GOAL: f64 = 0.85;

pub(crate) fn table() -> Result<()> {
    let title = "Default kernels, simulated at 4096x4096x8192: percent busy, and any lower limit";
    heading(title, &["Kernel", "Tile for TN", "NN", "NT", "TN", "TT"]);
    for &processor in Processor::REPRESENTATIVES {
        let alike = Capabilities::of(processor).gemm_types.into_iter().map(|ty| [ty; 2]);
        let pairs: Vec<_> = alike.chain(MIXED).collect();
        let inputs = [Scales::None, Scales::Mx, Scales::MxSwizzled]
            .into_iter()
            .flat_map(|scales| pairs.iter().map(move |&pair| (pair, scales)));
        for ([a, b], scales) in inputs {
            let spec = GemmSpec::new(processor, a).with_type_b(b).with_scales(scales);
            if !spec.is_supported() {
                continue;
            }
            let cells = Layout::ALL.map(|layout| cell(spec.clone().with_layout(layout)));
            let cells = cells.into_iter().collect::<Result<Vec<_>>>()?.join(" | ");
            let tile = spec.resolved()?.tile.context("a resolved spec has its tile")?;
            let other = if a == b { String::new() } else { format!(" by {b}") };
            let scales = if scales == Scales::None { String::new() } else { format!(", {scales}") };
            println!("| {processor} {a}{other}{scales} | {tile} | {cells} |");
        }
    }
    Ok(())
}

fn cell(spec: GemmSpec) -> Result<String> {
    let kernel = Kernel::generate(spec)?;
    let timing = kernel.time(GemmProblem::new(4096, 4096, 8192))?;
    let main = timing.main_loop.context("no loop ran twice")?;
    let busy = format!("{:.0}", 100.0 * main.mfma_busy);
    let (unit, limit) = limit(&kernel, &main, timing.waves);
    if main.mfma_busy.max(limit) >= GOAL {
        return Ok(busy);
    }
    Ok(format!("{busy} ({unit} {:.0})", 100.0 * limit))
}

/// The unit that an iteration needs longest, and the most that this lets the matrix unit be busy.
fn limit(kernel: &Kernel, main: &MainLoop, waves: u32) -> (&'static str, f64) {
    let processor = kernel.program().processor();
    let cycles = |unit| -> f64 {
        let spans = main.timeline.iter().filter(|span| span.unit == unit);
        spans.map(|span| f64::from(span.end - span.start)).sum()
    };
    let matrix = cycles(Unit::Matrix);
    let shares_pipe = processor.timings().vector_into_matrix.is_none();
    let vector = cycles(Unit::Vector) + if shares_pipe { matrix } else { 0.0 };
    // The timeline is that of one SIMD, and all of them share the L1.
    let l1 = cycles(Unit::Memory) * f64::from(processor.limits().simds);
    let lds = bank_cycles(kernel, main) * f64::from(waves);
    let units = [("VALU", vector), ("LDS", lds), ("L1", l1)];
    let (unit, longest) = units.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    (unit, matrix / longest.max(matrix))
}

/// The cycles for which an iteration of one wave needs the LDS's banks, even without conflicts. They
/// are counted only where all waves share one set of banks.
fn bank_cycles(kernel: &Kernel, main: &MainLoop) -> f64 {
    let (program, processor) = (kernel.program().expanded(), kernel.program().processor());
    let (lds, lanes) = (Lds::new(processor), processor.limits().wave_size);
    if processor.direct_to_lds().is_none_or(|route| route.per_lane_address) {
        return 0.0;
    }
    let cycles = program.instructions[main.first..=main.last].iter().filter_map(|instruction| {
        let mnemonic = instruction.opcode()?.mnemonic();
        if instruction.has(Modifier::Lds) {
            let dwords = mnemonic.split_once("dwordx").map_or(Ok(1), |(_, count)| count.parse());
            return Some(4 * dwords.ok()? * lanes / processor.timings().lds_fill_rate);
        }
        Some(lds.ideal_cost(mnemonic.parse::<Op>().ok()?).phase_cycles.into())
    });
    cycles.sum::<u32>().into()
}
