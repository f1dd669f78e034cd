//! Expressions for the 32-bit values in registers. Equal terms stand for equal values.

use rustc_hash::FxHashMap;

/// A term deeper than this becomes opaque, which bounds the evaluator's recursion.
const MAX_DEPTH: u16 = 200;
/// The bits of one packed work-item id.
const ID_MASK: u32 = 0x3ff;

/// An index into [`Terms`]. A term's operands have smaller indices than it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(u32);

impl Term {
    pub(super) const ZERO: Self = Self(0);
    pub(super) const ONE: Self = Self(1);
    pub(super) const ALL_ONES: Self = Self(2);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operation on two values. Comparisons give 0 or 1, and shifts use five bits of their count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Add,
    Sub,
    Mul,
    MulHigh,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    ShrSigned,
    Min,
    Equal,
    Less,
    LessSigned,
    /// The number of bits that are set in both.
    CountCommon,
}

impl Op {
    #[inline]
    pub(super) fn apply(self, a: u32, b: u32) -> u32 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::MulHigh => ((u64::from(a) * u64::from(b)) >> 32) as u32,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a.wrapping_shl(b),
            Self::Shr => a.wrapping_shr(b),
            Self::ShrSigned => (a as i32).wrapping_shr(b) as u32,
            Self::Min => a.min(b),
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
            Self::LessSigned => ((a as i32) < b as i32).into(),
            Self::CountCommon => (a & b).count_ones(),
        }
    }

    fn commutes(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | MulHigh | And | Or | Xor | Min | Equal)
    }

    pub(super) fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessSigned)
    }
}

/// What a wave is given at its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Given {
    /// The work-item id along an axis.
    Thread(usize),
    /// All three ids, with ten bits each.
    PackedThread,
    Lane,
    Wave,
    /// Either half of EXEC.
    Exec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Constant(u32),
    Given(Given),
    /// What some instruction gave when it last ran. Each is a term of its own.
    Opaque,
    /// What the register at `slot` held when `node` was last entered.
    Phi {
        node: usize,
        slot: u16,
    },
    Binary(Op, Term, Term),
    /// The second if the first is not zero, and otherwise the third.
    Select(Term, Term, Term),
    /// A comparison that is not evaluated, by the index of its opcode.
    Relation(usize, Term, Term),
    /// A bit for each lane of this half of the wave in which the term is not zero.
    Ballot(Term, u32),
    /// The first term, in the wave's first lane in which the second is not zero.
    FirstLane(Term, Term),
}

impl Form {
    pub(super) fn operands(self) -> impl Iterator<Item = Term> {
        let operands = match self {
            Self::Binary(_, a, b) | Self::Relation(_, a, b) | Self::FirstLane(a, b) => {
                [Some(a), Some(b), None]
            }
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
            Self::Ballot(a, _) => [Some(a), None, None],
            _ => [None; 3],
        };
        operands.into_iter().flatten()
    }
}

#[derive(Clone, Copy)]
struct Entry {
    form: Form,
    /// One more than the last node in which a leaf of it gets its value, or zero if none does.
    born: u32,
    depth: u16,
    has_phi: bool,
}

/// The arena of terms.
pub(super) struct Terms {
    entries: Vec<Entry>,
    interned: FxHashMap<Form, Term>,
    /// What new leaves get as [`Entry::born`].
    born: u32,
}

