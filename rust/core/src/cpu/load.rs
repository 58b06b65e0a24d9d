//! The one tile loader: it converts, fills, shifts, scales and weighs a block of any source into cache.
//!
//! A *line* is a row or a column of X, whichever is contiguous in memory.

use std::ops::Range;

use ndarray::ArrayView2;
use pulp::Simd;

use super::screen::{Part, Screen, screen_lines, weigh_lines, weigh_positions};
use super::shift::{RUN, Shift};
use crate::base::{Context, InstructionSet, Precision, Result, chunks};
use crate::data::{Dense, Sparse};
use crate::kernel::prefetch::{Prefetch, fetch, fetch_cells};
use crate::kernel::simd::{Real, kernel, lanes, load, store, unrolled};
use crate::kernel::tile::{LINE, Tile};
use crate::kernel::transpose::transpose_into;
use crate::pass::{Reading, RowWeights};

/// Lines that share one load of the shifts.
const GROUP: usize = 4;
/// Lines that are transposed at a time.
const TRANSPOSED_LINES: usize = 16;

/// Bytes of a tile of whole rows: it, the next one and the vectors share the second-level cache.
const TILE_BYTES: usize = 128 << 10;
/// Memory is read at full speed only in runs of about this many bytes.
const MIN_RUN_BYTES: usize = 1024;

/// Data that can be expanded a tile at a time.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Dense(Dense<'a>),
    /// It must be canonical.
    Sparse(&'a Sparse<'a>),
}

impl Source<'_> {
    /// Rows and columns.
    pub fn dim(self) -> [usize; 2] {
        match self {
            Self::Dense(x) => x.dim(),
            Self::Sparse(x) => x.dim(),
        }
    }
}

/// The precision of the shift.
enum Shifting<T> {
    Own(Shift<T>),
    /// The stored values have more digits than the tile, and a large mean would take them all. Or only their
    /// scale brings them into its range.
    BeforeNarrowing(Shift<f64>),
    /// The same two, where gaps are filled or columns left out.
    Screened(Screen<T>),
    ScreenedBeforeNarrowing(Screen<f64>),
}

/// Loads tiles of A, the matrix that a reading makes of a source.
pub struct Loader<'a, T> {
    /// The source; if dense, with its lines as rows.
    lines: Source<'a>,
    shift: Shifting<T>,
    /// Of the rows of X.
    weights: Option<RowWeights>,
    /// Whether the reading leaves the values as they are.
    bare: bool,
    lines_cross_features: bool,
    simd: InstructionSet,
    /// Whether lines are rows of A.
    pub row_major: bool,
    /// The shape of A.
    pub shape: [usize; 2],
}

impl<'a, T: Real> Loader<'a, T> {
    pub fn new(cx: &Context, source: Source<'a>, reading: &Reading) -> Result<Self> {
        let shape = source.dim();
        // `shift` reads a term for each column without a check of its own.
        reading.check(shape)?;
        let (lines, by_rows) = match source {
            Source::Dense(x) if x.is_row_major() => (source, true),
            Source::Dense(x) => (Source::Dense(x.t()), false),
            Source::Sparse(x) => (source, x.lines_are_rows),
        };
        let rescaled = reading.precision == Precision::Double && reading.scale.is_some();
        let narrows = matches!(source, Source::Dense(x) if size_of::<T>() == 4 && (rescaled || x.stored().exceeds_float32()));
        // A sparse matrix is screened when it is prepared.
        let screens = reading.screens() && matches!(source, Source::Dense(_));
        Ok(Self {
            lines,
            shift: match (screens, narrows) {
                (false, true) => Shifting::BeforeNarrowing(Shift::new(cx.simd, reading, shape[1])?),
                (false, false) => Shifting::Own(Shift::new(cx.simd, reading, shape[1])?),
                (true, true) => Shifting::ScreenedBeforeNarrowing(Screen::new(reading, shape[1])?),
                (true, false) => Shifting::Screened(Screen::new(reading, shape[1])?),
            },
            weights: reading.weights.as_ref().map(|weights| weights.ready_in::<T>(cx)).transpose()?,
            bare: reading.only_shifts() && reading.centre().is_none(),
            lines_cross_features: by_rows,
            simd: cx.simd,
            row_major: by_rows != reading.transposed,
            shape: reading.shape(shape),
        })
    }

