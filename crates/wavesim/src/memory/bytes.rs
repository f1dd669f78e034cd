//! Byte storage with a shadow of undefined bits: LDS, scratch memory and pages.

/// Up to 16 bytes, lowest first, and which of their bits are undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Data {
    pub value: u128,
    pub undefined: u128,
}

/// The most bytes that one lane moves at once.
pub(crate) const WIDEST: usize = 16;

/// Ones in the lowest `bytes` bytes.
#[inline]
pub(crate) fn byte_mask(bytes: usize) -> u128 {
    const MASKS: [u128; WIDEST + 1] = {
        let (mut masks, mut bytes) = ([0; WIDEST + 1], 1);
        while bytes <= WIDEST {
            masks[bytes] = u128::MAX >> (8 * (WIDEST - bytes));
            bytes += 1;
        }
        masks
    };
    MASKS[bytes]
}

impl Data {
    /// Applies a rearrangement of bits to the value and its shadow alike.
    #[inline]
    pub(crate) fn map(self, rearrange: impl Fn(u128) -> u128) -> Self {
        Self { value: rearrange(self.value), undefined: rearrange(self.undefined) }
    }

    #[inline]
    pub(crate) fn or(self, other: Self) -> Self {
        Self { value: self.value | other.value, undefined: self.undefined | other.undefined }
    }
}

/// Both arrays are longer than the storage, so that every access can move 16 bytes.
#[derive(Clone)]
pub(crate) struct Bytes {
    values: Vec<u8>,
    /// Empty while every bit is defined.
    undefined: Vec<u8>,
}

#[inline]
fn chunk(bytes: &[u8], at: usize) -> u128 {
    bytes[at..].first_chunk().map_or(0, |chunk| u128::from_le_bytes(*chunk))
}

#[inline]
fn merge(bytes: &mut [u8], at: usize, mask: u128, new: u128) -> u128 {
    let old = chunk(bytes, at);
    bytes[at..at + WIDEST].copy_from_slice(&(old & !mask | new & mask).to_le_bytes());
    (old ^ new) & mask
}

impl Bytes {
    /// `length` bytes that repeat `pattern`, starting `phase` bytes into it.
    pub(crate) fn new(length: usize, pattern: &[u8], phase: usize, undefined: bool) -> Self {
        let mut values = pattern.repeat((phase + length + WIDEST).div_ceil(pattern.len()));
        values.drain(..phase);
        values.truncate(length + WIDEST);
        Self { values, undefined: vec![0xFF; if undefined { length + WIDEST } else { 0 }] }
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len() - WIDEST
    }

    #[inline]
    pub(crate) fn load(&self, at: usize, bytes: usize) -> Data {
        let undefined = if self.undefined.is_empty() { 0 } else { chunk(&self.undefined, at) };
        Data { value: chunk(&self.values, at), undefined }.map(|bits| bits & byte_mask(bytes))
    }

    /// Returns the bits that changed.
    #[inline]
    pub(crate) fn store(&mut self, at: usize, bytes: usize, data: Data) -> u128 {
        let mask = byte_mask(bytes);
        if data.undefined & mask != 0 {
            self.undefined.resize(self.values.len(), 0);
        }
        if !self.undefined.is_empty() {
            merge(&mut self.undefined, at, mask, data.undefined);
        }
        merge(&mut self.values, at, mask, data.value)
    }

    pub(crate) fn values(&self) -> &[u8] {
        &self.values[..self.len()]
    }

    /// Writes defined bytes.
    pub(crate) fn copy_in(&mut self, at: usize, bytes: &[u8]) {
        self.values[at..at + bytes.len()].copy_from_slice(bytes);
        if let Some(shadow) = self.undefined.get_mut(at..at + bytes.len()) {
            shadow.fill(0);
        }
    }
}
