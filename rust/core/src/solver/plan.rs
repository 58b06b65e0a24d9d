//! What each step would cost, in nominal seconds on one fixed reference machine, and which steps the data allows.
//! Nothing here depends on the threads of a call, so neither does the route.

use ndarray::Array1;

use super::bounds::{entry_rounding, gram_range};
use super::lanczos::Budget;
use super::problem::Data;
use super::route::{Arithmetic, Measurable, Products};
use super::{Goal, Options, Solver, Survey, Want};
use crate::base::{Context, Precision, Result, ensure_room};
use crate::linalg::{Backend, Cpu};
use crate::pass::{Costs, Reading};

/// The number of components assumed for a variance fraction, until the spectrum shows.
const GUESSED_RANK: usize = 64;
/// How many times slower a blocked QR runs than the Gram pass, which does half its arithmetic.
const QR_OVER_GRAM: f64 = 5.0;
/// A spectrum that falls as 1 / i passes the check of an int16 Gram matrix from this many rows, for each time
/// that the mean eigenvalue exceeds the last kept one.
const INT16_ROWS: f64 = 1000.0;
/// A correction needs this many for each eigenvalue that can cluster there.
const CORRECTED_ROWS: f64 = 10.0;
/// The fewest vectors that a correction follows beyond those wanted, to see a gap below them.
const GUARD_VECTORS: usize = 2;
/// Krylov must win by this much, because many spectra are flatter than the one that its cost assumes.
const KRYLOV_MARGIN: f64 = 1.3;
/// A basis of shorter vectors stays in cache.
const LONG_VECTORS: usize = 4096;
/// A square matrix up to this dimension is small, whatever the data.
const SMALL_DIMENSION: usize = 2048;
/// The block width of Lanczos on a Gram matrix: one cache line.
pub const GRAM_BLOCK: usize = 8;

/// The ways to k components of A.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The solver that was asked for, or Krylov if that one cannot be right.
    pub solver: Solver,
    /// Whether A is the transpose of the centred data.
    pub transposed: bool,
    /// The shape of A.
    pub rows: usize,
    pub dimension: usize,
    /// k, or a guess at it.
    pub rank: usize,
    /// The precision of the first passes.
    pub precision: Precision,
    /// The relative accuracy that each eigenvalue needs.
    pub promise: f64,
    /// Krylov's tolerance.
    pub tol: f64,
    /// The tolerance of Lanczos on a Gram matrix, whose steps are cheap enough to go to rounding level.
    pub gram_tol: f64,
    /// Whether an int16 Gram matrix would need a correction: it is only good enough for float32.
    pub corrects_int16: bool,
    /// Whether an int16 or float32 Gram matrix may be judged and measured vector by vector, where its bound fails.
    pub measures: bool,
    /// Whether the int16 pass cannot double as the survey: its means are float32, and it must know the scale.
    pub int16_follows_survey: bool,
    /// Whether some columns are so much larger than others that only errors relative to each column will do.
    pub is_graded: bool,
    /// Whether a few columns dwarf the others, yet leave them enough of the variance to be measured.
    has_loud_columns: bool,
    /// Whether Krylov may try to subtract the mean after its products.
    pub centres_implicitly: bool,
    /// Whether it may try float32 products, though the other passes are float64.
    narrows_products: bool,
    /// The Gram matrix that the survey has made.
    surveyed: Option<Arithmetic>,
    costs: Costs,
    /// The rank that a spectrum that falls as 1 / i would need. For a fraction that is more than most do.
    slow_rank: f64,
    /// How many times more vectors Lanczos is expected to need than on such a spectrum.
    flatness: f64,
    flop_rate: f64,
    /// The backend's direct eigensolver, for `rank` vectors and for all.
    eigh_leading: f64,
    eigh_all: f64,
}

