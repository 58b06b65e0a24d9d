//! `Z = Aᵀ (A Q)` for a sparse matrix, in one of two ways. The matrix alone decides which.
//!
//! - If columns have many entries, Z is small beside them. Each stripe of rows gathers its part of `Y = A Q` and
//!   scatters it into a Z of its own, in one read of the entries, and the stripes merge in their fixed tree.
//! - Otherwise copies of Z would cost more than the entries. Threads first own rows of Y, and then rows of Z,
//!   which they gather from the matrix in its other orientation.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Zip, s};

use super::block::{Block, MAX_WIDTH, with_width};
use super::entries::{add_scaled, gather, scatter};
use super::products::{BATCH, Factor, Product, Side};
use crate::base::{Context, Event, Result, Stripes, buffer, chunks};
use crate::cpu::gram::ROUNDED_RUN;
use crate::data::{Index, Lines, Sparse, with_lines};
use crate::kernel::simd::{Real, kernel};

/// With this many entries in a column, on average, there are enough stripes for many threads.
const CROWDED: usize = 2048;

/// Whether the product goes by stripes, and so needs only the rows of A.
pub fn is_crowded(entries: usize, columns: usize) -> bool {
    entries / CROWDED >= columns
}

impl Product {
    /// The lines of `rows` are the rows of A. Unless it is crowded, `bands` must hold consecutive rows of A by
    /// columns. A band's part of Y stays in cache between the two products.
    pub fn normal<T: Real>(
        &self,
        cx: &Context,
        rows: &Sparse,
        bands: &[Sparse],
        q: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        let [n, p] = rows.lines;
        let mut out = cx.zeros::<f64>(p, q.ncols())?;
        cx.begin_pass(n * q.ncols().div_ceil(Block::<T>::PANEL));
        for columns in chunks(0..q.ncols(), Block::<T>::PANEL) {
            let factor = self.factor::<T>(cx, q.into(), None, columns.clone())?;
            match is_crowded(rows.entries(), p) {
                true => self.by_stripes(cx, rows, &factor, &mut out, columns)?,
                false => self.by_owners(cx, rows, bands, &factor, &mut out, columns)?,
            }
            factor.block.recycle(cx);
        }
        Ok(out)
    }

    fn by_stripes<T: Real>(
        &self,
        cx: &Context,
        rows: &Sparse,
        factor: &Factor<T>,
        out: &mut Array2<f64>,
        columns: Range<usize>,
    ) -> Result<()> {
        let [n, p] = rows.lines;
        let width = factor.block.width;
        let stripes = Stripes::new(n, 1, rows.flops(width), p * width * size_of::<f64>());
        let scratch = || Ok([Block::<T>::zeros(BATCH, width)?, Block::zeros(p, width)?]);
        // The last row is the product of the row shift with Y.
        let sums = cx.sum(stripes, [p + 1, width], scratch, |[images, partial], stripe, sums| {
            let (sums, along) = sums.as_slice_mut().expect("it is row-major").split_at_mut(p * width);
            let cuts = &mut [0; BATCH + 1];
            for run in chunks(stripe, ROUNDED_RUN) {
                for batch in chunks(run, BATCH) {
                    let cuts = rows.gather_batch(cx, batch.clone(), &factor.block, images.cells_mut(), cuts);
                    weigh(partial.simd(cx), self, factor, batch.clone(), images.cells_mut(), along);
                    with_lines!(rows, lines => scatter(partial.simd(cx), lines, cuts, images.cells(), partial));
                    cx.advance(batch.len())?;
                }
                cx.simd.run(
                    #[inline(always)]
                    || {
                        for (sum, partial) in sums.iter_mut().zip(partial.cells_mut()) {
                            *sum += std::mem::replace(partial, T::zero()).widen();
                        }
                    },
                );
            }
            Ok(())
        })?;
        let along = sums.slice(s![p, ..columns.len()]);
        for (j, out) in out.slice_mut(s![.., columns.clone()]).rows_mut().into_iter().enumerate() {
            let [scale, shift] = [self.columns.scale(j), self.columns.shift(j)];
            Zip::from(out)
                .and(sums.slice(s![j, ..columns.len()]))
                .and(along)
                .for_each(|out, sum, along| *out = scale * (sum - shift * along));
        }
        Ok(())
    }

