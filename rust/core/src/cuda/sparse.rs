//! A sparse host matrix S as an operator on a GPU, in float64. Products with blocks are centred implicitly:
//!
//! ```text
//! A = S D - 1μᵀ     A Q = S (D Q) - 1 (μᵀQ)     AᵀY = D (SᵀY) - μ (1ᵀY)
//! ```
//!
//! D is the diagonal scaling and μ the scaled mean. Gram matrices, QR and residuals take dense slabs of bounded
//! size, on which a GPU is fast.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayView2};

use super::csr::Csr;
use super::kernels::Update;
use super::passes::{Pass, ShiftCache, Source, Visit, fold_into_factor};
use super::runtime::{Gpu, Matrix, View};
use super::transform::{Destination, Flags, GpuTransform, Writer, residual};
use crate::base::{Context, Element, Event, Precision, Result, chunks, require, zeros};
use crate::cpu::{PreparedSparse, less_pivot};
use crate::data::{Dense, Sparse};
use crate::pass::{Affine, Centring, Costs, Facts, Gram, Moments, Operator, Order, Quadratic, Reading};

/// The bytes that a product with a block moves for each entry and vector, most of them from the cache.
const BYTES_PER_TERM: f64 = 8.0;

const UNSCREENED: &str = "sparse X on a GPU cannot have sample_weight, halflife, missing='mean', or NaN in a column whose \
                          feature_weight is 0; use device='cpu'";

/// The stored matrix S of a [`PreparedSparse`], on the device.
struct Stored {
    /// S and its transpose. The one that was not uploaded is made when it is first needed.
    sides: [OnceCell<Csr>; 2],
    shape: [usize; 2],
    pivot: Option<Array1<f64>>,
    shifts: ShiftCache,
    gpu: Rc<Gpu>,
}

impl Stored {
    fn csr(&self, transposed: bool) -> Result<&Csr> {
        let [wanted, other] = [transposed, !transposed].map(|side| &self.sides[usize::from(side)]);
        if wanted.get().is_none() {
            let _ = wanted.set(other.get().expect("one side was uploaded").transposed(&self.gpu)?);
        }
        Ok(wanted.get().expect("it was just set"))
    }

    /// The reading of S that equals this reading of X.
    fn reading(&self, reading: &Reading) -> Reading {
        less_pivot(reading, self.pivot.as_ref())
    }
}

impl Source for Stored {
    fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    fn dim(&self) -> [usize; 2] {
        self.shape
    }

    fn shifts(&self) -> &ShiftCache {
        &self.shifts
    }

    fn slabs(&self, _: &Context, transposed: bool, height: usize, visit: Visit) -> Result<()> {
        let [rows, columns] = [transposed, !transposed].map(|axis| self.shape[usize::from(axis)]);
        let side = self.csr(transposed)?;
        let height = height.min(self.gpu.scratch_bytes() / (8 * columns).max(1));
        chunks(0..rows, height)
            .try_for_each(|rows| visit(rows.clone(), side.expanded(&self.gpu, rows)?.view()))
    }
}

/// `S diag(scale) - 1 meanᵀ`, which is X centred and scaled.
struct Centred<'a> {
    stored: &'a Stored,
    /// Shifts that only scale.
    scale: Option<Rc<Matrix>>,
    mean: Option<RankOne>,
}

/// The term `1μᵀ`, as two columns.
struct RankOne {
    ones: Matrix,
    mean: Matrix,
}

impl<'a> Centred<'a> {
    fn new(stored: &'a Stored, reading: &Reading) -> Result<Self> {
        let gpu = &*stored.gpu;
        let [n, p] = stored.shape;
        let reading = stored.reading(reading);
        let mean = reading.centre().map(|centre| {
            let mean = centre.scaled(reading.scale.as_ref());
            Result::<_>::Ok(RankOne {
                ones: gpu.put_slice(&vec![1f64; n], Element::F64)?,
                mean: gpu.put_slice(&mean.to_vec(), Element::F64)?,
            })
        });
        let scaling = reading.centred(Centring::None);
        let scale = reading.scale.as_ref().map(|_| stored.shifts.get(gpu, &scaling, p));
        Ok(Self { stored, scale: scale.transpose()?, mean: mean.transpose()? })
    }

