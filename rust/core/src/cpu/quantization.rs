//! The noise that rounding to 16-bit integers adds to a matrix, from the steps of its tiles.

use crate::kernel::int16::{NOISE_IN_STEPS, note};
use crate::kernel::tile::Tile;
use crate::pass::Noise;

/// What rounding did to one tile.
pub struct Record {
    corner: [usize; 2],
    squares: f64,
    steps: Vec<f32>,
}

impl Record {
    pub fn new(notes: &Tile<f32>, corner: [usize; 2]) -> Self {
        let squares = notes.row(note::SQUARES).iter().copied().map(f64::from).sum();
        Self { corner, squares, steps: notes.row(note::ROUNDED_STEP).to_vec() }
    }
}

/// The noise in a matrix of this many columns, from the records of all its tiles.
pub fn noise(mut records: Vec<Record>, columns: usize) -> Noise {
    records.sort_unstable_by_key(|record| record.corner);
    let (mut noise, mut down) = (Noise::default(), vec![0.0; columns]);
    for band in records.chunk_by(|a, b| a.corner[0] == b.corner[0]) {
        let (squares, mut across) = (band.iter().map(|record| record.squares).sum::<f64>(), 0.0);
        for (down, &step) in down.iter_mut().zip(band.iter().flat_map(|record| &record.steps)) {
            let variance = (f64::from(step) * NOISE_IN_STEPS).powi(2);
            (*down, across) = (*down + variance * squares, across + variance);
            noise.cell = noise.cell.max(variance);
        }
        noise.row = noise.row.max(across);
    }
    Noise { column: down.into_iter().fold(0.0, f64::max), ..noise }
}
