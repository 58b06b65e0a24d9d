//! Copies of a sparse matrix with some of its columns, or with each column clipped and scaled.

use std::borrow::Cow;

use super::rearrange::{Arrays, FLOPS_PER_ENTRY, mapped};
use super::{Index, Indices, Lines, Sparse, Values, with_lines};
use crate::base::{Context, Event, Result, buffer, ensure_room, require, with_capacity};
use crate::kernel::simd::Real;

/// The map `x -> clamp(x, low, high) / divisor` of one column.
#[derive(Clone, Copy, Debug)]
pub struct Clip {
    /// The least value that is kept.
    pub low: f64,
    /// The greatest.
    pub high: f64,
    /// It applies after them.
    pub divisor: f64,
}

impl<'a> Sparse<'a> {
    /// The columns for which `kept` is true.
    pub fn select_columns(&self, cx: &Context, kept: &[bool]) -> Result<Sparse<'static>> {
        let p = self.dim()[1];
        require!(kept.len() == p, "the mask has {} entries, but X has {p} columns", kept.len());
        let mut columns = with_capacity(p)?;
        columns.extend((0..p).filter(|&column| kept[column]));
        if !self.lines_are_rows {
            return self.rebuilt(cx, [columns.len(), self.lines[1]], |line| columns[line], |row| row);
        }
        let copy = with_lines!(self, lines => filtered(cx, lines, kept)?.into_matrix(columns.len(), true));
        Ok(Sparse { canonical: self.canonical, ..copy })
    }

    /// Each value x becomes `clip(x) - clip(0)`. Zeros so stay zeros, and centring removes the second term.
    pub fn clip_columns(&self, cx: &Context, clips: &[Clip]) -> Result<Sparse<'_>> {
        let p = self.dim()[1];
        require!(clips.len() == p, "there are {} ranges, but X has {p} columns", clips.len());
        require!(clips.iter().all(|clip| clip.low <= clip.high), "a range to clip to is empty");
        // Repeated entries must add up first.
        let matrix = match self.to_canonical(cx)? {
            Cow::Borrowed(matrix) => matrix.borrowed(),
            Cow::Owned(matrix) => matrix,
        };
        let values = with_lines!(matrix, lines => clipped(cx, lines, self.lines_are_rows, clips)?);
        Ok(Sparse { values, ..matrix })
    }

    /// Its arrays.
    pub fn into_arrays(self) -> (Indices<'a>, Values<'a>) {
        (self.indices, self.values)
    }
}

/// The entries whose positions are kept, with those numbered anew.
fn filtered<I: Index, V: Real>(cx: &Context, lines: Lines<I, V>, kept: &[bool]) -> Result<Arrays<I, V>> {
    let mut renumbered = buffer::<I>(kept.len())?;
    let mut count = 0;
    for (position, &is_kept) in renumbered.iter_mut().zip(kept) {
        *position = I::of(count);
        count += usize::from(is_kept);
    }
    let threads = cx.threads_for(FLOPS_PER_ENTRY * lines.entry_count() as f64);
    let shares = lines.balanced(threads, 1);
    let lengths = cx.map(threads, shares.clone(), |share| {
        let mut lengths = buffer::<usize>(share.len())?;
        for (length, line) in lengths.iter_mut().zip(share) {
            *length = lines.positions[lines.span(line)].iter().filter(|position| kept[position.at()]).count();
        }
        cx.report(Event::Busy).map(|()| lengths)
    })?;
    ensure_room(lines.count())?;
    let mut copy = Arrays::new(cx, lengths.concat().into_iter())?;
    let mut positions = &mut copy.positions[..];
    let mut values = &mut copy.values[..];
    let tasks = shares.into_iter().zip(&lengths).map(|(share, lengths)| {
        let len = lengths.iter().sum();
        let from = lines.entries(lines.starts[share.start].at()..lines.starts[share.end].at());
        (
            from,
            positions.split_off_mut(..len).expect("all fit"),
            values.split_off_mut(..len).expect("all fit"),
        )
    });
    cx.map(threads, tasks, |((old_positions, old_values), positions, values)| {
        // Every entry is written, and the next overwrites one that is not kept: a branch would be mispredicted.
        let mut written = 0;
        for (position, &value) in old_positions.iter().zip(old_values) {
            if written >= positions.len() {
                break;
            }
            positions[written] = renumbered[position.at()];
            values[written] = value;
            written += usize::from(kept[position.at()]);
        }
        cx.report(Event::Busy)
    })?;
    Ok(copy)
}

fn clipped<I: Index, V: Real>(
    cx: &Context,
    lines: Lines<I, V>,
    lines_are_rows: bool,
    clips: &[Clip],
) -> Result<Values<'static>> {
    let clip = |_, column: usize, value: f64| {
        let Clip { low, high, divisor } = clips[column];
        (value.clamp(low, high) - 0f64.clamp(low, high)) / divisor
    };
    mapped(cx, lines, lines_are_rows, clip).map(Values::owned::<V>)
}
