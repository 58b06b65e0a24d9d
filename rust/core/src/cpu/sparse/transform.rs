//! Applying a fitted model to sparse rows.

use std::borrow::Cow;

use ndarray::{Array1, ArrayViewMut2, Axis};

use super::products::Product;
use crate::base::{Context, Error, Event, Result, zeros};
use crate::cpu::load::Source;
use crate::cpu::measure::Measure;
use crate::cpu::project::finish;
use crate::data::Sparse;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::{Affine, Centre, Centring, Quadratic, Reading, transform_in_either_float};

/// A residual found by subtraction must be this many roundings of its terms, or it is formed explicitly.
const MIN_ROUNDINGS: f64 = 1e5;
/// Scores may be this many times smaller than the mean that is subtracted from them.
const MAX_CANCELLATION: f64 = 1e4;
/// The size of the scores is judged from this many.
const SAMPLED_SCORES: usize = 1024;

impl Sparse<'_> {
    /// Passes a finite result, and else names the cause.
    fn vouch<T>(&self, finite: bool, shows_every_cell: bool) -> Result<()> {
        if !(finite && shows_every_cell) {
            self.bounds()?;
        }
        if finite { Ok(()) } else { Err(Error::overflow::<T>()) }
    }

    /// Applies the map without its bias to a copy that has only the `kept` columns, so that the weights of
    /// the others are not packed. Returns what centring adds to every row.
    fn apply_compact<T: Real>(
        &self,
        cx: &Context,
        kept: &[usize],
        map: &Affine,
        out: ArrayViewMut2<T>,
    ) -> Result<Array1<f64>> {
        let (k, scale) = (map.weights.dim()[0], map.reading.scale.as_ref());
        let mut weights = zeros::<f64>(k, kept.len())?;
        for ((i, slot), weight) in weights.indexed_iter_mut() {
            map.weights.read_row(i, kept[slot], std::slice::from_mut(weight));
        }
        let reading = Reading {
            centring: Centring::None,
            scale: scale.map(|scale| scale.select(Axis(0), kept)),
            ..map.reading
        };
        Product::new(self, &reading).times(cx, weights.view().into(), map.gain.as_ref(), out)?;
        let mut shift = Array1::zeros(k);
        if let Some(mean) = scaled_mean(&map.reading) {
            for (i, shift) in shift.iter_mut().enumerate() {
                *shift =
                    -map.weights.row_to_array(i).dot(&mean) * map.gain.as_ref().map_or(1.0, |gain| gain[i]);
            }
        }
        Ok(shift)
    }
}

fn scaled_mean(reading: &Reading) -> Option<Array1<f64>> {
    Some(reading.centre()?.scaled(reading.scale.as_ref()))
}

