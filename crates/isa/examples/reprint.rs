//! Reads an assembly file, and prints each program's summary and its assembly again.
//!
//! `cargo run -p wavesmith-isa --example reprint -- FILE.s [GPU]`

use std::{env, error::Error, fs};

use isa::{ParseOptions, Summary};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let text = fs::read_to_string(arguments.next().ok_or("name an assembly file")?)?;
    let target = arguments.next().map(|name| name.parse()).transpose()?;
    let module = ParseOptions::new().target(target).parse(&text).map_err(|e| e.to_string())?;
    for program in module.programs {
        println!("// {}\n{program}", Summary::of(&program).instructions);
    }
    Ok(())
}
