//! What can be generated for each GPU.

use gpu_arch::{DataType, Processor};
use serde::Serialize;

use crate::{AttentionSpec, GemmSpec, Scales, SoftmaxSpec};

/// What the generator accepts for one processor, found by asking it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// Types of a GEMM's A and B.
    pub gemm_types: Vec<DataType>,
    /// Pairs of different types for A and B, each in one order.
    pub mixed_types: Vec<[DataType; 2]>,
    /// Types that take MX block scales.
    pub mx_types: Vec<DataType>,
    /// A GEMM can load straight into LDS.
    pub direct_to_lds: bool,
    /// The processor has transposing LDS reads.
    pub transposing_reads: bool,
    /// Types of attention.
    pub attention_types: Vec<DataType>,
    /// Types of softmax and RMS norm.
    pub norm_types: Vec<DataType>,
}

impl Capabilities {
    /// The capabilities of `processor`.
    pub fn of(processor: Processor) -> Self {
        let types = |accepts: &dyn Fn(DataType) -> bool| {
            DataType::all().filter(|&data_type| accepts(data_type)).collect::<Vec<_>>()
        };
        // The smallest kernel is the quickest to plan.
        let gemm = |data_type| {
            GemmSpec::new(processor, data_type)
                .with_tile([32, 32, 128])
                .with_waves(1)
                .with_stages(1)
        };
        let gemm_types = types(&|input| gemm(input).is_supported());
        let pairs = gemm_types.iter().flat_map(|&a| gemm_types.iter().map(move |&b| [a, b]));
        Self {
            mixed_types: pairs
                .filter(|&[a, b]| a < b && gemm(a).with_type_b(b).is_supported())
                .collect(),
            mx_types: types(&|input| gemm(input).with_scales(Scales::Mx).is_supported()),
            direct_to_lds: GemmSpec::new(processor, DataType::F16)
                .with_direct_to_lds(true)
                .is_supported(),
            transposing_reads: !processor.transposing_reads().is_empty(),
            attention_types: types(&|input| {
                gemm_types.contains(&input)
                    && AttentionSpec::new(processor, input, 64).validate().is_ok()
            }),
            norm_types: types(&|input| SoftmaxSpec::new(processor, input, 64).validate().is_ok()),
            gemm_types,
        }
    }

    /// Each capability as a label and a few words.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let names = |types: &[DataType]| match types {
            [] => "no".to_owned(),
            _ => types.iter().map(|data_type| data_type.name()).collect::<Vec<_>>().join(" "),
        };
        let yes_or_no = |able| if able { "yes" } else { "no" }.to_owned();
        let mixable =
            DataType::all().filter(|data_type| self.mixed_types.as_flattened().contains(data_type));
        vec![
            ("GEMM", names(&self.gemm_types)),
            ("mixed A and B", names(&mixable.collect::<Vec<_>>())),
            ("MX scales", names(&self.mx_types)),
            ("direct to LDS", yes_or_no(self.direct_to_lds)),
            ("transposing reads", yes_or_no(self.transposing_reads)),
            ("attention", names(&self.attention_types)),
            ("softmax, rmsnorm", names(&self.norm_types)),
        ]
    }
}
