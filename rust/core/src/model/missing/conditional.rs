//! A fitted model as the distribution that fills the gaps of a row.

use crate::base::{Result, ensure_room};
use crate::model::Model;
use crate::pass::Conditional;

/// A model with no noise gets this much, beside its largest standard deviation, or else beside its least. It picks
/// the shortest factors where a row has too few values to tell them, and moves no other row by over 1e-8.
const NOISE_BESIDE_LARGEST: f64 = 1e-6;
const NOISE_BESIDE_LEAST: f64 = 1e-4;

impl Model<'_> {
    /// What [`IncompleteRows`](crate::IncompleteRows) needs.
    pub fn conditional(&self) -> Result<Conditional> {
        let reading = self.residual()?.map.reading;
        let deviations = self.deviations()?;
        let least = deviations.fold(f64::INFINITY, |least, &deviation| deviation.min(least));
        // With p axes, the least variance can play the part of the noise.
        let mut noise = self.noise()?.map_or(least, f64::sqrt);
        if !noise.is_normal() {
            let real = || deviations.iter().copied().filter(|&deviation| deviation > 0.0);
            let bounds = real().reduce(f64::max).zip(real().reduce(f64::min));
            noise = bounds.map_or(1.0, |(largest, least)| {
                (NOISE_BESIDE_LARGEST * largest).min(NOISE_BESIDE_LEAST * least)
            });
        }
        let lengths = deviations.mapv(|deviation| ((deviation / noise).powi(2) - 1.0).max(0.0).sqrt());
        let loadings = self.components.t().to_array()? * lengths;
        ensure_room(loadings.nrows())?;
        Ok(Conditional {
            reading,
            loadings,
            noise_deviation: noise,
            constant_units: self.checked_constant_units().cloned(),
        })
    }
}
