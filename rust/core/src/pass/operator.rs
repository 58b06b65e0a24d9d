//! The data as solvers see it: whole passes, wherever it is.

use ndarray::{Array1, Array2, ArrayView2};

use super::{Moments, Noise, Order, Reading};
use crate::base::{Context, Element, Precision, Result};
use crate::data::Dense;
use crate::linalg::Backend;

/// Nominal seconds that the passes over A take. Only their ratios matter.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// Reading the data once.
    pub read: f64,
    /// The arithmetic of [`Operator::normal`], for each vector.
    pub vector: f64,
    /// The arithmetic of [`Operator::gram`].
    pub gram: f64,
    /// The number of vectors with which `normal` gives the most for its time.
    pub block: usize,
    /// The fewest that keep it busy. Narrow blocks need fewer vectors in all.
    pub least_block: usize,
    /// The order of the largest Gram matrix that is in proportion to the data.
    pub gram_limit: usize,
    /// Whether passes can read the transpose.
    pub transposable: bool,
}

/// The data X, seen only through passes. A is X as the [`Reading`] presents it.
///
/// NaN and infinity need no check: they show in the first pass's result, and [`Self::extent`] names the cell.
pub trait Operator {
    /// Where blocks of vectors live.
    type Backend: Backend;

    /// The backend.
    fn backend(&self) -> &Self::Backend;

    /// The rows and columns of X.
    fn shape(&self) -> [usize; 2];

    /// The type of the stored values.
    fn element(&self) -> Element;

    /// The precision of passes whose reading asks for no more than the stored values have.
    fn precision(&self) -> Precision {
        self.element().precision()
    }

    /// The least precision that [`Self::normal`] has, if it is asked for less than that.
    fn least_precision(&self) -> Precision {
        self.precision()
    }

    /// The share by which float32 sums of products may fall short, if the hardware truncates them.
    fn truncation(&self) -> f64 {
        0.0
    }

    /// If this operator leaves out columns of the user's matrix that are all zero: the columns that it
    /// does have, and the matrix's width.
    fn support(&self) -> Option<(&[usize], usize)> {
        None
    }

    /// The most terms that a pass adds one by one in float64, if it does not sum in blocks.
    fn longest_sum(&self) -> usize {
        0
    }

    /// This many rows of X, or of its transpose, from all over it, if it has many more and they are at hand.
    fn sample(&self, _count: usize, _transposed: bool) -> Option<Dense<'_>> {
        None
    }

    /// What the passes cost.
    fn costs(&self, reading: &Reading) -> Costs;

    /// The mean and scatter of the scaled columns of X. The reading is neither centred nor transposed.
    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments>;

    /// The full moments from values that were rounded for speed, if this operator has such a route, and what
    /// rounding added to them. The mean is right to float32. The reading's centre, if any, is a hint of where
    /// the mean is. If X is a block of a larger matrix, the number of its first row there keeps its noise
    /// independent of the other blocks'.
    fn noisy_moments(
        &self,
        _cx: &Context,
        _reading: &Reading,
        _first_row: usize,
    ) -> Result<Option<(Moments, Noise)>> {
        Ok(None)
    }

    /// [`Self::gram`] by that route.
    fn noisy_gram(&self, _cx: &Context, _reading: &Reading) -> Result<Option<(Array2<f64>, Noise)>> {
        Ok(None)
    }

    /// What stands for [`Costs::gram`] on that route, if this operator has it.
    fn noisy_gram_cost(&self, _cx: &Context, _reading: &Reading) -> Option<f64> {
        None
    }

    /// The least and the greatest value in each column of X, or [`Error::NotFinite`](crate::Error).
    fn extent(&self, cx: &Context) -> Result<[Array1<f64>; 2]>;

    /// `AᵀA`. Only asked for with a transposed reading: otherwise it follows from the moments.
    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Array2<f64>>;

    /// `A Q`. Only asked for with a transposed reading, and by [`svd`](crate::svd) and [`ridge`](crate::ridge).
    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Block<Self>>;

    /// `Aᵀ (A Q)`, in one read of the data.
    fn normal(&self, cx: &Context, reading: &Reading, q: &Block<Self>) -> Result<Block<Self>>;

    /// The square factor R of a QR decomposition of `A Q`, or of A, in float64.
    fn factor(&self, cx: &Context, reading: &Reading, q: Option<ArrayView2<f64>>) -> Result<Array2<f64>>;

    /// The sum of squares of `A - A axesᵀ axes`, for orthonormal rows `axes`. The reading is not transposed.
    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64>;
}

/// A block of vectors on an operator's backend.
pub type Block<O> = <<O as Operator>::Backend as Backend>::Block;
