//! The contracts between solvers and data: what a pass is asked, and what it gives back.

mod blocks;
mod contributions;
mod gap_sums;
mod gaps;
mod moments;
mod noise;
mod operator;
mod reading;
mod request;
mod transform;
mod weights;

pub use blocks::{BlockSource, RowBlocks};
pub use contributions::{Contributions, Formula};
pub use gap_sums::{Conditional, GapPass, GapSums};
pub(crate) use gap_sums::{FactorLayout, FactorSums, census};
pub use gaps::{Fill, Gaps};
pub(crate) use moments::provisional_origin;
#[cfg(feature = "cuda")]
pub(crate) use moments::typical_rows;
pub use moments::{Moments, Order, Scatter};
pub use noise::Noise;
pub use operator::{Block, Costs, Facts, Gram, Operator, Support};
pub(crate) use reading::Terms;
pub use reading::{Affine, Centre, Centring, Dither, Quadratic, Reading};
pub use request::{Partial, Pass, Request};
pub(crate) use transform::transform_in_either_float;
pub use transform::{Output, Transform};
pub(crate) use weights::check_weights;
pub use weights::{RowWeights, Weight};
