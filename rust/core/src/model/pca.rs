//! Principal component analysis.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::{Rank, spread, whole_shape};
use crate::base::{Context, Result};
use crate::pass::{Operator, Support};
use crate::solver::{Decomposition, Goal, Options, Solver, decompose};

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

impl PcaParams {
    pub(super) fn goal(&self, shape: [usize; 2]) -> Result<Goal> {
        Ok(Goal { centre: true, standardize: self.scale, want: self.rank.want(shape, true)? })
    }
}

/// A fitted PCA.
#[derive(Clone, Debug)]
pub struct Pca {
    /// The k orthonormal axes, one in each row.
    pub components: Array2<f64>,
    /// Of the centred data, descending. Those of null directions are 0.
    pub singular_values: Array1<f64>,
    /// `s² / (n - 1)`.
    pub explained_variance: Array1<f64>,
    /// Over the total variance of all columns.
    pub explained_variance_ratio: Array1<f64>,
    /// The column means.
    pub mean: Array1<f64>,
    /// What rounding to float64 took from them.
    pub mean_remainder: Array1<f64>,
    /// The columns' divisors, if they were scaled.
    pub scale: Option<Array1<f64>>,
    /// The discarded variance over p - k.
    pub noise_variance: f64,
    /// The number of rows.
    pub samples: usize,
    /// The solver that ran.
    pub solver: Solver,
}

impl Pca {
    /// Fits the rows of an operator.
    pub fn fit(cx: &Context, op: &impl Operator, params: &PcaParams) -> Result<Self> {
        let found = decompose(cx, op, params.goal(whole_shape(op))?, &params.options)?;
        let reading = found.survey.reading.in_double();
        Self::from_decomposition(found, params.rank, op.facts().support, |axes| {
            op.residual(cx, &reading, axes)
        })
    }

    /// `residual` measures what some axes leave of the data, where the solver could not tell.
    pub(super) fn from_decomposition(
        Decomposition { survey, spectrum, discarded, solver }: Decomposition,
        rank: Rank,
        support: Option<Support>,
        residual: impl FnOnce(ArrayView2<f64>) -> Result<f64>,
    ) -> Result<Self> {
        let (n, p) = (survey.moments.rows, support.map_or(spectrum.axes.ncols(), |support| support.width));
        let (values, total, degrees) = (spectrum.singular.pow2(), survey.scatter(), (n - 1).max(1) as f64);
        let ratios = values.mapv(|value| if total > 0.0 { (value / total).min(1.0) } else { 0.0 });
        let k = rank.resolve(ratios.view(), n);
        let axes = spectrum.axes.slice_move(s![..k, ..]);

        let mut rest = 0.0;
        // n centred rows span at most n - 1 dimensions.
        if k < axes.ncols().min(n - 1) {
            rest = discarded
                .map_or_else(|| residual(axes.view()), |rest| Ok(rest + values.slice(s![k..]).sum()))?;
            let covered =
                || axes.rows().into_iter().fold(Array1::zeros(axes.ncols()), |sum, axis| sum + axis.pow2());
            if survey.is_null_rest(rest.max(0.0), covered, values.first().map_or(0.0, |value| value.sqrt())) {
                rest = 0.0;
            }
        }
        let singular_values = spectrum.singular.slice_move(s![..k]) * survey.unit;
        let spread_row = |row: Array1<f64>, fill| {
            Ok(spread(support, row.insert_axis(Axis(0)), fill)?.remove_axis(Axis(0)))
        };
        let scale = survey.reading.scale.as_ref().filter(|_| survey.goal.standardize);
        Ok(Self {
            explained_variance: (&singular_values / degrees.sqrt()).pow2(),
            explained_variance_ratio: ratios.slice_move(s![..k]),
            singular_values,
            components: spread(support, axes, 0.0)?,
            mean: spread_row(survey.mean(), 0.0)?,
            mean_remainder: spread_row(survey.moments.centre.remainder(survey.reading.scale.as_ref()), 0.0)?,
            scale: scale.map(|scale| -> Result<_> { spread_row(scale.recip(), 1.0) }).transpose()?,
            noise_variance: rest / degrees / (p - k).max(1) as f64 * survey.unit * survey.unit,
            samples: n,
            solver,
        })
    }
}
