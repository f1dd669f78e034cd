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
//!
//! # Lane groups
//!
//! The table says which lanes are served in one phase. There are 32 banks, unless a number follows.
//! Bold entries are measured, plain ones are documented, and italic ones are assumed.
//!
//! - C8, C16 and C32 are consecutive runs of so many lanes.
//! - X8 is lanes {0-3, 20-23}, {4-7, 16-19}, {8-11, 28-31} and {12-15, 24-27}, and the same again
//!   from lane 32.
//! - X16 is lanes {0-3, 12-15, 20-27} and {4-11, 16-19, 28-31}, and the same again from lane 32.
//!
//! | | gfx908, gfx90a | gfx942 | gfx950 | RDNA3 | RDNA4 | gfx1250 |
//! |---|---|---|---|---|---|---|
//! | read b32 | C32 | **C32** | *C32* | **C32** | **C32** | C32, 64 |
//! | read b64 | *C16* | **C16** | **C32, 64** | **C16** | **C16** | C32, 64 |
//! | read b96 | *X8* | *X8* | **X8** | *X8* | C8 | C16, 64 |
//! | read b128 | *X8* | **X8** | **X16, 64** | **X8** | **C8** | C16, 64 |
//! | write b32 | *C32* | C32 | *C32* | *C32* | *C32* | *C32, 64* |
//! | write b64 | *C16* | *C16* | **C16** | *C16* | *C16* | *C32, 64* |
//! | write b96 | *C8* | *C8* | *C8* | *C8* | *C8* | *C16, 64* |
//! | write b128 | *C8* | C8 | *C8* | *C8* | *C8* | *C16, 64* |
//!
//! Accesses of 8 and 16 bits are priced as b32, a `read2` or `write2` as two accesses, and a
//! transposing read as the plain one. A wave64 on RDNA is two wave32s. A misaligned b128 read on
//! gfx950 was measured at 64 cycles. Other misaligned accesses are flagged and priced by the dwords
//! that they touch, so hardware may be slower. An idle phase takes one cycle, and a lane beyond the
//! end of the LDS touches no bank.
//!
//! rocRoller's model differs: its groups are consecutive and half this size, and it has no
//! broadcast. On the fragment read `(1024+pad)*(l&15) + 32*(l>>4)` with pads of 64, 128 and 256, it
//! gives twice the measured cycles.
//!
//! # Queues
//!
//! Each pair of SIMDs reaches the banks through one port, behind a queue of 8 instructions. A port
//! moves 64 bytes a cycle on gfx9, except that gfx950 reads 128. We assume 128 for RDNA and 256 for
//! gfx1250, whose two ports work at once unless they want the same 64 KiB segment.
//!
//! # Sources, and what is unexplained
//!
//! The sources are all on GitHub: nod-ai/amd-shark-ai, HazyResearch/HipKittens,
//! ROCm/gfx950-gluon-tutorials, tingqli/pyhip, carlushuang/gcnasm, the rocprofiler-compute manual,
//! ROCm/hipBLASLt pull 1180 and triton-lang/triton pull 11365.
//!
//! - For `ds_read_b32` on gfx950, amd-shark-ai gives one phase of 64 lanes over 64 banks, but shows
//!   no data. rocRoller, which is tested on the device, has 32 banks, and the model follows it.
//! - HipKittens finds no conflict at misaligned addresses, where the model counts overlapping
//!   dwords.
//! - pyhip gives 120 cycles for one gfx942 `ds_read_b32` at `32*l`, where the model has 64. At
//!   `128*l` it gives 119, and the model 112.
//! - gcnasm's gfx942 latencies with one active lane are 32 to 60 cycles. The model has a full
//!   wave's 52 to 76.
//! - Timings of bursts and of whole kernels are not compared.

mod bank;
mod error;
mod explain;
mod expression;
mod layout;
mod op;
mod phases;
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
