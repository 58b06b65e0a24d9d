//! The loops over stored entries, and so the one place where products read their values.
//!
//! ```text
//! gather:   sum[line] = Σ value · block[position]
//! scatter:  block[position] += value · image[line]
//! ```

use std::ops::Range;

use pulp::Simd;

use super::block::{Block, with_width};
use crate::data::{Index, Lines};
use crate::kernel::prefetch::fetch;
use crate::kernel::simd::{Real, kernel, lanes, load, store, unrolled};
use crate::kernel::tile::LINE;

/// Entries that are taken together.
const GROUP: usize = 4;
/// How many entries ahead the entries themselves are fetched.
const AHEAD: usize = 512;
/// How many bytes ahead the rows of a block are fetched: enough to hide the latency of memory.
const ROW_BYTES_AHEAD: usize = 128 * LINE;
/// Equal terms round alike, so a long sum is made of runs of this many, as in a dense product.
pub const RUN: usize = 512;

/// `sum += factor row`.
#[inline(always)]
pub fn add_scaled<S: Simd, T: Real, const W: usize>(simd: S, sum: &mut [T; W], factor: T, row: &[T; W]) {
    let lanes = lanes::<S, T>();
    let factor = T::splat(simd, factor);
    assert!(W.is_multiple_of(lanes));
    for vector in 0..W / lanes {
        // SAFETY: both arrays hold this whole vector.
        unsafe {
            let (sum, row) = (sum.as_mut_ptr().add(vector * lanes), row.as_ptr().add(vector * lanes));
            store(simd, sum, lanes, T::fma(simd, factor, load(simd, row, lanes), load(simd, sum, lanes)));
        }
    }
}

/// Fetches the entry that is this many on from the first of some. It need not exist.
#[inline(always)]
fn fetch_entry<I, V>(positions: &[I], values: &[V], ahead: usize) {
    fetch(positions.as_ptr().wrapping_add(ahead).cast());
    fetch(values.as_ptr().wrapping_add(ahead).cast());
}

/// Whether the rows of a block of this size should be fetched ahead. Within a long line the CPU overlaps loads
/// from a cache better by itself, but it stops looking ahead at the mispredicted end of a short one.
#[inline(always)]
fn is_worth_fetching(bytes: usize, cuts: &[usize]) -> bool {
    const SECOND_LEVEL_BYTES: usize = 1 << 20;
    const LAST_LEVEL_BYTES: usize = 32 << 20;
    const SHORT_LINE: usize = 32;
    let lines_are_short = cuts[cuts.len() - 1] - cuts[0] < SHORT_LINE * (cuts.len() - 1);
    bytes > if lines_are_short { SECOND_LEVEL_BYTES } else { LAST_LEVEL_BYTES }
}

/// Fetches the rows that a later group of entries will need.
#[inline(always)]
fn fetch_rows<I: Index, T, const W: usize>(later: &[I], entry: usize, block: &[[T; W]]) {
    let Some(group) = later.get(entry..).and_then(<[I]>::first_chunk::<GROUP>) else { return };
    for position in group {
        let row = block.as_ptr().wrapping_add(position.at()).cast::<u8>();
        for line in 0..size_of::<[T; W]>().div_ceil(LINE) {
            fetch(row.wrapping_add(line * LINE));
        }
    }
}

kernel! {
    /// Writes a row of `sums` for the entries between each two `cuts`.
    pub fn gather<I: Index, V: Real, T: Real>(
        simd: S,
        lines: Lines<'_, I, V>,
        cuts: &[usize],
        block: &Block<T>,
        sums: &mut [T],
    ) {
        if const { size_of::<V>() > size_of::<T>() } {
            unreachable!("a block is as precise as the values");
        } else {
            with_width!(S, T, block.width, W => {
                let block = block.cells().as_chunks::<W>().0;
                let far = is_worth_fetching(size_of_val(block), cuts);
                let ahead = ROW_BYTES_AHEAD / size_of::<[T; W]>();
                let later = lines.positions.get(ahead..).filter(|_| far).unwrap_or_default();
                for (cut, out) in cuts.windows(2).zip(sums.as_chunks_mut::<W>().0) {
                    let mut sum = [T::zero(); W];
                    let mut first = cut[0];
                    while first < cut[1] {
                        let run = gather_run(simd, lines, later, first..cut[1].min(first + RUN), block);
                        add_scaled(simd, &mut sum, T::one(), &run);
                        first += RUN;
                    }
                    *out = sum;
                }
            })
        }
    }
}

