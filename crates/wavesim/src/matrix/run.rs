//! Executing a matrix instruction: registers to dense matrices, their product, and back.

use gpu_arch::NumberFormat;
use rustc_hash::FxHashMap;

use super::{
    Product,
    shape::{Arrangement, RUN, ScaleSlot, Shape},
    vector,
};
use crate::{
    alu::{
        number::{Rounding, narrow},
        part::{Field, Place},
    },
    registers::{Bits, LANES, Registers, Row, low_bits},
};

/// Working space, kept between instructions.
#[derive(Default)]
pub(crate) struct Dense {
    /// A and B as last decoded, by arrangement and first register. A tile's instructions use each
    /// several times.
    factors: [FxHashMap<(usize, usize), Factor>; 2],
    narrow: Vec<f32>,
    wide: [Vec<f64>; 3],
}

#[derive(Default)]
struct Factor {
    registers: Vec<Row>,
    values: Vec<f32>,
}

fn decoded<'a>(
    known: &'a mut FxHashMap<(usize, usize), Factor>,
    arrangement: &Arrangement,
    registers: &Registers,
    first: usize,
) -> &'a [f32] {
    let factor = known.entry((std::ptr::from_ref(arrangement).addr(), first)).or_default();
    let rows = registers.rows(first, arrangement.registers() as usize);
    if factor.registers != rows {
        rows.clone_into(&mut factor.registers);
        factor
            .values
            .resize(arrangement.positions.len() * registers.lanes / arrangement.replicas, 0.0);
        arrangement.unpack(registers, first, &mut factor.values);
    }
    &factor.values
}

impl Product {
    /// Leaves zeros in D, for runs that only need the instruction's timing.
    pub(crate) fn skip(&self, registers: &mut Registers) {
        for index in self.d..self.d + self.shape.d.registers() as usize {
            registers.set_row(index, registers.all_lanes(), &[0; LANES], None);
        }
    }

    /// Copies C to D if a factor is all zeros, as most are in a timed run, and says whether it did.
    /// That is the result unless the other factor or a scale is not finite.
    pub(crate) fn add_nothing(&self, registers: &mut Registers) -> bool {
        let Shape { a, b, c, d, .. } = &*self.shape;
        let is_zero = |first: usize, count: u32| {
            let rows = registers.rows(first, count as usize);
            rows.iter().all(|row| row[..registers.lanes] == [0; LANES][..registers.lanes])
        };
        let copies = self.packing.is_none()
            && (c.format, self.signs[1], self.absolute_c) == (d.format, 1.0, false)
            && (is_zero(self.a, a.registers()) || is_zero(self.b, b.registers()));
        match self.c.place {
            Place::Constant(0) if copies => self.skip(registers),
            Place::Vector(from) if copies && from == self.d => {}
            Place::Vector(from) if copies => {
                let rows = registers.rows(from, d.registers() as usize).to_vec();
                (self.d..).zip(rows).for_each(|(index, row)| *registers.values_mut(index) = row);
            }
            _ => return false,
        }
        true
    }

