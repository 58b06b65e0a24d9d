//! What all calls on one GPU share for the life of the process. Handles are held as integers, because the
//! driver lets any thread use them.

use std::collections::{HashMap, VecDeque};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUmemPool_attribute::*;
use cudarc::driver::sys::*;

use super::gpu::Lane;
use super::transfer::Pinned;
use super::{Program, Status, check_driver, check_libraries, checked};
use crate::base::{Error, Result, require};

/// Between calls, one part in this many of the card's memory may stay reserved for the next.
const RETAINED_SHARE: usize = 16;

pub struct Device {
    context: usize,
    pool: usize,
    /// The compute capability times ten.
    pub architecture: i32,
    pub processors: usize,
    pub memory: usize,
    /// Nominal bytes a second from the card's memory.
    pub byte_rate: f64,
    /// Nominal operations a second in products of large float32 and float64 matrices.
    pub flop_rates: [f64; 2],
    pub(super) modules: Mutex<HashMap<Program, usize>>,
    pub(super) idle_lanes: Mutex<Vec<Lane>>,
    pub(super) pinned: Mutex<VecDeque<Pinned>>,
}

/// These locks guard caches, which a panic leaves valid.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number of the GPU that holds this address.
pub fn device_of(address: u64) -> Result<usize> {
    check_driver()?;
    let (mut ordinal, attribute) = (-1i32, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    // SAFETY: this attribute is one integer, and the address is only looked up.
    let status = unsafe { cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
    require!(status == CUresult::CUDA_SUCCESS && ordinal >= 0, "X does not point into the memory of a GPU");
    Ok(ordinal as usize)
}

impl Device {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<(usize, &Device)>> = Mutex::new(Vec::new());
        let count = check_driver()?;
        if ordinal >= count {
            return Err(Error::Runtime(format!("there is no GPU cuda:{ordinal}; the driver sees {count}")));
        }
        let mut open = lock(&OPEN);
        if let Some((_, device)) = open.iter().find(|(known, _)| *known == ordinal) {
            return Ok(device);
        }
        check_libraries()?;
        let device = &*Box::leak(Box::new(Self::start(ordinal as i32)?));
        open.push((ordinal, device));
        Ok(device)
    }

    /// Takes the primary context, which torch and CuPy use too.
    fn start(ordinal: i32) -> Result<Self> {
        let (mut id, mut context, mut pool, mut memory, mut keep_all) =
            (0, null_mut(), null_mut(), 0, u64::MAX);
        // SAFETY: the driver has started, each pointer is to a local of the documented type, and zeros are
        // valid properties once the two enumerations without a meaning for 0 are set.
        unsafe {
            cuDeviceGet(&mut id, ordinal).check("cuDeviceGet")?;
            cuDevicePrimaryCtxRetain(&mut context, id).check("cuDevicePrimaryCtxRetain")?;
            cuDeviceTotalMem_v2(&mut memory, id).check("cuDeviceTotalMem")?;
            let ask = |attribute| {
                let mut value = 0;
                cuDeviceGetAttribute(&mut value, attribute, id).check("cuDeviceGetAttribute").map(|()| value)
            };
            let processors = ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            // Where float64 has half the rate of float32, tensor cores double it.
            let slowdown = f64::from(ask(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)?);
            let single = processors as f64 * 350e9;
            let bus = f64::from(ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8.0;
            let mut device = Self {
                context: context as usize,
                pool: 0,
                architecture: 10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                processors,
                memory,
                // Two transfers a cycle, a clock in kHz, and three quarters of the peak.
                byte_rate: (1.5e3 * bus * f64::from(ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?)).max(1e11),
                flop_rates: [single, if slowdown > 2.0 { single / slowdown } else { single }],
                modules: Mutex::default(),
                idle_lanes: Mutex::default(),
                pinned: Mutex::default(),
            };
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
            device.pool = pool as usize;
            Ok(device)
        }
    }

    /// Runs `call` in this context, and leaves the thread's own as it was: torch takes its device from that.
    pub fn within<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: the context is never released.
        unsafe { cuCtxPushCurrent_v2(self.context as _) }.check("cuCtxPushCurrent")?;
        let result = call();
        // SAFETY: it pops what was pushed above.
        unsafe { cuCtxPopCurrent_v2(&mut null_mut()) }.check("cuCtxPopCurrent")?;
        Ok(result)
    }

    fn pool_bytes(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut bytes = 0u64;
        // SAFETY: the attributes that count bytes have 64 bits.
        unsafe { checked!(self, cuMemPoolGetAttribute(self.pool as _, attribute, (&raw mut bytes).cast()))? };
        Ok(bytes as usize)
    }

    /// The bytes that are allocated now.
    pub fn used_memory(&self) -> Result<usize> {
        self.pool_bytes(CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    }

    /// The bytes that can still be allocated.
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes the two locals.
        unsafe { checked!(self, cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok((free + self.pool_bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?)
            .saturating_sub(self.used_memory()?))
    }

    /// Gives unused memory back to the driver, but for the share that is retained.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: the pool is never destroyed, and trimming leaves allocations alone.
        unsafe { checked!(self, cuMemPoolTrimTo(self.pool as _, self.memory / RETAINED_SHARE)) }
    }

    pub fn new_event(&self) -> Result<usize> {
        let mut event = null_mut();
        // SAFETY: it writes the local.
        unsafe { checked!(self, cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))? };
        Ok(event as usize)
    }
}

/// A queue of work. Those that this crate makes are never destroyed.
#[derive(Clone, Copy)]
pub struct Stream {
    pub device: &'static Device,
    pub raw: usize,
}

impl Stream {
    pub fn new(device: &'static Device) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: it writes the local.
        unsafe { checked!(device, cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? };
        Ok(Self { device, raw: raw as usize })
    }

    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { checked!(self.device, cuStreamSynchronize(self.raw as _)) }
    }

    /// The address of new memory, which later work on this stream may use.
    pub fn allocate(self, bytes: usize) -> Result<u64> {
        let (mut start, pool) = (0, self.device.pool as _);
        let status = match bytes > self.device.memory {
            true => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            // SAFETY: the pool and the stream are alive.
            false => self.device.within(|| unsafe {
                cuMemAllocFromPoolAsync(&mut start, bytes.max(1), pool, self.raw as _)
            })?,
        };
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(Error::OutOfDeviceMemory(bytes));
        }
        status.check("cuMemAllocFromPoolAsync").map(|()| start)
    }
}
