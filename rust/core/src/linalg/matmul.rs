//! Threaded products of float64 matrices in host memory.

use ndarray::{Array2, ArrayView2, Axis, s};

use crate::base::{Context, Event, Result, Stripes, chunks, no_scratch, zeros};
use crate::data::Dense;
use crate::kernel::dots::{RUN_BYTES, dots};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::tile::Tile;

/// Rows of each block that are multiplied at a time, with a factor of this many columns.
fn height(width: usize) -> usize {
    if width <= 32 { 480 } else { 120 }
}

/// A prefetch of the same rows of the next block, or of the next rows of the first.
fn ahead(blocks: &[ArrayView2<f64>], index: usize, rows: &std::ops::Range<usize>, width: usize) -> Prefetch {
    let (next, first) = blocks.get(index + 1).map_or((&blocks[0], rows.end), |next| (next, rows.start));
    let block = Dense::from(next.view()).block(first..next.nrows().min(first + rows.len()), 0..next.ncols());
    let lines = if block.is_row_major() { block } else { block.t() };
    lines.prefetch(rows.len() * blocks[index].ncols() * width)
}

fn is_by_columns(block: &ArrayView2<f64>) -> bool {
    block.t().is_standard_layout()
}

/// [`combine`] with the result and the weights transposed, so that vectors run along the columns.
fn combine_by_columns(
    cx: &Context,
    mut out: Array2<f64>,
    blocks: &[ArrayView2<f64>],
    weights: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    /// Results that are made together. Triangular weights spare them the vectors that come later.
    const BAND: usize = 24;
    let ((width, len), count) = (out.dim(), weights.ncols());
    let weights = Tile::<f64>::copy_of(weights)?;
    let weights = weights.view();
    let used =
        |band: ArrayView2<f64>| band.columns().into_iter().rposition(|by| by.iter().any(|&by| by != 0.0));
    let reaches: Vec<_> =
        weights.axis_chunks_iter(Axis(0), BAND).map(|band| used(band).map_or(0, |last| last + 1)).collect();
    let strip = height(count);
    let tasks = chunks(0..len, strip).zip(out.axis_chunks_iter_mut(Axis(1), strip));
    let threads = cx.threads_for(4.0 * len as f64 * (count * width.max(4)) as f64);
    cx.map_with(
        threads,
        tasks,
        || Ok(Tile::empty()),
        |tile, (rows, mut out)| {
            let mut first = 0;
            for (index, block) in blocks.iter().enumerate() {
                tile.assign(block.slice(s![rows.clone(), ..]).t())?;
                let ahead = &mut ahead(blocks, index, &rows, width);
                for ((band, out), reach) in
                    chunks(0..width, BAND).zip(out.axis_chunks_iter_mut(Axis(0), BAND)).zip(&reaches)
                {
                    let depth = reach.saturating_sub(first).min(block.ncols());
                    let weights = weights.slice(s![band, first..first + depth]);
                    gemm(cx.simd, out, Update::Add, weights, tile.block(0..depth, 0..rows.len()), ahead);
                }
                first += block.ncols();
            }
            cx.report(Event::Busy)
        },
    )?;
    Ok(out)
}

/// A row-major copy.
pub fn copy(matrix: ArrayView2<f64>) -> Result<Array2<f64>> {
    let mut copy = zeros(matrix.nrows(), matrix.ncols())?;
    copy.assign(&matrix);
    Ok(copy)
}

/// `a b`. It is row-major unless `a` is column-major.
pub fn matmul(cx: &Context, a: ArrayView2<f64>, b: ArrayView2<f64>) -> Result<Array2<f64>> {
    combine(cx, None, &[a], b)
}

/// `c + a b`.
pub fn add_product(
    cx: &Context,
    c: Array2<f64>,
    a: ArrayView2<f64>,
    b: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    combine(cx, Some(c), &[a], b)
}

/// `aᵀ b`, row-major.
pub fn cross_product(cx: &Context, a: ArrayView2<f64>, b: ArrayView2<f64>) -> Result<Array2<f64>> {
    inner(cx, &[a], b)
}

