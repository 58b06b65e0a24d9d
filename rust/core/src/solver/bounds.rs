//! The error bounds that the accuracy promise rests on. `docs/accuracy.md` derives them.
//!
//! Each constant is *derived*, or *fitted* to measured errors. `tests/test_invariants.py` holds every bound against
//! the true error, and `tests/test_gram_rounding.py` and `tests/test_edges_of_the_checks.py` attack those of the
//! Gram matrix. Throughout, d holds the norms of the columns of A, and `∘` multiplies entry by entry.

use ndarray::{Array1, ArrayView1, ArrayView2, Zip};

use super::Survey;
use super::route::Arithmetic;
use crate::base::Precision;
use crate::kernel::gemm::DEPTH;
use crate::linalg::{SITS_OUT, Triangle};
use crate::pass::{Facts, Moments, Noise};

/// Fitted: an entry of a Gram matrix errs by up to this many `eps dᵢ dⱼ`, if no long chain of sums repeats a term.
const ENTRY_ROUNDINGS: f64 = 12.0;
/// Derived: the same where the sums within a tile are integers. Each is rounded twice as it is scaled, and the eight
/// partial sums of a run once each: `(2 + 36 / 8) eps / 2`. Data on a grid is held to the same.
const INTEGER_ROUNDINGS: f64 = 4.0;
/// Derived: a symmetric matrix of dimension c with independent errors of size σ has a norm of `2 √c σ` (Wigner).
const WIGNER: f64 = 2.0;
/// Derived: sums move to float64 after this many rows, and the errors of such runs are independent.
const ROWS_PER_RUN: f64 = 2048.0;
/// Fitted: averaging over runs gains at most this factor, because the data of different runs may be alike.
const MOST_AVERAGING: f64 = 3.0;
/// Fitted: a term that is added N times rounds the same way each time, and the sum errs by up to this times `N eps`.
const REPEATED_TERM: f64 = 1.0 / 8.0;
/// Fitted: the backward error of the eigensolver, in `eps₆₄ λ₁`. Its deflation alone may take 8.
const EIGENSOLVER_ROUNDINGS: f64 = 32.0;
/// Fitted: the error of a sum of eigenvalues, in eps times that sum.
const SUM_ROUNDINGS: f64 = 8.0;
/// Fitted: columns whose squared correlation reaches this round alike in float32, so their errors add up.
const ALIKE: f64 = 1.0 - 2e-5;
/// Fitted: Krylov's residuals stop falling at this many eps times the size of the products' rounding.
pub const KRYLOV_FLOOR: f64 = 2.0;
/// Derived: how far from orthonormal the basis of a quick Krylov run may be. It counts as that run's eps.
pub const KRYLOV_SLACK: f64 = 1e-12;
/// Derived: long float64 sums err by far less than this share of `s₁`, so a larger singular value is no artefact.
pub const TINY: f64 = 1e-9;
/// Fitted: a blocked QR decomposition and an SVD of dimension m move a singular value by up to this many `√m eps₆₄`
/// times the norm that their rounding is relative to. It is also the level of the null rule.
pub const SVD_ROUNDINGS: f64 = 10.0;

/// Derived: τ, the least eigenvalue that a stream's Gram matrix must have at unit exposure. [`correlation_error`]
/// over τ is a seventh of the promise, which leaves room for the sums of many batches.
pub const STREAM_MARGIN: f64 = 1e-6;

/// How far rounding and the eigensolver can move an eigenvalue of a correlation matrix with this largest one.
pub fn correlation_error(largest: f64) -> f64 {
    /// Fitted: the entries' share.
    const ROUNDINGS: f64 = 64.0;
    (ROUNDINGS + 2.0 * largest) * f64::EPSILON
}

/// How many times more a stream's columns are exposed to rounding if a pass adds this many terms one by one.
pub fn exposure_of_long_sums(longest_sum: usize) -> f64 {
    1.0 + REPEATED_TERM * longest_sum as f64 * f64::EPSILON / (STREAM_MARGIN * Precision::Double.promise())
}

/// The [`Facts::longest_sum`] whose rounding equals that of columns which are exposed this many times over.
pub fn long_sum_of_exposure(times: f64) -> usize {
    (ENTRY_ROUNDINGS * (times - 1.0) / REPEATED_TERM) as usize
}