    fn by_owners<T: Real>(
        &self,
        cx: &Context,
        rows: &Sparse,
        bands: &[Sparse],
        factor: &Factor<T>,
        out: &mut Array2<f64>,
        columns: Range<usize>,
    ) -> Result<()> {
        let height = bands.iter().map(|band| band.lines[1]).max().unwrap_or(0);
        let mut images = Block::<T>::spare(cx, height, columns.len())?;
        let mut first = 0;
        for band in bands {
            let along = self.forward(cx, rows, first..first + band.lines[1], factor, &mut images)?;
            let target = Target { side: &self.columns, along, stride: out.ncols(), columns: columns.clone() };
            let out = out.as_slice_mut().expect("it is row-major");
            let shares = band.threads_and_tasks(cx, images.width);
            with_lines!(band, lines => backward(cx, lines, shares, &images, &target, out))?;
            first += band.lines[1];
        }
        images.recycle(cx);
        Ok(())
    }

    /// Writes a band of Y times the row scale, and returns the product of the row shift with it.
    fn forward<T: Real>(
        &self,
        cx: &Context,
        rows: &Sparse,
        band: Range<usize>,
        factor: &Factor<T>,
        images: &mut Block<T>,
    ) -> Result<[f64; MAX_WIDTH]> {
        /// Each batch has a part of that product, so the shape alone cuts the band into at least this many.
        const BATCHES: usize = 512;
        let width = images.width;
        let height = (band.len() / BATCHES).clamp(1, BATCH);
        let (threads, tasks) = rows.threads_and_tasks(cx, width);
        let mut parts = buffer::<f64>(band.len().div_ceil(height) * width)?;
        let mut images_left = images.cells_mut();
        let mut parts_left = &mut parts[..];
        let shares = with_lines!(rows, lines => lines.slice(band.clone()).balanced(tasks, height));
        let tasks = shares.into_iter().map(|share| {
            let images = images_left.split_off_mut(..share.len() * width).expect("the band fits");
            let parts =
                parts_left.split_off_mut(..share.len().div_ceil(height) * width).expect("and its batches");
            (band.start + share.start..band.start + share.end, images, parts)
        });
        cx.map(threads, tasks, |(share, images, parts)| {
            let cuts = &mut [0; BATCH + 1];
            let outputs = images.chunks_mut(height * width).zip(parts.chunks_mut(width));
            for (batch, (images, part)) in chunks(share, height).zip(outputs) {
                rows.gather_batch(cx, batch.clone(), &factor.block, images, cuts);
                weigh(factor.block.simd(cx), self, factor, batch.clone(), images, part);
                cx.advance(batch.len())?;
            }
            Ok(())
        })?;
        let mut along = [0.0; MAX_WIDTH];
        for part in parts.chunks_exact(width) {
            along.iter_mut().zip(part).for_each(|(total, part)| *total += part);
        }
        Ok(along)
    }
}

kernel! {
    /// Turns rows of `S Q` into those of `diag(row scale) A Q`, and adds their product with the row shift to
    /// `along`. The scale comes twice, one factor at a time, since its square may be out of range.
    fn weigh<T: Real>(simd: S, a: &Product, factor: &Factor<T>, rows: Range<usize>, images: &mut [T], along: &mut [f64]) {
        if !a.shifted && a.rows.scale.is_none() {
            return;
        }
        with_width!(S, T, factor.block.width, W => {
            let zero = [T::zero(); W];
            let shifts: [T; W] = std::array::from_fn(|i| T::of(factor.shift[i]));
            let shift = |row: usize| T::of(if a.shifted { a.rows.shift(row) } else { 0.0 });
            for (row, image) in rows.clone().zip(images.as_chunks_mut::<W>().0) {
                add_scaled(simd, image, -shift(row), &shifts);
                for _ in 0..2 * usize::from(a.rows.scale.is_some()) {
                    let unscaled = std::mem::replace(image, zero);
                    add_scaled(simd, image, T::of(a.rows.scale(row)), &unscaled);
                }
            }
            // In one loop, the shifts and the total would not both fit 16 registers.
            let mut total = zero;
            for (row, image) in rows.zip(images.as_chunks::<W>().0) {
                add_scaled(simd, &mut total, shift(row), image);
            }
            along.iter_mut().zip(total).for_each(|(along, total)| *along += total.widen());
        })
    }
}

/// Where the sums of `Sᵀ Y` go: `Z[j] += scale[j] (sum[j] - shift[j] along)`, in some columns of Z.
struct Target<'a> {
    side: &'a Side,
    along: [f64; MAX_WIDTH],
    stride: usize,
    columns: Range<usize>,
}

/// A place between two pieces. A line is summed in pieces of [`ROUNDED_RUN`] entries, so that threads can share
/// a long one, such as that of a common word.
#[derive(Clone, Copy)]
struct Cut {
    /// The next line to begin.
    line: usize,
    entry: usize,
}