/// The sum over some entries, of which there is at least one. `later` holds the positions to fetch with each.
#[inline(always)]
fn gather_run<S: Simd, I: Index, V: Real, T: Real, const W: usize>(
    simd: S,
    lines: Lines<I, V>,
    later: &[I],
    run: Range<usize>,
    block: &[[T; W]],
) -> [T; W] {
    // Four vector sums in flight hide the latency of one.
    let chains = const { (GROUP * lanes::<S, T>()).div_ceil(W) }.min(GROUP);
    let mut sums = [[T::zero(); W]; GROUP];
    let (positions, values) = lines.entries(run.clone());
    let last = positions.len() - 1;
    let whole = last / GROUP * GROUP;
    let groups = positions[..whole].as_chunks::<GROUP>().0.iter().zip(values[..whole].as_chunks::<GROUP>().0);
    for (index, (positions, values)) in groups.enumerate() {
        fetch_rows(later, run.start + index * GROUP, block);
        fetch_entry(positions, values, AHEAD);
        unrolled!(for i in 0..GROUP {
            add_scaled(simd, &mut sums[i % chains], T::of(values[i].widen()), &block[positions[i].at()]);
        });
    }
    // The last group repeats its last entry with a weight of zero, which spares a second mispredicted loop.
    fetch_rows(later, run.start + whole, block);
    fetch_entry(positions, values, whole + AHEAD);
    let weights = &const { [1f32, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0] }[GROUP - 1 - last % GROUP..];
    unrolled!(for i in 0..GROUP {
        let entry = last.min(whole + i);
        let value = T::of(values[entry].widen()) * T::of(weights[i].into());
        add_scaled(simd, &mut sums[i % chains], value, &block[positions[entry].at()]);
    });
    let mut total = sums[0];
    unrolled!(for i in 0..GROUP {
        if i > 0 && i < chains {
            add_scaled(simd, &mut total, T::one(), &sums[i]);
        }
    });
    total
}

kernel! {
    /// Adds multiples of a row of `images` to `block`, for the entries between each two `cuts`. These have just
    /// been read, so it fetches as many of the next ones from memory meanwhile.
    pub fn scatter<I: Index, V: Real, T: Real>(
        simd: S,
        lines: Lines<'_, I, V>,
        cuts: &[usize],
        images: &[T],
        block: &mut Block<T>,
    ) {
        if const { size_of::<V>() > size_of::<T>() } {
            unreachable!("a block is as precise as the values");
        } else {
            let count = cuts[cuts.len() - 1] - cuts[0];
            with_width!(S, T, block.width, W => {
                let block = block.cells_mut().as_chunks_mut::<W>().0;
                for (cut, &image) in cuts.windows(2).zip(images.as_chunks::<W>().0) {
                    let (positions, values) = lines.entries(cut[0]..cut[1]);
                    let (position_groups, last_positions) = positions.as_chunks::<GROUP>();
                    let (value_groups, last_values) = values.as_chunks::<GROUP>();
                    for (positions, values) in position_groups.iter().zip(value_groups) {
                        fetch_entry(positions, values, count);
                        unrolled!(for i in 0..GROUP {
                            add_scaled(simd, &mut block[positions[i].at()], T::of(values[i].widen()), &image);
                        });
                    }
                    for (position, value) in last_positions.iter().zip(last_values) {
                        add_scaled(simd, &mut block[position.at()], T::of(value.widen()), &image);
                    }
                }
            })
        }
    }
}

kernel! {
    /// [`scatter`] into a band of positions, for some sorted lines. Each line's span is that of
    /// its entries in the band before, and becomes that of this band.
    pub fn scatter_band<I: Index, V: Real, T: Real>(
        simd: S,
        lines: Lines<'_, I, V>,
        spans: &mut [Range<usize>],
        images: &Block<T>,
        some: Range<usize>,
        band: Band<'_, T>,
    ) {
        /// How many lines ahead a band's entries are fetched, and the most that are.
        const LINES_AHEAD: usize = 2;
        const MAX_FETCHED: usize = 192;
        if const { size_of::<V>() > size_of::<T>() } {
            unreachable!("a block is as precise as the values");
        } else {
            with_width!(S, T, images.width, W => {
                let sums = &mut band.sums.as_chunks_mut::<W>().0[..band.positions.len()];
                for line in some {
                    if let Some(span) = spans.get(line + LINES_AHEAD) {
                        for entry in (span.end..=span.end + span.len().min(MAX_FETCHED)).step_by(LINE / size_of::<f64>()) {
                            fetch_entry(lines.positions, lines.values, entry);
                        }
                    }
                    let image = images.cells().as_chunks::<W>().0[line];
                    let first = spans[line].end;
                    let (positions, values) = lines.entries(first..lines.span(line).end);
                    let mut end = first;
                    for (position, value) in positions.iter().zip(values) {
                        let Some(sum) = sums.get_mut(position.at() - band.positions.start) else { break };
                        add_scaled(simd, sum, T::of(value.widen()), &image);
                        end += 1;
                    }
                    spans[line] = first..end;
                }
            })
        }
    }
}

/// A row of sums for each of some positions.
pub struct Band<'a, T> {
    pub positions: Range<usize>,
    pub sums: &'a mut [T],
}
