//! Sums and sums of squares of columns.

use ndarray::{Array1, Array2};

use super::load::Loader;
use crate::base::{Context, Result, buffer, chunks, split};
use crate::kernel::simd::{Real, dot, kernel, lanes, load, store, unrolled};
use crate::kernel::tile::{LINE, Tile};

/// Bytes of a tile. It stays in the first-level cache.
const TILE_BYTES: usize = 8 << 10;
/// Tiles that are summed in the working precision before the sum moves to float64.
const RUN: usize = 32;
/// Tiles across a band, whose shifts and sums stay in the second-level cache.
const BAND_TILES: usize = 8;

/// The sum and the sum of squares of each column of A.
pub fn column_sums<T: Real>(cx: &Context, a: &Loader<T>) -> Result<[Array1<f64>; 2]> {
    let [n, p] = a.shape;
    // Many short rows are split between threads; few long ones would each need a copy of the output.
    let threads = cx.threads_for(16.0 * n as f64 * p as f64);
    let (row_parts, column_parts) = if n >= p { (threads, 1) } else { (1, threads) };
    let tasks =
        split(n, row_parts).flat_map(|rows| split(p, column_parts).map(move |part| (rows.clone(), part)));
    cx.begin_pass(n * p);
    let mut parts = cx.map(threads, tasks, |(rows, part)| {
        let cells = TILE_BYTES / size_of::<T>();
        let along = if a.row_major { part.len() } else { rows.len() }
            .next_multiple_of(LINE / size_of::<T>())
            .clamp(1, cells / 4);
        let across = cells / along / 4 * 4;
        // Tiles follow the lines: across a band of columns where they are rows, else down one tile's columns.
        let (height, width, band) = if a.row_major {
            (across, along, part.len().min(BAND_TILES * along))
        } else {
            (along, across, across)
        };
        let (mut tile, mut totals) = (Tile::empty(), [buffer::<f64>(part.len())?, buffer(part.len())?]);
        let mut sums = chunks(0..band, width).map(|_| Tile::zeros(2, width)).collect::<Result<Vec<_>>>()?;
        for band in chunks(part.clone(), band) {
            sums.iter_mut().for_each(|sums| sums.cells_mut().fill(T::zero()));
            for stretch in chunks(rows.clone(), RUN * height) {
                for rows in chunks(stretch.clone(), height) {
                    for (columns, sums) in chunks(band.clone(), width).zip(&mut sums) {
                        let down = rows.end < n;
                        a.load_ahead_of(
                            rows.clone(),
                            columns,
                            if down { [height, 0] } else { [0, band.len()] },
                            &mut tile,
                        )?;
                        if a.row_major {
                            sum_columns(cx.simd, &tile, sums)
                        } else {
                            sum_rows(cx.simd, &tile, sums)
                        }
                    }
                }
                for (kind, total) in totals.iter_mut().enumerate() {
                    let total = &mut total[band.start - part.start..band.end - part.start];
                    total
                        .chunks_mut(width)
                        .zip(&mut sums)
                        .for_each(|(total, sums)| drain(cx.simd, sums.row_mut(kind), total));
                }
                cx.advance(stretch.len() * band.len())?;
            }
        }
        Ok(totals)
    })?;
    Ok([0, 1].map(|kind| {
        let mut parts = parts.iter_mut().map(|totals| std::mem::take(&mut totals[kind]));
        let mut total = parts.next().unwrap_or_else(|| vec![0.0; p]);
        for part in parts {
            match row_parts {
                1 => total.extend(part),
                _ => total.iter_mut().zip(part).for_each(|(total, part)| *total += part),
            }
        }
        total.into()
    }))
}

kernel! {
    /// Adds the sums of the columns of `tile` to row 0 of `sums`, and their sums of squares to row 1.
    pub fn sum_columns<T: Real>(simd: S, tile: &Tile<T>, sums: &mut Tile<T>) {
        let (panel, [rows, columns], lanes) = (tile.panel(), tile.dim(), lanes::<S, T>());
        assert!(sums.dim()[0] >= 2 && sums.dim()[1] >= columns);
        let (stride, out) = (sums.stride(), sums.cells_mut().as_mut_ptr());
        for at in (0..columns).step_by(lanes) {
            // Four chains hide the latency of one.
            let mut chains = [[T::splat(simd, T::zero()); 2]; 4];
            // SAFETY: rows of tiles can be read and written in whole vectors.
            unsafe {
                let (mut row, mut cells) = (0, panel.cells.as_ptr().add(at));
                while row < rows {
                    unrolled!(for chain in 0..4 {
                        if row + chain < rows {
                            let x = load(simd, cells.add(chain * panel.stride), lanes);
                            chains[chain] = [T::plus(simd, chains[chain][0], x), T::fma(simd, x, x, chains[chain][1])];
                        }
                    });
                    (row, cells) = (row + 4, cells.wrapping_add(4 * panel.stride));
                }
                unrolled!(for kind in 0..2 {
                    let [a, b, c, d] = [chains[0][kind], chains[1][kind], chains[2][kind], chains[3][kind]];
                    let total = T::plus(simd, T::plus(simd, a, b), T::plus(simd, c, d));
                    let out = out.add(kind * stride + at);
                    store(simd, out, lanes, T::plus(simd, load(simd, out, lanes), total));
                });
            }
        }
    }
}

kernel! {
    /// [`sum_columns`] of the transpose.
    pub fn sum_rows<T: Real>(simd: S, tile: &Tile<T>, sums: &mut Tile<T>) {
        for i in 0..tile.dim()[0] {
            let (row, mut sum) = (tile.row(i), T::splat(simd, T::zero()));
            for part in row.chunks(lanes::<S, T>()) {
                // SAFETY: the load is given the slice's length.
                sum = T::plus(simd, sum, unsafe { load(simd, part.as_ptr(), part.len()) });
            }
            sums.row_mut(0)[i] += T::total(simd, sum);
            sums.row_mut(1)[i] += dot(simd, row, row);
        }
    }
}

/// Moves partial sums into their float64 totals. What rounding drops stays behind for next time (Kahan).
#[inline(always)]
fn move_sums<T: Real>(partial: &mut [T], totals: &mut [f64]) {
    for (part, total) in partial.iter_mut().zip(totals) {
        let sum = *total + part.widen();
        (*part, *total) = (T::of(part.widen() - (sum - *total)), sum);
    }
}

kernel! {
    /// [`move_sums`].
    pub fn drain<T: Real>(_simd: S, partial: &mut [T], totals: &mut [f64]) {
        move_sums(partial, totals)
    }
}

kernel! {
    /// [`move_sums`] for each row.
    pub fn drain_rows<T: Real>(_simd: S, partial: &mut Tile<T>, totals: &mut Array2<f64>) {
        let width = totals.ncols().max(1);
        for (i, totals) in totals.as_slice_mut().expect("it is row-major").chunks_exact_mut(width).enumerate() {
            move_sums(partial.row_mut(i), totals);
        }
    }
}
