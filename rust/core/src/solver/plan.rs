//! Which solver is cheapest: pure functions of the shape, the number of components and the costs of passes.

use super::lanczos::Budget;
use super::{Goal, Options, Solver, Survey, Want};
use crate::base::{Context, Precision, Result, ensure_room};
use crate::linalg::{Backend, Cpu};
use crate::pass::{Costs, Operator, Reading};

/// The number of components assumed for a variance fraction, until the spectrum shows.
const GUESSED_RANK: usize = 64;
/// How many times slower a blocked QR runs than the Gram pass, which does half its arithmetic.
const QR_OVER_GRAM: f64 = 5.0;
/// A spectrum that falls as 1 / i passes the check of a noisy Gram matrix from this many rows, for each value
/// that can cluster at the last kept one and for each time that the mean value exceeds it.
const NOISY_ROWS: f64 = 100.0;
/// A correction makes do with this many times fewer.
const CORRECTED_ROWS: f64 = 10.0;
/// The fewest vectors that a correction follows beyond those wanted, to see a gap below them.
const GUARD_VECTORS: usize = 2;
/// Krylov must win by this much, because many spectra are flatter than the one that its cost assumes.
const FLATTER: f64 = 1.3;
/// A basis of shorter vectors stays in cache.
const LONG_VECTORS: usize = 4096;
/// The block width of Lanczos on a Gram matrix: one cache line.
pub const GRAM_BLOCK: usize = 8;

/// Nominal costs of the routes to k components of A.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub costs: Costs,
    pub order: usize,
    pub rank: usize,
    /// The rank that a spectrum that falls as 1 / i would need. For a fraction that is more than most do.
    slow_rank: f64,
    rows: usize,
    /// Krylov's tolerance.
    pub tol: f64,
    /// The tolerance of Lanczos on a Gram matrix, whose steps are cheap enough to go to rounding level.
    pub gram_tol: f64,
    /// Whether a noisy Gram matrix would need a correction: it is only good enough for float32.
    pub corrects_noise: bool,
    /// Whether that pass cannot double as the survey, as the exact one would: its means are float32, and it
    /// must know the scale.
    pub noise_follows_survey: bool,
    /// The noisy Gram pass. Infinite if there is none, or if it must not be used.
    noisy_gram: f64,
    /// How many times more vectors Lanczos is expected to need than on a spectrum that falls as 1 / i.
    flatness: f64,
    flop_rate: f64,
    /// How many times longer the passes take in float64.
    widening: f64,
    /// The backend's direct eigensolver, for `rank` vectors and for all.
    eigh: [f64; 2],
}

impl Plan {
    pub fn new(cx: &Context, op: &impl Operator, reading: &Reading, goal: Goal, options: &Options) -> Self {
        let ([rows, order], precision) = (reading.shape(op.facts().shape), op.facts().element.precision());
        let rank = if let Want::Count(count) = goal.want { count } else { GUESSED_RANK.min(order) };
        let (tol, corrects_noise) =
            (options.tol.unwrap_or(precision.promise()), precision == Precision::Double);
        // A correction stops at Krylov's tolerance, and needs to know how many vectors to follow.
        let correctable = options.solver == Solver::Auto
            && tol >= precision.promise()
            && matches!(goal.want, Want::Count(1..));
        Self {
            costs: op.costs(cx, reading),
            order,
            rank,
            slow_rank: if let Want::Fraction(share) = goal.want {
                (order as f64).powf(share)
            } else {
                rank as f64
            },
            rows,
            tol,
            corrects_noise,
            noise_follows_survey: !reading.transposed && (corrects_noise || goal.standardize),
            noisy_gram: op
                .costs(cx, reading)
                .quantized_gram
                .filter(|_| correctable || !corrects_noise)
                .unwrap_or(f64::INFINITY),
            gram_tol: 10.0 * precision.epsilon().max(1e-13),
            flatness: 1.0,
            widening: if reading.precision == Precision::Single { 2.0 } else { 1.0 },
            flop_rate: op.backend().flop_rate(),
            eigh: [rank, order].map(|kept| op.backend().eigh_cost(order, kept)),
        }
    }

    pub fn choose(&self) -> Solver {
        if self.covariance() <= FLATTER * self.krylov() + self.survey()
            || (self.fills_space() && self.covariance().is_finite())
        {
            Solver::Covariance
        } else {
            Solver::Krylov
        }
    }

    /// The plan for a spectrum on which Krylov has given up.
    pub fn for_flat_spectrum(self) -> Self {
        Self { flatness: 3.0, ..self }
    }

    pub fn without_noise(self) -> Self {
        Self { noisy_gram: f64::INFINITY, ..self }
    }

