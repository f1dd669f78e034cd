//! Rust's operators on values.

use std::ops;

use super::{IntoValue, Term, Value, value::Beside};
use crate::expr::{Arena, Op, Type};

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $body:expr;)*) => {$(
        impl<'g, T: IntoValue<'g>> ops::$trait<T> for Value<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self, other.beside(self));
                $a.applied(stringify!($method), &[$b], &|| $body)
            }
        }
        operators!(@literal $trait $method i32);
        operators!(@literal $trait $method f64);
    )*};
    (@literal $trait:ident $method:ident $number:ty) => {
        impl<'g> ops::$trait<Value<'g>> for $number {
            type Output = Value<'g>;

            fn $method(self, other: Value<'g>) -> Value<'g> {
                ops::$trait::$method(self.beside(other), other)
            }
        }
    };
}

operators! {
    Add add |a, b| a.binary(Op::Add, b);
    Sub sub |a, b| a.binary(Op::Sub, b);
    Mul mul |a, b| a.binary(Op::Mul, b);
    Div div |a, b| if b.ty().is_float() { a.binary(Op::Mul, b.recip()) } else { a.divided(b, Arena::quotient) };
    Rem rem |a, b| a.divided(b, Arena::remainder);
    BitAnd bitand |a, b| a.binary(Op::And, b);
    BitOr bitor |a, b| a.binary(Op::Or, b);
    BitXor bitxor |a, b| a.binary(Op::Xor, b);
    Shl shl |a, b| a.binary(Op::Shl, b);
    Shr shr |a, b| a.binary(Op::Shr, b);
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.applied("neg", &[], &|| {
            if self.ty().is_float() { self.unary(Op::Neg) } else { 0 - self }
        })
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.applied("not", &[], &|| {
            if self.ty() != Type::Bool {
                return self ^ -1;
            }
            self.builder.build(|draft| {
                Ok(Term { expr: draft.graph.exprs.not(self.term.expr), ..self.term })
            })
        })
    }
}
