//! The SVD of the triangular factor R of `A = Q R`. It never squares the condition number.

use ndarray::{Array1, Zip};

use super::Solver;
use super::bounds::{peeled_svd_size, squared_error, svd_error, weighted_squares};
use super::dependence::graded_eigenpairs;
use super::problem::{Problem, Solution};
use crate::base::Result;
use crate::linalg::{Backend, squared_svd};

pub fn solve<B: Backend>(problem: &Problem<B>) -> Result<Solution> {
    let Problem { cx, plan, survey, .. } = problem;
    let r = problem.pass().factor(cx, &problem.reading.in_double(), None)?;
    let share = svd_error(plan.rows, plan.dimension);
    let (pairs, lost) = match plan.is_graded {
        true => {
            graded_eigenpairs(cx, r, survey.null.column_squares(), plan.rows, survey.null.arithmetic_share())?
        }
        false => (squared_svd(cx, r, false)?, 0.0),
    };
    let relative_to = match plan.is_graded {
        true => Zip::from(&weighted_squares(pairs.vectors.view(), survey.null.column_squares()))
            .and(&pairs.values)
            .map_collect(|&square, &value| peeled_svd_size(square, value, pairs.values[0])),
        false => Array1::from_elem(plan.dimension, pairs.values[0]),
    };
    let errors = Zip::from(&pairs.values)
        .and(&relative_to)
        .map_collect(|&value, square| squared_error(value, share * square.sqrt()) + lost);
    Ok(Solution::leading(pairs, errors, problem.keep, Solver::Full))
}
