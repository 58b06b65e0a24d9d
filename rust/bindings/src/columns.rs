//! Sparse matrices with columns left out or clipped, as SciPy's `(data, indices, indptr)`.

use std::borrow::Cow;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use seraplot::{Clip, Indices, Sparse, Values};

use crate::arrays::vector;
use crate::call::Call;
use crate::input::{Compressed, Held, Input};

/// The arrays of a matrix that NumPy can take over.
struct Owned(Indices<'static>, Values<'static>);

impl TryFrom<Sparse<'_>> for Owned {
    type Error = seraplot::Error;

    fn try_from(matrix: Sparse) -> seraplot::Result<Self> {
        fn own<T: Clone>(array: Cow<[T]>) -> seraplot::Result<Cow<'static, [T]>> {
            if let Cow::Borrowed(items) = array {
                seraplot::ensure_room(size_of_val(items) / size_of::<f64>())?;
            }
            Ok(array.into_owned().into())
        }
        let (indices, values) = matrix.into_arrays();
        let indices = match indices {
            Indices::Narrow(starts, positions) => Indices::Narrow(own(starts)?, own(positions)?),
            Indices::Wide(starts, positions) => Indices::Wide(own(starts)?, own(positions)?),
        };
        let values = match values {
            Values::Single(values) => Values::Single(own(values)?),
            Values::Double(values) => Values::Double(own(values)?),
        };
        Ok(Self(indices, values))
    }
}

type Arrays<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>);

impl Owned {
    fn export(self, py: Python<'_>) -> Arrays<'_> {
        fn array<'py, T: numpy::Element + Clone>(py: Python<'py>, values: Cow<[T]>) -> Bound<'py, PyAny> {
            values.into_owned().into_pyarray(py).into_any()
        }
        let Self(indices, values) = self;
        let values = match values {
            Values::Single(values) => array(py, values),
            Values::Double(values) => array(py, values),
        };
        match indices {
            Indices::Narrow(starts, positions) => (values, array(py, positions), array(py, starts)),
            Indices::Wide(starts, positions) => (values, array(py, positions), array(py, starts)),
        }
    }
}

fn compressed<'a>(x: &'a Held) -> PyResult<Compressed<'a>> {
    match x.input()? {
        Input::Sparse(x) => Ok(x),
        _ => Err(PyTypeError::new_err("X must be a sparse matrix")),
    }
}

/// The columns for which `kept` is true.
#[pyfunction]
pub fn select_columns<'py>(
    py: Python<'py>,
    x: Held,
    kept: PyReadonlyArray1<bool>,
    call: Call,
) -> PyResult<Arrays<'py>> {
    let x = compressed(&x)?;
    let kept = kept.as_array().to_vec();
    Ok(call.run(py, |cx| x.checked(cx)?.select_columns(cx, &kept).and_then(Owned::try_from))?.export(py))
}

/// `(clip(X, low, high) - clip(0, low, high)) / divisor`, with a value of each for each column.
#[pyfunction]
pub fn clip_columns<'py>(
    py: Python<'py>,
    x: Held,
    low: &Bound<PyAny>,
    high: &Bound<PyAny>,
    divisor: &Bound<PyAny>,
    call: Call,
) -> PyResult<Arrays<'py>> {
    let x = compressed(&x)?;
    let terms = vector("low", low)?.into_iter().zip(vector("high", high)?).zip(vector("divisor", divisor)?);
    let clips = Vec::from_iter(terms.map(|((low, high), divisor)| Clip { low, high, divisor }));
    Ok(call.run(py, |cx| x.checked(cx)?.clip_columns(cx, &clips).and_then(Owned::try_from))?.export(py))
}
