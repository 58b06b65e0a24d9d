//! Threaded products of float64 matrices in host memory: [`inner`] is `Lᵀ R`, and [`combine`] is `C + B W`.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};

use super::copies::{converted, mirror_lower, pack};
use crate::base::{Block, Context, Event, Result, Stripes, blocks_of, chunks, no_scratch, task_len};
use crate::data::Dense;
use crate::kernel::dots::{RUN_BYTES, dots};
use crate::kernel::gemm::{BLOCK_ROWS, Columns, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::tile::{LINE, Tile};

/// Rows of a stripe that repay starting on it, before which nothing is prefetched.
const MIN_STRIPE: usize = 256;

/// Rows of each block that are multiplied at a time, with a factor of this many columns.
fn height(width: usize) -> usize {
    if width <= 32 { 480 } else { 120 }
}

/// A prefetch of the same rows of the next block, or of the next rows of the first.
fn ahead(blocks: &[ArrayView2<f64>], index: usize, rows: &Range<usize>, width: usize) -> Prefetch {
    let (next, first) = blocks.get(index + 1).map_or((&blocks[0], rows.end), |next| (next, rows.start));
    let block = Dense::from(next.view()).block(first..next.nrows().min(first + rows.len()), 0..next.ncols());
    let lines = if block.is_row_major() { block } else { block.t() };
    lines.prefetch(rows.len() * blocks[index].ncols() * width)
}

fn is_by_columns(block: &ArrayView2<f64>) -> bool {
    block.t().is_standard_layout()
}

/// The number of columns up to the last that is not zero.
pub fn reach(weights: ArrayView2<f64>) -> usize {
    weights.columns().into_iter().rposition(|by| by.iter().any(|&by| by != 0.0)).map_or(0, |last| last + 1)
}

/// The [`reach`] of each band of rows.
fn reaches(weights: ArrayView2<f64>, band: usize) -> Vec<usize> {
    weights.axis_chunks_iter(Axis(0), band).map(reach).collect()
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
    let weights = pack::<f64>(cx, weights)?;
    let weights = weights.view();
    let reaches = reaches(weights, BAND);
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
                let part = block.slice(s![rows.clone(), ..]).reversed_axes();
                // One band reads each cell once, so a copy would not repay.
                let in_place = width <= BAND && is_by_columns(block) && rows.len().is_multiple_of(LINE / 8);
                if !in_place {
                    tile.assign(part)?;
                }
                let ahead = &mut ahead(blocks, index, &rows, width);
                for ((band, out), reach) in
                    chunks(0..width, BAND).zip(out.axis_chunks_iter_mut(Axis(0), BAND)).zip(&reaches)
                {
                    let depth = reach.saturating_sub(first).min(block.ncols());
                    let weights = weights.slice(s![band, first..first + depth]);
                    let vectors = match in_place {
                        true => Columns::of_whole_lines(part.slice_move(s![..depth, ..])),
                        false => tile.block(0..depth, 0..rows.len()).into(),
                    };
                    gemm(cx.simd, out, Update::Add, weights, vectors, ahead);
                }
                first += block.ncols();
            }
            cx.report(Event::Busy)
        },
    )?;
    Ok(out)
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
    /// Beyond this many cells, threads own blocks of the result.
    const MAX_STRIPED: usize = 1 << 16;
    /// So they do if the sums have fewer terms than this for each row of the result.
    const FEW_TERMS: usize = 4;
    /// Those blocks are whole numbers of the widest register block.
    const BLOCK_STEP: usize = 24;
    const MANY_READS: usize = 48;
    let (len, width) = right.dim();
    let count: usize = left.iter().map(ArrayView2::ncols).sum();
    let symmetric = matches!(left, [only] if only.as_ptr() == right.as_ptr() && only.dim() == right.dim() && only.strides() == right.strides());
    let by_columns = left.iter().all(is_by_columns) && is_by_columns(&right);
    let height = if by_columns { RUN_BYTES / 8 } else { height(width) };
    // A thin block of whole cache lines needs no copy.
    let in_place = right.is_standard_layout() && [8, 16, 24, 32].contains(&width);
    // Adds the terms of some rows to a block of the result.
    let add = |tile: &mut Tile<f64>, terms: Range<usize>, mut block: Block<f64>| {
        let update = if symmetric && block.rows == block.columns { Update::AddLower } else { Update::Add };
        let left = columns_of(left, block.rows);
        for rows in chunks(terms, height) {
            let right = right.slice(s![rows.clone(), block.columns.clone()]);
            if !by_columns && !in_place {
                tile.assign(right)?;
            }
            let mut rest = block.cells.view_mut();
            for (index, vectors) in left.iter().enumerate() {
                let product;
                (product, rest) = rest.split_at(Axis(0), vectors.ncols());
                let factors = vectors.slice(s![rows.clone(), ..]).reversed_axes();
                let ahead = &mut ahead(&left, index, &rows, right.ncols());
                match by_columns {
                    // These are read many times, and would evict each other if their length were a power of two.
                    true if right.ncols() >= MANY_READS => {
                        tile.assign(factors)?;
                        dots(cx.simd, product, update, tile.view(), right.t(), ahead)
                    }
                    true => dots(cx.simd, product, update, factors, right.t(), ahead),
                    false if in_place => {
                        gemm(cx.simd, product, update, factors, Columns::of_whole_lines(right), ahead)
                    }
                    false => gemm(cx.simd, product, update, factors, tile.panel(), ahead),
                }
            }
            cx.report(Event::Busy)?;
        }
        Ok(())
    };
    let flops = 4.0 * len as f64 * (count * width.max(4)) as f64;
    let scratch = || Ok(Tile::empty());
    let mut product = if count * width <= MAX_STRIPED && FEW_TERMS * count <= len {
        let stripes = Stripes::new(len, 8, flops, 8 * count * width).at_most(len / MIN_STRIPE + 2);
        cx.sum(stripes, [count, width], scratch, |tile, terms, product| {
            add(tile, terms, Block { rows: 0..count, columns: 0..width, cells: product.view_mut() })
        })?
    } else {
        let threads = cx.threads_for(flops);
        let cells = task_len(count * width / (1 + usize::from(symmetric)), 1, threads);
        let side = match cells.isqrt() < width {
            true => cells.isqrt().next_multiple_of(BLOCK_STEP),
            false => cells.div_ceil(width.max(1)).next_multiple_of(BLOCK_ROWS),
        };
        let mut product = cx.zeros(count, width)?;
        let blocks = blocks_of(product.view_mut(), side, symmetric);
        cx.map_with(threads, blocks, scratch, |tile, block| add(tile, 0..len, block))?;
        product
    };
    if symmetric {
        mirror_lower(cx, &mut product)?;
    }
    Ok(product)
}

