//! Block Lanczos on `AᵀA`, with one pass over the data for each block.

use ndarray::Zip;

use super::Solver;
use super::bounds::{self, KRYLOV_SLACK};
use super::lanczos::{Budget, Found, Lanczos, Promise, Target};
use super::problem::{Outcome, Problem, Solution};
use super::route::{Products, Verdict};
use crate::base::Result;
use crate::linalg::Backend;
use crate::pass::Centring;

pub fn solve<B: Backend>(problem: &Problem<B>, products: Products, budget: Budget) -> Result<Outcome> {
    let Problem { cx, backend, survey, plan, .. } = *problem;
    let mut reading = problem.reading.clone();
    reading.precision = plan.precision_of(products);
    let is_quick = products == Products::Quick;
    let is_implicit = products == Products::Narrow || (is_quick && plan.centres_implicitly);
    if let Some(centre) = reading.centre().filter(|_| is_implicit) {
        reading.centring = Centring::Implicit(centre.clone());
    }
    let mean_size = survey.mean_size(is_implicit);
    let slack = if is_quick && plan.relaxes_basis() { KRYLOV_SLACK } else { 0.0 };
    let epsilon = reading.precision.epsilon().max(slack);

    let costs = problem.data().costs(cx, &reading);
    let block = plan.krylov_block(&costs);
    let lanczos = Lanczos {
        cx,
        backend,
        apply: &|q| problem.pass().normal(cx, &reading, q),
        dimension: plan.dimension,
        step_cost: costs.read + costs.vector * block as f64,
        slack,
        graded_squares: plan.is_graded.then(|| survey.null.column_squares()),
        budget,
    };
    let energy = survey.energy();
    let energy_error = bounds::energy_error(survey, &problem.facts);
    let target = Target {
        keep: problem.keep,
        tol: plan.tol,
        energy,
        energy_error,
        epsilon,
        mean_size,
        can_improve: plan.products().any(|other| other > products),
        promise: Some(Promise { accuracy: plan.promise, null: &survey.null }),
    };
    Ok(lanczos.solve(target, block, problem.options.seed)?.and_then(|Found { values, vectors, errors }| {
        // The residuals do not show what the long sums of `Aᵀ (A Q)` add to every Ritz value alike.
        let errors = errors + values.abs() * bounds::sum_error(reading.precision.epsilon(), &problem.facts);
        if plan.is_graded
            && plan.affords_square()
            && Zip::from(&values).and(&errors).any(|value, &error| error > plan.promise.max(plan.tol) * value)
        {
            return Err(Verdict::Unresolved);
        }
        let error = energy_error + bounds::ritz_sum_error(epsilon, energy, mean_size);
        let discarded = Solution::rest(energy, &values, error, plan.promise);
        // Only this pass is known to do with less than the data's own precision.
        let precision = reading.precision.max(plan.precision);
        Ok(Solution { values, vectors, errors, discarded, precision, solver: Solver::Krylov })
    }))
}
