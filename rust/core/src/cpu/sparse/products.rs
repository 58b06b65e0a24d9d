//! Products of a sparse matrix with row-major blocks, so that a non-zero costs one vector operation.
//!
//! `A = diag(row scale) (S - row shift · column shiftᵀ) diag(column scale)`, where S is the stored matrix or
//! its transpose.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::sweep::{Factor, PANEL, Sink, Sums, sweep};
use crate::base::{Context, Element, Result, chunks, split, zeros};
use crate::cpu::project::Weights;
use crate::data::{Dense, Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::Reading;

/// Equal terms round alike, so a longer sum in float32 would lose more than a dense product does.
const LONGEST_SINGLE_ROW: usize = 512;

/// One side's scale and shift. The side that is not the features of X has a shift of 1.
#[derive(Clone, Default)]
pub struct Side {
    pub scale: Option<Array1<f64>>,
    pub shift: Option<Array1<f64>>,
}

impl Side {
    #[inline(always)]
    pub fn at(&self, index: usize) -> (f64, f64) {
        let get = |values: &Option<Array1<f64>>| values.as_ref().map_or(1.0, |values| values[index]);
        (get(&self.scale), get(&self.shift))
    }
}

/// A sparse matrix under a reading. Unless its lines are rows of A, it must be canonical.
pub struct Product<'a> {
    pub matrix: &'a Sparse<'a>,
    pub row_major: bool,
    pub shape: [usize; 2],
    pub shifted: bool,
    pub rows: Side,
    pub columns: Side,
}

impl<'a> Product<'a> {
    pub fn new(matrix: &'a Sparse, reading: &Reading) -> Self {
        let scale = reading.scale.clone();
        let shift = reading.centre().map(|centre| centre.in_units(scale.as_ref()));
        let (shifted, features) = (shift.is_some(), Side { scale, shift });
        let (rows, columns) =
            if reading.transposed { (features, Side::default()) } else { (Side::default(), features) };
        let (row_major, shape) = (matrix.lines_are_rows != reading.transposed, reading.shape(matrix.dim()));
        Self { matrix, row_major, shape, shifted, rows, columns }
    }

    fn transposed(&self) -> bool {
        self.row_major != self.matrix.lines_are_rows
    }

    fn factor<T: Real>(&self, mut panel: Tile<T>) -> Factor<T> {
        let mut shift = [0.0; PANEL];
        for j in (0..self.shape[1]).take_while(|_| self.shifted || self.columns.scale.is_some()) {
            let (scale, offset) = self.columns.at(j);
            for (value, shift) in panel.row_mut(j).iter_mut().zip(&mut shift) {
                *value *= T::of(scale);
                *shift += if self.shifted { offset * value.widen() } else { 0.0 };
            }
        }
        Factor { panel, shift: shift.map(T::of) }
    }

    fn threads(&self, cx: &Context, width: usize) -> usize {
        cx.threads_for(8.0 * (self.matrix.entries() + self.shape[0]) as f64 * width.max(8) as f64)
    }

    /// At most `parts` ranges of rows with about as many entries each.
    fn shares(&self, parts: usize) -> Vec<Range<usize>> {
        /// Entries that stand for all when rows are scattered over the lines.
        const SAMPLE: usize = 2039;
        with_lines!(self.matrix, lines => {
            if self.row_major {
                return lines.balanced(parts);
            }
            let entries = &lines.positions[..self.matrix.entries()];
            let mut sample: Vec<_> = entries.iter().step_by(entries.len() / SAMPLE + 1).map(|row| row.at()).collect();
            if sample.is_empty() {
                return split(self.shape[0], parts).collect();
            }
            sample.sort_unstable();
            let inner = (1..parts).map(|part| sample[part * sample.len() / parts]);
            let cuts: Vec<_> = [0].into_iter().chain(inner).chain([self.shape[0]]).collect();
            cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
        })
    }