    pub(crate) fn run(&self, registers: &mut Registers, dense: &mut Dense) {
        let Shape { facts, a, b, .. } = &*self.shape;
        let [m, n, k, blocks] = [facts.m, facts.n, facts.k, facts.blocks].map(|size| size as usize);
        let Dense { factors: [known_a, known_b], narrow: sums, wide } = dense;
        sums.resize(m * n, 0.0);
        wide[2].resize(blocks * m * n, 0.0);
        if let Some(packing) = &self.packing {
            let spoilt = self.multiply_packed(packing, registers, &mut wide[2]);
            return self.accumulate(registers, &wide[2], Some(&spoilt));
        }
        let spoilt = self.undefined(registers);
        let plain =
            spoilt.is_none() && self.signs == [1.0; 2] && !self.absolute_c && !self.saturate;
        let singles = plain && blocks == 1 && self.shape.d.format == NumberFormat::F32;
        if !(a.replicas_agree(registers, self.a) && b.replicas_agree(registers, self.b)) {
            self.multiply_by_groups(registers, &mut wide[2]);
        } else if a.values.is_empty() || blocks > 1 || self.broadcast.is_some() {
            wide[0].resize(blocks * m * k, 0.0);
            wide[1].resize(blocks * k * n, 0.0);
            self.multiply_wide(registers, wide);
        } else {
            let of_a = decoded(known_a, a, registers, self.a);
            let of_b = decoded(known_b, b, registers, self.b);
            if let Some(block) = facts.scale_block {
                self.multiply_scaled(registers, [of_a, of_b], block as usize, sums, &mut wide[2]);
            } else {
                multiply(of_a, m, of_b, n, sums);
                if singles {
                    return self
                        .add_dwords(registers, sums, |c, sum| (f32::from_bits(c) + sum).to_bits());
                } else if plain && facts.result.is_integer() {
                    return self
                        .add_dwords(registers, sums, |c, sum| c.wrapping_add_signed(sum as i32));
                }
                wide[2].iter_mut().zip(sums).for_each(|(wide, sum)| *wide = (*sum).into());
            }
        }
        let sums = &wide[2];
        if singles {
            self.add_dwords(registers, sums, |c, sum| {
                ((f64::from(f32::from_bits(c)) + sum) as f32).to_bits()
            });
        } else {
            self.accumulate(registers, sums, spoilt.as_deref());
        }
    }

    /// Adds up the products of each `block` of K, times their scales.
    fn multiply_scaled(
        &self,
        registers: &Registers,
        [a, b]: [&[f32]; 2],
        block: usize,
        sums: &mut [f32],
        totals: &mut [f64],
    ) {
        let facts = self.shape.facts;
        let [m, n, k] = [facts.m, facts.n, facts.k].map(|size| size as usize);
        let mut scales = [[[0.0; 32]; 8]; 2];
        for (side, scales) in scales.iter_mut().enumerate() {
            self.for_each_scale(side, registers, |slot, format, bits| {
                scales[slot.block][slot.line] = format.decode(bits.value);
            });
        }
        totals.fill(0.0);
        for (step, start) in (0..k).step_by(block).enumerate() {
            multiply(&a[start * m..][..block * m], m, &b[start * n..][..block * n], n, sums);
            let rows = totals.chunks_exact_mut(n).zip(sums.chunks_exact(n));
            for ((totals, sums), row) in rows.zip(&scales[0][step]) {
                for ((total, sum), column) in totals.iter_mut().zip(sums).zip(&scales[1][step]) {
                    *total += f64::from(*sum) * (row * column);
                }
            }
        }
    }

    fn for_each_scale(
        &self,
        side: usize,
        registers: &Registers,
        mut visit: impl FnMut(&ScaleSlot, NumberFormat, Bits),
    ) {
        let Some(scale) = self.scales.as_ref().map(|scales| &scales[side]) else { return };
        for slot in &self.shape.scales[side] {
            let field = scale.field.element(if scale.uniform { 0 } else { slot.byte }, 8);
            let lane = (slot.lane + scale.first_lane) & (registers.lanes - 1);
            visit(slot, scale.format, field.read(registers, lane));
        }
    }

    fn source_lane(&self, side: usize, lane: usize) -> usize {
        self.broadcast.as_ref().map_or(lane, |sources| sources[side][lane].into())
    }

    /// Where groups of lanes differ in inputs that they should share, each uses its own.
    fn multiply_by_groups(&self, registers: &Registers, sums: &mut [f64]) {
        let Shape { a, b, c, .. } = &*self.shape;
        let value = |of: &Arrangement, first, element, lane| {
            let bits = of.element(vector(first), element).read(registers, lane).value;
            f64::from(of.values[bits as usize])
        };
        c.for_each(self.c, registers.lanes, |position, _, lane| {
            let row = lane / RUN * RUN + position / RUN;
            let product = |k| value(a, self.a, k, row) * value(b, self.b, k, lane);
            sums[position] = (0..a.positions.len() as u32).map(product).sum();
        });
    }

