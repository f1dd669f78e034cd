//! Stores each expression once.
//!
//! An operation is looked for under its newest operand. Most expressions are the newest operand of
//! at most one other, as an element's are, and remember that one. Only further ones are hashed.

use std::{hash::BuildHasher, ops::Range};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Expr, ExprId, Facts, Op, Type, Variance, values::ValueLists};

/// Most constants are shifts, masks and offsets below this, and are found without hashing.
const SMALL_INTS: usize = 257;

#[derive(Clone, Debug)]
pub(crate) struct Arena {
    entries: Vec<(Expr, Facts)>,
    /// For each expression, the first operation whose newest operand it is, or else `UNUSED`.
    first_users: Vec<ExprId>,
    /// All other operations, and leaves. It holds no keys, as touching fresh memory is costly.
    interned: HashTable<ExprId>,
    /// The first [`SMALL_INTS`] natural numbers of type i32, where they have been made.
    small_ints: Vec<Option<ExprId>>,
    /// Likewise false and true.
    booleans: [Option<ExprId>; 2],
    pub(super) values: ValueLists,
}

#[inline]
fn hash_of(expr: Expr) -> u64 {
    match expr {
        Expr::Apply(op, [a, b, c]) => {
            FxBuildHasher.hash_one((op, u64::from(a.0) << 32 | u64::from(b.0 ^ (c.0 << 16))))
        }
        leaf => FxBuildHasher.hash_one(leaf),
    }
}

impl Default for Arena {
    fn default() -> Self {
        Self::with_capacity(1)
    }
}

impl Arena {
    /// A new one with room for `count` expressions.
    pub(crate) fn with_capacity(count: usize) -> Self {
        let mut arena = Self {
            entries: Vec::with_capacity(count),
            first_users: Vec::with_capacity(count),
            interned: HashTable::with_capacity(count / 2),
            small_ints: vec![None; SMALL_INTS],
            booleans: [None; 2],
            values: ValueLists::default(),
        };
        arena.int(1);
        arena
    }

    /// A copy with room for `count` expressions.
    pub(crate) fn with_room(&self, count: usize) -> Self {
        let count = count.max(self.len());
        let (mut entries, mut first_users) = (Vec::with_capacity(count), Vec::with_capacity(count));
        entries.extend_from_slice(&self.entries);
        first_users.extend_from_slice(&self.first_users);
        let mut interned = self.interned.clone();
        interned.reserve((count / 2).saturating_sub(interned.len()), |&id| hash_of(self.get(id)));
        let (small_ints, values) = (self.small_ints.clone(), self.values.clone());
        Self { entries, first_users, interned, small_ints, booleans: self.booleans, values }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: ExprId) -> Expr {
        self.entries[id.index()].0
    }

    #[inline]
    pub(crate) fn facts(&self, id: ExprId) -> &Facts {
        &self.entries[id.index()].1
    }

    pub(super) fn facts_mut(&mut self, id: ExprId) -> &mut Facts {
        &mut self.entries[id.index()].1
    }

    #[inline]
    pub(crate) fn ty(&self, id: ExprId) -> Type {
        self.facts(id).ty
    }

    /// The leaf `expr`, if it has been made.
    pub(crate) fn find(&self, expr: Expr, ty: Type) -> Option<ExprId> {
        let mut candidates = self.interned.iter_hash(hash_of(expr)).copied();
        candidates.find(|&id| self.get(id) == expr && self.ty(id) == ty)
    }

    pub(crate) fn leaf(&mut self, expr: Expr, facts: Facts) -> ExprId {
        self.find(expr, facts.ty).unwrap_or_else(|| self.new_leaf(expr, facts))
    }

    #[inline(never)]
    fn new_leaf(&mut self, expr: Expr, facts: Facts) -> ExprId {
        let reads_values = matches!(expr, Expr::Value(_));
        let id = self.unique(expr, Facts { reads_values, ..facts });
        if reads_values {
            self.values.note(id, expr);
        }
        self.hash(id);
        id
    }

    /// A leaf that nothing will ask for again by its `expr`.
    #[inline]
    pub(crate) fn unique(&mut self, expr: Expr, facts: Facts) -> ExprId {
        self.entries.push((expr, facts));
        self.first_users.push(ExprId::UNUSED);
        ExprId(self.len() as u32 - 1)
    }

