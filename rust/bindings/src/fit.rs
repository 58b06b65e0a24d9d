//! Fitting `PCA` and `TruncatedSVD`, and their fitted attributes.

use numpy::ndarray::{Array1, Array2};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{
    Context, Floats, Operator, Options, Pca, PcaParams, Precision, Rank, Report, TruncatedSvd, Weighting,
    converted,
};

use crate::arrays::{export, export_finite, export_matrix, largest};
use crate::call::Call;
use crate::input::{Held, Job};
use crate::model::exact_mean_attribute;
use crate::params::{Settings, flag, rank};
use crate::resampling;
use crate::weights::{self, Scale, Weights};

pub const SINGULAR: &str = "the singular values of X";

/// Runs a job on the data, and says which precision its model has.
pub fn run<J: Job<Output: Send> + Send>(
    py: Python,
    x: &Held,
    call: &Call,
    job: J,
) -> PyResult<(J::Output, Precision)> {
    let input = x.input()?;
    let precision = input.element().precision();
    Ok((call.run(py, |cx| input.run(cx, job))?, precision))
}

/// The fitted attributes that both estimators have.
fn attributes<'py>(
    py: Python<'py>,
    call: &Call,
    precision: Precision,
    components: Floats,
    [singular_values, variance, ratio]: [Array1<f64>; 3],
    report: Report,
) -> PyResult<Bound<'py, PyDict>> {
    let fitted = PyDict::new(py);
    fitted.set_item(intern!(py, "n_components_"), components.dim().0)?;
    fitted.set_item(intern!(py, "n_features_in_"), components.dim().1)?;
    fitted.set_item(intern!(py, "solver_"), report.solver.name())?;
    // Plain values, so that a model pickles without our classes.
    let evidence = PyDict::new(py);
    evidence.set_item(intern!(py, "steps"), report.steps)?;
    evidence.set_item(intern!(py, "passes"), report.passes)?;
    evidence.set_item(intern!(py, "error"), report.error)?;
    fitted.set_item(intern!(py, "_report"), evidence)?;
    fitted.set_item(intern!(py, "components_"), export_matrix(py, call, components, precision)?)?;
    fitted.set_item(
        intern!(py, "singular_values_"),
        export_finite(py, SINGULAR, singular_values, precision)?,
    )?;
    fitted.set_item(intern!(py, "explained_variance_"), export(py, variance, precision)?)?;
    fitted.set_item(intern!(py, "explained_variance_ratio_"), export(py, ratio, precision)?)?;
    Ok(fitted)
}

/// Where a variance leaves the float type, a model uses `s² / (n_samples_ - 1)`. Weights may have another divisor.
fn require_variances<Axes>(pca: &Pca<Axes>, precision: Precision) -> PyResult<()> {
    let range = largest(precision).recip() * 4.0..largest(precision);
    let is_lost = |(variance, &s): (&f64, &f64)| s > 0.0 && !range.contains(variance);
    let is_plain = (pca.degrees_of_freedom / (pca.samples.max(2) - 1) as f64 - 1.0).abs() < 1e-9;
    if !is_plain && pca.explained_variance.iter().zip(&pca.singular_values).any(is_lost) {
        return Err(PyValueError::new_err(
            "the weighted variances of X are outside the range of the float type; rescale X",
        ));
    }
    Ok(())
}

pub fn pca_attributes<'py>(
    py: Python<'py>,
    call: &Call,
    pca: Pca<impl Into<Floats>>,
    precision: Precision,
) -> PyResult<Bound<'py, PyDict>> {
    require_variances(&pca, precision)?;
    let exact_mean = exact_mean_attribute(py, pca.exact_mean(precision))?;
    let vectors = [pca.singular_values, pca.explained_variance, pca.explained_variance_ratio];
    let fitted = attributes(py, call, precision, pca.components.into(), vectors, pca.report)?;
    let scale = pca.scale.unwrap_or_else(|| Array1::ones(pca.mean.len()));
    fitted.set_item(intern!(py, "mean_"), export(py, pca.mean, precision)?)?;
    fitted.set_item(intern!(py, "_exact_mean"), exact_mean)?;
    fitted.set_item(intern!(py, "scale_"), export(py, scale, precision)?)?;
    let units = pca.constant_units.map(|units| export(py, units, Precision::Double));
    fitted.set_item(intern!(py, "_constant_units"), units.transpose()?)?;
    fitted.set_item(intern!(py, "feature_std_"), export(py, pca.feature_std, precision)?)?;
    fitted.set_item(intern!(py, "noise_variance_"), pca.noise_variance)?;
    fitted.set_item(intern!(py, "n_samples_"), pca.samples)?;
    Ok(fitted)
}

