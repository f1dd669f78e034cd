//! Where a tile's elements are.
//!
//! A [`Layout`] maps up to three indices to coordinates. Each index is a number in mixed radix, and
//! a step in one of its [`Digit`]s moves a fixed distance along one axis. This one gives each of 64
//! lanes four neighbours in a row, and has two waves share a 16x32 tile by rows:
//!
//! ```text
//! registers [4c1] lanes [8c4 8r1] waves [2r8]
//! ```
//!
//! Register 3 of lane 9 in wave 1 is at column 3·1 + 1·4 = 7, and row 1·1 + 1·8 = 9.
//!
//! Mostly the indices are a register, a lane and a wave. But the same type also maps a row and a
//! column to somewhere else, and [`Layout::then`] and [`Layout::inverse`] join the two uses:
//!
//! | To get | Compose |
//! |---|---|
//! | An operand whose K is renumbered | The instruction's layout, then the renumbering |
//! | Where a pre-shuffled tensor keeps a lane's elements | The operand's layout, then the tensor's |
//! | Which lane and register a conversion takes each element from | The new layout, then the old one's inverse |

mod algebra;
mod coalescing;
mod conversion;
mod flips;
mod footprint;
mod image;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr, sync::Arc};

pub(crate) use coalescing::Coalescing;
pub(crate) use conversion::Route;
pub(crate) use flips::Term;
pub(crate) use footprint::Footprint;
pub(crate) use image::{Image, LdsPattern, Vectors};
use smallvec::SmallVec;

use crate::graph::Shape;

/// A row and a column, indexed by axis.
pub(crate) type Point = [u32; 2];

/// The indices of a layout in registers, and the axes of its inverse.
pub(crate) const REGISTER: usize = 0;
pub(crate) const LANE: usize = 1;
pub(crate) const WAVE: usize = 2;

/// The threads of a workgroup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Threads {
    pub(crate) wave_size: u32,
    pub(crate) waves: u32,
}

/// One digit of an index: a step in it moves `stride` along `axis`. With a stride of zero, all its
/// values hold the same elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

    pub(crate) fn moves_along(self, axis: usize) -> bool {
        self.axis == axis && self.stride > 0
    }

    /// The same digit as binary digits, and then what is left of its size.
    pub(crate) fn bits(self) -> impl Iterator<Item = Self> {
        let count = self.size.trailing_zeros();
        let part = move |size, bit: u32| Self { size, stride: self.stride << bit, ..self };
        let odd = part(self.size >> count, count);
        (0..count).map(move |bit| part(2, bit)).chain((odd.size > 1).then_some(odd))
    }
}

/// [`Digit::bits`] of each.
pub(crate) fn bits(digits: &[Digit]) -> impl Iterator<Item = Digit> {
    digits.iter().flat_map(|digit| digit.bits())
}

/// How many values an index with these digits has.
pub(crate) fn count(digits: &[Digit]) -> u32 {
    digits.iter().map(|digit| digit.size).product()
}

/// The digits of a layout in the making.
#[derive(Default)]
struct Merging {
    digits: SmallVec<[Digit; 16]>,
    /// Where those of the latest index start.
    start: usize,
}

impl Merging {
    /// Adds the digits of an index, and gives the position after them.
    #[inline]
    fn index(&mut self, digits: impl IntoIterator<Item = Digit>) -> u32 {
        digits.into_iter().for_each(|digit| self.push(digit));
        self.start = self.digits.len();
        self.start as u32
    }

    /// Drops a digit of size one, and joins one that continues the digit before.
    #[inline(never)]
    fn push(&mut self, digit: Digit) {
        let digit = if digit.stride == 0 { Digit::replicas(digit.size) } else { digit };
        match self.digits[self.start..].last_mut() {
            _ if digit.size <= 1 => {}
            Some(last) if last.axis == digit.axis && last.stride * last.size == digit.stride => {
                last.size *= digit.size;
            }
            _ => self.digits.push(digit),
        }
    }

    #[inline(never)]
    fn finish(&self, [lanes, waves]: [u32; 2]) -> Layout {
        let len = count(&self.digits[..lanes as usize]);
        Layout { digits: self.digits[..].into(), lanes, waves, len, tuple: 1 }
    }
}

/// Where every value of an index leads, in order.
fn positions<'a>(digits: impl Iterator<Item = &'a Digit> + Clone) -> Vec<Point> {
    let mut points = vec![[0; 2]; digits.clone().map(|digit| digit.size as usize).product()];
    let mut done = 1;
    for digit in digits {
        let [rows, columns] = if digit.axis == 0 { [digit.stride, 0] } else { [0, digit.stride] };
        for next in done..done * digit.size as usize {
            let [row, column] = points[next - done];
            points[next] = [row + rows, column + columns];
        }
        done *= digit.size as usize;
    }
    points
}

/// A map from indices to coordinates: the sum of what each index adds.
///
/// It may cover more than its tile. Elements of the overhang are never stored or reduced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Those of all three indices. They are shared, as layouts are copied far more often than made.
    digits: Arc<[Digit]>,
    /// Where the second and the third index start among them.
    lanes: u32,
    waves: u32,
    /// How many values the first index has.
    len: u32,
    /// Elements that a matrix instruction accumulates in adjacent registers, or 1.
    pub(crate) tuple: u32,
}

impl Default for Layout {
    fn default() -> Self {
        Self::new([], [], [])
    }
}

