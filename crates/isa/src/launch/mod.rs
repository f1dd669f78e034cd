//! How to launch a kernel, as data: from named values to argument bytes, grid and workspace.

mod expr;
mod value;

use std::ops::RangeInclusive;

pub use expr::{LaunchExpr, LaunchOp};
use serde::{Deserialize, Serialize};
pub use value::{ArgType, ArgValue, ArgValues};

/// A value that the caller supplies. It need not be a kernel argument itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: ArgType,
    /// The integers allowed, if fewer than the type holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<RangeInclusive<i64>>,
    /// Its value when none is given, over earlier parameters. For a float, its bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<LaunchExpr>,
}

impl Parameter {
    /// A required parameter.
    pub fn new(name: impl Into<String>, ty: ArgType) -> Self {
        Self { name: name.into(), ty, range: None, default: None }
    }

    /// Allows only these integers.
    #[must_use]
    pub fn with_range(self, range: RangeInclusive<i64>) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Makes an integer or pointer optional. The default may use earlier parameters.
    #[must_use]
    pub fn with_default(self, default: impl Into<LaunchExpr>) -> Self {
        Self { default: Some(default.into()), ..self }
    }

    /// Makes a number optional, converting the default to the parameter's type.
    #[must_use]
    pub fn with_float_default(self, default: f64) -> Self {
        match self.ty {
            ArgType::F32 => self.with_default((default as f32).to_bits()),
            ArgType::F64 => {
                let bits = default.to_bits();
                self.with_default(LaunchExpr::from((bits >> 32) as u32) << 32 | bits as u32)
            }
            _ => self.with_default(default as i64),
        }
    }
}

/// A value computed at launch, which later expressions and kernel arguments may name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Derived {
    /// Its name.
    pub name: String,
    /// The type it must fit.
    #[serde(rename = "type")]
    pub ty: ArgType,
    /// Its value, over parameters and earlier derived values.
    pub value: LaunchExpr,
}

/// Something that must hold for the kernel to be right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Precondition {
    /// Not zero when it holds.
    pub condition: LaunchExpr,
    /// What to tell the caller when it does not.
    pub message: String,
}

/// What a kernel assumes about the contents of a workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScratchPolicy {
    /// Nothing.
    None,
    /// It is zero on entry, and the kernel leaves it zero.
    ZeroedBeforeAndAfter,
}

/// Device memory that the caller lends to a launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Workspace {
    /// The pointer parameter that receives it. It may be left out when the size is zero.
    pub parameter: String,
    /// Its size.
    pub bytes: LaunchExpr,
    /// What the kernel assumes about its contents.
    pub policy: ScratchPolicy,
}

/// A workspace's size for one set of values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkspaceSize {
    /// The pointer parameter that receives it.
    pub parameter: String,
    /// Its size.
    pub bytes: u64,
    /// What the kernel assumes about its contents.
    pub policy: ScratchPolicy,
}

/// Everything a host computes before a launch. Kernel arguments take their values from the
/// parameters and derived values of the same name; see [`crate::KernelDescription::pack`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaunchRule {
    /// What the caller supplies.
    pub parameters: Vec<Parameter>,
    /// What is computed from that, in order.
    #[serde(default)]
    pub derived: Vec<Derived>,
    /// What must hold. Each is checked as soon as the values that it names are known.
    #[serde(default)]
    pub preconditions: Vec<Precondition>,
    /// Workgroups along x, y and z.
    pub grid: [LaunchExpr; 3],
    /// Memory that the caller lends: at most one for each policy.
    #[serde(default)]
    pub workspaces: Vec<Workspace>,
}

/// One launch, ready for a device or the simulator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackedLaunch {
    /// The kernel-argument segment.
    pub kernarg: Vec<u8>,
    /// Workgroups along x, y and z. If one is zero there is nothing to launch.
    pub grid: [u32; 3],
    /// Threads in a workgroup along x, y and z.
    pub workgroup: [u32; 3],
    /// The workspaces that it uses.
    pub workspaces: Vec<WorkspaceSize>,
}

impl Default for LaunchRule {
    /// One workgroup, and no parameters.
    fn default() -> Self {
        Self {
            parameters: Vec::new(),
            derived: Vec::new(),
            preconditions: Vec::new(),
            grid: [1, 1, 1].map(LaunchExpr::Const),
            workspaces: Vec::new(),
        }
    }
}

impl LaunchRule {
    /// Adds a derived value.
    pub fn derive(&mut self, name: impl Into<String>, ty: ArgType, value: LaunchExpr) {
        self.derived.push(Derived { name: name.into(), ty, value });
    }

    /// Adds a precondition.
    pub fn require(&mut self, condition: LaunchExpr, message: impl Into<String>) {
        self.preconditions.push(Precondition { condition, message: message.into() });
    }

    /// Adds a workspace, and its pointer parameter if that is new.
    pub fn add_workspace(&mut self, parameter: &str, bytes: LaunchExpr, policy: ScratchPolicy) {
        if self.parameters.iter().all(|known| known.name != parameter) {
            self.parameters.push(Parameter::new(parameter, ArgType::Pointer));
        }
        self.workspaces.push(Workspace { parameter: parameter.to_owned(), bytes, policy });
    }

    /// The size of each workspace. Pointers may be left out of `values`.
    pub fn workspace_sizes(&self, values: &ArgValues) -> Result<Vec<WorkspaceSize>, LaunchError> {
        self.sizes(&self.bind(values, |parameter| parameter.ty == ArgType::Pointer)?)
    }

