//! All eigenpairs of a Gram matrix whose columns are in very different units.
//!
//! Such a matrix determines its small eigenvalues to high relative accuracy (Demmel and Veselić, 1992), but an
//! eigensolver errs by `eps λ₁`. So it is solved in layers. The eigenpairs near the top are accepted, the other
//! vectors W are decoupled from them, and `Wᵀ G W` is solved on its own scale. Each product rounds relative to
//! `‖w ∘ d‖`, which is small once w is clear of the large columns. No pass over the data is needed. A large mean
//! that stays in the data is solved for in the same way: see [`Uncentred`](super::Uncentred).

use ndarray::{Array1, Array2, Zip, s};

use super::{Covariance, leak, newton_step};
use crate::base::Result;
use crate::linalg::{Backend, Cpu, Eigen, Keep, copy, cross_product, matmul, project_out};
use crate::solver::Solver;
use crate::solver::bounds::{eigensolver_error, projection_rounding, weighted_squares};
use crate::solver::problem::{Outcome, Problem, Solution};
use crate::solver::route::{Doubt, Verdict};

/// A layer ends where the errors of its own eigenproblem reach this share of the promise.
const LAYER_SHARE: f64 = 0.1;
/// Each Newton step gains ten digits or more, so this many span any two columns that float64 can square.
const NEWTON_STEPS: usize = 8;

impl Covariance<'_> {
    pub fn solve_graded<B: Backend>(&mut self, problem: &Problem<B>) -> Result<Outcome> {
        let (mut pairs, doubt) = self.take_all_pairs(problem)?;
        let promise = problem.plan.promise;
        let rank = problem.survey.most_rank().min(pairs.values.len());
        let mut errors = Array1::zeros(pairs.values.len());
        let mut sound = 0;
        let mut projection_error = 0.0;
        loop {
            let layer_error = eigensolver_error(pairs.values[sound]) + projection_error;
            let weighted = weighted_squares(pairs.vectors.slice(s![.., sound..]), &self.error.squares);
            errors
                .slice_mut(s![sound..])
                .assign(&weighted.mapv(|square| self.error.rounding_along(square) + layer_error));
            let layer_end = (sound..rank)
                .find(|&i| LAYER_SHARE * promise * pairs.values[i] < layer_error)
                .unwrap_or(rank);
            let start = sound;
            sound = (start..layer_end).find(|&i| errors[i] > promise * pairs.values[i]).unwrap_or(layer_end);
            if sound == start || sound < layer_end || sound == rank {
                break;
            }
            projection_error = self.solve_rest(problem, &mut pairs, sound)?;
        }
        pairs.values.slice_mut(s![rank..]).fill(0.0);

        let wanted = problem.keep.among(&pairs.values).unwrap_or(rank).min(rank);
        // An eigenvalue in doubt must be certain to lie below the last wanted one.
        let is_below = |i: usize| pairs.values[i] + 2.0 * errors[i] <= pairs.values[wanted - 1];
        if sound < wanted || !(sound..rank).all(is_below) {
            let doubt = Doubt { sound: sound.min(wanted - 1), ..doubt };
            self.doubtful = Some((pairs, doubt));
            return Ok(Err(Verdict::InDoubt(doubt)));
        }
        let rest_error = errors.slice(s![wanted..rank]).sum();
        let mut solution = Solution::leading(pairs, errors, problem.keep, Solver::Covariance);
        solution.coupling = solution.values.first().map(|&largest| self.error.decoupled(largest));
        solution.discarded.take_if(|rest| rest_error > promise * *rest);
        Ok(Ok(solution))
    }

    /// Decouples the vectors from `first` on from those before, and solves the Gram matrix within their span.
    /// Returns the rounding of `Wᵀ G W`, which is relative to the vectors as they were mixed before.
    fn solve_rest<B: Backend>(&self, problem: &Problem<B>, pairs: &mut Eigen, first: usize) -> Result<f64> {
        let cx = problem.cx;
        let mut done = copy(pairs.vectors.slice(s![.., ..first]))?;
        let mut rest = copy(pairs.vectors.slice(s![.., first..]))?;
        let times = |vectors: &Array2<f64>| match &self.terms {
            Some(terms) => terms.times(cx, vectors.view()),
            None => matmul(cx, self.matrix.view(), vectors.view()),
        };
        let mut image = times(&rest)?;
        for _ in 0..NEWTON_STEPS {
            let shares = leak(cross_product(cx, done.view(), image.view())?, &pairs.values);
            let leaked = weighted_squares(shares.view(), &pairs.values).sum();
            [done, rest] = newton_step(cx, [done, rest], &shares)?;
            image = times(&rest)?;
            // A step leaves a tiny share of what it takes out, so it suffices once that is less than what stays.
            if leaked <= Zip::from(&rest).and(&image).fold(0.0, |trace, w, y| trace + w * y).abs() {
                break;
            }
        }
        // The step keeps the eigensolver's own loss of orthogonality, which is all that is left in tiny entries of V.
        let rest = [rest];
        let done = project_out(cx, &Cpu, &rest, done)?.0;
        let [rest] = rest;
        let projected = cross_product(cx, rest.view(), image.view())?;
        let inner = problem.backend.eigh(cx, projected.view(), Keep::Count(projected.nrows()))?;
        pairs.values.slice_mut(s![first..]).assign(&inner.values);
        pairs.vectors.slice_mut(s![.., ..first]).assign(&done);
        pairs.vectors.slice_mut(s![.., first..]).assign(&matmul(cx, rest.view(), inner.vectors.view())?);
        let widest = weighted_squares(rest.view(), &self.error.squares)
            .fold(0.0, |widest, &square| square.max(widest));
        let of_mean = self.terms.as_ref().map_or(0.0, |terms| terms.mean_rounding(rest.view()));
        Ok(projection_rounding(widest, rest.ncols()) + of_mean)
    }
}
