//! Applying a fitted model to sparse rows: `A weightsᵀ * gain + bias`, with implicit centring.

use std::borrow::Cow;

use ndarray::{Array1, ArrayView1, ArrayViewMut2, Axis};

use super::products::{BATCH, Product, Side, values_of};
use super::times::Weights;
use crate::base::{Context, Error, Event, InstructionSet, Result, buffer, ensure_room, no_scratch};
use crate::data::{Dense, Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::pass::{Affine, Centre, Centring, transform_in_either_float};

/// Scores may be this many times smaller than the mean that is subtracted from them.
const MAX_CANCELLATION: f64 = 1e4;
/// The most entries whose weights are read in place, if each weight lies in a cache line of its own.
const FEW_ENTRIES: usize = 128;
/// The most for each feature, if a feature's weights lie together.
const FEW_PER_FEATURE: usize = 4;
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
        let by_feature = !weights.weights.is_row_major();
        // Reading the weights where they lie costs less than packing those of the columns that are used.
        let is_few = match by_feature {
            true => self.entries() <= FEW_PER_FEATURE * self.dim()[1],
            false => by_rows && self.entries() <= FEW_ENTRIES,
        };
        if is_few && !transposed {
            let rows = if by_rows {
                Cow::Borrowed(self)
            } else {
                Cow::Owned(self.to_canonical(cx)?.reoriented(cx)?)
            };
            let finite = rows.multiply_in_place(cx, &a.columns, weights, out.view_mut())?;
            return self.vouch::<T>(finite, !out.is_empty());
        }
        let compact = if transposed || by_feature { None } else { self.without_empty_columns(cx, 1)? };
        let finite = if let Some((compact, kept)) = compact {
            compact.multiply_compact(cx, &a.columns, &kept, weights, out.view_mut())?
        } else {
            let matrix = if by_rows { Cow::Borrowed(self) } else { self.to_canonical(cx)? };
            a.times(cx, &matrix, by_rows, weights, out.view_mut())?
        };
        self.vouch::<T>(finite, !out.is_empty())
    }

    /// The same for rows in CSR, in float64, with the weights read where they lie.
    fn multiply_in_place<T: Real>(
        &self,
        cx: &Context,
        features: &Side,
        weights: Weights,
        out: ArrayViewMut2<T>,
    ) -> Result<bool> {
        let (bias, k) = (centred_bias(cx, features, weights)?, out.ncols());
        let scratch = || buffer::<f64>(2 * k);
        let finite = cx.for_parts(self.flops(k), out, (Axis(0), 1), scratch, |scratch, rows, mut out| {
            let (sums, spare) = scratch.split_at_mut(k);
            let mut finite = true;
            for (row, out) in rows.zip(out.rows_mut()) {
                sums.fill(0.0);
                with_lines!(self, lines => {
                    let (positions, values) = lines.entries(lines.span(row));
                    for (j, value) in positions.iter().zip(values) {
                        let value = value.widen() * features.scale(j.at());
                        add_feature::<T>(cx.simd, sums, value, (weights.weights.t(), j.at()), spare);
                    }
                });
                if let Some(gain) = weights.gain {
                    sums.iter_mut().zip(gain).for_each(|(sum, gain)| *sum *= gain);
                }
                let out = out.into_slice().expect("the output is row-major");
                for ((out, sum), bias) in
                    out.iter_mut().zip(&*sums).zip(bias.as_slice().expect("it is contiguous"))
                {
                    *out = T::of(sum + bias);
                    finite &= out.abs() < T::infinity();
                }
                if row % BATCH == BATCH - 1 {
                    cx.report(Event::Busy)?;
                }
            }
            Ok(finite)
        })?;
        Ok(!finite.contains(&false))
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

/// Adds `value` times row j of `by_feature` to `sums`. Every layout gives the same bits.
fn add_feature<T: Real>(
    set: InstructionSet,
    sums: &mut [f64],
    value: f64,
    (by_feature, j): (Dense, usize),
    spare: &mut [f64],
) {
    fn add<W: Real>(set: InstructionSet, sums: &mut [f64], value: f64, weights: &[W]) {
        set.run(
            #[inline(always)]
            || sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += value * weight.widen()),
        )
    }
    match by_feature.row_slice::<T>(j) {
        Some(weights) => add(set, sums, value, weights),
        None => {
            by_feature.read_row(j, 0, spare);
            add(set, sums, value, spare)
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