impl Layout {
    pub(crate) fn new(
        registers: impl IntoIterator<Item = Digit>,
        lanes: impl IntoIterator<Item = Digit>,
        waves: impl IntoIterator<Item = Digit>,
    ) -> Self {
        let mut merging = Merging::default();
        let starts = [merging.index(registers), merging.index(lanes)];
        merging.index(waves);
        merging.finish(starts)
    }

    fn of_indices(indices: [&[Digit]; 3]) -> Self {
        let copied = |index: usize| indices[index].iter().copied();
        Self::new(copied(REGISTER), copied(LANE), copied(WAVE))
    }

    fn indices(&self) -> [&[Digit]; 3] {
        [self.registers(), self.lanes(), self.waves()]
    }

    /// A map whose indices are a row and a column.
    pub(crate) fn of_coordinates([rows, columns]: [Digits; 2]) -> Self {
        Self::new(rows, columns, [])
    }

    /// A scalar, which every thread holds.
    pub(crate) fn uniform(Threads { wave_size, waves }: Threads) -> Self {
        Self::new([], [Digit::replicas(wave_size)], [Digit::replicas(waves)])
    }

    pub(crate) fn registers(&self) -> &[Digit] {
        &self.digits[..self.lanes as usize]
    }

    pub(crate) fn lanes(&self) -> &[Digit] {
        &self.digits[self.lanes as usize..self.waves as usize]
    }

    pub(crate) fn waves(&self) -> &[Digit] {
        &self.digits[self.waves as usize..]
    }

    /// The same, with other digits for one index.
    pub(crate) fn with(&self, index: usize, digits: impl IntoIterator<Item = Digit>) -> Self {
        let (digits, mut indices) = (Digits::from_iter(digits), self.indices());
        indices[index] = &digits;
        Self::of_indices(indices)
    }

    pub(crate) fn with_tuple(self, tuple: u32) -> Self {
        Self { tuple, ..self }
    }

    /// Elements in each thread.
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// Where a thread's element `index` is, relative to its first.
    pub(crate) fn offset(&self, mut index: u32) -> Point {
        let mut point = [0; 2];
        for digit in self.registers() {
            point[digit.axis] += index % digit.size * digit.stride;
            index /= digit.size;
        }
        point
    }

    /// The inverse of [`Self::offset`]. It ignores an axis without register digits, which makes a
    /// single row or column broadcast.
    pub(crate) fn index_of(&self, offset: Point) -> u32 {
        let digits = self.registers().iter().rev();
        digits
            .fold(0, |sum, digit| sum * digit.size + offset[digit.axis] / digit.stride % digit.size)
    }

    /// Where the first element of each lane of the first wave is.
    pub(crate) fn lane_origins(&self) -> Vec<Point> {
        positions(self.lanes().iter())
    }

    /// Where the first element of each thread is.
    pub(crate) fn thread_origins(&self) -> Vec<Point> {
        positions(self.lanes().iter().chain(self.waves()))
    }

    /// The coordinates that it reaches along `axis`.
    fn extent(&self, axis: usize) -> u32 {
        let along = self.digits.iter().filter(|digit| digit.axis == axis);
        1 + along.map(|digit| (digit.size - 1) * digit.stride).sum::<u32>()
    }

    /// The tile's shape with its overhang.
    pub(crate) fn cover(&self) -> Shape {
        let mut cover = [1; 3];
        self.digits.iter().for_each(|digit| cover[digit.axis] += (digit.size - 1) * digit.stride);
        [cover[0], cover[1]]
    }

    /// Whether each thread holds the same elements in both, in whatever order.
    pub(crate) fn same_threads(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.digits, &other.digits)
            || self.indices()[LANE..] == other.indices()[LANE..] && self.cover() == other.cover()
    }

    /// With every digit changed. Registers that come to hold the same element become one.
    pub(crate) fn map(&self, change: impl Fn(Digit) -> Digit) -> Self {
        let changed = |digit: &Digit| change(*digit);
        let registers = self.registers().iter().map(changed).filter(|digit| digit.stride > 0);
        Self::new(registers, self.lanes().iter().map(changed), self.waves().iter().map(changed))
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
        let order = |digit: &Digit| (digit.axis != axis, digit.stride);
        if self.registers().is_sorted_by_key(order) {
            return self.clone().with_tuple(1);
        }
        let mut registers = Digits::from_slice(self.registers());
        registers.sort_by_key(order);
        Self::of_indices([&registers, self.lanes(), self.waves()])
    }

    /// How many of a thread's consecutive elements are neighbours along `axis`.
    pub(crate) fn run(&self, axis: usize) -> u32 {
        let first = self.registers().first();
        first.filter(|digit| digit.axis == axis && digit.stride == 1).map_or(1, |digit| digit.size)
    }
}

/// Its size, `r` or `c` for its axis, and its stride; or its size and `x` if it replicates.
impl fmt::Display for Digit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stride {
            0 => write!(f, "{}x", self.size),
            stride => write!(f, "{}{}{stride}", self.size, ["r", "c"][self.axis]),
        }
    }
}

impl FromStr for Digit {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(['r', 'c']) {
            Some((size, stride)) => {
                Ok(Self::new(size.parse()?, text.contains('c').into(), stride.parse()?))
            }
            None => Ok(Self::replicas(text.trim_end_matches('x').parse()?)),
        }
    }
}

/// The largest power of two that divides `value` and is at most `limit`.
pub(crate) fn dividing_power_of_two(value: u32, limit: u32) -> u32 {
    1 << value.trailing_zeros().min(limit.max(1).ilog2())
}

/// The greatest common divisor.
pub(crate) fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
