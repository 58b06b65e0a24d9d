//! Matrix products by split-K. The inner dimension is cut into *runs* r:
//!
//! ```text
//! L Rᵀ = Σ L[:, r] R[:, r]ᵀ
//! ```
//!
//! The partial products are added up in float64 and in a fixed order. That gives a small result enough parallel
//! work, and keeps each sum short.

mod blas;
mod fused;

pub use fused::samples;

use super::kernels::Update;
use super::runtime::{Gpu, Matrix, View};
use crate::base::{Element, Result, chunks};

/// Runs are whole numbers of this, so that cutting them keeps an operand's alignment.
const RUN_STEP: usize = 32;
/// The most runs in one launch. CUDA allows 65,535.
const MAX_RUNS: usize = 1 << 15;

/// How a route wants the shared axis cut.
struct Cut {
    /// The number of runs that fills the GPU.
    runs: usize,
    /// The least length that repays a run.
    shortest: usize,
    /// The greatest length whose sums round as little as the solvers assume.
    longest: usize,
}

impl Gpu {
    /// Whether products read this operand in place. Otherwise they make a converted, shifted copy for cuBLAS.
    fn fuses(&self, x: View) -> bool {
        x.shifts.is_some() && self.fuses_shape(x.shape)
    }

    /// Whether data of this shape is large enough for the fused kernels.
    pub(super) fn fuses_shape(&self, [rows, columns]: [usize; 2]) -> bool {
        rows.saturating_mul(columns) >= self.least_fused_cells
    }

    /// `left · rightᵀ`, computed and stored in the type `real`.
    pub(super) fn multiply(&self, real: Element, left: View, right: View) -> Result<Matrix> {
        let product = self.matrix([left.shape[0], right.shape[0]], real)?;
        self.multiply_into(real, left, right, product.view(), Update::Replace)?;
        Ok(product)
    }

    /// Updates a contiguous float matrix by `left · rightᵀ`, computed in the type `real`.
    pub(super) fn multiply_into(
        &self,
        real: Element,
        left: View,
        right: View,
        to: View,
        update: Update,
    ) -> Result<()> {
        self.product(real, left, Some(right), to, update, None)
    }

    /// Adds `aᵀa` to `gram`, and the sums of a's columns, if wanted, to the first of the two rows of `sums`.
    pub(super) fn add_gram(&self, real: Element, a: View, gram: View, sums: Option<View>) -> Result<()> {
        let fused = self.fuses(a);
        if let (Some(sums), false) = (sums, fused) {
            self.add_column_sums(a, sums)?;
        }
        self.product(real, a.t(), None, gram, Update::Add, sums.filter(|_| fused).map(|sums| sums.rows(0..1)))
    }

    /// Without `right` it is `left` again, and the result is exactly symmetric.
    fn product(
        &self,
        real: Element,
        left: View,
        right: Option<View>,
        to: View,
        mut update: Update,
        sums: Option<View>,
    ) -> Result<()> {
        let [m, depth] = left.shape;
        let [n, other_depth] = right.unwrap_or(left).shape;
        assert!(depth == other_depth && to.shape == [m, n] && to.is_contiguous());
        if depth == 0 || to.is_empty() {
            return if update == Update::Replace { self.clear(to) } else { Ok(()) };
        }
        let fused = self.fuses(left).then(|| fused::Kernel::new(real, left, right));
        let cut = fused.as_ref().map_or_else(|| blas::cut(self, [m, n]), |kernel| kernel.cut(self));
        let run = depth.div_ceil(cut.runs).clamp(cut.shortest, cut.longest).next_multiple_of(RUN_STEP);
        let batch = (self.scratch_bytes() / (to.cells() * real.size())).clamp(1, MAX_RUNS);
        for span in chunks(0..depth, run * batch) {
            let [left, right] = [Some(left), right].map(|x| x.map(|x| x.columns(span.clone())));
            let left = left.expect("it was given");
            let runs = span.len().div_ceil(run);
            let in_place = runs == 1 && to.element == real && right.is_some() && update == Update::Replace;
            let parts = (!in_place).then(|| self.matrix([runs, to.cells()], real)).transpose()?;
            let target = parts.as_ref().map_or(to, Matrix::view);
            match &fused {
                Some(kernel) => kernel.run(self, left, right, run, target, sums)?,
                None => blas::run(self, left, right, run, target)?,
            }
            if !in_place {
                self.add_up(target, to, update, right.is_none())?;
            }
            update = if update == Update::Replace { Update::Add } else { update };
        }
        Ok(())
    }
}
