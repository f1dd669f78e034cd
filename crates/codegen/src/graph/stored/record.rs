//! Notes each call that a program makes on a builder, but not those that the call makes itself.

use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::step::{Id, Literal, Operands, Step};
use crate::{
    expr::{Arena, Expr, ExprId, Type},
    graph::{Builder, Pointer, Term, Value},
};

/// Room for most graphs, so that they seldom grow by copying.
const USUAL_STEPS: usize = 448;

/// What a call defines.
#[derive(Clone, Copy)]
pub(in crate::graph) enum Defined<'a, 'g> {
    Values(&'a [Value<'g>]),
    Pointer(Pointer<'g>),
}

#[derive(Debug)]
pub(in crate::graph) struct Recorder {
    pub(in crate::graph) steps: Arc<Vec<Step>>,
    /// The calls that are under way.
    pub(in crate::graph) depth: u32,
    count: Id,
    /// Equal terms are one value, whichever step made them.
    values: FxHashMap<Term, Id>,
    /// By address.
    pointers: FxHashMap<ExprId, Id>,
}

/// Gives the numbers of a step's operands.
pub(in crate::graph) struct Ids<'a> {
    recorder: &'a mut Recorder,
    exprs: &'a Arena,
}

impl Ids<'_> {
    /// A Rust number becomes a step of its own when it is first used.
    pub(in crate::graph) fn of(&mut self, Value { term, .. }: Value<'_>) -> Id {
        if let Some(&id) = self.recorder.values.get(&term) {
            return id;
        }
        let (ty, value) = match (self.exprs.ty(term.expr), self.exprs.get(term.expr)) {
            (Type::Data(ty), Expr::Int(value)) => (ty, value as f64),
            (Type::Data(ty), Expr::Float(bits)) => (ty, f64::from_bits(bits)),
            (_, expr) => unreachable!("the call that made {expr:?} was not recorded"),
        };
        Arc::make_mut(&mut self.recorder.steps).push(Step::Constant(ty, Literal(value)));
        self.recorder.define(term)
    }

    pub(in crate::graph) fn of_all(&mut self, values: &[Value<'_>]) -> Vec<Id> {
        values.iter().map(|&value| self.of(value)).collect()
    }

    pub(in crate::graph) fn of_pointer(&self, pointer: Pointer<'_>) -> Id {
        self.recorder.pointers[&pointer.address()]
    }
}

impl Recorder {
    pub(in crate::graph) fn new() -> Self {
        Self {
            steps: Arc::new(Vec::with_capacity(USUAL_STEPS)),
            depth: 0,
            count: 0,
            values: FxHashMap::with_capacity_and_hasher(USUAL_STEPS / 2, FxBuildHasher),
            pointers: FxHashMap::default(),
        }
    }

    fn define(&mut self, term: Term) -> Id {
        self.count += 1;
        *self.values.entry(term).or_insert(self.count - 1)
    }
}

impl Builder {
    /// Starts a call that [`Self::record`] will end.
    pub(in crate::graph) fn enter(&self) {
        self.draft().recorder.depth += 1;
    }

    /// Ends a call, and notes it as `step` if it came from outside and did not fail.
    pub(in crate::graph) fn record(
        &self,
        defined: Defined<'_, '_>,
        step: &dyn Fn(&mut Ids<'_>) -> Step,
    ) {
        let draft = &mut *self.draft();
        let recorder = &mut draft.recorder;
        recorder.depth -= 1;
        if recorder.depth > 0 || draft.error.is_some() {
            return;
        }
        let step = step(&mut Ids { recorder, exprs: &draft.graph.exprs });
        Arc::make_mut(&mut recorder.steps).push(step);
        match defined {
            Defined::Values(values) => {
                values.iter().for_each(|value| _ = recorder.define(value.term))
            }
            Defined::Pointer(pointer) => {
                recorder.pointers.entry(pointer.address()).or_insert(recorder.count);
                recorder.count += 1;
            }
        }
    }

    /// Makes a call that gives a value.
    pub(in crate::graph) fn value_step<'g>(
        &self,
        step: &dyn Fn(&mut Ids<'_>) -> Step,
        call: &dyn Fn() -> Value<'g>,
    ) -> Value<'g> {
        self.enter();
        let value = call();
        self.record(Defined::Values(&[value]), step);
        value
    }

    /// Makes a call that gives a pointer.
    pub(in crate::graph) fn pointer_step<'g>(
        &self,
        step: &dyn Fn(&mut Ids<'_>) -> Step,
        call: &dyn Fn() -> Pointer<'g>,
    ) -> Pointer<'g> {
        self.enter();
        let pointer = call();
        self.record(Defined::Pointer(pointer), step);
        pointer
    }

    /// Makes a call that gives nothing new.
    pub(in crate::graph) fn effect_step(
        &self,
        step: &dyn Fn(&mut Ids<'_>) -> Step,
        call: &dyn Fn(),
    ) {
        self.enter();
        call();
        self.record(Defined::Values(&[]), step);
    }
}

impl<'g> Value<'g> {
    /// Makes the call of the method or operator `name`, whose other operands are `others`.
    pub(in crate::graph) fn applied(
        self,
        name: &'static str,
        others: &[Self],
        call: &dyn Fn() -> Self,
    ) -> Self {
        let step = |ids: &mut Ids<'_>| {
            let mut operands = SmallVec::new();
            operands.push(ids.of(self));
            others.iter().for_each(|&other| operands.push(ids.of(other)));
            Step::Apply(name.into(), Operands(operands))
        };
        self.builder.value_step(&step, call)
    }
}
