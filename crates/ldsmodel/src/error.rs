//! Why a question was refused.

use crate::{Lds, Op};

/// Why the model could not answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The GPU's name is not known.
    #[error("{0}; the LDS model also knows gfx1100")]
    Target(gpu_arch::TargetError),
    /// The GPU has no waves of this size.
    #[error("{lds} has no waves of {lanes} lanes; use {}", lds.wave_size())]
    WaveSize {
        /// The LDS asked about.
        lds: Lds,
        /// The size asked for.
        lanes: u32,
    },
    /// The mnemonic names no LDS read or write.
    #[error(
        "unknown LDS opcode `{0}`; use a read or write such as ds_read_b128, ds_write_b64, \
         ds_read2st64_b32, ds_read_b64_tr_b16 or ds_load_u16"
    )]
    UnknownOpcode(String),
    /// No instruction moves this many bytes per lane.
    #[error("no such LDS instruction moves {0} bytes per lane; use 1, 2, 4, 8, 12 or 16")]
    Width(u32),
    /// The GPU lacks this transposing read.
    #[error(
        "{lds} has no {op}; gfx950 transposes with 64- and 96-bit reads, and gfx1250 with 64-, \
         96- and 128-bit reads"
    )]
    Unsupported {
        /// The LDS asked about.
        lds: Lds,
        /// The operation it lacks.
        op: Op,
    },
    /// A transposing read has inactive lanes.
    #[error("a transposing read needs every lane of the wave; give {0} addresses")]
    PartialTranspose(u32),
    /// There are no addresses, or more than a wave has lanes.
    #[error("got {given} lanes, but a wave has {wave_size}; give 1 to {wave_size}")]
    LaneCount {
        /// Addresses given.
        given: usize,
        /// Lanes in a wave.
        wave_size: u32,
    },
    /// A list of addresses does not have one for each lane.
    #[error("the list has {given} addresses for {lanes} active lanes; give one for each lane")]
    ListLength {
        /// Addresses given.
        given: usize,
        /// Active lanes.
        lanes: u32,
    },
    /// An address expression is malformed.
    #[error("bad address expression at column {column}: {problem}")]
    Syntax {
        /// Where, counting characters from 1.
        column: usize,
        /// What was expected there.
        problem: String,
    },
    /// An address expression has no usable value for one lane.
    #[error("the address of lane {lane} in wave {wave} {problem}")]
    Value {
        /// The value of `l`.
        lane: u32,
        /// The value of `w`.
        wave: u32,
        /// What went wrong.
        problem: String,
    },
    /// The tile is larger than its budget even without padding.
    #[error("the tile takes {bytes} bytes, over the {budget} allowed; use a smaller tile")]
    OverBudget {
        /// The tile's size without padding.
        bytes: u64,
        /// The budget, or the size of the LDS if that is smaller.
        budget: u32,
    },
    /// One of a tile's sizes is zero.
    #[error("a tile's rows, row bytes, unit, alignment and piece size must be at least 1")]
    EmptyTile,
    /// A lane of a pattern reaches outside the tile.
    #[error("the access at row {row}, byte {byte} ends outside the tile; enlarge the tile")]
    OutsideTile {
        /// The lane's row.
        row: u32,
        /// The lane's first byte in that row.
        byte: u32,
    },
}
