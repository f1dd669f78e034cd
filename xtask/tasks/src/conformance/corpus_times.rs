//! Kernels from other compilers can be timed, and none beats the time of its matrix work alone.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use wavesmith::{gpu_arch::DataType, wavesim::Case};

use super::Corpus;

/// The K tiles of a case named `peer-TARGET-TYPE-MxNxK-WAVES`, which is one workgroup.
const PEER_K_TILES: u64 = 8;

pub(super) fn check(corpus: &Corpus) -> Result<String> {
    let mut peers = String::new();
    for folder in &corpus.cases {
        peers += &time(folder).with_context(|| folder.display().to_string())?;
    }
    Ok(format!("{} cases are timed{peers}", corpus.cases.len()))
}

/// Times a case, and describes it if it is a peer's.
fn time(folder: &Path) -> Result<String> {
    let start = Instant::now();
    let case = Case::load(folder)?;
    let mut prepared = case.prepare()?;
    let (launch, memory) = prepared.launch();
    let timing = launch.time(memory)?;
    let milliseconds = start.elapsed().as_millis();
    let (cycles, floor) = (timing.cycles, timing.matrix_floor);
    ensure!(cycles > floor, "{cycles} cycles beat the matrix unit's {floor}");

    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let ["peer", _, input, tile, _] = name.split('-').collect::<Vec<_>>()[..] else {
        return Ok(String::new());
    };
    let input: DataType = input.trim_start_matches("mx").parse()?;
    let products: u64 = tile.split('x').map(str::parse::<u64>).product::<Result<_, _>>()?;
    let per_simd =
        case.target.processor().peak_matrix_flops(input, input).context("no peak rate")?;
    let at_peak = 2 * products * PEER_K_TILES / u64::from(per_simd * case.target.limits().simds);
    ensure!(floor == at_peak, "the matrix work takes {floor} cycles, but {at_peak} by its FLOPs");
    let busy = 100.0 * timing.main_loop.context("no main loop")?.mfma_busy;
    ensure!(busy <= 100.0, "the main loop is {busy}% busy");
    Ok(format!(
        "\n  {name:34} {cycles:6} cycles, floor {floor:5}, loop {busy:.1}%, in {milliseconds} ms"
    ))
}
