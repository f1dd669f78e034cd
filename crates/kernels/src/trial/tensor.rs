//! Strided tensors, and their bytes.

use std::sync::Arc;

use gpu_arch::{DataType, NumberFormat, Target};
use rayon::prelude::*;

use crate::{Error, fields::require};

/// Elements in one seeded input.
const MAX_ELEMENTS: u64 = 1 << 29;
/// The memory that one tensor may fill.
const MAX_BYTES: u64 = 1 << 30;
/// The elements that one thread rounds or encodes at a time.
const SHARE: usize = 1 << 14;
/// Bytes from a tensor's first element to its last.
const MAX_SPAN: u128 = 1 << 40;

/// The fewest elements that fill a whole number of bytes.
pub(crate) fn whole_bytes(data_type: DataType) -> u32 {
    8 >> data_type.bits().trailing_zeros().min(3)
}

/// Batches of lines of adjacent elements. A line is a column in BLAS and a row elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorLayout {
    /// The elements' type.
    pub data_type: DataType,
    /// What their bits mean.
    pub format: NumberFormat,
    /// Elements in a line, lines in a batch, and batches.
    pub shape: [u32; 3],
    /// Elements from one line to the next.
    pub line_stride: u64,
    /// Elements from one batch to the next.
    pub batch_stride: u64,
}

impl TensorLayout {
    /// A densely packed tensor.
    pub(crate) fn new(target: Target, data_type: DataType, shape: [u32; 3]) -> Self {
        // All of an xf32 is stored, though the matrix unit reads only part.
        let stored = if data_type == DataType::Xf32 { DataType::F32 } else { data_type };
        let line_stride = u64::from(shape[0].max(1));
        let batch_stride = line_stride * u64::from(shape[1]);
        Self {
            data_type,
            format: stored.format(target.processor()),
            shape,
            line_stride,
            batch_stride,
        }
    }

    /// This with the strides that are given. The others are dense, or leave gaps if `padded`: odd
    /// ones, where the type allows. A batch stride of zero leaves one batch.
    pub(crate) fn strided(
        mut self,
        name: &str,
        line_stride: Option<u64>,
        batch_stride: Option<u64>,
        padded: bool,
    ) -> Result<Self, Error> {
        let ([length, lines, batches], bits) = (self.shape.map(u64::from), self.data_type.bits());
        let whole_bytes = u64::from(whole_bytes(self.data_type));
        let pad = |dense: u64| match (padded, bits < 8) {
            (false, _) => dense.next_multiple_of(whole_bytes),
            (true, false) => (dense + 2) | 1,
            (true, true) => (dense + 1).next_multiple_of(whole_bytes),
        };
        self.line_stride = line_stride.unwrap_or(pad(length.max(1)));
        require!(
            self.line_stride >= length,
            "the leading dimension of {name} is {}, but must be at least {length}",
            self.line_stride
        );
        self.batch_stride = batch_stride.unwrap_or(pad(self.line_stride * lines));
        let extent = self.line_stride * lines.saturating_sub(1) + length.min(length * lines);
        if batch_stride == Some(0) {
            self.shape[2] = self.shape[2].min(1);
        } else {
            require!(
                batches <= 1 || self.batch_stride >= extent,
                "the batch stride of {name} is {}, but must be 0 or at least {extent}",
                self.batch_stride
            );
        }
        require!(
            self.line_stride.is_multiple_of(whole_bytes)
                && self.batch_stride.is_multiple_of(whole_bytes),
            "the strides of {name} must be multiples of {whole_bytes}, to be whole bytes of {}",
            self.data_type
        );
        let span = u128::from(self.batch_stride) * u128::from(batches.saturating_sub(1))
            + u128::from(extent);
        require!(
            span * u128::from(bits) / 8 <= MAX_SPAN,
            "{name} would span more than the limit of 1 TiB"
        );
        Ok(self)
    }

