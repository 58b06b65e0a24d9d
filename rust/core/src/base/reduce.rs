//! Cutting work into pieces.

use std::ops::Range;

/// Consecutive ranges of `size` items; the last may be shorter.
pub(crate) fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (end, size) = (range.end, size.max(1));
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// At most `parts` near-equal ranges that cover `0..len`.
pub(crate) fn split(len: usize, parts: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    chunks(0..len, len.div_ceil(parts))
}