impl Terms {
    pub(super) fn new() -> Self {
        let mut terms = Self { entries: Vec::new(), interned: FxHashMap::default(), born: 0 };
        let constants = [0, 1, u32::MAX].map(|value| terms.constant(value));
        debug_assert_eq!(constants, [Term::ZERO, Term::ONE, Term::ALL_ONES]);
        terms
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = Term> + ExactSizeIterator + use<> {
        (0..self.entries.len() as u32).map(Term)
    }

    pub(super) fn form(&self, term: Term) -> Form {
        self.entries[term.index()].form
    }

    pub(super) fn has_phi(&self, term: Term) -> bool {
        self.entries[term.index()].has_phi
    }

    /// Whether `term` keeps its value on a jump back to `header`.
    pub(super) fn predates(&self, term: Term, header: usize) -> bool {
        self.entries[term.index()].born as usize <= header
    }

    pub(super) fn as_constant(&self, term: Term) -> Option<u32> {
        let Form::Constant(value) = self.form(term) else { return None };
        Some(value)
    }

    /// Makes the leaves that follow belong to `node`.
    pub(super) fn enter(&mut self, node: usize) {
        self.born = node as u32 + 1;
    }

    /// A new [`Form::Opaque`] or [`Form::Phi`].
    pub(super) fn leaf(&mut self, form: Form) -> Term {
        self.push(Entry { form, born: self.born, depth: 0, has_phi: form != Form::Opaque })
    }

    fn push(&mut self, entry: Entry) -> Term {
        self.entries.push(entry);
        Term(self.entries.len() as u32 - 1)
    }

    pub(super) fn intern(&mut self, form: Form) -> Term {
        if let Some(&known) = self.interned.get(&form) {
            return known;
        }
        let mut entry = Entry { form, born: 0, depth: 0, has_phi: false };
        for operand in form.operands().map(|operand| self.entries[operand.index()]) {
            entry.born = entry.born.max(operand.born);
            entry.depth = entry.depth.max(operand.depth + 1);
            entry.has_phi |= operand.has_phi;
        }
        if entry.depth > MAX_DEPTH {
            return self.leaf(Form::Opaque);
        }
        let term = self.push(entry);
        self.interned.insert(form, term);
        term
    }

    pub(super) fn constant(&mut self, value: u32) -> Term {
        self.intern(Form::Constant(value))
    }

    /// `a op b`, in a canonical form.
    pub(super) fn binary(&mut self, op: Op, a: Term, b: Term) -> Term {
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(a), Some(b)) => self.constant(op.apply(a, b)),
            (None, Some(b)) => self.with(op, a, b),
            (Some(a), None) if op.commutes() => self.with(op, b, a),
            _ => match op {
                Op::And | Op::Or | Op::Min if a == b => a,
                Op::Xor | Op::Sub if a == b => Term::ZERO,
                // Compilers restore EXEC by adding the saved lanes to those that are left.
                Op::Or if self.is_part_of(a, b) => b,
                Op::Or if self.is_part_of(b, a) => a,
                _ if op.commutes() => self.intern(Form::Binary(op, a.min(b), a.max(b))),
                _ => self.intern(Form::Binary(op, a, b)),
            },
        }
    }

    /// `a op constant`, in a canonical form.
    pub(super) fn with(&mut self, op: Op, a: Term, constant: u32) -> Term {
        use Op::*;
        let packed = Form::Given(Given::PackedThread);
        match (op, self.form(a), constant) {
            (_, Form::Constant(a), _) => return self.constant(op.apply(a, constant)),
            (Add | Or | Xor | Shl | Shr | ShrSigned, _, 0) | (Mul, _, 1) | (And, _, u32::MAX) => {
                return a;
            }
            (And | Mul, _, 0) => return Term::ZERO,
            (Or, _, u32::MAX) => return Term::ALL_ONES,
            (Sub, ..) => return self.with(Add, a, constant.wrapping_neg()),
            (Add | Xor, Form::Binary(inner, x, y), _) if inner == op => {
                if let Some(y) = self.as_constant(y) {
                    return self.with(op, x, op.apply(y, constant));
                }
            }
            (Equal, Form::Select(condition, yes, no), _) => {
                let is_equal = |term| self.as_constant(term).map(|value| value == constant);
                match (is_equal(yes), is_equal(no)) {
                    (Some(false), Some(true)) => return self.not(condition),
                    (Some(true), Some(false)) => return self.is_set(condition),
                    _ => {}
                }
            }
            (And, form, ..=ID_MASK) if form == packed => {
                let x = self.intern(Form::Given(Given::Thread(0)));
                return self.with(And, x, constant);
            }
            _ => {}
        }
        let b = self.constant(constant);
        self.intern(Form::Binary(op, a, b))
    }

    /// Whether every bit of `part` is set in `whole`, as far as its form shows.
    fn is_part_of(&self, part: Term, whole: Term) -> bool {
        matches!(self.form(part), Form::Binary(Op::And, a, b) if a == whole || b == whole)
    }

    /// 1 if `term` is zero, and otherwise 0.
    pub(super) fn not(&mut self, term: Term) -> Term {
        self.with(Op::Equal, term, 0)
    }

    /// 0 if `term` is zero, and otherwise 1.
    pub(super) fn is_set(&mut self, term: Term) -> Term {
        let is_zero = self.not(term);
        self.not(is_zero)
    }

    /// A register that held `old`, once its `active` lanes have been given `new`. What it held long ago
    /// is forgotten, so that a much used register does not make `new` too deep to keep.
    pub(super) fn merge(&mut self, active: Term, new: Term, old: Term) -> Term {
        let old = match self.form(old) {
            Form::Select(written, _, older) if written == active => older,
            _ if self.entries[old.index()].depth > MAX_DEPTH / 2 => self.leaf(Form::Opaque),
            _ => old,
        };
        self.select(active, new, old)
    }

    pub(super) fn select(&mut self, condition: Term, yes: Term, no: Term) -> Term {
        match self.as_constant(condition) {
            Some(0) => no,
            Some(_) => yes,
            None if yes == no => yes,
            None => self.intern(Form::Select(condition, yes, no)),
        }
    }
}
