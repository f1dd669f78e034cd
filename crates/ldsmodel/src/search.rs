//! The layout search: the padding or swizzle under which a tile's accesses conflict least.

use crate::{Error, Layout, Lds, Op, Rule, bank::lanes_of, layout::gcd, phases::Phases};

/// Swizzles that are also tried together with each padding.
const SWIZZLES_WITH_PADDING: usize = 3;

/// A tile to be placed in the LDS, and the limits on its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    rows: u32,
    row_bytes: u32,
    budget: u32,
    unit: u32,
    alignment: u32,
    piece_bytes: u32,
}

impl Tile {
    /// `rows` rows of `row_bytes` bytes, free to use the whole LDS.
    pub const fn new(rows: u32, row_bytes: u32) -> Self {
        Self { rows, row_bytes, budget: u32::MAX, unit: 1, alignment: 1, piece_bytes: 1 }
    }

    /// The most bytes that the tile may take, padding included.
    #[must_use]
    pub const fn budget(self, bytes: u32) -> Self {
        Self { budget: bytes, ..self }
    }

    /// Keeps each run of `bytes` in a row contiguous, as every lane's access always is. A size that
    /// is no power of two rules out swizzles.
    #[must_use]
    pub const fn unit(self, bytes: u32) -> Self {
        Self { unit: bytes, ..self }
    }

    /// Moves data only by multiples of `bytes`. Accesses stay aligned in any case.
    #[must_use]
    pub const fn alignment(self, bytes: u32) -> Self {
        Self { alignment: bytes, ..self }
    }

    /// The tile is written in lane-contiguous pieces of `piece_bytes`, as direct-to-LDS loads do.
    /// Padding then lies only between pieces. A swizzle is applied to the global addresses.
    #[must_use]
    pub const fn lane_contiguous(self, piece_bytes: u32) -> Self {
        Self { piece_bytes, ..self }
    }
}

/// One wave's access to a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern<'a> {
    op: Op,
    lanes: &'a [(u32, u32)],
    weight: u32,
}

impl<'a> Pattern<'a> {
    /// Lane `l` applies `op` at `lanes[l]`: a row, and a byte in that row.
    pub const fn new(op: Op, lanes: &'a [(u32, u32)]) -> Self {
        Self { op, lanes, weight: 1 }
    }

    /// How often it runs, compared with the other patterns.
    #[must_use]
    pub const fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }
}

/// The best layout of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The layout.
    pub layout: Layout,
    /// The tile's size under it.
    pub bytes: u32,
    /// The patterns' conflict cycles, summed by weight.
    pub conflict_cycles: u64,
    /// No allowed layout aligns every access.
    pub misaligned: bool,
}

impl Choice {
    fn rank(&self) -> (bool, u64, u32, u32) {
        (self.misaligned, self.conflict_cycles, self.bytes, self.layout.period())
    }

    fn is_perfect(&self) -> bool {
        !self.misaligned && self.conflict_cycles == 0
    }
}

