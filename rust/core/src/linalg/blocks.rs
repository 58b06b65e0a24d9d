//! Joining and parting blocks of vectors on the host.

use ndarray::{Array1, Array2, ArrayView2, s};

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

/// The indices of the values, largest first. Ties keep their order.
pub fn descending(values: &Array1<f64>) -> Vec<usize> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&i, &j| f64::total_cmp(&values[j], &values[i]));
    order
}

/// A row-major copy of these columns.
pub fn select_columns(matrix: ArrayView2<f64>, columns: &[usize]) -> Result<Array2<f64>> {
    let mut selected = zeros(matrix.nrows(), columns.len())?;
    for (mut selected, row) in selected.rows_mut().into_iter().zip(matrix.rows()) {
        selected.iter_mut().zip(columns).for_each(|(cell, &j)| *cell = row[j]);
    }
    Ok(selected)
}

/// A Newton step towards invariant subspaces: `W ← W - V L` and `V ← V + W Lᵀ`, where L holds the share of each
/// large vector of V in each small vector of W. It is a rotation up to `L²`.
pub fn decouple(
    cx: &Context,
    [large, small]: [Array2<f64>; 2],
    leak: &Array2<f64>,
) -> Result<[Array2<f64>; 2]> {
    let cleaned = add_product(cx, copy(small.view())?, large.view(), (-copy(leak.view())?).view())?;
    Ok([add_product(cx, large, small.view(), leak.t())?, cleaned])
}
