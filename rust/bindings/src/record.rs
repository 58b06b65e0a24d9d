//! Entries of the dictionaries that hold passes and the state of a stream.

use numpy::IntoPyArray;
use numpy::ndarray::{Array, Dimension};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::Centre;

use crate::arrays::owned;

/// The array under this key.
pub fn array<D: Dimension>(record: &Bound<PyAny>, key: &str) -> PyResult<Array<f64, D>> {
    owned(key, &record.get_item(key)?)
}

pub fn optional<D: Dimension>(record: &Bound<PyAny>, key: &str) -> PyResult<Option<Array<f64, D>>> {
    record.contains(key)?.then(|| array(record, key)).transpose()
}

pub fn put<D: Dimension>(record: &Bound<PyDict>, key: &str, values: Array<f64, D>) -> PyResult<()> {
    record.set_item(key, values.into_pyarray(record.py()))
}

pub fn flag(record: &Bound<PyAny>, key: &str) -> PyResult<bool> {
    Ok(record.contains(key)? && record.get_item(key)?.is_truthy()?)
}

pub fn optional_number(record: &Bound<PyAny>, key: &str) -> PyResult<Option<f64>> {
    record.contains(key)?.then(|| record.get_item(key)?.extract()).transpose()
}

pub fn read_centre(record: &Bound<PyAny>) -> PyResult<Centre> {
    Ok(Centre { origin: array(record, "origin")?, offset: array(record, "offset")? })
}

pub fn write_centre(record: &Bound<PyDict>, Centre { origin, offset }: Centre) -> PyResult<()> {
    put(record, "origin", origin).and(put(record, "offset", offset))
}
