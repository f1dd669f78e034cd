//! The bytes that directives make outside code.

use super::{cursor::Cursor, expression::Symbols};
use crate::StaticData;

/// The most bytes that are kept.
const MAX_BYTES: usize = 64 << 20;

/// Collects [`StaticData`]. Only a run of the code needs it, so what cannot be read is no error: it
/// costs the label before it its place.
#[derive(Default)]
pub(super) struct DataReader {
    pub(super) data: StaticData,
    /// The last label's bytes are all known so far.
    open: bool,
}

impl DataReader {
    pub(super) fn label(&mut self, name: &str) {
        self.data.labels.push((name.to_owned(), self.data.bytes.len()));
        self.open = true;
    }

    pub(super) fn directive(&mut self, name: &str, cursor: Cursor, symbols: &Symbols) {
        if self.read(name, cursor, symbols).is_none() && std::mem::take(&mut self.open) {
            self.data.labels.pop();
        }
    }

    fn read(&mut self, name: &str, mut cursor: Cursor, symbols: &Symbols) -> Option<()> {
        let size = |cursor: &mut Cursor| usize::try_from(symbols.integer(cursor).ok()?).ok();
        match name {
            ".p2align" => {
                return self.align(1usize.checked_shl(size(&mut cursor)?.min(64) as u32)?);
            }
            ".align" | ".balign" => return self.align(size(&mut cursor)?),
            ".comm" | ".lcomm" => {
                self.align(256)?;
                self.label(cursor.name().ok()?);
                cursor.expect(",").ok()?;
                return self.fill(size(&mut cursor)?, 0);
            }
            ".zero" | ".skip" | ".space" => {
                let count = size(&mut cursor)?;
                let byte = if cursor.eat(",") { symbols.integer(&mut cursor).ok()? } else { 0 };
                return self.fill(count, byte as u8);
            }
            _ => {}
        }
        loop {
            self.item(name, &mut cursor, symbols)?;
            if !cursor.eat(",") {
                return (cursor.is_empty() && self.data.bytes.len() <= MAX_BYTES).then_some(());
            }
        }
    }

    fn item(&mut self, name: &str, cursor: &mut Cursor, symbols: &Symbols) -> Option<()> {
        let StaticData { bytes, pointers, .. } = &mut self.data;
        let mut float =
            || cursor.take(cursor.rest().find(',').unwrap_or(cursor.rest().len())).trim();
        let width = match name {
            ".float" | ".single" => {
                bytes.extend(float().parse::<f32>().ok()?.to_le_bytes());
                return Some(());
            }
            ".double" => {
                bytes.extend(float().parse::<f64>().ok()?.to_le_bytes());
                return Some(());
            }
            ".ascii" | ".asciz" | ".string" => {
                unescape(cursor.string().ok()?.as_bytes(), bytes)?;
                bytes.extend((name != ".ascii").then_some(0));
                return Some(());
            }
            _ => integer_width(name)?,
        };
        let start = *cursor;
        let value = symbols.partial(cursor).ok()?.ok();
        if value.is_none() && width == 8 {
            pointers.push((bytes.len(), cursor.since(start).trim().to_owned()));
        }
        bytes.extend(&value.or((width == 8).then_some(0))?.to_le_bytes()[..width]);
        Some(())
    }

    fn align(&mut self, to: usize) -> Option<()> {
        let length = self.data.bytes.len();
        self.fill(length.checked_next_multiple_of(to)? - length, 0)
    }

    fn fill(&mut self, count: usize, byte: u8) -> Option<()> {
        let length = self.data.bytes.len().checked_add(count).filter(|&end| end <= MAX_BYTES)?;
        self.data.bytes.resize(length, byte);
        Some(())
    }
}

/// The bytes of each integer, if `directive` makes integers.
pub(super) fn integer_width(directive: &str) -> Option<usize> {
    Some(match directive {
        ".byte" => 1,
        ".short" | ".hword" | ".2byte" => 2,
        ".long" | ".int" | ".4byte" => 4,
        ".quad" | ".8byte" => 8,
        _ => return None,
    })
}

/// Appends the bytes of a string, with the escapes that compilers write.
fn unescape(mut text: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    while let Some(&first) = text.split_off_first() {
        let octal = text.iter().take(3).take_while(|digit| matches!(digit, b'0'..=b'7')).count();
        bytes.push(match first {
            b'\\' if octal > 0 => {
                text.split_off(..octal)?.iter().fold(0, |byte, digit| byte << 3 | digit & 7)
            }
            b'\\' => {
                let escaped = text.split_off_first()?;
                b"\x08\x0c\n\r\t\"\\"[b"bfnrt\"\\".iter().position(|known| known == escaped)?]
            }
            plain => plain,
        });
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use gpu_arch::{Processor, Target};

    use crate::ParseOptions;

    #[test]
    fn data_is_laid_out_as_the_assembler_would() {
        let text = r#"s_add_u32 s0, s0, b@rel32@lo+4
            .rodata
            a: .byte 1, -1
            .p2align 2
            b: .asciz "\t\101\""
            .short 0x102
            .float 1.0
            c: .quad b+1
            .zero 2, 7
            lost: .uleb128 5"#;
        let options = ParseOptions::new().target(Target::from(Processor::Gfx942));
        let data = options.parse(text).unwrap().data;
        assert_eq!(data.bytes, b"\x01\xff\0\0\tA\"\0\x02\x01\0\0\x80\x3f\0\0\0\0\0\0\0\0\x07\x07");
        assert_eq!(data.labels, [("a".into(), 0), ("b".into(), 4), ("c".into(), 14)]);
        assert_eq!(data.pointers, [(14, "b+1".into())]);
    }
}
