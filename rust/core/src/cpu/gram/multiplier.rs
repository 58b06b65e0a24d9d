//! The arithmetic of a Gram pass: on the values as they are, quantized to int16, or as bytes.

use ndarray::ArrayViewMut2;

use crate::base::{InstructionSet, Result};
use crate::cpu::sums::sum_columns;
use crate::kernel::gemm::{Update, gemm};
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
use crate::kernel::int8::{self, Int8, Packed};
use crate::kernel::int16::{self, Int16, Quantized, note};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;

/// A tile of some columns of A, and their [`note`]s.
pub struct Operand<T> {
    /// For differences of bytes, a bound on the product of any two columns. Otherwise 0.
    pub reach: f64,
    pub tile: Tile<T>,
    pub notes: Tile<T>,
    /// The roots of the weights of its rows, which the sums in the notes are taken with.
    pub roots: Option<Vec<T>>,
}

impl<T: Real> Operand<T> {
    pub fn new(columns: usize) -> Result<Self> {
        Ok(Self { reach: 0.0, tile: Tile::empty(), notes: Tile::zeros(note::COUNT, columns)?, roots: None })
    }
}

/// How tiles are multiplied.
pub trait Multiplier<T>: Sync {
    /// Whether the values are differences of bytes, whose products must stay exact.
    fn is_exact(&self) -> bool;

    /// Rows of A in each row of a prepared tile.
    fn packing(&self) -> usize;

    /// Whether [`Self::prepare`] may add noise.
    fn quantizes(&self) -> bool;

    /// Takes the notes of a tile that starts at this row and column, and readies it.
    fn prepare(&self, set: InstructionSet, operand: &mut Operand<T>, corner: [usize; 2]);

    /// Updates `c` with `aᵀ b`.
    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        a: &Operand<T>,
        b: &Operand<T>,
        ahead: &mut Prefetch,
    );
}

/// The fastest exact products of differences of bytes that this CPU has.
pub fn for_bytes(set: InstructionSet) -> Box<dyn Multiplier<f32>> {
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    if let Some(int8) = Int8::on(set) {
        return Box::new(int8);
    }
    match Int16::on(set) {
        Some(int16) => Box::new(AsInt16 { int16, bytes: true, first_row: 0 }),
        None => Box::new(AsFloats { bytes: true }),
    }
}

/// The values as they are.
pub struct AsFloats {
    pub bytes: bool,
}

impl<T: Real> Multiplier<T> for AsFloats {
    fn is_exact(&self) -> bool {
        self.bytes
    }

    fn packing(&self) -> usize {
        1
    }

    fn quantizes(&self) -> bool {
        false
    }

    fn prepare(&self, set: InstructionSet, operand: &mut Operand<T>, _: [usize; 2]) {
        if self.bytes {
            operand.reach = operand.tile.dim()[0] as f64 * f64::from(u8::MAX).powi(2);
        }
        sum_columns(set, &operand.tile, operand.roots.as_deref(), &mut operand.notes);
    }

    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        a: &Operand<T>,
        b: &Operand<T>,
        ahead: &mut Prefetch,
    ) {
        gemm(set, c, update, a.tile.view().reversed_axes(), b.tile.panel(), ahead);
    }
}

/// The values quantized to int16, which bytes fit as they are.
pub struct AsInt16 {
    pub int16: Int16,
    pub bytes: bool,
    /// Where the dither counts the rows from.
    pub first_row: usize,
}

impl Multiplier<f32> for AsInt16 {
    fn is_exact(&self) -> bool {
        self.bytes
    }

    fn packing(&self) -> usize {
        2
    }

    fn quantizes(&self) -> bool {
        !self.bytes
    }

    fn prepare(&self, set: InstructionSet, operand: &mut Operand<f32>, [row, column]: [usize; 2]) {
        let Operand { tile, notes, roots, .. } = operand;
        let corner = [self.first_row + row, column];
        match roots {
            Some(roots) => int16::quantize(
                set,
                tile,
                notes,
                corner,
                #[inline(always)]
                |i| roots.get(i).copied().unwrap_or(0.0),
            ),
            None => int16::quantize(
                set,
                tile,
                notes,
                corner,
                #[inline(always)]
                |_| 1.0,
            ),
        }
        if self.bytes {
            operand.reach = operand.notes.row(note::SQUARES).iter().copied().fold(0.0, f32::max).into();
        }
    }

    fn multiply(
        &self,
        _: InstructionSet,
        c: ArrayViewMut2<f32>,
        update: Update,
        a: &Operand<f32>,
        b: &Operand<f32>,
        ahead: &mut Prefetch,
    ) {
        let [rows, width] = b.tile.dim();
        let depth = rows.div_ceil(2);
        let a = Quantized {
            cells: a.tile.view().slice_move(ndarray::s![..depth, ..]).reversed_axes(),
            steps: a.notes.row(note::STEP),
        };
        let b = Quantized {
            cells: b.tile.block(0..depth, 0..width),
            steps: b.notes.block(note::STEP..note::COUNT, 0..width).cells,
        };
        // Each step of the kernel does two multiplications.
        self.int16.gemm(c, update, a, b, ahead.hurried(2));
    }
}

#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
impl Multiplier<f32> for Int8 {
    fn is_exact(&self) -> bool {
        true
    }

    fn packing(&self) -> usize {
        int8::PACKING
    }

    fn quantizes(&self) -> bool {
        false
    }

    fn prepare(&self, set: InstructionSet, operand: &mut Operand<f32>, _: [usize; 2]) {
        operand.reach = int8::pack(set, &mut operand.tile, &mut operand.notes).into();
    }

    fn multiply(
        &self,
        _: InstructionSet,
        c: ArrayViewMut2<f32>,
        update: Update,
        a: &Operand<f32>,
        b: &Operand<f32>,
        ahead: &mut Prefetch,
    ) {
        let [rows, width] = b.tile.dim();
        let depth = rows.div_ceil(int8::PACKING);
        let transposed = a.tile.view().slice_move(ndarray::s![..depth, ..]).reversed_axes();
        let a = Packed { cells: transposed, notes: &a.notes };
        let b = Packed { cells: b.tile.block(0..depth, 0..width), notes: &b.notes };
        self.gemm(c, update, a, b, ahead.hurried(int8::PACKING));
    }
}
