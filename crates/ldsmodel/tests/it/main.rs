//! Tests of the public interface.

mod banks;
mod expressions;
mod queues;
mod search;

use ldsmodel::{Cost, Lds, Op, lane_addresses};

fn lds(name: &str) -> Lds {
    name.parse().unwrap()
}

fn op(name: &str) -> Op {
    name.parse().unwrap()
}

/// The cost of a full wave whose addresses are `expression`.
fn cost(target: &str, opcode: &str, expression: &str) -> Cost {
    let lds = lds(target);
    lds.cost(op(opcode), &lane_addresses(expression, 0, lds.wave_size()).unwrap()).unwrap()
}
