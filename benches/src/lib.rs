//! The kernels that the benchmarks and `cargo xtask bench` measure.

use wavesmith::{DataType, GemmSpec, Processor, kernels::Scales};

/// A kernel whose generation is timed.
pub struct Subject {
    /// Its target, type and tile.
    pub name: String,
    /// Its spec.
    pub spec: GemmSpec,
    /// CPU seconds that rocRoller 826b8ba and Triton 3.9 take over it at best, where measured.
    pub peer_seconds: [Option<f64>; 2],
}

/// The headline kernels, and one small one.
pub fn generation_subjects() -> Vec<Subject> {
    use DataType::{F16, Fp4, Fp8};
    use Processor::{Gfx942, Gfx950};
    let subjects = [
        (Gfx942, F16, [128, 128, 32], [Some(1.08), Some(0.35)]),
        (Gfx942, F16, [256, 256, 64], [Some(5.91), Some(1.30)]),
        (Gfx950, F16, [256, 256, 64], [None, None]),
        (Gfx950, Fp8, [256, 256, 128], [None, None]),
        (Gfx950, Fp4, [256, 256, 256], [None, Some(0.93)]),
    ];
    let subject =
        |(processor, input, tile @ [m, n, k], peer_seconds): (Processor, DataType, [u32; 3], _)| {
            let (scales, prefix) =
                if input == Fp4 { (Scales::Mx, "mx") } else { (Scales::None, "") };
            let spec = GemmSpec::new(processor, input).with_tile(tile).with_scales(scales);
            Subject { name: format!("{processor}-{prefix}{input}-{m}x{n}x{k}"), spec, peer_seconds }
        };
    subjects.map(subject).into()
}
