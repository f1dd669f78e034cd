//! Where a memory instruction goes, how much it moves, and how it uses the caches.

use std::sync::Arc;

use gpu_arch::{Modifier, OpcodeFlags, Processor, RegisterFile};
use isa::{AddressPattern, Half, Instruction, Operand, VirtualRegister, operands};

use super::Context;
use crate::Error;

/// How much each lane moves. A number converts to that many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// 1 or 2 bytes, which a load zero-extends, or any multiple of 4. More than 16 take several
    /// instructions.
    Bytes(u32),
    /// 1 or 2 bytes, which a load sign-extends.
    Signed(u32),
    /// 1 or 2 bytes in one half of a register. A load keeps the other half.
    Half(u32, Half),
}

impl From<u32> for Width {
    fn from(bytes: u32) -> Self {
        Self::Bytes(bytes)
    }
}

/// Who must see an access, and whether its data is worth caching.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// Cached at every level.
    #[default]
    Normal,
    /// Used once: non-temporal.
    Streaming,
    /// Coherent across the device, like a relaxed atomic of agent scope.
    Agent,
    /// Coherent with the host and other devices.
    System,
}

/// The builder methods that buffer and global accesses share.
macro_rules! vector_memory_setters {
    () => {
        /// Adds each lane's bytes in a VGPR.
        #[must_use]
        pub fn voffset(self, voffset: impl Into<Option<VirtualRegister>>) -> Self {
            Self { voffset: voffset.into(), ..self }
        }

        /// Sets the cache policy.
        #[must_use]
        pub fn cache(self, cache: Cache) -> Self {
            Self { cache, ..self }
        }

        /// Names the memory it touches, by any number below 2³¹. Accesses with different numbers
        /// may pass each other; one without a number passes no store.
        #[must_use]
        pub fn memory(self, id: u32) -> Self {
            Self { memory: Some(id), ..self }
        }
    };
}

/// A place in a buffer: descriptor base + `soffset` + `voffset` + `offset`.
#[derive(Clone, Copy, Debug)]
pub struct BufferAccess {
    pub(super) descriptor: VirtualRegister,
    pub(super) voffset: Option<VirtualRegister>,
    pub(super) soffset: Option<VirtualRegister>,
    pub(super) offset: u32,
    pub(super) cache: Cache,
    pub(super) memory: Option<u32>,
}

impl BufferAccess {
    /// The start of the buffer that `descriptor` describes.
    pub fn new(descriptor: VirtualRegister) -> Self {
        let cache = Cache::Normal;
        Self { descriptor, voffset: None, soffset: None, offset: 0, cache, memory: None }
    }

    vector_memory_setters!();

    /// Adds the bytes in an SGPR. On gfx9, the bounds check may or may not count them.
    #[must_use]
    pub fn soffset(self, soffset: impl Into<Option<VirtualRegister>>) -> Self {
        Self { soffset: soffset.into(), ..self }
    }

    /// Sets the constant bytes. Too many for the instruction cost a vector addition.
    #[must_use]
    pub fn offset(self, offset: u32) -> Self {
        Self { offset, ..self }
    }
}

/// A place in global memory, without a bounds check: `base` + `voffset` + `offset`.
#[derive(Clone, Copy, Debug)]
pub struct GlobalAccess {
    pub(super) base: VirtualRegister,
    pub(super) voffset: Option<VirtualRegister>,
    pub(super) offset: i32,
    pub(super) cache: Cache,
    pub(super) memory: Option<u32>,
    pub(super) masked: bool,
}

impl GlobalAccess {
    /// The address in a pair of SGPRs, or in a pair of VGPRs if there is no `voffset`.
    pub fn new(base: VirtualRegister) -> Self {
        Self { base, voffset: None, offset: 0, cache: Cache::Normal, memory: None, masked: false }
    }

    vector_memory_setters!();

    /// Sets the constant bytes: within ±4 KiB on gfx9, and ±8 MiB on gfx12.
    #[must_use]
    pub fn offset(self, offset: i32) -> Self {
        Self { offset, ..self }
    }

    /// Says that EXEC switches some lanes off, so that a load also reads its destination.
    #[must_use]
    pub fn masked(self) -> Self {
        Self { masked: true, ..self }
    }
}

/// A place in LDS: `address` + `offset`.
#[derive(Clone, Debug)]
pub struct LdsAccess {
    pub(super) address: VirtualRegister,
    pub(super) offset: u32,
    pub(super) region: Option<Operand>,
    pub(super) pattern: Option<Arc<AddressPattern>>,
}

impl LdsAccess {
    /// Each lane's byte address, in a VGPR.
    pub fn new(address: VirtualRegister) -> Self {
        Self { address, offset: 0, region: None, pattern: None }
    }

    /// Sets the constant bytes. From 64 KiB up they cost a vector addition.
    #[must_use]
    pub fn offset(self, offset: u32) -> Self {
        Self { offset, ..self }
    }

    /// Promises that it stays within `bytes` bytes from address `first`. Accesses and barriers
    /// whose regions are disjoint may pass each other; one without a region passes no write.
    #[must_use]
    pub fn region(self, first: u32, bytes: u32) -> Self {
        Self { region: Some(Operand::lds(first, bytes)), ..self }
    }

    /// Gives the values that `address` is expected to hold, from which bank conflicts are priced.
    #[must_use]
    pub fn modelled(self, pattern: impl Into<Option<Arc<AddressPattern>>>) -> Self {
        Self { pattern: pattern.into(), ..self }
    }
}

