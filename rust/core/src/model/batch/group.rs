//! The PCA of eight small matrices, one in each vector lane, in float64.
//!
//! A is the centred matrix, transposed if it is wide, so that it has m = min(n, p) columns. A round finds the
//! eigenvectors J of `AᵀA`. If rounding leaves a wanted eigenvalue in doubt, `A ← A J` and another round follows.
//! The new columns are nearly orthogonal, so their Gram matrix holds small values to a relative accuracy, and the
//! result is as good as an SVD's. This is the one-sided Jacobi method with all columns in one block.

use pulp::Simd;

use crate::base::{Element, Precision};
use crate::kernel::jacobi::{diagonalize, gram, multiply_in_place};
use crate::kernel::lanes::Lanes;
use crate::solver::{CANCELLATION, GRADED, NULL_SHARE, SPARE_COLUMNS, STORED_ROUNDINGS, SVD_ROUNDINGS};

/// Each round resolves eigenvalues down to about 1e-16 of those that the last one did.
const MAX_ROUNDS: usize = 4;
/// The bound on an eigenvalue's error must be this share of what is promised.
const MARGIN: f64 = 0.01;
/// Terms that are added before their sum joins the total, which keeps the rounding of a long sum small.
const SUM_BLOCK: usize = 32;

/// The matrices, and then their results. A flag is a lane of 0 or 1.
pub struct Group<S> {
    n: usize,
    p: usize,
    k: usize,
    element: Element,
    zero: Lanes<S>,
    /// A, by columns.
    pub cells: Vec<Lanes<S>>,
    pub mean: Vec<Lanes<S>>,
    /// The sum of squares about the mean.
    pub total: Lanes<S>,
    /// The m eigenvalues in any order, with those of null directions at 0.
    pub eigenvalues: Vec<Lanes<S>>,
    /// Flags the matrices that another method must fit.
    pub unsolved: Lanes<S>,
    /// The squared norms of the columns of X, about their means and about zero.
    centred_squares: Vec<Lanes<S>>,
    raw_squares: Vec<Lanes<S>>,
    gram: Vec<Lanes<S>>,
    /// The J of the last round, and the product of those of all rounds.
    rotation: Vec<Lanes<S>>,
    vectors: Vec<Lanes<S>>,
    /// The column norms of A in the last round.
    norms: Vec<Lanes<S>>,
    /// An upper bound on each eigenvalue that is in doubt, and 0 for the others.
    doubtful: Vec<Lanes<S>>,
    row: Vec<Lanes<S>>,
}

impl<S: Simd> Group<S> {
    pub fn new(simd: S, [n, p]: [usize; 2], k: usize, element: Element) -> Self {
        let zero = Lanes::splat(simd, 0.0);
        let m = n.min(p);
        Self {
            n,
            p,
            k,
            element,
            zero,
            cells: vec![zero; n * p],
            mean: vec![zero; p],
            total: zero,
            eigenvalues: vec![zero; m],
            unsolved: zero,
            centred_squares: vec![zero; p],
            raw_squares: vec![zero; p],
            gram: vec![zero; m * m],
            rotation: vec![zero; m * m],
            vectors: vec![zero; m * m],
            norms: vec![zero; m],
            doubtful: vec![zero; m],
            row: vec![zero; m],
        }
    }

    pub fn is_wide(&self) -> bool {
        self.n < self.p
    }

    /// How far apart the rows, and the columns, of X are in `cells`.
    pub fn steps(&self) -> [usize; 2] {
        if self.is_wide() { [self.p, 1] } else { [1, self.n] }
    }

    /// The axis of an eigenvalue. That of a wide matrix has the singular value as its length.
    pub fn axis(&self, index: usize) -> &[Lanes<S>] {
        &(if self.is_wide() { &self.cells } else { &self.vectors })[index * self.p..][..self.p]
    }

    /// Fits the matrices in `cells`. No lane's result depends on the others.
    #[inline(always)]
    pub fn solve(&mut self) {
        let m = self.eigenvalues.len();
        self.centre();
        let mut active = self.zero.constant(1.0) - self.unsolved;
        for round in 0..MAX_ROUNDS {
            if round > 0 && !self.is_wide() {
                multiply_in_place(&mut self.cells, &self.rotation, &mut self.row);
            }
            gram(&self.cells, m, &mut self.gram);
            for j in 0..m {
                self.norms[j] = self.gram[j * m + j].sqrt();
            }
            self.unsolved = self.unsolved.max(diagonalize(&mut self.gram, m, &mut self.rotation, active));
            if self.is_wide() {
                multiply_in_place(&mut self.cells, &self.rotation, &mut self.row);
            } else if round > 0 {
                multiply_in_place(&mut self.vectors, &self.rotation, &mut self.row);
            } else {
                self.vectors.copy_from_slice(&self.rotation);
            }
            self.judge(active);
            active = active * self.wants_doubtful();
            if active.is_zero() {
                break;
            }
        }
        self.unsolved = self.unsolved.max(active);
    }

