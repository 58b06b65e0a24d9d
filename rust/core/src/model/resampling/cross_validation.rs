//! Cross-validation over rows, with each cell of a held-out row predicted from the rest of that row.
//!
//! The predictor is the conditional mean under probabilistic PCA with k axes vₐ, variances λₐ and noise σₖ². With
//! tₐ = vₐ·x and gₐ = 1 - σₖ²/λₐ, its error in cell j is
//!
//! ```text
//! xⱼ - Σ gₐ tₐ vⱼₐ     (xⱼ - Σ tₐ vⱼₐ) + σₖ² Σ tₐ vⱼₐ / λₐ
//! ----------------  =  ----------------------------------
//!  1 - Σ gₐ vⱼₐ²          (1 - Σ vⱼₐ²) + σₖ² Σ vⱼₐ² / λₐ
//! ```
//!
//! The sums on the right grow by one term from each k to the next, so all K errors of a cell cost O(K).

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};

use super::{RankCurve, Standardized};
use crate::base::{Context, Result, ensure_room, require, split, with_capacity, zeros};
use crate::data::Dense;
use crate::kernel::simd::{Real, kernel};
use crate::linalg::{Random, matmul};
use crate::model::{Pca, PcaParams, Rank};
use crate::solver::Options;

const FOLDS: usize = 5;
/// The search ends at a k that as many further components, and at least this many, do not improve on. Far beyond
/// it the error may fall a little again, as components begin to describe unequal noise.
const PATIENCE: usize = 24;
/// Rows whose errors are summed together, one in each vector lane.
const LANES: usize = 16;

type Lanes = [f64; LANES];

/// The most components that a fold's training rows can give, and that leave a direction for the noise.
pub fn most_components([n, p]: [usize; 2]) -> Result<usize> {
    require!(
        n >= FOLDS,
        "n_components='cv' needs at least {FOLDS} rows, one for each fold, but n_samples={n} without copies"
    );
    Ok((n - n.div_ceil(FOLDS)).min(p).saturating_sub(1))
}

/// The choice among components with these shares of the variance, or `None` if it needs more and can have them.
///
/// It is the least k whose mean loss is within one standard error of the best, by the rows' paired differences.
pub fn choose<T: Real>(
    cx: &Context,
    data: &Standardized,
    shares: ArrayView1<f64>,
    can_grow: bool,
    options: Options,
) -> Result<Option<RankCurve>> {
    let losses = losses::<T>(cx, data, shares.len(), options)?;
    let n = losses.nrows() as f64;
    let means = losses.sum_axis(Axis(0)) / n;
    let horizon = |best: usize| best + best.max(PATIENCE);
    let best = (1..means.len())
        .fold(0, |best, k| if k <= horizon(best) && means[k] < means[best] { k } else { best });
    if can_grow && horizon(best) > shares.len() {
        return Ok(None);
    }
    let searched = horizon(best).min(shares.len());
    let mut scatter = Array1::<f64>::zeros(means.len());
    for row in losses.rows() {
        let baseline = row[best] - means[best];
        scatter.zip_mut_with(&(&row - &means), |sum, deviation| *sum += (deviation - baseline).powi(2));
    }
    let thresholds = ((scatter / (n * (n - 1.0))).sqrt() + means[best]) / means[0];
    let errors = &means / means[0];
    Ok(Some(RankCurve {
        rank: (0..best).find(|&k| errors[k] <= thresholds[k]).unwrap_or(best),
        shares: shares.slice(s![..searched]).to_owned(),
        errors: Some(errors.slice_move(s![1..=searched])),
        thresholds: thresholds.slice_move(s![1..=searched]),
    }))
}

/// The sum of each row's squared errors with 0, 1, ..., `most` components. The rows are in the order of the folds.
fn losses<T: Real>(cx: &Context, data: &Standardized, most: usize, options: Options) -> Result<Array2<f64>> {
    let n = data.dim()[0];
    let mut order = with_capacity(n)?;
    order.extend(0..n);
    Random::new(options.seed).shuffle(&mut order);
    let mut losses = zeros(n, most + 1)?;
    // One more component says whether the last candidate leaves any noise.
    let params = PcaParams { rank: Rank::Count(most + 1), options, ..Default::default() };
    for fold in split(n, FOLDS) {
        // In ascending order, rows are read as they lie in memory.
        ensure_room(n)?;
        let mut training = [&order[..fold.start], &order[fold.end..]].concat();
        training.sort_unstable();
        let mut held_out = order[fold.clone()].to_vec();
        held_out.sort_unstable();
        let pca = Pca::fit(cx, &Dense::from(data.rows::<T>(cx, &training)?.view()), &params)?;
        let rows = data.rows::<f64>(cx, &held_out)? - &pca.mean;
        let scores = matmul(cx, rows.view(), pca.components.slice(s![..most, ..]).t())?;
        let predictors = Predictors::new(&pca, T::ELEMENT.precision().promise())?;
        predictors.measure(cx, rows.view(), scores.view(), losses.slice_mut(s![fold, ..]))?;
    }
    Ok(losses)
}

