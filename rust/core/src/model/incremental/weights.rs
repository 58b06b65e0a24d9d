//! The weights of a stream's rows: those that are given, and the fading of a half-life.

use super::checks::LARGEST_WEIGHT;
use super::stuck::RECENT_RATE;
use crate::base::{Result, buffer, require};
use crate::pass::{RowWeights, check_weights};

/// No weight fades below this share, so that every row is still counted and its root is a normal number.
const FAINTEST: f64 = 1e-250;
/// With a shorter half-life the rows before the last would all be lost.
const LEAST_HALFLIFE: f64 = 0.01;

pub fn check_halflife(halflife: Option<f64>) -> Result<()> {
    let Some(halflife) = halflife else { return Ok(()) };
    require!(
        halflife >= LEAST_HALFLIFE,
        "halflife={halflife} must be a number of rows, at least {LEAST_HALFLIFE}"
    );
    Ok(())
}

/// Refuses bad weights of a batch of n rows, and counts the rows whose weight is above 0.
pub fn check_row_weights(weights: Option<&[f64]>, n: usize) -> Result<usize> {
    let Some(weights) = weights else { return Ok(n) };
    check_weights("sample_weight", weights, n, "rows")?;
    for (position, &weight) in weights.iter().enumerate() {
        require!(
            weight <= LARGEST_WEIGHT,
            "sample_weight holds {weight:e} at position {position}, and IncrementalPCA's limit is {LARGEST_WEIGHT:e}"
        );
    }
    Ok(weights.iter().filter(|&&weight| weight > 0.0).count())
}

/// The share of its weight that a row keeps once this many have followed it.
pub fn fading(rows: usize, halflife: f64) -> f64 {
    (-(rows as f64) / halflife).exp2().max(FAINTEST)
}

/// What the n rows of a batch weigh at its end, or `None` if that is 1 for all.
pub fn of_batch(weights: Option<&[f64]>, n: usize, halflife: Option<f64>) -> Result<Option<RowWeights>> {
    if halflife.is_none() && weights.is_none_or(|weights| weights.iter().all(|&weight| weight == 1.0)) {
        return Ok(None);
    }
    let share = |later| halflife.map_or(1.0, |halflife| fading(later, halflife));
    by_age(weights, n, |weight, later| (weight * share(later)).max(FAINTEST)).map(Some)
}

/// What the n rows of a batch weigh at its end in the recent marginals, where they may fade to 0.
pub fn recent_of_batch(weights: Option<&[f64]>, n: usize, halflife: f64) -> Result<RowWeights> {
    by_age(weights, n, |weight, later| weight.max(FAINTEST) * fading(later, halflife).powi(RECENT_RATE))
}

/// `weigh` of each weight above 0, and of the number of such weights that follow it.
fn by_age(weights: Option<&[f64]>, n: usize, weigh: impl Fn(f64, usize) -> f64) -> Result<RowWeights> {
    let mut faded = buffer::<f64>(n)?;
    let mut later = 0;
    for (row, faded) in faded.iter_mut().enumerate().rev() {
        let weight = weights.map_or(1.0, |weights| weights[row]);
        if weight > 0.0 {
            *faded = weigh(weight, later);
            later += 1;
        }
    }
    RowWeights::of(faded.into_iter().map(f64::sqrt), 1.0)
}
