//! Tests of the public interface.

mod control_flow;
mod fuzz;
mod instruction;
mod launch;
mod limits;
mod parse;
mod print;

use gpu_arch::Processor;
use isa::{Instruction, ParseError, ParseOptions, Program};

const HANDWRITTEN: &str = include_str!("../data/handwritten.s");
const ROCROLLER: &str = include_str!("../data/rocroller-style.s");
const SAMPLES: [&str; 4] = [
    HANDWRITTEN,
    ROCROLLER,
    include_str!("../data/syntax-gfx9.s"),
    include_str!("../data/syntax-gfx12.s"),
];

fn try_fragment(processor: Processor, text: &str) -> Result<Program, ParseError> {
    let module = ParseOptions::new().target(gpu_arch::Target::from(processor)).parse(text)?;
    Ok(module.programs.into_iter().next().unwrap_or_else(|| Program::new(processor.into())))
}

fn fragment(processor: Processor, text: &str) -> Program {
    try_fragment(processor, text).unwrap_or_else(|error| panic!("{error}"))
}

fn instruction(processor: Processor, text: &str) -> Instruction {
    fragment(processor, text).instructions.remove(0)
}

/// Operations and labels, one to a line.
fn lines(program: &Program) -> Vec<String> {
    let lines = program.instructions.iter().map(|i| i.display(&program.labels).to_string());
    lines.filter(|line| !line.is_empty()).collect()
}