impl Cut {
    /// The first at or after this share of the work.
    fn at<I: Index, V: Real>(lines: Lines<I, V>, part: usize, parts: usize) -> Self {
        let work = lines.work_before(lines.count()) * part / parts;
        let line = lines.line_at(work);
        let Some(last) = line.checked_sub(1) else { return Self { line, entry: lines.starts[0].at() } };
        let inside = (work - lines.work_before(last)).next_multiple_of(ROUNDED_RUN);
        Self { line, entry: lines.span(last).end.min(lines.span(last).start + inside) }
    }
}

/// The sums of the pieces that continue a line.
struct Tails<T> {
    lines: Vec<usize>,
    sums: Vec<T>,
    count: usize,
}

/// Adds the products of a band's columns with its images to `out`. The owner of a line adds its first piece, and
/// the others follow in order once all threads are done.
fn backward<I: Index, V: Real, T: Real>(
    cx: &Context,
    lines: Lines<I, V>,
    (threads, tasks): (usize, usize),
    images: &Block<T>,
    target: &Target,
    out: &mut [f64],
) -> Result<()> {
    let width = images.width;
    let mut rest = &mut *out;
    let mut reached = Cut::at(lines, 0, tasks);
    let tasks = (1..=tasks).map(|part| {
        let to = Cut::at(lines, part, tasks);
        let from = std::mem::replace(&mut reached, to);
        (from, to, rest.split_off_mut(..(to.line - from.line) * target.stride).expect("all lines fit"))
    });
    let scratch = || Block::<T>::zeros(BATCH, width);
    let tails = cx.map_with(threads, tasks, scratch, |sums, (mut at, end, mut out)| {
        let most = (end.entry - at.entry) / ROUNDED_RUN + 1;
        let mut tails = Tails::<T> { lines: buffer(most)?, sums: buffer(most * width)?, count: 0 };
        let mut cuts = [0; BATCH + 1];
        while at.line < end.line || at.entry < end.entry {
            // A batch is the first pieces of some lines, and then further pieces of the last line to begin.
            let first = at.line;
            let mut count = 0;
            cuts[0] = at.entry;
            while count < BATCH && at.line < end.line && at.entry == lines.starts[at.line].at() {
                at = Cut { line: at.line + 1, entry: lines.span(at.line).end.min(at.entry + ROUNDED_RUN) };
                count += 1;
                cuts[count] = at.entry;
            }
            let heads = count;
            while count < BATCH && at.entry < end.entry.min(lines.starts[at.line].at()) {
                at.entry = lines.starts[at.line].at().min(at.entry + ROUNDED_RUN);
                count += 1;
                cuts[count] = at.entry;
            }
            gather(images.simd(cx), lines, &cuts[..=count], images, sums.cells_mut());
            let (head_sums, tail_sums) = sums.cells()[..count * width].split_at(heads * width);
            let out = out.split_off_mut(..heads * target.stride).expect("the lines are this task's");
            add_heads(images.simd(cx), target, first, width, head_sums, out);
            tails.sums[tails.count * width..][..tail_sums.len()].copy_from_slice(tail_sums);
            tails.lines[tails.count..][..count - heads].fill(at.line - 1);
            tails.count += count - heads;
            cx.report(Event::Busy)?;
        }
        Ok(tails)
    })?;
    for tails in tails {
        for (&line, sums) in tails.lines[..tails.count].iter().zip(tails.sums.chunks_exact(width)) {
            let out = &mut out[line * target.stride..][target.columns.clone()];
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out += target.side.scale(line) * sum.widen());
        }
    }
    Ok(())
}

kernel! {
    /// Adds the first pieces of the lines from `first` on, with their rank-one term, to their rows of Z.
    fn add_heads<T: Real>(_simd: S, target: &Target<'_>, first: usize, width: usize, sums: &[T], out: &mut [f64]) {
        with_width!(S, T, width, W => {
            let rows = out.chunks_exact_mut(target.stride).zip(sums.as_chunks::<W>().0);
            for (line, (out, sums)) in (first..).zip(rows) {
                let [scale, shift] = [target.side.scale(line), target.side.shift(line)];
                let terms: [f64; W] = std::array::from_fn(|i| scale * (sums[i].widen() - shift * target.along[i]));
                let out = &mut out[target.columns.clone()];
                match out.first_chunk_mut::<W>() {
                    Some(out) => (0..W).for_each(|i| out[i] += terms[i]),
                    None => out.iter_mut().zip(terms).for_each(|(out, term)| *out += term),
                }
            }
        })
    }
}
