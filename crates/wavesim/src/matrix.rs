//! MFMA and WMMA: registers to dense matrices, their product, and back.

use std::sync::Arc;

use gpu_arch::{
    Axis, DataType, Generation, LaneLayout, MatrixInstruction, MatrixOperand, Modifier,
    NumberFormat, OperandName, Processor,
};
use rustc_hash::FxHashMap;

use crate::{
    alu::{
        number::{Rounding, Type, flush, narrow},
        part::{Field, Place},
    },
    operands::Operands,
    registers::{Bits, LANES, Registers, Row, low_bits},
};

/// How one operand's elements are encoded, and where each belongs in a dense row-major matrix.
struct Arrangement {
    format: NumberFormat,
    /// For each element of a lane, then each lane.
    positions: Vec<[u16; LANES]>,
    /// The value of every bit pattern, for types of up to 16 bits.
    values: Arc<[f32]>,
}

/// What instructions with the same opcode and types have in common.
pub(crate) struct Shape {
    facts: &'static MatrixInstruction,
    a: Arrangement,
    b: Arrangement,
    c: Arrangement,
    d: Arrangement,
    scales: Option<[LaneLayout; 2]>,
}

/// Shapes already built for a kernel, by opcode, types and signedness.
pub(crate) type Shapes = FxHashMap<(usize, DataType, DataType, u32), Arc<Shape>>;

/// Where the scales of A or B are.
struct Scale {
    field: Field,
    format: NumberFormat,
    first_lane: usize,
    /// One byte serves the whole operand.
    uniform: bool,
}

pub(crate) struct Product {
    shape: Arc<Shape>,
    a: usize,
    b: usize,
    c: Field,
    d: usize,
    /// The lane that each lane takes its part of A and of B from, if it is not its own.
    broadcast: Option<Box<[[u8; LANES]; 2]>>,
    scales: Option<Box<[Scale; 2]>>,
    /// Factors for the product and for C.
    signs: [f32; 2],
    absolute_c: bool,
    saturate: bool,
}

/// Working space, kept between instructions.
#[derive(Default)]
pub(crate) struct Dense {
    narrow: [Vec<f32>; 3],
    wide: [Vec<f64>; 3],
}

impl Shape {
    fn new(
        facts: &'static MatrixInstruction,
        processor: Processor,
        types: [DataType; 2],
        unsigned: u32,
    ) -> Self {
        let values = |ty: DataType, unsigned: bool| -> Arc<[f32]> {
            let format = ty.format(processor);
            let flushes = processor == Processor::Gfx90a && ty.bits() == 16;
            let value = |bits: u64| match () {
                () if unsigned => bits as f32,
                () if flushes => format.decode(flush(format, bits)) as f32,
                () => format.decode(bits) as f32,
            };
            (0..if ty.bits() <= 16 { 1 << ty.bits() } else { 0 }).map(value).collect()
        };
        let arrange = |operand, ty: DataType, rows: u32, columns: u32, values| {
            let layout = facts.layout(operand, ty);
            let position = |lane: usize, element| {
                let (row, column) = layout.position(lane as u32, element);
                let block = layout.coordinate(Axis::Block, lane as u32, element);
                ((block * rows + row) * columns + column) as u16
            };
            let positions = (0..layout.elements()).map(|e| std::array::from_fn(|l| position(l, e)));
            Arrangement { format: ty.format(processor), positions: positions.collect(), values }
        };
        let MatrixInstruction { m, n, k, .. } = *facts;
        let of_a = values(types[0], unsigned & 1 != 0);
        let alike = types[0] == types[1] && unsigned.count_ones() != 1;
        let of_b = if alike { of_a.clone() } else { values(types[1], unsigned & 2 != 0) };
        let scales = [MatrixOperand::ScaleA, MatrixOperand::ScaleB];
        Self {
            facts,
            a: arrange(MatrixOperand::A, types[0], m, k, of_a),
            b: arrange(MatrixOperand::B, types[1], k, n, of_b),
            c: arrange(MatrixOperand::C, facts.accumulator, m, n, Arc::default()),
            d: arrange(MatrixOperand::D, facts.result, m, n, Arc::default()),
            scales: facts
                .is_scaled()
                .then(|| scales.map(|scale| facts.layout(scale, DataType::E8m0))),
        }
    }
}

impl Arrangement {
    fn registers(&self) -> u32 {
        (self.positions.len() as u32 * self.format.bits()).div_ceil(32)
    }

