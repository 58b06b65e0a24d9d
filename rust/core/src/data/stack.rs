//! Borrowed matrices of one shape, evenly spaced in memory.

use ndarray::ArrayView3;

use super::Dense;
use crate::base::Element;
use crate::kernel::simd::Real;

/// A three-dimensional array that is read in place. Its matrices may overlap, as rolling windows do.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    first: Dense<'a>,
    count: usize,
    stride: isize,
}

impl<'a> Stack<'a> {
    /// `count` matrices like `first`, each `stride` bytes after the one before.
    ///
    /// # Safety
    /// The cells of all of them must stay readable for the lifetime of `first`.
    pub unsafe fn from_raw(first: Dense<'a>, count: usize, stride: isize) -> Self {
        Self { first, count, stride }
    }

    /// Matrices, rows and columns.
    pub fn dim(&self) -> [usize; 3] {
        let [n, p] = self.first.dim();
        [self.count, n, p]
    }

    /// The type of the stored values.
    pub fn stored(&self) -> Element {
        self.first.stored()
    }

    /// One of the matrices.
    #[inline(always)]
    pub fn matrix(&self, index: usize) -> Dense<'a> {
        assert!(index < self.count);
        // SAFETY: it is one of the matrices that were lent.
        unsafe { self.first.shifted(index as isize * self.stride) }
    }

    /// The same view of each matrix. `view` must only select or rearrange cells.
    pub(crate) fn map(self, view: impl FnOnce(Dense<'a>) -> Dense<'a>) -> Self {
        Self { first: view(self.first), ..self }
    }
}

impl<'a, T: Real> From<ArrayView3<'a, T>> for Stack<'a> {
    fn from(view: ArrayView3<'a, T>) -> Self {
        let (count, n, p) = view.dim();
        let [stride, strides @ ..] = [0, 1, 2].map(|axis| view.strides()[axis] * size_of::<T>() as isize);
        // SAFETY: the view lends these cells for 'a.
        unsafe {
            Self::from_raw(Dense::from_raw(view.as_ptr().cast(), [n, p], strides, T::ELEMENT), count, stride)
        }
    }
}