    /// The product of the matrix, or of its transpose, with a block.
    fn times(&self, transposed: bool, block: View) -> Result<Matrix> {
        let gpu = &*self.stored.gpu;
        let side = self.stored.csr(transposed)?;
        let image = match (&self.scale, transposed) {
            (Some(scale), false) => {
                side.times(gpu, gpu.converted(block.shifted(scale.view(), 0), Element::F64)?.view())?
            }
            _ => side.times(gpu, block)?,
        };
        if let (Some(scale), true) = (&self.scale, transposed) {
            gpu.copy(image.view().shifted(scale.view(), 0), image.view())?;
        }
        if let Some(RankOne { ones, mean }) = &self.mean {
            let [inner, outer] = if transposed { [ones, mean] } else { [mean, ones] };
            let weights = gpu.multiply(Element::F64, block.t(), inner.view().t())?;
            gpu.multiply_into(Element::F64, outer.view(), weights.view(), image.view(), Update::Subtract)?;
        }
        Ok(image)
    }
}

/// A sparse matrix for a GPU to work on. A model is applied to the copy that its fit uploaded.
pub struct GpuSparse<'a> {
    x: Sparse<'a>,
    /// Only a copy with all the columns is kept.
    kept: RefCell<Option<Rc<Stored>>>,
    gpu: Rc<Gpu>,
}

impl<'a> GpuSparse<'a> {
    /// Nothing is uploaded yet.
    pub fn new(gpu: Gpu, x: Sparse<'a>) -> Self {
        Self { x, kept: RefCell::default(), gpu: Rc::new(gpu) }
    }

    /// The GPU.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The operator for a fit that needs at least `least_columns` columns, even if some are empty.
    pub fn prepare(&self, cx: &Context, least_columns: usize) -> Result<GpuSparseOperator<'_>> {
        let host = PreparedSparse::new(cx, &self.x, least_columns)?;
        let (matrix, pivot) = host.stored();
        let mut sides = [OnceCell::new(), OnceCell::new()];
        sides[usize::from(!matrix.lines_are_rows)] = Csr::upload(&self.gpu, matrix)?.into();
        let shifts = ShiftCache::default();
        let gpu = self.gpu.clone();
        let stored = Rc::new(Stored { sides, shape: matrix.dim(), pivot: pivot.cloned(), shifts, gpu });
        self.kept.replace(host.facts().support.is_none().then(|| stored.clone()));
        Ok(GpuSparseOperator { host, stored })
    }

    fn whole(&self, cx: &Context) -> Result<Rc<Stored>> {
        let kept = self.kept.borrow().clone();
        kept.map_or_else(|| Ok(self.prepare(cx, self.x.dim()[1])?.stored), Ok)
    }

    /// The product with the map's weights, before its gain and bias.
    fn scores(&self, cx: &Context, map: &Affine) -> Result<Matrix> {
        let weights = self.gpu.converted(self.gpu.put(map.weights)?.view().t(), Element::F64)?;
        Centred::new(&*self.whole(cx)?, &map.reading)?.times(map.reading.transposed, weights.view())
    }

    /// Passes a finite result, and else names the cause.
    fn require_finite(
        &self,
        cx: &Context,
        writer: &Writer,
        flags: Flags,
        shows_every_cell: bool,
    ) -> Result<()> {
        if !(flags.finite && shows_every_cell) {
            PreparedSparse::new(cx, &self.x, 1)?.extent(cx)?;
        }
        writer.require_finite(flags)
    }
}

impl GpuTransform for GpuSparse<'_> {
    fn apply_to(&self, cx: &Context, map: &Affine, out: Destination) -> Result<()> {
        let mut writer = Writer::new(&self.gpu, map, self.x.dim(), map.weights.dim()[0], out)?;
        let scores = self.scores(cx, map)?;
        writer.image(0..scores.shape[0], Element::F64, |to| self.gpu.copy(scores.view(), to))?;
        self.require_finite(cx, &writer, writer.flags()?, scores.shape[1] > 0)
    }

    fn measure_to(&self, cx: &Context, form: &Quadratic, out: Destination) -> Result<()> {
        let mut writer = Writer::new(&self.gpu, &form.map, self.x.dim(), 1, out)?;
        let flags = if form.outside == 0.0 {
            let scores = self.scores(cx, &form.map)?;
            writer.form(0..scores.shape[0], form, scores.view(), scores.view().columns(0..0))?;
            writer.flags()?
        } else {
            let stored = self.whole(cx)?;
            writer.measure(&Pass::new(cx, &*stored, &stored.reading(&form.map.reading))?, form)?
        };
        self.require_finite(cx, &writer, flags, form.map.weights.dim()[0] > 0)
    }
}

