//! Borrowed input, checked on construction.

mod dense;
mod sparse;

pub use dense::Dense;
pub(crate) use sparse::{Index, Lines, with_lines};
pub use sparse::{Indices, Sparse, Values};
