//! The passes that iterative and QR solvers repeat, over tiles of any source.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::load::Loader;
use crate::base::{Context, Error, Result, chunks, split, zeros};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::{LINE, Tile};
use crate::linalg::{MAX_CALLERS, Triangle, add_up, factor_from_gram, mirror_lower, stack_factors};

/// Bytes of a tile of whole rows: it, the next one and the vectors share the second-level cache.
const TILE_BYTES: usize = 128 << 10;
/// Memory is read at full speed only in runs of about this many bytes.
const MIN_RUN_BYTES: usize = 1024;

impl<T: Real> Loader<'_, T> {
    /// The height of a tile of whole rows.
    pub fn tile_height(&self) -> usize {
        let least = if self.row_major { 16 } else { MIN_RUN_BYTES / size_of::<T>() };
        (TILE_BYTES / (self.shape[1] * size_of::<T>()).max(LINE)).clamp(least, 256) / 8 * 8
    }
}

/// The width to which the kernel pads this many columns, at most.
pub fn padded<T>(columns: usize) -> usize {
    columns.next_multiple_of(LINE / size_of::<T>())
}

/// `Qᵀ A`. Its rows are the axes of wide data, which so need no transposing.
pub fn combinations<T: Real>(cx: &Context, a: &Loader<T>, q: ArrayView2<f64>) -> Result<Array2<f64>> {
    /// Cache lines across a tile: whole register blocks, and long enough runs of memory.
    const LINES: usize = 24;
    let ([n, p], k, width) = (a.shape, q.ncols(), LINES * LINE / size_of::<T>());
    let (weights, mut out) = (Tile::<T>::copy_of(q.t())?, zeros::<f64>(k, p)?);
    let height = n.div_ceil(n.div_ceil(TILE_BYTES / (LINES * LINE)).max(1));
    let threads = cx.threads_for(2.0 * n as f64 * p as f64 * (k + 8) as f64);
    let task_width = p.div_ceil(4 * threads).next_multiple_of(width).max(1);
    let tasks = chunks(0..p, task_width).zip(out.axis_chunks_iter_mut(Axis(1), task_width));
    cx.begin_pass(p);
    cx.map_with(
        threads,
        tasks,
        || Ok([(); 3].map(|()| Tile::empty())),
        |[tile, spare, sums], (task, mut out)| {
            for (columns, mut out) in chunks(task, width).zip(out.axis_chunks_iter_mut(Axis(1), width)) {
                sums.reshape(k, columns.len())?;
                for rows in chunks(0..n, height) {
                    let work = rows.len() * columns.len() * k;
                    let ahead = &mut a.next_down(&rows, &columns, [height, width], work);
                    let update = if rows.start == 0 { Update::Replace } else { Update::Add };
                    a.load_rows(rows.clone(), columns.clone(), tile, spare)?;
                    gemm(
                        cx.simd,
                        sums.view_mut(),
                        update,
                        weights.view().slice_move(s![.., rows]),
                        tile.panel(),
                        ahead,
                    );
                }
                sums.widen_into(cx.simd, out.view_mut());
                cx.advance(columns.len())?;
            }
            Ok(())
        },
    )?;
    Ok(out)
}

/// The factor R of `A Q`, or of A. Each thread folds blocks of rows into its own R (tall-skinny QR).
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
    let threads =
        cx.threads_for(4.0 * n as f64 * (p * width) as f64).min((n / width.max(1)).clamp(1, MAX_CALLERS));
    cx.begin_pass(n);
    let mut factors = cx.map(threads, split(n, threads), |rows| {
        let (mut tile, mut image, mut triangle) =
            (Tile::empty(), Tile::empty(), Triangle::new(rows.len(), width)?);
        for rows in chunks(rows, a.tile_height()) {
            let mut block = a.load(rows.clone(), 0..p, &mut tile)?;
            if let Some(q) = &q {
                image.reshape(rows.len(), width)?;
                gemm(cx.simd, image.view_mut(), Update::Replace, block, q.panel(), &mut Prefetch::none());
                block = image.view();
            }
            triangle.add(cx, block)?;
            cx.advance(rows.len())?;
        }
        triangle.finish(cx)
    })?;
    // Pairs merge at the same time, so that many threads leave no long chain.
    while factors.len() > 1 {
        factors = cx.map(threads, factors.chunks(2), |pair| {
            stack_factors(cx, &Vec::from_iter(pair.iter().map(|r| r.view())))
        })?;
    }
    factors.pop().map_or_else(|| zeros(width, width), Ok)
}

