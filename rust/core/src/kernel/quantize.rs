//! Quantizing float32 tiles to int16, two values to a cell, for [integer products](super::integer).
//!
//! Column j of a tile becomes `qᵢⱼ = round(aᵢⱼ / stepⱼ + dither)`, and `(AᵀA)ⱼₖ ≈ stepⱼ stepₖ Σᵢ qᵢⱼ qᵢₖ`. Each
//! step is as fine as lets no sum overflow, and the integer sums are exact. So the result is the true product
//! of slightly perturbed data, and the variance of the perturbation is known.

use super::tile::Tile;
use crate::base::InstructionSet;

/// The norm of a column in steps. With rounding it stays below 2^15.5, so products of columns fit 32 bits.
pub const NORM_IN_STEPS: f32 = 46_300.0;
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
pub(super) const ROUNDER: f32 = 12_582_912.0;
/// Columns that are quantized together: one cache line.
pub const STRIP: usize = 16;

/// Rows of the notes that are kept for each column of a packed tile.
pub mod note {
    /// The sum of the true values, over all tiles.
    pub const SUM: usize = 0;
    /// The sum of the quantized values, over all tiles.
    pub const QUANTIZED_SUM: usize = 1;
    /// For data on a grid, in its place: the sum of the squared distances from the grid, in steps.
    pub const OFF_GRID: usize = 1;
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
