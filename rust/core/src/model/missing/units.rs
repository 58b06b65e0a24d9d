//! From the units of X to those of the fit, in which the largest variance is 1, and back.

use ndarray::{Array1, Zip};

use super::Estimate;
use super::observed::{Columns, Observed};
use crate::base::{Result, zeros};
use crate::model::Pca;
use crate::pass::Facts;
use crate::solver::{Report, Weighting, flip_signs, jitter, units_of_constants};

/// What a constant column is divided by, beside its mean, to leave nothing of its rounding.
const CONSTANT_DIVISOR: f64 = 1e30;

pub struct Units {
    /// What each column of X is multiplied by.
    pub gain: Array1<f64>,
    /// The model's divisors.
    divisors: Option<Array1<f64>>,
    constant_units: Option<Array1<f64>>,
    /// The length that is 1 in the fit, after those.
    length: f64,
    /// The columns that count as exactly constant.
    constant_columns: Vec<usize>,
}

impl Units {
    /// It sets the deviations of the columns that count as constant to 0.
    pub fn of(observed: &mut Observed, standardize: bool, weighting: &Weighting, facts: &Facts) -> Self {
        let (means, p) = (observed.centre.in_units(None), observed.deviations.len());
        let epsilons = weighting.storage_epsilons(facts);
        let is_constant = |j: usize| standardize && observed.deviations[j] <= jitter(means[j], epsilons[j]);
        let constant_units = units_of_constants(is_constant, &means, &epsilons);
        let found = match weighting.is_patterson() {
            true => Some(patterson(&means)),
            false => standardize.then(|| {
                Array1::from_shape_fn(p, |j| if is_constant(j) { 1.0 } else { observed.deviations[j] })
            }),
        };
        let divisors = weighting.whole_divisors(found);
        let mut gain = divisors.as_ref().map_or_else(|| Array1::ones(p), |all| all.recip());
        let constant_columns = Vec::from_iter((0..p).filter(|&j| is_constant(j)));
        for &j in &constant_columns {
            gain[j] /= CONSTANT_DIVISOR * means[j].abs().clamp(1.0, 1e200);
            observed.deviations[j] = 0.0;
        }
        let largest =
            Zip::from(&gain).and(&observed.deviations).fold(0.0, |most, gain, x| (gain * x).max(most));
        let length = if constant_columns.len() < p && f64::is_normal(largest) { largest } else { 1.0 };
        Self { gain: gain / length, divisors, constant_units, length, constant_columns }
    }

    pub fn restore(self, columns: &Columns, estimate: Estimate, report: Report) -> Result<Pca> {
        let Columns { observed, used, gain, .. } = columns;
        let weight = observed.weight;
        let bessel = weight.total / weight.degrees_of_freedom();
        let deviation = |variance: f64| (variance.max(0.0) * bessel).sqrt() * self.length;
        let mut components = zeros(estimate.axes.ncols(), gain.len())?;
        let mut feature_std = Array1::zeros(gain.len());
        let mut centre = observed.centre.clone();
        for (i, &j) in used.iter().enumerate() {
            components.column_mut(j).assign(&estimate.axes.row(i));
            if self.constant_columns.binary_search(&j).is_err() {
                centre.offset[j] += estimate.mean[i] / gain[j];
                feature_std[j] = deviation(estimate.diagonal[i]);
            }
        }
        flip_signs(components.view_mut(), None);
        let (total, deviations) = (estimate.total(), estimate.variances.mapv(deviation));
        let degrees_of_freedom = weight.degrees_of_freedom() / weight.one;
        Ok(Pca {
            components,
            singular_values: &deviations * degrees_of_freedom.sqrt(),
            explained_variance: deviations.pow2(),
            explained_variance_ratio: estimate
                .variances
                .mapv(|part| if total > 0.0 { part / total } else { 0.0 }),
            mean: centre.in_units(None),
            mean_remainder: centre.remainder(None),
            feature_std,
            noise_variance: deviation(estimate.noise).powi(2),
            scale: self.divisors,
            constant_units: self.constant_units,
            samples: weight.effective_rows(),
            degrees_of_freedom,
            report,
        })
    }
}

/// `√(f (1 - f))` with `f = mean / 2`, or 1 where only one allele is seen.
fn patterson(means: &Array1<f64>) -> Array1<f64> {
    let variances = means.mapv(|mean| mean / 2.0 * (1.0 - mean / 2.0));
    variances.mapv_into(|variance| if variance > 1e-15 { variance.sqrt() } else { 1.0 })
}
