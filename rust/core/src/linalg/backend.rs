//! Where long vectors live, so that algorithms on them are written once for the host and for a GPU.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Order, s};

use super::copies::{assign, converted};
use super::matmul::{combine, inner};
use super::symmetric::symmetric_product;
use super::{Eigen, Keep, eigh, side_by_side};
use crate::base::{Context, Result};

// Nominal seconds on the reference machine. `cargo bench -p seraplot` fits them.

/// For each cell of a symmetric matrix: for each column, for each one beyond `CACHED_ORDER`, once, and for each
/// wanted eigenvector.
const EIGH: [f64; 4] = [4.7e-12, 3e-11, 2.5e-8, 3.7e-11];
/// Beyond this order, the eigensolver reads its matrix from memory.
const CACHED_ORDER: f64 = 1500.0;
/// For each operation in products of thin blocks, which are partly bound by memory.
const THIN: f64 = 1.3e-11;

/// Where tall float64 blocks of vectors live. Their small coefficient matrices are on the host.
///
/// A slice of blocks stands for the blocks side by side.
pub trait Backend {
    /// A block of vectors, one in each column.
    type Block;

    /// Nominal float64 operations a second in products of blocks, on the scale of [`Costs`](crate::Costs).
    fn flop_rate(&self) -> f64;

    /// Copies a block from the host.
    fn upload(&self, cx: &Context, block: ArrayView2<f64>) -> Result<Self::Block>;

    /// Moves a block to the host.
    fn download(&self, block: Self::Block) -> Result<Array2<f64>>;

    /// Moves finished vectors of this length to the host, side by side. `order` is the layout that the caller
    /// wants in the end. A backend that transposes faster than the host gives it, and the host's own need not.
    fn collect(&self, blocks: Vec<Self::Block>, len: usize, order: Order) -> Result<Array2<f64>>;

    /// A copy of some of a block's vectors.
    fn columns(&self, cx: &Context, block: &Self::Block, columns: Range<usize>) -> Result<Self::Block>;

    /// Writes `part` over some of a block's vectors.
    fn set_columns(
        &self,
        cx: &Context,
        block: &mut Self::Block,
        columns: Range<usize>,
        part: &Self::Block,
    ) -> Result<()>;

    /// `leftᵀ right`.
    fn inner(&self, cx: &Context, left: &[Self::Block], right: &Self::Block) -> Result<Array2<f64>>;

    /// `base + blocks weights`, with zero for a missing base.
    fn combine(
        &self,
        cx: &Context,
        base: Option<Self::Block>,
        blocks: &[Self::Block],
        weights: ArrayView2<f64>,
    ) -> Result<Self::Block>;

    /// `Q ↦ G Q` for a symmetric matrix G on the host.
    fn symmetric<'a>(
        &'a self,
        cx: &'a Context,
        matrix: ArrayView2<'a, f64>,
    ) -> Result<impl Fn(&Self::Block) -> Result<Self::Block>> {
        let matrix = [self.upload(cx, matrix)?];
        Ok(move |q: &Self::Block| self.upload(cx, self.inner(cx, &matrix, q)?.view()))
    }

    /// The leading eigenpairs of a symmetric matrix.
    fn eigh(&self, cx: &Context, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen>;

    /// Nominal seconds that [`Self::eigh`] takes.
    fn eigh_cost(&self, order: usize, kept: usize) -> f64;
}

/// The host's backend. Its blocks are arrays: row-major, except the axes of wide data.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

fn views(blocks: &[Array2<f64>]) -> Vec<ArrayView2<'_, f64>> {
    blocks.iter().map(|block| block.view()).collect()
}

impl Backend for Cpu {
    type Block = Array2<f64>;

    fn flop_rate(&self) -> f64 {
        THIN.recip()
    }

    fn upload(&self, cx: &Context, block: ArrayView2<f64>) -> Result<Array2<f64>> {
        converted(cx, block)
    }

    fn download(&self, block: Array2<f64>) -> Result<Array2<f64>> {
        Ok(block)
    }

    fn collect(&self, blocks: Vec<Array2<f64>>, len: usize, _: Order) -> Result<Array2<f64>> {
        side_by_side(len, blocks.into_iter().map(Ok))
    }

    fn columns(&self, cx: &Context, block: &Array2<f64>, columns: Range<usize>) -> Result<Array2<f64>> {
        let part = block.slice(s![.., columns]);
        match block.is_standard_layout() {
            true => converted(cx, part),
            false => converted(cx, part.t()).map(Array2::reversed_axes),
        }
    }

    fn set_columns(
        &self,
        cx: &Context,
        block: &mut Array2<f64>,
        columns: Range<usize>,
        part: &Array2<f64>,
    ) -> Result<()> {
        match block.is_standard_layout() {
            true => assign(cx, part.view(), block.slice_mut(s![.., columns])),
            false => assign(cx, part.t(), block.slice_mut(s![.., columns]).reversed_axes()),
        }
    }

    fn inner(&self, cx: &Context, left: &[Array2<f64>], right: &Array2<f64>) -> Result<Array2<f64>> {
        inner(cx, &views(left), right.view())
    }

    fn combine(
        &self,
        cx: &Context,
        base: Option<Array2<f64>>,
        blocks: &[Array2<f64>],
        weights: ArrayView2<f64>,
    ) -> Result<Array2<f64>> {
        combine(cx, base, &views(blocks), weights)
    }

    fn symmetric<'a>(
        &'a self,
        cx: &'a Context,
        matrix: ArrayView2<'a, f64>,
    ) -> Result<impl Fn(&Array2<f64>) -> Result<Array2<f64>>> {
        Ok(move |q: &Array2<f64>| symmetric_product(cx, matrix, q.view()))
    }

    fn eigh(&self, cx: &Context, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
        eigh(cx, matrix, keep)
    }

    fn eigh_cost(&self, order: usize, kept: usize) -> f64 {
        let [n, k] = [order, kept].map(|len| len as f64);
        n * n * (EIGH[0] * n + EIGH[1] * (n - CACHED_ORDER).max(0.0) + EIGH[2] + EIGH[3] * k)
    }
}
