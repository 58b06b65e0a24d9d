//! Distances of sparse rows from a model, in a time that follows the non-zeros.
//!
//! With the axes V and the scores `s = V a`, a row's squared residual is `‖a‖² - ‖s‖²`. Where that cancels, it is
//! split between a few heavy columns H, which hold most of the norm and are done explicitly, and the light ones L:
//!
//! ```text
//! ‖a - Vᵀs‖² = ‖a_H - V_Hᵀ s‖² + ‖a_L‖² - 2 (V_L a_L)ᵀ s + sᵀ (V_L V_Lᵀ) s
//! ```
//!
//! This holds for axes that float32 has left not quite orthonormal, and it rounds relative to the light part
//! alone. Rows for which that is still too much try again with more heavy columns, and at last with all.

use std::borrow::Cow;

use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut2, Axis, Zip};

use super::products::{Product, Side, values_of};
use crate::base::{Context, Event, Precision, Result, Stripes, buffer, chunks, ensure_room, no_scratch};
use crate::cpu::load::{Loader, Source};
use crate::data::{Dense, Sparse, with_lines};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::{Affine, Quadratic, Reading};

/// A residual found by subtraction must be this many roundings of its terms.
const MIN_ROUNDINGS: f64 = 1e5;
/// What counts as the rounding of a sum in float64. It is far above the real one, and above how far fitted float64
/// axes are from orthonormal, so that a residual keeps about ten digits.
const SUM_ROUNDING: f64 = 1e-10;
/// The heavy columns of the first split, and the factor by which they grow.
const FIRST_HEAVY: usize = 16;
const HEAVY_GROWTH: usize = 8;
/// A residual that is not yet known.
const OPEN: f64 = f64::NAN;

/// The residual, if it is clear of the rounding of terms of this size.
fn settled(residual: f64, rounding: f64) -> f64 {
    if residual >= MIN_ROUNDINGS * rounding { residual } else { OPEN }
}

/// The squared norms of centred rows, `‖x - μ‖² = ‖μ‖² + Σ x (x - 2 μ)` over the stored entries.
struct Norms<'a> {
    features: &'a Side,
    /// `‖μ‖²`.
    of_mean: f64,
}

impl<'a> Norms<'a> {
    fn new(features: &'a Side) -> Self {
        let means = features.shift.iter().flatten().enumerate();
        Self { features, of_mean: means.map(|(j, mean)| (mean * features.scale(j)).powi(2)).sum() }
    }

    fn of(&self, rows: &Sparse, i: usize) -> f64 {
        let term = |(j, value): (usize, f64)| {
            let scale = self.features.scale(j);
            let mean = self.features.shift.as_ref().map_or(0.0, |mean| mean[j] * scale);
            value * scale * (value * scale - 2.0 * mean)
        };
        self.of_mean + with_lines!(rows, lines => lines.iter(i).map(term).sum::<f64>())
    }
}

