//! What each variable adds to a row's statistics, and to each component.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{Context, Output, Variables};

use crate::arrays::{export, export_finite, filled, vector};
use crate::call::{Call, exception, foreign};
use crate::input::{Held, Input};
use crate::model::Attributes;

/// Errors count rows from `first_row`.
#[pyfunction]
pub fn contributions<'py>(
    py: Python<'py>,
    model: Attributes,
    kind: &str,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let model = model.whole()?;
    let kind = kind.parse().map_err(exception)?;
    let input = x.input()?;
    let shape = input.shape().into();
    let precision = input.result_precision(&model);
    let write = |cx: &Context, out: Output| {
        let form = model.contributions(cx, kind)?;
        let written = match input {
            Input::Dense(x) => x.contributions(cx, &form, out),
            Input::Sparse(x) => x.checked(cx)?.contributions(cx, &form, out),
            _ => Err(foreign(PyTypeError::new_err("contributions take one block in host memory at a time"))),
        };
        written.map_err(|error| error.below_row(first_row))
    };
    filled(py, shape, precision, |out| call.run(py, |cx| write(cx, out)))
}

#[pyfunction]
pub fn variables<'py>(model: Attributes, spreads: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let py = spreads.py();
    let model = model.whole()?;
    let precision = model.float_type();
    let Variables { loadings, cos2, contributions } =
        model.variables(vector("feature_std_", spreads)?.view()).map_err(exception)?;
    let fields = PyDict::new(py);
    fields.set_item("loadings", export_finite(py, "the loadings", loadings, precision)?)?;
    fields.set_item("cos2", export(py, cos2, precision)?)?;
    fields.set_item("contributions", export(py, contributions, precision)?)?;
    Ok(fields)
}
