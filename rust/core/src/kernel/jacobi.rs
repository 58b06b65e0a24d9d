//! Gram matrices, their eigenpairs and products, for small matrices that lie one in each vector lane.
//!
//! All matrices are column-major. Jacobi's method takes the same steps in every lane, and unlike methods that
//! first reduce the matrix, it finds the small eigenvalues of a badly scaled one (Demmel and Veselić, 1992).

use pulp::Simd;

use super::lanes::Lanes;
use crate::base::chunks;

/// The side of a register block.
const BLOCK: usize = 3;
/// Angles that are found together, so that their square roots and divisions overlap.
const OVERLAPPED: usize = 8;
/// Convergence is quadratic, and takes 3 to 12.
const MAX_SWEEPS: usize = 40;
/// An off-diagonal entry whose square is below this counts as zero, so that no rotation underflows.
const TINY_SQUARE: f64 = 1e-290;

/// Writes the lower triangle of `AᵀA`, for an A of `m` columns.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn gram<S: Simd>(a: &[Lanes<S>], m: usize, gram: &mut [Lanes<S>]) {
    let rows = a.len() / m;
    // Each sum takes two of 16 registers, so those hold a block of two columns.
    let width = if S::REGISTER_COUNT >= 32 { BLOCK } else { BLOCK - 1 };
    for first_j in (0..m).step_by(width) {
        for first_i in (first_j..m).step_by(BLOCK) {
            let left = columns_from(a, rows, m, first_i);
            let right = columns_from(a, rows, m, first_j);
            let mut sums = [[a[0].constant(0.0); BLOCK]; BLOCK];
            for row in 0..rows {
                for j in 0..width {
                    for i in 0..BLOCK {
                        sums[j][i] = left[i][row].mul_add(right[j][row], sums[j][i]);
                    }
                }
            }
            for j in 0..width {
                for i in 0..BLOCK {
                    gram[(first_j + j).min(m - 1) * m + (first_i + i).min(m - 1)] = sums[j][i];
                }
            }
        }
    }
}

/// A block of columns. Those past the last repeat it.
#[inline(always)]
fn columns_from<T>(a: &[T], rows: usize, m: usize, first: usize) -> [&[T]; BLOCK] {
    let column = |j: usize| &a[j.min(m - 1) * rows..][..rows];
    [column(first), column(first + 1), column(first + 2)]
}

/// `A ← A J`, for an m × m J. `row` is scratch space for m values.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn multiply_in_place<S: Simd>(a: &mut [Lanes<S>], factor: &[Lanes<S>], row: &mut [Lanes<S>]) {
    let m = row.len();
    let rows = a.len() / m;
    for i in 0..rows {
        for j in 0..m {
            row[j] = a[j * rows + i];
        }
        for first in (0..m).step_by(BLOCK) {
            let weights = columns_from(factor, m, m, first);
            let mut sums = [row[0].constant(0.0); BLOCK];
            for term in 0..m {
                for j in 0..BLOCK {
                    sums[j] = row[term].mul_add(weights[j][term], sums[j]);
                }
            }
            for j in 0..BLOCK {
                a[(first + j).min(m - 1) * rows + i] = sums[j];
            }
        }
    }
}

/// Diagonalizes the symmetric G, given by its lower triangle: `G ← Jᵀ G J`. J is written to `vectors`.
///
/// `active` is 1 in the lanes to solve. The others are 0, and get `J = I`. The result is 1 in the lanes that did
/// not converge.
#[inline(always)]
pub fn diagonalize<S: Simd>(
    g: &mut [Lanes<S>],
    m: usize,
    vectors: &mut [Lanes<S>],
    active: Lanes<S>,
) -> Lanes<S> {
    let zero = active.constant(0.0);
    let one = active.constant(1.0);
    vectors.fill(zero);
    for j in 0..m {
        vectors[j * m + j] = one;
    }
    let mut moved = zero;
    let mut pending = [Rotation { plane: [0, 0], cos: one, sin: zero }; OVERLAPPED];
    for _ in 0..MAX_SWEEPS {
        moved = zero;
        // The planes with one p + q are disjoint. Taking them together is equivalent to the order by rows.
        for sum in 1..2 * m - 2 {
            for planes in chunks((sum + 1).saturating_sub(m)..sum.div_ceil(2), OVERLAPPED) {
                let mut count = 0;
                for p in planes {
                    let needed = needs_rotation(g, m, [p, sum - p]) * active;
                    if !needed.is_zero() {
                        moved = moved.max(needed);
                        pending[count] = Rotation::annihilate(g, m, [p, sum - p], needed);
                        count += 1;
                    }
                }
                for &rotation in &pending[..count] {
                    rotation.apply(g, m, vectors);
                }
            }
        }
        if moved.is_zero() {
            break;
        }
    }
    moved
}

