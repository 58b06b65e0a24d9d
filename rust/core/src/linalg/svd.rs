//! The SVD of a square host matrix R.
//!
//! LAPACK's errs by `eps s₁`, runs on one thread and cannot be interrupted. So a large or graded matrix is *peeled*
//! instead. With B = R and V = I to start, each round
//!
//! 1. solves `BᵀB = W Λ Wᵀ`, and sets `B ← B W`, `V ← V W`;
//! 2. sets aside the layer of columns whose eigenvalues are within a safe range of the largest;
//! 3. takes what rounding left of that layer out of the other columns, by one Newton step.
//!
//! `B = R V` holds throughout, and ends with orthogonal columns, whose norms are the singular values. As in
//! one-sided Jacobi, each column only gets errors relative to its own norm.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use ndarray_linalg::{JobSvd, SVDDCInto};

use super::lapack::admit;
use super::{
    Cpu, Eigen, Keep, Random, copy, cross_product, decouple, descending, eigh, matmul, orthonormalize,
    project_out, select_columns, side_by_side, stack_factors,
};
use crate::base::{Context, Error, Result, zeros};

/// The largest dimension that LAPACK solves whole, in about half a second.
const WHOLE: usize = 1200;
/// The range of eigenvalues in one layer. Its columns are then orthogonal to `1e4 eps`.
const LAYER: f64 = 1e4;
/// A column with less than this share of the largest squared norm sits a round out, or the eigensolver would mix
/// it with far larger ones. Its angle to the layer is then below `√(1e4 · 1e-20)`, so the Newton step is exact.
pub const SITS_OUT: f64 = 1e-20;

/// `u diag(s) vt`, with s descending.
pub struct Svd {
    pub u: Array2<f64>,
    pub s: Array1<f64>,
    pub vt: Array2<f64>,
}

/// See [`squared_svd`] for `graded`.
pub fn svd(cx: &Context, factor: Array2<f64>, graded: bool) -> Result<Svd> {
    if !graded && suits_lapack(&factor) { whole(factor) } else { peel(cx, factor)?.into_svd(cx) }
}

/// The squared singular values and the right vectors of a triangular matrix. With `graded` their errors are
/// relative to the norm of each column, and not to the largest singular value.
pub fn squared_svd(cx: &Context, factor: Array2<f64>, graded: bool) -> Result<Eigen> {
    if !graded && suits_lapack(&factor) {
        return whole(factor)
            .map(|Svd { s, vt, .. }| Eigen { values: s.pow2(), vectors: vt.reversed_axes() });
    }
    if !graded {
        return peel(cx, factor)
            .map(|Columns { vectors, images }| Eigen { values: column_squares(images.view()), vectors });
    }
    // B holds the rounding of every round. Formed anew, and with each column clear of the larger ones, it holds that
    // only to second order.
    let vectors = peel(cx, copy(factor.view())?)?.vectors;
    let images = matmul(cx, factor.view(), vectors.view())?;
    let values = stack_factors(cx, &[images.view()])?.diag().pow2();
    let order = descending(&values);
    Ok(Eigen { values: values.select(Axis(0), &order), vectors: select_columns(vectors.view(), &order)? })
}

/// One layer is quicker than LAPACK, and many are slower. A factor's singular values span at least as much as its
/// diagonal.
fn suits_lapack(factor: &Array2<f64>) -> bool {
    let squares = factor.diag().pow2();
    let least = squares.fold(f64::INFINITY, |least, &square| square.min(least));
    factor.nrows() <= WHOLE && squares.iter().any(|&square| square > LAYER * least)
}

fn whole(matrix: Array2<f64>) -> Result<Svd> {
    // Two factors, and three times as much workspace.
    admit(matrix.nrows(), 5 * matrix.len())?;
    match matrix
        .svddc_into(JobSvd::Some)
        .map_err(|error| Error::Runtime(format!("LAPACK failed: {error}")))?
    {
        (Some(u), s, Some(vt)) => Ok(Svd { u, s, vt }),
        _ => unreachable!("both factors were asked for"),
    }
}

fn column_squares(matrix: ArrayView2<f64>) -> Array1<f64> {
    let mut squares = Array1::zeros(matrix.ncols());
    matrix.rows().into_iter().for_each(|row| squares.zip_mut_with(&row, |sum, x| *sum += x * x));
    squares
}

/// Some columns of V, and the same of B.
struct Columns {
    vectors: Array2<f64>,
    images: Array2<f64>,
}

impl Columns {
    fn map(&self, change: impl Fn(ArrayView2<f64>) -> Result<Array2<f64>>) -> Result<Self> {
        Ok(Self { vectors: change(self.vectors.view())?, images: change(self.images.view())? })
    }

    fn select(&self, columns: &[usize]) -> Result<Self> {
        self.map(|matrix| select_columns(matrix, columns))
    }

    fn joined(parts: Vec<Self>, height: usize) -> Result<Self> {
        let (vectors, images): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (Ok(part.vectors), Ok(part.images))).unzip();
        Ok(Self { vectors: side_by_side(height, vectors)?, images: side_by_side(height, images)? })
    }

    fn into_svd(self, cx: &Context) -> Result<Svd> {
        let s = column_squares(self.images.view()).sqrt();
        let (mut u, _, r) = orthonormalize(cx, &Cpu, &[], self.images, s.len(), &mut Random::new(0))?;
        u *= &r.diag().signum();
        Ok(Svd { u, s, vt: self.vectors.reversed_axes() })
    }
}

