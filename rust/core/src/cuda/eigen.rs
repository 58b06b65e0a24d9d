//! The leading eigenpairs of a symmetric matrix M of moderate order, through `eigen.cu`. cuSOLVER's solver and the
//! host's both take several times as long there, and that is most of a fit.
//!
//! ```text
//! M = Q T Qᵀ                   Householder reduction to tridiagonal form
//! T z = λ z,  v = Q z          multisection, and a twisted factorization for each z
//! V <- V (I - (VᵀV - I) / 2)   one Newton-Schulz step restores orthogonality
//! ```

use ndarray::{Array1, Array2, ArrayView2};

use super::HOPPER;
use super::runtime::{Gpu, Launch, Program};
use crate::base::{Element, Result};
use crate::linalg::{Eigen, Keep};

/// The kernels' `THREADS` and `ROWS`, and the order at which their registers and shared memory are full.
const THREADS: usize = 256;
const ROWS: usize = 8;
pub const MAX_ORDER: usize = 1024;
/// Below this order the host is done before the launches are.
const LEAST_ORDER: usize = 64;
/// The greatest residual of a vector, as a share of the largest value.
const RESIDUAL: f64 = 64.0 * f64::EPSILON;
/// One Newton-Schulz step squares a loss of orthogonality, and so takes one below this to rounding level.
const MAX_OVERLAP: f64 = 1e-8;

pub fn program(order: usize) -> Program {
    Program::new("eigen", Element::F64, Element::F64).with("COLUMNS", order.div_ceil(THREADS))
}

/// Nominal seconds, if the kernels can take this order. They have been raced only on Hopper.
pub fn cost(gpu: &Gpu, order: usize) -> Option<f64> {
    let fits = (LEAST_ORDER..=MAX_ORDER.min(ROWS * gpu.device.processors)).contains(&order);
    (fits && gpu.device.architecture == HOPPER).then_some(2e-4 + 3e-6 * order as f64)
}

/// `None` if the matrix has a cluster among the wanted values, or is zero or not finite.
pub fn eigh(gpu: &Gpu, matrix: ArrayView2<f64>, keep: Keep) -> Result<Option<Eigen>> {
    let n = matrix.nrows();
    assert!(matrix.is_square() && cost(gpu, n).is_some());
    let matrix = gpu.put(matrix.into())?;
    let Ok([low, high]) = gpu.column_bounds(matrix.view(), 0) else { return Ok(None) };
    let max_abs = low.iter().chain(&high).fold(0.0, |max_abs, x| x.abs().max(max_abs));
    let scale = 2f64.powi((-max_abs.log2()) as i32);
    if !(max_abs.is_normal() && scale.is_normal()) {
        return Ok(None);
    }
    let reduced = gpu.matrix([n + 3, n], Element::F64)?;
    let mailboxes = gpu.matrix([2 * n, n], Element::I64)?;
    let parts = [0, 1, 2, 3].map(|row| reduced.view().rows(row..row + 1).start);
    let program = program(n);
    let order = [n as u64];
    let found = gpu.matrix([n, 1], Element::F64)?;
    let launch = |blocks, threads| Launch { blocks: [blocks, 1], threads: [threads, 1], ..Launch::default() };
    gpu.fill_bytes(mailboxes.view(), u8::MAX)?;
    // SAFETY: each buffer has the size that its kernel states. The matrix is finite, so no value that a block
    // waits for looks like an empty slot.
    unsafe {
        let together = Launch { together: true, ..launch(n.div_ceil(ROWS), THREADS) };
        gpu.launch(
            &program,
            c"reduce",
            together,
            &[&[matrix.start], &order, &[scale.to_bits()], &[mailboxes.start], &parts],
        )?;
        gpu.launch(&program, c"eigenvalues", launch(n, 32), &[&parts, &order, &[found.start]])?;
    }
    let mut values = gpu.get(found.view())?.into_raw_vec_and_offset().0;
    let limit = RESIDUAL * values[0].abs().max(values[n - 1].abs());
    // Equal values may have come out a rounding apart, either way.
    values.sort_by(|a, b| b.total_cmp(a));
    let values = Array1::from(values) / scale;
    let count = keep.among(&values).unwrap_or(n);
    let rows = gpu.matrix([count, n], Element::F64)?;
    // SAFETY: there is a value and a row for each block.
    unsafe {
        gpu.launch(
            &program,
            c"eigenvectors",
            launch(count, THREADS),
            &[&parts, &order, &[found.start], &[limit.to_bits()], &[rows.start]],
        )?;
    }
    let overlaps =
        gpu.get(gpu.multiply(Element::F64, rows.view(), rows.view())?.view())? - Array2::<f64>::eye(count);
    if !overlaps.iter().all(|overlap| overlap.abs() <= MAX_OVERLAP / (count as f64).sqrt()) {
        return Ok(None);
    }
    let newton_schulz = gpu.put((Array2::<f64>::eye(count) - overlaps / 2.0).view().into())?;
    let vectors = gpu.get(gpu.multiply(Element::F64, rows.view().t(), newton_schulz.view())?.view())?;
    Ok(Some(Eigen { values, vectors }))
}
