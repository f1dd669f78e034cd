//! Global memory as the interpreter holds it: buffers of numbers, far apart.

use rustc_hash::FxHashMap;

use super::{Buffer, InterpretError, Number, tile::Sum};
use crate::expr::Type;

/// Bits of an address below the number of its buffer.
const OFFSET_BITS: u32 = 48;

pub(super) struct Memory {
    pub(super) buffers: Vec<Buffer>,
    /// By address, the f32 that atomics have added to: what each holds, and the terms of that.
    sums: FxHashMap<i64, (Number, Sum)>,
}

impl Memory {
    pub(super) fn new(buffers: Vec<Buffer>) -> Self {
        Self { buffers, sums: FxHashMap::default() }
    }

    pub(super) fn address(buffer: usize) -> i64 {
        (buffer as i64 + 1) << OFFSET_BITS
    }

    /// The element that is `further` on from the one at `address`.
    pub(super) fn load(&mut self, address: i64, further: i64) -> Result<Number, InterpretError> {
        self.locate(address, further).map(|(buffer, index)| buffer.elements[index])
    }

    pub(super) fn store(
        &mut self,
        address: i64,
        further: i64,
        value: Number,
    ) -> Result<(), InterpretError> {
        let (buffer, index) = self.locate(address, further)?;
        buffer.elements[index] = value;
        buffer.stores += 1;
        Ok(())
    }

    /// Adds to an f32, in any order with the other additions since something else changed it.
    pub(super) fn add_in_any_order(
        &mut self,
        address: i64,
        further: i64,
        term: Number,
    ) -> Result<(), InterpretError> {
        let (old, key) = (self.load(address, further)?, address + 4 * further);
        let earlier = self.sums.get(&key).filter(|(held, _)| *held == old);
        let sum = earlier.map_or(Sum::default().plus(old), |&(_, sum)| sum).plus(term);
        // Atomics may flush subnormals.
        let new = sum.range(Type::F32, f32::MIN_POSITIVE.into());
        self.sums.insert(key, (new, sum));
        self.store(address, further, new)
    }

    fn locate(
        &mut self,
        address: i64,
        further: i64,
    ) -> Result<(&mut Buffer, usize), InterpretError> {
        let nearest = ((address >> (OFFSET_BITS - 1)) - 1) >> 1;
        let buffer = self.buffers.get_mut(nearest as usize).ok_or(InterpretError::NullPointer)?;
        let bytes = address - Self::address(nearest as usize);
        let index = bytes * 8 / i64::from(buffer.data_type.bits()) + further;
        let length = buffer.elements.len();
        if (0..length as i64).contains(&index) {
            return Ok((buffer, index as usize));
        }
        Err(InterpretError::OutOfBounds { buffer: buffer.name.clone(), index, length })
    }
}
