//! The Gram matrix of a sparse matrix: from pairs of entries, or from dense tiles where that is cheaper.
//!
//! By pairs, `G[j, l] += S[i, j] S[i, l]` for each two entries of a row i, and the shift is a correction of rank two.

use std::ops::Range;

use ndarray::{Array2, Axis};

use super::products::Product;
use crate::base::{Context, Result, Stripes, buffer, chunks, no_scratch};
use crate::cpu::costs;
use crate::cpu::gram::{AsFloats, ROUNDED_RUN, gram};
use crate::cpu::load::{Loader, Source};
use crate::data::{Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::linalg::mirror_lower;
use crate::pass::Reading;

/// Nominal seconds for one pair of entries.
const PAIR_COST: f64 = 0.6e-9;

/// Nominal seconds by pairs, and by tiles. `pairs` counts the pairs of entries that share a row of A.
pub fn gram_costs([n, p]: [usize; 2], pairs: f64) -> [f64; 2] {
    // Expanding a tile costs as much as this many more columns.
    [pairs * PAIR_COST, costs::gram([n, p + 24], 8)]
}

/// `AᵀA` for a canonical matrix. `rows` gives the same with the rows of A as its lines.
pub fn sparse_gram<'a>(
    cx: &Context,
    matrix: &Sparse,
    rows: impl FnOnce() -> Result<&'a Sparse<'a>>,
    reading: &Reading,
    pairs: f64,
) -> Result<Array2<f64>> {
    let [by_pairs, by_tiles] = gram_costs(reading.shape(matrix.dim()), pairs);
    if by_tiles < by_pairs {
        return Ok(gram(cx, &Loader::<f64>::new(cx, Source::Sparse(matrix), reading)?, &AsFloats)?.matrix);
    }
    let rows = rows()?;
    let a = Product::of(reading)?;
    let mut products = unshifted_gram(cx, &a, rows, pairs)?;
    if a.shifted {
        // With u = Sᵀ shift, and b the column shift, all scaled: G - u bᵀ - b uᵀ + ‖shift‖² b bᵀ.
        let [n, p] = rows.lines;
        let mut u = buffer::<f64>(p)?;
        let mut norm = 0.0;
        with_lines!(rows, lines => for i in 0..n {
            let scale = a.rows.scale(i);
            let shift = scale * a.rows.shift(i);
            norm += shift * shift;
            lines.iter(i).for_each(|(j, value)| u[j] += shift * (scale * value * a.columns.scale(j)));
        });
        let mut b = buffer::<f64>(p)?;
        for j in 0..p {
            b[j] = a.columns.scale(j) * a.columns.shift(j);
            u[j] -= norm / 2.0 * b[j];
        }
        cx.for_parts(
            32.0 * (p * p) as f64,
            products.view_mut(),
            (Axis(0), 1),
            no_scratch,
            |(), part, mut out| {
                for (i, row) in part.zip(out.rows_mut()) {
                    row.into_iter()
                        .zip(u.iter().zip(&b))
                        .for_each(|(cell, (uj, bj))| *cell -= u[i] * bj + b[i] * uj);
                }
                Ok(())
            },
        )?;
    }
    Ok(products)
}

/// A small result is summed over stripes of rows. Of a large one threads own bands of rows, and each looks through
/// all the rows of A for its entries.
fn unshifted_gram(cx: &Context, a: &Product, rows: &Sparse, pairs: f64) -> Result<Array2<f64>> {
    /// A result of this many bytes stays in each thread's cache.
    const SMALL_BYTES: usize = 1 << 20;
    /// A pair takes as long as this many operations of a dense product.
    const FLOPS_PER_PAIR: f64 = 64.0;
    let [n, p] = rows.lines;
    let flops = FLOPS_PER_PAIR * (pairs + rows.entries() as f64);
    let bytes = p.saturating_mul(p * size_of::<f64>());
    let scratch = || buffer::<(usize, f64)>(p);
    let mut products = if bytes <= SMALL_BYTES {
        cx.begin_pass(n);
        cx.sum(Stripes::new(n, 1, flops, bytes), [p, p], scratch, |scaled, stripe, out| {
            add_pairs(cx, a, rows, stripe, 0..p, scaled, out.as_slice_mut().expect("it is row-major"))
        })?
    } else {
        let threads = cx.threads_for(flops);
        let height = p.div_ceil(if threads == 1 { 1 } else { 4 * threads });
        let mut products = cx.zeros::<f64>(p, p)?;
        let mut tasks: Vec<_> =
            chunks(0..p, height).zip(products.axis_chunks_iter_mut(Axis(0), height)).collect();
        // Later bands have more of the lower triangle.
        tasks.reverse();
        cx.begin_pass(n * tasks.len());
        cx.map_with(threads, tasks, scratch, |scaled, (band, out)| {
            add_pairs(cx, a, rows, 0..n, band, scaled, out.into_slice().expect("it is row-major"))
        })?;
        products
    };
    mirror_lower(cx, &mut products)?;
    Ok(products)
}

/// Adds what a stripe of rows gives to a band of rows of the lower triangle.
fn add_pairs(
    cx: &Context,
    a: &Product,
    rows: &Sparse,
    stripe: Range<usize>,
    band: Range<usize>,
    scaled: &mut [(usize, f64)],
    out: &mut [f64],
) -> Result<()> {
    let p = rows.lines[1];
    with_lines!(rows, lines => for run in chunks(stripe, ROUNDED_RUN) {
        for i in run.clone() {
            let start = lines.span(i).start;
            let first = lines.seek(i, band.start) - start;
            let end = lines.seek(i, band.end);
            if start + first == end {
                continue;
            }
            let (positions, values) = lines.entries(start..end);
            let scale = a.rows.scale(i);
            let scaled = &mut scaled[..positions.len()];
            for (entry, (j, x)) in scaled.iter_mut().zip(positions.iter().zip(values)) {
                *entry = (j.at(), x.widen() * scale * a.columns.scale(j.at()));
            }
            for (index, &(j, x)) in scaled.iter().enumerate().skip(first) {
                let row = &mut out[(j - band.start) * p..][..p];
                scaled[..=index].iter().for_each(|&(l, y)| row[l] += x * y);
            }
        }
        cx.advance(run.len())?;
    });
    Ok(())
}
