//! The error of an int16 or float32 Gram matrix, measured where its bound is too gloomy.
//!
//! One pass gives `G V` for a few more leading vectors V than are wanted, and so `H = VᵀG V` and the residuals
//! `R = G V - V H`. An eigenvalue θ of H is the variance along its Ritz vector. If all of G outside V is below c,
//!
//! ```text
//! θ ≤ λ ≤ θ (1 + ρ² / (θ - c)),    ρ = ‖R H^-½‖.
//! ```

use ndarray::{Array1, Array2, ArrayView1, arr1, s};

use super::Covariance;
use crate::base::Result;
use crate::linalg::{Backend, Cpu, Eigen, Keep, cross_product, matmul, project_out};
use crate::solver::Solver;
use crate::solver::bounds::{ProductError, eigensolver_error, ritz_error};
use crate::solver::lanczos::Found;
use crate::solver::plan::Plan;
use crate::solver::problem::{Outcome, Problem, Solution};
use crate::solver::route::Verdict;

/// A few more vectors seldom reach further than this share below the last wanted eigenvalue.
const LIKELY_GAP: f64 = 0.1;
/// Vectors below this share of the last wanted eigenvalue are past any gap that is needed, and only add rounding.
const FAR_BELOW: f64 = 0.5;
/// The share of the discarded variance's promise that is left for what the Ritz vectors miss.
const MISSED_SHARE: f64 = 0.25;

impl Covariance<'_> {
    /// Whether one column is so large that the bound is likely to fail, whatever the spectrum. The largest j
    /// eigenvalues hold at least the largest j columns' squares, so `λₖ ≤ (d²ⱼ₊₁ + … + d²ₘ) / (k - j)`.
    pub(super) fn is_loud(&self, plan: &Plan) -> bool {
        let mut squares = self.matrix.diag().to_vec();
        let largest = plan.rank / 2;
        squares.select_nth_unstable_by(largest, |a, b| b.total_cmp(a));
        let ceiling = squares[largest..].iter().sum::<f64>() / (plan.rank - largest) as f64;
        self.error.rounding(arr1(&[ceiling]).view()) > plan.promise * ceiling
    }

    /// Whether a measurement is likely to vouch for these wanted eigenvalues and for the sum of the others.
    pub(super) fn may_pass_measurement(&self, plan: &Plan, values: ArrayView1<f64>) -> bool {
        values.last().is_some_and(|last| self.error.beyond(values) < LIKELY_GAP * last)
            && self.rest_beyond(plan, values).is_some()
    }

    /// The sum of squares outside the vectors of these eigenvalues.
    fn rest_beyond(&self, plan: &Plan, values: ArrayView1<f64>) -> Option<f64> {
        self.error.discarded(values, (1.0 - MISSED_SHARE) * plan.promise)
    }

    /// The Ritz pairs if they keep the promise, and else the verdict of the bound.
    pub fn measure<B: Backend>(&mut self, problem: &Problem<B>, verdict: Verdict) -> Result<Outcome> {
        let plan = &problem.plan;
        let Some(mut found) = self.to_measure.take() else { return Ok(Err(verdict)) };
        if found.values.len() < plan.measured_width() {
            found = self.leading(problem, Keep::Count(plan.measured_width()), plan.gram_tol)?;
        }
        Ok(self.ritz_pairs(problem, found)?.ok_or(verdict))
    }

    fn ritz_pairs<B: Backend>(&self, problem: &Problem<B>, found: Found) -> Result<Option<Solution>> {
        let Problem { cx, plan, .. } = *problem;
        let k = plan.rank;
        let width =
            found.values.iter().take_while(|&&value| value >= FAR_BELOW * found.values[k - 1]).count();
        let spanned = found.values.slice(s![..width]);
        let next = width.min(found.values.len() - 1);
        let outside = found.values[next] + found.errors[next] + self.error.beyond(spanned);
        let span = Cpu.upload(cx, found.vectors.slice(s![.., ..width]))?;
        let rounding = ProductError::new(plan.rows, self.matrix.diag(), spanned, span.view());
        let Some(rest) = self.rest_beyond(&plan, spanned.slice(s![..k])) else { return Ok(None) };
        if outside >= spanned[k - 1] || rounding.relative >= plan.promise {
            return Ok(None);
        }

        let image = problem.normal(&problem.reading, span.view())?;
        let (residuals, projected) = project_out(cx, &Cpu, std::slice::from_ref(&span), image)?;
        let projected = symmetric_from_smaller(projected);
        let Eigen { values, vectors } = Cpu.eigh(cx, projected.view(), Keep::Count(width))?;
        if !(values[k - 1] > outside && values[width - 1] > 0.0) {
            return Ok(None);
        }
        let scaled = matmul(cx, residuals.view(), (&vectors / &values.sqrt()).view())?;
        let squares = cross_product(cx, scaled.view(), scaled.view())?;
        let coupling =
            Cpu.eigh(cx, squares.view(), Keep::Count(0))?.values[0].abs().sqrt() + rounding.coupling;

        let values = values.slice_move(s![..k]);
        let missed = values.mapv(|value| ritz_error(value, coupling, outside));
        let errors: Array1<f64> = &missed + &values * rounding.relative + eigensolver_error(values[0]);
        // The Ritz vectors hold a little more than the first k of V.
        let rest = rest - (values.sum() - projected.diag().slice(s![..k]).sum());
        let keeps_promise = errors.iter().zip(&values).all(|(&error, value)| error <= plan.promise * value)
            && missed.sum() <= MISSED_SHARE * plan.promise * rest;
        if !keeps_promise {
            return Ok(None);
        }
        Ok(Some(Solution {
            values,
            vectors: matmul(cx, span.view(), vectors.slice(s![.., ..k]))?,
            errors,
            discarded: Some(rest),
            precision: plan.precision,
            solver: Solver::Covariance,
        }))
    }
}

/// `VᵀG V` with each entry taken from the image of the later vector. That image is the smaller, and so is its rounding.
fn symmetric_from_smaller(mut projected: Array2<f64>) -> Array2<f64> {
    for i in 0..projected.nrows() {
        (0..i).for_each(|j| projected[[i, j]] = projected[[j, i]]);
    }
    projected
}