/// 1 in the lanes where `|g[q, p]| > eps √(g[p, p] g[q, q])`, and 0 in the others.
#[inline(always)]
fn needs_rotation<S: Simd>(g: &[Lanes<S>], m: usize, [p, q]: [usize; 2]) -> Lanes<S> {
    let entry = g[p * m + q];
    let product = (g[p * m + p] * g[q * m + q]).abs();
    let negligible = product.mul_add(entry.constant(f64::EPSILON.powi(2)), entry.constant(TINY_SQUARE));
    (entry * entry).if_above(negligible, entry.constant(1.0), entry.constant(0.0))
}

#[derive(Clone, Copy)]
struct Rotation<S> {
    /// p < q.
    plane: [usize; 2],
    cos: Lanes<S>,
    sin: Lanes<S>,
}

impl<S: Simd> Rotation<S> {
    /// Rotates the 2 × 2 block of this plane to make `g[q, p]` zero, in the lanes where `needed` is 1.
    #[inline(always)]
    fn annihilate(g: &mut [Lanes<S>], m: usize, [p, q]: [usize; 2], needed: Lanes<S>) -> Self {
        let zero = needed.constant(0.0);
        let [gpp, gqq, gqp] = [g[p * m + p], g[q * m + q], g[p * m + q]];
        // The smaller root of tan² + (gap / gqp) tan = 1.
        let gap = gqq - gpp;
        let twice = gqp + gqp;
        let radius = gap.mul_add(gap, twice * twice).sqrt();
        let sum = gap.abs() + radius;
        let tan = needed.if_above(zero, zero.if_above(gap, zero - twice, twice) / sum, zero);
        let cos = needed.if_above(zero, (sum / (radius + radius)).sqrt(), zero.constant(1.0));
        g[p * m + p] = gpp - tan * gqp;
        g[q * m + q] = gqq + tan * gqp;
        g[p * m + q] = needed.if_above(zero, zero, gqp);
        Self { plane: [p, q], cos, sin: tan * cos }
    }

    /// Rotates the rest of G, and the vectors.
    #[inline(always)]
    fn apply(self, g: &mut [Lanes<S>], m: usize, vectors: &mut [Lanes<S>]) {
        let [p, q] = self.plane;
        let (before, from_p) = g.split_at_mut(p * m);
        let (column_p, after_p) = from_p.split_at_mut(m);
        let (between, column_q) = after_p.split_at_mut((q - p - 1) * m);
        for i in 0..p {
            let column = &mut before[i * m..][..m];
            [column[p], column[q]] = self.of(column[p], column[q]);
        }
        for (i, x) in column_p[p + 1..q].iter_mut().enumerate() {
            [*x, between[i * m + q]] = self.of(*x, between[i * m + q]);
        }
        for (x, y) in column_p[q + 1..].iter_mut().zip(&mut column_q[q + 1..m]) {
            [*x, *y] = self.of(*x, *y);
        }
        let (left, right) = vectors.split_at_mut(q * m);
        for (x, y) in left[p * m..][..m].iter_mut().zip(&mut right[..m]) {
            [*x, *y] = self.of(*x, *y);
        }
    }

    #[inline(always)]
    fn of(self, x: Lanes<S>, y: Lanes<S>) -> [Lanes<S>; 2] {
        [(x.constant(0.0) - self.sin).mul_add(y, self.cos * x), self.sin.mul_add(x, self.cos * y)]
    }
}
