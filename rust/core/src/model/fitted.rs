//! The record of a fitted model. It borrows its axes, so a stored model needs no conversion.

use ndarray::{Array1, Zip};

use super::{Pca, TruncatedSvd};
use crate::base::{Error, InstructionSet, Precision, Result, ensure_room, require};
use crate::data::Dense;
use crate::pass::Centre;

/// A rounded mean needs its remainder if that moves a score by more than this many standard deviations in
/// float32 and in float64: a tenth of the promised accuracy.
const NEGLIGIBLE_SHIFT_SINGLE: f64 = 1e-5;
const NEGLIGIBLE_SHIFT_DOUBLE: f64 = 1e-8;

/// A model with k axes in p features. Its methods use the fields as they stand, and check only those that they
/// need. Errors call each field by the name of its Python attribute.
#[derive(Clone, Debug)]
pub struct Model<'a> {
    /// The axes, k × p. Their type is the model's precision.
    pub components: Dense<'a>,
    /// Whether rows are centred, which takes a `mean`. Those of a truncated SVD are not.
    pub centred: bool,
    /// Whether scores are divided by their standard deviations.
    pub whiten: bool,
    /// One for each feature.
    pub mean: Option<Array1<f64>>,
    /// The digits that `mean` lacks. A column uses them only while its mean is the one that they belong to.
    pub exact_mean: Option<ExactMean>,
    /// The divisor of each feature. `None` is 1. Infinity leaves a feature out: it is never looked at.
    pub scale: Option<Array1<f64>>,
    /// Further divisors for Q and the likelihood alone. They are above 1 for a column that counts as constant
    /// and is so large that its rounding would otherwise show there.
    pub constant_units: Option<Array1<f64>>,
    /// The variance of each score.
    pub explained_variance: Option<Array1<f64>>,
    /// With `samples`, they stand in for a variance that has overflowed or underflowed.
    pub singular_values: Option<Array1<f64>>,
    /// The variance in each direction across the axes.
    pub noise_variance: Option<f64>,
    /// The number of rows that were fitted.
    pub samples: Option<usize>,
}

/// Column means as `rounded + remainder`, because one float cannot hold a huge mean to within a small spread.
#[derive(Clone, Debug)]
pub struct ExactMean {
    /// The means in the model's precision.
    pub rounded: Array1<f64>,
    /// What that rounding took away.
    pub remainder: Array1<f64>,
}

impl<'a> Model<'a> {
    /// The product with these axes, and nothing else.
    pub fn new(components: Dense<'a>) -> Self {
        Self {
            components,
            centred: false,
            whiten: false,
            mean: None,
            exact_mean: None,
            scale: None,
            constant_units: None,
            explained_variance: None,
            singular_values: None,
            noise_variance: None,
            samples: None,
        }
    }

    /// The type of the axes.
    pub fn float_type(&self) -> Precision {
        self.components.stored().precision()
    }

    /// The divisors, unless they do nothing.
    pub(super) fn divisors(&self) -> Result<Option<&Array1<f64>>> {
        if self.scale.iter().all(|scale| holds_for_all(scale, |divisor| divisor == 1.0)) {
            return Ok(None);
        }
        let scale = self.vector("scale_", &self.scale, self.components.dim()[1])?;
        require!(
            scale.iter().all(|&divisor| divisor > f64::NEG_INFINITY),
            "scale_ must be finite, or inf to leave a column out"
        );
        require!(scale.iter().all(|&divisor| divisor != 0.0), "scale_ holds 0: rescale X, or give 1 instead");
        Ok(Some(scale))
    }

    /// The divisors as factors from scaled units back to those of X. A feature that is left out has 0.
    pub(super) fn units(&self) -> Result<Option<Array1<f64>>> {
        Ok(self.divisors()?.map(|all| all.mapv(|divisor| if divisor.is_finite() { divisor } else { 0.0 })))
    }

