//! Inserts missing waits and nops into assembly text.

use std::collections::BTreeMap;

use gpu_arch::{OpcodeClass, OpcodeFlags, Processor};
use isa::{Instruction, Labels, Module, ParseError, ParseOptions, Program, SourceLocation, Value};

use crate::{
    check::assembly,
    flow::{Graph, Pause, Strictness, Tracker},
    hazard::{NopTracker, SgprTracker, has_sgpr_hazard},
    settle::{decode, idle_valu},
    waitcnt::{AssumeOverlap, WaitTracker},
};

/// An insertion into a macro changes all its calls, so the text is read again after each round.
const MAX_ROUNDS: usize = 16;

/// Assembly that lacks no wait or nop.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fixed {
    /// The text given, with whole statements added and nothing else changed.
    pub text: String,
    /// The programs in `text`.
    pub module: Module,
    /// The number of wait instructions added.
    pub waits: usize,
    /// The number of nop instructions added.
    pub nops: usize,
}

/// Why assembly cannot be fixed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FixError {
    /// It does not parse.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// The place is in another file.
    #[error("{0} needs `{1}`, but included files are not changed; insert it there by hand")]
    InIncludedFile(SourceLocation, String),
    /// Code would move under a distance that is written as a number.
    #[error("{0} counts on a distance in bytes, which an insertion would change; use a label")]
    FixedDistance(SourceLocation),
    /// The place is between two instructions that one `.long` writes.
    #[error(
        "{0} writes several instructions, and one of them needs a pause; give each its own line"
    )]
    WithinStatement(SourceLocation),
    /// The place is among the first 256 bytes of a kernel that starts after them.
    #[error(
        "{0} needs a pause, which would move the entry at byte 256; pad to it with `.p2align 8`"
    )]
    MovesEntry(SourceLocation),
    /// Each insertion makes for another.
    #[error("{0} still lacks `{1}` after {MAX_ROUNDS} rounds of insertions; mend it by hand")]
    Unsettled(SourceLocation, String),
}

/// What goes before one statement of the text.
struct Insertion {
    pause: Pause,
    /// The move that `pause` may ask for.
    idle_valu: Option<Instruction>,
    in_body: bool,
    location: SourceLocation,
}

impl Insertion {
    fn lines(&self, processor: Processor) -> Vec<String> {
        let idle = self.idle_valu.iter().map(|idle| idle.display(&Labels::default()).to_string());
        assembly(&self.pause, processor).into_iter().chain(idle).collect()
    }
}

/// Adds the loosest waits and the fewest nops that `text` lacks.
///
/// LDS addresses are unknown, so LDS traffic is drained before every barrier. In a kernel without
/// barriers, an LDS access waits for all loads to LDS instead. A statement inside a macro or a
/// repetition gets what the neediest of its expansions needs.
pub fn fix(text: &str, options: ParseOptions, strictness: Strictness) -> Result<Fixed, FixError> {
    let (mut text, mut waits, mut nops) = (text.to_owned(), 0, 0);
    let mut rounds = 0;
    loop {
        let module = options.parse(&text)?;
        let processor = module.target.processor();
        let mut insertions = BTreeMap::new();
        for program in &module.programs {
            plan(program, strictness, &mut insertions)?;
        }
        let Some(first) = insertions.values().next() else {
            return Ok(Fixed { text, module, waits, nops });
        };
        rounds += 1;
        if rounds > MAX_ROUNDS {
            let lines = first.lines(processor).join("; ");
            return Err(FixError::Unsettled(first.location.clone(), lines));
        }
        // What goes into a body may spare its calls and the code after them their own.
        if insertions.values().any(|insertion| insertion.in_body) {
            insertions.retain(|_, insertion| insertion.in_body);
        }
        for insertion in insertions.values() {
            let waiting = insertion.pause.wait.instructions(processor).count();
            waits += waiting;
            nops += insertion.lines(processor).len() - waiting;
        }
        text = insert(&text, &insertions, processor);
    }
}