    /// Decodes the registers from `first` into `dense`, through the table.
    fn unpack(&self, registers: &Registers, first: usize, dense: &mut [f32]) {
        let (bits, lanes) = (self.format.bits() as usize, registers.lanes);
        let mask = self.values.len() - 1;
        for (element, positions) in self.positions.iter().enumerate() {
            let (index, shift) = (first + element * bits / 32, element * bits % 32);
            let (mut row, mut shift) = (registers.row(index), shift);
            let straddling: Row;
            if shift + bits > 32 {
                let high = registers.row(index + 1);
                straddling = std::array::from_fn(|l| row[l] >> shift | high[l] << (32 - shift));
                (row, shift) = (&straddling, 0);
            }
            for (word, &position) in row[..lanes].iter().zip(positions) {
                dense[usize::from(position)] = self.values[(word >> shift) as usize & mask];
            }
        }
    }

    /// Calls `visit` with each element's place in the dense matrix, its field and its lane.
    fn for_each(&self, start: Field, lanes: usize, mut visit: impl FnMut(usize, Field, usize)) {
        for (element, positions) in (0..).zip(&self.positions) {
            let index = if let Place::Vector(_) = start.place { element } else { 0 };
            let field = start.element(index, self.format.bits());
            (0..lanes).for_each(|lane| visit(positions[lane].into(), field, lane));
        }
    }
}

fn vector(index: usize) -> Field {
    Field::new(Place::Vector(index), 32)
}

impl Product {
    pub(crate) fn decode(operands: &Operands, lanes: usize, shapes: &mut Shapes) -> Option<Self> {
        use Modifier::*;
        let processor = operands.processor();
        let facts = processor.matrix_instruction(operands.opcode.mnemonic())?;
        let mfma = processor.generation() == Generation::Gfx9;
        let [of_a, of_b] = if mfma { [Cbsz, Blgp] } else { [MatrixAFmt, MatrixBFmt] };
        let (a_type, b_type) = facts.selected_types(operands.value(of_a), operands.value(of_b))?;
        let mut negated = operands.value(NegLo) | operands.value(Neg);
        let mut unsigned = 0;
        if a_type.is_integer() && !mfma {
            unsigned = !std::mem::take(&mut negated) & 3;
        } else if a_type == DataType::F64 {
            negated |= operands.value(Blgp);
        } else if a_type.bits() == 16 && (negated ^ operands.value(NegHi)) & 3 != 0 {
            return None;
        }
        let key = (operands.opcode.index(), a_type, b_type, unsigned);
        let build = || Arc::new(Shape::new(facts, processor, [a_type, b_type], unsigned));
        let shape = shapes.entry(key).or_insert_with(build).clone();
        let registers = |name, arrangement: &Arrangement| {
            operands.named(name).filter(|found| found.dwords() >= arrangement.registers())?.vector()
        };
        let c = operands.named(OperandName::Src2)?;
        if lanes as u32 != processor.limits().wave_size {
            return None;
        }
        let permutes = mfma && !facts.selects_formats() && a_type != DataType::F64;
        let controls = [Cbsz, Abid, Blgp].map(|key| operands.value(key) as u8);
        let scale = |index: usize| {
            let name = [OperandName::ScaleA, OperandName::ScaleB][index];
            let mut field = operands.field(&operands.named(name)?, Type::U32)?;
            if mfma {
                let byte = 2 * u32::from(operands.bit(OpSelHi, index))
                    + u32::from(operands.bit(OpSel, index));
                field = field.element(byte, 8);
            } else if field.place == Place::Constant(0) {
                field = Field::constant(127);
            }
            let format = match operands.value([MatrixAScaleFmt, MatrixBScaleFmt][index]) {
                0 => NumberFormat::E8M0,
                2 => NumberFormat::E4M3,
                _ => return None,
            };
            let upper = operands.value([MatrixAScale, MatrixBScale][index]) != 0;
            let uniform = !matches!(field.place, Place::Vector(_));
            Some(Scale { field, format, first_lane: if upper { 16 } else { 0 }, uniform })
        };
        let sign = |negative: bool| if negative { -1.0 } else { 1.0 };
        Some(Self {
            a: registers(OperandName::Src0, &shape.a)?,
            b: registers(OperandName::Src1, &shape.b)?,
            c: match c.register {
                Some(_) => vector(registers(OperandName::Src2, &shape.c)?),
                None => operands.field(
                    &c,
                    if a_type.is_integer() { Type::U32 } else { Type::Float(shape.c.format) },
                )?,
            },
            d: registers(OperandName::Dst, &shape.d)?,
            broadcast: (permutes && controls != [0; 3]).then(|| Box::new(broadcast(controls))),
            scales: if facts.is_scaled() { Some(Box::new([scale(0)?, scale(1)?])) } else { None },
            signs: [sign((negated & 3).count_ones() == 1), sign(negated & 4 != 0)],
            absolute_c: operands.bit(NegHi, 2),
            saturate: operands.value(Clamp) != 0,
            shape,
        })
    }