struct FitPca {
    params: PcaParams,
    weighting: Weighting,
    whiten: bool,
}

impl Job for FitPca {
    type Output = (Pca<Floats>, Option<Array2<f64>>);

    fn least_columns(&self, shape: [usize; 2]) -> usize {
        self.params.rank.at_most(shape)
    }

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Self::Output> {
        Pca::fit_with_scores(cx, op, &self.params, &self.weighting, self.whiten)
    }
}

#[pyfunction]
pub fn fit_pca<'py>(
    x: Held,
    n_components: &Bound<'py, PyAny>,
    scale: &Bound<PyAny>,
    whiten: &Bound<PyAny>,
    weights: Weights,
    settings: Settings,
    call: Call,
) -> PyResult<Bound<'py, PyDict>> {
    let whiten = flag("whiten", whiten)?;
    let Scale { standardize, divisors } = weights::scale(scale)?;
    let weighting = weights.weighting(&call, x.input()?.shape()[0], divisors)?;
    let py = n_components.py();
    let mut params = PcaParams { rank: Rank::All, scale: standardize, options: settings.options()? };
    let mut evidence = None;
    if let Some(rule) = resampling::rule(n_components) {
        if !weighting.is_plain() {
            return Err(PyValueError::new_err(format!(
                "n_components={n_components:?} cannot be used with sample_weight, feature_weight, missing values, \
                 or a scale other than True and False; give a number or a fraction"
            )));
        }
        let curve = resampling::choose(py, &x, rule, &params, &weighting, &call)?;
        params.rank = Rank::Count(curve.rank);
        evidence = Some(resampling::curve_attribute(py, rule, curve)?);
    } else {
        params.rank = rank(n_components)?;
    }
    let ((pca, scores), precision) = run(py, &x, &call, FitPca { params, weighting, whiten })?;
    let fitted = pca_attributes(py, &call, pca, precision)?;
    fitted.set_item(intern!(py, "_rank_curve"), evidence)?;
    if let Some(scores) = scores {
        fitted.set_item(intern!(py, "_scores"), export_matrix(py, &call, scores, precision)?)?;
    }
    Ok(fitted)
}

struct FitTruncatedSvd {
    rank: Rank,
    options: Options,
    weighting: Weighting,
}

impl Job for FitTruncatedSvd {
    type Output = TruncatedSvd;

    fn least_columns(&self, shape: [usize; 2]) -> usize {
        self.rank.at_most(shape)
    }

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<TruncatedSvd> {
        TruncatedSvd::fit_weighted(cx, op, self.rank, &self.options, &self.weighting)
    }
}

#[pyfunction]
pub fn fit_truncated_svd<'py>(
    x: Held,
    n_components: &Bound<'py, PyAny>,
    weights: Weights,
    settings: Settings,
    call: Call,
) -> PyResult<Bound<'py, PyDict>> {
    let py = n_components.py();
    let weighting = weights.weighting(&call, x.input()?.shape()[0], None)?;
    let job = FitTruncatedSvd { rank: rank(n_components)?, options: settings.options()?, weighting };
    let (svd, precision) = run(py, &x, &call, job)?;
    let vectors = [svd.singular_values, svd.explained_variance, svd.explained_variance_ratio];
    let components = match x {
        // Each entry of a sparse row then finds its k weights together.
        Held::Sparse(..) => {
            let by_feature = |cx: &Context| match precision {
                Precision::Single => {
                    converted(cx, svd.components.t()).map(|axes| Floats::Single(axes.reversed_axes()))
                }
                Precision::Double => {
                    converted(cx, svd.components.t()).map(|axes| Floats::Double(axes.reversed_axes()))
                }
            };
            call.run(py, by_feature)?
        }
        _ => svd.components.into(),
    };
    let fitted = attributes(py, &call, precision, components, vectors, svd.report)?;
    if let Some(scale) = svd.scale {
        fitted.set_item(intern!(py, "scale_"), export(py, scale, precision)?)?;
    }
    Ok(fitted)
}
