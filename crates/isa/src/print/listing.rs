//! The lines of one instruction, with its attached parts and comments.

use std::fmt::{self, Write};

use gpu_arch::Counter;

use super::{Verbosity, operation};
use crate::{Directive, Instruction, LockOperation, Operand, Program};

const INDENT: &str = "    ";
/// Comments beside an operation start here, if there is room.
const COMMENT_COLUMN: usize = 64;

pub(super) fn write(
    out: &mut String,
    instruction: &Instruction,
    program: &Program,
    verbosity: Verbosity,
) -> fmt::Result {
    let labels = &program.labels;
    if verbosity >= Verbosity::Warning {
        for warning in instruction.warnings() {
            write_comment_line(out, &format!("warning: {warning}"));
        }
    }
    if instruction.is_comment_only() {
        if verbosity >= Verbosity::Terse && !instruction.comments().is_empty() {
            out.push('\n');
            instruction.comments().iter().for_each(|comment| write_comment_line(out, comment));
        }
        return Ok(());
    }

    // Each part starts by ending the line before it, so that comments join the last one.
    let start = out.len();
    let mut line = start;
    let mut begin = |out: &mut String, indent: &str| {
        if out.len() > start {
            out.push('\n');
        }
        line = out.len();
        out.push_str(indent);
    };
    if let Some(label) = instruction.defined_label().filter(|&l| labels.name(l) != program.name()) {
        begin(out, "");
        write!(out, "{}:", operation::label_name(label, labels))?;
    }
    if let Some(directive) = instruction.attached_directive() {
        begin(out, INDENT);
        write_directive(out, directive)?;
    }
    if instruction.has_attached() {
        for attached in instruction.attached_instructions(program.processor()) {
            begin(out, INDENT);
            operation::write(out, &attached, labels)?;
        }
    }
    if instruction.opcode().is_some() {
        begin(out, INDENT);
        operation::write(out, instruction, labels)?;
    }

    let comments = if verbosity >= Verbosity::Info { instruction.comments() } else { &[] };
    let notes =
        if verbosity >= Verbosity::Verbose { notes(instruction, verbosity) } else { vec![] };
    let texts = comments.iter().map(|text| &**text).chain(notes.iter().map(String::as_str));
    for (index, text) in texts.enumerate() {
        if index == 0 {
            let padding = COMMENT_COLUMN.saturating_sub(out.len() - line).max(1);
            out.extend(std::iter::repeat_n(' ', padding));
        }
        out.push_str(if index == 0 { "// " } else { "; " });
        write_on_one_line(out, text);
    }
    if out.len() > start {
        out.push('\n');
    }
    Ok(())
}

pub(super) fn write_comment_line(out: &mut String, text: &str) {
    for line in text.lines() {
        out.extend([INDENT, "// "]);
        write_on_one_line(out, line);
        out.push('\n');
    }
}

/// A line break would end a comment, and let the rest be read as code.
fn write_on_one_line(out: &mut String, text: &str) {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        out.push_str(text);
    } else {
        out.extend(text.chars().map(|c| if c.is_control() || c.is_whitespace() { ' ' } else { c }));
    }
}

fn write_directive(out: &mut String, directive: &Directive) -> fmt::Result {
    match directive {
        Directive::Align { log2, fill: None } => write!(out, ".p2align {log2}"),
        Directive::Align { log2, fill: Some(word) } => write!(out, ".p2alignl {log2}, {word:#x}"),
        Directive::AlignWithin { log2, max_bytes } => write!(out, ".p2align {log2}, , {max_bytes}"),
        Directive::Words { value, count: 1 } => write!(out, ".long {value:#x}"),
        Directive::Words { value, count } => write!(out, ".fill {count}, 4, {value:#x}"),
        Directive::Verbatim(text) => {
            write_on_one_line(out, text);
            Ok(())
        }
    }
}

/// What the verbose levels say about an instruction.
fn notes(instruction: &Instruction, verbosity: Verbosity) -> Vec<String> {
    let list = |verb: &str, operands: &[Operand]| {
        let names: Vec<_> = operands.iter().map(Operand::to_string).collect();
        (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")))
    };
    let allocated: Vec<Operand> =
        instruction.allocations().iter().map(|a| a.register.into()).collect();
    let mut notes = Vec::new();
    notes.extend(instruction.inner_control_op().map(|id| format!("op {id}")));
    notes.extend(list("allocates", &allocated));
    notes.extend(list("writes", instruction.extra_dsts()));
    notes.extend(list("reads", instruction.extra_srcs()));
    notes.extend(instruction.referenced_argument().map(|name| format!("argument {name}")));
    notes.extend(instruction.lock_operation().map(|operation| match operation {
        LockOperation::Lock(dependency) => format!("lock {dependency:?}"),
        LockOperation::Unlock(Some(dependency)) => format!("unlock {dependency:?}"),
        LockOperation::Unlock(None) => "unlock".to_owned(),
    }));
    let status = instruction.peeked_status();
    if verbosity == Verbosity::Trace {
        notes.push(format!("{:?}", instruction.category()));
    }
    match status {
        Some(status) if verbosity == Verbosity::Trace => notes.push(status.to_string()),
        _ if verbosity >= Verbosity::Debug => {
            let stall = instruction.peeked_stall();
            notes.extend((stall > 0).then(|| format!("stall {stall}")));
            let queues =
                status.iter().flat_map(|s| Counter::ALL.iter().map(|&c| (c, s.wait_length(c))));
            notes.extend(
                queues.filter(|q| q.1 > 0).map(|(c, length)| format!("{c:?} queue {length}")),
            );
        }
        _ => {}
    }
    notes
}
