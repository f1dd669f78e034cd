//! Tiles whose vectors a tensor's edges cut, in buffers that end with the tensor.

use wavesmith::{
    ArgValues,
    DataType::{self, F16, F32, F64, Fp6, I8, U4, U8},
    GemmProblem, GemmSpec, Kernel, Processor,
    codegen::Mapping,
    graph::{Arguments, Axis, Builder, Graph},
    kernels::Scales,
};

use crate::{
    graph_kernels::assert_verifies,
    host::{Array, graph, run},
    streaming::verified,
};

const PROCESSORS: [Processor; 2] = [Processor::Gfx942, Processor::Gfx1201];
const ROWS: i32 = 3;
const TILE: [u32; 2] = [4, 1024];

/// Copies the tile at column `from` of `x` to column `to` of `y`. A load with one reader is left to
/// that reader, so storing it `twice` takes the other way.
fn copy(ty: DataType, twice: bool) -> Graph {
    graph(|kernel: &Builder| {
        let [x, y] = [("x", "cols_x"), ("y", "cols_y")].map(|(name, cols)| {
            let cols = kernel.size(cols);
            kernel.pointer(name, ty).row_major(ROWS, cols, cols)
        });
        let [from, to] = ["from", "to"].map(|name| kernel.scalar(name, DataType::I32));
        let tile = x.load((0, from), TILE);
        (0..1 + u32::from(twice)).for_each(|_| y.store((0, to), tile));
    })
}

#[test]
fn a_copy_moves_every_byte_that_is_inside_and_no_other() {
    // Each type with the fewest elements that fill whole bytes, and those bytes.
    for (ty, unit, bytes) in
        [(F64, 1, 8), (F32, 1, 4), (F16, 1, 2), (I8, 1, 1), (U4, 2, 1), (Fp6, 4, 3)]
    {
        for (processor, twice) in PROCESSORS.into_iter().flat_map(|on| [(on, false), (on, true)]) {
            let kernel = Kernel::from_graph(&copy(ty, twice), processor).unwrap();
            // In units. Each end falls at every place in a vector, and each start at several.
            let ends = (1..=16 / bytes).map(|cut| [128 + cut, 128 + cut, 0, 0]);
            let others = [[1, 1, 0, 0], [131, 200, 0, 0], [200, 131, 0, 0], [250, 255, 3, 1]];
            let starts = [[90, 99, -3, 0], [99, 90, 0, -5], [1, 1, -1, -1]];
            for sizes @ [cols_x, cols_y, from, to] in ends.chain(others).chain(starts) {
                let x: Vec<_> =
                    (0..ROWS * cols_x * bytes).map(|at| f64::from(1 + at % 59)).collect();
                let byte = |at: i32| {
                    let (row, in_tile) =
                        (at / (cols_y * bytes), at % (cols_y * bytes) - to * bytes);
                    match in_tile + from * bytes {
                        _ if !(0..TILE[1] as i32 / unit * bytes).contains(&in_tile) => 63.0,
                        source if !(0..cols_x * bytes).contains(&source) => 0.0,
                        source => x[(row * cols_x * bytes + source) as usize],
                    }
                };
                let want: Vec<_> = (0..ROWS * cols_y * bytes).map(byte).collect();
                let names = ["cols_x", "cols_y", "from", "to"].into_iter().zip(sizes);
                let values =
                    names.fold(ArgValues::new(), |all, (name, size)| all.with(name, size * unit));
                let arrays = [Array("x", U8, x.clone()), Array("y", U8, vec![63.0; want.len()])];
                let got = run(&kernel, &values, &arrays).unwrap();
                assert!(got == want, "{ty} on {processor}, twice {twice}, at {sizes:?}");
            }
        }
    }
}

