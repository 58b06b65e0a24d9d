//! When Ritz pairs are good enough, and which of them are certain to be the leading ones.
//!
//! A Ritz pair (θ, v) with residual `r = ‖M v - θ v‖` lies within r of an eigenvalue.

use ndarray::{Array1, Zip, s};

use crate::linalg::Keep;
use crate::solver::bounds::{KRYLOV_FLOOR, eigensolver_error, ritz_sum_error};
use crate::solver::null::NullRule;

/// Only pairs within this factor of a run's largest are locked ahead of much smaller ones. The error in
/// their vectors then stays at the level of a backward-stable SVD.
const LOCKED_RANGE: f64 = 1e-2;
/// Lanczos outruns the Chebyshev bound by about this much, as it deflates what has converged.
const SPEED_UP: f64 = 1.6;
/// The largest eigenvalue of pure noise is at most 4 times the mean one (Marchenko and Pastur).
const FLAT: f64 = 4.5;

/// What a run has to find.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub keep: Keep,
    pub tol: f64,
    /// The sum of all eigenvalues that are not locked.
    pub energy: f64,
    pub energy_error: f64,
    /// The relative rounding of the products.
    pub epsilon: f64,
    /// What they round relative to, beside the largest singular value: a mean that is subtracted afterwards.
    pub mean_size: f64,
    /// Whether there are more accurate products to turn to.
    pub can_improve: bool,
    /// For an operator made of passes over data.
    pub promise: Option<Promise<'a>>,
}

/// What each eigenvalue needs: this relative accuracy, unless it is null.
#[derive(Clone, Copy)]
pub struct Promise<'a> {
    pub accuracy: f64,
    /// The relative rounding of the long sums in a pass, which the residuals do not show.
    pub sum_error: f64,
    pub null: &'a NullRule,
}

/// The state of a run.
pub struct Ritz<'a> {
    /// Every Ritz value, descending.
    pub values: &'a Array1<f64>,
    /// Those of the wanted pairs.
    pub residuals: Array1<f64>,
    pub block: usize,
    /// After pairs have been locked: the square of the norm that `A q` rounds relative to.
    pub rounding_scale: Option<f64>,
    /// Whether the basis fills the space.
    pub complete: bool,
    /// That of the space.
    pub dimension: usize,
}

/// The leading pairs that need no more work.
pub struct Sure {
    /// A bound on the residual of each.
    pub errors: Vec<f64>,
    /// Whether they are all that is wanted.
    pub is_all: bool,
    /// Whether the last eigenvalue may have more copies.
    pub repeated: bool,
}

pub enum Progress {
    Done(Sure),
    TooCoarse,
    StepsLeft(f64),
}

impl Ritz<'_> {
    pub fn worst_residual(&self) -> f64 {
        let values = self.values.slice(s![..self.residuals.len()]);
        Zip::from(&self.residuals)
            .and(values)
            .fold(0.0, |worst, residual, value| (residual / value).max(worst))
    }

    /// The steps that shrink the residuals of the first `count` pairs by this factor. By Chebyshev's bound each
    /// gains `exp(acosh(1 + 2γ))`, where γ is the relative gap to the first eigenvalue beyond the block.
    fn steps_to_shrink(&self, count: usize, factor: f64, energy: f64) -> f64 {
        let last = self.values.len() - 1;
        let lowest = self.values[last];
        let next = self.values[last.min(count - 1 + self.block)];
        let mut rate = (2.0 * (self.values[count - 1] - lowest) / (next - lowest) - 1.0).acosh();
        let rest = (energy - self.values.slice(s![..count]).sum()) / (self.dimension - count).max(1) as f64;
        if last >= 2 * count + self.block && self.values[count - 1] + self.residuals[count - 1] <= FLAT * rest
        {
            // The last wanted eigenvalues are at the edge of a bulk of noise, where the i-th lies (i / m)^⅔ deep.
            let depth = |i: usize| (i as f64 / self.dimension as f64).powf(2.0 / 3.0);
            rate = rate.min(2.0 * (depth(count + self.block) - depth(count)).sqrt());
        }
        // Early Ritz values are spread out, which flatters the gap.
        let filling = (2 * count).saturating_sub(last) as f64 / self.block as f64;
        (factor.ln() / (SPEED_UP * rate.max(1e-3))).max(filling).max(1.0)
    }
}

