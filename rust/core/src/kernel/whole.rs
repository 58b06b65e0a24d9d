//! Packing values that are whole numbers of a step, for [exact products](super::integer).

use std::ops::Range;

use super::integer::Packing;
use super::quantize::{ROUNDER, STRIP, note};
use super::simd::Real;
use super::tile::Tile;
use crate::base::InstructionSet;

/// A block of values, and where it goes.
pub struct Values<'a, T> {
    pub block: &'a Tile<T>,
    pub step: f64,
    /// What is added to the whole numbers of each column, padded to a whole strip.
    pub biases: &'a [f32],
    /// Its first row in the tile, a multiple of the packing.
    pub row: usize,
    /// Its columns in the tile, which start on a strip.
    pub columns: Range<usize>,
}

/// Packs `u = round(value / step) + bias` into `tile`. Adds `u`, `u²` and the squared distance to the whole number to
/// the notes. Says whether every `u` is in the packing's range.
pub fn pack<T: Real>(
    set: InstructionSet,
    packing: Packing,
    values: Values<T>,
    tile: &mut Tile<f32>,
    notes: &mut Tile<f32>,
) -> bool {
    set.run(
        #[inline(always)]
        || match packing.rows() {
            2 => pack_rows::<T, 2>(packing.range(), values, tile, notes),
            _ => pack_rows::<T, 4>(packing.range(), values, tile, notes),
        },
    )
}

#[inline(always)]
fn pack_rows<T: Real, const ROWS: usize>(
    (least, count): (i32, u32),
    Values { block, step, biases, row, columns }: Values<T>,
    tile: &mut Tile<f32>,
    notes: &mut Tile<f32>,
) -> bool {
    let (source, [rows, width]) = (block.panel(), block.dim());
    let (stride, note_stride) = (tile.stride() / STRIP, notes.stride() / STRIP);
    let cells = tile.cells_mut().as_chunks_mut::<STRIP>().0;
    let notes = notes.cells_mut().as_chunks_mut::<STRIP>().0;
    let (gain, rounder) = (T::of(step.recip()), T::of(1.5) / T::epsilon());
    // With the step in two terms, the distance from the grid is not lost in the rounding of a product.
    let [high, low] = [T::of(step), T::of(step - T::of(step).widen())];
    let bits = 32 / ROWS as u32;
    let lowest = ROUNDER.to_bits().wrapping_add_signed(least);
    let mut fits = true;
    for first in (0..width).step_by(STRIP) {
        let strip = (columns.start + first) / STRIP;
        let biases: [f32; STRIP] = *biases[first..].first_chunk().expect("they are padded");
        let (mut sums, mut squares, mut misses) = ([0f32; STRIP], [0f32; STRIP], [0f32; STRIP]);
        let mut seen = [0u32; STRIP];
        for group in 0..rows.div_ceil(ROWS) {
            let mut packed = [0u32; STRIP];
            // Rows past the end stay zeros.
            for member in 0..ROWS.min(rows - group * ROWS) {
                let start = (group * ROWS + member) * source.stride + first;
                let values: [T; STRIP] = *source.cells[start..].first_chunk().expect("a tile is padded");
                for j in 0..STRIP {
                    let whole = values[j] * gain + rounder - rounder;
                    let distance = whole.mul_add(low, whole.mul_add(high, -values[j]));
                    let (miss, u) = ((distance * gain).widen() as f32, whole.widen() as f32 + biases[j]);
                    // A column in tiny units must not pass for zeros, even if its squares vanish.
                    let least = if distance == T::zero() { 0.0 } else { f32::MIN_POSITIVE };
                    let integer = (u + ROUNDER).to_bits();
                    sums[j] += u;
                    squares[j] += u * u;
                    misses[j] += miss.mul_add(miss, least);
                    seen[j] |= integer.wrapping_sub(lowest);
                    packed[j] |= (integer & ((1 << bits) - 1)) << (bits * member as u32);
                }
            }
            cells[(row / ROWS + group) * stride + strip] = bytemuck::cast(packed);
        }
        for (kind, terms) in [(note::SUM, sums), (note::SQUARES, squares), (note::OFF_GRID, misses)] {
            let sums = &mut notes[kind * note_stride + strip];
            (0..STRIP).for_each(|j| sums[j] += terms[j]);
        }
        fits &= seen[..STRIP.min(width - first)].iter().fold(0, |all, seen| all | seen) < count;
    }
    fits
}