    /// Leaves zeros in D, for runs that only need the instruction's timing.
    pub(crate) fn skip(&self, registers: &mut Registers) {
        for index in self.d..self.d + self.shape.d.registers() as usize {
            registers.set_row(index, registers.all_lanes(), &[0; LANES], None);
        }
    }

    pub(crate) fn run(&self, registers: &mut Registers, dense: &mut Dense) {
        let Shape { facts, a, b, .. } = &*self.shape;
        let [m, n, k, blocks] = [facts.m, facts.n, facts.k, facts.blocks].map(|size| size as usize);
        let sizes = [blocks * m * k, blocks * k * n, blocks * m * n];
        for (i, size) in sizes.into_iter().enumerate() {
            dense.narrow[i].resize(size, 0.0);
            dense.wide[i].resize(size, 0.0);
        }
        let spoilt = self.undefined(registers);
        if a.values.is_empty() || blocks > 1 || self.broadcast.is_some() {
            self.multiply_wide(registers, &mut dense.wide);
        } else {
            let [of_a, of_b, sums] = &mut dense.narrow;
            a.unpack(registers, self.a, of_a);
            b.unpack(registers, self.b, of_b);
            if let Some(block) = facts.scale_block {
                let block = block as usize;
                let [by_row, by_column] = [0, 1].map(|side| self.scale_values(side, registers));
                let totals = &mut dense.wide[2];
                totals.fill(0.0);
                for (step, start) in (0..k).step_by(block).enumerate() {
                    multiply(&of_a[start..], k, &of_b[start * n..][..block * n], n, sums);
                    let rows = totals.chunks_exact_mut(n).zip(sums.chunks_exact(n));
                    for ((totals, sums), row) in rows.zip(by_row[step]) {
                        for ((total, sum), column) in
                            totals.iter_mut().zip(sums).zip(&by_column[step])
                        {
                            *total += f64::from(*sum) * (row * column);
                        }
                    }
                }
            } else {
                multiply(of_a, k, of_b, n, sums);
                if spoilt.is_none() && self.accumulate_singles(registers, sums) {
                    return;
                }
                dense.wide[2].iter_mut().zip(sums).for_each(|(wide, sum)| *wide = (*sum).into());
            }
        }
        self.accumulate(registers, &dense.wide[2], spoilt.as_deref());
    }

    /// The scales of A's rows or B's columns, for each block of K.
    fn scale_values(&self, side: usize, registers: &Registers) -> [[f64; 32]; 8] {
        let mut values = [[0.0; 32]; 8];
        self.for_each_scale(side, registers, |line, block, format, bits| {
            values[block][line] = format.decode(bits.value);
        });
        values
    }

    fn for_each_scale(
        &self,
        side: usize,
        registers: &Registers,
        mut visit: impl FnMut(usize, usize, NumberFormat, Bits),
    ) {
        let (Some(layouts), Some(scales)) = (&self.shape.scales, &self.scales) else { return };
        let (layout, scale) = (&layouts[side], &scales[side]);
        for element in 0..layout.elements() {
            let field = scale.field.element(if scale.uniform { 0 } else { element }, 8);
            for lane in 0..layout.lanes() {
                let (line, block) = layout.position(lane, element);
                let from = (lane as usize + scale.first_lane) % registers.lanes;
                visit(line as usize, block as usize, scale.format, field.read(registers, from));
            }
        }
    }

    fn source_lane(&self, side: usize, lane: usize) -> usize {
        self.broadcast.as_ref().map_or(lane, |sources| sources[side][lane].into())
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
        for (row, (sums, factors)) in sums.chunks_exact_mut(n).zip(of_a.chunks_exact(k)).enumerate()
        {
            for (factor, of_b) in factors.iter().zip(of_b[row / m * k * n..].chunks_exact(n)) {
                sums.iter_mut().zip(of_b).for_each(|(sum, b)| *sum += factor * b);
            }
        }
    }

