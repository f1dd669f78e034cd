//! One typed, interned arena of expressions, for addresses and epilogues alike.
//!
//! Operands always precede their users, and equal expressions have equal ids.

mod arena;
mod division;
mod facts;
mod launch;
mod simplify;
mod text;
mod values;

use std::fmt;

pub(crate) use arena::Arena;
pub(crate) use facts::{Facts, Variance};
use gpu_arch::DataType;
pub(crate) use launch::{Overflow, derived_name};
use smallvec::SmallVec;
pub(crate) use text::{ExprPrinter, FUNCTIONS, SYMBOLS};

/// An expression in an [`Arena`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ExprId(u32);

impl ExprId {
    /// Fills the operand slots that an operation does not use. It is a constant in every arena.
    const UNUSED: Self = Self(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A result of an operation of a graph or of the tile IR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub(crate) u32);

impl ValueId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Bool,
    Data(DataType),
}

impl Type {
    pub(crate) const I32: Self = Self::Data(DataType::I32);
    pub(crate) const I64: Self = Self::Data(DataType::I64);
    pub(crate) const F32: Self = Self::Data(DataType::F32);
    pub(crate) const F64: Self = Self::Data(DataType::F64);

    #[inline]
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Data(data) if !data.is_integer())
    }

    #[inline]
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Data(data) if data.is_integer())
    }

    #[inline]
    pub(crate) fn is_unsigned(self) -> bool {
        matches!(self, Self::Bool) || matches!(self, Self::Data(data) if data.is_unsigned())
    }

    /// `value` without the bits that this integer or boolean type has no room for.
    pub(crate) fn wrap(self, value: i64) -> i64 {
        let unused = 64 - self.bits();
        if self.is_unsigned() {
            value & ((1 << self.bits()) - 1)
        } else {
            value << unused >> unused
        }
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::Data(data) => data.bits(),
        }
    }

    /// The type in which arithmetic on it is done.
    pub(crate) fn widened(self) -> Self {
        match self {
            Self::Bool => self,
            Self::Data(data) => Self::Data(data.accumulator()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.pad("bool"),
            Self::Data(data) => data.fmt(f),
        }
    }
}

/// Integer overflow wraps. `And`, `Or` and `Xor` also serve booleans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Add,
    Sub,
    Mul,
    /// Integer division, rounded down. A divisor below one counts as one.
    Div,
    /// Of floats, the one that is not NaN.
    Min,
    Max,
    /// Of floats only: NaN if either is.
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    /// Shifts use the low five bits of the count.
    Shl,
    Shr,
    Lt,
    Le,
    Eq,
    Ne,
    Select,
    Fma,
    Neg,
    Abs,
    Exp,
    Exp2,
    Log2,
    Rcp,
    Sqrt,
    Rsqrt,
    /// To the nearest whole number, ties to even.
    Round,
    /// An f64 cut to f32's precision, with its last bit set if that lost anything. Rounding the
    /// result to a narrower type gives what rounding the f64 itself would.
    RoundToOdd,
    /// The same f32. A conversion of it may round a tie either way, and make anything of NaN.
    AnyTie,
    /// To the expression's type: floats round to nearest even, f32 to i32 truncates and saturates,
    /// and integers narrow by dropping bits.
    Convert,
    /// The same bits, as the expression's type.
    Bitcast,
    /// Only the emitter makes these.
    Machine(MachineOp),
}

/// Operations on the bits of registers. A value narrower than a register sits in its low bits, and
/// the rest are arbitrary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MachineOp {
    ShrUnsigned,
    MulHighUnsigned,
    /// The operand's bits from this one up, read as the expression's type.
    Field(u8),
    /// Two values of this many bits each, side by side with the first lowest.
    Join(u8),
    /// The value held by the lane whose index differs in these bits.
    Shuffle(u8),
    /// The first operand as the lane that the second names holds it.
    FromLane,
    /// Four bytes of two words, of which the second is the lower, each chosen by a byte of a third.
    PermuteBytes,
    /// An f32 times two to the power of an i32.
    Ldexp,
    /// A float of a byte or less and the one above it in its word, both times the power of two in
    /// the exponent of an f32. An f16 or bf16 result fills its word with them, and an f64 holds two f32.
    WidenTwo,
    /// The sums and the products of two pairs of f16, and the sum of three i32. The results have the
    /// type f32, which keeps them on the vector unit.
    AddHalves,
    MultiplyHalves,
    AddThree,
    /// A fused multiply-add of three pairs of f32. An f64 holds the two results.
    FmaPairs,
    /// Launch only: the `m` and `s` for which `n / divisor` is `high(2n · m) >> s`.
    DivisionMultiplier,
    DivisionShift,
}