    /// Subtracts each column's mean, as a rounded value and then a remainder. A constant column becomes exactly
    /// zero. Flags the matrices that are not finite, whose squares could overflow or vanish, or that are
    /// wide and graded.
    #[inline(always)]
    fn centre(&mut self) {
        let zero = self.zero;
        let one = zero.constant(1.0);
        let count = zero.constant(self.n as f64);
        let range = zero.constant(Precision::Double.safe_range().sqrt());
        let [row_step, column_step] = self.steps();
        self.total = zero;
        self.unsolved = zero;
        for j in 0..self.p {
            let column = &mut self.cells[j * column_step..];
            let first = column[0];
            let mut sum = zero;
            let mut spread = zero;
            for i in 0..self.n {
                let difference = column[i * row_step] - first;
                sum = sum + difference;
                spread = spread + difference.abs();
            }
            let shift = first + sum / count;
            let mut remainder = zero;
            for start in (0..self.n).step_by(SUM_BLOCK) {
                let mut sum = zero;
                for i in start..self.n.min(start + SUM_BLOCK) {
                    sum = sum + (column[i * row_step] - shift);
                }
                remainder = remainder + sum;
            }
            remainder = remainder / count;
            let mut squares = zero;
            for i in 0..self.n {
                let centred = column[i * row_step] - shift - remainder;
                column[i * row_step] = centred;
                squares = centred.mul_add(centred, squares);
            }
            self.mean[j] = shift + remainder;
            self.centred_squares[j] = squares;
            // Rounding a constant column makes no variance.
            self.raw_squares[j] = squares.if_above(zero, (count * shift).mul_add(shift, squares), zero);
            self.total = self.total + squares;
            let vanishes = spread.if_above(zero, one.if_above(spread * range, one, zero), zero);
            self.unsolved = self.unsolved.max(range.if_above(spread, vanishes, one));
        }
        if self.is_wide() {
            // Its rows mix the units of the columns, so one in huge units would take the digits of the others.
            let least = self.total * zero.constant(GRADED);
            let mut large = zero;
            let mut small = zero;
            for squares in &self.centred_squares {
                large = large + squares.if_above(least, one, zero);
                small = small + squares.if_above(least, zero, *squares);
            }
            let needs_small = zero.constant((self.k + SPARE_COLUMNS) as f64).if_above(large, small, zero);
            self.unsolved = needs_small.if_above(zero, one, self.unsolved);
        }
    }

    /// Takes the eigenvalues of the active lanes from the diagonal, and finds those that are null or in doubt.
    #[inline(always)]
    fn judge(&mut self, active: Lanes<S>) {
        let zero = self.zero;
        let m = self.eigenvalues.len();
        let rounding = zero.constant(4.0 * ((self.n.max(self.p) as f64).sqrt() + m as f64) * f64::EPSILON);
        let tolerance = zero.constant(MARGIN * self.element.precision().promise());
        let mut largest = zero;
        for j in 0..m {
            largest = largest.max(self.gram[j * m + j]);
        }
        let mut least_column = self.total;
        for &squares in &self.centred_squares {
            least_column =
                least_column.if_above(squares, squares.if_above(zero, squares, least_column), least_column);
        }
        for j in 0..m {
            let eigenvalue = self.gram[j * m + j].max(zero);
            // An entry of the Gram matrix errs in proportion to the norms of its two columns.
            let mut weight = zero;
            for (entry, &norm) in self.rotation[j * m..].iter().zip(&self.norms) {
                weight = entry.abs().mul_add(norm, weight);
            }
            let error = rounding * weight * weight;
            let level = self.null_level(j, largest);
            let upper = eigenvalue + error;
            self.doubtful[j] =
                error.if_above(tolerance * eigenvalue, upper.if_above(level, upper, zero), zero);
            let real = eigenvalue.if_above(level, eigenvalue, zero);
            // Rounding errors near the size of a column mix with it, which only the whole null rule can tell.
            let nears_a_column = upper.if_above(zero.constant(NULL_SHARE) * least_column, active, zero);
            self.unsolved = self.unsolved.max(eigenvalue.if_above(level, zero, nears_a_column));
            self.eigenvalues[j] = active.if_above(zero, real, self.eigenvalues[j]);
        }
    }

    /// The eigenvalue up to which this direction is null, by the rule of `solver/null.rs`.
    #[inline(always)]
    fn null_level(&self, index: usize, largest: Lanes<S>) -> Lanes<S> {
        let zero = self.zero;
        let [mut length, mut centred, mut raw] = [zero; 3];
        for (j, &entry) in self.axis(index).iter().enumerate() {
            let square = entry * entry;
            length = length + square;
            centred = square.mul_add(self.centred_squares[j], centred);
            raw = square.mul_add(self.raw_squares[j], raw);
        }
        if self.is_wide() {
            centred = (centred / length).max(zero);
            raw = (raw / length).max(zero);
        }
        let arithmetic =
            zero.constant((SVD_ROUNDINGS * f64::EPSILON).powi(2) * self.eigenvalues.len() as f64);
        let storage = zero.constant((STORED_ROUNDINGS * self.element.epsilon()).powi(2)) * raw;
        let dependence = zero.constant(CANCELLATION.powi(2)) * centred;
        let size = if self.is_wide() { largest } else { centred };
        (arithmetic * size).max(storage.if_above(dependence, dependence, storage))
    }

    /// Flags the lanes where an eigenvalue in doubt may be among the k largest.
    #[inline(always)]
    fn wants_doubtful(&self) -> Lanes<S> {
        let zero = self.zero;
        let one = zero.constant(1.0);
        let mut upper = zero;
        for &bound in &self.doubtful {
            upper = upper.max(bound);
        }
        let mut above = zero;
        for eigenvalue in &self.eigenvalues {
            above = above + eigenvalue.if_above(upper, one, zero);
        }
        upper.if_above(zero, zero.constant(self.k as f64).if_above(above, one, zero), zero)
    }
}
