//! `Aᵀ (A Q)`, the pass that iterative solvers repeat. Both products use each tile while it is in cache.
//!
//! A small mean is subtracted from the products and not from the tiles, which can then be read in place
//! (implicit centring): `(X - 1μᵀ) Q = X Q - 1 (μᵀQ)`. In general, for `A = B + u vᵀ`,
//!
//! ```text
//! Y = A Q = B Q + u (vᵀQ)        AᵀY = BᵀY + v (uᵀY)
//! ```

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::gram::ROUNDED_RUN;
use super::load::Loader;
use super::sums::drain_rows;
use crate::base::{Context, Result, Stripes, chunks, no_scratch, zeros};
use crate::kernel::dots::{self, RUN_BYTES, dots};
use crate::kernel::gemm::{Columns, Update, gemm};
use crate::kernel::simd::{Real, axpy, kernel};
use crate::kernel::tile::{LINE, Tile, padded};
use crate::linalg::{cross_product, pack};

/// Each stripe's result is as large as Q, and more of them would only add traffic.
const MAX_STRIPES: usize = 64;
/// The second product reads and writes all its sums for each tile, which this many rows repay.
const LEAST_HEIGHT: usize = 32;

/// Whether the vectors can run along the rows of A, so that a block of any width fills them.
pub fn can_follow_rows(row_major: bool, row_bytes: usize) -> bool {
    row_major && row_bytes >= RUN_BYTES / 2
}

/// `Aᵀ (A Q)`, where A is the loader's matrix B plus, if `rank_one` is given, `u vᵀ`. It holds u with axis 0
/// or v with axis 1, and the other vector is all ones. With `factors`, each row of that is multiplied by its own.
pub fn normal<T: Real>(
    cx: &Context,
    b: &Loader<T>,
    q: ArrayView2<f64>,
    rank_one: Option<(Axis, Array1<f64>)>,
    factors: Option<ArrayView1<f64>>,
) -> Result<Array2<f64>> {
    let [n, p] = b.shape;
    let width = q.ncols();
    let vector = |axis| rank_one.as_ref().filter(|(along, _)| *along == Axis(axis)).map(|(_, vector)| vector);
    let v = rank_one.as_ref().map(|_| vector(1).cloned().unwrap_or_else(|| Array1::ones(p)));
    let vq = v.as_ref().map(|v| cross_product(cx, v.view().insert_axis(Axis(1)), q)).transpose()?;
    let follows_rows = can_follow_rows(b.row_major, p * size_of::<T>()) && padded::<T>(width) != width;
    let row_step = if follows_rows { dots::ROW_STEP } else { 1 };
    let pass = Pass {
        cx,
        b,
        q: pack(cx, if follows_rows { q.t() } else { q.view() })?,
        width,
        height: b.tile_height().max(LEAST_HEIGHT).next_multiple_of(row_step),
        follows_rows,
        factors: factors.map(ArrayView1::reborrow),
        u: vector(0).map(|u| u.mapv(T::of).to_vec()),
        vq: vq.map(|vq| vq.iter().copied().map(T::of).collect()),
    };
    let flops = 4.0 * n as f64 * (p * width) as f64;
    cx.begin_pass(n);
    let Sums { by, uy } = cx.reduce(
        Stripes::new(n, pass.height, flops, p * width * size_of::<T>()).at_most(MAX_STRIPES),
        || Ok([Tile::empty(), Tile::empty()]),
        |scratch, rows, used| pass.sum(scratch, rows, used),
        |left, right| {
            add_tile(cx.simd, &mut left.by, &mut right.by);
            left.uy.iter_mut().zip(&right.uy).for_each(|(sum, more)| *sum += more);
            Ok(())
        },
    )?;
    let by = if follows_rows { by.view().reversed_axes() } else { by.view() };
    let mut out = cx.zeros(p, width)?;
    cx.for_parts(64.0 * by.len() as f64, out.view_mut(), (Axis(0), 16), no_scratch, |(), rows, mut out| {
        out.zip_mut_with(&by.slice(s![rows.clone(), ..]), |out, sum| *out = sum.widen());
        if let Some(v) = &v {
            let cells = out.into_slice().expect("it is row-major");
            for (row, v) in cells.chunks_exact_mut(width.max(1)).zip(v.slice(s![rows])) {
                row.iter_mut().zip(&uy).for_each(|(cell, uy)| *cell += v * uy);
            }
        }
        Ok(())
    })?;
    Ok(out)
}

struct Pass<'a, T> {
    cx: &'a Context<'a>,
    b: &'a Loader<'a, T>,
    /// Q, transposed if the vectors follow the rows.
    q: Tile<T>,
    width: usize,
    height: usize,
    follows_rows: bool,
    factors: Option<ArrayView1<'a, f64>>,
    /// u, unless it is all ones.
    u: Option<Vec<T>>,
    /// `vᵀQ`, if there is a rank-one term.
    vq: Option<Vec<T>>,
}

