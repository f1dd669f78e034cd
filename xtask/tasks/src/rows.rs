//! How near row kernels come to the speed of memory, and what awkward sizes cost.

use anyhow::{Context, Result};
use wavesmith::{
    ArgValues,
    DataType::{Bf16, F16, F32, Fp8, I32},
    GemmProblem, GemmSpec, Kernel, RmsNormSpec, RowsProblem, SoftmaxSpec, Spec, Target,
    graph::{Axis, Builder, Graph},
    kernels::{Data, Layout},
    wavesim::{
        Buffer, Launch, Memory,
        timing::{Gpu, Timing},
    },
};

use crate::bench::heading;

const GPUS: [&str; 2] = ["MI300X", "MI355X"];
/// Elements in the input of a large problem: 32,768 rows of 4096.
const LARGE: u32 = 1 << 27;
const LENGTHS: [u32; 7] = [576, 1536, 2880, 4096, 5120, 7168, 16384];
const VOCABULARY: u32 = 1 << 17;

/// A row kernel on `bf16`.
#[derive(Clone, Copy)]
struct RowKernel {
    name: &'static str,
    spec: fn(Target, u32) -> Spec,
}

fn norm(target: Target, cols: u32) -> RmsNormSpec {
    RmsNormSpec::new(target, Bf16, cols)
}

const KERNELS: [RowKernel; 5] = [
    RowKernel { name: "softmax", spec: |on, cols| SoftmaxSpec::new(on, Bf16, cols).into() },
    RowKernel { name: "rmsnorm", spec: |on, cols| norm(on, cols).into() },
    RowKernel { name: "with residual", spec: |on, cols| norm(on, cols).with_residual(true).into() },
    RowKernel { name: "with fp8", spec: |on, cols| norm(on, cols).with_type_y(Fp8).into() },
    RowKernel {
        name: "with both",
        spec: |on, cols| norm(on, cols).with_residual(true).with_type_y(Fp8).into(),
    },
];

fn microseconds(timing: &Timing) -> Result<f64> {
    Ok(timing.launch.context("the launch was not timed")?.microseconds)
}

/// The share of achievable bandwidth at which a launch moves `bytes`.
fn share(target: Target, bytes: u64, timing: &Timing) -> Result<f64> {
    let gpu = Gpu::new(target.product());
    let per_microsecond = gpu.timings.bandwidth_share * f64::from(gpu.product.memory_gbps) * 1e3;
    Ok(bytes as f64 / per_microsecond / microseconds(timing)?)
}

impl RowKernel {
    /// Its share of achievable bandwidth, counting each byte of its arguments once.
    fn share(self, target: Target, rows: u32, cols: u32) -> Result<f64> {
        let (spec, problem) = ((self.spec)(target, cols), RowsProblem::new(rows, cols));
        let trial = spec.trial(&problem.clone().into(), Data::Unset, 0)?;
        let inputs = trial.inputs.iter().map(|input| input.layout);
        let bytes = inputs.chain(trial.outputs().map(|output| output.layout)).map(|it| it.bytes());
        share(target, bytes.sum(), &Kernel::generate(spec)?.time(problem)?)
    }
}

/// Prints a row of percentages, with the two GPUs' side by side in each cell.
fn row<T: Copy>(name: &str, cases: &[T], cell: impl Fn(Target, T) -> Result<f64>) -> Result<()> {
    let both = |&case: &T| {
        let [first, second] = GPUS.map(|gpu| cell(gpu.parse()?, case));
        Ok(format!("{:.0}, {:.0}", 100.0 * first?, 100.0 * second?))
    };
    println!("| {name} | {} |", cases.iter().map(both).collect::<Result<Vec<_>>>()?.join(" | "));
    Ok(())
}

fn title(what: &str, first: &str, cases: &[impl ToString]) {
    let cases: Vec<_> = cases.iter().map(ToString::to_string).collect();
    let columns: Vec<_> = [first].into_iter().chain(cases.iter().map(String::as_str)).collect();
    heading(&format!("{what}, % on the {}", GPUS.join(" and the ")), &columns);
}

pub(crate) fn bandwidth() -> Result<()> {
    title("Achievable bandwidth that row kernels reach", "Row length", &LENGTHS);
    KERNELS.iter().try_for_each(|kernel| {
        row(kernel.name, &LENGTHS, |target, cols| kernel.share(target, LARGE / cols, cols))
    })
}

