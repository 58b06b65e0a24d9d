//! `svd`, `ridge` and `svd_flip`, which make no model.

use numpy::PyReadwriteArray2;
use numpy::ndarray::{Array1, Array2};
use pyo3::prelude::*;
use seraplot::{Context, Operator, Options, Rank, Svd};

use crate::arrays::{export_finite, export_matrix, vector};
use crate::call::Call;
use crate::fit::{SINGULAR, run};
use crate::input::{Held, Job};
use crate::params::{Settings, count};
use crate::weights::Weights;

struct Decompose {
    k: Option<usize>,
    options: Options,
    column_epsilons: Option<Array1<f64>>,
}

impl Job for Decompose {
    type Output = Svd;

    fn least_columns(&self, shape: [usize; 2]) -> usize {
        self.k.map_or(Rank::All, Rank::Count).at_most(shape)
    }

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Svd> {
        seraplot::svd(cx, op, self.k, &self.options, self.column_epsilons)
    }
}

#[pyfunction]
pub fn svd<'py>(
    py: Python<'py>,
    x: Held,
    k: Option<&Bound<PyAny>>,
    weights: Weights,
    settings: Settings,
    call: Call,
) -> PyResult<[Bound<'py, PyAny>; 3]> {
    let job = Decompose {
        k: k.map(|k| count("k", k)).transpose()?,
        options: settings.options()?,
        column_epsilons: weights.column_epsilons(),
    };
    let (Svd { u, s, vt }, precision) = run(py, &x, &call, job)?;
    Ok([
        export_matrix(py, &call, u, precision)?,
        export_finite(py, SINGULAR, s, precision)?,
        export_matrix(py, &call, vt, precision)?,
    ])
}

struct Ridge {
    y: Array1<f64>,
    alphas: Array1<f64>,
    column_epsilons: Option<Array1<f64>>,
}

impl Job for Ridge {
    type Output = Array2<f64>;

    fn least_columns(&self, shape: [usize; 2]) -> usize {
        Rank::All.at_most(shape)
    }

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Array2<f64>> {
        seraplot::ridge(cx, op, self.y.view(), self.alphas.view(), self.column_epsilons)
    }
}

#[pyfunction]
pub fn ridge<'py>(
    x: Held,
    y: &Bound<'py, PyAny>,
    alphas: &Bound<PyAny>,
    weights: Weights,
    call: Call,
) -> PyResult<Bound<'py, PyAny>> {
    let job = Ridge {
        y: vector("y", y)?,
        alphas: vector("alphas", alphas)?,
        column_epsilons: weights.column_epsilons(),
    };
    let (path, precision) = run(y.py(), &x, &call, job)?;
    export_finite(y.py(), "the ridge coefficients", path, precision)
}

/// Two matrices of one type with as many rows each.
#[derive(FromPyObject)]
pub enum Pair<'py> {
    Single(PyReadwriteArray2<'py, f32>, PyReadwriteArray2<'py, f32>),
    Double(PyReadwriteArray2<'py, f64>, PyReadwriteArray2<'py, f64>),
}

/// Applies the sign rule to the rows of the first matrix, and flips the second's with them, in place.
#[pyfunction]
pub fn flip_signs(pair: Pair) {
    match pair {
        Pair::Single(mut a, mut b) => seraplot::flip_signs(a.as_array_mut(), Some(b.as_array_mut())),
        Pair::Double(mut a, mut b) => seraplot::flip_signs(a.as_array_mut(), Some(b.as_array_mut())),
    }
}
