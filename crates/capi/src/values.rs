//! Text and named values from C.

use std::{
    ffi::{CStr, c_char},
    slice,
};

use wavesmith::{ArgValues, isa::ArgValue};

use crate::status::{Failure, Status};

/// Far more than any kernel's parameters, and low enough to expose a count that is garbage.
const MAX_VALUES: usize = 1024;

/// `wavesmith_value`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Value {
    /// The parameter's name.
    pub name: *const c_char,
    /// 0 for a pointer, 1 for an integer, 2 for a float.
    pub kind: i32,
    /// The bits of the header's union.
    pub bits: u64,
}

pub(crate) fn null(what: &str) -> Failure {
    Status::BadCall.because(format_args!("{what} is a null pointer"))
}

/// # Safety
/// `pointer` is null or a C string that lives for `'a`.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str, Failure> {
    if pointer.is_null() {
        return Err(null(what));
    }
    // SAFETY: the caller vouches for it.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Status::BadCall.because(format_args!("{what} is not UTF-8")))
}

/// # Safety
/// `values` is null or points to `count` values, whose names are null or C strings.
pub(crate) unsafe fn read(values: *const Value, count: usize) -> Result<ArgValues, Failure> {
    let values = match count {
        0 => &[],
        _ if values.is_null() => return Err(null("values")),
        // SAFETY: the caller vouches for it.
        1..=MAX_VALUES => unsafe { slice::from_raw_parts(values, count) },
        _ => {
            return Err(Status::BadCall
                .because(format_args!("{count} values exceed the limit of {MAX_VALUES}")));
        }
    };
    let mut named = ArgValues::new();
    for &Value { name, kind, bits } in values {
        // SAFETY: the caller vouches for it.
        let name = unsafe { text(name, "a value's name") }?;
        if named.get(name).is_some() {
            return Err(Status::BadValues.because(format_args!("`{name}` is given twice")));
        }
        named.set(
            name,
            match kind {
                0 => ArgValue::Pointer(bits),
                1 => (bits as i64).into(),
                2 => f64::from_bits(bits).into(),
                _ => {
                    return Err(Status::BadCall
                        .because(format_args!("`{name}` has the unknown kind {kind}")));
                }
            },
        );
    }
    Ok(named)
}
