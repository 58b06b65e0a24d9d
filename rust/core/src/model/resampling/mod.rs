//! Choosing the number of components by fitting resampled copies of X.
//!
//! A rule examines the leading K components. K starts small, and grows while the rule's choice is too near it.

mod cross_validation;
mod distinct;
mod parallel;
mod standardized;

use ndarray::{Array1, ArrayView1, s};

use self::standardized::Standardized;
use super::{Pca, PcaParams, Rank};
use crate::base::{Context, Precision, Result, ensure_room};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::pass::Operator;
use crate::solver::Weighting;

/// The first K, and the factor by which it grows.
const FIRST_CANDIDATES: usize = 32;
const GROWTH: usize = 4;

/// A rule for the number of components that needs the rows themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resampling {
    /// How many components predict the cells of new rows.
    CrossValidation,
    /// How many have more variance than independent columns would give them.
    Parallel,
}

/// A rule's choice, and its evidence for 1, 2, ..., K components.
#[derive(Clone, Debug)]
pub struct RankCurve {
    /// The number of components. It is 0 if the columns look independent.
    pub rank: usize,
    /// Each component's share of the variance.
    pub shares: Array1<f64>,
    /// Under cross-validation, the squared error of prediction over that with no components.
    pub errors: Option<Array1<f64>>,
    /// What the error must not exceed, or the share must.
    pub thresholds: Array1<f64>,
}

impl RankCurve {
    /// The curve of data that leaves nothing to choose.
    fn empty(rule: Resampling) -> Self {
        let none = || Array1::zeros(0);
        let errors = (rule == Resampling::CrossValidation).then(none);
        Self { rank: 0, shares: none(), errors, thresholds: none() }
    }
}

impl Resampling {
    /// The rule's name as a value of `n_components`.
    pub fn name(self) -> &'static str {
        match self {
            Self::CrossValidation => "cv",
            Self::Parallel => "parallel",
        }
    }

    /// The rule of this name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::CrossValidation, Self::Parallel].into_iter().find(|rule| rule.name() == name)
    }

    /// Chooses the rank for a fit with these parameters, whose own rank is ignored. Copies of a row count once.
    /// It makes one copy of X, or two of its distinct rows. See [`Weighting::column_epsilons`] for the last argument.
    ///
    /// ```
    /// use seraplot::ndarray::Array2;
    /// use seraplot::{Context, PcaParams, Resampling};
    ///
    /// let waves = Array2::from_shape_fn((100, 12), |(i, j)| ((i + j) as f64).sin());
    /// let (cx, params) = (Context::default(), PcaParams::default());
    /// assert_eq!(Resampling::Parallel.choose(&cx, waves.view().into(), &params, None)?.rank, 2);
    /// # Ok::<(), seraplot::Error>(())
    /// ```
    pub fn choose(
        self,
        cx: &Context,
        x: Dense,
        params: &PcaParams,
        column_epsilons: Option<Array1<f64>>,
    ) -> Result<RankCurve> {
        let weighting = Weighting { column_epsilons, ..Default::default() };
        // float32 holds the values of narrower types, at half the cost.
        if x.stored().size() < 4 || x.stored().precision() == Precision::Single {
            self.choose_in::<f32>(cx, x, params, &weighting)
        } else {
            self.choose_in::<f64>(cx, x, params, &weighting)
        }
    }

    fn choose_in<T: Real>(
        self,
        cx: &Context,
        x: Dense,
        params: &PcaParams,
        weighting: &Weighting,
    ) -> Result<RankCurve> {
        let [_, p] = weighting.counted_shape(x.dim())?;
        let distinct = distinct::without_copies::<T>(cx, x)?;
        // The distinct rows may be held in a wider type than X.
        ensure_room(2 * p)?;
        let column_epsilons = Some(weighting.storage_epsilons(&x.facts()));
        let weighting = &Weighting { column_epsilons, ..Default::default() };
        let x = distinct.as_ref().map_or(x, |rows| rows.view().into());
        let n = x.dim()[0];
        let mut bound = FIRST_CANDIDATES;
        loop {
            // A last small step would cost as much as all before it.
            let count = if 2 * bound >= n.min(p) { n.min(p) } else { bound };
            let pca =
                Pca::fit_weighted(cx, &x, &PcaParams { rank: Rank::Count(count), ..*params }, weighting)?;
            let data = Standardized::new(x, &pca)?;
            let most = match self {
                Self::CrossValidation => cross_validation::most_components(data.dim())?,
                Self::Parallel => n.min(p),
            };
            let real = pca.singular_values.iter().filter(|&&value| value > 0.0).count();
            let shares: ArrayView1<f64> = pca.explained_variance_ratio.slice(s![..real.min(most)]);
            if shares.is_empty() {
                return Ok(RankCurve::empty(self));
            }
            let can_grow = real == count && count < most;
            let curve = match self {
                Self::CrossValidation => {
                    cross_validation::choose::<T>(cx, &data, shares, can_grow, params.options)
                }
                Self::Parallel => parallel::choose::<T>(cx, &data, shares, can_grow, params.options),
            };
            match curve? {
                Some(curve) => return Ok(curve),
                None => bound *= GROWTH,
            }
        }
    }
}
