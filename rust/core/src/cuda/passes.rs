//! The passes over any matrix A that can be brought to the GPU a slab of rows Aᵢ at a time.
//!
//! ```text
//! gram:    AᵀA = Σ AᵢᵀAᵢ
//! times:   (A Q)ᵢ = Aᵢ Q
//! normal:  AᵀA Q = Σ Aᵢᵀ (Aᵢ Q)
//! factor:  R <- the triangular factor of [Aᵢ Q; R]   (tall-skinny QR)
//! ```
//!
//! Under weights or gaps each slab is first written out as A, and cuBLAS multiplies that.
//!
//! The slabs follow from the shape and the device's memory, and never from the host's threads.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2};

use super::kernels::Update;
use super::runtime::{Gpu, Matrix, View};
use super::{factorize, real};
use crate::base::{Context, Element, Precision, Result, chunks, zeros};
use crate::kernel::simd::Real;
use crate::pass::{Costs, Order, Reading, RowWeights, Scatter, Terms};

/// Takes a range of rows, and those rows on the device.
pub type Visit<'a> = &'a mut dyn FnMut(Range<usize>, View) -> Result<()>;

/// A matrix X that a GPU can read.
pub trait Source {
    fn gpu(&self) -> &Gpu;

    fn dim(&self) -> [usize; 2];

    fn shifts(&self) -> &ShiftCache;

    /// Visits the rows of X, or of its transpose, in order and at most `height` at a time.
    fn slabs(&self, cx: &Context, transposed: bool, height: usize, visit: Visit) -> Result<()>;
}

/// [`Source::slabs`] for rows that are all on the device.
pub fn slabs_of(x: View, height: usize, visit: Visit) -> Result<()> {
    chunks(0..x.shape[0], height).try_for_each(|rows| visit(rows.clone(), x.rows(rows)))
}

/// The last reading on the device. Iterative solvers repeat theirs, and on wide data it is large.
#[derive(Default)]
pub struct ShiftCache(RefCell<Option<Uploaded>>);

struct Uploaded {
    reading: Reading,
    shifts: Rc<Matrix>,
}

impl ShiftCache {
    pub fn get(&self, gpu: &Gpu, reading: &Reading, columns: usize) -> Result<Rc<Matrix>> {
        // Bytes compare several times faster than floats.
        fn bytes(vector: &Array1<f64>) -> Cow<'_, [u8]> {
            let copy = || vector.iter().flat_map(|x| x.to_ne_bytes()).collect();
            vector.as_slice().map_or_else(copy, |values| bytemuck::cast_slice(values).into())
        }
        fn terms(reading: &Reading) -> impl PartialEq {
            let centre = reading.centre().map(|centre| [&centre.origin, &centre.offset].map(bytes));
            let gaps = reading.gaps.as_ref().map(Arc::as_ptr);
            (reading.precision, centre, reading.scale.as_ref().map(bytes), gaps, reading.masked)
        }
        let mut last = self.0.borrow_mut();
        if let Some(known) = last.as_ref().filter(|known| terms(&known.reading) == terms(reading)) {
            return Ok(known.shifts.clone());
        }
        let shifts = match reading.precision {
            Precision::Single => gpu.put(shift_table::<f32>(reading, columns)?.view().into())?,
            Precision::Double => gpu.put(shift_table::<f64>(reading, columns)?.view().into())?,
        };
        Ok(last.insert(Uploaded { reading: reading.clone(), shifts: Rc::new(shifts) }).shifts.clone())
    }
}

/// The kernels' `Shift` for each column.
fn shift_table<T: Real>(reading: &Reading, columns: usize) -> Result<Array2<T>> {
    let mut table = zeros::<T>(columns, 4)?;
    for (j, shift) in table.as_slice_mut().expect("it is row-major").chunks_exact_mut(4).enumerate() {
        let Terms { origin, gain, bias, .. } = reading.terms(j);
        shift[..3].copy_from_slice(&[origin, gain, bias]);
    }
    Ok(table)
}

impl Gpu {
    /// The costs of passes over a dense matrix A of this shape, given the seconds to read it once.
    pub(super) fn costs(&self, [rows, order]: [usize; 2], precision: Precision, read: f64) -> Costs {
        /// Up to this many vectors, a pass takes little longer than reading the data.
        const BLOCK: usize = 32;
        /// Nominal seconds that a solver's round trips to the host add to each pass.
        const ROUND_TRIPS: f64 = 3e-4;
        /// Nominal seconds to bring a cell of the Gram matrix to the host, and back for its eigenvectors.
        const GRAM_CELL: f64 = 2e-9;
        let rate = match precision {
            Precision::Single => self.device.single_rate,
            Precision::Double => self.device.double_rate,
        };
        let product = 2.0 * rows as f64 * order as f64 / rate;
        Costs {
            read: read + ROUND_TRIPS,
            vector: 2.0 * product,
            quantized_gram: None,
            is_on_grid: false,
            gram: product * (order as f64 / 2.0 + 64.0) + GRAM_CELL * (order as f64).powi(2),
            block: BLOCK,
            least_block: BLOCK,
            // The matrix, a partial result and the eigensolver's workspace must all fit.
            gram_limit: (self.room / 64).isqrt(),
            transposable: true,
        }
    }
}

