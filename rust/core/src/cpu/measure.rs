//! Distances of rows from a model: `constant + inside ‖gain ∘ z‖² + outside ‖a - Wᵀz‖²`, where `z = W a`.
//!
//! Each residual is formed in its tile, so a small one keeps its digits.

use std::ops::Range;

use ndarray::{Array1, ArrayViewMut2, Axis};
use pulp::Simd;

use super::extent::first_not_finite;
use super::load::{Loader, Source};
use super::project::{ROW_STEP, Weights};
use crate::base::{Context, Element, Result, chunks, ensure_room};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::simd::{Real, dot, kernel, lanes, load};
use crate::kernel::tile::{Tile, padded};
use crate::pass::Quadratic;

/// A quadratic form, packed for a source.
pub struct Measure<'a, T> {
    a: Loader<'a, T>,
    form: &'a Quadratic<'a>,
    forward: Tile<T>,
    /// Minus the weights, if the residual counts.
    back: Option<Tile<T>>,
    gain: Vec<T>,
}

impl<'a, T: Real> Measure<'a, T> {
    pub fn new(cx: &Context, source: Source<'a>, form: &'a Quadratic) -> Result<Self> {
        let (weights, [k, p]) = (form.map.weights, form.map.weights.dim());
        let back = || {
            ensure_room(p)?;
            Weights::pack_whole(cx, weights.t(), Some(&Array1::from_elem(p, -1.0)))
        };
        Ok(Self {
            a: Loader::new(cx, source, &form.map.reading)?,
            form,
            forward: Weights::pack_whole(cx, weights, None)?,
            // Without components, only the residual can show a NaN.
            back: (form.outside != 0.0 || k == 0).then(back).transpose()?,
            gain: (0..k).map(|j| T::of(form.map.gain.as_ref().map_or(1.0, |gain| gain[j]))).collect(),
        })
    }

    /// Fills `out`, and says whether all of it is finite.
    pub fn all(&self, cx: &Context, out: ArrayViewMut2<T>) -> Result<bool> {
        let [n, p] = self.a.shape;
        let height = self.a.tile_height().next_multiple_of(2 * ROW_STEP);
        cx.begin_pass(n);
        let finite = cx.for_parts(
            4.0 * n as f64 * (p * padded::<T>(self.gain.len() + 1)) as f64,
            out,
            (Axis(0), 2 * ROW_STEP),
            || Ok([(); 3].map(|()| Tile::empty())),
            |tiles, task, out| {
                let out = out.into_slice().expect("the output is row-major");
                for (rows, out) in chunks(task, height).zip(out.chunks_mut(height)) {
                    self.rows(cx, rows, tiles, out)?;
                    cx.advance(out.len())?;
                }
                Ok(first_not_finite(out).is_none())
            },
        )?;
        Ok(!finite.contains(&false))
    }

    /// The form of some rows.
    pub fn rows(
        &self,
        cx: &Context,
        rows: Range<usize>,
        [tile, spare, scores]: &mut [Tile<T>; 3],
        out: &mut [T],
    ) -> Result<()> {
        let (p, k) = (self.a.shape[1], self.gain.len());
        let ahead = &mut self.a.ahead(rows.end..rows.end + rows.len(), 0..p, rows.len() * p * k);
        scores.reshape(rows.len(), k)?;
        self.a.load_rows(rows, 0..p, tile, spare)?;
        gemm(cx.simd, scores.view_mut(), Update::Replace, tile.view(), self.forward.panel(), ahead);
        if let Some(back) = &self.back {
            gemm(cx.simd, tile.view_mut(), Update::Add, scores.view(), back.panel(), ahead);
            if self.form.reprojects {
                spare.reshape(scores.dim()[0], k)?;
                gemm(cx.simd, spare.view_mut(), Update::Replace, tile.view(), self.forward.panel(), ahead);
                gemm(cx.simd, tile.view_mut(), Update::Add, spare.view(), back.panel(), ahead);
            }
        }
        evaluate(cx.simd, self, scores, tile, out);
        Ok(())
    }
}

kernel! {
    fn evaluate<T: Real>(simd: S, measure: &Measure<'_, T>, scores: &Tile<T>, residuals: &Tile<T>, out: &mut [T]) {
        let Quadratic { inside, outside, constant, .. } = *measure.form;
        for (i, out) in out.iter_mut().enumerate() {
            let mut value = constant;
            if inside != 0.0 {
                value += inside * squares(simd, scores.row(i), Some(&measure.gain)).widen();
            }
            if measure.back.is_some() {
                let mut squares = squares(simd, residuals.row(i), None).widen();
                // float32 squares may have left their range.
                if T::ELEMENT == Element::F32 && !(1e-25..f64::INFINITY).contains(&squares) {
                    squares = residuals.row(i).iter().map(|x| x.widen().powi(2)).sum();
                }
                value += outside * squares;
            }
            *out = T::of(value);
        }
    }
}

/// The sum of squares of the values, each times its gain.
#[inline(always)]
fn squares<S: Simd, T: Real>(simd: S, values: &[T], gains: Option<&[T]>) -> T {
    let (lanes, zero) = (lanes::<S, T>(), T::splat(simd, T::zero()));
    if gains.is_none() && values.len() >= 4 * lanes {
        return dot(simd, values, values);
    }
    assert!(gains.is_none_or(|gains| gains.len() == values.len()));
    let (mut sum, mut at) = (zero, 0);
    while at < values.len() {
        // SAFETY: each load is given the number of values that are left.
        let mut x = unsafe { load(simd, values.as_ptr().add(at), values.len() - at) };
        if let Some(gains) = gains {
            // SAFETY: as above.
            x = T::fma(simd, x, unsafe { load(simd, gains.as_ptr().add(at), gains.len() - at) }, zero);
        }
        (sum, at) = (T::fma(simd, x, x, sum), at + lanes);
    }
    T::total(simd, sum)
}
