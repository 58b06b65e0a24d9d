//! A sparse matrix from CSR to CSC, or back. The copy has 32-bit indices wherever it can, and its contents do not
//! depend on the threads.

use std::ops::Range;

use super::rearrange::{Arrays, FLOPS_PER_ENTRY, LINES_PER_REPORT};
use super::{Index, Lines, Sparse, with_lines};
use crate::base::{Context, Event, Result, buffer};
use crate::kernel::prefetch::{fetch, fetch_cells};
use crate::kernel::simd::Real;
use crate::kernel::tile::LINE;

impl Sparse<'_> {
    /// The same matrix in the other of CSR and CSC. It must be canonical.
    pub(crate) fn reoriented(&self, cx: &Context) -> Result<Sparse<'static>> {
        self.reoriented_lines(cx, 0..self.lines[0])
    }

    /// [`Self::reoriented`] for some of the lines.
    pub(crate) fn reoriented_lines(&self, cx: &Context, lines: Range<usize>) -> Result<Sparse<'static>> {
        let count = lines.len();
        let by_rows = !self.lines_are_rows;
        with_lines!(self, typed => {
            let lines = typed.slice(lines);
            Ok(match lines.entry_count().max(count) <= i32::MAX as usize {
                true => transpose::<_, _, i32>(cx, lines, self.lines[1])?.into_matrix(count, by_rows),
                false => transpose::<_, _, i64>(cx, lines, self.lines[1])?.into_matrix(count, by_rows),
            })
        })
    }
}

/// A counting sort by position of the entries of sorted lines of this length. Each thread counts its share of the
/// lines, and so learns which slots of each new line are its own.
fn transpose<I: Index, V: Real, O: Index>(
    cx: &Context,
    lines: Lines<I, V>,
    length: usize,
) -> Result<Arrays<O, V>> {
    let entries = lines.entry_count();
    // The counts take no more room than the entries.
    let threads = cx.threads_for(FLOPS_PER_ENTRY * entries as f64).min(entries / length.max(1)).max(1);
    let mut shares = cx.map(threads, lines.balanced(threads, 1), |share| {
        let mut counts = buffer::<O>(length)?;
        for position in &lines.positions[lines.starts[share.start].at()..lines.starts[share.end].at()] {
            let count = &mut counts[position.at()];
            *count = O::of(count.at() + 1);
        }
        cx.report(Event::Busy).map(|()| (share, counts))
    })?;
    let mut totals = buffer::<O>(length)?;
    for (_, counts) in &mut shares {
        for (count, total) in counts.iter_mut().zip(&mut totals) {
            (*count, *total) = (*total, O::of(total.at() + count.at()));
        }
    }
    let mut copy = Arrays::<O, V>::new(cx, totals.iter().map(|total| total.at()))?;
    let out = Slots::new(&mut copy.positions, &mut copy.values);
    cx.map(threads, shares, |(share, mut slots)| {
        slots.iter_mut().zip(&copy.starts).for_each(|(slot, start)| *slot = O::of(start.at() + slot.at()));
        // SAFETY: the counts give each share slots of its own.
        unsafe { fill(cx, lines.slice(share.clone()), share.start, &mut slots, out) }
    })?;
    Ok(copy)
}

/// Writes the entries of lines that are numbered from `first`, given the next free slot of each position. Long
/// lines go a window of positions at a time, whose slots stay in cache.
///
/// # Safety
/// No other thread may use the slots that these entries take.
unsafe fn fill<I: Index, V: Real, O: Index>(
    cx: &Context,
    lines: Lines<I, V>,
    first: usize,
    slots: &mut [O],
    out: Slots<O, V>,
) -> Result<()> {
    /// Entries of a line in a window, on average. Fewer waste each visit to the line.
    const VISIT: usize = 64;
    /// How many lines ahead a window's entries are fetched.
    const AHEAD: usize = 4;
    let per_line = lines.entry_count() / lines.count();
    let window = (VISIT * slots.len() / per_line.max(1)).max(VISIT);
    let mut cursors = buffer::<I>(lines.count())?;
    cursors.copy_from_slice(&lines.starts[..lines.count()]);
    for (index, slots) in slots.chunks_mut(window).enumerate() {
        for line in 0..lines.count() {
            if let Some(next) = cursors.get(line + AHEAD).filter(|_| per_line > VISIT) {
                fetch_cells(
                    lines.positions.as_ptr().wrapping_add(next.at()).cast(),
                    size_of::<I>() as isize,
                    2 * VISIT,
                );
                fetch_cells(
                    lines.values.as_ptr().wrapping_add(next.at()).cast(),
                    size_of::<V>() as isize,
                    2 * VISIT,
                );
            }
            let mut cursor = cursors[line].at();
            let (positions, values) = lines.entries(cursor..lines.span(line).end);
            for (position, &value) in positions.iter().zip(values) {
                let Some(slot) = slots.get_mut(position.at() - index * window) else { break };
                let free = slot.at();
                *slot = O::of(free + 1);
                // SAFETY: the caller's promise.
                unsafe { out.write(free, O::of(first + line), value) };
                cursor += 1;
            }
            cursors[line] = I::of(cursor);
            if line % LINES_PER_REPORT == 0 {
                cx.report(Event::Busy)?;
            }
        }
    }
    Ok(())
}

/// Entries that several threads write, in slots that interleave.
#[derive(Clone, Copy)]
struct Slots<'a, I, V> {
    positions: *mut I,
    values: *mut V,
    len: usize,
    borrow: std::marker::PhantomData<&'a ()>,
}

// SAFETY: the only access is `write`, whose callers keep to slots of their own.
unsafe impl<I: Send, V: Send> Sync for Slots<'_, I, V> {}

impl<'a, I, V> Slots<'a, I, V> {
    fn new(positions: &'a mut [I], values: &'a mut [V]) -> Self {
        let len = positions.len().min(values.len());
        Self {
            positions: positions.as_mut_ptr(),
            values: values.as_mut_ptr(),
            len,
            borrow: Default::default(),
        }
    }

    /// # Safety
    /// No other thread may write this slot.
    #[inline(always)]
    unsafe fn write(&self, slot: usize, position: I, value: V) {
        assert!(slot < self.len);
        // Stores that miss the cache hold up all later ones.
        fetch(self.positions.wrapping_add(slot).cast::<u8>().wrapping_add(LINE));
        fetch(self.values.wrapping_add(slot).cast::<u8>().wrapping_add(LINE));
        // SAFETY: the slot is inside both arrays, and the caller's alone.
        unsafe {
            self.positions.add(slot).write(position);
            self.values.add(slot).write(value);
        }
    }
}
