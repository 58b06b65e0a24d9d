//! Matrices in device memory, and strided views of them.

use std::marker::PhantomData;
use std::ops::Range;

use cudarc::driver::sys::cuMemsetD8Async;

use super::{Gpu, Stream, checked};
use crate::base::{Element, Result};

/// A row-major matrix on a GPU.
pub struct Matrix {
    stream: Stream,
    pub(in crate::cuda) start: u64,
    pub(in crate::cuda) shape: [usize; 2],
    element: Element,
}

impl Gpu {
    /// A matrix with arbitrary contents.
    pub(in crate::cuda) fn matrix(&self, shape: [usize; 2], element: Element) -> Result<Matrix> {
        let bytes = shape[0].saturating_mul(shape[1]).saturating_mul(element.size());
        Ok(Matrix { stream: self.stream(), start: self.stream().allocate(bytes)?, shape, element })
    }

    pub(in crate::cuda) fn zeros(&self, shape: [usize; 2], element: Element) -> Result<Matrix> {
        let matrix = self.matrix(shape, element)?;
        self.clear(matrix.view())?;
        Ok(matrix)
    }

    pub(in crate::cuda) fn clear(&self, x: View) -> Result<()> {
        self.fill_bytes(x, 0)
    }

    pub(in crate::cuda) fn fill_bytes(&self, x: View, byte: u8) -> Result<()> {
        assert!(x.is_contiguous());
        if x.is_empty() {
            return Ok(());
        }
        // SAFETY: these are the view's own bytes.
        unsafe { checked!(self.device, cuMemsetD8Async(x.start, byte, x.bytes(), self.stream().raw as _)) }
    }
}

impl Matrix {
    pub(in crate::cuda) fn view(&self) -> View<'_> {
        let size = self.element.size() as isize;
        // SAFETY: these are the allocation's cells.
        unsafe { View::from_raw(self.start, self.shape, [self.shape[1] as isize * size, size], self.element) }
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        // SAFETY: the memory is freed once, after the work queued on it. A failure shows in the next call.
        let _ = unsafe { self.stream.free(self.start, self.view().bytes()) };
    }
}

/// Aligned cells in device memory, which kernels may read through a shift for each feature.
///
/// The host never touches them, so views may overlap: the stream puts their uses in order.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub start: u64,
    pub shape: [usize; 2],
    /// In bytes.
    pub strides: [isize; 2],
    pub element: Element,
    pub shifts: Option<Shifts>,
    borrow: PhantomData<&'a Matrix>,
}

/// Rows of origin, gain, bias and a zero as padding: one for each index of a view's `axis`.
#[derive(Clone, Copy)]
pub struct Shifts {
    start: u64,
    pub axis: usize,
    pub element: Element,
}

impl<'a> View<'a> {
    /// # Safety
    /// Every cell must be aligned, and allocated on the GPU that uses the view for as long as it lives.
    pub unsafe fn from_raw(start: u64, shape: [usize; 2], strides: [isize; 2], element: Element) -> Self {
        Self { start, shape, strides, element, shifts: None, borrow: PhantomData }
    }

    pub fn shifted(self, shifts: View<'a>, axis: usize) -> Self {
        assert!(shifts.shape == [self.shape[axis], 4] && shifts.is_contiguous());
        Self { shifts: Some(Shifts { start: shifts.start, axis, element: shifts.element }), ..self }
    }

    pub fn t(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self.shifts = self.shifts.map(|shifts| Shifts { axis: 1 - shifts.axis, ..shifts });
        self
    }

    pub fn oriented(self, transposed: bool) -> Self {
        if transposed { self.t() } else { self }
    }

    pub fn rows(mut self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.shape[0]);
        self.start = self.start.wrapping_add_signed(rows.start as i64 * self.strides[0] as i64);
        self.shape[0] = rows.len();
        if let Some(shifts) = self.shifts.as_mut().filter(|shifts| shifts.axis == 0) {
            shifts.start += (rows.start * 4 * shifts.element.size()) as u64;
        }
        self
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        self.t().rows(columns).t()
    }

    /// Every `step`-th row, up to `count` of them.
    pub fn every(mut self, step: usize, count: usize) -> Self {
        assert!(self.shifts.is_none());
        self.shape[0] = self.shape[0].div_ceil(step).min(count);
        self.strides[0] *= step as isize;
        self
    }

    /// The first cells of a contiguous view, as a row-major matrix.
    pub fn reshaped(self, shape: [usize; 2]) -> Self {
        assert!(self.is_contiguous() && self.shifts.is_none() && shape[0] * shape[1] <= self.cells());
        let size = self.element.size() as isize;
        Self { shape, strides: [shape[1] as isize * size, size], ..self }
    }

    /// The rows in the opposite order.
    pub fn upside_down(mut self) -> Self {
        assert!(self.shifts.is_none());
        self.start = self.rows(self.shape[0].saturating_sub(1)..self.shape[0]).start;
        self.strides[0] = -self.strides[0];
        self
    }

    pub fn cells(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    pub fn bytes(&self) -> usize {
        self.cells() * self.element.size()
    }

    pub fn is_empty(&self) -> bool {
        self.cells() == 0
    }

    /// Whether walking along a row is the cheaper way through memory.
    pub fn is_row_major(&self) -> bool {
        match self.shape {
            [1, _] => true,
            [_, 1] => false,
            _ => self.strides[1].abs() <= self.strides[0].abs(),
        }
    }

    /// The cells from one row to the next, if rows are contiguous and in order.
    pub fn pitch(&self) -> Option<usize> {
        let [rows, columns] = self.shape;
        let size = self.element.size() as isize;
        let pitch = if rows > 1 { usize::try_from(self.strides[0] / size).ok()? } else { columns };
        (pitch >= columns && (columns <= 1 || self.strides[1] == size)).then_some(pitch)
    }

    pub fn is_contiguous(&self) -> bool {
        self.is_empty() || self.pitch() == Some(self.shape[1])
    }

    /// The layout of `View` in the kernels.
    pub fn raw(&self) -> [u64; 7] {
        let (shifts, axis) = self.shifts.map_or((0, 0), |shifts| (shifts.start, shifts.axis as u64));
        let [rows, columns] = self.shape.map(|len| len as u64);
        let steps = self.strides.map(|step| step as u64);
        [self.start, rows, columns, steps[0], steps[1], shifts, axis]
    }
}
