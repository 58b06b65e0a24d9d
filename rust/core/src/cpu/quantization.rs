//! The noise that quantizing to int16 adds to a matrix, from the steps of its tiles.
//!
//! In tile t the error of a value in column j has a variance of at most `v[t, j] = (step[t, j] / 2)²`.

use crate::kernel::quantize::{NOISE_IN_STEPS, note};
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::Noise;

/// The terms of a [`Noise`] over some tiles of whole rows.
#[derive(Default)]
pub struct NoiseSums {
    /// `maxₜ v[t, j]` for each column.
    peaks: Vec<f64>,
    /// `maxₜ Σⱼ v[t, j]`.
    row: f64,
    /// `Σₜ v[t, j] ‖tile t‖²` for each column.
    columns: Vec<f64>,
}

impl NoiseSums {
    /// Takes in a tile, by its notes.
    pub fn add_tile<T: Real>(&mut self, notes: &Tile<T>) {
        let squares: f64 = notes.row(note::SQUARES).iter().map(|square| square.widen()).sum();
        let mut row = 0.0;
        self.columns.resize(notes.dim()[1], 0.0);
        self.peaks.resize(notes.dim()[1], 0.0);
        for ((column, peak), step) in
            self.columns.iter_mut().zip(&mut self.peaks).zip(notes.row(note::NOISE_STEP))
        {
            let variance = (step.widen() * NOISE_IN_STEPS).powi(2);
            *column += variance * squares;
            row += variance;
            *peak = if variance > *peak { variance } else { *peak };
        }
        self.row = self.row.max(row);
    }

    /// Takes in the tiles of later rows.
    pub fn merge(&mut self, other: &Self) {
        self.peaks.iter_mut().zip(&other.peaks).for_each(|(peak, other)| *peak = peak.max(*other));
        self.row = self.row.max(other.row);
        self.columns.iter_mut().zip(&other.columns).for_each(|(column, more)| *column += more);
    }

    pub fn finish(self) -> Noise {
        let column = self.columns.into_iter().fold(0.0, f64::max);
        Noise { has_integer_sums: !self.peaks.is_empty(), peaks: self.peaks, row: self.row, column }
    }
}
