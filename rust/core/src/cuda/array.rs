//! Arrays that other libraries lend.

use super::runtime::{Device, Gpu, Stream, View};
use crate::base::{Element, Result, require};

/// Where the work that computes an array may still be queued.
#[derive(Clone, Copy, Debug)]
pub enum Pending {
    /// The array is complete.
    Nowhere,
    /// On the stream with this handle.
    OnStream(usize),
    /// Its library does not say, so the whole device is waited for.
    Anywhere,
}

/// A matrix that another library holds in device memory.
#[derive(Clone, Copy)]
pub struct DeviceArray<'a> {
    view: View<'a>,
    pending: Pending,
}

impl<'a> DeviceArray<'a> {
    /// Strides are in bytes.
    ///
    /// # Safety
    /// The cells and the stream must belong to the GPU that uses the array, and outlive it.
    pub unsafe fn from_raw(
        start: u64,
        shape: [usize; 2],
        strides: [isize; 2],
        element: Element,
        pending: Pending,
    ) -> Result<Self> {
        require!(
            element == element.on_device(),
            "bfloat16 cannot be read in GPU memory; convert it to float32"
        );
        require!(
            [start as isize, strides[0], strides[1]].iter().all(|bytes| bytes % element.size() as isize == 0),
            "the cells of X are not aligned in GPU memory; pass a contiguous copy"
        );
        // SAFETY: the caller's promise, and the check above.
        Ok(Self { view: unsafe { View::from_raw(start, shape, strides, element) }, pending })
    }

    /// Copies the cells, row by row, from the GPU of this number. It needs only the driver.
    pub fn copy_to_host(self, ordinal: usize, out: &mut [u8]) -> Result<()> {
        let device = Device::get(ordinal)?;
        match self.pending {
            Pending::Nowhere => {}
            Pending::OnStream(raw) => Stream { device, raw }.synchronize()?,
            Pending::Anywhere => device.synchronize()?,
        }
        device.intake().read(self.view, out)
    }

    /// The cells, for work that is queued on `gpu` from now on.
    pub(super) fn acquire(self, gpu: &Gpu) -> Result<View<'a>> {
        match self.pending {
            Pending::Nowhere => {}
            Pending::OnStream(raw) => gpu.order(Stream { device: gpu.device, raw }, gpu.stream())?,
            Pending::Anywhere => gpu.device.synchronize()?,
        }
        Ok(self.view)
    }
}