/// A [`GpuSparse`] made ready for fitting. What preparing it found out about the columns stays on the host.
pub struct GpuSparseOperator<'a> {
    host: PreparedSparse<'a>,
    stored: Rc<Stored>,
}

impl GpuSparseOperator<'_> {
    fn pass<'a>(&'a self, cx: &'a Context, reading: &Reading) -> Result<Pass<'a>> {
        Pass::new(cx, &*self.stored, &self.stored.reading(reading))
    }
}

impl Operator for GpuSparseOperator<'_> {
    type Backend = Gpu;

    fn backend(&self) -> &Gpu {
        &self.stored.gpu
    }

    fn facts(&self) -> Facts<'_> {
        Facts { least_precision: Precision::Double, ..self.host.facts() }
    }

    fn sample(&self, _: usize, _: bool) -> Option<Dense<'_>> {
        None
    }

    fn costs(&self, _: &Context, reading: &Reading) -> Costs {
        let gpu = self.backend();
        let [n, p] = self.facts().shape;
        let entries = self.host.stored().0.entries();
        let byte = gpu.device.byte_rate.recip();
        let dense = gpu.costs(reading.shape([n, p]), Precision::Double, 24.0 * entries as f64 * byte);
        Costs {
            vector: 2.0 * BYTES_PER_TERM * (entries + 4 * (n + p)) as f64 * byte,
            gram: dense.gram + 16.0 * n as f64 * p as f64 * byte,
            gram_limit: dense.gram_limit.min(Costs::sparse([n, p], entries, 0.0).gram_limit),
            ..dense
        }
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        reading.check_untransposed(self.stored.shape)?;
        // Every fit begins with this pass.
        require!(!self.host.needs_variant(reading), "{UNSCREENED}");
        let mut moments = self.host.moments(cx, reading, Order::Diagonal)?;
        if order == Order::Full {
            // Dense slabs can be centred exactly.
            let centred = reading.centred(Centring::Explicit(moments.centre.clone()));
            moments.scatter = crate::pass::Scatter::Full(self.gram(cx, &centred)?.matrix);
        }
        Ok(moments)
    }

    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]> {
        self.host.extent_under(cx, reading)
    }

    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram> {
        reading.check(self.stored.shape)?;
        self.pass(cx, reading)?.gram(None).map(Gram::from)
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Matrix> {
        reading.check_product(self.stored.shape, Some(q.nrows()))?;
        cx.report(Event::Busy)?;
        Centred::new(&self.stored, reading)?.times(reading.transposed, self.backend().put(q.into())?.view())
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Matrix) -> Result<Matrix> {
        reading.check_product(self.stored.shape, Some(q.shape[0]))?;
        let a = Centred::new(&self.stored, reading)?;
        let rows = reading.shape(self.facts().shape)[0];
        cx.begin_pass(rows);
        let image = a.times(!reading.transposed, a.times(reading.transposed, q.view())?.view())?;
        cx.advance(rows)?;
        Ok(image)
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Matrix>) -> Result<Array2<f64>> {
        reading.check_product(self.stored.shape, q.map(|q| q.shape[0]))?;
        // The image of many vectors would be as large as the dense matrix, so then it is made by slabs.
        let Some(few) = q.filter(|q| 4 * q.shape[1] <= q.shape[0]) else {
            return self.pass(cx, reading)?.factor(q);
        };
        let mut r = zeros(few.shape[1], few.shape[1])?;
        cx.report(Event::Busy)?;
        let image = Centred::new(&self.stored, reading)?.times(reading.transposed, few.view())?;
        fold_into_factor(self.backend(), &mut r, image.view())?;
        Ok(r)
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        reading.check_untransposed(self.stored.shape)?;
        reading.check_product(self.stored.shape, Some(axes.ncols()))?;
        residual(cx, &*self.stored, &self.stored.reading(reading), axes)
    }
}
