//! Passes over rows with gaps. Their arithmetic is float64.

mod census;
mod factors;
mod incomplete;
mod posterior;
mod tiles;
mod unrestricted;

use ndarray::Array2;

pub use self::incomplete::IncompleteRows;
use self::tiles::GapLoader;
use super::load::Source;
use crate::base::{Context, Result};
use crate::pass::{GapPass, GapSums, Reading};

/// [`Operator::gap_sums`](crate::Operator::gap_sums).
pub fn gap_sums(cx: &Context, source: Source, reading: &Reading, pass: &GapPass) -> Result<Array2<f64>> {
    pass.check(reading, source.dim())?;
    let a = &GapLoader::new(cx, source, reading, pass.marker)?;
    cx.begin_pass(a.shape[0]);
    match &pass.sums {
        GapSums::Census => match source {
            Source::Dense(_) => census::sums(cx, a),
            Source::Sparse(x) => census::sparse_sums(cx, a, x),
        },
        GapSums::Factors(loadings) => factors::sums(cx, a, loadings.view()),
        GapSums::Unrestricted(precision) => unrestricted::sums(cx, a, precision.view()),
    }
}
