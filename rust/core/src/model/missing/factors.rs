//! Rows as `N(μ, W Wᵀ + σ² I)` (Tipping and Bishop, 1999), by parameter-expanded EM (Liu, Rubin and Wu, 1998).
//!
//! In units of σ, with the sums of a [`FactorLayout`] and `Gⱼ = Σ E` over column j's observed cells:
//!
//! ```text
//! (wⱼ, dⱼ) <- Gⱼ⁻¹ Σ z̃ rⱼ           σ² <- the expected misfit after that, per cell
//! μ <- μ + d + W z̄                  W <- W L,  where z̄ and L Lᵀ are the mean and covariance of z
//! ```
//!
//! L is lower triangular and W's columns descend, so that no small column takes in the rounding of a large one.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};
use pulp::{Scalar, Simd};

use super::Estimate;
use super::iteration::{Converged, Em, Step, Stopping, converge};
use super::observed::Columns;
use crate::base::{Context, Result, no_scratch, require, zeros};
use crate::kernel::simd::{dot, kernel};
use crate::kernel::systems::{Systems, packed};
use crate::linalg::{Cpu, Random, copy, matmul, orthonormalize, svd};
use crate::pass::{FactorLayout, FactorSums, GapSums};

/// σ² stays above this share of the mean variance, which keeps M well enough conditioned in a row with few values,
const NOISE_FLOOR: f64 = 1e-10;
/// unless the misfit shows real structure below it. Below this share nothing can be told from rounding.
const LEAST_NOISE: f64 = 1e-17;
/// The floor itself leaves up to this share of it as misfit, in rows whose values hardly determine their factors.
const SHRINKAGE: f64 = 1e-3;
/// Data counts as free of noise only if that much is at most this share of each column's variance.
const NEGLIGIBLE_SHARE: f64 = 1e-4;
/// While a step leaves less than this share of σ², factors that are still below the noise would die out.
const WARMING: f64 = 0.9;
/// A factor this far below σ has died out. That is a saddle point of the likelihood.
const DEAD: f64 = 1e-4;

/// W, μ and σ².
pub struct Factors {
    pub loadings: Array2<f64>,
    pub mean: Array1<f64>,
    pub noise: f64,
}

/// The coordinates are `(W / unit, μ / unit, √(p / 2) log σ²)`, in which the likelihood curves about equally.
struct FactorEm<'a> {
    columns: &'a Columns<'a>,
    rank: usize,
    /// σ at the last restart.
    unit: f64,
    floor: f64,
    /// Of the last step: whether it was one of the warm-up, whether σ² met the floor, and the misfit per cell.
    is_warming: bool,
    is_floored: bool,
    misfit: f64,
    /// Its pass's result.
    sums: Array2<f64>,
}

/// `None` if it does not converge. `rounding` is the variance that storing a typical cell may have added.
pub fn fit(columns: &Columns, start: Factors, rounding: f64, stop: Stopping) -> Result<Option<Estimate>> {
    let cx = columns.passes.cx;
    let variances = columns.variances();
    let variance = variances.mean().expect("there is a column");
    let least = variances.iter().filter(|&&variance| variance > 0.0).fold(variance, |least, &x| x.min(least));
    let negligible = rounding.max(LEAST_NOISE * variance);
    let mut em = FactorEm {
        columns,
        rank: start.loadings.ncols(),
        unit: 1.0,
        floor: NOISE_FLOOR * variance,
        is_warming: true,
        is_floored: false,
        misfit: 0.0,
        sums: Array2::zeros((0, 0)),
    };
    let start = em.encode(&Factors { noise: start.noise.max(em.floor), ..start });
    let Some(first) = converge(cx, &mut em, start, stop)? else { return Ok(None) };
    let is_explained = em.misfit <= SHRINKAGE * em.floor;
    let mut estimate = Some(em.estimate(&first)?);
    if em.is_floored && em.misfit > negligible && em.floor > negligible {
        em.floor = negligible;
        // Rows with fewer than k values can make this fail.
        estimate = match converge(cx, &mut em, first.parameters, stop)? {
            Some(second) => Some(em.estimate(&second)?),
            None => estimate.filter(|_| is_explained),
        };
    }
    require!(
        estimate.as_ref().is_none_or(|found| found.noise > 0.0) || negligible <= NEGLIGIBLE_SHARE * least,
        "the variances of the columns of X differ by a factor of {:.0e}, so missing='fit' would lose the small \
         ones; pass scale=True, or rescale the largest columns",
        variances.fold(0.0, |most, &variance| variance.max(most)) / least
    );
    Ok(estimate)
}

/// The left singular vectors and the singular values of W.
fn principal_axes(cx: &Context, loadings: Array2<f64>) -> Result<(Array2<f64>, Array1<f64>)> {
    let len = loadings.nrows();
    let (basis, _, triangle) = orthonormalize(cx, &Cpu, &[], loadings, len, &mut Random::new(0))?;
    let inner = svd(cx, triangle, true)?;
    Ok((matmul(cx, basis.view(), inner.u.view())?, inner.s))
}

