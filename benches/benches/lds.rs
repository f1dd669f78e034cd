//! The LDS model. Targets: a 64-lane prediction in 500 ns, and a layout search in 1 ms.

use std::hint::black_box;

use criterion::Criterion;
use wavesmith::{
    gpu_arch::Processor,
    ldsmodel::{Lds, Op, Pattern, Tile, lane_addresses},
};

fn main() -> Result<(), wavesmith::ldsmodel::Error> {
    let mut criterion = Criterion::default().configure_from_args();
    let (read, write) = (Op::read(16)?, Op::write(16)?);
    for processor in [Processor::Gfx942, Processor::Gfx950] {
        let lds = Lds::new(processor);
        let mut group = criterion.benchmark_group(format!("lds/{processor}"));
        for (name, address) in [("free", "16*l"), ("worst", "256*l"), ("broadcast", "16*(l&1)")] {
            let addresses = lane_addresses(address, 0, 64)?;
            group.bench_function(format!("b128/{name}"), |bencher| {
                bencher.iter(|| lds.cost(black_box(read), black_box(&addresses)));
            });
        }

        let writes: Vec<_> = (0..64).map(|l| (l / 8, 16 * (l % 8))).collect();
        let reads: Vec<_> = (0..64).map(|l| (l % 16, 16 * (l / 16))).collect();
        let patterns = [Pattern::new(write, &writes), Pattern::new(read, &reads).weight(2)];
        let tile = Tile::new(256, 128);
        for (name, tile) in [("swizzle", tile), ("padding", tile.unit(128))] {
            group.bench_function(format!("search 256x64 f16/{name}"), |bencher| {
                bencher.iter(|| lds.search(black_box(&tile), &patterns));
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
