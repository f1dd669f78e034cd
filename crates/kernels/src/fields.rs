//! How specs set, store and check their fields.

use std::ops::RangeInclusive;

use crate::Error;

/// Builder methods: `with_x(x: Type) = value` stores `value` in the field `x`.
macro_rules! setters {
    ($($method:ident($field:ident: $type:ty) = $value:expr;)*) => {$(
        #[doc = concat!("This with [`", stringify!($field), "`](Self::", stringify!($field), ") set.")]
        #[must_use]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field: $value, ..self }
        }
    )*};
}
pub(crate) use setters;

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use stored_as_text;

/// Refuses the request unless a condition holds. The rest is the message, as for `format!`.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::unsupported(format!($($message)*)));
        }
    };
}
pub(crate) use require;

/// Refuses a setting outside `range`.
pub(crate) fn check_range(
    what: &str,
    values: impl IntoIterator<Item = u32>,
    range: RangeInclusive<u32>,
) -> Result<(), Error> {
    for value in values {
        require!(
            range.contains(&value),
            "{what} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        );
    }
    Ok(())
}

/// Checks the settings that every spec has. A name goes into assembly and metadata as it is, so it
/// must be an identifier.
pub(crate) fn check_name_and_waves(name: Option<&str>, waves: Option<u32>) -> Result<(), Error> {
    const LONGEST: usize = 200;
    if let Some(name) = name {
        require!(name.len() <= LONGEST, "a kernel name has at most {LONGEST} characters");
        require!(
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_'),
            "the kernel name {name:?} must be letters, digits and `_`, and not start with a digit"
        );
    }
    check_range("the number of waves", waves, 1..=8)
}
