//! Writes a kernel as text.

use std::{fmt, str::FromStr};

use gpu_arch::RegisterFile;
use isa::Parameter;

use super::{Syntax, grammar};
use crate::{
    expr::{ExprId, ExprPrinter, ValueId},
    layout::Layout,
    tile::{BlockId, Kernel, OpId, Step, Uses, Value},
};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roots = Uses::new(self).ops().iter().flat_map(|&op| self[op].exprs()).collect();
        let exprs = ExprPrinter::new(&self.exprs, &self.parameters, roots);
        let mut printer = Printer {
            kernel: self,
            exprs,
            layouts: Vec::new(),
            lines: Vec::new(),
            current: String::new(),
            depth: 0,
        };
        let parameter = |Parameter { name, ty, range, .. }: &Parameter| match range {
            Some(_) => format!("{name}: size"),
            None => format!("{name}: {}", format!("{ty:?}").to_lowercase()),
        };
        let parameters = self.parameters.iter().map(parameter).collect::<Vec<_>>().join(", ");
        printer.text(&format!(
            "kernel {}({parameters}) on {}, {} waves",
            self.name,
            self.processor(),
            self.waves
        ));
        printer.is(", agprs", self.accumulator_file == RegisterFile::Accumulator);
        printer.is(", frugal", self.is_frugal);
        printer.text(" {");
        printer.depth = 1;
        for &condition in &self.assumptions {
            printer.line(0);
            printer.text("assume ");
            printer.expr(&mut { condition });
        }
        printer.depth = 0;
        printer.block(&mut { BlockId::ENTRY }, Vec::new(), grammar::block_schedule);
        printer.line(0);
        printer.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

struct Printer<'k> {
    kernel: &'k Kernel,
    exprs: ExprPrinter<'k>,
    /// Those that have been given their numbers.
    layouts: Vec<Layout>,
    lines: Vec<String>,
    current: String,
    depth: usize,
}

impl Syntax for Printer<'_> {
    fn kernel(&self) -> &Kernel {
        self.kernel
    }

    fn text(&mut self, text: &str) {
        self.current += text;
    }

    fn flag(&mut self, text: &str, is_set: &mut bool) {
        self.text(if *is_set { text } else { "" });
    }

    fn atom<T: fmt::Display + FromStr>(&mut self, atom: &mut T) {
        self.text(&atom.to_string());
    }

    fn string(&mut self, string: &mut String) {
        self.text(&serde_json::Value::from(string.as_str()).to_string());
    }

    fn expr(&mut self, expr: &mut ExprId) {
        self.current += &self.exprs.expr(*expr);
    }

    fn layout(&mut self, layout: &mut Layout) {
        let number = self.layouts.iter().position(|known| known == layout).unwrap_or_else(|| {
            let [registers, lanes, waves] = [layout.registers(), layout.lanes(), layout.waves()]
                .map(|digits| digits.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "));
            let tuple =
                if layout.tuple > 1 { format!(" tuple {}", layout.tuple) } else { String::new() };
            let number = self.layouts.len();
            self.exprs.pending.push(format!(
                "#{number} = registers [{registers}] lanes [{lanes}] waves [{waves}]{tuple}"
            ));
            self.layouts.push(layout.clone());
            number
        });
        self.text(&format!("#{number}"));
    }

    fn definition(&mut self, id: &mut ValueId, describe: fn(&mut Self, &mut Value)) {
        self.field("%", &mut id.0);
        describe(self, &mut self.kernel[*id].clone());
    }

    fn op_of(&mut self, block: BlockId, op: &mut OpId) {
        match self.kernel[*op].results.first() {
            Some(result) => self.field("%", &mut { result.0 }),
            None => self.field("@", &mut self.kernel.index_in(block, *op)),
        }
    }

    fn block(
        &mut self,
        id: &mut BlockId,
        _: Vec<ValueId>,
        describe: impl FnOnce(&mut Self, BlockId, &mut Vec<Step>),
    ) {
        let (kernel, outer_names) = (self.kernel, self.exprs.named());
        self.depth += 1;
        for (_, op) in kernel.ops(*id) {
            self.line(0);
            grammar::op(self, &mut op.clone());
        }
        describe(self, *id, &mut kernel[*id].schedule.clone());
        self.depth -= 1;
        self.exprs.keep_names(outer_names);
        self.line(0);
        self.text("}");
    }

    fn line(&mut self, extra: usize) {
        let ended = std::mem::replace(&mut self.current, "  ".repeat(self.depth + extra));
        let indent = &ended[..ended.len() - ended.trim_start().len()];
        self.lines
            .extend(self.exprs.pending.drain(..).map(|definition| format!("{indent}{definition}")));
        self.lines.push(ended.trim_end().to_owned());
    }

    fn choice<T: Clone>(
        &mut self,
        chosen: &mut T,
        options: &[(&str, T)],
        is_like: fn(&T, &T) -> bool,
    ) {
        self.text(
            options
                .iter()
                .find(|(_, option)| is_like(option, chosen))
                .map_or("?", |option| option.0),
        );
    }
}
