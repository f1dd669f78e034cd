//! Reads a kernel from text.

use std::{fmt::Display, str::FromStr};

use gpu_arch::{DataType, Processor, RegisterFile};
use isa::{ArgType, Parameter};
use rustc_hash::FxHashMap;

use super::{Syntax, grammar};
use crate::{
    Error, Result,
    expr::{Expr, ExprId, FUNCTIONS, Facts, Op as Arithmetic, SYMBOLS, Type, ValueId, Variance},
    layout::{Digit, Layout},
    tile::{Block, BlockId, Kernel, Op, OpId, SCALAR, Space, Step, Value},
};

/// The highest number of a value.
const MAX_VALUE: u32 = 1 << 16;

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kernel = Self::new(String::new(), Processor::ALL[0].into(), 1);
        let mut parser = Parser {
            rest: text,
            kernel,
            named: FxHashMap::default(),
            layouts: FxHashMap::default(),
            has_entered: false,
            mistake: None,
        };
        parser.header();
        parser.block(&mut { BlockId::ENTRY }, Vec::new(), grammar::block_schedule);
        if !parser.peek().is_empty() {
            parser.fail("the end");
        }
        let Some(Mistake { expected, rest }) = parser.mistake else { return Ok(parser.kernel) };
        let (line, found) = (
            text[..text.len() - rest.len()].matches('\n').count() + 1,
            rest.lines().next().unwrap_or_default(),
        );
        Err(Error::unsupported(format!(
            "line {line} of the tile IR: expected {expected} at `{found}`"
        )))
    }
}

struct Mistake<'t> {
    expected: String,
    rest: &'t str,
}

struct Parser<'t> {
    rest: &'t str,
    kernel: Kernel,
    named: FxHashMap<u32, ExprId>,
    layouts: FxHashMap<u32, Layout>,
    has_entered: bool,
    mistake: Option<Mistake<'t>>,
}

/// The first word, number or sign of `text`, and what follows it. `//` starts a comment.
fn token(mut text: &str) -> (&str, &str) {
    text = text.trim_start();
    while text.starts_with("//") {
        text = text.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
    }
    let is_number =
        text.strip_prefix('-').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit())
            || text.starts_with("-inf");
    let in_word = |(at, c): &(usize, char)| {
        c.is_alphanumeric()
            || "_.".contains(*c)
            || is_number && *c == '-' && (*at == 0 || text[..*at].ends_with('e'))
    };
    let length = match text.char_indices().find(|each| !in_word(each)) {
        Some((0, _))
            if SYMBOLS.iter().any(|(_, symbol)| symbol.len() == 2 && text.starts_with(symbol)) =>
        {
            2
        }
        Some((0, sign)) => sign.len_utf8(),
        Some((at, _)) => at,
        None => text.len(),
    };
    text.split_at(length)
}

