//! A sparse matrix as an operator.

use std::borrow::Cow;
use std::slice::from_ref;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ndarray::{Array1, Array2, ArrayView2};

use super::gram::{gram_costs, sparse_gram};
use super::normal::is_crowded;
use super::products::{Product, values_of};
use super::summary::Column;
use crate::base::{Context, Element, Error, Precision, Result, buffer, chunks, ensure_room, zeros};
use crate::cpu::factor::factor;
use crate::cpu::gaps::gap_sums;
use crate::cpu::load::{Loader, Source};
use crate::data::{Dense, Sparse, with_lines};
use crate::linalg::Cpu;
use crate::pass::{
    Centre, Centring, Costs, Facts, GapPass, Gaps, Gram, Moments, Operator, Order, Quadratic, Reading,
    RowWeights, Scatter, Support, Transform,
};

/// A column whose variance is below this share of its mean square is centred explicitly. Its zeros then have less
/// than this share of the weight, so storing them costs little.
const NEARLY_CONSTANT: f64 = 1e-3;
/// Nominal seconds to read an entry, and to multiply by it twice for one vector.
const ENTRY_COSTS: [f64; 2] = [0.4e-9, 0.1e-9];
/// A Gram matrix up to this order is small enough whatever the number of entries.
const SMALL_GRAM: usize = 4096;
/// Rows of A whose images stay in the last-level cache between the two products of `Aᵀ (A Q)`.
const BAND_ROWS: usize = 1 << 17;

/// A sparse matrix made ready for fitting. It is read in place, unless its indices are unsorted or repeated,
/// most of its columns are empty, or a column has a huge mean. Passes that need its other orientation make
/// a copy in that, once.
pub struct PreparedSparse<'a> {
    /// X, less the pivot.
    matrix: Sparse<'a>,
    /// X itself, if there is a pivot.
    unshifted: Option<Sparse<'a>>,
    /// X less the pivot in the other orientation.
    reoriented: OnceLock<Sparse<'static>>,
    /// Or bands of its lines in that, if there are very many.
    bands: OnceLock<Vec<Sparse<'static>>>,
    /// What was taken from each column. Only nearly constant ones have a pivot that is not 0.
    pivot: Option<Array1<f64>>,
    columns: Vec<Column>,
    /// About how many pairs of entries share a row of X, and how many share a column.
    row_pairs: f64,
    column_pairs: f64,
    support: Option<(Vec<usize>, usize)>,
    element: Element,
    least_precision: Precision,
    /// X as it was last prepared again for weights or gaps. `None` if this is such a variant.
    variant: Option<Mutex<Option<Variant<'a>>>>,
}

/// X screened and summarized for these weights and gaps.
struct Variant<'a> {
    weights: Option<RowWeights>,
    gaps: Option<Arc<Gaps>>,
    prepared: Arc<PreparedSparse<'a>>,
}

impl Variant<'_> {
    fn serves(&self, reading: &Reading) -> bool {
        self.weights.as_ref().map(|weights| weights.roots().as_ptr())
            == reading.weights.as_ref().map(|weights| weights.roots().as_ptr())
            && self.gaps.as_ref().map(Arc::as_ptr) == reading.gaps.as_ref().map(Arc::as_ptr)
    }
}

/// The float64 reading of X less a pivot that equals this reading of X.
pub fn less_pivot(reading: &Reading, pivot: Option<&Array1<f64>>) -> Reading {
    let mut stored = reading.in_double();
    if let Some(pivot) = pivot {
        let mut centre =
            reading.centre().cloned().unwrap_or_else(|| Centre::from(Array1::zeros(pivot.len())));
        centre.origin -= pivot;
        stored.centring = Centring::Explicit(centre);
    }
    stored
}

/// Whether the values are float32, and their products stay in its range.
fn suits_float32(matrix: &Sparse, columns: &[Column]) -> bool {
    let n = matrix.dim()[0] as f64;
    let in_range =
        |column: &Column| column.squares == 0.0 || Precision::Single.holds_square(column.squares / n);
    matrix.stored() == Element::F32 && columns.iter().all(in_range)
}

