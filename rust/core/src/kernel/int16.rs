//! Products of float32 tiles that are quantized to int16, two values to a cell. x86 multiplies those twice as
//! fast as floats.
//!
//! Column j of a tile becomes `qᵢⱼ = round(aᵢⱼ / stepⱼ + dither)`, and `(AᵀA)ⱼₖ ≈ stepⱼ stepₖ Σᵢ qᵢⱼ qᵢₖ`. Each
//! step is as fine as lets no sum overflow, and the integer sums are exact. So the result is the true product
//! of slightly perturbed data, and the variance of the perturbation is known.

use ndarray::{ArrayView2, ArrayViewMut2};

use super::gemm::Update;
use super::prefetch::Prefetch;
use super::tile::{Panel, Tile};
use crate::base::InstructionSet;

/// The norm of a column in steps. With rounding it stays below 2^15.5, so products of columns fit 32 bits.
const NORM_IN_STEPS: f32 = 46_300.0;
/// The largest value in steps.
const PEAK_IN_STEPS: f32 = 32_700.0;
/// Random offsets within half a step, which are added before rounding. Without them, a row that is repeated
/// would round the same way each time, and its errors would not average out.
/// SplitMix64 draws them at compile time, as a fork during a lazy start would leave the child waiting.
static DITHER: [f32; DITHER_STARTS + MAX_ROWS * STRIP] = {
    let mut offsets = [0.0; _];
    let mut i = 0;
    while i < offsets.len() {
        let mut bits = (i as u64 + 1).wrapping_mul(GOLDEN_RATIO);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        offsets[i] = 0.999 * ((bits >> 40) as f32 / (1 << 24) as f32 - 0.5);
        i += 1;
    }
    offsets
};
/// 2⁶⁴ / φ, whose multiples are spread evenly.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
/// The places in the table where a strip's offsets can start.
const DITHER_STARTS: usize = 4096;
/// The standard deviation of dithered rounding is at most this share of a step.
pub const NOISE_IN_STEPS: f64 = 0.5;
/// The tallest tile.
pub const MAX_ROWS: usize = 256;
/// Adding this leaves the nearest integer in the low bits of a float.
const ROUNDER: f32 = 12_582_912.0;
/// Columns that are quantized together: one cache line.
const STRIP: usize = 16;

/// Rows of the notes that [`quantize`] keeps for each column.
pub mod note {
    /// The sum of the true values, over all tiles.
    pub const SUM: usize = 0;
    /// The sum of the quantized values, over all tiles.
    pub const QUANTIZED_SUM: usize = 1;
    /// The number of those sums.
    pub const SUMS: usize = 2;
    /// The sum of squares in the last tile.
    pub const SQUARES: usize = 2;
    /// Its step, or 0 if its values were whole numbers and took no noise.
    pub const NOISE_STEP: usize = 3;
    /// Its step.
    pub const STEP: usize = 4;
    pub const COUNT: usize = 5;
}

/// An instruction set that multiplies int16 faster than floats.
#[derive(Clone, Copy)]
pub enum Int16 {
    #[cfg(target_arch = "x86_64")]
    Vnni(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
}

/// Quantized rows of a tile, or some of their columns, and the step of each column.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct Quantized<'a, M> {
    pub cells: M,
    pub steps: &'a [f32],
}

impl Int16 {
    pub fn on(set: InstructionSet) -> Option<Self> {
        match set.0 {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(simd) if is_x86_feature_detected!("avx512vnni") => Some(Self::Vnni(simd)),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(simd) => Some(Self::Avx2(simd)),
            _ => None,
        }
    }

    /// Updates `c` with `a b`. The steps of `b` must be padded to a whole cache line.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn gemm(
        self,
        c: ArrayViewMut2<f32>,
        update: Update,
        a: Quantized<ArrayView2<f32>>,
        b: Quantized<Panel<f32>>,
        ahead: &mut Prefetch,
    ) {
        match self {
            // SAFETY: each variant exists only on a CPU with its instructions.
            #[cfg(target_arch = "x86_64")]
            Self::Vnni(simd) => unsafe { x86::vnni(simd, c, update, a, b, ahead) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => unsafe { x86::avx2(simd, c, update, a, b, ahead) },
        }
    }
}

