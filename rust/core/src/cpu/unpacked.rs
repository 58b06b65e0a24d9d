//! `A weightsᵀ` with the weights in place, for shapes on which packing them or the product kernel would be slow.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};

use super::gram::ROUNDED_RUN;
use super::load::Loader;
use crate::base::{Context, Result, Stripes, chunks, no_scratch, zeros};
use crate::data::Dense;
use crate::kernel::dots::{ROW_STEP, RUN_BYTES, dots};
use crate::kernel::gemm::{DEPTH, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::{Real, axpy, kernel};
use crate::kernel::tile::{LINE, Tile};
use crate::kernel::transpose::transpose_into;

/// Up to this many rows, packing any weights takes longer than the product.
const FEW_ROWS: usize = 6;
/// So it does where the rows are this many times longer than their number.
const WIDE: usize = 8;
/// Rows that are transposed at a time: whole register blocks.
const TURNED_ROWS: usize = 96;
/// From rows of this many cache lines on, dot products beat vectors that are half empty.
const LONG_LINES: usize = 8;
/// Bytes of a tile that goes with few weights. It stays in the first-level cache.
const THIN_TILE_BYTES: usize = 16 << 10;

/// Writes the product, if the weights can be read in place and the shape gains from that.
pub fn multiply<T: Real>(cx: &Context, a: &Loader<T>, weights: Dense, out: ArrayViewMut2<T>) -> Result<bool> {
    let ([n, p], k, lanes) = (a.shape, out.ncols(), LINE / size_of::<T>());
    let few = (1..=FEW_ROWS).contains(&n);
    let wide = WIDE * n <= p;
    let thin = a.row_major && (1..=lanes / 2).contains(&k) && p >= LONG_LINES * lanes;
    let flops = 2.0 * (n + 8) as f64 * p as f64 * (k + 8) as f64;
    // Transposing the rows and their scores costs less than transposing the weights, if the rows fill vectors.
    let turns =
        a.row_major && n >= 2 * lanes && 8 * n.next_multiple_of(lanes) <= 9 * n && n * (p + k) <= 3 * k * p;
    match (weights.as_view(), weights.t().as_view()) {
        (Some(weights), _) if turns && !(wide && p > ROUNDED_RUN) => {
            cx.begin_pass(n * p);
            let scratch = || Ok([(); 3].map(|()| Tile::empty()));
            cx.for_parts(flops, out, (Axis(0), 3 * lanes), scratch, |tiles, rows, mut out| {
                out.fill(T::zero());
                by_transpose(cx, a, weights, [rows, 0..p], tiles, out)
            })?;
        }
        (Some(weights), _) if few || wide => by_columns(cx, a, weights, out, flops)?,
        (Some(weights), _) if thin => {
            cx.begin_pass(n * p);
            cx.for_parts(flops, out, (Axis(0), 4), no_scratch, |(), rows, out| {
                by_thin_tiles(cx, a, rows, weights, out)
            })?;
        }
        (_, Some(vectors)) if few => {
            let mut rows = Tile::empty();
            a.load_rows(0..n, 0..p, &mut rows, &mut Tile::empty())?;
            combine_rows(cx.simd, &rows, vectors, out);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Sums over stripes of columns, of all rows, so that the weights are read once.
fn by_columns<T: Real>(
    cx: &Context,
    a: &Loader<T>,
    weights: ArrayView2<T>,
    mut out: ArrayViewMut2<T>,
    flops: f64,
) -> Result<()> {
    const HEIGHT: usize = 4 * ROW_STEP;
    let ([n, p], k, width) = (a.shape, out.ncols(), RUN_BYTES / size_of::<T>());
    let scratch = || Ok([(); 3].map(|()| Tile::empty()));
    let add = |tiles: &mut [Tile<T>; 3], columns: Range<usize>, mut out: ArrayViewMut2<T>| {
        out.fill(T::zero());
        if !a.row_major && n > FEW_ROWS {
            return by_transpose(cx, a, weights, [0..n, columns], tiles, out);
        }
        let [tile, spare, _] = tiles;
        let width = columns.len().div_ceil(columns.len().div_ceil(width).max(1)).next_multiple_of(LINE);
        for columns in chunks(columns, width) {
            for (rows, out) in chunks(0..n, HEIGHT).zip(out.axis_chunks_iter_mut(Axis(0), HEIGHT)) {
                let ahead =
                    &mut a.next_down(&rows, &columns, [HEIGHT, width], rows.len() * columns.len() * k);
                a.load_rows(rows, columns.clone(), tile, spare)?;
                dots(cx.simd, out, Update::Add, tile.view(), weights.slice(s![.., columns.clone()]), ahead);
            }
            cx.advance(n * columns.len())?;
        }
        Ok(())
    };
    cx.begin_pass(n * p);
    let stripes = Stripes::new(p, LINE, flops, n * k * size_of::<T>()).at_most(p.div_ceil(width));
    if stripes.count() == 1 {
        return add(&mut scratch()?, 0..p, out);
    }
    let product = cx.reduce(
        stripes,
        scratch,
        |scratch, columns, used| {
            let mut part = used.map_or_else(|| zeros(n, k), Ok)?;
            add(scratch, columns, part.view_mut()).map(|()| part)
        },
        |left, right| {
            *left += &*right;
            Ok(())
        },
    )?;
    out.assign(&product);
    Ok(())
}

/// Adds the product of some rows and columns, as `(weights Aᵀ)ᵀ`, whose vectors run along the columns of A.
fn by_transpose<T: Real>(
    cx: &Context,
    a: &Loader<T>,
    weights: ArrayView2<T>,
    [rows, columns]: [Range<usize>; 2],
    [tile, spare, sums]: &mut [Tile<T>; 3],
    mut out: ArrayViewMut2<T>,
) -> Result<()> {
    // Tiles are long in the direction that is contiguous.
    let [most_rows, depth] =
        if a.row_major { [TURNED_ROWS, DEPTH] } else { [RUN_BYTES / 2 / size_of::<T>(), DEPTH / 4] };
    let k = out.ncols();
    let height = rows.len().div_ceil(rows.len().div_ceil(most_rows)).next_multiple_of(LINE / size_of::<T>());
    for (rows, mut out) in chunks(rows, height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
        sums.reshape(k, rows.len())?;
        for run in chunks(columns.clone(), ROUNDED_RUN) {
            for part in chunks(run.clone(), depth) {
                let update = if part.start == run.start { Update::Replace } else { Update::Add };
                let ahead = &mut a.ahead(rows.clone(), part.end..part.end + depth, rows.len() * depth * k);
                a.load_columns(rows.clone(), part.clone(), tile, spare)?;
                gemm(cx.simd, sums.view_mut(), update, weights.slice(s![.., part]), tile.panel(), ahead);
            }
            tile.reshape(rows.len(), k)?;
            transpose_into(cx.simd, sums, tile, 0);
            add_rows(cx.simd, tile, out.view_mut());
            cx.advance(rows.len() * run.len())?;
        }
    }
    Ok(())
}

kernel! {
    fn add_rows<T: Real>(simd: S, rows: &Tile<T>, out: ArrayViewMut2<'_, T>) {
        let mut out = out;
        for (i, out) in out.rows_mut().into_iter().enumerate() {
            axpy(simd, out.into_slice().expect("rows are contiguous"), T::one(), rows.row(i));
        }
    }
}

fn by_thin_tiles<T: Real>(
    cx: &Context,
    a: &Loader<T>,
    rows: Range<usize>,
    weights: ArrayView2<T>,
    mut out: ArrayViewMut2<T>,
) -> Result<()> {
    let p = a.shape[1];
    let width = p.div_ceil(p.div_ceil(RUN_BYTES / size_of::<T>()));
    let (height, mut tile) =
        ((THIN_TILE_BYTES / (width * size_of::<T>())).next_multiple_of(4), Tile::empty());
    for (rows, mut out) in chunks(rows, height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
        for columns in chunks(0..p, width) {
            let update = if columns.start == 0 { Update::Replace } else { Update::Add };
            let block = a.load_ahead_of(rows.clone(), columns.clone(), [height, 0], &mut tile)?;
            dots(
                cx.simd,
                out.view_mut(),
                update,
                block,
                weights.slice(s![.., columns]),
                &mut Prefetch::none(),
            );
        }
        cx.advance(rows.len() * p)?;
    }
    Ok(())
}

kernel! {
    /// Writes `rows vectors`, where the rows of `vectors` are contiguous.
    fn combine_rows<T: Real>(simd: S, rows: &Tile<T>, vectors: ArrayView2<'_, T>, out: ArrayViewMut2<'_, T>) {
        let mut out = out;
        for (i, out) in out.rows_mut().into_iter().enumerate() {
            let out = out.into_slice().expect("rows are contiguous");
            out.fill(T::zero());
            for (&value, vector) in rows.row(i).iter().zip(vectors.rows()) {
                axpy(simd, out, value, vector.to_slice().expect("rows are contiguous"));
            }
        }
    }
}
