//! What the observed cells of a row say about its factors, when rows are `N(0, W Wᵀ + I)`.
//!
//! The factors are `N(M⁻¹ Wᵀ r, M⁻¹)`, where `M = I + WᵀW - Σ wⱼwⱼᵀ`, summed over the row's gaps j.

use ndarray::{ArrayView2, Axis};
use pulp::Simd;

use super::tiles::GapTile;
use crate::base::{Context, InstructionSet, Result, no_scratch};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::scatter::gather;
use crate::kernel::systems::{Systems, packed};
use crate::kernel::tile::{Panel, Tile, padded};

/// If the gaps leave less than this share of a diagonal cell of M, subtracting them has cost too many digits.
const LEAST_SHARE: f64 = 1e-3;

pub struct Posterior {
    /// W.
    pub loadings: Tile<f64>,
    /// The packed `wⱼwⱼᵀ` of each column.
    products: Tile<f64>,
    /// The packed M of a complete row.
    complete: Vec<f64>,
}

impl Posterior {
    pub fn new(cx: &Context, loadings: ArrayView2<f64>) -> Result<Self> {
        let (p, k) = loadings.dim();
        let loadings = Tile::copy_of(loadings)?;
        let mut products = Tile::shared_zeros(cx, p, padded::<f64>(packed(k)))?;
        let flops = 16.0 * (p * packed(k)) as f64;
        cx.for_parts(flops, products.view_mut(), (Axis(0), 1), no_scratch, |(), columns, mut part| {
            for (j, row) in columns.zip(part.rows_mut()) {
                let (w, row) = (loadings.row(j), row.into_slice().expect("rows are contiguous"));
                for (a, &entry) in w.iter().enumerate() {
                    row[packed(a)..][..=a].iter_mut().zip(w).for_each(|(cell, other)| *cell = entry * other);
                }
            }
            Ok(())
        })?;
        let mut complete = vec![0.0; products.dim()[1]];
        for j in 0..p {
            complete.iter_mut().zip(products.row(j)).for_each(|(sum, product)| *sum += product);
        }
        (0..k).for_each(|a| complete[packed(a) + a] += 1.0);
        Ok(Self { loadings, products, complete })
    }

    /// k.
    pub fn factors(&self) -> usize {
        self.loadings.dim()[1]
    }

    /// `tr WᵀW`.
    pub fn energy(&self) -> f64 {
        (0..self.factors()).map(|a| self.complete[packed(a) + a] - 1.0).sum()
    }

    /// Writes `Wᵀ r` for each row.
    pub fn project(&self, set: InstructionSet, tile: &GapTile, images: &mut Tile<f64>) -> Result<()> {
        images.reshape(tile.weights.len(), self.factors())?;
        let (rows, loadings) = (tile.cells.view(), self.loadings.panel());
        gemm(set, images.view_mut(), Update::Replace, rows, loadings, &mut Prefetch::none());
        Ok(())
    }

    /// Factors and solves the systems of these rows, one in each lane.
    #[inline(always)]
    pub fn solve<S: Simd>(
        &self,
        simd: S,
        tile: &GapTile,
        images: &Tile<f64>,
        rows: &[usize],
        systems: &mut Systems<S>,
        matrix: &mut Vec<f64>,
    ) {
        // Spare lanes repeat the last row: stale factors could turn subnormal, which is slow.
        for lane in 0..Systems::<S>::LANES {
            if let Some(&row) = rows.get(lane) {
                self.precision(simd, tile.gaps(row), matrix);
            }
            systems.set(lane, matrix, images.row(rows[lane.min(rows.len() - 1)]));
        }
        systems.factor(1.0);
        systems.solve();
    }

    /// Writes M.
    #[inline(always)]
    fn precision<S: Simd>(&self, simd: S, gaps: &[usize], matrix: &mut Vec<f64>) {
        let ([p, k], Panel { cells, stride, .. }) = (self.loadings.dim(), self.products.panel());
        matrix.resize(self.complete.len(), 0.0);
        if 2 * gaps.len() <= p {
            gather(simd, matrix, cells, stride, gaps);
            matrix.iter_mut().zip(&self.complete).for_each(|(cell, whole)| *cell = whole - *cell);
            if (0..k).map(|a| packed(a) + a).all(|at| matrix[at] >= LEAST_SHARE * self.complete[at]) {
                return;
            }
        }
        let mut gaps = gaps.iter().peekable();
        let observed = Vec::from_iter((0..p).filter(|j| gaps.next_if(|&gap| gap == j).is_none()));
        gather(simd, matrix, cells, stride, &observed);
        (0..k).for_each(|a| matrix[packed(a) + a] += 1.0);
    }
}
