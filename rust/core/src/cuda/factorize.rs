//! Float64 factorizations through cuSOLVER, which sees each row-major matrix as its transpose.
//!
//! ```text
//! syevd:  M = V Λ Vᵀ   divide and conquer
//! geqrf:  A = Q R      Householder; only R is kept
//! ```

use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;
use cudarc::cusolver::sys::cudaDataType_t::CUDA_R_64F as DOUBLE;
use cudarc::cusolver::sys::cusolverEigMode_t::CUSOLVER_EIG_MODE_VECTOR;
use cudarc::cusolver::sys::*;
use ndarray::{Array2, ArrayView2, s};

use super::runtime::{Gpu, Matrix, checked};
use crate::base::{Element, Error, Result, buffer};
use crate::linalg::{Eigen, Keep};

/// What a routine needs beside its operands. It must live until [`Self::finish`].
struct Workspace {
    device: Matrix,
    host: Vec<u8>,
    info: Matrix,
}

impl Workspace {
    fn new(gpu: &Gpu, [device, host]: [usize; 2]) -> Result<Self> {
        let device = gpu.matrix([1, device], Element::U8)?;
        let info = gpu.zeros([1, 1], Element::I32)?;
        Ok(Self { device, host: buffer(host.max(1))?, info })
    }

    /// Waits for the routine, and checks what it reports on the device.
    fn finish(self, gpu: &Gpu, queued: Result<()>, routine: &str) -> Result<()> {
        let mut info = [0i32];
        queued.and(gpu.receive(self.info.view(), &mut info))?;
        match info {
            [0] => Ok(()),
            [info] => Err(Error::Runtime(format!("cuSOLVER's {routine} failed with info = {info}"))),
        }
    }
}

/// The leading eigenpairs of a symmetric matrix, by divide and conquer.
pub fn eigh(gpu: &Gpu, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
    let order = matrix.nrows();
    let (handle, settings) = gpu.solver()?;
    assert!(matrix.is_square());
    let vectors = gpu.put(matrix.into())?;
    let values = gpu.matrix([order, 1], Element::F64)?;
    let job = CUSOLVER_EIG_MODE_VECTOR;
    let half = CUBLAS_FILL_MODE_LOWER;
    let n = order as i64;
    let a = vectors.start as *mut _;
    let w = values.start as *mut _;
    let mut on_device = 0;
    let mut on_host = 0;
    // SAFETY: the operands have this order, and the workspace has the sizes asked for.
    unsafe {
        checked!(
            gpu.device,
            cusolver::cusolverDnXsyevd_bufferSize(
                handle,
                settings,
                job,
                half,
                n,
                DOUBLE,
                a,
                n,
                DOUBLE,
                w,
                DOUBLE,
                &mut on_device,
                &mut on_host
            )
        )?;
        let mut work = Workspace::new(gpu, [on_device, on_host])?;
        let device = work.device.start as _;
        let host = work.host.as_mut_ptr().cast();
        let info = work.info.start as _;
        let queued = checked!(
            gpu.device,
            cusolver::cusolverDnXsyevd(
                handle, settings, job, half, n, DOUBLE, a, n, DOUBLE, w, DOUBLE, device, on_device, host,
                on_host, info
            )
        );
        work.finish(gpu, queued, "syevd")?;
    }
    // They come in ascending order, and each vector is a row.
    let values = gpu.get(values.view())?.slice(s![..;-1, 0]).iter().copied().collect();
    let count = keep.among(&values).unwrap_or(order);
    Ok(Eigen { values, vectors: gpu.get(vectors.view().upside_down().rows(0..count).t())? })
}

/// The square factor R of the transpose of `columns`, which is overwritten. That transpose must not be wide.
pub fn triangular_factor(gpu: &Gpu, columns: Matrix) -> Result<Array2<f64>> {
    let [width, height] = columns.shape;
    let (handle, settings) = gpu.solver()?;
    assert!(height >= width && columns.view().element == Element::F64);
    let reflectors = gpu.matrix([width, 1], Element::F64)?;
    let m = height as i64;
    let n = width as i64;
    let a = columns.start as *mut _;
    let tau = reflectors.start as *mut _;
    let mut on_device = 0;
    let mut on_host = 0;
    // SAFETY: the operands have this shape, and the workspace has the sizes asked for.
    unsafe {
        checked!(
            gpu.device,
            cusolver::cusolverDnXgeqrf_bufferSize(
                handle,
                settings,
                m,
                n,
                DOUBLE,
                a,
                m,
                DOUBLE,
                tau,
                DOUBLE,
                &mut on_device,
                &mut on_host
            )
        )?;
        let mut work = Workspace::new(gpu, [on_device, on_host])?;
        let device = work.device.start as _;
        let host = work.host.as_mut_ptr().cast();
        let info = work.info.start as _;
        let queued = checked!(
            gpu.device,
            cusolver::cusolverDnXgeqrf(
                handle, settings, m, n, DOUBLE, a, m, DOUBLE, tau, DOUBLE, device, on_device, host, on_host,
                info
            )
        );
        work.finish(gpu, queued, "geqrf")?;
    }
    let mut r = gpu.get(columns.view().t().rows(0..width))?;
    (0..width).for_each(|i| r.slice_mut(s![i, ..i]).fill(0.0));
    Ok(r)
}