/// `‖v ∘ d‖²` for each column v, given `d²`.
pub fn weighted_squares(vectors: ArrayView2<f64>, squares: &Array1<f64>) -> Array1<f64> {
    let mut sums = Array1::zeros(vectors.ncols());
    for (row, square) in vectors.rows().into_iter().zip(squares) {
        sums.zip_mut_with(&row, |sum, entry| *sum += entry * entry * square);
    }
    sums
}

/// The relative backward error of the SVD of a matrix of this shape, by QR. Blocks of rows are folded in one after
/// another, so their errors add up as a random walk. Within a block, a sum of squares may repeat a term.
pub fn svd_error(rows: usize, dimension: usize) -> f64 {
    let repeats = REPEATED_TERM / 2.0 * rows.min(Triangle::block_height(dimension)) as f64;
    (SVD_ROUNDINGS * (dimension as f64).sqrt() + (rows as f64).sqrt() + repeats) * f64::EPSILON
}

/// The errors of all eigenvalues of graded columns that each err by this share of their norm, given `‖v ∘ d‖²`.
///
/// To first order a singular value moves by `δ = share ‖v ∘ d‖`. A round of peeling also mixes the directions that its
/// eigensolver cannot resolve, but not with a column that is small enough to sit it out. To second order each other
/// direction j moves λ by `δⱼ² λ / max(λ, λⱼ, δⱼ²)`, which matters where huge columns cancel to their rounding.
pub fn graded_svd_errors(share: f64, values: &Array1<f64>, weighted_squares: &Array1<f64>) -> Array1<f64> {
    let roundings = weighted_squares * (share * share);
    Zip::from(values).and(weighted_squares).map_collect(|&value, &square| {
        let mixed = eigensolver_error(values[0].min(square / SITS_OUT));
        let of_others = Zip::from(values).and(&roundings).fold(0.0, |sum, &other, &rounding| {
            sum + rounding * (value / value.max(other).max(rounding).max(f64::MIN_POSITIVE))
        });
        squared_error(value, share * (square + value + mixed).sqrt()) + of_others
    })
}

/// The error of an eigenvalue whose square root errs by δ: `(s + δ)² - s²`.
pub fn squared_error(value: f64, delta: f64) -> f64 {
    delta * (2.0 * value.max(0.0).sqrt() + delta)
}

/// The error, in `eps dᵢ dⱼ`, of the product of two columns of this many rows. Columns of few distinct values, such
/// as dummies, repeat their terms.
fn entry_roundings(rows: usize) -> f64 {
    ENTRY_ROUNDINGS.max(REPEATED_TERM * rows.min(DEPTH) as f64)
}

/// The same as a share of `dᵢ dⱼ`, for a Gram matrix in this precision.
pub fn entry_rounding(rows: usize, has_integer_sums: bool, precision: Precision) -> f64 {
    precision.epsilon() * if has_integer_sums { INTEGER_ROUNDINGS } else { entry_roundings(rows) }
}

/// The same for an operator's sums in this precision. In float32 they end with each run.
pub fn sum_error(precision: Precision, rows: usize, facts: &Facts) -> f64 {
    let chain = facts.longest_sum as f64;
    let chain = if precision == Precision::Single { chain.min(ROWS_PER_RUN) } else { chain };
    (entry_roundings(rows) + REPEATED_TERM * chain) * precision.epsilon()
}

/// The greatest relative error of a column's scatter in the survey. Its sums were taken about the origin.
fn survey_error(survey: &Survey, facts: &Facts) -> f64 {
    let magnified = Zip::from(&survey.moments.squares_about_origin())
        .and(survey.moments.scatter.diagonal())
        .fold(1.0, |most, summed, &scatter| if scatter > 0.0 { (summed / scatter).max(most) } else { most });
    magnified * sum_error(survey.reading.precision, facts.shape[0], facts)
}

/// The error of each `vᵀS v` of these vectors, given its value, for the survey's full scatter S.
pub fn scatter_errors(
    survey: &Survey,
    facts: &Facts,
    vectors: ArrayView2<f64>,
    values: &Array1<f64>,
) -> Array1<f64> {
    let Moments { ref noise, rows, .. } = survey.moments;
    let is_double = survey.arithmetic == Some(Arithmetic::Float(Precision::Double));
    let share = sum_error(if is_double { Precision::Double } else { Precision::Single }, rows, facts);
    weighted_squares(vectors, &survey.moments.squares_about_origin()) * share
        + quantization_errors(noise, rows, values.view(), 1.0)
}

