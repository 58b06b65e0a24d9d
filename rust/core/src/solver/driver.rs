//! Runs a fit: the survey, the steps that the route picks, and the finish.

use super::covariance::Covariance;
use super::finish::{Finished, finish};
use super::plan::Plan;
use super::problem::{Data, Problem, Solution};
use super::report::{Log, Report};
use super::route::{self, Arithmetic, Products, Step, Verdict};
use super::{Goal, Options, Solver, Spectrum, Survey, Want, Weighting, full, krylov, pilot, randomized};
use crate::base::{Context, Precision, Result};
use crate::linalg::Backend;
use crate::pass::{Order, Reading};

/// A finished decomposition, in the scaled units of its survey.
pub(crate) struct Decomposition {
    /// Its reading has the precision that the data turned out to need.
    pub survey: Survey,
    pub spectrum: Spectrum,
    /// The sum of the eigenvalues that are not in the spectrum, or 0 if all those are null. It is only measured
    /// for centred data.
    pub discarded: f64,
    /// Whether some columns are so much larger than others that only errors relative to each column will do.
    pub is_graded: bool,
    pub report: Report,
}

pub(crate) fn decompose<B: Backend>(
    cx: &Context,
    op: Data<B>,
    goal: Goal,
    weighting: &Weighting,
    options: &Options,
) -> Result<Decomposition> {
    options.check()?;
    let log = Log::default();
    let weighting = &*weighting.on(op.facts().support);
    let reading = weighting.first_reading(cx, op, goal.standardize, &log)?;
    let mut plan = first_plan(cx, op, goal, &reading, options, &log)?;
    plan.admit(op.facts().shape[1])?;
    let mut survey = take_survey(cx, op, goal, weighting, reading, &plan, &log)?;
    let mut want = goal.want;
    loop {
        plan = plan.after_survey(cx, op, &survey, want, options);
        plan.admit(op.facts().shape[1])?;
        let mut problem = Problem::new(cx, op, &survey, want, plan, options, &log);
        let solution = solve(&mut problem)?;
        let Solution { solver, precision, .. } = solution;
        match finish(&problem, solution)? {
            Finished::Needs(count) => want = Want::Count(count),
            Finished::Done { spectrum, discarded, error } => {
                let report = log.into_report(solver, error);
                let is_graded = plan.is_graded || report.steps.contains(&Step::Graded.name(&plan));
                survey.reading.precision = precision;
                return Ok(Decomposition { survey, spectrum: *spectrum, discarded, is_graded, report });
            }
        }
    }
}

/// The plan from the shape, and from a sample where a Gram pass in low precision might be wasted.
fn first_plan<B: Backend>(
    cx: &Context,
    op: Data<B>,
    goal: Goal,
    reading: &Reading,
    options: &Options,
    log: &Log,
) -> Result<Plan> {
    let [n, p] = op.facts().shape;
    let plain = Reading { precision: op.facts().precision, ..reading.clone() };
    // Randomized iteration is defined on the feature side. The others work on the short side.
    let transposed =
        n < p && options.solver != Solver::Randomized && op.costs(cx, &plain.oriented(true)).transposable;
    let reading = plain.oriented(transposed);
    let plan = Plan::new(cx, op, &reading, goal, options);
    let takes_risk = matches!(
        route::next(&plan, &[]),
        Step::Gram(Arithmetic::Int16 | Arithmetic::Float(Precision::Single))
    );
    if takes_risk && (plan.affords_float64() || pilot::looks_steep(cx, op, goal, &plan, log)?) {
        return Ok(Plan::new(cx, op, &reading.in_double(), goal, options).without_int16());
    }
    Ok(plan)
}

/// The survey, which makes the first Gram matrix too where it can.
fn take_survey<B: Backend>(
    cx: &Context,
    op: Data<B>,
    goal: Goal,
    weighting: &Weighting,
    mut reading: Reading,
    plan: &Plan,
    log: &Log,
) -> Result<Survey> {
    reading.precision = plan.precision;
    let order = match route::next(plan, &[]) {
        Step::Gram(Arithmetic::Float(_)) if !plan.transposed => Order::Full,
        Step::Gram(Arithmetic::Int16) if !plan.transposed && !plan.int16_follows_survey => {
            reading.quantized = Some(Default::default());
            Order::Full
        }
        step => {
            log.step("survey");
            if step == Step::Qr {
                reading.precision = Precision::Double;
            }
            Order::Diagonal
        }
    };
    Survey::take(cx, op, goal, weighting, reading, order, log)
}

/// Takes steps until one gives a solution.
fn solve<B: Backend>(problem: &mut Problem<B>) -> Result<Solution> {
    let mut history = Vec::new();
    let mut covariance = None;
    loop {
        let step = route::next(&problem.plan, &history);
        let measurable =
            covariance.as_ref().and_then(Covariance::measurable).filter(|_| step == Step::Measurement);
        let has_lost = measurable.is_some_and(|size| size.lost > 0);
        if has_lost || matches!(step, Step::Refinement | Step::Qr | Step::Krylov(Products::Widened)) {
            problem.centre_in_float64()?;
        }
        problem.log.step(step.name(&problem.plan));
        let outcome = match (step, &mut covariance) {
            (Step::Gram(arithmetic), slot) => {
                // The old matrix makes room for the new.
                *slot = None;
                slot.insert(Covariance::form(problem, arithmetic)?).solve(problem)?
            }
            (Step::Correction, Some(covariance)) => covariance.correct(problem)?,
            (Step::Measurement, Some(covariance)) => {
                let &(_, verdict) = history.last().expect("it follows a verdict");
                covariance.measure(problem, verdict)?
            }
            (Step::Graded, Some(covariance)) => covariance.solve_graded(problem)?,
            (Step::Refinement, Some(covariance)) => Ok(covariance.refine(problem)?),
            (Step::Correction | Step::Measurement | Step::Graded | Step::Refinement, None) => {
                unreachable!("they follow a Gram matrix")
            }
            (Step::Krylov(products), _) => {
                krylov::solve(problem, products, route::krylov_budget(&problem.plan, &history))?
            }
            (Step::Qr, _) => Ok(full::solve(problem)?),
            (Step::Randomized, _) => Ok(randomized::solve(problem)?),
        };
        match outcome {
            Ok(solution) => return Ok(solution),
            Err(verdict) => {
                if matches!(verdict, Verdict::OverBudget) {
                    problem.plan = problem.plan.for_flat_spectrum();
                }
                history.push((step, verdict));
            }
        }
    }
}
