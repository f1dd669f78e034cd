//! Loops that memory bounds: factors that skip LDS, page tables, and loops with no product.

use wavesmith::{
    DataType::{self, F16, F32, I4, I8, I32},
    Kernel,
    Processor::{self, Gfx90a, Gfx942, Gfx950, Gfx1201},
    codegen::{Mapping, Options},
    graph::{Arguments, Axis, Blocking, Builder, Graph},
};

/// Holds the kernel of `graph` against the interpreter, and returns its plan as text.
pub(crate) fn verified(
    graph: &Graph,
    processor: Processor,
    mapping: Mapping,
    launches: &[Arguments],
) -> String {
    let plan = graph.plan(processor, &mapping).unwrap().to_string();
    let kernel = Kernel::from_graph_with(graph, processor, &mapping, &Options::default())
        .unwrap_or_else(|error| panic!("{error}\n{plan}"));
    for arguments in launches {
        let verification = kernel.verify_against(graph, arguments).unwrap();
        assert!(verification.passed(), "{verification}\n{plan}");
    }
    plan
}

#[derive(Clone, Copy)]
struct Skinny {
    weights: DataType,
    is_shuffled: bool,
    /// The parts into which the waves split K.
    parts: u32,
}

impl Skinny {
    /// 64 rows of weights, with a scale for each 64 of K unless they are f16, times 16 tokens.
    fn graph(self) -> Graph {
        let (kernel, rows, depth) = (Builder::new("skinny"), 64 / self.parts, 128 * self.parts);
        let k = kernel.size("k");
        let (pointer, blocking) =
            (kernel.pointer("a", self.weights), Blocking::operand_order(self.weights));
        let a = match self.is_shuffled {
            true => pointer.blocked(rows, k, k * 16, blocking),
            false => pointer.row_major(rows, k, k),
        };
        let scales = kernel.pointer("scales", F16).row_major(rows, k / 64, k / 64);
        let b = kernel.pointer("b", F16).column_major(k, 16, k);
        let steps = kernel.range(0, k.div_ceil(depth));
        let [sums] = steps.fold([kernel.zeros([64, 16], F32)], |step, [sums]| {
            let mut weights = a.load((0, step * depth), [rows, depth]);
            if self.weights != F16 {
                let scales = scales.load((0, step * (depth / 64)), [rows, depth / 64]);
                weights = (weights.cast(F32) * scales.repeat(Axis::Columns, 64)).cast(F16);
            }
            [sums.add_batched_product(weights, b.load((step * depth, 0), [depth, 16]))]
        });
        let parts = (0..self.parts).map(|part| sums.slice(Axis::Rows, part * rows, rows));
        let total = parts.reduce(|a, b| a + b).unwrap();
        kernel.pointer("d", F32).column_major(rows, 16, rows).store((0, 0), total);
        kernel.finish().unwrap()
    }
}

#[test]
fn weights_that_no_two_waves_share_skip_lds() {
    let launches = [64, 1984].map(|k| {
        let buffers = [("a", 64 * k), ("scales", k), ("b", 16 * k), ("d", 64 * 16)];
        buffers.into_iter().fold(Arguments::new().with("k", k as i32), |all, (name, length)| {
            all.with_random(name, length)
        })
    });
    let mut processors = Processor::REPRESENTATIVES.iter().copied().cycle();
    for weights in [F16, I8, I4] {
        for (is_shuffled, parts) in [(false, 1), (true, 1), (false, 4), (true, 4)] {
            let graph = Skinny { weights, is_shuffled, parts }.graph();
            let plan = verified(&graph, processors.next().unwrap(), Mapping::new(4), &launches);
            // Only the tokens are shared, and those only if all waves take the same K.
            assert_eq!(plan.matches(" in lds").count(), usize::from(parts == 1), "{plan}");
            assert!(plan.contains(" rotation "), "{plan}");
        }
    }
    let graph = Skinny { weights: I4, is_shuffled: true, parts: 1 }.graph();
    let plan = verified(&graph, Gfx950, Mapping::new(4).with_bypass_lds(false), &launches);
    assert_eq!(plan.matches(" in lds").count(), 2, "{plan}");
}

