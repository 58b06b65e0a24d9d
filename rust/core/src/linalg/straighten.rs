//! The QR decomposition of a block that is nearly orthonormal already, as the image of singular vectors is.

use std::ops::Range;
use std::slice::from_ref;

use ndarray::{Array1, Array2, Order, s};

use super::cholesky::{cholesky, invert_triangle};
use super::lapack::admit;
use super::orthonormal::identity;
use super::{Backend, Cpu, Random, copy, orthonormalize, select_columns};
use crate::base::{Context, Result};

/// What is known of a block beforehand.
pub struct NearlyOrthonormal {
    /// The length of its vectors, and their number.
    pub shape: [usize; 2],
    /// The columns before these are orthonormal, and those after them are zeros.
    pub unchecked: Range<usize>,
    /// How far from orthonormal it may stay.
    pub slack: f64,
}

impl NearlyOrthonormal {
    /// Q, on the host, and R. Columns are made orthonormal in order, which takes from each what leaked into it from
    /// the earlier ones. Q leaves the backend once, by [`Backend::collect`] in this `order`.
    pub fn straighten<B: Backend>(
        &self,
        cx: &Context,
        backend: &B,
        mut block: B::Block,
        order: Order,
    ) -> Result<(Array2<f64>, Array2<f64>)> {
        let [len, width] = self.shape;
        let collect = |block| backend.collect(vec![block], len, order);
        let random = &mut Random::new(0);
        // The product of a whole block with itself is symmetric, which halves its work.
        let is_whole = 3 * self.unchecked.len() > 2 * width;
        let columns = if is_whole { 0..width } else { self.unchecked.clone() };
        let mut r = identity(width)?;
        if is_whole {
            r = backend.inner(cx, from_ref(&block), &block)?;
        } else if !columns.is_empty() {
            let products =
                backend.inner(cx, from_ref(&block), &backend.columns(cx, &block, columns.clone())?)?;
            r.slice_mut(s![columns.clone(), ..]).assign(&products.t());
            r.slice_mut(s![.., columns.clone()]).assign(&products);
        }
        let mut empty = Vec::from_iter((0..width).filter(|&j| j >= self.unchecked.end || r[[j, j]] == 0.0));
        empty.iter().for_each(|&j| r[[j, j]] = 1.0);

        let Departure { largest, row_sum } = Departure::of(&r);
        if largest <= self.slack {
            r.fill(0.0);
            r.diag_mut().fill(1.0);
        } else if row_sum <= 0.5 {
            // By Gershgorin's theorem the block is so well conditioned that one round is exact.
            let inverse = factor_and_invert(cx, &mut r, row_sum)?;
            let straight =
                backend.combine(cx, None, from_ref(&block), inverse.slice(s![.., columns.clone()]))?;
            match is_whole {
                true => block = straight,
                false => backend.set_columns(cx, &mut block, columns, &straight)?,
            }
        } else {
            let rank = self.unchecked.end;
            let (q, _, factor) =
                orthonormalize(cx, backend, &[], backend.columns(cx, &block, 0..rank)?, len, random)?;
            backend.set_columns(cx, &mut block, 0..rank, &q)?;
            r.fill(0.0);
            r.slice_mut(s![..rank, ..rank]).assign(&factor);
            empty.retain(|&j| j >= rank);
        }
        let mut q = collect(block)?;
        if !empty.is_empty() {
            complete(cx, &mut q, &empty, random)?;
            empty.iter().for_each(|&j| r[[j, j]] = 0.0);
        }
        Ok((q, r))
    }
}

/// Fills the `empty` columns of Q, which are zeros, with orthonormal vectors that are orthogonal to the others.
fn complete(cx: &Context, q: &mut Array2<f64>, empty: &[usize], random: &mut Random) -> Result<()> {
    /// A product with fewer vectors takes as long as with this many, and a factorization as this many products.
    const THIN: usize = 8;
    let (len, width) = q.dim();
    if len * empty.len().max(THIN) < THIN * width * width {
        let fresh = orthonormalize(cx, &Cpu, from_ref(q), random.block(len, empty.len())?, len, random)?.0;
        empty.iter().zip(fresh.columns()).for_each(|(&j, column)| q.column_mut(j).assign(&column));
        return Ok(());
    }
    // Long vectors are spared: the first `width` coordinates alone have room for all that are missing.
    let others = Vec::from_iter((0..width).filter(|j| empty.binary_search(j).is_err()));
    let top = select_columns(q.slice(s![..width, ..]), &others)?;
    let fresh = complement(cx, top, random)?;
    empty.iter().zip(fresh.columns()).for_each(|(&j, column)| q.slice_mut(s![..width, j]).assign(&column));
    Ok(())
}

