//! The partial products `L[:, r] R[:, r]ᵀ` as one strided batch of cuBLAS GEMMs.

use cudarc::cublas::sys::cublasComputeType_t::{CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::cudaDataType_t::{CUDA_R_32F, CUDA_R_64F};
use cudarc::cublas::sys::{cublasGemmAlgo_t, cublasGemmStridedBatchedEx_64};

use super::Cut;
use crate::base::{Element, Result};
use crate::cuda::runtime::{Gpu, Matrix, View, checked};

pub fn cut(gpu: &Gpu, shape: [usize; 2]) -> Cut {
    let tiles: usize = shape.iter().map(|len| len.div_ceil(64)).product();
    Cut { runs: (2 * gpu.device.processors / tiles).max(1), shortest: 256, longest: 2048 }
}

/// A copy of `x` in the same order, unless cuBLAS can read it as it is.
struct Operand<'a> {
    original: View<'a>,
    copy: Option<Matrix>,
}

impl<'a> Operand<'a> {
    fn new(gpu: &Gpu, x: View<'a>, real: Element) -> Result<Self> {
        let plain = x.element == real && x.shifts.is_none() && x.pitch().or(x.t().pitch()).is_some();
        let copy = (!plain).then(|| gpu.converted(x.oriented(!x.is_row_major()), real)).transpose()?;
        Ok(Self { original: x, copy })
    }

    fn view(&self) -> View<'_> {
        self.copy.as_ref().map_or(self.original, |copy| copy.view().oriented(!self.original.is_row_major()))
    }
}

/// Writes the product over each run, one after the other, into `parts`.
pub fn run(gpu: &Gpu, left: View, right: Option<View>, run: usize, parts: View) -> Result<()> {
    let real = parts.element;
    let left = Operand::new(gpu, left, real)?;
    let right = right.map(|x| Operand::new(gpu, x, real)).transpose()?;
    let right = right.as_ref().unwrap_or(&left).view();
    let left = left.view();
    let [m, depth] = left.shape;
    let n = right.shape[0];
    assert!(parts.is_contiguous() && parts.cells() == depth.div_ceil(run) * m * n);
    let single = [1f32, 0.0];
    let double = [1f64, 0.0];
    let (kind, arithmetic, [one, zero]) = match real {
        Element::F32 => (CUDA_R_32F, CUBLAS_COMPUTE_32F, [0, 1].map(|i| (&raw const single[i]).cast())),
        _ => (CUDA_R_64F, CUBLAS_COMPUTE_64F, [0, 1].map(|i| (&raw const double[i]).cast())),
    };
    // cuBLAS is column-major, so it is asked for the transpose of the result: right · leftᵀ.
    let layout = |x: View| match x.t().pitch() {
        Some(pitch) => (CUBLAS_OP_N, pitch as i64, (run * pitch) as i64),
        None => (CUBLAS_OP_T, x.pitch().expect("it is plain") as i64, run as i64),
    };
    let (first_op, first_pitch, first_step) = layout(right);
    let (op, second_pitch, second_step) = layout(left);
    let second_op = if op == CUBLAS_OP_N { CUBLAS_OP_T } else { CUBLAS_OP_N };
    let handle = gpu.blas()?;
    let whole = depth / run;
    for (skipped, count, length) in [(0, whole, run), (whole, 1, depth % run)] {
        if count == 0 || length == 0 {
            continue;
        }
        let [first, second] = [right, left].map(|x| x.columns(skipped * run..depth).start as *const _);
        let out = (parts.start + (skipped * m * n * real.size()) as u64) as *mut _;
        // SAFETY: each run lies within both operands, and `parts` has room for its product.
        unsafe {
            checked!(
                gpu.device,
                cublas::cublasGemmStridedBatchedEx_64(
                    handle,
                    first_op,
                    second_op,
                    n as i64,
                    m as i64,
                    length as i64,
                    one,
                    first,
                    kind,
                    first_pitch,
                    first_step,
                    second,
                    kind,
                    second_pitch,
                    second_step,
                    zero,
                    out,
                    kind,
                    n as i64,
                    (m * n) as i64,
                    count as i64,
                    arithmetic,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )
            )?;
        }
    }
    Ok(())
}
