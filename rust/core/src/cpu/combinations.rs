//! `Qᵀ A`: combinations of the rows of A. They are the axes of wide data, which so need no transposing.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};

use super::load::Loader;
use crate::base::{Context, Result, chunks};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::{LINE, Tile};
use crate::linalg::{pack, reach};

/// Cache lines across a tile: whole register blocks, and long enough runs of memory.
const LINES: usize = 24;
/// Rows of the result that such a tile suits.
const FEW_SUMS: usize = 64;
/// Bytes of a tile. It, the next one and Q share the second-level cache.
const TILE_BYTES: usize = 128 << 10;

/// `Qᵀ A`, stored as U. Its first `coarse` rows are summed as U too, and the others as T. Threads own its columns.
pub fn combinations<T: Real, U: Real>(
    cx: &Context,
    a: &Loader<T>,
    q: ArrayView2<f64>,
    coarse: usize,
) -> Result<Array2<U>> {
    let [n, p] = a.shape;
    let mut out = cx.zeros(q.ncols(), p)?;
    // Null directions come last, with weights of zero.
    let k = reach(q);
    let coarse = coarse.min(k);
    // Many sums would not stay in cache beside a wide tile, and they repay a deeper one.
    let lines = if k <= FEW_SUMS { LINES } else { LINES / 4 };
    let width = lines * LINE / size_of::<T>();
    let height = n.div_ceil(n.div_ceil(TILE_BYTES / (lines * LINE)).max(1));
    let (first, rest) = q.slice_move(s![.., ..k]).reversed_axes().split_at(Axis(0), coarse);
    let (coarse_weights, weights) = (pack::<U>(cx, first)?, pack::<T>(cx, rest)?);
    cx.begin_pass(p);
    cx.for_parts(
        2.0 * n as f64 * p as f64 * (k + 8) as f64,
        out.slice_mut(s![..k, ..]),
        (Axis(1), width),
        || Ok(([(); 3].map(|()| Tile::empty()), [(); 2].map(|()| Tile::empty()))),
        |([tile, spare, sums], [coarse_tile, coarse_sums]), task, mut out| {
            for (columns, out) in chunks(task, width).zip(out.axis_chunks_iter_mut(Axis(1), width)) {
                coarse_sums.reshape(coarse, columns.len())?;
                sums.reshape(k - coarse, columns.len())?;
                for rows in chunks(0..n, height) {
                    let work = rows.len() * columns.len() * k;
                    let ahead = &mut a.next_down(&rows, &columns, [height, width], work);
                    a.load_rows(rows.clone(), columns.clone(), tile, spare)?;
                    if coarse > 0 {
                        coarse_tile.reshape(rows.len(), columns.len())?;
                        tile.convert_into(cx.simd, coarse_tile.view_mut());
                        add_rows(cx, coarse_sums, &coarse_weights, rows.clone(), coarse_tile, ahead);
                    }
                    add_rows(cx, sums, &weights, rows, tile, ahead);
                }
                let (first, rest) = out.split_at(Axis(0), coarse);
                coarse_sums.convert_into(cx.simd, first);
                sums.convert_into(cx.simd, rest);
                cx.advance(columns.len())?;
            }
            Ok(())
        },
    )?;
    Ok(out)
}

/// Adds the combinations of a tile, which holds these rows of A. The first rows start the sums.
fn add_rows<T: Real>(
    cx: &Context,
    sums: &mut Tile<T>,
    weights: &Tile<T>,
    rows: Range<usize>,
    tile: &Tile<T>,
    ahead: &mut Prefetch,
) {
    let update = if rows.start == 0 { Update::Replace } else { Update::Add };
    gemm(cx.simd, sums.view_mut(), update, weights.view().slice_move(s![.., rows]), tile.panel(), ahead);
}