/// `(A Q)ᵀ (A Q)`.
fn image_gram(cx: &Context, a: &Loader<f64>, q: &Tile<f64>) -> Result<Array2<f64>> {
    let ([n, p], width, height) = (a.shape, q.dim()[1], a.tile_height().max(64));
    let threads = cx.threads_for(4.0 * n as f64 * (p * width) as f64);
    cx.begin_pass(n);
    let parts = cx.map(threads, split(n, threads), |rows| {
        let (mut tile, mut image, mut products) = (Tile::empty(), Tile::empty(), zeros(width, width)?);
        for rows in chunks(rows, height) {
            let ahead = &mut a.ahead(rows.end..rows.end + height, 0..p, height * p * width);
            image.reshape(rows.len(), width)?;
            gemm(
                cx.simd,
                image.view_mut(),
                Update::Replace,
                a.load(rows.clone(), 0..p, &mut tile)?,
                q.panel(),
                ahead,
            );
            gemm(cx.simd, products.view_mut(), Update::AddLower, image.view().t(), image.panel(), ahead);
            cx.advance(rows.len())?;
        }
        Ok(products)
    })?;
    let mut products = add_up(parts, [width, width])?;
    mirror_lower(&mut products);
    Ok(products)
}

/// The least and the greatest value of each column, or an error that names the first cell that is not finite.
pub fn extent(cx: &Context, a: &Loader<f64>) -> Result<[Array1<f64>; 2]> {
    let [n, p] = a.shape;
    let threads = cx.threads_for(32.0 * n as f64 * p as f64);
    let unbounded = || [f64::INFINITY, f64::NEG_INFINITY].map(|bound| vec![bound; p]);
    let widen = |[low, high]: &mut [Vec<f64>; 2], values: &[f64]| {
        for ((low, high), &value) in low.iter_mut().zip(high).zip(values) {
            (*low, *high) =
                (if value < *low { value } else { *low }, if value > *high { value } else { *high });
        }
    };
    cx.begin_pass(n);
    let parts = cx.map(threads, split(n, threads), |rows| {
        let (mut tile, mut spare, mut bounds) = (Tile::empty(), Tile::empty(), unbounded());
        for rows in chunks(rows, a.tile_height()) {
            a.load_rows(rows.clone(), 0..p, &mut tile, &mut spare)?;
            for (i, row) in rows.clone().enumerate() {
                if let Some(column) = first_not_finite(tile.row(i)) {
                    // Earlier rows go on, because they may hold an earlier cell.
                    return Ok(Err(Error::NotFinite { row, column, value: tile.row(i)[column] }));
                }
                widen(&mut bounds, tile.row(i));
            }
            cx.advance(rows.len())?;
        }
        Ok(Ok(bounds))
    })?;
    let mut bounds = unbounded();
    for part in parts {
        part?.iter().for_each(|values| widen(&mut bounds, values));
    }
    Ok(bounds.map(Array1::from))
}

/// Where the first NaN or infinity is.
#[inline(always)]
pub fn first_not_finite<T: Real>(values: &[T]) -> Option<usize> {
    // Without an early exit the common case vectorises.
    let all_finite = values.iter().fold(true, |all, value| all & (value.abs() < T::infinity()));
    if all_finite { None } else { values.iter().position(|value| !value.is_finite()) }
}
