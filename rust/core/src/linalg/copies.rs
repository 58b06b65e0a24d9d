//! Threaded copies, conversions and transposes of matrices in host memory.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use crate::base::{Context, Result, chunks, no_scratch, zeros};
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;

/// Copying a cell takes about as long as this many operations, and transposing one this many.
const FLOPS_PER_COPY: f64 = 24.0;
const FLOPS_PER_TRANSPOSE: f64 = 64.0;
/// A strip of this many columns is transposed at a time, so that its lines stay in the first-level cache.
const STRIP: usize = 32;
/// Fewer cells than this do not repay cutting the work.
const SMALL: usize = 1 << 14;

/// A row-major copy, made on this thread.
pub fn copy(matrix: ArrayView2<f64>) -> Result<Array2<f64>> {
    let mut copy = zeros(matrix.nrows(), matrix.ncols())?;
    convert(matrix, copy.view_mut());
    Ok(copy)
}

/// A row-major copy in any precision.
#[track_caller]
pub fn converted<S: Real, T: Real>(cx: &Context, matrix: ArrayView2<S>) -> Result<Array2<T>> {
    let mut copy = cx.zeros(matrix.nrows(), matrix.ncols())?;
    assign(cx, matrix, copy.view_mut()).map(|()| copy)
}

/// A copy in the form that the product kernel reads by vectors.
#[track_caller]
pub fn pack<T: Real>(cx: &Context, matrix: ArrayView2<f64>) -> Result<Tile<T>> {
    if matrix.len() < SMALL {
        return Tile::copy_of(matrix);
    }
    let mut tile = Tile::shared_zeros(cx, matrix.nrows(), matrix.ncols())?;
    assign(cx, matrix, tile.view_mut()).map(|()| tile)
}

/// Copies `from` into a matrix whose rows are contiguous.
#[track_caller]
pub fn assign<S: Real, T: Real>(cx: &Context, from: ArrayView2<S>, to: ArrayViewMut2<T>) -> Result<()> {
    let flops = from.len() as f64 * if from.strides()[1] == 1 { FLOPS_PER_COPY } else { FLOPS_PER_TRANSPOSE };
    let axis = Axis(usize::from(from.ncols() > 16 * from.nrows()));
    let copied = cx.for_parts(flops, to, (axis, 16), no_scratch, |(), range, to| {
        convert(from.slice_axis(axis, range.into()), to);
        Ok(())
    });
    copied.map(drop)
}

fn convert<S: Real, T: Real>(from: ArrayView2<S>, mut to: ArrayViewMut2<T>) {
    if let (Some(from), Some(to)) = (from.as_slice(), to.as_slice_mut()) {
        return to.iter_mut().zip(from).for_each(|(to, from)| *to = T::of(from.widen()));
    }
    let strip = if from.strides()[1] == 1 { from.ncols().max(1) } else { STRIP };
    for (from, mut to) in from.axis_chunks_iter(Axis(1), strip).zip(to.axis_chunks_iter_mut(Axis(1), strip)) {
        to.zip_mut_with(&from, |to, from| *to = T::of(from.widen()));
    }
}

/// Copies the lower triangle of a row-major matrix over the upper.
pub fn mirror_lower(cx: &Context, matrix: &mut Array2<f64>) -> Result<()> {
    /// Rows of the upper triangle that one task fills.
    const BAND: usize = 16;
    let order = matrix.nrows();
    if matrix.len() < SMALL {
        let cells = matrix.as_slice_mut().expect("the matrix is row-major");
        (0..order).for_each(|i| (0..i).for_each(|j| cells[j * order + i] = cells[i * order + j]));
        return Ok(());
    }
    let threads = cx.threads_for(FLOPS_PER_TRANSPOSE * matrix.len() as f64 / 2.0);
    let mut tasks = Vec::new();
    let mut rest = matrix.view_mut();
    for band in chunks(0..order, BAND) {
        let (top, bottom) = rest.split_at(Axis(0), band.len());
        let (diagonal, right) = top.split_at(Axis(1), band.len());
        let below;
        (below, rest) = bottom.split_at(Axis(1), band.len());
        tasks.push((diagonal, below, right));
    }
    let mirrored = cx.map(threads, tasks, |(mut diagonal, below, right)| {
        for i in 0..diagonal.nrows() {
            (0..i).for_each(|j| diagonal[[j, i]] = diagonal[[i, j]]);
        }
        convert(below.t(), right);
        Ok(())
    });
    mirrored.map(drop)
}
