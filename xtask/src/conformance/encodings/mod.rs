//! Every form of every opcode, on seeded operands, against `llvm-mc`.
//!
//! Both must accept an instruction, with the same bytes, or both refuse it. The bytes must then
//! survive decoding and printing, and LLVM's own spelling must parse back to them.

mod seeded;

use anyhow::{Result, ensure};
use fastrand::Rng;
use opcode_tables::{Assembled, assemble_lines};
use rayon::prelude::*;
use wavesmith::code_object::{self, Disassembler};
use wavesmith::gpu_arch::Processor;
use wavesmith::isa::{Instruction, ParseOptions, Program};

use self::seeded::Variety;
use super::Corpus;

const VARIED_PER_FORM: usize = 4;

#[derive(Default)]
struct Tally {
    accepted: usize,
    refused: usize,
    differences: Vec<String>,
}

pub(super) fn check(_: &Corpus) -> Result<String> {
    let tallies = Processor::ALL.par_iter().map(|&processor| compare(processor));
    let tallies = tallies.collect::<Result<Vec<_>>>()?;
    let differences: Vec<_> = tallies.iter().flat_map(|tally| tally.differences.clone()).collect();
    ensure!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.join("\n"));
    let sum = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
    Ok(format!("{} instructions encoded alike and {} refused by both", sum(|tally| tally.accepted), sum(|tally| tally.refused)))
}

fn compare(processor: Processor) -> Result<Tally> {
    let mut rng = Rng::with_seed(processor as u64);
    let mut cases = Vec::new();
    for opcode in processor.opcodes() {
        for &form in opcode.forms() {
            for variety in [Variety::Plain].into_iter().chain([Variety::Varied; VARIED_PER_FORM]) {
                cases.push((seeded::instruction(opcode, form, variety, &mut rng), variety));
            }
        }
    }
    let lines: Vec<_> = cases.iter().map(|(instruction, _)| instruction.to_string()).collect();
    let disassembler = Disassembler::new(processor.into());
    let mut tally = Tally::default();
    for (((instruction, variety), line), theirs) in cases.into_iter().zip(&lines).zip(assemble_lines(processor, &lines)?) {
        let difference = match (encode(processor, instruction), theirs) {
            (Ok(ours), Ok(theirs)) => {
                tally.accepted += 1;
                survives(processor, &disassembler, &ours, &theirs).err()
            }
            (Err(_), Err(why)) => {
                tally.refused += 1;
                (variety == Variety::Plain).then(|| format!("no valid instance of the form: {why}"))
            }
            (Ok(_), Err(why)) => Some(format!("only LLVM refuses: {why}")),
            (Err(why), Ok(_)) => Some(format!("only we refuse: {why}")),
        };
        tally.differences.extend(difference.map(|what| format!("{processor} `{line}`: {what}")));
    }
    Ok(tally)
}

fn encode(processor: Processor, instruction: Instruction) -> Result<Vec<u8>, String> {
    let mut program = Program::new(processor.into());
    program.instructions.push(instruction);
    code_object::encode(&program).map_err(|error| error.to_string())
}

fn survives(processor: Processor, disassembler: &Disassembler, ours: &[u8], theirs: &Assembled) -> Result<(), String> {
    let same = |what: &str, bytes: &[u8]| {
        (bytes == theirs.bytes).then_some(()).ok_or_else(|| format!("{what}: {bytes:02x?}, not {:02x?}", theirs.bytes))
    };
    let assemble = |text: &str| {
        let module = ParseOptions::new().target(Some(processor.into())).parse(text).map_err(|error| format!("parsing: {error}"))?;
        code_object::encode(&module.programs[0]).map_err(|error| format!("after parsing: {error}"))
    };
    same("encoded", ours)?;
    // A branch needs an instruction to land on.
    let landing = 0xbf80_0000_u32.to_le_bytes();
    let decoded = disassembler.decode(&[ours, &landing].concat()).map_err(|error| format!("decoding: {error}"))?;
    let printed = assemble(&decoded.to_string())?;
    same("decoded and printed", printed.strip_suffix(&landing).unwrap_or(&printed))?;
    // LLVM prints some literals with fewer bits than it encoded, so its text is judged afresh.
    let respelled = assemble(&theirs.text)?;
    let words = ours.len().min(4);
    if respelled[..words] != ours[..words] || respelled.len() != ours.len() {
        return same("LLVM's spelling", &respelled);
    }
    Ok(())
}
