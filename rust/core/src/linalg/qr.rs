//! The factor R of a QR decomposition, folded together from blocks of rows.
//!
//! `[R; rows] = Q R'` by Householder reflections (LAPACK's `dtpqrt`), and Q is dropped. Factors stack the same
//! way, which makes it tall-skinny QR (Demmel et al., 2012).

use ndarray::{Array2, ArrayView2, s};

use super::lapack::{admit, fold_rows};
use crate::base::{Context, Event, Result, zeros};

/// Cells of a block of short rows, which then stays in the second-level cache.
const BLOCK_CELLS: usize = 16 << 10;
/// The fewest rows of a block.
const MIN_HEIGHT: usize = 16;
/// Rows of a block that are enough for LAPACK's full speed.
const FULL_SPEED_HEIGHT: usize = 256;
/// Multiplications in one call of LAPACK, which cannot be interrupted: about a fifth of a second.
const CALL: usize = 1 << 32;

/// R of the rows so far. Both matrices are stored transposed, which is LAPACK's layout.
pub struct Triangle {
    factor: Array2<f64>,
    waiting: Array2<f64>,
    count: usize,
}

impl Triangle {
    /// The rows that are folded in at once.
    pub fn block_height(order: usize) -> usize {
        let width = order.max(1);
        (BLOCK_CELLS / width).max(FULL_SPEED_HEIGHT).min(CALL / (width * width)).max(MIN_HEIGHT)
    }

    /// One of no rows, which expects at most `rows`.
    pub fn new(rows: usize, order: usize) -> Result<Self> {
        let factor = zeros(order, order)?;
        let waiting = zeros(order, Self::block_height(order).min(rows.max(1)))?;
        // Last, so that the room for LAPACK's buffer is still there when it is called.
        admit(order, 64 * order)?;
        Ok(Self { factor, waiting, count: 0 })
    }

    pub fn add(&mut self, cx: &Context, mut rows: ArrayView2<f64>) -> Result<()> {
        while rows.nrows() > 0 {
            let taken = rows.nrows().min(self.waiting.ncols() - self.count);
            self.waiting
                .slice_mut(s![.., self.count..self.count + taken])
                .assign(&rows.slice(s![..taken, ..]).t());
            rows.slice_collapse(s![taken.., ..]);
            self.count += taken;
            if self.count == self.waiting.ncols() {
                self.fold(cx)?;
            }
        }
        Ok(())
    }

    fn fold(&mut self, cx: &Context) -> Result<()> {
        let count = std::mem::take(&mut self.count);
        // The rows of another triangle start with zeros.
        let is_used = |column: ndarray::ArrayView1<f64>| column.iter().take(count).any(|&cell| cell != 0.0);
        if let Some(first) = self.waiting.rows().into_iter().position(is_used) {
            fold_rows(
                self.factor.slice_mut(s![first.., first..]),
                self.waiting.slice_mut(s![first.., ..count]),
            )?;
        }
        cx.report(Event::Busy)
    }

    /// The square, row-major R.
    pub fn finish(mut self, cx: &Context) -> Result<Array2<f64>> {
        self.fold(cx)?;
        let mut r = zeros(self.factor.nrows(), self.factor.nrows())?;
        r.assign(&self.factor.t());
        Ok(r)
    }
}

/// The factor R of matrices set on top of each other. This is how the factors of blocks of rows merge.
pub fn stack_factors(cx: &Context, parts: &[ArrayView2<f64>]) -> Result<Array2<f64>> {
    let mut triangle = Triangle::new(parts.iter().map(|part| part.nrows()).sum(), parts[0].ncols())?;
    parts.iter().try_for_each(|&part| triangle.add(cx, part))?;
    triangle.finish(cx)
}
