//! Which row kernel to generate.

use codegen::Options;
use gpu_arch::{DataType, Target};
use serde::{Deserialize, Serialize};

use super::tiling::Tiling;
use crate::{
    Error, RowsProblem,
    fields::{check_name_and_waves, check_range, require, setters},
};

macro_rules! row_spec {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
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
            /// The elements of the inputs: `f32`, `f16` or `bf16`. Arithmetic is in `f32`.
            #[serde(rename = "type")]
            pub data_type: DataType,
            /// The longest row that is kept in registers, and so read once.
            pub cols: u32,
            /// Waves in a workgroup.
            pub waves: Option<u32>,
            /// The rows that a workgroup works on at once.
            pub tile_rows: Option<u32>,
            $($(#[$about])* #[serde(default)] pub $field: $type,)*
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
                let (waves, tile_rows, name) = (None, None, None);
                Self { target, data_type, cols, waves, tile_rows, $($field: Default::default(),)* name, options }
            }

            setters! {
                with_waves(waves: u32) = Some(waves);
                with_tile_rows(tile_rows: u32) = Some(tile_rows);
                with_name(name: &str) = Some(name.to_owned());
                with_options(options: Options) = options;
            }

            /// This spec with each choice of `waves` and `tile_rows` that the tuner should time.
            pub fn tilings(&self) -> Vec<Self> {
                let with = |Tiling { waves, tile_rows, .. }| Self { waves, tile_rows, ..self.clone() };
                let valid = self.validate().is_ok().then(|| self.tiling().alternatives());
                valid.map_or_else(|| vec![self.clone()], |all| all.into_iter().map(with).collect())
            }

            pub(super) fn tiling(&self) -> Tiling {
                let Self { target, cols, waves, tile_rows, .. } = *self;
                let vector = 128 / self.data_type.bits().min(self.output_type().bits()).max(16);
                Tiling { target, vector, cols, waves, tile_rows }
            }

            /// Refuses settings that are out of range, whatever the target.
            fn validate_shared(&self) -> Result<(), Error> {
                check_rows(self.data_type, self.cols)?;
                check_name_and_waves(self.name.as_deref(), self.waves)?;
                self.tiling().validate()
            }
        }
    };
}

row_spec! {
    /// `y = exp(x) / sum(exp(x))` along each row.
    SoftmaxSpec {}
}

row_spec! {
    /// `y = x * weight / sqrt(mean(x²) + epsilon)` along each row.
    RmsNormSpec {
        /// Normalise `x + residual`, and store that sum in `residual_out`.
        residual: bool,
        /// The elements of `y`, if they are not the inputs'. A type of 8 bits comes with a scale for
        /// each row, in `y_scale`.
        type_y: Option<DataType>,
    }
}

impl SoftmaxSpec {
    /// Up to this `cols`, a kernel cannot spread rows over workgroups, and has no `phase` argument.
    pub const LONGEST_UNSPREAD: u32 = 32768;

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.validate_shared()
    }

    fn output_type(&self) -> DataType {
        self.data_type
    }

    pub(super) fn has_phases(&self) -> bool {
        self.cols > Self::LONGEST_UNSPREAD
    }

    /// Whether `problem` takes two launches, with `phase` 1 and then 2 and the same workspace.
    /// Unless the problem says otherwise, it does when one launch would leave most of the GPU idle.
    pub fn spreads(&self, problem: &RowsProblem) -> bool {
        let is_faster =
            problem.cols > Self::LONGEST_UNSPREAD && problem.rows < self.target.product().units / 2;
        problem.spread.unwrap_or(self.has_phases() && is_faster)
    }
}

impl RmsNormSpec {
    /// A row's largest magnitude counts as at least this, so that its scale is never zero.
    pub const LEAST_PEAK: f64 = 1e-10;

    setters! {
        with_residual(residual: bool) = residual;
        with_type_y(type_y: DataType) = Some(type_y);
    }

    /// The elements of `y`.
    pub fn output_type(&self) -> DataType {
        self.type_y.unwrap_or(self.data_type)
    }

    /// The number to which each row's largest element is scaled, or `None` if `y` has no scales.
    pub fn largest_output(&self) -> Option<f64> {
        match self.output_type() {
            DataType::I8 => Some(i8::MAX.into()),
            narrow if narrow.bits() == 8 => Some(narrow.format(self.target.processor()).max()),
            _ => None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        use DataType::{Bf8, Bf16, F16, F32, Fp8, I8};
        let output = self.output_type();
        require!(
            matches!(output, F32 | F16 | Bf16 | Fp8 | Bf8 | I8),
            "rmsnorm gives f32, f16, bf16, fp8, bf8 or i8, not {output}"
        );
        let processor = self.target.processor();
        require!(
            !matches!(output, Fp8 | Bf8)
                || processor.matrix_instructions().any(|each| each.accepts(output, output)),
            "{processor} has no {output}; use i8 for an output of 8 bits"
        );
        self.validate_shared()
    }
}

fn check_rows(data_type: DataType, cols: u32) -> Result<(), Error> {
    use DataType::{Bf16, F16, F32};
    require!(
        matches!(data_type, F32 | F16 | Bf16),
        "softmax and rmsnorm take f32, f16 or bf16, not {data_type}"
    );
    check_range("the row length", [cols], 1..=i32::MAX as u32)
}
