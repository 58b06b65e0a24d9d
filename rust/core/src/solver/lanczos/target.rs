//! When Ritz pairs are good enough, and which of them are certain to be the leading ones.

use ndarray::{Array1, Zip, s};

use crate::linalg::Keep;

/// Residuals stop falling at this many eps times the size of the products' rounding.
pub const FLOOR: f64 = 2.0;
/// Only pairs within this factor of a run's largest are locked ahead of much smaller ones. The error in
/// their vectors then stays at the level of a backward-stable SVD.
const LOCKED_RANGE: f64 = 1e-2;
/// Lanczos outruns the Chebyshev bound by about this much, as it deflates what has converged.
const SPEED_UP: f64 = 1.6;

/// The largest value of pure noise is at most 4 times the mean one.
const FLAT: f64 = 4.5;

/// What a run has to find.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub keep: Keep,
    pub tol: f64,
    /// The sum of all values that are not locked.
    pub energy: f64,
    pub energy_error: f64,
    /// The relative rounding of the products.
    pub epsilon: f64,
    /// What they round relative to, beside the largest singular value: a mean that is subtracted afterwards.
    pub mean_size: f64,
    /// Whether there are more accurate products to turn to.
    pub can_improve: bool,
    /// For an operator made of passes over data: the relative accuracy that each value needs, and the level,
    /// given the largest value, up to which values are null.
    pub promise: Option<(f64, &'a dyn Fn(f64) -> f64)>,
}

/// The state of a run.
pub struct Ritz<'a> {
    /// Every Ritz value, descending.
    pub values: &'a Array1<f64>,
    /// Those of the wanted pairs.
    pub residuals: Array1<f64>,
    pub block: usize,
    /// The largest locked value.
    pub largest: Option<f64>,
    /// Whether the basis fills the space.
    pub complete: bool,
    /// The dimension of that space.
    pub order: usize,
}

/// The leading pairs that need no more work.
pub struct Sure {
    pub count: usize,
    /// Whether they are all that is wanted.
    pub is_all: bool,
    /// Whether the last value may have more copies.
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

    /// The steps that shrink the residuals of the first `count` pairs by this factor, from the gap below them.
    fn steps_to_shrink(&self, count: usize, factor: f64, energy: f64) -> f64 {
        let last = self.values.len() - 1;
        let (lowest, next) = (self.values[last], self.values[last.min(count - 1 + self.block)]);
        let mut rate = (2.0 * (self.values[count - 1] - lowest) / (next - lowest) - 1.0).acosh();
        let rest = (energy - self.values.slice(s![..count]).sum()) / (self.order - count).max(1) as f64;
        if last >= 2 * count + self.block && self.values[count - 1] + self.residuals[count - 1] <= FLAT * rest
        {
            // The last wanted values are at the edge of a bulk of noise, where the i-th lies (i / order)^⅔ deep.
            let depth = |i: usize| (i as f64 / self.order as f64).powf(2.0 / 3.0);
            rate = rate.min(2.0 * (depth(count + self.block) - depth(count)).sqrt());
        }
        // Early Ritz values are spread out, which flatters the gap.
        let filling = (2 * count).saturating_sub(last) as f64 / self.block as f64;
        (factor.ln() / (SPEED_UP * rate.max(1e-3))).max(filling).max(1.0)
    }
}

impl Target<'_> {
    /// For an explicit matrix, whose small values gain nothing from further runs.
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

    /// Whether better products will be needed anyway, given a lower bound on the largest value.
    pub fn is_hopeless(&self, top: f64) -> bool {
        let Keep::Count(count @ 2..) = self.keep else { return false };
        // The last wanted value is seldom as much as half the mean of those before it.
        self.can_improve
            && self.tol > 0.0
            && self.floor(top, top) > self.tol * (self.energy - top) / (2 * (count - 1)) as f64
    }

    /// The level at which residuals stop falling, given the largest value of all runs and of this one.
    fn floor(&self, largest: f64, top: f64) -> f64 {
        FLOOR * self.epsilon * (largest.sqrt() + self.mean_size) * top.sqrt()
    }

    pub fn judge(&self, ritz: &Ritz) -> Progress {
        let (values, residuals, wanted) = (ritz.values, &ritz.residuals, ritz.residuals.len());
        let (top, epsilon) = (values[0].max(0.0), self.epsilon);
        let largest = ritz.largest.unwrap_or(top);
        let floor = self.floor(largest, top);
        let (mut count, mut tol, mut share) = (wanted, self.tol, f64::INFINITY);
        if let Some((promise, null_level)) = self.promise {
            if top + residuals[0] <= null_level(largest) {
                return Progress::Done(Sure { count, is_all: true, repeated: false });
            }
            let last = values[wanted - 1].max(0.0) + residuals[wanted - 1];
            let hides = |value: f64| floor > value * if tol > 0.0 { tol } else { promise };
            if self.can_improve && hides(last) {
                // The lower half of the Ritz values is far too low, so it is guessed from the upper half.
                let settled = wanted.min(values.len().div_ceil(2));
                let may_rise = !ritz.complete && settled < wanted;
                return match may_rise && !hides(values[settled - 1] * settled as f64 / wanted as f64) {
                    true => Progress::StepsLeft(((2 * wanted - values.len()) / ritz.block).max(1) as f64),
                    false => Progress::TooCoarse,
                };
            }
            if floor > promise.max(tol) * last && last < LOCKED_RANGE * top {
                (count, tol) = (values.iter().take_while(|&&value| value >= LOCKED_RANGE * top).count(), 0.0);
            }
            // What the vectors miss counts as discarded, which must stay accurate however small it is.
            let rest =
                self.energy * (1.0 - 8.0 * epsilon) - self.energy_error - values.slice(s![..wanted]).sum();
            share = promise.max(tol) * rest.max(0.0) / wanted as f64;
        }
        let apart = |i: usize, j: usize, margin: f64| {
            values[i] - values[j] > margin * (tol * values[i]).max(4.0 * floor)
        };
        let fills_block =
            |first: usize| first + ritz.block <= values.len() && !apart(first, first + ritz.block - 1, 4.0);
        let allowed = |i: usize| {
            // A value just above a large cluster shows in the residual only by its share of the start block.
            let tol =
                if fills_block(i) { tol * (ritz.block as f64 / ritz.order as f64).sqrt() / 2.0 } else { tol };
            let value = values[i].max(0.0);
            (tol * value).min((share * value).sqrt()).max(floor).max(f64::MIN_POSITIVE)
        };
        let excess = (0..count).map(|i| residuals[i] / allowed(i)).fold(0.0, f64::max);
        if excess > 1.0 {
            return Progress::StepsLeft(ritz.steps_to_shrink(count, excess, self.energy));
        }
        // As many equal values as the block is wide may hide more, which matters if smaller ones follow.
        let saturated = (ritz.block - 1..count)
            .find(|&end| !ritz.complete && fills_block(end + 1 - ritz.block) && apart(end, count - 1, 0.5));
        let count = saturated.map_or(count, |end| end + 1);
        Progress::Done(Sure { count, is_all: count == wanted, repeated: saturated.is_some() })
    }
}
