//! An epilogue as operations of a kernel graph.

use codegen::graph::{Builder, Value};
use gpu_arch::DataType;

use super::{Binary, Epilogue, Leaf, Term, Unary};

impl Epilogue {
    /// The output tile. Every leaf is cast to `arithmetic`, and `vector` is asked for the tile of
    /// each of [`Self::vectors`].
    pub(crate) fn apply<'g>(
        &self,
        kernel: &'g Builder,
        arithmetic: DataType,
        [acc, c, alpha, beta]: [Value<'g>; 4],
        vector: &dyn Fn(&str) -> Value<'g>,
    ) -> Value<'g> {
        let leaf = |leaf: &Leaf| match leaf {
            Leaf::Acc => acc,
            Leaf::C => c,
            Leaf::Alpha => alpha,
            Leaf::Beta => beta,
            Leaf::Vector(name, _) => vector(name),
        };
        build(self.root(), kernel, arithmetic, &leaf)
    }
}

fn build<'g>(
    term: &Term,
    kernel: &'g Builder,
    arithmetic: DataType,
    leaf: &dyn Fn(&Leaf) -> Value<'g>,
) -> Value<'g> {
    let operand = |term| build(term, kernel, arithmetic, leaf);
    match term {
        Term::Number(number) => kernel.filled([1, 1], arithmetic, *number),
        Term::Leaf(name) => leaf(name).cast(arithmetic),
        Term::Unary(function, x) => unary(*function, operand(x), arithmetic),
        Term::Binary(operator, left, right) => {
            let (a, b) = (operand(left), operand(right));
            match operator {
                Binary::Add => a + b,
                Binary::Subtract => a - b,
                Binary::Multiply => a * b,
                Binary::Divide if arithmetic == DataType::F64 => a * double_reciprocal(kernel, b),
                Binary::Divide => a / b,
                Binary::Min => a.min(b),
                Binary::Max => a.max(b),
            }
        }
    }
}

/// The hardware's exponential is single precision, so the curves are too.
fn unary<'g>(function: Unary, x: Value<'g>, arithmetic: DataType) -> Value<'g> {
    let single = |curve: fn(Value<'g>) -> Value<'g>| curve(x.cast(DataType::F32)).cast(arithmetic);
    match function {
        Unary::Negate => -x,
        Unary::Abs => x.abs(),
        Unary::Relu => x.max(0),
        Unary::Gelu => x * single(gelu_gate),
        Unary::Silu => x * single(Value::sigmoid),
        Unary::Sigmoid => single(Value::sigmoid),
        Unary::Tanh => single(Value::tanh),
        Unary::Exp => single(Value::exp),
    }
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which keeps its precision for negative `u`.
fn gelu_gate(x: Value<'_>) -> Value<'_> {
    let slope = (8.0 / std::f64::consts::PI).sqrt();
    (x * (x * x * (0.044_715 * slope) + slope)).sigmoid()
}

/// The single-precision reciprocal, with its precision doubled twice by Newton's method.
fn double_reciprocal<'g>(kernel: &'g Builder, x: Value<'g>) -> Value<'g> {
    // An exact scale first brings it within the range of f32.
    let power = |exponent| kernel.filled([1, 1], DataType::F64, 2f64.powi(exponent));
    let mut scale = power(0);
    for exponent in (100..1000).step_by(200) {
        scale = x.abs().gt(power(exponent)).select(power(-exponent - 100), scale);
        scale = x.abs().lt(power(-exponent)).select(power(exponent + 100), scale);
    }
    let scaled = x * scale;
    let rough = scaled.cast(DataType::F32).recip().cast(DataType::F64);
    let refined = (0..2).fold(rough, |guess, _| guess + guess * (1.0 - scaled * guess));
    // Refining makes NaN of the reciprocals of zero and infinity.
    refined.eq(refined).select(refined, rough) * scale
}
