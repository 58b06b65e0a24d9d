//! Columns that have stopped varying under a half-life.
//!
//! The variance of such a column comes from old rows alone, and fades with their share w of the weight. Dividing
//! by it would overflow in the end, and sooner for a row in which the column moves again. So the column counts as
//! constant once `w ≤ eps²`, when the value that it is stuck at is its mean to within rounding.
//!
//! The *recent* marginals, whose weights fade r times as fast, measure w whatever the batches were: the recent
//! variance of a stuck column is `w^(r - 1)` times the other one.

use super::Summary;
use super::summary::stacked;
use crate::base::{Context, Precision, Result};

/// r. A column that still varies passes for stuck only while a value of `eps^-r` standard deviations fades out.
pub const RECENT_RATE: i32 = 4;

impl Summary {
    /// The columns that are stuck in this precision and not yet constant, with their values.
    pub(super) fn stuck_columns(&self, precision: Precision) -> Vec<(usize, f64)> {
        let Some(recent) = &self.recent else { return Vec::new() };
        let share = precision.epsilon().powi(RECENT_RATE - 1);
        let (deviations, recent_deviations) = (self.marginals.deviations(), recent.deviations());
        let stuck = |(j, &deviation): (usize, &f64)| {
            let (negligible, mean) = (share * deviation, recent.moments.centre.origin[j]);
            // The old rows round away beside any other value than 0.
            let value = if mean.abs() > negligible { mean } else { 0.0 };
            (deviation > 0.0 && recent_deviations[j] <= negligible).then_some((j, value))
        };
        deviations.iter().enumerate().filter_map(stuck).collect()
    }

    /// The same rows, as if their stuck columns had always been constant.
    pub(super) fn with_stuck_as_constant(mut self, cx: &Context, precision: Precision) -> Result<Self> {
        for (j, value) in self.stuck_columns(precision) {
            // A substitution mixes the column into others.
            if self.gram.as_ref().is_some_and(|gram| !gram.substitution.is_none()) {
                (self.factor, self.gram) = (Some(stacked(cx, Some(&self), Vec::new())?), None);
            }
            self.recent
                .iter_mut()
                .chain([&mut self.marginals])
                .for_each(|marginals| marginals.fill(j, value));
            self.factor.iter_mut().for_each(|r| r.column_mut(j).fill(0.0));
            if let Some(gram) = &mut self.gram {
                gram.matrix.row_mut(j).fill(0.0);
                gram.matrix.column_mut(j).fill(0.0);
                [gram.exposure[j], gram.allowance[j]] = [0.0; 2];
            }
        }
        Ok(self)
    }
}
