//! What a fit is told about its rows, columns and gaps, and the reading that follows from that:
//!
//! ```text
//! A = diag(√row weights) (X filled - 1 μᵀ) diag(√column weights / divisors)
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use ndarray::{Array1, Axis, Zip};

use super::problem::Data;
use super::report::Log;
use crate::base::{Context, Error, Precision, Result, require};
use crate::linalg::Backend;
use crate::pass::{Facts, Fill, Gaps, Order, Reading, RowWeights, Support, check_weights};

/// The mean of cells with a share s of the weight errs by `eps₆₄ / √s` of their spread once blocks are merged.
const LEAST_OBSERVED: f64 = 1e-16;
/// A variance below this share of the squared mean feels the rounding of that mean.
const NEARLY_CONSTANT: f64 = 1e-10;

/// How much each row, column and cell counts. By default all count alike, and none may be missing.
#[derive(Clone, Debug, Default)]
pub struct Weighting {
    /// Of the rows. A row of weight 0 is never looked at.
    pub samples: Option<RowWeights>,
    /// Column j is multiplied by `√wⱼ` after any scaling. A column of weight 0 is never looked at.
    pub features: Option<Array1<f64>>,
    /// What the columns are divided by, in place of their standard deviations.
    pub divisors: Option<Divisors>,
    /// If given, cells that hold NaN or this marker are read as the mean of the others in their column.
    pub mean_fills: Option<f64>,
    /// The eps of the type that each column had, if X was made of columns of several types.
    pub column_epsilons: Option<Array1<f64>>,
}

/// What each column is divided by.
#[derive(Clone, Debug)]
pub enum Divisors {
    /// These positive numbers.
    Given(Array1<f64>),
    /// `√(f (1 - f))` with `f = mean / 2`, for counts of alleles (Patterson, Price and Reich, 2006).
    Patterson,
}

impl Weighting {
    /// Refuses what does not fit data of this shape, and gives the shape without rows and columns of weight 0.
    pub fn counted_shape(&self, [n, p]: [usize; 2]) -> Result<[usize; 2]> {
        let mut shape = [n, p];
        if let Some(weights) = &self.samples {
            let len = weights.roots().len();
            require!(len == n, "sample_weight has {len} values, but X has {n} rows");
            shape[0] = weights.positive_rows();
        }
        if let Some(weights) = &self.features {
            check_weights("feature_weight", &weights.to_vec(), p, "columns")?;
            shape[1] = weights.iter().filter(|&&weight| weight > 0.0).count();
            require!(shape[1] > 0 || p == 0, "feature_weight is zero for all columns");
        }
        if let Some(Divisors::Given(divisors)) = &self.divisors {
            require!(divisors.len() == p, "scale has {} values, but X has {p} columns", divisors.len());
            for (j, divisor) in divisors.iter().enumerate().filter(|&(j, _)| self.counts(j)) {
                require!(
                    divisor.is_normal() && *divisor > 0.0,
                    "scale holds {divisor:?} at position {j}; divisors must be finite and above 0"
                );
            }
        }
        let types = self.column_epsilons.as_ref().map_or(p, Array1::len);
        require!(types == p, "X has {p} columns, but the types of {types}");
        Ok(shape)
    }

    /// Whether all rows and columns count alike, and no cell may be missing.
    pub fn is_plain(&self) -> bool {
        self.samples.is_none()
            && self.features.is_none()
            && self.divisors.is_none()
            && self.mean_fills.is_none()
    }

    fn counts(&self, column: usize) -> bool {
        self.features.as_ref().is_none_or(|weights| weights[column] > 0.0)
    }

    /// The relative rounding that storing may have caused in each column.
    pub(crate) fn storage_epsilons(&self, facts: &Facts) -> Array1<f64> {
        match &self.column_epsilons {
            Some(epsilons) => epsilons.mapv(|epsilon| epsilon.max(facts.storage_epsilon)),
            None => Array1::from_elem(facts.shape[1], facts.storage_epsilon),
        }
    }

    pub(crate) fn is_patterson(&self) -> bool {
        matches!(self.divisors, Some(Divisors::Patterson))
    }

    /// `√wⱼ / divisorⱼ`: the part of each column's scale that does not depend on the data.
    pub(crate) fn factors(&self) -> Option<Array1<f64>> {
        let roots = self.features.as_ref().map(|weights| weights.mapv(|weight| weight.max(0.0).sqrt()));
        let Some(Divisors::Given(divisors)) = &self.divisors else { return roots };
        let roots = roots.unwrap_or_else(|| Array1::ones(divisors.len()));
        Some(
            Zip::from(&roots).and(divisors).map_collect(|&root, by| if root > 0.0 { root / by } else { 0.0 }),
        )
    }

