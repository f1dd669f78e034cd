//! Finds constants on which the late half of a [skewed](super::skew) loop does nothing.
//!
//! If its loads give zeros and all that it reads of the early half is constant, every tile in it has
//! one value throughout. So it can be evaluated here, on one number for each tile. A sum weighted
//! by exponentials idles on exponents of minus infinity:
//!
//! ```text
//! total = 0 + sum(exp2(-inf)) = 0        sums = 0 + exp2(-inf) · 0 = 0
//! ```

use rustc_hash::FxHashMap;

use crate::{
    expr::{Expr, ExprId, Op as Arithmetic, Type},
    graph::{Number, apply},
    tile::{Kernel, Kind, OpId, Operand},
};

/// The constants that are tried, in this order.
const CANDIDATES: [f64; 3] = [0.0, f64::NEG_INFINITY, f64::NAN];
/// The most inputs for which every combination is tried.
const MAX_INPUTS: usize = 4;

/// A value that the late half carries.
pub(super) struct Carried {
    pub(super) argument: ExprId,
    pub(super) initial: ExprId,
    pub(super) next: ExprId,
}

/// A constant for each of `inputs`, with which `ops` leave all that is `carried` as it starts.
pub(super) fn idle_inputs(
    kernel: &Kernel,
    ops: &[OpId],
    carried: &[Carried],
    inputs: &[Operand],
) -> Option<Vec<f64>> {
    let is_float = |input: &Operand| kernel.exprs.ty(input.expr) == Type::F32;
    if inputs.len() > MAX_INPUTS || !inputs.iter().all(is_float) {
        return None;
    }
    let combination = |number: usize| -> Vec<_> {
        let digit = |place| number / CANDIDATES.len().pow(place) % CANDIDATES.len();
        (0..inputs.len() as u32).map(|place| CANDIDATES[digit(place)]).collect()
    };
    (0..CANDIDATES.len().pow(inputs.len() as u32)).map(combination).find(|constants| {
        let mut run = Run { kernel, known: FxHashMap::default() };
        for each in carried {
            let initial = run.number(each.initial);
            run.known.insert(each.argument, initial);
        }
        let numbers = constants.iter().map(|&constant| Number::exactly(constant));
        run.known.extend(inputs.iter().map(|input| input.expr).zip(numbers));
        ops.iter().for_each(|&op| run.step(op));
        carried.iter().all(|each| is_same(run.known[&each.argument], run.number(each.next)))
    })
}

/// The number that fills each tile, as far as one is known to.
struct Run<'k> {
    kernel: &'k Kernel,
    known: FxHashMap<ExprId, Number>,
}

impl Run<'_> {
    fn step(&mut self, op: OpId) {
        let (kernel, op) = (self.kernel, &self.kernel[op]);
        let (result, processor) = (&kernel[op.result()], kernel.processor());
        let operands: Vec<_> = op.operands.iter().map(|each| self.number(each.expr)).collect();
        let binary = |op, a, b| apply(op, result.ty, [a, b, Number::Undetermined], processor);
        let number = match (&op.kind, &operands[..]) {
            (Kind::Load { access, .. }, _) => Number::decode(0, access.ty, processor),
            (Kind::Map { .. } | Kind::Transpose, &[own, ..]) => own,
            (Kind::Reduce { .. }, &[own]) if own.value() == 0.0 => own,
            (Kind::Product(_), &[sums, left, right])
                if let term = binary(Arithmetic::Mul, left, right)
                    && term.value() == 0.0 =>
            {
                binary(Arithmetic::Add, sums, term)
            }
            _ => Number::Undetermined,
        };
        self.known.insert(result.expr, number);
    }

    fn number(&mut self, root: ExprId) -> Number {
        let exprs = &self.kernel.exprs;
        for id in exprs.cone(root) {
            let of = |operand| self.known.get(&operand).copied().unwrap_or(Number::Undetermined);
            let number = match exprs.get(id) {
                _ if self.known.contains_key(&id) => continue,
                Expr::Int(value) => Number::Integer(value),
                Expr::Float(bits) => Number::exactly(f64::from_bits(bits)),
                Expr::Apply(op, operands) => {
                    apply(op, exprs.ty(id), operands.map(of), self.kernel.processor())
                }
                _ => Number::Undetermined,
            };
            self.known.insert(id, number);
        }
        self.known[&root]
    }
}

fn is_same(a: Number, b: Number) -> bool {
    match (a, b) {
        (Number::Float { value: a, .. }, Number::Float { value: b, .. }) => {
            a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
        }
        _ => a == b && a != Number::Undetermined,
    }
}
