//! All eigenpairs of a small symmetric tridiagonal matrix, by the implicit QL method (Bowdler et al., 1968).

use ndarray::Array2;

use crate::base::{Error, InstructionSet, Result};

/// The largest order. A whole eigenvector then turns in the time that the next rotation takes to find.
pub const MAX_LEAF: usize = 16;
/// Wilkinson's shift converges in two or three.
const MAX_SWEEPS: usize = 60;

/// The eigenvalues in any order, and their vectors in columns. The matrix must have a norm of about 1 at most.
pub fn solve(set: InstructionSet, diagonal: &[f64], off_diagonal: &[f64]) -> Result<(Vec<f64>, Array2<f64>)> {
    let n = diagonal.len();
    let (mut d, mut e, mut vectors) = ([0.0; MAX_LEAF], [0.0; MAX_LEAF], [[0.0; MAX_LEAF]; MAX_LEAF]);
    d[..n].copy_from_slice(diagonal);
    e[..n - 1].copy_from_slice(&off_diagonal[..n - 1]);
    (0..n).for_each(|i| vectors[i][i] = 1.0);
    let converged = set.run(
        #[inline(always)]
        || {
            let mut first = 0;
            for _ in 0..MAX_SWEEPS * n {
                let splits = |&i: &usize| e[i].abs() <= f64::EPSILON * d[i].abs().max(0.25);
                match (first..n).find(splits) {
                    Some(last) if last == first => first += 1,
                    Some(last) => sweep(&mut d, &mut e, &mut vectors, first, last),
                    None => break,
                }
            }
            first == n
        },
    );
    if !converged {
        return Err(Error::Runtime("the eigensolver did not converge".into()));
    }
    Ok((d[..n].to_vec(), Array2::from_shape_fn((n, n), |(i, j)| vectors[j][i])))
}

/// Chases a bulge from `last` up to `first`.
#[inline(always)]
fn sweep(
    d: &mut [f64; MAX_LEAF],
    e: &mut [f64; MAX_LEAF],
    vectors: &mut [[f64; MAX_LEAF]; MAX_LEAF],
    first: usize,
    last: usize,
) {
    let ratio = (d[first + 1] - d[first]) / (2.0 * e[first]);
    let shift = d[first] - e[first] / (ratio + (ratio * ratio + 1.0).sqrt().copysign(ratio));
    let (mut pivot, mut sin, mut cos, mut moved) = (d[last] - shift, 1.0, 1.0, 0.0);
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
        let (mut x, mut y) = (vectors[i], vectors[i + 1]);
        for l in 0..MAX_LEAF {
            (x[l], y[l]) = (cos * x[l] - sin * y[l], sin * x[l] + cos * y[l]);
        }
        (vectors[i], vectors[i + 1]) = (x, y);
    }
    d[first] -= moved;
    (e[first], e[last]) = (pivot, 0.0);
}
