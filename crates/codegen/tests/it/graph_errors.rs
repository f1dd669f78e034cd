//! Mistakes in a graph are refused when it is built, in the user's terms.

use codegen::graph::{Axis, Blocking, Builder, GraphError, Value};
use gpu_arch::DataType::{self, E8m0, F16, F32, F64, Fp4, I8, I32, I64};
use isa::ScratchPolicy;

#[track_caller]
fn refused<T>(
    kind: fn(String) -> GraphError,
    cause: &str,
    describe: impl Fn(&'static Builder) -> T,
) {
    let kernel = Box::leak(Box::new(Builder::new("kernel")));
    describe(kernel);
    let error = kernel.finish().expect_err(cause);
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error, kind(error.to_string()));
}

fn tile(kernel: &Builder, shape: [u32; 2], ty: DataType) -> Value<'_> {
    let name = format!("{ty}_{}x{}", shape[0], shape[1]);
    kernel.pointer(&name, ty).row_major(64, 64, 64).load((0, 0), shape)
}

#[test]
fn shapes_must_fit() {
    let shape = GraphError::Shape;
    refused(shape, "a 4x8 tile with a 8x4 one", |k| tile(k, [4, 8], F32) + tile(k, [8, 4], F32));
    refused(shape, "multiply a 16x32 tile by a 16x16 one", |k| {
        tile(k, [16, 32], F16).matmul(tile(k, [16, 16], F16))
    });
    refused(shape, "a 8x8 tile cannot fill 16x16", |k| {
        let square = tile(k, [16, 16], F16);
        k.zeros([8, 8], F32).add_product(square, square)
    });
    refused(shape, "one column for each block of K", |k| {
        let side = (tile(k, [32, 32], Fp4), tile(k, [32, 3], E8m0));
        k.zeros([1, 1], F32).add_scaled_product(side, side)
    });
    refused(shape, "a 2x8 tile cannot fill 4x8", |k| tile(k, [2, 8], F32).broadcast([4, 8]));
    refused(shape, "a branch must be a scalar, not a 4x1 tile", |k| {
        k.when(k.indices(Axis::Rows, 4).lt(2), || ());
    });
    refused(shape, "starts as 1x1 but becomes 4x4", |k| {
        k.range(0, 2).fold([k.constant(0.0)], |_, [sum]| [sum + tile(k, [4, 4], F32)])
    });
    refused(shape, "not made of whole 2x2 blocks", |k| {
        let blocking = Blocking::new(&[(Axis::Rows, 1), (Axis::Columns, 1)]);
        k.pointer("s", E8m0).blocked(8, 8, 16, blocking).load((0, 0), [3, 4])
    });
}

#[test]
fn types_must_fit() {
    let ty = GraphError::Type;
    refused(ty, "cannot combine f16 with i32", |k| tile(k, [4, 4], F16) * k.size("n"));
    refused(ty, "cannot combine i32 with f32", |k| k.size("n") * 0.5);
    refused(ty, "an exponential works on f32, not f64", |k| tile(k, [4, 4], F64).exp());
    refused(ty, "a shift does not work on f32", |k| tile(k, [4, 4], F32) << 1);
    refused(ty, "needs a boolean condition", |k| k.size("n").select(1, 2));
    refused(ty, "a product of f16 and i8", |k| {
        tile(k, [16, 16], F16).matmul(tile(k, [16, 16], I8))
    });
    refused(ty, "cannot store f32 values in a tensor of i32", |k| {
        k.pointer("y", I32).row(1).store((0, 0), k.constant(1.0));
    });
    refused(ty, "a tile's origin must be i32, not f32", |k| {
        k.pointer("x", F32).row(1).load((0, 0.5), [1, 1])
    });
    refused(ty, "starts as f16 but becomes f32", |k| {
        k.range(0, 2).fold([k.zeros([1, 1], F16)], |_, [sum]| [sum + 1.0])
    });
    refused(ty, "cannot reduce bool", |k| tile(k, [4, 4], F32).lt(0).sum_along(Axis::Rows));
    refused(ty, "go through i32", |k| k.scalar("wide", I64).cast(F32));
    refused(ty, "argument `h` cannot be f16", |k| k.scalar("h", F16));
    refused(ty, "atomics work on i32", |k| k.pointer("x", F32).atomic_add(1));
    refused(ty, "does not fit an i32", |k| k.constant(u32::MAX));
}

#[test]
fn values_stay_where_they_are_known() {
    let usage = GraphError::Usage;
    refused(usage, "two arguments are called `n`", |k| [k.size("n"), k.size("n")]);
    refused(usage, "cannot name an argument", |k| k.size("n\ns_endpgm"));
    refused(usage, "call `grid` once", |k| [k.grid(1, 1, 1), k.grid(2, 1, 1)]);
    refused(usage, "the grid is computed at launch", |k| k.grid(k.pointer("n", I32).read(), 1, 1));
    refused(usage, "scratch memory is computed at launch", |k| {
        k.scratch(ScratchPolicy::None, F32, k.grid(k.size("n"), 1, 1)[0])
    });
    refused(usage, "earlier arguments", |k| k.size("m").default_to(k.size("n")));
    refused(usage, "must be a multiple of 2", |k| k.pointer("x", Fp4).offset(3));
    refused(usage, "carry it out", |k| {
        let mut escaped = k.constant(0);
        k.range(0, 2).for_each(|index| escaped = index);
        k.pointer("y", I32).row(1).store((0, 0), escaped);
    });
    let other = Box::leak(Box::new(Builder::new("other")));
    refused(usage, "another builder", |k| k.size("n") + other.size("n"));
    assert!(matches!(Builder::new("two words").finish(), Err(GraphError::Usage(_))));
}

#[test]
fn limits_are_stated() {
    fn nest(kernel: &Builder, depth: u32) {
        if depth > 0 {
            kernel.range(0, 2).for_each(|_| nest(kernel, depth - 1));
        }
    }
    let limit = GraphError::Limit;
    refused(limit, "a tile of 0x4", |k| tile(k, [0, 4], F32));
    refused(limit, "a tile of 4294967295x4294967295", |k| k.zeros([u32::MAX; 2], F32));
    refused(limit, "more than 256 operations", |k| {
        (0..300).fold(tile(k, [1, 1], F32), |x, _| x * x)
    });
    refused(limit, "at most 4096 operations", |k| (0..5000).for_each(|_| k.release()));
    refused(limit, "at most 64 arguments", |k| (0..65).map(|i| k.size(&format!("n{i}"))).count());
    refused(limit, "nest more than 16 deep", |k| nest(k, 17));
}

#[test]
fn the_first_mistake_is_the_one_reported() {
    refused(GraphError::Type, "cannot combine", |k| {
        let wrong = tile(k, [4, 4], F16) + k.size("n");
        wrong.matmul(tile(k, [8, 8], F16)).exp()
    });
}
