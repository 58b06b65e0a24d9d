//! Products of integers that are packed into the cells of float32 tiles, by the one [product kernel](super::gemm).
//! An instruction then does two or four multiplications in the place of one of floats, and the sums are exact.

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Arch, Simd};

use super::gemm::{Arithmetic, Update, multiply};
use super::prefetch::Prefetch;
use super::tile::Panel;
use crate::base::{InstructionSet, Integers};

/// What each cell holds: the values of consecutive rows in one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Four values from 0 to 7. Their products are summed in 16 bits, which hold `2 · 7² · DEPTH`.
    SmallBytes,
    /// Four values from 0 to 255.
    Bytes,
    /// Two int16.
    Pairs,
}

impl Packing {
    /// Rows that share a cell.
    pub const fn rows(self) -> usize {
        match self {
            Self::SmallBytes | Self::Bytes => 4,
            Self::Pairs => 2,
        }
    }

    /// The least value, and the number of values.
    pub const fn range(self) -> (i32, u32) {
        match self {
            Self::SmallBytes => (0, 8),
            Self::Bytes => (0, 256),
            Self::Pairs => (-32_768, 65_536),
        }
    }
}

/// The factors of a product.
#[derive(Clone, Copy)]
pub struct Factors<'a> {
    pub a: ArrayView2<'a, f32>,
    pub b: Panel<'a, f32>,
    /// The step of each row and each column of C, the latter padded to a whole cache line. With them C holds
    /// floats, and without them the bits of int32 sums.
    pub steps: Option<[&'a [f32]; 2]>,
}

type Products = unsafe fn(InstructionSet, ArrayViewMut2<f32>, Update, Factors, &mut Prefetch);

/// The product of one packing, on a CPU that has its instructions.
#[derive(Clone, Copy)]
pub struct IntegerKernel {
    pub packing: Packing,
    /// What the instruction takes from each value of B, because it needs one signed factor.
    pub right_bias: f64,
    set: InstructionSet,
    products: Products,
}

impl IntegerKernel {
    /// The kernel, if it is faster than floats on this set.
    pub fn new(set: InstructionSet, packing: Packing) -> Option<Self> {
        let (products, right_bias): (Products, f64) = match (set.arch, set.integers, packing) {
            #[cfg(target_arch = "x86_64")]
            (arch, integers, _) => match (matches!(arch, Arch::V4(_)), integers, packing) {
                (true, Integers::Vnni, Packing::Pairs) => (x86::pairs_vnni_512, 0.0),
                (true, Integers::Vnni, Packing::Bytes) => (x86::bytes_vnni_512, 128.0),
                (true, Integers::MultiplyAdd, Packing::Pairs) => (x86::pairs_512, 0.0),
                (true, Integers::MultiplyAdd, Packing::SmallBytes) => (x86::small_bytes_512, 0.0),
                (false, Integers::Vnni, Packing::Pairs) => (x86::pairs_vnni_256, 0.0),
                (false, Integers::Vnni, Packing::Bytes) => (x86::bytes_vnni_256, 128.0),
                (false, Integers::MultiplyAdd, Packing::Pairs) => (x86::pairs_256, 0.0),
                (false, Integers::MultiplyAdd, Packing::SmallBytes) => (x86::small_bytes_256, 0.0),
                _ => return None,
            },
            #[cfg(target_arch = "aarch64")]
            (Arch::Neon(_), Integers::Udot, Packing::Bytes) => (arm::bytes, 0.0),
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        };
        Some(Self { packing, right_bias, set, products })
    }

    /// Updates `c` with `a b`.
    pub fn gemm(self, c: ArrayViewMut2<f32>, update: Update, factors: Factors, ahead: &mut Prefetch) {
        // SAFETY: an `InstructionSet` exists only on a CPU with its instructions, and `new` chose by it.
        unsafe { (self.products)(self.set, c, update, factors, ahead.hurried(self.packing.rows())) }
    }
}

