//! Global memory as the interpreter holds it: buffers of numbers, far apart.

use gpu_arch::DataType;

use super::{Buffer, InterpretError, Number};

/// Bits of an address below the number of its buffer.
const OFFSET_BITS: u32 = 48;

pub(super) struct Memory {
    pub(super) buffers: Vec<Buffer>,
}

impl Memory {
    pub(super) fn address(buffer: usize) -> i64 {
        (buffer as i64 + 1) << OFFSET_BITS
    }

    /// The element that is `further` on from the one at `address`.
    pub(super) fn element(
        &mut self,
        address: i64,
        further: i64,
        ty: DataType,
    ) -> Result<&mut Number, InterpretError> {
        let nearest = (address >> (OFFSET_BITS - 1)).wrapping_sub(1) >> 1;
        let Some(buffer) = self.buffers.get_mut(nearest as usize) else {
            return Err(InterpretError::NullPointer);
        };
        let bytes = address - Self::address(nearest as usize);
        let (index, length) = (bytes * 8 / i64::from(ty.bits()) + further, buffer.elements.len());
        let Buffer { name, elements, .. } = buffer;
        elements.get_mut(index as usize).ok_or_else(|| InterpretError::OutOfBounds {
            buffer: name.clone(),
            index,
            length,
        })
    }
}
