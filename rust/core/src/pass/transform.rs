//! Applying a fitted model to rows: the maps that it gives, and the trait for data that can take them.

use ndarray::{Array1, ArrayView2, ArrayViewMut2};

use super::{Reading, check_length};
use crate::base::{Context, Result, require};
use crate::data::Dense;

/// The map `A weightsᵀ * gain + bias`, which takes data to scores and scores back to data.
#[derive(Clone, Debug)]
pub struct Affine<'a> {
    /// How the input is read.
    pub reading: Reading,
    /// One row for each output column.
    pub weights: Dense<'a>,
    /// A factor for each output column.
    pub gain: Option<Array1<f64>>,
    /// A term for each output column.
    pub bias: Option<Array1<f64>>,
}

impl<'a> Affine<'a> {
    /// The product `A weightsᵀ` alone.
    pub fn product(reading: Reading, weights: Dense<'a>) -> Self {
        Self { reading, weights, gain: None, bias: None }
    }

    /// Checks that the map fits data of this shape, and that `out` is row-major with `width` columns.
    pub(crate) fn check<T>(&self, shape: [usize; 2], out: ArrayView2<T>, width: usize) -> Result<()> {
        let ([rows, columns], [outputs, inputs]) = (self.reading.shape(shape), self.weights.dim());
        require!(columns == inputs, "X has {columns} columns, but the model expects {inputs}");
        self.reading.check(shape)?;
        check_length("gain", self.gain.as_ref(), outputs)?;
        check_length("bias", self.bias.as_ref(), outputs)?;
        require!(
            out.dim() == (rows, width) && out.is_standard_layout(),
            "the output must be a row-major matrix of {rows} rows and {width} columns"
        );
        Ok(())
    }
}

/// A distance of each row from a model: `inside ‖image‖² + outside ‖residual‖² + constant`.
#[derive(Clone, Debug)]
pub struct Quadratic<'a> {
    /// It gives the image, and has no bias. The residual is the part of a row of A outside the span of
    /// its weights, which are orthonormal.
    pub map: Affine<'a>,
    /// The weight of the image.
    pub inside: f64,
    /// The weight of the residual.
    pub outside: f64,
    /// The constant term.
    pub constant: f64,
    /// Whether the residual is projected off the axes a second time. A column in huge units leaves its own rounding
    /// in the residual, and that lies along an axis.
    pub reprojects: bool,
}

impl<'a> Quadratic<'a> {
    /// The squared residual alone.
    pub fn residual(reading: Reading, axes: ArrayView2<'a, f64>) -> Self {
        /// The axes cover a column this closely if it is a million times larger than the rest.
        const COVERED: f64 = 1.0 - 1e-12;
        let mut covered = Array1::<f64>::zeros(axes.ncols());
        axes.rows()
            .into_iter()
            .for_each(|axis| covered.zip_mut_with(&axis, |sum, entry| *sum += entry * entry));
        let reprojects = covered.iter().any(|&share| share > COVERED);
        Self {
            map: Affine::product(reading, axes.into()),
            inside: 0.0,
            outside: 1.0,
            constant: 0.0,
            reprojects,
        }
    }
}

/// A row-major matrix to fill. Its type sets the precision of the work.
pub enum Output<'a> {
    /// float32.
    Single(ArrayViewMut2<'a, f32>),
    /// float64.
    Double(ArrayViewMut2<'a, f64>),
}

impl<'a> From<ArrayViewMut2<'a, f32>> for Output<'a> {
    fn from(matrix: ArrayViewMut2<'a, f32>) -> Self {
        Self::Single(matrix)
    }
}

impl<'a> From<ArrayViewMut2<'a, f64>> for Output<'a> {
    fn from(matrix: ArrayViewMut2<'a, f64>) -> Self {
        Self::Double(matrix)
    }
}

/// Rows that a fitted model can be applied to.
pub trait Transform {
    /// Writes the image of each row under `map`.
    fn apply(&self, cx: &Context, map: &Affine, out: Output) -> Result<()>;

    /// Writes the value of `form` for each row, into one column.
    fn measure(&self, cx: &Context, form: &Quadratic, out: Output) -> Result<()>;
}

/// Implements [`Transform`] through the methods `apply_in` and `measure_in`, which are generic over the float.
macro_rules! transform_in_either_float {
    ($rows:ty) => {
        impl $crate::pass::Transform for $rows {
            fn apply(
                &self,
                cx: &$crate::base::Context,
                map: &$crate::pass::Affine,
                out: $crate::pass::Output,
            ) -> $crate::base::Result<()> {
                match out {
                    $crate::pass::Output::Single(out) => self.apply_in(cx, map, out),
                    $crate::pass::Output::Double(out) => self.apply_in(cx, map, out),
                }
            }

            fn measure(
                &self,
                cx: &$crate::base::Context,
                form: &$crate::pass::Quadratic,
                out: $crate::pass::Output,
            ) -> $crate::base::Result<()> {
                match out {
                    $crate::pass::Output::Single(out) => self.measure_in(cx, form, out),
                    $crate::pass::Output::Double(out) => self.measure_in(cx, form, out),
                }
            }
        }
    };
}
pub(crate) use transform_in_either_float;
