//! Which reference rows a fit has seen, judged by their residuals.
//!
//! In units of the noise level `ΣQ / (n - 1 - k)`, a fitted row of leverage h has a Q near 1 - h, and a new row
//! near 1 + h. So with the excess e = Q - 1, a set of r rows of which a share f was fitted has `Σ(h - e) = 2 f Σh`,
//! and `e² - h²` has the variance v of Q as its mean, whatever f is.

use ndarray::{Array1, ArrayView1, Zip};

/// A share within this many standard errors of 0, or of 1, is taken for that.
const STANDARD_ERRORS: f64 = 2.5;
/// Even in a set of fitted rows, one whose Q speaks clearly against it counts as new.
const GREATEST_SHARE: f64 = 0.999;

/// For each row, the probability that it is one of the n that were fitted. `q` is in units of the noise level.
/// All are 0 if the rows could as well be new: the leverage is then small beside the spread of Q.
pub fn probability_seen(q: ArrayView1<f64>, leverage: ArrayView1<f64>, n: f64) -> Array1<f64> {
    // No fitted row has a leverage of 1 or more.
    let candidates = || q.iter().zip(leverage).filter(|&(_, &h)| h < 1.0).map(|(q, &h)| (q - 1.0, h));
    let sum = |term: fn(f64, f64) -> f64| candidates().map(|(e, h)| term(e, h)).sum::<f64>();
    let r = candidates().count() as f64;
    // The first estimate is unbiased, but can fall below the spread about the nearer of the two means.
    let variance = sum(|e, h| e * e - h * h).max(sum(|e, h| (e.abs() - h).powi(2))) / r;
    let gap = sum(|_, h| 2.0 * h);
    let share = sum(|e, h| h - e) / gap;
    // The level comes from the fitted rows. That adds to the error for new rows, and takes from it for those.
    let error_if_new = (variance * r * (1.0 + r / n)).sqrt() / gap;
    let error_if_seen = (variance * r * (1.0 - r / n)).sqrt() / gap;
    let deviance = |miss: f64, error: f64| (miss / error).powi(2) + 2.0 * error.ln();
    let is_subset = r < n
        && deviance(share, error_if_new) - deviance(1.0 - share, error_if_seen) > STANDARD_ERRORS.powi(2);
    // Without a level, or without candidates, these are NaN and no test passes.
    if !(is_subset || share > STANDARD_ERRORS * error_if_new) {
        return Array1::zeros(q.len());
    }
    let is_all = is_subset || 1.0 - share < STANDARD_ERRORS * error_if_new;
    let prior = if is_all { GREATEST_SHARE } else { share.min(GREATEST_SHARE) };
    // Bayes' rule, for two normal distributions.
    let odds_new = |q: f64, h: f64| (1.0 - prior) / prior * (2.0 * h * (q - 1.0) / variance).exp();
    Zip::from(q)
        .and(leverage)
        .map_collect(|&q, &h| if h < 1.0 { (1.0 + odds_new(q, h)).recip() } else { 0.0 })
}
