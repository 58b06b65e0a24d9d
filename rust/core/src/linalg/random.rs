//! Seeded random matrices. One stream fills them in row order, so the seed alone decides their values.

use ndarray::Array2;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::base::{Result, zeros};

/// A seeded source of random blocks.
pub struct Random(Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Independent standard normal values.
    pub fn gaussian(&mut self, rows: usize, columns: usize) -> Result<Array2<f64>> {
        self.filled(rows, columns, |random| random.sample(StandardNormal))
    }

    /// Uniform values, which are quicker to draw and do as well where any direction serves.
    pub fn block(&mut self, rows: usize, columns: usize) -> Result<Array2<f64>> {
        self.filled(rows, columns, |random| random.random::<f64>() - 0.5)
    }

    /// The seed of another source.
    pub fn seed(&mut self) -> u64 {
        self.0.random()
    }

    /// Puts the items in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.0);
    }

    fn filled(
        &mut self,
        rows: usize,
        columns: usize,
        draw: impl Fn(&mut Xoshiro256PlusPlus) -> f64,
    ) -> Result<Array2<f64>> {
        let mut block = zeros(rows, columns)?;
        block.map_inplace(|cell| *cell = draw(&mut self.0));
        Ok(block)
    }
}
