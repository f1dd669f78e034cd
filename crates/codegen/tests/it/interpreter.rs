//! The interpreter and the printers, against results worked by hand.

use codegen::graph::{Arguments, Axis, Blocking, Builder, Graph, InterpretError, Number};
use gpu_arch::{
    DataType::{E8m0, F16, F32, Fp4, I32},
    Processor,
};
use isa::ScratchPolicy;

fn graph(describe: impl FnOnce(&Builder)) -> Graph {
    let kernel = Builder::new("example");
    describe(&kernel);
    kernel.finish().unwrap()
}

/// What is left in `y`, which starts as `length` nines.
fn run(graph: &Graph, arguments: Arguments, length: usize) -> Result<Vec<Number>, InterpretError> {
    let result =
        graph.interpret(Processor::Gfx950, &arguments.with_buffer("y", vec![9.0; length]))?;
    Ok(result.buffer("y").unwrap().elements.clone())
}

fn values(graph: &Graph, arguments: Arguments, length: usize) -> Vec<f64> {
    run(graph, arguments, length).unwrap().into_iter().map(Number::value).collect()
}

fn counting(name: &str, length: u32) -> Arguments {
    Arguments::new().with_buffer(name, (1..=length).map(f64::from))
}

/// `y = x·xᵀ` for a 2 by `n` matrix, two columns at a time.
fn gram() -> Graph {
    graph(|k| {
        let n = k.size("n");
        k.assert(n.lt(100), "\"n\" is small");
        let x = k.pointer("x", F16).row_major(2, n, n);
        let [sum] = k.range(0, n.div_ceil(2)).fold([k.zeros([2, 2], F32)], |step, [sum]| {
            let tile = x.load((0, step * 2), [2, 2]);
            [sum.add_product(tile, (tile + 0.0).cast(F16).transpose())]
        });
        k.pointer("y", F32).column_major(2, 2, 3).store((0, 0), sum);
    })
}

#[test]
fn overhanging_tiles_read_zeros_and_whole_sums_are_exact() {
    let y = run(&gram(), counting("x", 6).with("n", 3), 5).unwrap();
    for (number, want) in y.into_iter().zip([14.0, 32.0, 9.0, 32.0, 77.0]) {
        assert!(number.accepts(want) && !number.accepts(want + 1e-9), "{number}");
    }
}

#[test]
fn reductions_and_coordinates_follow_their_axis() {
    let graph = graph(|k| {
        let x = k.pointer("x", I32).row_major(2, 3, 3).load((0, 0), [2, 3]);
        let y = k.pointer("y", I32).row(8);
        y.store((0, 0), x.sum_along(Axis::Rows) * 10 + k.indices(Axis::Columns, 3));
        y.store((0, 3), x.max_along(Axis::Columns).transpose());
        y.store((0, 5), (x - 8).min_along(Axis::Rows) / 2);
        y.store((0, -3), x);
    });
    assert_eq!(values(&graph, counting("x", 6), 8), [50.0, 71.0, 92.0, 3.0, 6.0, -3.0, -3.0, -2.0]);
}

#[test]
fn scales_apply_to_their_blocks_wherever_they_are_stored() {
    let graph = graph(|k| {
        let ones = k.pointer("x", Fp4).row_major(2, 4, 4);
        let scales = k.pointer("scales", E8m0);
        let by_columns = Blocking::new(&[(Axis::Rows, 1), (Axis::Columns, 1)]);
        let left = (ones.load((0, 0), [2, 4]), scales.row_major(2, 2, 2).load((0, 0), [2, 2]));
        let blocked = scales.blocked(2, 2, 4, by_columns).load((0, 0), [2, 2]);
        let right = (ones.transpose().load((0, 0), [4, 2]), blocked);
        let product = k.zeros([1, 1], F32).add_scaled_product(left, right);
        k.pointer("y", F32).row_major(2, 2, 2).store((0, 0), product);
    });
    let arguments = Arguments::new().with_buffer("x", [1.0; 8]);
    // Twice the square of the matrix of scales.
    let y = values(&graph, arguments.with_buffer("scales", [1.0, 2.0, 4.0, 8.0]), 4);
    assert_eq!(y, [18.0, 36.0, 72.0, 144.0]);
}

/// The last workgroup to arrive adds up what all have left in scratch memory.
fn gather(resets: bool) -> Graph {
    graph(|k| {
        let groups = k.size("groups").default_to(4);
        let [group, ..] = k.grid(groups, 1, 1);
        let parts = k.scratch(ScratchPolicy::None, I32, groups).row(groups);
        let (tickets, y) =
            (k.scratch(ScratchPolicy::ZeroedBeforeAndAfter, I32, 1), k.pointer("y", I32));
        parts.store((0, group), group * group);
        k.release();
        k.when(tickets.atomic_add(1).eq(groups - 1), || {
            k.acquire();
            y.row(1).store((0, 0), parts.load((0, 0), [1, 8]).sum_along(Axis::Columns));
            tickets
                .row(1)
                .only_if(k.constant(i32::from(resets)).eq(1))
                .store((0, 0), k.constant(0));
        });
    })
}