/// What one instruction moves; indexes the tables of mnemonics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Piece {
    U8,
    I8,
    U16,
    I16,
    Low8,
    High8,
    Low16,
    High16,
    B32,
    B64,
    B96,
    B128,
}

/// The gfx9 mnemonic of each [`Piece`]. gfx12 accepts them too.
pub(super) type Mnemonics = [&'static str; 12];

/// The loads and stores of the buffer or the global family.
macro_rules! vector_memory_mnemonics {
    ($family:literal) => {
        vector_memory_mnemonics!(LOADS, $family, "_load_", "ubyte" "sbyte" "ushort" "sshort"
            "ubyte_d16" "ubyte_d16_hi" "short_d16" "short_d16_hi");
        vector_memory_mnemonics!(STORES, $family, "_store_", "byte" "byte" "short" "short"
            "byte" "byte_d16_hi" "short" "short_d16_hi");
    };
    ($name:ident, $family:literal, $verb:literal, $($narrow:literal)*) => {
        const $name: super::access::Mnemonics = [
            $(concat!($family, $verb, $narrow),)*
            concat!($family, $verb, "dword"),
            concat!($family, $verb, "dwordx2"),
            concat!($family, $verb, "dwordx3"),
            concat!($family, $verb, "dwordx4"),
        ];
    };
}
pub(super) use vector_memory_mnemonics;

impl Piece {
    /// The one instruction that moves `width`.
    pub(super) fn of(width: Width) -> Option<Self> {
        Some(match width {
            Width::Bytes(1) => Self::U8,
            Width::Bytes(2) => Self::U16,
            Width::Bytes(4) => Self::B32,
            Width::Bytes(8) => Self::B64,
            Width::Bytes(12) => Self::B96,
            Width::Bytes(16) => Self::B128,
            Width::Signed(1) => Self::I8,
            Width::Signed(2) => Self::I16,
            Width::Half(1, Half::Low) => Self::Low8,
            Width::Half(1, Half::High) => Self::High8,
            Width::Half(2, Half::Low) => Self::Low16,
            Width::Half(2, Half::High) => Self::High16,
            _ => return None,
        })
    }
}

impl Context {
    /// Whether a load of [`Width::Half`] is one instruction. With error-correcting registers the
    /// hardware may clear the other half, so the load goes through a temporary and a merge.
    pub fn has_half_loads(&self) -> bool {
        !self.target.limits().has_target_features || self.target.sramecc() == Some(false)
    }

    /// Calls `emit` for each instruction's worth of `data`, with its byte offset.
    pub(super) fn for_each_piece(
        &mut self,
        data: VirtualRegister,
        width: Width,
        mut emit: impl FnMut(&mut Self, Piece, VirtualRegister, u32),
    ) {
        let (Width::Bytes(bytes) | Width::Signed(bytes) | Width::Half(bytes, _)) = width;
        let fits = data.count() == bytes.div_ceil(4) && data.file() != RegisterFile::Scalar;
        match Piece::of(width) {
            Some(piece) if fits => emit(self, piece, data, 0),
            None if fits && width == Width::Bytes(4 * data.count()) => {
                for first in (0..data.count()).step_by(4) {
                    let dwords = (data.count() - first).min(4);
                    let piece = [Piece::B32, Piece::B64, Piece::B96, Piece::B128];
                    emit(self, piece[dwords as usize - 1], data.part(first, dwords), 4 * first);
                }
            }
            _ => self.fail(Error::internal(format!(
                "{data} cannot move {width:?}; use 1, 2 or a multiple of 4 bytes, in as many \
                 vector registers as they fill"
            ))),
        }
    }

    /// As [`Self::for_each_piece`], for a load into `dst`.
    pub(super) fn for_each_loaded_piece(
        &mut self,
        dst: VirtualRegister,
        width: Width,
        emit: impl FnMut(&mut Self, Piece, VirtualRegister, u32),
    ) {
        let (bytes, half) = match width {
            Width::Half(bytes, half) if !self.has_half_loads() => (bytes, half),
            _ => return self.for_each_piece(dst, width, emit),
        };
        let loaded = self.register(RegisterFile::Vector, 1);
        self.for_each_piece(loaded, Width::Bytes(bytes), emit);
        let selector = if half == Half::Low { 0x0302_0504 } else { 0x0504_0100 };
        let selector = self.vop3_constant(selector);
        self.op("v_perm_b32", &operands![dst, loaded, dst, selector]);
    }

    /// Emits a buffer or global instruction with its offset, cache policy and memory token.
    pub(super) fn emit_vector_memory(
        &mut self,
        mut instruction: Instruction,
        offset: i32,
        cache: Cache,
        memory: Option<u32>,
    ) {
        if offset != 0 {
            instruction.set_modifier(Modifier::Offset, offset);
        }
        set_cache_policy(&mut instruction, self.processor(), cache);
        match memory.map(Operand::memory) {
            Some(token) if instruction.is(OpcodeFlags::LOAD) => instruction.add_extra_src(token),
            Some(token) => instruction.add_extra_dst(token),
            None => {}
        }
        self.emit(instruction);
    }
}

/// Sets the bits that clang 22 sets for a non-temporal access, or a relaxed atomic of that scope.
fn set_cache_policy(instruction: &mut Instruction, processor: Processor, cache: Cache) {
    let Some(opcode) = instruction.opcode() else { return };
    let policies = processor.cache_policies();
    let policy = match cache {
        Cache::Normal => return,
        Cache::Streaming => &policies.streaming,
        Cache::Agent => &policies.agent,
        Cache::System => &policies.system,
    };
    let settings = policy.modifiers(opcode.flags());
    settings.iter().for_each(|&(key, value)| instruction.set_modifier(key, value));
}
