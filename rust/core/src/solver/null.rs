//! Which directions hold nothing but rounding.
//!
//! Let d be the norms of the columns of the matrix to decompose, and r their norms before centring. A direction v
//! with singular value s is *null* if
//!
//! - arithmetic explains it: `s ≤ 10 √min(n, p) eps₆₄ ‖v ∘ d‖`, with `s₁` in place of the norm where a solver
//!   cannot do better; or
//! - it is a dependence among columns that holds to the rounding of the stored values: both `s ≤ 0.6 eps ‖v ∘ r‖`
//!   and `s ≤ 0.01 ‖v ∘ d‖`. The second test keeps a column that is merely stored coarsely.
//!
//! In both cases the cancellation must show in the columns that carry most of v, and v must hold little of any one column.

use ndarray::{Array1, ArrayView1, ArrayView2, Zip};

use super::bounds::{SVD_ROUNDINGS, weighted_squares};
use crate::kernel::simd::Real;

/// Storing x errs by 0.14 to 0.29 `eps |x|` in the root mean square, by where x lies between two powers of two. This is
/// three times the typical error, which allows for the arithmetic that made x. What is larger may be real, and is kept.
pub const STORED_ROUNDINGS: f64 = 0.6;
/// In a dependence, the columns cancel to this share of their norms.
pub const CANCELLATION: f64 = 0.01;
/// A null direction may hold this share of a column's squares, as it does of a small term of a total.
pub const NULL_SHARE: f64 = 0.1;
/// The same for the discarded directions, which are only known by their sum.
const REST_SHARE: f64 = 0.01;
/// Columns are graded if those beyond the largest few hold less than this share of the largest one's squares.
/// An error of `eps₆₄ s₁` then comes near the promise.
pub const GRADED: f64 = 1e-12;
/// Large columns may depend on each other, so this many more than k count among the largest few.
pub const SPARE_COLUMNS: usize = 8;

pub struct NullRule {
    /// `d²`.
    squares: Array1<f64>,
    /// `(0.6 eps r)²`, and 0 for a constant column: rounding it makes no variance.
    stored: Array1<f64>,
    /// `(10 √min(n, p) eps₆₄)²`.
    arithmetic: f64,
    rows: f64,
    varying: usize,
    /// The least and the greatest `d²` of the columns that vary.
    least: f64,
    greatest: f64,
    /// Bounds on the `s²` up to which the second rule holds, over all directions.
    least_stored: f64,
    greatest_stored: f64,
}

impl NullRule {
    /// From `d²` and `r²` of a matrix of this many rows, whose columns were stored with these eps.
    pub fn new(squares: Array1<f64>, raw_squares: Array1<f64>, rows: usize, epsilons: &Array1<f64>) -> Self {
        let mut stored = raw_squares;
        let (mut least, mut greatest) = (f64::INFINITY, 0f64);
        let (mut least_stored, mut greatest_stored) = (f64::INFINITY, 0f64);
        let mut varying = 0;
        for ((stored, &square), epsilon) in stored.iter_mut().zip(&squares).zip(epsilons) {
            *stored *= if square > 0.0 { (STORED_ROUNDINGS * epsilon).powi(2) } else { 0.0 };
            if square > 0.0 {
                varying += 1;
                (least, greatest) = (least.min(square), greatest.max(square));
                least_stored = least_stored.min(stored.min(CANCELLATION.powi(2) * square));
                greatest_stored = greatest_stored.max(*stored);
            }
        }
        let arithmetic = (SVD_ROUNDINGS * f64::EPSILON).powi(2) * rows.min(squares.len()) as f64;
        Self {
            squares,
            stored,
            arithmetic,
            rows: rows as f64,
            varying,
            least,
            greatest,
            least_stored,
            greatest_stored,
        }
    }

    /// `d²`.
    pub fn column_squares(&self) -> &Array1<f64> {
        &self.squares
    }

    /// The share of `‖v ∘ d‖` up to which arithmetic explains a singular value.
    pub fn arithmetic_share(&self) -> f64 {
        self.arithmetic.sqrt()
    }

    /// The number of columns that are not constant.
    pub fn varying_columns(&self) -> usize {
        self.varying
    }

    /// Whether, for k components, only errors relative to each column's own norm will do.
    pub fn is_graded(&self, k: usize) -> bool {
        if self.least >= GRADED * self.greatest {
            return false;
        }
        let mut varying = Vec::from_iter(self.squares.iter().copied().filter(|&square| square > 0.0));
        let largest_few = (k + SPARE_COLUMNS).min(varying.len() - 1);
        let (_, next, rest) = varying.select_nth_unstable_by(largest_few, |a, b| b.total_cmp(a));
        *next + rest.iter().sum::<f64>() < GRADED * self.greatest
    }

    /// A singular value up to this is null in any direction outside the constant columns, given the largest.
    /// `by_columns` says that the solver's errors are relative to `‖v ∘ d‖`.
    pub fn certain_level(&self, largest: f64, by_columns: bool) -> f64 {
        let relative_to = if by_columns { self.least } else { largest * largest };
        if self.varying == 0 { 0.0 } else { (self.arithmetic * relative_to).max(self.least_stored).sqrt() }
    }