impl Sparse<'_> {
    pub(super) fn measure_in<T: Real>(
        &self,
        cx: &Context,
        form: &Quadratic,
        out: ArrayViewMut2<T>,
    ) -> Result<()> {
        let Affine { reading, weights: axes, gain, .. } = &form.map;
        form.map.check(self.dim(), out.view(), 1)?;
        let [n, k] = [self.dim()[0], axes.dim()[0]];
        let mut rows = self.to_canonical(cx)?;
        if rows.needs_screening(reading) {
            rows = Cow::Owned(rows.screened(cx, reading)?);
        }
        let reading = &reading.unscreened();
        if !rows.lines_are_rows {
            rows = Cow::Owned(rows.reoriented(cx)?);
        }
        let mut scores = cx.zeros::<f64>(n, k)?;
        ensure_room(values_of(reading))?;
        rows.apply_in(cx, &Affine::product(reading.clone(), *axes), scores.view_mut())?;
        let residuals = (form.outside != 0.0).then(|| rows.residuals(cx, form, &scores)).transpose()?;
        let gain = gain.clone().unwrap_or_else(|| Array1::ones(k));
        let finite =
            cx.for_parts(32.0 * (n * (k + 1)) as f64, out, (Axis(0), 1), no_scratch, |(), part, out| {
                let mut finite = true;
                for (i, out) in part.zip(out) {
                    let mut value =
                        form.constant + residuals.as_ref().map_or(0.0, |all| form.outside * all[i]);
                    if form.inside != 0.0 {
                        let add = |sum: f64, score: &f64, gain: &f64| sum + (score * gain).powi(2);
                        value += form.inside * Zip::from(scores.row(i)).and(&gain).fold(0.0, add);
                    }
                    *out = T::of(value);
                    finite &= out.is_finite();
                }
                Ok(finite)
            })?;
        rows.vouch::<T>(!finite.contains(&false), true)
    }

    /// The squared residual of each row of a canonical CSR matrix.
    fn residuals(&self, cx: &Context, form: &Quadratic, scores: &Array2<f64>) -> Result<Array1<f64>> {
        let Affine { ref reading, weights: axes, .. } = form.map;
        let [n, p] = self.dim();
        let features = Side::features(reading)?;
        let norms = Norms::new(&features);
        let rounding = axes.stored().epsilon().max(SUM_ROUNDING);
        let mut residuals = Array1::from(buffer::<f64>(n)?);
        cx.for_parts(self.flops(8), residuals.view_mut(), (Axis(0), 1), no_scratch, |(), part, out| {
            for (i, out) in part.zip(out) {
                let norm = norms.of(self, i);
                *out = settled(norm - scores.row(i).dot(&scores.row(i)), rounding * (norm + norms.of_mean));
            }
            Ok(())
        })?;
        let mut heavy = FIRST_HEAVY;
        loop {
            let is_open = |&i: &usize| residuals[i].is_nan();
            let mut open = buffer::<usize>((0..n).filter(is_open).count())?;
            open.iter_mut().zip((0..n).filter(is_open)).for_each(|(slot, i)| *slot = i);
            if open.is_empty() {
                return Ok(residuals);
            }
            let is_last = 2 * heavy >= p;
            let rows = self.rebuilt(cx, [open.len(), p], |i| open[i], |j| j)?;
            let split = Split::new(cx, &rows, reading, axes, if is_last { p } else { heavy })?;
            open.iter()
                .zip(split.residuals(cx, &rows, axes, form.reprojects)?)
                .for_each(|(&i, residual)| residuals[i] = residual);
            if is_last {
                return Ok(residuals);
            }
            heavy *= HEAVY_GROWTH;
        }
    }
}

/// A model, parted into heavy and light columns.
struct Split<'a> {
    reading: &'a Reading,
    /// The heavy columns.
    heavy: Vec<usize>,
    /// Each column's place among those, if it has one.
    slots: Vec<usize>,
    /// A with zeros in the heavy columns.
    light: Product,
    /// `V_Hᵀ`.
    forward: Tile<f64>,
    /// `-V_H`.
    back: Tile<f64>,
    /// `V_L V_Lᵀ`.
    light_gram: Tile<f64>,
}

impl<'a> Split<'a> {
    const LIGHT: usize = usize::MAX;

    /// The heavy columns are the `count` in which these rows and their mean are largest.
    fn new(cx: &Context, rows: &Sparse, reading: &'a Reading, axes: Dense, count: usize) -> Result<Self> {
        let [k, p] = axes.dim();
        let features = Side::features(reading)?;
        let columns = rows.summarize(cx, reading.scale.as_ref(), None)?;
        let energy = |j: usize| {
            let mean = features.shift.as_ref().map_or(0.0, |mean| mean[j] * features.scale(j));
            columns[j].squares + rows.dim()[0] as f64 * mean * mean
        };
        let mut heavy = buffer::<usize>(p)?;
        heavy.iter_mut().enumerate().for_each(|(j, column)| *column = j);
        if count < p {
            heavy.select_nth_unstable_by(count, |&i, &j| energy(j).total_cmp(&energy(i)));
            heavy.truncate(count);
        }
        let mut slots = buffer::<usize>(p)?;
        let mut scale = buffer::<f64>(p)?;
        let mut forward = Tile::<f64>::zeros(count, k)?;
        slots.fill(Self::LIGHT);
        scale.iter_mut().enumerate().for_each(|(j, scale)| *scale = features.scale(j));
        for (slot, &j) in heavy.iter().enumerate() {
            (slots[j], scale[j]) = (slot, 0.0);
            axes.t().read_row(j, 0, forward.row_mut(slot));
        }
        let mut back = Tile::<f64>::copy_of(forward.view().t())?;
        back.view_mut().mapv_inplace(|weight| -weight);
        let light_gram = Tile::copy_of(light_gram(cx, axes, &slots)?.view())?;
        let light = Product::new(Side { scale: Some(scale.into()), shift: features.shift }, false);
        Ok(Self { reading, heavy, slots, light, forward, back, light_gram })
    }

    /// A cell of A, centred explicitly.
    fn cell(&self, j: usize, value: f64) -> f64 {
        let scale = self.reading.scale.as_ref().map_or(1.0, |scale| scale[j]);
        self.reading
            .centre()
            .map_or(value * scale, |centre| (value - centre.origin[j]) * scale - centre.offset[j])
    }

