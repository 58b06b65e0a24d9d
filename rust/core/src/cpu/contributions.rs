//! Each cell's part in its row's distance from a model. Tiles are in float64, whatever is written.

use std::ops::Range;

use ndarray::{Array1, ArrayViewMut2};

use super::extent::first_not_finite;
use super::load::{Loader, Source};
use super::project::Weights;
use crate::base::{Context, Error, Result, chunks, ensure_room, task_len};
use crate::data::{Dense, Sparse};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::{Contributions, Formula, Operator, Output};

impl Dense<'_> {
    /// Writes the contribution of each cell.
    pub fn contributions(&self, cx: &Context, form: &Contributions, out: Output) -> Result<()> {
        form.check(self.dim(), &out)?;
        write(cx, Source::Dense(*self), form, out, || self.extent_under(cx, &form.scores.reading).map(drop))
    }
}

impl Sparse<'_> {
    /// Writes the contribution of each cell, stored or not.
    pub fn contributions(&self, cx: &Context, form: &Contributions, out: Output) -> Result<()> {
        form.check(self.dim(), &out)?;
        let canonical = self.to_canonical(cx)?;
        let canonical = canonical.fit_for(cx, &form.scores.reading)?;
        write(cx, Source::Sparse(&canonical), form, out, || canonical.bounds().map(drop))
    }
}

/// `search` fails if the data has a cell that is not finite, and names it.
fn write(
    cx: &Context,
    source: Source,
    form: &Contributions,
    out: Output,
    search: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let axes = form.scores.weights;
    let [k, p] = axes.dim();
    // A copy of the reading, and the signs.
    ensure_room(4 * p)?;
    let (reading, signs) = (form.scores.reading.in_double(), Array1::from_elem(p, -1.0));
    let pass = Pass {
        a: Loader::new(cx, source, &reading)?,
        form,
        forward: Weights::pack_whole(cx, axes, None)?,
        minus_back: Weights::pack_whole(cx, axes.t(), Some(&signs))?,
        gain: form.scores.gain.clone().unwrap_or_else(|| Array1::ones(k)),
    };
    let (finite, overflow) = match out {
        Output::Single(out) => (pass.all(cx, out)?, Error::overflow::<f32>()),
        Output::Double(out) => (pass.all(cx, out)?, Error::overflow::<f64>()),
    };
    if finite { Ok(()) } else { search().and(Err(overflow)) }
}

struct Pass<'a> {
    a: Loader<'a, f64>,
    form: &'a Contributions<'a>,
    /// Vᵀ and -V.
    forward: Tile<f64>,
    minus_back: Tile<f64>,
    gain: Array1<f64>,
}

impl Pass<'_> {
    /// Fills `out`, and says whether all of it is finite.
    fn all<T: Real>(&self, cx: &Context, out: ArrayViewMut2<T>) -> Result<bool> {
        let [n, p] = self.a.shape;
        let out = out.into_slice().expect("the output is row-major");
        let height = self.a.tile_height();
        let threads = cx.threads_for(4.0 * (n * p) as f64 * (self.gain.len() + 8) as f64);
        let task_height = task_len(n, height, threads);
        cx.begin_pass(n);
        let tasks = chunks(0..n, task_height).zip(out.chunks_mut((task_height * p).max(1)));
        let scratch = || Ok([(); 3].map(|()| Tile::empty()));
        let finite = cx.map_with(threads, tasks, scratch, |tiles, (task, out)| {
            for (rows, out) in chunks(task, height).zip(out.chunks_mut(height * p)) {
                self.rows(cx, rows.clone(), tiles, out)?;
                if first_not_finite(out).is_some() {
                    return Ok(false);
                }
                cx.advance(rows.len())?;
            }
            Ok(true)
        })?;
        Ok(!finite.contains(&false))
    }

    fn rows<T: Real>(
        &self,
        cx: &Context,
        rows: Range<usize>,
        [cells, image, scores]: &mut [Tile<f64>; 3],
        out: &mut [T],
    ) -> Result<()> {
        let p = self.a.shape[1];
        let product = |out: &mut Tile<f64>, update, left: &Tile<f64>, right: &Tile<f64>| {
            gemm(cx.simd, out.view_mut(), update, left.view(), right.panel(), &mut Prefetch::none())
        };
        self.a.load_rows(rows.clone(), 0..p, cells, image)?;
        image.reshape(rows.len(), p)?;
        scores.reshape(rows.len(), self.gain.len())?;
        product(scores, Update::Replace, cells, &self.forward);
        let projections = match self.form.formula {
            Formula::SquaredResidual => 1,
            Formula::Hotelling => 0,
            Formula::Standardized { projections, .. } => projections,
        };
        if projections > 0 {
            product(cells, Update::Add, scores, &self.minus_back);
        }
        if self.form.scores.gain.is_some() {
            for i in 0..rows.len() {
                scores.row_mut(i).iter_mut().zip(&self.gain).for_each(|(t, gain)| *t = -*t * gain * gain);
            }
            product(image, Update::Replace, scores, &self.minus_back);
        }
        for _ in 1..projections {
            product(scores, Update::Replace, cells, &self.forward);
            product(cells, Update::Add, scores, &self.minus_back);
        }
        for (i, out) in out.chunks_mut(p).enumerate() {
            let row = out.iter_mut().zip(cells.row(i)).zip(image.row(i));
            match &self.form.formula {
                Formula::SquaredResidual => row.for_each(|((out, e), _)| *out = T::of(e * e)),
                Formula::Hotelling => row.for_each(|((out, x), w)| *out = T::of(x * w)),
                Formula::Standardized { outside, gain, .. } => {
                    let gain = gain.as_slice().expect("the gains are contiguous");
                    row.zip(gain).for_each(|(((out, e), w), gain)| *out = T::of((w + outside * e) * gain))
                }
            }
        }
        Ok(())
    }
}
