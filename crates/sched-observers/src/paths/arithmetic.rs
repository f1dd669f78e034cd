//! The terms for operations that several instructions share.

use super::terms::{Op, Term, Terms};

pub(super) fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).unwrap_or(0).wrapping_sub(1)
}

pub(super) fn sign_extended(terms: &mut Terms, term: Term, bits: u32) -> Term {
    let raised = terms.with(Op::Shl, term, 32 - bits);
    terms.with(Op::ShrSigned, raised, 32 - bits)
}

pub(super) fn bitwise(terms: &mut Terms, operation: &str, a: Term, b: Term) -> Option<Term> {
    let (op, b) = match operation {
        "not" => (Op::Xor, Term::ALL_ONES),
        "and" => (Op::And, b),
        "or" => (Op::Or, b),
        "xor" => (Op::Xor, b),
        "andn2" | "and_not1" => (Op::And, terms.with(Op::Xor, b, u32::MAX)),
        "orn2" | "or_not1" => (Op::Or, terms.with(Op::Xor, b, u32::MAX)),
        _ => return None,
    };
    Some(terms.binary(op, a, b))
}

/// The 32-bit operations that the scalar and the vector unit both have.
pub(super) fn arithmetic(
    terms: &mut Terms,
    operation: &str,
    ty: &str,
    a: Term,
    b: Term,
) -> Option<Term> {
    let (op, a, b) = match (operation, ty) {
        ("add" | "add_co" | "add_nc", "u32" | "i32") => (Op::Add, a, b),
        ("sub" | "sub_co" | "sub_nc", "u32" | "i32") => (Op::Sub, a, b),
        ("subrev" | "subrev_co" | "subrev_nc", "u32") => (Op::Sub, b, a),
        ("mul", "i32") | ("mul_lo", "u32") => (Op::Mul, a, b),
        ("mul_hi", "u32") => (Op::MulHigh, a, b),
        ("lshl", "b32") => (Op::Shl, a, b),
        ("lshr", "b32") => (Op::Shr, a, b),
        ("ashr", "i32") => (Op::ShrSigned, a, b),
        ("lshlrev", "b32") => (Op::Shl, b, a),
        ("lshrrev", "b32") => (Op::Shr, b, a),
        ("ashrrev", "i32") => (Op::ShrSigned, b, a),
        ("min", "u32") => (Op::Min, a, b),
        ("min" | "max", "u32" | "i32") => {
            let is_less = terms.binary(if ty == "u32" { Op::Less } else { Op::LessSigned }, a, b);
            let (if_less, otherwise) = if operation == "min" { (a, b) } else { (b, a) };
            return Some(terms.select(is_less, if_less, otherwise));
        }
        _ => return None,
    };
    Some(terms.binary(op, a, b))
}

/// The bitwise function of `inputs` that `table` gives; the first input picks the table's half.
pub(super) fn truth_table(terms: &mut Terms, table: u32, inputs: &[Term]) -> Term {
    let [first, rest @ ..] = inputs else {
        return if table & 1 == 0 { Term::ZERO } else { Term::ALL_ONES };
    };
    let [clear, set] =
        [table, table >> (1 << rest.len())].map(|half| truth_table(terms, half, rest));
    let difference = terms.binary(Op::Xor, clear, set);
    let flipped = terms.binary(Op::And, *first, difference);
    terms.binary(Op::Xor, clear, flipped)
}