    /// The squared residuals of some rows, or [`OPEN`].
    fn residuals(&self, cx: &Context, rows: &Sparse, axes: Dense, reprojects: bool) -> Result<Array1<f64>> {
        /// Cells of a tile of heavy columns.
        const TILE_CELLS: usize = 16 << 10;
        let [n, k, count] = [rows.dim()[0], axes.dim()[0], self.heavy.len()];
        let mut light_scores = cx.zeros::<f64>(n, k)?;
        rows.multiply(cx, &self.light, false, axes.into(), light_scores.view_mut())?;
        let norms = Norms::new(&self.light.columns);
        let light_norms = self.light_gram.view().diag().sqrt();
        let mut empty_row = buffer::<f64>(count)?;
        empty_row.iter_mut().zip(&self.heavy).for_each(|(cell, &j)| *cell = self.cell(j, 0.0));

        let mut residuals = Array1::from(buffer::<f64>(n)?);
        let height = (TILE_CELLS / count.max(k).max(1)).clamp(8, 128);
        let flops = rows.flops(8) + 4.0 * n as f64 * ((count + k) * k.max(8)) as f64;
        let scratch = || Ok([(); 3].map(|()| Tile::<f64>::empty()));
        cx.for_parts(flops, residuals.view_mut(), (Axis(0), 8), scratch, |[cells, scores, spread], part, mut out| {
            for (batch, out) in chunks(part, height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
                cells.reshape(batch.len(), count)?;
                for (row, i) in batch.clone().enumerate() {
                    let cells = cells.row_mut(row);
                    cells.copy_from_slice(&empty_row);
                    with_lines!(rows, lines => for (j, value) in lines.iter(i) {
                        cells.get_mut(self.slots[j]).into_iter().for_each(|cell| *cell = self.cell(j, value));
                    });
                }
                let none = &mut Prefetch::none();
                scores.assign(light_scores.slice_axis(Axis(0), batch.clone().into()))?;
                spread.reshape(batch.len(), k)?;
                gemm(cx.simd, scores.view_mut(), Update::Add, cells.view(), self.forward.panel(), none);
                gemm(cx.simd, cells.view_mut(), Update::Add, scores.view(), self.back.panel(), none);
                gemm(cx.simd, spread.view_mut(), Update::Replace, scores.view(), self.light_gram.panel(), none);
                for (row, (i, out)) in batch.zip(out).enumerate() {
                    let [cells, scores, spread] = [&*cells, scores, spread].map(|tile| ArrayView1::from(tile.row(row)));
                    let norm = norms.of(rows, i);
                    let light = norm - 2.0 * light_scores.row(i).dot(&scores) + spread.dot(&scores);
                    // A bound on ‖V_Lᵀ s‖ that no cancellation has lowered.
                    let reach = Zip::from(scores).and(&light_norms).fold(0.0, |sum, s, norm| sum + s.abs() * norm);
                    // The part of the residual r along the axes is `V r = V_H r_H + V_L a_L - V_L V_Lᵀ s`.
                    let along = || (cells.dot(&self.forward.view()) + light_scores.row(i) - spread).pow2().sum();
                    let heavy = cells.dot(&cells) - if reprojects { along() } else { 0.0 };
                    *out = settled((heavy + light).max(0.0), SUM_ROUNDING * (norm + norms.of_mean + reach * reach));
                }
                cx.report(Event::Busy)?;
            }
            Ok(())
        })?;
        Ok(residuals)
    }
}

/// `V_L V_Lᵀ`.
fn light_gram(cx: &Context, axes: Dense, slots: &[usize]) -> Result<Array2<f64>> {
    const HEIGHT: usize = 128;
    let [k, p] = axes.dim();
    let loader = Loader::<f64>::new(cx, Source::Dense(axes.t()), &Reading::plain(Precision::Double))?;
    let stripes = Stripes::new(p, HEIGHT, 2.0 * p as f64 * (k * (k + 16)) as f64, k * k * size_of::<f64>());
    let scratch = || Ok([Tile::empty(), Tile::empty()]);
    cx.sum(stripes, [k, k], scratch, |[tile, spare], stripe, total| {
        for columns in chunks(stripe, HEIGHT) {
            loader.load_rows(columns.clone(), 0..k, tile, spare)?;
            for (row, _) in columns.enumerate().filter(|&(_, j)| slots[j] != Split::LIGHT) {
                tile.row_mut(row).fill(0.0);
            }
            gemm(
                cx.simd,
                total.view_mut(),
                Update::Add,
                tile.view().t(),
                tile.panel(),
                &mut Prefetch::none(),
            );
            cx.report(Event::Busy)?;
        }
        Ok(())
    })
}
