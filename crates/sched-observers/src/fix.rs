//! Inserts missing waits and nops into assembly text.

use std::collections::{BTreeMap, BTreeSet};

use gpu_arch::{Counter, OpcodeClass, OpcodeFlags, Processor};
use isa::{
    Instruction, Labels, Module, ParseError, ParseOptions, Program, SourceLocation, Value,
    WaitCount,
};

use crate::{
    check::{Analysis, CheckOptions, assembly},
    flow::{Pause, Step},
    lds::Race,
    settle::idle_valu,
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
/// It mends errors and warnings, but precautions only if it is to be cautious. Where LDS addresses
/// cannot be decided, the access is awaited before the barrier, unless it is a load to LDS and the code
/// counts those itself. A statement inside a macro or a repetition gets what the neediest of its
/// expansions needs.
pub fn fix(
    text: &str,
    options: ParseOptions,
    rules: impl Into<CheckOptions>,
) -> Result<Fixed, FixError> {
    let rules = rules.into();
    let (mut text, mut waits, mut nops) = (text.to_owned(), 0, 0);
    let mut rounds = 0;
    loop {
        let module = options.parse(&text)?;
        let processor = module.target.processor();
        let mut insertions = BTreeMap::new();
        for program in &module.programs {
            plan(program, &rules, &mut insertions)?;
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

/// What the instructions of `program` lack, by their index.
fn lacks(program: &Program, options: &CheckOptions) -> BTreeMap<usize, Pause> {
    let applies = |rule| options.applies(rule);
    let mut analysis = Analysis::new(program, options.strictness);
    let counted = counted_at_barriers(&analysis.steps, program.processor());
    let has_barriers = analysis.steps.iter().any(|step| step.is(OpcodeFlags::BARRIER));
    let is_mended = |race: &Race| match race.at_barrier {
        _ if race.is_sure() || options.is_cautious() => true,
        true => !counted.contains(&race.counter),
        false => !has_barriers,
    };
    analysis.mend_waits(applies);
    let races = analysis.lds_order().races(&analysis.steps, |r| applies(r.rule) && is_mended(r));
    if !races.is_empty() {
        // These waits may spare registers their own.
        analysis.start_again();
        analysis.add_waits(&races);
        analysis.mend_waits(applies);
    }
    analysis.mend_hazards(applies);
    if options.is_cautious() {
        analysis.mend_precautions(applies);
    }
    analysis.added
}

/// The counters of moves between LDS and memory that the code waits on before some barrier, with a
/// count that leaves moves in flight.
fn counted_at_barriers(steps: &[Step], processor: Processor) -> BTreeSet<Counter> {
    let (mut latest, mut counted) = (WaitCount::NONE, BTreeSet::new());
    for step in steps {
        latest.combine(step.pause.wait);
        if step.is(OpcodeFlags::BARRIER) {
            let partial =
                latest.iter().filter(|&(counter, count)| counter != Counter::Ds && count > 0);
            counted.extend(partial.map(|(counter, _)| counter));
        }
        for count in step.event.iter().flat_map(|event| event.counts(processor)) {
            latest = latest.without(count.counter);
        }
    }
    counted
}

/// Adds the insertions that `program` needs, by their byte offset in the text.
fn plan(
    program: &Program,
    rules: &CheckOptions,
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
    for (index, pause) in lacks(program, rules) {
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
