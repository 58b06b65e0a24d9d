//! Control limits: the T² and the Q that a share of normal new rows stay below.

use ndarray::{Array1, ArrayView1, Zip};
use statrs::distribution::{ContinuousCDF, FisherSnedecor, Gamma};

use super::Model;
use super::gaussian::real_components;
use super::seen_rows::probability_seen;
use crate::base::{Error, Result, ensure_room, require};

/// The gamma distribution takes longer the narrower it is. At this shape it is normal to 2e-4.
const MAX_SHAPE: f64 = 1e8;
/// How nearly the sums of T² and Q over the fitted rows equal their values in theory: under the solvers that
/// converge, in float32; and under the randomized one.
const CONVERGED: f64 = 1e-4;
const APPROXIMATE: f64 = 0.05;
/// Below this mean leverage, looking for fitted rows is not worth a pass for T².
const NEGLIGIBLE_LEVERAGE: f64 = 1e-4;

/// Thresholds that a share of normal rows stay below.
#[derive(Clone, Copy, Debug)]
pub struct ControlLimits {
    /// For Hotelling's T².
    pub t2: f64,
    /// For the squared residual Q.
    pub q: f64,
}

impl Model<'_> {
    /// The limits for new rows at this confidence, given Q on reference rows. Some of those may have been
    /// fitted, and `t2` must give their T² if it is called.
    ///
    /// A new row's T² is k (n² - 1) / (n (n - k)) times an F(k, n - k) variable. The fit has moved towards its own
    /// rows, so their residuals are first divided by 1 - h, with the leverage h = 1/n + T² / (n - 1). That is
    /// about what each would be had it been left out.
    pub fn control_limits(
        &self,
        q: ArrayView1<f64>,
        t2: impl FnOnce() -> Result<Array1<f64>>,
        confidence: f64,
    ) -> Result<ControlLimits> {
        require!(
            0.0 < confidence && confidence < 1.0,
            "confidence={confidence} must lie strictly between 0 and 1"
        );
        require!(q.len() >= 2, "control limits need at least 2 reference rows, not {}", q.len());
        let samples = self.samples.ok_or(Error::Missing("n_samples_"))?;
        let real = real_components(&self.deviations()?);
        require!(real < samples, "n_samples_={samples} rows cannot vary along {real} components");
        let (n, k) = (samples as f64, real as f64);
        ensure_room(3 * q.len())?;
        let mut q = q.to_owned();
        if (k + 1.0) / n > NEGLIGIBLE_LEVERAGE {
            let t2 = t2()?;
            require!(t2.len() == q.len(), "T² has {} values, but Q has {}", t2.len(), q.len());
            ensure_room(5 * q.len())?;
            let leverage = 1.0 / n + &t2 / (n - 1.0);
            let is_whole =
                q.len() == samples && self.are_fitted_rows(t2.sum() / (n - 1.0), q.sum() / (n - 1.0), k);
            if real + 1 == samples && real < self.counted_shape()[1] {
                let exact = leverage.iter().filter(|&h| (h - 1.0).abs() <= CONVERGED).count();
                require!(
                    !is_whole && 2 * exact <= q.len(),
                    "{real} components fit these {} rows exactly, so they say nothing about Q; give rows \
                     that the fit has not seen, or keep fewer components",
                    if is_whole { samples } else { exact }
                );
            }
            let seen = if is_whole {
                Array1::ones(samples)
            } else {
                let level = self.discarded().unwrap_or(0.0) * (n - 1.0) / (n - 1.0 - k);
                probability_seen((&q / level).view(), leverage.view(), n)
            };
            // Below the accuracy of T², 1 - h is rounding.
            Zip::from(&mut q)
                .and(&leverage)
                .and(&seen)
                .for_each(|q, h, seen| *q /= (1.0 - h).max(CONVERGED).powf(2.0 * seen));
        }
        let t2 = FisherSnedecor::new(k, n - k)
            .map_or(0.0, |f| k * (n * n - 1.0) / (n * (n - k)) * quantile(&f, confidence));
        Ok(ControlLimits { t2, q: limit_of_sample(q, confidence) })
    }

    /// Over the fitted rows, in any order, ΣT² / (n - 1) = k and ΣQ / (n - 1) = (p - k) σ².
    fn are_fitted_rows(&self, t2: f64, q: f64, real: f64) -> bool {
        let is_near = |found: f64, expected: f64, share: f64| (found - expected).abs() <= share * expected;
        // A close match of T² is enough: σ² may be missing, or date from before components were dropped.
        if real > 0.0 && is_near(t2, real, CONVERGED) {
            return true;
        }
        // Approximate axes leave the fitted rows less than σ² says, and any axes leave other rows more.
        let is_fitted_q = |rest: f64| is_near(q, rest, APPROXIMATE) && q <= rest * (1.0 + CONVERGED);
        is_near(t2, real, APPROXIMATE) && self.discarded().is_some_and(is_fitted_q)
    }
}

/// What a new value stays below with probability c, given r values: their order statistic at c (r + 1), which
/// assumes no distribution. Beyond the largest value, a gamma distribution extrapolates.
fn limit_of_sample(mut values: Array1<f64>, confidence: f64) -> f64 {
    let r = values.len() as f64;
    let rank = (confidence * (r + 1.0)).max(1.0);
    let largest = values.fold(0.0, |a, &b| b.max(a));
    if largest == 0.0 {
        return 0.0;
    }
    if rank >= r {
        // In units of the largest value, no cube overflows.
        return largest * if rank > r { gamma_limit(values / largest, confidence).max(1.0) } else { 1.0 };
    }
    let values = values.as_slice_memory_order_mut().expect("an owned copy is contiguous");
    let (_, &mut below, above) = values.select_nth_unstable_by(rank as usize - 1, f64::total_cmp);
    below + rank.fract() * (above.iter().copied().fold(largest, f64::min) - below)
}

/// The quantile of the shifted gamma distribution with the values' mean m, variance v and third cumulant κ₃:
/// m + (Gₐ⁻¹(c) - a) √(v / a), with a = 4 v³ / κ₃². Any weighted sum of χ² variables has κ₃ ≥ 2 v² / m.
fn gamma_limit(values: Array1<f64>, confidence: f64) -> f64 {
    let r = values.len() as f64;
    let mean = values.sum() / r;
    let variance = values.var(1.0);
    let third = (values - mean).powi(3).sum() * r / ((r - 1.0) * (r - 2.0).max(1.0));
    let third = third.max(2.0 * variance * variance / mean);
    let shape = (4.0 * variance.powi(3) / (third * third)).min(MAX_SHAPE);
    Gamma::new(shape, shape)
        .map_or(mean, |gamma| mean + (quantile(&gamma, confidence) - 1.0) * (shape * variance).sqrt())
}

/// The quantile of a distribution on the positive numbers, by bisection of its logarithm. statrs's own
/// inverses lose accuracy, or panic, at the millions of degrees of freedom that large fits have.
fn quantile(distribution: &impl ContinuousCDF<f64, f64>, probability: f64) -> f64 {
    let (mut low, mut high) = (-100.0f64, 100.0);
    for _ in 0..60 {
        let middle = (low + high) / 2.0;
        *(if distribution.cdf(middle.exp()) < probability { &mut low } else { &mut high }) = middle;
    }
    high.exp()
}
