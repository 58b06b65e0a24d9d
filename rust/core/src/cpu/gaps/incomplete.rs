//! Applying a model to rows with gaps: each gap is taken at its conditional mean.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{ArrayViewMut2, Axis, s};
use pulp::Simd;

use super::posterior::Posterior;
use super::tiles::{GapLoader, GapTile};
use crate::base::{Context, Error, Result, chunks, ensure_room, require};
use crate::cpu::load::Source;
use crate::data::{Dense, Sparse};
use crate::kernel::simd::{Real, kernel};
use crate::kernel::systems::Systems;
use crate::kernel::tile::Tile;
use crate::pass::{Affine, Conditional, Output, Quadratic, Reading, check_length, transform_in_either_float};

/// Rows with gaps, and the model that fills those. Maps and forms must come from the same model.
///
/// ```
/// use seraplot::ndarray::{Array2, array};
/// use seraplot::{Context, Dense, IncompleteRows, Pca, PcaParams, Rank};
///
/// let (cx, data) = (Context::default(), array![[2.0, 1.0], [4.0, 2.0], [6.0, 3.0]]);
/// let params = PcaParams { rank: Rank::Count(1), ..Default::default() };
/// let pca = Pca::fit(&cx, &Dense::from(data.view()), &params)?;
///
/// let (row, mut filled) = (array![[8.0, f64::NAN]], Array2::<f64>::zeros((1, 2)));
/// let model = pca.model(false).conditional()?;
/// IncompleteRows::dense(&cx, row.view().into(), None, &model)?.impute(&cx, filled.view_mut().into())?;
/// assert!((filled[[0, 1]] - 4.0).abs() < 1e-9);
/// # Ok::<(), seraplot::Error>(())
/// ```
pub struct IncompleteRows<'a> {
    loader: GapLoader<'a>,
    posterior: Posterior,
    model: &'a Conditional,
}

struct Scratch {
    tile: GapTile,
    images: Tile<f64>,
    /// `log det M` of each row that has gaps.
    log_determinants: Vec<f64>,
}

impl<'a> IncompleteRows<'a> {
    /// Dense rows, whose gaps are NaN or the marker.
    pub fn dense(cx: &Context, x: Dense<'a>, marker: Option<f64>, model: &'a Conditional) -> Result<Self> {
        Self::new(cx, Source::Dense(x), marker, model)
    }

    /// Runs `work` on sparse rows. An absent entry is a zero.
    pub fn with_sparse<R>(
        cx: &Context,
        x: &Sparse,
        marker: Option<f64>,
        model: &Conditional,
        work: impl FnOnce(&IncompleteRows) -> Result<R>,
    ) -> Result<R> {
        let canonical = x.to_canonical(cx)?;
        work(&IncompleteRows::new(cx, Source::Sparse(&canonical), marker, model)?)
    }

    fn new(cx: &Context, source: Source<'a>, marker: Option<f64>, model: &'a Conditional) -> Result<Self> {
        let (columns, inputs) = (source.dim()[1], model.loadings.nrows());
        require!(columns == inputs, "X has {columns} columns, but the model expects {inputs}");
        model.reading.check_untransposed(source.dim())?;
        check_length("vector of constant units", model.constant_units.as_ref(), columns)?;
        let loader = GapLoader::new(cx, source, &model.reading, marker)?;
        Ok(Self { loader, posterior: Posterior::new(cx, model.loadings.view())?, model })
    }

    /// Writes X with each gap at its conditional mean.
    pub fn impute(&self, cx: &Context, out: Output) -> Result<()> {
        match out {
            Output::Single(out) => self.impute_in(cx, out),
            Output::Double(out) => self.impute_in(cx, out),
        }
    }

    /// Writes the log-density of each row's observed cells, given the form for that of a complete row.
    pub fn log_likelihood(&self, cx: &Context, form: &Quadratic, out: Output) -> Result<()> {
        match out {
            Output::Single(out) => self.log_likelihood_in(cx, form, out),
            Output::Double(out) => self.log_likelihood_in(cx, form, out),
        }
    }

