//! The map from data to scores and back: `scores = ((X - mean) / scale) componentsᵀ / deviations`.

use ndarray::Array1;

use super::Model;
use crate::base::Result;
use crate::pass::{Affine, Centring, Reading};

impl<'a> Model<'a> {
    /// From data to scores.
    pub fn forward(&self) -> Result<Affine<'a>> {
        self.scores(self.divisors()?, self.whitening()?)
    }

    /// From scores to data.
    pub fn backward(&self) -> Result<Affine<'a>> {
        Ok(Affine {
            bias: self.centre(None)?.map(|centre| centre.in_units(None)),
            reading: Reading { scale: self.whitening()?, ..Reading::plain(self.float_type()) },
            weights: self.components.t(),
            gain: self.units()?,
        })
    }

    /// From data to scores that are divided by these deviations. A null direction has 0, and whitens to 0.
    pub(super) fn scores(
        &self,
        divisors: Option<&Array1<f64>>,
        deviations: Option<Array1<f64>>,
    ) -> Result<Affine<'a>> {
        let reading = Reading {
            centring: self.centre(divisors)?.map_or(Centring::None, Centring::Explicit),
            scale: divisors.map(|divisors| divisors.recip()),
            masked: divisors.is_some_and(|all| all.iter().any(|divisor| divisor.is_infinite())),
            ..Reading::plain(self.float_type())
        };
        let gain = deviations.map(|all| all.mapv_into(|x| if x == 0.0 { 0.0 } else { x.recip() }));
        Ok(Affine { reading, weights: self.components, gain, bias: None })
    }

    fn whitening(&self) -> Result<Option<Array1<f64>>> {
        self.whiten.then(|| self.deviations()).transpose()
    }
}
