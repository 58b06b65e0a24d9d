//! Nominal seconds that the host's work takes on two cores. `cargo bench -p seraplot` fits the constants.
//! Those of the passes lie midway between the fits of Zen 4 and Zen 5, each relative to its thin products.

use super::gram::for_bytes;
use crate::base::{Context, Element};
use crate::kernel::int16::Int16;
use crate::kernel::tile::LINE;
use crate::pass::{Costs, Reading};

/// The order of a Gram matrix of 4 GB. Only a result of that order makes `auto` choose a larger one.
const GRAM_LIMIT: usize = 23_000;
/// For each byte: the half of reading it that does not hide behind arithmetic.
const READ: f64 = 1.6e-11;
/// For each byte and vector of `Aᵀ (A Q)`.
const NORMAL: f64 = 3.5e-12;
/// For each byte of a Gram pass: for each column, and once.
const GRAM_PER_COLUMN: f64 = 1.1e-12;
const GRAM_LOAD: f64 = 1.1e-11;
/// For each cell of a quantized one: for each column, once, if it must be transposed, and for each stored byte.
const QUANTIZED_PER_COLUMN: f64 = 2.6e-12;
const QUANTIZED_LOAD: f64 = 1.7e-11;
const QUANTIZED_TRANSPOSE: f64 = 1.9e-10;
const QUANTIZED_PER_BYTE: f64 = 2.2e-11;

/// The arithmetic of the Gram pass over a matrix A of this shape, with this many bytes in each number.
pub fn gram([rows, order]: [usize; 2], size: usize) -> f64 {
    rows as f64 * (order * size) as f64 * (GRAM_PER_COLUMN * order as f64 + GRAM_LOAD)
}

/// Whether the Gram pass multiplies bytes as integers.
pub fn has_exact_products(element: Element, reading: &Reading) -> bool {
    element.size() == 1 && reading.only_shifts()
}

impl Costs {
    /// The costs of the host's passes over a dense matrix X of this shape and type.
    pub fn dense(
        cx: &Context,
        shape: [usize; 2],
        element: Element,
        row_major: bool,
        reading: &Reading,
    ) -> Self {
        let (cells, size) = (shape[0] as f64 * shape[1] as f64, reading.precision.size());
        let is_exact = has_exact_products(element, reading);
        let speed_up = if is_exact { 1.5 * for_bytes(cx.simd).packing().max(2) as f64 } else { 1.0 };
        Self {
            read: READ * cells * (element.size() + size) as f64 / 2.0,
            vector: NORMAL * cells * size as f64,
            gram: gram(reading.shape(shape), size) / speed_up,
            quantized_gram: quantized_gram(
                cx,
                reading.shape(shape),
                element,
                row_major != reading.transposed,
            )
            .filter(|_| !is_exact),
            block: LINE / size,
            least_block: LINE / size,
            gram_limit: GRAM_LIMIT,
            transposable: true,
        }
    }
}

/// The arithmetic of the host's quantized Gram pass over a dense matrix A, if it has one.
fn quantized_gram(cx: &Context, shape: [usize; 2], element: Element, row_major: bool) -> Option<f64> {
    let [rows, order] = shape.map(|len| len as f64);
    let each = QUANTIZED_PER_COLUMN * order
        + QUANTIZED_LOAD
        + QUANTIZED_TRANSPOSE * f64::from(!row_major)
        + QUANTIZED_PER_BYTE * element.size() as f64;
    Int16::on(cx.simd).map(|_| rows * order * each)
}
