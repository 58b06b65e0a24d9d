//! Independent noise N in the cells of A, and how far it can move the eigenpairs of `AᵀA`.
//!
//! A random matrix is about as large as the roots of its variances summed along a row and along a column
//! (Bandeira, Boedihardjo and van Handel, 2023). So much noise in one stretch of one column counts for little.

use ndarray::{Array1, ArrayView1};

/// Bounds on the variances of the noise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Noise {
    /// In one cell of each column. It is empty if there is no noise.
    pub peaks: Vec<f64>,
    /// Summed along a row.
    pub row: f64,
    /// Summed along a column, each times the squared norm of its row of A.
    pub column: f64,
    /// Whether the values were multiplied as integers, whose sums do not round.
    pub has_integer_sums: bool,
}

impl Noise {
    /// That of whole numbers.
    pub(crate) fn of_exact_integers() -> Self {
        Self { has_integer_sums: true, ..Self::default() }
    }

    /// Takes in that of other rows.
    pub fn merge(&mut self, other: &Self) {
        self.peaks.resize(self.peaks.len().max(other.peaks.len()), 0.0);
        self.peaks.iter_mut().zip(&other.peaks).for_each(|(peak, other)| *peak = peak.max(*other));
        self.row = self.row.max(other.row);
        self.column += other.column;
        self.has_integer_sums &= other.has_integer_sums;
    }

    /// The largest variance in any cell.
    pub fn cell(&self) -> f64 {
        self.peaks.iter().copied().fold(0.0, f64::max)
    }

    /// How far it can move a singular value with each of these squares, in a cluster of this many.
    pub(crate) fn shifts(&self, values: ArrayView1<f64>, cluster: f64) -> Array1<f64> {
        /// Standard deviations for chance, which counts most in a small cluster.
        const CHANCE: f64 = 3.0;
        let cell = self.cell();
        let even = cluster * cell;
        values.mapv(|value| {
            (even.min(self.row) + even.min(self.column / value) + CHANCE * CHANCE * cell).sqrt()
        })
    }

    /// What it can add to a part of A with this sum of squares: its own, and a chance correlation.
    pub(crate) fn energy_error(&self, rows: usize, energy: f64) -> f64 {
        rows as f64 * self.row + 8.0 * (self.cell() * energy).sqrt()
    }

    /// The norm of `AᵀN`, for a part of A with this largest value and this sum of values.
    pub(crate) fn crossed(&self, largest: f64, sum: f64) -> f64 {
        (largest * self.row).sqrt() + (sum * self.cell()).min(self.column).sqrt()
    }
}
