//! Transposing one tile into another, for passes that need rows where the source has columns.

use bytemuck::{Pod, cast};

use super::prefetch::fetch;
use super::simd::Real;
use super::tile::{LINE, Tile};
use crate::base::InstructionSet;

/// A vector of the size that every x86-64 and arm64 CPU has.
type Short = [u32; 4];

/// Writes row i of `from` into column `first + i` of `to`, and may write into the padding after them.
pub fn transpose_into<T: Real>(set: InstructionSet, from: &Tile<T>, to: &mut Tile<T>, first: usize) {
    set.run(
        #[inline(always)]
        || match set.arch {
            // SAFETY: these sets have AVX2.
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(_) | pulp::Arch::V4(_) => unsafe {
                transpose::<T, std::arch::x86_64::__m256i>(from, to, first)
            },
            // SAFETY: every CPU has short vectors.
            _ => unsafe { transpose::<T, Short>(from, to, first) },
        },
    )
}

/// Each [`Short`] in a vector V transposes a square of its own.
///
/// # Safety
/// The CPU must have V's instructions.
#[inline(always)]
unsafe fn transpose<T: Real, V: Shorts>(from: &Tile<T>, to: &mut Tile<T>, first: usize) {
    let (side, height) = (size_of::<Short>() / size_of::<T>(), size_of::<V>() / size_of::<T>());
    let ([count, len], source, stride) = (from.dim(), from.panel(), to.stride());
    assert!(len == to.dim()[0] && first + count.next_multiple_of(height) <= stride);
    let target = to.cells_mut()[first.min(len * stride)..].as_mut_ptr();
    for j in (0..len).step_by(side) {
        for i in (0..count).step_by(height) {
            // SAFETY: rows past the last repeat it, rows are padded, and the stores stay in `to`'s rows.
            unsafe {
                let start = source.cells.as_ptr().add(j);
                macro_rules! row {
                    ($l:expr) => {
                        V::read([$l, $l + side].map(
                            #[inline(always)]
                            |l: usize| start.add((i + l).min(count - 1) * source.stride).cast(),
                        ))
                    };
                }
                let columns = if side == 2 {
                    let [a, b] = V::zip::<T>(row!(0), row!(1));
                    [a, b, a, b]
                } else {
                    let ([a, b], [c, d]) = (V::zip::<T>(row!(0), row!(2)), V::zip::<T>(row!(1), row!(3)));
                    let ([a, c], [b, d]) = (V::zip::<T>(a, c), V::zip::<T>(b, d));
                    [a, c, b, d]
                };
                for (l, column) in columns.into_iter().enumerate().take(side) {
                    if j + l < len {
                        target.add((j + l) * stride + i).cast::<V>().write_unaligned(column);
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

/// One or two [`Short`]s in a register. The methods need the CPU to have its instructions.
trait Shorts: Pod {
    /// Reads as many as it holds.
    unsafe fn read(from: [*const Short; 2]) -> Self;

    /// `a₀ b₀ a₁ b₁ …` in each, for values of type T. The compiler does not find these shuffles by itself.
    unsafe fn zip<T>(a: Self, b: Self) -> [Self; 2];
}

#[cfg(target_arch = "x86_64")]
impl Shorts for std::arch::x86_64::__m256i {
    #[inline(always)]
    unsafe fn read([low, high]: [*const Short; 2]) -> Self {
        // SAFETY: the caller's promise.
        unsafe { std::arch::x86_64::_mm256_loadu2_m128i(high.cast(), low.cast()) }
    }

    #[inline(always)]
    unsafe fn zip<T>(a: Self, b: Self) -> [Self; 2] {
        use std::arch::x86_64::*;
        // SAFETY: the caller's promise.
        unsafe {
            match size_of::<T>() {
                4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
                _ => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
            }
        }
    }
}

impl Shorts for Short {
    #[inline(always)]
    unsafe fn read([from, _]: [*const Short; 2]) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.read() }
    }

    #[inline(always)]
    unsafe fn zip<T>(a: Self, b: Self) -> [Self; 2] {
        // SAFETY: NEON is part of arm64.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            use std::arch::aarch64::*;
            match size_of::<T>() {
                4 => cast([vzip1q_u32(cast(a), cast(b)), vzip2q_u32(cast(a), cast(b))]),
                _ => cast([vzip1q_u64(cast(a), cast(b)), vzip2q_u64(cast(a), cast(b))]),
            }
        }
        #[cfg(not(target_arch = "aarch64"))]
        cast(match size_of::<T>() {
            4 => [a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]],
            _ => [a[0], a[1], b[0], b[1], a[2], a[3], b[2], b[3]],
        })
    }
}
