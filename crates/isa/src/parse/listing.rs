//! The output of `llvm-objdump -d` or `-D`, which is assembly but for its headings.

use rustc_hash::FxHashSet;

use super::lines::Line;

/// The address and name in `0000000000001000 <kernel>:`. The address may be left out.
fn symbol_heading(line: &Line) -> Option<(Option<u64>, &str)> {
    let (address, name) = line.text.strip_suffix(">:")?.split_once('<')?;
    match address.trim() {
        "" => Some((None, name)),
        digits => Some((Some(u64::from_str_radix(digits, 16).ok()?), name)),
    }
}

/// The words in the comment of a line of `source` that is no whole instruction: the prefix of a
/// scaled product, or what the disassembler made of the rest of one that it could not decode.
fn words_of_part(line: &Line, source: &str) -> Option<String> {
    let written = source.get(line.place.span.start as usize..)?.split(['\n', '\r']).next()?;
    if !written.contains("_ld_scale") && !written.contains("/*Invalid") {
        return None;
    }
    let (_, encoding) = written.rsplit_once("//")?.1.split_once(':')?;
    let word = |digits| u32::from_str_radix(digits, 16).ok().map(|word| word.to_string());
    let words: Vec<_> = encoding.split_whitespace().map_while(word).collect();
    (!words.is_empty()).then(|| format!(".long {}", words.join(", ")))
}

/// Turns the lines of a listing into assembly, and leaves those of any other text alone. Returns the
/// labels that are aligned as a kernel is.
pub(super) fn to_assembly(lines: &mut Vec<Line>, source: &str) -> FxHashSet<Box<str>> {
    let mut aligned = FxHashSet::default();
    if !lines.iter().any(|line| symbol_heading(line).is_some()) {
        return aligned;
    }
    let (mut in_code, mut in_descriptor) = (true, false);
    lines.retain_mut(|line| {
        let text = line.text.trim();
        if let Some(section) = text.strip_prefix("Disassembly of section ") {
            in_code = section.starts_with(".text");
            return false;
        }
        // Of the other sections, only the descriptors mean anything when disassembled.
        if in_descriptor || text.starts_with(".amdhsa_kernel") {
            in_descriptor = text != ".end_amdhsa_kernel";
            return true;
        }
        if !in_code || text == "..." || text.contains("file format elf64-amdgpu") {
            return false;
        }
        if let Some((address, name)) = symbol_heading(line) {
            if address.is_none_or(|address| address.is_multiple_of(256)) {
                aligned.insert(name.into());
            }
            line.text = format!("\"{name}\":").into();
        } else if let Some(words) = words_of_part(line, source) {
            line.text = words.into();
        }
        true
    });
    aligned
}
