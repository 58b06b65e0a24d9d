//! All eigenpairs of a small symmetric matrix, by Householder reduction and the implicit QL method (Bowdler et al.,
//! 1968). Rows have a fixed width, so that every loop is a few whole vectors and nothing is allocated.

use ndarray::{Array1, Array2, ArrayView2};

use super::{Eigen, Keep};
use crate::base::{Error, InstructionSet, Result};

/// The largest leaf of divide and conquer. A whole eigenvector then turns in the time that the next rotation takes to find.
pub const MAX_LEAF: usize = 16;
/// Up to this order QL alone is quicker than setting up the panels and merges of the general solver.
pub const MAX_SMALL: usize = 32;
/// Wilkinson's shift converges in two or three.
const MAX_SWEEPS: usize = 60;

/// `A = Rᵀ T R` for a tridiagonal T, padded to the width W.
#[repr(align(64))]
struct Reduction<const W: usize> {
    /// R.
    rows: [[f64; W]; W],
    diagonal: [f64; W],
    /// Entry i couples i and i + 1.
    off_diagonal: [f64; W],
    order: usize,
}

impl<const W: usize> Reduction<W> {
    #[inline(always)]
    fn identity(order: usize) -> Self {
        let mut rows = [[0.0; W]; W];
        (0..order).for_each(|i| rows[i][i] = 1.0);
        Self { rows, diagonal: [0.0; W], off_diagonal: [0.0; W], order }
    }

    /// Takes the reflector `H = I - τ v vᵀ` of each row from the last up: `A ← H A H` and `R ← H R`. The entries of A
    /// must be about 1 at most.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn reduce(&mut self, a: &mut [[f64; W]; W]) {
        /// Smaller entries are far below rounding, and their squares may have lost digits.
        const NEGLIGIBLE_SQUARES: f64 = 1e-200;
        for i in (1..self.order).rev() {
            let mut v = [0.0; W];
            for j in 0..W {
                v[j] = if j + 1 < i { a[i][j] } else { 0.0 };
            }
            let (squares, last) = (dot(&v, &v), a[i][i - 1]);
            (self.diagonal[i], self.off_diagonal[i - 1]) = (a[i][i], last);
            if squares < NEGLIGIBLE_SQUARES {
                continue;
            }
            let norm = (squares + last * last).sqrt().copysign(last);
            for j in 0..W {
                v[j] = if j + 1 == i { last + norm } else { v[j] };
            }
            let tau = (norm * (last + norm)).recip();
            self.off_diagonal[i - 1] = -norm;

            let (mut w, mut along) = ([0.0; W], [0.0; W]);
            for ((row, turned), &entry) in a.iter().zip(&self.rows).zip(&v[..i]) {
                for j in 0..W {
                    (w[j], along[j]) = (w[j] + entry * row[j], along[j] + entry * turned[j]);
                }
            }
            let half = tau * dot(&w, &v) / 2.0;
            for j in 0..W {
                (w[j], along[j]) = (tau * (w[j] - half * v[j]), tau * along[j]);
            }
            for (l, (row, turned)) in a.iter_mut().zip(&mut self.rows).enumerate().take(i) {
                for j in 0..W {
                    row[j] -= v[l] * w[j] + w[l] * v[j];
                }
                for j in 0..W {
                    turned[j] -= v[l] * along[j];
                }
            }
        }
        self.diagonal[0] = a[0][0];
    }

    /// Turns the rows into eigenvectors, and the diagonal into their values.
    #[inline(always)]
    fn diagonalize(&mut self) -> Result<()> {
        let Self { rows, diagonal: d, off_diagonal: e, order: n } = self;
        let mut first = 0;
        for _ in 0..MAX_SWEEPS * *n {
            let splits = |&i: &usize| e[i].abs() <= f64::EPSILON * d[i].abs().max(0.25);
            match (first..*n).find(splits) {
                Some(last) if last == first => first += 1,
                Some(last) => sweep(d, e, rows, first, last),
                None => break,
            }
        }
        if first == *n { Ok(()) } else { Err(Error::Runtime("the eigensolver did not converge".into())) }
    }
}

/// Separate sums for eight entries let the loop vectorise.
#[inline(always)]
fn dot<const W: usize>(a: &[f64; W], b: &[f64; W]) -> f64 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        for j in 0..8 {
            sums[j] += a[j] * b[j];
        }
    }
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
}

