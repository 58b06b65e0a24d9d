//! Householder reduction of a symmetric matrix to tridiagonal form, `A = Q T Qᵀ`.
//!
//! Each step takes the reflector `H = I - tau v vᵀ` of one row, from the last row up:
//!
//! ```text
//! w <- tau A v,   w <- w - (tau wᵀv / 2) v,   A <- H A H = A - v wᵀ - w vᵀ
//! ```
//!
//! As in LAPACK (Dongarra, Hammarling and Sorensen, 1989), the updates of a panel of steps are deferred and
//! applied as one product. Unlike there, all of a step's work on the deferred updates joins the parallel job
//! of `A v`, which leaves one barrier and a few vector operations in series. The order alone cuts that job.

use std::ops::Range;

use ndarray::{ArrayView2, Axis, s};

use super::back_transform::BACK_PANEL;
use crate::base::{Context, Event, Result, chunks};
use crate::kernel::gemm::{BLOCK_ROWS, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::{Real, axpy, dot, kernel, lanes, load, store};
use crate::kernel::tile::Tile;
use crate::linalg::lapack::reflector;

/// `A v` has two bands for each this many rows, so adding up their parts is 3% of its work.
const ROWS_PER_PAIR_OF_BANDS: usize = 128;
/// With more bands, adding them up would outlast one of them.
const MAX_BANDS: usize = 64;

/// T, and the reflectors that make Q.
pub struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// Entry i couples i and i + 1.
    pub off_diagonal: Vec<f64>,
    /// Row i holds the v that acts on the first i coordinates.
    pub(super) reflectors: Tile<f64>,
    pub(super) taus: Vec<f64>,
}

/// The updates that A still lacks: `A <- A + leftᵀ right`.
struct Deferred<T> {
    /// The rows v and w of each step.
    left: Tile<T>,
    /// The rows -w and -v.
    right: Tile<T>,
    /// Rows in use.
    rank: usize,
}

impl Deferred<f64> {
    fn push(&mut self, v: &[f64], w: &[f64]) {
        for (offset, vector) in [v, w].into_iter().enumerate() {
            self.left.row_mut(self.rank + offset)[..vector.len()].copy_from_slice(vector);
            let negated = self.right.row_mut(self.rank + 1 - offset);
            negated.iter_mut().zip(vector).for_each(|(negated, x)| *negated = -x);
        }
        self.rank += 2;
    }

    /// Applies them to the lower triangle of the leading block of this order.
    fn flush(&mut self, cx: &Context, a: &mut Tile<f64>, order: usize) -> Result<()> {
        let rank = std::mem::take(&mut self.rank);
        let threads = cx.threads_for((order * order * rank) as f64);
        let mut rest = a.view_mut();
        let mut tasks = Vec::new();
        for rows in (0..threads).map(|index| band(order, index, threads)) {
            let (cells, tail) = rest.split_at(Axis(0), rows.len());
            tasks.push((rows, cells));
            rest = tail;
        }
        cx.map(threads, tasks, |(rows, mut cells)| {
            let left = self.left.view().slice_move(s![.., rows.clone()]).reversed_axes();
            for (columns, update) in [(0..rows.start, Update::Add), (rows, Update::AddLower)] {
                let block = cells.slice_mut(s![.., columns.clone()]);
                gemm(cx.simd, block, update, left, self.right.block(0..rank, columns), &mut Prefetch::none());
            }
            Ok(())
        })?;
        cx.report(Event::Busy)
    }
}

