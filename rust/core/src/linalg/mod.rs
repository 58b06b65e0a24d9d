//! Products and factorizations of float64 matrices on the host, and orthonormal blocks on any backend.

mod backend;
mod blocks;
mod cholesky;
mod copies;
mod eigh;
mod floats;
mod lapack;
mod matmul;
mod orthonormal;
mod qr;
mod random;
mod straighten;
mod svd;
mod symmetric;

pub use backend::{Backend, Cpu};
pub(crate) use blocks::{decouple, descending, select_columns, side_by_side};
pub(crate) use cholesky::{DEFER_BELOW, factor_from_gram};
pub use cholesky::{cholesky, invert_triangle};
pub use copies::converted;
pub(crate) use copies::{copy, mirror_lower, pack};
pub(crate) use eigh::eigh;
pub use eigh::{Eigen, Keep};
pub use floats::Floats;
pub(crate) use lapack::MAX_CALLERS;
pub use lapack::load_lapack;
pub(crate) use matmul::{add_product, cross_product, matmul, reach};
pub(crate) use orthonormal::{orthonormalize, project_out};
pub(crate) use qr::Triangle;
pub use qr::stack_factors;
pub(crate) use random::Random;
pub(crate) use straighten::{NearlyOrthonormal, complement};
pub(crate) use svd::{SITS_OUT, Svd, squared_svd, svd};
