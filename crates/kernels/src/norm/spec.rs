//! Which row kernel to generate.

use codegen::Options;
use gpu_arch::{DataType, Target};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    fields::{check_name_and_waves, check_range, require, setters},
};

macro_rules! row_spec {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// `x` and `y` are row-major; `rows`, `cols`, `ldx` and `ldy` are launch arguments.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            /// The GPU.
            #[serde(rename = "arch")]
            pub target: Target,
            /// The elements of every tensor: `f32`, `f16` or `bf16`. Arithmetic is in `f32`.
            #[serde(rename = "type")]
            pub data_type: DataType,
            /// The longest row that is kept in registers, and so read once.
            pub cols: u32,
            /// Waves in a workgroup.
            pub waves: Option<u32>,
            /// The kernel's symbol.
            pub name: Option<String>,
            /// Scheduler, seed and other settings of the code generator.
            #[serde(default)]
            pub options: Options,
        }

        impl $name {
            /// A kernel that is fastest on rows of up to `cols` elements.
            pub fn new(target: impl Into<Target>, data_type: DataType, cols: u32) -> Self {
                let (target, options) = (target.into(), Options::default());
                Self { target, data_type, cols, waves: None, name: None, options }
            }

            setters! {
                with_waves(waves: u32) = Some(waves);
                with_name(name: &str) = Some(name.to_owned());
                with_options(options: Options) = options;
            }

            /// Refuses settings that are out of range, whatever the target.
            pub(crate) fn validate(&self) -> Result<(), Error> {
                check_rows(self.data_type, self.cols)?;
                check_name_and_waves(self.name.as_deref(), self.waves)
            }
        }
    };
}

row_spec! {
    /// `y = exp(x) / sum(exp(x))` along each row.
    SoftmaxSpec
}

row_spec! {
    /// `y = x * weight / sqrt(mean(x²) + epsilon)` along each row.
    RmsNormSpec
}

fn check_rows(data_type: DataType, cols: u32) -> Result<(), Error> {
    use DataType::{Bf16, F16, F32};
    require!(
        matches!(data_type, F32 | F16 | Bf16),
        "softmax and rmsnorm take f32, f16 or bf16, not {data_type}"
    );
    check_range("the row length", [cols], 1..=i32::MAX as u32)
}