    /// A [unique](Self::unique) leaf for each of the emitter's registers at `positions`.
    pub(crate) fn registers(
        &mut self,
        positions: Range<u32>,
        facts: Facts,
    ) -> impl Iterator<Item = ExprId> + use<> {
        let first = self.len() as u32;
        self.entries.extend(positions.map(|position| (Expr::Register(position), facts)));
        self.first_users.resize(self.entries.len(), ExprId::UNUSED);
        (first..self.len() as u32).map(ExprId)
    }

    /// `value`, wrapped to fit `ty`.
    #[inline]
    pub(crate) fn integer(&mut self, ty: Type, value: i64) -> ExprId {
        match self.common_integer(ty, value) {
            Some(&mut Some(known)) => known,
            _ => self.any_integer(ty, value),
        }
    }

    /// Where `value` is remembered, if it is one of the most common.
    #[inline]
    fn common_integer(&mut self, ty: Type, value: i64) -> Option<&mut Option<ExprId>> {
        match ty {
            Type::I32 => self.small_ints.get_mut(value as usize),
            Type::Bool => self.booleans.get_mut(value as usize),
            _ => None,
        }
    }

    #[inline(never)]
    fn any_integer(&mut self, ty: Type, value: i64) -> ExprId {
        let value = ty.wrap(value);
        let mut candidates = self.interned.iter_hash(hash_of(Expr::Int(value))).copied();
        let known = candidates.find(|&id| self.as_int(id) == Some(value) && self.ty(id) == ty);
        let id = known.unwrap_or_else(|| {
            self.new_leaf(Expr::Int(value), Facts::new(ty, Variance::Constant).within(value, value))
        });
        if let Some(common) = self.common_integer(ty, value) {
            *common = Some(id);
        }
        id
    }

    /// What [`Self::apply`] gives. An operation that has been made did not simplify then, so the rules
    /// are not tried on it again.
    #[inline(never)]
    pub(super) fn applied(&mut self, op: Op, ty: Type, a: ExprId, b: ExprId, c: ExprId) -> ExprId {
        let [a, b, c] = self.ordered(op, [a, b, c]);
        match self.first_users[a.0.max(b.0).max(c.0) as usize] {
            ExprId::UNUSED => self.first_applied(op, ty, a, b, c),
            first if self.is_operation(first, op, ty, [a, b, c]) => first,
            _ => self.hashed(op, ty, a, b, c),
        }
    }

    #[inline(always)]
    fn is_operation(&self, id: ExprId, op: Op, ty: Type, [a, b, c]: [ExprId; 3]) -> bool {
        match self.entries[id.index()] {
            (Expr::Apply(own, [x, y, z]), ref facts) => {
                x == a && y == b && z == c && own == op && facts.ty == ty
            }
            _ => false,
        }
    }

    #[inline(never)]
    fn hashed(&mut self, op: Op, ty: Type, a: ExprId, b: ExprId, c: ExprId) -> ExprId {
        let mut candidates = self.interned.iter_hash(hash_of(Expr::Apply(op, [a, b, c]))).copied();
        let known = candidates.find(|&id| self.is_operation(id, op, ty, [a, b, c]));
        known.unwrap_or_else(|| self.first_applied(op, ty, a, b, c))
    }

    #[inline(never)]
    fn first_applied(&mut self, op: Op, ty: Type, a: ExprId, b: ExprId, c: ExprId) -> ExprId {
        if let Some(simpler) = self.simplified(op, ty, [a, b, c]) {
            return simpler;
        }
        let facts = self.infer(op, ty, [a, b, c]);
        let id = self.unique(Expr::Apply(op, [a, b, c]), facts);
        match &mut self.first_users[a.0.max(b.0).max(c.0) as usize] {
            first if *first == ExprId::UNUSED => *first = id,
            _ => self.hash(id),
        }
        if facts.reads_values {
            self.values.note(id, self.get(id));
        }
        id
    }

    #[inline(never)]
    fn hash(&mut self, id: ExprId) {
        let hash = |id: &ExprId| hash_of(self.entries[id.index()].0);
        self.interned.insert_unique(hash(&id), id, hash);
    }
}
