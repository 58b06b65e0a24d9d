//! Principal component analysis.

use ndarray::{Array1, Array2, Axis, s};

use super::{Rank, whole_columns, whole_shape};
use crate::base::{Context, Result, require};
use crate::linalg::{Floats, copy};
use crate::pass::{Facts, Operator};
use crate::solver::{Decomposition, Goal, Options, Report, Weighting, decompose};

/// What to fit.
#[derive(Clone, Copy, Debug)]
pub struct PcaParams {
    /// How many components.
    pub rank: Rank,
    /// Whether to divide each column by its standard deviation (n - 1). A constant column gets 1.
    pub scale: bool,
    /// How to solve.
    pub options: Options,
}

impl Default for PcaParams {
    fn default() -> Self {
        Self { rank: Rank::Count(2), scale: false, options: Options::default() }
    }
}

/// A fitted PCA.
#[derive(Clone, Debug)]
pub struct Pca<Axes = Array2<f64>> {
    /// The k orthonormal axes, one in each row.
    pub components: Axes,
    /// Of the centred data, descending. Those of null directions are 0.
    pub singular_values: Array1<f64>,
    /// `s² / degrees_of_freedom`.
    pub explained_variance: Array1<f64>,
    /// Over the total variance of all columns.
    pub explained_variance_ratio: Array1<f64>,
    /// The column means.
    pub mean: Array1<f64>,
    /// What rounding to float64 took from them.
    pub mean_remainder: Array1<f64>,
    /// The columns' divisors over the roots of their weights, if they have either. A weight of 0 gives infinity.
    pub scale: Option<Array1<f64>>,
    /// See [`Model::constant_units`](super::Model::constant_units).
    pub constant_units: Option<Array1<f64>>,
    /// The standard deviation (n - 1) of each column, after scaling.
    pub feature_std: Array1<f64>,
    /// The discarded variance over p - k. Columns of weight 0 do not count.
    pub noise_variance: f64,
    /// The number of rows, or under weights their [effective number](crate::Weight::effective_rows).
    pub samples: usize,
    /// n - 1, or under weights [their divisor](crate::Weight::degrees_of_freedom).
    pub degrees_of_freedom: f64,
    /// How the fit went.
    pub report: Report,
}

impl Pca {
    /// Fits the rows of an operator.
    pub fn fit(cx: &Context, op: &impl Operator, params: &PcaParams) -> Result<Self> {
        Self::fit_weighted(cx, op, params, &Weighting::default())
    }

    /// Fits rows and columns that have weights, divisors or gaps.
    pub fn fit_weighted(
        cx: &Context,
        op: &impl Operator,
        params: &PcaParams,
        weighting: &Weighting,
    ) -> Result<Self> {
        Self::fit_with_scores(cx, op, params, weighting, false)?.0.into_double(cx)
    }

    /// Also gives the scores of those rows, if the fit has them at no cost, as that of wide data often does.
    /// The axes stay in the precision in which they were formed.
    pub fn fit_with_scores(
        cx: &Context,
        op: &impl Operator,
        params: &PcaParams,
        weighting: &Weighting,
        whiten: bool,
    ) -> Result<(Pca<Floats>, Option<Array2<f64>>)> {
        require!(
            !(params.scale && weighting.divisors.is_some()),
            "columns are divided by their standard deviations or by other divisors, not by both"
        );
        let Facts { element, support, .. } = op.facts();
        let [n, p] = weighting.counted_shape(whole_shape(op))?;
        params.rank.check([n, p], true)?;
        let goal = Goal {
            centre: true,
            standardize: params.scale || weighting.is_patterson(),
            want: params.rank.want([n, p], element.precision()),
            takes_scores: true,
        };
        let Decomposition { survey, spectrum, discarded, report, .. } =
            decompose(cx, op, goal, weighting, &params.options)?;
        let values = spectrum.singular.pow2();
        let total = survey.scatter();
        let degrees = survey.moments.degrees_of_freedom();
        let ratios = values.mapv(|value| if total > 0.0 { (value / total).min(1.0) } else { 0.0 });
        let samples = survey.moments.weight.effective_rows();
        // Axes beyond the rows and columns that count are null.
        let k =
            params.rank.resolve(ratios.slice(s![..ratios.len().min(n).min(p)]), samples, element.precision());
        let gain = |singular: f64| match whiten {
            true if singular > 0.0 => degrees.sqrt() / singular,
            true => 0.0,
            false => survey.unit,
        };
        let scaled = |scores: Array2<f64>| -> Result<_> {
            Ok(copy(scores.slice(s![.., ..k]))? * spectrum.singular.slice(s![..k]).mapv(gain))
        };
        let scores = spectrum.scores.map(scaled).transpose()?;
        let components = match spectrum.axes.first_rows(k) {
            axes if support.is_some() => whole_columns(support, axes.into_double(cx)?, 0.0)?.into(),
            axes => axes,
        };
        let rest = discarded + values.slice(s![k..]).sum();
        let singular = spectrum.singular.slice_move(s![..k]);
        let whole_row = |row: Array1<f64>, fill| -> Result<_> {
            Ok(whole_columns(support, row.insert_axis(Axis(0)), fill)?.remove_axis(Axis(0)))
        };
        let deviation = |squares: f64| (squares.max(0.0) / degrees).sqrt() * survey.unit;
        let pca = Pca {
            explained_variance: (&singular * survey.unit / degrees.sqrt()).pow2(),
            explained_variance_ratio: ratios.slice_move(s![..k]),
            singular_values: singular * survey.singular_unit(),
            components,
            mean: whole_row(survey.mean(), 0.0)?,
            mean_remainder: whole_row(survey.moments.centre.remainder(survey.reading.scale.as_ref()), 0.0)?,
            scale: weighting.whole_divisors(
                survey.divisors.clone().map(|divisors| whole_row(divisors, 1.0)).transpose()?,
            ),
            constant_units: survey.constant_units.clone().map(|units| whole_row(units, 1.0)).transpose()?,
            feature_std: whole_row(survey.moments.scatter.diagonal().mapv(deviation), 0.0)?,
            noise_variance: rest / degrees / (p - k).max(1) as f64 * survey.unit * survey.unit,
            samples,
            degrees_of_freedom: degrees / survey.moments.weight.one,
            report,
        };
        Ok((pca, scores))
    }
}

impl Pca<Floats> {
    fn into_double(self, cx: &Context) -> Result<Pca> {
        Ok(Pca {
            components: self.components.into_double(cx)?,
            singular_values: self.singular_values,
            explained_variance: self.explained_variance,
            explained_variance_ratio: self.explained_variance_ratio,
            mean: self.mean,
            mean_remainder: self.mean_remainder,
            scale: self.scale,
            constant_units: self.constant_units,
            feature_std: self.feature_std,
            noise_variance: self.noise_variance,
            samples: self.samples,
            degrees_of_freedom: self.degrees_of_freedom,
            report: self.report,
        })
    }
}
