//! What each variable adds to a row's statistics, and to each component.

use std::str::FromStr;

use ndarray::{Array1, Array2, ArrayView1, Axis};

use super::Model;
use crate::base::{Context, Error, Result, ensure_room, require, zeros};
use crate::linalg::matmul;
use crate::pass::{Contributions, Formula};

/// Enough for variances that are 1e40 apart in float32.
const MAX_PROJECTIONS: usize = 8;

/// What is given for each cell of a centred and scaled row x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contribution {
    /// The squared residual. A row's add up to Q.
    Q,
    /// `xⱼ (Vᵀ Λ⁻¹ V x)ⱼ`. A row's add up to T².
    T2,
    /// The z-score given the rest of the row: `(C⁻¹x)ⱼ / √(C⁻¹)ⱼⱼ`, with C the model's covariance.
    Z,
}

impl FromStr for Contribution {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "q" => Ok(Self::Q),
            "t2" => Ok(Self::T2),
            "z" => Ok(Self::Z),
            _ => Err(Error::Invalid(format!("kind must be 'q', 't2' or 'z', not '{name}'"))),
        }
    }
}

/// How the variables relate to the components, as FactoMineR defines it. Each field is p × k.
#[derive(Clone, Debug)]
pub struct Variables {
    /// `vⱼ √λ`.
    pub loadings: Array2<f64>,
    /// The share of the variable's variance that the component holds. A constant variable has 0.
    pub cos2: Array2<f64>,
    /// `100 vⱼ²`: the percentage of the component that the variable makes. A null component has 0.
    pub contributions: Array2<f64>,
}

impl<'a> Model<'a> {
    /// The map from rows to their cells' contributions.
    pub fn contributions(&self, cx: &Context, kind: Contribution) -> Result<Contributions<'a>> {
        Ok(match kind {
            Contribution::Q => {
                Contributions { scores: self.residual()?.map, formula: Formula::SquaredResidual }
            }
            Contribution::T2 => Contributions { scores: self.hotelling()?.map, formula: Formula::Hotelling },
            Contribution::Z => self.z_scores(cx)?,
        })
    }

    /// `C⁻¹ = Vᵀ Λ⁻¹ V + (I - VᵀV) / σ²`, which the log-likelihood holds times -½.
    fn z_scores(&self, cx: &Context) -> Result<Contributions<'a>> {
        let density = self.log_likelihood()?;
        let outside = 2.0 * density.outside.abs();
        let deviations = self.deviations()?;
        let axes = self.components.to_array()?;
        // Two copies of the axes and a few vectors are allocated unchecked.
        ensure_room(2 * axes.len() + 4 * axes.ncols())?;
        // One projection leaves eps of a large score in the residual, which a z-score magnifies by λ₁ / σ².
        let magnification =
            deviations.fold(0.0, |most, deviation| (deviation * deviation * outside).max(most));
        let precision = self.float_type();
        let needed = (precision.promise() / magnification).ln() / (16.0 * precision.epsilon()).ln();
        let projections = (needed.ceil() as usize).clamp(1, MAX_PROJECTIONS);

        // The least deviation is factored out, so that no square overflows.
        let least = deviations.fold(outside.sqrt().recip(), |least, &deviation| deviation.min(least));
        let along = (&axes * &(least / deviations).insert_axis(Axis(1))).pow2().sum_axis(Axis(0));
        let across = uncovered(cx, &axes, projections)? * (outside * least * least);
        let mut gain = least / (along + across).sqrt();
        // A column that is left out has no z-score.
        (0..gain.len()).filter(|&j| density.map.reading.masks(j)).for_each(|j| gain[j] = 0.0);
        Ok(Contributions {
            scores: density.map,
            formula: Formula::Standardized { outside, projections, gain },
        })
    }

    /// `spreads` holds the standard deviation of each column after scaling.
    pub fn variables(&self, spreads: ArrayView1<f64>) -> Result<Variables> {
        let loadings = self.loadings()?;
        let p = loadings.nrows();
        require!(
            spreads.len() == p,
            "feature_std_ has {} values, but components_ has {p} columns",
            spreads.len()
        );
        ensure_room(3 * loadings.len())?;
        let mut cos2 = loadings.clone();
        for (mut row, &spread) in cos2.rows_mut().into_iter().zip(spreads) {
            row.mapv_inplace(|loading| if spread > 0.0 { (loading / spread).powi(2).min(1.0) } else { 0.0 });
        }
        let percent = self.deviations()?.mapv(|deviation| if deviation > 0.0 { 100.0 } else { 0.0 });
        Ok(Variables { loadings, cos2, contributions: self.components.t().to_array()?.pow2() * percent })
    }
}

/// The diagonal of `I - VᵀV`. Where the subtraction would cancel, for at most 2k columns, it is the squared
/// residual of that coordinate's unit vector.
fn uncovered(cx: &Context, axes: &Array2<f64>, projections: usize) -> Result<Array1<f64>> {
    let mut rest = 1.0 - axes.pow2().sum_axis(Axis(0));
    let covered: Vec<_> = (0..rest.len()).filter(|&j| rest[j] < 0.5).collect();
    if covered.is_empty() {
        return Ok(rest);
    }
    let mut residuals = zeros(covered.len(), rest.len())?;
    covered.iter().enumerate().for_each(|(i, &j)| residuals[[i, j]] = 1.0);
    for _ in 0..projections {
        let scores = matmul(cx, residuals.view(), axes.t())?;
        residuals -= &matmul(cx, scores.view(), axes.view())?;
    }
    covered.iter().zip(residuals.rows()).for_each(|(&j, residual)| rest[j] = residual.dot(&residual));
    Ok(rest)
}