    /// The roots of the weights of these rows of A, if they are rows of X and have any.
    pub fn roots(&self, rows: Range<usize>) -> Option<&[T]> {
        let weights = self.weights.as_ref().filter(|_| self.row_major == self.lines_cross_features);
        weights.map(|weights| &weights.roots_in()[rows])
    }

    /// The height of a tile of whole rows.
    pub fn tile_height(&self) -> usize {
        let least = if self.row_major { 16 } else { MIN_RUN_BYTES / size_of::<T>() };
        (TILE_BYTES / (self.shape[1] * size_of::<T>()).max(LINE)).clamp(least, 256) / 8 * 8
    }

    /// The lines, and the positions in each, of a block of A.
    fn locate(&self, rows: Range<usize>, columns: Range<usize>) -> (Range<usize>, Range<usize>) {
        if self.row_major { (rows, columns) } else { (columns, rows) }
    }

    /// Loads a block as the source has it, so the tile holds its transpose unless A is row-major.
    pub fn load<'t>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        tile: &'t mut Tile<T>,
    ) -> Result<ArrayView2<'t, T>> {
        self.load_ahead_of(rows, columns, [0, 0], tile)
    }

    /// Loads a block, and fetches the one that is this many rows and columns on. It suits a pass that has
    /// too little arithmetic to fetch behind.
    pub fn load_ahead_of<'t>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        [down, right]: [usize; 2],
        tile: &'t mut Tile<T>,
    ) -> Result<ArrayView2<'t, T>> {
        let ((lines, span), (more_lines, further)) =
            (self.locate(rows, columns), self.locate(0..down, 0..right));
        let lead = match self.lines {
            Source::Dense(x) => {
                more_lines.end as isize * x.strides()[0] + further.end as isize * x.strides()[1]
            }
            Source::Sparse(_) => 0,
        };
        tile.reshape(lines.len(), span.len())?;
        let part = || {
            let Source::Dense(x) = self.lines else { unreachable!("only dense data is screened") };
            Part {
                x,
                lines: lines.clone(),
                span: span.clone(),
                lines_cross_features: self.lines_cross_features,
            }
        };
        match &self.shift {
            Shifting::Own(shift) => {
                load_lines(self.simd, self, shift, lines.clone(), span.clone(), lead, tile)
            }
            Shifting::BeforeNarrowing(shift) => {
                narrow_lines(self.simd, self, shift, lines.clone(), span.clone(), lead, tile)
            }
            Shifting::Screened(screen) => screen_lines(self.simd, screen, part(), tile),
            Shifting::ScreenedBeforeNarrowing(screen) => screen_lines(self.simd, screen, part(), tile),
        }
        match self.weights.as_ref().map(RowWeights::roots_in) {
            Some(roots) if self.lines_cross_features => weigh_lines(self.simd, tile, &roots[lines]),
            Some(roots) => weigh_positions(self.simd, tile, &roots[span]),
            None => {}
        }
        Ok(if self.row_major { tile.view() } else { tile.view().reversed_axes() })
    }

    /// Whether a product with this many columns should read the data where it is. A thin one would spend as
    /// long on the copy as on its arithmetic. Rows whose distance is a large power of two would evict each other.
    pub fn suits_in_place(&self, columns: usize) -> bool {
        let Source::Dense(x) = self.lines else { return false };
        columns * size_of::<T>() <= 2 * LINE
            && x.has_rows_of::<T>()
            && x.strides()[0] > 0
            && x.strides()[0] % 2048 != 0
            && self.bare
    }

    /// A block as it is stored, for a loader that suits it.
    pub fn in_place(&self, rows: Range<usize>, columns: Range<usize>) -> ArrayView2<'a, T> {
        let ((lines, span), Source::Dense(x)) = (self.locate(rows, columns), self.lines) else {
            unreachable!("sparse data is expanded")
        };
        let cells = x.block(lines, span).as_view().expect("it suits");
        if self.row_major { cells } else { cells.reversed_axes() }
    }

    /// Loads a block with its rows contiguous.
    pub fn load_rows(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        tile: &mut Tile<T>,
        spare: &mut Tile<T>,
    ) -> Result<()> {
        self.load_across(rows, columns, !self.row_major, tile, spare)
    }

    /// Loads the transpose of a block, so that its columns are contiguous.
    pub fn load_columns(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        tile: &mut Tile<T>,
        spare: &mut Tile<T>,
    ) -> Result<()> {
        self.load_across(rows, columns, self.row_major, tile, spare)
    }

    /// Loads a block as the source has it, or if `transposes` the other way.
    fn load_across(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        transposes: bool,
        tile: &mut Tile<T>,
        spare: &mut Tile<T>,
    ) -> Result<()> {
        if !transposes {
            return self.load(rows, columns, tile).map(|_| ());
        }
        let (lines, span) = self.locate(rows, columns);
        let (down, right) = self.locate(0..TRANSPOSED_LINES, 0..0);
        tile.reshape(span.len(), lines.len())?;
        for group in chunks(lines.clone(), TRANSPOSED_LINES) {
            let (rows, columns) = self.locate(group.clone(), span.clone());
            self.load_ahead_of(rows, columns, [down.end, right.end], spare)?;
            transpose_into(self.simd, spare, tile, group.start - lines.start);
        }
        Ok(())
    }

    /// A prefetch of the part of a block that is inside A, spread over `products` multiplications.
    pub fn ahead(&self, rows: Range<usize>, columns: Range<usize>, products: usize) -> Prefetch {
        let clip = |range: Range<usize>, end: usize| range.start.min(end)..range.end.min(end);
        let (lines, span) = self.locate(clip(rows, self.shape[0]), clip(columns, self.shape[1]));
        match self.lines {
            Source::Dense(x) => x.block(lines, span).prefetch(products),
            Source::Sparse(_) => Prefetch::none(),
        }
    }

    /// A prefetch of the tile after this one, where tiles of this shape go down each band of columns in turn.
    pub fn next_down(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
        [height, width]: [usize; 2],
        products: usize,
    ) -> Prefetch {
        match rows.end < self.shape[0] {
            true => self.ahead(rows.end..rows.end + height, columns.clone(), products),
            false => self.ahead(0..height, columns.end..columns.end + width, products),
        }
    }

    /// Shifts `COUNT` lines, from `first` on, out of `from` and into `to`: each a start and a step in bytes.
    ///
    /// # Safety
    /// Each line must be readable for `span.len()` values, and writable up to a whole number of vectors.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    unsafe fn shift<S: Simd, const COUNT: usize>(
        &self,
        simd: S,
        Shift(terms): &Shift<T>,
        first: usize,
        span: &Range<usize>,
        from: (*const T, isize),
        to: (*mut T, isize),
        lead: isize,
    ) {
        let (lanes, len) = (lanes::<S, T>(), span.len());
        let terms = [terms[0].cursor(), terms[1].cursor(), terms[2].cursor()];
        let mut at = 0;
        // SAFETY: the caller's promise; the shifts cover every feature, and are padded by a vector.
        unsafe {
            if self.lines_cross_features {
                while at < len {
                    let origin = load(simd, terms[0](span.start + at), lanes);
                    let gain = load(simd, terms[1](span.start + at), lanes);
                    let bias = load(simd, terms[2](span.start + at), lanes);
                    unrolled!(for line in 0..COUNT {
                        let cell = from.0.byte_offset(line as isize * from.1).add(at);
                        fetch(cell.cast::<u8>().wrapping_offset(lead));
                        let x = load(simd, cell, len - at);
                        let shifted = T::fma(simd, T::minus(simd, x, origin), gain, bias);
                        store(simd, to.0.byte_offset(line as isize * to.1).add(at), lanes, shifted);
                    });
                    at += lanes;
                }
                return;
            }
            for line in 0..COUNT {
                let origin = T::splat(simd, *terms[0](first + line));
                let gain = T::splat(simd, *terms[1](first + line));
                let bias = T::splat(simd, *terms[2](first + line));
                let (from, to) =
                    (from.0.byte_offset(line as isize * from.1), to.0.byte_offset(line as isize * to.1));
                at = 0;
                while at < len {
                    fetch(from.add(at).cast::<u8>().wrapping_offset(lead));
                    let x = load(simd, from.add(at), len - at);
                    store(simd, to.add(at), lanes, T::fma(simd, T::minus(simd, x, origin), gain, bias));
                    at += lanes;
                }
            }
        }
    }
}

