//! Python parameter values as the core's types. The core checks their ranges.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use seraplot::{Options, Rank, Resampling, Solver};

fn wrong_type(name: &str, value: &Bound<PyAny>, wanted: &str) -> PyErr {
    PyTypeError::new_err(format!("{name} must be {wanted}, not {value:?}"))
}

pub fn integer(name: &str, value: &Bound<PyAny>) -> PyResult<i64> {
    let whole = value.extract().ok().filter(|_| !value.is_instance_of::<PyBool>());
    whole.ok_or_else(|| wrong_type(name, value, "an integer of at most 64 bits"))
}

pub fn count(name: &str, value: &Bound<PyAny>) -> PyResult<usize> {
    let whole = integer(name, value)?;
    whole.try_into().map_err(|_| PyValueError::new_err(format!("{name}={whole} must be at least 0")))
}

pub fn number(name: &str, value: &Bound<PyAny>) -> PyResult<f64> {
    value.extract().map_err(|_| wrong_type(name, value, "a number"))
}

pub fn flag(name: &str, value: &Bound<PyAny>) -> PyResult<bool> {
    value.extract().map_err(|_| wrong_type(name, value, "True or False"))
}

fn text<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok()
}

pub fn rank(value: &Bound<PyAny>) -> PyResult<Rank> {
    const NAME: &str = "n_components";
    const FORMS: &str = "an integer, a fraction, None, 'mle', 'cv' or 'parallel'";
    match text(value) {
        Some("mle") => Ok(Rank::Mle),
        Some(name) if Resampling::named(name).is_some() => Err(PyValueError::new_err(format!(
            "{NAME}='{name}' is for PCA only, not for IncrementalPCA or TruncatedSVD. Let PCA choose the number, \
             on all rows or a sample, and pass that"
        ))),
        Some(_) => Err(PyValueError::new_err(format!("{NAME} must be {FORMS}, not {value:?}"))),
        None if value.is_none() => Ok(Rank::All),
        None if value.hasattr(pyo3::intern!(value.py(), "__index__"))? => count(NAME, value).map(Rank::Count),
        None => value.extract().map(Rank::Fraction).map_err(|_| wrong_type(NAME, value, FORMS)),
    }
}

/// The solver, and the tolerance that its name implies. scikit-learn's names are understood.
pub fn solver(name: &str, value: &Bound<PyAny>) -> PyResult<(Solver, Option<f64>)> {
    match text(value).ok_or_else(|| wrong_type(name, value, "a solver's name"))? {
        "covariance_eigh" => Ok((Solver::Covariance, None)),
        "arpack" => Ok((Solver::Krylov, Some(0.0))),
        other => other
            .parse()
            .map(|solver| (solver, None))
            .map_err(|error| PyValueError::new_err(format!("{name}: {error}"))),
    }
}

/// The Python record `Settings`. Its keys are the caller's names for the parameters, which errors repeat.
#[derive(FromPyObject)]
pub struct Settings<'py>(Bound<'py, PyDict>);

impl Settings<'_> {
    pub fn options(&self) -> PyResult<Options> {
        let py = self.0.py();
        let get = |name| self.0.as_any().get_item(name);
        let (solver, implied_tol) = self.solver()?;
        let tol = get(intern!(py, "tol"))?;
        Ok(Options {
            solver,
            power_steps: self.power_steps()?,
            tol: if tol.is_none() { implied_tol } else { Some(number("tol", &tol)?) },
            oversamples: count("n_oversamples", &get(intern!(py, "n_oversamples"))?)?,
            seed: get(intern!(py, "seed"))?.extract()?,
        })
    }

    fn solver(&self) -> PyResult<(Solver, Option<f64>)> {
        let py = self.0.py();
        for name in [intern!(py, "svd_solver"), intern!(py, "algorithm"), intern!(py, "solver")] {
            if let Some(value) = self.0.get_item(name)? {
                return solver(name.to_str()?, &value);
            }
        }
        Err(PyTypeError::new_err("the settings name no solver"))
    }

    fn power_steps(&self) -> PyResult<Option<usize>> {
        const NAME: &str = "iterated_power";
        let py = self.0.py();
        let Some(steps) = self.0.get_item(intern!(py, NAME))? else {
            // It counts products with X or its transpose, of which a power step has two.
            let products = count("n_iter", &self.0.as_any().get_item(intern!(py, "n_iter"))?)?;
            return Ok(Some(products.div_ceil(2)));
        };
        if text(&steps) == Some("auto") {
            return Ok(None);
        }
        integer(NAME, &steps).map_err(|_| wrong_type(NAME, &steps, "an integer or 'auto'"))?;
        count(NAME, &steps).map(Some)
    }
}