/// `leftᵀ right`, for blocks that stand side by side.
pub fn inner(cx: &Context, left: &[ArrayView2<f64>], right: ArrayView2<f64>) -> Result<Array2<f64>> {
    let ((len, width), count) = (right.dim(), left.iter().map(ArrayView2::ncols).sum());
    let symmetric = matches!(left, [only] if only.as_ptr() == right.as_ptr() && only.dim() == right.dim() && only.strides() == right.strides());
    let update = if symmetric { Update::AddLower } else { Update::Add };
    let flops = 4.0 * len as f64 * (count * width.max(4)) as f64;
    let by_columns = left.iter().all(is_by_columns) && is_by_columns(&right);
    let stripes = Stripes::new(len, 8, flops, 8 * count * width);
    let mut product = cx.sum(
        stripes,
        [count, width],
        || Ok(Tile::empty()),
        |tile, rows, product| {
            for rows in chunks(rows, if by_columns { RUN_BYTES / 8 } else { height(width) }) {
                let right = right.slice(s![rows.clone(), ..]);
                if !by_columns {
                    tile.assign(right)?;
                }
                let mut rest = product.view_mut();
                for (index, block) in left.iter().enumerate() {
                    let (product, tail) = rest.split_at(Axis(0), block.ncols());
                    let factors = block.slice(s![rows.clone(), ..]).reversed_axes();
                    let ahead = &mut ahead(left, index, &rows, width);
                    match by_columns {
                        true => dots(cx.simd, product, update, factors, right.t(), ahead),
                        false => gemm(cx.simd, product, update, factors, tile.panel(), ahead),
                    }
                    rest = tail;
                }
                cx.report(Event::Busy)?;
            }
            Ok(())
        },
    )?;
    if symmetric {
        mirror_lower(&mut product);
    }
    Ok(product)
}

/// `base + blocks weights`, with zero for a missing base.
pub fn combine(
    cx: &Context,
    base: Option<Array2<f64>>,
    blocks: &[ArrayView2<f64>],
    weights: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let (len, width) = (base.as_ref().map_or_else(|| blocks[0].nrows(), Array2::nrows), weights.ncols());
    let is_axes = |block: &ArrayView2<f64>| is_by_columns(block) && !block.is_standard_layout();
    if base.as_ref().is_none_or(|base| is_by_columns(&base.view()))
        && (base.iter().any(|base| is_axes(&base.view())) || blocks.iter().any(is_axes))
    {
        let out = base.map_or_else(|| zeros(width, len), |base| Ok(base.reversed_axes()))?;
        return combine_by_columns(cx, out, blocks, weights.t()).map(Array2::reversed_axes);
    }
    let weights = Tile::copy_of(weights)?;
    let mut out = match base {
        Some(base) if !base.is_standard_layout() => copy(base.view())?,
        base => base.map_or_else(|| zeros(len, width), Ok)?,
    };
    let flops = 4.0 * len as f64 * (weights.dim()[0] * width) as f64;
    cx.for_parts(flops, out.view_mut(), (Axis(0), 24), no_scratch, |(), rows, mut out| {
        for (rows, mut out) in
            chunks(rows, height(width)).zip(out.axis_chunks_iter_mut(Axis(0), height(width)))
        {
            let mut first = 0;
            for (index, block) in blocks.iter().enumerate() {
                let weights = weights.block(first..first + block.ncols(), 0..width);
                let ahead = &mut ahead(blocks, index, &rows, width);
                let block = block.slice(s![rows.clone(), ..]);
                gemm(cx.simd, out.view_mut(), Update::Add, block, weights, ahead);
                first += block.ncols();
            }
            cx.report(Event::Busy)?;
        }
        Ok(())
    })?;
    Ok(out)
}

/// The sum of the threads' results, in their order.
pub fn add_up(parts: Vec<Array2<f64>>, shape: [usize; 2]) -> Result<Array2<f64>> {
    parts.into_iter().reduce(|total, part| total + part).map_or_else(|| zeros(shape[0], shape[1]), Ok)
}

/// Copies the lower triangle of a row-major matrix over the upper.
pub fn mirror_lower(matrix: &mut Array2<f64>) {
    /// Blocks of this order keep both triangles' lines in cache.
    const BLOCK: usize = 32;
    let order = matrix.nrows();
    let cells = matrix.as_slice_mut().expect("the matrix is row-major");
    for rows in chunks(0..order, BLOCK) {
        for columns in chunks(0..rows.end, BLOCK) {
            for j in columns {
                (rows.start.max(j + 1)..rows.end).for_each(|i| cells[j * order + i] = cells[i * order + j]);
            }
        }
    }
}
