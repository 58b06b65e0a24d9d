//! The contracts between solvers and data: what a pass is asked, and what it gives back.

mod moments;
mod noise;
mod operator;
mod reading;
mod transform;

pub(crate) use moments::provisional_origin;
pub use moments::{Moments, Order, Scatter};
pub use noise::Noise;
pub use operator::{Block, Costs, Operator};
pub use reading::{Affine, Centre, Quadratic, Reading};
pub(crate) use transform::transform_in_either_float;
pub use transform::{Output, Transform};
