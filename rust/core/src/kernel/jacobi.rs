//! Gram matrices, their eigenpairs and products, for small matrices that lie one in each vector lane.
//!
//! All matrices are column-major. Jacobi's method takes the same steps in every lane, and unlike methods that
//! first reduce the matrix, it finds the small eigenvalues of a badly scaled one (Demmel and Veselić, 1992).

use pulp::Simd;

use super::lanes::Lanes;

/// The side of a register block.
const BLOCK: usize = 3;
/// Convergence is quadratic, and takes 3 to 12.
const MAX_SWEEPS: usize = 40;
/// An off-diagonal entry whose square is below this counts as zero, so that no rotation underflows.
const TINY_SQUARE: f64 = 1e-290;

/// Writes the lower triangle of `AᵀA`, for an A of `m` columns.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub fn gram<S: Simd>(a: &[Lanes<S>], m: usize, gram: &mut [Lanes<S>]) {
    let rows = a.len() / m;
    for first_j in (0..m).step_by(BLOCK) {
        for first_i in (first_j..m).step_by(BLOCK) {
            let left = columns_from(a, rows, m, first_i);
            let right = columns_from(a, rows, m, first_j);
            let mut sums = [[a[0].constant(0.0); BLOCK]; BLOCK];
            for row in 0..rows {
                for j in 0..BLOCK {
                    for i in 0..BLOCK {
                        sums[j][i] = left[i][row].mul_add(right[j][row], sums[j][i]);
                    }
                }
            }
            for j in 0..BLOCK {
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
    for _ in 0..MAX_SWEEPS {
        moved = zero;
        for p in 0..m {
            for q in p + 1..m {
                moved = moved.max(annihilate(g, m, vectors, [p, q], active));
            }
        }
        if moved.is_zero() {
            break;
        }
    }
    moved
}

/// Rotates in the plane p < q to make `g[q, p]` zero. The result is 1 in the lanes that needed it.
#[inline(always)]
fn annihilate<S: Simd>(
    g: &mut [Lanes<S>],
    m: usize,
    vectors: &mut [Lanes<S>],
    [p, q]: [usize; 2],
    active: Lanes<S>,
) -> Lanes<S> {
    let zero = active.constant(0.0);
    let one = active.constant(1.0);
    let [gpp, gqq, gqp] = [g[p * m + p], g[q * m + q], g[p * m + q]];
    let negligible = (gpp * gqq).abs().mul_add(one.constant(f64::EPSILON.powi(2)), one.constant(TINY_SQUARE));
    let needed = (gqp * gqp).if_above(negligible, active, zero);
    if needed.is_zero() {
        return zero;
    }
    // The smaller root of tan² + (gap / gqp) tan = 1.
    let gap = gqq - gpp;
    let twice = gqp + gqp;
    let radius = gap.mul_add(gap, twice * twice).sqrt();
    let sum = gap.abs() + radius;
    let tan = needed.if_above(zero, zero.if_above(gap, zero - twice, twice) / sum, zero);
    let cos = needed.if_above(zero, (sum / (radius + radius)).sqrt(), one);
    let rotation = Rotation { cos, sin: tan * cos, minus_sin: zero - tan * cos };

    g[p * m + p] = gpp - tan * gqp;
    g[q * m + q] = gqq + tan * gqp;
    g[p * m + q] = needed.if_above(zero, zero, gqp);
    // The next rotation waits for the first of these.
    for i in q + 1..m {
        rotation.apply(g, p * m + i, q * m + i);
    }
    for i in p + 1..q {
        rotation.apply(g, p * m + i, i * m + q);
    }
    for i in 0..p {
        rotation.apply(g, i * m + p, i * m + q);
    }
    for i in 0..m {
        rotation.apply(vectors, p * m + i, q * m + i);
    }
    needed
}

struct Rotation<S> {
    cos: Lanes<S>,
    sin: Lanes<S>,
    minus_sin: Lanes<S>,
}

impl<S: Simd> Rotation<S> {
    #[inline(always)]
    fn apply(&self, cells: &mut [Lanes<S>], first: usize, second: usize) {
        let [x, y] = [cells[first], cells[second]];
        cells[first] = self.minus_sin.mul_add(y, self.cos * x);
        cells[second] = self.sin.mul_add(x, self.cos * y);
    }
}
