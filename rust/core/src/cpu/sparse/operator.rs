//! A sparse matrix as an operator.

use std::borrow::Cow;

use ndarray::{Array1, Array2, ArrayView2};

use super::gram::{gram_costs, sparse_gram};
use super::products::Product;
use super::summary::Column;
use crate::base::{Context, Element, Error, Precision, Result};
use crate::cpu::factor::factor;
use crate::cpu::gram::ROUNDED_RUN;
use crate::cpu::load::{Loader, Source};
use crate::cpu::{product, residual};
use crate::data::{Dense, Sparse, with_lines};
use crate::linalg::Cpu;
use crate::pass::{
    Centre, Centring, Costs, Facts, Gram, Moments, Operator, Order, Reading, Scatter, Support,
};

/// A full column whose variance is below this share of its mean square is centred explicitly. A column
/// with even one zero has a share of at least 1 / n, which float64 can afford.
const NEARLY_CONSTANT: f64 = 1e-3;
/// Nominal seconds to read an entry, and to multiply by it twice for one vector.
const ENTRY_COSTS: [f64; 2] = [0.4e-9, 0.1e-9];
/// A Gram matrix up to this order is small enough whatever the number of entries.
const SMALL_GRAM: usize = 4096;

/// A sparse matrix made ready for fitting. It is read in place, unless its indices are unsorted or repeated,
/// most of its columns are empty, or a full column has a huge mean.
pub struct PreparedSparse<'a> {
    /// X, less the pivot.
    matrix: Cow<'a, Sparse<'a>>,
    /// What was taken from each stored value of a column. Only full columns have one.
    pivot: Option<Array1<f64>>,
    columns: Vec<Column>,
    support: Option<(Vec<usize>, usize)>,
    element: Element,
    least_precision: Precision,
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

/// Whether float32 products are quicker, in range, and made of sums that are short enough.
fn suits_float32(matrix: &Sparse, columns: &[Column]) -> Result<bool> {
    /// With fewer entries for each column in a run of rows, moving the sums to float64 costs too much.
    const ENTRIES_PER_RUN: usize = 16;
    let [n, p] = matrix.dim().map(|len| len as f64);
    let crowded = (matrix.entries() * (ROUNDED_RUN / ENTRIES_PER_RUN)) as f64 >= n * p;
    let in_range =
        |column: &Column| column.squares == 0.0 || Precision::Single.holds_square(column.squares / n);
    Ok(matrix.stored() == Element::F32
        && crowded
        && columns.iter().all(in_range)
        // Solvers work on the short side, so the rows of wide data's A are its columns.
        && match n < p {
            true => columns.iter().all(|column| column.count <= ROUNDED_RUN as f64),
            false => matrix.has_rows_within(ROUNDED_RUN)?,
        })
}

impl<'a> PreparedSparse<'a> {
    /// Prepares `x` for a fit that needs at least `least_columns` columns, even if some are empty.
    pub fn new(cx: &Context, x: &'a Sparse, least_columns: usize) -> Result<Self> {
        let [n, p] = x.dim();
        let (mut matrix, support) = match x.without_empty_columns(cx, least_columns.max(1))? {
            Some((compact, kept)) => (Cow::Owned(compact), Some((kept, p))),
            None => (x.to_canonical(cx)?, None),
        };
        let mut columns = matrix.summarize(cx, None)?;
        let pivot_of = |column: &Column| {
            let spread = column.squares - column.sum * column.sum / column.count;
            // Squares that left the range of float64 prove nothing, and so count as constant.
            let varies = spread.is_normal() && spread > NEARLY_CONSTANT * column.squares;
            if column.count == n as f64 && !varies && column.sample.is_finite() { column.sample } else { 0.0 }
        };
        let pivot = Some(columns.iter().map(pivot_of).collect::<Array1<f64>>())
            .filter(|pivot| pivot.iter().any(|&x| x != 0.0));
        if let Some(pivot) = &pivot {
            matrix.to_mut().subtract(pivot)?;
            columns = matrix.summarize(cx, None)?;
        }
        let least_precision =
            if suits_float32(&matrix, &columns)? { Precision::Single } else { Precision::Double };
        Ok(Self { matrix, pivot, columns, support, element: x.stored(), least_precision })
    }

    /// The reading of the stored matrix that equals this reading of X.
    fn of_stored(&self, reading: &Reading) -> Reading {
        less_pivot(reading, self.pivot.as_ref())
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
        let [n, _] = self.matrix.dim();
        let squares: f64 = match (transposed, self.matrix.lines_are_rows) {
            (true, _) => self.columns.iter().map(|column| column.count.powi(2)).sum(),
            (false, true) => {
                with_lines!(self.matrix, lines => (0..n).map(|i| (lines.span(i).len() as f64).powi(2)).sum())
            }
            (false, false) => (self.matrix.entries() as f64).powi(2) / n.max(1) as f64,
        };
        squares / 2.0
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
        let rescaled =
            reading.scale.as_ref().map(|scale| self.matrix.summarize(cx, Some(scale))).transpose()?;
        let columns = rescaled.as_ref().unwrap_or(&self.columns);
        let scatter = match order {
            Order::Diagonal => Scatter::Diagonal(columns.iter().map(|column| column.squares).collect()),
            Order::Full => Scatter::Full(sparse_gram(cx, &self.matrix, reading, self.pairs(false))?),
        };
        let origin = self.pivot.clone().unwrap_or_else(|| Array1::zeros(columns.len()));
        Ok(Moments::from_sums(
            self.matrix.dim()[0],
            origin,
            columns.iter().map(|column| column.sum).collect(),
            scatter,
        ))
    }

    fn extent(&self, _: &Context) -> Result<[Array1<f64>; 2]> {
        let bounds = self.matrix.bounds().map_err(|error| match (error, &self.support) {
            (Error::NotFinite { row, column, value }, Some((kept, _))) => {
                Error::NotFinite { row, column: kept[column], value }
            }
            (error, _) => error,
        })?;
        Ok(bounds.map(|bound| self.pivot.iter().fold(bound, |bound, pivot| bound + pivot)))
    }

    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram> {
        sparse_gram(cx, &self.matrix, &self.of_stored(reading), self.pairs(reading.transposed))
            .map(Gram::from)
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        product(cx, &*self.matrix, self.matrix.dim(), &self.of_stored(reading), q)
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Array2<f64>) -> Result<Array2<f64>> {
        let product = Product::new(&self.matrix, &self.of_stored(reading));
        match self.is_single(reading) {
            true => product.normal::<f32>(cx, q.view()),
            false => product.normal::<f64>(cx, q.view()),
        }
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<ArrayView2<f64>>) -> Result<Array2<f64>> {
        // The image of many vectors would be as large as the dense matrix, so then it is made by tiles.
        match q.filter(|q| q.ncols() <= 64 || 4 * q.ncols() <= q.nrows()) {
            Some(q) => {
                let image = self.times(cx, reading, q)?;
                Dense::from(image.view()).factor(cx, &Reading::plain(Precision::Double), None)
            }
            None => factor(cx, &Loader::new(cx, Source::Sparse(&self.matrix), &self.of_stored(reading))?, q),
        }
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        residual(cx, &*self.matrix, self.matrix.dim()[0], &self.of_stored(reading), axes)
    }
}