pub(crate) fn awkward_sizes() -> Result<()> {
    let odd = [577, 4095, 4097, 16383];
    title("Speed of an odd row length, of its even neighbour's", "Row length", &odd);
    for kernel in [KERNELS[0], KERNELS[1], KERNELS[4]] {
        row(kernel.name, &odd, |target, cols: u32| {
            let even = (cols + 1) / 8 * 8;
            let [odd, even] = [cols, even].map(|cols| kernel.share(target, LARGE / 4 / even, cols));
            Ok(odd? / even?)
        })?;
    }

    let counts = [1, 4, 16, 64];
    title("Speed of softmax on rows of 128K, of the same bytes' in rows of 4096", "Rows", &counts);
    row("softmax", &counts, |target, rows| {
        let short = KERNELS[0].share(target, rows * (VOCABULARY / 4096), 4096)?;
        Ok(KERNELS[0].share(target, rows, VOCABULARY)? / short)
    })?;

    let changes = ["M - 1", "N - 1", "K - 1", "Odd lda and ldb", "Odd ldd"];
    title("Speed of an f16 GEMM with one odd size, of that at 4096x4096x1024", "Layout", &changes);
    for layout in [Layout::TN, Layout::NN] {
        row(&layout.to_string(), &[0, 1, 2, 3, 4], |target, change: usize| {
            let kernel = Kernel::generate(GemmSpec::new(target, F16).with_layout(layout))?;
            let (even, lda) = (
                GemmProblem::new(4096, 4096, 1024),
                if layout == Layout::TN { 1025 } else { 4097 },
            );
            let odd = match change {
                0 => GemmProblem::new(4095, 4096, 1024),
                1 => GemmProblem::new(4096, 4095, 1024),
                2 => GemmProblem::new(4096, 4096, 1023),
                3 => even.clone().with_leading([Some(lda), Some(1025), None, None]),
                _ => even.clone().with_leading([None, None, None, Some(4097)]),
            };
            Ok(microseconds(&kernel.time(even)?)? / microseconds(&kernel.time(odd)?)?)
        })?;
    }
    Ok(())
}

/// What a graph does between loading and storing a tile of `f32`.
#[derive(Clone, Copy, Debug)]
enum Step {
    Copy,
    ScanAlongRows,
    ScanDownColumns,
    GatherColumns,
    ScatterColumns,
}

impl Step {
    fn graph(self, shape @ [height, width]: [u32; 2]) -> Result<Graph> {
        let kernel = Builder::new("step");
        let [rows, cols] = ["rows", "cols"].map(|name| kernel.size(name));
        let [x, y] = ["x", "y"].map(|name| kernel.pointer(name, F32).row_major(rows, cols, cols));
        let (row, zero) =
            (kernel.grid(rows.div_ceil(height), 1, 1)[0] * height, kernel.constant(0));
        // The table holds zeros. Swapping neighbours keeps the bytes those of a copy.
        let table = || kernel.pointer("table", I32).row(cols).load((0, 0), [1, width]);
        let indices = || table() + (kernel.indices(Axis::Columns, width) ^ 1);
        let tile =
            x.load((row, if let Self::GatherColumns = self { indices() } else { zero }), shape);
        match self {
            Self::Copy | Self::GatherColumns => y.store((row, 0), tile),
            Self::ScanAlongRows => y.store((row, 0), tile.cumulative_sum(Axis::Columns)),
            Self::ScanDownColumns => y.store((row, 0), tile.cumulative_sum(Axis::Rows)),
            Self::ScatterColumns => y.store((row, indices()), tile),
        }
        Ok(kernel.finish()?)
    }

    /// Its share of achievable bandwidth, on rows of `cols`.
    fn share(self, target: Target, shape: [u32; 2], cols: u32) -> Result<f64> {
        let (kernel, rows) =
            (Kernel::from_graph(&self.graph(shape)?, target)?, LARGE / 2 / shape[1]);
        let (mut memory, bytes) = (Memory::default(), 4 * u64::from(rows * cols));
        let mut values = ArgValues::new().with("rows", rows).with("cols", cols);
        let table = matches!(self, Self::GatherColumns | Self::ScatterColumns)
            .then_some(("table", 4 * u64::from(cols)));
        for (name, bytes) in [("x", bytes), ("y", bytes)].into_iter().chain(table) {
            values = values
                .with_pointer(name, memory.allocate(Buffer::new(name, bytes).filled_with(&[0]))?);
        }
        let (packed, code) = (
            kernel.description().pack(&values)?,
            wavesmith::wavesim::Kernel::new(kernel.program())?,
        );
        let launch = Launch::new(&code, packed.grid, &packed.kernarg).workgroup(packed.workgroup);
        share(target, 2 * bytes, &launch.gpu(target.product()).time(&mut memory)?)
    }
}

pub(crate) fn steps() -> Result<()> {
    let shapes = [[1, 4096], [4, 1024], [64, 64]];
    title(
        "Achievable bandwidth that small f32 graphs reach",
        "Tile",
        &shapes.map(wavesmith::kernels::Extents),
    );
    for (name, step, fewer) in [
        ("Copy", Step::Copy, 0),
        ("Copy, with one column fewer", Step::Copy, 1),
        ("Scan along rows", Step::ScanAlongRows, 0),
        ("Scan down columns", Step::ScanDownColumns, 0),
        ("Gather of columns", Step::GatherColumns, 0),
        ("Scatter of columns", Step::ScatterColumns, 0),
    ] {
        row(name, &shapes, |target, shape| step.share(target, shape, shape[1] - fewer))?;
    }
    Ok(())
}
