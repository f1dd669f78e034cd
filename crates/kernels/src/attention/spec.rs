//! Which attention kernel to generate.

use codegen::Options;
use gpu_arch::{DataType, Target};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Extents,
    fields::{check_name_and_waves, check_range, require, setters},
};

/// An attention kernel over dense, row-major `[batch, heads, seq, head_dim]` tensors `q`, `k`, `v`
/// and `o`. Batch, head counts, sequence lengths and the scale are launch arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AttentionSpec {
    /// The GPU.
    #[serde(rename = "arch")]
    pub target: Target,
    /// The elements of all four tensors: `f16` or `bf16`.
    #[serde(rename = "type")]
    pub data_type: DataType,
    /// Elements in one head's vector.
    pub head_dim: u32,
    /// Query `i` sees keys up to `i + seq_k - seq_q`. A query that sees none gives zeros.
    #[serde(default)]
    pub causal: bool,
    /// Queries in a workgroup, and keys in one trip of its loop.
    pub tile: Option<Extents<2>>,
    /// Waves in a workgroup.
    pub waves: Option<u32>,
    /// The kernel's symbol.
    pub name: Option<String>,
    /// Scheduler, seed and other settings of the code generator.
    #[serde(default)]
    pub options: Options,
}

impl AttentionSpec {
    /// Attention in which every query sees every key.
    pub fn new(target: impl Into<Target>, data_type: DataType, head_dim: u32) -> Self {
        Self {
            target: target.into(),
            data_type,
            head_dim,
            causal: false,
            tile: None,
            waves: None,
            name: None,
            options: Options::default(),
        }
    }

    setters! {
        with_causal(causal: bool) = causal;
        with_tile(tile: [u32; 2]) = Some(tile.into());
        with_waves(waves: u32) = Some(waves);
        with_name(name: &str) = Some(name.to_owned());
        with_options(options: Options) = options;
    }

    /// Refuses settings that are out of range, whatever the target.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Self { data_type, head_dim, .. } = *self;
        require!(
            matches!(data_type, DataType::F16 | DataType::Bf16),
            "attention takes f16 or bf16, not {data_type}"
        );
        require!(matches!(head_dim, 64 | 128), "the head size must be 64 or 128, not {head_dim}");
        check_range("each side of the tile", self.tile.iter().flat_map(|tile| tile.0), 1..=1024)?;
        check_name_and_waves(self.name.as_deref(), self.waves)
    }
}