impl Plan {
    pub fn new<B: Backend>(
        cx: &Context,
        op: Data<B>,
        reading: &Reading,
        goal: Goal,
        options: &Options,
    ) -> Self {
        let [rows, dimension] = reading.shape(op.facts().shape);
        let model = op.facts().element.precision();
        let (rank, slow_rank) = match goal.want {
            Want::Count(count) => (count, count as f64),
            Want::Fraction(share) => (GUESSED_RANK.min(dimension), (dimension as f64).powf(share)),
        };
        let tol = options.tol.unwrap_or(model.promise());
        let corrects_int16 = model == Precision::Double;
        // A correction stops at the promise, and needs to know how many vectors to follow.
        let follows_vectors = tol >= model.promise() && matches!(goal.want, Want::Count(1..));
        // Only the Gram matrix of tall data can be scaled after its pass.
        let is_scaled = reading.transposed && goal.standardize;
        let scaled = is_scaled.then(|| Reading { scale: Some(Array1::ones(rows)), ..reading.clone() });
        let plan = Self {
            solver: options.solver,
            transposed: reading.transposed,
            rows,
            dimension,
            rank,
            precision: reading.precision,
            promise: model.promise(),
            tol,
            gram_tol: 10.0 * model.epsilon().max(1e-13),
            corrects_int16,
            // Truncated sums err to one side, which the bound for each vector does not allow for.
            measures: reading.precision == Precision::Single
                && tol >= model.promise()
                && op.facts().truncation == 0.0,
            int16_follows_survey: !reading.transposed && (corrects_int16 || goal.standardize),
            is_graded: false,
            has_loud_columns: false,
            centres_implicitly: false,
            narrows_products: false,
            surveyed: None,
            costs: op.costs(cx, scaled.as_ref().unwrap_or(reading)),
            slow_rank,
            flatness: 1.0,
            flop_rate: op.backend().flop_rate(),
            eigh_leading: op.backend().eigh_cost(dimension, rank),
            eigh_all: op.backend().eigh_cost(dimension, dimension),
        };
        let correctable = options.solver == Solver::Auto && follows_vectors;
        if !(plan.measures || (corrects_int16 && correctable)) { plan.without_int16() } else { plan }
    }

    /// The plan for this many components, with what the survey has shown of the columns.
    pub fn after_survey<B: Backend>(
        self,
        cx: &Context,
        op: Data<B>,
        survey: &Survey,
        want: Want,
        options: &Options,
    ) -> Self {
        let is_graded = survey.null.is_graded(self.rank);
        // The Gram matrix of the short side adds up all columns, and so loses the small ones.
        let reading = Reading::plain(survey.reading.precision).oriented(self.transposed && !is_graded);
        let is_same = (reading.transposed, reading.precision) == (self.transposed, self.precision)
            && !matches!(want, Want::Count(count) if count != self.rank);
        let mut plan = if is_same {
            self
        } else {
            Self::new(cx, op, &reading, Goal { want, ..survey.goal }, options).without_int16()
        };
        plan.surveyed = survey.arithmetic.filter(|_| !plan.transposed);
        let has_float_gram = matches!(plan.surveyed, Some(Arithmetic::Float(_)));
        plan.has_loud_columns = plan.measures && !plan.transposed && !has_float_gram && are_loud(survey);
        if !plan.has_loud_columns && plan.prefers_int16() && !plan.int16_suits(survey) {
            plan = plan.without_int16();
        }
        if plan.tol >= plan.promise && matches!(plan.solver, Solver::Auto | Solver::Krylov) {
            let least = op.facts().least_precision;
            let mean = plan.relative_mean(survey);
            plan.narrows_products = least != op.facts().precision && mean <= tolerable_mean(least);
            plan.centres_implicitly = survey.goal.centre
                && survey.reading.has_moderate_scale()
                && mean <= tolerable_mean(plan.precision);
        }
        if is_graded { plan.with_graded_columns() } else { plan }
    }

    pub fn with_graded_columns(self) -> Self {
        let solver = match self.solver {
            // Its products mix all directions, so the largest swamp the others.
            Solver::Randomized => Solver::Krylov,
            Solver::Covariance | Solver::Full if !self.affords_square() => Solver::Krylov,
            other => other,
        };
        Self { is_graded: true, solver, ..self }
    }

    /// Whether a dense square matrix is small, or in proportion to the data.
    pub fn affords_square(&self) -> bool {
        self.dimension <= SMALL_DIMENSION.max(self.rows.min(self.costs.gram_limit))
    }

    pub fn without_int16(self) -> Self {
        Self { costs: Costs { quantized_gram: None, ..self.costs }, ..self }
    }

    /// The plan for a spectrum on which Krylov has given up.
    pub fn for_flat_spectrum(self) -> Self {
        Self { flatness: 3.0, ..self }
    }

