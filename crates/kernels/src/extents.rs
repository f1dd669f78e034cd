//! Tile, grid and problem shapes, as people write them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Sizes along `N` axes, written as `128x128x32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Extents<const N: usize>(pub [u32; N]);

impl<const N: usize> From<[u32; N]> for Extents<N> {
    fn from(sizes: [u32; N]) -> Self {
        Self(sizes)
    }
}

impl<const N: usize> fmt::Display for Extents<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|size| size.to_string()).join("x"))
    }
}

impl<const N: usize> FromStr for Extents<N> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let sizes = text.split(['x', 'X', '×', '*']).map(|size| size.trim().parse().ok());
        let sizes = sizes.collect::<Option<Vec<u32>>>().and_then(|sizes| sizes.try_into().ok());
        sizes.map(Self).ok_or_else(|| {
            let example = Self([16; N]);
            Error::unsupported(format!(
                "`{text}` is not {N} whole numbers below 2^32, written as in {example}"
            ))
        })
    }
}

impl<const N: usize> TryFrom<String> for Extents<N> {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl<const N: usize> From<Extents<N>> for String {
    fn from(extents: Extents<N>) -> Self {
        extents.to_string()
    }
}
