//! One PCA for each matrix of a stack.
//!
//! Small matrices are fitted eight at a time, one in each vector lane. Large ones, and those of extreme scale, go
//! to [`Pca::fit`]. The shape and a matrix's own values decide its result: neither threads nor neighbours do.

mod group;
mod load;

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView1};
use pulp::Simd;

use self::group::Group;
use self::load::Loader;
use super::{Pca, PcaParams, Rank};
use crate::base::{Context, Error, Event, Observer, Result, chunks, require, task_len, zeros};
use crate::data::{Dense, Stack};
use crate::kernel::lanes::LANES;
use crate::kernel::simd::{axpy, dot, kernel};
use crate::solver::sign;

/// The longest short side, and the most cells, at which lanes are quicker than [`Pca::fit`].
const MAX_LANE_ORDER: usize = 32;
const MAX_LANE_CELLS: usize = 1 << 14;
/// Matrices of more cells are fitted one after another, each on all threads, to bound the memory in use.
const MAX_SHARED_CELLS: usize = 1 << 21;
/// Cells that are read between checks for cancellation.
const CELLS_PER_REPORT: usize = 1 << 16;

/// The fits of b matrices. The fields are those of [`Pca`], with one more leading axis.
#[derive(Clone, Debug)]
pub struct BatchPca {
    /// b × p.
    pub mean: Array2<f64>,
    /// b × k × p.
    pub components: Array3<f64>,
    /// b × k.
    pub explained_variance: Array2<f64>,
    /// b × k.
    pub explained_variance_ratio: Array2<f64>,
}

impl BatchPca {
    /// Fits `k` components to each matrix. An error names the first matrix that cannot be fitted.
    pub fn fit(cx: &Context, stack: Stack, k: usize) -> Result<Self> {
        let [count, n, p] = stack.dim();
        let m = n.min(p);
        require!(m > 0, "the matrices of X are empty: X has shape ({count}, {n}, {p})");
        require!(
            (1..=m).contains(&k),
            "k={k} must be between 1 and {m}, the lesser of each matrix's {n} rows and {p} columns"
        );
        let components = zeros(count, k * p)?.into_shape_with_order((count, k, p));
        let mut fits = Self {
            mean: zeros(count, p)?,
            components: components.expect("the sizes match"),
            explained_variance: zeros(count, k)?,
            explained_variance_ratio: zeros(count, k)?,
        };
        let in_lanes = m <= MAX_LANE_ORDER && n * p <= MAX_LANE_CELLS;
        let flops = count as f64 * (n * p) as f64 * (m + 30) as f64;
        let threads = if n * p > MAX_SHARED_CELLS { 1 } else { cx.threads_for(flops).min(count) };
        let parts = fits.parts(task_len(count, if in_lanes { LANES } else { 1 }, threads));
        cx.begin_pass(count);
        let refusals = cx.map(threads, parts, |mut part| {
            let relay = Relay(cx);
            let own = Context::new(if threads > 1 { 1 } else { cx.threads() }, cx.simd, Some(&relay));
            let outcome = if in_lanes {
                fit_in_lanes(cx.simd, cx, &own, stack, &mut part)
            } else {
                part.matrices.clone().try_for_each(|index| {
                    part.fit_one(&own, index, stack.matrix(index)).and_then(|()| cx.advance(1))
                })
            };
            match outcome {
                // The other parts go on, since an earlier one may hold the first bad matrix.
                Err(refusal @ Error::Invalid(_)) => Ok(Some(refusal)),
                other => other.map(|()| None),
            }
        })?;
        refusals.into_iter().flatten().next().map_or(Ok(fits), Err)
    }

    /// The results of each `len` consecutive matrices.
    fn parts(&mut self, len: usize) -> Vec<Part<'_>> {
        const CONTIGUOUS: &str = "the results are row-major";
        let (count, k, p) = self.components.dim();
        let mut means = self.mean.as_slice_mut().expect(CONTIGUOUS).chunks_mut(len * p);
        let mut components = self.components.as_slice_mut().expect(CONTIGUOUS).chunks_mut(len * k * p);
        let mut variances = self.explained_variance.as_slice_mut().expect(CONTIGUOUS).chunks_mut(len * k);
        let mut ratios = self.explained_variance_ratio.as_slice_mut().expect(CONTIGUOUS).chunks_mut(len * k);
        let part = |matrices| {
            Some(Part {
                matrices,
                k,
                p,
                means: means.next()?,
                components: components.next()?,
                variances: variances.next()?,
                ratios: ratios.next()?,
            })
        };
        chunks(0..count, len).map_while(part).collect()
    }
}

/// Lets the fit of one matrix notice that the whole call is cancelled.
struct Relay<'a>(&'a Context<'a>);

impl Observer for Relay<'_> {
    fn notify(&self, _: Event) -> Result<()> {
        self.0.report(Event::Busy)
    }
}

/// Where the results of some consecutive matrices go.
struct Part<'a> {
    matrices: Range<usize>,
    k: usize,
    p: usize,
    means: &'a mut [f64],
    components: &'a mut [f64],
    variances: &'a mut [f64],
    ratios: &'a mut [f64],
}

