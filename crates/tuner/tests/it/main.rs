//! What the tuner picks. `cargo xtask tune-check` compares it with a full search.

mod launches;
mod selecting;

use gpu_arch::{DataType, Processor, Product};
use kernels::{
    AttentionProblem, AttentionSpec, DecodeProblem, DecodeSpec, GemmProblem, GemmSpec, Spec, Split,
};
use tuner::{Compilation, Error, Limit, Ranking, Tuner};

fn mi300x() -> Tuner {
    Tuner::new(Product::named("MI300X").unwrap())
}

/// An f16 spec that leaves little to search, so that tests are quick.
fn pinned(tile: [u32; 3]) -> GemmSpec {
    GemmSpec::new(Processor::Gfx942, DataType::F16).with_tile(tile).with_waves(4).with_stages(2)
}

fn tune(spec: &GemmSpec, [m, n, k]: [u32; 3]) -> Ranking {
    mi300x().tune(spec, &GemmProblem::new(m, n, k)).unwrap()
}

#[test]
fn a_full_grid_is_not_split_and_stays_below_the_peak() {
    let ranking = tune(&pinned([128, 128, 32]), [128 * 32, 128 * 38, 4096]);
    let best = ranking.best();
    assert_eq!(
        (best.spec.split, best.workgroups, best.limit),
        (Split::None, 4 * 304, Limit::Compute)
    );
    assert_eq!(best.spec.instruction, Some([16, 16, 16].into()));
    // AMD's white paper gives 2048 f16 FLOPs per cycle for each of 304 compute units.
    let in_the_loop = 304.0 * 2048.0 * f64::from(best.clock_mhz) / 1e6 * best.mfma_busy;
    assert!(best.mfma_busy < 1.0 && (0.7 * in_the_loop..in_the_loop).contains(&best.tflops));
    assert!(ranking.candidates().is_sorted_by_key(|candidate| candidate.microseconds));
}

#[test]
fn few_tiles_of_a_deep_product_are_split() {
    let ranking = tune(&pinned([64, 64, 32]), [128, 128, 1 << 16]);
    assert!(ranking.best().workgroups >= 64, "{:?}", ranking.best());
    let kept = tune(&pinned([64, 64, 32]).with_split(Split::SplitK(5)), [128, 128, 1 << 16]);
    assert_eq!(kept.best().workgroups, 4 * 5);
}

#[test]
fn a_skinny_product_cannot_beat_the_memory() {
    let spec = pinned([16, 128, 64]);
    let fast_clock = mi300x().with_clock_mhz(4000.try_into().unwrap());
    let ranking = fast_clock.tune(&spec, &GemmProblem::new(1, 128 * 304, 8192)).unwrap();
    // B alone, at the MI300X's peak of 5.3 TB/s.
    let least = 128.0 * 304.0 * 8192.0 * 2.0 / 5.3e6;
    assert_eq!((ranking.best().limit, ranking.best().clock_mhz), (Limit::Memory, 4000));
    assert!((least..2.0 * least).contains(&ranking.best().microseconds));
}

#[test]
fn open_choices_are_pruned_and_filled_in() {
    let ranking = tune(&GemmSpec::new(Processor::Gfx942, DataType::F16), [8, 40, 256]);
    assert!(ranking.timed() < ranking.considered());
    assert_eq!(ranking.best().spec.tile.unwrap().0[0], 16);
}

#[test]
fn impossible_requests_name_their_cause() {
    let refusal =
        |spec: &GemmSpec, m| mi300x().tune(spec, &GemmProblem::new(m, 64, 64)).unwrap_err();
    assert_eq!(refusal(&pinned([64, 64, 32]), 0), Error::Size);
    let elsewhere = GemmSpec::new(Processor::Gfx950, DataType::F16);
    assert!(matches!(refusal(&elsewhere, 64), Error::WrongGpu { .. }));
    for spec in [GemmSpec::new(Processor::Gfx942, DataType::Fp4), pinned([1024; 3]), pinned([0; 3])]
    {
        assert!(matches!(refusal(&spec, 64), Error::Generate(_)));
    }
}

/// 256 rows of eight million f16 span 4 GiB, which is beyond a buffer's reach.
#[test]
fn a_tile_that_would_take_the_slow_loop_is_avoided() {
    let spec = GemmSpec::new(Processor::Gfx942, DataType::F16).with_waves(4).with_stages(2);
    let size = [256, 256, 8_000_000];
    let (open, large) = (tune(&spec, size), tune(&spec.clone().with_tile([256, 256, 32]), size));
    let [m, n, _] = open.best().spec.tile.unwrap().0;
    assert!(u64::from(m.max(n)) * 8_000_000 * 2 < 1 << 31, "{m}x{n}");
    assert!(open.best().microseconds < 0.8 * large.best().microseconds);
}

#[test]
fn few_queries_get_a_small_tile_of_attention() {
    let spec = AttentionSpec::new(Processor::Gfx942, DataType::F16, 64).into();
    let ranking = mi300x().tune_any(&spec, &AttentionProblem::new(4, 256).into()).unwrap();
    let Spec::Attention(best) = &ranking.best().spec else { panic!("{ranking:?}") };
    assert!(best.tile.unwrap().0[0] < 256 && ranking.best().workgroups > 4, "{best:?}");
}

#[test]
fn a_plain_product_of_many_tokens_is_suited_only_if_it_is_launched_at_once() {
    let spec = Spec::from(GemmSpec::new(Processor::Gfx942, DataType::F16));
    // A few tiles would leave the GPU idle.
    let deep = GemmProblem::new(128, 128, 1 << 16).into();
    let suited = mi300x().suit(&spec, &deep, Compilation::JustInTime);
    assert_ne!(suited[0].gemm().unwrap().split, Split::None);
    assert_eq!(mi300x().suit(&spec, &deep, Compilation::AheadOfTime), []);
    assert_eq!(mi300x().suit(&pinned([64, 64, 32]).into(), &deep, Compilation::JustInTime), []);
}

/// gfx950 has an fp8 instruction for a K of 32, but at half the rate of the one for 128.
#[test]
fn a_large_product_gets_an_instruction_of_the_full_rate() {
    let spec = GemmSpec::new(Processor::Gfx950, DataType::Fp8).into();
    let tuner = Tuner::new(Product::named("MI355X").unwrap());
    for size in [[8192; 3], [14336, 8192, 4096], [4096, 4096, 14336]] {
        let problem = GemmProblem::new(size[0], size[1], size[2]).into();
        let suited = tuner.suit(&spec, &problem, Compilation::JustInTime);
        assert_eq!(suited[0].gemm().unwrap().instruction.unwrap().0[2], 128, "{size:?}");
    }
}

#[test]
fn decode_gets_the_same_tile_whenever_it_is_generated() {
    let spec = DecodeSpec::new(Processor::Gfx942, DataType::F16).into();
    let crowded = DecodeProblem::new(1, 32, 999).with_kv_heads(1).into();
    let [early, late] = [Compilation::AheadOfTime, Compilation::JustInTime]
        .map(|compilation| mi300x().suit(&spec, &crowded, compilation));
    assert_eq!(early, late);
    assert!(matches!(&early[0], Spec::Decode(spec) if spec.tile.unwrap().0[0] == 32));
}
