//! The solvers, each written once over [`Operator`].
//!
//! A is the centred, scaled data, transposed if it is wide. It has m columns, and its *eigenvalues* λ are those
//! of `AᵀA`; `s = √λ`. A solver gives a verdict and never calls another: [`route`] picks each step, [`driver`]
//! runs it, and [`finish`] turns the solution into axes.

pub(crate) mod bounds;
mod covariance;
mod dependence;
mod driver;
mod finish;
mod full;
mod krylov;
mod lanczos;
mod null;
mod options;
mod other_side;
mod perturbation;
mod pilot;
mod plan;
mod problem;
mod randomized;
mod report;
mod route;
mod spectrum;
mod survey;
#[cfg(test)]
mod tests;
mod weighting;

pub(crate) use bounds::SVD_ROUNDINGS;
pub(crate) use driver::{Decomposition, decompose};
pub(crate) use null::{CANCELLATION, GRADED, NULL_SHARE, SPARE_COLUMNS, STORED_ROUNDINGS};
pub use options::{Options, Solver};
pub(crate) use other_side::{left_vectors, other_side};
pub use report::Report;
pub use spectrum::flip_signs;
pub(crate) use spectrum::{Spectrum, sign};
pub(crate) use survey::{Goal, Survey, Want, jitter, require_genotypes, units_of_constants};
pub use weighting::{Divisors, Weighting};

#[cfg(doc)]
use crate::pass::Operator;
