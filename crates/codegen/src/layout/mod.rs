//! Where a tile's elements are: in which wave, lane and register, or at which LDS address.

mod image;
mod spread;

pub(crate) use image::{Image, Pieces};
use smallvec::SmallVec;
pub(crate) use spread::Spread;

use crate::graph::Shape;

/// A row and a column, indexed by axis.
pub(crate) type Point = [u32; 2];

/// One digit of a register, lane or wave index: a step in it moves `stride` along `axis`. With a
/// stride of zero, all its values hold the same elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub(crate) size: u32,
    pub(crate) axis: usize,
    pub(crate) stride: u32,
}

/// The digits of one index, least significant first.
pub(crate) type Digits = SmallVec<[Digit; 6]>;

impl Digit {
    pub(crate) const fn new(size: u32, axis: usize, stride: u32) -> Self {
        Self { size, axis, stride }
    }

    pub(crate) const fn replicas(size: u32) -> Self {
        Self::new(size, 0, 0)
    }

    /// The same digit as binary digits, and then what is left of its size.
    pub(crate) fn bits(self) -> impl Iterator<Item = Self> {
        let count = self.size.trailing_zeros();
        let part = move |size, bit: u32| Self { size, stride: self.stride << bit, ..self };
        let odd = part(self.size >> count, count);
        (0..count).map(move |bit| part(2, bit)).chain((odd.size > 1).then_some(odd))
    }
}

/// `digits` without those of size one, and with neighbours that continue each other joined.
pub(crate) fn merged(digits: impl IntoIterator<Item = Digit>) -> Digits {
    let mut merged = Digits::new();
    for digit in digits.into_iter().filter(|digit| digit.size > 1) {
        let digit = if digit.stride == 0 { Digit::replicas(digit.size) } else { digit };
        match merged.last_mut() {
            Some(last) if last.axis == digit.axis && last.stride * last.size == digit.stride => {
                last.size *= digit.size;
            }
            _ => merged.push(digit),
        }
    }
    merged
}

fn count(digits: &[Digit]) -> u32 {
    digits.iter().map(|digit| digit.size).product()
}

fn position(digits: &[Digit], mut index: u32) -> Point {
    let mut point = [0; 2];
    for digit in digits {
        point[digit.axis] += index % digit.size * digit.stride;
        index /= digit.size;
    }
    point
}

/// The [`position`] of every index, in order.
fn positions<'a>(digits: impl IntoIterator<Item = &'a Digit>) -> Vec<Point> {
    let mut points = vec![[0; 2]];
    for digit in digits {
        for earlier in 0..points.len() * (digit.size as usize - 1) {
            let mut next = points[earlier];
            next[digit.axis] += digit.stride;
            points.push(next);
        }
    }
    points
}

/// A map from (wave, lane, register) to a tile's coordinates: the sum of what each index adds.
///
/// It may cover more than the tile. Elements of the overhang are never stored or reduced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) registers: Digits,
    pub(crate) lanes: Digits,
    pub(crate) waves: Digits,
    /// Elements that a matrix instruction accumulates in adjacent registers, or 1.
    pub(crate) tuple: u32,
}

impl Layout {
    pub(crate) fn new(
        registers: impl IntoIterator<Item = Digit>,
        lanes: impl IntoIterator<Item = Digit>,
        waves: impl IntoIterator<Item = Digit>,
    ) -> Self {
        Self { registers: merged(registers), lanes: merged(lanes), waves: merged(waves), tuple: 1 }
    }

    /// A scalar, which every thread holds.
    pub(crate) fn uniform(wave_size: u32, waves: u32) -> Self {
        Self::new([], [Digit::replicas(wave_size)], [Digit::replicas(waves)])
    }

    /// Elements in each thread.
    pub(crate) fn len(&self) -> u32 {
        count(&self.registers)
    }

    /// Where a thread's element `index` is, relative to its first.
    pub(crate) fn offset(&self, index: u32) -> Point {
        position(&self.registers, index)
    }

    /// The inverse of [`Self::offset`]. It ignores an axis without register digits, which makes a
    /// single row or column broadcast.
    pub(crate) fn index_of(&self, offset: Point) -> u32 {
        let digits = self.registers.iter().rev();
        digits
            .fold(0, |sum, digit| sum * digit.size + offset[digit.axis] / digit.stride % digit.size)
    }

    /// Where the first element of each lane of the first wave is.
    pub(crate) fn lane_origins(&self) -> Vec<Point> {
        positions(&self.lanes)
    }

    /// Where the first element of each thread is.
    pub(crate) fn thread_origins(&self) -> Vec<Point> {
        positions(self.lanes.iter().chain(&self.waves))
    }

    /// The tile's shape with its overhang.
    pub(crate) fn cover(&self) -> Shape {
        let mut cover = [1; 2];
        for digit in self.registers.iter().chain(&self.lanes).chain(&self.waves) {
            cover[digit.axis] += (digit.size - 1) * digit.stride;
        }
        cover
    }

    /// Whether each thread holds the same elements in both, in whatever order.
    pub(crate) fn same_threads(&self, other: &Self) -> bool {
        self.lanes == other.lanes && self.waves == other.waves && self.cover() == other.cover()
    }

    pub(crate) fn map(&self, change: impl Fn(Digit) -> Digit) -> Self {
        let [registers, lanes, waves] = [&self.registers, &self.lanes, &self.waves]
            .map(|digits| digits.iter().copied().map(&change));
        Self::new(registers.filter(|digit| digit.stride > 0), lanes, waves)
    }

    pub(crate) fn transposed(&self) -> Self {
        self.map(|digit| Digit { axis: 1 - digit.axis, ..digit })
    }

    /// The layout of a single row or column that broadcasts along `axis` without moving.
    pub(crate) fn reduced(&self, axis: usize) -> Self {
        self.map(|digit| if digit.axis == axis { Digit::replicas(digit.size) } else { digit })
    }

    /// The layout that an operand of `shape` needs to meet a tile of `full` shape in this one.
    pub(crate) fn narrowed(&self, full: Shape, shape: Shape) -> Self {
        let axes = (0..2).filter(|&axis| shape[axis] != full[axis]);
        axes.fold(self.clone(), |layout, axis| layout.reduced(axis))
    }

    /// The same elements, with each thread's in order along `axis` first.
    pub(crate) fn along(&self, axis: usize) -> Self {
        let mut registers = self.registers.clone();
        registers.sort_by_key(|digit| (digit.axis != axis, digit.stride));
        Self { registers: merged(registers), tuple: 1, ..self.clone() }
    }

    /// How many of a thread's consecutive elements are neighbours along `axis`.
    pub(crate) fn run(&self, axis: usize) -> u32 {
        let first = self.registers.first().filter(|digit| digit.axis == axis && digit.stride == 1);
        first.map_or(1, |digit| digit.size)
    }
}

/// The largest power of two that divides `value` and is at most `limit`.
pub(crate) fn dividing_power_of_two(value: u32, limit: u32) -> u32 {
    1 << value.trailing_zeros().min(limit.max(1).ilog2())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_spread_holds_each_element_exactly_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let shape = [random.u32(1..200), 8 * random.u32(1..40)];
            let (waves, contiguous) = (random.u32(1..=8), random.usize(..2));
            let layout = Spread::new(shape, contiguous, 16, 64, waves).best().copy();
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
        let layout = Spread::new([256, 64], 1, 16, 64, 4).best().copy();
        assert_eq!((layout.run(1), layout.len()), (8, 64));
        assert_eq!(layout.thread_origins()[64 + 9], [9, 8]);
    }
}
