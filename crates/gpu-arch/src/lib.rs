//! AMD GPU hardware facts as tables.
//!
//! ```
//! use gpu_arch::{Processor, Target};
//!
//! let target: Target = "MI300X".parse()?;
//! assert_eq!(target.processor(), Processor::Gfx942);
//! assert_eq!(target.limits().lds_bytes, 64 * 1024);
//! # Ok::<(), gpu_arch::TargetError>(())
//! ```

mod abi;
mod alias;
mod buffer_descriptor;
#[cfg(feature = "opcodes")]
mod cache_policy;
mod codec;
#[cfg(feature = "opcodes")]
mod counters;
mod data_path;
mod data_type;
#[cfg(feature = "opcodes")]
mod fences;
#[cfg(feature = "opcodes")]
mod hazards;
#[rustfmt::skip]
mod immediates;
mod lane_layout;
mod limits;
mod matrix;
mod number_format;
#[cfg(feature = "opcodes")]
mod opcodes;
mod operand_rules;
mod probe;
mod processor;
mod products;
mod target;
mod timing;
#[cfg(feature = "opcodes")]
mod waits;

pub use abi::{Abi, CodePadding, S_CODE_END, S_NOP};
pub use alias::{NamedTarget, TargetAlias};
pub use buffer_descriptor::{BufferBounds, BufferDescriptorFormat, BufferField};
#[cfg(feature = "opcodes")]
pub use cache_policy::{CachePolicies, CachePolicy, ModifierValues};
pub use codec::Codec;
#[cfg(feature = "opcodes")]
pub use counters::{Count, Counter, Event};
pub use data_path::{DirectToLds, TransposingRead};
pub use data_type::{DataType, UnknownDataType};
#[cfg(feature = "opcodes")]
pub use fences::{CacheControl, Fences};
#[cfg(feature = "opcodes")]
pub use hazards::{
    Access, Bank, Evidence, Filler, Grade, Hazard, HazardTraits, Kind, Kinds, Party, Relation,
    Rule, RuleName, UnknownRule,
};
pub use immediates::{FieldList, NamedField};
pub use lane_layout::{Axis, Digit, LaneLayout};
pub use limits::{Limits, Occupancy, RegisterFile};
pub use matrix::{MatrixInstruction, MatrixOperand};
#[cfg(feature = "opcodes")]
pub use matrix::{MatrixKind, MatrixUnit, Subnormals};
pub use number_format::NumberFormat;
#[cfg(feature = "opcodes")]
pub use opcodes::{
    Bits, DualHalf, Encoding, Form, ImplicitRegisters, Layout, Modifier, ModifierField, Opcode,
    OpcodeClass, OpcodeFlags, OperandField, OperandInfo, OperandKinds, OperandName, Role,
    ValueType,
};
pub use operand_rules::OperandRules;
#[doc(hidden)]
pub use probe::probe_sequence;
pub use processor::{Family, Generation, Processor};
pub use products::Product;
pub use target::{Target, TargetError};
pub use timing::{Allowances, LaunchTimings, Timings};
#[cfg(feature = "opcodes")]
pub use waits::{WaitField, WaitInstruction};
