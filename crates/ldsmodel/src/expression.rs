//! Lane addresses as people type them: a C expression, or a list.

use crate::Error;

const MAX_LENGTH: usize = 4096;
const MAX_NESTING: u32 = 200;

/// Binary operators and how tightly they bind. A longer spelling precedes its prefix.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1), ("&&", 2), ("|", 3), ("^", 4), ("&", 5), ("==", 6), ("!=", 6), ("<<", 8), (">>", 8),
    ("<=", 7), (">=", 7), ("<", 7), (">", 7), ("+", 9), ("-", 9), ("*", 10), ("/", 10), ("%", 10),
];

/// The addresses of lanes `0..lanes` of wave `wave`.
///
/// `text` is an integer expression in `l` (lane) and `w` (wave), with C's operators, precedence and
/// literals. It may also be a list with one entry per lane, separated by commas or, if the entries
/// are plain numbers, by spaces.
///
/// ```
/// assert_eq!(ldsmodel::lane_addresses("64*w + (l^1) << 2", 1, 2)?, [260, 256]);
/// assert_eq!(ldsmodel::lane_addresses("0, 0x80", 0, 2)?, [0, 128]);
/// # Ok::<(), ldsmodel::Error>(())
/// ```
pub fn lane_addresses(text: &str, wave: u32, lanes: u32) -> Result<Vec<u32>, Error> {
    if text.len() > MAX_LENGTH {
        let problem = format!("it is longer than {MAX_LENGTH} bytes; shorten it");
        return Err(Error::Syntax { column: MAX_LENGTH, problem });
    }
    if !(1..=64).contains(&lanes) {
        return Err(Error::LaneCount { given: lanes as usize, wave_size: 64 });
    }
    let reader = |lane| Reader { text, rest: text, lane, wave, depth: 0 };
    let first = reader(0).list()?;
    match first.len() {
        1 => (0..lanes).map(|lane| Ok(reader(lane).list()?[0])).collect(),
        given if given != lanes as usize => Err(Error::ListLength { given, lanes }),
        _ => Ok(first),
    }
}

/// Evaluates while it parses. Where C would skip an operand, `live` is false and nothing can fail
/// but the syntax.
struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    lane: u32,
    wave: u32,
    depth: u32,
}

impl Reader<'_> {
    fn syntax(&self, problem: impl Into<String>) -> Error {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        Error::Syntax { column, problem: problem.into() }
    }

    fn value(&self, problem: impl Into<String>) -> Error {
        Error::Value { lane: self.lane, wave: self.wave, problem: problem.into() }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Error> {
        if self.eat(token) { Ok(()) } else { Err(self.syntax(format!("expected `{token}`"))) }
    }

    /// One address or several, each evaluated for the next lane.
    fn list(mut self) -> Result<Vec<u32>, Error> {
        let only_numbers = self.text.split_whitespace().all(|word| {
            literal(word.trim_matches(['[', ']', ','])).is_some() || word == "[" || word == "]"
        });
        let bracketed = self.eat("[");
        let mut addresses = Vec::new();
        loop {
            let value = self.conditional(true)?;
            let outside = || self.value(format!("is {value}; it must be from 0 to 2^32 - 1"));
            addresses.push(u32::try_from(value).map_err(|_| outside())?);
            self.lane += 1;
            let separated = self.eat(",");
            self.rest = self.rest.trim_start();
            if self.rest.is_empty() || self.rest.starts_with(']') || !(separated || only_numbers) {
                break;
            }
        }
        if bracketed {
            self.expect("]")?;
        }
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() { Ok(addresses) } else { Err(self.syntax("expected an operator")) }
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<i64, Error>) -> Result<i64, Error> {
        if self.depth == MAX_NESTING {
            return Err(self.syntax(format!("it nests deeper than {MAX_NESTING}; flatten it")));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    fn conditional(&mut self, live: bool) -> Result<i64, Error> {
        let condition = self.binary(1, live)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.nested(|reader| reader.conditional(live && condition != 0))?;
        self.expect(":")?;
        let otherwise = self.nested(|reader| reader.conditional(live && condition == 0))?;
        Ok(if condition != 0 { then } else { otherwise })
    }

    fn binary(&mut self, weakest: u8, live: bool) -> Result<i64, Error> {
        let mut left = self.unary(live)?;
        loop {
            self.rest = self.rest.trim_start();
            let next = OPERATORS.iter().find(|(symbol, _)| self.rest.starts_with(symbol));
            let Some(&(symbol, strength)) = next.filter(|(_, strength)| *strength >= weakest)
            else {
                return Ok(left);
            };
            self.eat(symbol);
            let decided = (symbol == "||" && left != 0) || (symbol == "&&" && left == 0);
            let right = self.binary(strength + 1, live && !decided)?;
            if live {
                left = apply(symbol, left, right).map_err(|problem| self.value(problem))?;
            }
        }
    }

    fn unary(&mut self, live: bool) -> Result<i64, Error> {
        if let Some(symbol) = ["-", "+", "~", "!"].into_iter().find(|symbol| self.eat(symbol)) {
            let value = self.nested(|reader| reader.unary(live))?;
            return Ok(match symbol {
                "-" => value.wrapping_neg(),
                "~" => !value,
                "!" => (value == 0).into(),
                _ => value,
            });
        }
        if self.eat("(") {
            let value = self.nested(|reader| reader.conditional(live))?;
            return self.expect(")").map(|()| value);
        }
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        let value = match word {
            "l" | "L" => Some(self.lane.into()),
            "w" | "W" => Some(self.wave.into()),
            _ => literal(word),
        };
        let found = if word.is_empty() { String::new() } else { format!(", not `{word}`") };
        let expected = || format!("expected an integer, `l` (lane), `w` (wave) or `(`{found}");
        let value = value.ok_or_else(|| self.syntax(expected()))?;
        self.rest = rest;
        Ok(value)
    }
}

/// A C integer literal. An `l` suffix is refused, because `16l` is more likely a missing `*`.
fn literal(word: &str) -> Option<i64> {
    let digits = word.strip_suffix(['u', 'U']).unwrap_or(word);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        [b'1'..=b'9', ..] => (digits, 10),
        _ => return None,
    };
    i64::from_str_radix(digits, radix).ok()
}

fn apply(symbol: &str, left: i64, right: i64) -> Result<i64, &'static str> {
    let value = match symbol {
        "/" | "%" if right == 0 => return Err("has a division by zero"),
        "<<" | ">>" if !(0..63).contains(&right) => return Err("has a shift outside 0 to 62 bits"),
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        "%" => left.checked_rem(right),
        "<<" => left.checked_mul(1 << right),
        ">>" => Some(left >> right),
        "&" => Some(left & right),
        "|" => Some(left | right),
        "^" => Some(left ^ right),
        "||" => Some((left != 0 || right != 0).into()),
        "&&" => Some((left != 0 && right != 0).into()),
        "==" => Some((left == right).into()),
        "!=" => Some((left != right).into()),
        "<=" => Some((left <= right).into()),
        ">=" => Some((left >= right).into()),
        "<" => Some((left < right).into()),
        _ => Some((left > right).into()),
    };
    value.ok_or("overflows 64 bits")
}
