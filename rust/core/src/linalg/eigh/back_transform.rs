//! Eigenvectors of A from those of its tridiagonal form: `Z <- Q Z`, with `Q = H(n-1) ... H(1)` and
//! `H(i) = I - tau v vᵀ`.
//!
//! A panel V of reflectors is applied at once, as `Z <- Z + Vᵀ S`. The steps S follow from `V Z` and the
//! overlaps `V Vᵀ` by forward substitution (the UT transform of Joffrain et al., 2006). Threads own columns of Z.

use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::tridiagonal::Tridiagonal;
use crate::base::{Context, Event, Result, chunks};
use crate::kernel::gemm::{BLOCK_ROWS, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::{Real, axpy, dot, kernel};
use crate::kernel::tile::Tile;

/// Reflectors that are applied together.
pub const BACK_PANEL: usize = 32;
/// Eigenvectors of one task. They stay in cache while all reflectors pass.
const BACK_WIDTH: usize = 48;

impl Tridiagonal {
    /// Q times the columns of `vectors`.
    pub fn back_transform(&self, cx: &Context, mut vectors: Array2<f64>) -> Result<Array2<f64>> {
        let (n, k) = vectors.dim();
        let threads = cx.threads_for(2.0 * (n * n) as f64 * k as f64);
        let panel = BACK_PANEL.min(k.next_multiple_of(BLOCK_ROWS));
        let overlaps =
            cx.map(threads, chunks(1..n, panel), |rows| Ok(overlaps(cx.simd, &self.reflectors, rows)))?;
        let width = strip_width(k, threads, BACK_WIDTH);
        let (tasks, scratch) =
            (vectors.axis_chunks_iter_mut(Axis(1), width), || Ok([Tile::empty(), Tile::empty()]));
        cx.map_with(threads, tasks, scratch, |[z, steps], mut strip| {
            let none = &mut Prefetch::none();
            z.assign(strip.view())?;
            for (rows, overlaps) in chunks(1..n, panel).zip(&overlaps) {
                let (reach, width) = (rows.end - 1, strip.ncols());
                let reflectors = self.reflectors.view().slice_move(s![rows.clone(), ..reach]);
                steps.reshape(rows.len(), width)?;
                gemm(
                    cx.simd,
                    steps.view_mut(),
                    Update::Replace,
                    reflectors,
                    z.block(0..reach, 0..width),
                    none,
                );
                chain_steps(cx.simd, steps, overlaps, &self.taus[rows]);
                gemm(
                    cx.simd,
                    z.view_mut().slice_move(s![..reach, ..]),
                    Update::Add,
                    reflectors.t(),
                    steps.panel(),
                    none,
                );
                cx.report(Event::Busy)?;
            }
            strip.assign(&z.view());
            Ok(())
        })?;
        Ok(vectors)
    }
}

/// The width of strips of at most `most` columns that gives each thread about as many of them.
pub fn strip_width(columns: usize, threads: usize, most: usize) -> usize {
    let rounds = columns.div_ceil(threads * most).max(1);
    columns.div_ceil(threads * rounds).next_multiple_of(BLOCK_ROWS).max(1)
}

kernel! {
    /// The dot product of each of these rows with each earlier one, row after row.
    fn overlaps<T: Real>(simd: S, reflectors: &Tile<T>, rows: Range<usize>) -> Vec<T> {
        let mut products = Vec::new();
        for i in rows.clone() {
            for j in rows.start..i {
                products.push(dot(simd, &reflectors.row(i)[..j], &reflectors.row(j)[..j]));
            }
        }
        products
    }
}

kernel! {
    /// Turns each reflector's product with the original vectors into the step that it takes in its turn.
    fn chain_steps<T: Real>(simd: S, steps: &mut Tile<T>, overlaps: &[T], taus: &[T]) {
        let (stride, mut overlaps) = (steps.stride(), overlaps.iter());
        for (i, &tau) in taus.iter().enumerate() {
            let (earlier, rest) = steps.cells_mut().split_at_mut(i * stride);
            let step = &mut rest[..stride];
            for (earlier, &overlap) in earlier.chunks_exact(stride).zip(&mut overlaps) {
                axpy(simd, step, overlap, earlier);
            }
            for value in step {
                *value *= -tau;
            }
        }
    }
}