kernel! {
    fn load_lines<T: Real>(simd: S, loader: &Loader<'_, T>, shift: &Shift<T>, lines: Range<usize>, span: Range<usize>, lead: isize, tile: &mut Tile<T>) {
        let step = (tile.stride() * size_of::<T>()) as isize;
        let direct = match loader.lines {
            Source::Dense(x) => Some(x.block(lines.clone(), span.clone())).filter(|x| x.has_rows_of::<T>()),
            Source::Sparse(_) => None,
        };
        if direct.is_none() {
            for (i, line) in lines.clone().enumerate() {
                match loader.lines {
                    Source::Dense(x) => {
                        if lead != 0 {
                            fetch_cells(x.address(line, span.start).wrapping_offset(lead), x.strides()[1], span.len());
                        }
                        x.read_row(line, span.start, tile.row_mut(i))
                    }
                    Source::Sparse(x) => x.read_line(line, span.start, tile.row_mut(i)),
                }
            }
        }
        let lead = if direct.is_some() { lead } else { 0 };
        let direct = direct.map(|x| (x.address(0, 0).cast::<T>(), x.strides()[0]));
        let (mut done, cells) = (0, tile.cells_mut().as_mut_ptr());
        while done < lines.len() {
            let count = if lines.len() - done >= GROUP { GROUP } else { 1 };
            let to = cells.wrapping_byte_offset(done as isize * step);
            let from = direct.map_or((to.cast_const(), step), |(start, step)| (start.wrapping_byte_offset(done as isize * step), step));
            // SAFETY: the source block and the tile both hold these lines, and a tile's rows are padded.
            unsafe {
                if count == GROUP {
                    loader.shift::<S, GROUP>(simd, shift, lines.start + done, &span, from, (to, step), lead);
                } else {
                    loader.shift::<S, 1>(simd, shift, lines.start + done, &span, from, (to, step), lead);
                }
            }
            done += count;
        }
    }
}

