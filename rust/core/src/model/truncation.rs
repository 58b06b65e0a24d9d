//! What dropping the last axes does to a model's noise.

use super::Model;
use crate::base::{Error, Result};

impl Model<'_> {
    /// The noise variance if only the first k of the K axes stay: `((p - K) noise + Σ_{i > k} variance_i) / (p - k)`.
    pub fn noise_variance_beyond(&self, k: usize) -> Result<f64> {
        let [axes, p] = self.counted_shape();
        let noise = self.noise_variance.ok_or(Error::Missing("noise_variance_"))?;
        if k >= axes.min(p) {
            return Ok(noise);
        }
        // Dividing each term first keeps the sum from overflowing.
        let directions = (p - k) as f64;
        let dropped: f64 = self.deviations()?.iter().skip(k).map(|x| x / directions * x).sum();
        Ok(noise * (p.saturating_sub(axes) as f64 / directions) + dropped)
    }
}
