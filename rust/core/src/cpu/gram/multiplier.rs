//! The arithmetic of a Gram pass: on the values as they are, quantized to int16, or as whole numbers of a step.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndarray::{ArrayView1, ArrayViewMut2, s};

use super::{ROUNDED_RUN, drain_block};
use crate::base::{Error, InstructionSet, Result, chunks};
use crate::cpu::load::Loader;
use crate::cpu::sums::sum_columns;
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::integer::{Factors, IntegerKernel, Packing};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::quantize::{MAX_ROWS, STRIP, note, quantize};
use crate::kernel::simd::Real;
use crate::kernel::tile::{LINE, Tile};
use crate::kernel::whole::{self, Values};

/// A tile of some columns of A, and their [`note`]s.
pub struct Operand<T> {
    /// For whole numbers, a bound on the product of any two columns. Otherwise 0.
    pub reach: f64,
    /// Its rows before they were packed.
    pub rows: usize,
    pub tile: Tile<T>,
    pub notes: Tile<T>,
}

impl<T: Real> Operand<T> {
    pub fn new(columns: usize) -> Result<Self> {
        Ok(Self { reach: 0.0, rows: 0, tile: Tile::empty(), notes: Tile::zeros(note::COUNT, columns)? })
    }
}

/// A block of A that is to become an operand, and scratch space for that.
pub struct Part<'a, L> {
    pub a: &'a Loader<'a, L>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub spare: &'a mut [Tile<L>; 2],
}

/// How tiles that are loaded in the type L are multiplied, in cells of the type T.
pub trait Multiplier<L, T: Real>: Sync {
    /// The rows of a tile with this many columns: enough to repay each visit to the output.
    fn height(&self, columns: usize) -> usize {
        // A narrow tile stays in the first-level cache at half the height.
        if (LINE + 1..=4 * LINE).contains(&(columns * size_of::<T>())) { MAX_ROWS / 2 } else { MAX_ROWS }
    }

    /// The rows that are summed before the sums move to float64.
    fn run(&self) -> usize {
        ROUNDED_RUN
    }

    /// Rows of A in each row of an operand.
    fn packing(&self) -> usize {
        1
    }

    /// Whether [`Self::load`] may add noise.
    fn quantizes(&self) -> bool {
        false
    }

    /// Readies a tile, and takes its notes.
    fn load(&self, set: InstructionSet, part: Part<L>, operand: &mut Operand<T>) -> Result<()>;

    /// Updates `c` with `aᵀ b`.
    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        operands: [&Operand<T>; 2],
        ahead: &mut Prefetch,
    );

    /// Moves products, or if `lower` their lower triangle, into their float64 totals.
    fn drain(&self, set: InstructionSet, products: &mut Tile<T>, totals: ArrayViewMut2<f64>, lower: bool) {
        drain_block(set, products, totals, lower);
    }
}

/// The values as they are.
pub struct AsFloats;

impl<T: Real> Multiplier<T, T> for AsFloats {
    fn load(&self, set: InstructionSet, part: Part<T>, operand: &mut Operand<T>) -> Result<()> {
        part.a.load_rows(part.rows.clone(), part.columns, &mut operand.tile, &mut part.spare[0])?;
        sum_columns(set, &operand.tile, part.a.roots(part.rows), &mut operand.notes);
        Ok(())
    }

    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        [a, b]: [&Operand<T>; 2],
        ahead: &mut Prefetch,
    ) {
        gemm(set, c, update, a.tile.view().reversed_axes(), b.tile.panel(), ahead);
    }
}

/// The packed rows of `aᵀ` and `b`.
fn packed<'a>(packing: Packing, [a, b]: [&'a Operand<f32>; 2]) -> Factors<'a> {
    let depth = b.rows.div_ceil(packing.rows());
    Factors {
        a: a.tile.view().slice_move(s![..depth, ..]).reversed_axes(),
        b: b.tile.block(0..depth, 0..b.tile.dim()[1]),
        steps: None,
    }
}

/// The values quantized to int16.
pub struct AsInt16 {
    pub kernel: IntegerKernel,
    /// Where the dither counts the rows from.
    pub first_row: usize,
}

impl Multiplier<f32, f32> for AsInt16 {
    fn packing(&self) -> usize {
        Packing::Pairs.rows()
    }

    fn quantizes(&self) -> bool {
        true
    }

    fn load(&self, set: InstructionSet, part: Part<f32>, operand: &mut Operand<f32>) -> Result<()> {
        let Operand { tile, notes, .. } = operand;
        let corner = [self.first_row + part.rows.start, part.columns.start];
        part.a.load_rows(part.rows.clone(), part.columns, tile, &mut part.spare[0])?;
        match part.a.roots(part.rows) {
            Some(roots) => quantize(
                set,
                tile,
                notes,
                corner,
                #[inline(always)]
                |i| roots.get(i).copied().unwrap_or(0.0),
            ),
            None => quantize(
                set,
                tile,
                notes,
                corner,
                #[inline(always)]
                |_| 1.0,
            ),
        }
        Ok(())
    }

