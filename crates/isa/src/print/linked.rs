//! The functions and data that a kernel may refer to.

use std::fmt::{self, Write};

use super::{Verbosity, listing, operation};
use crate::{Module, StaticData};

const BYTES_PER_LINE: usize = 32;

pub(super) fn write(out: &mut String, module: &Module, verbosity: Verbosity) -> fmt::Result {
    for function in module.programs.iter().filter(|program| program.kernel.is_none()) {
        let Some(label) = function.instructions.first().and_then(|first| first.defined_label())
        else {
            continue;
        };
        let name = operation::label_name(label, &function.labels);
        writeln!(out, "\n    .text\n    .p2align 2\n    .type {name},@function")?;
        function
            .instructions
            .iter()
            .try_for_each(|each| listing::write(out, each, function, verbosity))?;
    }
    if module.data.labels.is_empty() { Ok(()) } else { write_data(out, &module.data) }
}

fn write_data(out: &mut String, data: &StaticData) -> fmt::Result {
    writeln!(out, "\n    .data\n    .p2align 8")?;
    let (mut labels, mut pointers) =
        (data.labels.iter().peekable(), data.pointers.iter().peekable());
    let mut at = 0;
    loop {
        while let Some((name, _)) = labels.next_if(|(_, offset)| *offset <= at) {
            writeln!(out, "\"{}\":", name.replace(['"', '\\', '\n', '\r'], ""))?;
        }
        if let Some((_, text)) = pointers.next_if(|(offset, _)| *offset <= at) {
            out.push_str("    .quad ");
            operation::write_expression(out, text);
            out.push('\n');
            at += 8;
            continue;
        }
        let next = [labels.peek().map(|label| label.1), pointers.peek().map(|pointer| pointer.0)];
        let end = next.into_iter().flatten().fold(data.bytes.len(), usize::min);
        let Some(plain) = data.bytes.get(at..end).filter(|plain| !plain.is_empty()) else {
            return Ok(());
        };
        let zeros = plain.iter().take_while(|&&byte| byte == 0).count();
        if zeros >= BYTES_PER_LINE {
            writeln!(out, "    .zero {zeros}")?;
            at += zeros;
        } else {
            let line: Vec<_> = plain.iter().take(BYTES_PER_LINE).map(u8::to_string).collect();
            writeln!(out, "    .byte {}", line.join(", "))?;
            at += line.len();
        }
    }
}