impl<'t> Parser<'t> {
    fn peek(&self) -> &'t str {
        token(self.rest).0
    }

    fn next(&mut self) -> &'t str {
        let (word, rest) = token(self.rest);
        self.rest = rest;
        word
    }

    fn fail(&mut self, expected: &str) {
        let rest = std::mem::take(&mut self.rest).trim_start();
        self.mistake.get_or_insert_with(|| Mistake { expected: expected.to_owned(), rest });
    }

    fn takes(&mut self, text: &str) -> bool {
        self.is(text, false)
    }

    fn number(&mut self) -> u32 {
        let mut number = 0;
        self.atom(&mut number);
        number
    }

    fn header(&mut self) {
        let (mut name, mut parameters, mut processor) =
            (String::new(), Vec::<(String, String)>::new(), Processor::ALL[0]);
        self.field("kernel", &mut name);
        self.text("(");
        self.list(&mut parameters, ")", |s, (name, ty)| {
            s.atom(name);
            s.field(":", ty);
        });
        self.field("on", &mut processor);
        self.text(",");
        self.kernel = Kernel::new(name, processor.into(), self.number().max(1));
        self.text("waves");
        if self.takes(", agprs") {
            self.kernel.accumulator_file = RegisterFile::Accumulator;
        }
        self.kernel.is_frugal = self.takes(", frugal");
        // Expression 0 stands in after a mistake.
        self.kernel.exprs.int(0);
        parameters.into_iter().for_each(|(name, ty)| self.parameter(&name, &ty));
        self.text("{");
        while self.takes("assume") {
            let condition = self.expression();
            self.kernel.assumptions.push(condition);
        }
    }

    fn parameter(&mut self, name: &str, kind: &str) {
        let (argument, ty) = match kind {
            "size" | "i32" => (ArgType::I32, Type::I32),
            "pointer" => (ArgType::Pointer, Type::I64),
            "i64" => (ArgType::I64, Type::I64),
            "f32" => (ArgType::F32, Type::F32),
            "f64" => (ArgType::F64, Type::F64),
            _ => return self.fail("a parameter's type"),
        };
        let mut facts =
            Facts::new(ty, if ty.is_float() { Variance::Uniform } else { Variance::Launch });
        let mut parameter = Parameter::new(name, argument);
        if kind == "size" {
            (facts.min, parameter) = (0, parameter.with_range(0..=facts.max));
        }
        self.kernel.exprs.leaf(Expr::Parameter(self.kernel.parameters.len() as u32), facts);
        std::sync::Arc::make_mut(&mut self.kernel.parameters).push(parameter);
    }

    /// Reads the names of expressions and layouts that come next.
    fn definitions(&mut self) {
        loop {
            if self.takes("$") {
                let number = self.number();
                self.text("=");
                let expr = self.expression();
                self.named.insert(number, expr);
            } else if self.takes("#") {
                let number = self.number();
                let [registers, lanes, waves] =
                    ["= registers", "lanes", "waves"].map(|label| self.digits(label));
                let tuple = if self.takes("tuple") { self.number() } else { 1 };
                self.layouts.insert(number, Layout::new(registers, lanes, waves).with_tuple(tuple));
            } else {
                return;
            }
        }
    }

    fn digits(&mut self, label: &str) -> Vec<Digit> {
        let mut digits = Vec::new();
        self.text(label);
        self.text("[");
        while self.mistake.is_none() && !self.takes("]") {
            self.atom(digits.push_mut(Digit::default()));
        }
        digits
    }

    fn expression(&mut self) -> ExprId {
        let left = self.primary();
        let Some(&(op, _)) = SYMBOLS.iter().find(|(_, symbol)| *symbol == self.peek()) else {
            return left;
        };
        self.next();
        let right = self.primary();
        self.kernel.exprs.binary(op, left, right)
    }

    fn primary(&mut self) -> ExprId {
        let before = self.rest;
        self.try_primary().unwrap_or_else(|| {
            self.rest = before;
            self.fail("an expression");
            ExprId::default()
        })
    }

    fn try_primary(&mut self) -> Option<ExprId> {
        let word = self.next();
        match word {
            "(" => {
                let inner = self.expression();
                return self.takes(")").then_some(inner);
            }
            "$" => {
                return self
                    .next()
                    .parse()
                    .ok()
                    .and_then(|number| self.named.get(&number).copied());
            }
            "%" => {
                return self
                    .next()
                    .parse()
                    .ok()
                    .and_then(|number: usize| self.kernel.values.get(number))
                    .map(|value| value.expr);
            }
            _ => {}
        }
        if self.rest.starts_with('(') {
            let mut operands = Vec::new();
            self.text("(");
            self.list(&mut operands, ")", |s, operand| *operand = s.expression());
            let (op, ty) = match FUNCTIONS.iter().find(|(_, name)| *name == word) {
                Some(&(op, _)) => (op, self.kernel.exprs.ty(*operands.last()?)),
                None if let Some(ty) = word.strip_prefix("bitcast.") => {
                    (Arithmetic::Bitcast, Type::Data(ty.parse().ok()?))
                }
                None => (Arithmetic::Convert, Type::Data(word.parse().ok()?)),
            };
            return (operands.len() == op.arity())
                .then(|| self.kernel.exprs.apply(op, ty, &operands));
        }
        self.leaf(word)
    }

    fn leaf(&mut self, word: &str) -> Option<ExprId> {
        let Kernel { exprs, parameters, .. } = &mut self.kernel;
        if let Some(index) = parameters.iter().position(|parameter| parameter.name == word) {
            return [Type::I32, Type::I64, Type::F32, Type::F64]
                .into_iter()
                .find_map(|ty| exprs.find(Expr::Parameter(index as u32), ty));
        }
        let natural = |variance, max| Facts::new(Type::I32, variance).within(0, max);
        let among = |names: &[&str], name| {
            names.iter().position(|&known| known == name).map(|axis| axis as u8)
        };
        Some(match word.split_once('.') {
            Some(("workgroup", axis)) => exprs.leaf(
                Expr::Workgroup(among(&["x", "y", "z"], axis)?),
                natural(Variance::Uniform, i32::MAX.into()),
            ),
            Some(("tile", axis)) => exprs.leaf(
                Expr::Coordinate(among(&["row", "column"], axis)?),
                natural(Variance::Lane, 1 << 18),
            ),
            Some(("scratch", index)) => exprs
                .leaf(Expr::Scratch(index.parse().ok()?), Facts::new(Type::I64, Variance::Uniform)),
            _ if let Ok(truth) = word.parse() => exprs.boolean(truth),
            _ => {
                let usual = if word.parse::<i32>().is_ok() { "i32" } else { "f32" };
                let (number, ty) = word.split_once('_').unwrap_or((word, usual));
                match ty.parse::<DataType>().ok()? {
                    ty if ty.is_integer() => exprs.integer(Type::Data(ty), number.parse().ok()?),
                    ty => exprs.float(Type::Data(ty), number.parse().ok()?),
                }
            }
        })
    }
}

