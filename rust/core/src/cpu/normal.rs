//! `Aᵀ (A Q)`, the pass that iterative solvers repeat. Both products use each tile while it is in cache.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::gram::ROUNDED_RUN;
use super::load::Loader;
use super::passes::padded;
use super::sums::drain_rows;
use crate::base::{Context, Result, chunks, split, zeros};
use crate::kernel::dots::{self, RUN_BYTES, dots};
use crate::kernel::gemm::{Columns, Update, gemm};
use crate::kernel::simd::{Real, axpy, kernel};
use crate::kernel::tile::{LINE, Tile};
use crate::linalg::add_up;

/// Whether the vectors can run along the rows of A, so that a block of any width fills them.
pub fn can_follow_rows(row_major: bool, row_bytes: usize) -> bool {
    row_major && row_bytes >= RUN_BYTES / 2
}

/// A may lack a rank-one term, which then corrects the products: these terms along one axis, times ones.
pub fn normal<T: Real>(
    cx: &Context,
    a: &Loader<T>,
    q: ArrayView2<f64>,
    lacking: Option<(Axis, Array1<f64>)>,
) -> Result<Array2<f64>> {
    let ([n, p], width) = (a.shape, q.ncols());
    let terms_along =
        |axis| lacking.as_ref().filter(|(along, _)| *along == Axis(axis)).map(|(_, terms)| terms);
    let column_terms = terms_along(1).cloned().unwrap_or_else(|| Array1::ones(p));
    let follows_rows = can_follow_rows(a.row_major, p * size_of::<T>()) && padded::<T>(width) != width;
    let height =
        if follows_rows { a.tile_height().next_multiple_of(dots::ROW_STEP) } else { a.tile_height() };
    let pass = Pass {
        cx,
        a,
        q: Tile::copy_of(if follows_rows { q.t() } else { q.view() })?,
        width,
        follows_rows,
        row_terms: terms_along(0).map(|terms| terms.mapv(T::of).to_vec()),
        missed: lacking.as_ref().map(|_| q.t().dot(&column_terms).mapv(T::of).to_vec()),
    };
    let (threads, shape) = (cx.threads_for(4.0 * n as f64 * (p * padded::<T>(width)) as f64), pass.q.dim());
    cx.begin_pass(n);
    let parts = cx.map(threads, split(n, threads), |rows| {
        let (mut partial, mut total) = (Tile::<T>::zeros(shape[0], shape[1])?, zeros(shape[0], shape[1])?);
        let (mut scratch, mut along) = ([Tile::empty(), Tile::empty()], Array1::zeros(width));
        for stretch in chunks(rows, ROUNDED_RUN / height * height) {
            let mut along_part = vec![T::zero(); width];
            for rows in chunks(stretch, height) {
                pass.add_rows(rows.clone(), &mut scratch, &mut partial, &mut along_part)?;
                cx.advance(rows.len())?;
            }
            drain_rows(cx.simd, &mut partial, &mut total);
            along.iter_mut().zip(along_part).for_each(|(along, part): (&mut f64, T)| *along += part.widen());
        }
        Ok((total, along))
    })?;
    let (totals, alongs): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let mut total = add_up(totals, shape)?;
    if follows_rows {
        let mut upright = zeros(p, width)?;
        upright.assign(&total.t());
        total = upright;
    }
    if let Some(along) = alongs.into_iter().reduce(|sum, part| sum + part).filter(|_| lacking.is_some()) {
        let (cells, along) = (total.as_slice_mut().expect("it is row-major"), along.to_vec());
        for (row, term) in cells.chunks_exact_mut(width.max(1)).zip(&column_terms) {
            row.iter_mut().zip(&along).for_each(|(cell, along)| *cell += term * along);
        }
    }
    Ok(total)
}

struct Pass<'a, T> {
    cx: &'a Context<'a>,
    a: &'a Loader<'a, T>,
    /// Q, transposed if the vectors follow the rows. So are the sums.
    q: Tile<T>,
    width: usize,
    follows_rows: bool,
    row_terms: Option<Vec<T>>,
    /// What the lacking term adds to each row of the image, for each unit of that row's term.
    missed: Option<Vec<T>>,
}

impl<T: Real> Pass<'_, T> {
    fn add_rows(
        &self,
        rows: Range<usize>,
        [tile, image]: &mut [Tile<T>; 2],
        sums: &mut Tile<T>,
        along: &mut [T],
    ) -> Result<()> {
        let (a, set, p, height) = (self.a, self.cx.simd, self.a.shape[1], rows.len());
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
        if let Some(missed) = &self.missed {
            complete(set, image, self.row_terms.as_ref().map(|terms| &terms[rows.clone()]), missed, along);
        }
        if !self.follows_rows {
            gemm(set, sums.view_mut(), Update::Add, block.t(), image.panel(), ahead);
            return Ok(());
        }
        // Rows in place have no padding, so their last columns are copied.
        let whole = if in_place { p - p % (LINE / size_of::<T>()) } else { 0 };
        let (left, right) = sums.view_mut().split_at(Axis(1), whole);
        if in_place {
            gemm(
                set,
                left,
                Update::Add,
                image.view().t(),
                Columns::of_whole_lines(block.slice(s![.., ..whole])),
                ahead,
            );
            a.load(rows, whole..p, tile)?;
        }
        gemm(set, right, Update::Add, image.view().t(), tile.panel(), ahead);
        Ok(())
    }
}

kernel! {
    /// Adds each row's term times `missed` to the image, and the terms times the image to `along`.
    fn complete<T: Real>(simd: S, image: &mut Tile<T>, terms: Option<&[T]>, missed: &[T], along: &mut [T]) {
        for i in 0..image.dim()[0] {
            let term = terms.map_or(T::one(), |terms| terms[i]);
            axpy(simd, image.row_mut(i), term, missed);
            axpy(simd, along, term, image.row(i));
        }
    }
}
