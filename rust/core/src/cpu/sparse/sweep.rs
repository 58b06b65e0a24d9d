//! One thread's walk over rows of a sparse product. Where the stored lines are columns, it goes in bands of
//! rows that stay in cache.

use std::ops::Range;

use pulp::Simd;

use super::entries::{add_scaled, fetch_entries, fetch_rows, gather, scatter};
use super::products::Product;
use crate::base::{Context, Element, Result, chunks};
use crate::cpu::gram::ROUNDED_RUN;
use crate::cpu::sums::drain;
use crate::data::{Index, Lines, with_lines};
use crate::kernel::simd::{Real, kernel};
use crate::kernel::tile::{LINE, Tile};

/// The widest panel of a block.
pub const PANEL: usize = 32;
/// Bytes of a band's part of the image.
const BAND_BYTES: usize = 384 << 10;
/// The least and the most entries that a column has in a band, on average. Fewer waste each visit to the
/// column, and with more the band's entries leave the cache before the second product.
const SEGMENT: [usize; 2] = [12, 160];
/// How many columns ahead a band's entries are fetched.
const COLUMNS_AHEAD: usize = 2;
/// Rows in a band where lines are rows: their entries stay in cache for the second product.
const ROW_BAND: usize = 64;

/// A panel of Q times the column scale, and its product with the column shift.
pub struct Factor<T> {
    pub panel: Tile<T>,
    pub shift: [T; PANEL],
}