/// How far this noise in so many rows can move each eigenvalue, in a cluster of this size.
fn quantization_errors(noise: &Noise, rows: usize, values: ArrayView1<f64>, cluster: f64) -> Array1<f64> {
    let bias = rows as f64 * noise.cell();
    Zip::from(values)
        .and(&noise.shifts(values, cluster))
        .map_collect(|&value, shift| bias + if value > 0.0 { 2.0 * shift * value.sqrt() } else { 0.0 })
}

/// The error of the survey's sum of all eigenvalues. Over many columns, some of the rounding averages out.
pub fn energy_error(survey: &Survey, facts: &Facts) -> f64 {
    let rounding =
        4.0 * survey.reading.precision.epsilon() + REPEATED_TERM * facts.longest_sum as f64 * f64::EPSILON;
    let summed = survey.energy().max(survey.moments.squares_about_origin().sum());
    rounding * summed + survey.moments.noise.energy_error(facts.shape[0], survey.energy())
}

/// The rounding of a sum of Ritz values, from products that leave in a mean of this size.
pub fn ritz_sum_error(epsilon: f64, energy: f64, mean_size: f64) -> f64 {
    SUM_ROUNDINGS * epsilon * (energy + mean_size * energy.sqrt())
}

/// The relative error that a variance gets outside the solver: from the columns' divisors, and from being stored.
pub fn model_error(survey: &Survey, facts: &Facts) -> f64 {
    let scaling = if survey.goal.standardize { survey_error(survey, facts) } else { 0.0 };
    scaling + 4.0 * facts.element.precision().epsilon()
}

/// The energy that axes with residuals r can miss: `Σ r² / λ`. A residual spreads over all directions, and a bound
/// on an eigenvalue only over those of its cluster, which a fitted factor allows for.
pub fn missed_energy(values: &Array1<f64>, errors: &Array1<f64>) -> f64 {
    const SPREAD: f64 = 100.0;
    SPREAD
        * Zip::from(values)
            .and(errors)
            .fold(0.0, |sum, &value, &error| sum + if value > error { error * error / value } else { 0.0 })
}

/// Derived: how many leading eigenvectors u have images `A u / s` that overlap by less than `tolerance`, if those
/// are formed in this precision. An earlier image overlaps the j-th by `uᵢᵀE uⱼ / (sᵢ sⱼ)`, and so leaks up to `‖E‖ / λⱼ`
/// into its scores. The bound on a small eigenvalue alone may be far below `‖E‖`.
/// See [`Solution::coupling`](super::problem::Solution).
pub fn orthonormal_images(
    values: &Array1<f64>,
    errors: &Array1<f64>,
    coupling: Option<f64>,
    precision: Precision,
    tolerance: f64,
) -> usize {
    let largest = values.first().map_or(0.0, |first| first.abs());
    let mut norm = coupling.unwrap_or(EIGENSOLVER_ROUNDINGS * precision.epsilon() * largest);
    let is_sound = |&(value, &error): &(&f64, &f64)| {
        let own = norm.max(error);
        norm = coupling.unwrap_or(own);
        own < tolerance * value
    };
    values.iter().zip(errors).take_while(is_sound).count()
}

/// Derived: whether float32 products may form the image `A u / s`, given s₁ and s. Their rounding makes it overlap
/// another by up to `0.6 eps s₁ / s`, which is held to 16 eps.
pub fn allows_float32_image(largest: f64, singular: f64) -> bool {
    0.6 * largest <= 16.0 * singular
        && [largest, singular].iter().all(|s| Precision::Single.holds_square(s * s))
}

/// The bound on the overlap of two axes that is left as it is. In float64 the true one is a hundred times less.
pub fn tolerable_overlap(model: Precision) -> f64 {
    f64::max(1e-8, 8.0 * model.epsilon())
}

/// The bound on `‖E‖ / λ` below which the eigenvectors of wide data give its scores to a model's rounding.
pub fn tolerable_residual(model: Precision) -> f64 {
    f64::max(1e-11, 8.0 * model.epsilon())
}

/// The least eigenvalue that a float64 Gram matrix can hold, as a share of the largest.
pub fn gram_range(promise: f64) -> f64 {
    EIGENSOLVER_ROUNDINGS * f64::EPSILON / promise
}

/// The backward error of the eigensolver on a matrix with this largest eigenvalue.
pub fn eigensolver_error(largest: f64) -> f64 {
    EIGENSOLVER_ROUNDINGS * f64::EPSILON * largest.abs()
}

/// The norm of the rounding of `Wᵀ G W` of this dimension, given the largest `‖w ∘ d‖²`. Each entry is two sums deep.
pub fn projection_rounding(widest: f64, dimension: usize) -> f64 {
    2.0 * WIGNER * (dimension as f64).sqrt() * f64::EPSILON * widest
}

