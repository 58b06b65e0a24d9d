//! A borrowed CSR or CSC matrix. A *line* is a row of the first and a column of the second.

use std::borrow::Cow;
use std::ops::Range;

use crate::base::{Context, Element, Result, ensure_room, require, split};
use crate::kernel::simd::Real;

/// Where each line starts, and the position of each stored value in its line.
#[derive(Clone, Debug)]
pub enum Indices<'a> {
    /// 32-bit starts and positions.
    Narrow(Cow<'a, [i32]>, Cow<'a, [i32]>),
    /// 64-bit starts and positions.
    Wide(Cow<'a, [i64]>, Cow<'a, [i64]>),
}

/// The stored values.
#[derive(Clone, Debug)]
pub enum Values<'a> {
    /// float32.
    Single(Cow<'a, [f32]>),
    /// float64.
    Double(Cow<'a, [f64]>),
}

impl Values<'static> {
    pub(super) fn owned<V: Real>(values: Vec<V>) -> Self {
        match V::ELEMENT {
            Element::F32 => Self::Single(bytemuck::cast_vec(values).into()),
            _ => Self::Double(bytemuck::cast_vec(values).into()),
        }
    }
}

/// A compressed sparse matrix. Positions may be unsorted, and repeated ones add up.
#[derive(Clone, Debug)]
pub struct Sparse<'a> {
    pub(crate) indices: Indices<'a>,
    pub(crate) values: Values<'a>,
    /// The number of lines, and their length.
    pub(crate) lines: [usize; 2],
    pub(crate) lines_are_rows: bool,
    /// Whether positions strictly increase within each line.
    pub(crate) canonical: bool,
}

/// A stored position.
pub(crate) trait Index: bytemuck::Pod + Ord + Send + Sync + Into<i64> {
    /// A position that fits this type.
    fn of(position: usize) -> Self;

    /// A negative position becomes a huge one, which no bounds check passes.
    #[inline(always)]
    fn at(self) -> usize {
        self.into() as usize
    }
}

impl Index for i32 {
    #[inline(always)]
    fn of(position: usize) -> Self {
        position as Self
    }
}

impl Index for i64 {
    #[inline(always)]
    fn of(position: usize) -> Self {
        position as Self
    }
}

/// The three arrays with their types known.
#[derive(Clone, Copy)]
pub(crate) struct Lines<'a, I, V> {
    pub starts: &'a [I],
    pub positions: &'a [I],
    pub values: &'a [V],
}

impl<'a, I: Index, V: Real> Lines<'a, I, V> {
    #[inline(always)]
    pub fn span(&self, line: usize) -> Range<usize> {
        self.starts[line].at()..self.starts[line + 1].at()
    }

    #[inline(always)]
    pub fn entries(&self, span: Range<usize>) -> (&'a [I], &'a [V]) {
        (&self.positions[span.clone()], &self.values[span])
    }

    /// The positions and values of a line.
    #[inline(always)]
    pub fn iter(&self, line: usize) -> impl Iterator<Item = (usize, f64)> + use<'a, I, V> {
        let (positions, values) = self.entries(self.span(line));
        positions.iter().zip(values).map(|(position, value)| (position.at(), value.widen()))
    }

    /// Where the entries of a sorted line reach `position`.
    #[inline(always)]
    pub fn seek(&self, line: usize, position: usize) -> usize {
        let span = self.span(line);
        span.start + self.positions[span].partition_point(|stored| stored.at() < position)
    }

    /// The number of lines.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of entries.
    pub fn entry_count(&self) -> usize {
        self.starts[self.count()].at() - self.starts[0].at()
    }

    /// Some of the lines, numbered from 0. Their entries keep their numbers.
    pub fn slice(&self, lines: Range<usize>) -> Self {
        Self { starts: &self.starts[lines.start..=lines.end], ..*self }
    }

    /// The work of a pass over the lines before this one, in entries.
    pub fn work_before(&self, line: usize) -> usize {
        /// Starting a line and finishing its result take as long as this many entries.
        const LINE_COST: usize = 8;
        self.starts[line].at() - self.starts[0].at() + LINE_COST * line
    }

    /// The first line with at least this much work before it.
    pub fn line_at(&self, work: usize) -> usize {
        let mut candidates = 0..self.count();
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match self.work_before(middle) < work {
                true => candidates.start = middle + 1,
                false => candidates.end = middle,
            }
        }
        candidates.start
    }

    /// At most `parts` ranges of lines that take about as long each. They start at multiples of `step`.
    pub fn balanced(&self, parts: usize, step: usize) -> Vec<Range<usize>> {
        let work = self.work_before(self.count());
        let cut = |part| self.line_at(work * part / parts).next_multiple_of(step).min(self.count());
        let cuts = Vec::from_iter((0..=parts).map(cut));
        cuts.windows(2).map(|pair| pair[0]..pair[1]).filter(|range| !range.is_empty()).collect()
    }
}

