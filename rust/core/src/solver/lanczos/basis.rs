//! An orthonormal block Krylov basis Q of an operator M, with the projection `T = Qᵀ M Q`.

use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::Lanczos;
use crate::base::{Result, zeros};
use crate::linalg::{Backend, Eigen, Keep, Random, orthonormalize, project_out};

pub struct Basis<'a, B: Backend> {
    lanczos: &'a Lanczos<'a, B>,
    random: &'a mut Random,
    /// Locked eigenvectors, which Q stays orthogonal to, and then Q.
    blocks: Vec<B::Block>,
    locked_blocks: usize,
    locked_vectors: usize,
    /// The block that joins Q next, and its width. There is none once Q fills the space.
    next: Option<(B::Block, usize)>,
    /// What M makes of the last block outside Q, in terms of the next.
    coupling: Option<Array2<f64>>,
    /// T in its leading corner.
    projection: Array2<f64>,
    size: usize,
    last_width: usize,
    /// Whether the next step may leave out the older blocks.
    may_skip: bool,
}

impl<'a, B: Backend> Basis<'a, B> {
    /// Starts from a random block outside the `count` locked vectors.
    pub fn start(
        lanczos: &'a Lanczos<B>,
        locked: Vec<B::Block>,
        count: usize,
        width: usize,
        random: &'a mut Random,
    ) -> Result<Self> {
        let (blocks, projection) = (locked, Array2::zeros((0, 0)));
        let mut basis = Self {
            lanczos,
            random,
            locked_blocks: blocks.len(),
            locked_vectors: count,
            blocks,
            next: None,
            coupling: None,
            projection,
            size: 0,
            last_width: 0,
            may_skip: false,
        };
        basis.draw(width.min(basis.room()))?;
        Ok(basis)
    }

    fn draw(&mut self, width: usize) -> Result<()> {
        let Lanczos { cx, backend, dimension, .. } = *self.lanczos;
        if width > 0 {
            let block = backend.upload(cx, self.random.block(dimension, width)?.view())?;
            self.next =
                Some((orthonormalize(cx, backend, &self.blocks, block, dimension, self.random)?.0, width));
        }
        Ok(())
    }

    /// The number of vectors in Q.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The width of the next block.
    pub fn width(&self) -> usize {
        self.next.as_ref().map_or(0, |(_, width)| *width)
    }

    /// The dimensions that are left.
    pub fn room(&self) -> usize {
        self.lanczos.dimension - self.locked_vectors - self.size
    }

    pub fn is_complete(&self) -> bool {
        self.room() == 0
    }

    pub fn has_residuals(&self) -> bool {
        self.coupling.is_some()
    }

