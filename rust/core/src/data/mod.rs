//! Borrowed input, checked on construction.

mod chunks;
mod columns;
mod dense;
mod rearrange;
mod reorient;
mod sparse;
mod stack;

pub use chunks::Chunks;
pub use columns::Clip;
pub use dense::Dense;
pub(crate) use sparse::{Index, Lines, with_lines};
pub use sparse::{Indices, Sparse, Values};
pub use stack::Stack;
