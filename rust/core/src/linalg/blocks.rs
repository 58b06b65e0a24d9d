//! Joining and parting blocks of vectors on the host.

use ndarray::{Array2, s};

use super::{add_product, copy};
use crate::base::{Context, Result, zeros};

/// Blocks of this height, joined.
pub fn side_by_side(
    height: usize,
    blocks: impl IntoIterator<Item = Result<Array2<f64>>>,
) -> Result<Array2<f64>> {
    let mut blocks = blocks.into_iter().collect::<Result<Vec<_>>>()?;
    let width = blocks.iter().map(Array2::ncols).sum();
    if blocks.len() == 1 {
        return Ok(blocks.remove(0));
    }
    let (mut joined, mut first) = (zeros(height, width)?, 0);
    for block in blocks {
        joined.slice_mut(s![.., first..first + block.ncols()]).assign(&block);
        first += block.ncols();
    }
    Ok(joined)
}

/// A Newton step that turns two sets of vectors apart. `leak` is how much of each large one is in each small one.
pub fn turn_apart(
    cx: &Context,
    [large, small]: [Array2<f64>; 2],
    leak: &Array2<f64>,
) -> Result<[Array2<f64>; 2]> {
    let cleaned = add_product(cx, copy(small.view())?, large.view(), (-leak).view())?;
    Ok([add_product(cx, large, small.view(), leak.t())?, cleaned])
}