/// For each column that is nearly constant, one of its values, and zero for the others.
fn pivot(matrix: &Sparse, columns: &[Column], weights: Option<&RowWeights>) -> Result<Option<Array1<f64>>> {
    let n = weights.map_or(matrix.dim()[0], RowWeights::positive_rows);
    let total = weights.map_or(n as f64, |weights| weights.weight().total);
    let row = weights.and_then(|weights| weights.quantile(0.5)).unwrap_or(n.saturating_sub(1));
    let mut pivot = None;
    for (j, column) in columns.iter().enumerate().filter(|(_, column)| column.count > 0.0) {
        let spread = column.squares - column.sum * column.sum / total;
        // Squares that left the range of float64 prove nothing, and so a column that is mostly stored counts as constant.
        let varies = match column.squares.is_normal() {
            true => spread > NEARLY_CONSTANT * column.squares,
            false => column.squares.is_nan() || 2.0 * column.count <= n as f64,
        };
        let value = if varies { 0.0 } else { matrix.entry(row, j) };
        if value.is_finite() && value != 0.0 {
            let mut values = pivot.map_or_else(|| buffer(columns.len()), Ok)?;
            values[j] = value;
            pivot = Some(values);
        }
    }
    Ok(pivot.map(Array1::from))
}

/// The value in a cell, which is made on first use.
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> PreparedSparse<'a> {
    /// Prepares `x` for a fit that needs at least `least_columns` columns, even if some are empty.
    pub fn new(cx: &Context, x: &'a Sparse, least_columns: usize) -> Result<Self> {
        let [_, p] = x.dim();
        let (matrix, support) = match x.without_empty_columns(cx, least_columns.max(1))? {
            Some((compact, kept)) => (compact, Some((kept, p))),
            None => match x.to_canonical(cx)? {
                Cow::Borrowed(x) => (x.borrowed(), None),
                Cow::Owned(copy) => (copy, None),
            },
        };
        Ok(Self {
            support,
            element: x.stored(),
            variant: Some(Mutex::default()),
            ..Self::of_canonical(cx, matrix, None)?
        })
    }

    fn of_canonical(cx: &Context, mut matrix: Sparse<'a>, weights: Option<&RowWeights>) -> Result<Self> {
        let [n, _] = matrix.dim();
        let mut columns = matrix.summarize(cx, None, weights)?;
        let pivot = pivot(&matrix, &columns, weights)?;
        let unshifted = pivot.as_ref().map(|_| matrix.try_clone()).transpose()?;
        if let Some(pivot) = &pivot {
            let rows = weights.map_or(n, RowWeights::positive_rows) as f64;
            matrix.subtract(cx, pivot.as_slice().expect("it is contiguous"), |j| columns[j].count == rows)?;
            columns = matrix.summarize(cx, None, weights)?;
        }
        let row_squares = match matrix.lines_are_rows {
            true => {
                with_lines!(matrix, lines => (0..n).map(|i| (lines.span(i).len() as u128).pow(2)).sum::<u128>() as f64)
            }
            false => (matrix.entries() as f64).powi(2) / n.max(1) as f64,
        };
        Ok(Self {
            row_pairs: row_squares / 2.0,
            column_pairs: columns.iter().map(|column| column.count.powi(2)).sum::<f64>() / 2.0,
            least_precision: if suits_float32(&matrix, &columns) {
                Precision::Single
            } else {
                Precision::Double
            },
            element: matrix.stored(),
            variant: None,
            unshifted,
            reoriented: OnceLock::new(),
            bands: OnceLock::new(),
            matrix,
            pivot,
            columns,
            support: None,
        })
    }

    fn unshifted(&self) -> &Sparse<'a> {
        self.unshifted.as_ref().unwrap_or(&self.matrix)
    }

    /// Whether the matrix as it was prepared cannot serve this reading.
    pub(crate) fn needs_variant(&self, reading: &Reading) -> bool {
        /// Squares beyond this may come from a value that no scale of 0 can remove.
        const WILD: f64 = 1e30;
        let is_tame = |j: usize| self.columns[j].squares <= WILD;
        reading.weights.is_some()
            || reading.gaps.is_some()
            || reading.masked && (0..self.columns.len()).any(|j| reading.masks(j) && !is_tame(j))
    }

    /// X prepared for this reading, if that takes more. A fit's passes share it.
    fn variant(&self, cx: &Context, reading: &Reading) -> Result<Option<Arc<Self>>> {
        let Some(last) = self.variant.as_ref().filter(|_| self.needs_variant(reading)) else {
            return Ok(None);
        };
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        if !last.as_ref().is_some_and(|last| last.serves(reading)) {
            *last = None;
            let matrix = match self.unshifted().fit_for(cx, reading)? {
                Cow::Borrowed(matrix) => matrix.try_clone()?,
                Cow::Owned(matrix) => matrix,
            };
            let prepared = Arc::new(Self::of_canonical(cx, matrix, reading.weights.as_ref())?);
            *last = Some(Variant { weights: reading.weights.clone(), gaps: reading.gaps.clone(), prepared });
        }
        Ok(last.as_ref().map(|last| last.prepared.clone()))
    }

    /// The matrix with the rows of A as its lines.
    fn rows(&self, cx: &Context, reading: &Reading) -> Result<&Sparse<'a>> {
        match self.matrix.lines_are_rows == reading.transposed {
            true => once(&self.reoriented, || self.matrix.reoriented(cx)),
            false => Ok(&self.matrix),
        }
    }

    /// Bands of rows of A, each with the columns of A as its lines.
    fn bands(&self, cx: &Context, reading: &Reading) -> Result<&[Sparse<'a>]> {
        let [n, p] = reading.shape(self.matrix.dim());
        // Each band has a line for each column, so those must not outnumber its rows.
        let count = n / BAND_ROWS.max(p);
        if count < 2 || self.matrix.lines_are_rows == reading.transposed {
            let columns = Reading { transposed: !reading.transposed, ..Reading::plain(reading.precision) };
            return self.rows(cx, &columns).map(from_ref);
        }
        let band = |rows| self.matrix.reoriented_lines(cx, rows);
        Ok(once(&self.bands, || chunks(0..n, n.div_ceil(count)).map(band).collect())?)
    }

    fn gram_of_stored(&self, cx: &Context, reading: &Reading) -> Result<Array2<f64>> {
        sparse_gram(cx, &self.matrix, || self.rows(cx, reading), reading, self.pairs(reading.transposed))
    }

    /// The reading of the stored matrix that equals this reading of X.
    fn of_stored(&self, reading: &Reading) -> Result<Reading> {
        ensure_room(values_of(reading) + self.pivot.as_ref().map_or(0, |pivot| 2 * pivot.len()))?;
        Ok(Reading { gaps: None, masked: false, ..less_pivot(reading, self.pivot.as_ref()) })
    }

    fn is_single(&self, reading: &Reading) -> bool {
        reading.precision == Precision::Single && self.least_precision == Precision::Single
    }

    /// The canonical matrix that passes read, and what was taken from each of its columns.
    #[cfg(feature = "cuda")]
    pub(crate) fn stored(&self) -> (&Sparse<'a>, Option<&Array1<f64>>) {
        (&self.matrix, self.pivot.as_ref())
    }

    /// About how many pairs of entries share a row of A.
    fn pairs(&self, transposed: bool) -> f64 {
        if transposed { self.column_pairs } else { self.row_pairs }
    }
}

