//! The solvers, each written once over [`Operator`]. A is the centred, scaled data, transposed if it is wide;
//! its *order* is its number of columns, and its *values* are the eigenvalues of `AᵀA`.

mod covariance;
mod full;
mod krylov;
mod lanczos;
mod options;
mod pilot;
mod plan;
mod problem;
mod randomized;
mod spectrum;
mod survey;

pub(crate) use covariance::solve_settled;
pub(crate) use full::solve_factor;
pub use options::{Options, Solver};
pub use spectrum::flip_signs;
pub(crate) use spectrum::{Spectrum, other_side};
pub(crate) use survey::{Goal, Survey, Want};

use self::plan::Plan;
use self::problem::{Problem, Solution};
use crate::base::{Context, Precision, Result, ensure_room};
use crate::pass::{Operator, Order, Reading};

/// A finished decomposition, in the scaled units of its survey.
pub(crate) struct Decomposition {
    pub survey: Survey,
    pub spectrum: Spectrum,
    /// The sum of the values that were not kept, if the solver knows it to the promised accuracy.
    pub discarded: Option<f64>,
    /// The solver that ran.
    pub solver: Solver,
}

pub(crate) fn decompose<O: Operator>(
    cx: &Context,
    op: &O,
    goal: Goal,
    options: &Options,
) -> Result<Decomposition> {
    options.check()?;
    let ([n, p], plain) = (op.facts().shape, Reading::plain(op.facts().precision));
    // Randomized iteration is defined on the feature side. The others work on the short side.
    let transposed =
        n < p && options.solver != Solver::Randomized && op.costs(cx, &plain.oriented(true)).transposable;
    let mut plan = Plan::new(cx, op, &plain.oriented(transposed), goal, options);
    let choose = |plan: &Plan| if options.solver == Solver::Auto { plan.choose() } else { options.solver };
    let takes_risk = op.facts().precision == Precision::Single || plan.prefers_noise();
    let mut solver = choose(&plan);
    let needs_double = solver == Solver::Covariance
        && takes_risk
        && (plan.affords_double() || pilot::looks_steep(cx, op, goal, &plan, transposed)?);
    let reading = if needs_double { plain.in_double() } else { plain }.oriented(transposed);
    if needs_double {
        plan = Plan::new(cx, op, &reading, goal, options).without_noise();
        solver = choose(&plan);
    }
    if matches!(solver, Solver::Covariance | Solver::Full) {
        plan.admit_dense_order()?;
    }
    // Smaller temporaries are allocated unchecked: vectors over the features, and copies of the result.
    let squares = if solver == Solver::Covariance { 3 * plan.order * plan.order } else { 0 };
    ensure_room(p.saturating_mul(16).saturating_add(plan.order.saturating_mul(3 * plan.rank).max(squares)))?;
    let mut survey = match solver {
        Solver::Covariance => survey_for_covariance(cx, op, goal, &plan, &reading)?,
        _ => Survey::take(cx, op, goal, Order::Diagonal, reading.precision)?,
    };

    let problem = &Problem::new(cx, op, &survey, transposed, plan, options);
    let solution = match solver {
        Solver::Full => full::solve(problem)?,
        Solver::Randomized => randomized::solve(problem)?,
        Solver::Krylov => {
            let plan = plan.for_flat_spectrum();
            match krylov::solve(problem, problem.budget(plan.covariance_budget(problem.promise)))? {
                Ok(solution) => solution,
                Err(precision) => {
                    let plan = if precision > op.facts().precision { plan.without_noise() } else { plan };
                    let mut problem = Problem::new(cx, op, &survey, transposed, plan, options);
                    problem.reading.precision = precision;
                    covariance::solve(&problem)?
                }
            }
        }
        Solver::Covariance | Solver::Auto => covariance::solve(problem)?,
    };
    let mut solution = problem.confirm(solution.truncated(n.min(p)))?;
    survey.reading.precision = solution.precision;
    if transposed {
        let mut singular = solution.values.mapv(|value| value.max(0.0).sqrt());
        let null = survey.certain_null_level(singular.first().copied().unwrap_or(0.0));
        singular.mapv_inplace(|value| if value > null { value } else { 0.0 });
        solution.vectors =
            other_side(cx, op, &survey.reading.oriented(true), solution.vectors.view(), &singular)?.0;
    }
    solution.finish(cx, survey)
}

/// The survey, which makes the first Gram matrix too where it can.
fn survey_for_covariance(
    cx: &Context,
    op: &impl Operator,
    goal: Goal,
    plan: &Plan,
    reading: &Reading,
) -> Result<Survey> {
    let Reading { transposed, precision, .. } = *reading;
    if transposed || (plan.prefers_noise() && plan.noise_follows_survey) {
        return Survey::take(cx, op, goal, Order::Diagonal, precision);
    }
    let noisy = if plan.prefers_noise() { Survey::take_noisy(cx, op, goal)? } else { None };
    noisy.map_or_else(|| Survey::take(cx, op, goal, Order::Full, precision), Ok)
}