/// The vectors of `x` are twice as long as those of `y`, which is read and written.
#[test]
fn an_update_in_place_takes_each_element_once() {
    let graph = graph(|kernel| {
        let cols = kernel.size("cols");
        let [x, y] = [("x", F16), ("y", F32)]
            .map(|(name, ty)| kernel.pointer(name, ty).row_major(ROWS, cols, cols));
        let shape = [16, 1536];
        let column = kernel.indices(Axis::Columns, shape[1]).cast(F32);
        y.store((0, 0), y.load((0, 0), shape) + x.load((0, 0), shape) + column);
    });
    for processor in PROCESSORS {
        let kernel = Kernel::from_graph(&graph, processor).unwrap();
        for cols in [3, 516, 1029, 1535] {
            let each = |of: &dyn Fn(i32) -> i32| {
                (0..ROWS * cols).map(|at| f64::from(of(at))).collect::<Vec<_>>()
            };
            let arrays = [Array("x", F16, each(&|at| at % 100)), Array("y", F32, each(&|at| at))];
            let got = run(&kernel, &ArgValues::new().with("cols", cols), &arrays).unwrap();
            assert!(got == each(&|at| at + at % 100 + at % cols), "{cols} on {processor}");
        }
    }
}

/// The first store must leave the sums where they are, and the last may move them.
#[test]
fn large_sums_can_be_stored_twice() {
    let graph = graph(|kernel| {
        let [a, b] = ["a", "b"].map(|name| kernel.pointer(name, F16).row_major(256, 16, 16));
        let [sums] = kernel.range(0, 2).fold([kernel.zeros([256, 256], F32)], |_, [sums]| {
            [sums.add_product(a.load((0, 0), [256, 16]), b.transpose().load((0, 0), [16, 256]))]
        });
        let rows = kernel.size("rows");
        for name in ["x", "y"] {
            kernel.pointer(name, F32).column_major(rows, 256, rows).store((0, 0), sums);
        }
    });
    let buffers = [("a", 256 * 16), ("b", 256 * 16), ("x", 255 * 256), ("y", 255 * 256)];
    let arguments = Arguments::new().with("rows", 255);
    let arguments =
        buffers.iter().fold(arguments, |all, &(name, size)| all.with_random(name, size));
    verified(&graph, Processor::Gfx942, Mapping::new(4), &[arguments]);
}

/// Lines that overlap fit no buffer, so they are loaded by 64-bit addresses.
#[test]
fn a_product_takes_lines_that_overlap() {
    for (processor, ty) in [(Processor::Gfx942, F16), (Processor::Gfx950, F16), (PROCESSORS[1], I8)]
    {
        let graph = graph(|kernel| {
            let [rows, k, stride] = ["rows", "k", "stride"].map(|name| kernel.size(name));
            let [a, b] = ["a", "b"].map(|name| kernel.pointer(name, ty).row_major(rows, k, stride));
            let start = [kernel.zeros([128, 128], ty.accumulator())];
            let [sums] = kernel.range(0, k.div_ceil(64)).fold(start, |step, [sums]| {
                let b = b.transpose().load((step * 64, 0), [64, 128]);
                [sums.add_product(a.load((0, step * 64), [128, 64]), b)]
            });
            kernel.pointer("d", ty.accumulator()).row_major(128, 128, 128).store((0, 0), sums);
        });
        let launches = [[101, 171, 3], [128, 128, 0]].map(|sizes @ [rows, k, stride]| {
            let named = ["rows", "k", "stride"].into_iter().zip(sizes);
            let all = named.fold(Arguments::new(), |all, (name, size)| all.with(name, size));
            let length = ((rows - 1) * stride + k) as usize;
            all.with_random("a", length).with_random("b", length).with_random("d", 128 * 128)
        });
        verified(&graph, processor, Mapping::new(4), &launches);
    }
}

/// The loop leaves after each copy of its body and with its scales in either buffer, and then resumes.
#[test]
fn a_cut_last_step_follows_any_number_of_whole_ones() {
    let spec = GemmSpec::new(Processor::Gfx950, DataType::Fp4).with_scales(Scales::Mx);
    let problems = [1, 2, 3, 4].map(|steps| GemmProblem::new(20, 24, 256 * steps + 32));
    assert_verifies(spec.with_tile([256, 256, 256]), problems);
}
