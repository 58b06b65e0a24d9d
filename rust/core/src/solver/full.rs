//! The SVD of the triangular factor R of `A = Q R`. It never squares the condition number.

use super::Solver;
use super::bounds::{graded_svd_errors, squared_error, svd_error, weighted_squares};
use super::dependence::graded_eigenpairs;
use super::problem::{Problem, Solution};
use crate::base::Result;
use crate::linalg::{Backend, squared_svd};

pub fn solve<B: Backend>(problem: &Problem<B>) -> Result<Solution> {
    let Problem { cx, plan, survey, .. } = problem;
    let r = problem.pass().factor(cx, &problem.reading.in_double(), None)?;
    let share = svd_error(plan.rows, plan.dimension);
    let pairs = match plan.is_graded {
        true => {
            graded_eigenpairs(cx, r, survey.null.column_squares(), plan.rows, survey.null.arithmetic_share())?
        }
        false => squared_svd(cx, r, false)?,
    };
    let errors = if plan.is_graded {
        graded_svd_errors(
            share,
            &pairs.values,
            &weighted_squares(pairs.vectors.view(), survey.null.column_squares()),
        )
    } else {
        pairs.values.mapv(|value| squared_error(value, share * pairs.values[0].sqrt()))
    };
    Ok(Solution::leading(pairs, errors, problem.keep, Solver::Full))
}
