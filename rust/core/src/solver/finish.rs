//! From a solver's eigenpairs to the result: tiny eigenvalues confirmed, axes on the feature side, null directions
//! last, and what the axes leave measured.

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip, s};

use super::bounds::{self, TINY};
use super::other_side::{float32_axes, other_side};
use super::problem::{Problem, Solution};
use super::{Solver, Spectrum, Want};
use crate::base::{Precision, Result};
use crate::linalg::{Backend, Eigen, Floats, Keep, Random, copy, matmul, orthonormalize};

/// From this many entries for each axis, writing the axes takes longer than completing them with null ones.
const LONG_AXES: usize = 16;

pub enum Finished {
    /// See [`Decomposition`](super::Decomposition) and [`Report`](super::Report).
    Done { spectrum: Box<Spectrum>, discarded: f64, error: f64 },
    /// Null directions have taken the place of real ones, so this many eigenpairs must be found.
    Needs(usize),
}

pub fn finish<B: Backend>(problem: &Problem<B>, solution: Solution) -> Result<Finished> {
    let Problem { cx, survey, plan, .. } = problem;
    let [n, p] = problem.facts.shape;
    let Solution { values, vectors, errors, coupling, discarded, precision, solver } =
        confirm(problem, solution.truncated(n.min(p)))?;
    let singular = values.mapv(|value| value.max(0.0).sqrt());
    let by_columns = !plan.transposed && solver != Solver::Randomized;
    let null_level = survey.null.certain_level(singular.first().copied().unwrap_or(0.0), by_columns);
    let has_rest = singular.len() < problem.survey.most_rank();
    let mut scores = None;
    let axes = if plan.transposed {
        problem.log.step("axes");
        let mut reading = problem.reading.clone();
        reading.precision = precision;
        let real = singular.mapv(|value| if value > null_level { value } else { 0.0 });
        let within = |tolerance| bounds::orthonormal_images(&values, &errors, coupling, precision, tolerance);
        let sound = within(bounds::tolerable_overlap(survey.precision));
        // Nothing that cancels is derived from these axes, so they need no more digits than the model has.
        let are_final = real.iter().skip(sound).all(|&value| value == 0.0)
            && (!has_rest || discarded.is_some_and(|rest| survey.null.is_real_rest(rest)));
        let are_alike = real.last().is_some_and(|&last| bounds::allows_float32_image(real[0], last));
        let suits_float32 = are_alike || (survey.goal.centre && p >= LONG_AXES * real.len());
        let narrow = match are_final && survey.precision == Precision::Single && suits_float32 {
            true => float32_axes(problem, vectors.view(), &real)?,
            false => None,
        };
        let (axes, factor) = match narrow {
            Some(axes) => (Floats::Single(axes), Array2::from_diag(&real)),
            None => {
                let (axes, factor) = other_side(cx, problem.pass(), &reading, vectors.view(), &real, sound)?;
                (axes.reversed_axes().into(), factor)
            }
        };
        if spans_scores(problem, values.len(), within(bounds::tolerable_residual(survey.precision))) {
            // `Aᵀ U = V R`, so `U Uᵀ A V = U Rᵀ`. The direction that centring takes out has no column in R.
            let mut product = matmul(cx, vectors.view(), factor.t())?;
            if survey.goal.centre {
                product -= &(product.sum_axis(Axis(0)) / n as f64);
            }
            scores = Some(product);
        }
        axes
    } else {
        vectors.reversed_axes().into()
    };
    let found = singular.len();
    let least = singular.last().copied().unwrap_or(0.0);
    let mut spectrum = Spectrum::new(cx, singular, axes, scores.as_mut(), survey, by_columns)?;
    spectrum.scores = scores;
    let error = relative_error(problem, &values, &errors, &spectrum, solver);

    let wanted = match survey.goal.want {
        Want::Count(count) => count,
        Want::Fraction(_) => {
            survey.keep(survey.goal.want).among(&spectrum.singular.pow2()).unwrap_or(found + 1)
        }
    };
    let may_be_displaced = spectrum.rank() < wanted.min(found) && least > null_level;
    let mut rest = 0.0;
    if has_rest && (survey.goal.centre || may_be_displaced) {
        rest = match discarded {
            Some(rest) => rest,
            None => {
                measure_rest(problem, &mut spectrum, bounds::missed_energy(&values, &errors), by_columns)?
            }
        };
        if is_null_rest(problem, rest, &spectrum)? {
            rest = 0.0;
        }
    }
    if may_be_displaced && rest > 0.0 {
        // More null directions may follow. Allowing for as many again each time keeps the rounds few.
        let nulls = found - spectrum.rank();
        return Ok(Finished::Needs((wanted + 2 * nulls).min(n).min(p)));
    }
    // Beside real directions that are left out, the null ones count too: they are part of every residual.
    let leaves_real = rest > 0.0 || spectrum.rank() > wanted;
    let discarded = rest + if leaves_real { spectrum.null_energy } else { 0.0 };
    if let Keep::Count(count) = survey.keep(survey.goal.want) {
        let surplus = spectrum.singular.slice(s![count.min(found)..]).pow2().sum();
        return Ok(Finished::Done {
            spectrum: spectrum.truncated(count).into(),
            discarded: discarded + surplus,
            error,
        });
    }
    Ok(Finished::Done { spectrum: spectrum.into(), discarded, error })
}