kernel! {
    fn narrow_lines<T: Real>(_simd: S, loader: &Loader<'_, T>, shift: &Shift<f64>, lines: Range<usize>, span: Range<usize>, lead: isize, tile: &mut Tile<T>) {
        let (Source::Dense(x), Shift([origin, gain, bias])) = (loader.lines, shift) else {
            unreachable!("only dense data is narrowed")
        };
        let mut converted = [0.0; RUN];
        for part in chunks(span.clone(), RUN) {
            for (i, line) in lines.clone().enumerate() {
                let out = &mut tile.row_mut(i)[part.start - span.start..][..part.len()];
                if lead != 0 {
                    fetch_cells(x.address(line, part.start).wrapping_offset(lead), x.strides()[1], part.len());
                }
                let values = match x.row_slice::<f64>(line) {
                    Some(row) => &row[part.clone()],
                    None => {
                        x.read_row(line, part.start, &mut converted[..part.len()]);
                        &converted[..part.len()]
                    }
                };
                if loader.lines_cross_features {
                    let terms = origin.onward(part.start).iter().zip(gain.onward(part.start)).zip(bias.onward(part.start));
                    for ((out, value), ((origin, gain), bias)) in out.iter_mut().zip(values).zip(terms) {
                        *out = T::of((value - origin) * gain + bias);
                    }
                } else {
                    let [origin, gain, bias] = [origin, gain, bias].map(|term| term.onward(line)[0]);
                    for (out, value) in out.iter_mut().zip(values) {
                        *out = T::of((value - origin) * gain + bias);
                    }
                }
            }
        }
    }
}