fn column_lengths(matrix: ArrayView2<f64>) -> Array1<f64> {
    matrix.pow2().sum_axis(Axis(0)).sqrt()
}

impl FactorEm<'_> {
    fn estimate(&mut self, converged: &Converged) -> Result<Estimate> {
        let found = self.decode(&converged.parameters);
        let diagonal = self.expected_variances(&found);
        let Factors { loadings, mean, noise } = found;
        let (axes, lengths) = principal_axes(self.columns.passes.cx, loadings)?;
        // At the floor the data has no noise, and a factor below it is a null direction.
        let variance_of = |square: f64| if self.is_floored && square < noise { 0.0 } else { square + noise };
        let variances = lengths.pow2().mapv_into(variance_of);
        let noise = if self.is_floored { 0.0 } else { noise };
        Ok(Estimate { axes, variances, noise, diagonal, mean, error: converged.error })
    }

    fn log_weight(&self) -> f64 {
        (self.columns.used.len() as f64 / 2.0).sqrt()
    }

    /// The variance that each column is expected to have: a gap adds `wⱼᵀ E wⱼ + σ²` to its sum of squares.
    fn expected_variances(&mut self, Factors { loadings, mean, noise }: &Factors) -> Array1<f64> {
        let Columns { observed, used, gain, .. } = self.columns;
        let layout = FactorLayout { columns: gain.len(), factors: self.rank };
        let (at_gaps, variances) = (
            layout.split(self.sums.as_slice_mut().expect("it is one row")).at_gaps,
            self.columns.variances(),
        );
        Array1::from_shape_fn(used.len(), |i| {
            let (w, moment) = (loadings.row(i), &at_gaps[used[i] * layout.stride()..]);
            let pairs = (0..w.len()).flat_map(|a| (0..w.len()).map(move |b| (a, b)));
            let along: f64 = pairs.map(|(a, b)| w[a] * w[b] * moment[packed(a.max(b)) + a.min(b)]).sum();
            let share = observed.weights[used[i]] / observed.weight.total;
            share * (variances[i] + mean[i] * mean[i]) + (1.0 - share) * noise + along / observed.weight.total
        })
    }

    fn encode(&self, Factors { loadings, mean, noise }: &Factors) -> Array1<f64> {
        let lengths = loadings.iter().chain(mean).map(|length| length / self.unit);
        lengths.chain([self.log_weight() * noise.ln()]).collect()
    }

    /// W and μ in units of `unit`, and σ².
    fn parts<'x>(&self, x: &'x Array1<f64>) -> (ArrayView2<'x, f64>, ArrayView1<'x, f64>, f64) {
        let (p, k) = (self.columns.used.len(), self.rank);
        let loadings = x.slice(s![..p * k]).into_shape_with_order((p, k)).expect("it is contiguous");
        let noise = (x[p * k + p] / self.log_weight()).exp().max(self.floor);
        (loadings, x.slice(s![p * k..p * k + p]), noise)
    }

    fn decode(&self, x: &Array1<f64>) -> Factors {
        let (loadings, mean, noise) = self.parts(x);
        Factors { loadings: &loadings * self.unit, mean: &mean * self.unit, noise }
    }
}

impl Em for FactorEm<'_> {
    fn step(&mut self, from: &Array1<f64>) -> Result<Step> {
        let Columns { passes, observed, used, gain } = self.columns;
        let (cx, k) = (passes.cx, self.rank);
        let Factors { loadings, mean, noise } = self.decode(from);
        let sigma = noise.sqrt();
        // Each row is (wⱼ, dⱼ).
        let mut regressions = zeros(used.len(), k + 1)?;
        regressions.slice_mut(s![.., ..k]).assign(&(loadings / sigma));
        let mut whole = zeros(gain.len(), k)?;
        for (&j, row) in used.iter().zip(regressions.rows()) {
            whole.row_mut(j).assign(&row.slice(s![..k]));
        }
        // The old sums make room for the new.
        self.sums = Array2::zeros((0, 0));
        self.sums = self.columns.sum(mean.as_slice().expect("it is new"), sigma, GapSums::Factors(whole))?;
        let sums = &FactorLayout { columns: gain.len(), factors: k }
            .split(self.sums.as_slice_mut().expect("it is one row"));

        let flops = (used.len() * (k + 4).pow(3)) as f64;
        let parts =
            cx.for_parts(flops, regressions.view_mut(), (Axis(0), 8), no_scratch, |(), part, rows| {
                Ok(regress(cx.simd, sums, &used[part], rows))
            })?;
        let gained: f64 = parts.into_iter().flatten().sum();
        let cells: f64 = used.iter().map(|&j| observed.weights[j]).sum();
        let new_noise = noise * (*sums.misfit + *sums.doubt - gained) / cells;

        let expanded = matmul(cx, regressions.view(), expansion(sums.total, k).view())? * sigma;
        let loadings = copy(expanded.slice(s![.., ..k]))?;
        self.is_floored = new_noise <= self.floor;
        self.misfit = noise * *sums.misfit / cells;
        let new_noise = new_noise.max(self.floor);
        let has_died = column_lengths(loadings.view()).iter().any(|&length| length < DEAD * sigma);
        self.is_warming = new_noise < WARMING * noise || (has_died && !self.is_floored);
        let deviance = *sums.deviance / cells + noise.ln();
        Ok(Step {
            to: self.encode(&Factors { loadings, mean: mean + expanded.column(k), noise: new_noise }),
            deviance,
            slack: 1e-11,
            is_warming: self.is_warming,
        })
    }

    /// Makes W's columns orthogonal, and during the warm-up at least as long as σ.
    fn restart(&mut self, from: Array1<f64>) -> Result<Array1<f64>> {
        let Factors { loadings, mean, noise } = self.decode(&from);
        let (axes, lengths) = principal_axes(self.columns.passes.cx, loadings)?;
        self.unit = noise.sqrt();
        let least = if std::mem::take(&mut self.is_warming) { self.unit } else { 0.0 };
        Ok(self.encode(&Factors { loadings: axes * lengths.mapv(|length| length.max(least)), mean, noise }))
    }

    fn change(&self, from: &Array1<f64>, to: &Array1<f64>) -> f64 {
        let ((loadings, mean, noise), (new_loadings, new_mean, new_noise)) =
            (self.parts(from), self.parts(to));
        let sigma = noise.sqrt() / self.unit;
        // A factor that is short but grows is far from its end. Only null directions may vanish.
        let lengths = column_lengths(loadings)
            .mapv_into(|length| length.max(if self.is_floored { sigma } else { 0.0 }));
        let moves = column_lengths((&new_loadings - &loadings).view()) / &lengths;
        let shift = (&new_mean - &mean).pow2().sum().sqrt() / lengths[0].hypot(sigma);
        moves.fold((new_noise / noise).ln().abs().max(shift), |most, &moved| most.max(2.0 * moved))
    }
}

