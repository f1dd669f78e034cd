//! What a loader and a host need to know about a kernel.

use gpu_arch::Target;
use serde::{Deserialize, Serialize};

use crate::{
    ArgType, ArgValues, DescriptorField, KernelDescriptor, LaunchError, LaunchRule, PackedLaunch,
};

/// How the runtime treats an argument: the metadata's `.value_kind`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum ArgumentKind {
    /// A scalar or struct, copied as it is.
    ByValue,
    /// A pointer to global memory.
    GlobalBuffer,
    /// Filled in by the runtime. Holds the whole name, such as `hidden_block_count_x`.
    Hidden(String),
    /// Any other kind, such as `dynamic_shared_pointer`.
    Other(String),
}

impl From<String> for ArgumentKind {
    fn from(name: String) -> Self {
        match name.as_str() {
            "by_value" => Self::ByValue,
            "global_buffer" => Self::GlobalBuffer,
            hidden if hidden.starts_with("hidden_") => Self::Hidden(name),
            _ => Self::Other(name),
        }
    }
}

impl From<ArgumentKind> for String {
    fn from(kind: ArgumentKind) -> Self {
        match kind {
            ArgumentKind::ByValue => "by_value".to_owned(),
            ArgumentKind::GlobalBuffer => "global_buffer".to_owned(),
            ArgumentKind::Hidden(name) | ArgumentKind::Other(name) => name,
        }
    }
}

/// One slot of the kernel-argument segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    /// Its name; empty if the compiler gave none.
    pub name: String,
    /// Its first byte in the segment.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// How the runtime treats it.
    pub kind: ArgumentKind,
}

impl Argument {
    /// An argument at a given place.
    pub fn new(name: impl Into<String>, offset: u32, size: u32, kind: ArgumentKind) -> Self {
        Self { name: name.into(), offset, size, kind }
    }

    /// Whether the runtime fills it in.
    pub fn is_hidden(&self) -> bool {
        matches!(self.kind, ArgumentKind::Hidden(_))
    }
}

/// A kernel's descriptor, metadata and launch rule.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelDescription {
    /// Its symbol.
    pub name: String,
    /// The settings with which hardware starts it.
    pub descriptor: KernelDescriptor,
    /// Its arguments, in order.
    pub arguments: Vec<Argument>,
    /// The alignment of the kernel-argument segment.
    pub kernarg_align: u32,
    /// The segment's size in metadata that was read; older descriptors leave it out.
    pub(crate) listed_kernarg_bytes: u32,
    pub(crate) listed: crate::metadata::Listed,
    /// The threads that a workgroup must have along x, y and z, if fixed.
    pub workgroup_size: Option<[u32; 3]>,
    /// The most threads that a workgroup may have.
    pub max_workgroup_threads: u32,
    /// How to launch it. Assembly and code objects do not carry this.
    pub launch: Option<LaunchRule>,
}

impl KernelDescription {
    /// A kernel without arguments, with the assembler's default descriptor.
    pub fn new(name: impl Into<String>, target: Target) -> Self {
        Self {
            name: name.into(),
            descriptor: KernelDescriptor::new(target),
            arguments: Vec::new(),
            kernarg_align: 8,
            listed_kernarg_bytes: 0,
            listed: Default::default(),
            workgroup_size: None,
            max_workgroup_threads: 1024,
            launch: None,
        }
    }

    /// Fixes the workgroup's size.
    pub fn set_workgroup_size(&mut self, size: [u32; 3]) {
        self.workgroup_size = Some(size);
        self.max_workgroup_threads = size.into_iter().fold(1, u32::saturating_mul);
    }

    /// Waves in the largest workgroup allowed.
    pub fn waves(&self) -> u32 {
        self.max_workgroup_threads.div_ceil(self.descriptor.wave_size())
    }

    /// The size of the kernel-argument segment: enough for descriptor, metadata and arguments.
    pub fn kernarg_bytes(&self) -> u32 {
        let ends =
            self.arguments.iter().map(|argument| argument.offset.saturating_add(argument.size));
        ends.fold(self.descriptor.kernarg_bytes().max(self.listed_kernarg_bytes), u32::max)
    }

    /// Appends an argument at its natural alignment, grows the segment and returns the offset.
    /// At launch it gets the parameter or derived value of the same name.
    pub fn add_argument(&mut self, name: impl Into<String>, ty: ArgType) -> u32 {
        let end = self.arguments.last().map_or(0, |last| last.offset + last.size);
        let offset = end.next_multiple_of(ty.bytes());
        let kind = match ty {
            ArgType::Pointer => ArgumentKind::GlobalBuffer,
            _ => ArgumentKind::ByValue,
        };
        self.arguments.push(Argument::new(name, offset, ty.bytes(), kind));
        self.descriptor.set(DescriptorField::KernargSize, offset + ty.bytes());
        offset
    }

    /// The launch rule, which is created if there is none.
    pub fn launch_mut(&mut self) -> &mut LaunchRule {
        self.launch.get_or_insert_default()
    }

    /// Checks `values` against the launch rule, and works out argument bytes, grid and workspaces.
    pub fn pack(&self, values: &ArgValues) -> Result<PackedLaunch, LaunchError> {
        let rule = self.launch.as_ref().ok_or_else(|| LaunchError::NoRule(self.name.clone()))?;
        let bound = rule.bind(values, |parameter| {
            rule.workspaces.iter().any(|workspace| workspace.parameter == parameter.name)
        })?;
        let workspaces = rule.sizes(&bound)?;
        if let Some(absent) =
            workspaces.iter().find(|size| size.bytes > 0 && bound.get(&size.parameter) == Some(0))
        {
            return Err(LaunchError::Missing(absent.parameter.clone()));
        }
        let mut kernarg = vec![0; self.kernarg_bytes() as usize];
        for Argument { name, offset, size, .. } in self.arguments.iter().filter(|a| !a.is_hidden())
        {
            let value = bound.get(name).ok_or_else(|| LaunchError::Missing(name.clone()))?;
            let (offset, size, bytes) = (*offset as usize, *size as usize, value.to_le_bytes());
            match (kernarg.get_mut(offset..offset + size), bytes.get(..size)) {
                (Some(slot), Some(bytes)) => slot.copy_from_slice(bytes),
                _ => return Err(LaunchError::Layout(name.clone())),
            }
        }
        let workgroup = self.workgroup_size.unwrap_or([self.max_workgroup_threads, 1, 1]);
        Ok(PackedLaunch {
            kernarg,
            grid: rule.workgroups(&bound, workgroup)?,
            workgroup,
            workspaces,
        })
    }
}
