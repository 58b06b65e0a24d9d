//! Borrowed input, checked on construction.

mod dense;
mod rearrange;
mod sparse;

pub use dense::Dense;
pub(crate) use sparse::{Index, Lines, with_lines};
pub use sparse::{Indices, Sparse, Values};
