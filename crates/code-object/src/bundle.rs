//! Clang's offload bundles, which hold a code object for each of several targets.

use std::{borrow::Cow, io::Read};

use gpu_arch::{NamedTarget, Processor};

use crate::ReadError;

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// The most that a compressed bundle may expand to.
const MAX_BYTES: u64 = 1 << 30;

/// Whether `bytes` are a bundle, plain or compressed.
pub(crate) fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(COMPRESSED_MAGIC)
}

fn corrupt(what: impl ToString) -> ReadError {
    ReadError::Corrupt(what.to_string())
}

/// Takes a little-endian number of `bytes` bytes.
fn number(rest: &mut &[u8], bytes: usize) -> Result<u64, ReadError> {
    let field = rest.split_off(..bytes).ok_or_else(|| corrupt("the bundle is cut short"))?;
    Ok(field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The plain bundle that `bytes` are, or hold compressed.
pub(crate) fn decompress(bytes: &[u8]) -> Result<Cow<'_, [u8]>, ReadError> {
    let Some(mut rest) = bytes.strip_prefix(COMPRESSED_MAGIC) else { return Ok(bytes.into()) };
    let (version, method) = (number(&mut rest, 2)?, number(&mut rest, 2)?);
    // The widths of the file's size and of the plain bundle's, which a hash follows.
    let (total_width, plain_width) = match version {
        1 => (0, 4),
        2 => (4, 4),
        3 => (8, 8),
        _ => return Err(corrupt(format!("compressed bundles of version {version} are unknown"))),
    };
    number(&mut rest, total_width)?;
    let size = number(&mut rest, plain_width)?;
    number(&mut rest, 8)?;
    if size > MAX_BYTES {
        return Err(corrupt(format!("the bundle expands to more than {} MiB", MAX_BYTES >> 20)));
    }
    let mut plain = Vec::new();
    match method {
        0 => {
            plain = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(rest, size as usize)
                .map_err(corrupt)?;
        }
        1 => {
            let decoder = ruzstd::decoding::StreamingDecoder::new(rest).map_err(corrupt)?;
            decoder.take(size).read_to_end(&mut plain).map_err(corrupt)?;
        }
        _ => return Err(corrupt(format!("compression method {method} is unknown"))),
    }
    Ok(plain.into())
}

/// The code object for `processor` in a plain bundle, or without one the only code object.
pub(crate) fn unbundle(bundle: &[u8], processor: Option<Processor>) -> Result<&[u8], ReadError> {
    let mut rest = bundle.strip_prefix(MAGIC).ok_or(ReadError::NotACodeObject)?;
    let mut entries = Vec::new();
    for _ in 0..number(&mut rest, 8)? {
        let (offset, size) = (number(&mut rest, 8)?, number(&mut rest, 8)?);
        let length = number(&mut rest, 8)?;
        let contents = bundle.get(offset as usize..).and_then(|from| from.get(..size as usize));
        let (id, contents) = (rest.split_off(..length as usize).zip(contents))
            .ok_or_else(|| corrupt("the bundle is cut short"))?;
        // An id is like `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`. The host's entry names no GPU.
        let id = String::from_utf8_lossy(id);
        entries.extend(id.find("gfx").map(|start| (id[start..].to_owned(), contents)));
    }
    let suits = |id: &str, aliased: bool| {
        let named = id.parse::<NamedTarget>().ok().filter(|named| named.alias.is_some() == aliased);
        processor.zip(named).is_some_and(|(processor, named)| named.read_as(processor).is_some())
    };
    // A processor's own code comes before generic code.
    let find = |aliased| entries.iter().find(|(id, _)| suits(id, aliased));
    match (find(false).or_else(|| find(true)), &entries[..]) {
        (Some((_, contents)), _) | (None, [(_, contents)]) => Ok(contents),
        _ => {
            let ids: Vec<_> =
                entries.iter().take(32).map(|(id, _)| id.escape_debug().to_string()).collect();
            Err(ReadError::Bundle(if ids.is_empty() {
                "no GPU".to_owned()
            } else {
                ids.join(", ")
            }))
        }
    }
}