/// What each instruction of `program` lacks.
fn lacks(program: &Program, strictness: Strictness) -> Vec<Pause> {
    fn add(solver: &mut crate::flow::Solver, tracker: &impl Tracker) {
        let needs = solver.solve(tracker).needs;
        solver.add(0, &needs);
    }
    let processor = program.processor();
    let has_barriers = program.instructions.iter().any(|each| each.is(OpcodeFlags::BARRIER));
    let overlap = if has_barriers { AssumeOverlap::AtBarriers } else { AssumeOverlap::Everywhere };
    let mut solver = decode(program, Graph::new(program)).0;
    add(&mut solver, &WaitTracker::new(processor, strictness, overlap));
    if has_sgpr_hazard(processor) {
        add(&mut solver, &SgprTracker::default());
    }
    add(&mut solver, &NopTracker::new(program.target, strictness));
    solver.added
}

/// Adds the insertions that `program` needs, by their byte offset in the text.
fn plan(
    program: &Program,
    strictness: Strictness,
    insertions: &mut BTreeMap<u32, Insertion>,
) -> Result<(), FixError> {
    let (instructions, processor) = (&program.instructions, program.processor());
    let is_numbered_jump = |each: &&Instruction| {
        each.has_fixed_distance()
            || each.class() == Some(OpcodeClass::Branch)
                && each.srcs().iter().any(|s| s.int().is_some())
    };
    let numbered_jump = instructions.iter().find(is_numbered_jump).and_then(Instruction::source);
    let fixed_entry = instructions.iter().position(Instruction::has_fixed_offset).unwrap_or(0);
    for (index, pause) in lacks(program, strictness).into_iter().enumerate() {
        let instruction = &instructions[index];
        let Some(location) = instruction.source().filter(|_| !pause.is_empty()) else { continue };
        let relative = instruction.srcs().iter().any(|s| matches!(s.value(), Value::Symbol(_)));
        if let Some(location) = numbered_jump.or(relative.then_some(location)) {
            return Err(FixError::FixedDistance(location.clone()));
        }
        if index < fixed_entry {
            return Err(FixError::MovesEntry(location.clone()));
        }
        let previous = instructions[..index].last().and_then(Instruction::source);
        if previous == Some(location)
            && location.body.is_none()
            && instructions[index - 1].defined_label().is_none()
        {
            return Err(FixError::WithinStatement(location.clone()));
        }
        let opens_expansion = previous.is_none_or(|previous| previous.span != location.span);
        let body = location.body.as_ref().filter(|_| !opens_expansion);
        let insertion = Insertion {
            pause,
            idle_valu: pause.idle_valu.then(|| idle_valu(processor)).flatten(),
            in_body: body.is_some(),
            location: location.clone(),
        };
        if body.is_some_and(|body| body.file.is_some()) {
            let lines = insertion.lines(processor).join("; ");
            return Err(FixError::InIncludedFile(location.clone(), lines));
        }
        let offset = body.map_or(location.span.start, |body| body.span.start);
        let merged = insertions.entry(offset).or_insert(insertion);
        merged.pause.wait.combine(pause.wait);
        merged.pause.nops = merged.pause.nops.max(pause.nops);
    }
    Ok(())
}

/// Each new statement takes the indentation of the one it precedes, and that line's line ending.
fn insert(text: &str, insertions: &BTreeMap<u32, Insertion>, processor: Processor) -> String {
    let (mut output, mut copied) = (String::new(), 0);
    for (&offset, insertion) in insertions {
        let (before, after) = text.split_at(offset as usize);
        let lead = before.rsplit('\n').next().unwrap_or_default();
        let indentation = if lead.trim().is_empty() { lead } else { "\t" };
        let line_end = after.find('\n').map(|end| &after[..end]);
        let neighbour =
            line_end.unwrap_or_else(|| before[..before.len() - lead.len()].trim_end_matches('\n'));
        let ending = if neighbour.ends_with('\r') { "\r\n" } else { "\n" };
        output.push_str(&before[copied..]);
        output
            .extend(insertion.lines(processor).iter().flat_map(|line| [line, ending, indentation]));
        copied = before.len();
    }
    output + &text[copied..]
}
