//! The leading singular vectors of data that is not centred.

use ndarray::{Array1, Array2, Axis, s};

use super::{Rank, whole_columns, whole_shape};
use crate::base::{Context, Result, require};
use crate::linalg::{Backend, cross_product, select_columns};
use crate::pass::{Centring, Operator, Scatter};
use crate::solver::bounds::scatter_errors;
use crate::solver::{Decomposition, Goal, Options, Report, Want, Weighting, decompose};

/// A variance below this share of its column's mean square has lost too much to the subtraction.
const CANCELLATION: f64 = 0.1;

/// A fitted truncated SVD.
#[derive(Clone, Debug)]
pub struct TruncatedSvd {
    /// The k leading right singular vectors, one in each row.
    pub components: Array2<f64>,
    /// Descending. Those of null directions are 0.
    pub singular_values: Array1<f64>,
    /// The variance of each column of scores, over n or the total weight. It need not be sorted.
    pub explained_variance: Array1<f64>,
    /// Over the total variance of all columns.
    pub explained_variance_ratio: Array1<f64>,
    /// One over the root of each column's weight, if they have any. A weight of 0 gives infinity.
    pub scale: Option<Array1<f64>>,
    /// How the fit went.
    pub report: Report,
}

impl TruncatedSvd {
    /// Fits the rows of an operator.
    pub fn fit(cx: &Context, op: &impl Operator, rank: Rank, options: &Options) -> Result<Self> {
        Self::fit_weighted(cx, op, rank, options, &Weighting::default())
    }

    /// Fits `diag(√row weights) X diag(√column weights)`.
    pub fn fit_weighted(
        cx: &Context,
        op: &impl Operator,
        rank: Rank,
        options: &Options,
        weighting: &Weighting,
    ) -> Result<Self> {
        require!(!weighting.is_patterson(), "scale='patterson' is for PCA only");
        let shape = weighting.counted_shape(whole_shape(op))?;
        rank.check(shape, false)?;
        let precision = op.facts().element.precision();
        let mut want = rank.want(shape, precision);
        let mut earlier: Option<Report> = None;
        let (Decomposition { survey, spectrum, report, .. }, scatters, ratios) = loop {
            // Scores from the eigenvectors would give an empty row rounding in place of zeros.
            let goal = Goal { centre: false, standardize: false, want, takes_scores: false };
            let mut found = decompose(cx, op, goal, weighting, options)?;
            if let Some(earlier) = earlier {
                found.report.follow(earlier);
            }
            let scatters = score_scatters(cx, op, &mut found)?;
            let total = found.survey.scatter();
            let ratios = scatters.mapv(|scatter| if total > 0.0 { (scatter / total).min(1.0) } else { 0.0 });
            // Beside a huge mean the variance is lost in the sum of the values, so a solver can stop short.
            let (count, most) = (ratios.len(), shape[0].min(shape[1]).min(op.facts().shape[1]));
            let short = matches!(rank.want(shape, precision), Want::Fraction(share) if total > 0.0 && ratios.sum() <= share);
            if !(short && count < most && found.spectrum.singular[count - 1] > 0.0) {
                break (found, scatters, ratios);
            }
            earlier = Some(found.report);
            want = Want::Count((2 * count + 8).min(most));
        };
        let k = rank.resolve(ratios.view(), shape[0], precision);
        Ok(Self {
            components: whole_columns(op.facts().support, spectrum.axes.first_rows(k).into_double(cx)?, 0.0)?,
            singular_values: spectrum.singular.slice_move(s![..k]) * survey.singular_unit(),
            explained_variance: scatters.slice_move(s![..k]) / survey.moments.weight()
                * survey.unit
                * survey.unit,
            explained_variance_ratio: ratios.slice_move(s![..k]),
            scale: weighting.whole_divisors(None),
            report,
        })
    }
}

/// The sum of squares of each column of scores about its mean.
fn score_scatters<O: Operator>(
    cx: &Context,
    op: &O,
    Decomposition { survey, spectrum, report, .. }: &mut Decomposition,
) -> Result<Array1<f64>> {
    let (values, axes) = (spectrum.singular.pow2(), spectrum.axes.double(cx)?);
    let mut scatters = &values - axes.dot(&survey.scaled_mean()).pow2() * survey.moments.weight();
    let doubtful: Vec<_> =
        (0..values.len()).filter(|&i| values[i] > 0.0 && scatters[i] < CANCELLATION * values[i]).collect();
    if !doubtful.is_empty() {
        let axes = select_columns(axes.t(), &doubtful)?;
        let along = |image: Array2<f64>| (image * &axes).sum_axis(Axis(0));
        let surveyed = match &survey.moments.scatter {
            Scatter::Full(scatter) => Some(along(cross_product(cx, scatter.view(), axes.view())?)),
            Scatter::Diagonal(_) => None,
        };
        let keeps_promise = |found: &Array1<f64>| {
            let errors = scatter_errors(survey, &op.facts(), axes.view(), found);
            errors.iter().zip(found).all(|(&error, found)| error <= survey.precision.promise() * found)
        };
        let found = match surveyed.filter(keeps_promise) {
            Some(found) => found,
            None => {
                report.steps.push("variances");
                report.passes += 1;
                let centred = survey.reading.centred(Centring::Explicit(survey.moments.centre.clone()));
                along(op.backend().download(op.normal(
                    cx,
                    &centred,
                    &op.backend().upload(cx, axes.view())?,
                )?)?)
            }
        };
        doubtful.iter().zip(found).for_each(|(&i, scatter)| scatters[i] = scatter);
    }
    Ok(scatters.mapv(|scatter| scatter.max(0.0)))
}
