//! Using a fitted model, which is borrowed from the estimator's attributes.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use seraplot::{ControlLimits, Error, Model, Precision, Quadratic};

use crate::arrays::{export_finite, filled, largest, vector};
use crate::call::{Call, exception, foreign};
use crate::input::{Held, RowMap};
use crate::model::Attributes;
use crate::params::number;

fn map_rows<'py>(
    py: Python<'py>,
    model: &Model,
    x: &Held,
    map: RowMap,
    call: &Call,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let input = x.input()?;
    let shape = (input.shape()[0], if let RowMap::Affine(map) = &map { map.weights.dim()[0] } else { 1 });
    let precision = input.result_precision(model);
    let explain = |error| explain(error, &map, precision, first_row);
    #[cfg(feature = "cuda")]
    if let crate::input::Input::Cuda(data) = input
        && let Some(result) = data.filled(py, shape, precision, |out| {
            call.run(py, |cx| data.map_rows(cx, &map, out).map_err(explain))
        })?
    {
        return Ok(result);
    }
    filled(py, shape, precision, |out| call.run(py, |cx| input.map_rows(cx, &map, out).map_err(explain)))
}

/// Adds what a pass cannot know: where its rows begin, and that the model's own factors overflow.
fn explain(error: Error, map: &RowMap, precision: Precision, first_row: usize) -> Error {
    let (RowMap::Affine(map) | RowMap::Quadratic(Quadratic { map, .. })) = map;
    let (mut factors, largest) = (map.reading.scale.iter().chain(&map.gain).flatten(), largest(precision));
    match error {
        Error::Invalid(_) if factors.any(|&factor| factor > largest) => Error::Invalid(format!(
            "X varies too little: the model divides by a standard deviation below {:.1e}, whose reciprocal \
             overflows the float type; rescale X",
            largest.recip()
        )),
        other => other.below_row(first_row),
    }
}

/// Data to scores, or back. Errors count rows from `first_row`.
#[pyfunction]
pub fn project<'py>(
    py: Python<'py>,
    model: Attributes,
    inverse: bool,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let model = model.for_scores()?;
    let map = if inverse { model.backward() } else { model.forward() };
    map_rows(py, &model, &x, RowMap::Affine(map.map_err(exception)?), &call, first_row)
}

/// One column of "t2", "q" or "log_likelihood".
#[pyfunction]
pub fn measure<'py>(
    py: Python<'py>,
    model: Attributes,
    what: &str,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let model = model.whole()?;
    let form = match what {
        "t2" => model.hotelling(),
        "q" => model.residual(),
        _ => model.log_likelihood(),
    };
    map_rows(py, &model, &x, RowMap::Quadratic(form.map_err(exception)?), &call, first_row)
}

/// The model's "covariance", "precision" or "loadings".
#[pyfunction]
pub fn model_matrix<'py>(
    py: Python<'py>,
    model: Attributes,
    what: &str,
    call: Call,
) -> PyResult<Bound<'py, PyAny>> {
    let model = model.whole()?;
    let matrix = call.run(py, |cx| match what {
        "covariance" => model.covariance(cx),
        "precision" => model.precision(cx),
        _ => model.loadings(),
    });
    export_finite(py, &format!("the entries of the {what}"), matrix?, model.float_type())
}

/// The limits "t2" and "q", given Q on the reference rows, and a function that gives their T².
#[pyfunction]
pub fn control_limits<'py>(
    model: Attributes,
    q: &Bound<'py, PyAny>,
    t2: &Bound<PyAny>,
    confidence: &Bound<PyAny>,
) -> PyResult<Bound<'py, PyDict>> {
    let py = q.py();
    let t2 = || t2.call0().and_then(|t2| vector("T²", &t2)).map_err(foreign);
    let limits = model.whole()?.control_limits(vector("Q", q)?.view(), t2, number("confidence", confidence)?);
    let ControlLimits { t2, q } = limits.map_err(exception)?;
    [("t2", t2), ("q", q)].into_py_dict(py)
}