impl Lds {
    /// The layout of `tile` under which `patterns` have the fewest conflict cycles. Among equals it
    /// has the fewest bytes, then the shortest [`Layout::period`].
    pub fn search(self, tile: &Tile, patterns: &[Pattern<'_>]) -> Result<Choice, Error> {
        let search = Search::new(self, *tile, patterns)?;
        let plain = search.price(Layout::plain(tile.row_bytes), None);
        if plain.is_perfect() {
            return Ok(plain);
        }
        // Swizzles take no room, so a perfect one cannot be beaten.
        let wanted = if plain.bytes < search.tile.budget { SWIZZLES_WITH_PADDING } else { 1 };
        let mut swizzled = search.best_swizzles(plain, wanted);
        if let Some(&perfect) = swizzled.first().filter(|choice| choice.is_perfect()) {
            return Ok(perfect);
        }
        swizzled.insert(0, plain);

        let mut best = swizzled.iter().copied().min_by_key(Choice::rank).unwrap_or(plain);
        for padded in search.paddings() {
            if best.is_perfect() && padded.bytes(tile.rows) > best.bytes {
                break;
            }
            for base in &swizzled {
                let layout = Layout { pad: padded.pad, pad_every: padded.pad_every, ..base.layout };
                let choice = search.price(layout, Some(&best));
                if choice.rank() < best.rank() {
                    best = choice;
                }
            }
        }
        Ok(best)
    }
}

struct Search<'a> {
    lds: Lds,
    tile: Tile,
    /// Each pattern with its rule and active lanes.
    patterns: Vec<(Pattern<'a>, Rule, u64)>,
    /// Bytes in one row of banks. Moving data by this much changes nothing.
    bank_row: u32,
    /// The largest alignment that an access needs.
    access_alignment: u32,
    /// Rows up to the last that a pattern touches.
    rows_used: u32,
}

impl<'a> Search<'a> {
    fn new(lds: Lds, mut tile: Tile, patterns: &[Pattern<'a>]) -> Result<Self, Error> {
        if [tile.rows, tile.row_bytes, tile.unit, tile.alignment, tile.piece_bytes].contains(&0) {
            return Err(Error::EmptyTile);
        }
        tile.budget = tile.budget.min(lds.bytes());
        let bytes = u64::from(tile.rows) * u64::from(tile.row_bytes);
        if bytes > tile.budget.into() {
            return Err(Error::OverBudget { bytes, budget: tile.budget });
        }
        let mut search = Self {
            lds,
            tile,
            patterns: Vec::new(),
            bank_row: 0,
            access_alignment: 4,
            rows_used: 1,
        };
        for pattern in patterns {
            let rule = lds.rule(pattern.op)?;
            let active = lds.active_lanes(pattern.op, pattern.lanes.len(), u64::MAX)?;
            for &(row, byte) in pattern.lanes {
                if row >= tile.rows || byte.saturating_add(pattern.op.bytes()) > tile.row_bytes {
                    return Err(Error::OutsideTile { row, byte });
                }
                search.rows_used = search.rows_used.max(row + 1);
            }
            search.bank_row = search.bank_row.max(4 * rule.banks);
            search.access_alignment = search.access_alignment.max(pattern.op.alignment());
            search.patterns.push((*pattern, rule, active));
        }
        Ok(search)
    }

    /// Prices `layout`, stopping once it is worse than `rival`.
    fn price(&self, layout: Layout, rival: Option<&Choice>) -> Choice {
        let bytes = layout.bytes(self.tile.rows);
        let mut choice = Choice { layout, bytes, conflict_cycles: 0, misaligned: false };
        let mut buffer = [0; 64];
        for &(pattern, rule, active) in &self.patterns {
            let addresses = &mut buffer[..pattern.lanes.len()];
            for (address, &(row, byte)) in addresses.iter_mut().zip(pattern.lanes) {
                *address = layout.address(row, byte);
            }
            let cost = self.lds.price(pattern.op, rule, addresses, active);
            choice.conflict_cycles += u64::from(pattern.weight) * u64::from(cost.conflict_cycles);
            choice.misaligned |= cost.misaligned;
            if rival.is_some_and(|rival| choice.rank() > rival.rank()) {
                break;
            }
        }
        choice
    }

    /// The `wanted` best swizzles of the `plain` layout in order, unless the first is perfect.
    fn best_swizzles(&self, plain: Choice, wanted: usize) -> Vec<Choice> {
        let (swizzles, mut best) = (self.swizzles(), Vec::<Choice>::new());
        let phases = (!plain.misaligned && !swizzles.is_empty()).then(|| self.phases());
        for layout in swizzles {
            let limit = best.get(wanted - 1).map_or(u64::MAX, |last| last.conflict_cycles);
            let choice = match &phases {
                Some(all) => {
                    Choice { layout, conflict_cycles: all.conflicts(layout, limit), ..plain }
                }
                None => self.price(layout, None),
            };
            best.insert(best.partition_point(|other| other.rank() <= choice.rank()), choice);
            best.truncate(wanted);
            if choice.is_perfect() {
                break;
            }
        }
        best
    }

    fn phases(&self) -> Phases {
        let mut phases = Phases::default();
        for &(Pattern { op, lanes, weight }, rule, active) in &self.patterns {
            for offset in op.accesses() {
                for phase in rule.phases() {
                    let place = |lane: usize| {
                        let (row, byte) = lanes[lane];
                        (row, row * self.tile.row_bytes + byte + offset)
                    };
                    phases.add(op, rule, lanes_of(phase & active).map(place), weight);
                }
            }
        }
        phases
    }

    /// Whether a swizzle in steps of `unit`, a power of two, leaves every access in one piece.
    fn keeps_accesses_whole(&self, unit: u32) -> bool {
        self.patterns.iter().all(|(pattern, ..)| {
            // The second address of a pair is a fixed distance away, which a swizzle would break.
            let reach = pattern.op.accesses().max().unwrap_or(0) + pattern.op.bytes();
            pattern.lanes.iter().all(|(_, byte)| (byte & (unit - 1)) + reach <= unit)
        })
    }

    /// Every swizzle that stays within a row, shortest period first.
    fn swizzles(&self) -> Vec<Layout> {
        let Tile { row_bytes, unit: contiguous, alignment, .. } = self.tile;
        let span = gcd(row_bytes, self.bank_row);
        let row_bits = self.rows_used.next_power_of_two().ilog2();
        let is_allowed = |&unit: &u32| {
            unit.is_multiple_of(contiguous)
                && unit.is_multiple_of(alignment)
                && self.keeps_accesses_whole(unit)
        };
        let units: Vec<_> = (2..span.ilog2()).map(|bit| 1 << bit).filter(is_allowed).collect();
        let mut swizzles = Vec::new();
        for period_bits in 1..=row_bits {
            for &unit in &units {
                swizzles.extend((1..=(span / unit).ilog2().min(period_bits)).map(|bits| {
                    let (shift, mask) = (period_bits - bits, (1 << bits) - 1);
                    Layout { shift, mask, unit, ..Layout::plain(row_bytes) }
                }));
            }
        }
        swizzles
    }

    /// Every padding within the budget, smallest first.
    fn paddings(&self) -> Vec<Layout> {
        let Tile { rows, row_bytes, budget, alignment, piece_bytes, .. } = self.tile;
        // Rows of an odd length need an odd padding to become aligned.
        let step = gcd(row_bytes, self.access_alignment) as usize;
        let fewest_rows = piece_bytes / gcd(piece_bytes, row_bytes);
        let mut paddings = Vec::new();
        let intervals = std::iter::successors(Some(fewest_rows), |rows| rows.checked_mul(2));
        for pad_every in intervals.take_while(|&interval| interval < self.rows_used) {
            let pads = (0..self.bank_row).step_by(step).skip(1).filter(|pad| pad % alignment == 0);
            paddings.extend(
                pads.map(|pad| Layout { pad, pad_every, ..Layout::plain(row_bytes) })
                    .take_while(|layout| layout.bytes(rows) <= budget),
            );
        }
        paddings.sort_by_key(|layout| layout.bytes(rows));
        paddings
    }
}

#[cfg(test)]
mod tests {
    use gpu_arch::Processor;

    use super::*;

    #[test]
    fn phases_price_every_swizzle_as_the_bank_model_does() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..100 {
            let processors = [Processor::Gfx942, Processor::Gfx950, Processor::Gfx1201];
            let lds = Lds::new(random.choice(processors).unwrap());
            let (width, row_bytes) = (1 << random.u32(0..5), 64 * random.u32(1..5));
            let (period, rows) = (1 << random.u32(1..6), random.u32(1..33));
            let is_regular = random.bool();
            let place = |lane: u32| match is_regular {
                true => (lane % period, lane / period * width % row_bytes),
                false => (random.u32(0..rows), random.u32(0..row_bytes / width) * width),
            };
            let lanes: Vec<_> = (0..lds.wave_size() - width % 3).map(place).collect();
            let patterns = [Op::read(width), Op::write(width)]
                .map(|op| Pattern::new(op.unwrap(), &lanes).weight(width));
            let search = Search::new(lds, Tile::new(32, row_bytes), &patterns).unwrap();
            let phases = search.phases();
            for layout in search.swizzles() {
                let expected = search.price(layout, None).conflict_cycles;
                assert_eq!(phases.conflicts(layout, u64::MAX), expected, "{layout}");
            }
        }
    }
}
