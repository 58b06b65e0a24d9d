//! Eigenpairs of the Gram matrix. Forming it squares the condition number, so the values are checked
//! against its rounding, and those in doubt are found again from the data.

mod correct;
mod gram;

use std::slice::from_ref;

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use self::gram::Gram;
use super::lanczos::{Lanczos, Outcome, Target};
use super::plan::GRAM_BLOCK;
use super::{Problem, Solution, Solver, Survey, full, krylov};
use crate::base::{Context, Precision, Result};
use crate::linalg::{Backend, Cpu, Eigen, Keep, side_by_side, turn_apart};
use crate::pass::Operator;

/// A bound on an error that is below this share of the promise repays no pass.
const HARMLESS: f64 = 1e-4;

pub fn solve<O: Operator>(problem: &Problem<O>) -> Result<Solution> {
    let (plan, mut precision) = (problem.plan, problem.reading.precision);
    let mut first = Gram::surveyed(problem);
    if first.is_none() && plan.prefers_noise() && plan.tolerates_units(problem.survey) {
        first = Gram::noisy(problem)?;
        // For float64 it is corrected or dropped, and never judged as it is.
        if let Some(noisy) = first.take_if(|_| plan.corrects_noise)
            && let Some(solution) = correct::solve(problem, noisy)?
        {
            return Ok(solution);
        }
    }
    let may_iterate = problem.options.solver == Solver::Auto && !plan.fills_space();
    loop {
        let gram = first.take().map_or_else(|| Gram::exact(problem, precision), Ok)?;
        let Eigen { values, vectors } = leading(problem, gram.matrix.view(), problem.keep, plan.gram_tol)?;
        let mut values = values.slice_move(s![..vectors.ncols()]);
        // Constant columns, and the last value of n centred rows, are known to be null.
        let open = values.len().min(problem.most_rank());
        let rounding = gram.rounding(values.slice(s![..open]));
        let sound = values.iter().take(open).take_while(|&value| rounding <= problem.promise * value).count();
        // Wide columns spoil a float32 Gram matrix long before they spoil float32 products.
        if sound < open
            && gram.precision() == Precision::Single
            && may_iterate
            && krylov::float32_resolves(values[open - 1] / values[0], plan.tol)
            && plan.krylov() < plan.repeat()
            && let Ok(solution) = krylov::solve(problem, plan.repeat().into())?
        {
            return Ok(solution);
        }
        if gram.is_too_noisy(values.slice(s![..open]), problem.promise) {
            precision = if sound == open { precision } else { Precision::Double };
            continue;
        }
        if sound == open || rounding == 0.0 {
            values.slice_mut(s![open..]).fill(0.0);
            let discarded = gram.discarded(&values, problem.promise);
            return Ok(Solution { values, vectors, discarded, precision, solver: Solver::Covariance });
        }
        let refinement = plan.refinement(plan.order - sound, values.len() == plan.order);
        // float64 most likely ends the doubt unless a value is lost altogether.
        let hopeless = values[sound] <= rounding && 4 * (plan.order - sound) <= plan.order;
        if gram.precision() == Precision::Single && !hopeless && plan.repeat() <= refinement {
            precision = Precision::Double;
            continue;
        }
        let direct = refinement.min(plan.full());
        if may_iterate
            && 2.0 * plan.krylov() < direct
            && let Ok(solution) = krylov::solve(problem, direct.into())?
        {
            return Ok(solution);
        }
        if problem.options.solver == Solver::Auto && plan.full() < refinement {
            return full::solve(problem);
        }
        let all = match values.len() == plan.order {
            true => Eigen { values, vectors },
            false => problem.op.backend().eigh(problem.cx, gram.matrix.view(), Keep::Count(plan.order))?,
        };
        return refine(problem, all, sound, rounding);
    }
}

/// The wanted eigenpairs: by Lanczos where few are wanted and they converge in time, else directly.
fn leading<O: Operator>(problem: &Problem<O>, gram: ArrayView2<f64>, keep: Keep, tol: f64) -> Result<Eigen> {
    let (cx, backend, plan) = (problem.cx, problem.op.backend(), problem.plan);
    if let Some(budget) = plan.gram_lanczos_budget().map(Into::into) {
        let matrix = backend.upload(cx, gram)?;
        // The matrix is symmetric, so this product with its transpose is the one wanted.
        let apply = |q: &_| backend.upload(cx, backend.inner(cx, from_ref(&matrix), q)?.view());
        let lanczos = Lanczos {
            cx,
            backend,
            apply: &apply,
            order: plan.order,
            step_cost: plan.gram_step(),
            slack: 0.0,
            budget,
        };
        let target = Target::to_rounding(keep, tol, gram.diag().sum());
        if let Outcome::Found(pairs) = lanczos.solve(target, GRAM_BLOCK, problem.options.seed)? {
            return Ok(pairs);
        }
    }
    backend.eigh(cx, gram, keep)
}

/// Finds all but the first `sound` pairs again, from the image of their vectors, in float64.
fn refine<O: Operator>(
    problem: &Problem<O>,
    Eigen { values, vectors }: Eigen,
    sound: usize,
    rounding: f64,
) -> Result<Solution> {
    let (cx, op, backend, reading) =
        (problem.cx, problem.op, problem.op.backend(), problem.reading.in_double());
    let [good, doubtful] =
        [s![.., ..sound], s![.., sound..]].map(|columns| Cpu.upload(cx, vectors.slice(columns)));
    let (mut good, mut doubtful) = (good?, doubtful?);
    // Rounding mixed a little of the large directions in, which would swamp a tiny value.
    let leak = |last_sound: usize| rounding * rounding / values[last_sound];
    if sound > 0 && leak(sound - 1) > HARMLESS * problem.promise * values[values.len() - 1] {
        // A Newton step turns the two sets apart. Their coupling shows in the image of the smaller one.
        let image = |set: &Array2<f64>| {
            backend.download(op.normal(cx, &reading, &backend.upload(cx, set.view())?)?)
        };
        let coupling = match sound < doubtful.ncols() {
            true => Cpu.inner(cx, &[image(&good)?], &doubtful)?,
            false => Cpu.inner(cx, from_ref(&good), &image(&doubtful)?)?,
        };
        let turn = coupling / values.slice(s![..sound]).insert_axis(Axis(1));
        [good, doubtful] = turn_apart(cx, [good, doubtful], &turn)?;
    }
    let small = problem.within(doubtful)?;
    let values = concatenate![Axis(0), values.slice(s![..sound]), small.values];
    Ok(Solution::leading(
        values,
        side_by_side(problem.plan.order, [good, small.vectors].map(Ok))?,
        problem.keep,
        Solver::Covariance,
    ))
}

/// The solution from float64 moments of rows that cannot be read again. What rounding hides counts as zero.
pub fn solve_settled(cx: &Context, survey: &Survey) -> Result<Solution> {
    let gram = Gram::settled(survey).expect("the caller keeps the full scatter");
    let Eigen { values, vectors } = Cpu.eigh(cx, gram.matrix.view(), survey.keep())?;
    let rounding = gram.rounding(values.view());
    let values = values.mapv(|value| if value > rounding { value } else { 0.0 });
    Ok(Solution::leading(values, vectors, survey.keep(), Solver::Covariance))
}
