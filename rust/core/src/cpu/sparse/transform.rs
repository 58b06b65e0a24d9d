//! Applying a fitted model to sparse rows: `A weightsᵀ * gain + bias`, with implicit centring.

use std::borrow::Cow;

use ndarray::{Array1, ArrayView1, ArrayViewMut2, Axis};

use super::products::{Product, Side, values_of};
use super::times::Weights;
use crate::base::{Context, Error, Result, buffer, ensure_room, no_scratch, zeros};
use crate::data::{Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::pass::{Affine, Centre, Centring, transform_in_either_float};

/// Scores may be this many times smaller than the mean that is subtracted from them.
const MAX_CANCELLATION: f64 = 1e4;
/// The most entries whose weights are read in place.
const FEW_ENTRIES: usize = 128;
/// The size of the scores is that of most of this many rows.
const SAMPLED_ROWS: usize = 16;

transform_in_either_float!(Sparse<'_>);

impl Sparse<'_> {
    /// Passes a finite result, and else names the cause.
    pub(super) fn vouch<T>(&self, finite: bool, shows_every_cell: bool) -> Result<()> {
        if !(finite && shows_every_cell) {
            self.bounds()?;
        }
        if finite { Ok(()) } else { Err(Error::overflow::<T>()) }
    }

    pub(super) fn apply_in<T: Real>(
        &self,
        cx: &Context,
        map: &Affine,
        mut out: ArrayViewMut2<T>,
    ) -> Result<()> {
        map.check(self.dim(), out.view(), map.weights.dim()[0])?;
        if self.needs_screening(&map.reading) {
            let reading = &map.reading;
            ensure_room(2 * values_of(reading))?;
            let map = Affine { reading: map.reading.unscreened(), ..map.clone() };
            let canonical = self.to_canonical(cx)?;
            return canonical.screened(cx, reading)?.apply_in(cx, &map, out);
        }
        let weights = Weights { weights: map.weights, gain: map.gain.as_ref(), bias: map.bias.as_ref() };
        let a = Product::of(&map.reading)?;
        self.multiply(cx, &a, map.reading.transposed, weights, out.view_mut())?;
        let Some(mean) = &a.columns.shift else { return Ok(()) };
        let largest = |most: f64, value: f64| value.abs().max(most);
        let mean = mean.iter().enumerate().map(|(j, mean)| mean * a.columns.scale(j)).fold(0.0, largest);
        let keeps_digits = |(i, scores): (usize, ArrayView1<T>)| {
            let least = mean * map.gain.as_ref().map_or(1.0, |gain| gain[i].abs()) / MAX_CANCELLATION;
            let large = scores.iter().take(SAMPLED_ROWS).filter(|score| score.widen().abs() >= least);
            2 * large.count() >= scores.len().min(SAMPLED_ROWS)
        };
        if out.columns().into_iter().enumerate().all(keeps_digits) {
            return Ok(());
        }
        // Some scores are tiny beside a mean that was subtracted from them. It comes off the columns that are
        // mostly stored first.
        let canonical = self.to_canonical(cx)?;
        ensure_room(values_of(&map.reading))?;
        let mut reading = map.reading.clone();
        let (Centring::Explicit(Centre { origin, .. }) | Centring::Implicit(Centre { origin, .. })) =
            &mut reading.centring
        else {
            unreachable!("there is a mean")
        };
        let mut pivot = buffer::<f64>(origin.len())?;
        let (rows, columns) = (self.dim()[0] as f64, canonical.summarize(cx, None, None)?);
        for ((pivot, point), column) in pivot.iter_mut().zip(origin).zip(&columns) {
            if 2.0 * column.count > rows {
                *pivot = std::mem::take(point);
            }
        }
        if pivot.iter().all(|&point| point == 0.0) {
            return Ok(());
        }
        let mut matrix = canonical.borrowed();
        matrix.subtract(cx, &pivot, |j| columns[j].count == rows)?;
        matrix.multiply(cx, &Product::of(&reading)?, false, weights, out)
    }

    /// [`Product::times`] for a matrix in any state, with a result that is finite.
    pub(super) fn multiply<T: Real>(
        &self,
        cx: &Context,
        a: &Product,
        transposed: bool,
        weights: Weights,
        mut out: ArrayViewMut2<T>,
    ) -> Result<()> {
        let by_rows = self.lines_are_rows != transposed;
        // Reading the weights where they lie costs less than packing those of the columns that are used.
        if by_rows && !transposed && self.entries() <= FEW_ENTRIES {
            let finite = self.multiply_few(cx, &a.columns, weights, out.view_mut())?;
            return self.vouch::<T>(finite, !out.is_empty());
        }
        let compact = if transposed { None } else { self.without_empty_columns(cx, 1)? };
        let finite = if let Some((compact, kept)) = compact {
            compact.multiply_compact(cx, &a.columns, &kept, weights, out.view_mut())?
        } else {
            let matrix = if by_rows { Cow::Borrowed(self) } else { self.to_canonical(cx)? };
            a.times(cx, &matrix, by_rows, weights, out.view_mut())?
        };
        self.vouch::<T>(finite, !out.is_empty())
    }

    /// The same for a few entries in rows, in float64.
    fn multiply_few<T: Real>(
        &self,
        cx: &Context,
        features: &Side,
        weights: Weights,
        mut out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        let bias = centred_bias(cx, features, weights)?;
        let entries = Vec::from_iter((0..out.nrows()).map(|row| with_lines!(self, lines => lines.span(row))));
        let (columns, values): (Vec<_>, Vec<_>) = with_lines!(self, lines => {
            let (positions, values) = lines.entries(0..self.entries());
            positions.iter().zip(values).map(|(j, value)| (j.at(), value.widen() * features.scale(j.at()))).unzip()
        });
        let mut gathered = zeros(out.ncols(), columns.len())?;
        weights.weights.gather(&columns, gathered.view_mut());
        let mut finite = true;
        for (span, out) in entries.into_iter().zip(out.rows_mut()) {
            let cells = gathered.as_slice().expect("it is row-major");
            for (i, out) in out.into_slice().expect("the output is row-major").iter_mut().enumerate() {
                let terms = cells[i * columns.len()..][span.clone()].iter().zip(&values[span.clone()]);
                let sum = terms.fold(0.0, |sum, (weight, value)| sum + weight * value);
                *out = T::of(sum * weights.gain.map_or(1.0, |gain| gain[i]) + bias[i]);
                finite &= out.is_finite();
            }
        }
        Ok(finite)
    }

    /// The same for a copy that has only the `kept` columns, so that the weights of the others are not packed.
    fn multiply_compact<T: Real>(
        &self,
        cx: &Context,
        features: &Side,
        kept: &[usize],
        weights: Weights,
        out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        let [k, p] = weights.weights.dim();
        let mut compact = cx.zeros::<f64>(k, kept.len())?;
        let flops = 64.0 * compact.len() as f64;
        cx.for_parts(flops, compact.view_mut(), (Axis(0), 1), no_scratch, |(), rows, mut out| {
            weights.weights.block(rows, 0..p).gather(kept, out.view_mut());
            if let Some(scale) = &features.scale {
                out.rows_mut()
                    .into_iter()
                    .for_each(|row| row.into_iter().zip(kept).for_each(|(cell, &j)| *cell *= scale[j]));
            }
            Ok(())
        })?;
        let bias = centred_bias(cx, features, weights)?;
        let weights = Weights { weights: compact.view().into(), bias: Some(&bias), ..weights };
        let plain = Product::new(Side::default(), false);
        match features.shift.is_some() || features.scale.is_some() {
            true => plain.times_in_double(cx, self, self.lines_are_rows, weights, out),
            false => plain.times(cx, self, self.lines_are_rows, weights, out),
        }
    }
}

/// The image of a row of zeros: the bias less the product with the mean, which all columns take part in.
fn centred_bias(
    cx: &Context,
    features: &Side,
    Weights { weights, gain, bias }: Weights,
) -> Result<Array1<f64>> {
    let [k, p] = weights.dim();
    let mut terms = bias.map_or_else(|| buffer(k).map(Array1::from), |bias| Ok(bias.clone()))?;
    let Some(mean) = &features.shift else { return Ok(terms) };
    let scratch = || buffer::<f64>(p).map(Array1::from);
    cx.for_parts(64.0 * (k * p) as f64, terms.view_mut(), (Axis(0), 1), scratch, |whole, rows, terms| {
        for (i, term) in rows.zip(terms) {
            weights.read_row(i, 0, whole.as_slice_mut().expect("it is contiguous"));
            features.scale.iter().for_each(|scale| *whole *= scale);
            *term -= whole.dot(mean) * gain.map_or(1.0, |gain| gain[i]);
        }
        Ok(())
    })?;
    Ok(terms)
}