impl Syntax for Parser<'_> {
    fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    fn text(&mut self, text: &str) {
        if !self.takes(text) {
            self.fail(&format!("`{}`", text.trim()));
        }
    }

    fn flag(&mut self, mut text: &str, is_set: &mut bool) {
        let before = self.rest;
        *is_set = self.mistake.is_none();
        while *is_set
            && let (wanted, rest) = token(text)
            && !wanted.is_empty()
        {
            (*is_set, text) = (self.next() == wanted, rest);
        }
        if !*is_set {
            self.rest = before;
        }
    }

    fn atom<T: Display + FromStr>(&mut self, atom: &mut T) {
        match self.peek().parse() {
            Ok(parsed) => (*atom, _) = (parsed, self.next()),
            Err(_) => self.fail("a name or number"),
        }
    }

    fn string(&mut self, string: &mut String) {
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter();
        match stream.next() {
            Some(Ok(parsed)) => (*string, self.rest) = (parsed, &self.rest[stream.byte_offset()..]),
            _ => self.fail("a string"),
        }
    }

    fn expr(&mut self, expr: &mut ExprId) {
        *expr = self.expression();
    }

    fn layout(&mut self, layout: &mut Layout) {
        self.text("#");
        let number = self.number();
        match self.layouts.get(&number) {
            Some(known) => layout.clone_from(known),
            None => self.fail("a layout that has been defined"),
        }
    }

    fn definition(&mut self, id: &mut ValueId, describe: fn(&mut Self, &mut Value)) {
        self.field("%", &mut id.0);
        let blank = Value {
            ty: Type::I32,
            shape: SCALAR,
            expr: ExprId::default(),
            space: Space::Open,
            reuses: None,
        };
        let mut value = blank.clone();
        describe(self, &mut value);
        if id.0 > MAX_VALUE || value.shape.contains(&0) {
            return self.fail("a value's number and shape");
        }
        let variance = if value.shape == SCALAR { Variance::Uniform } else { Variance::Lane };
        value.expr = self.kernel.exprs.leaf(Expr::Value(*id), Facts::new(value.ty, variance));
        self.kernel.values.resize(self.kernel.values.len().max(id.index() + 1), blank);
        self.kernel[*id] = value;
    }

    fn op_of(&mut self, block: BlockId, op: &mut OpId) {
        let is_position = self.takes("@");
        self.text(if is_position { "" } else { "%" });
        let number = self.number();
        let is_it = |&(position, (_, op)): &(u32, (OpId, &Op))| {
            if is_position {
                position == number
            } else {
                op.results.first() == Some(&ValueId(number))
            }
        };
        let found = (0..).zip(self.kernel.ops(block)).find(is_it).map(|(_, (id, _))| id);
        match found {
            Some(found) => *op = found,
            None => self.fail("an operation of this block"),
        }
    }

    fn block(
        &mut self,
        id: &mut BlockId,
        arguments: Vec<ValueId>,
        describe: impl FnOnce(&mut Self, BlockId, &mut Vec<Step>),
    ) {
        // The entry is there from the start, and is the first to be read.
        if std::mem::replace(&mut self.has_entered, true) {
            *id = self.kernel.add_block(Block { arguments, ..Block::default() });
        }
        self.definitions();
        while !["}", "schedule", "pipeline", ""].contains(&self.peek()) {
            let mut op = Op::default();
            grammar::op(self, &mut op);
            let op = self.kernel.add(op);
            self.kernel[*id].ops.push(op);
            self.definitions();
        }
        let mut schedule = Vec::new();
        describe(self, *id, &mut schedule);
        self.kernel[*id].schedule = schedule;
        self.text("}");
    }

    fn line(&mut self, _: usize) {
        self.definitions();
    }

    fn choice<T: Clone>(&mut self, chosen: &mut T, options: &[(&str, T)], _: fn(&T, &T) -> bool) {
        match options.iter().find(|(name, _)| self.takes(name)) {
            Some((_, option)) => chosen.clone_from(option),
            None => self.fail(&format!(
                "one of {}",
                options.iter().map(|(name, _)| name.trim()).collect::<Vec<_>>().join(", ")
            )),
        }
    }
}