    pub fn projected(&self) -> ArrayView2<'_, f64> {
        self.projection.slice(s![..self.size, ..self.size])
    }

    /// Applies the operator to the next block, and takes that block in.
    pub fn extend(&mut self) -> Result<()> {
        let Lanczos { cx, backend, apply, .. } = *self.lanczos;
        let (block, width) = self.next.take().expect("the basis is not complete");
        let locked = &self.blocks[..self.locked_blocks];
        let block = self.lanczos.deflate(locked, block)?;
        let image = self.lanczos.deflate(locked, apply(&block)?)?;
        self.blocks.push(block);
        self.size += width;
        self.last_width = width;
        // In exact arithmetic only the last two blocks take part. With them gone, one full pass suffices.
        let recent = self.blocks.len().saturating_sub(2).max(self.locked_blocks);
        let (image, local) = project_out(cx, backend, &self.blocks[recent..], image)?;
        let along = if self.room() >= width {
            let (next, along, coupling) = self.orthonormalize(image, recent)?;
            (self.next, self.coupling) = (Some((next, width)), Some(coupling));
            along
        } else {
            self.coupling = None;
            self.draw(self.room())?;
            backend.inner(cx, &self.blocks, &image)?
        };
        let mut column = along.slice_move(s![self.locked_vectors.., ..]);
        column
            .slice_mut(s![self.size - local.nrows().., ..])
            .zip_mut_with(&local, |cell, part| *cell += part);
        self.record(column)
    }

    /// Makes the next block, and its coefficients as [`orthonormalize`] gives them.
    ///
    /// After a step against the whole basis, the next block is off it only by rounding of the largest eigenvalue,
    /// relative to what is left of the block. Where that is within the slack, every other step may go against
    /// the recent blocks alone, which halves the reads of the basis.
    fn orthonormalize(
        &mut self,
        image: B::Block,
        recent: usize,
    ) -> Result<(B::Block, Array2<f64>, Array2<f64>)> {
        let Lanczos { cx, backend, dimension, .. } = *self.lanczos;
        let magnitude = |matrix: ArrayView2<f64>| matrix.fold(0.0, |most, x| x.abs().max(most));
        let largest = self.projection.diag().fold(0.0, |most, &x| x.max(most));
        if !std::mem::take(&mut self.may_skip) {
            let (next, along, coupling) =
                orthonormalize(cx, backend, &self.blocks, image, dimension, self.random)?;
            self.may_skip = recent > 2
                && self.locked_blocks == 0
                && 4.0 * magnitude(along.view()) < self.lanczos.slack * largest;
            return Ok((next, along, coupling));
        }
        let (next, local, coupling) =
            orthonormalize(cx, backend, &self.blocks[recent..], image, dimension, self.random)?;
        let mut along = Array2::zeros((self.size, local.ncols()));
        along.slice_mut(s![self.size - local.nrows().., ..]).assign(&local);
        if coupling.diag().iter().all(|left| 4.0 * f64::EPSILON * largest < self.lanczos.slack * left) {
            return Ok((next, along, coupling));
        }
        let (next, further, again) = orthonormalize(cx, backend, &self.blocks, next, dimension, self.random)?;
        Ok((next, along + further.dot(&coupling), again.dot(&coupling)))
    }

    /// Writes the last columns of T, and their mirror image.
    fn record(&mut self, mut column: Array2<f64>) -> Result<()> {
        let (size, old) = (self.size, self.size - column.ncols());
        if size > self.projection.nrows() {
            let mut larger = zeros(size + size / 2, size + size / 2)?;
            larger.slice_mut(s![..old, ..old]).assign(&self.projection.slice(s![..old, ..old]));
            self.projection = larger;
        }
        let corner = (&column.slice(s![old.., ..]) + &column.slice(s![old.., ..]).t()) / 2.0;
        column.slice_mut(s![old.., ..]).assign(&corner);
        self.projection.slice_mut(s![..size, old..size]).assign(&column);
        self.projection.slice_mut(s![old..size, ..size]).assign(&column.t());
        Ok(())
    }

    /// At least how many more steps it takes before Q can hold what is wanted.
    pub fn steps_to_reach(&self, keep: Keep) -> f64 {
        let width = self.last_width as f64;
        let missing = match keep {
            // Without a block to spare nothing has converged, and nothing shows how the spectrum goes on.
            Keep::Count(count) => (count + self.last_width) as f64 - self.size as f64,
            Keep::Energy(energy) => {
                let diagonal = self.projection.diag().slice_move(s![..self.size]);
                let latest = diagonal.slice(s![self.size - self.last_width..]).sum() / width;
                // The first block is random, and later ones gain less and less. If they gain nothing, the
                // missing energy is rounding error.
                match (self.size == self.last_width, latest > f64::EPSILON * diagonal.sum()) {
                    (true, _) => width,
                    (_, true) => 2.0 * (energy - diagonal.sum()) / latest,
                    (_, false) => 0.0,
                }
            }
        };
        (missing / width).max(0.0)
    }

    /// The norm of `M Q s - θ Q s` for each eigenvector s of T.
    pub fn residuals(&self, vectors: &Array2<f64>) -> Array1<f64> {
        let norms = |coupling: &Array2<f64>| {
            coupling
                .dot(&vectors.slice(s![self.size - self.last_width.., ..]))
                .pow2()
                .sum_axis(Axis(0))
                .sqrt()
        };
        self.coupling.as_ref().map_or_else(|| Array1::zeros(vectors.ncols()), norms)
    }

    /// Replaces Q by Q times these columns.
    fn rotate(&mut self, vectors: ArrayView2<f64>) -> Result<()> {
        let Lanczos { cx, backend, .. } = *self.lanczos;
        let rotated = backend.combine(cx, None, &self.blocks[self.locked_blocks..], vectors)?;
        self.blocks.truncate(self.locked_blocks);
        self.blocks.push(rotated);
        self.size = vectors.ncols();
        Ok(())
    }

    /// Shrinks Q to these Ritz vectors. The next block stays, so the Krylov structure does too.
    pub fn restart(&mut self, ritz: Eigen) -> Result<()> {
        self.rotate(ritz.vectors.view())?;
        self.may_skip = false;
        self.projection.fill(0.0);
        self.projection.diag_mut().slice_mut(s![..self.size]).assign(&ritz.values.slice(s![..self.size]));
        Ok(())
    }

    /// The locked vectors, and Q times these columns.
    pub fn lock(mut self, vectors: ArrayView2<f64>) -> Result<Vec<B::Block>> {
        self.rotate(vectors)?;
        Ok(self.blocks)
    }
}
