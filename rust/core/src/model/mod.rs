//! The statistics: variances, ratios, noise, whitening and what is built on them.

mod batch;
mod explain;
mod file;
mod fitted;
mod folded;
mod gaussian;
mod incremental;
mod limits;
mod missing;
mod pca;
mod projection;
mod rank;
mod resampling;
mod rotation;
mod seen_rows;
mod svd;
mod truncated_svd;
mod truncation;

pub use batch::BatchPca;
pub use explain::{Contribution, Variables};
pub use file::{ModelFile, Tensor};
pub use fitted::{ExactMean, Model};
pub use folded::Folded;
pub use incremental::{Accumulator, CheckedGram, Marginals, Substitution, Summary};
pub use limits::ControlLimits;
pub use missing::{GapCount, IncompletePca};
pub use pca::{Pca, PcaParams};
pub use rank::Rank;
pub use resampling::{RankCurve, Resampling};
pub use rotation::{Rotation, RotationMethod};
pub use svd::{Svd, ridge, svd};
pub use truncated_svd::TruncatedSvd;

use ndarray::{Array2, Axis};

use crate::base::{Result, zeros};
use crate::pass::{Operator, Support};

/// The shape of the user's matrix, with any empty columns that the operator leaves out.
fn whole_shape(op: &impl Operator) -> [usize; 2] {
    let [n, p] = op.facts().shape;
    [n, op.facts().support.map_or(p, |support| support.width)]
}

/// Puts back the columns that an operator leaves out, filled with `fill`.
fn whole_columns(support: Option<Support>, matrix: Array2<f64>, fill: f64) -> Result<Array2<f64>> {
    let Some(Support { columns: kept, width }) = support else { return Ok(matrix) };
    let mut whole = zeros(matrix.nrows(), width)?;
    if fill != 0.0 {
        whole.fill(fill);
    }
    for (mut whole, row) in whole.axis_iter_mut(Axis(0)).zip(matrix.rows()) {
        kept.iter().zip(row).for_each(|(&j, &value)| whole[j] = value);
    }
    Ok(whole)
}
