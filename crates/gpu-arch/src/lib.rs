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

mod limits;
#[cfg(feature = "opcodes")]
mod opcodes;
mod products;
mod target;

pub use limits::{Limits, Occupancy, RegisterFile};
#[cfg(feature = "opcodes")]
pub use opcodes::{
    Encoding, Form, ImplicitRegisters, Modifier, Opcode, OpcodeClass, OpcodeFlags, OperandInfo,
    OperandKinds, OperandName, Role, ValueType,
};
pub use products::Product;
pub use target::{Generation, Processor, Target, TargetError};
