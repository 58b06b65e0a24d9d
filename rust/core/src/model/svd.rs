//! Both sides of the SVD, and ridge regression from it.

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip, s};

use super::{Rank, whole_columns, whole_shape};
use crate::base::{Context, Result, require, zeros};
use crate::linalg;
use crate::linalg::{copy, cross_product, matmul};
use crate::pass::Operator;
use crate::solver::bounds::weighted_squares;
use crate::solver::{Decomposition, Goal, Options, Spectrum, Weighting, decompose, left_vectors, other_side};

/// `X ≈ u diag(s) vt`.
#[derive(Clone, Debug)]
pub struct Svd {
    /// n × k, with orthonormal columns.
    pub u: Array2<f64>,
    /// Descending. Those of null directions are 0.
    pub s: Array1<f64>,
    /// k × p, with orthonormal rows.
    pub vt: Array2<f64>,
}

/// The thin SVD, or its `k` leading triplets. See [`Weighting::column_epsilons`] for the last argument.
pub fn svd(
    cx: &Context,
    op: &impl Operator,
    k: Option<usize>,
    options: &Options,
    column_epsilons: Option<Array1<f64>>,
) -> Result<Svd> {
    triplets(cx, op, k, options, column_epsilons, true)
}

/// [`svd`]. With `takes_scores`, U may come from the eigenvectors of wide data, and not from the product `X V`.
fn triplets(
    cx: &Context,
    op: &impl Operator,
    k: Option<usize>,
    options: &Options,
    column_epsilons: Option<Array1<f64>>,
    takes_scores: bool,
) -> Result<Svd> {
    /// `Uᵀ X V` may be this many roundings of `X v` off the diagonal.
    const SLACK: f64 = 16.0;
    let shape = whole_shape(op);
    let most = shape[0].min(shape[1]);
    if let Some(k) = k.filter(|_| most > 0) {
        require!((1..=most).contains(&k), "k={k} must be between 1 and {most}, the shorter side of X");
    }
    let rank = k.map_or(Rank::All, Rank::Count);
    rank.check(shape, false)?;
    let precision = op.facts().element.precision();
    let goal = Goal { centre: false, standardize: false, want: rank.want(shape, precision), takes_scores };
    let weighting = Weighting { column_epsilons, ..Default::default() };
    weighting.counted_shape(shape)?;
    let Decomposition { survey, spectrum, is_graded, .. } = decompose(cx, op, goal, &weighting, options)?;
    let (rank, mut singular, mut axes) = (spectrum.rank(), spectrum.singular, spectrum.axes.into_double(cx)?);
    let (mut u, r) = match spectrum.scores.filter(rows_are_alike) {
        Some(scores) => left_vectors(cx, scores, &singular, precision)?,
        None => other_side(cx, op, &survey.reading, axes.t(), &singular, 0)?,
    };
    let roundings = match is_graded {
        true => (weighted_squares(axes.t(), survey.null.column_squares()) + singular.pow2()).sqrt(),
        false => Array1::from_elem(singular.len(), singular[0]),
    };
    let limits = roundings * (SLACK * precision.epsilon().max(1e-15));
    // R is upper triangular, and its columns for null directions are zeros.
    let is_off = |&i: &usize| {
        (r[[i, i]] - singular[i]).abs() > limits[i]
            || Zip::from(r.slice(s![i, i + 1..]))
                .and(limits.slice(s![i + 1..]))
                .any(|cell, &limit| cell.abs() > limit)
    };
    if let Some(first) = (0..rank).find(is_off) {
        // The Gram matrix loses most in the small values. Turning both sides within the span of those that
        // are off makes the product exact.
        let turn = linalg::svd(cx, copy(r.slice(s![first..rank, first..rank]))?, is_graded)?;
        let left = matmul(cx, u.slice(s![.., first..rank]), turn.u.view())?;
        let right = matmul(cx, turn.vt.view(), axes.slice(s![first..rank, ..]))?;
        u.slice_mut(s![.., first..rank]).assign(&left);
        axes.slice_mut(s![first..rank, ..]).assign(&right);
        singular.slice_mut(s![first..rank]).assign(&turn.s);
        let turned = Spectrum::new(cx, singular, axes, Some(&mut u), &survey, is_graded)?;
        (singular, axes) = (turned.singular, turned.axes.into_double(cx)?);
    }
    Ok(Svd { u, s: singular * survey.unit, vt: whole_columns(op.facts().support, axes, 0.0)? })
}

/// Whether all rows are of about one size. Eigenvectors err alike in all their entries, so only a product keeps the
/// digits of a tiny row, and the zeros of an empty one.
fn rows_are_alike(scores: &Array2<f64>) -> bool {
    /// Of the largest row's sum of squares. Such a row loses three digits.
    const LEAST_SHARE: f64 = 1e-6;
    let squares = scores.pow2().sum_axis(Axis(1));
    let largest = squares.fold(0.0, |largest, &square| square.max(largest));
    squares.iter().all(|&square| square > LEAST_SHARE * largest)
}

/// The coefficients that minimise `‖X w - y‖² + α ‖w‖²`, one column for each α. α = 0 gives the
/// least-squares solution of least norm.
pub fn ridge(
    cx: &Context,
    op: &impl Operator,
    y: ArrayView1<f64>,
    alphas: ArrayView1<f64>,
    column_epsilons: Option<Array1<f64>>,
) -> Result<Array2<f64>> {
    let rows = op.facts().shape[0];
    require!(y.len() == rows, "y has {} values, but X has {rows} rows", y.len());
    for (row, value) in y.iter().enumerate() {
        require!(
            value.is_finite(),
            "y holds {} at row {row}",
            if value.is_nan() { "NaN" } else { "infinity" }
        );
    }
    for alpha in alphas {
        require!((0.0..f64::INFINITY).contains(alpha), "alphas must be finite and at least 0, not {alpha}");
    }
    // The product gives copies of a row the same row of U, so the differences of their y cancel.
    let Svd { u, s, vt } = triplets(cx, op, None, &Options::default(), column_epsilons, false)?;
    let along = cross_product(cx, u.view(), y.insert_axis(Axis(1)))?;
    let filter =
        |(i, j): (usize, usize)| if s[i] > 0.0 { along[[i, 0]] / (s[i] + alphas[j] / s[i]) } else { 0.0 };
    let mut filtered = zeros(s.len(), alphas.len())?;
    filtered.indexed_iter_mut().for_each(|(place, cell)| *cell = filter(place));
    cross_product(cx, vt.view(), filtered.view())
}