/// What marks a gap beside NaN, and for each column of X what is read for one.
struct Screen {
    marker: f64,
    fills: Matrix,
}

impl Screen {
    fn new(gpu: &Gpu, reading: &Reading, columns: usize) -> Result<Self> {
        let fills = Vec::from_iter((0..columns).map(|j| reading.terms::<f64>(j).fill));
        Ok(Self { marker: reading.marker(), fills: gpu.put_slice(&fills, Element::F64)? })
    }
}

/// A: a source, centred, scaled and oriented by a reading.
pub struct Pass<'a> {
    cx: &'a Context<'a>,
    source: &'a dyn Source,
    transposed: bool,
    shifts: Rc<Matrix>,
    /// Present if slabs must be written out.
    screens: Option<Screen>,
    /// The roots of the weights of the rows of X, as one column.
    roots: Option<Matrix>,
    pub gpu: &'a Gpu,
    pub shape: [usize; 2],
    /// The type of the arithmetic.
    pub real: Element,
}

impl<'a> Pass<'a> {
    pub fn new(cx: &'a Context, source: &'a dyn Source, reading: &Reading) -> Result<Self> {
        let gpu = source.gpu();
        let shape = reading.shape(source.dim());
        let shifts = source.shifts().get(gpu, reading, source.dim()[1])?;
        Ok(Self {
            cx,
            source,
            transposed: reading.transposed,
            shifts,
            screens: (reading.screens() || reading.weights.is_some())
                .then(|| Screen::new(gpu, reading, source.dim()[1]))
                .transpose()?,
            roots: reading
                .weights
                .as_ref()
                .map(|weights| gpu.put_slice(weights.roots(), Element::F64))
                .transpose()?,
            gpu,
            shape,
            real: real(reading.precision),
        })
    }

    /// The rows for which a scratch matrix of this width fits, beside the copy of A that cuBLAS needs.
    pub fn height(&self, width: usize) -> usize {
        let cells = if self.gpu.fuses_shape(self.shape) && self.screens.is_none() {
            width
        } else {
            width + self.shape[1]
        };
        (self.gpu.scratch_bytes() / (cells * self.real.size()).max(1)).max(1)
    }

    /// Visits the rows of A, at most `height` at a time.
    pub fn slabs(
        &self,
        height: usize,
        mut visit: impl FnMut(Range<usize>, View) -> Result<()>,
    ) -> Result<()> {
        self.cx.begin_pass(self.shape[0]);
        let height = if self.screens.is_some() { height.min(self.height(0)) } else { height };
        self.source.slabs(self.cx, self.transposed, height, &mut |rows, x| {
            let a = match self.transposed {
                true => x.shifted(self.shifts.view().rows(rows.clone()), 0),
                false => x.shifted(self.shifts.view(), 1),
            };
            if let Some(Screen { marker, fills }) = &self.screens {
                let features = if self.transposed { rows.clone() } else { 0..self.shape[1] };
                let samples = if self.transposed { 0..self.shape[1] } else { rows.clone() };
                let roots = self.roots.as_ref().map(|roots| roots.view().rows(samples));
                let by_columns = !a.is_row_major();
                let copy = self.gpu.matrix(a.oriented(by_columns).shape, self.real)?;
                self.gpu.screen(
                    a,
                    copy.view().oriented(by_columns),
                    fills.view().rows(features),
                    roots,
                    *marker,
                )?;
                visit(rows.clone(), copy.view().oriented(by_columns))?;
            } else {
                visit(rows.clone(), a)?;
            }
            self.cx.advance(rows.len())
        })
    }

    /// A host matrix on the device, in the type of the arithmetic.
    pub fn operand(&self, x: crate::data::Dense) -> Result<Matrix> {
        let copy = self.gpu.put(x)?;
        if copy.view().element == self.real { Ok(copy) } else { self.gpu.converted(copy.view(), self.real) }
    }

    /// The sums of the columns of A, which is not transposed, and their products.
    pub fn sums(&self, order: Order) -> Result<(Array1<f64>, Scatter)> {
        if let Some(roots) = &self.roots {
            return self.weighted_sums(roots, order);
        }
        let sums = self.gpu.zeros([2, self.shape[1]], Element::F64)?;
        let products = match order {
            Order::Full => Some(self.gram(Some(sums.view()))?),
            Order::Diagonal => {
                self.slabs(usize::MAX, |_, a| self.gpu.add_column_sums(a, sums.view())).map(|()| None)?
            }
        };
        let sums = self.gpu.get(sums.view())?;
        Ok((
            sums.row(0).to_owned(),
            products.map_or_else(|| Scatter::Diagonal(sums.row(1).to_owned()), Scatter::Full),
        ))
    }

