//! The timing model's constants, in shader cycles, each with its source.
//!
//! Three are fitted, and say so. `published.rs` holds the loops that they were fitted to and tested on.

use gpu_arch::{Generation, Processor};

/// One processor's speeds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Machine {
    /// Cycles between a SIMD's turns to issue. In a turn it issues one instruction per wave and one
    /// per kind of unit (rocprofiler-compute manual).
    pub(super) turn: u64,
    /// A plain vector instruction (tingqli/pyhip, gfx942).
    pub(super) vector: u16,
    /// `v_exp`, `v_rcp` and the like (tingqli/pyhip, gfx942).
    pub(super) transcendental: u16,
    /// Vector arithmetic on f64, from the peak rates in AMD's white papers.
    pub(super) double: u16,
    /// From the start of a matrix instruction until vector arithmetic may issue (AMD's matrix
    /// instruction calculator; for gfx950, rocRoller's co-execution rules). `None` is never.
    pub(super) vector_into_matrix: Option<u16>,
    /// From a taken branch to the instruction at its target. Fitted, up to the latency of the
    /// scalar cache: a larger value would only stand in for power throttling.
    pub(super) taken_branch: u64,
    /// From the last arrival at a barrier until its waves go on (the shortest in the gfx950 traces
    /// of jhinpan/flydsl-kernel-profiling-lib).
    pub(super) barrier: u64,
    /// How much longer an LDS write holds its wave while the SIMD's matrix unit is busy. Fitted to
    /// the 333 cycles that 16 writes cost the 4-wave gfx942 loop.
    pub(super) write_beside_matrix: u64,
    /// For how long a vector memory instruction holds its wave. Fitted to the gfx950 loops.
    pub(super) memory_issue: u64,
    /// A hit in the scalar cache (caps-tum/mt4g).
    pub(super) scalar_latency: u64,
    /// A hit in the L1 (RRZE-HPC/gpu-benches).
    pub(super) hit_latency: u64,
    /// A miss that the last cache before memory serves (RRZE-HPC/gpu-benches).
    pub(super) cache_latency: u64,
    /// A miss that memory serves (RRZE-HPC/gpu-benches).
    pub(super) memory_latency: u64,
    /// The size of an L1 line (ROCm's table of GPU specifications).
    pub(super) line_bytes: u32,
    /// The size of the L1, which also bounds the bytes in flight (ROCm/gfx950-gluon-tutorials).
    pub(super) l1_bytes: u32,
    /// Bytes per cycle that the L1 takes in or gives out: a 64-lane, 16-byte load takes 16 cycles
    /// (ROCm/gfx950-gluon-tutorials).
    pub(super) l1_rate: u32,
    /// Memory instructions that may wait for the L1 (ROCm/gfx950-gluon-tutorials).
    pub(super) memory_queue: usize,
}

const GFX942: Machine = Machine {
    turn: 4,
    vector: 4,
    transcendental: 16,
    double: 4,
    vector_into_matrix: Some(4),
    taken_branch: 48,
    barrier: 8,
    write_beside_matrix: 8,
    memory_issue: 8,
    scalar_latency: 48,
    hit_latency: 119,
    cache_latency: 455,
    memory_latency: 885,
    line_bytes: 128,
    l1_bytes: 32 << 10,
    l1_rate: 64,
    memory_queue: 12,
};

/// No latencies are published for gfx950 and gfx12, so they have those of gfx942.
const GFX950: Machine = Machine { vector_into_matrix: Some(8), ..GFX942 };

const GFX90A: Machine = Machine {
    scalar_latency: 53,
    hit_latency: 128,
    cache_latency: 250,
    memory_latency: 640,
    line_bytes: 64,
    l1_bytes: 16 << 10,
    ..GFX942
};

const GFX908: Machine = Machine {
    double: 8,
    vector_into_matrix: Some(8),
    scalar_latency: 50,
    hit_latency: 134,
    cache_latency: 265,
    memory_latency: 580,
    ..GFX90A
};

/// A workgroup processor in wave32, with the L1s of its two compute units taken as one.
const GFX120X: Machine = Machine {
    turn: 1,
    vector: 1,
    transcendental: 4,
    double: 32,
    vector_into_matrix: None,
    write_beside_matrix: 0,
    memory_issue: 1,
    taken_branch: 16,
    l1_bytes: 64 << 10,
    l1_rate: 128,
    ..GFX942
};

const GFX1250: Machine = Machine { vector_into_matrix: Some(1), ..GFX120X };

impl Machine {
    pub(super) fn of(processor: Processor, wave_size: u32) -> Self {
        let machine = match (processor, processor.generation()) {
            (Processor::Gfx908, _) => GFX908,
            (Processor::Gfx90a, _) => GFX90A,
            (Processor::Gfx942, _) => GFX942,
            (_, Generation::Gfx9) => GFX950,
            (Processor::Gfx1250, _) => GFX1250,
            _ => GFX120X,
        };
        // RDNA runs a wave64 as two halves.
        let halves = (wave_size / processor.limits().wave_size).max(1) as u16;
        Self {
            vector: machine.vector * halves,
            transcendental: machine.transcendental * halves,
            double: machine.double * halves,
            ..machine
        }
    }
}

/// Whether the model was compared with kernels that were measured on this processor.
pub(super) fn is_calibrated(processor: Processor) -> bool {
    matches!(processor, Processor::Gfx942 | Processor::Gfx950)
}
