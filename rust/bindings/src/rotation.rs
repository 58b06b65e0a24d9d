//! Rotating a fitted model's loadings.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{export, export_finite};
use crate::call::{Call, exception};
use crate::model::Attributes;

#[pyfunction]
pub fn rotate<'py>(
    py: Python<'py>,
    model: Attributes,
    method: &str,
    call: Call,
) -> PyResult<Bound<'py, PyDict>> {
    let model = model.whole()?;
    let method = method.parse().map_err(exception)?;
    let rotation = call.run(py, |cx| model.rotate(cx, method))?;
    let precision = model.float_type();
    let fields = PyDict::new(py);
    fields.set_item("loadings", export_finite(py, "the loadings", rotation.loadings, precision)?)?;
    fields.set_item("matrix", export(py, rotation.matrix, precision)?)?;
    fields.set_item("inverse", export(py, rotation.inverse, precision)?)?;
    fields.set_item("correlations", export(py, rotation.correlations, precision)?)?;
    fields.set_item("variances", export(py, rotation.variances, precision)?)?;
    fields.set_item("shares", export(py, rotation.shares, precision)?)?;
    Ok(fields)
}