    /// Writes `A weightsᵀ * gain`.
    pub fn times<T: Real>(
        &self,
        cx: &Context,
        weights: Dense,
        gain: Option<&Array1<f64>>,
        out: ArrayViewMut2<T>,
    ) -> Result<()> {
        // A shift can cancel most of a sum, and a scale can take it out of range.
        let plain = !self.shifted && self.rows.scale.is_none() && self.columns.scale.is_none();
        let single = plain && [self.matrix.stored(), T::ELEMENT] == [Element::F32; 2];
        match single && !self.transposed() && self.matrix.has_rows_within(LONGEST_SINGLE_ROW)? {
            true => self.times_in::<f32, T>(cx, weights, gain, out),
            false => self.times_in::<f64, T>(cx, weights, gain, out),
        }
    }

    fn times_in<W: Real, T: Real>(
        &self,
        cx: &Context,
        weights: Dense,
        gain: Option<&Array1<f64>>,
        mut out: ArrayViewMut2<T>,
    ) -> Result<()> {
        let Weights(panels) = Weights::<W>::pack(cx, weights, gain, PANEL)?;
        let factors: Vec<_> = panels.into_iter().map(|panel| self.factor(panel)).collect();
        let threads = self.threads(cx, out.ncols());
        cx.begin_pass(self.shape[0] * factors.len());
        let (mut rest, mut tasks) = (out.view_mut(), Vec::new());
        for rows in self.shares(threads) {
            let (part, tail) = rest.split_at(Axis(0), rows.len());
            tasks.push((rows, part));
            rest = tail;
        }
        cx.map(threads, tasks, |(rows, out)| {
            let (k, cells) = (out.ncols(), out.into_slice().expect("the output is row-major"));
            for (index, factor) in factors.iter().enumerate() {
                let [width, stride] = [factor.panel.dim()[1], factor.panel.stride()];
                sweep(
                    cx,
                    self,
                    rows.clone(),
                    factor,
                    Sink::Rows(&mut |first, images| {
                        let targets = cells[(first - rows.start) * k..].chunks_exact_mut(k);
                        for (out, image) in targets.zip(images.chunks_exact(stride)) {
                            out[index * PANEL..][..width]
                                .iter_mut()
                                .zip(image)
                                .for_each(|(out, &value)| *out = T::of(value.widen()));
                        }
                    }),
                )?;
            }
            Ok(())
        })?;
        Ok(())
    }

    /// `Aᵀ (A Q)`.
    pub fn normal<T: Real>(&self, cx: &Context, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        let ([n, p], width, threads) = (self.shape, q.ncols(), self.threads(cx, q.ncols()));
        let mut out = zeros::<f64>(p, width)?;
        cx.begin_pass(n * width.div_ceil(PANEL));
        for columns in chunks(0..width, PANEL) {
            let mut panel = Tile::<T>::spare(cx);
            panel.assign(q.slice(s![.., columns.clone()]))?;
            let factor = self.factor(panel);
            let parts = cx.map(threads, self.shares(threads), |rows| {
                let mut sums = Sums::new(cx, p, columns.len())?;
                sweep(cx, self, rows, &factor, Sink::Back(&mut sums))?;
                Ok(sums.finish(cx))
            })?;
            let (share, cells) = (p.div_ceil(threads), out.as_slice_mut().expect("it is contiguous"));
            cx.map(
                threads,
                chunks(0..p, share).zip(cells.chunks_mut(share * width)),
                |(features, cells)| {
                    for (j, row) in features.zip(cells.chunks_exact_mut(width)) {
                        let ((scale, shift), row) = (self.columns.at(j), &mut row[columns.clone()]);
                        let shift = if self.shifted { shift } else { 0.0 };
                        for sums in &parts {
                            row.iter_mut()
                                .zip(sums.row(j))
                                .zip(sums.row(p))
                                .for_each(|((out, sum), along)| *out += scale * (sum - shift * along));
                        }
                    }
                    Ok(())
                },
            )?;
            parts.into_iter().for_each(|tile| tile.recycle(cx));
            factor.panel.recycle(cx);
        }
        Ok(out)
    }
}