    /// Shares out the tiles. `work` gets a context of one thread, and a tile that holds the values of X.
    fn for_tiles<T: Real>(
        &self,
        cx: &Context,
        out: ArrayViewMut2<T>,
        work: impl Fn(&Context, Range<usize>, &mut Scratch, ArrayViewMut2<T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let ([n, p], height) = (self.loader.shape, self.loader.tile_height());
        require!(out.nrows() == n, "the output must have {n} rows");
        let flops = n as f64 * (4 * p * (self.posterior.factors() + 8)) as f64;
        let scratch =
            || Ok(Scratch { tile: GapTile::new()?, images: Tile::empty(), log_determinants: vec![] });
        cx.begin_pass(n);
        cx.for_parts(flops, out, (Axis(0), height), scratch, |scratch, part, mut out| {
            let alone = Context::new(1, cx.simd, None);
            for (rows, out) in chunks(part, height).zip(out.axis_chunks_iter_mut(Axis(0), height)) {
                self.loader.load_stored(rows.clone(), &mut scratch.tile)?;
                work(&alone, rows.clone(), scratch, out).map_err(|error| error.below_row(rows.start))?;
                cx.advance(rows.len())?;
            }
            Ok(())
        })
        .map(drop)
    }

    /// Turns the values of X into complete rows of A. Errors count rows from the top of the tile.
    fn complete(&self, cx: &Context, rows: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        self.loader.shift(0..rows.len(), &mut scratch.tile)?;
        scratch.log_determinants.clear();
        scratch.log_determinants.resize(rows.len(), 0.0);
        let incomplete = Vec::from_iter((0..rows.len()).filter(|&i| !scratch.tile.gaps(i).is_empty()));
        if !incomplete.is_empty() && self.posterior.factors() > 0 {
            self.posterior.project(cx.simd, &scratch.tile, &mut scratch.images)?;
            fill(cx.simd, &self.posterior, &incomplete[..], scratch);
        }
        Ok(())
    }

    fn impute_in<T: Real>(&self, cx: &Context, out: ArrayViewMut2<T>) -> Result<()> {
        let GapLoader { origin, gain, offset, shape: [_, p], .. } = &self.loader;
        require!(out.ncols() == *p, "the output must have {p} columns");
        self.for_tiles(cx, out, |cx, rows, scratch, mut out| {
            out.zip_mut_with(&scratch.tile.cells.view(), |cell, &value| *cell = T::of(value));
            self.complete(cx, rows, scratch)?;
            for (i, mut out) in out.rows_mut().into_iter().enumerate() {
                for &j in scratch.tile.gaps(i) {
                    out[j] = T::of(origin[j] + (scratch.tile.cells.row(i)[j] + offset[j]) / gain[j]);
                    if !out[j].is_finite() {
                        return Err(Error::overflow::<T>());
                    }
                }
            }
            Ok(())
        })
    }

    fn apply_in<T: Real>(&self, cx: &Context, map: &Affine, out: ArrayViewMut2<T>) -> Result<()> {
        map.check(self.loader.shape, out.view(), map.weights.dim()[0])?;
        let map = &of_completed(map);
        self.for_tiles(cx, out, |cx, rows, scratch, out| {
            self.complete(cx, rows, scratch)?;
            Dense::from(scratch.tile.cells.view()).apply_in(cx, map, out)
        })
    }

    fn measure_in<T: Real>(&self, cx: &Context, form: &Quadratic, out: ArrayViewMut2<T>) -> Result<()> {
        form.map.check(self.loader.shape, out.view(), 1)?;
        let form = &Quadratic { map: of_completed(&form.map), ..*form };
        self.for_tiles(cx, out, |cx, rows, scratch, out| {
            self.complete(cx, rows, scratch)?;
            Dense::from(scratch.tile.cells.view()).measure_in(cx, form, out)
        })
    }

    /// `p(observed) = p(completed) / p(gaps at their mean | observed)`, and the covariance of m gaps has the
    /// determinant `σ²ᵐ det M₀ / det M`, with M₀ that of a complete row.
    fn log_likelihood_in<T: Real>(
        &self,
        cx: &Context,
        form: &Quadratic,
        out: ArrayViewMut2<T>,
    ) -> Result<()> {
        form.map.check(self.loader.shape, out.view(), 1)?;
        let form = &Quadratic { map: of_completed(&form.map), ..*form };
        ensure_room(self.model.loadings.len() + self.loader.shape[1])?;
        let complete = self.model.loadings.pow2().sum_axis(Axis(0)).mapv(f64::ln_1p).sum();
        let width = TAU.sqrt() * self.model.noise_deviation;
        let unit = |j: usize| self.model.constant_units.as_ref().map_or(1.0, |units| units[j]);
        let gains = self.loader.gain.iter().enumerate();
        let log_widths = Vec::from_iter(gains.map(|(j, gain)| (width / (gain.abs() * unit(j))).ln()));
        self.for_tiles(cx, out, |cx, rows, scratch, mut out| {
            self.complete(cx, rows, scratch)?;
            Dense::from(scratch.tile.cells.view()).measure_in(cx, form, out.view_mut())?;
            for (i, value) in out.slice_mut(s![.., 0]).iter_mut().enumerate() {
                let gaps = scratch.tile.gaps(i);
                if gaps.len() == self.loader.used {
                    *value = T::zero();
                } else if !gaps.is_empty() {
                    let widths: f64 = gaps.iter().map(|&j| log_widths[j]).sum();
                    *value = T::of(value.widen() + widths + (complete - scratch.log_determinants[i]) / 2.0);
                }
            }
            Ok(())
        })
    }
}

transform_in_either_float!(IncompleteRows<'_>);

/// The same map for rows that are centred and scaled already.
fn of_completed<'m>(map: &Affine<'m>) -> Affine<'m> {
    let (gain, bias) = (map.gain.clone(), map.bias.clone());
    Affine { reading: Reading::plain(map.reading.precision), weights: map.weights, gain, bias }
}

kernel! {
    fn fill<>(simd: S, posterior: &Posterior, rows: &[usize], scratch: &mut Scratch) {
        fill_in(simd, posterior, rows, scratch)
    }
}

/// Writes `wⱼ · z` into each gap of these rows. That is linear in r, so the rows need not be divided by σ.
#[inline(always)]
fn fill_in<S: Simd>(simd: S, posterior: &Posterior, rows: &[usize], scratch: &mut Scratch) {
    let Scratch { tile, images, log_determinants } = scratch;
    let mut systems = Systems::new(simd, posterior.factors());
    let mut matrix = Vec::new();
    for batch in rows.chunks(Systems::<S>::LANES) {
        posterior.solve(simd, tile, images, batch, &mut systems, &mut matrix);
        for (lane, &i) in batch.iter().enumerate() {
            log_determinants[i] = systems.log_determinant(lane);
            let (row, gaps) = tile.row_mut(i);
            for &j in gaps {
                row[j] =
                    posterior.loadings.row(j).iter().zip(systems.solution(lane)).map(|(w, z)| w * z).sum();
            }
        }
    }
}
