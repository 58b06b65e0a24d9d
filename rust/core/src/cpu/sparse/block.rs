//! The dense side of a sparse product: a block of vectors with short rows, each within whole cache lines.

use std::marker::PhantomData;

use crate::base::{Context, InstructionSet, Result, buffer};
use crate::kernel::simd::Real;
use crate::kernel::tile::LINE;

/// The bytes of the longest row. More vectors are multiplied a panel at a time.
pub const PANEL_BYTES: usize = 4 * LINE;
/// The values of the longest row.
pub const MAX_WIDTH: usize = PANEL_BYTES / size_of::<f32>();
/// The values of the shortest row, which in float32 is half a line.
const MIN_WIDTH: usize = 8;

/// A row-major block whose rows are padded to a width that the kernels are compiled for.
pub struct Block<T> {
    memory: Vec<f64>,
    rows: usize,
    /// Values in a row, with the padding.
    pub width: usize,
    values: PhantomData<T>,
}

impl<T: Real> Block<T> {
    /// The most vectors of one block.
    pub const PANEL: usize = PANEL_BYTES / size_of::<T>();

    /// A block of zeros.
    pub fn zeros(rows: usize, vectors: usize) -> Result<Self> {
        Self::over(Vec::new(), rows, vectors, buffer)
    }

    /// A block of arbitrary values, in memory that an earlier pass has left if there is any.
    pub fn spare(cx: &Context, rows: usize, vectors: usize) -> Result<Self> {
        Self::over(cx.spare_buffer().unwrap_or_default(), rows, vectors, |len| cx.buffer(len))
    }

    fn over(
        mut memory: Vec<f64>,
        rows: usize,
        vectors: usize,
        allocate: impl FnOnce(usize) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let width =
            if vectors <= MIN_WIDTH { MIN_WIDTH } else { vectors.next_multiple_of(LINE / size_of::<T>()) };
        let needed = rows.saturating_mul(width * size_of::<T>()).saturating_add(LINE) / size_of::<f64>();
        if memory.len() < needed {
            drop(memory);
            memory = allocate(needed)?;
        }
        Ok(Self { memory, rows, width, values: PhantomData })
    }

    /// Leaves its memory for [`Self::spare`].
    pub fn recycle(self, cx: &Context) {
        cx.recycle(self.memory);
    }

    /// The widest instruction set whose vectors fit a row.
    pub fn simd(&self, cx: &Context) -> InstructionSet {
        cx.simd.halved().filter(|_| self.width * size_of::<T>() < LINE).map_or(cx.simd, |(half, _)| half)
    }

    fn padding(&self) -> usize {
        self.memory.as_ptr().addr().wrapping_neg() % LINE / size_of::<f64>()
    }

    #[inline(always)]
    pub fn cells(&self) -> &[T] {
        &bytemuck::cast_slice(&self.memory[self.padding()..])[..self.rows * self.width]
    }

    #[inline(always)]
    pub fn cells_mut(&mut self) -> &mut [T] {
        let padding = self.padding();
        &mut bytemuck::cast_slice_mut(&mut self.memory[padding..])[..self.rows * self.width]
    }
}

/// Evaluates `$body` with the constant `$w` set to the width of a block of `$float`, in a kernel over `$simd`
/// that was given [`Block::simd`]. Rows are then arrays, which the compiler keeps in vector registers.
macro_rules! with_width {
    ($simd:ty, $float:ty, $width:expr, $w:ident => $body:expr) => {
        with_width!(@ $simd, $float, $width, $w, $body, 8 16 24 32 48 64)
    };
    (@ $simd:ty, $float:ty, $width:expr, $w:ident, $body:expr, $($each:literal)*) => {
        // The constant conditions keep what cannot happen from being compiled.
        $(if const {
            let bytes = size_of::<[$float; $each]>();
            bytes <= $crate::cpu::sparse::block::PANEL_BYTES
                && (bytes < $crate::kernel::tile::LINE || bytes.is_multiple_of($crate::kernel::tile::LINE))
                && usize::is_multiple_of($each, $crate::kernel::simd::lanes::<$simd, $float>())
        } && $width == $each {
            const $w: usize = $each;
            $body
        } else)* {
            unreachable!("a block has one of these widths")
        }
    };
}
pub(super) use with_width;
