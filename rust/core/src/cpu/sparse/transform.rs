//! Applying a fitted model to sparse rows: `A weightsᵀ * gain + bias`, with implicit centring.

use std::borrow::Cow;

use ndarray::{Array1, ArrayView1, ArrayViewMut2, Axis};

use super::products::{Product, Side, values_of};
use super::times::Weights;
use crate::base::{Context, Error, Result, buffer, ensure_room, no_scratch};
use crate::data::Sparse;
use crate::kernel::simd::Real;
use crate::pass::{Affine, Centre, Centring, transform_in_either_float};

/// Scores may be this many times smaller than the mean that is subtracted from them.
const MAX_CANCELLATION: f64 = 1e4;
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
        let compact = if transposed { None } else { self.without_empty_columns(cx, 1)? };
        let finite = if let Some((compact, kept)) = compact {
            compact.multiply_compact(cx, &a.columns, &kept, weights, out.view_mut())?
        } else {
            let matrix = if by_rows { Cow::Borrowed(self) } else { self.to_canonical(cx)? };
            a.times(cx, &matrix, by_rows, weights, out.view_mut())?
        };
        self.vouch::<T>(finite, !out.is_empty())
    }

    /// The same for a copy that has only the `kept` columns, so that the weights of the others are not packed.
    /// Centring, which they take part in, joins the bias.
    fn multiply_compact<T: Real>(
        &self,
        cx: &Context,
        features: &Side,
        kept: &[usize],
        Weights { weights, gain, bias }: Weights,
        out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        let [k, p] = weights.dim();
        let mut compact = cx.zeros::<f64>(k, kept.len())?;
        let flops = 64.0 * (k * (kept.len() + features.shift.as_ref().map_or(0, |_| p))) as f64;
        let biases =
            cx.for_parts(flops, compact.view_mut(), (Axis(0), 1), no_scratch, |(), rows, mut out| {
                let mut whole = Array1::from(buffer::<f64>(features.shift.as_ref().map_or(0, |_| p))?);
                let mut biases = Vec::new();
                for (i, out) in rows.zip(out.rows_mut()) {
                    for (out, &j) in out.into_iter().zip(kept) {
                        weights.read_row(i, j, std::slice::from_mut(out));
                        *out *= features.scale(j);
                    }
                    let mut term = bias.map_or(0.0, |bias| bias[i]);
                    if let Some(mean) = &features.shift {
                        weights.read_row(i, 0, whole.as_slice_mut().expect("it is contiguous"));
                        features.scale.iter().for_each(|scale| whole *= scale);
                        term -= whole.dot(mean) * gain.map_or(1.0, |gain| gain[i]);
                    }
                    biases.push(term);
                }
                Ok(biases)
            })?;
        let bias = Array1::from(biases.concat());
        let weights = Weights { weights: compact.view().into(), gain, bias: Some(&bias) };
        let plain = Product::new(Side::default(), false);
        match features.shift.is_some() || features.scale.is_some() {
            true => plain.times_in_double(cx, self, self.lines_are_rows, weights, out),
            false => plain.times(cx, self, self.lines_are_rows, weights, out),
        }
    }
}