/// Where rows of `A Q` go.
pub enum Sink<'a, T> {
    /// To a function of the first row's number and the padded rows.
    Rows(&'a mut dyn FnMut(usize, &[T])),
    /// Through the row scale once more, and then through Sᵀ and the row shift.
    Back(&'a mut Sums<T>),
}

/// A row of sums for each column of S, and a last one for the row shift.
pub struct Sums<T> {
    partial: Tile<T>,
    /// Where float32 sums move now and then.
    total: Option<Tile<f64>>,
    rows_since: usize,
}

impl<T: Real> Sums<T> {
    pub fn new(cx: &Context, columns: usize, width: usize) -> Result<Self> {
        fn zeros<T: Real>(cx: &Context, rows: usize, width: usize) -> Result<Tile<T>> {
            let mut tile = Tile::spare(cx);
            tile.reshape(rows, width)?;
            tile.cells_mut().fill(T::zero());
            Ok(tile)
        }
        let total = (T::ELEMENT == Element::F32).then(|| zeros(cx, columns + 1, width)).transpose()?;
        Ok(Self { partial: zeros(cx, columns + 1, width)?, total, rows_since: 0 })
    }

    fn count(&mut self, cx: &Context, rows: usize) {
        self.rows_since += rows;
        if let Some(total) = self.total.as_mut().filter(|_| self.rows_since >= ROUNDED_RUN) {
            (0..total.dim()[0]).for_each(|j| drain(cx.simd, self.partial.row_mut(j), total.row_mut(j)));
            self.rows_since = 0;
        }
    }

    pub fn finish(mut self, cx: &Context) -> Tile<f64> {
        self.count(cx, ROUNDED_RUN);
        self.total.unwrap_or_else(|| self.partial.retyped())
    }
}

/// Sends some rows of `A Q` to a sink.
pub fn sweep<T: Real>(
    cx: &Context,
    a: &Product,
    rows: Range<usize>,
    factor: &Factor<T>,
    sink: Sink<T>,
) -> Result<()> {
    with_lines!(a.matrix, lines => sweep_lines(cx.simd, cx, a, lines, rows, factor, sink))
}

kernel! {
    fn sweep_lines<I: Index, V: Real, T: Real>(
        simd: S,
        cx: &Context<'_>,
        a: &Product<'_>,
        lines: Lines<'_, I, V>,
        rows: Range<usize>,
        factor: &Factor<T>,
        sink: Sink<'_, T>,
    ) -> Result<()> {
        // The constant conditions keep what cannot happen from being compiled.
        macro_rules! by_width {
            ($($width:literal)*) => {$(
                if const { size_of::<[T; $width]>().is_multiple_of(LINE) && size_of::<V>() <= size_of::<T>() }
                    && factor.panel.stride() == $width
                {
                    return sweep_panel::<S, I, V, T, $width>(simd, cx, a, lines, rows, factor, sink);
                }
            )*};
        }
        by_width!(8 16 24 32);
        unreachable!("a panel is whole cache lines wide, and as precise as the values")
    }
}

#[inline(always)]
fn sweep_panel<S: Simd, I: Index, V: Real, T: Real, const W: usize>(
    simd: S,
    cx: &Context,
    a: &Product,
    lines: Lines<I, V>,
    rows: Range<usize>,
    factor: &Factor<T>,
    mut sink: Sink<T>,
) -> Result<()> {
    let ([n, p], q) = (a.shape, factor.panel.panel().cells.as_chunks::<W>().0);
    let (mut height, mut spans) = (ROW_BAND, Vec::new());
    if !a.row_major {
        let [least, most] = SEGMENT.map(|entries| n.saturating_mul(entries * p) / a.matrix.entries().max(1));
        height = (BAND_BYTES / size_of::<[T; W]>()).clamp(least, most).max(ROW_BAND);
        spans.extend((0..p).map(|line| lines.seek(line, rows.start)).map(|at| at..at));
    }
    let (mut tile, zero) = (Tile::zeros(height.min(rows.len()), W)?, [T::zero(); W]);
    for band in chunks(rows, height) {
        let images = &mut tile.cells_mut().as_chunks_mut::<W>().0[..band.len()];
        if a.row_major {
            for (row, image) in band.clone().zip(images.iter_mut()) {
                fetch_rows(lines, row, q);
                *image = gather(simd, lines.entries(lines.span(row)), 0, q);
            }
        } else {
            images.fill(zero);
            for line in 0..p {
                if let Some(last) = spans.get(line + COLUMNS_AHEAD) {
                    fetch_entries(lines, last.end..last.end + last.len());
                }
                let span = &mut spans[line];
                let rest = lines.entries(span.end..lines.span(line).end);
                *span = span.end..span.end + scatter(simd, rest, band.start, &q[line], images);
            }
        }
        let (shifts, mut along) = (factor.shift.first_chunk::<W>().expect("a panel is no wider"), zero);
        for (row, image) in band.clone().zip(images.iter_mut()) {
            let ((scale, shift), mut sum) = (a.rows.at(row), std::mem::replace(image, zero));
            add_scaled(simd, &mut sum, T::of(-shift), shifts);
            add_scaled(simd, image, T::of(scale), &sum);
            if let Sink::Back(_) = sink {
                // The transpose has the row scale too.
                sum = std::mem::replace(image, zero);
                add_scaled(simd, image, T::of(scale), &sum);
                add_scaled(simd, &mut along, T::of(shift), image);
            }
        }
        match &mut sink {
            Sink::Rows(visit) => visit(band.start, images.as_flattened()),
            Sink::Back(sums) => {
                let (back, last) = sums.partial.cells_mut().as_chunks_mut::<W>().0.split_at_mut(p);
                add_scaled(simd, &mut last[0], T::one(), &along);
                if a.row_major {
                    for (row, image) in band.clone().zip(images.iter()) {
                        fetch_rows(lines, row, back);
                        scatter(simd, lines.entries(lines.span(row)), 0, image, back);
                    }
                } else {
                    for (line, (span, back)) in spans.iter().zip(back).enumerate() {
                        fetch_entries(lines, spans.get(line + COLUMNS_AHEAD).cloned().unwrap_or_default());
                        add_scaled(
                            simd,
                            back,
                            T::one(),
                            &gather(simd, lines.entries(span.clone()), band.start, images),
                        );
                    }
                }
                sums.count(cx, band.len());
            }
        }
        cx.advance(band.len())?;
    }
    Ok(())
}
