//! `A weightsᵀ * gain + bias` for a sparse matrix. Threads own rows of the result.

use std::ops::Range;

use ndarray::{Array1, ArrayView2, ArrayViewMut2, Axis, s};

use super::block::{Block, MAX_WIDTH};
use super::entries::{Band, RUN, scatter_band};
use super::products::{BATCH, Factor, Product};
use crate::base::{Context, Element, Result, chunks, ensure_room};
use crate::data::{Dense, Sparse, with_lines};
use crate::kernel::simd::Real;

/// The right side of `A weightsᵀ * gain + bias`.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub weights: Dense<'a>,
    pub gain: Option<&'a Array1<f64>>,
    pub bias: Option<&'a Array1<f64>>,
}

impl<'a> From<Dense<'a>> for Weights<'a> {
    fn from(weights: Dense<'a>) -> Self {
        Self { weights, gain: None, bias: None }
    }
}

impl Product {
    /// Writes `A weightsᵀ * gain + bias`, and says whether all of it is finite. `s` must be canonical unless its
    /// lines are the rows of A, which `by_rows` says.
    pub fn times<T: Real>(
        &self,
        cx: &Context,
        s: &Sparse,
        by_rows: bool,
        weights: Weights,
        mut out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        if [s.stored(), T::ELEMENT] == [Element::F32; 2] && self.may_suit_float32(s, weights, out.nrows()) {
            let factors = self.factors::<f32>(cx, weights)?;
            let finite = Writer { a: self, factors: &factors, bias: weights.bias }.write(
                cx,
                s,
                by_rows,
                out.view_mut(),
            )?;
            if finite && !(self.shifted && shift_cancels(&factors, out.view())) {
                return Ok(true);
            }
        }
        self.times_in_double(cx, s, by_rows, weights, out)
    }

    /// The same with float64 sums, whatever the types.
    pub fn times_in_double<T: Real>(
        &self,
        cx: &Context,
        s: &Sparse,
        by_rows: bool,
        weights: Weights,
        out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        Writer { a: self, factors: &self.factors::<f64>(cx, weights)?, bias: weights.bias }
            .write(cx, s, by_rows, out)
    }

    /// Whether the scales keep float32 in range, and a shifted product is large enough to be worth a try.
    fn may_suit_float32(&self, s: &Sparse, weights: Weights, rows: usize) -> bool {
        const SCALES: Range<f64> = 1e-12..1e12;
        const ENTRIES_PER_COLUMN: usize = 16;
        let is_large = rows >= SAMPLED_ROWS && s.entries() >= ENTRIES_PER_COLUMN * weights.weights.dim()[1];
        self.rows.scale.is_none()
            && self.rows.shift.is_none()
            && self.columns.scale.iter().flatten().all(|scale| *scale == 0.0 || SCALES.contains(scale))
            && (!self.shifted || (is_large && weights.bias.is_none()))
    }

    fn factors<W: Real>(&self, cx: &Context, weights: Weights) -> Result<Vec<Factor<W>>> {
        let panels = chunks(0..weights.weights.dim()[0], Block::<W>::PANEL);
        panels.map(|columns| self.factor(cx, weights.weights.t(), weights.gain, columns)).collect()
    }
}

/// Writes a product whose sums are of type W.
struct Writer<'a, W> {
    a: &'a Product,
    factors: &'a [Factor<W>],
    bias: Option<&'a Array1<f64>>,
}