transform_in_either_float!(Sparse<'_>);

impl Sparse<'_> {
    fn apply_in<T: Real>(&self, cx: &Context, map: &Affine, mut out: ArrayViewMut2<T>) -> Result<()> {
        map.check(self.dim(), out.view(), map.weights.dim()[0])?;
        self.apply_implicitly(cx, map, out.view_mut())?;
        let Some(mean) = scaled_mean(&map.reading).filter(|_| !map.reading.transposed) else { return Ok(()) };
        let largest = |most: f64, value: f64| value.abs().max(most);
        let gain = map.gain.as_ref().map_or(1.0, |gain| gain.iter().copied().fold(0.0, largest));
        let scores = out.iter().take(SAMPLED_SCORES).map(|score| score.widen()).fold(0.0, largest);
        if mean.iter().copied().fold(0.0, largest) * gain <= MAX_CANCELLATION * scores {
            return Ok(());
        }
        // The scores are tiny beside a mean that was subtracted from them. It comes off full columns first.
        let (mut matrix, mut map) = (self.to_canonical(cx)?.into_owned(), map.clone());
        let (Centring::Explicit(Centre { origin, .. }) | Centring::Implicit(Centre { origin, .. })) =
            &mut map.reading.centring
        else {
            unreachable!("there is a mean")
        };
        let columns = matrix.summarize(cx, None)?;
        let pivot = columns
            .iter()
            .zip(&*origin)
            .map(|(column, &point)| if column.count == self.dim()[0] as f64 { point } else { 0.0 })
            .collect();
        matrix.subtract(&pivot)?;
        *origin -= &pivot;
        matrix.apply_implicitly(cx, &map, out)
    }

    /// Centring is a correction to the product with the stored values.
    fn apply_implicitly<T: Real>(&self, cx: &Context, map: &Affine, mut out: ArrayViewMut2<T>) -> Result<()> {
        let mut bias = map.bias.clone();
        let compact = if map.reading.transposed { None } else { self.without_empty_columns(cx, 1)? };
        if let Some((compact, kept)) = compact {
            let shift = compact.apply_compact(cx, &kept, map, out.view_mut())?;
            bias = Some(bias.iter().fold(shift, |shift, bias| shift + bias));
        } else {
            let by_rows = self.lines_are_rows != map.reading.transposed;
            let matrix = if by_rows { Cow::Borrowed(self) } else { self.to_canonical(cx)? };
            Product::new(&matrix, &map.reading).times(cx, map.weights, map.gain.as_ref(), out.view_mut())?;
        }
        let bias = bias.map(|bias| bias.iter().map(|&term| T::of(term)).collect::<Vec<_>>());
        self.vouch::<T>(finish(cx.simd, out.view_mut(), bias.as_deref()), !out.is_empty())
    }

    fn measure_in<T: Real>(&self, cx: &Context, form: &Quadratic, mut out: ArrayViewMut2<T>) -> Result<()> {
        let Affine { reading, weights, gain, .. } = &form.map;
        form.map.check(self.dim(), out.view(), 1)?;
        let (matrix, [n, p]) = (self.to_canonical(cx)?, self.dim());
        let mut scores = zeros::<f64>(n, weights.dim()[0])?;
        matrix.apply_in(cx, &Affine::product(reading.clone(), *weights), scores.view_mut())?;

        let mean = scaled_mean(reading).unwrap_or_else(|| Array1::zeros(p));
        let mean_norm = mean.dot(&mean);
        let mut norms = Array1::from_elem(n, mean_norm);
        if form.outside != 0.0 {
            matrix.for_each(|i, j, value| {
                let x = value * reading.scale.as_ref().map_or(1.0, |scale| scale[j]);
                norms[i] += x * (x - 2.0 * mean[j]);
            });
        }
        let gain = gain.clone().unwrap_or_else(|| Array1::ones(scores.ncols()));
        // Fitted float64 axes are orthonormal to about 1e-12 at worst.
        let rounding = MIN_ROUNDINGS * weights.stored().epsilon().max(1e-12);
        let (mut explicit, mut tiles) = (None, [(); 3].map(|()| Tile::empty()));
        for (i, scores) in scores.rows().into_iter().enumerate() {
            let image: f64 = scores.iter().zip(&gain).map(|(score, gain)| (score * gain).powi(2)).sum();
            let residual = if form.outside == 0.0 { 0.0 } else { norms[i] - scores.dot(&scores) };
            let mut value = [form.inside * image + form.outside * residual + form.constant];
            if form.outside != 0.0 && residual < rounding * (norms[i] + mean_norm) {
                let measure = match &mut explicit {
                    Some(measure) => measure,
                    None => explicit.insert(Measure::new(cx, Source::Sparse(&matrix), form)?),
                };
                measure.rows(cx, i..i + 1, &mut tiles, &mut value)?;
                cx.report(Event::Busy)?;
            }
            out[[i, 0]] = T::of(value[0]);
        }
        self.vouch::<T>(finish(cx.simd, out, None), true)
    }
}
