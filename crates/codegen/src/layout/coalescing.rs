//! The search for layouts whose accesses to memory are wide and coalesced.

use super::{Digit, Layout, Threads, Vectors, dividing_power_of_two, gcd, image::WIDEST};
use crate::graph::Shape;

/// What issuing an access costs, as bytes for each lane.
const ISSUE_BYTES: u32 = 8;
const PERMUTING_BYTES: u32 = 2;
const CACHE_LINE: u32 = 128;
/// Lanes that hardware coalesces together.
const QUAD: u32 = 4;

/// A candidate. Each thread holds blocks of `vector` by `block` elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coalescing {
    shape: Shape,
    contiguous: usize,
    bits: u32,
    wave_size: u32,
    waves: u32,
    transposes: bool,
    /// Neighbouring elements that one access moves.
    vector: u32,
    /// Neighbouring lines that one thread holds, so that it can write them the other way round.
    block: u32,
    lanes_across: u32,
    waves_across: u32,
}

impl Coalescing {
    /// A tile of `bits`-bit elements that are adjacent in memory along `contiguous`.
    pub(crate) fn new(
        shape: Shape,
        contiguous: usize,
        bits: u32,
        Threads { wave_size, waves }: Threads,
    ) -> Self {
        let (vector, block, lanes_across, waves_across) = (1, 1, 1, 1);
        let transposes = false;
        Self {
            shape,
            contiguous,
            bits,
            wave_size,
            waves,
            transposes,
            vector,
            block,
            lanes_across,
            waves_across,
        }
    }

    /// The tile is to be written to LDS along its other axis.
    pub(crate) fn transposing(self, transposes: bool) -> Self {
        Self { transposes, ..self }
    }

    pub(crate) fn best(self) -> Self {
        self.best_of(|_| true).unwrap_or(self)
    }

    /// The best layout for a tile that arithmetic makes or reads. Bytes take vectors of half the
    /// width if that spares it an overhang, whose arithmetic would cost more.
    pub(crate) fn to_compute_in(self) -> Layout {
        let best = self.best().loads().layout;
        let is_exact =
            |each: &Self| each.vector == WIDEST / 2 && each.loads().layout.cover() == self.shape;
        let exact = (self.bits == 8 && best.cover() != self.shape).then(|| self.best_of(is_exact));
        exact.flatten().map_or(best, |exact| exact.loads().layout)
    }

    /// The cheapest candidate that is `allowed`. Among equals, waves take whole lines, unless they
    /// transpose: their lanes must then also lie side by side across the lines, to find all banks.
    pub(crate) fn best_of(self, allowed: impl Fn(&Self) -> bool) -> Option<Self> {
        let blocks = self.runs(1 - self.contiguous).filter(|_| self.transposes);
        let blocks: Vec<_> = blocks.chain((!self.transposes).then_some(1)).collect();
        let (mut best, mut least) = (None, (u64::MAX, None));
        for vector in self.runs(self.contiguous) {
            for &block in &blocks {
                let sized = Self { vector, block, ..self };
                if sized.least_cost() > least.0 {
                    continue;
                }
                for each in sized.arrangements() {
                    let rank = (each.cost(), each.transposes.then_some(each.lanes_across));
                    if rank < least && allowed(&each) {
                        (best, least) = (Some(each), rank);
                    }
                }
            }
        }
        best
    }

    /// This with every arrangement of its waves and lanes.
    fn arrangements(self) -> impl Iterator<Item = Self> {
        let waves = (1..=self.waves).filter(move |&count| self.waves.is_multiple_of(count));
        waves.flat_map(move |waves_across| {
            let bits = (0..self.wave_size.ilog2() + 1).rev();
            bits.map(move |bit| Self { lanes_across: 1 << bit, waves_across, ..self })
        })
    }

    pub(crate) fn vector_bytes(&self) -> u32 {
        self.vector * self.bits / 8
    }

    /// Whether a wave's accesses follow one another when the covered lines are laid end to end.
    pub(crate) fn is_lane_contiguous(&self) -> bool {
        self.lanes_across == self.wave_size || self.repeats()[0] * self.waves_across == 1
    }

    /// The global accesses, in order.
    pub(crate) fn loads(&self) -> Vectors {
        Vectors { layout: self.layout(|vector, block| [vector, block]), length: self.vector }
    }

    /// The LDS writes, in order.
    pub(crate) fn writes(&self) -> Vectors {
        if !self.transposes {
            return self.loads();
        }
        Vectors { layout: self.layout(|vector, block| [block, vector]), length: self.block }
    }

    /// Lengths along `axis` that fill whole dwords, longest first, or else the longest possible.
    fn runs(&self, axis: usize) -> impl Iterator<Item = u32> + use<> {
        let (bits, longest) =
            (self.bits, dividing_power_of_two(self.shape[axis], WIDEST * 8 / self.bits));
        let lengths = (0..=longest.ilog2()).rev().map(|bit| 1 << bit);
        lengths.filter(move |&length| length == longest || (length * bits).is_multiple_of(32))
    }