impl Costs {
    /// The costs of the host's passes over a sparse matrix A of this shape, with this many entries, and
    /// this many pairs of entries that share a row.
    pub fn sparse(shape: [usize; 2], entries: usize, pairs: f64) -> Self {
        let [by_pairs, by_tiles] = gram_costs(shape, pairs);
        // Each row and column costs about as much as a few entries.
        let [read, vector] = ENTRY_COSTS.map(|cost| cost * (entries + 4 * shape[0] + 8 * shape[1]) as f64);
        let gram_limit = SMALL_GRAM.max(entries.isqrt());
        Self {
            read,
            vector,
            gram: by_pairs.min(by_tiles),
            quantized_gram: None,
            is_on_grid: false,
            block: 8,
            least_block: 8,
            gram_limit,
            transposable: true,
        }
    }
}

impl Operator for PreparedSparse<'_> {
    type Backend = Cpu;

    fn backend(&self) -> &Cpu {
        &Cpu
    }

    fn facts(&self) -> Facts<'_> {
        let [n, p] = self.matrix.dim();
        Facts {
            precision: Precision::Double,
            least_precision: self.least_precision,
            longest_sum: self.matrix.entries().min(n.max(p)),
            subtracts_offset_late: true,
            support: self.support.as_ref().map(|(columns, width)| Support { columns, width: *width }),
            ..Facts::dense([n, p], self.element)
        }
    }

    fn sample(&self, _: usize, _: bool) -> Option<Dense<'_>> {
        None
    }

    fn costs(&self, _: &Context, reading: &Reading) -> Costs {
        let costs = Costs::sparse(
            reading.shape(self.matrix.dim()),
            self.matrix.entries(),
            self.pairs(reading.transposed),
        );
        match self.is_single(reading) {
            true => Costs { vector: costs.vector / 2.0, block: 16, least_block: 16, ..costs },
            false => costs,
        }
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        reading.check_untransposed(self.matrix.dim())?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.moments(cx, reading, order);
        }
        let rescaled = reading
            .scale
            .as_ref()
            .map(|scale| self.matrix.summarize(cx, Some(scale), reading.weights.as_ref()))
            .transpose()?;
        let columns = rescaled.as_ref().unwrap_or(&self.columns);
        let gram = matches!(order, Order::Full)
            .then(|| self.gram_of_stored(cx, &reading.centred(Centring::None)))
            .transpose()?;
        // The moments are a few vectors, and so are the readings that solvers make of them.
        ensure_room(8 * columns.len())?;
        let squares = || Scatter::Diagonal(columns.iter().map(|column| column.squares).collect());
        let scatter = gram.map_or_else(squares, Scatter::Full);
        let origin = self.pivot.clone().unwrap_or_else(|| Array1::zeros(columns.len()));
        Ok(Moments::from_sums(
            reading,
            self.matrix.dim()[0],
            origin,
            columns.iter().map(|column| column.sum).collect(),
            scatter,
        ))
    }

    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]> {
        reading.check(self.matrix.dim())?;
        let screens = reading.gaps.is_some() || reading.skips_cells();
        let screened = screens.then(|| self.unshifted().screened(cx, reading)).transpose()?;
        screened.as_ref().unwrap_or(self.unshifted()).bounds().map_err(|error| match (error, &self.support) {
            (Error::NotFinite { row, column, value }, Some((kept, _))) => {
                Error::NotFinite { row, column: kept[column], value }
            }
            (error, _) => error,
        })
    }

    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram> {
        reading.check(self.matrix.dim())?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.gram(cx, reading);
        }
        self.gram_of_stored(cx, &self.of_stored(reading)?).map(Gram::from)
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        reading.check_product(self.matrix.dim(), Some(q.nrows()))?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.times(cx, reading, q);
        }
        // A copy is not made for one product, but it is used if it is there.
        let by_rows = |matrix: &Sparse| matrix.lines_are_rows != reading.transposed;
        let matrix = self.reoriented.get().filter(|copy| by_rows(copy)).unwrap_or(&self.matrix);
        let mut out = cx.zeros(reading.shape(self.matrix.dim())[0], q.ncols())?;
        let weights = Dense::from(q.t()).into();
        let finite = Product::of(&self.of_stored(reading)?)?.times(
            cx,
            matrix,
            by_rows(matrix),
            weights,
            out.view_mut(),
        )?;
        self.matrix.vouch::<f64>(finite, true).map(|()| out)
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Array2<f64>) -> Result<Array2<f64>> {
        reading.check_product(self.matrix.dim(), Some(q.nrows()))?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.normal(cx, reading, q);
        }
        let product = Product::of(&self.of_stored(reading)?)?;
        let rows = self.rows(cx, reading)?;
        let bands = if is_crowded(rows.entries(), rows.lines[1]) { &[] } else { self.bands(cx, reading)? };
        match self.is_single(reading) {
            true => product.normal::<f32>(cx, rows, bands, q.view()),
            false => product.normal::<f64>(cx, rows, bands, q.view()),
        }
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Array2<f64>>) -> Result<Array2<f64>> {
        reading.check_product(self.matrix.dim(), q.map(|q| q.nrows()))?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.factor(cx, reading, q);
        }
        let q = q.map(|q| q.view());
        // The image of many vectors would be as large as the dense matrix, so then it is made by tiles.
        match q.filter(|q| q.ncols() <= 64 || 4 * q.ncols() <= q.nrows()) {
            Some(q) => {
                let image = self.times(cx, reading, q)?;
                Dense::from(image.view()).factor(cx, &Reading::plain(Precision::Double), None)
            }
            None => factor(cx, &Loader::new(cx, Source::Sparse(&self.matrix), &self.of_stored(reading)?)?, q),
        }
    }

    fn gap_sums(&self, cx: &Context, reading: &Reading, pass: &GapPass) -> Result<Array2<f64>> {
        gap_sums(cx, Source::Sparse(self.unshifted.as_ref().unwrap_or(&self.matrix)), reading, pass)
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        reading.check_untransposed(self.matrix.dim())?;
        reading.check_product(self.matrix.dim(), Some(axes.ncols()))?;
        if let Some(variant) = self.variant(cx, reading)? {
            return variant.residual(cx, reading, axes);
        }
        let mut reading = self.of_stored(reading)?;
        let weights = reading.weights.take();
        ensure_room(values_of(&reading))?;
        let mut distances = zeros::<f64>(self.matrix.dim()[0], 1)?;
        self.matrix.measure(cx, &Quadratic::residual(reading, axes), distances.view_mut().into())?;
        let roots = weights.iter().flat_map(RowWeights::roots);
        distances.iter_mut().zip(roots).for_each(|(distance, root)| *distance *= root * root);
        Ok(distances.sum())
    }
}
