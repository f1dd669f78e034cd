//! Folding and canonical forms, applied as each expression is made.
//!
//! Constants move to the right and then outwards, where they can become immediates. They are not
//! merged where that would overflow, so a form has the same value whether it wraps or is exact.

use gpu_arch::DataType;

use super::{Arena, Expr, ExprId, Facts, MachineOp, Op, Type, Variance};

impl Arena {
    /// Puts a constant operand of a commutative operation second.
    #[inline]
    pub(super) fn ordered(&self, op: Op, [a, b, c]: [ExprId; 3]) -> [ExprId; 3] {
        use Op::*;
        let commutes = matches!(
            op,
            Add | Mul | Min | Max | Minimum | Maximum | And | Or | Xor | Eq | Ne | Fma
        );
        let swap = self.facts(a).variance == Variance::Constant && commutes;
        if swap { [b, a, c] } else { [a, b, c] }
    }

    #[inline]
    pub(super) fn simplified(&mut self, op: Op, ty: Type, operands: [ExprId; 3]) -> Option<ExprId> {
        let [a, b, c] = operands;
        match op {
            Op::Select => match self.as_int(a) {
                Some(condition) => Some(if condition != 0 { b } else { c }),
                None if b == c => Some(b),
                None => {
                    let [negated, one, _] = self.matches(a, Op::Xor)?;
                    (self.as_int(one) == Some(1)).then(|| self.select(negated, c, b))
                }
            },
            Op::Convert => self.simplified_conversion(a, ty),
            Op::Bitcast => (self.ty(a) == ty).then_some(a),
            Op::Machine(op) => self.simplified_machine(op, ty, a, b),
            _ if self.ty(a).is_float() => self.simplified_float(op, ty, operands),
            _ => match (self.as_int(a), self.as_int(b)) {
                (Some(a), Some(b)) => Some(self.integer(ty, fold(op, a, b)?)),
                (_, Some(constant)) => self
                    .with_constant(op, ty, a, constant)
                    .or_else(|| self.decided_by_bounds(op, a, b)),
                _ => self.decided_by_bounds(op, a, b).or_else(|| self.reassociated(op, a, b)),
            },
        }
    }

    fn with_constant(&mut self, op: Op, ty: Type, a: ExprId, constant: i64) -> Option<ExprId> {
        let all_ones = if ty == Type::Bool { 1 } else { -1 };
        let inner = self.matches(a, op).and_then(|[x, y, _]| Some((x, self.as_int(y)?)));
        let is_power_of_two = constant > 0 && constant.count_ones() == 1;
        Some(match (op, constant, inner) {
            (Op::Add | Op::Or | Op::Xor | Op::Shr, 0, _) | (Op::Mul, 1, _) | (Op::Div, ..=1, _) => {
                a
            }
            (Op::Mul | Op::And, 0, _) => self.integer(ty, 0),
            (Op::And, ..) if constant == all_ones => a,
            (Op::Or, ..) if constant == all_ones => self.integer(ty, constant),
            (Op::Sub, ..) => self.with_int(Op::Add, a, fold_exactly(op, ty, 0, constant)?),
            (Op::Shl, ..) => self.with_int(Op::Mul, a, fold_exactly(op, ty, 1, constant)?),
            (Op::Div, ..) if is_power_of_two => self.with_int(Op::Shr, a, constant.ilog2()),
            (Op::Add | Op::Mul | Op::And | Op::Or | Op::Xor, _, Some((x, first))) => {
                self.with_int(op, x, fold_exactly(op, ty, first, constant)?)
            }
            (Op::Shr, _, Some((x, first))) if ty == Type::I32 => {
                self.with_int(op, x, ((first & 31) + (constant & 31)).min(31))
            }
            (Op::Shr, ..) if self.facts(a).fits_unsigned(constant as u32 & 31) => {
                self.integer(ty, 0)
            }
            (Op::And, 1.., _)
                if constant & constant.wrapping_add(1) == 0
                    && self.facts(a).fits_unsigned(constant.count_ones()) =>
            {
                a
            }
            (Op::And, 1.., _)
                if constant & constant.wrapping_add(1) == 0
                    && let (Some(x), offset) = self.split_constant(a)
                    && self.has_no_bits_of(x, constant, 8) =>
            {
                self.integer(ty, offset & constant)
            }
            (Op::Mul, ..) => {
                let (Some(x), offset @ (..=-1 | 1..)) = self.split_constant(a) else { return None };
                let offset = fold_exactly(op, ty, offset, constant)?;
                let (min, max) = self.range(op, ty, a, self.find(Expr::Int(constant), ty)?);
                let scaled = self.with_int(Op::Mul, x, constant);
                let sum = self.with_int(Op::Add, scaled, offset);
                self.assume_within(sum, min, max)
            }
            (Op::Xor, ..) if ty == Type::Bool => self.negated(a)?,
            _ => return None,
        })
    }