    /// How often the threads repeat along the lines, and across them.
    fn repeats(&self) -> [u32; 2] {
        let threads_across = self.lanes_across * self.waves_across;
        let threads_down = self.wave_size * self.waves / threads_across;
        [
            self.shape[self.contiguous].div_ceil(self.vector * threads_across),
            self.shape[1 - self.contiguous].div_ceil(self.block * threads_down),
        ]
    }

    fn cost(&self) -> u64 {
        let [along, across] = self.repeats();
        u64::from(along) * u64::from(across) * self.block_cost()
    }

    /// A cost that no arrangement beats: that without an overhang, and with the longest segments.
    fn least_cost(&self) -> u64 {
        let at_once = self.vector * self.block * self.wave_size * self.waves;
        let blocks = (self.shape[0] * self.shape[1]).div_ceil(at_once);
        u64::from(blocks) * Self { lanes_across: self.wave_size, ..*self }.block_cost()
    }

    fn block_cost(&self) -> u64 {
        let line_bytes = self.shape[self.contiguous] * self.bits / 8;
        let segment =
            (self.vector_bytes() * self.lanes_across).min(line_bytes).clamp(1, CACHE_LINE);
        // The L1 takes as long over two dwords as over four. Only a transposition has the choice.
        let is_wide = self.transposes && self.vector_bytes() > 4;
        let bytes = if is_wide { WIDEST } else { self.vector_bytes() };
        let loads = self.block * (bytes + ISSUE_BYTES) * (128 + 128 * WIDEST / segment);
        // Each write of bytes also waits for two rounds of permutations.
        let issue = ISSUE_BYTES + if self.bits < 16 { PERMUTING_BYTES } else { 0 };
        let writes = self.vector * (self.block * self.bits / 8 + issue) * 128;
        u64::from(loads + if self.transposes { writes } else { 0 })
    }

    fn layout(&self, order: impl Fn(Digit, Digit) -> [Digit; 2]) -> Layout {
        let mut strides = [1, 1];
        let mut digit = |axis: usize, size: u32| {
            strides[axis] *= size;
            Digit::new(size, axis, strides[axis] / size)
        };
        let (across, down) = (self.contiguous, 1 - self.contiguous);
        let [first, second] = order(digit(across, self.vector), digit(down, self.block));
        // Transposed, neighbouring lanes write different LDS rows, so only a quad of them adjoin.
        let adjoining =
            if self.transposes { self.lanes_across.min(QUAD) } else { self.lanes_across };
        let lanes = [
            digit(across, adjoining),
            digit(down, self.wave_size / self.lanes_across),
            digit(across, self.lanes_across / adjoining),
        ];
        let waves = [digit(across, self.waves_across), digit(down, self.waves / self.waves_across)];
        let [along, lines] = self.repeats();
        Layout::new([first, second, digit(across, along), digit(down, lines)], lanes, waves)
    }
}

impl Layout {
    /// A layout without overhang in which as few threads as can be share each line along `axis`, and
    /// no two waves do. It has vectors of `bits`-bit elements along `contiguous`.
    pub(crate) fn by_lines(
        shape: Shape,
        axis: usize,
        contiguous: usize,
        bits: u32,
        threads: Threads,
    ) -> Self {
        let mut strides = [1, 1];
        // A digit of as much of `size` as the tile still has along an axis.
        let mut digit = |axis: usize, size: u32| {
            let size = gcd(size, shape[axis] / strides[axis]);
            strides[axis] *= size;
            Digit::new(size, axis, strides[axis] / size)
        };
        let (vector, across) = (digit(contiguous, 8 * WIDEST / bits), 1 - axis);
        let lines = shape[across] / if contiguous == across { vector.size } else { 1 };
        let lanes = digit(across, gcd(threads.wave_size, lines / gcd(lines, threads.waves)));
        let (waves, sharing) =
            (digit(across, threads.waves), digit(axis, threads.wave_size / lanes.size));
        Self::new(
            [vector, digit(axis, shape[axis]), digit(across, shape[across])],
            [lanes, sharing, Digit::replicas(threads.wave_size / lanes.size / sharing.size)],
            [waves, Digit::replicas(threads.waves / waves.size)],
        )
    }
}

impl Vectors {
    /// The cache lines that one access of a wave touches, at least.
    pub(crate) fn cache_lines(&self, contiguous: usize, bits: u32) -> u32 {
        let lanes = self.layout.lanes();
        let across = lanes.iter().filter(|digit| digit.moves_along(contiguous));
        let across: u32 = across.map(|digit| digit.size).product();
        super::count(lanes) / across * (self.bytes(bits) * across).div_ceil(CACHE_LINE)
    }
}