/// The norm of the rounding of `t tᵀ`, for `t = Wᵀ m`, given `‖t‖²` and the sum of `‖w ∘ m‖²` over the vectors.
pub fn outer_product_rounding(squared_norm: f64, weighted_squares: f64) -> f64 {
    squared_error(squared_norm, SUM_ROUNDINGS * f64::EPSILON * weighted_squares.sqrt())
}

/// How far rounding and quantization can move the eigenvalues of a Gram matrix.
///
/// Its entries err in proportion to `dᵢ dⱼ`, so this is far below the textbook `eps λ₁` when no one column dominates.
pub struct GramError {
    /// `d²`, about the origin of the sums.
    pub squares: Array1<f64>,
    pub precision: Precision,
    /// Each of them plus those of its near copies, whose errors add up.
    pub with_copies: Array1<f64>,
    /// The largest of those.
    widest: f64,
    trace: f64,
    /// Whether the sums within a tile were integers.
    has_integer_sums: bool,
    pub noise: Noise,
    rows: usize,
    longest_sum: f64,
    truncation: f64,
}

impl GramError {
    pub fn new(
        matrix: ArrayView2<f64>,
        squares: Array1<f64>,
        arithmetic: Arithmetic,
        noise: Noise,
        rows: usize,
        facts: &Facts,
    ) -> Self {
        let is_single = arithmetic != Arithmetic::Float(Precision::Double);
        // In float64 the eigensolver's share covers the copies.
        let with_copies = if is_single { with_copies(matrix, &squares, rows) } else { squares.clone() };
        Self {
            widest: with_copies.fold(0.0, |widest, &square| square.max(widest)),
            with_copies,
            trace: matrix.diag().sum(),
            squares,
            precision: if is_single { Precision::Single } else { Precision::Double },
            has_integer_sums: is_single && noise.has_integer_sums,
            noise,
            rows,
            longest_sum: facts.longest_sum as f64,
            truncation: if is_single { facts.truncation } else { 0.0 },
        }
    }

    /// What multiplying floats, in place of integers, would add to the rounding of an eigenvalue.
    pub fn rounding_of_float_sums(&self) -> f64 {
        let [floats, own] = [false, self.has_integer_sums]
            .map(|is_integer| entry_rounding(self.rows, is_integer, self.precision));
        (floats - own) * self.widest
    }

    pub fn rows(&self) -> f64 {
        self.rows as f64
    }

    /// A bound on an entry's rounding, as a share of `dᵢ dⱼ`.
    fn entry_rounding(&self) -> f64 {
        entry_rounding(self.rows, self.has_integer_sums, self.precision)
            + REPEATED_TERM * self.longest_sum * f64::EPSILON
    }

    /// Its standard deviation.
    fn deviation(&self) -> f64 {
        self.precision.epsilon() / (self.rows as f64 / ROWS_PER_RUN).sqrt().clamp(1.0, MOST_AVERAGING)
    }

    /// For a vector v with `‖v ∘ d‖² = 1`: a bound on the rounding in `vᵀG v`, and the deviation of that in its
    /// coupling to another. Repeated terms in float sums come near their bound, and do not average out.
    pub fn rounding_of_a_vector(&self) -> [f64; 2] {
        /// Fitted: the worst of hundreds of vectors, and the deviation, as shares of an entry's bound.
        const OF_FLOAT_SUMS: [f64; 2] = [2.0, 1.0 / 8.0];
        match self.has_integer_sums {
            true => [self.entry_rounding(), self.deviation()],
            false => OF_FLOAT_SUMS.map(|share| share * self.entry_rounding()),
        }
    }

    /// A bound on the rounding in `rest = trace(P G P)`, given `‖D P D‖_F` and `trace(P D²)` for `D = diag(d)`. The
    /// entries' errors are independent, except those of long float64 sums, of truncation and of absorption.
    pub fn trace_rounding(&self, rest: f64, spread: f64, trace: f64) -> f64 {
        /// Derived: after a huge term, a float sum drops squares below half its last place more often than it rounds
        /// them up. If that place is x of them, it loses up to this many `eps √x` of itself.
        const ABSORBED: f64 = 16.0;
        let epsilon = self.precision.epsilon();
        let of_floats = if self.has_integer_sums {
            0.0
        } else {
            let absorbed = ABSORBED * (epsilon * trace * self.rows() / rest).sqrt().min(1.0);
            (entry_roundings(self.rows) - ENTRY_ROUNDINGS) * spread + absorbed * trace
        };
        let alike = (SUM_ROUNDINGS + REPEATED_TERM * self.longest_sum) * f64::EPSILON * self.trace;
        epsilon * (SUM_ROUNDINGS * spread + of_floats) + alike + self.truncation * self.trace
    }

