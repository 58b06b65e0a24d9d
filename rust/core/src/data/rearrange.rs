//! Private copies of a sparse matrix: sorted, selected, or in the other orientation.
//!
//! A copy keeps float32 values and has 32-bit indices wherever it can. Its contents do not depend on the threads.

use std::borrow::Cow;
use std::ops::Range;

use super::{Index, Indices, Lines, Sparse, Values, with_lines};
use crate::base::{Context, Element, Event, Result, buffer};
use crate::kernel::prefetch::{fetch, fetch_cells};
use crate::kernel::simd::Real;
use crate::kernel::tile::LINE;

/// Moving an entry takes as long as this many operations of a dense product.
pub(super) const FLOPS_PER_ENTRY: f64 = 100.0;
/// Lines between two checks for cancellation.
const LINES_PER_REPORT: usize = 1024;

/// The arrays of a matrix that is being made.
pub(super) struct Arrays<I, V> {
    starts: Vec<I>,
    pub positions: Vec<I>,
    pub values: Vec<V>,
}

impl<I: Index, V: Real> Arrays<I, V> {
    /// Room for lines of these lengths.
    pub fn new(cx: &Context, lengths: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let mut starts = buffer::<I>(lengths.len() + 1)?;
        let mut end = 0;
        for (start, length) in starts[1..].iter_mut().zip(lengths) {
            end += length;
            *start = I::of(end);
        }
        Ok(Self { starts, positions: cx.buffer(end)?, values: cx.buffer(end)? })
    }

    /// The lines must be sorted, without repeats.
    pub fn into_matrix(self, length: usize, lines_are_rows: bool) -> Sparse<'static> {
        use bytemuck::cast_vec;
        let lines = [self.starts.len() - 1, length];
        let indices = match size_of::<I>() {
            4 => Indices::Narrow(cast_vec(self.starts).into(), cast_vec(self.positions).into()),
            _ => Indices::Wide(cast_vec(self.starts).into(), cast_vec(self.positions).into()),
        };
        let values = match V::ELEMENT {
            Element::F32 => Values::Single(cast_vec(self.values).into()),
            _ => Values::Double(cast_vec(self.values).into()),
        };
        Sparse { indices, values, lines, lines_are_rows, canonical: true }
    }

    /// Adds up the repeated entries of sorted lines. Their sums need float64.
    fn without_repeats(mut self) -> Result<Arrays<I, f64>> {
        let mut values = buffer::<f64>(self.values.len())?;
        let mut read = 0;
        let mut written = 0;
        for start in &mut self.starts[1..] {
            let first = written;
            for entry in read..start.at() {
                if written == first || self.positions[entry] != self.positions[written - 1] {
                    self.positions[written] = self.positions[entry];
                    written += 1;
                }
                values[written - 1] += self.values[entry].widen();
            }
            read = start.at();
            *start = I::of(written);
        }
        Ok(Arrays { starts: self.starts, positions: self.positions, values })
    }
}

impl Sparse<'_> {
    /// This matrix with sorted lines and no repeats: itself if it is so already.
    pub(crate) fn to_canonical(&self, cx: &Context) -> Result<Cow<'_, Self>> {
        if self.canonical {
            return Ok(Cow::Borrowed(self));
        }
        Ok(Cow::Owned(self.rebuilt(cx, self.lines, |line| line, |position| position)?))
    }

    /// A canonical copy of `count` lines of this `length`. Line i is `source(i)`, with its positions moved by
    /// `target`. No line may be taken twice.
    pub(crate) fn rebuilt(
        &self,
        cx: &Context,
        [count, length]: [usize; 2],
        source: impl Fn(usize) -> usize + Sync,
        target: impl Fn(usize) -> usize + Sync,
    ) -> Result<Sparse<'static>> {
        with_lines!(self, lines => {
            let mut copy = Arrays::new(cx, (0..count).map(|line| lines.span(source(line)).len()))?;
            Ok(match copy_sorted(cx, lines, &mut copy, &source, &target)? {
                true => copy.without_repeats()?.into_matrix(length, self.lines_are_rows),
                false => copy.into_matrix(length, self.lines_are_rows),
            })
        })
    }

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

    /// Takes `pivot[j]` from each entry of column j, in a float64 copy of the values.
    pub(crate) fn subtract(&mut self, cx: &Context, pivot: &[f64]) -> Result<()> {
        self.map_values(cx, |_, column, value| value - pivot[column])
    }

    /// Replaces the values by a float64 copy, which holds `map(row, column, value)`.
    pub(crate) fn map_values(
        &mut self,
        cx: &Context,
        map: impl Fn(usize, usize, f64) -> f64 + Sync,
    ) -> Result<()> {
        let mut values = cx.buffer::<f64>(self.entries())?;
        let threads = cx.threads_for(FLOPS_PER_ENTRY * values.len() as f64);
        let mut rest = &mut values[..];
        with_lines!(self, lines => {
            let tasks = lines.balanced(threads, 1).into_iter().map(|share| {
                (share.clone(), rest.split_off_mut(..lines.slice(share).entry_count()).expect("all fit"))
            });
            cx.map(threads, tasks, |(share, out)| {
                let mut out = out.iter_mut();
                for line in share {
                    for ((position, value), out) in lines.iter(line).zip(&mut out) {
                        *out = if self.lines_are_rows { map(line, position, value) } else { map(position, line, value) };
                    }
                }
                Ok(())
            })?
        });
        self.values = Values::Double(values.into());
        Ok(())
    }
}

/// Fills the lines of a copy, each in order of position. Says whether any position is repeated.
fn copy_sorted<I: Index, V: Real>(
    cx: &Context,
    lines: Lines<I, V>,
    copy: &mut Arrays<I, V>,
    source: &(dyn Fn(usize) -> usize + Sync),
    target: &(impl Fn(usize) -> usize + Sync),
) -> Result<bool> {
    let outline = Lines::<I, V> { starts: &copy.starts, positions: &[], values: &[] };
    let threads = cx.threads_for(FLOPS_PER_ENTRY * outline.entry_count() as f64);
    let mut positions = &mut copy.positions[..];
    let mut values = &mut copy.values[..];
    let tasks = outline.balanced(threads, 1).into_iter().map(|share| {
        let len = outline.slice(share.clone()).entry_count();
        (
            share,
            positions.split_off_mut(..len).expect("all fit"),
            values.split_off_mut(..len).expect("all fit"),
        )
    });
    let repeats = cx.map(threads, tasks, |(share, positions, values)| {
        let longest = share.clone().map(|line| outline.span(line).len()).max().unwrap_or(0);
        let mut entries = buffer::<(I, V)>(longest)?;
        let mut out = positions.iter_mut().zip(values);
        let mut repeats = false;
        for line in share {
            let (positions, values) = lines.entries(lines.span(source(line)));
            let entries = &mut entries[..positions.len()];
            for (entry, (position, &value)) in entries.iter_mut().zip(positions.iter().zip(values)) {
                *entry = (I::of(target(position.at())), value);
            }
            entries.sort_unstable_by_key(|&(position, _)| position);
            repeats |= !entries.is_sorted_by(|(before, _), (after, _)| before < after);
            for (&entry, (position, value)) in entries.iter().zip(&mut out) {
                (*position, *value) = entry;
            }
            if line % LINES_PER_REPORT == 0 {
                cx.report(Event::Busy)?;
            }
        }
        Ok(repeats)
    })?;
    Ok(repeats.contains(&true))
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
