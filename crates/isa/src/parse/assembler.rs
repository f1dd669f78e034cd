//! Takes statements in order, and collects code, symbols, descriptors and metadata.

use gpu_arch::{RegisterFile, Target};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    MAX_INSTRUCTIONS, MAX_METADATA_BYTES, MAX_METADATA_DEPTH, Result,
    cursor::{Cursor, lower},
    data::{DataReader, integer_width},
    descriptor::DescriptorBlock,
    error::{check_limit, excerpt, refuse},
    expression::Symbols,
    lines::Line,
    operand::OperandReader,
    operation::{self, numeric_reference},
    symbolic::{rewrite, spelled},
};
use crate::{Directive, Instruction, Labels, Metadata, SourceLocation, Value};

/// Directives that change nothing that a [`crate::Program`] holds.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    ".addrsig", ".addrsig_sym", ".amdgpu_lds", ".amdhsa_code_object_version", ".extern",
    ".file", ".global", ".globl", ".hidden", ".ident", ".internal", ".list", ".loc",
    ".local", ".nolist", ".print", ".protected", ".size", ".warning", ".weak",
];

/// Directives that make bytes, but only outside code.
#[rustfmt::skip]
const DATA: &[&str] = &[
    ".2byte", ".8byte", ".ascii", ".asciz", ".byte", ".double", ".float", ".hword", ".incbin",
    ".octa", ".quad", ".short", ".single", ".skip", ".sleb128", ".space", ".string", ".uleb128",
    ".zero",
];

/// The largest alignment of code, as a logarithm, and the most words that one `.fill` makes.
const MAX_ALIGNMENT: i64 = 16;
const MAX_FILL: i64 = 1 << 16;

pub(super) struct Assembler {
    pub(super) target: Target,
    pub(super) symbols: Symbols,
    /// The code of all kernels, with labels from `labels`.
    pub(super) code: Vec<Instruction>,
    pub(super) labels: Labels,
    /// Every label defined, in any section.
    pub(super) defined: FxHashSet<Box<str>>,
    pub(super) data: DataReader,
    pub(super) functions: FxHashSet<Box<str>>,
    /// Labels of a listing, which does not say which of them are functions.
    pub(super) possible_functions: FxHashSet<Box<str>>,
    pub(super) descriptors: IndexMap<String, DescriptorBlock>,
    pub(super) in_descriptor: bool,
    pub(super) metadata: Metadata,
    has_metadata: bool,
    /// How often each label such as `1:` has been defined.
    numeric_labels: FxHashMap<String, u32>,
    /// Whether the current section, and the one before it, holds code.
    in_code: [bool; 2],
    pushed_sections: Vec<[bool; 2]>,
}

