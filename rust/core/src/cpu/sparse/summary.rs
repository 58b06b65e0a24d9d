//! What one pass over the stored values says about each column.

use ndarray::Array1;

use crate::base::{Context, Error, Result, buffer};
use crate::data::{Sparse, Values, with_lines};

/// The entries of one column.
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Column {
    pub count: f64,
    pub sum: f64,
    pub squares: f64,
    /// One of the entries.
    pub sample: f64,
    /// What rounding has dropped from the sum (Kahan). An error in the mean would be a direction of its own.
    dropped: f64,
}

impl Column {
    #[inline(always)]
    fn add(&mut self, value: f64, scale: f64) {
        let x = value * scale;
        let (term, sum) = (x + self.dropped, self.sum + (x + self.dropped));
        *self = Self {
            count: self.count + 1.0,
            sum,
            dropped: term - (sum - self.sum),
            squares: self.squares + x * x,
            sample: value,
        };
    }
}

impl Sparse<'_> {
    /// The sums of each scaled column of a canonical matrix.
    pub(super) fn summarize(&self, cx: &Context, scale: Option<&Array1<f64>>) -> Result<Vec<Column>> {
        let (p, threads) = (self.dim()[1], cx.threads_for(32.0 * self.entries() as f64));
        let factor = |j: usize| scale.map_or(1.0, |scale| scale[j]);
        let parts = with_lines!(self, lines => cx.map(threads, lines.balanced(threads), |range| {
            let mut columns = buffer::<Column>(p)?;
            for line in range {
                if self.lines_are_rows {
                    lines.iter(line).for_each(|(j, value)| columns[j].add(value, factor(j)));
                } else {
                    let (mut column, factor) = (columns[line], factor(line));
                    lines.iter(line).for_each(|(_, value)| column.add(value, factor));
                    columns[line] = column;
                }
            }
            Ok(columns)
        }))?;
        let mut total = buffer::<Column>(p)?;
        for part in parts {
            for (total, part) in total.iter_mut().zip(part).filter(|(_, part)| part.count > 0.0) {
                let (count, sum, squares) =
                    (total.count + part.count, total.sum + part.sum, total.squares + part.squares);
                *total = Column { count, sum, squares, sample: part.sample, dropped: 0.0 };
            }
        }
        Ok(total)
    }

    /// Takes a value from each entry of its column, in a copy of the values.
    pub(crate) fn subtract(&mut self, pivot: &Array1<f64>) -> Result<()> {
        let (mut values, mut next) = (buffer(self.entries())?, 0);
        self.for_each(|_, column, value| (values[next], next) = (value - pivot[column], next + 1));
        self.values = Values::Double(values.into());
        Ok(())
    }

    /// Calls `visit` with the row, column and value of each entry.
    pub(super) fn for_each(&self, mut visit: impl FnMut(usize, usize, f64)) {
        with_lines!(self, lines => for line in 0..self.lines[0] {
            for (position, value) in lines.iter(line) {
                if self.lines_are_rows { visit(line, position, value) } else { visit(position, line, value) }
            }
        })
    }

    /// Whether no row has more than this many entries.
    pub(super) fn has_rows_within(&self, limit: usize) -> Result<bool> {
        let [n, p] = self.dim();
        if self.lines_are_rows {
            return Ok(with_lines!(self, lines => (0..n).all(|row| lines.span(row).len() <= limit)));
        }
        if p <= limit {
            return Ok(true);
        }
        let mut counts = buffer::<usize>(n)?;
        self.for_each(|row, _, _| counts[row] += 1);
        Ok(counts.iter().all(|&count| count <= limit))
    }

    /// [`Operator::extent`](crate::Operator::extent), for a canonical matrix.
    pub(super) fn bounds(&self) -> Result<[Array1<f64>; 2]> {
        let [n, p] = self.dim();
        let (mut low, mut high) =
            (Array1::from_elem(p, f64::INFINITY), Array1::from_elem(p, f64::NEG_INFINITY));
        let (mut counts, mut first_bad) = (buffer::<usize>(p)?, None);
        self.for_each(|row, column, value| {
            (low[column], high[column]) = (low[column].min(value), high[column].max(value));
            counts[column] += 1;
            if !value.is_finite() && first_bad.is_none_or(|(cell, _)| (row, column) < cell) {
                first_bad = Some(((row, column), value));
            }
        });
        if let Some(((row, column), value)) = first_bad {
            return Err(Error::NotFinite { row, column, value });
        }
        for j in (0..p).filter(|&j| counts[j] < n) {
            (low[j], high[j]) = (low[j].min(0.0), high[j].max(0.0));
        }
        Ok([low, high])
    }

    /// If most columns are empty: a canonical copy without them, but with at least `least`, and which it has.
    pub(super) fn without_empty_columns(
        &self,
        cx: &Context,
        least: usize,
    ) -> Result<Option<(Sparse<'static>, Vec<usize>)>> {
        /// With more entries than this for each column, the empty ones cost little.
        const CROWDED: usize = 64;
        let [n, p] = self.dim();
        if self.entries() / CROWDED > p {
            return Ok(None);
        }
        let mut slots = buffer::<u32>(p)?;
        self.for_each(|_, column, _| slots[column] = 1);
        let used = slots.iter().sum::<u32>() as usize;
        if 2 * used.max(least) > p {
            return Ok(None);
        }
        slots
            .iter_mut()
            .filter(|slot| **slot == 0)
            .take(least.saturating_sub(used))
            .for_each(|slot| *slot = 1);
        let kept: Vec<_> = (0..p).filter(|&j| slots[j] == 1).collect();
        (0..).zip(&kept).for_each(|(slot, &j)| slots[j] = slot);
        let compact = match self.lines_are_rows {
            true => self.rebuilt(cx, [n, kept.len()], |row| row, |column| slots[column] as usize)?,
            false => self.rebuilt(cx, [kept.len(), n], |column| kept[column], |row| row)?,
        };
        Ok(Some((compact, kept)))
    }
}
