//! What one pass over the stored values says about each column.

use ndarray::{Array1, ArrayViewMut1, Axis};

use crate::base::{Context, Error, Result, Stripes, buffer, no_scratch};
use crate::data::{Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::pass::RowWeights;

/// Summing an entry takes as long as this many operations of a dense product.
const FLOPS_PER_ENTRY: f64 = 512.0;

/// The entries of one column: their number in rows that count, and their weighted sums.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct Column {
    pub count: f64,
    pub sum: f64,
    pub squares: f64,
    /// What rounding has dropped from the sum (Kahan). An error in the mean would be a direction of its own.
    dropped: f64,
}

impl Column {
    #[inline(always)]
    fn add(&mut self, x: f64) {
        self.merge(Self { count: 1.0, sum: x, squares: x * x, dropped: -0.0 });
    }

    #[inline(always)]
    fn add_weighted(&mut self, x: f64, root: f64) {
        let weighed = root * x;
        self.merge(Self {
            count: f64::from(root * root > 0.0),
            sum: root * weighed,
            squares: weighed * weighed,
            dropped: -0.0,
        });
    }

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        let term = other.sum + (self.dropped + other.dropped);
        let sum = self.sum + term;
        let dropped = term - (sum - self.sum);
        *self = Self { count: self.count + other.count, sum, squares: self.squares + other.squares, dropped };
    }
}

impl Sparse<'_> {
    /// The sums of each scaled column of a canonical matrix.
    pub(super) fn summarize(
        &self,
        cx: &Context,
        scale: Option<&Array1<f64>>,
        weights: Option<&RowWeights>,
    ) -> Result<Vec<Column>> {
        let roots = weights.map(RowWeights::roots);
        let [n, p] = self.dim();
        let flops = FLOPS_PER_ENTRY * self.entries() as f64;
        let factor = |j: usize| scale.map_or(1.0, |scale| scale[j]);
        if !self.lines_are_rows {
            let mut columns = buffer::<Column>(p)?;
            cx.for_parts(
                flops,
                ArrayViewMut1::from(&mut columns),
                (Axis(0), 1),
                no_scratch,
                |(), part, out| {
                    with_lines!(self, lines => for (j, out) in part.zip(out) {
                        if let Some(roots) = roots {
                            lines.iter(j).for_each(|(i, x)| out.add_weighted(x * factor(j), roots[i]));
                            continue;
                        }
                        // Two chains hide the latency of one.
                        let [mut even, mut odd] = [Column::default(); 2];
                        let (pairs, last) = lines.values[lines.span(j)].as_chunks::<2>();
                        let factor = factor(j);
                        for &[x, y] in pairs {
                            even.add(x.widen() * factor);
                            odd.add(y.widen() * factor);
                        }
                        last.iter().for_each(|x| even.add(x.widen() * factor));
                        even.merge(odd);
                        *out = even;
                    });
                    Ok(())
                },
            )?;
            return Ok(columns);
        }
        cx.reduce(
            Stripes::new(n, 1, flops, p * size_of::<Column>()),
            no_scratch,
            |(), rows, mut used: Option<Vec<Column>>| {
                used.iter_mut().for_each(|columns| columns.fill(Column::default()));
                let mut columns = used.map_or_else(|| buffer(p), Ok)?;
                if let Some(roots) = roots {
                    with_lines!(self, lines => for i in rows {
                        lines.iter(i).for_each(|(j, x)| columns[j].add_weighted(x * factor(j), roots[i]));
                    });
                    return Ok(columns);
                }
                with_lines!(self, lines => {
                    let (positions, values) = lines.entries(lines.starts[rows.start].at()..lines.starts[rows.end].at());
                    for (position, value) in positions.iter().zip(values) {
                        columns[position.at()].add(value.widen() * factor(position.at()));
                    }
                });
                Ok(columns)
            },
            |left, right| {
                left.iter_mut().zip(right).for_each(|(left, right)| left.merge(*right));
                Ok(())
            },
        )
    }

    /// A cell of a canonical matrix.
    pub(super) fn entry(&self, row: usize, column: usize) -> f64 {
        let (line, position) = if self.lines_are_rows { (row, column) } else { (column, row) };
        with_lines!(self, lines => {
            let at = lines.seek(line, position);
            let is_stored = at < lines.span(line).end && lines.positions[at].at() == position;
            if is_stored { lines.values[at].widen() } else { 0.0 }
        })
    }

    /// The least and the greatest value in each column of a canonical matrix, or an error that names the first
    /// cell that is not finite.
    pub(in crate::cpu) fn bounds(&self) -> Result<[Array1<f64>; 2]> {
        let [n, p] = self.dim();
        let mut low = buffer::<f64>(p)?;
        let mut high = buffer::<f64>(p)?;
        let mut counts = buffer::<usize>(p)?;
        let mut first_bad = None;
        low.fill(f64::INFINITY);
        high.fill(f64::NEG_INFINITY);
        with_lines!(self, lines => for line in 0..self.lines[0] {
            for (position, value) in lines.iter(line) {
                let (row, column) = if self.lines_are_rows { (line, position) } else { (position, line) };
                (low[column], high[column]) = (low[column].min(value), high[column].max(value));
                counts[column] += 1;
                if !value.is_finite() && first_bad.is_none_or(|(cell, _)| (row, column) < cell) {
                    first_bad = Some(((row, column), value));
                }
            }
        });
        if let Some(((row, column), value)) = first_bad {
            return Err(Error::NotFinite { row, column, value });
        }
        for j in (0..p).filter(|&j| counts[j] < n) {
            (low[j], high[j]) = (low[j].min(0.0), high[j].max(0.0));
        }
        Ok([low, high].map(Array1::from))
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
        if self.entries() / CROWDED > p || 2 * least > p {
            return Ok(None);
        }
        let mut is_kept = buffer::<bool>(p)?;
        let mut used = 0;
        let mut mark = |column: usize| {
            used += usize::from(!std::mem::replace(&mut is_kept[column], true));
            2 * used > p
        };
        let mostly_used = with_lines!(self, lines => match self.lines_are_rows {
            true => lines.positions[..self.entries()].iter().any(|position| mark(position.at())),
            false => (0..p).filter(|&column| !lines.span(column).is_empty()).any(&mut mark),
        });
        if mostly_used {
            return Ok(None);
        }
        is_kept
            .iter_mut()
            .filter(|kept| !**kept)
            .take(least.saturating_sub(used))
            .for_each(|kept| *kept = true);
        let mut kept = buffer::<usize>(used.max(least))?;
        let mut slots = buffer::<usize>(p)?;
        for (slot, column) in (0..p).filter(|&column| is_kept[column]).enumerate() {
            (kept[slot], slots[column]) = (column, slot);
        }
        let compact = match self.lines_are_rows {
            true => self.rebuilt(cx, [n, kept.len()], |row| row, |column| slots[column])?,
            false => self.rebuilt(cx, [kept.len(), n], |column| kept[column], |row| row)?,
        };
        Ok(Some((compact, kept)))
    }
}
