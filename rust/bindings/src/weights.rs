//! The Python record `Weights`, and the parameter `scale`, as the core's [`Weighting`].

use numpy::PyReadonlyArray1;
use numpy::ndarray::Array1;
use pyo3::exceptions::{PyMemoryError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use seraplot::{Divisors, RowWeights, Weighting, check_weights};

use crate::arrays::vector;
use crate::call::{Call, exception};

/// Contiguous float64 vectors, whose values the core checks.
#[derive(FromPyObject)]
pub struct Weights<'py> {
    samples: Option<PyReadonlyArray1<'py, f64>>,
    features: Option<PyReadonlyArray1<'py, f64>>,
    mean_fills: Option<f64>,
    column_epsilons: Option<PyReadonlyArray1<'py, f64>>,
}

impl Weights<'_> {
    pub fn samples(&self) -> PyResult<Option<&[f64]>> {
        Ok(self.samples.as_ref().map(|weights| weights.as_slice()).transpose()?)
    }

    pub fn features(&self) -> Option<Array1<f64>> {
        self.features.as_ref().map(|weights| weights.as_array().to_owned())
    }

    pub fn column_epsilons(&self) -> Option<Array1<f64>> {
        self.column_epsilons.as_ref().map(|epsilons| epsilons.as_array().to_owned())
    }

    /// For data with this many rows.
    pub fn weighting(&self, call: &Call, rows: usize, divisors: Option<Divisors>) -> PyResult<Weighting> {
        let mut samples = None;
        if let Some(array) = &self.samples {
            let weights = array.as_slice()?;
            samples = call.run(array.py(), |cx| RowWeights::new(cx, weights, rows))?;
        }
        // The vectors over the columns are copied here, and again before the fit checks for its own room.
        let columns = [&self.features, &self.column_epsilons]
            .into_iter()
            .flatten()
            .map(|vector| vector.as_array().len());
        seraplot::ensure_room(6 * columns.sum::<usize>()).map_err(exception)?;
        Ok(Weighting {
            samples,
            features: self.features(),
            divisors,
            mean_fills: self.mean_fills,
            column_epsilons: self.column_epsilons(),
        })
    }
}

/// Refuses bad weights of the rows of a stream, whose batches each get a part of them.
#[pyfunction]
pub fn check_sample_weight(weights: PyReadonlyArray1<f64>) -> PyResult<()> {
    let weights = weights.as_slice()?;
    check_weights("sample_weight", weights, weights.len(), "rows").map_err(exception)
}

/// What the parameter `scale` asks for.
#[derive(Default)]
pub struct Scale {
    pub standardize: bool,
    pub divisors: Option<Divisors>,
}

pub fn scale(value: &Bound<PyAny>) -> PyResult<Scale> {
    let refusal = || format!("scale must be True, False, 'patterson' or a vector of divisors, not {value:?}");
    if let Ok(standardize) = value.extract() {
        return Ok(Scale { standardize, divisors: None });
    }
    let divisors = match value.cast::<PyString>() {
        Ok(name) if name == "patterson" => Divisors::Patterson,
        Ok(_) => return Err(PyTypeError::new_err(refusal())),
        Err(_) => Divisors::Given(vector("scale", value).map_err(|error| {
            if error.is_instance_of::<PyMemoryError>(value.py()) {
                error
            } else {
                PyTypeError::new_err(refusal())
            }
        })?),
    };
    Ok(Scale { standardize: false, divisors: Some(divisors) })
}
