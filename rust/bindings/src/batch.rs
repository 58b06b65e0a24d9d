//! One PCA for each matrix of a stack.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{BatchPca, Stack};

use crate::arrays::{export, view};
use crate::call::Call;
use crate::params::count;

#[pyfunction]
pub fn batch_pca<'py>(
    x: &Bound<'py, PyUntypedArray>,
    k: &Bound<PyAny>,
    call: Call,
) -> PyResult<Bound<'py, PyDict>> {
    let py = x.py();
    let (&[matrices, n, p], &[stride, row_stride, column_stride]) = (x.shape(), x.strides()) else {
        return Err(PyValueError::new_err(format!("X must have 3 dimensions, not {}", x.ndim())));
    };
    // SAFETY: these are the array's own shape and strides.
    let stack = unsafe { Stack::from_raw(view(x, [n, p], [row_stride, column_stride])?, matrices, stride) };
    let k = count("k", k)?;
    let fits = call.run(py, |cx| BatchPca::fit(cx, stack, k))?;
    let precision = stack.stored().precision();
    let fields = PyDict::new(py);
    fields.set_item("mean", export(py, fits.mean, precision)?)?;
    fields.set_item("components", export(py, fits.components, precision)?)?;
    fields.set_item("explained_variance", export(py, fits.explained_variance, precision)?)?;
    fields.set_item("explained_variance_ratio", export(py, fits.explained_variance_ratio, precision)?)?;
    Ok(fields)
}
