//! Applying a fitted model on a GPU, into host or device memory. For each centred, scaled row a, and weights W:
//!
//! ```text
//! affine map:      (W a) ∘ gain + bias
//! quadratic form:  inside · ‖(W a) ∘ gain‖² + outside · ‖a - WᵀW a‖² + constant
//! ```

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2};

use super::DeviceArray;
use super::kernels::Update;
use super::passes::{Pass, Source};
use super::runtime::{Gpu, Matrix, View};
use crate::base::{Context, Element, Error, Precision, Result, require, zeros};
use crate::pass::{Affine, Output, Quadratic, Reading, Transform};

/// A row-major float matrix to fill. Its type sets the precision of the work.
pub enum Destination<'a> {
    /// In host memory.
    Host(Output<'a>),
    /// On the GPU that does the work. It is complete when the call returns.
    Device(DeviceArray<'a>),
}

/// [`Transform`] with a choice of where the result goes.
pub trait GpuTransform {
    /// Writes the image of each row under `map`.
    fn apply_to(&self, cx: &Context, map: &Affine, out: Destination) -> Result<()>;

    /// Writes the value of `form` for each row, into one column.
    fn measure_to(&self, cx: &Context, form: &Quadratic, out: Destination) -> Result<()>;
}

impl<T: GpuTransform> Transform for T {
    fn apply(&self, cx: &Context, map: &Affine, out: Output) -> Result<()> {
        self.apply_to(cx, map, Destination::Host(out))
    }

    fn measure(&self, cx: &Context, form: &Quadratic, out: Output) -> Result<()> {
        self.measure_to(cx, form, Destination::Host(out))
    }
}

/// The kernels' `Flags`.
#[derive(Clone, Copy)]
pub struct Flags {
    pub finite: bool,
    /// Whether any product was so far from float32's underflow that tensor cores kept its digits.
    pub above_underflow: bool,
}

enum Target<'a> {
    Host(&'a mut [u8]),
    Device(View<'a>),
}

/// Finishes slabs of a result, checks them, and moves them to their destination.
pub struct Writer<'a, 'b> {
    gpu: &'a Gpu,
    target: Target<'b>,
    element: Element,
    width: usize,
    gain: Option<Matrix>,
    bias: Option<Matrix>,
    flags: Matrix,
}

impl<'a, 'b> Writer<'a, 'b> {
    /// For data of this shape, and a result of this width.
    pub fn new(
        gpu: &'a Gpu,
        map: &Affine,
        shape: [usize; 2],
        width: usize,
        out: Destination<'b>,
    ) -> Result<Self> {
        let (target, element) = match out {
            Destination::Host(Output::Single(out)) => {
                map.check(shape, out.view(), width)?;
                (
                    Target::Host(bytemuck::cast_slice_mut(out.into_slice().expect("it was checked"))),
                    Element::F32,
                )
            }
            Destination::Host(Output::Double(out)) => {
                map.check(shape, out.view(), width)?;
                (
                    Target::Host(bytemuck::cast_slice_mut(out.into_slice().expect("it was checked"))),
                    Element::F64,
                )
            }
            Destination::Device(out) => {
                let out = out.acquire(gpu)?;
                map.check(shape, Array2::from_elem(out.shape, ()).view(), width)?;
                let is_float = matches!(out.element, Element::F32 | Element::F64);
                require!(is_float && out.is_contiguous(), "the output must be a row-major matrix of floats");
                (Target::Device(out), out.element)
            }
        };
        let put = |vector: &Option<Array1<f64>>| {
            vector.as_ref().map(|x| gpu.put_slice(&x.to_vec(), Element::F64)).transpose()
        };
        let flags = gpu.zeros([1, 2], Element::I32)?;
        Ok(Self { gpu, target, element, width, gain: put(&map.gain)?, bias: put(&map.bias)?, flags })
    }

    pub fn precision(&self) -> Precision {
        self.element.precision()
    }

    /// Has `fill` write these rows of the result on the device.
    fn write(&mut self, rows: Range<usize>, fill: impl FnOnce(&Self, View) -> Result<()>) -> Result<()> {
        if let Target::Device(out) = self.target {
            return fill(self, out.rows(rows));
        }
        let slab = self.gpu.matrix([rows.len(), self.width], self.element)?;
        fill(self, slab.view())?;
        let (Target::Host(out), row) = (&mut self.target, self.width * self.element.size()) else {
            unreachable!("the other case has returned")
        };
        self.gpu.receive(slab.view(), &mut out[rows.start * row..rows.end * row])
    }

    /// Writes rows of an affine map, given a way to make their product with the weights in the type `real`.
    pub fn image(
        &mut self,
        rows: Range<usize>,
        real: Element,
        multiply: impl FnOnce(View) -> Result<()>,
    ) -> Result<()> {
        self.write(rows, |Self { gpu, gain, bias, flags, .. }, to| {
            let spare = (real != to.element).then(|| gpu.matrix(to.shape, real)).transpose()?;
            let products = spare.as_ref().map_or(to, Matrix::view);
            multiply(products)?;
            gpu.finish(products, to, [gain.as_ref(), bias.as_ref()], flags)
        })
    }

    /// Writes rows of a quadratic form, given their scores and residuals.
    pub fn form(
        &mut self,
        rows: Range<usize>,
        form: &Quadratic,
        scores: View,
        residuals: View,
    ) -> Result<()> {
        self.write(rows, |writer, to| {
            writer.gpu.quadratic(form, [scores, residuals, to], writer.gain.as_ref(), &writer.flags)
        })
    }

    /// Writes all of a quadratic form. Each residual is formed in its slab, so a small one keeps its digits.
    pub fn measure(&mut self, a: &Pass, form: &Quadratic) -> Result<Flags> {
        let gpu = a.gpu;
        let weights = a.operand(form.map.weights)?;
        let [k, p] = weights.shape;
        a.slabs(a.height(k + p), |rows, slab| {
            let rest = gpu.converted(slab, a.real)?;
            let scores = gpu.multiply(a.real, rest.view(), weights.view())?;
            // Without components, only the residual can show a NaN.
            let width = if form.outside != 0.0 || k == 0 { p } else { 0 };
            if width > 0 {
                gpu.multiply_into(a.real, scores.view(), weights.view().t(), rest.view(), Update::Subtract)?;
                if form.reprojects {
                    let left = gpu.multiply(a.real, rest.view(), weights.view())?;
                    gpu.multiply_into(
                        a.real,
                        left.view(),
                        weights.view().t(),
                        rest.view(),
                        Update::Subtract,
                    )?;
                }
            }
            self.form(rows, form, scores.view(), rest.view().columns(0..width))
        })?;
        self.flags()
    }

    /// Waits for all that was written.
    pub fn flags(&self) -> Result<Flags> {
        let mut words = [0i32; 2];
        self.gpu.receive(self.flags.view(), &mut words)?;
        let [not_finite, above_underflow] = words;
        Ok(Flags { finite: not_finite == 0, above_underflow: above_underflow != 0 })
    }

    /// The outcome, once the input is known to be finite.
    pub fn require_finite(&self, flags: Flags) -> Result<()> {
        match (flags.finite, self.precision()) {
            (true, _) => Ok(()),
            (false, Precision::Single) => Err(Error::overflow::<f32>()),
            (false, Precision::Double) => Err(Error::overflow::<f64>()),
        }
    }
}

/// [`Operator::residual`](crate::Operator::residual).
pub fn residual(cx: &Context, source: &dyn Source, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
    let form = Quadratic::residual(reading.in_double(), axes);
    let mut distances = zeros::<f64>(source.dim()[0], 1)?;
    let mut writer = Writer::new(
        source.gpu(),
        &form.map,
        source.dim(),
        1,
        Destination::Host(distances.view_mut().into()),
    )?;
    let flags = writer.measure(&Pass::new(cx, source, &form.map.reading)?, &form)?;
    writer.require_finite(flags)?;
    Ok(distances.sum())
}
