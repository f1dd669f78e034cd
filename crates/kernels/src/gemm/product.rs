//! The sums of a GEMM by their definition, worked out a few at a time as they are asked for.

use std::cell::RefCell;

/// Columns that are summed together, so that a row of A is fetched once for all of them.
const STRIP: usize = 16;

/// The most pairs of rows whose sums are kept.
const MAX_KEPT: usize = 1 << 15;

/// op(A) by rows or op(B) by columns, with its block scales applied.
pub(super) struct Factor {
    pub values: Vec<f64>,
    pub lines: usize,
    pub batches: usize,
    pub k: usize,
}

impl Factor {
    pub(super) fn largest(&self) -> f64 {
        self.values.iter().fold(0.0, |largest, value| value.abs().max(largest))
    }

    /// Two neighbouring lines, or the last one twice.
    fn pair(&self, batch: usize, first: usize) -> Pair<'_> {
        [first, (first + 1).min(self.lines - 1)].map(|line| {
            &self.values[(batch % self.batches * self.lines + line) * self.k..][..self.k]
        })
    }
}

/// Two rows, or two columns.
type Pair<'a> = [&'a [f64]; 2];

/// A sum of products, and the sum of their magnitudes.
type Sums = (f64, f64);

/// Two rows of a strip of columns.
#[derive(Clone, Default)]
struct Patch {
    /// Its first row and column, and its batch.
    corner: Option<[usize; 3]>,
    columns: [[Sums; 2]; STRIP],
}

/// `op(A) * op(B)`. Asking in memory order is fastest, and what is not asked for costs little.
pub(super) struct Product {
    a: Factor,
    b: Factor,
    dots: fn(Pair, Pair) -> [[Sums; 2]; 2],
    width: usize,
    kept: RefCell<Vec<Patch>>,
}

impl Product {
    /// Without `magnitudes`, which double the work, their sums are given as zero.
    pub(super) fn new(a: Factor, b: Factor, magnitudes: bool) -> Self {
        let pairs = a.lines.div_ceil(2);
        // A strip too tall to keep would be summed again for each of its columns.
        let width = if pairs <= MAX_KEPT { STRIP } else { 2 };
        let kept = vec![Patch::default(); pairs.min(MAX_KEPT).next_power_of_two()];
        let dots = if magnitudes { dots::<true> } else { dots::<false> };
        Self { a, b, dots, width, kept: kept.into() }
    }

    pub(super) fn at(&self, [row, column, batch]: [usize; 3]) -> Sums {
        let (top, left) = (row & !1, column & !(self.width - 1));
        let mut kept = self.kept.borrow_mut();
        let slot = (row / 2) & (kept.len() - 1);
        let Patch { corner, columns } = &mut kept[slot];
        if corner.replace([top, left, batch]) != Some([top, left, batch]) {
            let firsts = (left..self.b.lines.min(left + self.width)).step_by(2);
            for (first, square) in firsts.zip(columns.as_chunks_mut().0) {
                *square = (self.dots)(self.a.pair(batch, top), self.b.pair(batch, first));
            }
        }
        columns[column - left][row - top]
    }
}

/// Each column's dot product with each row. Even and odd terms are summed apart, so that the sums
/// fill half of the host's baseline vector registers and none waits for another.
fn dots<const MAGNITUDES: bool>(rows: Pair, columns: Pair) -> [[Sums; 2]; 2] {
    let [mut sums, mut magnitudes] = [[[[0.0; 2]; 2]; 2]; 2];
    let mut add = |rows: [[f64; 2]; 2], columns: [[f64; 2]; 2]| {
        for column in 0..2 {
            for row in 0..2 {
                for half in 0..2 {
                    let product = rows[row][half] * columns[column][half];
                    sums[column][row][half] += product;
                    if MAGNITUDES {
                        magnitudes[column][row][half] += product.abs();
                    }
                }
            }
        }
    };
    let [upper, lower, left, right] =
        [rows[0], rows[1], columns[0], columns[1]].map(|line| line.as_chunks::<2>().0);
    for (((upper, lower), left), right) in upper.iter().zip(lower).zip(left).zip(right) {
        add([*upper, *lower], [*left, *right]);
    }
    if rows[0].len() % 2 == 1 {
        let last = |line: &[f64]| [line[line.len() - 1], 0.0];
        add(rows.map(last), columns.map(last));
    }
    let total = |[even, odd]: [f64; 2]| even + odd;
    [0, 1]
        .map(|column| [0, 1].map(|row| (total(sums[column][row]), total(magnitudes[column][row]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sum_is_that_of_the_definition_in_any_order_of_asking() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (m, n, k) in [(1, 1, 0), (5, 35, 7), (4, 16, 8), (2 * MAX_KEPT + 3, 3, 1)] {
            let mut factor = |lines: usize, batches| {
                let values = (0..batches * lines * k).map(|_| rng.i32(-9..9).into()).collect();
                Factor { values, lines, batches, k }
            };
            let product = Product::new(factor(m, 2), factor(n, 1), true);
            for _ in 0..2000 {
                let [row, column, batch] = [m, n, 2].map(|size| rng.usize(..size));
                let terms = (0..k).map(|step| {
                    product.a.values[(batch * m + row) * k + step]
                        * product.b.values[column * k + step]
                });
                let want = (terms.clone().sum(), terms.map(f64::abs).sum());
                assert_eq!(product.at([row, column, batch]), want);
            }
        }
    }
}
