//! Arrays that other libraries lend.

use super::runtime::{Gpu, Stream, View};
use crate::base::{Element, Result, require};

/// A matrix that another library holds in device memory.
#[derive(Clone, Copy)]
pub struct DeviceArray<'a> {
    view: View<'a>,
    stream: Option<usize>,
}

impl<'a> DeviceArray<'a> {
    /// Strides are in bytes. `stream`, if given, may still have work queued on the array.
    ///
    /// # Safety
    /// The cells and the stream must belong to the GPU that uses the array, and outlive it.
    pub unsafe fn from_raw(
        start: u64,
        shape: [usize; 2],
        strides: [isize; 2],
        element: Element,
        stream: Option<usize>,
    ) -> Result<Self> {
        require!(
            [start as isize, strides[0], strides[1]].iter().all(|bytes| bytes % element.size() as isize == 0),
            "the cells of X are not aligned in GPU memory; pass a contiguous copy"
        );
        // SAFETY: the caller's promise, and the check above.
        Ok(Self { view: unsafe { View::from_raw(start, shape, strides, element) }, stream })
    }

    /// The cells, for work that is queued on `gpu` from now on.
    pub(super) fn acquire(self, gpu: &Gpu) -> Result<View<'a>> {
        if let Some(raw) = self.stream {
            gpu.order(Stream { device: gpu.device, raw }, gpu.stream())?;
        }
        Ok(self.view)
    }
}
