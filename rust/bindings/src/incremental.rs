//! The state of `IncrementalPCA`. It lives in Rust so that a batch does not copy it.

use std::sync::Mutex;

use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{Context, Operator, PcaParams, Precision, Solver};

use crate::call::{Call, exception};
use crate::fit::pca_attributes;
use crate::input::{Held, Input, Job};
use crate::params::{flag, number, rank, solver};
use crate::stream_state;
use crate::weights::{self, Scale, Weights};

/// Its lock is only taken without the GIL, because whoever holds it may be waiting for the GIL.
#[pyclass(frozen, module = "seraplot._native")]
pub struct Accumulator(Mutex<seraplot::Accumulator>);

struct Add<'a> {
    state: &'a mut seraplot::Accumulator,
    weights: Option<&'a [f64]>,
}

impl Job for Add<'_> {
    type Output = ();

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<()> {
        self.state.add(cx, op, self.weights)
    }
}

fn halflife_of(value: Option<&Bound<PyAny>>) -> PyResult<Option<f64>> {
    value.map(|value| number("halflife", value)).transpose()
}

/// The error for an unknown name lists only the solvers that a stream has.
pub fn stream_solver(name: &Bound<PyAny>) -> PyResult<Solver> {
    solver("svd_solver", name).map(|(solver, _)| solver).map_err(|error| {
        name.extract().map_or(error, |name| exception(seraplot::Accumulator::unsuited(name)))
    })
}

impl Accumulator {
    fn with<T>(&self, work: impl FnOnce(&mut seraplot::Accumulator) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

#[pymethods]
impl Accumulator {
    /// No rows yet.
    #[new]
    fn new(
        features: usize,
        svd_solver: &Bound<PyAny>,
        halflife: Option<&Bound<PyAny>>,
        weights: Weights,
    ) -> PyResult<Self> {
        let halflife = halflife_of(halflife)?;
        let state = seraplot::Accumulator::new(features, stream_solver(svd_solver)?)
            .and_then(|state| state.with_weights(weights.features(), halflife));
        Ok(Self(state.map_err(exception)?.into()))
    }

    /// Refuses parameters that no further rows would make right.
    fn admit(
        &self,
        n_components: &Bound<PyAny>,
        scale: &Bound<PyAny>,
        whiten: &Bound<PyAny>,
        svd_solver: &Bound<PyAny>,
        halflife: Option<&Bound<PyAny>>,
        weights: Weights,
    ) -> PyResult<()> {
        flag("whiten", whiten)?;
        let rank = rank(n_components)?;
        let solver = stream_solver(svd_solver)?;
        let halflife = halflife_of(halflife)?;
        let features = weights.features();
        let divisors = weights::scale(scale)?.divisors;
        let admit = |state: &mut seraplot::Accumulator| {
            state.admit_rank(rank)?;
            state.admit_solver(solver)?;
            state.admit_weights(features.as_ref(), halflife)?;
            state.admit_divisors(divisors)
        };
        scale.py().detach(|| self.with(admit)).map_err(exception)
    }

    /// Takes in a batch. On an error nothing has changed.
    fn add(&self, py: Python, x: Held, weights: Weights, call: Call) -> PyResult<()> {
        let epsilons = weights.column_epsilons();
        let weights = weights.samples()?;
        let input = x.input()?;
        call.run(py, |cx| {
            let add = |state: &mut seraplot::Accumulator| match (state.is_few(input.shape()[0]), input) {
                (true, Input::Dense(x)) => state.add_few(cx, x, weights),
                (true, Input::Sparse(x)) => state.add_few_sparse(cx, &x.checked(cx)?, weights),
                (_, input) => input.run(cx, Add { state, weights }),
            };
            self.with(|state| state.with_column_epsilons(epsilons, add))
        })
    }

    /// Takes in the rows of another state. On an error nothing has changed.
    fn merge(&self, py: Python, other: &Self, call: Call) -> PyResult<()> {
        if std::ptr::eq(self, other) {
            return Err(PyValueError::new_err("an estimator cannot be merged with itself"));
        }
        // Locking in the order of addresses rules out a deadlock with the opposite merge.
        call.run(py, |cx| match std::ptr::from_ref(self) < std::ptr::from_ref(other) {
            true => self.with(|ours| other.with(|theirs| ours.merge(cx, theirs))),
            false => other.with(|theirs| self.with(|ours| ours.merge(cx, theirs))),
        })
    }

    /// The fitted attributes of PCA on all the rows.
    fn solve<'py>(
        &self,
        n_components: &Bound<'py, PyAny>,
        scale: &Bound<PyAny>,
        call: Call,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = n_components.py();
        let Scale { standardize, divisors } = weights::scale(scale)?;
        let params = PcaParams { rank: rank(n_components)?, scale: standardize, ..Default::default() };
        let (pca, single, rows) = call.run(py, |cx| {
            self.with(|state| Ok((state.solve(cx, &params, divisors)?, state.all_single, state.shape()[0])))
        })?;
        let fitted =
            pca_attributes(py, &call, pca, if single { Precision::Single } else { Precision::Double })?;
        fitted.set_item("n_samples_seen_", rows).map(|()| fitted)
    }

    /// The rows and the features seen.
    #[getter]
    fn shape(&self, py: Python) -> (usize, usize) {
        py.detach(|| self.with(|state| state.shape().into()))
    }

    /// The half-life in rows.
    #[getter]
    fn halflife(&self, py: Python) -> Option<f64> {
        py.detach(|| self.with(|state| state.halflife))
    }

    /// The number of rows in a batch.
    #[staticmethod]
    fn rows_of(x: Held) -> PyResult<usize> {
        Ok(x.input()?.shape()[0])
    }

    /// The weights of the columns.
    #[getter]
    fn feature_weight<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<f64>>> {
        py.detach(|| self.with(|state| state.feature_weights.clone())).map(|weights| weights.into_pyarray(py))
    }

    /// The state as plain data that holds no rows, for `restore`.
    fn export<'py>(&self, py: Python<'py>, call: Call) -> PyResult<Bound<'py, PyDict>> {
        stream_state::write(py, call.run(py, |cx| self.with(|state| state.summarized(cx)))?)
    }

    /// The reverse of `export`. It refuses a damaged state.
    #[staticmethod]
    fn restore(state: &Bound<PyAny>) -> PyResult<Self> {
        stream_state::read(state).map(|state| Self(state.into()))
    }
}
