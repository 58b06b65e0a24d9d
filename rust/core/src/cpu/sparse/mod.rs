//! Sparse matrices in host memory.
//!
//! Blocks of vectors are row-major, so a non-zero costs one vector operation on one row of a block. Centring is
//! implicit, `(X - 1 μᵀ) Q = X Q - 1 (μᵀQ)`, so products are in float64 unless float32 is known to be enough.

mod block;
mod entries;
mod gram;
mod measure;
mod normal;
mod operator;
mod products;
mod screen;
mod summary;
mod times;
mod transform;

pub use operator::PreparedSparse;
#[cfg(feature = "cuda")]
pub use operator::less_pivot;
