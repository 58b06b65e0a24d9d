//! The factor R in `A Q = U R`, where U is orthonormal, by tall-skinny QR (Demmel et al., 2012).

use ndarray::{Array2, ArrayView2};

use super::load::Loader;
use crate::base::{Context, Result, Stripes, chunks};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::tile::Tile;
use crate::linalg::{MAX_CALLERS, Triangle, factor_from_gram, mirror_lower, stack_factors};

/// Merging two factors costs about as much as a square block of rows, so a stripe has this many such blocks.
const SQUARES_PER_STRIPE: usize = 16;

/// R of `A Q`, or of A. Each stripe's rows are folded into an R of its own, and those merge in pairs.
pub fn factor(cx: &Context, a: &Loader<f64>, q: Option<ArrayView2<f64>>) -> Result<Array2<f64>> {
    let [n, p] = a.shape;
    let width = q.map_or(p, |q| q.ncols());
    let q = q.map(Tile::copy_of).transpose()?;
    // Solvers pass vectors whose images are nearly orthogonal, and then products do at a fifth of the cost.
    if let Some(q) = &q
        && let Some(r) = factor_from_gram(cx, image_gram(cx, a, q)?)?
    {
        return Ok(r);
    }
    let squares = n / width.max(1);
    let stripes = Stripes::new(n, 8, 4.0 * n as f64 * (p * width) as f64, 8 * width * width)
        .at_most((squares / SQUARES_PER_STRIPE).clamp(2, MAX_CALLERS).min(squares));
    cx.begin_pass(n);
    cx.reduce(
        stripes,
        || Ok([Tile::empty(), Tile::empty()]),
        |[tile, image], stripe, _| {
            let mut triangle = Triangle::new(stripe.len(), width)?;
            for rows in chunks(stripe, a.tile_height()) {
                let mut block = a.load(rows.clone(), 0..p, tile)?;
                if let Some(q) = &q {
                    let ahead = &mut a.ahead(rows.end..rows.end + rows.len(), 0..p, block.len() * width);
                    image.reshape(rows.len(), width)?;
                    gemm(cx.simd, image.view_mut(), Update::Replace, block, q.panel(), ahead);
                    block = image.view();
                }
                triangle.add(cx, block)?;
                cx.advance(rows.len())?;
            }
            triangle.finish(cx)
        },
        |upper, lower| stack_factors(cx, &[upper.view(), lower.view()]).map(|both| *upper = both),
    )
}

/// `(A Q)ᵀ (A Q)`.
fn image_gram(cx: &Context, a: &Loader<f64>, q: &Tile<f64>) -> Result<Array2<f64>> {
    let [n, p] = a.shape;
    let width = q.dim()[1];
    let height = a.tile_height().max(64);
    let stripes = Stripes::new(n, height, 2.0 * n as f64 * (p * width) as f64, 8 * width * width);
    let scratch = || Ok([Tile::empty(), Tile::empty()]);
    cx.begin_pass(n);
    let mut products = cx.sum(stripes, [width, width], scratch, |[tile, image], stripe, products| {
        for rows in chunks(stripe, height) {
            let ahead = &mut a.ahead(rows.end..rows.end + height, 0..p, height * p * width);
            image.reshape(rows.len(), width)?;
            let block = a.load(rows.clone(), 0..p, tile)?;
            gemm(cx.simd, image.view_mut(), Update::Replace, block, q.panel(), ahead);
            gemm(cx.simd, products.view_mut(), Update::AddLower, image.view().t(), image.panel(), ahead);
            cx.advance(rows.len())?;
        }
        Ok(())
    })?;
    mirror_lower(cx, &mut products)?;
    Ok(products)
}
