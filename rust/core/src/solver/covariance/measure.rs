//! Eigenpairs of an int16 or float32 Gram matrix that its bound for all vectors leaves in doubt.
//!
//! The [bound for each vector](Perturbation) clears most of them, with no pass. The others, V, are *measured*: one
//! float64 pass gives `(A V)ᵀ (A V)`, whose eigenvalues err only by their couplings to the remaining directions.

use ndarray::{Array1, Array2, Axis, Zip, s};

use super::Covariance;
use crate::base::{Result, ensure_room};
use crate::linalg::{Backend, Eigen, copy, cross_product, select_columns};
use crate::solver::Solver;
use crate::solver::bounds::{eigensolver_error, squared_error, svd_error};
use crate::solver::lanczos::Found;
use crate::solver::perturbation::Perturbation;
use crate::solver::problem::{Outcome, Problem, Solution};
use crate::solver::route::Verdict;

/// The vectors whose bounds exceed the first of these shares of the promise that suffices are measured.
const MEASURED_FROM: [f64; 3] = [0.9, 0.3, 0.0];

/// A measurement that is expected to end the fit.
pub struct Measurement {
    found: Found,
    /// The vectors to measure.
    places: Vec<usize>,
}

/// The bounds on the errors of the open eigenvalues, and the discarded variance.
struct Bounds {
    errors: Array1<f64>,
    discarded: Option<f64>,
    keep_promise: bool,
}

impl Covariance<'_> {
    /// The bound for each of the vectors that are not known to be null, given their values in the matrix.
    fn perturbation<B: Backend>(&self, problem: &Problem<B>, found: &Found) -> Perturbation {
        let open = found.values.len().min(problem.most_rank());
        let (values, vectors) = (found.values.slice(s![..open]), found.vectors.slice(s![.., ..open]));
        Perturbation::new(&self.error, values, vectors, found.next, problem.most_rank())
    }

    fn bounds<B: Backend>(
        problem: &Problem<B>,
        perturbation: &Perturbation,
        found: &Found,
    ) -> Result<Bounds> {
        let (promise, values) = (problem.plan.promise, perturbation.values());
        let errors = perturbation.errors(problem.cx)?
            + found.errors.slice(s![..values.len()])
            + eigensolver_error(found.values[0]);
        let (rest, rest_error) = perturbation.rest(&errors);
        let has_rest = values.len() < problem.most_rank();
        let discarded = if has_rest { (rest_error <= promise * rest).then_some(rest) } else { Some(0.0) };
        let keep_promise = Zip::from(&errors).and(&values).all(|&error, value| error <= promise * value)
            && (discarded.is_some() || !problem.survey.goal.centre);
        Ok(Bounds { errors, discarded, keep_promise })
    }

    /// The discarded variance, if the columns that the vectors leave uncovered are small enough to resolve it.
    pub(super) fn discarded_by_vector<B: Backend>(
        &self,
        problem: &Problem<B>,
        found: &Found,
    ) -> Result<Option<f64>> {
        Ok(Self::bounds(problem, &self.perturbation(problem, found), found)?.discarded)
    }

    /// The solution, if each vector's own bound keeps the promise. If a measurement would, it is made ready.
    pub(super) fn judge_by_vector<B: Backend>(
        &mut self,
        problem: &Problem<B>,
        found: &Found,
    ) -> Result<Option<Solution>> {
        let perturbation = self.perturbation(problem, found);
        let (bounds, values) = (Self::bounds(problem, &perturbation, found)?, perturbation.values());
        if bounds.keep_promise {
            return Ok(Some(self.solution(problem, values, copy(found.vectors.view())?, bounds)));
        }
        let above = |share: f64| {
            Vec::from_iter(
                (0..values.len()).filter(|&i| bounds.errors[i] > share * problem.plan.promise * values[i]),
            )
        };
        for places in MEASURED_FROM.into_iter().map(above).filter(|places| !places.is_empty()) {
            let (expected, _) = perturbation.clone().measured(places.iter().map(|&i| (i, values[i])));
            if Self::bounds(problem, &expected, found)?.keep_promise {
                ensure_room(found.vectors.len())?;
                self.measurement = Some(Measurement { found: found.clone(), places });
                break;
            }
        }
        Ok(None)
    }

    /// The number of vectors of the measurement that is ready.
    pub(super) fn measurable(&self) -> Option<usize> {
        self.measurement.as_ref().map(|measurement| measurement.places.len())
    }

    /// The eigenpairs with the measured ones in their places if they keep the promise, and else the earlier verdict.
    pub fn measure<B: Backend>(&mut self, problem: &Problem<B>, verdict: Verdict) -> Result<Outcome> {
        let Problem { cx, plan, .. } = *problem;
        let Measurement { mut found, places } = self.measurement.take().expect("the verdict offered one");
        let span = select_columns(found.vectors.view(), &places)?;
        let Eigen { values, vectors } =
            problem.rayleigh_ritz(&problem.reading, problem.backend.upload(cx, span.view())?, false)?;
        // The discarded variance follows from the trace of the matrix, and so from the Ritz vectors' values in it.
        let turn = cross_product(cx, vectors.view(), span.view())?;
        let in_matrix = turn.mapv_into(|cosine| cosine * cosine).dot(&found.values.select(Axis(0), &places));
        let rounding = svd_error(plan.rows, plan.dimension) * self.error.squares.sum().sqrt();
        for (i, &place) in places.iter().enumerate() {
            found.vectors.column_mut(place).assign(&vectors.column(i));
            found.values[place] = in_matrix[i];
            found.errors[place] += squared_error(values[i], rounding);
        }
        let (perturbation, mut order) =
            self.perturbation(problem, &found).measured(places.into_iter().zip(values));
        order.extend(order.len()..found.values.len());
        found.errors = found.errors.select(Axis(0), &order);
        let bounds = Self::bounds(problem, &perturbation, &found)?;
        if !bounds.keep_promise {
            return Ok(Err(verdict));
        }
        let vectors =
            if order.is_sorted() { found.vectors } else { select_columns(found.vectors.view(), &order)? };
        Ok(Ok(self.solution(problem, perturbation.values(), vectors, bounds)))
    }

    /// Vectors beyond the open values are known to be null.
    fn solution<B: Backend>(
        &self,
        problem: &Problem<B>,
        open: Array1<f64>,
        vectors: Array2<f64>,
        bounds: Bounds,
    ) -> Solution {
        let padded = |open: Array1<f64>| {
            Array1::from_shape_fn(vectors.ncols(), |i| open.get(i).copied().unwrap_or(0.0))
        };
        Solution {
            values: padded(open),
            errors: padded(bounds.errors),
            vectors,
            coupling: None,
            discarded: bounds.discarded,
            precision: problem.plan.precision,
            solver: Solver::Covariance,
        }
    }
}