    /// Refuses, before the passes, what cannot fit in memory. The solvers' smaller temporaries are allocated
    /// unchecked: vectors over the features, and copies of the result.
    pub fn admit(&self, features: usize) -> Result<()> {
        let width = match self.first_solver() {
            Solver::Covariance | Solver::Full => self.dimension,
            _ => self.rank,
        };
        ensure_room(features.saturating_mul(16).saturating_add(self.dimension.saturating_mul(3 * width)))
    }

    /// The solver that was asked for, or the cheaper of covariance and Krylov.
    pub fn first_solver(&self) -> Solver {
        if self.solver != Solver::Auto {
            return self.solver;
        }
        let is_cheaper = || self.covariance() <= KRYLOV_MARGIN * self.krylov() + self.survey();
        if self.affords_gram() && (self.fills_space() || is_cheaper()) {
            Solver::Covariance
        } else {
            Solver::Krylov
        }
    }

    /// The quickest Gram matrix that is likely to do, for data that needs products of this precision.
    pub fn first_gram(&self, needed: Precision) -> Arithmetic {
        match self.surveyed {
            _ if needed > self.precision => Arithmetic::Float(needed),
            Some(surveyed) => surveyed,
            None if self.prefers_int16() => Arithmetic::Int16,
            None => Arithmetic::Float(self.precision),
        }
    }

    /// The ways in which Krylov may multiply, quickest first.
    pub fn products(&self) -> impl Iterator<Item = Products> {
        let table = [
            (Products::Narrow, self.narrows_products),
            (Products::Quick, self.centres_implicitly || self.relaxes_basis()),
            (Products::Exact, true),
            (Products::Widened, self.precision == Precision::Single),
        ];
        table.into_iter().filter_map(|(products, is_allowed)| is_allowed.then_some(products))
    }

    pub fn precision_of(&self, products: Products) -> Precision {
        match products {
            Products::Narrow => Precision::Single,
            Products::Quick | Products::Exact => self.precision,
            Products::Widened => Precision::Double,
        }
    }

    /// Whether so much of Krylov's time goes to keeping its basis orthogonal that it may try with some slack.
    pub fn relaxes_basis(&self) -> bool {
        self.precision == Precision::Double
            && self.tol >= self.promise
            && self.dimension >= LONG_VECTORS
            && self.lanczos(self.costs.block, 0.0, self.tol) > self.krylov() / 3.0
    }

    /// [`Survey::mean_size`] over a lower bound on the largest singular value.
    fn relative_mean(&self, survey: &Survey) -> f64 {
        let mean_value = survey.energy() / self.rows.min(self.dimension) as f64;
        survey.mean_size(true)
            / survey.null.column_squares().fold(mean_value, |most, &square| square.max(most)).sqrt()
    }

    /// A pass for the means and spreads alone. The exact Gram pass over tall data gives them too.
    fn survey(&self) -> f64 {
        2.0 * self.costs.read
    }

    /// How many times more rows there are than an int16 Gram matrix is likely to need. Its noise averages out over
    /// the rows, and hurts the smallest eigenvalues most.
    fn noise_margin(&self) -> f64 {
        let m = self.dimension as f64;
        let k = self.slow_rank.max(1.0);
        let cluster = k * (1.0 + (m / k).ln());
        let mean_over_last = k * m.ln() / m;
        let rows_each = match self.corrects_int16 {
            true => CORRECTED_ROWS * cluster,
            false => INT16_ROWS,
        };
        // Steeper spectra are common, so a margin is kept where the formula asks for few rows.
        self.rows as f64 / (rows_each * mean_over_last.max(1.0))
    }

    /// Whether an int16 Gram matrix is the quicker one, and likely to pass its check.
    fn prefers_int16(&self) -> bool {
        self.costs.quantized_gram.is_some() && self.int16_covariance() < self.float_covariance()
    }

