//! Independent noise N in the cells of A, and how far it can move the eigenpairs of `AᵀA`.
//!
//! A random matrix is about as large as the roots of its variances summed along a row and along a column
//! (Bandeira, Boedihardjo and van Handel, 2023). So much noise in one stretch of one column counts for little.

/// Bounds on the variances of the noise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Noise {
    /// In one cell.
    pub cell: f64,
    /// Summed along a row.
    pub row: f64,
    /// Summed along a column, each times the squared norm of its row of A.
    pub column: f64,
}

impl Noise {
    /// That of these rows and some others.
    pub fn merged(self, other: Self) -> Self {
        Self {
            cell: self.cell.max(other.cell),
            row: self.row.max(other.row),
            column: self.column + other.column,
        }
    }

    /// How far it can move a singular value, in a cluster of this many whose squares are about `value`.
    pub(crate) fn shift(&self, value: f64, cluster: f64) -> f64 {
        /// Standard deviations for chance, which counts most in a small cluster.
        const CHANCE: f64 = 3.0;
        let even = cluster * self.cell;
        (even.min(self.row) + even.min(self.column / value) + CHANCE * CHANCE * self.cell).sqrt()
    }

    /// What it can add to a part of A with this sum of squares: its own, and a chance correlation.
    pub(crate) fn energy_error(&self, rows: usize, energy: f64) -> f64 {
        rows as f64 * self.row + 8.0 * (self.cell * energy).sqrt()
    }

    /// The norm of `AᵀN`, for a part of A with this largest value and this sum of values.
    pub(crate) fn crossed(&self, largest: f64, sum: f64) -> f64 {
        (largest * self.row).sqrt() + (sum * self.cell).min(self.column).sqrt()
    }
}
