//! The allocator of a workgroup's local data share.

/// A block of LDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LdsAllocation {
    /// The address of its first byte.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
}

impl LdsAllocation {
    fn end(self) -> u32 {
        self.offset + self.bytes
    }
}

/// Why LDS could not be allocated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LdsError {
    /// No hole fits.
    #[error(
        "out of LDS: {requested} bytes requested with {live} of {capacity} in use, {short_by} \
         short of a fit; use smaller tiles or fewer stages"
    )]
    #[non_exhaustive]
    Exhausted {
        /// Bytes asked for.
        requested: u32,
        /// Bytes in use.
        live: u32,
        /// Bytes that a workgroup may use.
        capacity: u32,
        /// How much larger LDS would have to be.
        short_by: u64,
    },
    /// The size or alignment is zero, or the size is no multiple of the alignment.
    #[error(
        "cannot allocate {bytes} bytes of LDS aligned to {alignment}; the size must be a positive \
         multiple of the alignment"
    )]
    #[non_exhaustive]
    InvalidRequest {
        /// Bytes asked for.
        bytes: u32,
        /// The alignment asked for.
        alignment: u32,
    },
}

/// Hands out the first aligned hole of LDS. Adjacent holes merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LdsAllocator {
    capacity: u32,
    high_water_mark: u32,
    /// In address order.
    live: Vec<LdsAllocation>,
}

impl LdsAllocator {
    /// An empty LDS of `capacity` bytes.
    pub fn new(capacity: u32) -> Self {
        Self { capacity, high_water_mark: 0, live: Vec::new() }
    }

    /// Takes `bytes` bytes, a multiple of `alignment`, at a multiple of `alignment`.
    pub fn allocate(&mut self, bytes: u32, alignment: u32) -> Result<LdsAllocation, LdsError> {
        if bytes == 0 || !bytes.is_multiple_of(alignment) {
            return Err(LdsError::InvalidRequest { bytes, alignment });
        }
        let (mut offset, mut position) = (0u64, 0);
        for block in &self.live {
            if offset + u64::from(bytes) <= block.offset.into() {
                break;
            }
            offset = u64::from(block.end()).next_multiple_of(alignment.into());
            position += 1;
        }
        let short_by = (offset + u64::from(bytes)).saturating_sub(self.capacity.into());
        if short_by > 0 {
            let (live, capacity) = (self.live_bytes(), self.capacity);
            return Err(LdsError::Exhausted { requested: bytes, live, capacity, short_by });
        }
        let block = LdsAllocation { offset: offset as u32, bytes };
        self.live.insert(position, block);
        self.high_water_mark = self.high_water_mark.max(block.end());
        Ok(block)
    }

    /// Gives a block back. One that is not live is ignored.
    pub fn free(&mut self, block: LdsAllocation) {
        self.live.retain(|live| *live != block);
    }

    /// Bytes in use now.
    pub fn live_bytes(&self) -> u32 {
        self.live.iter().map(|block| block.bytes).sum()
    }

    /// The end of the highest block ever handed out: the size that a kernel must declare.
    pub fn high_water_mark(&self) -> u32 {
        self.high_water_mark
    }
}
