//! The Python record `Model` as the core's. The axes are borrowed, and the vectors copied.

use numpy::ndarray::Array1;
use numpy::{IntoPyArray, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString};
use seraplot::{ExactMean, Model};

use crate::arrays::{dense, vector};
use crate::params::{count, flag, number};

/// A fitted model's attributes by name. Any but `components_` may be missing.
pub struct Attributes<'py> {
    components: Bound<'py, PyUntypedArray>,
    all: Bound<'py, PyDict>,
}

impl<'py> FromPyObject<'_, 'py> for Attributes<'py> {
    type Error = PyErr;

    fn extract(record: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self {
            components: record.get_item(intern!(record.py(), "components_"))?.cast_into()?,
            all: record.cast::<PyDict>()?.to_owned(),
        })
    }
}

impl<'py> Attributes<'py> {
    /// What the map to scores and back needs. It skips the variances unless it whitens, which saves one row time.
    pub fn for_scores(&self) -> PyResult<Model<'_>> {
        let model = self.without_variances()?;
        if model.whiten { self.add_variances(model) } else { Ok(model) }
    }

    pub fn whole(&self) -> PyResult<Model<'_>> {
        self.add_variances(self.without_variances()?)
    }

    fn without_variances(&self) -> PyResult<Model<'_>> {
        let py = self.all.py();
        Ok(Model {
            centred: self.read(intern!(py, "centred"), flag)?.unwrap_or(false),
            whiten: self.read(intern!(py, "whiten"), flag)?.unwrap_or(false),
            mean: self.read(intern!(py, "mean_"), numbers)?.flatten(),
            exact_mean: self.read(intern!(py, "_exact_mean"), exact_mean)?.flatten(),
            scale: self.read(intern!(py, "scale_"), numbers)?.flatten(),
            ..Model::new(dense("components_", &self.components)?)
        })
    }

    fn add_variances<'a>(&self, model: Model<'a>) -> PyResult<Model<'a>> {
        let py = self.all.py();
        Ok(Model {
            explained_variance: self.read(intern!(py, "explained_variance_"), numbers)?.flatten(),
            singular_values: self.read(intern!(py, "singular_values_"), numbers)?.flatten(),
            constant_units: self.read(intern!(py, "_constant_units"), numbers)?.flatten(),
            noise_variance: self.read(intern!(py, "noise_variance_"), number)?,
            samples: self.read(intern!(py, "n_samples_"), count)?,
            ..model
        })
    }

    fn read<T>(
        &self,
        name: &Bound<'py, PyString>,
        convert: impl FnOnce(&str, &Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        self.all.get_item(name)?.map(|value| convert(name.to_str()?, &value)).transpose()
    }
}

/// A vector, or `None` for `None`. An error names the attribute.
fn numbers(name: &str, value: &Bound<PyAny>) -> PyResult<Option<Array1<f64>>> {
    let py = value.py();
    (!value.is_none()).then(|| vector(name, value)).transpose().map_err(|error| {
        let cause = error.value(py).to_string();
        let is_unreadable =
            error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyValueError>(py);
        if !is_unreadable || cause.starts_with(name) {
            return error;
        }
        PyTypeError::new_err(format!("{name} must be a vector of numbers: {cause}"))
    })
}

fn exact_mean(name: &str, value: &Bound<PyAny>) -> PyResult<Option<ExactMean>> {
    if value.is_none() {
        return Ok(None);
    }
    let term = |key| vector(name, &value.get_item(key)?);
    Ok(Some(ExactMean { rounded: term("rounded")?, remainder: term("remainder")? }))
}

/// The reverse of [`exact_mean`].
pub fn exact_mean_attribute(py: Python, mean: Option<ExactMean>) -> PyResult<Option<Bound<PyDict>>> {
    let Some(ExactMean { rounded, remainder }) = mean else { return Ok(None) };
    [("rounded", rounded.into_pyarray(py)), ("remainder", remainder.into_pyarray(py))]
        .into_py_dict(py)
        .map(Some)
}
