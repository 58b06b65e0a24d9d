//! Exact products of float32 tiles that hold shifted bytes, four to a cell. Arm's `udot` and x86's `vpdpbusd` do
//! four such multiplications in the place of one of floats. Arm's 16-bit `smlal` does one, so it has no int16 route.
//!
//! Each column v of a tile becomes the bytes `u = v - min v`, and then
//! `vᵢᵀ vⱼ = uᵢᵀ uⱼ + (Σ uᵢ) min vⱼ + (min vᵢ) Σ vⱼ`. Every partial sum is a whole number below 2²⁴.

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::Simd;

use self::native::{Native, RIGHT_BIAS};
use super::gemm::{Arithmetic, Update, multiply};
use super::int16::note;
use super::prefetch::Prefetch;
use super::tile::{LINE, Panel, Tile};
use crate::base::InstructionSet;

type Vector = <Native as Simd>::f32s;

/// Rows that share a cell.
pub const PACKING: usize = 4;
/// Columns that are packed together: one cache line.
const STRIP: usize = LINE / size_of::<f32>();

/// Adding this leaves a byte in the low bits of a float.
const TO_BITS: f32 = 8_388_608.0;

// The notes of the last tile.
const MINIMUM: usize = note::SUMS;
const BYTE_SUM: usize = note::SUMS + 1;
const VALUE_SUM: usize = note::SUMS + 2;
const _: () = assert!(VALUE_SUM < note::COUNT);

/// Proof that this CPU has the instruction.
#[derive(Clone, Copy)]
pub struct Int8(Native);

/// Packed rows of a tile, or their transpose, and the notes of its columns.
pub struct Packed<'a, M> {
    pub cells: M,
    pub notes: &'a Tile<f32>,
}

impl Int8 {
    pub fn on(set: InstructionSet) -> Option<Self> {
        native::detect(set).map(Self)
    }

    /// Updates `c` with `a b`.
    pub fn gemm(
        self,
        c: ArrayViewMut2<f32>,
        update: Update,
        a: Packed<ArrayView2<f32>>,
        b: Packed<Panel<f32>>,
        ahead: &mut Prefetch,
    ) {
        let padded = |kind| b.notes.block(kind..kind + 1, 0..b.notes.dim()[1]).cells;
        let offsets = Offsets {
            row_minima: a.notes.row(MINIMUM),
            row_byte_sums: a.notes.row(BYTE_SUM),
            column_minima: padded(MINIMUM),
            column_value_sums: padded(VALUE_SUM),
        };
        // SAFETY: an `Int8` exists only on a CPU with the instruction.
        unsafe { products(self.0, &offsets, c, update, a.cells, b.cells, ahead) }
    }
}

#[cfg_attr(target_arch = "aarch64", target_feature(enable = "dotprod"))]
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"))]
fn products(
    simd: Native,
    offsets: &Offsets,
    c: ArrayViewMut2<f32>,
    update: Update,
    a: ArrayView2<f32>,
    b: Panel<f32>,
    ahead: &mut Prefetch,
) {
    multiply(simd, offsets, c, update, a, b.into(), ahead)
}

/// Packs a tile in place, so that row i holds rows 4i to 4i + 3, and updates the notes. Returns the largest sum of
/// squares of a column.
pub fn pack(set: InstructionSet, tile: &mut Tile<f32>, notes: &mut Tile<f32>) -> f32 {
    let [rows, columns] = tile.dim();
    let stride = tile.stride() / STRIP;
    let note_stride = notes.stride() / STRIP;
    let cells = tile.cells_mut().as_chunks_mut::<STRIP>().0;
    let notes = notes.cells_mut().as_chunks_mut::<STRIP>().0;
    set.run(
        #[inline(always)]
        || {
            let mut largest = 0f32;
            for strip in 0..columns.div_ceil(STRIP) {
                let mut minima = [f32::MAX; STRIP];
                let mut sums = [0f32; STRIP];
                let mut squares = [0f32; STRIP];
                for i in 0..rows {
                    let values = cells[i * stride + strip];
                    for j in 0..STRIP {
                        minima[j] = if values[j] < minima[j] { values[j] } else { minima[j] };
                        sums[j] += values[j];
                        squares[j] += values[j] * values[j];
                    }
                }
                for i in 0..rows.div_ceil(PACKING) {
                    let mut packed = [0u32; STRIP];
                    for byte in 0..PACKING {
                        // Rows past the end become zeros.
                        let values =
                            cells.get((PACKING * i + byte) * stride + strip).copied().unwrap_or(minima);
                        for j in 0..STRIP {
                            packed[j] |= ((values[j] - minima[j] + TO_BITS).to_bits() & 0xff) << (8 * byte);
                        }
                    }
                    cells[i * stride + strip] = cast(packed);
                }
                let at = |kind: usize| kind * note_stride + strip;
                notes[at(MINIMUM)] = minima;
                notes[at(VALUE_SUM)] = sums;
                for j in 0..STRIP {
                    notes[at(BYTE_SUM)][j] = sums[j] - rows as f32 * minima[j];
                    notes[at(note::SUM)][j] += sums[j];
                }
                largest = squares.into_iter().take(columns - strip * STRIP).fold(largest, f32::max);
            }
            largest
        },
    )
}

