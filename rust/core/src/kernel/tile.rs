//! Scratch matrices whose rows start on cache lines and can be read in whole vectors.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

use super::prefetch::Prefetch;
use super::simd::Real;
use crate::base::{Context, InstructionSet, Result, buffer};

/// Bytes in a cache line, and in the widest vector.
pub const LINE: usize = 64;

/// A row-major matrix with padded rows. The padding holds arbitrary values.
pub struct Tile<T> {
    cells: Vec<T>,
    start: usize,
    stride: usize,
    dim: [usize; 2],
}

/// A block of a [`Tile`]. A whole vector can be read from any of its cells.
#[derive(Clone, Copy)]
pub struct Panel<'a, T> {
    pub cells: &'a [T],
    pub stride: usize,
    pub dim: [usize; 2],
}

impl<T: Real> Tile<T> {
    const PER_LINE: usize = LINE / size_of::<T>();

    pub fn empty() -> Self {
        Self { cells: Vec::new(), start: 0, stride: 0, dim: [0, 0] }
    }

    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let mut tile = Self::empty();
        tile.reshape(rows, columns)?;
        Ok(tile)
    }

    /// Takes a new shape, with arbitrary contents.
    pub fn reshape(&mut self, rows: usize, columns: usize) -> Result<()> {
        self.reshape_with(rows, columns, buffer)
    }

    /// [`Self::zeros`], cleared by all threads.
    pub fn shared_zeros(cx: &Context, rows: usize, columns: usize) -> Result<Self> {
        let mut tile = Self::empty();
        tile.reshape_with(rows, columns, |len| cx.buffer(len))?;
        Ok(tile)
    }

    fn reshape_with(
        &mut self,
        rows: usize,
        columns: usize,
        buffer: impl FnOnce(usize) -> Result<Vec<T>>,
    ) -> Result<()> {
        let lines = columns.div_ceil(Self::PER_LINE).max(1);
        // With an odd number of lines, a walk down a column uses every cache set.
        self.stride = if lines > 4 { lines | 1 } else { lines } * Self::PER_LINE;
        self.dim = [rows, columns];
        let needed = rows.max(1).saturating_mul(self.stride).saturating_add(2 * Self::PER_LINE);
        if needed > self.cells.len() {
            self.cells = buffer(needed)?;
            self.start = self.cells.as_ptr().align_offset(LINE).min(Self::PER_LINE);
        }
        Ok(())
    }

    /// Becomes a copy of a float64 matrix.
    pub fn assign(&mut self, from: ArrayView2<f64>) -> Result<()> {
        self.reshape(from.nrows(), from.ncols())?;
        match from.as_slice() {
            Some(cells) if self.stride == from.ncols() => {
                self.cells_mut().iter_mut().zip(cells).for_each(|(cell, &value)| *cell = T::of(value))
            }
            _ if from.strides()[1] == 1 => from.rows().into_iter().enumerate().for_each(|(i, row)| {
                let row = row.to_slice().expect("rows are contiguous");
                self.row_mut(i).iter_mut().zip(row).for_each(|(cell, &value)| *cell = T::of(value));
            }),
            _ => self.view_mut().zip_mut_with(&from, |cell, &value| *cell = T::of(value)),
        }
        Ok(())
    }

    /// Becomes a copy of some rows of another tile.
    pub fn assign_rows(&mut self, from: &Self, rows: impl ExactSizeIterator<Item = usize>) -> Result<()> {
        self.reshape(rows.len(), from.dim[1])?;
        rows.enumerate().for_each(|(i, row)| self.row_mut(i).copy_from_slice(from.row(row)));
        Ok(())
    }

    /// A copy of a float64 matrix.
    pub fn copy_of(from: ArrayView2<f64>) -> Result<Self> {
        let mut tile = Self::empty();
        tile.assign(from)?;
        Ok(tile)
    }

    /// Copies it into a matrix of any float type whose rows are contiguous.
    pub fn convert_into<U: Real>(&self, set: InstructionSet, mut out: ArrayViewMut2<U>) {
        set.run(
            #[inline(always)]
            || {
                for (i, out) in out.rows_mut().into_iter().enumerate() {
                    let out = out.into_slice().expect("rows are contiguous");
                    out.iter_mut().zip(self.row(i)).for_each(|(out, value)| *out = U::of(value.widen()));
                }
            },
        )
    }

    pub fn dim(&self) -> [usize; 2] {
        self.dim
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    /// A prefetch of these rows over the next `products` multiplications.
    pub fn prefetch(&self, rows: Range<usize>, products: usize) -> Prefetch {
        let strides = [self.stride * size_of::<T>(), size_of::<T>()].map(|bytes| bytes as isize);
        let first = self.cells[self.start + rows.start * self.stride..].as_ptr();
        Prefetch::of(first.cast(), [rows.len(), self.stride], strides, products)
    }

    /// All rows with their padding.
    #[inline(always)]
    pub fn cells_mut(&mut self) -> &mut [T] {
        &mut self.cells[self.start..][..self.dim[0] * self.stride]
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[T] {
        &self.cells[self.start + i * self.stride..][..self.dim[1]]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [T] {
        &mut self.cells[self.start + i * self.stride..][..self.dim[1]]
    }

    pub fn view(&self) -> ArrayView2<'_, T> {
        ArrayView2::from_shape(self.dim.strides([self.stride, 1]), &self.cells[self.start..])
            .expect("the cells fit")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, T> {
        let shape = self.dim.strides([self.stride, 1]);
        ArrayViewMut2::from_shape(shape, &mut self.cells[self.start..]).expect("the cells fit")
    }

    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Panel<'_, T> {
        assert!(rows.end <= self.dim[0] && columns.end <= self.dim[1]);
        let cells = &self.cells[self.start + rows.start * self.stride + columns.start..];
        Panel { cells, stride: self.stride, dim: [rows.len(), columns.len()] }
    }

    pub fn panel(&self) -> Panel<'_, T> {
        self.block(0..self.dim[0], 0..self.dim[1])
    }
}

/// The width to which the kernel pads this many columns, at most.
pub fn padded<T>(columns: usize) -> usize {
    columns.next_multiple_of(LINE / size_of::<T>())
}