    /// How many elements it has.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size.into()))
    }

    /// Its exact length, from its first byte to its last.
    pub fn bytes(&self) -> u64 {
        let [_, lines, batches] = self.shape.map(|size| size as usize);
        if self.elements() == 0 {
            0
        } else {
            self.line_offset([lines - 1, batches - 1]) + self.line_bytes() as u64
        }
    }

    /// Refuses a tensor that would fill too much memory to be verified. A line that lies far from the
    /// others counts as a whole page more.
    pub fn check_footprint(&self, name: &str) -> Result<(), Error> {
        const PAGE_BYTES: u64 = 1024;
        let lines = self.elements().checked_div(self.shape[0].into()).unwrap_or(0);
        let bytes = self.bytes().min(lines.saturating_mul(self.line_bytes() as u64 + PAGE_BYTES));
        Self::check_bytes(name, bytes)
    }

    /// Likewise for a buffer of `bytes` that is filled whole.
    pub fn check_bytes(name: &str, bytes: u64) -> Result<(), Error> {
        require!(
            bytes <= MAX_BYTES,
            "{name} would fill more than the limit of {} MiB; use a smaller size",
            MAX_BYTES >> 20
        );
        Ok(())
    }

    /// Bytes in one line.
    pub fn line_bytes(&self) -> usize {
        (self.shape[0] as usize * self.data_type.bits() as usize).div_ceil(8)
    }

    /// The byte at which a line of a batch starts.
    pub fn line_offset(&self, [line, batch]: [usize; 2]) -> u64 {
        (line as u64 * self.line_stride + batch as u64 * self.batch_stride)
            * u64::from(self.data_type.bits())
            / 8
    }

    /// Every line and its batch, in memory order.
    pub fn lines(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [_, lines, batches] = self.shape.map(|size| size as usize);
        let count = if self.elements() == 0 { 0 } else { lines * batches };
        (0..count).map(move |index| [index % lines, index / lines])
    }

    /// The element that starts in or covers the byte at `offset`, or `None` for padding.
    pub fn element_at(&self, offset: u64) -> Option<[usize; 3]> {
        let element = offset * 8 / u64::from(self.data_type.bits());
        let batch = if self.shape[2] > 1 { element.checked_div(self.batch_stride)? } else { 0 };
        let within = element - batch * self.batch_stride;
        let index = [within.checked_rem(self.line_stride)?, within / self.line_stride, batch];
        index
            .iter()
            .zip(self.shape)
            .all(|(&at, size)| at < size.into())
            .then(|| index.map(|at| at as usize))
    }

    /// A byte that, repeated, reads as NaN, or else as a number far from any result.
    pub fn poison(&self) -> u8 {
        match self.format.nan() {
            Some(nan) if self.data_type.bits() == 8 => nan as u8,
            Some(_) => 0xFF,
            None => 0x77,
        }
    }

    /// Packs `values` into the start of `line`, leaving any bits after the last as they are.
    pub fn encode(&self, values: impl IntoIterator<Item = f64>, line: &mut [u8]) {
        let bits = self.data_type.bits() as usize;
        if bits.is_multiple_of(8) {
            for (bytes, value) in line.chunks_exact_mut(bits / 8).zip(values) {
                bytes.copy_from_slice(&self.format.encode(value).to_le_bytes()[..bits / 8]);
            }
            return;
        }
        for (index, value) in values.into_iter().enumerate() {
            let (start, shift) = (index * bits / 8, index * bits % 8);
            let (code, mask) =
                (self.format.encode(value) << shift, u64::MAX >> (64 - bits) << shift);
            for (place, byte) in
                line[start..start + (shift + bits).div_ceil(8)].iter_mut().enumerate()
            {
                *byte = *byte & !(mask >> (8 * place)) as u8 | (code >> (8 * place)) as u8;
            }
        }
    }

    /// Element `index` of `line`.
    pub fn decode(&self, line: &[u8], index: usize) -> f64 {
        let bits = self.data_type.bits() as usize;
        let (start, shift) = (index * bits / 8, index * bits % 8);
        let bytes = line[start..start + (shift + bits).div_ceil(8)].iter().rev();
        self.format.decode(bytes.fold(0, |code, &byte| code << 8 | u64::from(byte)) >> shift)
    }

    /// The whole tensor as bytes, with `fill` between the lines.
    pub fn image(&self, fill: u8, mut value: impl FnMut([usize; 3]) -> f64) -> Vec<u8> {
        let mut image = vec![fill; self.bytes() as usize];
        for [line, batch] in self.lines() {
            let values = (0..self.shape[0] as usize).map(|element| value([element, line, batch]));
            self.encode(values, &mut image[self.line_offset([line, batch]) as usize..]);
        }
        image
    }
}

/// A buffer that a kernel is given to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Input {
    /// The pointer argument.
    pub name: String,
    /// Where its elements are.
    pub layout: TensorLayout,
    /// In memory order, without padding.
    values: Option<Arc<Vec<f64>>>,
}

