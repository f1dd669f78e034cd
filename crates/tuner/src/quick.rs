//! The best guesses, found by looking at a small part of the candidates.
//!
//! A tile's M and N decide how evenly the GPU is filled, which follows no pattern, so each pair is
//! tried, but in one likely shape only. The few best pairs then try every shape with the split that
//! they found, and their best shapes try every split.

use kernels::GemmSpec;

use crate::{
    candidates::Guess,
    space::{Shape, Space},
};

/// The pairs of M and N that try every shape, and the shapes that then try every split.
const PAIRS: usize = 8;
const SHAPES: usize = 6;
/// The guesses that are worth generating before the other pairs are.
const GUESSES: usize = 4;
/// The bytes from which a K step hides its barriers.
const LONG_STEP: f64 = 17408.0;
/// The sums up to which a tile likely needs a deeper pipeline, and from which it needs more waves.
const SMALL_TILE: u32 = 128 * 128;
const LARGE_TILE: u32 = 128 * 256;

/// A thread's registers for sums, from which a tile counts as large.
const MANY_SUMS: u32 = 96;
/// The most registers that a large tile's prefetched steps may take: alone, and with its sums.
const MOST_WAITING: u32 = 96;
const MOST_HELD: u32 = 160;

/// Whether `shape` may well run out of registers. A search can afford to find out, and a guess cannot.
fn is_crowded(spec: &GemmSpec, &Shape { tile: [m, n, k], waves, stages, .. }: &Shape) -> bool {
    let limits = spec.target.limits();
    let bits_of_a_register = 32 * waves * limits.wave_size;
    let sums = m * n * spec.accumulator().bits() / bits_of_a_register;
    let step_bits = k * (m * spec.type_a.bits() + n * spec.type_b.bits());
    let waiting = (stages - 1) * step_bits / bits_of_a_register;
    let are_sums_apart = limits.agprs > 0 && waves <= limits.simds;
    // A second product in each step has its own sums and scales.
    let scales_twice = spec.scales_sums([m, n, k]) && spec.scales.depth().is_some_and(|it| k > it);
    3 * sums >= 2 * MANY_SUMS && waiting > MOST_WAITING
        || sums >= MANY_SUMS && (scales_twice || !are_sums_apart && sums + waiting > MOST_HELD)
}

/// The most promising candidates of `space`, the best first.
pub(crate) fn best(space: &Space<'_>) -> impl Iterator<Item = Guess> + use<> {
    let mut tiles = space.tiles();
    tiles.retain(|tile| space.is_predictable(tile[0]));
    let pairs = tiles.chunk_by(|a, b| a[..2] == b[..2]);
    let mut pairs: Vec<_> =
        pairs.filter_map(|tiles| Some((likely(space, tiles)?, tiles))).collect();
    pairs.sort_by(|a, b| a.0.order(&b.0));

    let mut shapes = Vec::new();
    for &(Guess { split, .. }, tiles) in pairs.iter().take(PAIRS) {
        for &tile in tiles {
            let with_split = |shape| space.guesses(shape, &[split]).next();
            shapes.extend(roomy(space, tile).filter_map(with_split));
        }
    }
    let with_best_split =
        |Guess { shape, .. }| space.guesses(shape, &space.splits(shape.tile)).min_by(Guess::order);
    // The best guesses are often alike, and the generator may refuse them all for one cause.
    let others: Vec<_> = pairs.iter().take(PAIRS).map(|&(guess, _)| guess).collect();
    fastest(fastest(shapes, SHAPES).filter_map(with_best_split).collect(), GUESSES).chain(others)
}

fn fastest(mut guesses: Vec<Guess>, count: usize) -> impl Iterator<Item = Guess> {
    guesses.sort_by(Guess::order);
    guesses.into_iter().take(count)
}

/// The shapes of `tile` that should fit in registers. Only the narrowest instruction is kept, as
/// arithmetic sees nothing in a wider one but its power.
fn roomy<'a>(space: &'a Space<'_>, tile: [u32; 3]) -> impl Iterator<Item = Shape> + use<'a> {
    let instruction = space.instructions(tile).next();
    let shapes = instruction.into_iter().flat_map(move |it| space.shapes_with(tile, it));
    shapes.filter(|shape| !is_crowded(space.spec, shape))
}

/// A good candidate among `tiles`, which differ only in K.
fn likely(space: &Space<'_>, tiles: &[[u32; 3]]) -> Option<Guess> {
    let is_short = |&[m, n, k]: &[u32; 3]| space.tiling([m, n, k]).step_bytes([m, n]) < LONG_STEP;
    // The shallowest step uses only half of each cache line.
    let usual = tiles.partition_point(is_short).max(1).min(tiles.len() - 1);
    tiles[..=usual].iter().rev().find_map(|&tile| {
        let (stages, waves) = match tile[0] * tile[1] {
            ..=SMALL_TILE => (3, 4),
            LARGE_TILE.. => (2, 8),
            _ => (2, 4),
        };
        let mut shapes: Vec<_> = roomy(space, tile).collect();
        shapes.sort_by_key(|it| (it.stages.abs_diff(stages), it.stages, it.waves.abs_diff(waves)));
        let splits = space.likely_splits(tile);
        shapes.into_iter().find_map(|shape| space.guesses(shape, &splits).min_by(Guess::order))
    })
}

#[cfg(test)]
mod tests {
    use gpu_arch::{DataType, Product};
    use kernels::{GemmProblem, Scales};
    use wavesim::timing::Gpu;

    use super::*;

    #[test]
    fn the_best_guess_is_nearly_that_of_the_whole_space() {
        let mut ratios = Vec::new();
        // Steps of irrational sizes spread the problems over every octave.
        for index in 0..100 {
            let gpu = ["MI300X", "MI355X", "MI300X", "MI355X", "RX9070XT"][index % 5];
            let gpu = Gpu::new(Product::named(gpu).unwrap());
            let (target, f16) = (gpu.product.processor, DataType::F16);
            let spec = match index % 4 {
                0 => GemmSpec::quantised(target, DataType::I4, f16).with_scales(Scales::Group(128)),
                1 => GemmSpec::new(target, DataType::Fp8).with_scales(Scales::Block128),
                _ => GemmSpec::new(target, f16),
            };
            let size = |prime: f64, [least, most]: [f64; 2]| {
                (least + (most - least) * (prime.sqrt() * index as f64).fract()).exp2() as u32
            };
            let [m, n, k] = [size(2.0, [7., 15.]), size(3.0, [2., 14.]), size(5.0, [7., 15.])];
            let problem = GemmProblem::new(m, n, k.next_multiple_of(64));
            let space = Space::new(&gpu, &spec, &problem, index % 7 != 0);
            let least = space.ranked().into_iter().find(|Guess { shape, .. }| {
                !is_crowded(&spec, shape) && space.is_predictable(shape.tile[0])
            });
            ratios.push(best(&space).next().unwrap().microseconds / least.unwrap().microseconds);
        }
        let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
        assert!(mean < 1.01 && ratios.iter().all(|&ratio| ratio < 1.12), "{ratios:?}");
    }
}
