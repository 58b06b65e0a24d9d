//! Exact products of float32 tiles that hold shifted bytes, four to a cell. Arm's `udot` does 16 such
//! multiplications, where `fmla` does 4. Its 16-bit `smlal` also does 4, so Arm has no int16 route.
//!
//! Each column v of a tile becomes the bytes `u = v - min v`, and then
//! `vᵢᵀ vⱼ = uᵢᵀ uⱼ + (Σ uᵢ) min vⱼ + (min vᵢ) Σ vⱼ`. Every partial sum is a whole number below 2²⁴.

use std::arch::aarch64::uint32x4_t;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::{cast, cast_slice, pod_read_unaligned};
use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::aarch64::Neon;
use pulp::{Arch, Simd, f32x4};

use super::gemm::{Arithmetic, Update, multiply};
use super::int16::note;
use super::prefetch::Prefetch;
use super::tile::{LINE, Panel, Tile};
use crate::base::InstructionSet;

/// Rows that share a cell.
pub const PACKING: usize = 4;
/// Columns that are packed together: one cache line.
const STRIP: usize = LINE / size_of::<f32>();

// The notes of the last tile.
const MINIMUM: usize = note::SUMS;
const BYTE_SUM: usize = note::SUMS + 1;
const VALUE_SUM: usize = note::SUMS + 2;
const _: () = assert!(VALUE_SUM < note::COUNT);

/// Proof that this CPU has `udot`.
#[derive(Clone, Copy)]
pub struct Int8(Neon);

/// Packed rows of a tile, or their transpose, and the notes of its columns.
pub struct Packed<'a, M> {
    pub cells: M,
    pub notes: &'a Tile<f32>,
}

impl Int8 {
    pub fn on(set: InstructionSet) -> Option<Self> {
        match set.0 {
            Arch::Neon(simd) if is_aarch64_feature_detected!("dotprod") => Some(Self(simd)),
            _ => None,
        }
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

#[target_feature(enable = "dotprod")]
fn products(
    simd: Neon,
    offsets: &Offsets,
    c: ArrayViewMut2<f32>,
    update: Update,
    a: ArrayView2<f32>,
    b: Panel<f32>,
    ahead: &mut Prefetch,
) {
    multiply(simd, offsets, c, update, a, b.into(), ahead)
}

/// Packs a tile in place, so that row i holds rows 4i to 4i + 3, and updates the notes.
pub fn pack(tile: &mut Tile<f32>, notes: &mut Tile<f32>) {
    let [rows, columns] = tile.dim();
    let stride = tile.stride() / STRIP;
    let note_stride = notes.stride() / STRIP;
    let cells = tile.cells_mut().as_chunks_mut::<STRIP>().0;
    let notes = notes.cells_mut().as_chunks_mut::<STRIP>().0;
    for strip in 0..columns.div_ceil(STRIP) {
        let mut minima = [f32::MAX; STRIP];
        let mut sums = [0f32; STRIP];
        for i in 0..rows {
            let values = cells[i * stride + strip];
            for j in 0..STRIP {
                minima[j] = minima[j].min(values[j]);
                sums[j] += values[j];
            }
        }
        for i in 0..rows.div_ceil(PACKING) {
            let mut packed = [0u32; STRIP];
            for byte in 0..PACKING {
                // Rows past the end become zeros.
                let values = cells.get((PACKING * i + byte) * stride + strip).unwrap_or(&minima);
                for j in 0..STRIP {
                    packed[j] |= ((values[j] - minima[j]) as u32) << (8 * byte);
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
    }
}

/// What turns products of bytes into products of values, for the rows and the columns of C.
struct Offsets<'a> {
    row_minima: &'a [f32],
    row_byte_sums: &'a [f32],
    column_minima: &'a [f32],
    column_value_sums: &'a [f32],
}

impl Arithmetic<Neon, f32> for &Offsets<'_> {
    #[inline(always)]
    fn mul_add(self, _: Neon, a: f32x4, b: f32x4, sum: f32x4) -> f32x4 {
        let mut sum: uint32x4_t = cast(sum);
        // SAFETY: this is only inlined into `products`, which has the instruction. Its intrinsic is unstable.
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
    fn value(self, simd: Neon, sum: f32x4, [i, j]: [usize; 2]) -> f32x4 {
        let vector = |columns: &[f32]| pod_read_unaligned(cast_slice(&columns[j..][..Neon::F32_LANES]));
        let sum = cast(simd.neon.vcvtq_f32_u32(cast(sum)));
        let sum = simd.mul_add_f32s(simd.splat_f32s(self.row_byte_sums[i]), vector(self.column_minima), sum);
        simd.mul_add_f32s(simd.splat_f32s(self.row_minima[i]), vector(self.column_value_sums), sum)
    }
}
