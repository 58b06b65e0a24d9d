//! The eigenpairs that a Gram matrix leaves in doubt, found again from the data: Rayleigh-Ritz in float64 on their
//! vectors W, once those are decoupled from the sound vectors V.

use ndarray::{Array1, Axis, concatenate, s};

use super::{Covariance, Uncentred, leak};
use crate::base::Result;
use crate::linalg::{
    Backend, Cpu, Eigen, Random, copy, cross_product, decouple, orthonormalize, side_by_side,
};
use crate::solver::Solver;
use crate::solver::bounds::{squared_error, svd_error, weighted_squares};
use crate::solver::problem::{Problem, Solution};
use crate::solver::route::Doubt;

/// A bound on an error that is below this share of the promise repays no pass.
const HARMLESS: f64 = 1e-4;

impl Covariance<'_> {
    pub fn refine<B: Backend>(&mut self, problem: &Problem<B>) -> Result<Solution> {
        let Problem { cx, plan, .. } = problem;
        let (Eigen { values, vectors }, Doubt { sound, .. }) = self.take_all_pairs(problem)?;
        let reading = &problem.reading.in_double();
        let mut good = copy(vectors.slice(s![.., ..sound]))?;
        let mut doubtful = copy(vectors.slice(s![.., sound..]))?;
        drop(vectors);

        // Rounding mixed a little of V into W, which would swamp a tiny eigenvalue.
        let coupling_bound = self.error.rounding_norm(values[0]);
        let last_sound = sound.checked_sub(1).map_or(f64::INFINITY, |last| values[last]);
        let leaks = coupling_bound.powi(2) / last_sound > HARMLESS * plan.promise * values[values.len() - 1];
        if sound > 0 && leaks {
            // `Vᵀ AᵀA W` shows in the image of the smaller set.
            let coupling = match sound < doubtful.ncols() {
                true => cross_product(cx, problem.normal(reading, good.view())?.view(), doubtful.view())?,
                false => cross_product(cx, good.view(), problem.normal(reading, doubtful.view())?.view())?,
            };
            let shares = leak(coupling, &values);
            [good, doubtful] = decouple(cx, [good, doubtful], &shares)?;
            // The step leaves `VᵀV = I + L Lᵀ` and `WᵀW = I + LᵀL`.
            if shares.pow2().sum() > f64::EPSILON {
                let unit = |block| orthonormalize(cx, &Cpu, &[], block, plan.dimension, &mut Random::new(0));
                (good, doubtful) = (unit(good)?.0, unit(doubtful)?.0);
            }
        }
        let small = problem.rayleigh_ritz(reading, problem.backend.upload(cx, doubtful.view())?, false)?;

        // After the Newton step, a vector keeps the share λ / λ_sound of its leak, or the rounding of that share.
        let leak_error = |value: f64| {
            let left = if leaks { ((value + coupling_bound) / last_sound).min(1.0) } else { 1.0 };
            left * left * coupling_bound * (coupling_bound / (last_sound - value).abs()).min(1.0)
        };
        // These passes multiply the data with its mean in it, unless it is centred.
        let mean_squares = self.terms.iter().map(Uncentred::mean_squares);
        let squares = mean_squares.fold(self.error.squares.clone(), |squares, more| squares + more);
        let widest = weighted_squares(doubtful.view(), &squares)
            .fold(small.values[0], |widest, &square| square.max(widest));
        let delta = svd_error(plan.rows, plan.dimension) * widest.sqrt();
        // No sound eigenvalue errs by more than the promise, whichever bound vouched for it.
        let sound_errors = values.slice(s![..sound]).mapv(|value| coupling_bound.min(plan.promise * value));
        let small_errors: Array1<f64> =
            small.values.mapv(|value| squared_error(value, delta) + leak_error(value));
        let pairs = Eigen {
            values: concatenate![Axis(0), values.slice(s![..sound]), small.values],
            vectors: side_by_side(plan.dimension, [good, small.vectors].map(Ok))?,
        };
        Ok(Solution::leading(
            pairs,
            concatenate![Axis(0), sound_errors, small_errors],
            problem.keep,
            Solver::Covariance,
        ))
    }
}
