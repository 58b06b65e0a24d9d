//! The map to scores as one product, for runtimes that know nothing of scaling and whitening.

use ndarray::{Array1, Array2, Axis};

use super::Model;
use crate::base::{Result, ensure_room};
use crate::pass::{Affine, Centre};

/// `scores = (X - origin) weightsᵀ + bias`. Subtracting first keeps the digits that a large mean would cancel.
#[derive(Clone, Debug)]
pub struct Folded {
    /// The mean, or 0 if the model does not centre.
    pub origin: Array1<f64>,
    /// The axes times every factor of a column and of a score, k × p.
    pub weights: Array2<f64>,
    /// The effect of the digits that `origin` lacks.
    pub bias: Array1<f64>,
}

impl Model<'_> {
    /// [`Self::forward`] with its factors folded into the weights.
    pub fn folded(&self) -> Result<Folded> {
        let Affine { reading, weights, gain, .. } = self.forward()?;
        let mut weights = weights.to_array()?;
        ensure_room(2 * weights.ncols())?;
        if let Some(gain) = gain {
            weights *= &gain.insert_axis(Axis(1));
        }
        let uncentred = || Centre::from(Array1::zeros(weights.ncols()));
        let Centre { origin, offset } = reading.centre().cloned().unwrap_or_else(uncentred);
        let bias = -weights.dot(&offset);
        if let Some(scale) = &reading.scale {
            weights *= scale;
        }
        Ok(Folded { origin, weights, bias })
    }
}
