//! Machine code and code objects, through the public API.

mod branches;
mod instructions;
mod lifting;
mod objects;

use gpu_arch::Processor;
use isa::{ParseOptions, Program};

fn parse(processor: Processor, text: &str) -> Program {
    let module = ParseOptions::new().target(Some(processor.into())).parse(text);
    module.unwrap_or_else(|error| panic!("{text}: {error}")).programs.remove(0)
}
