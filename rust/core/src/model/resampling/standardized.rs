//! The matrix that the rules resample.

use ndarray::{Array2, Axis};

use crate::base::{Context, Result, buffer, task_len, with_capacity, zeros};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::model::Pca;

/// The time that converting a cell takes, in floating-point operations.
const CELL_FLOPS: f64 = 30.0;
/// Columns that are copied together, so that each cache line of row-major data is fetched once.
const STRIP: usize = 16;

/// X as a fit has centred and scaled it, without its constant columns, and in units of the deviation along the
/// first axis. So no sum of squares leaves the range of its float type.
pub struct Standardized<'a> {
    x: Dense<'a>,
    columns: Vec<Column>,
    unit: f64,
}

struct Column {
    position: usize,
    mean: f64,
    mean_remainder: f64,
    divisor: f64,
}

impl<'a> Standardized<'a> {
    pub fn new(x: Dense<'a>, pca: &Pca) -> Result<Self> {
        let [n, p] = x.dim();
        let column = |position| Column {
            position,
            mean: pca.mean[position],
            mean_remainder: pca.mean_remainder[position],
            divisor: pca.scale.as_ref().map_or(1.0, |scale| scale[position]),
        };
        let mut columns = with_capacity(p)?;
        columns.extend((0..p).filter(|&j| pca.feature_std[j] > 0.0).map(column));
        Ok(Self { x, columns, unit: pca.singular_values[0] / (n as f64).sqrt() })
    }

    pub fn dim(&self) -> [usize; 2] {
        [self.x.dim()[0], self.columns.len()]
    }

    fn standardize<T: Real>(&self, value: f64, column: &Column) -> T {
        T::of((value - column.mean - column.mean_remainder) / (column.divisor * self.unit))
    }

    /// A copy of these rows.
    pub fn rows<T: Real>(&self, cx: &Context, rows: &[usize]) -> Result<Array2<T>> {
        let mut copy = zeros(rows.len(), self.columns.len())?;
        let threads = cx.threads_for(CELL_FLOPS * copy.len() as f64);
        let len = task_len(rows.len(), 1, threads);
        let tasks = rows.chunks(len).zip(copy.axis_chunks_iter_mut(Axis(0), len));
        let scratch = || buffer::<f64>(self.x.dim()[1]);
        cx.begin_pass(rows.len());
        cx.map_with(threads, tasks, scratch, |values, (rows, mut copy)| {
            for (&row, mut copy) in rows.iter().zip(copy.rows_mut()) {
                self.x.read_row(row, 0, values);
                for (cell, column) in copy.iter_mut().zip(&self.columns) {
                    *cell = self.standardize(values[column.position], column);
                }
            }
            cx.advance(rows.len())
        })?;
        Ok(copy)
    }

    /// A copy with one column in each row.
    pub fn transposed<T: Real>(&self, cx: &Context) -> Result<Array2<T>> {
        let [n, p] = self.dim();
        let mut copy = zeros(p, n)?;
        let threads = cx.threads_for(CELL_FLOPS * copy.len() as f64);
        let tasks = self.columns.chunks(STRIP).zip(copy.axis_chunks_iter_mut(Axis(0), STRIP));
        cx.begin_pass(p);
        cx.map(threads, tasks, |(columns, mut copy)| {
            let mut values = [0.0; 256];
            for first in (0..n).step_by(values.len()) {
                let len = values.len().min(n - first);
                for (column, mut copy) in columns.iter().zip(copy.rows_mut()) {
                    self.x.t().read_row(column.position, first, &mut values[..len]);
                    let cells = &mut copy.as_slice_mut().expect("rows are contiguous")[first..first + len];
                    for (cell, &value) in cells.iter_mut().zip(&values) {
                        *cell = self.standardize(value, column);
                    }
                }
            }
            cx.advance(columns.len())
        })?;
        Ok(copy)
    }
}