impl Input {
    /// An input whose elements are `value` of their index, rounded to its type.
    pub(crate) fn new(
        name: &str,
        layout: TensorLayout,
        mut value: impl FnMut([usize; 3]) -> f64,
    ) -> Result<Self, Error> {
        let count = layout.elements();
        require!(
            count <= MAX_ELEMENTS,
            "{name} would have {count} elements, and a simulated input at most {MAX_ELEMENTS}; use a smaller size"
        );
        layout.check_footprint(name)?;
        let format =
            if layout.data_type == DataType::Xf32 { NumberFormat::XF32 } else { layout.format };
        let mut values = Vec::with_capacity(count as usize);
        for [line, batch] in layout.lines() {
            values
                .extend((0..layout.shape[0] as usize).map(|element| value([element, line, batch])));
        }
        values
            .par_chunks_mut(SHARE)
            .for_each(|share| share.iter_mut().for_each(|it| *it = format.round(*it)));
        Ok(Self { name: name.to_owned(), layout, values: Some(Arc::new(values)) })
    }

    /// An input on whose contents the output must not depend.
    pub(crate) fn unread(name: &str, layout: TensorLayout) -> Self {
        Self { name: name.to_owned(), layout, values: None }
    }

    /// The elements of a line of a batch, or none if the input is not to be read. A shared input
    /// has the same lines in every batch.
    pub fn line(&self, [line, batch]: [usize; 2]) -> &[f64] {
        let [length, lines, batches] = self.layout.shape.map(|size| size as usize);
        self.values
            .as_ref()
            .map_or(&[], |values| &values[(batch % batches * lines + line) * length..][..length])
    }

    /// All its lines, end to end.
    pub(crate) fn values(&self) -> Arc<Vec<f64>> {
        self.values.clone().unwrap_or_default()
    }

    /// The same, to change. Each must stay a number of its type.
    pub(crate) fn values_mut(&mut self) -> &mut [f64] {
        self.values.as_mut().map_or(&mut [], |values| &mut Arc::make_mut(values)[..])
    }

    /// Whether the output depends on it.
    pub fn is_read(&self) -> bool {
        self.values.is_some()
    }

    pub(crate) fn get(&self, [element, line, batch]: [usize; 3]) -> f64 {
        self.line([line, batch])[element]
    }

    /// Hands `write` each line that is to be read, as its offset and its bytes.
    pub fn write_lines<E>(
        &self,
        mut write: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(values) = self.values.as_ref().filter(|values| !values.is_empty()) else {
            return Ok(());
        };
        let layout = &self.layout;
        let (length, line_bytes) = (layout.shape[0] as usize, layout.line_bytes());
        let (mut lines, mut bytes, shared) = (layout.lines(), Vec::new(), SHARE.div_ceil(length));
        for values in values.chunks(64 * shared * length) {
            bytes.resize(values.len() / length * line_bytes, layout.poison());
            let pairs = values.par_chunks(length).zip(bytes.par_chunks_mut(line_bytes));
            pairs
                .with_min_len(shared)
                .for_each(|(line, bytes)| layout.encode(line.iter().copied(), bytes));
            for (bytes, line) in bytes.chunks(line_bytes).zip(&mut lines) {
                write(layout.line_offset(line), bytes)?;
            }
        }
        Ok(())
    }

    /// Its bytes, with `fill` wherever nothing is to be read.
    pub fn image(&self, fill: u8) -> Vec<u8> {
        if self.is_read() {
            self.layout.image(fill, |index| self.get(index))
        } else {
            vec![fill; self.layout.bytes() as usize]
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_arch::Processor;

    use super::*;

    #[test]
    fn narrow_elements_pack_lowest_bits_first() {
        let layout = |data_type| TensorLayout::new(Processor::Gfx950.into(), data_type, [3, 1, 1]);
        let image =
            |data_type| layout(data_type).image(0xFF, |[index, ..]| [1.0, -2.0, 0.5][index]);
        assert_eq!(image(DataType::Fp4), [0b1100_0010, 0b1111_0001]);
        assert_eq!(image(DataType::Fp6), [0b0000_1000, 0b0100_1100, 0b1111_1100]);
        assert_eq!(layout(DataType::Fp6).decode(&image(DataType::Fp6), 1), -2.0);
    }

    #[test]
    fn a_padded_tensor_ends_with_its_last_element() {
        let dense = TensorLayout::new(Processor::Gfx942.into(), DataType::F16, [4, 3, 2]);
        let padded = dense.strided("a", None, None, true).unwrap();
        assert_eq!((padded.line_stride, padded.batch_stride), (7, 23));
        assert_eq!(padded.bytes(), 2 * (23 + 2 * 7 + 4));
        assert_eq!((padded.element_at(2 * 31), padded.element_at(2 * 4)), (Some([1, 1, 1]), None));
        assert!(dense.strided("a", Some(3), None, false).is_err());
    }
}