    /// A pass for the means and spreads alone. The exact Gram pass over tall data gives them too.
    fn survey(&self) -> f64 {
        2.0 * self.costs.read
    }

    /// How many times more rows there are than a noisy Gram matrix is likely to need. Noise averages out over
    /// the rows, and hurts the smallest values most.
    fn noise_margin(&self) -> f64 {
        let (m, k) = (self.order as f64, self.slow_rank.max(1.0));
        let (cluster, mean_over_last) = (k * (1.0 + (m / k).ln()), k * m.ln() / m);
        let rows_each = if self.corrects_noise { CORRECTED_ROWS } else { NOISY_ROWS };
        // Steeper spectra are common, so a margin is kept where the formula asks for few rows.
        self.rows as f64 / (rows_each * cluster * mean_over_last.max(1.0))
    }

    /// Whether a noisy Gram matrix is the quicker one, and likely to pass its check.
    pub fn prefers_noise(&self) -> bool {
        self.noisy_covariance() < self.exact_covariance()
    }

    /// Whether that is still likely for columns of these sizes. The widest sets the noise of all.
    pub fn tolerates_units(&self, survey: &Survey) -> bool {
        /// Ordinary columns differ by this much in their squares, which the margin allows for.
        const ORDINARY: f64 = 4.0;
        let squares = survey.mean_squares();
        let widest = squares.fold(0.0, |widest, &square| square.max(widest));
        let least = widest / (ORDINARY * self.noise_margin());
        Precision::Single.holds_square(widest)
            && squares.iter().filter(|&&square| square >= least).count() >= self.rank
    }

    /// The vectors that a correction follows: whole vectors of the product kernel.
    pub fn corrected_width(&self) -> usize {
        (self.rank + GUARD_VECTORS).next_multiple_of(4)
    }

    /// One round of correction.
    pub fn correction(&self) -> f64 {
        // Its tiles are centred before they are multiplied, and its spectrum may be flatter than was assumed.
        let pass = 2.0 * self.costs.read + 1.1 * self.costs.vector * self.corrected_width().max(8) as f64;
        pass + 1.5 * self.leading_pairs()
    }

    /// Refuses, before any pass, a dense matrix of this order that cannot fit in memory beside its vectors.
    pub fn admit_dense_order(&self) -> Result<()> {
        /// A smaller one fails soon enough by itself.
        const CHECKED_ORDER: usize = 2048;
        if self.order < CHECKED_ORDER {
            return Ok(());
        }
        ensure_room(self.order.saturating_mul(self.order + self.rank))
    }

    /// Whether Krylov would need the whole space, and so be a slow way to the Gram matrix.
    pub fn fills_space(&self) -> bool {
        self.vectors(self.costs.block, self.tol) >= self.order as f64
    }

    /// One pass with this many vectors.
    pub fn pass(&self, vectors: usize) -> f64 {
        self.costs.read + self.costs.vector * vectors.next_multiple_of(self.costs.least_block.min(16)) as f64
    }

    /// One product of the Gram matrix with a block.
    pub fn gram_step(&self) -> f64 {
        2.0 * (self.order as f64).powi(2) * GRAM_BLOCK as f64 / self.flop_rate
    }

    /// The vectors that block Lanczos needs on a spectrum that falls as 1 / i: a fit, within 15%, to runs with
    /// k from 1 to 80, blocks of 8 to 32 and 4 to 12 digits.
    pub fn vectors(&self, block: usize, tol: f64) -> f64 {
        let digits = -tol.max(1e-14).log10();
        let [k, b] = [self.rank, block].map(|len| len as f64);
        1.7 * k + (1.5 + 0.4 * digits) * b + 1.8 * (k * b * digits).sqrt()
    }

    fn lanczos(&self, block: usize, step: f64, tol: f64) -> f64 {
        let vectors = (self.flatness * self.vectors(block, tol)).min(self.order as f64);
        let orthogonalizing = 4.0 * self.order as f64 * vectors * vectors / self.flop_rate;
        vectors / block as f64 * step + orthogonalizing + 3.0 * Cpu.eigh_cost(vectors as usize, self.rank)
    }

    /// The quicker width of Krylov's blocks for passes that cost this, and what the whole run then costs.
    pub fn krylov_block(&self, costs: &Costs) -> (usize, f64) {
        let run =
            |block: usize| (block, self.lanczos(block, costs.read + costs.vector * block as f64, self.tol));
        let (wide, narrow) = (run(costs.block), run(costs.least_block));
        // A narrow pass hides less of its reading.
        if 1.1 * narrow.1 < wide.1 { narrow } else { wide }
    }

    pub fn krylov(&self) -> f64 {
        self.krylov_block(&self.costs).1
    }