/// The sum of the rows that a page table names, as a product with ones if `multiplies`.
fn paged_sum(page: u32, multiplies: bool) -> Graph {
    let (kernel, rows) = (Builder::new("paged"), 64);
    let [length, pages] = ["length", "pages"].map(|name| kernel.size(name));
    let table = kernel.pointer("table", I32).row_major(length.div_ceil(page), 1, 1);
    let cache = kernel.pointer("cache", F16).row_major(pages * page, 128, 128);
    let run = if page.is_power_of_two() { page } else { 1 };
    let initial = kernel.zeros([if multiplies { 64 } else { 1 }, 128], F32);
    let [sums] = kernel.range(0, length.div_ceil(rows)).fold([initial], |step, [sums]| {
        let firsts = step * rows + kernel.indices(Axis::Rows, rows / run) * run;
        let entries = table.load((firsts / page, 0), [rows / run, 1]).repeat(Axis::Rows, run);
        let positions = step * rows + kernel.indices(Axis::Rows, rows);
        let slots = positions.lt(length).select(entries * page + positions % page, -1);
        let tile = cache.load((slots, 0), [rows, 128]);
        match multiplies {
            true => [sums.add_batched_product(kernel.filled([64, 32], F16, 1.0), tile)],
            false => [sums + tile.sum_along(Axis::Rows)],
        }
    });
    kernel.pointer("sums", F32).row_major(64, 128, 128).store((0, 0), sums);
    kernel.finish().unwrap()
}

#[test]
fn rows_behind_a_page_table_are_prefetched_for_any_page_size() {
    for (page, processor) in [(1, Gfx942), (3, Gfx1201), (16, Gfx950), (8, Gfx90a)] {
        let launches = [0, 5, 500].map(|length: u32| {
            // Two of every eleven pages lie outside the cache.
            let table = (0..500).map(|entry| f64::from(entry * 7 % 11 - 1));
            let arguments = Arguments::new().with("length", length).with("pages", 9);
            arguments
                .with_buffer("table", table)
                .with_random("cache", 9 * 128 * page as usize)
                .with_random("sums", 64 * 128)
        });
        for multiplies in [false, true] {
            let waves = if multiplies { 2 } else { 4 };
            let plan =
                verified(&paged_sum(page, multiplies), processor, Mapping::new(waves), &launches);
            assert_eq!(
                plan.matches(" paged").count(),
                3,
                "the kernel's name and two streams\n{plan}"
            );
        }
    }
}

#[test]
fn a_loop_with_no_product_loads_ahead_unless_it_would_miss_its_own_stores() {
    for (target, shift, runs_ahead) in [("y", 0, true), ("x", 0, true), ("x", 1024, false)] {
        let kernel = Builder::new("scale");
        let length = kernel.size("length");
        let [x, y] = ["x", "y"].map(|name| kernel.pointer(name, F32).row(length));
        kernel.range(0, length.div_ceil(1024)).for_each(|step| {
            let doubled = x.load((0, step * 1024), [1, 1024]) * 2.0;
            (if target == "x" { x } else { y }).store((0, step * 1024 + shift), doubled);
        });
        let launches = [0, 1000, 9 * 1024, 7001].map(|length: u32| {
            let arguments = Arguments::new().with("length", length);
            arguments.with_random("x", length as usize + 1).with_random("y", length as usize + 1)
        });
        for processor in [Gfx942, Gfx1201] {
            let plan = verified(&kernel.finish().unwrap(), processor, Mapping::new(4), &launches);
            assert_eq!(plan.contains(" rotation "), runs_ahead, "{plan}");
        }
    }
}