/// What the errors under 1, 2, ..., K components need of a fit.
struct Predictors {
    /// vⱼₐ, of shape (p, K). A null component adds nothing, so its column is 0.
    axes: Array2<f64>,
    /// The reciprocals of the denominators, of shape (p, K).
    gains: Array2<f64>,
    /// 1 / λₐ.
    precisions: Vec<f64>,
    /// σₖ².
    noises: Vec<f64>,
}

impl Predictors {
    /// From a fit of K + 1 components, whose axes are accurate to `accuracy`.
    fn new(pca: &Pca, accuracy: f64) -> Result<Self> {
        let variances = &pca.explained_variance;
        let p = pca.components.ncols();
        let most = variances.len() - 1;
        let real = variances.iter().filter(|&&variance| variance > 0.0).count();
        let mut noises = vec![0.0; most];
        let mut rest = pca.noise_variance * (p - variances.len()) as f64;
        for k in (1..=most).rev() {
            rest += variances[k];
            noises[k - 1] = match real {
                0 => 0.0,
                // Without noise, the error in a column that no dependence involves would be 0 / 0.
                _ if k >= real => accuracy * variances[real - 1],
                _ => rest / (p - k) as f64,
            };
        }
        let precisions = Vec::from_iter((0..most).map(|a| if a < real { variances[a].recip() } else { 0.0 }));
        let mut axes = zeros(p, most)?;
        let mut gains = zeros(p, most)?;
        for j in 0..p {
            let mut outside = 1.0f64;
            let mut inside = 0.0;
            for a in 0..most {
                let weight = if a < real { pca.components[[a, j]] } else { 0.0 };
                outside -= weight * weight;
                inside += weight * weight * precisions[a];
                axes[[j, a]] = weight;
                gains[[j, a]] = (outside.max(0.0) + noises[a] * inside).recip();
            }
        }
        Ok(Self { axes, gains, precisions, noises })
    }

    /// Writes the losses of centred rows with these scores.
    fn measure(
        &self,
        cx: &Context,
        rows: ArrayView2<f64>,
        scores: ArrayView2<f64>,
        mut losses: ArrayViewMut2<f64>,
    ) -> Result<()> {
        let threads = cx.threads_for(20.0 * rows.len() as f64 * self.noises.len() as f64);
        let inputs = rows.axis_chunks_iter(Axis(0), LANES).zip(scores.axis_chunks_iter(Axis(0), LANES));
        let tasks = inputs.zip(losses.axis_chunks_iter_mut(Axis(0), LANES));
        cx.begin_pass(rows.nrows());
        cx.map(threads, tasks, |((rows, scores), mut losses)| {
            let scores = Vec::from_iter(scores.columns().into_iter().map(lanes));
            let mut sums = vec![[0.0; LANES]; losses.ncols()];
            add_squared_errors(cx.simd, self, rows, &scores, &mut sums);
            losses.indexed_iter_mut().for_each(|((row, k), loss)| *loss = sums[k][row]);
            cx.advance(rows.nrows())
        })?;
        Ok(())
    }
}

/// Up to [`LANES`] values, padded with zeros.
#[inline(always)]
fn lanes(values: ArrayView1<f64>) -> Lanes {
    std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))
}

kernel! {
    /// Adds each lane's squared errors under k components to `sums[k]`.
    fn add_squared_errors<>(
        _simd: S,
        model: &Predictors,
        rows: ArrayView2<'_, f64>,
        scores: &[Lanes],
        sums: &mut [Lanes],
    ) {
        let (unaided, sums) = sums.split_first_mut().expect("0 is a candidate");
        let most = sums.len();
        let (scores, precisions, noises) = (&scores[..most], &model.precisions[..most], &model.noises[..most]);
        for (j, cells) in rows.columns().into_iter().enumerate() {
            let axes = &model.axes.row(j).to_slice().expect("rows are contiguous")[..most];
            let gains = &model.gains.row(j).to_slice().expect("rows are contiguous")[..most];
            let mut outside = lanes(cells);
            let mut inside = [0.0; LANES];
            (0..LANES).for_each(|lane| unaided[lane] += outside[lane] * outside[lane]);
            for a in 0..most {
                let (score, mut sum) = (scores[a], sums[a]);
                for lane in 0..LANES {
                    let term = score[lane] * axes[a];
                    outside[lane] -= term;
                    inside[lane] += term * precisions[a];
                    let error = (outside[lane] + noises[a] * inside[lane]) * gains[a];
                    sum[lane] += error * error;
                }
                sums[a] = sum;
            }
        }
    }
}
