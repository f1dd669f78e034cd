//! The allocators, through their public interface.

use gpu_arch::RegisterFile;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use regalloc::{
    Allocation, AllocationError, AllocationOptions, LdsAllocator, LdsError, RegisterAllocator,
    Strategy,
};

const ANYWHERE: AllocationOptions = AllocationOptions::new();

/// A file of `picture.len()` registers that has been full, with `#` still in use.
fn file(picture: &str, strategy: Strategy) -> RegisterAllocator {
    let size = picture.len() as u32;
    let mut allocator = RegisterAllocator::new(RegisterFile::Vector, size).with_strategy(strategy);
    allocator.reserve(0..size).unwrap();
    for (index, _) in (0..).zip(picture.chars()).filter(|(_, mark)| *mark == '.') {
        allocator.free_run(index..index + 1);
    }
    allocator
}

#[test]
fn strategies_pick_their_documented_hole() {
    let pair = ANYWHERE.aligned(2);
    let pick = |picture, strategy| file(picture, strategy).find(2, pair);
    assert_eq!(pick("....##..#", Strategy::FirstFit), Some(0));
    assert_eq!(pick("....##..#", Strategy::PerfectFit), Some(6));
    assert_eq!(pick("#....##.....#", Strategy::PerfectFit), Some(10));
    assert_eq!(pick("#....###....", Strategy::PerfectFit), Some(2));
    assert_eq!(pick("#..#", Strategy::PerfectFit), None);
}

#[test]
fn a_short_last_chunk_takes_only_its_own_width() {
    let mut allocator = file("..#.#...", Strategy::FirstFit);
    let allocation = allocator.allocate(5, ANYWHERE.chunked(2)).unwrap();
    assert_eq!(allocation.chunks(), [0..2, 5..7, 3..4]);
}

#[test]
fn tuples_stay_in_one_bank() {
    let mut allocator = RegisterAllocator::new(RegisterFile::Vector, 1024);
    allocator.reserve(0..250).unwrap();
    assert_eq!(allocator.find(8, ANYWHERE), Some(256));
    assert_eq!(allocator.find(8, ANYWHERE.in_low_bank()), None);
    assert_eq!(allocator.find(6, ANYWHERE.in_low_bank()), Some(250));
}

#[test]
fn exhaustion_names_the_file_the_shortfall_and_what_is_live() {
    let error = file("##.#####..", Strategy::PerfectFit).allocate(5, ANYWHERE).unwrap_err();
    assert_eq!(
        error.to_string(),
        "out of VGPRs: 5 requested and 3 of 10 free, 3 short of a fit (live: 0-1, 3-7); keep \
         fewer values live at once"
    );
}

#[test]
fn senseless_requests_are_refused() {
    let mut allocator = RegisterAllocator::new(RegisterFile::Scalar, 102);
    for (count, options) in
        [(0, ANYWHERE), (1, ANYWHERE.aligned(0)), (2, ANYWHERE.chunked(0)), (1, ANYWHERE.phased(1))]
    {
        let result = allocator.allocate(count, options);
        assert!(matches!(result, Err(AllocationError::InvalidRequest { .. })), "{options:?}");
    }
    assert!(matches!(
        allocator.allocate(u32::MAX, ANYWHERE),
        Err(AllocationError::Exhausted { .. })
    ));
    assert!(matches!(allocator.reserve(100..104), Err(AllocationError::Unavailable { .. })));
}

#[test]
fn lds_holes_merge_and_the_peak_stays() {
    let mut lds = LdsAllocator::new(1024);
    let [a, b, _] = [256, 256, 256].map(|bytes| lds.allocate(bytes, 16).unwrap());
    lds.free(a);
    assert!(matches!(lds.allocate(512, 16), Err(LdsError::Exhausted { short_by: 256, .. })));
    lds.free(b);
    assert_eq!(lds.allocate(4, 4).unwrap().offset, 0);
    assert_eq!(lds.allocate(384, 128).unwrap().offset, 128);
    assert_eq!((lds.live_bytes(), lds.high_water_mark()), (644, 768));
    assert!(matches!(lds.allocate(24, 16), Err(LdsError::InvalidRequest { .. })));
    assert!(matches!(lds.allocate(24, 0), Err(LdsError::InvalidRequest { .. })));
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// Checked against a plain array of flags.
    #[test]
    fn live_allocations_never_overlap(
        first_fit: bool,
        capacity in 1..400u32,
        steps in prop::collection::vec((1..40u32, 1..40u32, 1..5u32, 0..4u32, 0..60usize), 0..80),
    ) {
        let strategy = if first_fit { Strategy::FirstFit } else { Strategy::PerfectFit };
        let mut allocator =
            RegisterAllocator::new(RegisterFile::Vector, capacity).with_strategy(strategy);
        let mut taken = vec![false; capacity as usize];
        let mut live: Vec<Allocation> = Vec::new();
        let mut peak = 0;
        for (count, chunk, alignment, phase, victim) in steps {
            let phase = phase % alignment;
            let options = ANYWHERE.chunked(chunk).aligned(alignment).phased(phase);
            let trial = allocator.trial(count, options);
            prop_assert_eq!(&trial, &allocator.allocate(count, options).ok());
            if let Some(allocation) = trial {
                prop_assert_eq!(allocation.indices().count() as u32, count);
                for run in allocation.chunks() {
                    prop_assert_eq!(run.start % alignment, phase);
                    prop_assert_eq!(run.start / 256, (run.end - 1) / 256);
                }
                for index in allocation.indices() {
                    prop_assert!(!std::mem::replace(&mut taken[index as usize], true));
                    peak = peak.max(index + 1);
                }
                live.push(allocation);
            } else if chunk >= count {
                let fits = (phase..capacity).step_by(alignment as usize).any(|start| {
                    start % 256 + count <= 256
                        && (start..start + count).all(|i| taken.get(i as usize) == Some(&false))
                });
                prop_assert!(!fits, "a hole was overlooked");
            }
            if victim < live.len() {
                let allocation = live.swap_remove(victim);
                allocation.indices().for_each(|index| taken[index as usize] = false);
                allocator.free(&allocation);
            }
            prop_assert_eq!(allocator.free_count() as usize, taken.iter().filter(|t| !**t).count());
            prop_assert_eq!(allocator.high_water_mark(), peak);
        }
    }
}