/// The sums over some stripes. They merge in the working precision, which halves the traffic of float32 and,
/// being pairwise, rounds about as much as Q has been rounded.
struct Sums<T> {
    /// `BᵀY`, transposed as Q is.
    by: Tile<T>,
    /// `uᵀY`.
    uy: Vec<f64>,
}

impl<T: Real> Pass<'_, T> {
    fn sum(
        &self,
        scratch: &mut [Tile<T>; 2],
        stripe: Range<usize>,
        used: Option<Sums<T>>,
    ) -> Result<Sums<T>> {
        let [rows, columns] = self.q.dim();
        let mut by = used.map_or_else(|| Tile::zeros(rows, columns), |used| Ok(used.by))?;
        let mut uy = vec![0.0; self.width];
        let run = ROUNDED_RUN / self.height * self.height;
        let mut total = (stripe.len() > run).then(|| zeros(rows, columns)).transpose()?;
        let mut update = Update::Replace;
        for run in chunks(stripe, run) {
            for rows in chunks(run, self.height) {
                self.add_rows(rows.clone(), scratch, update, &mut by, &mut uy)?;
                self.cx.advance(rows.len())?;
                update = Update::Add;
            }
            total.iter_mut().for_each(|total| drain_rows(self.cx.simd, &mut by, total));
        }
        if let Some(total) = total {
            by.assign(total.view())?;
        }
        Ok(Sums { by, uy })
    }

    /// Updates `by`, and adds to `uy`, with one tile of rows.
    fn add_rows(
        &self,
        rows: Range<usize>,
        [tile, image]: &mut [Tile<T>; 2],
        update: Update,
        by: &mut Tile<T>,
        uy: &mut [f64],
    ) -> Result<()> {
        let is_thin = !self.follows_rows && self.width * size_of::<T>() <= LINE;
        let (a, set) = (self.b, if is_thin { self.cx.simd.for_thin_products() } else { self.cx.simd });
        let (p, height) = (a.shape[1], rows.len());
        // The second product has too few steps for its share of the fetches if it follows the rows.
        let products = height * p * self.width * if self.follows_rows { 3 } else { 4 } / 2;
        let ahead = &mut a.ahead(rows.end..rows.end + height, 0..p, products);
        let in_place = a.suits_in_place(self.width);
        let block = if in_place { a.in_place(rows.clone(), 0..p) } else { a.load(rows.clone(), 0..p, tile)? };
        image.reshape(height, self.width)?;
        if self.follows_rows {
            for run in chunks(0..p, p.div_ceil(p.div_ceil(RUN_BYTES / size_of::<T>())).next_multiple_of(LINE))
            {
                let update = if run.start == 0 { Update::Replace } else { Update::Add };
                let [block, q] =
                    [block.view(), self.q.view()].map(|side| side.slice_move(s![.., run.clone()]));
                dots(set, image.view_mut(), update, block, q, ahead);
            }
        } else {
            gemm(set, image.view_mut(), Update::Replace, block, self.q.panel(), ahead);
        }
        if self.factors.is_some() || self.vq.is_some() {
            let factors = self.factors.map(|factors| factors.slice_move(s![rows.clone()]));
            let u = self.u.as_ref().map(|u| &u[rows.clone()]);
            finish_image(set, image, factors, u, self.vq.as_deref(), uy);
        }
        if !self.follows_rows {
            gemm(set, by.view_mut(), update, block.t(), image.panel(), ahead);
            return Ok(());
        }
        // Rows in place have no padding, so their last columns are copied.
        let whole = if in_place { p - p % (LINE / size_of::<T>()) } else { 0 };
        let (left, right) = by.view_mut().split_at(Axis(1), whole);
        if in_place {
            gemm(
                set,
                left,
                update,
                image.view().t(),
                Columns::of_whole_lines(block.slice(s![.., ..whole])),
                ahead,
            );
            a.load(rows, whole..p, tile)?;
        }
        gemm(set, right, update, image.view().t(), tile.panel(), ahead);
        Ok(())
    }
}

kernel! {
    /// `Y = diag(factors)² (Y + u (vᵀQ))` and `uy += uᵀY` for some rows.
    fn finish_image<T: Real>(
        simd: S,
        y: &mut Tile<T>,
        factors: Option<ArrayView1<'_, f64>>,
        u: Option<&[T]>,
        vq: Option<&[T]>,
        uy: &mut [f64],
    ) {
        for i in 0..y.dim()[0] {
            let (row, u) = (y.row_mut(i), u.map_or(T::one(), |u| u[i]));
            if let Some(vq) = vq {
                axpy(simd, row, u, vq);
            }
            if let Some(factors) = factors {
                let square = T::of(factors[i] * factors[i]);
                row.iter_mut().for_each(|cell| *cell *= square);
            }
            // This sum is one long chain, and the mean multiplies its error.
            uy.iter_mut().zip(&*row).for_each(|(sum, cell)| *sum += u.widen() * cell.widen());
        }
    }
}

kernel! {
    fn add_tile<T: Real>(simd: S, sum: &mut Tile<T>, more: &mut Tile<T>) {
        axpy(simd, sum.cells_mut(), T::one(), more.cells_mut());
    }
}