    /// Those that were fitted to another number of columns are ignored.
    pub(super) fn checked_constant_units(&self) -> Option<&Array1<f64>> {
        self.constant_units.as_ref().filter(|units| units.len() == self.components.dim()[1])
    }

    /// The divisors for a row's distance from the model.
    pub(super) fn divisors_of_residuals(&self) -> Result<Option<Array1<f64>>> {
        let divisors = self.divisors()?;
        Ok(match self.checked_constant_units() {
            Some(units) => Some(divisors.into_iter().fold(units.clone(), |units, divisors| units * divisors)),
            None => divisors.cloned(),
        })
    }

    /// The number of axes, and of the features that are not left out.
    pub(super) fn counted_shape(&self) -> [usize; 2] {
        let [k, p] = self.components.dim();
        let left_out = self.scale.iter().flatten().filter(|&&divisor| divisor == f64::INFINITY).count();
        [k, p.saturating_sub(left_out)]
    }

    /// The mean, with its remainder in scaled units as the offset.
    pub(super) fn centre(&self, divisors: Option<&Array1<f64>>) -> Result<Option<Centre>> {
        if !self.centred {
            return Ok(None);
        }
        let mean = self.vector("mean_", &self.mean, self.components.dim()[1])?;
        require!(holds_for_all(mean, |value| value.abs() < f64::INFINITY), "mean_ must be finite");
        let mut centre = Centre::from(mean.clone());
        if let Some(ExactMean { rounded, remainder }) = &self.exact_mean
            && rounded.len() == mean.len()
            && remainder.len() == mean.len()
        {
            let rest = Zip::from(mean).and(rounded).and(remainder);
            let rest = rest.map_collect(|mean, rounded, &rest| if mean == rounded { rest } else { 0.0 });
            centre.offset = divisors.into_iter().fold(rest, |rest, divisors| rest / divisors);
        }
        Ok(Some(centre))
    }

    /// The standard deviation of each score: √variance, or s / √(n - 1) where the variance is what the model's
    /// float type made of a square beyond its range. A null direction has 0.
    pub fn deviations(&self) -> Result<Array1<f64>> {
        let variances =
            self.vector("explained_variance_", &self.explained_variance, self.components.dim()[0])?;
        require!(variances.iter().all(|&variance| variance >= 0.0), "explained_variance_ must be at least 0");
        let mut deviations = variances.sqrt();
        if let (Some(singular_values), Some(n)) = (&self.singular_values, self.samples) {
            let root = (n.max(2) as f64 - 1.0).sqrt();
            for ((deviation, &variance), s) in deviations.iter_mut().zip(variances).zip(singular_values) {
                if is_lost_square(variance, s / root, self.float_type()) {
                    *deviation = s / root;
                }
            }
        }
        require!(
            deviations.iter().all(|deviation| deviation.is_finite()),
            "explained_variance_ holds inf, and singular_values_ and n_samples_ do not give its value"
        );
        Ok(deviations)
    }

    fn vector<'v>(
        &self,
        name: &'static str,
        values: &'v Option<Array1<f64>>,
        needed: usize,
    ) -> Result<&'v Array1<f64>> {
        let values = values.as_ref().ok_or(Error::Missing(name))?;
        let [k, p] = self.components.dim();
        require!(
            values.len() == needed,
            "{name} has {} values, but components_ of shape ({k}, {p}) needs {needed}",
            values.len()
        );
        // Callers derive a few vectors from this one, unchecked.
        ensure_room(6 * needed).map(|()| values)
    }
}

/// A test of every value, with no early exit so that it vectorises. It shows in the time of one row.
fn holds_for_all(values: &Array1<f64>, test: impl Fn(f64) -> bool) -> bool {
    let Some(values) = values.as_slice() else { return values.iter().copied().all(test) };
    InstructionSet::widest().run(
        #[inline(always)]
        || {
            let mut failures = 0u64;
            for &value in values {
                failures += u64::from(!test(value));
            }
            failures == 0
        },
    )
}

