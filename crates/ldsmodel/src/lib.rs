//! Bank conflicts, queue timing and layout search for the LDS of AMD GPUs.
//!
//! ```
//! use ldsmodel::{Lds, Op, Pattern, Tile};
//!
//! // A matrix fragment: each lane reads 16 bytes of a tile whose rows are 128 bytes long.
//! let lds: Lds = "gfx950".parse()?;
//! let read: Op = "ds_read_b128".parse()?;
//! let lanes: Vec<(u32, u32)> = (0..64).map(|l| (l % 16, 16 * (l / 16))).collect();
//! let addresses: Vec<u32> = lanes.iter().map(|(row, byte)| 128 * row + byte).collect();
//!
//! let cost = lds.cost(read, &addresses)?;
//! assert_eq!((cost.phase_cycles, cost.conflict_cycles), (16, 12));
//!
//! // A swizzle removes the conflicts, and takes no more room.
//! let found = lds.search(&Tile::new(256, 128), &[Pattern::new(read, &lanes)])?;
//! assert_eq!((found.conflict_cycles, found.bytes), (0, 256 * 128));
//! println!("{}", found.layout);
//! # Ok::<(), ldsmodel::Error>(())
//! ```
//!
//! - [`Lds::cost`] prices one wave's access, and [`Lds::explain`] shows which lanes collide.
//! - [`Unit`] and [`Queue`] turn costs into stalls and completion times.
//! - [`Lds::search`] chooses a padding or an XOR swizzle for a tile.

mod bank;
mod error;
mod explain;
mod expression;
mod layout;
mod op;
mod queue;
mod rules;
mod search;
mod svg;
mod target;

pub use bank::Cost;
pub use error::Error;
pub use explain::{BankUse, Explanation, Phase};
pub use expression::lane_addresses;
pub use gpu_arch;
pub use layout::Layout;
pub use op::{Direction, Op};
pub use queue::{Delay, Queue, Service, Unit};
pub use rules::{Evidence, Rule};
pub use search::{Choice, Pattern, Tile};
pub use target::Lds;
