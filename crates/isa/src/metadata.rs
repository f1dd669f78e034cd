//! The metadata that tells a runtime about each kernel.

use std::collections::BTreeMap;

use gpu_arch::NamedTarget;
use serde::{Deserialize, Serialize};

use crate::{
    Argument, ArgumentKind, DescriptorField, KernelDescription, KernelDescriptor, syntax::TRIPLE,
};

/// The `amdhsa` metadata of code-object version 5, for any serde format: YAML in assembly,
/// MessagePack in a code object. Keys are written in LLVM's order, followed by any that
/// another compiler gave the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    pub(crate) kernels: Vec<KernelMetadata>,
    #[serde(rename = "amdhsa.target")]
    pub(crate) target: String,
    #[serde(rename = "amdhsa.version")]
    version: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KernelMetadata {
    #[serde(rename = ".agpr_count", skip_serializing_if = "Option::is_none")]
    pub(crate) agpr_count: Option<u32>,
    #[serde(rename = ".args", skip_serializing_if = "Option::is_none")]
    pub(crate) args: Option<Vec<ArgumentMetadata>>,
    #[serde(rename = ".group_segment_fixed_size")]
    pub(crate) group_segment_fixed_size: u32,
    #[serde(rename = ".kernarg_segment_align")]
    pub(crate) kernarg_segment_align: u32,
    #[serde(rename = ".kernarg_segment_size")]
    pub(crate) kernarg_segment_size: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub(crate) max_flat_workgroup_size: u32,
    #[serde(rename = ".name")]
    pub(crate) name: String,
    #[serde(rename = ".private_segment_fixed_size")]
    pub(crate) private_segment_fixed_size: u32,
    #[serde(rename = ".reqd_workgroup_size", skip_serializing_if = "Option::is_none")]
    pub(crate) reqd_workgroup_size: Option<[u32; 3]>,
    #[serde(rename = ".sgpr_count")]
    pub(crate) sgpr_count: u32,
    #[serde(rename = ".symbol")]
    pub(crate) symbol: String,
    #[serde(rename = ".vgpr_count")]
    pub(crate) vgpr_count: u32,
    #[serde(rename = ".wavefront_size")]
    pub(crate) wavefront_size: u32,
    #[serde(flatten)]
    others: BTreeMap<String, Other>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ArgumentMetadata {
    #[serde(rename = ".address_space", default, skip_serializing_if = "Option::is_none")]
    pub(crate) address_space: Option<String>,
    #[serde(rename = ".name", default, skip_serializing_if = "String::is_empty")]
    pub(crate) name: String,
    #[serde(rename = ".offset")]
    pub(crate) offset: u32,
    #[serde(rename = ".size")]
    pub(crate) size: u32,
    #[serde(rename = ".value_kind")]
    pub(crate) value_kind: ArgumentKind,
    #[serde(flatten)]
    others: BTreeMap<String, Other>,
}

/// The value of a key that only a runtime reads, such as `.uses_dynamic_stack`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Other {
    Nothing,
    Flag(bool),
    Number(i64),
    Text(String),
    List(Vec<Other>),
    Map(BTreeMap<String, Other>),
}

/// The metadata that a kernel was read with and its descriptor then, so that a code object made
/// from it tells a runtime as much. It takes no part in comparing kernels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listed(Option<Box<(KernelMetadata, KernelDescriptor)>>);

impl PartialEq for Listed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Metadata {
    /// The metadata of these kernels.
    pub fn new(target: NamedTarget, kernels: &[&KernelDescription]) -> Self {
        Self {
            kernels: kernels.iter().map(|kernel| KernelMetadata::new(kernel)).collect(),
            target: format!("{TRIPLE}{target}"),
            version: vec![1, 2],
        }
    }

