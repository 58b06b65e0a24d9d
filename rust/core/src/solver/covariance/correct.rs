//! float64 eigenpairs from an int16 Gram matrix `G̃ = G + E`, which takes a quarter of the time of an exact one.
//!
//! One exact pass gives `D = G V - G̃ V = -E V` for the leading vectors V of `G̃`. Adding
//! `D Vᵀ + V Dᵀ - V (VᵀD) Vᵀ` to `G̃` leaves the error `P E P`, with `P = I - V Vᵀ`. A new vector v then has a
//! residual of at most `‖E‖ ‖P v‖`, and `‖P v‖` is itself about `‖E‖ / λ`.

use ndarray::{Array2, Axis, CowArray, Zip};

use super::Covariance;
use crate::base::Result;
use crate::linalg::{Backend, Cpu, Keep, add_product, copy, cross_product, project_out};
use crate::solver::Solver;
use crate::solver::bounds::{eigensolver_error, energy_error, gram_range};
use crate::solver::lanczos::Found;
use crate::solver::problem::{Outcome, Problem, Solution};
use crate::solver::route::Verdict;

/// The share of the bound on the error that a correction is expected to leave of a residual.
const EXPECTED_SHARE: f64 = 0.25;
/// The tolerances of Lanczos before and after a correction: somewhat below what the noise leaves.
const FIRST_TOL: f64 = 1e-8;
const CORRECTED_TOL: f64 = 1e-11;

impl Covariance<'_> {
    /// Eigenpairs that meet Krylov's tolerance, unless an exact Gram matrix is the quicker way to them.
    pub fn correct<B: Backend>(&mut self, problem: &Problem<B>) -> Result<Outcome> {
        let Problem { cx, survey, plan, .. } = *problem;
        let k = plan.rank;
        let width = plan.corrected_width();
        let Found { values, mut vectors, .. } = self.leading(problem, Keep::Count(width), FIRST_TOL)?;
        let noise = self.error.beyond(values.view());
        // An eigenvalue that noise has pushed out of the span could not be found again.
        if values[width - 1] + 2.0 * noise >= values[k - 1]
            || gram_range(plan.promise) * values[0] > values[k - 1]
        {
            return Ok(Err(Verdict::TooNoisy { measurable: None }));
        }
        let mut worst = noise / values[k - 1];
        let shrinkage = EXPECTED_SHARE * worst;
        let mut spent = 0.0;
        loop {
            let rounds = ((plan.tol / worst).ln() / shrinkage.ln()).ceil().max(1.0);
            if f64::max(spent, rounds * plan.correction()) > plan.float_covariance() {
                return Ok(Err(Verdict::TooNoisy { measurable: None }));
            }
            let span = copy(vectors.view())?;
            self.take_error_out(problem, &span)?;
            spent += plan.correction();

            let found = self.leading(problem, Keep::Count(k), CORRECTED_TOL)?;
            vectors = found.vectors;
            let outside =
                project_out(cx, &Cpu, &[span], copy(vectors.view())?)?.0.pow2().sum_axis(Axis(0)).sqrt();
            let residuals = outside * noise + found.errors;
            worst = Zip::from(&residuals)
                .and(&found.values)
                .fold(0.0, |worst, residual, value| (residual / value).max(worst));
            if worst <= plan.tol {
                let values = found.values;
                let error = energy_error(survey, &problem.facts) + eigensolver_error(survey.energy());
                let discarded = Solution::rest(survey.energy(), &values, error, plan.promise);
                let errors = residuals + eigensolver_error(values[0]);
                return Ok(Ok(Solution {
                    values,
                    vectors,
                    errors,
                    coupling: None,
                    discarded,
                    precision: plan.precision,
                    solver: Solver::Covariance,
                }));
            }
        }
    }

    /// Makes the matrix exact along orthonormal vectors V, by adding `H Vᵀ + V Hᵀ` with `H = D - V (VᵀD) / 2`.
    fn take_error_out<B: Backend>(&mut self, problem: &Problem<B>, span: &Array2<f64>) -> Result<()> {
        let cx = problem.cx;
        let matrix = std::mem::replace(&mut self.matrix, CowArray::from(Array2::zeros((0, 0)))).into_owned();
        let miss =
            problem.normal(&problem.reading, span.view())? - cross_product(cx, matrix.view(), span.view())?;
        let inside = cross_product(cx, span.view(), miss.view())? * -0.5;
        let half = add_product(cx, miss, span.view(), inside.view())?;
        let matrix = add_product(cx, matrix, half.view(), span.t())?;
        self.matrix = add_product(cx, matrix, span.view(), half.t())?.into();
        Ok(())
    }
}
