//! Device memory: from a stream-ordered pool, or straight from the driver on a GPU that has no pools, such as a
//! vGPU or one in Windows' TCC mode.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::CUmemPool_attribute::*;
use cudarc::driver::sys::*;

use super::device::Device;
use super::{Stream, checked};
use crate::base::{Error, Result};

/// Between calls, one part in this many of the card's memory may stay reserved for the next.
const RETAINED_SHARE: usize = 16;

#[derive(Default)]
pub(super) struct Allocator {
    pool: Option<usize>,
    /// The bytes that are allocated now.
    used: AtomicUsize,
}

impl Allocator {
    pub fn with_pool(device: &Device, ordinal: i32) -> Result<Self> {
        let mut pool = null_mut();
        let mut keep_all = u64::MAX;
        // SAFETY: zeros are valid properties once the two enumerations without a meaning for 0 are set, and the
        // threshold has 64 bits.
        unsafe {
            let properties = CUmemPoolProps {
                allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                location: CUmemLocation {
                    type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                    id: ordinal,
                },
                ..std::mem::zeroed()
            };
            checked!(device, cuMemPoolCreate(&mut pool, &properties))?;
            let threshold = (&raw mut keep_all).cast();
            checked!(device, cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold))?;
        }
        Ok(Self { pool: Some(pool as usize), ..Self::default() })
    }
}

impl Device {
    /// The bytes that are allocated now.
    pub fn used_memory(&self) -> usize {
        self.allocator.used.load(Relaxed)
    }

    /// The bytes that can still be allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let mut free = 0;
        let mut total = 0;
        let mut reserved = 0u64;
        // SAFETY: they write the locals, and the attributes that count bytes have 64 bits.
        unsafe {
            checked!(self, cuMemGetInfo_v2(&mut free, &mut total))?;
            let Some(pool) = self.allocator.pool else { return Ok(free) };
            let bytes = (&raw mut reserved).cast();
            checked!(self, cuMemPoolGetAttribute(pool as _, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, bytes))?;
        }
        Ok((free + reserved as usize).saturating_sub(self.used_memory()))
    }

    /// Gives unused memory back to the driver, but for the share that is retained.
    pub fn trim(&self) -> Result<()> {
        let Some(pool) = self.allocator.pool else { return Ok(()) };
        // SAFETY: the pool is never destroyed, and trimming leaves allocations alone.
        unsafe { checked!(self, cuMemPoolTrimTo(pool as _, self.memory / RETAINED_SHARE)) }
    }
}

impl Stream {
    /// The address of new memory, which later work on this stream may use.
    pub fn allocate(self, bytes: usize) -> Result<u64> {
        let Self { device, raw } = self;
        let mut start = 0;
        // SAFETY: the pool and the stream are alive, and the calls write the local.
        let outcome = unsafe {
            match device.allocator.pool {
                _ if bytes > device.memory => Err(Error::OutOfDeviceMemory(bytes)),
                Some(pool) => {
                    checked!(device, cuMemAllocFromPoolAsync(&mut start, bytes.max(1), pool as _, raw as _))
                }
                None => checked!(device, cuMemAlloc_v2(&mut start, bytes.max(1))),
            }
        };
        if let Err(Error::OutOfDeviceMemory(_)) = outcome {
            return Err(Error::OutOfDeviceMemory(bytes));
        }
        outcome?;
        device.allocator.used.fetch_add(bytes, Relaxed);
        Ok(start)
    }

    /// Frees an allocation after the work that is queued on this stream.
    ///
    /// # Safety
    /// It must have this size, be freed only once, and not be used by later work.
    pub unsafe fn free(self, start: u64, bytes: usize) -> Result<()> {
        self.device.allocator.used.fetch_sub(bytes, Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            match self.device.allocator.pool {
                Some(_) => checked!(self.device, cuMemFreeAsync(start, self.raw as _)),
                None => self.synchronize().and(checked!(self.device, cuMemFree_v2(start))),
            }
        }
    }
}
