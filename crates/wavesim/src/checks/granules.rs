//! A record for every byte, stored as coarsely as the accesses so far allow.

/// One cell for each aligned run of bytes. It starts at 16 bytes a cell, and is refined when an
/// access covers only part of one.
pub(super) struct Granules<T> {
    shift: u32,
    cells: Vec<T>,
}

impl<T> Default for Granules<T> {
    fn default() -> Self {
        Self { shift: 4, cells: Vec::new() }
    }
}

impl<T: Clone + Default> Granules<T> {
    /// The cells of exactly `bytes` bytes from `start`, in a space of `total` bytes.
    #[inline]
    pub(super) fn cells(&mut self, start: usize, bytes: usize, total: usize) -> &mut [T] {
        let shift = (start | bytes).trailing_zeros();
        if shift < self.shift || self.cells.is_empty() {
            self.refine(shift.min(self.shift), total);
        }
        &mut self.cells[start >> self.shift..(start + bytes) >> self.shift]
    }

    #[cold]
    fn refine(&mut self, shift: u32, total: usize) {
        let copies = |cell: &T| std::iter::repeat_n(cell.clone(), 1 << (self.shift - shift));
        self.cells = self.cells.iter().flat_map(copies).collect();
        self.cells.resize(total.div_ceil(1 << shift), T::default());
        self.shift = shift;
    }
}