/// V and B, by descending norm.
fn peel(cx: &Context, matrix: Array2<f64>) -> Result<Columns> {
    let dimension = matrix.nrows();
    let mut left = Columns { vectors: zeros(dimension, dimension)?, images: matrix };
    left.vectors.diag_mut().fill(1.0);
    // Below the rounding of the smallest column there is nothing to tell apart.
    let least = column_squares(left.images.view())
        .into_iter()
        .filter(|&square| square > 0.0)
        .fold(f64::INFINITY, f64::min);
    let floor = f64::EPSILON.powi(2) * least;
    let mut layers = Vec::new();
    loop {
        let squares = column_squares(left.images.view());
        let largest = squares.fold(0.0, |largest, &square| square.max(largest));
        if largest <= floor {
            layers.push(left);
            break;
        }
        let (active, idle): (Vec<_>, Vec<_>) =
            (0..squares.len()).partition(|&j| squares[j] >= SITS_OUT * largest);
        let idle = left.select(&idle)?;
        let active = if idle.images.is_empty() { left } else { left.select(&active)? };
        let gram = cross_product(cx, active.images.view(), active.images.view())?;
        let Eigen { values, vectors: turn } = eigh(cx, gram.view(), Keep::Count(gram.nrows()))?;
        drop(gram);
        let count = values.iter().take_while(|&value| value * LAYER >= values[0]).count();
        let layer = active.map(|matrix| matmul(cx, matrix, turn.slice(s![.., ..count])))?;
        let lower = active.map(|matrix| matmul(cx, matrix, turn.slice(s![.., count..])))?;
        let rest = Columns::joined(vec![lower, idle], dimension)?;

        let mut leak = cross_product(cx, layer.images.view(), rest.images.view())?;
        leak.rows_mut().into_iter().zip(&values).for_each(|(mut row, &value)| row /= value);
        let [layer_vectors, vectors] = decouple(cx, [layer.vectors, rest.vectors], &leak)?;
        let [layer_images, images] = decouple(cx, [layer.images, rest.images], &leak)?;
        // The eigensolver's loss of orthogonality would otherwise swamp the tiny entries of the layer's vectors.
        let layer_vectors = project_out(cx, &Cpu, std::slice::from_ref(&vectors), layer_vectors)?.0;
        layers.push(Columns { vectors: layer_vectors, images: layer_images });
        left = Columns { vectors, images };
    }
    let all = Columns::joined(layers, dimension)?;
    all.select(&descending(&column_squares(all.images.view())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peeling_is_as_stable_as_lapack() {
        const N: usize = 230;
        let spectra: [fn(usize) -> f64; 6] = [
            |i| 0.85f64.powi(i as i32),
            |i| 1.0 / (1 + i) as f64,
            |i| f64::from(i < 40),
            |i| if i < 3 { 1e40 } else { 1e38 * (1.0 + 1e-9 * (N - i) as f64) },
            |i| 0.01f64.powi(i as i32 / 50),
            |_| 0.0,
        ];
        let (cx, random) = (&Context::default(), &mut Random::new(4));
        for planted in spectra.map(|spectrum| Array1::from_shape_fn(N, spectrum)) {
            let [left, right] = [(); 2]
                .map(|()| orthonormalize(cx, &Cpu, &[], random.block(N, N).unwrap(), N, random).unwrap().0);
            let matrix = (left * &planted).dot(&right);
            let (Svd { u, s, vt }, reference) =
                (peel(cx, matrix.clone()).unwrap().into_svd(cx).unwrap(), whole(matrix.clone()).unwrap());
            let within = |limit: f64| move |error: &f64| error.abs() <= limit;
            assert!(
                (&s - &reference.s).iter().all(within(100.0 * f64::EPSILON * planted[0])),
                "{s} {planted}"
            );
            assert!(((&u * &s).dot(&vt) - &matrix).iter().all(within(20.0 * f64::EPSILON * planted[0])));
            for vectors in [u.view(), vt.t()] {
                assert!((vectors.t().dot(&vectors) - Array2::<f64>::eye(N)).iter().all(within(1e-13)));
            }
        }
    }

    /// The singular values of `Q D` are the entries of D, in whatever order its columns come.
    #[test]
    fn peeling_keeps_the_digits_of_tiny_columns() {
        const N: usize = 60;
        let (cx, random) = (&Context::default(), &mut Random::new(5));
        let q = orthonormalize(cx, &Cpu, &[], random.block(N, N).unwrap(), N, random).unwrap().0;
        let norm = |rank: usize| 0.3f64.powi(rank as i32);
        let found = squared_svd(cx, q * Array1::from_shape_fn(N, |j| norm(7 * j % N)), true).unwrap().values;
        assert!(
            found.iter().enumerate().all(|(i, value)| (value.sqrt() / norm(i) - 1.0).abs() < 1e-13),
            "{found}"
        );
    }
}
