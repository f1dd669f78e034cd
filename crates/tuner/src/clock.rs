//! The clock that a GPU keeps at its power limit, from the figures in ROCm/gfx950-gluon-tutorials.

use gpu_arch::{Processor, Product};

/// The clock in a large f16 GEMM, or the peak clock where nobody has published one.
pub(crate) fn sustained_mhz(gpu: &Product) -> u32 {
    let percent = match gpu.processor {
        // An MI300X runs its best loops at 1.1 to 1.5 GHz, of 2.1.
        Processor::Gfx942 => 60,
        // An MI355X reaches 1523 TFLOP/s with a 98% loop: about 1.55 GHz, of 2.4.
        Processor::Gfx950 => 65,
        _ => 100,
    };
    gpu.peak_mhz * percent / 100
}

/// What is left of the clock with matrix instructions of this many rows. On an MI300X a 16x16 kernel
/// at 99.7% was 13.8% faster than a 32x32 one at 97.35%, which drew more power.
pub(crate) fn share_with(instruction_rows: u32) -> f64 {
    if instruction_rows > 16 { 99.7 / 97.35 / 1.138 } else { 1.0 }
}
