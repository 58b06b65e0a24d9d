//! The loops over stored entries. Rows of a block are arrays, which the compiler keeps in vector registers.

use std::ops::Range;

use pulp::Simd;

use crate::data::{Index, Lines};
use crate::kernel::prefetch::fetch;
use crate::kernel::simd::{Real, lanes, load, store, unrolled};
use crate::kernel::tile::LINE;

/// A block larger than this many bytes is fetched ahead of use.
const NEAR_BYTES: usize = 512 << 10;
/// After this many entries of a line the CPU fetches ahead by itself.
const MAX_FETCHED: usize = 160;

/// Fetches the rows of a large block that the entries after this line will need. It takes a fixed number
/// of them, because the end of a short loop is mispredicted and that stops the CPU from looking ahead itself.
#[inline(always)]
pub fn fetch_rows<I: Index, V: Real, T, const W: usize>(lines: Lines<I, V>, line: usize, block: &[[T; W]]) {
    const ENTRIES: usize = 16;
    if size_of_val(block) > NEAR_BYTES
        && let Some(positions) = lines.positions[lines.span(line).end..].first_chunk::<ENTRIES>()
    {
        for position in positions {
            (0..size_of::<[T; W]>() / LINE).for_each(|part| {
                fetch(block.as_ptr().wrapping_add(position.at()).cast::<u8>().wrapping_add(part * LINE))
            });
        }
    }
}

/// Fetches the start of some entries, which need not exist.
#[inline(always)]
pub fn fetch_entries<I: Index, V: Real>(lines: Lines<I, V>, span: Range<usize>) {
    for entry in (span.start..=span.end.min(span.start + MAX_FETCHED))
        .step_by(LINE / size_of::<I>().max(size_of::<V>()))
    {
        fetch(lines.positions.as_ptr().wrapping_add(entry).cast());
        fetch(lines.values.as_ptr().wrapping_add(entry).cast());
    }
}

/// `sum += factor row`.
#[inline(always)]
pub fn add_scaled<S: Simd, T: Real, const W: usize>(simd: S, sum: &mut [T; W], factor: T, row: &[T; W]) {
    let (lanes, factor) = (lanes::<S, T>(), T::splat(simd, factor));
    assert!(W.is_multiple_of(lanes));
    for vector in 0..W / lanes {
        // SAFETY: both arrays hold this whole vector.
        unsafe {
            let (sum, row) = (sum.as_mut_ptr().add(vector * lanes), row.as_ptr().add(vector * lanes));
            store(simd, sum, lanes, T::fma(simd, factor, load(simd, row, lanes), load(simd, sum, lanes)));
        }
    }
}

/// The sum of the rows of `block`, which starts at position `first`, weighted by the entries.
#[inline(always)]
pub fn gather<S: Simd, I: Index, V: Real, T: Real, const W: usize>(
    simd: S,
    (positions, values): (&[I], &[V]),
    first: usize,
    block: &[[T; W]],
) -> [T; W] {
    // Two chains hide the latency of one.
    let mut sums = [[T::zero(); W]; 2];
    let ((position_pairs, last_position), (value_pairs, last_value)) =
        (positions.as_chunks::<2>(), values.as_chunks::<2>());
    for (positions, values) in position_pairs.iter().zip(value_pairs) {
        unrolled!(for i in 0..2 {
            add_scaled(simd, &mut sums[i], T::of(values[i].widen()), &block[positions[i].at() - first]);
        });
    }
    let [mut even, odd] = sums;
    if let ([i], [x]) = (last_position, last_value) {
        add_scaled(simd, &mut even, T::of(x.widen()), &block[i.at() - first]);
    }
    add_scaled(simd, &mut even, T::one(), &odd);
    even
}

/// Adds multiples of `row` to the rows of `block` until an entry lies past it. Returns how many did not.
#[inline(always)]
pub fn scatter<S: Simd, I: Index, V: Real, T: Real, const W: usize>(
    simd: S,
    (positions, values): (&[I], &[V]),
    first: usize,
    row: &[T; W],
    block: &mut [[T; W]],
) -> usize {
    let row = *row;
    for (done, (position, value)) in positions.iter().zip(values).enumerate() {
        let Some(target) = block.get_mut(position.at() - first) else { return done };
        add_scaled(simd, target, T::of(value.widen()), &row);
    }
    positions.len()
}