impl Target<'_> {
    /// For an explicit matrix, whose small eigenvalues gain nothing from further runs.
    pub fn to_rounding(keep: Keep, tol: f64, energy: f64) -> Self {
        Self {
            keep,
            tol,
            energy,
            energy_error: 0.0,
            epsilon: f64::EPSILON,
            mean_size: 0.0,
            can_improve: false,
            promise: None,
        }
    }

    pub fn after(self, locked: &[f64]) -> Self {
        Self { keep: self.keep.after(locked), energy: self.energy - locked.iter().sum::<f64>(), ..self }
    }

    /// Whether better products will be needed anyway, given a lower bound on the largest eigenvalue.
    pub fn is_hopeless(&self, top: f64) -> bool {
        let Keep::Count(count @ 2..) = self.keep else { return false };
        // The last wanted eigenvalue is seldom as much as half the mean of those before it.
        self.can_improve
            && self.tol > 0.0
            && self.floor(top, top) > self.tol * (self.energy - top) / (2 * (count - 1)) as f64
    }

    /// The level at which residuals stop falling, given [`Ritz::rounding_scale`] and this run's largest eigenvalue.
    fn floor(&self, rounding_scale: f64, top: f64) -> f64 {
        KRYLOV_FLOOR * self.epsilon * (rounding_scale.sqrt() + self.mean_size) * top.sqrt()
    }

    pub fn judge(&self, ritz: &Ritz) -> Progress {
        let Ritz { values, ref residuals, .. } = *ritz;
        let wanted = residuals.len();
        let top = values[0].max(0.0);
        let rounding_scale = ritz.rounding_scale.map_or(top, |scale| scale.max(top));
        let floor = self.floor(rounding_scale, top);
        // The residuals that Lanczos reports leave out the rounding of the products, and of the eigensolver.
        let errors = |count: usize| {
            Vec::from_iter(
                residuals.iter().take(count).map(|residual| residual + floor + eigensolver_error(top)),
            )
        };
        let mut count = wanted;
        let mut tol = self.tol;
        // The energy that each vector may miss, which is about r² / θ.
        let mut may_miss = f64::INFINITY;
        if let Some(Promise { accuracy, sum_error, null }) = self.promise {
            if top + residuals[0] <= null.certain_level(rounding_scale.sqrt(), false).powi(2) {
                return Progress::Done(Sure { errors: errors(count), is_all: true, repeated: false });
            }
            let last = values[wanted - 1].max(0.0) + residuals[wanted - 1];
            let hides = |value: f64| floor > value * if tol > 0.0 { tol } else { accuracy };
            if self.can_improve && hides(last) {
                // The lower half of the Ritz values is far too low, so it is guessed from the upper half.
                let settled = wanted.min(values.len().div_ceil(2));
                let may_rise = !ritz.complete && settled < wanted;
                return match may_rise && !hides(values[settled - 1] * settled as f64 / wanted as f64) {
                    true => Progress::StepsLeft(((2 * wanted - values.len()) / ritz.block).max(1) as f64),
                    false => Progress::TooCoarse,
                };
            }
            // The sums round relative to the image of a random start vector, which locking makes smaller.
            let rounding = floor.max(sum_error * self.energy / ritz.dimension as f64);
            if rounding > accuracy.max(tol) * last && last < LOCKED_RANGE * top {
                count = values.iter().take_while(|&&value| value >= LOCKED_RANGE * top).count();
                tol = 0.0;
            }
            // What the vectors miss counts as discarded, which must stay accurate however small it is.
            let error = self.energy_error + ritz_sum_error(self.epsilon, self.energy.abs(), 0.0);
            let rest = self.energy - error - values.slice(s![..wanted]).sum();
            may_miss = accuracy.max(tol) * rest.max(0.0) / wanted as f64;
        }
        let apart = |i: usize, j: usize, margin: f64| {
            values[i] - values[j] > margin * (tol * values[i]).max(4.0 * floor)
        };
        let fills_block =
            |first: usize| first + ritz.block <= values.len() && !apart(first, first + ritz.block - 1, 4.0);
        let allowed = |i: usize| {
            // An eigenvalue just above a large cluster shows in the residual only by its share of the start block.
            let tol = if fills_block(i) {
                tol * (ritz.block as f64 / ritz.dimension as f64).sqrt() / 2.0
            } else {
                tol
            };
            let value = values[i].max(0.0);
            (tol * value).min((may_miss * value).sqrt()).max(floor).max(f64::MIN_POSITIVE)
        };
        let excess = (0..count).map(|i| residuals[i] / allowed(i)).fold(0.0, f64::max);
        if excess > 1.0 {
            return Progress::StepsLeft(ritz.steps_to_shrink(count, excess, self.energy));
        }
        // As many equal eigenvalues as the block is wide may hide more, which matters if smaller ones follow.
        let saturated = (ritz.block - 1..count)
            .find(|&end| !ritz.complete && fills_block(end + 1 - ritz.block) && apart(end, count - 1, 0.5));
        let count = saturated.map_or(count, |end| end + 1);
        Progress::Done(Sure { errors: errors(count), is_all: count == wanted, repeated: saturated.is_some() })
    }
}