/// Defines [`Products`] from two expressions in intrinsics: one step of the sums, and the finished sums as int32.
macro_rules! products {
    (
        $name:ident, $arch:ident($simd:ty), $features:literal, fused: $fused:literal,
        |$sum:ident, $a:ident, $b:ident| $step:expr, |$finished:ident| $widened:expr, $to_floats:ident
    ) => {
        #[target_feature(enable = $features)]
        pub fn $name(
            set: InstructionSet,
            c: ArrayViewMut2<f32>,
            update: Update,
            Factors { a, b, steps }: Factors,
            ahead: &mut Prefetch,
        ) {
            type Vector = <$simd as Simd>::f32s;

            #[derive(Clone, Copy)]
            struct Sums<'a>(Option<[&'a [f32]; 2]>);

            impl Arithmetic<$simd, f32> for Sums<'_> {
                const UNFUSED: bool = !$fused;

                #[inline(always)]
                fn mul_add(self, _: $simd, a: Vector, b: Vector, sum: Vector) -> Vector {
                    let ($sum, $a, $b) = (cast(sum), cast(a), cast(b));
                    // SAFETY: this is only inlined into the function around it, which has the instructions.
                    cast(unsafe { $step })
                }

                #[inline(always)]
                fn add(self, simd: $simd, c: Vector, sum: Vector, [i, j]: [usize; 2]) -> Vector {
                    let $finished = cast(sum);
                    // SAFETY: as above.
                    #[allow(unused_unsafe)]
                    let sum = unsafe { $widened };
                    let Some([rows, columns]) = self.0 else {
                        return cast(simd.add_u32s(cast(c), cast(sum)));
                    };
                    let columns = pod_read_unaligned(cast_slice(&columns[j..][..<$simd>::F32_LANES]));
                    // SAFETY: as above.
                    let sum = cast(unsafe { $to_floats(sum) });
                    simd.mul_add_f32s(simd.mul_f32s(sum, simd.splat_f32s(rows[i])), columns, c)
                }
            }

            let Arch::$arch(simd) = set.arch else { unreachable!("the kernel was chosen by the set") };
            multiply(simd, (Sums(steps), set.blocking), c, update, a, b.into(), ahead)
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use pulp::x86::{V3, V4};

    use super::*;

    products!(
        pairs_vnni_512, V4(V4), "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", fused: true,
        |sum, a, b| _mm512_dpwssd_epi32(sum, a, b), |sum| sum, _mm512_cvtepi32_ps
    );
    products!(
        bytes_vnni_512, V4(V4), "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", fused: true,
        |sum, a, b| _mm512_dpbusd_epi32(sum, a, _mm512_xor_si512(b, _mm512_set1_epi8(i8::MIN))),
        |sum| sum, _mm512_cvtepi32_ps
    );
    products!(
        pairs_512, V4(V4), "avx512f,avx512bw,avx512dq,avx512vl", fused: false,
        |sum, a, b| _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)), |sum| sum, _mm512_cvtepi32_ps
    );
    products!(
        small_bytes_512, V4(V4), "avx512f,avx512bw,avx512dq,avx512vl", fused: false,
        |sum, a, b| _mm512_add_epi16(sum, _mm512_maddubs_epi16(a, b)),
        |sum| _mm512_madd_epi16(sum, _mm512_set1_epi16(1)), _mm512_cvtepi32_ps
    );
    products!(
        pairs_vnni_256, V3(V3), "avx2,fma,avxvnni", fused: true,
        |sum, a, b| _mm256_dpwssd_avx_epi32(sum, a, b), |sum| sum, _mm256_cvtepi32_ps
    );
    // The constant takes the register that an unfused product would.
    products!(
        bytes_vnni_256, V3(V3), "avx2,fma,avxvnni", fused: false,
        |sum, a, b| _mm256_dpbusd_avx_epi32(sum, a, _mm256_xor_si256(b, _mm256_set1_epi8(i8::MIN))),
        |sum| sum, _mm256_cvtepi32_ps
    );
    products!(
        pairs_256, V3(V3), "avx2,fma", fused: false,
        |sum, a, b| _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)), |sum| sum, _mm256_cvtepi32_ps
    );
    products!(
        small_bytes_256, V3(V3), "avx2,fma", fused: false,
        |sum, a, b| _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b)),
        |sum| _mm256_madd_epi16(sum, _mm256_set1_epi16(1)), _mm256_cvtepi32_ps
    );
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{uint32x4_t, vcvtq_f32_u32};
    use std::arch::asm;

    use pulp::aarch64::Neon;

    use super::*;

    /// # Safety
    /// The caller must have `udot`, whose intrinsic is unstable.
    #[inline(always)]
    unsafe fn udot(mut sum: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "udot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
                sum = inout(vreg) sum,
                a = in(vreg) a,
                b = in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }

    products!(bytes, Neon(Neon), "dotprod", fused: true, |sum, a, b| udot(sum, a, b), |sum| sum, vcvtq_f32_u32);
}
