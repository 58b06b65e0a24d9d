//! `Qᵀ A`: combinations of the rows of A. They are the axes of wide data, which so need no transposing.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::load::Loader;
use crate::base::{Context, Result, chunks};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::simd::Real;
use crate::kernel::tile::{LINE, Tile};
use crate::linalg::pack;

/// Cache lines across a tile: whole register blocks, and long enough runs of memory.
const LINES: usize = 24;
/// Rows of the result that such a tile suits.
const FEW_SUMS: usize = 64;
/// Bytes of a tile. It, the next one and Q share the second-level cache.
const TILE_BYTES: usize = 128 << 10;

/// `Qᵀ A`. Threads own its columns.
pub fn combinations<T: Real>(cx: &Context, a: &Loader<T>, q: ArrayView2<f64>) -> Result<Array2<f64>> {
    let [n, p] = a.shape;
    let k = q.ncols();
    // Many sums would not stay in cache beside a wide tile, and they repay a deeper one.
    let lines = if k <= FEW_SUMS { LINES } else { LINES / 4 };
    let width = lines * LINE / size_of::<T>();
    let height = n.div_ceil(n.div_ceil(TILE_BYTES / (lines * LINE)).max(1));
    let weights = pack::<T>(cx, q.t())?;
    let mut out = cx.zeros(k, p)?;
    cx.begin_pass(p);
    cx.for_parts(
        2.0 * n as f64 * p as f64 * (k + 8) as f64,
        out.view_mut(),
        (Axis(1), width),
        || Ok([(); 3].map(|()| Tile::empty())),
        |[tile, spare, sums], task, mut out| {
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