/// Some of the columns of blocks that stand side by side.
fn columns_of<'a>(blocks: &[ArrayView2<'a, f64>], columns: Range<usize>) -> Vec<ArrayView2<'a, f64>> {
    let mut first = 0;
    let parts = blocks.iter().map(|block| {
        let [start, end] = [columns.start, columns.end].map(|at| at.saturating_sub(first).min(block.ncols()));
        first += block.ncols();
        block.slice_move(s![.., start..end])
    });
    parts.filter(|part| part.ncols() > 0).collect()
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
        let out = base.map_or_else(|| cx.zeros(width, len), |base| Ok(base.reversed_axes()))?;
        return combine_by_columns(cx, out, blocks, weights.t()).map(Array2::reversed_axes);
    }
    /// Results that are made together. Triangular weights spare them the vectors that come later.
    const BAND: usize = 96;
    let bands = Vec::from_iter(chunks(0..width, BAND).zip(reaches(weights.t(), BAND)));
    let weights = pack(cx, weights)?;
    let mut out = match base {
        Some(base) if !base.is_standard_layout() => converted(cx, base.view())?,
        base => base.map_or_else(|| cx.zeros(len, width), Ok)?,
    };
    let flops = 4.0 * len as f64 * (weights.dim()[0] * width) as f64;
    cx.for_parts(flops, out.view_mut(), (Axis(0), 24), no_scratch, |(), rows, mut out| {
        for (rows, mut out) in
            chunks(rows, height(width)).zip(out.axis_chunks_iter_mut(Axis(0), height(width)))
        {
            let mut first = 0;
            for (index, block) in blocks.iter().enumerate() {
                let ahead = &mut ahead(blocks, index, &rows, width);
                for (band, reach) in &bands {
                    let depth = reach.saturating_sub(first).min(block.ncols());
                    let weights = weights.block(first..first + depth, band.clone());
                    let block = block.slice(s![rows.clone(), ..depth]);
                    gemm(cx.simd, out.slice_mut(s![.., band.clone()]), Update::Add, block, weights, ahead);
                }
                first += block.ncols();
            }
            cx.report(Event::Busy)?;
        }
        Ok(())
    })?;
    Ok(out)
}