    /// The sum of all eigenvalues but these.
    pub fn rest(&self, values: ArrayView1<f64>) -> f64 {
        (self.trace - values.sum()).max(0.0)
    }

    /// The most eigenvalues that can lie as close together as the last of these: no more than the trace allows.
    fn cluster(&self, values: ArrayView1<f64>) -> f64 {
        let last = values.last().map_or(0.0, |last| last.max(0.0));
        (self.squares.len() as f64).min(values.len() as f64 + self.rest(values) / last)
    }

    /// The norm of the entries' rounding in a subspace of this dimension, for each unit of `d²`.
    fn relative_rounding(&self, dimension: f64) -> f64 {
        self.entry_rounding() + WIGNER * dimension.sqrt() * self.deviation()
    }

    /// How far rounding can move one of these leading eigenvalues, the eigensolver's included.
    pub fn rounding(&self, values: ArrayView1<f64>) -> f64 {
        self.relative_rounding(self.cluster(values)) * self.widest
            + eigensolver_error(values.first().copied().unwrap_or(0.0))
    }

    /// How far the entries' rounding can move the eigenvalue of a vector v, given `‖v ∘ d‖²`.
    pub fn rounding_along(&self, weighted_square: f64) -> f64 {
        self.relative_rounding(self.squares.len() as f64) * weighted_square
    }

    /// The coupling of eigenvectors that have been decoupled: the entries' rounding, and their own.
    pub fn decoupled(&self, largest: f64) -> f64 {
        self.rounding_along(self.widest) + f64::EPSILON * largest
    }

    /// The norm of all the rounding, given the largest eigenvalue.
    pub fn rounding_norm(&self, largest: f64) -> f64 {
        self.rounding_along(self.widest) + eigensolver_error(largest)
    }

    /// How far quantization can move each of these leading eigenvalues.
    pub fn quantization(&self, values: ArrayView1<f64>) -> Array1<f64> {
        quantization_errors(&self.noise, self.rows, values, self.cluster(values))
    }

    /// What an eigenvalue loses where all entries err by one share of themselves: in truncated sums, and in sums of
    /// the same few terms.
    pub fn proportional(&self, value: f64) -> f64 {
        (self.truncation + self.entry_rounding()) * value
    }

    /// The norm of the whole error, outside the vectors of these leading eigenvalues. Quantization adds
    /// `AᵀN + NᵀA + NᵀN` there, and `‖N‖² ≤ (√n + √m)² σ² ≤ 4 n σ²`.
    pub fn beyond(&self, values: ArrayView1<f64>) -> f64 {
        let last = values.last().map_or(0.0, |last| last.max(0.0));
        2.0 * self.noise.crossed(last, self.rest(values))
            + 4.0 * self.rows as f64 * self.noise.cell()
            + self.rounding_along(self.widest)
    }

    /// The sum of the eigenvalues that were not kept, if it keeps the promise.
    pub fn discarded(&self, values: ArrayView1<f64>, promise: f64) -> Option<f64> {
        let rounding = self.trace_rounding(
            self.rest(values),
            self.squares.dot(&self.squares).sqrt(),
            self.squares.sum(),
        );
        let error = rounding + self.noise.energy_error(self.rows, self.rest(values));
        Some(self.trace - values.sum()).filter(|rest| error <= promise * rest)
    }
}

/// The sum of `d²` over each column and its near copies.
fn with_copies(matrix: ArrayView2<f64>, squares: &Array1<f64>, rows: usize) -> Array1<f64> {
    // A column whose squares vanished in float32 would pass for a copy of any other.
    let visible = rows as f64 * f64::from(f32::MIN_POSITIVE);
    let diagonal = matrix.diag().mapv(|square| square.max(visible));
    let with_copies = |(row, own): (ArrayView1<f64>, &f64)| {
        Zip::from(row).and(&diagonal).and(squares).fold(0.0, |sum, cell, other, &square| {
            sum + if cell * cell >= ALIKE * own * other { square } else { 0.0 }
        })
    };
    let sums = matrix.rows().into_iter().zip(&diagonal).map(with_copies);
    sums.zip(squares).map(|(sum, &own)| sum.max(own)).collect()
}
