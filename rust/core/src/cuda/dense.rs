//! A dense matrix X, in host or device memory, as an operator on a GPU.
//!
//! ```text
//! A = (X - 1μᵀ) D,  or its transpose     μ: the mean, D: the diagonal scaling
//! ```
//!
//! A is never stored: X is centred and scaled as each slab of rows is read. Uploads overlap the products.

use std::cell::{Cell, OnceCell};

use ndarray::{Array1, Array2, ArrayView2};

use super::DeviceArray;
use super::kernels::Update;
use super::passes::{Pass, ShiftCache, Source, Visit, extent, slabs_of};
use super::runtime::{Gpu, Matrix, View};
use super::transform::{Destination, GpuTransform, Writer, residual};
use crate::base::{Context, Element, Event, Precision, Result, chunks};
use crate::data::Dense;
use crate::pass::{
    Affine, Centring, Costs, Facts, Gram, Moments, Operator, Order, Quadratic, Reading, provisional_origin,
    typical_rows,
};

/// The bytes that are uploaded while the GPU works on those before.
const SLAB_BYTES: usize = 256 << 20;
/// The share of the free memory that a copy of the data may take. A larger matrix is streamed in each pass.
const RESIDENT_SHARE: f64 = 0.7;
/// A bound on what tensor cores lose in `single.cu`, which truncates four times in each sum of 32
/// products. About 1 eps has been measured.
const TRUNCATION: f64 = 3.0 * f32::EPSILON as f64;
/// Nominal bytes a second from the host.
const BUS_RATE: f64 = 25e9;

enum Place<'a> {
    Device(View<'a>),
    /// The first pass copies the lines, which are rows or columns as they lie in memory, and counts them.
    Resident {
        x: Dense<'a>,
        lines: OnceCell<Matrix>,
        copied: Cell<usize>,
    },
    Streamed(Dense<'a>),
}

/// A dense matrix for a GPU to work on. One from the host is uploaded once if it fits, and else in each pass.
pub struct GpuDense<'a> {
    place: Place<'a>,
    shape: [usize; 2],
    /// The type of the cells on the device.
    element: Element,
    /// The type that the values were rounded to.
    stored: Element,
    shifts: ShiftCache,
    // It is dropped last, when it can return the others' memory to the driver.
    gpu: Gpu,
}

impl<'a> GpuDense<'a> {
    /// A matrix in host memory.
    pub fn from_host(gpu: Gpu, x: Dense<'a>) -> Self {
        let element = x.stored().on_device();
        let bytes = x.dim()[0] as f64 * x.dim()[1] as f64 * element.size() as f64;
        let place = match bytes <= RESIDENT_SHARE * gpu.room as f64 {
            true => Place::Resident { x, lines: OnceCell::new(), copied: Cell::new(0) },
            false => Place::Streamed(x),
        };
        Self { place, shape: x.dim(), element, stored: x.stored(), shifts: ShiftCache::default(), gpu }
    }

    /// A matrix that is read where it is, and never written.
    pub fn from_device(gpu: Gpu, x: DeviceArray<'a>) -> Result<Self> {
        let x = x.acquire(&gpu)?;
        Ok(Self {
            place: Place::Device(x),
            shape: x.shape,
            element: x.element,
            stored: x.element,
            shifts: ShiftCache::default(),
            gpu,
        })
    }

    /// Says that the values were converted from this type, whose rounding they still have.
    pub fn converted_from(self, stored: Element) -> Self {
        Self { stored, ..self }
    }

    /// The lines of `x` in one slab.
    fn slab_height(&self, x: Dense) -> usize {
        (SLAB_BYTES.min(self.gpu.scratch_bytes()) / (x.dim()[1] * self.element.size()).max(1)).max(1)
    }

    /// Uploads beside the work that is queued, and makes later work wait for that. The next upload waits
    /// for the work that is queued now, which may read the buffer that it will fill.
    fn upload(&self, x: Dense, to: View) -> Result<()> {
        let work = self.gpu.stream();
        let copies = self.gpu.copies();
        self.gpu.send(x, to, copies).and(self.gpu.order(copies, work))?;
        self.gpu.order(work, copies)
    }

