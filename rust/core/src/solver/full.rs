//! The SVD of the triangular factor of A. It never squares the condition number.

use ndarray::Array2;

use super::{Problem, Solution, Solver};
use crate::base::{Context, Result};
use crate::linalg::{Eigen, Keep, squared_svd};
use crate::pass::Operator;

pub fn solve<O: Operator>(problem: &Problem<O>) -> Result<Solution> {
    solve_factor(problem.cx, problem.op.factor(problem.cx, &problem.reading.in_double(), None)?, problem.keep)
}

/// The solution from a square matrix R with `RᵀR = AᵀA`.
pub fn solve_factor(cx: &Context, r: Array2<f64>, keep: Keep) -> Result<Solution> {
    let Eigen { values, vectors } = squared_svd(cx, r)?;
    Ok(Solution::leading(values, vectors, keep, Solver::Full))
}
