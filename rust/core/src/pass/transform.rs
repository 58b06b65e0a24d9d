//! Applying a fitted model to rows.

use ndarray::ArrayViewMut2;

use super::{Affine, Quadratic};
use crate::base::{Context, Result};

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