    /// Fills in the arguments and workgroup size of each of `kernels` that it lists.
    pub fn describe<'a>(&self, kernels: impl IntoIterator<Item = &'a mut KernelDescription>) {
        let by_name: rustc_hash::FxHashMap<_, _> =
            self.kernels.iter().map(|entry| (entry.kernel_name(), entry)).collect();
        for kernel in kernels {
            if let Some(entry) = by_name.get(kernel.name.as_str()) {
                entry.describe(kernel);
            }
        }
    }
}

impl KernelMetadata {
    pub(crate) fn new(kernel: &KernelDescription) -> Self {
        let descriptor = &kernel.descriptor;
        let target = descriptor.target();
        let argument = |argument: &Argument| ArgumentMetadata {
            address_space: (argument.kind == ArgumentKind::GlobalBuffer).then(|| "global".into()),
            name: argument.name.clone(),
            offset: argument.offset,
            size: argument.size,
            value_kind: argument.kind.clone(),
            others: BTreeMap::new(),
        };
        // Allocated SGPRs have VCC, the XNACK mask and flat scratch at their top.
        let reserved_sgprs = if target.processor().abi().allocates_sgprs {
            6
        } else {
            2 * descriptor.get(DescriptorField::ReserveVcc)
        };
        let mut metadata = Self {
            agpr_count: (target.limits().agprs > 0).then(|| descriptor.agprs()),
            args: Some(kernel.arguments.iter().map(argument).collect()),
            group_segment_fixed_size: descriptor.lds_bytes(),
            kernarg_segment_align: kernel.kernarg_align,
            kernarg_segment_size: kernel.kernarg_bytes(),
            max_flat_workgroup_size: kernel.max_workgroup_threads,
            name: kernel.name.clone(),
            private_segment_fixed_size: descriptor.get(DescriptorField::PrivateSegmentFixedSize),
            reqd_workgroup_size: kernel.workgroup_size,
            sgpr_count: descriptor.sgprs().saturating_add(reserved_sgprs),
            symbol: format!("{}.kd", kernel.name),
            vgpr_count: descriptor.get(DescriptorField::NextFreeVgpr),
            wavefront_size: descriptor.wave_size(),
            others: BTreeMap::new(),
        };
        if let Some((listed, descriptor_then)) = kernel.listed.0.as_deref() {
            metadata.restore(listed, descriptor_then == descriptor);
        }
        metadata
    }

    /// Takes from `listed` what a kernel description does not hold.
    fn restore(&mut self, listed: &Self, has_same_registers: bool) {
        self.others.clone_from(&listed.others);
        if has_same_registers && listed.sgpr_count > 0 {
            (self.sgpr_count, self.vgpr_count) = (listed.sgpr_count, listed.vgpr_count);
            self.agpr_count = listed.agpr_count;
        }
        for (argument, listed) in self.args.iter_mut().flatten().zip(listed.args.iter().flatten()) {
            if (argument.offset, &argument.value_kind) == (listed.offset, &listed.value_kind) {
                argument.address_space =
                    listed.address_space.clone().or(argument.address_space.take());
                argument.others.clone_from(&listed.others);
            }
        }
    }

    fn kernel_name(&self) -> &str {
        self.symbol.strip_suffix(".kd").unwrap_or(&self.name)
    }

    fn describe(&self, kernel: &mut KernelDescription) {
        let argument = |argument: &ArgumentMetadata| {
            Argument::new(
                &argument.name,
                argument.offset,
                argument.size,
                argument.value_kind.clone(),
            )
        };
        kernel.arguments = self.args.iter().flatten().map(argument).collect();
        kernel.listed = Listed(Some(Box::new((self.clone(), kernel.descriptor.clone()))));
        kernel.workgroup_size = self.reqd_workgroup_size;
        kernel.listed_kernarg_bytes = self.kernarg_segment_size;
        if self.kernarg_segment_align > 0 {
            kernel.kernarg_align = self.kernarg_segment_align;
        }
        if self.max_flat_workgroup_size > 0 {
            kernel.max_workgroup_threads = self.max_flat_workgroup_size;
        }
    }
}
