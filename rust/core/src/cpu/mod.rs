//! The host's backend and operators: tiled, threaded passes around one vectorised product kernel.

mod combinations;
mod contributions;
mod costs;
mod dense;
mod extent;
mod factor;
mod fold;
mod gaps;
mod gram;
mod grid;
mod load;
mod measure;
mod normal;
mod project;
mod quantization;
mod screen;
mod shift;
mod sparse;
mod sums;
mod unpacked;

use ndarray::{Array2, ArrayView2};

pub use gaps::IncompleteRows;
pub use sparse::PreparedSparse;
#[cfg(feature = "cuda")]
pub(crate) use sparse::less_pivot;

use crate::base::{Context, Precision, Result};
use crate::linalg::converted;
use crate::pass::{Affine, Reading, Transform};

/// [`Operator::times`](crate::Operator::times) for data that a model can be applied to.
fn product(
    cx: &Context,
    x: &impl Transform,
    shape: [usize; 2],
    reading: &Reading,
    q: ArrayView2<f64>,
) -> Result<Array2<f64>> {
    let (map, rows) = (Affine::product(reading.clone(), q.t().into()), reading.shape(shape)[0]);
    if reading.precision == Precision::Double {
        let mut out = cx.zeros::<f64>(rows, q.ncols())?;
        return x.apply(cx, &map, out.view_mut().into()).map(|()| out);
    }
    let mut single = cx.zeros::<f32>(rows, q.ncols())?;
    x.apply(cx, &map, single.view_mut().into())?;
    converted(cx, single.view())
}
