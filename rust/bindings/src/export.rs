//! Models on their way out: to a file and back, as one product, and with fewer axes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::ndarray::ArrayD;
use numpy::{IntoPyArray, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{Folded, ModelFile, Tensor};

use crate::call::exception;
use crate::model::Attributes;

#[derive(FromPyObject)]
pub enum Array<'py> {
    Single(PyReadonlyArrayDyn<'py, f32>),
    Double(PyReadonlyArrayDyn<'py, f64>),
    Integer(PyReadonlyArrayDyn<'py, i64>),
}

impl Array<'_> {
    fn to_tensor(&self) -> PyResult<Tensor> {
        match self {
            Self::Single(array) => copy(array).map(Tensor::Single),
            Self::Double(array) => copy(array).map(Tensor::Double),
            Self::Integer(array) => copy(array).map(Tensor::Integer),
        }
    }
}

fn copy<T: numpy::Element + Copy>(array: &PyReadonlyArrayDyn<T>) -> PyResult<ArrayD<T>> {
    let view = array.as_array();
    seraplot::ensure_room(view.len() * size_of::<T>() / size_of::<f64>()).map_err(exception)?;
    Ok(view.to_owned())
}

#[pyfunction]
pub fn save_model(
    py: Python,
    path: PathBuf,
    document: &str,
    arrays: BTreeMap<String, Array>,
) -> PyResult<()> {
    let tensors = arrays.into_iter().map(|(name, array)| Ok((name, array.to_tensor()?)));
    let tensors = tensors.collect::<PyResult<_>>()?;
    py.detach(|| ModelFile::new(document, tensors)?.save(path)).map_err(exception)
}

/// The JSON document, and the arrays by name.
#[pyfunction]
pub fn load_model(py: Python, path: PathBuf) -> PyResult<(String, Bound<PyDict>)> {
    let file = py.detach(|| ModelFile::load(path)).map_err(exception)?;
    let document = file.document();
    let arrays = PyDict::new(py);
    for (name, tensor) in file.into_tensors() {
        match tensor {
            Tensor::Single(array) => arrays.set_item(name, array.into_pyarray(py)),
            Tensor::Double(array) => arrays.set_item(name, array.into_pyarray(py)),
            Tensor::Integer(array) => arrays.set_item(name, array.into_pyarray(py)),
        }?;
    }
    Ok((document, arrays))
}

/// "origin", "weights" and "bias", in float64.
#[pyfunction]
pub fn fold_model<'py>(py: Python<'py>, model: Attributes) -> PyResult<Bound<'py, PyDict>> {
    let Folded { origin, weights, bias } = model.for_scores()?.folded().map_err(exception)?;
    let record = PyDict::new(py);
    record.set_item("origin", origin.into_pyarray(py))?;
    record.set_item("weights", weights.into_pyarray(py))?;
    record.set_item("bias", bias.into_pyarray(py))?;
    Ok(record)
}

#[pyfunction]
pub fn noise_variance_beyond(model: Attributes, k: usize) -> PyResult<f64> {
    model.whole()?.noise_variance_beyond(k).map_err(exception)
}
