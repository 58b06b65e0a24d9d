//! Fetching the next tile from memory, a few cache lines at a time, while the current one is multiplied.

use super::tile::LINE;

/// Fixed-point scale of the fetch rate.
const UNIT: usize = 1 << 16;
/// Steps of a kernel, each with one fetch, between turns of the bookkeeping.
pub const BURST: usize = 16;

/// The memory that is still to be fetched.
pub struct Prefetch {
    row_start: *const u8,
    row_step: isize,
    rows_left: usize,
    row_bytes: usize,
    position: usize,
    /// Bytes for each multiplication, times `UNIT`.
    rate: usize,
}

impl Prefetch {
    pub fn none() -> Self {
        Self { row_start: std::ptr::null(), row_step: 0, rows_left: 0, row_bytes: 0, position: 0, rate: 0 }
    }

    /// Fetches the rows of a block, whose strides are in bytes, over the next `products` multiplications.
    pub fn of(
        corner: *const u8,
        [rows, columns]: [usize; 2],
        [row_step, step]: [isize; 2],
        products: usize,
    ) -> Self {
        if rows == 0 || columns == 0 || step.unsigned_abs() > LINE {
            return Self::none();
        }
        let span = columns * step.unsigned_abs();
        let first = corner.wrapping_offset(step.min(0) * (columns - 1) as isize);
        let (rows_left, bytes) = if row_step == span as isize { (1, rows * span) } else { (rows, span) };
        // A row need not start on a line, so it may touch one more.
        let row_bytes = bytes + LINE - 1;
        let rate = (rows_left * row_bytes * UNIT).div_ceil(products.max(1));
        Self { row_start: first, row_step, rows_left, row_bytes, position: 0, rate }
    }

    /// Makes it finish in this many times fewer multiplications.
    pub fn hurried(&mut self, factor: usize) -> &mut Self {
        self.rate *= factor;
        self
    }

    /// Where the fetches of the next `steps` start, and how far apart they are, if each step has this many
    /// multiplications. One fetch in every step, even of the same line, spares the kernel a branch.
    #[inline(always)]
    pub fn next(&mut self, steps: usize, products: usize) -> (*const u8, usize) {
        if self.rows_left == 0 {
            return (std::ptr::from_ref(self).cast(), 0);
        }
        let (start, left) = (self.row_start.wrapping_add(self.position), self.row_bytes - self.position);
        let mut stride = (self.rate * products).div_ceil(UNIT).min(LINE);
        // A short remainder would waste a turn.
        if 2 * left <= 3 * BURST * stride {
            stride = left.div_ceil(BURST).max(stride).min(LINE);
        }
        self.position += steps * stride;
        if self.position >= self.row_bytes {
            self.row_start = self.row_start.wrapping_offset(self.row_step);
            (self.position, self.rows_left) = (0, self.rows_left - 1);
        }
        (start, stride)
    }
}

/// Asks at once for `count` cells that are `step` bytes apart, if several share a line.
#[inline(always)]
pub fn fetch_cells(first: *const u8, step: isize, count: usize) {
    if (1..LINE as isize).contains(&step) {
        (0..count * step as usize).step_by(LINE).for_each(|at| fetch(first.wrapping_add(at)));
    }
}

/// Asks for a line in the second-level cache.
#[inline(always)]
pub fn fetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and every x86-64 CPU has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