/// Whether all directions outside the spectrum are null, given the sum of their eigenvalues.
fn is_null_rest<B: Backend>(problem: &Problem<B>, rest: f64, spectrum: &Spectrum) -> Result<bool> {
    let Problem { cx, survey, plan, .. } = problem;
    Ok(!survey.null.is_real_rest(rest)
        && survey.null.is_null_rest(
            rest,
            &spectrum.singular,
            spectrum.axes.double(cx)?.view(),
            plan.is_graded,
        ))
}

/// Whether `count` eigenvectors U of wide data span its scores to rounding, if those are wanted: they are all there
/// are, or all are among the `exact` ones, whose residuals are that small.
fn spans_scores<B: Backend>(problem: &Problem<B>, count: usize, exact: usize) -> bool {
    let (n, goal) = (problem.plan.dimension, problem.survey.goal);
    let is_whole = count == n && problem.survey.most_rank() + usize::from(goal.centre) == n;
    // Weights and filled gaps make the rows of A differ from those that are projected.
    let has_plain_rows = problem.reading.weights.is_none() && problem.reading.gaps.is_none();
    goal.takes_scores && has_plain_rows && count > 0 && (is_whole || exact == count)
}

/// Finds tiny eigenvalues again, by Rayleigh-Ritz on all the vectors. What rounding leaves of a large direction in
/// a null one would otherwise pose as a component.
fn confirm<B: Backend>(problem: &Problem<B>, mut solution: Solution) -> Result<Solution> {
    let Problem { survey, plan, .. } = problem;
    let largest = solution.values.first().map_or(0.0, |value| value.sqrt());
    let is_null = |singular: f64, vector: ArrayView1<f64>| match plan.transposed {
        true => singular <= survey.null.certain_level(largest, false),
        false => survey.null.is_null(singular, vector, None),
    };
    let none_suspect = Zip::from(&solution.values).and(&solution.errors).and(solution.vectors.columns()).all(
        |&value, &error, vector| {
            !(value.sqrt() < TINY * largest && error > plan.promise * value) || is_null(value.sqrt(), vector)
        },
    );
    if none_suspect {
        return Ok(solution);
    }
    problem.log.step("confirmation");
    // A solver gives exactly 0 to a direction that it has set aside, whose rounding must not mix with the others.
    let open = solution.values.iter().rposition(|&value| value != 0.0).map_or(0, |last| last + 1);
    let basis = problem.backend.upload(problem.cx, solution.vectors.slice(s![.., ..open]))?;
    let Eigen { values, vectors } = problem.rayleigh_ritz(&problem.reading, basis, true)?;
    solution.coupling = None;
    solution.values.slice_mut(s![..open]).assign(&values);
    solution.vectors.slice_mut(s![.., ..open]).assign(&vectors);
    Ok(solution)
}

/// The sum of squares that the axes leave, from the residuals themselves. `missed` is how much of it may be due
/// to the errors of the axes. If that matters, one power step `V ← orth(AᵀA V)` first makes them backward stable.
fn measure_rest<B: Backend>(
    problem: &Problem<B>,
    spectrum: &mut Spectrum,
    missed: f64,
    by_columns: bool,
) -> Result<f64> {
    let Problem { cx, backend, survey, plan, .. } = *problem;
    // The problem may have a better mean than the survey.
    let reading = &problem.reading.oriented(false).in_double();
    let measure = |spectrum: &Spectrum| {
        problem.log.step("residual");
        problem.pass().residual(cx, reading, spectrum.axes.double(cx)?.view())
    };
    let rest = measure(spectrum)?;
    if missed <= plan.promise * rest || is_null_rest(problem, rest, spectrum)? {
        return Ok(rest);
    }
    problem.log.step("power step");
    let image = problem.pass().normal(cx, reading, &backend.upload(cx, spectrum.axes.double(cx)?.t())?)?;
    let basis = orthonormalize(cx, backend, &[], image, spectrum.axes.dim().1, &mut Random::new(0))?.0;
    let Eigen { values, vectors } = problem.rayleigh_ritz(reading, basis, true)?;
    *spectrum = Spectrum::new(cx, values.sqrt(), copy(vectors.t())?, None, survey, by_columns)?;
    measure(spectrum)
}

/// The largest bound on the relative error of an eigenvalue that is not null, as the model will store it.
fn relative_error<B: Backend>(
    problem: &Problem<B>,
    values: &Array1<f64>,
    errors: &Array1<f64>,
    spectrum: &Spectrum,
    solver: Solver,
) -> f64 {
    if solver == Solver::Randomized {
        return f64::NAN;
    }
    let real = &spectrum.order[..spectrum.rank()];
    let worst = real.iter().map(|&i| errors[i] / values[i]).fold(0.0, f64::max);
    worst + bounds::model_error(problem.survey, &problem.facts)
}
