//! Copying matrices of any type and strides into vector lanes.

use std::ops::Range;

use pulp::Simd;

use crate::base::chunks;
use crate::data::Stack;
use crate::kernel::lanes::{LANES, Lanes};
use crate::kernel::prefetch::fetch;

/// Values of each matrix that are converted at a time.
const RUN: usize = 256;
/// A row shorter than this does not repay a call to convert it.
const SHORT_ROW: usize = 16;

/// Reads groups of matrices, in the order that suits their memory.
pub struct Loader<'a> {
    /// The matrices, viewed so that their rows are quick to read.
    source: Stack<'a>,
    /// For each cell of that view, in row order, its place in the target.
    places: Vec<u32>,
    converted: [[f64; RUN]; LANES],
}

impl<'a> Loader<'a> {
    /// Cell (i, j) of a matrix will go to `i steps[0] + j steps[1]`.
    pub fn new(stack: Stack<'a>, mut steps: [usize; 2]) -> Self {
        let mut source = stack;
        let mut transpose = |source: &mut Stack<'a>| {
            *source = source.map(|matrix| matrix.t());
            steps.reverse();
        };
        if !source.matrix(0).is_row_major() {
            transpose(&mut source);
        }
        let [_, rows, columns] = source.dim();
        let [row_stride, stride] = source.matrix(0).strides();
        let is_one_run = row_stride == stride * columns as isize;
        if !is_one_run && columns < SHORT_ROW.min(rows) {
            transpose(&mut source);
        }
        let [_, rows, columns] = source.dim();
        let place = |cell: usize| (cell / columns * steps[0] + cell % columns * steps[1]) as u32;
        if is_one_run {
            source = source.map(|matrix| matrix.regrouped(rows));
        }
        Self { source, places: (0..rows * columns).map(place).collect(), converted: [[0.0; RUN]; LANES] }
    }

    /// Puts one matrix in each lane. Spare lanes repeat the last.
    #[inline(always)]
    pub fn load<S: Simd>(&mut self, matrices: Range<usize>, target: &mut [Lanes<S>]) {
        let [count, rows, columns] = self.source.dim();
        let [_, stride] = self.source.matrix(0).strides();
        for row in 0..rows {
            for run in chunks(0..columns, RUN) {
                for (lane, converted) in self.converted.iter_mut().enumerate() {
                    let matrix = self.source.matrix((matrices.start + lane).min(matrices.end - 1));
                    matrix.read_row(row, run.start, &mut converted[..run.len()]);
                }
                let places = &self.places[row * columns..][run.clone()];
                let next = |lane: usize| {
                    self.source.matrix((matrices.end + lane).min(count - 1)).address(row, run.start)
                };
                let next: [_; LANES] = std::array::from_fn(next);
                for (cell, &place) in (0..RUN).zip(places) {
                    // The same cells of the next group arrive while this one is solved.
                    fetch(next[cell % LANES].wrapping_offset((cell - cell % LANES) as isize * stride));
                    let values = &mut target[place as usize].values;
                    for (value, converted) in values.iter_mut().zip(&self.converted) {
                        *value = converted[cell];
                    }
                }
            }
        }
    }
}
