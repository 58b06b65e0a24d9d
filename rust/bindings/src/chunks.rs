//! Several NumPy arrays of rows as one matrix.

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use seraplot::{Chunks, Dense};

use crate::arrays::dense;
use crate::call::exception;

/// Row-major arrays of one width and type, set on top of each other without a copy.
#[pyclass(frozen, module = "seraplot._native")]
pub struct ChunkedRows {
    chunks: Chunks<'static>,
    /// They keep the cells alive.
    _arrays: Vec<Py<PyUntypedArray>>,
}

#[pymethods]
impl ChunkedRows {
    #[new]
    fn new(arrays: Vec<Bound<PyUntypedArray>>) -> PyResult<Self> {
        let cells = arrays.iter().map(|array| dense("X", array)).collect::<PyResult<Vec<_>>>()?;
        let chunks = Chunks::new(cells).map_err(exception)?;
        // SAFETY: it borrows only the cells of the arrays, and is lent for no longer than they are held.
        let chunks = unsafe { std::mem::transmute::<Chunks, Chunks<'static>>(chunks) };
        Ok(Self { chunks, _arrays: arrays.into_iter().map(Bound::unbind).collect() })
    }
}

impl ChunkedRows {
    pub fn dense(&self) -> Dense<'_> {
        Dense::from(&self.chunks)
    }
}
