//! Blocks of long vectors in device memory. Only their small coefficient matrices cross the bus.
//!
//! ```text
//! inner:    H = VᵀY        H goes to the host
//! combine:  Y <- Y + V W   W comes from the host
//! ```

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Order};

use super::kernels::Update;
use super::runtime::{Gpu, Matrix, View};
use super::{eigen, factorize};
use crate::base::{Context, Element, Event, Result};
use crate::linalg::{Backend, Cpu, Eigen, Keep};

/// Products of thin blocks are bound by memory and by launches, and reach about this share of the peak.
const THIN_SHARE: f64 = 0.05;

impl Gpu {
    /// Calls `task` with the blocks as one matrix. One copy and one product beat a product for each block.
    fn joined<T>(&self, blocks: &[Matrix], height: usize, task: impl FnOnce(View) -> Result<T>) -> Result<T> {
        match blocks {
            [only] => task(only.view()),
            _ => task(self.side_by_side(blocks, height)?.view()),
        }
    }

    /// Nominal seconds of cuSOLVER's eigensolver, which launches kernels for each column.
    fn cusolver_cost(&self, order: usize) -> f64 {
        let n = order as f64;
        5e-4 + 1.1e-5 * n + n.powi(3) * (2.7 / self.device.byte_rate + 4.0 / self.device.double_rate)
    }
}

impl Backend for Gpu {
    type Block = Matrix;

    fn flop_rate(&self) -> f64 {
        (THIN_SHARE * self.device.single_rate).min(self.device.double_rate)
    }

    fn upload(&self, _: &Context, block: ArrayView2<f64>) -> Result<Matrix> {
        self.put(block.into())
    }

    fn download(&self, block: Matrix) -> Result<Array2<f64>> {
        self.get(block.view())
    }

    fn collect(&self, blocks: Vec<Matrix>, len: usize, order: Order) -> Result<Array2<f64>> {
        self.joined(&blocks, len, |vectors| match order {
            Order::ColumnMajor => Ok(self.get(vectors.t())?.reversed_axes()),
            _ => self.get(vectors),
        })
    }

    fn columns(&self, _: &Context, block: &Matrix, columns: Range<usize>) -> Result<Matrix> {
        self.converted(block.view().columns(columns), Element::F64)
    }

    fn set_columns(
        &self,
        _: &Context,
        block: &mut Matrix,
        columns: Range<usize>,
        part: &Matrix,
    ) -> Result<()> {
        self.copy(part.view(), block.view().columns(columns))
    }

    fn inner(&self, cx: &Context, left: &[Matrix], right: &Matrix) -> Result<Array2<f64>> {
        cx.report(Event::Busy)?;
        let product = |left: View| self.multiply(Element::F64, left.t(), right.view().t());
        self.download(self.joined(left, right.shape[0], product)?)
    }

    fn combine(
        &self,
        _: &Context,
        base: Option<Matrix>,
        blocks: &[Matrix],
        weights: ArrayView2<f64>,
    ) -> Result<Matrix> {
        let update = if base.is_some() { Update::Add } else { Update::Replace };
        let out =
            base.map_or_else(|| self.matrix([blocks[0].shape[0], weights.ncols()], Element::F64), Ok)?;
        let weights = self.put(weights.into())?;
        let product =
            |left: View| self.multiply_into(Element::F64, left, weights.view().t(), out.view(), update);
        self.joined(blocks, out.shape[0], product)?;
        Ok(out)
    }

    fn eigh(&self, cx: &Context, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
        let order = matrix.nrows();
        let kept = if let Keep::Count(count) = keep { count } else { order };
        if eigen::cost(self, order).is_some()
            && let Some(pairs) = eigen::eigh(self, matrix, keep)?
        {
            return Ok(pairs);
        }
        // cuSOLVER refuses orders from a little over this on, even through its 64-bit interface.
        const CUSOLVER_MAX_ORDER: usize = 23_000;
        match order > CUSOLVER_MAX_ORDER || Cpu.eigh_cost(order, kept) <= self.cusolver_cost(order) {
            true => Cpu.eigh(cx, matrix, keep),
            false => factorize::eigh(self, matrix, keep),
        }
    }

    fn eigh_cost(&self, order: usize, kept: usize) -> f64 {
        eigen::cost(self, order).unwrap_or(Cpu.eigh_cost(order, kept).min(self.cusolver_cost(order)))
    }
}