#[test]
fn workgroups_meet_in_scratch_memory() {
    assert_eq!(values(&gather(true), Arguments::new(), 1), [14.0]);
    assert_eq!(run(&gather(false), Arguments::new(), 1), Err(InterpretError::ScratchNotZero(0)));
}

#[test]
fn ranges_hold_every_order_of_a_sum_and_little_else() {
    let graph = graph(|k| {
        let x = k.pointer("x", F32).row(16).load((0, 0), [1, 16]);
        k.pointer("y", F32).row(1).store((0, 0), x.exp().sum_along(Axis::Columns).ln());
    });
    let x: Vec<f32> = (0..16).map(|i| i as f32 * 0.3 - 2.0).collect();
    let y =
        run(&graph, Arguments::new().with_buffer("x", x.iter().map(|&x| x.into())), 1).unwrap()[0];
    let powers = || x.iter().map(|x| x.exp());
    for sum in [powers().sum::<f32>(), powers().rev().sum()] {
        assert!(y.accepts(sum.ln().into()) && !y.accepts(f64::from(sum.ln()) + 1e-5), "{y}");
    }
}

#[test]
fn what_a_kernel_may_choose_is_undetermined() {
    let graph = graph(|k| {
        let x = k.pointer("x", F32).row(1).unpadded(Axis::Columns).load((0, 0), [1, 2]);
        let y = k.pointer("y", F32).row(6);
        y.store((0, 0), x);
        y.store((0, 2), k.indices(Axis::Columns, 2).lt(1).select(x, 5.0));
        y.store((0, 4), x.exp2().lt(2.0).select(-1.0, 1.0));
    });
    let y = run(&graph, counting("x", 1), 6).unwrap();
    assert_eq!((y[0].value(), y[1], y[3].value()), (1.0, Number::Undetermined, 5.0));
    assert!(y[4].accepts(-1.0) && y[4].accepts(1.0) && !y[4].accepts(2.0));
}

#[test]
fn faults_are_named() {
    let message = |graph: &Graph, arguments| run(graph, arguments, 5).unwrap_err().to_string();
    let checked = graph(|k| {
        let (x, _) = (k.pointer("x", F32).optional(), k.pointer("y", F32));
        k.range(0, k.size("n")).for_each(|_| k.assert(x.read().gt(1.0), "x is large"));
    });
    for (graph, arguments, cause) in [
        (&gram(), counting("x", 5).with("n", 3), "element 5 of `x`, which has 5"),
        (&gram(), counting("x", 6), "needs a value for `n`"),
        (&gram(), Arguments::new().with("n", 3), "needs a value for `x`"),
        (&gram(), counting("x", 6).with("n", 100), "\"n\" is small"),
        (&gram(), counting("n", 6), "no pointer called `n`"),
        (&gram(), Arguments::new().with_random("x", usize::MAX), "`x` has more than"),
        (&checked, counting("x", 1).with("n", 1), "assertion failed: x is large"),
        (&checked, Arguments::new().with("n", 1), "has no buffer"),
        (&checked, Arguments::new().with("n", i32::MAX), "steps"),
    ] {
        let message = message(graph, arguments);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn graphs_print_as_text() {
    let want = r#"kernel example(n: i32, x: *f16, y: *f32) {
  require n < 100, "\"n\" is small"
  grid [1, 1, 1]
  %5: f32[2x2] = for %1 in 0..(((n + -1) >> 1) + 1) carrying %0 = 0.0 {
    %2: f16[2x2] = load x.row_major(2, n, n) at (0, %1 * 2)
    %3: f16[2x2] = transpose [2x2] f16(f32(%2) + 0.0)
    %4: f32[2x2] = %0 + matmul(%2, %3)
    yield %4
  }
  store %5 to y.column_major(2, 2, 3) at (0, 0)
}
"#;
    assert_eq!(gram().to_string(), want);
}

#[test]
fn shared_expressions_print_once() {
    let doubling = graph(|k| {
        let x = (0..100).fold(k.scalar("x", F32), |x, _| x * x);
        k.pointer("y", F32).row(1).store((0, 0), x);
    });
    assert!(doubling.to_string().len() < 4000 && doubling.to_dot().len() < 4000);
}

#[test]
fn graphs_print_as_graphviz() {
    let dot = gram().to_dot();
    for part in ["subgraph cluster1", r#"n1 -> n2 [label=" %2"]"#, r#"\"\\\"n\\\" is small\""#] {
        assert!(dot.contains(part), "{dot}");
    }
    assert!(dot.contains("n0 -> n5 [style=dashed]"), "{dot}");
}
