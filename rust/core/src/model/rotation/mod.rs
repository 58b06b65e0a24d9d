//! Rotating loadings so that each factor has few large ones: `P = L T`.

mod varimax;

use std::str::FromStr;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis};

use self::varimax::varimax;
use super::Model;
use crate::base::{Context, Error, Result, ensure_room, require};
use crate::linalg::{Svd, cross_product, descending, matmul, svd};
use crate::solver::sign;

/// The most copies of the loadings that exist at a time beside them. They are allocated unchecked.
const TEMPORARIES: usize = 4;
/// A row of loadings below this share of the longest is rounding error, and has no direction.
const NULL_ROW: f64 = 64.0 * f64::EPSILON;
/// A matrix of a greater condition number would leave its inverse less than the promised accuracy.
const MAX_CONDITION: f64 = 1e8;
/// The most that a factor's `(Φ⁻¹)ⱼⱼ = 1 / (1 - R²)` may be, where R is its multiple correlation with the others.
/// The terms of `P Φ Pᵀ` cancel by this factor, and beyond it float32 would miss the promised accuracy.
const MAX_INFLATION: f64 = 1e3;
const MERGED: &str =
    "promax would merge two factors into one; use varimax, rotate fewer components, or fit with scale=True";

/// What a rotation aims at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotationMethod {
    /// Uncorrelated factors, with Kaiser's normalization.
    Varimax,
    /// Correlated factors, fitted to the fourth powers of the varimax loadings (Hendrickson and White, 1964).
    Promax,
}

impl FromStr for RotationMethod {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "varimax" => Ok(Self::Varimax),
            "promax" => Ok(Self::Promax),
            _ => Err(Error::Invalid(format!("method must be 'varimax' or 'promax', not '{name}'"))),
        }
    }
}

/// Rotated factors, by falling variance, each with its largest loading positive.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// The pattern P, p × k.
    pub loadings: Array2<f64>,
    /// T, k × k.
    pub matrix: Array2<f64>,
    /// T⁻¹. It takes a row's whitened scores to those of the factors.
    pub inverse: Array2<f64>,
    /// Of the factors: `Φ = (TᵀT)⁻¹`.
    pub correlations: Array2<f64>,
    /// `diag(Φ PᵀP)`. They add up to the variances of the components. That of a small factor is negative if it
    /// cancels more of a correlated one than it adds.
    pub variances: Array1<f64>,
    /// The variances over their sum.
    pub shares: Array1<f64>,
}

impl Model<'_> {
    /// Rotates the loadings L.
    pub fn rotate(&self, cx: &Context, method: RotationMethod) -> Result<Rotation> {
        let deviations = self.deviations()?;
        let loadings = self.loadings()?;
        let k = deviations.len();
        require!(k > 0, "the model has no components to rotate");
        require!(loadings.iter().all(|x| x.is_finite()), "components_ must be finite");
        if let Some(null) = deviations.iter().position(|&deviation| deviation <= 0.0) {
            let advice = if null > 0 { format!("; keep only the first {null}") } else { String::new() };
            return Err(Error::Invalid(format!("component {} has no variance to rotate{advice}", null + 1)));
        }
        ensure_room(TEMPORARIES * (loadings.len() + loadings.nrows() + k * k))?;
        // Fourth powers must neither overflow nor vanish.
        let unit = largest(deviations.view());
        let loadings = (loadings / unit).as_standard_layout().into_owned();
        let orthogonal = varimax(cx, with_unit_rows(&loadings).view())?;
        let [matrix, inverse] = match method {
            RotationMethod::Varimax => [orthogonal.clone(), orthogonal.reversed_axes()],
            RotationMethod::Promax => promax(cx, &loadings, orthogonal.view())?,
        };
        let pattern = matmul(cx, loadings.view(), matrix.view())?;
        let correlations = match method {
            RotationMethod::Varimax => Array2::eye(k),
            RotationMethod::Promax => matmul(cx, inverse.view(), inverse.t())?,
        };
        let variances =
            (&correlations * &cross_product(cx, pattern.view(), pattern.view())?).sum_axis(Axis(1));

        let order = descending(&variances);
        let signs: Array1<f64> =
            order.iter().map(|&j| sign(pattern.column(j), self.float_type().promise())).collect();
        let arranged = |columns: ArrayView2<f64>| columns.select(Axis(1), &order) * &signs;
        let variances = variances.select(Axis(0), &order);
        Ok(Rotation {
            loadings: arranged(pattern.view()) * unit,
            matrix: arranged(matrix.view()),
            inverse: arranged(inverse.t()).reversed_axes(),
            correlations: arranged(arranged(correlations.view()).t()),
            shares: &variances / variances.sum(),
            variances: variances * unit * unit,
        })
    }
}

fn largest(values: ArrayView1<f64>) -> f64 {
    values.fold(0.0, |largest, value| value.abs().max(largest))
}

/// Kaiser's normalization, by which every variable counts alike. Null rows are left out: as zeros they would
/// still count in the criterion's means.
fn with_unit_rows(loadings: &Array2<f64>) -> Array2<f64> {
    let lengths = loadings.map_axis(Axis(1), |row| row.dot(&row).sqrt());
    let least = NULL_ROW * largest(lengths.view());
    let kept = Vec::from_iter((0..lengths.len()).filter(|&row| lengths[row] > least));
    loadings.select(Axis(0), &kept) / lengths.select(Axis(0), &kept).insert_axis(Axis(1))
}

/// T and T⁻¹. With B the varimax loadings, T solves `L T ≈ B ∘ |B|³` by least squares, and its columns are scaled so
/// that `diag((TᵀT)⁻¹) = 1`. The columns of L are orthogonal, so the normal equations lose nothing.
fn promax(cx: &Context, loadings: &Array2<f64>, varimax: ArrayView2<f64>) -> Result<[Array2<f64>; 2]> {
    let rotated = matmul(cx, loadings.view(), varimax)?;
    let target = (&rotated / &rotated.map_axis(Axis(0), largest)).mapv_into(|x| x * x.abs().powi(3));
    let peaks = loadings.map_axis(Axis(0), largest);
    let balanced = loadings / &peaks;
    let normal = invert(cx, cross_product(cx, balanced.view(), balanced.view())?)?;
    let coefficients = matmul(cx, normal.view(), cross_product(cx, balanced.view(), target.view())?.view())?;
    let inverse = invert(cx, coefficients.clone())? * &peaks;
    let lengths = inverse.map_axis(Axis(1), |row| row.dot(&row).sqrt());
    let matrix = coefficients / peaks.insert_axis(Axis(1)) * &lengths;
    require!(matrix.columns().into_iter().all(|column| column.dot(&column) <= MAX_INFLATION), "{MERGED}");
    Ok([matrix, inverse / lengths.insert_axis(Axis(1))])
}

fn invert(cx: &Context, matrix: Array2<f64>) -> Result<Array2<f64>> {
    require!(matrix.iter().all(|x| x.is_finite()), "{MERGED}");
    let Svd { u, s, vt } = svd(cx, matrix, false)?;
    require!(s[s.len() - 1] * MAX_CONDITION > s[0], "{MERGED}");
    matmul(cx, (&vt.t() / &s).view(), u.t())
}
