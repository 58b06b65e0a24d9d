//! A map from each row to one value for each of its cells.

use ndarray::Array1;

use super::Affine;

/// With x a row of A, V the weights of `scores` and `t = V x`, the residual is `e = x - Vᵀ t`. Through the gains g of
/// `scores`, the weighted image is `w = Vᵀ (g² ∘ t)`.
#[derive(Clone, Debug)]
pub struct Contributions<'a> {
    /// It has no bias.
    pub scores: Affine<'a>,
    /// What is written for each cell.
    pub formula: Formula,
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