    fn multiply(
        &self,
        _: InstructionSet,
        c: ArrayViewMut2<f32>,
        update: Update,
        [a, b]: [&Operand<f32>; 2],
        ahead: &mut Prefetch,
    ) {
        let padded = b.notes.block(note::STEP..note::COUNT, 0..c.ncols()).cells;
        let steps = Some([a.notes.row(note::STEP), padded]);
        self.kernel.gemm(c, update, Factors { steps, ..packed(Packing::Pairs, [a, b]) }, ahead);
    }
}

/// The values as whole numbers of a step, plus a bias for each column. The products are the bits of int32 sums.
pub struct AsWhole {
    kernel: IntegerKernel,
    step: f64,
    biases: Vec<f32>,
    has_refused: AtomicBool,
}

impl AsWhole {
    pub fn new(kernel: IntegerKernel, step: f64, biases: ArrayView1<f64>) -> Self {
        let biases = biases.iter().map(|&bias| bias as f32).chain([0.0; STRIP]).collect();
        Self { kernel, step, biases, has_refused: false.into() }
    }

    /// Whether the pass was stopped for a value that is out of range, or far from a whole number.
    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }
}

impl<L: Real> Multiplier<L, f32> for AsWhole {
    fn height(&self, _: usize) -> usize {
        MAX_ROWS / 2 * self.kernel.packing.rows()
    }

    /// The float32 sum of a column stays below 2²⁴, and so exact.
    fn run(&self) -> usize {
        if self.kernel.packing == Packing::Pairs { 1 << 12 } else { 1 << 15 }
    }

    fn packing(&self) -> usize {
        self.kernel.packing.rows()
    }

    fn load(&self, set: InstructionSet, part: Part<L>, operand: &mut Operand<f32>) -> Result<()> {
        /// Lines that are loaded at a time. They are packed while the first-level cache still holds most of them.
        const LINES: usize = STRIP;
        /// No rounding of a stored value comes near this sum of squared distances, in steps.
        const FAR_OFF: f32 = 1e-2;
        let Part { a, rows, columns, spare: [block, spare] } = part;
        let Operand { tile, notes, .. } = operand;
        let [height, width] = if a.row_major { [LINES, columns.len()] } else { [rows.len(), LINES] };
        tile.reshape(rows.len().div_ceil(self.kernel.packing.rows()), columns.len())?;
        notes.row_mut(note::SQUARES).fill(0.0);
        let mut fits = true;
        for some_rows in chunks(rows.clone(), height) {
            for some in chunks(columns.clone(), width) {
                a.load_rows(some_rows.clone(), some.clone(), block, spare)?;
                let values = Values {
                    block,
                    step: self.step,
                    biases: &self.biases[some.start..],
                    row: some_rows.start - rows.start,
                    columns: some.start - columns.start..some.end - columns.start,
                };
                fits &= whole::pack(set, self.kernel.packing, values, tile, notes);
            }
        }
        let largest = |kind| notes.row(kind).iter().copied().fold(0.0, f32::max);
        // The margin is for the rounding of the squares. A signed factor may be 128 where the value is 0.
        let shifted = rows.len() as f64 * self.kernel.right_bias.powi(2);
        operand.reach = 1.001 * f64::from(largest(note::SQUARES)).max(shifted);
        if fits && operand.reach <= f64::from(i32::MAX) && largest(note::OFF_GRID) <= FAR_OFF {
            return Ok(());
        }
        self.has_refused.store(true, Relaxed);
        Err(Error::Cancelled)
    }

    fn multiply(
        &self,
        _: InstructionSet,
        c: ArrayViewMut2<f32>,
        update: Update,
        operands: [&Operand<f32>; 2],
        ahead: &mut Prefetch,
    ) {
        self.kernel.gemm(c, update, packed(self.kernel.packing, operands), ahead);
    }

    fn drain(
        &self,
        set: InstructionSet,
        products: &mut Tile<f32>,
        mut totals: ArrayViewMut2<f64>,
        lower: bool,
    ) {
        set.run(
            #[inline(always)]
            || {
                for (i, totals) in totals.rows_mut().into_iter().enumerate() {
                    let totals = totals.into_slice().expect("rows are contiguous");
                    let len = if lower { i + 1 } else { totals.len() };
                    for (total, bits) in totals[..len].iter_mut().zip(products.row_mut(i)) {
                        *total += f64::from(std::mem::take(bits).to_bits().cast_signed());
                    }
                }
            },
        )
    }
}
