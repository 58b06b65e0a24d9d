//! Block Lanczos on `AᵀA`, with the cheapest products that can keep the promise.

use super::lanczos::{Budget, FLOOR, Lanczos, Outcome, Target};
use super::{Problem, Solution, Solver};
use crate::base::{Precision, Result};
use crate::linalg::Eigen;
use crate::pass::{Operator, Reading};

/// How far from orthonormal the basis of a first, quick run may be.
const SLACK: f64 = 1e-12;

/// How far the mean may exceed a lower bound on the largest singular value before it is not worth trying to
/// subtract it after the products. The bound is usually ten times too low, and float64 has digits to spare.
fn tolerable_mean(precision: Precision) -> f64 {
    match precision {
        Precision::Single => 8.0,
        Precision::Double => 1e4,
    }
}

/// Whether float32 products can bring a value of this share of the largest to the tolerance.
pub fn float32_resolves(share: f64, tol: f64) -> bool {
    FLOOR * Precision::Single.epsilon() <= tol * share
}

/// A way to make the products.
struct Route {
    reading: Reading,
    /// See [`Target::mean_size`].
    mean_size: f64,
    /// See [`Lanczos::slack`].
    slack: f64,
}

/// The routes to try, from the quickest to the most accurate.
fn routes<O: Operator>(problem: &Problem<O>) -> Vec<Route> {
    let (Problem { op, plan, reading: own, .. }, mut routes) = (problem, Vec::new());
    let exact = |reading| Route { reading, mean_size: 0.0, slack: 0.0 };
    if plan.tol >= problem.promise {
        if op.facts().least_precision != op.facts().precision {
            let reading = Reading { precision: op.facts().least_precision, ..own.clone() };
            routes.extend(
                tolerated_mean(problem, &reading).map(|mean_size| Route { mean_size, ..exact(reading) }),
            );
        }
        let slack = if own.precision == Precision::Double && plan.is_bound_by_basis() { SLACK } else { 0.0 };
        match centred_afterwards(problem) {
            Some((reading, mean_size)) => routes.push(Route { reading, mean_size, slack }),
            None if slack > 0.0 => routes.push(Route { slack, ..exact(own.clone()) }),
            None => {}
        }
    }
    routes.push(exact(own.clone()));
    routes.extend((own.precision == Precision::Single).then(|| exact(own.in_double())));
    routes
}

/// If it looks like costing more than `budget`, it gives the precision that it had found to be needed.
pub fn solve<O: Operator>(problem: &Problem<O>, budget: Budget) -> Result<Result<Solution, Precision>> {
    let Problem { cx, op, survey, plan, promise, .. } = *problem;
    let (energy, own) = (survey.energy(), &problem.reading);
    let energy_error = (4.0 * own.precision.epsilon() + f64::EPSILON * op.facts().longest_sum as f64 / 8.0)
        * energy
        + survey.noise.energy_error(op.facts().shape[0], energy);
    let mut routes = routes(problem).into_iter().peekable();
    while let Some(Route { reading, mean_size, slack }) = routes.next() {
        let (costs, precision) = (op.costs(cx, &reading), reading.precision);
        let (block, _) = plan.krylov_block(&costs);
        let step_cost = costs.read + costs.vector * block as f64;
        let apply = |q: &_| op.normal(cx, &reading, q);
        let lanczos =
            Lanczos { cx, backend: op.backend(), apply: &apply, order: plan.order, step_cost, slack, budget };
        let null_level = |largest: f64| survey.null_level(largest.sqrt()).powi(2);
        let (keep, epsilon, can_improve) =
            (problem.keep, precision.epsilon().max(slack), routes.peek().is_some());
        let target = Target {
            keep,
            tol: plan.tol,
            energy,
            energy_error,
            epsilon,
            mean_size,
            can_improve,
            promise: Some((promise, &null_level)),
        };
        match lanczos.solve(target, block, problem.options.seed)? {
            Outcome::Found(Eigen { values, vectors }) => {
                let error = energy_error + 8.0 * epsilon * (energy + mean_size * energy.sqrt());
                let discarded = Solution::rest(energy, &values, error, promise);
                // Only this pass is known to do with less than the operator's own.
                let precision = precision.max(own.precision);
                return Ok(Ok(Solution { values, vectors, discarded, precision, solver: Solver::Krylov }));
            }
            Outcome::TooCoarse => {}
            Outcome::OverBudget => return Ok(Err(precision.max(own.precision))),
        }
    }
    unreachable!("the last route has nothing better to turn to")
}

/// A reading with the whole mean in its offset, which lets a pass multiply the data where it is and correct
/// the product, and the size that the mean adds to the rounding. `None` where that would cost needed digits.
fn centred_afterwards<O: Operator>(problem: &Problem<O>) -> Option<(Reading, f64)> {
    let reading = &problem.reading;
    let centre = reading.centre().filter(|centre| centre.origin.iter().any(|&point| point != 0.0))?;
    let size = tolerated_mean(problem, reading).filter(|_| reading.scale.is_none())?;
    Some((reading.centred(crate::pass::Centring::Implicit(centre.clone())), size))
}

/// The size that the mean adds to the rounding if it is subtracted after the products, unless that is too much.
fn tolerated_mean<O: Operator>(Problem { op, survey, .. }: &Problem<O>, reading: &Reading) -> Option<f64> {
    let [n, p] = op.facts().shape.map(|len| len as f64);
    let squares = reading.centre().map_or(0.0, |_| survey.scaled_mean().pow2().sum());
    let size = (squares * (n / p).max(1.0)).sqrt();
    let widest = survey
        .moments
        .scatter
        .diagonal()
        .fold(survey.energy() / n.min(p), |most, &squares| squares.max(most));
    (size <= tolerable_mean(reading.precision) * widest.sqrt()).then_some(size)
}
