//! Borrowed input, checked on construction.

mod dense;
mod rearrange;
mod sparse;
mod stack;

pub use dense::Dense;
pub(crate) use sparse::{Index, Lines, with_lines};
pub use sparse::{Indices, Sparse, Values};
pub use stack::Stack;
