//! Eigenpairs of an int16 or float32 Gram matrix that its bound for all vectors leaves in doubt.
//!
//! The [bound for each vector](Perturbation) clears most of them, with no pass. The others, V, are *measured*: one
//! float64 pass gives `(A V)ᵀ (A V)`, whose eigenvalues err only by their couplings to the remaining directions.
//! Those couplings swamp a *lost* eigenvalue, such as that of a dependence. A Newton step first takes them out.

use ndarray::{Array1, Array2, Axis, Zip, s};

use super::{Covariance, leak, newton_step};
use crate::base::{Precision, Result, ensure_room};
use crate::linalg::{Backend, Eigen, copy, cross_product, select_columns};
use crate::solver::Solver;
use crate::solver::bounds::{eigensolver_error, squared_error, svd_error, weighted_squares};
use crate::solver::lanczos::Found;
use crate::solver::perturbation::Perturbation;
use crate::solver::problem::{Outcome, Problem, Solution};
use crate::solver::route::{Measurable, Verdict};

/// The vectors whose bounds exceed the first of these shares of the promise that suffices are measured.
const MEASURED_FROM: [f64; 3] = [0.9, 0.3, 0.0];
/// A lost eigenvalue must lie below this share of all that are not measured, or a Newton step would gain little.
const FAR_BELOW: f64 = 0.01;

/// A measurement that is expected to end the fit.
pub struct Measurement {
    found: Found,
    /// The vectors to measure, ascending.
    places: Vec<usize>,
    /// How many at their end are lost. Those are the last of all.
    lost: usize,
}

/// The bounds on the errors of the eigenvalues that are not known to be null, and the discarded variance.
struct Bounds {
    values: Array1<f64>,
    errors: Array1<f64>,
    discarded: Option<f64>,
}

impl Bounds {
    fn new<B: Backend>(problem: &Problem<B>, perturbation: &Perturbation, found: &Found) -> Result<Self> {
        let values = perturbation.values();
        let of_solver = &found.errors.slice(s![..values.len()]) + eigensolver_error(found.values[0]);
        let errors = perturbation.errors(problem.cx)? + of_solver;
        let (rest, rest_error) = perturbation.rest(&errors);
        let discarded = match values.len() < problem.survey.most_rank() {
            true => (rest_error <= problem.plan.promise * rest).then_some(rest),
            false => Some(0.0),
        };
        Ok(Self { values, errors, discarded })
    }

    /// How many leading eigenvalues keep the promise. None do unless the discarded variance does, if it is wanted.
    fn sound<B: Backend>(&self, problem: &Problem<B>) -> usize {
        let is_sound = |(error, value): &(&f64, &f64)| **error <= problem.plan.promise * **value;
        let has_rest = self.discarded.is_some() || !problem.survey.goal.centre;
        self.errors.iter().zip(&self.values).take_while(|pair| has_rest && is_sound(pair)).count()
    }

    /// Vectors beyond the values are known to be null.
    fn into_solution(self, vectors: Array2<f64>, precision: Precision) -> Solution {
        let padded = |open: Array1<f64>| {
            Array1::from_shape_fn(vectors.ncols(), |i| open.get(i).copied().unwrap_or(0.0))
        };
        let (values, errors, discarded) = (padded(self.values), padded(self.errors), self.discarded);
        Solution { values, errors, vectors, coupling: None, discarded, precision, solver: Solver::Covariance }
    }
}

