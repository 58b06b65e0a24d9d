//! Missing cells, which a pass replaces as it reads them.

use half::f16;
use ndarray::Array1;

use crate::base::Element;

/// Which cells are gaps, and what is read in their place.
#[derive(Clone, Debug)]
pub struct Gaps {
    /// A value that marks a gap, as NaN always does. NaN if there is no other.
    pub marker: f64,
    /// What stands in for them.
    pub fill: Fill,
}

/// What a pass reads in the place of a gap.
#[derive(Clone, Debug)]
pub enum Fill {
    /// A finite value for each column, in the units of X.
    Values(Array1<f64>),
    /// 1, and 0 in the place of every other cell. The mean of a column is then its share of gaps.
    Indicator,
}

impl Gaps {
    /// The marker as this type stores it.
    pub(crate) fn stored_marker(marker: f64, element: Element) -> f64 {
        match element {
            Element::F16 => f16::from_f64(marker).into(),
            Element::BF16 | Element::WidenedF8 { .. } if marker.is_normal() => {
                let spacing = marker.abs().log2().floor().exp2() * element.epsilon();
                (marker / spacing).round_ties_even() * spacing
            }
            Element::F32 => f64::from(marker as f32),
            _ => marker,
        }
    }

    /// What is read for a gap in this column.
    pub(crate) fn filler(&self, column: usize) -> f64 {
        match &self.fill {
            Fill::Values(values) => values[column],
            Fill::Indicator => 1.0,
        }
    }

    /// What is read for a stored value of this column.
    pub(crate) fn read(&self, column: usize, value: f64) -> f64 {
        match self.fill {
            _ if value.is_nan() || value == self.marker => self.filler(column),
            Fill::Values(_) => value,
            Fill::Indicator => 0.0,
        }
    }
}
