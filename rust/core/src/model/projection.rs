//! The map from data to scores and back. It borrows its axes, so a stored model needs no conversion.

use ndarray::Array1;

use crate::base::{Result, require};
use crate::data::Dense;
use crate::pass::{Affine, Centring, Reading};

/// `scores = ((X - mean) / scale) componentsᵀ / whitening`.
#[derive(Clone, Debug)]
pub struct Projection<'a> {
    /// k × p.
    pub components: Dense<'a>,
    /// One for each feature.
    pub mean: Option<Array1<f64>>,
    /// One for each feature.
    pub scale: Option<Array1<f64>>,
    /// The standard deviation of each score. A null direction has 0, and whitens to 0.
    pub whitening: Option<Array1<f64>>,
}

impl<'a> Projection<'a> {
    /// The standard deviations of the scores. Unlike the variances they cannot overflow.
    pub fn deviations(singular_values: &Array1<f64>, samples: usize) -> Array1<f64> {
        singular_values / (samples.max(2) as f64 - 1.0).sqrt()
    }

    /// Checks that the parts fit each other, which the maps rely on, and drops a scale that does nothing.
    pub fn checked(mut self) -> Result<Self> {
        let [k, p] = self.components.dim();
        for (name, part, len) in
            [("mean_", &self.mean, p), ("scale_", &self.scale, p), ("singular_values_", &self.whitening, k)]
        {
            let found = part.as_ref().map_or(len, Array1::len);
            require!(
                found == len,
                "{name} has {found} values, but components_ of shape ({k}, {p}) needs {len}"
            );
        }
        self.scale.take_if(|scale| scale.iter().all(|&divisor| divisor == 1.0));
        Ok(self)
    }

    /// From data to scores.
    pub fn forward(self) -> Affine<'a> {
        let plain = Reading::plain(self.components.stored().precision());
        let reading = Reading {
            centring: self.mean.map_or(Centring::None, Centring::about),
            scale: self.scale.map(|scale| scale.recip()),
            ..plain
        };
        let gain =
            self.whitening.map(|deviations| deviations.mapv(|x| if x == 0.0 { 0.0 } else { x.recip() }));
        Affine { reading, weights: self.components, gain, bias: None }
    }

    /// From scores to data.
    pub fn backward(self) -> Affine<'a> {
        let reading =
            Reading { scale: self.whitening, ..Reading::plain(self.components.stored().precision()) };
        Affine { reading, weights: self.components.t(), gain: self.scale, bias: self.mean }
    }
}
