//! Starting the driver, and the libraries' status codes as errors.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use cudarc::cublas::sys::cublasStatus_t;
use cudarc::cusolver::sys::cusolverStatus_t;
use cudarc::cusparse::sys::cusparseStatus_t;
use cudarc::driver::sys::{CUresult, cuDeviceGetCount, cuDriverGetVersion, cuInit};
use cudarc::nvrtc::sys::nvrtcResult;

use crate::base::{Error, Result};

/// The newest major version of CUDA that the driver runs. Until it has started there is no limit.
static DRIVER_MAJOR: AtomicI32 = AtomicI32::new(i32::MAX);

pub(super) fn driver_major() -> i32 {
    DRIVER_MAJOR.load(Relaxed)
}

/// A status code.
pub trait Status {
    /// An error that names `call`, unless the code means success.
    fn check(self, call: &str) -> Result<()>;
}

macro_rules! statuses {
    ($($status:ident: $success:ident, $no_memory:ident);*) => {$(
        impl Status for $status {
            fn check(self, call: &str) -> Result<()> {
                match self {
                    Self::$success => Ok(()),
                    // A status does not say how many bytes were wanted.
                    Self::$no_memory => Err(Error::OutOfDeviceMemory(0)),
                    _ => Err(Error::Runtime(format!("{call} failed: {self:?}"))),
                }
            }
        }
    )*};
}
statuses!(
    CUresult: CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY;
    nvrtcResult: NVRTC_SUCCESS, NVRTC_ERROR_OUT_OF_MEMORY;
    cublasStatus_t: CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_ALLOC_FAILED;
    cusolverStatus_t: CUSOLVER_STATUS_SUCCESS, CUSOLVER_STATUS_ALLOC_FAILED;
    cusparseStatus_t: CUSPARSE_STATUS_SUCCESS, CUSPARSE_STATUS_ALLOC_FAILED
);

/// Makes a raw call in a device's context, and checks its status. A call that is not the driver's names its
/// library in the device's toolkit.
macro_rules! checked {
    ($device:expr, $library:ident::$function:ident($($argument:expr),* $(,)?)) => {
        $device.toolkit()
            .and_then(|toolkit| {
                $device.within(|| $crate::cuda::runtime::call!(toolkit.$library, $function($($argument),*)))?
            })
            .and_then(|status| $crate::cuda::runtime::Status::check(status, stringify!($function)))
    };
    ($device:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $device.within(|| $function($($argument),*))
            .and_then(|status| $crate::cuda::runtime::Status::check(status, stringify!($function)))
    };
}
pub(in crate::cuda) use checked;

/// The number of GPUs, or an error that says why none can be used.
pub fn check_driver() -> Result<usize> {
    /// The process in which the driver started. It is no lock, because a forked child could inherit one held.
    static OWNER: AtomicU32 = AtomicU32::new(0);
    let refuse = |reason: &str| Err(Error::Runtime(format!("CUDA is not available: {reason}")));
    let forked =
        "it cannot be used in a process that was forked after it started; use the 'spawn' start method";
    let owner = OWNER.load(Relaxed);
    let mut version = 0;
    let mut count = 0;
    if owner != 0 && owner != std::process::id() {
        return refuse(forked);
    }
    // SAFETY: the driver is loaded before it is called, and it writes one integer through each pointer.
    unsafe {
        if owner == 0 {
            if !cudarc::driver::sys::is_culib_present() {
                return refuse("no NVIDIA driver was found; install one from nvidia.com/drivers");
            }
            match cuInit(0) {
                CUresult::CUDA_SUCCESS => {}
                CUresult::CUDA_ERROR_NO_DEVICE => {
                    return refuse("the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
                }
                CUresult::CUDA_ERROR_NOT_INITIALIZED => return refuse(forked),
                other => return refuse(&format!("the NVIDIA driver does not start ({other:?})")),
            }
            cuDriverGetVersion(&mut version).check("cuDriverGetVersion")?;
            if version < 12_000 {
                return refuse("the NVIDIA driver is older than CUDA 12; update it from nvidia.com/drivers");
            }
            DRIVER_MAJOR.store(version / 1000, Relaxed);
            OWNER.store(std::process::id(), Relaxed);
        }
        cuDeviceGetCount(&mut count).check("cuDeviceGetCount")?;
    }
    Ok(count as usize)
}

#[test]
fn a_failed_allocation_is_out_of_memory() {
    let failures = [
        CUresult::CUDA_ERROR_OUT_OF_MEMORY.check("call"),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED.check("call"),
        cusolverStatus_t::CUSOLVER_STATUS_ALLOC_FAILED.check("call"),
        cusparseStatus_t::CUSPARSE_STATUS_ALLOC_FAILED.check("call"),
    ];
    assert!(failures.iter().all(|failure| matches!(failure, Err(Error::OutOfDeviceMemory(_)))));
}
