//! Nominal seconds that the host's work takes on two cores. `cargo bench -p seraplot` fits the constants.
//! Those of the passes lie midway between the fits of Zen 4 and Zen 5, each relative to its thin products.

use crate::base::{Context, Element};
use crate::kernel::integer::{IntegerKernel, Packing};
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
/// For each cell of one in integers: for each column over the packing, once, if it must be transposed, and for each stored byte.
const INTEGER_PER_COLUMN: f64 = 5.2e-12;
const INTEGER_LOAD: f64 = 1.7e-11;
const INTEGER_TRANSPOSE: f64 = 1.9e-10;
const INTEGER_PER_BYTE: f64 = 2.2e-11;

/// The arithmetic of the Gram pass over a matrix A of this shape, with this many bytes in each number.
pub fn gram([rows, order]: [usize; 2], size: usize) -> f64 {
    rows as f64 * (order * size) as f64 * (GRAM_PER_COLUMN * order as f64 + GRAM_LOAD)
}

impl Costs {
    /// The costs of the host's passes over a dense matrix X of this shape and type. Only bytes are known to be on a grid.
    pub fn dense(
        cx: &Context,
        shape: [usize; 2],
        element: Element,
        row_major: bool,
        reading: &Reading,
    ) -> Self {
        let (cells, size) = (shape[0] as f64 * shape[1] as f64, reading.precision.size());
        let has = |&packing: &Packing| IntegerKernel::new(cx.simd, packing).is_some();
        let quantized = |packing| integer_gram(shape, element, row_major, reading, packing);
        let costs = Self {
            read: READ * cells * (element.size() + size) as f64 / 2.0,
            vector: NORMAL * cells * size as f64,
            gram: gram(reading.shape(shape), size),
            quantized_gram: Some(Packing::Pairs).filter(has).map(quantized),
            is_on_grid: false,
            block: LINE / size,
            least_block: LINE / size,
            gram_limit: GRAM_LIMIT,
            transposable: true,
        };
        match [Packing::Bytes, Packing::Pairs].into_iter().find(has) {
            Some(packing) if element.size() == 1 && reading.only_shifts() => {
                costs.on_grid(shape, element, row_major, reading, packing)
            }
            _ => costs,
        }
    }

    /// The same for data whose Gram matrix is a product of whole numbers in this packing.
    pub(super) fn on_grid(
        self,
        shape: [usize; 2],
        element: Element,
        row_major: bool,
        reading: &Reading,
        packing: Packing,
    ) -> Self {
        let gram = integer_gram(shape, element, row_major, reading, packing);
        Self { gram, quantized_gram: None, is_on_grid: true, ..self }
    }
}

/// The arithmetic of a Gram pass in integers.
fn integer_gram(
    shape: [usize; 2],
    element: Element,
    row_major: bool,
    reading: &Reading,
    packing: Packing,
) -> f64 {
    let [rows, order] = reading.shape(shape).map(|len| len as f64);
    let each = INTEGER_PER_COLUMN * order / packing.rows() as f64
        + INTEGER_LOAD
        + INTEGER_TRANSPOSE * f64::from(row_major == reading.transposed)
        + INTEGER_PER_BYTE * element.size() as f64;
    rows * order * each
}
