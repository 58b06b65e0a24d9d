//! Eigenpairs of the Gram matrix `G = AᵀA`. Forming it squares the condition number, so the eigenvalues are held
//! against a bound on its error, and those in doubt are left to a later step.

mod correct;
mod graded;
mod measure;
mod refine;
mod uncentred;

use ndarray::{Array1, Array2, CowArray, Ix2, s};

use self::measure::Measurement;
use self::uncentred::Uncentred;
use super::Solver;
use super::bounds::{GramError, KRYLOV_FLOOR, tolerable_overlap};
use super::lanczos::{Budget, Found, Lanczos, Target};
use super::plan::GRAM_BLOCK;
use super::problem::{Outcome, Problem, Solution};
use super::route::{Arithmetic, Doubt, Verdict};
use crate::base::{Context, Precision, Result};
use crate::linalg::{Backend, Cpu, Eigen, Keep, Random, decouple, orthonormalize};
use crate::pass::{Dither, Gram, Moments, Order, Reading, Scatter};

/// The Gram matrix, and what is known of its eigenpairs.
pub struct Covariance<'a> {
    matrix: CowArray<'a, f64, Ix2>,
    /// The two terms of the matrix, if it is that of tall data that is not centred.
    terms: Option<Uncentred<'a>>,
    arithmetic: Arithmetic,
    error: GramError,
    /// The pairs that a step has left in doubt, for the next one.
    doubtful: Option<(Eigen, Doubt)>,
    measurement: Option<Measurement>,
}

impl<'a> Covariance<'a> {
    /// Takes the survey's matrix if it has this arithmetic, and else makes a pass.
    pub fn form<B: Backend>(problem: &Problem<'a, B>, arithmetic: Arithmetic) -> Result<Self> {
        let Problem { cx, survey, plan, .. } = *problem;
        let (precision, quantized) = match arithmetic {
            Arithmetic::Int16 => (plan.precision, Some(Dither::default())),
            Arithmetic::Float(precision) => (precision, None),
        };
        let reading = || Reading { precision, quantized, ..problem.reading.clone() };
        // The mean comes from the pass that made the scatter, which may be more precise than the survey.
        let mean_of = |moments: &Moments| {
            (!survey.goal.centre)
                .then(|| moments.centre.scaled(survey.reading.scale.as_ref()) * moments.weight().sqrt())
        };
        let (matrix, mean, squares, noise) = match &survey.moments.scatter {
            _ if plan.transposed => {
                let Gram { matrix, noise } = problem.pass().gram(cx, &reading())?;
                let squares = late_row_squares(problem) + matrix.diag();
                (CowArray::from(matrix), None, squares, noise)
            }
            Scatter::Full(scatter) if survey.arithmetic == Some(arithmetic) => {
                let moments = &survey.moments;
                (
                    scatter.view().into(),
                    mean_of(moments),
                    moments.squares_about_origin(),
                    moments.noise.clone(),
                )
            }
            _ => {
                let moments = problem.pass().moments(cx, &reading(), Order::Full)?;
                let (mean, squares) = (mean_of(&moments), moments.squares_about_origin());
                let Scatter::Full(scatter) = moments.scatter else { unreachable!("it was asked for") };
                (scatter.into(), mean, squares, moments.noise)
            }
        };
        let (matrix, terms) = match mean {
            Some(mean) => {
                let terms = Uncentred { scatter: matrix, mean };
                (terms.sum()?.into(), Some(terms))
            }
            None => (matrix, None),
        };
        let error = GramError::new(matrix.view(), squares, arithmetic, noise, plan.rows, &problem.facts);
        Ok(Self { matrix, terms, arithmetic, error, doubtful: None, measurement: None })
    }

