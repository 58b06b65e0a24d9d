//! The kinds of data that the Python layer hands over, and the one place that picks their implementation.

use numpy::{PyReadonlyArray1, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seraplot::{
    Affine, Context, Dense, Element, Indices, Model, Operator, Output, Precision, PreparedSparse, Quadratic,
    RowBlocks, Sparse, Transform, Values,
};

use crate::arrays::dense;
use crate::blocks::Blocks;
use crate::chunks::ChunkedRows;
#[cfg(feature = "cuda")]
use crate::cuda::CudaData;

#[derive(FromPyObject)]
pub enum HeldIndices<'py> {
    Narrow(PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>),
}

#[derive(FromPyObject)]
pub enum HeldValues<'py> {
    Single(PyReadonlyArray1<'py, f32>),
    Double(PyReadonlyArray1<'py, f64>),
}

/// Python objects that keep the data alive during a call.
pub enum Held<'py> {
    Dense(Bound<'py, PyUntypedArray>),
    Chunked(Bound<'py, ChunkedRows>),
    /// From `(shape, is_csr, (indptr, indices), data)`.
    Sparse([usize; 2], bool, HeldIndices<'py>, HeldValues<'py>),
    Blocks(Blocks),
    #[cfg(feature = "cuda")]
    Cuda(Bound<'py, CudaData>),
}

impl<'py> FromPyObject<'_, 'py> for Held<'py> {
    type Error = PyErr;

    fn extract(x: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(array) = x.cast::<PyUntypedArray>() {
            Ok(Self::Dense(array.to_owned()))
        } else if let Ok(rows) = x.cast::<ChunkedRows>() {
            Ok(Self::Chunked(rows.to_owned()))
        } else if x.is_instance_of::<PyTuple>() {
            let (shape, is_csr, indices, values) = x.extract()?;
            Ok(Self::Sparse(shape, is_csr, indices, values))
        } else {
            #[cfg(feature = "cuda")]
            if let Ok(data) = x.cast::<CudaData>() {
                return Ok(Self::Cuda(data.to_owned()));
            }
            Blocks::new(&x).map(Self::Blocks)
        }
    }
}

/// The arrays of a CSR or CSC matrix. Checking them is a pass, so it waits until the GIL is released.
#[derive(Clone)]
pub struct Compressed<'a> {
    shape: [usize; 2],
    is_csr: bool,
    indices: Indices<'a>,
    values: Values<'a>,
}

impl<'a> Compressed<'a> {
    pub fn checked(self, cx: &Context) -> seraplot::Result<Sparse<'a>> {
        Sparse::new(cx, self.shape, self.is_csr, self.indices, self.values)
    }
}

/// The data as the core can use it without the GIL.
pub enum Input<'a> {
    Dense(Dense<'a>),
    Sparse(Compressed<'a>),
    Blocks(&'a Blocks),
    #[cfg(feature = "cuda")]
    Cuda(&'a CudaData),
}

impl Held<'_> {
    pub fn input(&self) -> PyResult<Input<'_>> {
        Ok(match self {
            Self::Dense(array) => Input::Dense(dense("X", array)?),
            Self::Chunked(rows) => Input::Dense(rows.get().dense()),
            Self::Sparse(shape, is_csr, indices, values) => {
                let indices = match indices {
                    HeldIndices::Narrow(starts, positions) => {
                        Indices::Narrow(starts.as_slice()?.into(), positions.as_slice()?.into())
                    }
                    HeldIndices::Wide(starts, positions) => {
                        Indices::Wide(starts.as_slice()?.into(), positions.as_slice()?.into())
                    }
                };
                let values = match values {
                    HeldValues::Single(values) => Values::Single(values.as_slice()?.into()),
                    HeldValues::Double(values) => Values::Double(values.as_slice()?.into()),
                };
                Input::Sparse(Compressed { shape: *shape, is_csr: *is_csr, indices, values })
            }
            Self::Blocks(blocks) => Input::Blocks(blocks),
            #[cfg(feature = "cuda")]
            Self::Cuda(data) => Input::Cuda(data.get()),
        })
    }
}

/// Work that any operator can do. It stands in for a generic closure.
pub trait Job {
    type Output;

    /// How many columns the operator must keep, of data of this shape, even if they are empty.
    fn least_columns(&self, shape: [usize; 2]) -> usize {
        shape[1]
    }

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Self::Output>;
}

/// What a fitted model makes of each row.
pub enum RowMap<'a> {
    Affine(Affine<'a>),
    Quadratic(Quadratic<'a>),
}

impl RowMap<'_> {
    fn write(&self, cx: &Context, rows: &dyn Transform, out: Output) -> seraplot::Result<()> {
        match self {
            Self::Affine(map) => rows.apply(cx, map, out),
            Self::Quadratic(form) => rows.measure(cx, form, out),
        }
    }
}

impl Input<'_> {
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Dense(x) => x.dim(),
            Self::Sparse(x) => x.shape,
            Self::Blocks(x) => x.shape,
            #[cfg(feature = "cuda")]
            Self::Cuda(x) => x.shape,
        }
    }

    pub fn element(&self) -> Element {
        match self {
            Self::Dense(x) => x.stored(),
            Self::Sparse(Compressed { values: Values::Single(_), .. }) => Element::F32,
            Self::Sparse(_) => Element::F64,
            Self::Blocks(x) => x.element,
            #[cfg(feature = "cuda")]
            Self::Cuda(x) => x.element,
        }
    }

    /// What a model makes of these rows is float32 if the model and the data both are.
    pub fn result_precision(&self, model: &Model) -> Precision {
        model.float_type().max(self.element().precision())
    }

    pub fn run<J: Job>(self, cx: &Context, job: J) -> seraplot::Result<J::Output> {
        match self {
            Self::Dense(x) => job.run(cx, &x),
            Self::Sparse(x) => {
                let x = x.checked(cx)?;
                let prepared = PreparedSparse::new(cx, &x, job.least_columns(x.dim()))?;
                job.run(cx, &prepared)
            }
            Self::Blocks(x) => job.run(cx, &RowBlocks(x)),
            #[cfg(feature = "cuda")]
            Self::Cuda(x) => x.run(cx, job),
        }
    }

    pub fn map_rows(self, cx: &Context, map: &RowMap, out: Output) -> seraplot::Result<()> {
        match self {
            Self::Dense(x) => map.write(cx, &x, out),
            Self::Sparse(x) => map.write(cx, &x.checked(cx)?, out),
            #[cfg(feature = "cuda")]
            Self::Cuda(x) => x.map_rows(cx, map, seraplot::cuda::Destination::Host(out)),
            Self::Blocks(_) => {
                Err(crate::call::foreign(PyTypeError::new_err("a model is applied one block at a time")))
            }
        }
    }
}
