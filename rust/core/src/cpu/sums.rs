//! The sums `Σᵢ aᵢⱼ` and the sums of squares `Σᵢ aᵢⱼ²` of columns. Under weights the first is `Σᵢ √wᵢ aᵢⱼ`.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayViewMut2, Axis};
use pulp::Simd;

use super::load::Loader;
use crate::base::{Context, Result, Stripes, chunks, ensure_room};
use crate::kernel::simd::{Real, dot, kernel, lanes, load, store, unrolled};
use crate::kernel::tile::{LINE, Tile};

/// Bytes of a tile. It stays in the first-level cache.
const TILE_BYTES: usize = 8 << 10;
/// Tiles that are summed in the working precision before the sum moves to float64.
const RUN: usize = 32;
/// Values that a lane adds one by one. A mean's error counts twice in the scatter, so these are fewer than a product's.
const LONGEST_CHAIN: usize = 64;
/// Tiles across a band, whose shifts and sums stay in the second-level cache.
const BAND_TILES: usize = 8;

/// The sum and the sum of squares of each column of A.
pub fn column_sums<T: Real>(cx: &Context, a: &Loader<T>) -> Result<[Array1<f64>; 2]> {
    let [n, p] = a.shape;
    let flops = 16.0 * n as f64 * p as f64;
    let tiling = Tiling::of(a);
    let scratch = || Ok(Scratch { tile: Tile::empty(), sums: Vec::new() });
    cx.begin_pass(n * p);
    // Many short rows are cut into stripes. Few long ones would each need a result as large as themselves.
    let totals = if n >= p {
        let stripes = Stripes::new(n, tiling.height, flops, 16 * p);
        cx.sum(stripes, [2, p], scratch, |scratch, rows, totals| {
            tiling.add(cx, a, scratch, [rows, 0..p], totals.view_mut())
        })?
    } else {
        let mut totals = cx.zeros(2, p)?;
        cx.for_parts(
            flops,
            totals.view_mut(),
            (Axis(1), tiling.width),
            scratch,
            |scratch, columns, totals| tiling.add(cx, a, scratch, [0..n, columns], totals),
        )?;
        totals
    };
    // The two vectors, and those that callers derive from them, are allocated unchecked.
    ensure_room(8 * p)?;
    Ok([0, 1].map(|kind| totals.row(kind).to_owned()))
}

/// Tiles follow the lines: across a band of columns where those are rows, else down one tile's columns.
struct Tiling {
    height: usize,
    width: usize,
    band: usize,
}

struct Scratch<T> {
    tile: Tile<T>,
    /// For each tile across a band.
    sums: Vec<Tile<T>>,
}

impl Tiling {
    fn of<T: Real>(a: &Loader<T>) -> Self {
        let [n, p] = a.shape;
        let cells = TILE_BYTES / size_of::<T>();
        let line = if a.row_major { p } else { n };
        let along = line.next_multiple_of(LINE / size_of::<T>()).clamp(1, cells / 4);
        let across = cells / along / 4 * 4;
        match a.row_major {
            true => Self { height: across, width: along, band: p.min(BAND_TILES * along) },
            false => Self { height: along, width: across, band: across },
        }
    }

    /// Adds the sums of a block of A to row 0 of `totals`, and its sums of squares to row 1.
    fn add<T: Real>(
        &self,
        cx: &Context,
        a: &Loader<T>,
        Scratch { tile, sums }: &mut Scratch<T>,
        [rows, columns]: [Range<usize>; 2],
        mut totals: ArrayViewMut2<f64>,
    ) -> Result<()> {
        let Self { height, width, band } = *self;
        while sums.len() < band.min(columns.len()).div_ceil(width) {
            sums.push(Tile::zeros(2, width)?);
        }
        for (band, mut totals) in chunks(columns, band).zip(totals.axis_chunks_iter_mut(Axis(1), band.max(1)))
        {
            sums.iter_mut().for_each(|sums| sums.cells_mut().fill(T::zero()));
            for run in chunks(rows.clone(), RUN * height) {
                for rows in chunks(run.clone(), height) {
                    let next = if rows.end < a.shape[0] { [height, 0] } else { [0, band.len()] };
                    for (columns, sums) in chunks(band.clone(), width).zip(&mut *sums) {
                        a.load_ahead_of(rows.clone(), columns, next, tile)?;
                        match a.row_major {
                            true => sum_columns(cx.simd, tile, a.roots(rows.clone()), sums),
                            false => sum_rows(cx.simd, tile, a.roots(rows.clone()), sums),
                        }
                    }
                }
                for (kind, totals) in totals.rows_mut().into_iter().enumerate() {
                    let totals = totals.into_slice().expect("rows are contiguous");
                    for (totals, sums) in totals.chunks_mut(width).zip(&mut *sums) {
                        drain(cx.simd, sums.row_mut(kind), totals);
                    }
                }
                cx.advance(run.len() * band.len())?;
            }
        }
        Ok(())
    }
}

kernel! {
    /// Adds the sums of the columns of `tile`, each row times its root, to row 0 of `sums`, and their sums of
    /// squares to row 1.
    pub fn sum_columns<T: Real>(simd: S, tile: &Tile<T>, roots: Option<&[T]>, sums: &mut Tile<T>) {
        match roots {
            Some(roots) => add_columns(simd, tile, sums, #[inline(always)] |row, x, sum| T::fma(simd, T::splat(simd, roots[row]), x, sum)),
            None => add_columns(simd, tile, sums, #[inline(always)] |_, x, sum| T::plus(simd, sum, x)),
        }
    }
}

#[inline(always)]
fn add_columns<S: Simd, T: Real>(
    simd: S,
    tile: &Tile<T>,
    sums: &mut Tile<T>,
    add: impl Fn(usize, T::Vector<S>, T::Vector<S>) -> T::Vector<S>,
) {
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
                        chains[chain] =
                            [add(row + chain, x, chains[chain][0]), T::fma(simd, x, x, chains[chain][1])];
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

kernel! {
    /// [`sum_columns`] of the transpose.
    pub fn sum_rows<T: Real>(simd: S, tile: &Tile<T>, roots: Option<&[T]>, sums: &mut Tile<T>) {
        for i in 0..tile.dim()[0] {
            let row = tile.row(i);
            sums.row_mut(1)[i] += dot(simd, row, row);
            if let Some(roots) = roots {
                sums.row_mut(0)[i] += dot(simd, row, roots);
                continue;
            }
            for run in row.chunks(LONGEST_CHAIN * lanes::<S, T>()) {
                let mut sum = T::splat(simd, T::zero());
                for part in run.chunks(lanes::<S, T>()) {
                    // SAFETY: the load is given the slice's length.
                    sum = T::plus(simd, sum, unsafe { load(simd, part.as_ptr(), part.len()) });
                }
                sums.row_mut(0)[i] += T::total(simd, sum);
            }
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
