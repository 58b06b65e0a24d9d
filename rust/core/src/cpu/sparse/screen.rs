//! Gaps, and rows and columns of weight 0, in a sparse matrix. Its products cannot skip an entry, so where one must
//! be replaced they read a copy of the stored values. An absent entry is a zero, and never a gap.

use std::borrow::Cow;

use crate::base::{Context, Result, require};
use crate::data::{Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::pass::Reading;

/// A weight of 0 removes a value up to this size from any product.
const HARMLESS: f64 = 1e15;

impl Sparse<'_> {
    /// Whether products would go wrong on the values as they are stored.
    pub(crate) fn needs_screening(&self, reading: &Reading) -> bool {
        reading.gaps.is_some()
            || reading.skips_cells()
                && !with_lines!(self, lines => {
                    lines.values[..self.entries()].iter().fold(true, |all, value| all & (value.widen().abs() <= HARMLESS))
                })
    }

    /// The same with its gaps filled, and zeros for what the reading does not look at.
    pub(super) fn screened(&self, cx: &Context, reading: &Reading) -> Result<Self> {
        require!(
            reading.marker() != 0.0,
            "missing_values=0 cannot be used with sparse X, whose absent entries are zeros"
        );
        let roots = reading.weights.as_ref().map(|weights| weights.roots());
        let mut copy = self.try_clone()?;
        copy.map_values(cx, |row, column, value| {
            if roots.is_some_and(|roots| roots[row] == 0.0) { 0.0 } else { reading.screened(column, value) }
        })?;
        Ok(copy)
    }

    /// [`Self::screened`], if that is needed.
    pub(crate) fn fit_for(&self, cx: &Context, reading: &Reading) -> Result<Cow<'_, Self>> {
        Ok(if self.needs_screening(reading) {
            Cow::Owned(self.screened(cx, reading)?)
        } else {
            Cow::Borrowed(self)
        })
    }
}