    /// Whether the top `depth` levels of `id` show that its `low` bits, a mask, are all zero.
    fn has_no_bits_of(&self, id: ExprId, low: i64, depth: u32) -> bool {
        match self.get(id) {
            Expr::Int(value) => value & low == 0,
            Expr::Apply(Op::Mul, [_, b, _]) => self.as_int(b).is_some_and(|by| by & low == 0),
            Expr::Apply(Op::Add | Op::Sub | Op::Min | Op::Max, [a, b, _]) if depth > 0 => {
                [b, a].into_iter().all(|each| self.has_no_bits_of(each, low, depth - 1))
            }
            _ => false,
        }
    }

    /// The opposite comparison. Ordered comparisons of floats have none, because of NaN.
    fn negated(&mut self, condition: ExprId) -> Option<ExprId> {
        let Expr::Apply(op, [a, b, _]) = self.get(condition) else { return None };
        let ordered = self.ty(a).is_integer();
        Some(match op {
            Op::Eq => self.binary(Op::Ne, a, b),
            Op::Ne => self.binary(Op::Eq, a, b),
            Op::Lt if ordered => self.binary(Op::Le, b, a),
            Op::Le if ordered => self.binary(Op::Lt, b, a),
            _ => return None,
        })
    }

    #[inline]
    fn decided_by_bounds(&mut self, op: Op, a: ExprId, b: ExprId) -> Option<ExprId> {
        if matches!(op, Op::Add | Op::Mul | Op::Shr) { None } else { self.decided(op, a, b) }
    }

    fn decided(&mut self, op: Op, a: ExprId, b: ExprId) -> Option<ExprId> {
        let (x, y) = (*self.facts(a), *self.facts(b));
        let repeats =
            |outer, other| self.matches(outer, op).is_some_and(|inner| inner[..2].contains(&other));
        if matches!(op, Op::Min | Op::Max | Op::And | Op::Or) && repeats(a, b) {
            return Some(a);
        }
        let (below, above) = (x.max < y.min, x.min > y.max);
        let (at_most, at_least) = (x.max <= y.min || a == b, x.min >= y.max || a == b);
        let answer = match op {
            Op::Min | Op::Max if at_most || at_least => {
                return Some(if at_most == (op == Op::Min) { a } else { b });
            }
            Op::And | Op::Or if a == b => return Some(a),
            Op::Sub | Op::Xor if a == b => return Some(self.integer(x.ty, 0)),
            Op::Lt if below || at_least => below,
            Op::Le if at_most || above => at_most,
            Op::Eq | Op::Ne if below || above || a == b => (a == b) == (op == Op::Eq),
            _ => return None,
        };
        Some(self.boolean(answer))
    }

    /// Lifts constants out of both operands, so that a tile's elements share the variable part.
    fn reassociated(&mut self, op: Op, a: ExprId, b: ExprId) -> Option<ExprId> {
        let ((Some(x), first), (Some(y), second)) =
            (self.split_constant(a), self.split_constant(b))
        else {
            return None;
        };
        if first == 0 && second == 0 {
            return None;
        }
        match op {
            Op::Add | Op::Sub => {
                let constant = fold_exactly(op, self.ty(a), first, second)?;
                let variable = self.binary(op, x, y);
                let sum = self.with_int(Op::Add, variable, constant);
                let (min, max) = self.range(op, self.ty(a), a, b);
                Some(self.assume_within(sum, min, max))
            }
            Op::Lt | Op::Le => {
                let most = Facts::new(self.ty(a), Variance::Lane).max;
                let natural = [(x, first), (y, second)].into_iter().all(|(id, constant)| {
                    self.facts(id).min >= 0 && self.facts(id).max <= most - constant.max(0)
                });
                let threshold = i32::try_from(first.checked_sub(second)?).ok()?;
                if !natural || self.facts(x).is_uniform() && self.facts(y).is_uniform() {
                    return None;
                }
                let room = self.binary(Op::Sub, y, x);
                let threshold = self.integer(self.ty(a), threshold.into());
                Some(self.binary(op, threshold, room))
            }
            _ => None,
        }
    }

