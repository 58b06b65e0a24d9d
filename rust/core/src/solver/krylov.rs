//! Block Lanczos on `AᵀA`, with one pass over the data for each block.

use ndarray::{Array1, ArrayView2, Zip};

use super::Solver;
use super::bounds::{self, KRYLOV_SLACK};
use super::lanczos::{Budget, Found, Lanczos, Promise, Target};
use super::problem::{Outcome, Problem, Solution};
use super::route::{Products, Verdict};
use crate::base::{Precision, Result};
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
    let can_improve = plan.products().any(|other| other > products);
    let exceeds_promise = |errors: &Array1<f64>, values: &Array1<f64>| {
        Zip::from(values).and(errors).any(|value, &error| error > plan.promise.max(plan.tol) * value)
    };
    let sum_error = bounds::sum_error(reading.precision, plan.rows, &problem.facts);
    let target = Target {
        keep: problem.keep,
        tol: plan.tol,
        energy,
        energy_error,
        epsilon,
        mean_size,
        can_improve,
        promise: Some(Promise { accuracy: plan.promise, sum_error, null: &survey.null }),
    };
    Ok(lanczos.solve(target, block, problem.options.seed)?.and_then(
        |Found { values, vectors, errors, .. }| {
            let rounding =
                sum_error * summed_sizes(problem, reading.precision, is_implicit, &values, vectors.view());
            if can_improve && exceeds_promise(&rounding, &values) {
                return Err(Verdict::TooCoarse);
            }
            // An error as large as the residual needs a cluster that is not resolved, so the two bounds do not add up.
            let errors =
                Zip::from(&errors).and(&rounding).map_collect(|error, &rounding| error.max(rounding));
            if plan.is_graded && plan.affords_square() && exceeds_promise(&errors, &values) {
                return Err(Verdict::Unresolved);
            }
            let error = energy_error + bounds::ritz_sum_error(epsilon, energy, mean_size) + rounding.sum();
            let discarded = Solution::rest(energy, &values, error, plan.promise);
            // Only this pass is known to do with less than the data's own precision.
            let precision = reading.precision.max(plan.precision);
            Ok(Solution {
                values,
                vectors,
                errors,
                coupling: None,
                discarded,
                precision,
                solver: Solver::Krylov,
            })
        },
    ))
}

/// What the long sums of `Aᵀ (A Q)` err relative to in each Ritz value: `‖v ∘ d‖ ‖A q‖`, for the basis vectors q that
/// v is made of.
fn summed_sizes<B: Backend>(
    Problem { survey, plan, .. }: &Problem<B>,
    precision: Precision,
    is_implicit: bool,
    values: &Array1<f64>,
    vectors: ArrayView2<f64>,
) -> Array1<f64> {
    let singular = values.abs().sqrt();
    let along = match plan.transposed {
        true => singular.clone(),
        false => bounds::weighted_squares(
            vectors,
            // A late mean rounds twice: in the product, and in the term that takes it out.
            &(4.0 * survey.late_squares(is_implicit) + survey.null.column_squares()),
        )
        .sqrt(),
    };
    // The image of a random start vector. Graded columns in float64 start anew, on their own scale.
    let starts_anew = plan.is_graded && precision == Precision::Double;
    let start = if starts_anew { 0.0 } else { (survey.energy() / plan.dimension as f64).sqrt() };
    along * (singular + start)
}
