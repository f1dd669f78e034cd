//! Composing and inverting layouts.

use super::{Digit, Digits, Layout, count};

impl Layout {
    /// This map followed by `outer`, whose indices are this one's axes.
    ///
    /// A digit stays a digit only if it starts and ends where digits of `outer` can be cut, so that
    /// no sum carries from one into the next. Otherwise there is no such layout.
    ///
    /// For example, let a digit have size 8 and stride 2, and let `outer` read that axis as digits
    /// of sizes 4 and 6. The digit is then a 2 that takes every second step of the 4, and a 4 that
    /// takes single steps of the 6. With a stride of 3 it would fit nowhere.
    pub(crate) fn then(&self, outer: &Self) -> Option<Self> {
        let outer = outer.indices();
        if (0..3).any(|axis| self.extent(axis) > count(outer[axis])) {
            return None;
        }
        let mut indices: [Digits; 3] = Default::default();
        for (composed, digits) in indices.iter_mut().zip(self.indices()) {
            for &digit in digits {
                pass_through(digit, outer[digit.axis], composed)?;
            }
        }
        Some(Self::of_indices(indices.each_ref().map(Digits::as_slice)).with_tuple(self.tuple))
    }

    /// The map from coordinates back to indices, unless it leaves gaps. Of replicas it gives the
    /// first.
    pub(crate) fn inverse(&self) -> Option<Self> {
        let mut by_axis: [Vec<(u32, Digit)>; 3] = Default::default();
        for (index, digits) in self.indices().into_iter().enumerate() {
            let mut below = 1;
            for digit in digits {
                if digit.stride > 0 {
                    by_axis[digit.axis].push((digit.stride, Digit::new(digit.size, index, below)));
                }
                below *= digit.size;
            }
        }
        let mut indices: [Digits; 3] = Default::default();
        for (inverted, mut digits) in indices.iter_mut().zip(by_axis) {
            digits.sort_by_key(|&(stride, _)| stride);
            for (stride, digit) in digits {
                if stride != count(inverted) {
                    return None;
                }
                inverted.push(digit);
            }
        }
        Some(Self::of_indices(indices.each_ref().map(Digits::as_slice)))
    }
}

/// Appends what `digit` becomes when its axis is read as `outer`.
fn pass_through(mut digit: Digit, outer: &[Digit], composed: &mut Digits) -> Option<()> {
    if digit.stride == 0 {
        composed.push(digit);
        return Some(());
    }
    let mut below = 1;
    for (position, next) in outer.iter().enumerate() {
        let above = below * next.size;
        if digit.size > 1 && digit.stride < above {
            let (step, room) = (digit.stride / below, above / digit.stride);
            let is_last = position + 1 == outer.len();
            let size = if is_last { digit.size } else { digit.size.min(room) };
            let fits = digit.stride.is_multiple_of(below)
                && digit.size.is_multiple_of(size)
                && (is_last || above.is_multiple_of(digit.stride * size));
            if !fits {
                return None;
            }
            composed.push(Digit::new(size, next.axis, next.stride * step));
            (digit.size, digit.stride) = (digit.size / size, digit.stride * size);
        }
        below = above;
    }
    Some(())
}
