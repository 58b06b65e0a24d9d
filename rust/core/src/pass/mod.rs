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
#[cfg(feature = "cuda")]
pub(crate) use moments::typical_rows;
pub(crate) use moments::{MAX_SQUARED_OFFSET, provisional_origin};
pub use moments::{Moments, Order, Scatter};
pub use noise::Noise;
pub use operator::{Block, Costs, Facts, Gram, Operator, Support};
pub use reading::{Centre, Centring, Dither, Reading};
pub(crate) use reading::{Terms, check_length};
pub use request::{Partial, Pass, Request};
pub(crate) use transform::transform_in_either_float;
pub use transform::{Affine, Output, Quadratic, Transform};
pub use weights::{RowWeights, Weight, check_weights};
