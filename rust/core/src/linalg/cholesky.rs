//! The Cholesky factor R of a Gram matrix, `RᵀR = G`, and its inverse.
//!
//! The factorization is left-looking, by panels of rows. Where LAPACK's `dpotrf` would stop at a small pivot,
//! it sets that column aside and goes on, which [`orthonormalize`](super::orthonormalize) relies on.

use ndarray::{Array1, Array2, s};

use super::lapack::invert_upper;
use super::{copy, cross_product, matmul};
use crate::base::{Context, Result, chunks};
use crate::kernel::simd::{Real, axpy, kernel};

/// A column that keeps less than this share of its squared norm is not used on others in this round.
pub const DEFER_BELOW: f64 = 1e-4;

/// The factor R from `RᵀR`, if its columns are independent enough for R's singular values to keep 12 digits.
pub fn factor_from_gram(cx: &Context, mut gram: Array2<f64>) -> Result<Option<Array2<f64>>> {
    let squares = gram.diag().to_owned();
    let pivots = cholesky(cx, &mut gram)?;
    if !pivots.iter().zip(&squares).all(|(&pivot, squares)| pivot > DEFER_BELOW * squares) {
        return Ok(None);
    }
    let mut inverse = copy(gram.view())?;
    invert_triangle(cx, &mut inverse)?;
    Ok(growth(&inverse, &squares).iter().all(|growth| growth * DEFER_BELOW <= 1.0).then_some(gram))
}

/// Inverts an upper triangular matrix: by halves, until a call of LAPACK is short.
///
/// `[A B; 0 C]⁻¹ = [A⁻¹, -A⁻¹ B C⁻¹; 0, C⁻¹]`.
pub fn invert_triangle(cx: &Context, matrix: &mut Array2<f64>) -> Result<()> {
    const WHOLE: usize = 200;
    let half = matrix.nrows() / 2;
    if matrix.nrows() <= WHOLE {
        return invert_upper(matrix);
    }
    let [mut first, mut second] =
        [copy(matrix.slice(s![..half, ..half]))?, copy(matrix.slice(s![half.., half..]))?];
    invert_triangle(cx, &mut first)?;
    invert_triangle(cx, &mut second)?;
    let corner = matmul(cx, first.view(), matrix.slice(s![..half, half..]))?;
    matrix.slice_mut(s![..half, half..]).assign(&-matmul(cx, corner.view(), second.view())?);
    matrix.slice_mut(s![..half, ..half]).assign(&first);
    matrix.slice_mut(s![half.., half..]).assign(&second);
    Ok(())
}

/// How much each column of an inverse factor magnifies errors in columns of these squared norms, squared:
/// `growth[j] = Σ inverse[i, j]² squares[i]`.
pub(super) fn growth(inverse: &Array2<f64>, squares: &Array1<f64>) -> Array1<f64> {
    let mut growth = Array1::zeros(inverse.ncols());
    for (row, square) in inverse.rows().into_iter().zip(squares) {
        growth.zip_mut_with(&row, |sum, x| *sum += x * x * square);
    }
    growth
}

/// Replaces a Gram matrix by its upper Cholesky factor, and returns the squared pivots. The row of a column
/// with a small pivot is left diagonal.
pub fn cholesky(cx: &Context, gram: &mut Array2<f64>) -> Result<Vec<f64>> {
    /// Rows that are brought up to date by one product.
    const PANEL: usize = 96;
    let order = gram.nrows();
    let least = gram.diag().mapv(|square| square * DEFER_BELOW).to_vec();
    let mut pivots = Vec::with_capacity(order);
    for rows in chunks(0..order, PANEL) {
        if rows.start > 0 {
            let [left, right] =
                [rows.end, order].map(|end| copy(gram.slice(s![..rows.start, rows.start..end])));
            gram.slice_mut(s![rows.clone(), rows.start..])
                .scaled_add(-1.0, &cross_product(cx, left?.view(), right?.view())?);
        }
        let panel = &mut gram.as_slice_mut().expect("it is row-major")[rows.start * order..rows.end * order];
        factor_rows(cx.simd, panel, &least, &mut pivots);
    }
    Ok(pivots)
}

kernel! {
    /// Takes the factor on by these rows, which earlier ones have been subtracted from.
    fn factor_rows<T: Real>(simd: S, panel: &mut [T], least: &[T], pivots: &mut Vec<T>) {
        let order = least.len();
        for i in 0..panel.len() / order {
            let j = pivots.len();
            let (done, rest) = panel.split_at_mut(i * order);
            let (left, row) = rest[..order].split_at_mut(j);
            left.fill(T::zero());
            for earlier in done.chunks_exact(order) {
                axpy(simd, row, -earlier[j], &earlier[j..]);
            }
            pivots.push(row[0]);
            if row[0] < least[j] {
                row.fill(T::zero());
                row[0] = least[j];
            }
            let inverse = row[0].sqrt().recip();
            for value in row {
                *value *= inverse;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::Random;

    #[test]
    fn a_large_factor_gives_its_gram_matrix_back_and_has_an_inverse() {
        let block = Random::new(2).block(400, 230).unwrap();
        let gram = block.t().dot(&block).as_standard_layout().into_owned();
        let r = factor_from_gram(&Context::default(), gram.clone()).unwrap().unwrap();
        assert!(r.indexed_iter().all(|((i, j), &cell)| j >= i || cell == 0.0));
        assert!((r.t().dot(&r) - gram).iter().all(|error| error.abs() < 1e-12));
        let mut inverse = r.clone();
        invert_triangle(&Context::default(), &mut inverse).unwrap();
        assert!((r.dot(&inverse) - Array2::<f64>::eye(230)).iter().all(|error| error.abs() < 1e-13));
    }
}