/// What turns products of bytes into products of values, for the rows and the columns of C.
struct Offsets<'a> {
    row_minima: &'a [f32],
    row_byte_sums: &'a [f32],
    column_minima: &'a [f32],
    column_value_sums: &'a [f32],
}

impl Arithmetic<Native, f32> for &Offsets<'_> {
    #[inline(always)]
    fn mul_add(self, _: Native, a: Vector, b: Vector, sum: Vector) -> Vector {
        // SAFETY: this is only inlined into `products`, which has the instruction.
        unsafe { native::add_products(sum, a, b) }
    }

    #[inline(always)]
    fn value(self, simd: Native, sum: Vector, [i, j]: [usize; 2]) -> Vector {
        let vector = |columns: &[f32]| pod_read_unaligned(cast_slice(&columns[j..][..Native::F32_LANES]));
        let origins = simd.add_f32s(vector(self.column_minima), simd.splat_f32s(RIGHT_BIAS));
        let sum =
            simd.mul_add_f32s(simd.splat_f32s(self.row_byte_sums[i]), origins, native::to_floats(simd, sum));
        simd.mul_add_f32s(simd.splat_f32s(self.row_minima[i]), vector(self.column_value_sums), sum)
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::aarch64::uint32x4_t;
    use std::arch::{asm, is_aarch64_feature_detected};

    pub use pulp::aarch64::Neon as Native;

    use super::{InstructionSet, Vector, cast};

    /// What [`add_products`] takes from each byte of `b`.
    pub const RIGHT_BIAS: f32 = 0.0;

    pub fn detect(set: InstructionSet) -> Option<Native> {
        match set.0 {
            pulp::Arch::Neon(simd) if is_aarch64_feature_detected!("dotprod") => Some(simd),
            _ => None,
        }
    }

    /// # Safety
    /// The caller must have `udot`.
    #[inline(always)]
    pub unsafe fn add_products(sum: Vector, a: Vector, b: Vector) -> Vector {
        let mut sum: uint32x4_t = cast(sum);
        // SAFETY: the caller's promise. The intrinsic is unstable.
        unsafe {
            asm!(
                "udot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
                sum = inout(vreg) sum,
                a = in(vreg) cast::<_, uint32x4_t>(a),
                b = in(vreg) cast::<_, uint32x4_t>(b),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        cast(sum)
    }

    #[inline(always)]
    pub fn to_floats(simd: Native, sum: Vector) -> Vector {
        cast(simd.neon.vcvtq_f32_u32(cast(sum)))
    }
}

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::x86_64::{_mm512_dpbusd_epi32, _mm512_set1_epi8, _mm512_xor_si512};

    pub use pulp::x86::V4 as Native;

    use super::{InstructionSet, Vector, cast};

    /// What [`add_products`] takes from each byte of `b`, because one factor must be signed.
    pub const RIGHT_BIAS: f32 = 128.0;

    pub fn detect(set: InstructionSet) -> Option<Native> {
        match set.0 {
            pulp::Arch::V4(simd) if is_x86_feature_detected!("avx512vnni") => Some(simd),
            _ => None,
        }
    }

    /// # Safety
    /// The caller must have AVX-512 VNNI.
    #[inline(always)]
    pub unsafe fn add_products(sum: Vector, a: Vector, b: Vector) -> Vector {
        // SAFETY: the caller's promise.
        cast(unsafe {
            _mm512_dpbusd_epi32(cast(sum), cast(a), _mm512_xor_si512(cast(b), _mm512_set1_epi8(i8::MIN)))
        })
    }

    #[inline(always)]
    pub fn to_floats(simd: Native, sum: Vector) -> Vector {
        cast(simd.avx512f._mm512_cvtepi32_ps(cast(sum)))
    }
}