/// Whether `stored` is `root²` after an overflow or an underflow of this float type.
fn is_lost_square(stored: f64, root: f64, precision: Precision) -> bool {
    let (least, most, epsilon) = match precision {
        Precision::Single => (f32::MIN_POSITIVE.into(), f32::MAX.into(), f32::EPSILON.into()),
        Precision::Double => (f64::MIN_POSITIVE, f64::MAX, f64::EPSILON),
    };
    // The root has been rounded too, which moves its square by a few of the smallest steps.
    let slack = 4.0 * epsilon;
    let overflowed = stored == f64::INFINITY && root * root >= most * (1.0 - slack);
    overflowed || (stored < least && (root * root - stored).abs() <= least * slack)
}

impl Pca {
    /// The fitted model, in float64.
    pub fn model(&self, whiten: bool) -> Model<'_> {
        Model {
            components: self.components.view().into(),
            centred: true,
            whiten,
            mean: Some(self.mean.clone()),
            exact_mean: self.exact_mean(Precision::Double),
            scale: self.scale.clone(),
            constant_units: self.constant_units.clone(),
            explained_variance: Some(self.explained_variance.clone()),
            singular_values: Some(self.singular_values.clone()),
            noise_variance: Some(self.noise_variance),
            samples: Some(self.samples),
        }
    }
}

impl<Axes> Pca<Axes> {
    /// The mean in two terms, if its rounding to this precision would leave the scores off centre.
    pub fn exact_mean(&self, precision: Precision) -> Option<ExactMean> {
        let single = precision == Precision::Single;
        let round = |value: f64| if single { f64::from(value as f32) } else { value };
        let remainder = |j: usize| self.mean[j] - round(self.mean[j]) + self.mean_remainder[j];
        let [k, p] = [self.singular_values.len(), self.mean.len()];
        let root = self.degrees_of_freedom.sqrt();
        let residual = (self.noise_variance * (p - k) as f64).sqrt();
        let deviations = self.singular_values.iter().map(|s| s / root).chain([residual]);
        let least = deviations.filter(|&deviation| deviation > 0.0).fold(f64::INFINITY, f64::min);
        let shift = |j| remainder(j) / self.scale.as_ref().map_or(1.0, |scale| scale[j]) / least;
        let shift = (0..p).map(|j| shift(j).powi(2)).sum::<f64>().sqrt();
        (shift > if single { NEGLIGIBLE_SHIFT_SINGLE } else { NEGLIGIBLE_SHIFT_DOUBLE })
            .then(|| ExactMean { rounded: self.mean.mapv(round), remainder: (0..p).map(remainder).collect() })
    }
}

impl TruncatedSvd {
    /// The fitted model, in float64.
    pub fn model(&self) -> Model<'_> {
        Model { scale: self.scale.clone(), ..Model::new(self.components.view().into()) }
    }
}

#[test]
fn a_column_of_scale_zero_leaves_the_others_their_exact_mean() {
    use super::{PcaParams, Rank};
    use crate::base::Context;
    use crate::solver::Weighting;
    let x = ndarray::Array2::from_shape_fn((101, 3), |(i, j)| {
        if j == 2 { 1.0 } else { 1e14 + ((i * (j + 1)) as f64).sin() }
    });
    let left_out = Weighting { features: Some(ndarray::array![1.0, 1.0, 0.0]), ..Default::default() };
    for (scale, weighting) in [(true, Weighting::default()), (false, left_out)] {
        let params = PcaParams { rank: Rank::Count(1), scale, ..Default::default() };
        let pca =
            Pca::fit_weighted(&Context::default(), &Dense::from(x.view()), &params, &weighting).unwrap();
        assert_eq!(pca.mean_remainder[2], 0.0);
        assert!(pca.exact_mean(Precision::Double).is_some());
    }
}