/// The eigenvalues of a tridiagonal leaf in any order, and their vectors in columns. Its norm must be about 1 at most.
pub fn solve_leaf(
    set: InstructionSet,
    diagonal: &[f64],
    off_diagonal: &[f64],
) -> Result<(Vec<f64>, Array2<f64>)> {
    let n = diagonal.len();
    let mut leaf = Reduction::<MAX_LEAF>::identity(n);
    leaf.diagonal[..n].copy_from_slice(diagonal);
    leaf.off_diagonal[..n - 1].copy_from_slice(&off_diagonal[..n - 1]);
    set.run(
        #[inline(always)]
        || leaf.diagonalize(),
    )?;
    Ok((leaf.diagonal[..n].to_vec(), Array2::from_shape_fn((n, n), |(i, j)| leaf.rows[j][i])))
}

/// [`eigh`](super::eigh) for an order from 1 to [`MAX_SMALL`].
pub fn solve(set: InstructionSet, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
    match matrix.nrows() {
        ..=MAX_LEAF => solve_in::<MAX_LEAF>(set, matrix, keep),
        _ => solve_in::<MAX_SMALL>(set, matrix, keep),
    }
}

fn solve_in<const W: usize>(set: InstructionSet, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
    #[repr(align(64))]
    struct Aligned<T>(T);
    let n = matrix.nrows();
    let (Aligned(a), mut largest) = (&mut Aligned([[0.0; W]; W]), f64::MIN_POSITIVE);
    for (i, row) in matrix.rows().into_iter().enumerate() {
        for (j, &cell) in row.iter().enumerate().take(i + 1) {
            (a[i][j], a[j][i]) = (cell, cell);
            largest = if cell.abs() > largest { cell.abs() } else { largest };
        }
    }
    // A power of two scales exactly.
    let unit = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
    let mut reduction = Reduction::<W>::identity(n);
    set.run(
        #[inline(always)]
        || {
            let gain = unit.recip();
            a[..n].as_flattened_mut().iter_mut().for_each(|cell| *cell *= gain);
            reduction.reduce(a);
            reduction.diagonalize()
        },
    )?;
    let Reduction { rows, diagonal, .. } = &reduction;
    let mut slots = Vec::from_iter(0..n);
    slots.sort_unstable_by(|&i, &j| diagonal[j].total_cmp(&diagonal[i]));
    let values: Array1<f64> = slots.iter().map(|&slot| diagonal[slot] * unit).collect();
    let count = keep.among(&values).unwrap_or(n);
    Ok(Eigen { values, vectors: Array2::from_shape_fn((n, count), |(i, j)| rows[slots[j]][i]) })
}

/// Chases a bulge from `last` up to `first`.
#[inline(always)]
fn sweep<const W: usize>(
    d: &mut [f64; W],
    e: &mut [f64; W],
    vectors: &mut [[f64; W]; W],
    first: usize,
    last: usize,
) {
    let ratio = (d[first + 1] - d[first]) / (2.0 * e[first]);
    let shift = d[first] - e[first] / (ratio + (ratio * ratio + 1.0).sqrt().copysign(ratio));
    let (mut pivot, mut sin, mut cos, mut moved) = (d[last] - shift, 1.0, 1.0, 0.0);
    let mut lower_vector = vectors[last];
    for i in (first..last).rev() {
        let (bulge, coupling) = (sin * e[i], cos * e[i]);
        let squares = bulge * bulge + pivot * pivot;
        // Where the squares underflow, the matrix has come apart and any rotation serves.
        (e[i + 1], sin, cos) = if squares < f64::MIN_POSITIVE {
            (0.0, 0.0, 1.0)
        } else {
            let norm = squares.sqrt();
            (norm, bulge / norm, pivot / norm)
        };
        let lower = d[i + 1] - moved;
        let mixed = (d[i] - lower) * sin + 2.0 * cos * coupling;
        moved = sin * mixed;
        (d[i + 1], pivot) = (lower + moved, cos * mixed - coupling);
        let upper_vector = vectors[i];
        for l in 0..W {
            let (x, y) = (upper_vector[l], lower_vector[l]);
            (lower_vector[l], vectors[i + 1][l]) = (cos * x - sin * y, sin * x + cos * y);
        }
    }
    vectors[first] = lower_vector;
    d[first] -= moved;
    (e[first], e[last]) = (pivot, 0.0);
}