    /// Whether this direction is null. `largest` is `s₁`, if the solver's errors are relative to that.
    pub fn is_null<T: Real>(&self, singular: f64, axis: ArrayView1<T>, largest: Option<f64>) -> bool {
        let value = singular * singular;
        if value <= self.arithmetic * largest.map_or(0.0, |largest| largest * largest) {
            return true;
        }
        if value > self.greatest_stored.max(self.arithmetic * self.greatest) {
            return false;
        }
        let weights = axis.mapv(|entry| entry.widen().powi(2));
        // A real axis has no weight on constant columns. What such an axis has elsewhere is rounding.
        let on_constants = Zip::from(&weights)
            .and(&self.squares)
            .fold(0.0, |sum, weight, &square| sum + if square == 0.0 { *weight } else { 0.0 });
        on_constants > 0.5
            || (self.explains(value, &weights, |levels| weights.dot(levels))
                && self.main_columns_cancel(value, &weights)
                && !self.hold_a_column(&(value * weights), NULL_SHARE))
    }

    /// Whether the columns that carry an axis cancel in it. A small real column correlates by chance with the
    /// rounding of a dependence among huge ones, and their tiny share of its axis must not pass for the whole.
    fn main_columns_cancel(&self, value: f64, weights: &Array1<f64>) -> bool {
        /// Main columns have at least this share of the largest squared weight.
        const MAIN: f64 = 0.01;
        let varying = || weights.iter().zip(&self.squares).filter(|(_, square)| **square > 0.0);
        let least = MAIN * varying().fold(0.0, |largest, (&weight, _)| weight.max(largest));
        let main: f64 =
            varying().filter(|(weight, _)| **weight >= least).map(|(weight, square)| weight * square).sum();
        value <= CANCELLATION.powi(2) * main
    }

    /// Whether directions with this sum of eigenvalues cannot all be null, wherever they lie.
    pub fn is_real_rest(&self, energy: f64) -> bool {
        energy > self.varying as f64 * self.greatest_stored.max(self.arithmetic * self.greatest)
    }

    /// Whether all directions outside these axes are null, given the sum of their eigenvalues.
    pub fn is_null_rest(
        &self,
        energy: f64,
        singular: &Array1<f64>,
        axes: ArrayView2<f64>,
        by_columns: bool,
    ) -> bool {
        if energy <= self.arithmetic * singular.first().filter(|_| !by_columns).map_or(0.0, |s| s * s) {
            return true;
        }
        let mut weights = uncovered(axes);
        weights.zip_mut_with(&self.squares, |weight, &square| *weight *= f64::from(square > 0.0));
        // The axes take their share of the rows' rounding with them, which is much of it in wide data.
        let rows_left = 1.0 - singular.len() as f64 / self.rows;
        let missed_squares = || &self.squares - weighted_squares(axes, &singular.pow2());
        self.explains(energy, &weights, |levels| rows_left * sum_at_lower_half(&weights, levels))
            && !(by_columns && self.hold_a_column(&missed_squares(), REST_SHARE))
    }

    /// Whether directions that hold these parts of the columns' squares hold more of one than this share, and than its
    /// chance correlation with rounding. They are then real, or a mixture of a real component and rounding of about its
    /// size. A sum over the columns cannot show that beside a dependence among huge ones.
    fn hold_a_column(&self, parts: &Array1<f64>, share: f64) -> bool {
        let most = (20.0 / self.rows).clamp(share, 0.5);
        Zip::from(&self.squares).and(parts).any(|&square, &part| square > 0.0 && part > most * square)
    }

    /// The two rules, for directions that put these squared weights on the columns. `sum` takes a level of each
    /// column to that of the directions, for the second rule.
    fn explains(&self, energy: f64, weights: &Array1<f64>, sum: impl Fn(&Array1<f64>) -> f64) -> bool {
        energy <= self.arithmetic * weights.dot(&self.squares)
            || energy <= sum(&self.stored).min(CANCELLATION.powi(2) * sum(&self.squares))
    }
}

/// `Σ weights ∘ levels`, as if all the weight were at the mean level of its lower half. A few coarse columns then cannot
/// excuse the variance of the others. The half is at least 1, so the sum of a single direction stays as it is.
fn sum_at_lower_half(weights: &Array1<f64>, levels: &Array1<f64>) -> f64 {
    let mut ascending = Vec::from_iter(levels.iter().zip(weights));
    ascending.sort_by(|a, b| a.0.total_cmp(b.0));
    let total = weights.sum();
    let half = (total / 2.0).max(1.0);
    let (mut left, mut sum) = (half, 0.0);
    for (level, weight) in ascending {
        let taken = weight.min(left);
        (left, sum) = (left - taken, sum + taken * level);
    }
    sum * total / half
}

/// The diagonal of the projector `P = I - Vᵀ V` onto what orthonormal rows V leave out.
pub fn uncovered(axes: ArrayView2<f64>) -> Array1<f64> {
    /// Below this, `1 - Σ v²` has lost too many digits.
    const CANCELS: f64 = 1e-8;
    let mut shares = Array1::ones(axes.ncols());
    for axis in axes.rows() {
        Zip::from(&mut shares).and(axis).for_each(|share, entry| *share -= entry * entry);
    }
    for (j, share) in shares.iter_mut().enumerate().filter(|(_, share)| **share < CANCELS) {
        // P = P², so a tiny diagonal entry is the sum of squares of the others in its column.
        let mut column = Array1::zeros(axes.ncols());
        axes.rows().into_iter().for_each(|axis| column.scaled_add(axis[j], &axis));
        column[j] = 0.0;
        *share = column.dot(&column);
    }
    shares
}
