//! The Gram matrix of data that is not centred, `XᵀX = S + m mᵀ`, for the scatter S and `m = √n μ`.
//!
//! The sum rounds by `eps ‖m‖²`, which can erase S. The bound on the eigensolver covers that, as `λ₁ ≥ ‖m‖²`, but a
//! step that goes below that bound must keep the terms apart: `G W = S W + m (mᵀW)`. Once W is clear of the first
//! axis, `mᵀW` is tiny, and the mean costs no digits.

use ndarray::{Array1, Array2, ArrayView2, Axis, CowArray, Ix2};

use crate::base::{Context, Result};
use crate::linalg::{add_product, copy, matmul};
use crate::solver::bounds::{outer_product_rounding, weighted_squares};

pub struct Uncentred<'a> {
    /// S.
    pub scatter: CowArray<'a, f64, Ix2>,
    /// m.
    pub mean: Array1<f64>,
}

impl Uncentred<'_> {
    /// `S + m mᵀ`.
    pub fn sum(&self) -> Result<Array2<f64>> {
        let mut sum = copy(self.scatter.view())?;
        sum.rows_mut()
            .into_iter()
            .zip(&self.mean)
            .for_each(|(mut row, &entry)| row.scaled_add(entry, &self.mean));
        Ok(sum)
    }

    /// `S W + m (mᵀW)`.
    pub fn times(&self, cx: &Context, vectors: ArrayView2<f64>) -> Result<Array2<f64>> {
        let mean = self.mean.view().insert_axis(Axis(1));
        let along = matmul(cx, mean.t(), vectors)?;
        add_product(cx, matmul(cx, self.scatter.view(), vectors)?, mean, along.view())
    }

    /// `m ∘ m`: what the mean adds to the squared norm of each column.
    pub fn mean_squares(&self) -> Array1<f64> {
        self.mean.pow2()
    }

    /// The norm of the error that the mean leaves in `Wᵀ G W`, if `G W` is from [`Self::times`].
    pub fn mean_rounding(&self, vectors: ArrayView2<f64>) -> f64 {
        let along: f64 = vectors.columns().into_iter().map(|vector| vector.dot(&self.mean).powi(2)).sum();
        outer_product_rounding(along, weighted_squares(vectors, &self.mean_squares()).sum())
    }
}
