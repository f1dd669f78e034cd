//! The simplifier, its bounds and the launch expressions, against operations applied one by one.

use fastrand::Rng;
use gpu_arch::{DataType, Processor};

use super::{Machine, Memory, Number, number};
use crate::{
    expr::{ExprId, Op, Overflow, Type},
    graph::{Builder, Graph},
};

const PROCESSOR: Processor = Processor::Gfx950;

/// Expressions of a graph, each with the value that it has as written.
struct Pool {
    graph: Graph,
    parameters: Vec<Number>,
    entries: Vec<(ExprId, Number)>,
    rng: Rng,
}

impl Pool {
    fn new(seed: u64) -> Self {
        let (kernel, mut rng) = (Builder::new("pool"), Rng::with_seed(seed));
        let mut entries = Vec::new();
        for index in 0..2 {
            let (natural, signed) = (rng.i64(0..40), rng.i64(-40..40));
            let float = Number::exactly((rng.f32() * 8.0 - 4.0).into());
            entries.extend([
                (kernel.size(&format!("n{index}")), Number::Integer(natural)),
                (kernel.scalar(&format!("i{index}"), DataType::I32), Number::Integer(signed)),
                (kernel.scalar(&format!("f{index}"), DataType::F32), float),
            ]);
        }
        Self {
            graph: kernel.finish().unwrap(),
            parameters: entries.iter().map(|entry| entry.1).collect(),
            entries: entries.iter().map(|(value, number)| (value.term.expr, *number)).collect(),
            rng,
        }
    }

    /// A constant, or an earlier expression, of type `ty`.
    fn pick(&mut self, ty: Type) -> (ExprId, Number) {
        let exprs = &mut self.graph.exprs;
        let known: Vec<_> = self.entries.iter().filter(|entry| exprs.ty(entry.0) == ty).collect();
        if !known.is_empty() && self.rng.u8(..3) > 0 {
            let recent = known.len().saturating_sub(if self.rng.bool() { 3 } else { usize::MAX });
            return *known[self.rng.usize(recent..known.len())];
        }
        let value = self.rng.choice([0, 1, 1, -1, 2, 3, 4, 7, -8, 15, 16, 31, 32, 33]).unwrap();
        match ty {
            Type::Bool => (exprs.boolean(value & 1 == 1), Number::Integer(value & 1)),
            Type::F32 => (exprs.float(ty, value as f64), Number::exactly(value as f64)),
            _ => (exprs.integer(ty, value), Number::Integer(value)),
        }
    }

    /// Adds an operation, unless it gives a float so large that it may be rounded.
    fn grow(&mut self) {
        use Op::*;
        const INTEGER: &[Op] = &[Add, Add, Sub, Mul, Div, Min, Max, And, Or, Xor, Shl, Shr];
        const FLOAT: &[Op] = &[Add, Sub, Mul, Mul, Min, Max, Neg, Abs, Rcp];
        const ORDER: &[Op] = &[Lt, Le, Eq, Ne];
        let (ops, from, ty): (&[Op], _, _) = match self.rng.u8(..14) {
            0..5 => (INTEGER, Type::I32, Type::I32),
            5..8 => (FLOAT, Type::F32, Type::F32),
            8 => (ORDER, Type::I32, Type::Bool),
            9 => (ORDER, Type::F32, Type::Bool),
            10 => (&[And, Or, Xor], Type::Bool, Type::Bool),
            11 => (&[Select], Type::I32, Type::I32),
            12 => (&[Convert], self.rng.choice([Type::Bool, Type::F32]).unwrap(), Type::I32),
            _ => (&[Convert], Type::I32, Type::F32),
        };
        let op = *self.rng.choice(ops).unwrap();
        let first = if op == Select { Type::Bool } else { from };
        let operands = [first, from, from].map(|ty| self.pick(ty));
        let values = operands.map(|operand| operand.1);
        let value = number::apply(op, ty, values, PROCESSOR);
        if ty == Type::I32 || value.value().abs() < 1e6 {
            let operands = operands.map(|operand| operand.0);
            self.entries.push((self.graph.exprs.apply(op, ty, &operands[..op.arity()]), value));
        }
    }
}

#[test]
fn simplified_expressions_keep_their_values_and_bounds() {
    for seed in 0..1500 {
        let mut pool = Pool::new(seed);
        (0..40).for_each(|_| pool.grow());
        let Pool { graph, parameters, entries, .. } = pool;
        let named = |name: &str| {
            let index = graph.parameters.iter().position(|parameter| parameter.name == name)?;
            let bits = (parameters[index].value() as f32).to_bits();
            Some(parameters[index].as_integer().map_or(bits.into(), i128::from))
        };
        let memory = Memory::new(Vec::new());
        let mut machine = Machine::new(&graph, PROCESSOR, parameters.clone(), memory);
        for (step, (expr, want)) in entries.into_iter().enumerate() {
            let got = machine.scalar(expr).unwrap();
            assert!(want.accepts(got.value()), "seed {seed}, step {step}: {got}, not {want}");
            let Some(value) = want.as_integer() else { continue };
            let facts = graph.exprs.facts(expr);
            assert!(
                (facts.min..=facts.max).contains(&value),
                "seed {seed}, step {step}: {facts:?}"
            );
            let on_host =
                graph.exprs.at_launch_after(expr, &graph.parameters, &[], Overflow::Wraps);
            if let Some(on_host) = on_host {
                assert_eq!(on_host.evaluate(&named), Ok(value.into()), "seed {seed}, step {step}");
            }
        }
    }
}