impl<W: Real> Writer<'_, W> {
    fn write<T: Real>(&self, cx: &Context, s: &Sparse, by_rows: bool, out: ArrayViewMut2<T>) -> Result<bool> {
        /// With an entry in this many cells, each visit to a column finds enough of them for a band of rows.
        const CELLS_PER_ENTRY: f64 = 100.0;
        cx.begin_pass(out.nrows() * self.factors.len());
        if by_rows {
            self.by_rows(cx, s, out)
        } else if s.entries() as f64 * CELLS_PER_ENTRY >= s.lines[0] as f64 * s.lines[1] as f64 {
            self.by_columns(cx, s, out)
        } else {
            self.by_rows(cx, &s.reoriented(cx)?, out)
        }
    }

    fn by_rows<T: Real>(&self, cx: &Context, s: &Sparse, out: ArrayViewMut2<T>) -> Result<bool> {
        let k = out.ncols();
        let (threads, tasks) = s.threads_and_tasks(cx, k);
        let mut rest = out.into_slice().expect("the output is row-major");
        let tasks = with_lines!(s, lines => lines.balanced(tasks, 1))
            .into_iter()
            .map(|rows| (rows.clone(), rest.split_off_mut(..rows.len() * k).expect("all rows fit")));
        let scratch = || Block::<W>::zeros(BATCH.min(s.lines[0]), k.min(Block::<W>::PANEL));
        let finite = cx.map_with(threads, tasks, scratch, |sums, (rows, out)| {
            let mut finite = true;
            for (panel, factor) in self.factors.iter().enumerate() {
                for (batch, out) in chunks(rows.clone(), BATCH).zip(out.chunks_mut(BATCH * k)) {
                    s.gather_batch(cx, batch.clone(), &factor.block, sums.cells_mut(), &mut [0; BATCH + 1]);
                    finite &= self.finish(cx, panel, batch, sums.cells(), out)?;
                }
            }
            Ok(finite)
        })?;
        Ok(!finite.contains(&false))
    }

    /// Each thread goes through all the columns for one band of its rows at a time, whose sums stay in cache.
    fn by_columns<T: Real>(&self, cx: &Context, s: &Sparse, out: ArrayViewMut2<T>) -> Result<bool> {
        const HEIGHT: usize = 1024;
        let [p, n] = s.lines;
        let k = out.ncols();
        let threads = cx.threads_for(s.flops(k));
        let share = n.div_ceil(threads);
        let cells = out.into_slice().expect("the output is row-major");
        let finite = cx.map(threads, chunks(0..n, share).zip(cells.chunks_mut((share * k).max(1))), |(rows, out)| {
            let block = || Block::<W>::zeros(HEIGHT.min(rows.len()), k.min(Block::<W>::PANEL));
            let [mut run, mut total] = [block()?, block()?];
            let mut finite = true;
            for (panel, Factor { block, .. }) in self.factors.iter().enumerate() {
                ensure_room(2 * p)?;
                let starts = (0..p).map(|line| with_lines!(s, lines => lines.seek(line, rows.start)));
                let mut spans = Vec::from_iter(starts.map(|start| start..start));
                for (positions, out) in chunks(rows.clone(), HEIGHT).zip(out.chunks_mut(HEIGHT * k)) {
                    let total = &mut total.cells_mut()[..positions.len() * block.width];
                    total.fill(W::zero());
                    for some in chunks(0..p, RUN) {
                        let band = Band { positions: positions.clone(), sums: run.cells_mut() };
                        with_lines!(s, lines => scatter_band(block.simd(cx), lines, &mut spans, block, some, band));
                        cx.simd.run(
                            #[inline(always)]
                            || {
                                for (total, run) in total.iter_mut().zip(run.cells_mut()) {
                                    *total += std::mem::replace(run, W::zero());
                                }
                            },
                        );
                    }
                    finite &= self.finish(cx, panel, positions, total, out)?;
                }
            }
            Ok(finite)
        })?;
        Ok(!finite.contains(&false))
    }

    /// Turns rows of `S Q` into one panel of the same rows of the result, and says whether those are finite.
    fn finish<T: Real>(
        &self,
        cx: &Context,
        panel: usize,
        rows: Range<usize>,
        sums: &[W],
        out: &mut [T],
    ) -> Result<bool> {
        let factor = &self.factors[panel];
        let first = panel * Block::<W>::PANEL;
        let mut biases = [0.0; MAX_WIDTH];
        biases.iter_mut().zip(self.bias.into_iter().flatten().skip(first)).for_each(|(to, &from)| *to = from);
        cx.advance(rows.len())?;
        let pairs = out.chunks_exact_mut(out.len() / rows.len()).zip(sums.chunks_exact(factor.block.width));
        Ok(cx.simd.run(
            #[inline(always)]
            || {
                let mut finite = true;
                for (row, (out, sums)) in rows.zip(pairs) {
                    let [scale, shift] = [self.a.rows.scale(row), self.a.rows.shift(row)];
                    let terms = sums.iter().zip(&factor.shift).zip(&biases);
                    for (out, ((sum, along), bias)) in out[first..].iter_mut().zip(terms) {
                        *out = T::of(scale * (sum.widen() - shift * along) + bias);
                        finite &= out.abs() < T::infinity();
                    }
                }
                finite
            },
        ))
    }
}

/// The size of each column of a product is judged from this many rows.
const SAMPLED_ROWS: usize = 256;

/// Whether the shift, whose size the rounding of float32 sums follows, dwarfs any column of their result.
fn shift_cancels<T: Real>(factors: &[Factor<f32>], out: ArrayView2<T>) -> bool {
    /// Below this ratio a sum rounds about as much as that of a dense row, which has more terms.
    const MAX_RATIO: f64 = 16.0;
    let sample = out.slice(s![..;out.nrows() / SAMPLED_ROWS, ..]);
    let sizes = factors.iter().flat_map(|factor| factor.shift.iter().zip(&factor.shift_squares));
    sample.axis_iter(Axis(1)).zip(sizes).any(|(column, (shift, &squares))| {
        let mean_square = column.iter().map(|score| score.widen().powi(2)).sum::<f64>() / column.len() as f64;
        squares.max(shift * shift) > MAX_RATIO * MAX_RATIO * mean_square
    })
}