    /// A matrix that uploads may fill.
    fn buffer(&self, shape: [usize; 2]) -> Result<Matrix> {
        let buffer = self.gpu.matrix(shape, self.element)?;
        self.gpu.order(self.gpu.stream(), self.gpu.copies())?;
        Ok(buffer)
    }

    fn stream(&self, a: Dense, height: usize, visit: Visit) -> Result<()> {
        let [n, p] = a.dim();
        let by_columns = !a.is_row_major();
        let height = height.min(self.slab_height(a)).min(n);
        let buffers = [self.buffer([height, p])?, self.buffer([height, p])?];
        for (rows, buffer) in chunks(0..n, height).zip(buffers.iter().cycle()) {
            let slab = a.block(rows.clone(), 0..p);
            let lines = if by_columns { slab.t() } else { slab };
            let to = buffer.view().reshaped(lines.dim());
            self.upload(lines, to)?;
            visit(rows, to.oriented(by_columns))?;
        }
        Ok(())
    }

    fn unconverted_slabs(&self, cx: &Context, transposed: bool, height: usize, visit: Visit) -> Result<()> {
        let (x, lines, copied) = match &self.place {
            Place::Device(x) => return slabs_of(x.oriented(transposed), height, visit),
            Place::Streamed(x) => return self.stream(if transposed { x.t() } else { *x }, height, visit),
            Place::Resident { x, lines, copied } => (x, lines, copied),
        };
        let by_columns = !x.is_row_major() && self.shape[1] > 1;
        let x = if by_columns { x.t() } else { *x };
        if lines.get().is_none() {
            let _ = lines.set(self.buffer(x.dim())?);
        }
        let lines = lines.get().expect("it was just set").view();
        let [count, length] = x.dim();
        let overlapped = copied.get() == 0 && by_columns == transposed && count > 0;
        for span in chunks(copied.get()..count, self.slab_height(x)) {
            let slab = lines.rows(span.clone());
            self.upload(x.block(span.clone(), 0..length), slab)?;
            copied.set(span.end);
            cx.report(Event::Busy)?;
            if overlapped {
                slabs_of(slab, height, &mut |rows, a| {
                    visit(span.start + rows.start..span.start + rows.end, a)
                })?;
            }
        }
        if overlapped { Ok(()) } else { slabs_of(lines.oriented(by_columns != transposed), height, visit) }
    }

    fn origin(&self, cx: &Context, reading: &Reading) -> Result<Array1<f64>> {
        /// The fewest rows that `provisional_origin` looks at.
        const SAMPLE: usize = 9;
        let [n, p] = self.shape;
        let sample = match self.place {
            Place::Resident { x, .. } | Place::Streamed(x) => return provisional_origin(cx, x, reading),
            Place::Device(_) if n == 0 => return Ok(Array1::zeros(p)),
            Place::Device(x) if reading.weights.is_some() => {
                let rows = typical_rows(reading, n, SAMPLE);
                let sample = self.gpu.matrix([rows.len(), p], Element::F64)?;
                for (i, row) in rows.into_iter().enumerate() {
                    self.gpu.copy(x.rows(row..row + 1), sample.view().rows(i..i + 1))?;
                }
                return provisional_origin(
                    cx,
                    self.gpu.get(sample.view())?.view().into(),
                    &reading.screening(),
                );
            }
            Place::Device(x) => x.rows(n / SAMPLE / 2..n).every((n / SAMPLE).max(1), SAMPLE),
        };
        match self.element {
            Element::F32 => provisional_origin(cx, self.gpu.get_as::<f32>(sample)?.view().into(), reading),
            _ => provisional_origin(cx, self.gpu.get(sample)?.view().into(), reading),
        }
    }
}

impl Source for GpuDense<'_> {
    fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    fn dim(&self) -> [usize; 2] {
        self.shape
    }

    fn shifts(&self) -> &ShiftCache {
        &self.shifts
    }

    fn slabs(&self, cx: &Context, transposed: bool, height: usize, visit: Visit) -> Result<()> {
        if self.element != Element::F16 {
            return self.unconverted_slabs(cx, transposed, height, visit);
        }
        // The float32 products read only float32.
        let row_bytes = self.shape[usize::from(!transposed)] * size_of::<f32>();
        let fitting = SLAB_BYTES.min(self.gpu.scratch_bytes()) / row_bytes.max(1);
        self.unconverted_slabs(cx, transposed, height.min(fitting).max(1), &mut |rows, slab| {
            let by_columns = !slab.is_row_major();
            let widened = self.gpu.converted(slab.oriented(by_columns), Element::F32)?;
            visit(rows, widened.view().oriented(by_columns))
        })
    }
}