impl Tridiagonal {
    pub fn reduce(cx: &Context, matrix: ArrayView2<f64>) -> Result<Self> {
        let n = matrix.nrows();
        let padded = n.next_multiple_of(BLOCK_ROWS);
        let mut a = lower_triangle(cx, matrix)?;
        let mut diagonal = vec![0.0; n];
        let mut off_diagonal = vec![0.0; n];
        let mut taus = vec![0.0; n];
        // Wider panels touch the rest of the matrix less often, but cost more to keep up.
        let full_rank = 2 * (n / 32).clamp(4, 32);
        let mut deferred = Deferred {
            left: Tile::zeros(full_rank, padded)?,
            right: Tile::zeros(full_rank, padded)?,
            rank: 0,
        };
        let mut parts = Tile::zeros(band_count(n), padded)?;
        let mut next_row = vec![0.0; n];
        for i in (0..n).rev() {
            let row = a.row_mut(i);
            if deferred.rank > 0 {
                row[..=i].copy_from_slice(&next_row[..=i]);
                update_row(cx.simd, &mut row[..=i], i, 0, &deferred, deferred.rank - 2..deferred.rank);
            }
            diagonal[i] = row[i];
            row[i..padded.min(i + BACK_PANEL)].fill(0.0);
            if i == 0 {
                break;
            }
            (off_diagonal[i - 1], taus[i]) = reflector(&mut row[..i])?;
            multiply(cx, &a, i, &deferred, &mut parts, &mut next_row[..i])?;
            let v = &a.row(i)[..i];
            finish_w(cx.simd, &mut parts, band_count(i), v, taus[i]);
            deferred.push(v, &parts.row(0)[..i]);
            if deferred.rank == full_rank {
                deferred.flush(cx, &mut a, i)?;
            }
        }
        Ok(Self { diagonal, off_diagonal, reflectors: a, taus })
    }
}

/// A copy of the lower triangle, with whole diagonal blocks, padded with zeros to whole blocks.
fn lower_triangle(cx: &Context, matrix: ArrayView2<f64>) -> Result<Tile<f64>> {
    const HEIGHT: usize = 4 * BLOCK_ROWS;
    let n = matrix.nrows();
    let mut a = Tile::zeros(n.next_multiple_of(BLOCK_ROWS), n.next_multiple_of(BLOCK_ROWS))?;
    let mut cells = a.view_mut();
    let tasks = chunks(0..n, HEIGHT).zip(cells.axis_chunks_iter_mut(Axis(0), HEIGHT));
    cx.map(cx.threads_for(16.0 * (n * n) as f64), tasks, |(rows, mut cells)| {
        cells.slice_mut(s![..rows.len(), ..rows.end]).assign(&matrix.slice(s![rows.clone(), ..rows.end]));
        Ok(())
    })?;
    Ok(a)
}

fn band_count(order: usize) -> usize {
    (2 * (order.saturating_sub(ROWS_PER_PAIR_OF_BANDS / 3) / ROWS_PER_PAIR_OF_BANDS)).clamp(1, MAX_BANDS)
}

/// One of `count` ranges of rows, in whole blocks, that hold equal shares of the lower triangle of this order.
fn band(order: usize, index: usize, count: usize) -> Range<usize> {
    let cut = |index| match index {
        0 => 0,
        _ if index == count => order,
        _ => (((index as f64 / count as f64).sqrt() * order as f64) as usize)
            .next_multiple_of(BLOCK_ROWS)
            .min(order),
    };
    cut(index)..cut(index + 1)
}

/// The parallel job of a step, on the leading block of this order, whose v is the row after it. The rows of
/// `parts` add up to `A v`, and `next_row` becomes the block's last row. Both include the deferred updates.
fn multiply(
    cx: &Context,
    a: &Tile<f64>,
    order: usize,
    deferred: &Deferred<f64>,
    parts: &mut Tile<f64>,
    next_row: &mut [f64],
) -> Result<()> {
    let padded = order.next_multiple_of(BLOCK_ROWS);
    let v = &a.row(order)[..padded];
    let bands = band_count(order);
    let stride = parts.stride();
    let compute = |indices: Range<usize>, parts: &mut [f64], first: usize, next_row: &mut [f64]| {
        for (index, part) in indices.zip(parts.chunks_exact_mut(stride)) {
            part[..padded].fill(0.0);
            add_band_product(cx.simd, a, v, band(padded, index, bands), part);
            let steps = deferred.rank / 2;
            let share = 2 * (index * steps / bands)..2 * ((index + 1) * steps / bands);
            add_deferred_product(cx.simd, &mut part[..order], &v[..order], deferred, share);
        }
        next_row.copy_from_slice(&a.row(order - 1)[first..][..next_row.len()]);
        update_row(cx.simd, next_row, order - 1, first, deferred, 0..deferred.rank);
    };
    // A thread takes neighbouring bands, and so mostly those that it had in its cache in the last step.
    let per_task = bands.div_ceil(cx.threads());
    if per_task == bands {
        compute(0..bands, parts.cells_mut(), 0, next_row);
        return Ok(());
    }
    let threads = bands.div_ceil(per_task);
    // The order is at least the square of the bands, so there is a piece of the row for each task.
    let width = order.div_ceil(threads);
    let tasks = chunks(0..bands, per_task)
        .zip(parts.cells_mut().chunks_mut(per_task * stride))
        .zip(next_row.chunks_mut(width).enumerate());
    cx.map(threads, tasks, |((indices, parts), (task, next_row))| {
        compute(indices, parts, task * width, next_row);
        Ok(())
    })?;
    Ok(())
}