impl Assembler {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            symbols: Symbols::new(target.processor()),
            code: Vec::new(),
            labels: Labels::default(),
            defined: FxHashSet::default(),
            data: DataReader::default(),
            functions: FxHashSet::default(),
            possible_functions: FxHashSet::default(),
            descriptors: IndexMap::new(),
            in_descriptor: false,
            metadata: Metadata::default(),
            has_metadata: false,
            numeric_labels: FxHashMap::default(),
            in_code: [true; 2],
            pushed_sections: Vec::new(),
        }
    }

    pub(super) fn is_defined(&self, name: &str) -> bool {
        self.symbols.contains(name) || self.defined.contains(name)
    }

    fn push(&mut self, mut instruction: Instruction, location: &SourceLocation) -> Result<()> {
        instruction.set_source(Some(location.clone()));
        self.code.push(instruction);
        check_limit("the number of instructions and labels", self.code.len(), MAX_INSTRUCTIONS)
    }

    pub(super) fn label(&mut self, name: &str, location: &SourceLocation) -> Result<()> {
        let mut name = name.to_owned();
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            let count = self.numeric_labels.entry(name.clone()).or_default();
            *count += 1;
            name = numeric_label(&name, *count);
        }
        if !self.defined.insert(name.as_str().into()) {
            refuse!(Redefined, "{}", excerpt(&name));
        }
        if !self.in_code[0] {
            self.data.label(&name);
            return Ok(());
        }
        let label = self.labels.intern(&name);
        self.push(Instruction::label(label), location)
    }

    pub(super) fn metadata(&mut self, lines: &[Line]) -> Result<()> {
        let bytes = lines.iter().map(|line| line.text.len() + 1).sum();
        check_limit("the size of the metadata, in bytes,", bytes, MAX_METADATA_BYTES)?;
        // Blank lines stand in for what precedes the first block, so that messages name its lines.
        let mut yaml = String::new();
        let mut next = if std::mem::replace(&mut self.has_metadata, true) { u32::MAX } else { 1 };
        for line in lines {
            yaml.extend((next..line.place.line).map(|_| '\n'));
            let is_marker = matches!(line.text.trim(), "---" | "...");
            yaml.extend([if is_marker { "" } else { &line.text }, "\n"]);
            next = next.max(line.place.line + 1);
        }
        let options = serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! { max_depth: MAX_METADATA_DEPTH, max_nodes: MAX_METADATA_BYTES, max_events: MAX_METADATA_BYTES },
        };
        match serde_saphyr::from_str_with_options::<Metadata>(
            &yaml.replace("!str ", "!!str "),
            options,
        ) {
            Ok(metadata) => self.metadata.kernels.extend(metadata.kernels),
            Err(error) => refuse!(Metadata, "{error}"),
        }
        Ok(())
    }

    pub(super) fn statement(&mut self, statement: Cursor, location: &SourceLocation) -> Result<()> {
        let mut cursor = statement;
        let word = cursor.word();
        if statement.is_empty() {
            Ok(())
        } else if !word.is_empty() && cursor.eat("=") {
            self.define(word, cursor, location)
        } else if word.starts_with('.') {
            self.directive(&lower(word), cursor, location)
        } else {
            self.operation(statement, location)
        }
    }

    /// Defines `name` as the rest of the statement.
    fn define(&mut self, name: &str, mut cursor: Cursor, location: &SourceLocation) -> Result<()> {
        let text = cursor.rest();
        match self.symbols.partial(&mut cursor)? {
            Ok(value) => self.symbols.set(name, value),
            Err(_) => {
                // What is known now is kept as it is now, and so is the place.
                let (here, mut names_here) = (format!(".Lhere${}", self.defined.len()), false);
                let text = rewrite(text, &mut |name| {
                    names_here |= name == ".";
                    (name == ".").then(|| here.clone()).or_else(|| self.current_meaning(name))
                });
                if names_here {
                    self.label(&here, location)?;
                }
                self.symbols.defer(name, text);
            }
        }
        cursor.expect_end()
    }

    /// What stands for a name that may mean something else later: a known symbol, or `1f`.
    fn current_meaning(&self, name: &str) -> Option<String> {
        match numeric_reference(name) {
            Some((number, forward)) => {
                let count = self.numeric_labels.get(number).unwrap_or(&0) + u32::from(forward);
                Some(numeric_label(number, count))
            }
            None => self.symbols.known(name).map(spelled),
        }
    }

    fn operation(&mut self, statement: Cursor, location: &SourceLocation) -> Result<()> {
        let processor = self.target.processor();
        let mut reader =
            OperandReader { processor, symbols: &self.symbols, labels: &mut self.labels };
        let mut instruction = operation::read(&mut reader, statement)?;
        if !self.in_code[0] {
            refuse!(Directive, "this instruction is in a data section; put `.text` before it");
        }
        instruction.for_each_operand_mut(|operand| match operand.value() {
            Value::Register(register) => {
                let counter = match register.file() {
                    Some(RegisterFile::Scalar) => ".amdgcn.next_free_sgpr",
                    Some(RegisterFile::Vector) => ".amdgcn.next_free_vgpr",
                    _ => return,
                };
                self.symbols.raise(counter, register.indices().end.into());
            }
            Value::Label(label) => {
                if let Some(name) =
                    self.labels.name(label).and_then(|name| self.current_meaning(name))
                {
                    *operand = self.labels.intern(&name).into();
                }
            }
            Value::Symbol(text) => {
                let text = self.labels.name(text).unwrap_or_default();
                let text = rewrite(text, &mut |name| self.current_meaning(name));
                *operand = operand.with_value(Value::Symbol(self.labels.intern(&text)));
            }
            _ => {}
        });
        self.push(instruction, location)
    }

    fn directive(
        &mut self,
        name: &str,
        mut cursor: Cursor,
        location: &SourceLocation,
    ) -> Result<()> {
        let open = self.descriptors.last_mut().filter(|_| self.in_descriptor);
        match (name, open) {
            (".set" | ".equ" | ".equiv", _) => {
                let symbol = cursor.name()?;
                cursor.expect(",")?;
                self.define(symbol, cursor, location)?;
            }
            (".end_amdhsa_kernel", Some(_)) => self.in_descriptor = false,
            (_, Some((_, block))) => block.add(name, cursor, &self.symbols, location)?,
            (".amdhsa_kernel", _) => {
                let kernel = cursor.name()?;
                let block = DescriptorBlock::new(self.target, location);
                if self.descriptors.insert(kernel.to_owned(), block).is_some() {
                    refuse!(Redefined, "{}", excerpt(kernel));
                }
                self.in_descriptor = true;
            }
            (".amdgcn_target", _) => {
                super::read_as(super::target_id(cursor.string()?)?, Some(self.target.processor()))?;
            }
            (".type", _) => {
                let symbol = cursor.name()?;
                if cursor.rest().to_ascii_lowercase().contains("func") {
                    self.functions.insert(symbol.into());
                }
            }
            (".text", _) => self.enter_section(true),
            (".rodata" | ".data" | ".bss", _) => self.enter_section(false),
            (".section" | ".pushsection", _) => {
                if name == ".pushsection" {
                    self.pushed_sections.push(self.in_code);
                }
                let mut parts = cursor.rest().split(',').map(|part| part.trim().trim_matches('"'));
                let is_text =
                    parts.next().is_some_and(|section| lower(section).starts_with(".text"));
                self.enter_section(
                    is_text || parts.next().is_some_and(|flags| flags.contains('x')),
                );
            }
            (".popsection", _) => self.in_code = self.pushed_sections.pop().unwrap_or(self.in_code),
            (".previous", _) => self.in_code.reverse(),
            (".p2align" | ".p2alignl" | ".align" | ".balign" | ".balignl", _)
                if self.in_code[0] =>
            {
                let directive = self.alignment(name, cursor)?;
                self.push(Instruction::directive(directive), location)?;
            }
            (".fill", _) if self.in_code[0] => self.fill(cursor, location)?,
            _ if let Some(width) = integer_width(name).filter(|_| self.in_code[0]) => {
                self.words(width, cursor, location)?
            }
            (".p2align" | ".p2alignl" | ".align" | ".balign" | ".balignl", _)
            | (".long" | ".int" | ".4byte" | ".fill" | ".comm" | ".lcomm", _) => {
                self.data.directive(name, cursor, &self.symbols)
            }
            (".err" | ".error", _) => {
                refuse!(Directive, "the text stops with `{name} {}`", excerpt(cursor.rest()))
            }
            (".amd_kernel_code_t" | ".hsa_code_object_version" | ".amdgpu_hsa_kernel", _) => {
                refuse!(
                    Directive,
                    "`{name}` belongs to code-object version 2; describe the kernel with `.amdhsa_kernel`"
                )
            }
            _ if DATA.contains(&name) && self.in_code[0] => {
                refuse!(
                    Directive,
                    "`{name}` cannot stand among instructions; use `.long`, or put `.rodata` before it"
                )
            }
            _ if DATA.contains(&name) => self.data.directive(name, cursor, &self.symbols),
            _ if IGNORED.contains(&name) || name.starts_with(".cfi_") => {}
            _ if name.starts_with(".amdhsa_") => {
                refuse!(Directive, "`{}` must follow an `.amdhsa_kernel`", excerpt(name))
            }
            _ => refuse!(Directive, "unknown directive or macro `{}`", excerpt(name)),
        }
        Ok(())
    }

    fn enter_section(&mut self, holds_code: bool) {
        self.in_code = [holds_code, self.in_code[0]];
    }

    fn alignment(&self, name: &str, mut cursor: Cursor) -> Result<Directive> {
        let log2 = if name.starts_with(".p2") {
            self.symbols.bounded(&mut cursor, "the alignment", 0, MAX_ALIGNMENT)? as u8
        } else {
            match self.symbols.bounded(&mut cursor, "the alignment", 1, 1 << MAX_ALIGNMENT)? {
                bytes if bytes.count_ones() == 1 => bytes.ilog2() as u8,
                bytes => refuse!(Value, "the alignment {bytes} is not a power of two"),
            }
        };
        let mut fill = None;
        if cursor.eat(",") && !cursor.starts_with(",") {
            let value = self.symbols.integer(&mut cursor)?;
            // A fill byte of zero stands for the default, `s_nop`.
            let word = if name.ends_with('l') {
                value as u32
            } else {
                u32::from_ne_bytes([value as u8; 4])
            };
            fill = Some(word).filter(|&word| word != 0);
        }
        let mut directive = Directive::Align { log2, fill };
        if fill.is_none() && cursor.eat(",") {
            let max_bytes =
                self.symbols.bounded(&mut cursor, "the most padding", 1, u32::MAX.into())? as u32;
            directive = Directive::AlignWithin { log2, max_bytes };
        }
        cursor.expect_end().map(|()| directive)
    }

    fn push_words(&mut self, value: u32, count: u32, location: &SourceLocation) -> Result<()> {
        self.push(Instruction::directive(Directive::Words { value, count }), location)
    }

    fn fill(&mut self, mut cursor: Cursor, location: &SourceLocation) -> Result<()> {
        let count = self.symbols.bounded(&mut cursor, "the count", 0, MAX_FILL)? as u32;
        cursor.expect(",")?;
        self.symbols.bounded(&mut cursor, "the size of a word of code", 4, 4)?;
        cursor.expect(",")?;
        let value =
            self.symbols.bounded(&mut cursor, "a word", i32::MIN.into(), u32::MAX.into())?;
        cursor.expect_end()?;
        self.push_words(value as u32, count, location)
    }

    /// Integers of `width` bytes among the instructions, which must make whole words.
    fn words(&mut self, width: usize, mut cursor: Cursor, location: &SourceLocation) -> Result<()> {
        let unused = 64 - 8 * width;
        let (low, high) = (i64::MIN >> unused, (u64::MAX >> unused.max(1)) as i64);
        let mut bytes = Vec::new();
        while bytes.is_empty() || cursor.eat(",") {
            let value = self.symbols.bounded(&mut cursor, "the value", low, high)?;
            bytes.extend(&value.to_le_bytes()[..width]);
        }
        cursor.expect_end()?;
        let (words, []) = bytes.as_chunks() else {
            refuse!(
                Directive,
                "code is made of whole words; give a multiple of 4 bytes on each line"
            );
        };
        words.iter().try_for_each(|word| self.push_words(u32::from_le_bytes(*word), 1, location))
    }
}

/// The name of the `count`th label that is written as `number`.
fn numeric_label(number: &str, count: u32) -> String {
    format!(".L{number}${count}")
}