impl Op {
    #[inline]
    pub(crate) fn arity(self) -> usize {
        use MachineOp::*;
        match self {
            Self::Select | Self::Fma | Self::Machine(PermuteBytes | AddThree | FmaPairs) => 3,
            Self::Neg
            | Self::Abs
            | Self::Exp
            | Self::Exp2
            | Self::Log2
            | Self::Rcp
            | Self::Sqrt
            | Self::Rsqrt
            | Self::Round
            | Self::RoundToOdd
            | Self::AnyTie
            | Self::Convert
            | Self::Bitcast
            | Self::Machine(Field(_) | Shuffle(_) | DivisionMultiplier | DivisionShift) => 1,
            _ => 2,
        }
    }

    /// Whether the slow unit for `exp2` and its kin has a part in it.
    pub(crate) fn is_transcendental(self) -> bool {
        matches!(self, Self::Exp | Self::Exp2 | Self::Log2 | Self::Rcp | Self::Sqrt | Self::Rsqrt)
    }

    #[inline]
    pub(crate) fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }
}

/// With a tag of its own, it is matched by one comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Expr {
    /// An integer, or a boolean as 0 or 1.
    Int(i64),
    /// An f32 or f64, as the bits of an f64.
    Float(u64),
    /// A kernel parameter, by position. A pointer is an i64.
    Parameter(u32),
    /// The address of a scratch allocation, by position.
    Scratch(u32),
    /// The workgroup's index along x, y or z.
    Workgroup(u8),
    /// An element's row (0) or column (1) within its tile.
    Coordinate(u8),
    Value(ValueId),
    /// A register that the emitter has filled, by position in its table.
    Register(u32),
    Apply(Op, [ExprId; 3]),
}

/// An expression and all that it is built from, operands first.
pub(crate) type Cone = SmallVec<[ExprId; 32]>;

impl Expr {
    #[inline]
    pub(crate) fn operands(&self) -> &[ExprId] {
        match self {
            Self::Apply(op, operands) => &operands[..op.arity()],
            _ => &[],
        }
    }
}

impl Arena {
    #[inline]
    pub(crate) fn int(&mut self, value: i32) -> ExprId {
        self.integer(Type::I32, value.into())
    }

    #[inline]
    pub(crate) fn boolean(&mut self, value: bool) -> ExprId {
        self.integer(Type::Bool, value.into())
    }

    /// `value`, rounded to `ty`, which is f32 or f64.
    pub(crate) fn float(&mut self, ty: Type, value: f64) -> ExprId {
        let value = if ty == Type::F64 { value } else { f64::from(value as f32) };
        self.leaf(Expr::Float(value.to_bits()), Facts::new(ty, Variance::Constant))
    }

    /// The zero of any type.
    pub(crate) fn zero(&mut self, ty: Type) -> ExprId {
        let wide = ty.widened();
        let zero = if ty.is_float() { self.float(wide, 0.0) } else { self.integer(wide, 0) };
        self.convert(zero, ty)
    }