impl Operator for GpuDense<'_> {
    type Backend = Gpu;

    fn backend(&self) -> &Gpu {
        &self.gpu
    }

    fn facts(&self) -> Facts<'_> {
        let truncation = if self.gpu.fuses_shape(self.shape) { TRUNCATION } else { 0.0 };
        Facts { truncation, ..Facts::dense(self.shape, self.stored) }
    }

    fn sample(&self, _: usize, _: bool) -> Option<Dense<'_>> {
        None
    }

    fn costs(&self, _: &Context, reading: &Reading) -> Costs {
        let bytes = self.shape[0] as f64 * self.shape[1] as f64 * self.element.size() as f64;
        let rate =
            if matches!(self.place, Place::Streamed(_)) { BUS_RATE } else { self.gpu.device.byte_rate };
        self.gpu.costs(reading.shape(self.shape), reading.precision, bytes / rate)
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        reading.check_untransposed(self.shape)?;
        let precision = if order == Order::Full { reading.precision } else { Precision::Double };
        Moments::settled(self.origin(cx, reading)?, reading.scale.as_ref(), |mut origin| {
            // An origin that the arithmetic can hold adds no second term.
            if precision == Precision::Single {
                origin.mapv_inplace(|point| f64::from(point as f32));
            }
            let shifted = Reading { precision, ..reading.centred(Centring::about(origin.clone())) };
            let (sums, scatter) = Pass::new(cx, self, &shifted)?.sums(order)?;
            Ok(Moments::from_sums(reading, self.shape[0], origin, sums, scatter))
        })
    }

    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]> {
        reading.check(self.shape)?;
        extent(cx, self, reading)
    }

    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram> {
        reading.check(self.shape)?;
        Pass::new(cx, self, reading)?.gram(None).map(Gram::from)
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Matrix> {
        reading.check_product(self.shape, Some(q.nrows()))?;
        Pass::new(cx, self, reading)?.times(q)
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Matrix) -> Result<Matrix> {
        reading.check_product(self.shape, Some(q.shape[0]))?;
        Pass::new(cx, self, reading)?.normal(q)
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Matrix>) -> Result<Array2<f64>> {
        reading.check_product(self.shape, q.map(|q| q.shape[0]))?;
        Pass::new(cx, self, &reading.in_double())?.factor(q)
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        reading.check_untransposed(self.shape)?;
        reading.check_product(self.shape, Some(axes.ncols()))?;
        residual(cx, self, reading, axes)
    }
}

impl GpuTransform for GpuDense<'_> {
    fn apply_to(&self, cx: &Context, map: &Affine, out: Destination) -> Result<()> {
        let mut writer = Writer::new(&self.gpu, map, self.shape, map.weights.dim()[0], out)?;
        let precision = writer.precision();
        let mut write = |precision| {
            let a = Pass::new(cx, self, &Reading { precision, ..map.reading.clone() })?;
            let weights = a.operand(map.weights)?;
            a.slabs(a.height(weights.shape[0]), |rows, slab| {
                writer.image(rows, a.real, |to| {
                    self.gpu.multiply_into(a.real, slab, weights.view(), to, Update::Replace)
                })
            })?;
            writer.flags()
        };
        let mut flags = write(precision)?;
        if precision == Precision::Single && flags.finite && !flags.above_underflow {
            flags = write(Precision::Double)?;
        }
        // With no components the output cannot show a NaN.
        if !flags.finite || map.weights.dim()[0] == 0 {
            extent(cx, self, &map.reading)?;
        }
        writer.require_finite(flags)
    }

    fn measure_to(&self, cx: &Context, form: &Quadratic, out: Destination) -> Result<()> {
        let mut writer = Writer::new(&self.gpu, &form.map, self.shape, 1, out)?;
        let reading = Reading { precision: writer.precision(), ..form.map.reading.clone() };
        let flags = writer.measure(&Pass::new(cx, self, &reading)?, form)?;
        if !flags.finite {
            extent(cx, self, &reading)?;
        }
        writer.require_finite(flags)
    }
}
