//! Transposing one tile into another, for passes that need rows where the source has columns.

use bytemuck::cast;

use super::prefetch::fetch;
use super::simd::Real;
use super::tile::{LINE, Tile};

/// A vector of the size that every x86-64 and arm64 CPU has.
type Short = [u32; 4];

/// Writes row i of `from` into column `first + i` of `to`, and may write into the padding after them.
pub fn transpose_into<T: Real>(from: &Tile<T>, to: &mut Tile<T>, first: usize) {
    let side = size_of::<Short>() / size_of::<T>();
    let ([count, len], source, stride) = (from.dim(), from.panel(), to.stride());
    assert!(len == to.dim()[0] && first + count.next_multiple_of(side) <= stride);
    let target = to.cells_mut()[first.min(len * stride)..].as_mut_ptr();
    for j in (0..len).step_by(side) {
        for i in (0..count).step_by(side) {
            // SAFETY: rows past the last repeat it, rows are padded, and the stores stay in `to`'s rows.
            unsafe {
                let row = |l: usize| {
                    source
                        .cells
                        .as_ptr()
                        .add((i + l).min(count - 1) * source.stride + j)
                        .cast::<Short>()
                        .read()
                };
                let mut columns = [[0; 4]; 4];
                if side == 2 {
                    [columns[0], columns[1]] = zip::<T>(row(0), row(1));
                } else {
                    let ([a, b], [c, d]) = (zip::<T>(row(0), row(2)), zip::<T>(row(1), row(3)));
                    columns = cast([zip::<T>(a, c), zip::<T>(b, d)]);
                }
                for (l, column) in columns.into_iter().enumerate().take(side) {
                    if j + l < len {
                        target.add((j + l) * stride + i).cast::<Short>().write(column);
                    }
                }
            }
        }
        // The next call writes the lines after these, which may be in a far cache.
        for row in j..j + side {
            for line in (count..2 * count).step_by(LINE / size_of::<T>()) {
                fetch(target.wrapping_add(row * stride + line).cast());
            }
        }
    }
}

/// `a₀ b₀ a₁ b₁ …` for values of type T. The compiler does not find these shuffles by itself.
#[inline(always)]
fn zip<T>(a: Short, b: Short) -> [Short; 2] {
    // SAFETY: every CPU of each architecture has these instructions.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::*;
        let (a, b) = (cast(a), cast(b));
        match size_of::<T>() {
            4 => cast([_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)]),
            _ => cast([_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)]),
        }
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        use std::arch::aarch64::*;
        match size_of::<T>() {
            4 => cast([vzip1q_u32(cast(a), cast(b)), vzip2q_u32(cast(a), cast(b))]),
            _ => cast([vzip1q_u64(cast(a), cast(b)), vzip2q_u64(cast(a), cast(b))]),
        }
    }
    #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
    match size_of::<T>() {
        4 => [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]],
        _ => [[a[0], a[1], b[0], b[1]], [a[2], a[3], b[2], b[3]]],
    }
}
