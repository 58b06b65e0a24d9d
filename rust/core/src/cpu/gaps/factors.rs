//! The E-step of probabilistic PCA with gaps. [`FactorLayout`] defines its sums.
//!
//! A row with m gaps costs `2 p k + m k² + k³ / 2` multiplications.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};
use pulp::Simd;

use super::posterior::Posterior;
use super::tiles::{GapLoader, GapTile};
use crate::base::{Context, Result, Stripes, chunks, require};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::scatter::scatter;
use crate::kernel::simd::{dot, kernel};
use crate::kernel::systems::{Systems, packed};
use crate::kernel::tile::{LINE, Tile};
use crate::pass::{FactorLayout, FactorSums};

/// Where the factors outweigh the noise by more than this, `‖r‖² - zᵀWᵀr` cancels, and residuals are formed.
const STEEP: f64 = 1e3;
/// Spare cells after the sums.
const SLACK: usize = LINE / size_of::<f64>();

struct Scratch {
    tile: GapTile,
    /// `Wᵀ r` of each row; then z.
    images: Tile<f64>,
    /// z̃ times the row's weight.
    weighted: Tile<f64>,
    residuals: Tile<f64>,
}

pub fn sums(cx: &Context, a: &GapLoader, loadings: ArrayView2<f64>) -> Result<Array2<f64>> {
    let ([n, p], k, height) = (a.shape, loadings.ncols(), a.tile_height());
    require!(loadings.nrows() == p && k > 0, "the loadings must have {p} rows, and a column");
    let layout = FactorLayout { columns: p, factors: k };
    let posterior = Posterior::new(cx, loadings)?;
    let is_steep = posterior.energy() > STEEP * p as f64;
    let transposed = is_steep.then(|| Tile::copy_of(loadings.t())).transpose()?;
    let flops = n as f64 * (4 * p * (k + 8) + k * k * k) as f64;
    let scratch = || {
        let [images, weighted, residuals] = std::array::from_fn(|_| Tile::empty());
        Ok(Scratch { tile: GapTile::new()?, images, weighted, residuals })
    };
    let stripes = Stripes::new(n, height, flops, 8 * layout.cells());
    cx.sum(stripes, [1, layout.cells() + SLACK], scratch, |scratch, stripe, result| {
        // The sums are kept on cache lines, and then moved to the start.
        let result = result.as_slice_mut().expect("it is one row");
        let skip = result.as_ptr().align_offset(LINE).min(SLACK);
        let sums = &mut layout.split(&mut result[skip..]);
        for rows in chunks(stripe, height) {
            a.load(rows.clone(), &mut scratch.tile)?;
            posterior.project(cx.simd, &scratch.tile, &mut scratch.images)?;
            scratch.weighted.reshape(rows.len(), k + 1)?;
            add_moments(cx.simd, &posterior, scratch, !is_steep, sums);
            let cross = ArrayViewMut2::from_shape((k + 1, p), &mut *sums.cross).expect("it has this layout");
            let (weighted, cells) = (scratch.weighted.view(), scratch.tile.cells.panel());
            gemm(
                cx.simd,
                cross,
                Update::Add,
                weighted.t(),
                cells,
                &mut a.ahead(rows.end, (k + 1) * rows.len() * p),
            );
            if let Some(transposed) = &transposed {
                let misfit = misfit(cx, transposed, scratch)?;
                *sums.misfit += misfit;
                *sums.deviance += misfit;
            }
            cx.advance(rows.len())?;
        }
        result.copy_within(skip.., 0);
        result[layout.cells()..].fill(0.0);
        Ok(())
    })
}

/// The weighted sum of `‖r - Wₒ z‖²`, from the residuals themselves.
fn misfit(cx: &Context, transposed: &Tile<f64>, scratch: &mut Scratch) -> Result<f64> {
    let Scratch { tile, images, residuals, .. } = scratch;
    residuals.reshape(tile.weights.len(), transposed.dim()[1])?;
    let ahead = &mut Prefetch::none();
    gemm(cx.simd, residuals.view_mut(), Update::Replace, images.view(), transposed.panel(), ahead);
    let mut residuals = residuals.view_mut();
    residuals -= &tile.cells.view();
    let weighted_square = |(i, weight): (usize, &f64)| {
        let mut row = residuals.slice_mut(s![i, ..]);
        tile.gaps(i).iter().for_each(|&j| row[j] = 0.0);
        weight * row.dot(&row)
    };
    Ok(tile.weights.iter().enumerate().map(weighted_square).sum())
}

kernel! {
    fn add_moments<>(simd: S, posterior: &Posterior, scratch: &mut Scratch, with_misfit: bool, sums: &mut FactorSums<'_>) {
        add_moments_in(simd, posterior, scratch, with_misfit, sums)
    }
}

/// Adds all but the cross products, and leaves z and the weighted z̃ of each row.
#[inline(always)]
fn add_moments_in<S: Simd>(
    simd: S,
    posterior: &Posterior,
    Scratch { tile, images, weighted, .. }: &mut Scratch,
    with_misfit: bool,
    sums: &mut FactorSums,
) {
    let (k, stride) = (posterior.factors(), sums.total.len());
    let mut systems = Systems::new(simd, k);
    let mut matrix = Vec::new();
    let mut moment = vec![0.0; stride];
    let rows = Vec::from_iter(0..tile.weights.len());
    for batch in rows.chunks(Systems::<S>::LANES) {
        posterior.solve(simd, tile, images, batch, &mut systems, &mut matrix);
        systems.invert();
        systems.add_square();
        for (lane, &i) in batch.iter().enumerate() {
            let (weight, weighted) = (tile.weights[i], weighted.row_mut(i));
            let mut explained = 0.0;
            let mut length = 0.0;
            for ((image, weighted), z) in
                images.row_mut(i).iter_mut().zip(&mut *weighted).zip(systems.solution(lane))
            {
                explained += *image * z;
                length += z * z;
                *weighted = weight * z;
                *image = z;
            }
            weighted[k] = weight;
            if weight == 0.0 {
                continue;
            }
            for (cell, value) in moment.iter_mut().zip(systems.moment(lane)) {
                *cell = value;
            }
            moment[packed(k)..][..k].copy_from_slice(images.row(i));
            moment[packed(k) + k] = 1.0;
            let trace: f64 = (0..k).map(|a| moment[packed(a) + a]).sum();
            let r = tile.cells.row(i);
            let misfit = if with_misfit { dot(simd, r, r) - explained - length } else { 0.0 };
            *sums.misfit += weight * misfit;
            *sums.doubt += weight * (k as f64 - (trace - length));
            *sums.deviance += weight * (systems.log_determinant(lane) + misfit + length);
            if weight != 1.0 {
                moment.iter_mut().for_each(|cell| *cell *= weight);
            }
            scatter(simd, sums.total, &moment, &[0]);
            scatter(simd, sums.at_gaps, &moment, tile.gaps(i));
        }
    }
}
