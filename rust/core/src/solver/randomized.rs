//! Randomized subspace iteration, `Q ← orth(AᵀA Q)` (Halko, Martinsson and Tropp, 2011). Its work is fixed, so it
//! is approximate.
//!
//! Unlike the paper's, it ends with the SVD of `A Q`, so that each singular value is the norm of its scores.

use ndarray::Array1;

use super::Solver;
use super::bounds::ritz_sum_error;
use super::problem::{Problem, Solution};
use crate::base::Result;
use crate::linalg::{Backend, Eigen, Keep, Random, orthonormalize};

/// The first number of components tried for a variance fraction. It doubles until it suffices.
const FIRST_GUESS: usize = 16;

pub fn solve<B: Backend>(problem: &Problem<B>) -> Result<Solution> {
    let [n, p] = problem.facts.shape;
    let mut rank = if let Keep::Count(count) = problem.keep { count } else { FIRST_GUESS };
    loop {
        let solution = iterate(problem, rank.min(n).min(p))?;
        match problem.keep.among(&solution.values) {
            Some(count) => return Ok(solution.truncated(count)),
            None if rank >= n.min(p) => return Ok(solution),
            None => rank *= 2,
        }
    }
}

fn iterate<B: Backend>(problem: &Problem<B>, rank: usize) -> Result<Solution> {
    let Problem { cx, backend, ref reading, options, .. } = *problem;
    let [n, p] = problem.facts.shape;
    let random = &mut Random::new(options.seed);
    let width = rank.saturating_add(options.oversamples).clamp(1, n.min(p));
    let power_steps = options.power_steps.unwrap_or(if 10 * rank < n.min(p) { 7 } else { 4 });
    let mut basis = backend.upload(cx, random.gaussian(p, width)?.view())?;
    for _ in 0..=power_steps {
        basis = orthonormalize(cx, backend, &[], problem.pass().normal(cx, reading, &basis)?, p, random)?.0;
    }
    let Eigen { values, vectors } = problem.rayleigh_ritz(reading, basis, false)?;
    let energy = problem.survey.energy();
    let error = ritz_sum_error(reading.precision.epsilon(), energy, 0.0);
    let discarded = Solution::rest(energy, &values, error, problem.plan.promise)
        .or_else(|| (width == n.min(p)).then_some(0.0));
    let errors = Array1::from_elem(width, f64::NAN);
    Ok(Solution {
        coupling: None,
        values,
        vectors,
        errors,
        discarded,
        precision: reading.precision,
        solver: Solver::Randomized,
    }
    .truncated(rank))
}
