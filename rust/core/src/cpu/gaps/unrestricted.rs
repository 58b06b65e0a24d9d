//! The E-step for a normal distribution with any covariance, from its inverse P.
//!
//! Given the rest of a row, its gaps m are `N(-(Pₘₘ)⁻¹ (P r)ₘ, (Pₘₘ)⁻¹)`.

use ndarray::{Array2, ArrayView2, s};
use pulp::{Scalar, Simd};

use super::tiles::{GapLoader, GapTile};
use crate::base::{Context, Result, Stripes, chunks, require};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::simd::{axpy, dot, kernel};
use crate::kernel::systems::Systems;
use crate::kernel::tile::Tile;

/// See [`GapSums::Unrestricted`](crate::GapSums::Unrestricted).
pub fn sums(cx: &Context, a: &GapLoader, precision: ArrayView2<f64>) -> Result<Array2<f64>> {
    let ([n, p], height) = (a.shape, a.tile_height());
    require!(precision.dim() == (p, p), "the precision matrix must have {p} rows and columns");
    let precision = Tile::copy_of(precision)?;
    let stripes = Stripes::new(n, height, n as f64 * (p * (4 * p + 256)) as f64, 8 * p * p);
    let scratch = || Ok((GapTile::new()?, Tile::empty()));
    cx.sum(stripes, [p + 2, p], scratch, |(tile, weighted), stripe, sums| {
        for rows in chunks(stripe, height) {
            a.load(rows.clone(), tile)?;
            weighted.reshape(rows.len(), p)?;
            fill(cx.simd, &precision, tile, weighted, sums);
            let (scatter, ahead) =
                (sums.slice_mut(s![..p, ..]), &mut a.ahead(rows.end, rows.len() * p * p / 2));
            gemm(cx.simd, scatter, Update::AddLower, weighted.view().t(), tile.cells.panel(), ahead);
            cx.advance(rows.len())?;
        }
        Ok(())
    })
}

kernel! {
    fn fill<>(simd: S, precision: &Tile<f64>, tile: &mut GapTile, weighted: &mut Tile<f64>, sums: &mut Array2<f64>) {
        fill_in(simd, precision, tile, weighted, sums)
    }
}

/// Fills the gaps, writes each row times its weight, and adds all but the rows' products.
#[inline(always)]
fn fill_in<S: Simd>(
    simd: S,
    precision: &Tile<f64>,
    tile: &mut GapTile,
    weighted: &mut Tile<f64>,
    sums: &mut Array2<f64>,
) {
    let p = sums.ncols();
    let (scatter, rest) = sums.as_slice_mut().expect("it is row-major").split_at_mut(p * p);
    let (total, log_determinant) = rest.split_at_mut(p);
    // Systems differ in size, so they cannot share a vector.
    let mut system = Systems::new(Scalar::new(), 0);
    let mut block = Vec::new();
    let mut pull = Vec::new();
    for i in 0..tile.weights.len() {
        let weight = tile.weights[i];
        let (row, gaps) = tile.row_mut(i);
        if weight != 0.0 && !gaps.is_empty() {
            let pairs =
                || gaps.iter().enumerate().flat_map(|(a, &j)| gaps[..=a].iter().map(move |&l| (j, l)));
            block.clear();
            pairs().for_each(|(j, l)| block.push(precision.row(j)[l]));
            pull.clear();
            for &j in gaps {
                pull.push(-dot(simd, precision.row(j), row));
            }
            system.resize(gaps.len());
            system.set(0, &block, &pull);
            system.factor(f64::MIN_POSITIVE);
            system.solve();
            system.invert();
            gaps.iter().zip(system.solution(0)).for_each(|(&j, value)| row[j] = value);
            pairs().zip(system.moment(0)).for_each(|((j, l), value)| scatter[j * p + l] += weight * value);
            log_determinant[0] += weight * system.log_determinant(0);
        }
        weighted.row_mut(i).iter_mut().zip(&*row).for_each(|(cell, value)| *cell = weight * value);
        axpy(simd, total, weight, row);
    }
}
