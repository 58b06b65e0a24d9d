//! float64 pairs from a noisy Gram matrix, which takes a quarter of the time of an exact one.
//!
//! One exact pass shows the matrix's error along its leading vectors, and that part is taken out. What is
//! left acts only on how far the new vectors leave the span of the old, so their residuals are its square.

use std::slice::from_ref;

use ndarray::{Axis, Zip, s};

use super::gram::Gram;
use super::leading;
use crate::base::{Precision, Result};
use crate::linalg::{Backend, Cpu, Eigen, Keep, project_out};
use crate::pass::Operator;
use crate::solver::{Problem, Solution, Solver};

/// The share of the bound on the error that a correction is expected to leave of a residual.
const EXPECTED_SHARE: f64 = 0.25;

/// The tolerances of Lanczos before and after a correction: somewhat below what the noise leaves.
const TOLS: [f64; 2] = [1e-8, 1e-11];

/// Pairs that meet Krylov's tolerance, or `None` if an exact Gram matrix is the quicker way to them.
pub fn solve<O: Operator>(problem: &Problem<O>, mut gram: Gram) -> Result<Option<Solution>> {
    let Problem { cx, op, survey, plan, promise, .. } = *problem;
    let (backend, k, width) = (op.backend(), plan.rank, plan.corrected_width());
    let Eigen { values, mut vectors } = leading(problem, gram.matrix.view(), Keep::Count(width), TOLS[0])?;
    let error = gram.error_beyond(values.slice(s![..width]));
    // A value that noise has pushed out of the span could not be found again.
    if values[width - 1] + 2.0 * error >= values[k - 1]
        || 16.0 * f64::EPSILON * values[0] > promise * values[k - 1]
    {
        return Ok(None);
    }
    let (shrinkage, mut spent) = (EXPECTED_SHARE * error / values[k - 1], 0.0);
    let mut worst = error / values[k - 1];
    loop {
        let rounds = ((plan.tol / worst).ln() / shrinkage.ln()).ceil().max(1.0);
        if f64::max(spent, rounds * plan.correction()) > plan.exact_covariance() {
            return Ok(None);
        }
        let span = [Cpu.upload(cx, vectors.view())?];
        let exact =
            backend.download(op.normal(cx, &problem.reading, &backend.upload(cx, vectors.view())?)?)?;
        // With the miss D along the span V, this adds `D Vᵀ + V Dᵀ - V (VᵀD) Vᵀ`.
        let matrix = gram.matrix.into_owned();
        let miss = exact - Cpu.inner(cx, from_ref(&matrix), &span[0])?;
        let inside = Cpu.inner(cx, &span, &miss)? * -0.5;
        let half = [Cpu.combine(cx, Some(miss), &span, inside.view())?];
        let matrix = Cpu.combine(cx, Some(matrix), &half, span[0].t())?;
        gram.matrix = Cpu.combine(cx, Some(matrix), &span, half[0].t())?.into();
        spent += plan.correction();

        let found = leading(problem, gram.matrix.view(), Keep::Count(k), TOLS[1])?;
        let values = found.values.slice_move(s![..k]);
        vectors = Cpu.upload(cx, found.vectors.view())?;
        let outside = project_out(cx, &Cpu, &span, vectors.clone())?.0.pow2().sum_axis(Axis(0));
        worst = Zip::from(&outside)
            .and(&values)
            .fold(0.0, |worst, square, value| (error * square.sqrt() / value).max(worst));
        if worst <= plan.tol {
            let discarded =
                Solution::rest(survey.energy(), &values, 16.0 * f64::EPSILON * survey.energy(), promise);
            let (precision, solver) = (Precision::Double, Solver::Covariance);
            return Ok(Some(Solution { values, vectors, discarded, precision, solver }));
        }
    }
}