    /// [`Self::sums`] under weights, where the first are `Aᵀ roots`.
    fn weighted_sums(&self, roots: &Matrix, order: Order) -> Result<(Array1<f64>, Scatter)> {
        let p = self.shape[1];
        let sums = self.gpu.zeros([p, 1], Element::F64)?;
        let products = self.gpu.zeros([if order == Order::Full { p } else { 2 }, p], Element::F64)?;
        self.slabs(usize::MAX, |rows, a| {
            self.gpu.multiply_into(
                Element::F64,
                a.t(),
                roots.view().rows(rows).t(),
                sums.view(),
                Update::Add,
            )?;
            match order {
                Order::Full => self.gpu.add_gram(self.real, a, products.view(), None),
                Order::Diagonal => self.gpu.add_column_sums(a, products.view()),
            }
        })?;
        let products = self.gpu.get(products.view())?;
        let scatter = match order {
            Order::Full => Scatter::Full(products),
            Order::Diagonal => Scatter::Diagonal(products.row(1).to_owned()),
        };
        Ok((self.gpu.get(sums.view())?.column(0).to_owned(), scatter))
    }

    pub fn gram(&self, sums: Option<View>) -> Result<Array2<f64>> {
        let gram = self.gpu.zeros([self.shape[1]; 2], Element::F64)?;
        self.slabs(self.height(0), |_, a| self.gpu.add_gram(self.real, a, gram.view(), sums))?;
        self.gpu.get(gram.view())
    }

    pub fn times(&self, q: ArrayView2<f64>) -> Result<Matrix> {
        let image = self.gpu.matrix([self.shape[0], q.ncols()], Element::F64)?;
        let q = self.operand(q.into())?;
        self.slabs(self.height(q.shape[1]), |rows, a| {
            self.gpu.multiply_into(self.real, a, q.view().t(), image.view().rows(rows), Update::Replace)
        })?;
        Ok(image)
    }

    pub fn normal(&self, q: &Matrix) -> Result<Matrix> {
        let total = self.gpu.zeros(q.shape, Element::F64)?;
        let q = self.gpu.converted(q.view(), self.real)?;
        self.slabs(self.height(q.shape[1]), |_, a| {
            let image = self.gpu.multiply(self.real, a, q.view().t())?;
            self.gpu.multiply_into(self.real, a.t(), image.view().t(), total.view(), Update::Add)
        })?;
        Ok(total)
    }

    /// The factor R of `A Q`, or of A, for a float64 reading.
    pub fn factor(&self, q: Option<&Matrix>) -> Result<Array2<f64>> {
        let width = q.map_or(self.shape[1], |q| q.shape[1]);
        let mut r = zeros(width, width)?;
        // Slabs shorter than R would spend their time on factoring it again.
        self.slabs(self.height(width).max(width), |_, a| match q {
            Some(q) => {
                fold_into_factor(self.gpu, &mut r, self.gpu.multiply(self.real, a, q.view().t())?.view())
            }
            None => fold_into_factor(self.gpu, &mut r, a),
        })?;
        Ok(r)
    }
}

/// Replaces R by the factor of R on top of `rows` (tall-skinny QR).
pub fn fold_into_factor(gpu: &Gpu, r: &mut Array2<f64>, rows: View) -> Result<()> {
    let [height, width] = rows.shape;
    if width > 0 {
        let columns = gpu.matrix([width, height + width], Element::F64)?;
        gpu.copy(rows, columns.view().t().rows(0..height))?;
        gpu.copy(gpu.put(r.view().into())?.view(), columns.view().t().rows(height..height + width))?;
        *r = factorize::triangular_factor(gpu, columns)?;
    }
    Ok(())
}

/// [`Operator::extent_under`](crate::Operator::extent_under). Rows of weight 0 count as zeros.
pub fn extent(cx: &Context, source: &dyn Source, reading: &Reading) -> Result<[Array1<f64>; 2]> {
    let [mut low, mut high] =
        [f64::INFINITY, f64::NEG_INFINITY].map(|bound| Array1::from_elem(source.dim()[1], bound));
    let mut widen = |rows: Range<usize>, x: View| {
        let [least, greatest] = source.gpu().column_bounds(x, rows.start)?;
        low.zip_mut_with(&least, |low, x| *low = low.min(*x));
        high.zip_mut_with(&greatest, |high, x| *high = high.max(*x));
        cx.report(crate::base::Event::Busy)
    };
    if reading.gaps.is_some() || reading.skips_cells() {
        let marks = |weights: &RowWeights| {
            RowWeights::of(weights.roots().iter().map(|&root| f64::from(root > 0.0)), 1.0)
        };
        let screening =
            Reading { weights: reading.weights.as_ref().map(marks).transpose()?, ..reading.screening() };
        Pass::new(cx, source, &screening)?.slabs(usize::MAX, widen)?;
    } else {
        source.slabs(cx, false, usize::MAX, &mut widen)?;
    }
    Ok([low, high])
}