/// Quantizes a tile in place, so that row i holds rows 2i and 2i + 1, and updates the notes.
///
/// `corner` is its first row and column in A, which picks the dither. Row i counts `root(i)` times in the sums.
pub fn quantize(
    set: InstructionSet,
    tile: &mut Tile<f32>,
    notes: &mut Tile<f32>,
    corner: [usize; 2],
    root: impl Fn(usize) -> f32,
) {
    let ([rows, columns], stride, note_stride) = (tile.dim(), tile.stride() / STRIP, notes.stride() / STRIP);
    let (cells, notes) =
        (tile.cells_mut().as_chunks_mut::<STRIP>().0, notes.cells_mut().as_chunks_mut::<STRIP>().0);
    let dither = &DITHER[..];
    set.run(
        #[inline(always)]
        || {
            for strip in 0..columns.div_ceil(STRIP) {
                let (mut sums, mut squares, mut peaks) = ([0f32; STRIP], [0f32; STRIP], [0f32; STRIP]);
                let mut fractions = [0u32; STRIP];
                for i in 0..rows {
                    let x = cells[i * stride + strip];
                    let factor = root(i);
                    for j in 0..STRIP {
                        sums[j] += factor * x[j];
                        squares[j] += x[j] * x[j];
                        peaks[j] = larger(peaks[j], x[j].abs());
                        fractions[j] |= (x[j] + ROUNDER - ROUNDER - x[j]).to_bits();
                    }
                }
                let (mut steps, mut gains, mut counts) = ([1f32; STRIP], [1f32; STRIP], [0f32; STRIP]);
                let mut dithered = [0f32; STRIP];
                for j in 0..STRIP {
                    // A NaN in the squares must reach the step, and through it the result.
                    let step = larger(squares[j].sqrt() / NORM_IN_STEPS, peaks[j] / PEAK_IN_STEPS);
                    // Whole numbers that fit, such as pixels and counts, stay as they are.
                    let whole = fractions[j] == 0 && step <= 1.0;
                    (steps[j], dithered[j]) = if whole { (1.0, 0.0) } else { (step, 1.0) };
                    gains[j] = if steps[j] >= f32::MIN_POSITIVE { steps[j].recip() } else { 0.0 };
                }
                let [row, column] = corner.map(|index| index as u64);
                let mixed = ((row << 24) + column / STRIP as u64 + strip as u64).wrapping_mul(GOLDEN_RATIO);
                let offsets = dither[(mixed >> 40) as usize % DITHER_STARTS..]
                    .as_chunks::<STRIP>()
                    .0
                    .as_chunks::<2>()
                    .0;
                for (i, offsets) in offsets[..rows.div_ceil(2)].iter().enumerate() {
                    let even = cells[2 * i * stride + strip];
                    let odd = cells.get((2 * i + 1) * stride + strip).copied().unwrap_or_default();
                    let mut pair = [0f32; STRIP];
                    let even_root = root(2 * i);
                    let odd_root = root(2 * i + 1);
                    for j in 0..STRIP {
                        let (low, high) = (
                            even[j] * gains[j] + offsets[0][j] * dithered[j] + ROUNDER,
                            odd[j] * gains[j] + offsets[1][j] * dithered[j] + ROUNDER,
                        );
                        counts[j] += even_root * (low - ROUNDER) + odd_root * (high - ROUNDER);
                        pair[j] = f32::from_bits(low.to_bits() & 0xffff | high.to_bits() << 16);
                    }
                    cells[i * stride + strip] = pair;
                }
                let at = |row: usize| row * note_stride + strip;
                (notes[at(note::STEP)], notes[at(note::SQUARES)]) = (steps, squares);
                for j in 0..STRIP {
                    notes[at(note::SUM)][j] += sums[j];
                    notes[at(note::QUANTIZED_SUM)][j] += counts[j] * steps[j];
                    notes[at(note::NOISE_STEP)][j] = steps[j] * dithered[j];
                }
            }
        },
    )
}

/// One instruction, unlike `max`. A NaN in `a` stays.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{cast, pod_read_unaligned};
    use pulp::Simd;
    use pulp::x86::{V3, V4};

    use super::*;
    use crate::kernel::gemm::{Arithmetic, multiply};

    /// The steps of the rows and of the columns of C.
    #[derive(Clone, Copy)]
    struct Steps<'a>(&'a [f32], &'a [f32]);

    macro_rules! instruction_set {
        ($name:ident, $simd:ty, $features:literal, $unfused:literal, $mul_add:expr, $to_float:ident) => {
            impl Arithmetic<$simd, f32> for Steps<'_> {
                const UNFUSED: bool = $unfused;

                #[inline(always)]
                fn mul_add(
                    self,
                    _: $simd,
                    a: <$simd as Simd>::f32s,
                    b: <$simd as Simd>::f32s,
                    sum: <$simd as Simd>::f32s,
                ) -> <$simd as Simd>::f32s {
                    // SAFETY: this is only inlined into the function below, which has the instructions.
                    cast(unsafe { $mul_add(cast(sum), cast(a), cast(b)) })
                }

                #[inline(always)]
                fn value(
                    self,
                    simd: $simd,
                    sum: <$simd as Simd>::f32s,
                    [i, j]: [usize; 2],
                ) -> <$simd as Simd>::f32s {
                    let columns =
                        pod_read_unaligned(bytemuck::cast_slice(&self.1[j..][..<$simd>::F32_LANES]));
                    // SAFETY: as above.
                    let sum = cast(unsafe { $to_float(cast(sum)) });
                    simd.mul_f32s(simd.mul_f32s(sum, simd.splat_f32s(self.0[i])), columns)
                }
            }

            #[target_feature(enable = $features)]
            pub fn $name(
                simd: $simd,
                c: ArrayViewMut2<f32>,
                update: Update,
                a: Quantized<ArrayView2<f32>>,
                b: Quantized<Panel<f32>>,
                ahead: &mut Prefetch,
            ) {
                multiply(simd, Steps(a.steps, b.steps), c, update, a.cells, b.cells.into(), ahead)
            }
        };
    }

    /// # Safety
    /// The CPU must have AVX2.
    #[inline(always)]
    unsafe fn multiply_and_add(sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the caller's promise.
        unsafe { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) }
    }

    instruction_set!(
        vnni,
        V4,
        "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni",
        false,
        _mm512_dpwssd_epi32,
        _mm512_cvtepi32_ps
    );
    instruction_set!(avx2, V3, "avx2,fma", true, multiply_and_add, _mm256_cvtepi32_ps);
}
