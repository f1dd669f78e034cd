//! Runs AMDGPU kernels on the CPU and finds the faults that hardware would show only now and then:
//! missing waits and wait states, races, uninitialised values and accesses out of bounds.
//!
//! ```
//! use wavesim::{Buffer, FindingKind, Kernel, Launch, Memory};
//!
//! let text = r#"
//!     .amdgcn_target "amdgcn-amd-amdhsa--gfx1201"
//!     count:
//!         s_load_b64 s[2:3], s[0:1], 0
//!         v_lshlrev_b32 v1, 2, v0
//!         global_store_b32 v1, v0, s[2:3]
//!         s_endpgm
//!     .amdhsa_kernel count
//!         .amdhsa_user_sgpr_kernarg_segment_ptr 1
//!         .amdhsa_next_free_vgpr 2
//!         .amdhsa_next_free_sgpr 4
//!     .end_amdhsa_kernel
//! "#;
//! let kernel = Kernel::new(&isa::parse(text)?.programs[0])?;
//! let mut memory = Memory::new();
//! let out = memory.allocate(Buffer::new("out", 128))?;
//! let arguments = out.to_le_bytes();
//! let report = Launch::new(&kernel, [1, 1, 1], &arguments).workgroup([32, 1, 1]).run(&mut memory)?;
//!
//! // The result is right, but only by luck: nothing waits for the pointer to arrive.
//! let mut last = [0; 4];
//! memory.read(out + 124, &mut last)?;
//! assert_eq!(u32::from_le_bytes(last), 31);
//! assert_eq!(report.findings[0].kind, FindingKind::PendingRegister);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Case`] is a launch stored as a folder, and [`timing`] estimates a launch's cycles.
//!
//! # The machine
//!
//! | Subject | Behaviour |
//! |---|---|
//! | Launch | Registers are set from the kernel descriptor. Arguments, hidden arguments and the dispatch packet are in memory. Preloading is on unless you turn it off, and on gfx9 the kernel then starts at byte 256. |
//! | Memory | Sparse, in pages of 1 KiB, so a buffer's size costs nothing. Each buffer has an exact length. It starts 1 KiB below a multiple of 4 GiB, which exposes address arithmetic that drops a carry. Loads and stores may be unaligned. |
//! | Workgroups | Run in parallel, in a seeded interleaving, or one at a time. You can choose which run; a whole grid may have 2²² of them. |
//! | Buffer range checks | Each dword is checked alone, and one that straddles the limit is lost. On gfx9 the scalar offset counts by default, as on gfx950 hardware. It can be left out, as the manuals say. |
//! | Calls and data | Code lies at the addresses that the assembler would give it, so distances may be numbers. A kernel can call the functions of its file, take long branches, and use the file's tables and variables, which start afresh at each launch. |
//! | Scalar stores and atomics | Take effect at once, and are counted and ordered like other accesses |
//! | `s_setvskip` | While VSKIP is set, vector instructions do nothing, and count neither in the wait counters nor as wait states |
//! | LDS addresses | On gfx1250, an address from 2³⁰ to 3·2³⁰ switches its lane off, which is how Triton masks. Any other beyond the LDS is reported. |
//! | `d16` loads | Clear the other half of the register on targets with SRAM ECC, unless the target has `:sramecc-` |
//! | Floats | MODE's subnormal and saturation bits apply, and so does its rounding mode for types up to f32. Small-float conversions are exact. Transcendentals are as exact as the host's. NaN payloads are not modelled. |
//! | Stochastic rounding | The seed's top bits are added below the last bit kept, and the sum is truncated. The manuals leave the choice of bits open for most of these conversions, so hardware may pick the other neighbour. |
//! | Matrix instructions | Products of 16-bit and narrower inputs are summed in f32 and wider ones in f64, and then C is added. Hardware may round in another order. |
//!
//! Within a workgroup, a racing read of global memory is reported only if its value reaches an
//! output, an address or a branch, since compilers let waves load values that they never use. If
//! the read ran before the write, the launch is run a second time to find that out.
//!
//! # What it leaves out
//!
//! Reaching one of these is an error that names it:
//!
//! - Words that encode no instruction, and symbols that the file does not define.
//! - gfx1250's sparse WMMAs on 16-bit inputs, and the 16x16x16 WMMAs that LLVM accepts for gfx1250
//!   but its manual lacks.
//! - Typed buffer, image, cluster and block accesses, scalar scratch accesses, GDS, and LDS append.
//! - Tensor moves that iterate, signal a barrier or reach other workgroups.
//! - Named barriers.
//! - RDNA4's transposing loads, and gfx1250's of 6 bits, whose lane order the manuals do not give.
//! - Cube maps, exports and other graphics instructions.
//!
//! These faults are not found:
//!
//! - Those that depend on replays, forwarding or scheduling modes: XNACK clauses,
//!   `s_waitcnt_depctr`, `s_wait_alu` and `s_wait_xcnt`. `wavesmith check` finds them.
//! - A write to global memory that races with one of many reads, if the two reads that the
//!   simulator remembers are both ordered before it.
//! - A scalar store that no `s_dcache_wb` writes back.

mod abi;
mod action;
mod alu;
mod case;
mod checks;
mod error;
mod finding;
mod kernel;
mod lanes;
mod launch;
mod link;
mod matrix;
mod memory;
mod operands;
mod registers;
mod schedule;
mod stale;
pub mod timing;
mod transfer;
mod wave;
mod workgroup;

pub use case::{Bounds, Case, CaseArg, CaseError, Comparison, Mismatch, Prepared};
pub use error::SimError;
pub use finding::{Finding, FindingKind, Report, Site};
pub use kernel::Kernel;
pub use launch::{Launch, Order, Soffset, Tracer};
pub use memory::{Buffer, Memory};
