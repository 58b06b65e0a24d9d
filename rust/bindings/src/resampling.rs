//! The rules for `n_components` that resample X.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use seraplot::{PcaParams, Precision, RankCurve, Resampling, Weighting};

use crate::arrays::export;
use crate::call::Call;
use crate::input::{Held, Input};

/// The rule that `n_components` names, if it does.
pub fn rule(n_components: &Bound<PyAny>) -> Option<Resampling> {
    Resampling::named(n_components.cast::<PyString>().ok()?.to_str().ok()?)
}

pub fn choose(
    py: Python,
    x: &Held,
    rule: Resampling,
    params: &PcaParams,
    weighting: &Weighting,
    call: &Call,
) -> PyResult<RankCurve> {
    let kind = match x.input()? {
        Input::Dense(x) => {
            return call.run(py, |cx| rule.choose(cx, x, params, weighting.column_epsilons.clone()));
        }
        Input::Sparse(_) => "is sparse",
        Input::Blocks(_) => "is read in blocks, as files and Dask collections are",
        #[cfg(feature = "cuda")]
        Input::Cuda(_) => "is fitted with CUDA",
    };
    Err(PyValueError::new_err(format!(
        "n_components='{}' resamples a dense matrix in memory on the CPU, but X {kind}. Choose the number on a \
         NumPy array of X or of a sample of its rows, and pass that as n_components",
        rule.name()
    )))
}

/// Plain values, so that a model pickles without our classes.
pub fn curve_attribute(py: Python, rule: Resampling, curve: RankCurve) -> PyResult<Bound<PyDict>> {
    let export = |values| export(py, values, Precision::Double);
    let stored = PyDict::new(py);
    stored.set_item("rule", rule.name())?;
    stored.set_item("rank", curve.rank)?;
    stored.set_item("shares", export(curve.shares)?)?;
    stored.set_item("errors", curve.errors.map(export).transpose()?)?;
    stored.set_item("thresholds", export(curve.thresholds)?)?;
    Ok(stored)
}
