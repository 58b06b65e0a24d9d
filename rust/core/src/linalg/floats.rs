//! A result that may be as large as X, in the precision in which it was formed.

use ndarray::{Array2, ArrayView2, CowArray, Ix2, s};

use super::converted;
use crate::base::{Context, Result};

/// A matrix of either float type.
#[derive(Clone, Debug)]
pub enum Floats {
    /// float32.
    Single(Array2<f32>),
    /// float64.
    Double(Array2<f64>),
}

impl From<Array2<f64>> for Floats {
    fn from(matrix: Array2<f64>) -> Self {
        Self::Double(matrix)
    }
}

impl Floats {
    /// Rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        match self {
            Self::Single(matrix) => matrix.dim(),
            Self::Double(matrix) => matrix.dim(),
        }
    }

    pub(crate) fn first_rows(self, count: usize) -> Self {
        match self {
            Self::Single(matrix) => Self::Single(matrix.slice_move(s![..count, ..])),
            Self::Double(matrix) => Self::Double(matrix.slice_move(s![..count, ..])),
        }
    }

    /// The values in float64, copied only if they are float32.
    pub(crate) fn double(&self, cx: &Context) -> Result<CowArray<'_, f64, Ix2>> {
        match self {
            Self::Single(matrix) => converted(cx, matrix.view()).map(CowArray::from),
            Self::Double(matrix) => Ok(ArrayView2::from(matrix).into()),
        }
    }

    /// The values in float64, copied only if they are float32.
    pub fn into_double(self, cx: &Context) -> Result<Array2<f64>> {
        match self {
            Self::Single(matrix) => converted(cx, matrix.view()),
            Self::Double(matrix) => Ok(matrix),
        }
    }
}
