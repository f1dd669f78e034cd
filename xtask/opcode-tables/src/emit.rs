//! Writes the rows as Rust source, with every repeated part shared.

use std::collections::BTreeMap;
use std::fmt::Display;

use gpu_arch::{Processor, probe_sequence};
use indexmap::{IndexMap, IndexSet};

use crate::form::{Form, ModifierField, OperandField};
use crate::row::{Operand, Row};

const HEADER: &str = "\
//! Generated from LLVM 22 by `cargo xtask opcodes`. Do not edit.

use super::table::prelude::*;
";

/// Distinct pieces of source, numbered in order of first use.
#[derive(Default)]
struct Pool(IndexSet<String>);

impl Pool {
    fn add(&mut self, item: String) -> usize {
        self.0.insert_full(item).0
    }

    fn constants(&self, prefix: &str, kind: &str) -> String {
        let items = self.0.iter().enumerate();
        items.map(|(index, item)| format!("const {prefix}{index}: {kind} = {item};\n")).collect()
    }

    fn array(&self, name: &str, kind: &str) -> String {
        let items: String = self.0.iter().map(|item| format!("{item},\n")).collect();
        format!("pub(super) static {name}: [{kind}; {}] = [\n{items}];\n", self.0.len())
    }
}

/// Distinct lists, laid end to end.
#[derive(Default)]
struct Lists {
    /// The source of each list, and the position of its first item.
    starts: IndexMap<String, usize>,
    length: usize,
}

impl Lists {
    /// Adds a list of `length` items if it is new. Returns the source of its `Part`.
    fn add_source(&mut self, source: String, length: usize) -> String {
        let start = self.starts.entry(source).or_insert_with(|| {
            self.length += length;
            self.length - length
        });
        format!("Part({start},{length})")
    }

    fn add(&mut self, items: Vec<String>) -> String {
        self.add_source(items.iter().map(|item| format!("{item},")).collect(), items.len())
    }

    fn array(&self, name: &str, kind: &str) -> String {
        let lines: String = self.starts.keys().map(|list| format!("{list}\n")).collect();
        format!("pub(super) static {name}: [{kind}; {}] = [\n{lines}];\n", self.length)
    }

    fn text(&self, name: &str) -> String {
        let lines: String = self.starts.keys().map(|word| format!("{word}\\\n")).collect();
        format!("pub(super) static {name}: &str = \"\\\n{lines}\";\n")
    }
}

/// The generated file, as it grows.
#[derive(Default)]
pub(crate) struct Source {
    operands: Pool,
    operand_fields: Pool,
    modifier_fields: Pool,
    names: Lists,
    forms: Lists,
    operand_lists: Lists,
    modifier_lists: Lists,
    runs: Lists,
    layouts: Pool,
    signatures: Pool,
    rows: Pool,
    tables: Pool,
    processors: Vec<String>,
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("&[{}]", items.join(","))
}

/// A list broken into lines of `per_line` items.
fn long_list(items: &[String], per_line: usize) -> String {
    list(items.chunks(per_line).map(|line| format!("\n{}", line.join(","))))
}

/// The entries of a hash table that is two thirds full of `names`, numbered from 1.
fn hash_table(names: &[&str]) -> Vec<String> {
    let mut slots = vec![0; names.len() * 3 / 2];
    for (entry, name) in (1..).zip(names) {
        let free = probe_sequence(name, slots.len()).find(|&slot| slots[slot] == 0);
        slots[free.expect("there are more slots than names")] = entry;
    }
    slots.iter().map(u16::to_string).collect()
}

fn set<'a>(kind: &str, members: impl IntoIterator<Item = &'a &'a str>) -> String {
    let members: Vec<_> = members.into_iter().map(|member| format!("{kind}::{member}")).collect();
    let union = members.into_iter().reduce(|all, member| format!("{all}.union({member})"));
    union.unwrap_or_else(|| format!("{kind}::NONE"))
}

/// `op_sel_hi` as `M::OpSelHi`.
fn modifier(name: &str) -> String {
    name.split('_').fold("M::".to_owned(), |all, word| all + &word[..1].to_uppercase() + &word[1..])
}

