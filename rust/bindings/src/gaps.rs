//! Data with gaps: counting them, fitting by maximum likelihood, and applying a model to incomplete rows.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use seraplot::{
    Conditional, Context, Error, GapCount, IncompletePca, IncompleteRows, Operator, Output, PcaParams, Rank,
    Transform, Weighting,
};

use crate::arrays::filled;
use crate::call::{Call, exception};
use crate::fit::pca_attributes;
use crate::input::{Held, Input, Job};
use crate::model::Attributes;
use crate::params::{Settings, flag, rank};
use crate::resampling;
use crate::weights::{self, Scale, Weights};

struct Count {
    weighting: Weighting,
    marker: Option<f64>,
}

impl Job for Count {
    type Output = Option<GapCount>;

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Self::Output> {
        GapCount::of(cx, op, &self.weighting, self.marker)
    }
}

/// Their "count", and the "row" and "column" of the first, or `None`. Rows count from `first_row`.
#[pyfunction]
pub fn count_gaps<'py>(
    py: Python<'py>,
    x: Held,
    marker: Option<f64>,
    weights: Weights,
    call: Call,
    first_row: usize,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let input = x.input()?;
    let job = Count { weighting: weights.weighting(&call, input.shape()[0], None)?, marker };
    let found = call.run(py, |cx| input.run(cx, job).map_err(|error| error.below_row(first_row)))?;
    let record =
        |gaps: GapCount| [("count", gaps.count), ("row", first_row + gaps.row), ("column", gaps.column)];
    found.map(|gaps| record(gaps).into_py_dict(py)).transpose()
}

struct Fit {
    params: PcaParams,
    weighting: Weighting,
    marker: Option<f64>,
}

impl Job for Fit {
    type Output = Option<IncompletePca>;

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Self::Output> {
        IncompletePca::fit(cx, op, &self.params, &self.weighting, self.marker)
    }
}

/// The fitted attributes and "caution", or `None` if X has no gap.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn fit_incomplete<'py>(
    x: Held,
    n_components: &Bound<'py, PyAny>,
    scale: &Bound<PyAny>,
    whiten: &Bound<PyAny>,
    marker: Option<f64>,
    weights: Weights,
    settings: Settings,
    call: Call,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let py = n_components.py();
    flag("whiten", whiten)?;
    let Scale { standardize, divisors } = weights::scale(scale)?;
    // A rule needs complete data. With gaps it is refused like any other rank that is not a number.
    let rank = if resampling::rule(n_components).is_some() { Rank::All } else { rank(n_components)? };
    let params = PcaParams { rank, scale: standardize, options: settings.options()? };
    let input = x.input()?;
    let weighting = weights.weighting(&call, input.shape()[0], divisors)?;
    let precision = input.element().precision();
    let Some(IncompletePca { pca, caution }) =
        call.run(py, |cx| input.run(cx, Fit { params, weighting, marker }))?
    else {
        return Ok(None);
    };
    let fitted = pca_attributes(py, &call, pca, precision)?;
    fitted.set_item("solver_", "em")?;
    fitted.set_item("_rank_curve", py.None())?;
    fitted.set_item("caution", caution)?;
    Ok(Some(fitted))
}

/// The "scores", "t2", "q", "log_likelihood" or "imputed" values of rows with gaps.
#[pyfunction]
pub fn map_incomplete<'py>(
    py: Python<'py>,
    marker: Option<f64>,
    model: Attributes,
    what: &str,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let (model, input) = (model.whole()?, x.input()?);
    let ([k, p], n) = (model.components.dim(), input.shape()[0]);
    let width = match what {
        "scores" => k,
        "imputed" => p,
        "t2" | "q" | "log_likelihood" => 1,
        other => return Err(PyValueError::new_err(format!("{other:?} is not defined for rows with gaps"))),
    };
    let precision = input.result_precision(&model);
    let conditional = model.conditional().map_err(exception)?;
    let write = |out: Output| {
        call.run(py, |cx| {
            with_rows(cx, input, marker, &conditional, |rows| match what {
                "scores" => rows.apply(cx, &model.forward()?, out),
                "imputed" => rows.impute(cx, out),
                "t2" => rows.measure(cx, &model.hotelling()?, out),
                "q" => rows.measure(cx, &model.residual()?, out),
                _ => rows.log_likelihood(cx, &model.log_likelihood()?, out),
            })
            .map_err(|error| error.below_row(first_row))
        })
    };
    filled(py, (n, width), precision, write)
}

fn with_rows(
    cx: &Context,
    input: Input,
    marker: Option<f64>,
    model: &Conditional,
    work: impl FnOnce(&IncompleteRows) -> seraplot::Result<()>,
) -> seraplot::Result<()> {
    match input {
        Input::Dense(x) => work(&IncompleteRows::dense(cx, x, marker, model)?),
        Input::Sparse(x) => IncompleteRows::with_sparse(cx, &x.checked(cx)?, marker, model, work),
        _ => Err(Error::Invalid(
            "rows with missing values are scored on the CPU only; pass device='cpu'".into(),
        )),
    }
}