    /// The general product, in double precision.
    fn multiply_wide(&self, registers: &Registers, [of_a, of_b, sums]: &mut [Vec<f64>; 3]) {
        let Shape { facts, a, b, .. } = &*self.shape;
        let sides = [(a, self.a, &mut *of_a), (b, self.b, &mut *of_b)];
        for (side, (arrangement, first, dense)) in sides.into_iter().enumerate() {
            arrangement.for_each(vector(first), registers.lanes, |position, field, lane| {
                let bits = field.read(registers, self.source_lane(side, lane)).value;
                let listed = arrangement.values.get(bits as usize);
                dense[position] =
                    listed.map_or_else(|| arrangement.format.decode(bits), |&v| v.into());
            });
        }
        let [m, n, k] = [facts.m, facts.n, facts.k].map(|size| size as usize);
        sums.fill(0.0);
        for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
            let factors = of_a[row / m * k * m + row % m..].iter().step_by(m).take(k);
            for (factor, of_b) in factors.zip(of_b[row / m * k * n..].chunks_exact(n)) {
                sums.iter_mut().zip(of_b).for_each(|(sum, b)| *sum += factor * b);
            }
        }
    }

    /// The usual end, where there is one block and C and D have 32 bits.
    fn add_dwords<T: Copy>(
        &self,
        registers: &mut Registers,
        sums: &[T],
        add: impl Fn(u32, T) -> u32,
    ) {
        let (positions, lanes) = (&self.shape.c.positions, registers.lanes);
        // C may overlap D in part, so no row may be written before it has been read.
        let downward = matches!(self.c.place, Place::Vector(first) if self.d > first);
        for step in 0..positions.len() {
            let element = if downward { positions.len() - 1 - step } else { step };
            let addends = match self.c.place {
                Place::Vector(first) if first == self.d => None,
                Place::Vector(first) => Some(*registers.row(first + element)),
                _ => Some([self.c.read(registers, 0).value as u32; LANES]),
            };
            if let Some(addends) = &addends {
                registers.set_row(self.d + element, registers.all_lanes(), addends, None);
            }
            let row = registers.values_mut(self.d + element);
            for lane in (0..lanes).step_by(RUN) {
                let run = &sums[usize::from(positions[element][lane])..][..RUN];
                for (word, &sum) in row[lane..][..RUN].iter_mut().zip(run) {
                    *word = add(*word, sum);
                }
            }
        }
    }

    fn accumulate(&self, registers: &mut Registers, sums: &[f64], spoilt: Option<&[bool]>) {
        let Shape { facts, c, d, .. } = &*self.shape;
        let bits = d.format.bits() as usize;
        let mut rows = vec![[[0; LANES]; 2]; d.registers() as usize];
        // Sums that take half of each register leave the other half alone.
        let kept = if d.pitch > d.format.bits() { !(0xffff << self.sum_shift) } else { 0 };
        for (index, [values, shadow]) in (self.d..).zip(&mut rows).filter(|_| kept != 0) {
            *values = registers.row(index).map(|word| word & kept);
            *shadow = registers.shadow(index).map_or([0; LANES], |old| old.map(|word| word & kept));
        }
        for (element, positions) in c.positions.iter().enumerate() {
            let field = c.element(self.c, element as u32);
            let at = element * d.pitch as usize + self.sum_shift as usize;
            for (lane, &position) in positions[..registers.lanes].iter().enumerate() {
                let addend = field.read(registers, lane).value;
                let addend = match c.format {
                    NumberFormat::F32 => f32::from_bits(addend as u32).into(),
                    format => format.decode(addend),
                };
                let addend = if self.absolute_c { addend.abs() } else { addend };
                let [of_sum, of_addend] = self.signs.map(f64::from);
                let total = of_sum * sums[usize::from(position)] + of_addend * addend;
                let value = match facts.result.is_integer() && !self.saturate {
                    true => total as i64 as u32 as u64,
                    false => narrow(d.format, total, Rounding::NearestEven),
                };
                let spoilt = spoilt.is_some_and(|spoilt| spoilt[usize::from(position)]);
                let undefined = if spoilt { low_bits(bits as u32) } else { 0 };
                for dword in 0..bits.div_ceil(32) {
                    let [values, shadow] = &mut rows[at / 32 + dword];
                    values[lane] |= ((value >> (32 * dword)) as u32) << (at % 32);
                    shadow[lane] |= ((undefined >> (32 * dword)) as u32) << (at % 32);
                }
            }
        }
        for (index, [values, shadow]) in (self.d..).zip(&rows) {
            let shadow = (spoilt.is_some() || kept != 0).then_some(shadow);
            registers.set_row(index, registers.all_lanes(), values, shadow);
        }
    }

    /// Which elements of D depend on undefined bits, if any may.
    fn undefined(&self, registers: &Registers) -> Option<Vec<bool>> {
        let Shape { facts, a, b, c, .. } = &*self.shape;
        let tainted = |start: Field, count: u32| match start.place {
            Place::Vector(first) => {
                (first..first + count as usize).any(|i| registers.shadow(i).is_some())
            }
            _ => start.read(registers, 0).undefined != 0,
        };
        let mut scales = self.scales.iter().flat_map(|scales| scales.iter());
        if !(tainted(vector(self.a), a.registers())
            || tainted(vector(self.b), b.registers())
            || tainted(self.c, c.registers())
            || scales.any(|scale| tainted(scale.field, scale.field.bits.div_ceil(32))))
        {
            return None;
        }
        let [m, n, k, blocks] = [facts.m, facts.n, facts.k, facts.blocks].map(|size| size as usize);
        let mut lines = [vec![false; blocks * m], vec![false; blocks * n]];
        for (side, (arrangement, first)) in [(a, self.a), (b, self.b)].into_iter().enumerate() {
            arrangement.for_each(vector(first), registers.lanes, |position, field, lane| {
                let size = [m, n][side];
                let line = position / (k * size) * size + position % size;
                lines[side][line] |=
                    field.read(registers, self.source_lane(side, lane)).undefined != 0;
            });
            self.for_each_scale(side, registers, |slot, _, bits| {
                lines[side][slot.line] |= bits.undefined != 0
            });
        }
        let mut spoilt = vec![false; blocks * m * n];
        c.for_each(self.c, registers.lanes, |position, field, lane| {
            spoilt[position] = lines[0][position / n]
                || lines[1][position / (m * n) * n + position % n]
                || field.read(registers, lane).undefined != 0;
        });
        Some(spoilt)
    }
}