impl Source {
    /// Adds a processor's rows, which are sorted by mnemonic.
    pub(crate) fn add(
        &mut self,
        processor: Processor,
        rows: &[Row],
        aliases: &BTreeMap<String, String>,
    ) {
        let names = rows.iter().map(|row| row.mnemonic).chain(aliases.keys().map(String::as_str));
        let slots = long_list(&hash_table(&names.collect::<Vec<_>>()), 24);
        let indices: Vec<_> = rows.iter().map(|row| self.row(row).to_string()).collect();
        let alias = |(alias, mnemonic): (&String, &String)| {
            let position = rows.partition_point(|row| row.mnemonic < mnemonic.as_str());
            format!("({},{position})", self.name(alias))
        };
        let aliases: Vec<_> = aliases.iter().map(alias).collect();
        let (indices, aliases) = (long_list(&indices, 24), long_list(&aliases, 4));
        let table = self
            .tables
            .add(format!("Table {{ rows: {indices}, aliases: {aliases}, slots: {slots} }}"));
        self.processors.push(format!("        Processor::{processor:?} => &TABLES[{table}],\n"));
    }

    fn row(&mut self, row: &Row) -> usize {
        let operands =
            list(row.operands.iter().map(|operand| format!("O{}", self.operand(operand))));
        let modifiers = list(row.modifiers.iter().map(|name| modifier(name)));
        let (flags, reads, writes) =
            (set("P", &row.flags), set("I", &row.reads), set("I", &row.writes));
        let signature =
            format!("signature(C::{},{flags},{reads},{writes},{operands},{modifiers})", row.class);
        let signature = self.signatures.add(signature);
        let form = |form: &Form| format!("Form({},{})", self.layout(form), form.sample.number);
        let forms = row.forms.iter().map(form).collect();
        let (name, forms) = (self.name(row.mnemonic), self.forms.add(forms));
        self.rows.add(format!("/* {} */ Row({name},{signature},{forms})", row.mnemonic))
    }

    fn name(&mut self, name: &str) -> String {
        self.names.add_source(name.to_owned(), name.len())
    }

    fn operand(&mut self, operand: &Operand) -> usize {
        let Operand { name, role, kinds, dwords, value_type, is_optional } = operand;
        let kinds = set("K", kinds);
        self.operands.add(format!(
            "operand(N::{name},Role::{role},{kinds},{dwords},T::{value_type},{is_optional})"
        ))
    }

    fn layout(&mut self, form: &Form) -> usize {
        let Form { base, mask, selectors, .. } = form;
        let template = form.sample.template;
        let operands = form.operands.iter().map(|field| format!("F{}", self.operand_field(field)));
        let operands = operands.collect();
        let modifiers =
            form.modifiers.iter().map(|field| format!("M{}", self.modifier_field(field))).collect();
        let (operands, modifiers) =
            (self.operand_lists.add(operands), self.modifier_lists.add(modifiers));
        let half = template
            .half
            .map_or("None".to_owned(), |half| format!("Some(DualHalf::{})", half.name));
        let (encoding, bytes, opcode) = (template.encoding, template.bytes, template.opcode);
        self.layouts.add(format!(
            "layout((E::{encoding},{bytes},{half}),Bits({},{}),[{base:#x},{mask:#x},{selectors:#x}],{operands},{modifiers})",
            opcode.start, opcode.width,
        ))
    }

    fn operand_field(&mut self, field: &OperandField) -> usize {
        let OperandField { index, kinds, dwords, codec, bits, switches } = field;
        let (kinds, start, width) = (set("K", kinds), bits.start, bits.width);
        self.operand_fields.add(format!(
            "field({index},{kinds},{dwords},Codec::{codec:?},Bits({start},{width}),{switches:?})"
        ))
    }

    fn modifier_field(&mut self, field: &ModifierField) -> usize {
        let ModifierField { name, runs, is_signed, default, entries } = field;
        let runs =
            runs.iter().map(|(first, run)| format!("({first},Bits({},{}))", run.start, run.width));
        let runs = self.runs.add(runs.collect());
        self.modifier_fields
            .add(format!("modifier({},{runs},{is_signed},{default},{entries})", modifier(name)))
    }

    pub(crate) fn finish(self) -> String {
        let arms = self.processors.concat();
        [
            HEADER.to_owned(),
            format!("#[inline]\npub(super) fn table(processor: Processor) -> &'static Table {{\n    match processor {{\n{arms}    }}\n}}\n"),
            self.operands.constants("O", "OperandInfo"),
            self.signatures.array("SIGNATURES", "Signature"),
            self.operand_fields.constants("F", "OperandField"),
            self.modifier_fields.constants("M", "ModifierField"),
            self.operand_lists.array("OPERAND_FIELDS", "OperandField"),
            self.runs.array("RUNS", "(u8, Bits)"),
            self.modifier_lists.array("MODIFIER_FIELDS", "ModifierField"),
            self.layouts.array("LAYOUTS", "Layout"),
            self.forms.array("FORMS", "Form"),
            self.names.text("NAMES"),
            self.rows.array("ROWS", "Row"),
            self.tables.array("TABLES", "Table"),
        ]
        .join("\n")
    }
}