/// `[L z̄; 0 1]`, which takes each (wⱼ, dⱼ) to the parameters for factors that are N(0, I).
fn expansion(total: &[f64], k: usize) -> Array2<f64> {
    let weight = total[packed(k) + k];
    let mean = |a: usize| total[packed(k) + a] / weight;
    let covariance =
        (0..k).flat_map(|a| (0..=a).map(move |b| total[packed(a) + b] / weight - mean(a) * mean(b)));
    let mut system = Systems::new(Scalar::new(), k);
    system.set(0, &Vec::from_iter(covariance), &[]);
    system.factor(f64::MIN_POSITIVE);
    Array2::from_shape_fn((k + 1, k + 1), |(a, b)| match (a < k, b < k) {
        (true, true) if b <= a => system.root(0, a, b),
        (true, false) => mean(a),
        (false, false) => 1.0,
        _ => 0.0,
    })
}

kernel! {
    fn regress<>(simd: S, sums: &FactorSums<'_>, columns: &[usize], regressions: ArrayViewMut2<'_, f64>) -> Vec<f64> {
        regress_in(simd, sums, columns, regressions)
    }
}

/// Moves each column's (wⱼ, dⱼ) to its best value, and gives what that takes off its misfit. Solving for the move,
/// not for the value, keeps the digits of a misfit that is small beside the data.
#[inline(always)]
fn regress_in<S: Simd>(
    simd: S,
    sums: &FactorSums,
    columns: &[usize],
    regressions: ArrayViewMut2<f64>,
) -> Vec<f64> {
    let (dimension, stride, lanes) = (regressions.ncols(), sums.total.len(), Systems::<S>::LANES);
    let p = sums.cross.len() / dimension;
    let regressions = regressions.into_slice().expect("it is row-major");
    let mut systems = Systems::new(simd, dimension);
    let mut matrix = vec![0.0; stride];
    let mut slopes = vec![0.0; lanes * dimension];
    let mut step = Vec::new();
    let mut gains = Vec::with_capacity(columns.len());
    for (batch, rows) in columns.chunks(lanes).zip(regressions.chunks_mut(lanes * dimension)) {
        for (lane, slope) in slopes.chunks_mut(dimension).enumerate() {
            let member = lane.min(batch.len() - 1);
            let (j, old) = (batch[member], &rows[member * dimension..][..dimension]);
            for ((cell, total), at_gaps) in
                matrix.iter_mut().zip(&*sums.total).zip(&sums.at_gaps[j * stride..])
            {
                *cell = total - at_gaps;
            }
            for a in 0..dimension {
                let row = &matrix[packed(a)..][..=a];
                slope[a] = sums.cross[a * p + j] - dot(simd, row, &old[..=a]);
                slope[..a].iter_mut().zip(row).for_each(|(slope, cell)| *slope -= cell * old[a]);
            }
            systems.set(lane, &matrix, slope);
        }
        systems.factor(f64::MIN_POSITIVE);
        systems.solve();
        for (lane, (row, slope)) in rows.chunks_mut(dimension).zip(slopes.chunks(dimension)).enumerate() {
            step.clear();
            step.extend(systems.solution(lane));
            row.iter_mut().zip(&step).for_each(|(cell, step)| *cell += step);
            gains.push(dot(simd, &step, slope));
        }
    }
    gains
}