    fn simplified_float(&mut self, op: Op, ty: Type, [a, b, c]: [ExprId; 3]) -> Option<ExprId> {
        let folded = match (op, self.as_float(a), self.as_float(b)) {
            (Op::Neg, Some(x), _) => -x,
            (Op::Abs, Some(x), _) => x.abs(),
            (Op::Rcp, Some(x), _) => x.recip(),
            (Op::Add, Some(x), Some(y)) => x + y,
            (Op::Sub, Some(x), Some(y)) => x - y,
            (Op::Mul, Some(x), Some(y)) => x * y,
            (Op::Neg, ..) => return self.matches(a, Op::Neg).map(|[x, ..]| x),
            (Op::Mul, _, Some(1.0)) => return Some(a),
            (Op::Fma, _, Some(1.0)) if self.matches(a, Op::Mul).is_none() => {
                return Some(self.binary(Op::Add, a, c));
            }
            (Op::Add | Op::Sub, ..) => return self.fused(op, ty, a, b),
            _ => return None,
        };
        Some(self.float(ty, folded))
    }

    /// A sum with a product in it, as one fused multiply-add. The more varying product is fused,
    /// since the other can be computed once.
    fn fused(&mut self, op: Op, ty: Type, a: ExprId, b: ExprId) -> Option<ExprId> {
        let variance = self.facts(a).variance.max(self.facts(b).variance);
        let product =
            |id| self.matches(id, Op::Mul).filter(|_| self.facts(id).variance == variance);
        let signed =
            |arena: &mut Self, id| if op == Op::Sub { arena.unary(Op::Neg, id) } else { id };
        let operands = match (product(a), product(b)) {
            (Some([x, y, _]), _) => [x, y, signed(self, b)],
            (_, Some([x, y, _])) => [x, signed(self, y), a],
            _ => return None,
        };
        Some(self.apply(Op::Fma, ty, &operands))
    }

    /// Every conversion that survives is to or from i32 or f32, so few need instructions.
    fn simplified_conversion(&mut self, a: ExprId, ty: Type) -> Option<ExprId> {
        let from = self.ty(a);
        let wide = matches!(ty, Type::F32 | Type::F64);
        match self.get(a) {
            _ if from == ty => return Some(a),
            Expr::Int(value) if ty.is_integer() => return Some(self.integer(ty, value)),
            Expr::Int(value) if wide => return Some(self.float(ty, value as f64)),
            Expr::Float(bits) if wide => return Some(self.float(ty, f64::from_bits(bits))),
            Expr::Float(bits) if ty == Type::I32 => {
                return Some(self.int(f64::from_bits(bits) as i32));
            }
            _ => {}
        }
        // Going through f32 would round twice.
        let is_narrow = ty.is_float() && ty.bits() < 32;
        if from == Type::F64 && is_narrow {
            let odd = self.unary(Op::RoundToOdd, a);
            let single = self.convert(odd, Type::F32);
            return Some(self.convert(single, ty));
        }
        let is_long = self.facts(a).max.max(self.facts(a).min.saturating_neg()) > 1 << 24;
        if from == Type::I32 && ty == Type::Data(DataType::Bf16) && is_long {
            let double = self.convert(a, Type::F64);
            return Some(self.convert(double, ty));
        }
        let hub = |ty: Type| if ty.is_float() { Type::F32 } else { Type::I32 };
        if from == Type::Bool {
            let [one, zero] = [1, 0].map(|value| {
                let value = self.int(value);
                self.convert(value, hub(ty))
            });
            let chosen = self.select(a, one, zero);
            return Some(self.convert(chosen, ty));
        }
        let through = match (from, ty) {
            (Type::I32, Type::F64) | (Type::F64, Type::I32) => return None,
            _ if from != hub(from) && ty != hub(from) => hub(from),
            _ if ty != hub(ty) && from != hub(ty) => hub(ty),
            _ => return None,
        };
        let step = self.convert(a, through);
        Some(self.convert(step, ty))
    }

