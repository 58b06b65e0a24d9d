//! What all calls on one GPU share for the life of the process. Handles are held as integers, because the
//! driver lets any thread use them.

use std::collections::{HashMap, VecDeque};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::*;

use super::gpu::Lane;
use super::memory::Allocator;
use super::toolkit::Toolkit;
use super::transfer::Pinned;
use super::{Program, Status, check_driver, checked};
use crate::base::{Error, Result, require};

pub struct Device {
    context: usize,
    pub(super) allocator: Allocator,
    toolkit: OnceLock<Toolkit>,
    /// See [`intake_stream`].
    intake: usize,
    /// The compute capability times ten.
    pub architecture: i32,
    pub processors: usize,
    pub memory: usize,
    /// Nominal bytes a second from the card's memory.
    pub byte_rate: f64,
    /// Nominal operations a second in products of large float32 matrices.
    pub single_rate: f64,
    /// The same in float64.
    pub double_rate: f64,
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
    let mut ordinal = -1i32;
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    // SAFETY: this attribute is one integer, and the address is only looked up.
    let status = unsafe { cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
    require!(status == CUresult::CUDA_SUCCESS && ordinal >= 0, "X does not point into the memory of a GPU");
    Ok(ordinal as usize)
}

/// A stream of this GPU that another library can make wait for an array, as DLPack has it. It lives for ever.
pub fn intake_stream(ordinal: usize) -> Result<usize> {
    Ok(Device::get(ordinal)?.intake)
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
        let device = &*Box::leak(Box::new(Self::start(ordinal as i32)?));
        open.push((ordinal, device));
        Ok(device)
    }

    /// Takes the primary context, which torch and CuPy use too.
    fn start(ordinal: i32) -> Result<Self> {
        let mut id = 0;
        let mut context = null_mut();
        let mut memory = 0;
        // SAFETY: the driver has started, and each pointer is to a local of the documented type.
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
                allocator: Allocator::default(),
                toolkit: OnceLock::new(),
                intake: 0,
                architecture: 10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                processors,
                memory,
                // Two transfers a cycle, a clock in kHz, and three quarters of the peak.
                byte_rate: (1.5e3 * bus * f64::from(ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?)).max(1e11),
                single_rate: single,
                double_rate: if slowdown > 2.0 { single / slowdown } else { single },
                modules: Mutex::default(),
                idle_lanes: Mutex::default(),
                pinned: Mutex::default(),
            };
            if ask(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
                device.allocator = Allocator::with_pool(&device, ordinal)?;
            }
            device.intake = device.new_stream()?;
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

    /// The libraries for this GPU, or an error that says what to install.
    pub fn toolkit(&self) -> Result<&Toolkit> {
        if let Some(toolkit) = self.toolkit.get() {
            return Ok(toolkit);
        }
        let found = Toolkit::find(self.architecture)?;
        Ok(self.toolkit.get_or_init(|| found))
    }

    /// Waits for the work on every stream, those of other libraries too.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it only waits.
        unsafe { checked!(self, cuCtxSynchronize()) }
    }

    pub fn intake(&'static self) -> Stream {
        Stream { device: self, raw: self.intake }
    }

    fn new_stream(&self) -> Result<usize> {
        let mut stream = null_mut();
        // SAFETY: it writes the local.
        unsafe {
            checked!(self, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?
        };
        Ok(stream as usize)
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
        Ok(Self { device, raw: device.new_stream()? })
    }

    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { checked!(self.device, cuStreamSynchronize(self.raw as _)) }
    }
}