    /// Whether a good part of Krylov's time goes to keeping its basis orthogonal.
    pub fn is_bound_by_basis(&self) -> bool {
        self.lanczos(self.costs.block, 0.0, self.tol) > self.krylov() / 3.0 && self.order >= LONG_VECTORS
    }

    /// The cost of the direct eigensolver on the Gram matrix, if Lanczos is expected to beat it.
    pub fn gram_lanczos_budget(&self) -> Option<f64> {
        (self.lanczos(GRAM_BLOCK, self.gram_step(), self.gram_tol) < self.eigh[0]).then_some(self.eigh[0])
    }

    /// The wanted eigenpairs of the Gram matrix.
    pub fn leading_pairs(&self) -> f64 {
        self.lanczos(GRAM_BLOCK, self.gram_step(), self.gram_tol).min(self.eigh[0])
    }

    pub fn exact_covariance(&self) -> f64 {
        self.gram() + self.leading_pairs()
    }

    fn noisy_covariance(&self) -> f64 {
        if self.noise_margin() < 1.0 || (self.corrects_noise && self.corrected_width() >= self.order) {
            return f64::INFINITY;
        }
        let survey = if self.noise_follows_survey { self.survey() } else { 0.0 };
        let correction = if self.corrects_noise { self.correction() } else { 0.0 };
        survey + self.costs.read + self.noisy_gram + self.leading_pairs() + correction
    }

    /// Infinite where the Gram matrix would be out of proportion to the data and the result.
    pub fn covariance(&self) -> f64 {
        if self.order > self.costs.gram_limit.max(4 * self.rank) {
            return f64::INFINITY;
        }
        self.exact_covariance().min(self.noisy_covariance())
    }

    /// The same for a spectrum that is not yet known. Lanczos goes further on the Gram matrix.
    pub fn covariance_budget(&self, promise: f64) -> Budget {
        let solves = if self.prefers_noise() && self.corrects_noise { 2.0 } else { 1.0 };
        let fixed = self.covariance() - solves * self.leading_pairs();
        let per_vector = 1.5 * self.gram_step() / GRAM_BLOCK as f64;
        Budget {
            fixed,
            solves,
            per_vector,
            most: self.eigh[0],
            steep: self.full().min(self.refinement(self.order, false)),
            range: 16.0 * f64::EPSILON / promise,
        }
    }

    /// Whether the Gram pass costs so little beside its eigenproblem that float32 would only risk a second one.
    pub fn affords_double(&self) -> bool {
        2 * self.rank >= self.order && 6.0 * self.gram() <= self.eigh[0]
    }

    pub fn gram(&self) -> f64 {
        self.costs.read + self.costs.gram
    }

    /// The Gram matrix and its pairs again, in float64.
    pub fn repeat(&self) -> f64 {
        self.widening * self.gram() + self.leading_pairs()
    }

    /// Refining this many trailing directions of a Gram matrix, in float64. It needs all its vectors.
    pub fn refinement(&self, directions: usize, has_vectors: bool) -> f64 {
        let share = directions as f64 / self.order as f64;
        let passes = 0.6 * self.pass(directions) + self.pass(directions.min(self.order - directions));
        (f64::from(!has_vectors) + 2.0 * share.powi(3)) * self.eigh[1]
            + self.widening * (passes + share * share * self.costs.gram)
    }

    pub fn full(&self) -> f64 {
        self.widening * (self.costs.read + QR_OVER_GRAM * self.costs.gram) + 3.0 * self.eigh[1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Element;
    use crate::data::Dense;

    #[test]
    fn chooses_by_shape() {
        use {Element::*, Solver::*};
        let table = [
            ([400, 20], F64, 5, Covariance),
            ([10_000_000, 2], F64, 1, Covariance),
            ([4_000_000, 32], F32, 8, Covariance),
            ([70_000, 784], F32, 50, Covariance),
            ([5_000, 1_000], F64, 1_000, Covariance),
            ([100, 200_000], F64, 10, Covariance),
            ([10_000, 5_000], F32, 50, Krylov),
            ([20_000, 2_000], F64, 2, Krylov),
            ([100_000, 50_000], F32, 20_000, Krylov),
        ];
        for (shape, element, k, solver) in table {
            // SAFETY: with zero strides every cell is this one value.
            let x = unsafe { Dense::from_raw(std::ptr::from_ref(&0f64).cast(), shape, [0, 0], element) };
            let reading = Reading::plain(element.precision()).oriented(shape[0] < shape[1]);
            assert_eq!(
                Plan::new(
                    &Context::default(),
                    &x,
                    &reading,
                    Goal { centre: true, standardize: false, want: Want::Count(k) },
                    &Options::default()
                )
                .choose(),
                solver,
                "{shape:?}"
            );
        }
    }
}