/// Evaluates `$body` with `$lines` bound to the typed [`Lines`] of a [`Sparse`].
macro_rules! with_lines {
    ($matrix:expr, $lines:ident => $body:expr) => {{
        use $crate::data::{Indices::*, Values::*};
        match (&$matrix.indices, &$matrix.values) {
            (Narrow(s, p), Single(v)) => with_lines!(@ s, p, v, $lines => $body),
            (Narrow(s, p), Double(v)) => with_lines!(@ s, p, v, $lines => $body),
            (Wide(s, p), Single(v)) => with_lines!(@ s, p, v, $lines => $body),
            (Wide(s, p), Double(v)) => with_lines!(@ s, p, v, $lines => $body),
        }
    }};
    (@ $s:ident, $p:ident, $v:ident, $lines:ident => $body:expr) => {{
        let $lines = $crate::data::Lines { starts: &$s[..], positions: &$p[..], values: &$v[..] };
        $body
    }};
}
pub(crate) use with_lines;

impl<'a> Sparse<'a> {
    /// Checks the arrays of a matrix of `shape`: CSR if `lines_are_rows`, else CSC.
    pub fn new(
        cx: &Context,
        shape: [usize; 2],
        lines_are_rows: bool,
        indices: Indices<'a>,
        values: Values<'a>,
    ) -> Result<Self> {
        let lines = if lines_are_rows { shape } else { [shape[1], shape[0]] };
        let mut matrix = Self { indices, values, lines, lines_are_rows, canonical: false };
        matrix.canonical = with_lines!(matrix, typed => check(cx, typed, lines)?);
        Ok(matrix)
    }

    /// Rows and columns.
    pub fn dim(&self) -> [usize; 2] {
        if self.lines_are_rows { self.lines } else { [self.lines[1], self.lines[0]] }
    }

    /// The type of the stored values.
    pub fn stored(&self) -> Element {
        if matches!(self.values, Values::Single(_)) { Element::F32 } else { Element::F64 }
    }

    /// The number of stored values.
    pub fn entries(&self) -> usize {
        with_lines!(self, lines => lines.starts[self.lines[0]].at())
    }

    /// The same matrix, with its arrays borrowed from this one.
    pub(crate) fn borrowed(&self) -> Sparse<'_> {
        let indices = match &self.indices {
            Indices::Narrow(starts, positions) => Indices::Narrow(starts[..].into(), positions[..].into()),
            Indices::Wide(starts, positions) => Indices::Wide(starts[..].into(), positions[..].into()),
        };
        let values = match &self.values {
            Values::Single(values) => Values::Single(values[..].into()),
            Values::Double(values) => Values::Double(values[..].into()),
        };
        Sparse { indices, values, ..*self }
    }

    /// A clone. It copies the arrays that this matrix owns.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        #[allow(clippy::ptr_arg)]
        fn owned_bytes<T: Clone>(array: &Cow<[T]>) -> usize {
            if let Cow::Owned(items) = array { size_of_val(&items[..]) } else { 0 }
        }
        let indices = match &self.indices {
            Indices::Narrow(starts, positions) => owned_bytes(starts) + owned_bytes(positions),
            Indices::Wide(starts, positions) => owned_bytes(starts) + owned_bytes(positions),
        };
        let values = match &self.values {
            Values::Single(values) => owned_bytes(values),
            Values::Double(values) => owned_bytes(values),
        };
        ensure_room((indices + values) / size_of::<f64>()).map(|()| self.clone())
    }

    /// Expands `out.len()` positions of a canonical line, from `first` on.
    pub(crate) fn read_line<T: Real>(&self, line: usize, first: usize, out: &mut [T]) {
        out.fill(T::zero());
        with_lines!(self, lines => {
            let (positions, values) = lines.entries(lines.seek(line, first)..lines.seek(line, first + out.len()));
            for (position, value) in positions.iter().zip(values) {
                out[position.at() - first] = T::of(value.widen());
            }
        })
    }
}

/// Refuses corrupt arrays, and says whether the matrix is canonical.
fn check<I: Index, V: Real>(cx: &Context, lines: Lines<I, V>, [count, length]: [usize; 2]) -> Result<bool> {
    let Lines { starts, positions, values } = lines;
    require!(
        starts.len() == count + 1,
        "X.indptr has {} entries; its shape needs {}",
        starts.len(),
        count + 1
    );
    require!(starts[0].at() == 0 && starts.is_sorted(), "X.indptr must start at 0 and never decrease");
    let entries = starts[count].at();
    require!(
        entries <= positions.len().min(values.len()),
        "X.indptr ends at {entries}, but X.indices has {} entries and X.data {}",
        positions.len(),
        values.len()
    );
    let threads = cx.threads_for(16.0 * entries as f64);
    let parts = cx.map(threads, split(count, threads), |range| {
        let all = &positions[starts[range.start].at()..starts[range.end].at()];
        let Some(&first) = all.first() else { return Ok(true) };
        let (low, high, descents) = cx.simd.run(
            #[inline(always)]
            || {
                let (mut low, mut high, mut descents) = (first, first, 0usize);
                for (&before, &after) in all.iter().zip(&all[1..]) {
                    (low, high) = (low.min(after), high.max(after));
                    descents += usize::from(after <= before);
                }
                (low, high, descents)
            },
        );
        for position in [low, high] {
            require!(position.at() < length, "X.indices holds {}, outside 0..{length}", position.into());
        }
        // In a canonical matrix positions descend only where a line starts.
        let later_lines = range.clone().map(|line| lines.span(line)).filter(|span| !span.is_empty()).skip(1);
        Ok(descents == later_lines.filter(|span| positions[span.start] <= positions[span.start - 1]).count())
    })?;
    Ok(parts.into_iter().all(|canonical| canonical))
}