    /// The usual case of `D = sums + C`, if this is it: plain f32 in registers.
    fn accumulate_singles(&self, registers: &mut Registers, sums: &[f32]) -> bool {
        let Shape { c, d, .. } = &*self.shape;
        let plain = self.signs == [1.0; 2] && !self.absolute_c;
        let (Place::Vector(first), NumberFormat::F32, true) = (self.c.place, d.format, plain)
        else {
            return false;
        };
        // C may overlap D in part, so the order of rows must not overwrite one that is yet to be read.
        let rows = c.positions.len();
        for step in 0..rows {
            let element = if self.d > first { rows - 1 - step } else { step };
            let mut row = *registers.row(first + element);
            for (word, &position) in row[..registers.lanes].iter_mut().zip(&c.positions[element]) {
                *word = (f32::from_bits(*word) + sums[usize::from(position)]).to_bits();
            }
            registers.set_row(self.d + element, registers.all_lanes(), &row, None);
        }
        true
    }

    fn accumulate(&self, registers: &mut Registers, sums: &[f64], spoilt: Option<&[bool]>) {
        let Shape { facts, c, d, .. } = &*self.shape;
        let bits = d.format.bits() as usize;
        let mut rows = vec![[[0; LANES]; 2]; d.registers() as usize];
        for (element, positions) in c.positions.iter().enumerate() {
            let index = if let Place::Vector(_) = self.c.place { element as u32 } else { 0 };
            let field = self.c.element(index, c.format.bits());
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
                    let [values, shadow] = &mut rows[element * bits / 32 + dword];
                    values[lane] |= ((value >> (32 * dword)) as u32) << (element * bits % 32);
                    shadow[lane] |= ((undefined >> (32 * dword)) as u32) << (element * bits % 32);
                }
            }
        }
        for (index, [values, shadow]) in (self.d..).zip(&rows) {
            registers.set_row(index, registers.all_lanes(), values, spoilt.and(Some(shadow)));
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
                let line =
                    if side == 0 { position / k } else { position / (k * n) * n + position % n };
                lines[side][line] |=
                    field.read(registers, self.source_lane(side, lane)).undefined != 0;
            });
            self.for_each_scale(side, registers, |line, _, _, bits| {
                lines[side][line] |= bits.undefined != 0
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

/// The source lanes of A and B under `cbsz`, `abid` and `blgp`.
fn broadcast([cbsz, abid, blgp]: [u8; 3]) -> [[u8; LANES]; 2] {
    let size = 64 >> cbsz.min(4);
    let of_b = |lane: u8| match blgp {
        0 => lane,
        1 | 2 => lane % 32 + 32 * (blgp - 1),
        3 => (lane + 16) % 64,
        _ => lane % 16 + 16 * (blgp % 4),
    };
    [
        std::array::from_fn(|lane| lane as u8 % size + size * (abid % (64 / size))),
        std::array::from_fn(|lane| of_b(lane as u8)),
    ]
}

/// `sums = a * b`, where `a`'s rows are `stride` apart and `b` has `n` columns, a multiple of 16.
///
/// Products of 16-bit and narrower inputs are exact in single precision.
fn multiply(a: &[f32], stride: usize, b: &[f32], n: usize, sums: &mut [f32]) {
    // Two rows of 16 columns are as many sums as the baseline vector registers hold.
    const WIDTH: usize = 16;
    let (b, depth, across) = (b.as_chunks::<WIDTH>().0, b.len() / n, n / WIDTH);
    let sums = sums.as_chunks_mut::<WIDTH>().0;
    for (pair, sums) in sums.chunks_exact_mut(2 * across).enumerate() {
        let [upper, lower] = [0, 1].map(|row| &a[(2 * pair + row) * stride..][..depth]);
        for column in 0..across {
            let mut tile = [[0.0; WIDTH]; 2];
            for ((upper, lower), b) in upper.iter().zip(lower).zip(b.chunks_exact(across)) {
                let b = &b[column];
                for j in 0..WIDTH {
                    tile[0][j] += upper * b[j];
                    tile[1][j] += lower * b[j];
                }
            }
            [sums[column], sums[across + column]] = tile;
        }
    }
}