kernel! {
    /// Adds what whole blocks of rows of the lower triangle, and their mirror image, give to `A v`.
    fn add_band_product<T: Real>(simd: S, a: &Tile<T>, v: &[T], rows: Range<usize>, w: &mut [T]) {
        const GROUP: usize = 4;
        let (a, lanes) = (a.panel(), lanes::<S, T>());
        assert!(rows.end.is_multiple_of(BLOCK_ROWS) && BLOCK_ROWS.is_multiple_of(lanes));
        assert!(rows.end <= v.len().min(w.len()).min(a.dim[0]).min(a.dim[1]));
        for first in rows.step_by(GROUP) {
            let corner = first / BLOCK_ROWS * BLOCK_ROWS;
            let mut sums = [T::splat(simd, T::zero()); GROUP];
            let mut factors = sums;
            for (factor, &value) in factors.iter_mut().zip(&v[first..]) {
                *factor = T::splat(simd, value);
            }
            for at in (0..corner + BLOCK_ROWS).step_by(lanes) {
                // SAFETY: rows and columns up to `rows.end` exist in all three.
                unsafe {
                    // A diagonal block is stored whole, so it counts once.
                    let x = if at < corner { load(simd, v.as_ptr().add(at), lanes) } else { T::splat(simd, T::zero()) };
                    let mut y = load(simd, w.as_ptr().add(at), lanes);
                    for i in 0..GROUP {
                        let cells = load(simd, a.cells.as_ptr().add((first + i) * a.stride + at), lanes);
                        sums[i] = T::fma(simd, cells, x, sums[i]);
                        y = T::fma(simd, cells, factors[i], y);
                    }
                    store(simd, w.as_mut_ptr().add(at), lanes, y);
                }
            }
            for (w, sum) in w[first..].iter_mut().zip(sums) {
                *w += T::total(simd, sum);
            }
        }
    }
}

kernel! {
    /// Adds what some deferred updates give to `A v`.
    fn add_deferred_product<T: Real>(simd: S, w: &mut [T], v: &[T], deferred: &Deferred<T>, rows: Range<usize>) {
        let left = &deferred.left;
        for l in rows {
            // Row l of `right` is minus the other row of the same step, which this loop has in cache.
            axpy(simd, w, -dot(simd, &left.row(l ^ 1)[..v.len()], v), &left.row(l)[..v.len()]);
        }
    }
}

kernel! {
    /// Applies some deferred updates to the cells of row i from column `first` on.
    fn update_row<T: Real>(
        simd: S,
        cells: &mut [T],
        i: usize,
        first: usize,
        deferred: &Deferred<T>,
        rows: Range<usize>,
    ) {
        let len = cells.len();
        for l in rows {
            axpy(simd, cells, deferred.right.row(l)[i], &deferred.left.row(l)[first..][..len]);
        }
    }
}

kernel! {
    /// Adds up the parts of `A v`, and leaves w in the first.
    fn finish_w<T: Real>(simd: S, parts: &mut Tile<T>, bands: usize, v: &[T], tau: T) {
        let stride = parts.stride();
        let (w, others) = parts.cells_mut()[..bands * stride].split_at_mut(stride);
        let w = &mut w[..v.len()];
        for part in others.chunks_exact(stride) {
            axpy(simd, w, T::one(), &part[..v.len()]);
        }
        let along = dot(simd, w, v) * tau * T::of(-0.5);
        for (w, &v) in w.iter_mut().zip(v) {
            *w = tau * (*w + along * v);
        }
    }
}
