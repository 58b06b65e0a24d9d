//! PCA and truncated SVD that are converged and correctly centred by default.
//!
//! ```
//! use ndarray::{Array2, array};
//! use seraplot::{Context, Dense, Pca, PcaParams, Rank, Transform};
//!
//! let data = array![[2.0, 1.0], [4.0, 2.0], [6.0, 3.0]];
//! let (cx, x) = (Context::default(), Dense::from(data.view()));
//! let pca = Pca::fit(&cx, &x, &PcaParams { rank: Rank::Count(1), ..Default::default() })?;
//! assert!((pca.explained_variance[0] - 5.0).abs() < 1e-12);
//!
//! let mut scores = Array2::<f64>::zeros((3, 1));
//! x.apply(&cx, &pca.model(false).forward()?, scores.view_mut().into())?;
//! assert!((scores[[2, 0]] - 5f64.sqrt()).abs() < 1e-12);
//! # Ok::<(), seraplot::Error>(())
//! ```
//!
//! Throughout, X is the data, of n rows and p columns, and k components are kept. A solver asks an
//! [`Operator`] for whole passes over X and never touches a row, so each solver is written once.

mod base;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod data;
mod kernel;
mod linalg;
mod model;
mod pass;
mod solver;

pub use base::{
    Context, Element, Error, Event, InstructionSet, JobTime, Observer, Precision, Result, Timeline,
    available_cores, ensure_room, zeros,
};
pub use cpu::{IncompleteRows, PreparedSparse};
pub use data::{Chunks, Clip, Dense, Indices, Sparse, Stack, Values};
pub use kernel::simd::Real;
pub use linalg::{Backend, Cpu, Eigen, Floats, Keep, converted, load_lapack, stack_factors};
// For the race against LAPACK in `benches/factorizations.rs`.
#[doc(hidden)]
pub use linalg::{cholesky, invert_triangle};
pub use model::*;
pub use ndarray;
pub use pass::{
    Affine, Block, BlockSource, Centre, Centring, Conditional, Contributions, Costs, Dither, Facts, Fill,
    Formula, GapPass, GapSums, Gaps, Gram, Moments, Noise, Operator, Order, Output, Partial, Pass, Quadratic,
    Reading, Request, RowBlocks, RowWeights, Scatter, Support, Transform, Weight, check_weights,
};
pub use solver::{Divisors, Options, Report, Solver, Weighting, flip_signs};
