//! The values that each expression reads.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Arena, Expr, ExprId, ValueId};

/// Sorted lists of values, end to end. Most expressions share the list of one of their operands.
#[derive(Clone, Debug, Default)]
pub(super) struct ValueLists {
    /// By expression, up to the last that reads a value.
    spans: Vec<Span>,
    values: Vec<ValueId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Span {
    start: u32,
    length: u32,
}

impl Span {
    fn range(self) -> Range<usize> {
        self.start as usize..(self.start + self.length) as usize
    }
}

impl ValueLists {
    #[inline]
    fn span(&self, id: ExprId) -> Span {
        self.spans.get(id.index()).copied().unwrap_or_default()
    }

    /// Adds the list of the newest expression.
    #[cold]
    pub(super) fn note(&mut self, id: ExprId, expr: Expr) {
        let span = match expr {
            Expr::Value(value) => self.add(&[value]),
            _ => (expr.operands().iter())
                .fold(Span::default(), |all, &operand| self.union(all, self.span(operand))),
        };
        self.spans.resize(id.index(), Span::default());
        self.spans.push(span);
    }

    fn union(&mut self, a: Span, b: Span) -> Span {
        let (short, long) = if a.length < b.length { (a, b) } else { (b, a) };
        if short.length == 0 || short == long {
            return long;
        }
        let mut both = SmallVec::<[ValueId; 16]>::from_slice(&self.values[long.range()]);
        for value in &self.values[short.range()] {
            if let Err(at) = both.binary_search(value) {
                both.insert(at, *value);
            }
        }
        if both.len() == long.length as usize { long } else { self.add(&both) }
    }

    fn add(&mut self, values: &[ValueId]) -> Span {
        let start = self.values.len() as u32;
        self.values.extend_from_slice(values);
        Span { start, length: values.len() as u32 }
    }
}

impl Arena {
    /// The values that `root` reads, in order.
    #[inline]
    pub(crate) fn values(&self, root: ExprId) -> impl Iterator<Item = ValueId> + use<'_> {
        self.values.values[self.values.span(root).range()].iter().copied()
    }
}
