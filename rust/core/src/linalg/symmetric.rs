//! `G Q` for a symmetric G and a thin Q. Memory bounds it, so only the lower triangle is read:
//!
//! ```text
//! Y[I] += G[I, J] Q[J],    Y[J] += G[I, J]ᵀ Q[I]    for each block with J < I
//! ```

use ndarray::{Array2, ArrayView2, s};

use super::{cross_product, pack};
use crate::base::{Context, Event, Result, Stripes, chunks, no_scratch};
use crate::data::Dense;
use crate::kernel::gemm::{Update, gemm};

/// Up to this order the matrix stays in cache, and one plain product is quicker.
const CACHED_ORDER: usize = 1200;
/// The rows and columns of a block, which stays in the first-level cache between its two products.
const BLOCK: [usize; 2] = [24, 128];

pub fn symmetric_product(cx: &Context, g: ArrayView2<f64>, q: ArrayView2<f64>) -> Result<Array2<f64>> {
    let ((order, width), [height, length]) = (q.dim(), BLOCK);
    if order <= CACHED_ORDER {
        return cross_product(cx, g, q);
    }
    let q = pack::<f64>(cx, q)?;
    let bands = Vec::from_iter(chunks(0..order, height));
    // A band from the top and one from the bottom are together as long as any other such pair.
    let stripes =
        Stripes::new(bands.len().div_ceil(2), 1, (4 * order * order * width) as f64, 8 * order * width);
    cx.sum(stripes, [order, width], no_scratch, |(), pairs, y| {
        let mirrored = pairs
            .clone()
            .map(|top| bands.len() - 1 - top)
            .filter(|&bottom| bottom >= bands.len().div_ceil(2));
        for rows in pairs.chain(mirrored).map(|band| bands[band].clone()) {
            for columns in chunks(0..rows.start, length).chain([rows.clone()]) {
                let block = g.slice(s![rows.clone(), columns.clone()]);
                let next =
                    Dense::from(g).block(rows.clone(), columns.end..rows.end.min(columns.end + length));
                let ahead = &mut next.prefetch(2 * block.len() * width);
                let factors = q.block(columns.clone(), 0..width);
                gemm(cx.simd, y.slice_mut(s![rows.clone(), ..]), Update::Add, block, factors, ahead);
                if columns != rows {
                    let factors = q.block(rows.clone(), 0..width);
                    gemm(cx.simd, y.slice_mut(s![columns, ..]), Update::Add, block.t(), factors, ahead);
                }
            }
        }
        cx.report(Event::Busy)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::InstructionSet;

    #[test]
    fn equals_the_whole_product_on_any_threads() {
        for (order, width, threads) in [(1_201, 8, 1), (1_224, 3, 2), (1_250, 16, 5)] {
            // Small integers make every sum exact.
            let g = Array2::from_shape_fn((order, order), |(i, j)| ((i * j + i + j) % 11) as f64 - 5.0);
            let q = Array2::from_shape_fn((order, width), |(i, j)| ((7 * i + 3 * j) % 13) as f64 - 6.0);
            let cx = &Context::new(threads, InstructionSet::widest(), None);
            assert_eq!(symmetric_product(cx, g.view(), q.view()).unwrap(), g.dot(&q));
        }
    }
}
