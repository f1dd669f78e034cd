//! Layouts against what their digits mean, element by element.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const THREADS: Threads = Threads { wave_size: 8, waves: 2 };

fn parsed(indices: [&str; 3]) -> Layout {
    let [registers, lanes, waves] =
        indices.map(|text| text.split_whitespace().map(|digit| digit.parse().unwrap()));
    Layout::new(registers, lanes, waves)
}

/// Where `indices` lead.
fn apply(layout: &Layout, indices: [u32; 3]) -> [u32; 3] {
    let mut sum = [0; 3];
    for (digits, mut index) in layout.indices().into_iter().zip(indices) {
        for digit in digits {
            sum[digit.axis] += index % digit.size * digit.stride;
            index /= digit.size;
        }
    }
    sum
}

fn all_indices(layout: &Layout) -> Vec<[u32; 3]> {
    let [a, b, c] = layout.indices().map(count);
    (0..a * b * c).map(|at| [at % a, at / a % b, at / a / b]).collect()
}

/// A layout of a 12x8 tile, with its prime digits dealt at random.
fn random_layout(rng: &mut Rng) -> Layout {
    let mut rows = [2, 2, 3];
    rng.shuffle(&mut rows);
    let mut digits = Vec::new();
    for (axis, sizes) in [rows, [2; 3]].into_iter().enumerate() {
        digits.extend((0..3).map(|at| Digit::new(sizes[at], axis, sizes[..at].iter().product())));
    }
    digits.extend([Digit::replicas(2); 2]);
    rng.shuffle(&mut digits);
    let (mut binary, mut registers): (Vec<_>, Vec<_>) = digits.iter().partition(|d| d.size == 2);
    registers.extend(binary.drain(4..).filter(|digit: &Digit| digit.stride > 0));
    rng.shuffle(&mut registers);
    Layout::new(registers, binary[..3].to_vec(), [binary[3]])
}

#[test]
fn a_layout_followed_by_an_inverse_finds_each_element() {
    let (mut rng, mut composed) = (Rng::with_seed(1), 0);
    for _ in 0..300 {
        let (from, to) = (random_layout(&mut rng), random_layout(&mut rng));
        let Some(sources) = to.then(&from.inverse().unwrap()) else { continue };
        composed += 1;
        for indices in all_indices(&to) {
            assert_eq!(apply(&from, apply(&sources, indices)), apply(&to, indices));
        }
    }
    assert!(composed > 100, "only {composed} pairs compose");
}

#[test]
fn a_conversion_takes_the_cheapest_route() {
    let from = parsed(["4c1", "4r1 2x", "2r4"]);
    let route = |to| match from.route_to(&parsed(to)) {
        Route::None => "none",
        Route::WithinLane(_) => "within a lane",
        Route::AcrossLanes(_) => "across lanes",
        Route::ThroughLds => "through LDS",
    };
    assert_eq!(route(["2c2 2c1", "4r1 2x", "2r4"]), "none");
    assert_eq!(route(["2c1", "4r1 2c2", "2r4"]), "within a lane");
    assert_eq!(route(["2r1", "4c1 2r2", "2r4"]), "across lanes");
    assert_eq!(route(["2c1", "8r1", "2c2"]), "through LDS");
    assert_eq!(Layout::uniform(THREADS).cover(), [1, 1]);
}

#[test]
fn a_coalesced_layout_holds_each_element_exactly_once() {
    let mut random = Rng::with_seed(1);
    for _ in 0..200 {
        let shape = [random.u32(1..200), 8 * random.u32(1..40)];
        let threads = Threads { wave_size: 64, waves: random.u32(1..=8) };
        let layout = Coalescing::new(shape, random.usize(..2), 16, threads).best().loads().layout;
        let mut seen = BTreeSet::new();
        for origin in layout.thread_origins() {
            for index in 0..layout.len() {
                let offset = layout.offset(index);
                assert_eq!(layout.index_of(offset), index);
                assert!(seen.insert([origin[0] + offset[0], origin[1] + offset[1]]));
            }
        }
        let cover = layout.cover();
        assert!(cover[0] >= shape[0] && cover[1] >= shape[1]);
        assert_eq!(seen.len() as u32, cover[0] * cover[1]);
    }
}

#[test]
fn rows_of_128_bytes_take_eight_lanes_of_16() {
    let threads = Threads { wave_size: 64, waves: 4 };
    let layout = Coalescing::new([256, 64], 1, 16, threads).best().loads().layout;
    assert_eq!((layout.run(1), layout.len()), (8, 64));
    assert_eq!(layout.thread_origins()[64 + 9], [9, 8]);
}