    /// The model's divisors, given those that the data decided. That of a column of weight 0 is infinite.
    pub(crate) fn whole_divisors(&self, found: Option<Array1<f64>>) -> Option<Array1<f64>> {
        let divisors =
            if let Some(Divisors::Given(given)) = &self.divisors { Some(given.clone()) } else { found };
        let Some(weights) = &self.features else { return divisors };
        let divisors = divisors.unwrap_or_else(|| Array1::ones(weights.len()));
        let weighed =
            |divisor: &f64, &weight: &f64| if weight > 0.0 { divisor / weight.sqrt() } else { f64::INFINITY };
        Some(Zip::from(&divisors).and(weights).map_collect(weighed))
    }

    /// The same for the columns that an operator has.
    pub(crate) fn on(&self, support: Option<Support>) -> Cow<'_, Self> {
        let Some(Support { columns, .. }) = support else { return Cow::Borrowed(self) };
        let select = |all: &Array1<f64>| all.select(Axis(0), columns);
        let divisors = match &self.divisors {
            Some(Divisors::Given(all)) => Some(Divisors::Given(select(all))),
            other => other.clone(),
        };
        Cow::Owned(Self {
            features: self.features.as_ref().map(select),
            divisors,
            samples: self.samples.clone(),
            column_epsilons: self.column_epsilons.as_ref().map(select),
            ..*self
        })
    }

    /// X in float64 with its row weights, and with a scale that only leaves out the columns of weight 0.
    pub(crate) fn masking(&self) -> Reading {
        let mask = self.features.as_ref().filter(|weights| weights.iter().any(|&weight| weight <= 0.0));
        Reading {
            weights: self.samples.clone(),
            scale: mask.map(|weights| weights.mapv(|weight| f64::from(weight > 0.0))),
            masked: mask.is_some(),
            ..Reading::plain(Precision::Double)
        }
    }

    /// The reading of the survey. Where that finds the divisors, the columns' weights come after it.
    pub(super) fn first_reading<B: Backend>(
        &self,
        cx: &Context,
        op: Data<B>,
        standardize: bool,
        log: &Log,
    ) -> Result<Reading> {
        let mut reading = self.masking();
        if let Some(marker) = self.mean_fills {
            reading.gaps =
                self.observed_means(cx, op, Gaps::stored_marker(marker, op.facts().element), log)?;
        }
        if !standardize {
            reading.scale = self.factors();
        }
        Ok(reading)
    }

    /// The gaps, filled with the means of the observed cells, or `None` if there are none.
    ///
    /// If a share s of a column's weight is observed, and it has the mean m with f in its gaps, the mean of its
    /// observed cells is `f + (m - f) / s`. So passes for moments find it, on any operator.
    fn observed_means<B: Backend>(
        &self,
        cx: &Context,
        op: Data<B>,
        marker: f64,
        log: &Log,
    ) -> Result<Option<Arc<Gaps>>> {
        let filled = |fill| Reading { gaps: Some(Arc::new(Gaps { marker, fill })), ..self.masking() };
        let moments = |reading: &Reading| log.pass(op).moments(cx, reading, Order::Diagonal);
        log.step("gaps");
        let missing = moments(&filled(Fill::Indicator))?.centre;
        if missing.in_units(None).iter().all(|&share| share == 0.0) {
            return Ok(None);
        }
        // Where gaps have nearly all the weight, the origin is 1, and the offset holds every digit of the rest.
        let observed = 1.0 - missing.origin - missing.offset;
        if let Some(empty) = observed.iter().position(|&share| share < LEAST_OBSERVED) {
            let rows =
                if self.samples.is_some() { ", but for rows with under 1e-16 of the weight" } else { "" };
            return Err(Error::Invalid(format!(
                "X holds nothing but gaps in column {}{rows}; drop it, or give it a feature_weight of 0",
                whole_column(&op.facts(), empty)
            )));
        }
        let mut means = Array1::zeros(observed.len());
        // A second round gives a constant column its own value exactly, and takes out what dividing by s magnified.
        for _ in 0..2 {
            let reading = filled(Fill::Values(means.clone()));
            let found = moments(&reading)?;
            means += &((&found.centre.origin - &means + &found.centre.offset) / &observed);
            if !means.iter().all(|mean| mean.is_finite()) {
                log.pass(op).extent_under(cx, &reading)?;
                return Err(Error::Invalid(
                    "the sum of a column of X is too large for float64; rescale X".into(),
                ));
            }
            // With zeros in its gaps, a column's variance is `s (observed variance + (1 - s) mean²)`.
            let varies = |&mean: &f64, squares: &f64, &share: &f64| {
                let variance = squares / found.weight() / share - (1.0 - share) * mean * mean;
                share == 1.0 || variance * share * share >= NEARLY_CONSTANT * mean * mean
            };
            if Zip::from(&means).and(found.scatter.diagonal()).and(&observed).all(varies) {
                break;
            }
        }
        Ok(filled(Fill::Values(means)).gaps)
    }
}

/// Where an operator's column is in the user's matrix.
pub(super) fn whole_column(facts: &Facts, column: usize) -> usize {
    facts.support.map_or(column, |support| support.columns[column])
}
