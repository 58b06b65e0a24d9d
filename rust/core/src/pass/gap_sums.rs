//! The pass over rows with gaps. Each of its results is one matrix, which merges over blocks of rows.
//!
//! A *gap* is a NaN or the marker. r is a row of A with 0 in its gaps. Rows with no value or of weight 0 are left
//! out, and columns whose scale is 0 are never looked at. Infinity is an error.

use ndarray::{Array1, Array2};

use super::Reading;
use crate::base::{Result, require};
use crate::kernel::systems::packed;
use crate::kernel::tile::padded;

/// What to sum over rows with gaps.
#[derive(Clone, Debug)]
pub struct GapPass {
    /// A stored value that is a gap, beside NaN.
    pub marker: Option<f64>,
    /// The sums.
    pub sums: GapSums,
}

impl GapPass {
    /// Refuses a reading or a matrix that does not fit X of this shape.
    pub(crate) fn check(&self, reading: &Reading, shape: [usize; 2]) -> Result<()> {
        reading.check_untransposed(shape)?;
        let p = shape[1];
        let (found, needed) = match &self.sums {
            GapSums::Census => return Ok(()),
            GapSums::Factors(loadings) => (loadings.dim(), (p, loadings.ncols())),
            GapSums::Unrestricted(precision) => (precision.dim(), (p, p)),
        };
        require!(found == needed, "the model's matrix has the shape {found:?}, but needs {needed:?}");
        Ok(())
    }
}

/// The sums of a [`GapPass`].
#[derive(Clone, Debug)]
pub enum GapSums {
    /// The moments of the observed cells: see [`census`].
    Census,
    /// The E-step for rows that are `N(0, W Wᵀ + I)`, given W, p × k: see [`FactorLayout`].
    Factors(Array2<f64>),
    /// The E-step for rows that are `N(0, P⁻¹)`, given P. With x̂ the row at its conditional mean and m its gaps, the
    /// result holds the lower triangle of `Σ x̂ x̂ᵀ + (Pₘₘ)⁻¹`, a row `Σ x̂`, and a row that starts with `Σ log det Pₘₘ`.
    Unrestricted(Array2<f64>),
}

impl GapSums {
    /// Takes in the result for the rows that follow.
    pub(super) fn merge(&self, earlier: &mut Array2<f64>, later: &Array2<f64>) {
        if matches!(self, Self::Census) { census::merge(earlier, later) } else { *earlier += later }
    }
}

/// The rows of a census. It has a column for each of X, one for the rows as a whole, and a last one about the gaps.
pub mod census {
    use ndarray::Array2;

    /// The number of observed cells, or of rows.
    pub const COUNT: usize = 0;
    /// The sum of their weights w.
    pub const WEIGHT: usize = 1;
    /// `Σ w²`.
    pub const SQUARED_WEIGHT: usize = 2;
    /// `Σ w r`.
    pub const SUM: usize = 3;
    /// `Σ w r²`.
    pub const SQUARES: usize = 4;
    /// `Σ w |r|`, which neither overflows nor vanishes.
    pub const SIZE: usize = 5;
    /// How many rows that makes.
    pub const HEIGHT: usize = 6;

    /// In the last column: the number of gaps, with those of rows that have no value,
    pub const GAPS: usize = 0;
    /// the number of all rows,
    pub const ROWS_READ: usize = 1;
    /// and where the first gap is.
    pub const FIRST_ROW: usize = 2;
    pub const FIRST_COLUMN: usize = 3;

    /// Takes in the census of the rows that follow.
    pub fn merge(earlier: &mut Array2<f64>, later: &Array2<f64>) {
        let last = earlier.ncols() - 1;
        let (ours, theirs) = (earlier.column(last), later.column(last));
        let (row, column) = match ours[GAPS] > 0.0 || theirs[GAPS] == 0.0 {
            true => (ours[FIRST_ROW], ours[FIRST_COLUMN]),
            false => (ours[ROWS_READ] + theirs[FIRST_ROW], theirs[FIRST_COLUMN]),
        };
        *earlier += later;
        earlier[[FIRST_ROW, last]] = row;
        earlier[[FIRST_COLUMN, last]] = column;
    }
}

/// Where the sums of [`GapSums::Factors`] lie in their one row.
///
/// With Wₒ the rows of W at the observed cells, `M = I + WₒᵀWₒ`, `z = M⁻¹ Wᵀ r` and `z̃ = (z, 1)`, a row's second
/// moment is `E = z̃ z̃ᵀ + M⁻¹`, packed.
#[derive(Clone, Copy)]
pub struct FactorLayout {
    pub columns: usize,
    pub factors: usize,
}

/// The parts of such a row.
pub struct FactorSums<'a> {
    /// For each column, `Σ E` over its gaps, [`FactorLayout::stride`] apart.
    pub at_gaps: &'a mut [f64],
    /// `Σ E`.
    pub total: &'a mut [f64],
    /// `Σ z̃ rᵀ`, row-major.
    pub cross: &'a mut [f64],
    /// `Σ ‖r - Wₒ z‖²`.
    pub misfit: &'a mut f64,
    /// `Σ tr(Wₒ M⁻¹ Wₒᵀ)`: what the doubt about z adds to the expected misfit.
    pub doubt: &'a mut f64,
    /// `Σ log det M + ‖r - Wₒ z‖² + ‖z‖²`, which is -2 times the log-likelihood but for a constant.
    pub deviance: &'a mut f64,
}

impl FactorLayout {
    pub fn stride(self) -> usize {
        padded::<f64>(packed(self.factors + 1))
    }

    pub fn cells(self) -> usize {
        (self.columns + 1) * self.stride() + (self.factors + 1) * self.columns + 3
    }

    pub fn split(self, cells: &mut [f64]) -> FactorSums<'_> {
        let cells = &mut cells[..self.cells()];
        let (at_gaps, rest) = cells.split_at_mut(self.columns * self.stride());
        let (total, rest) = rest.split_at_mut(self.stride());
        let (cross, [misfit, doubt, deviance]) = rest.split_last_chunk_mut().expect("it has this layout");
        FactorSums { at_gaps, total, cross, misfit, doubt, deviance }
    }
}

/// The distribution `N(0, σ² (W Wᵀ + I))` of the rows of A, which says what their gaps are expected to hold.
#[derive(Clone, Debug)]
pub struct Conditional {
    /// How X becomes A.
    pub reading: Reading,
    /// W, p × k, with orthogonal columns.
    pub loadings: Array2<f64>,
    /// σ.
    pub noise_deviation: f64,
    /// Divisors in the reading that the density's constant does not count.
    pub constant_units: Option<Array1<f64>>,
}
