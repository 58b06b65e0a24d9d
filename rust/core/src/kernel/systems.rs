//! Small positive definite systems `M z = b`, one in each vector lane, by `M = L D Lᵀ`.
//!
//! Symmetric matrices are packed: the rows of the lower triangle, one after the other.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

/// A pivot below this share of its diagonal cell is rounding error, and is raised to it.
const LEAST_PIVOT: f64 = 1e-15;

/// The cells of a packed matrix of this dimension, and so where that row of a larger one starts.
#[inline(always)]
pub const fn packed(dimension: usize) -> usize {
    dimension * (dimension + 1) / 2
}

/// As many systems as a vector has lanes.
pub struct Systems<S: Simd> {
    simd: S,
    /// M; then L, with D⁻¹ on its diagonal.
    matrix: Vec<S::f64s>,
    /// b; then z.
    vector: Vec<S::f64s>,
    /// `z zᵀ + M⁻¹`.
    moment: Vec<S::f64s>,
    work: Vec<S::f64s>,
}

impl<S: Simd> Systems<S> {
    // Not `simd::lanes`: on arm64 that counts a NEON register, even for `Scalar`.
    pub const LANES: usize = size_of::<S::f64s>() / size_of::<f64>();

    #[inline(always)]
    pub fn new(simd: S, dimension: usize) -> Self {
        let mut systems = Self { simd, matrix: vec![], vector: vec![], moment: vec![], work: vec![] };
        systems.resize(dimension);
        systems
    }

    #[inline(always)]
    pub fn resize(&mut self, dimension: usize) {
        let zero = self.simd.splat_f64s(0.0);
        self.matrix.resize(packed(dimension), zero);
        self.moment.resize(packed(dimension), zero);
        self.vector.resize(dimension, zero);
        self.work.resize(dimension, zero);
    }

    /// Puts a system in a lane. Lanes do not affect each other, so the others may hold anything.
    #[inline(always)]
    pub fn set(&mut self, lane: usize, matrix: &[f64], vector: &[f64]) {
        for (cells, values) in [(&mut self.matrix, matrix), (&mut self.vector, vector)] {
            for (cell, &value) in cast_slice_mut::<_, f64>(cells).chunks_exact_mut(Self::LANES).zip(values) {
                cell[lane] = value;
            }
        }
    }

    /// Replaces M by its factors. `least` is a known lower bound on the pivots, above 0.
    #[inline(always)]
    pub fn factor(&mut self, least: f64) {
        let simd = self.simd;
        for i in 0..self.vector.len() {
            let (above, rest) = self.matrix.split_at_mut(packed(i));
            let (row, scaled) = (&mut rest[..=i], &mut self.work[..i]);
            let mut pivot = row[i];
            for j in 0..i {
                let earlier = &above[packed(j)..][..=j];
                let mut cell = row[j];
                for (&minus, &factor) in scaled[..j].iter().zip(earlier) {
                    cell = simd.mul_add_e_f64s(minus, factor, cell);
                }
                scaled[j] = simd.neg_f64s(cell);
                row[j] = simd.mul_f64s(cell, earlier[j]);
                pivot = simd.mul_add_e_f64s(scaled[j], row[j], pivot);
            }
            let floor = simd.mul_f64s(row[i], simd.splat_f64s(LEAST_PIVOT));
            pivot = simd.max_f64s(pivot, simd.max_f64s(floor, simd.splat_f64s(least)));
            row[i] = simd.div_f64s(simd.splat_f64s(1.0), pivot);
        }
    }

    /// Replaces b by z, after [`Self::factor`].
    #[inline(always)]
    pub fn solve(&mut self) {
        let (simd, z) = (self.simd, &mut self.vector[..]);
        for i in 0..z.len() {
            let mut sum = simd.splat_f64s(0.0);
            for (&factor, &earlier) in self.matrix[packed(i)..][..i].iter().zip(&*z) {
                sum = simd.mul_add_e_f64s(factor, earlier, sum);
            }
            z[i] = simd.sub_f64s(z[i], sum);
        }
        for (i, entry) in z.iter_mut().enumerate() {
            *entry = simd.mul_f64s(*entry, self.matrix[packed(i) + i]);
        }
        for i in (0..z.len()).rev() {
            let minus = simd.neg_f64s(z[i]);
            add_multiple(simd, &mut z[..i], minus, &self.matrix[packed(i)..]);
        }
    }

    /// Forms `M⁻¹ = L⁻ᵀ D⁻¹ L⁻¹`, after [`Self::factor`]. It leaves L⁻¹ in place of L.
    #[inline(always)]
    pub fn invert(&mut self) {
        let simd = self.simd;
        for i in 0..self.vector.len() {
            let (above, rest) = self.matrix.split_at_mut(packed(i));
            let row = &mut rest[..=i];
            for j in 0..i {
                let minus = simd.neg_f64s(row[j]);
                row[j] = minus;
                add_multiple(simd, &mut row[..j], minus, &above[packed(j)..]);
            }
            for j in 0..i {
                let weighted = simd.mul_f64s(row[j], row[i]);
                add_multiple(simd, &mut self.moment[packed(j)..][..=j], weighted, row);
                self.moment[packed(i) + j] = weighted;
            }
            self.moment[packed(i) + i] = row[i];
        }
    }

    /// Adds `z zᵀ` to the inverse.
    #[inline(always)]
    pub fn add_square(&mut self) {
        for (i, &entry) in self.vector.iter().enumerate() {
            add_multiple(self.simd, &mut self.moment[packed(i)..][..=i], entry, &self.vector);
        }
    }

    #[inline(always)]
    fn lane(cells: &[S::f64s], lane: usize) -> impl Iterator<Item = f64> {
        cast_slice::<_, f64>(cells).chunks_exact(Self::LANES).map(move |cell| cell[lane])
    }

    /// z.
    #[inline(always)]
    pub fn solution(&self, lane: usize) -> impl Iterator<Item = f64> {
        Self::lane(&self.vector, lane)
    }

    /// The packed inverse, with whatever was added to it.
    #[inline(always)]
    pub fn moment(&self, lane: usize) -> impl Iterator<Item = f64> {
        Self::lane(&self.moment, lane)
    }

    /// A cell of `L D^½`, on or below the diagonal.
    pub fn root(&self, lane: usize, row: usize, column: usize) -> f64 {
        let cell = |i, j| cast_slice::<_, f64>(&self.matrix)[(packed(i) + j) * Self::LANES + lane];
        (if row == column { 1.0 } else { cell(row, column) }) / cell(column, column).sqrt()
    }

    /// `log det M`, after [`Self::factor`].
    #[inline(always)]
    pub fn log_determinant(&self, lane: usize) -> f64 {
        let cells = cast_slice::<_, f64>(&self.matrix);
        let mut log = 0.0;
        let mut product = 1.0_f64;
        for i in 0..self.vector.len() {
            product *= cells[(packed(i) + i) * Self::LANES + lane];
            if !(1e-150..1e150).contains(&product) {
                log += std::mem::replace(&mut product, 1.0).ln();
            }
        }
        -(log + product.ln())
    }
}

/// `y += factor x`, as far as y goes.
#[inline(always)]
fn add_multiple<S: Simd>(simd: S, y: &mut [S::f64s], factor: S::f64s, x: &[S::f64s]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y = simd.mul_add_e_f64s(factor, x, *y);
    }
}