impl Part<'_> {
    /// The results of one matrix.
    #[inline(always)]
    fn only(&mut self, index: usize) -> Part<'_> {
        let Self { k, p, .. } = *self;
        let at = index - self.matrices.start;
        Part {
            matrices: index..index + 1,
            k,
            p,
            means: &mut self.means[at * p..][..p],
            components: &mut self.components[at * k * p..][..k * p],
            variances: &mut self.variances[at * k..][..k],
            ratios: &mut self.ratios[at * k..][..k],
        }
    }

    fn fit_one(&mut self, cx: &Context, index: usize, matrix: Dense) -> Result<()> {
        let params = PcaParams { rank: Rank::Count(self.k), ..Default::default() };
        let pca = Pca::fit(cx, &matrix, &params).map_err(|error| match error {
            Error::NotFinite { .. } | Error::Invalid(_) => {
                Error::Invalid(format!("in matrix {index}, {error}"))
            }
            other => other,
        })?;
        let out = self.only(index);
        out.means.iter_mut().zip(pca.mean).for_each(|(out, value)| *out = value);
        out.components.iter_mut().zip(pca.components).for_each(|(out, value)| *out = value);
        out.variances.iter_mut().zip(pca.explained_variance).for_each(|(out, value)| *out = value);
        out.ratios.iter_mut().zip(pca.explained_variance_ratio).for_each(|(out, value)| *out = value);
        Ok(())
    }
}

kernel! {
    /// `own` is the context for the matrices that lanes cannot fit.
    fn fit_in_lanes<>(simd: S, cx: &Context<'_>, own: &Context<'_>, stack: Stack<'_>, part: &mut Part<'_>) -> Result<()> {
        let [_, n, p] = stack.dim();
        let tie = stack.stored().precision().promise();
        let mut group = Group::new(simd, [n, p], part.k, stack.stored());
        let mut loader = Loader::new(stack, group.steps());
        for stretch in chunks(part.matrices.clone(), (CELLS_PER_REPORT / (n * p)).next_multiple_of(LANES)) {
            for matrices in chunks(stretch.clone(), LANES) {
                loader.load(matrices.clone(), &mut group.cells);
                group.solve();
                for (lane, index) in (0..LANES).zip(matrices) {
                    if group.unsolved.values[lane] > 0.0 {
                        part.fit_one(own, index, stack.matrix(index))?;
                    } else {
                        write_lane(simd, &group, lane, n, tie, part.only(index));
                    }
                }
            }
            cx.advance(stretch.len())?;
        }
        Ok(())
    }
}

/// Writes the k leading components of one lane, of a matrix of n rows.
#[inline(always)]
fn write_lane<S: Simd>(simd: S, group: &Group<S>, lane: usize, n: usize, tie: f64, out: Part) {
    let Part { k, p, .. } = out;
    let total = group.total.values[lane];
    for (mean, lanes) in out.means.iter_mut().zip(&group.mean) {
        *mean = lanes.values[lane];
    }
    for (index, lanes) in group.eigenvalues.iter().enumerate() {
        let eigenvalue = lanes.values[lane];
        // Counting has no branches for random data to mispredict, as sorting has.
        let mut rank = 0;
        for (other, lanes) in group.eigenvalues.iter().enumerate() {
            let rival = lanes.values[lane];
            rank += usize::from((rival > eigenvalue) | ((rival == eigenvalue) & (other < index)));
        }
        if rank < k {
            out.variances[rank] = eigenvalue / (n - 1).max(1) as f64;
            out.ratios[rank] = if total > 0.0 { (eigenvalue / total).min(1.0) } else { 0.0 };
            for (entry, lanes) in out.components[rank * p..].iter_mut().zip(group.axis(index)) {
                *entry = lanes.values[lane];
            }
        }
    }
    for rank in 0..k {
        let (earlier, rest) = out.components.split_at_mut(rank * p);
        let axis = &mut rest[..p];
        if group.is_wide() {
            orthonormalize(simd, earlier, axis, out.variances[rank] == 0.0);
        }
        let sign = sign(ArrayView1::from(&*axis), tie);
        for entry in axis {
            *entry *= sign;
        }
    }
}

/// Makes `axis` a unit vector orthogonal to the earlier ones. A null direction starts from the coordinate that they
/// cover least, so at least 1 / p of its squared length remains.
#[inline(always)]
fn orthonormalize<S: Simd>(simd: S, earlier: &[f64], axis: &mut [f64], is_null: bool) {
    let p = axis.len();
    if is_null {
        let covered = |j: usize| earlier.iter().skip(j).step_by(p).map(|entry| entry * entry).sum::<f64>();
        let least = (0..p).min_by_key(|&j| covered(j).to_bits());
        axis.fill(0.0);
        axis[least.expect("an axis has entries")] = 1.0;
    }
    for _ in 0..if is_null { 2 } else { 1 } {
        for other in earlier.chunks_exact(p) {
            let along = dot(simd, other, axis);
            axpy(simd, axis, -along, other);
        }
    }
    let gain = dot(simd, axis, axis).sqrt().recip();
    for entry in axis {
        *entry *= gain;
    }
}