    fn simplified_machine(
        &mut self,
        op: MachineOp,
        ty: Type,
        a: ExprId,
        b: ExprId,
    ) -> Option<ExprId> {
        let field = |id| match self.get(id) {
            Expr::Apply(Op::Machine(MachineOp::Field(offset)), [word, ..]) => (word, offset),
            _ => (id, 0),
        };
        match op {
            MachineOp::Field(0) if ty == self.ty(a) => Some(a),
            MachineOp::Field(offset) => match (self.get(a), field(a)) {
                (Expr::Int(0), _) if ty != Type::Data(DataType::E8m0) => Some(self.zero(ty)),
                (Expr::Float(0), _) if ty == Type::I32 => Some(self.int(0)),
                (_, (word, inner)) if word != a => {
                    Some(self.field(word, (inner + offset).into(), ty))
                }
                _ => None,
            },
            MachineOp::Join(bits) => {
                let ((word, low), (other, high)) = (field(a), field(b));
                let adjacent = word == other && low + bits == high;
                adjacent.then(|| self.field(word, low.into(), ty))
            }
            MachineOp::Shuffle(_) | MachineOp::FromLane if self.facts(a).is_uniform() => Some(a),
            MachineOp::ShrUnsigned if self.facts(a).min >= 0 || self.as_int(b) == Some(0) => {
                Some(self.binary(Op::Shr, a, b))
            }
            MachineOp::DivisionShift => Some(self.int(division_shift(self.as_int(a)?) as i32)),
            MachineOp::DivisionMultiplier => {
                let divisor = self.as_int(a)?;
                let multiplier = (1_u64 << (31 + division_shift(divisor))).div_ceil(divisor as u64);
                Some(self.int(multiplier as i32))
            }
            _ => None,
        }
    }

    /// The size of `elements` elements of `ty`, which must fill whole bytes.
    pub(crate) fn bytes_of(&mut self, elements: ExprId, ty: DataType) -> ExprId {
        let shift = 3 - ty.bits().trailing_zeros().min(3);
        let groups = self.with_int(Op::Shr, elements, shift);
        self.with_int(Op::Mul, groups, (ty.bits() << shift) / 8)
    }

    /// The bits of `word` from `offset` up, read as `ty`.
    #[inline]
    pub(crate) fn field(&mut self, word: ExprId, offset: u32, ty: Type) -> ExprId {
        if offset == 0 && ty == self.ty(word) {
            return word;
        }
        self.apply(Op::Machine(MachineOp::Field(offset as u8)), ty, &[word])
    }

    /// Two values of `bits` bits each, side by side.
    pub(crate) fn join(&mut self, low: ExprId, high: ExprId, bits: u32) -> ExprId {
        let ty = if bits == 32 { Type::I64 } else { Type::I32 };
        self.apply(Op::Machine(MachineOp::Join(bits as u8)), ty, &[low, high])
    }
}

fn division_shift(divisor: i64) -> u32 {
    64 - (divisor - 1).leading_zeros()
}

/// [`fold`], unless the result does not fit `ty`.
fn fold_exactly(op: Op, ty: Type, a: i64, b: i64) -> Option<i64> {
    let whole = Facts::new(ty, Variance::Constant);
    fold(op, a, b).filter(|value| (whole.min..=whole.max).contains(value))
}

fn fold(op: Op, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        Op::Add => a.wrapping_add(b),
        Op::Sub => a.wrapping_sub(b),
        Op::Mul => a.wrapping_mul(b),
        Op::Div => a.div_euclid(b.max(1)),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Shl => a << (b & 31),
        Op::Shr => a >> (b & 31),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        _ => return None,
    })
}