impl Covariance<'_> {
    /// The bound for each of the vectors that are not known to be null, given their values in the matrix.
    fn perturbation<B: Backend>(&self, problem: &Problem<B>, found: &Found) -> Perturbation {
        let open = found.values.len().min(problem.survey.most_rank());
        let (values, vectors) = (found.values.slice(s![..open]), found.vectors.slice(s![.., ..open]));
        Perturbation::new(&self.error, values, vectors, found.next)
    }

    /// The discarded variance, if the columns that the vectors leave uncovered are small enough to resolve it.
    pub(super) fn discarded_by_vector<B: Backend>(
        &self,
        problem: &Problem<B>,
        found: &Found,
    ) -> Result<Option<f64>> {
        Ok(Bounds::new(problem, &self.perturbation(problem, found), found)?.discarded)
    }

    /// The solution, if each vector's own bound keeps the promise. If a measurement would, it is made ready.
    pub(super) fn judge_by_vector<B: Backend>(
        &mut self,
        problem: &Problem<B>,
        found: &Found,
    ) -> Result<Option<Solution>> {
        let (plan, perturbation) = (&problem.plan, self.perturbation(problem, found));
        let bounds = Bounds::new(problem, &perturbation, found)?;
        let (Bounds { values, errors, .. }, [open, all]) =
            (&bounds, [bounds.values.len(), found.values.len()]);
        if bounds.sound(problem) == open {
            return Ok(Some(bounds.into_solution(copy(found.vectors.view())?, plan.precision)));
        }
        for share in MEASURED_FROM {
            let is_measured = |i: &usize| errors[*i] > share * plan.promise * values[*i];
            let mut places = Vec::from_iter((0..open).filter(is_measured));
            let (expected, _) = perturbation.clone().measured(places.iter().map(|&i| (i, values[i])));
            let sound = Bounds::new(problem, &expected, found)?.sound(problem);
            let is_far_below =
                |least: usize| least < sound && values[sound] + errors[sound] <= FAR_BELOW * values[least];
            let may_decouple = || {
                all == plan.dimension
                    && !plan.is_graded
                    && (0..open).rfind(|i| !is_measured(i)).is_some_and(is_far_below)
            };
            if !places.is_empty() && (sound == open || may_decouple()) {
                // Which of the last directions are the known null ones only shows once they are measured.
                let lost = if sound < open { all - sound } else { 0 };
                places.extend((open..all).filter(|_| lost > 0));
                ensure_room(found.vectors.len())?;
                self.measurement = Some(Measurement { found: found.clone(), places, lost });
                break;
            }
        }
        Ok(None)
    }

    /// The size of the measurement that is ready.
    pub fn measurable(&self) -> Option<Measurable> {
        self.measurement
            .as_ref()
            .map(|Measurement { places, lost, .. }| Measurable { vectors: places.len(), lost: *lost })
    }

    /// The eigenpairs with the measured ones in their places if they keep the promise, and else the earlier verdict.
    pub fn measure<B: Backend>(&mut self, problem: &Problem<B>, verdict: Verdict) -> Result<Outcome> {
        let Problem { cx, survey, plan, .. } = *problem;
        let Measurement { mut found, places, lost } =
            self.measurement.take().expect("the verdict offered one");
        let (first_lost, open) =
            (found.values.len() - lost, found.values.len().min(problem.survey.most_rank()));
        if lost > 0 {
            decouple_lost(problem, &mut found, &places, first_lost)?;
        }
        let span = select_columns(found.vectors.view(), &places)?;
        let Eigen { values, vectors } =
            problem.rayleigh_ritz(&problem.reading, problem.backend.upload(cx, span.view())?, false)?;
        // The discarded variance follows from the trace of the matrix, and so from the Ritz vectors' values in it.
        let turn = cross_product(cx, vectors.view(), span.view())?;
        let in_matrix = turn.mapv_into(|cosine| cosine * cosine).dot(&found.values.select(Axis(0), &places));
        let rounding = svd_error(plan.rows, plan.dimension) * survey.energy().sqrt();
        for (i, &place) in places.iter().enumerate() {
            found.vectors.column_mut(place).assign(&vectors.column(i));
            found.values[place] = in_matrix[i];
            found.errors[place] += squared_error(values[i], rounding);
        }
        let measured = places.into_iter().zip(values).filter(|&(place, _)| place < open);
        let (perturbation, mut order) = self.perturbation(problem, &found).measured(measured);
        order.extend(order.len()..found.values.len());
        found.errors = found.errors.select(Axis(0), &order);
        if !order.is_sorted() {
            found.vectors = select_columns(found.vectors.view(), &order)?;
        }
        let mut bounds = Bounds::new(problem, &perturbation, &found)?;
        if bounds.sound(problem) < first_lost.min(open) {
            return Ok(Err(verdict));
        }
        if lost == 0 {
            return Ok(Ok(bounds.into_solution(found.vectors, plan.precision)));
        }

        // A lost value keeps the promise, or else is as right as a backward-stable SVD in float32 would make it.
        let squares = weighted_squares(found.vectors.slice(s![.., first_lost..open]), &self.error.squares);
        let is_right = Zip::indexed(&squares).all(|i, square| {
            let (place, value) = (first_lost + i, bounds.values[first_lost + i]);
            let error = perturbation.after_newton_step(place, eigensolver_error(found.values[0]))
                + found.errors[place];
            bounds.errors[place] = error;
            error
                <= squared_error(value, Precision::Single.epsilon() / 2.0 * square.sqrt())
                    .max(plan.promise * value)
        });
        Ok(if is_right { Ok(bounds.into_solution(found.vectors, Precision::Double)) } else { Err(verdict) })
    }
}

/// Takes the directions that are not measured out of the vectors from `first_lost` on, by one pass.
fn decouple_lost<B: Backend>(
    problem: &Problem<B>,
    found: &mut Found,
    measured: &[usize],
    first_lost: usize,
) -> Result<()> {
    let others = Vec::from_iter((0..first_lost).filter(|place| measured.binary_search(place).is_err()));
    let (large, lost) =
        (select_columns(found.vectors.view(), &others)?, copy(found.vectors.slice(s![.., first_lost..]))?);
    let image = problem.normal(&problem.reading.in_double(), lost.view())?;
    let shares =
        leak(cross_product(problem.cx, large.view(), image.view())?, &found.values.select(Axis(0), &others));
    let [large, lost] = newton_step(problem.cx, [large, lost], &shares)?;
    others
        .iter()
        .zip(large.columns())
        .for_each(|(&place, vector)| found.vectors.column_mut(place).assign(&vector));
    found.vectors.slice_mut(s![.., first_lost..]).assign(&lost);
    Ok(())
}
