//! What a stream refuses: values out of its range, parameters that differ between batches, and a damaged state.

use ndarray::{Array1, Array2};

use super::weights::{check_halflife, check_row_weights};
use super::{Accumulator, CheckedGram, Marginals, Summary};
use crate::base::{Context, Error, Result, require};
use crate::model::Rank;
use crate::pass::{Moments, Operator, Reading, Scatter};
use crate::solver::{Divisors, Solver, Weighting};

/// Rows seen once cannot be rescaled, so their squares, and sums of those, must be normal numbers.
pub const LARGEST_VALUE: f64 = 1e120;
pub const LEAST_SPREAD: f64 = 1e-120;
/// Nor can their weights: the limits of each one, and of their sum.
pub const LARGEST_WEIGHT: f64 = 1e30;
pub const LEAST_WEIGHT: f64 = 1e-30;

pub fn check_values(cx: &Context, op: &impl Operator, reading: &Reading) -> Result<()> {
    for (column, value) in op.extent_under(cx, reading)?.iter().flat_map(|bounds| bounds.iter().enumerate()) {
        require!(
            value.abs() <= LARGEST_VALUE,
            "X holds {value:e} in column {column}, and IncrementalPCA's limit is {LARGEST_VALUE:e}; rescale X"
        );
    }
    Ok(())
}

impl Accumulator {
    /// Refuses a rank that no number of further rows would allow.
    pub fn admit_rank(&self, rank: Rank) -> Result<()> {
        let [_, p] = self.weighting().counted_shape(self.shape())?;
        if let Rank::Count(k) = rank {
            require!(k <= p || p == 0, "n_components={k} must be between 0 and n_features={p}");
        }
        rank.check([p.max(1), p], true)
    }

    /// Refuses rows that are meant for another solver.
    pub fn admit_solver(&self, solver: Solver) -> Result<()> {
        let [ours, theirs] = [self.solver, solver].map(Solver::name);
        require!(
            ours == theirs,
            "rows seen with svd_solver='{ours}' cannot be joined by rows for '{theirs}'"
        );
        Ok(())
    }

    /// Refuses rows that are meant for another half-life, or that come with other weights for their columns.
    pub fn admit_weights(&self, feature_weights: Option<&Array1<f64>>, halflife: Option<f64>) -> Result<()> {
        require!(
            halflife == self.halflife,
            "halflife has changed since the first batch; call 'fit' to start again"
        );
        require!(
            feature_weights.is_none_or(|theirs| Some(theirs) == self.feature_weights.as_ref()),
            "feature_weight differs from that of the first batch; later batches repeat it or leave it out"
        );
        Ok(())
    }

    /// Refuses divisors that do not fit the columns, or that need the rows themselves.
    pub fn admit_divisors(&self, divisors: Option<Divisors>) -> Result<()> {
        let weighting = Weighting { divisors, ..self.weighting() };
        require!(
            !weighting.is_patterson(),
            "scale='patterson' is for PCA; IncrementalPCA takes True, False or a vector"
        );
        weighting.counted_shape(self.shape()).map(drop)
    }

    pub(super) fn admit_batch(&self, shape: [usize; 2]) -> Result<()> {
        let [ours, theirs] = [self.waiting.ncols(), shape[1]];
        require!(
            ours == theirs,
            "X has {theirs} features, but IncrementalPCA is expecting {ours} features as input."
        );
        Rank::All.check(shape, true)
    }

    pub(super) fn check_weights(&self) -> Result<()> {
        check_halflife(self.halflife)?;
        self.weighting().counted_shape(self.shape()).map(drop)
    }

    /// The error for a solver that needs to read the rows again.
    pub fn unsuited(solver: &str) -> Error {
        Error::Invalid(format!(
            "svd_solver must be 'auto', 'covariance' or 'full' for rows that are seen once, not '{solver}'"
        ))
    }

    /// Refuses a state, such as one that was read from a damaged file, whose parts do not fit each other.
    pub fn validate(&self) -> Result<()> {
        let p = self.waiting.ncols();
        Self::new(p, self.solver)?;
        let flaw = match &self.summary {
            _ if p == 0 => Some("number of features"),
            _ if !self.waiting.iter().all(|value| value.abs() <= LARGEST_VALUE) => Some("waiting rows"),
            _ if self.check_weights().is_err()
                || check_row_weights(Some(&self.waiting_weights), self.waiting.nrows()).is_err()
                || self.waiting_weights.contains(&0.0) =>
            {
                Some("weights")
            }
            Some(summary) if summary.recent.is_some() != self.halflife.is_some() => Some("half-life"),
            Some(summary) => summary.flaw(p, self.solver),
            None => None,
        };
        let is_sum = |squares: &f64| (0.0..=self.shape()[0] as f64).contains(squares);
        let has_types = is_sum(&self.epsilon_squares)
            && self.column_epsilon_squares.iter().all(|all| all.len() == p && all.iter().all(is_sum));
        match flaw.or((!has_types).then_some("record of types")) {
            Some(part) => Err(Error::Invalid(format!(
                "the stored state of this IncrementalPCA is damaged, in its {part}"
            ))),
            None => Ok(()),
        }
    }
}

impl Summary {
    /// The first part that does not fit p features and this solver.
    fn flaw(&self, p: usize, solver: Solver) -> Option<&'static str> {
        let is_square =
            |matrix: &Array2<f64>| matrix.dim() == (p, p) && matrix.iter().all(|value| value.is_finite());
        let has_its_parts = match solver {
            Solver::Covariance => self.gram.is_some() && self.factor.is_none(),
            Solver::Full => self.gram.is_none() && self.factor.is_some(),
            _ => self.gram.is_some() || self.factor.is_some(),
        };
        let is_gram = |gram: &CheckedGram| {
            is_square(&gram.matrix)
                && is_size(&gram.exposure, p)
                && is_size(&gram.allowance, p)
                && gram.substitution.is_valid(p)
        };
        let of_matrices = [
            ("solver", has_its_parts),
            ("Gram matrix", self.gram.as_ref().is_none_or(is_gram)),
            ("factor", self.factor.as_ref().is_none_or(is_square)),
        ];
        let of_marginals =
            self.recent.iter().chain([&self.marginals]).flat_map(|marginals| marginals.checks(p));
        of_marginals.chain(of_matrices).find(|(_, holds)| !holds).map(|(part, _)| part)
    }
}

impl Marginals {
    /// The name of each part, and whether it fits p features.
    fn checks(&self, p: usize) -> [(&'static str, bool); 4] {
        let Moments { rows, weight, centre, scatter, .. } = &self.moments;
        [
            ("number of rows", (1..1 << 53).contains(&(*rows as u64))),
            (
                "weights",
                weight.total > 0.0
                    && weight.total.is_finite()
                    && (0.0..f64::INFINITY).contains(&weight.pairs),
            ),
            ("mean", is_vector(&centre.origin, p) && is_vector(&centre.offset, p)),
            (
                "sums of squares",
                matches!(scatter, Scatter::Diagonal(squares) if is_vector(squares, p))
                    && is_size(&self.spread, p)
                    && self.longest_sum >= 0.0,
            ),
        ]
    }
}

fn is_vector(vector: &Array1<f64>, p: usize) -> bool {
    vector.len() == p && vector.iter().all(|value| value.is_finite())
}

fn is_size(vector: &Array1<f64>, p: usize) -> bool {
    is_vector(vector, p) && vector.iter().all(|&value| value >= 0.0)
}
