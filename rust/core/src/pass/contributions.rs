//! A map from each row to one value for each of its cells.

use ndarray::Array1;

use super::{Affine, Output, check_length};
use crate::base::Result;

/// With x a row of A, V the weights of `scores` and `t = V x`, the residual is `e = x - Vᵀ t`. Through the gains g of
/// `scores`, the weighted image is `w = Vᵀ (g² ∘ t)`.
#[derive(Clone, Debug)]
pub struct Contributions<'a> {
    /// It has no bias.
    pub scores: Affine<'a>,
    /// What is written for each cell.
    pub formula: Formula,
}

impl Contributions<'_> {
    /// Checks that the map fits data of this shape, and that `out` is row-major and has that shape too.
    pub(crate) fn check(&self, shape: [usize; 2], out: &Output) -> Result<()> {
        match out {
            Output::Single(out) => self.scores.check(shape, out.view(), shape[1])?,
            Output::Double(out) => self.scores.check(shape, out.view(), shape[1])?,
        }
        if let Formula::Standardized { gain, .. } = &self.formula {
            check_length("gain of the cells", Some(gain), shape[1])?;
        }
        self.scores.reading.check_untransposed(shape)
    }
}

/// The value of a cell.
#[derive(Clone, Debug)]
pub enum Formula {
    /// `e²`.
    SquaredResidual,
    /// `x w`.
    Hotelling,
    /// `(w + outside e) gain`.
    Standardized {
        /// The weight of the residual.
        outside: f64,
        /// How often the axes are projected out. Each time leaves the rounding of what the last one left.
        projections: usize,
        /// A factor for each column.
        gain: Array1<f64>,
    },
}