    #[inline]
    pub(crate) fn as_int(&self, id: ExprId) -> Option<i64> {
        match self.get(id) {
            Expr::Int(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn as_float(&self, id: ExprId) -> Option<f64> {
        match self.get(id) {
            Expr::Float(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The operands of `id`, if it applies `op`.
    #[inline]
    pub(crate) fn matches(&self, id: ExprId, op: Op) -> Option<[ExprId; 3]> {
        match self.get(id) {
            Expr::Apply(applied, operands) if applied == op => Some(operands),
            _ => None,
        }
    }

    /// `op` on `operands`, simplified. The result has type `ty`.
    #[inline]
    pub(crate) fn apply(&mut self, op: Op, ty: Type, operands: &[ExprId]) -> ExprId {
        let operand = |at: usize| operands.get(at).copied().unwrap_or(ExprId::UNUSED);
        self.applied(op, ty, operands[0], operand(1), operand(2))
    }

    #[inline]
    pub(crate) fn unary(&mut self, op: Op, a: ExprId) -> ExprId {
        self.apply(op, self.ty(a), &[a])
    }

    #[inline]
    pub(crate) fn binary(&mut self, op: Op, a: ExprId, b: ExprId) -> ExprId {
        let ty = if op.is_comparison() { Type::Bool } else { self.ty(a) };
        self.apply(op, ty, &[a, b])
    }

    /// `op` on `a` and an integer constant of the same type.
    #[inline(always)]
    pub(crate) fn with_int(&mut self, op: Op, a: ExprId, b: impl Into<i64>) -> ExprId {
        match (op, b.into()) {
            (Op::Add | Op::Shr, 0) | (Op::Mul | Op::Div, 1) => a,
            (_, b) => self.with_constant_operand(op, a, b),
        }
    }

    #[inline(never)]
    fn with_constant_operand(&mut self, op: Op, a: ExprId, b: i64) -> ExprId {
        let ty = self.ty(a);
        let constant = self.integer(ty, b);
        match op {
            Op::Mul | Op::And if b == 0 => constant,
            _ => self.apply(op, if op.is_comparison() { Type::Bool } else { ty }, &[a, constant]),
        }
    }

    pub(crate) fn select(&mut self, condition: ExprId, then: ExprId, otherwise: ExprId) -> ExprId {
        self.apply(Op::Select, self.ty(then), &[condition, then, otherwise])
    }

    pub(crate) fn not(&mut self, condition: ExprId) -> ExprId {
        self.with_int(Op::Xor, condition, 1)
    }

    pub(crate) fn convert(&mut self, a: ExprId, ty: Type) -> ExprId {
        if self.ty(a) == ty { a } else { self.apply(Op::Convert, ty, &[a]) }
    }

    /// Records a range that holds for `id` wherever it is evaluated, but that inference misses.
    pub(crate) fn assume_within(&mut self, id: ExprId, min: i64, max: i64) -> ExprId {
        let facts = self.facts_mut(id);
        *facts = facts.within(facts.min.max(min), facts.max.min(max));
        id
    }

    /// Splits an integer into a variable part, if it has one, and a constant added to that.
    #[inline]
    pub(crate) fn split_constant(&self, id: ExprId) -> (Option<ExprId>, i64) {
        match self.get(id) {
            Expr::Int(value) => (None, value),
            Expr::Apply(Op::Add, [a, b, _]) => match self.as_int(b) {
                Some(value) => (Some(a), value),
                None => (Some(id), 0),
            },
            _ => (Some(id), 0),
        }
    }

    pub(crate) fn cone(&self, root: ExprId) -> Cone {
        self.cone_where(root, |_| true)
    }

    /// The parts of a [`Self::cone`] that `matter`, where no part matters unless its users do.
    pub(crate) fn cone_where(&self, root: ExprId, matter: impl Fn(&Facts) -> bool) -> Cone {
        let mut cone = Cone::new();
        if !matter(self.facts(root)) {
            return cone;
        }
        // In falling order, so that each part is visited after all its users.
        cone.push(root);
        let mut visited = 0;
        while let Some(&id) = cone.get(visited) {
            visited += 1;
            for &part in self.get(id).operands().iter().filter(|&&part| matter(self.facts(part))) {
                if let Err(at) = cone[visited..].binary_search_by(|other| part.cmp(other)) {
                    cone.insert(visited + at, part);
                }
            }
        }
        cone.reverse();
        cone
    }

    /// `root` with some of the parts that read values replaced.
    pub(crate) fn replace(
        &mut self,
        root: ExprId,
        mut replacement: impl FnMut(ExprId) -> Option<ExprId>,
    ) -> ExprId {
        if !self.facts(root).reads_values {
            return root;
        }
        if let Expr::Value(_) = self.get(root) {
            return replacement(root).unwrap_or(root);
        }
        let cone = self.cone_where(root, |facts| facts.reads_values);
        self.substitute(&cone, |_, id| replacement(id))
    }

    /// The last expression of a [`Self::cone`], rebuilt with some of its parts replaced. Parts that
    /// cannot change may be left out of `cone`.
    pub(crate) fn substitute(
        &mut self,
        cone: &[ExprId],
        mut replace: impl FnMut(&mut Self, ExprId) -> Option<ExprId>,
    ) -> ExprId {
        // The parts that have changed, in order, and what each has become.
        let mut changed = SmallVec::<[(ExprId, ExprId); 16]>::new();
        let mut new = ExprId::UNUSED;
        for &id in cone {
            new = replace(self, id).unwrap_or_else(|| self.rebuilt(id, &changed));
            if new != id {
                changed.push((id, new));
            }
        }
        new
    }

    /// `id` with its operands `changed`.
    fn rebuilt(&mut self, id: ExprId, changed: &[(ExprId, ExprId)]) -> ExprId {
        let (Expr::Apply(op, old), [_, ..]) = (self.get(id), changed) else { return id };
        let mut operands = old;
        for operand in &mut operands[..op.arity()] {
            if let Ok(at) = changed.binary_search_by_key(operand, |&(old, _)| old) {
                *operand = changed[at].1;
            }
        }
        if operands == old { id } else { self.apply(op, self.ty(id), &operands) }
    }
}