    /// The wanted eigenpairs, if the bound vouches for all of them.
    pub fn solve<B: Backend>(&mut self, problem: &Problem<B>) -> Result<Outcome> {
        let Problem { survey, plan, .. } = problem;
        if self.arithmetic == Arithmetic::Int16 && plan.corrects_int16 {
            return Ok(Err(Verdict::NeedsCorrection));
        }
        let found = self.leading(problem, problem.keep, plan.gram_tol)?;
        let open = found.values.len().min(problem.survey.most_rank());
        let unknown = found.values.slice(s![..open]);
        let quantization = self.error.quantization(unknown);
        let too_noisy =
            quantization.iter().zip(unknown).any(|(&noise, &value)| noise > plan.promise * value.max(0.0));
        let sound_under =
            |rounding: f64| unknown.iter().take_while(|&value| rounding <= plan.promise * value).count();
        let mut rounding = self.error.rounding(unknown);
        let by_vector = plan.measures && self.error.precision == Precision::Single && open > 0;
        if by_vector
            && (too_noisy || sound_under(rounding) < open)
            && let Some(solution) = self.judge_by_vector(problem, &found)?
        {
            return Ok(Ok(solution));
        }
        if too_noisy {
            // What is in doubt now is what a float32 matrix would leave in doubt.
            rounding += self.error.rounding_of_float_sums();
        }
        let sound = sound_under(rounding);
        // The graded eigensolver makes the small axes of wide data orthonormal for less than a pass over them.
        let overlaps = |error: f64| error >= tolerable_overlap(survey.precision) * unknown[open - 1];
        let would_overlap = plan.transposed
            && self.error.precision == Precision::Double
            && found.values.len() == plan.dimension
            && (open > 0 && sound == open)
            && (overlaps(rounding) && !overlaps(2.0 * self.error.decoupled(unknown[0])));
        let is_in_doubt = would_overlap || (sound < open && rounding > 0.0);
        let mut discarded = self.error.discarded(unknown, plan.promise);
        if by_vector && discarded.is_none() && !(is_in_doubt || too_noisy) {
            discarded = self.discarded_by_vector(problem, &found)?;
        }
        let Found { mut values, vectors, mut errors, .. } = found;
        if is_in_doubt {
            let last = values[open - 1];
            let least_square = self
                .error
                .squares
                .iter()
                .copied()
                .filter(|&square| square > 0.0)
                .fold(f64::INFINITY, f64::min);
            let sound = sound.min(open - 1);
            let doubt = Doubt {
                precision: self.error.precision,
                sound,
                too_noisy,
                next_is_lost: values[sound] <= rounding,
                fades: self.error.precision == Precision::Double && (last..values[sound]).contains(&rounding),
                float32_resolves: KRYLOV_FLOOR * Precision::Single.epsilon() * values[0] <= plan.tol * last,
                may_be_graded: self.error.rounding_along(least_square) <= plan.promise * (last + rounding),
                measurable: self.measurable(),
                has_all_vectors: values.len() == plan.dimension,
            };
            self.doubtful = Some((Eigen { values, vectors }, doubt));
            return Ok(Err(if would_overlap { Verdict::Overlapping } else { Verdict::InDoubt(doubt) }));
        }
        if too_noisy {
            return Ok(Err(Verdict::TooNoisy { measurable: self.measurable() }));
        }
        for i in 0..open {
            errors[i] += rounding + quantization[i] + self.error.proportional(values[i]);
        }
        values.slice_mut(s![open..]).fill(0.0);
        let precision = self.error.precision.max(plan.precision);
        Ok(Ok(Solution {
            values,
            vectors,
            errors,
            coupling: None,
            discarded,
            precision,
            solver: Solver::Covariance,
        }))
    }

    /// The wanted eigenpairs: by Lanczos where few are wanted and they converge in time, else directly.
    fn leading<B: Backend>(&self, problem: &Problem<B>, keep: Keep, tol: f64) -> Result<Found> {
        let Problem { cx, backend, plan, .. } = *problem;
        if let Some(budget) = plan.gram_lanczos_budget() {
            let lanczos = Lanczos {
                cx,
                backend,
                apply: &backend.symmetric(cx, self.matrix.view())?,
                dimension: plan.dimension,
                step_cost: plan.gram_step(),
                slack: 0.0,
                graded_squares: None,
                budget: Budget::fixed(budget),
            };
            let target = Target::to_rounding(keep, tol, self.matrix.diag().sum());
            if let Ok(found) = lanczos.solve(target, GRAM_BLOCK, problem.options.seed)? {
                return Ok(found);
            }
        }
        let Eigen { values, vectors } = backend.eigh(cx, self.matrix.view(), keep)?;
        Ok(Found {
            next: values.get(vectors.ncols()).copied().unwrap_or(0.0),
            values: values.slice_move(s![..vectors.ncols()]),
            errors: Array1::zeros(vectors.ncols()),
            vectors,
        })
    }

    /// All eigenpairs, and the doubt that the last step left.
    fn take_all_pairs<B: Backend>(&mut self, problem: &Problem<B>) -> Result<(Eigen, Doubt)> {
        let (pairs, doubt) = self.doubtful.take().expect("a remedy follows a doubt");
        if doubt.has_all_vectors {
            return Ok((pairs, doubt));
        }
        let all =
            problem.backend.eigh(problem.cx, self.matrix.view(), Keep::Count(problem.plan.dimension))?;
        Ok((all, Doubt { has_all_vectors: true, ..doubt }))
    }
}

/// What each row of X adds to its sum of squares, and so to the rounding, if the mean is subtracted afterwards.
fn late_row_squares<B: Backend>(Problem { reading, facts, plan, .. }: &Problem<B>) -> Array1<f64> {
    let late = reading.centre().filter(|_| facts.subtracts_offset_late);
    let squares = late.map_or(0.0, |centre| centre.offset.dot(&centre.offset));
    match &reading.weights {
        Some(weights) => weights.roots().iter().map(|root| root * root * squares).collect(),
        None => Array1::from_elem(plan.dimension, squares),
    }
}

/// [`decouple`] for orthonormal V and W. It leaves `VᵀV = I + L Lᵀ` and `WᵀW = I + LᵀL`, which is mended if it shows.
fn newton_step(cx: &Context, vectors: [Array2<f64>; 2], shares: &Array2<f64>) -> Result<[Array2<f64>; 2]> {
    let [large, small] = decouple(cx, vectors, shares)?;
    if shares.iter().map(|share| share * share).sum::<f64>() <= f64::EPSILON {
        return Ok([large, small]);
    }
    let len = large.nrows();
    let unit = |block| orthonormalize(cx, &Cpu, &[], block, len, &mut Random::new(0)).map(|(q, ..)| q);
    Ok([unit(large)?, unit(small)?])
}

/// Divides row i of a coupling `Vᵀ G W` by the eigenvalue of vᵢ, which gives the share of vᵢ in each w.
fn leak(mut coupling: Array2<f64>, values: &Array1<f64>) -> Array2<f64> {
    coupling.rows_mut().into_iter().zip(values).for_each(|(mut row, &value)| row /= value);
    coupling
}
