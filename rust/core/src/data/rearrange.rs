//! Private copies of a sparse matrix: sorted, selected, or with other values. Their contents do not depend on the
//! threads.

use std::borrow::Cow;

use super::{Index, Indices, Lines, Sparse, Values, with_lines};
use crate::base::{Context, Event, Result, buffer};
use crate::kernel::simd::Real;

/// Moving an entry takes as long as this many operations of a dense product.
pub(super) const FLOPS_PER_ENTRY: f64 = 100.0;
/// Lines between two checks for cancellation.
pub(super) const LINES_PER_REPORT: usize = 1024;

/// The arrays of a matrix that is being made.
pub(super) struct Arrays<I, V> {
    pub starts: Vec<I>,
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
        Sparse { indices, values: Values::owned(self.values), lines, lines_are_rows, canonical: true }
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

    /// Takes `pivot[j]` from column j, in a float64 copy of the values. `is_full` spares a column new entries.
    pub(crate) fn subtract(
        &mut self,
        cx: &Context,
        pivot: &[f64],
        is_full: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let columns = Vec::from_iter((0..pivot.len()).filter(|&j| pivot[j] != 0.0 && !is_full(j)));
        if !columns.is_empty() {
            *self = self.with_full_columns(cx, &columns)?;
        }
        self.map_values(cx, |_, column, value| value - pivot[column])
    }

    /// A canonical copy that stores the zeros of these columns, which are ascending.
    fn with_full_columns(&self, cx: &Context, columns: &[usize]) -> Result<Sparse<'static>> {
        let [count, length] = self.lines;
        let added = |line: usize| match self.lines_are_rows {
            true => columns.len(),
            false => columns.binary_search(&line).map_or(0, |_| length),
        };
        let place = |rank: usize| if self.lines_are_rows { columns[rank] } else { rank };
        with_lines!(self, lines => {
            let mut copy = Arrays::<i64, f64>::new(cx, (0..count).map(|line| lines.span(line).len() + added(line)))?;
            let mut out = copy.positions.iter_mut().zip(&mut copy.values);
            for line in 0..count {
                let mut stored = lines.iter(line).peekable();
                let mut zeros = (0..added(line)).map(|rank| (place(rank), 0.0)).peekable();
                while let Some((position, value)) = stored
                    .next_if(|entry| zeros.peek().is_none_or(|zero| entry.0 <= zero.0))
                    .or_else(|| zeros.next())
                {
                    let slot = out.next().expect("there is room for both");
                    (*slot.0, *slot.1) = (Index::of(position), value);
                }
                if line % LINES_PER_REPORT == 0 {
                    cx.report(Event::Busy)?;
                }
            }
            Ok(copy.without_repeats()?.into_matrix(length, self.lines_are_rows))
        })
    }

    /// Replaces the values by a float64 copy, which holds `map(row, column, value)`.
    pub(crate) fn map_values(
        &mut self,
        cx: &Context,
        map: impl Fn(usize, usize, f64) -> f64 + Sync,
    ) -> Result<()> {
        let values = with_lines!(self, lines => mapped(cx, lines, self.lines_are_rows, &map)?);
        self.values = Values::Double(values.into());
        Ok(())
    }
}

/// `map(row, column, value)` of each entry.
pub(super) fn mapped<I: Index, V: Real, T: Real>(
    cx: &Context,
    lines: Lines<I, V>,
    lines_are_rows: bool,
    map: impl Fn(usize, usize, f64) -> f64 + Sync,
) -> Result<Vec<T>> {
    let mut values = cx.buffer::<T>(lines.entry_count())?;
    let threads = cx.threads_for(FLOPS_PER_ENTRY * values.len() as f64);
    let mut rest = &mut values[..];
    let tasks = lines.balanced(threads, 1).into_iter().map(|share| {
        (share.clone(), rest.split_off_mut(..lines.slice(share).entry_count()).expect("all fit"))
    });
    cx.map(threads, tasks, |(share, out)| {
        let mut out = out.iter_mut();
        for line in share {
            for ((position, value), out) in lines.iter(line).zip(&mut out) {
                *out = T::of(if lines_are_rows {
                    map(line, position, value)
                } else {
                    map(position, line, value)
                });
            }
        }
        cx.report(Event::Busy)
    })?;
    Ok(values)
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