    /// Whether that is still likely for columns of these sizes. The widest sets the noise of all.
    fn int16_suits(&self, survey: &Survey) -> bool {
        /// Ordinary columns differ by this much in their squares, which the margin allows for.
        const ORDINARY: f64 = 4.0;
        let squares = survey.null.column_squares();
        let widest = squares.fold(0.0, |widest, &square| square.max(widest));
        let least = widest / (ORDINARY * self.noise_margin());
        Precision::Single.holds_square(widest / survey.moments.weight())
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

    /// One float64 product, which costs as much as two in float32, and its SVD. Lost vectors need the means and a pass more.
    pub fn measurement(&self, Measurable { vectors: width, lost }: Measurable) -> f64 {
        let decoupling = if lost > 0 { self.survey() + self.widening() * self.pass(lost) } else { 0.0 };
        let share = width as f64 / self.dimension as f64;
        decoupling
            + self.costs.read
            + (1.0 + share / 2.0) * self.pass(width)
            + 3.0 * Cpu.eigh_cost(width, width)
    }

    /// How many times its eigenvalue a vector's `‖v ∘ d‖²` may be, for its own bound to keep the promise of float32.
    pub fn tolerable_cancellation(&self) -> f64 {
        let is_integer = self.costs.is_on_grid || self.prefers_int16();
        self.promise / entry_rounding(self.rows, is_integer, Precision::Single)
    }

    /// Whether a measured Gram matrix is likely to do, and to beat Krylov in float64.
    pub fn prefers_measurement(&self) -> bool {
        self.solver == Solver::Auto
            && self.has_loud_columns
            && self.covariance() < self.widening() * self.krylov()
    }

    /// Whether Krylov would need the whole space, and so be a slow way to the Gram matrix.
    pub fn fills_space(&self) -> bool {
        self.krylov_vectors(self.costs.block, self.tol) >= self.dimension as f64
    }

    /// One pass with this many vectors.
    fn pass(&self, vectors: usize) -> f64 {
        self.costs.read + self.costs.vector * vectors.next_multiple_of(self.costs.least_block.min(16)) as f64
    }

    /// One product of the Gram matrix with a block.
    pub fn gram_step(&self) -> f64 {
        2.0 * (self.dimension as f64).powi(2) * GRAM_BLOCK as f64 / self.flop_rate
    }

    /// The vectors that block Lanczos needs on a spectrum that falls as 1 / i: a fit, within 15%, to runs with
    /// k from 1 to 80, blocks of 8 to 32 and 4 to 12 digits.
    pub fn krylov_vectors(&self, block: usize, tol: f64) -> f64 {
        let digits = -tol.max(1e-14).log10();
        let [k, b] = [self.rank, block].map(|len| len as f64);
        1.7 * k + (1.5 + 0.4 * digits) * b + 1.8 * (k * b * digits).sqrt()
    }

    /// A run of block Lanczos whose products cost `step`.
    fn lanczos(&self, block: usize, step: f64, tol: f64) -> f64 {
        let vectors = (self.flatness * self.krylov_vectors(block, tol)).min(self.dimension as f64);
        let orthogonalizing = 4.0 * self.dimension as f64 * vectors * vectors / self.flop_rate;
        vectors / block as f64 * step + orthogonalizing + 3.0 * Cpu.eigh_cost(vectors as usize, self.rank)
    }

    fn krylov_run(&self, costs: &Costs, block: usize) -> f64 {
        self.lanczos(block, costs.read + costs.vector * block as f64, self.tol)
    }

    /// The quicker width of Krylov's blocks for passes that cost this. A narrow pass hides less of its reading.
    pub fn krylov_block(&self, costs: &Costs) -> usize {
        let is_narrow = 1.1 * self.krylov_run(costs, costs.least_block) < self.krylov_run(costs, costs.block);
        if is_narrow { costs.least_block } else { costs.block }
    }

    pub fn krylov(&self) -> f64 {
        self.krylov_run(&self.costs, self.krylov_block(&self.costs))
    }

    /// The cost of the direct eigensolver on the Gram matrix, if Lanczos is expected to beat it.
    pub fn gram_lanczos_budget(&self) -> Option<f64> {
        (self.leading_pairs() < self.eigh_leading).then_some(self.eigh_leading)
    }

    /// The wanted eigenpairs of the Gram matrix.
    pub fn leading_pairs(&self) -> f64 {
        self.lanczos(GRAM_BLOCK, self.gram_step(), self.gram_tol).min(self.eigh_leading)
    }

    pub fn gram(&self) -> f64 {
        self.costs.read + self.costs.gram
    }

    /// The Gram matrix in the plan's precision, and its eigenpairs.
    pub fn float_covariance(&self) -> f64 {
        self.gram() + self.leading_pairs()
    }

    /// How many times longer the passes take in float64.
    fn widening(&self) -> f64 {
        (Precision::Double.size() / self.precision.size()) as f64
    }

    pub fn float64_covariance(&self) -> f64 {
        self.widening() * self.gram() + self.leading_pairs()
    }

    fn int16_covariance(&self) -> f64 {
        let is_likely = || {
            self.noise_margin() >= 1.0 && !(self.corrects_int16 && self.corrected_width() >= self.dimension)
        };
        let Some(gram) = self.costs.quantized_gram.filter(|_| is_likely()) else { return f64::INFINITY };
        let survey = if self.int16_follows_survey { self.survey() } else { 0.0 };
        let correction = if self.corrects_int16 { self.correction() } else { 0.0 };
        survey + self.costs.read + gram + self.leading_pairs() + correction
    }

    /// Whether the Gram matrix is in proportion to the data or the result.
    fn affords_gram(&self) -> bool {
        self.dimension <= self.costs.gram_limit.max(4 * self.rank)
    }

    /// Infinite where it is not.
    fn covariance(&self) -> f64 {
        if !self.affords_gram() {
            return f64::INFINITY;
        }
        self.float_covariance().min(self.int16_covariance())
    }

    /// The same for a spectrum that is not yet known. Lanczos goes further on the Gram matrix.
    pub fn covariance_budget(&self) -> Budget {
        let solves = if self.prefers_int16() && self.corrects_int16 { 2.0 } else { 1.0 };
        Budget {
            fixed: self.covariance() - solves * self.leading_pairs(),
            solves,
            per_vector: 1.5 * self.gram_step() / GRAM_BLOCK as f64,
            most: self.eigh_leading,
            steep: self.qr().min(self.refinement(self.dimension, false)),
            range: gram_range(self.promise),
        }
    }

    /// Whether the Gram pass costs so little beside its eigenproblem that float32 would only risk a second one. Most
    /// axes of wide data cost more to make orthonormal than float32 saves.
    pub fn affords_float64(&self) -> bool {
        2 * self.rank >= self.dimension && (self.transposed || 6.0 * self.gram() <= self.eigh_leading)
    }

    /// All vectors of a Gram matrix, if they are not known, and then two solves of this many trailing directions.
    pub fn graded(&self, directions: usize, has_vectors: bool) -> f64 {
        let share = directions as f64 / self.dimension as f64;
        (f64::from(!has_vectors) + 2.0 * share.powi(3)) * self.eigh_all
    }

    /// Refining those directions from the data, in float64.
    pub fn refinement(&self, directions: usize, has_vectors: bool) -> f64 {
        let share = directions as f64 / self.dimension as f64;
        let passes = 0.6 * self.pass(directions) + self.pass(directions.min(self.dimension - directions));
        self.graded(directions, has_vectors) + self.widening() * (passes + share * share * self.costs.gram)
    }

    /// What refinement adds if the images of those directions are too far from orthogonal for Cholesky QR.
    pub fn qr_of_images(&self, directions: usize) -> f64 {
        let share = directions as f64 / self.dimension as f64;
        self.widening() * (0.5 * self.pass(directions) + QR_OVER_GRAM * share * share * self.costs.gram)
    }

    pub fn qr(&self) -> f64 {
        self.widening() * (self.costs.read + QR_OVER_GRAM * self.costs.gram) + 3.0 * self.eigh_all
    }
}

/// Whether the widest column holds over a hundred times the squares of the median one, and under a hundred times
/// what all would hold at the median.
fn are_loud(survey: &Survey) -> bool {
    const TIMES: f64 = 100.0;
    let mut squares = survey.null.column_squares().to_vec();
    let count = squares.len();
    let (_, &mut median, wider) = squares.select_nth_unstable_by(count / 2, f64::total_cmp);
    let widest = wider.iter().copied().fold(median, f64::max);
    (TIMES * median..TIMES * median * count as f64).contains(&widest)
}

/// How far the mean may exceed a lower bound on the largest singular value before it is not worth trying to
/// subtract it after the products. The bound is usually ten times too low, and float64 has digits to spare.
fn tolerable_mean(precision: Precision) -> f64 {
    match precision {
        Precision::Single => 8.0,
        Precision::Double => 1e4,
    }
}
