//! The data as solvers see it: whole passes, wherever it is.

use ndarray::{Array1, Array2, ArrayView2};

use super::{GapPass, Moments, Noise, Order, Reading};
use crate::base::{Context, Element, Error, Precision, Result};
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
    /// The same under a [quantized](Reading::quantized) reading, if the operator has 16-bit products.
    pub quantized_gram: Option<f64>,
    /// Whether the values seem to be whole numbers of a step, whose products are summed as integers.
    pub is_on_grid: bool,
    /// The number of vectors with which `normal` gives the most for its time.
    pub block: usize,
    /// The fewest that keep it busy. Narrow blocks need fewer vectors in all.
    pub least_block: usize,
    /// The order of the largest Gram matrix that is in proportion to the data.
    pub gram_limit: usize,
    /// Whether passes can read the transpose.
    pub transposable: bool,
}

/// What is known of the data and of its passes without reading it.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The rows and columns of X.
    pub shape: [usize; 2],
    /// The type of the stored values, which sets the model's precision and its promise.
    pub element: Element,
    /// The relative rounding that storing the values may have caused.
    pub storage_epsilon: f64,
    /// The precision of passes whose reading asks for no more than the stored values have.
    pub precision: Precision,
    /// The least precision that [`Operator::normal`] has, if it is asked for less than that.
    pub least_precision: Precision,
    /// The share by which float32 sums of products may fall short, if the hardware truncates them.
    pub truncation: f64,
    /// The most terms that a pass adds one by one in float64; 0 if it sums in blocks.
    pub longest_sum: usize,
    /// Whether passes subtract a centre's offset after their products, under any [`Centring`](crate::Centring).
    pub subtracts_offset_late: bool,
    /// Where X lies in the user's matrix, if the operator leaves out columns that are all zero.
    pub support: Option<Support<'a>>,
}

/// Some columns of a wider matrix.
#[derive(Clone, Copy, Debug)]
pub struct Support<'a> {
    /// Their positions, ascending.
    pub columns: &'a [usize],
    /// The width of the whole.
    pub width: usize,
}

impl Facts<'_> {
    /// Those of a whole matrix whose passes sum in blocks, in the precision of the stored values.
    pub fn dense(shape: [usize; 2], element: Element) -> Self {
        Self {
            shape,
            element,
            storage_epsilon: element.epsilon(),
            precision: element.precision(),
            least_precision: element.precision(),
            truncation: 0.0,
            longest_sum: 0,
            subtracts_offset_late: false,
            support: None,
        }
    }
}

/// The Gram matrix `AᵀA`.
#[derive(Clone, Debug)]
pub struct Gram {
    /// Symmetric and row-major.
    pub matrix: Array2<f64>,
    /// What quantization added to the cells of A.
    pub noise: Noise,
}

impl From<Array2<f64>> for Gram {
    fn from(matrix: Array2<f64>) -> Self {
        Self { matrix, noise: Noise::default() }
    }
}

/// The data X, seen only through passes. A is X as the [`Reading`] centres, scales and orients it.
///
/// NaN and infinity need no check: they show in the first pass's result, and [`Self::extent`] names the cell.
/// A reading or a block whose lengths do not fit X is an [`Error::Invalid`].
pub trait Operator {
    /// Where blocks of vectors live.
    type Backend: Backend;

    /// The backend.
    fn backend(&self) -> &Self::Backend;

    /// What is known without a pass.
    fn facts(&self) -> Facts<'_>;

    /// What the passes cost on the reference machine, whatever the threads of this call.
    fn costs(&self, cx: &Context, reading: &Reading) -> Costs;

    /// This many rows of X, or of its transpose, from all over it, if it has many more and they are at hand.
    fn sample(&self, count: usize, transposed: bool) -> Option<Dense<'_>>;

    /// The mean and scatter of the scaled columns of X. The reading is not transposed. Its centring does not
    /// change the moments, but a quantized pass sums about it. That pass's mean is right to float32.
    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments>;

    /// The least and the greatest value in each column of X, or [`Error::NotFinite`](crate::Error).
    fn extent(&self, cx: &Context) -> Result<[Array1<f64>; 2]> {
        self.extent_under(cx, &Reading::plain(Precision::Double))
    }

    /// The same over the cells that a reading looks at, with its gaps filled. They are neither centred nor scaled.
    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]>;

    /// `AᵀA`. Only asked for with a transposed reading, whose centre is the mean if it has one. Otherwise it follows
    /// from the moments.
    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram>;

    /// `A Q`. Only asked for with a transposed reading, and by [`svd`](crate::svd) and [`ridge`](crate::ridge).
    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Block<Self>>;

    /// `(A Q)ᵀ`, rounded to float32 as it is formed. The first `coarse` rows may be summed in float32, and the others
    /// are summed in float64. `None`, and no pass, where that would spare no copy.
    fn float32_axes(
        &self,
        _: &Context,
        _: &Reading,
        _: ArrayView2<f64>,
        _coarse: usize,
    ) -> Result<Option<Array2<f32>>> {
        Ok(None)
    }

    /// `Aᵀ (A Q)`, in one read of the data.
    fn normal(&self, cx: &Context, reading: &Reading, q: &Block<Self>) -> Result<Block<Self>>;

    /// The square factor R of a QR decomposition of `A Q`, or of A, in float64.
    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Block<Self>>) -> Result<Array2<f64>>;

    /// The sum of squares of `A - A axesᵀ axes`, for orthonormal rows `axes`. The reading is not transposed.
    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64>;

    /// Sums over rows that may have gaps. The reading is not transposed. Only data on the host has this pass.
    fn gap_sums(&self, _: &Context, _: &Reading, _: &GapPass) -> Result<Array2<f64>> {
        Err(Error::Invalid("missing='fit' and missing_values work on the CPU only; pass device='cpu'".into()))
    }
}

/// A block of vectors on an operator's backend.
pub type Block<O> = <<O as Operator>::Backend as Backend>::Block;
