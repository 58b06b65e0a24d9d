//! One call's hold on a GPU.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use cudarc::cublas::sys::{cublasCreate_v2, cublasHandle_t, cublasSetStream_v2};
use cudarc::cusolver::sys::*;
use cudarc::cusparse::sys::{cusparseCreate, cusparseHandle_t, cusparseSetStream};
use cudarc::driver::sys::{cuEventRecord, cuStreamWaitEvent};

use super::device::{Device, lock};
use super::{Stream, checked};
use crate::base::{Context, InstructionSet, Result, require};
use crate::cuda::HOPPER;

/// The bounds on the bytes of one scratch matrix. Past the upper one, longer launches gain nothing.
const MIN_SCRATCH_BYTES: usize = 4 << 10;
const MAX_SCRATCH_BYTES: usize = 1 << 30;
/// A pass holds a few scratch matrices at once, which must all fit this many times over.
const SCRATCH_SHARE: usize = 16;
/// Products with fewer cells of data than this do not repay compiling a kernel for their layout.
const LEAST_FUSED_CELLS: usize = 1 << 21;

/// Streams and library handles. They take milliseconds to make, so finished calls hand them on.
pub(super) struct Lane {
    work: Stream,
    copies: Stream,
    marker: usize,
    blas: Cell<usize>,
    solver: Cell<usize>,
    solver_settings: Cell<usize>,
    sparse: Cell<usize>,
}

/// A GPU with streams of its own, so that calls from several threads do not wait for each other.
pub struct Gpu {
    lane: ManuallyDrop<Lane>,
    pub(in crate::cuda) device: &'static Device,
    /// The threads that fill and empty pinned buffers.
    pub(super) host: Context<'static>,
    /// The bytes that were free at the start, or `SERAPLOT_CUDA_MEMORY` if that is less.
    pub(in crate::cuda) room: usize,
    /// From how many cells on the data goes through our product kernel and not cuBLAS.
    pub(in crate::cuda) least_fused_cells: usize,
}

impl Gpu {
    /// Opens the GPU of this number. Copies to and from it use up to `threads` threads.
    pub fn open(ordinal: usize, threads: usize) -> Result<Self> {
        let device = Device::get(ordinal)?;
        device.toolkit()?;
        let limit = std::env::var("SERAPLOT_CUDA_MEMORY").map_or(Ok(usize::MAX), |bytes| bytes.parse());
        require!(limit.is_ok(), "SERAPLOT_CUDA_MEMORY must be a whole number of bytes");
        let route = std::env::var("SERAPLOT_CUDA_PRODUCTS").ok();
        require!(
            matches!(route.as_deref(), None | Some("fused" | "cublas")),
            "SERAPLOT_CUDA_PRODUCTS must be 'fused' or 'cublas'"
        );
        let least_fused_cells = match (device.architecture, route.as_deref()) {
            // The kernel uses Hopper's float64 instruction, and has been raced against cuBLAS only there.
            (HOPPER, None) => LEAST_FUSED_CELLS,
            (HOPPER, Some("fused")) => 0,
            _ => usize::MAX,
        };
        let room = device.free_memory()?.min(limit.unwrap_or_default());
        let idle = lock(&device.idle_lanes).pop();
        let lane = match idle {
            Some(lane) => lane,
            None => Lane {
                work: Stream::new(device)?,
                copies: Stream::new(device)?,
                marker: device.new_event()?,
                blas: 0.into(),
                solver: 0.into(),
                solver_settings: 0.into(),
                sparse: 0.into(),
            },
        };
        let host = Context::new(threads, InstructionSet::widest(), None);
        Ok(Self { lane: ManuallyDrop::new(lane), device, host, room, least_fused_cells })
    }

    /// The bytes that this process's calls hold on this GPU.
    pub fn used_memory(&self) -> usize {
        self.device.used_memory()
    }

    /// Waits for all work that has been queued.
    pub fn synchronize(&self) -> Result<()> {
        self.lane.copies.synchronize().and(self.lane.work.synchronize())
    }

    pub(in crate::cuda) fn stream(&self) -> Stream {
        self.lane.work
    }

    /// A second stream, on which uploads overlap the work.
    pub(in crate::cuda) fn copies(&self) -> Stream {
        self.lane.copies
    }

    /// The bytes that one scratch matrix may take.
    pub(in crate::cuda) fn scratch_bytes(&self) -> usize {
        // A power of two, so that sums are split, and so rounded, alike while free memory moves a little.
        1 << (self.room / SCRATCH_SHARE).clamp(MIN_SCRATCH_BYTES, MAX_SCRATCH_BYTES).ilog2()
    }

    /// Makes later work on `later` wait for the work now queued on `earlier`.
    pub(in crate::cuda) fn order(&self, earlier: Stream, later: Stream) -> Result<()> {
        // SAFETY: the streams and the event are alive. A wait is for the last record, so one event serves.
        unsafe {
            checked!(self.device, cuEventRecord(self.lane.marker as _, earlier.raw as _))?;
            checked!(self.device, cuStreamWaitEvent(later.raw as _, self.lane.marker as _, 0))
        }
    }

    pub(in crate::cuda) fn blas(&self) -> Result<cublasHandle_t> {
        // SAFETY: the first call writes the handle that the second uses.
        made_once(&self.lane.blas, |handle| unsafe {
            checked!(self.device, cublas::cublasCreate_v2(handle))?;
            checked!(self.device, cublas::cublasSetStream_v2(*handle, self.stream().raw as _))
        })
    }

    pub(in crate::cuda) fn solver(&self) -> Result<(cusolverDnHandle_t, cusolverDnParams_t)> {
        // SAFETY: as in `blas`.
        unsafe {
            let handle = made_once(&self.lane.solver, |handle| {
                checked!(self.device, cusolver::cusolverDnCreate(handle))?;
                checked!(self.device, cusolver::cusolverDnSetStream(*handle, self.stream().raw as _))
            })?;
            let create = |settings: &mut _| checked!(self.device, cusolver::cusolverDnCreateParams(settings));
            Ok((handle, made_once(&self.lane.solver_settings, create)?))
        }
    }

    pub(in crate::cuda) fn sparse(&self) -> Result<cusparseHandle_t> {
        // SAFETY: as in `blas`.
        made_once(&self.lane.sparse, |handle| unsafe {
            checked!(self.device, cusparse::cusparseCreate(handle))?;
            checked!(self.device, cusparse::cusparseSetStream(*handle, self.stream().raw as _))
        })
    }
}

fn made_once<T>(slot: &Cell<usize>, create: impl FnOnce(&mut *mut T) -> Result<()>) -> Result<*mut T> {
    if slot.get() == 0 {
        let mut handle = null_mut();
        create(&mut handle)?;
        slot.set(handle as usize);
    }
    Ok(slot.get() as *mut T)
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // A forked child must leave the driver alone. Other failures will show in the next call.
        if super::check_driver().is_ok() {
            let _ = self.synchronize().and(self.device.trim());
            // SAFETY: the lane is not used again.
            lock(&self.device.idle_lanes).push(unsafe { ManuallyDrop::take(&mut self.lane) });
        }
    }
}