/// Orthonormal columns that are orthogonal to these, and as many as make them a square matrix.
pub fn complement(cx: &Context, vectors: Array2<f64>, random: &mut Random) -> Result<Array2<f64>> {
    let (len, count) = vectors.dim();
    let span = if count == 0 { vec![] } else { vec![orthonormalize(cx, &Cpu, &[], vectors, len, random)?.0] };
    Ok(orthonormalize(cx, &Cpu, &span, random.block(len, len - count)?, len, random)?.0)
}

/// Two norms of `E = G - I`. Both are NaN if an entry is.
struct Departure {
    largest: f64,
    row_sum: f64,
}

impl Departure {
    fn of(gram: &Array2<f64>) -> Self {
        let greater = |a: f64, b: f64| if b > a || b.is_nan() { b } else { a };
        let mut found = Self { largest: 0.0, row_sum: 0.0 };
        let mut errors = Array1::zeros(gram.ncols());
        for (i, row) in gram.rows().into_iter().enumerate() {
            errors.zip_mut_with(&row, |error, cell| *error = cell.abs());
            errors[i] = (row[i] - 1.0).abs();
            found.largest = errors.iter().copied().fold(found.largest, greater);
            found.row_sum = greater(found.row_sum, errors.sum());
        }
        found
    }
}

/// Replaces `G = I + E` by its Cholesky factor R, given a bound on `‖E‖`, and returns `R⁻¹`.
fn factor_and_invert(cx: &Context, gram: &mut Array2<f64>, departure: f64) -> Result<Array2<f64>> {
    if departure * departure > f64::EPSILON {
        admit(gram.nrows(), 0)?;
        cholesky(cx, gram)?;
        let mut inverse = copy(gram.view())?;
        return invert_triangle(cx, &mut inverse).map(|()| inverse);
    }
    // To first order `R = I + U` and `R⁻¹ = I - U`, where U is the upper triangle of E with half its diagonal.
    for (i, mut row) in gram.rows_mut().into_iter().enumerate() {
        row.slice_mut(s![..i]).fill(0.0);
        row[i] = (row[i] + 1.0) / 2.0;
    }
    let mut inverse = -copy(gram.view())?;
    inverse.diag_mut().mapv_inplace(|cell| cell + 2.0);
    Ok(inverse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaks_of_any_size_into_any_columns_are_taken_out() {
        let (cx, random) = (&Context::default(), &mut Random::new(3));
        let (exact, ..) = orthonormalize(cx, &Cpu, &[], random.block(90, 30).unwrap(), 90, random).unwrap();
        for unchecked in [0..30, 2..29, 20..30, 15..27, 28..29, 29..29] {
            for (leak, by_columns) in
                [(1e-10, false), (1e-10, true), (1e-4, false), (1e-4, true), (1.0, true)]
            {
                let mut block = exact.clone();
                block
                    .slice_mut(s![.., unchecked.clone()])
                    .scaled_add(leak, &random.block(90, unchecked.len()).unwrap());
                block.slice_mut(s![.., unchecked.end..]).fill(0.0);
                if by_columns {
                    block = copy(block.t()).unwrap().reversed_axes();
                }
                let known = NearlyOrthonormal { shape: [90, 30], unchecked: unchecked.clone(), slack: 0.0 };
                let (q, r) = known.straighten(cx, &Cpu, block.clone(), Order::RowMajor).unwrap();
                let small = |error: &f64| error.abs() < 1e-14;
                assert!((q.t().dot(&q) - Array2::<f64>::eye(30)).iter().all(small), "{unchecked:?} {leak}");
                assert!((q.dot(&r) - &block).iter().all(small), "{unchecked:?} {leak}");
            }
        }
    }
}
