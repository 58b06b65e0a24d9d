//! Randomized subspace iteration (Halko, Martinsson and Tropp, 2011). Its work is fixed, so it is approximate.
//!
//! Unlike the paper's, it ends with the SVD of `A V`, so that each singular value is the norm of its scores.

use super::{Problem, Solution, Solver};
use crate::base::Result;
use crate::linalg::{Backend, Eigen, Keep, Random, orthonormalize};
use crate::pass::Operator;

/// The first number of components tried for a variance fraction. It doubles until it suffices.
const FIRST_GUESS: usize = 16;

pub fn solve<O: Operator>(problem: &Problem<O>) -> Result<Solution> {
    let [n, p] = problem.op.facts().shape;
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

fn iterate<O: Operator>(problem: &Problem<O>, rank: usize) -> Result<Solution> {
    let Problem { cx, op, reading, options, .. } = problem;
    let ([n, p], backend, random) = (op.facts().shape, op.backend(), &mut Random::new(options.seed));
    let width = rank.saturating_add(options.oversamples).clamp(1, n.min(p));
    let power_steps = options.power_steps.unwrap_or(if 10 * rank < n.min(p) { 7 } else { 4 });
    let mut basis = backend.upload(cx, random.gaussian(p, width)?.view())?;
    for _ in 0..=power_steps {
        basis = orthonormalize(cx, backend, &[], op.normal(cx, reading, &basis)?, p, random)?.0;
    }
    let Eigen { values, vectors } = problem.within(backend.download(basis)?)?;
    let energy = problem.survey.energy();
    let discarded =
        Solution::rest(energy, &values, 8.0 * reading.precision.epsilon() * energy, problem.promise);
    let discarded = discarded.or_else(|| (width == n.min(p)).then_some(0.0));
    Ok(Solution { values, vectors, discarded, precision: reading.precision, solver: Solver::Randomized }
        .truncated(rank))
}