    /// Workgroups along x, y and z. Pointers may be left out of `values`.
    pub fn grid_size(&self, values: &ArgValues) -> Result<[u32; 3], LaunchError> {
        self.workgroups(&self.bind(values, |parameter| parameter.ty == ArgType::Pointer)?, [1; 3])
    }

    /// Checks `values` and computes the rest. Absent parameters that are `optional` become zero.
    pub(crate) fn bind(
        &self,
        values: &ArgValues,
        optional: impl Fn(&Parameter) -> bool,
    ) -> Result<Bindings<'_>, LaunchError> {
        let names = || self.parameters.iter().map(|parameter| parameter.name.as_str());
        if let Some((name, _)) = values.iter().find(|&(name, _)| names().all(|n| n != name)) {
            let known = names().collect::<Vec<_>>().join(", ");
            return Err(LaunchError::Unknown { name: name.to_owned(), known });
        }
        let mut bound = Bindings(Vec::with_capacity(self.parameters.len() + self.derived.len()));
        for parameter @ Parameter { name, ty, range, default } in &self.parameters {
            let value = match (values.get(name), default) {
                (Some(value), _) => value.as_type(name, *ty)?,
                (None, Some(default)) => bound.evaluate(default)?,
                (None, None) if optional(parameter) => 0,
                (None, None) => return Err(LaunchError::Missing(name.clone())),
            };
            if let Some(range) = range {
                within(name, value, (*range.start()).into()..=(*range.end()).into())?;
            }
            bound.0.push((name, within(name, value, ty.range())?));
        }
        // A broken precondition explains a failed derivation better than the arithmetic does.
        let derivation = self.derived.iter().try_for_each(|Derived { name, ty, value }| {
            let value = within(name, bound.evaluate(value)?, ty.range())?;
            bound.0.push((name, value));
            Ok(())
        });
        // A condition on a pointer that need not be there yet cannot be judged.
        let is_awaited = |name: &str| {
            bound.get(name) == Some(0)
                && self
                    .parameters
                    .iter()
                    .any(|parameter| parameter.name == name && optional(parameter))
        };
        for Precondition { condition, message } in &self.preconditions {
            match condition.evaluate(&|name| bound.get(name).filter(|_| !is_awaited(name))) {
                Err(LaunchError::Missing(name)) if is_awaited(&name) => {}
                Ok(0) => return Err(LaunchError::Precondition(message.clone())),
                Err(error) if derivation.is_ok() => return Err(error),
                _ => {}
            }
        }
        derivation.map(|()| bound)
    }

    pub(crate) fn sizes(&self, bound: &Bindings) -> Result<Vec<WorkspaceSize>, LaunchError> {
        let size = |Workspace { parameter, bytes, policy }: &Workspace| {
            let bytes = within("workspace size", bound.evaluate(bytes)?, ArgType::U64.range())?;
            Ok(WorkspaceSize { parameter: parameter.clone(), bytes: bytes as u64, policy: *policy })
        };
        self.workspaces.iter().map(size).collect()
    }

    /// The dispatch packet counts threads, in 32 bits for each axis.
    pub(crate) fn workgroups(
        &self,
        bound: &Bindings,
        workgroup: [u32; 3],
    ) -> Result<[u32; 3], LaunchError> {
        let mut grid = [0; 3];
        for (axis, name) in ["grid x", "grid y", "grid z"].into_iter().enumerate() {
            let limit = u32::MAX / workgroup[axis].max(1);
            grid[axis] = within(name, bound.evaluate(&self.grid[axis])?, 0..=limit.into())? as u32;
        }
        Ok(grid)
    }
}

/// The values of parameters and derived values.
pub(crate) struct Bindings<'a>(Vec<(&'a str, i128)>);

impl Bindings<'_> {
    pub(crate) fn get(&self, name: &str) -> Option<i128> {
        self.0.iter().find(|&&(known, _)| known == name).map(|&(_, value)| value)
    }

    fn evaluate(&self, expr: &LaunchExpr) -> Result<i128, LaunchError> {
        expr.evaluate(&|name| self.get(name))
    }
}

fn within(name: &str, value: i128, range: RangeInclusive<i128>) -> Result<i128, LaunchError> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (min, max) = range.into_inner();
    Err(LaunchError::OutOfRange { name: name.to_owned(), value, min, max })
}

/// Why a launch was refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The kernel was read from assembly or a code object, which hold no launch rule.
    #[error("kernel `{0}` has no launch rule; give its grid and argument bytes directly")]
    NoRule(String),
    /// A required value was not given.
    #[error("the kernel needs a value for `{0}`")]
    Missing(String),
    /// A value was given that the kernel does not take.
    #[error("the kernel has no parameter `{name}`; it takes {known}")]
    Unknown {
        /// The name given.
        name: String,
        /// The kernel's parameters.
        known: String,
    },
    /// A value is of the wrong kind.
    #[error("`{name}` has type {expected}, which cannot hold {given}")]
    WrongType {
        /// The parameter.
        name: String,
        /// Its type.
        expected: ArgType,
        /// The value given.
        given: ArgValue,
    },
    /// A given or computed value does not fit.
    #[error("`{name}` is {value}, but must be from {min} to {max}")]
    OutOfRange {
        /// The parameter, derived value or grid axis.
        name: String,
        /// Its value.
        value: i128,
        /// The least allowed.
        min: i128,
        /// The most allowed.
        max: i128,
    },
    /// A precondition does not hold.
    #[error("{0}")]
    Precondition(String),
    /// An expression has no value.
    #[error("`{0}` overflows or divides by zero for these values")]
    Arithmetic(String),
    /// An argument lies outside the kernel-argument segment, or is wider than any value.
    #[error("argument `{0}` does not fit the kernel's argument segment")]
    Layout(String),
}