/// `sums = a * b`, where `a` is transposed and has `m` columns, and `b` has `n`. Each is 16 or 32.
///
/// Products of 16-bit and narrower inputs are exact in single precision.
fn multiply(a: &[f32], m: usize, b: &[f32], n: usize, sums: &mut [f32]) {
    match [m, n] {
        [16, 16] => multiply_sized::<8, 1>(a, b, sums),
        [32, 16] => multiply_sized::<16, 1>(a, b, sums),
        _ => multiply_sized::<16, 2>(a, b, sums),
    }
}

/// Two rows of 16 columns are as many sums as the baseline vector registers hold.
fn multiply_sized<const PAIRS: usize, const RUNS: usize>(a: &[f32], b: &[f32], sums: &mut [f32]) {
    let a = a.as_chunks::<2>().0.as_chunks::<PAIRS>().0;
    let b = b.as_chunks::<RUN>().0.as_chunks::<RUNS>().0;
    let sums = sums.as_chunks_mut::<RUN>().0.as_chunks_mut::<RUNS>().0.as_chunks_mut::<2>().0;
    for (pair, sums) in sums[..PAIRS].iter_mut().enumerate() {
        for run in 0..RUNS {
            let mut tile = [[0.0; RUN]; 2];
            for (a, b) in a.iter().zip(b) {
                let ([upper, lower], b) = (a[pair], &b[run]);
                for column in 0..RUN {
                    tile[0][column] += upper * b[column];
                    tile[1][column] += lower * b[column];
                }
            }
            [sums[0][run], sums[1][run]] = tile;
        }
    }
}
