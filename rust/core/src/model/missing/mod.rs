//! PCA of data with gaps, by maximum likelihood: the PCA of the covariance that the complete data is expected to have.

mod conditional;
mod factors;
mod iteration;
mod observed;
mod units;
mod unrestricted;

use ndarray::{Array1, Array2};

use self::factors::Factors;
use self::iteration::Stopping;
use self::observed::{Columns, Observed, Passes};
use self::units::Units;
use super::{Pca, PcaParams, Rank};
use crate::base::{Context, Error, Result, ensure_room, require};
use crate::pass::{Facts, Fill, GapPass, GapSums, Gaps, Operator, Reading, census};
use crate::solver::{Divisors, Options, Report, Solver, Weighting, require_genotypes};

/// Columns are in mixed units if the largest variance is over this many times the median.
const MIXED_UNITS: f64 = 100.0;
/// A fit whose total variance is over this many times that of the observed cells is refused.
const MOST_INFLATION: f64 = 1.15;
/// Components within flat noise take a few hundred passes.
const MOST_PASSES: usize = 3000;
/// Rounding allows no less.
const LEAST_TOL: f64 = 1e-13;
/// Filling gaps with means errs by more than this in any case.
const START_TOL: f64 = 1e-2;

/// A PCA of data with gaps.
#[derive(Clone, Debug)]
pub struct IncompletePca {
    /// The model.
    pub pca: Pca,
    /// A warning, if some columns have so few values that their loadings overfit.
    pub caution: Option<String>,
}

/// A model of some [`Columns`], with variances over n.
struct Estimate {
    /// One in each column.
    axes: Array2<f64>,
    variances: Array1<f64>,
    noise: f64,
    /// The variance that each complete column is expected to have. They add up to the total.
    diagonal: Array1<f64>,
    mean: Array1<f64>,
    error: f64,
}

impl Estimate {
    fn total(&self) -> f64 {
        self.variances.sum() + self.noise * (self.axes.nrows() - self.axes.ncols()) as f64
    }
}

/// The cells that are NaN or the marker.
#[derive(Clone, Copy, Debug)]
pub struct GapCount {
    /// How many there are.
    pub count: usize,
    /// The row of the first.
    pub row: usize,
    /// Its column.
    pub column: usize,
}

impl GapCount {
    /// `None` if there is no gap in the rows and columns that have a weight.
    pub fn of(
        cx: &Context,
        op: &impl Operator,
        weighting: &Weighting,
        marker: Option<f64>,
    ) -> Result<Option<Self>> {
        weighting.counted_shape(op.facts().shape)?;
        let sums = op.gap_sums(cx, &weighting.masking(), &GapPass { marker, sums: GapSums::Census })?;
        let [count, row, column] = [census::GAPS, census::FIRST_ROW, census::FIRST_COLUMN]
            .map(|at| sums[[at, sums.ncols() - 1]] as usize);
        Ok((count > 0).then_some(Self { count, row, column }))
    }
}

/// "column 3", or "columns 3, 5, 8 and 2 more".
fn listed(columns: &[usize]) -> String {
    const SHOWN: usize = 5;
    let shown = Vec::from_iter(columns.iter().take(SHOWN).map(usize::to_string)).join(", ");
    match columns.len() {
        1 => format!("column {shown}"),
        count if count <= SHOWN => format!("columns {shown}"),
        count => format!("columns {shown} and {} more", count - SHOWN),
    }
}

impl IncompletePca {
    /// Maximises the likelihood of the observed cells. A gap is a NaN or the marker. The solver in `params` finds the
    /// starting point, and its tolerance ends the iteration.
    ///
    /// It gives `None` if there is no gap, after one pass: use [`Pca::fit_weighted`] then.
    pub fn fit(
        cx: &Context,
        op: &impl Operator,
        params: &PcaParams,
        weighting: &Weighting,
        marker: Option<f64>,
    ) -> Result<Option<Self>> {
        let Facts { shape, element, storage_epsilon, support, .. } = op.facts();
        require!(support.is_none(), "a fit with gaps needs all columns, even the empty ones");
        params.rank.check(weighting.counted_shape(shape)?, true)?;
        params.options.check()?;
        let passes = &Passes::new(cx, op, marker, weighting.samples.clone());
        ensure_room(shape[1])?;
        let looked_at = weighting.masking().scale.unwrap_or_else(|| Array1::ones(shape[1]));
        let Some(mut observed) = Observed::take(passes, looked_at)? else { return Ok(None) };
        if weighting.is_patterson() {
            let marker = Gaps::stored_marker(marker.unwrap_or(f64::NAN), element);
            let gaps = Gaps { marker, fill: Fill::Values(Array1::zeros(shape[1])) };
            let reading = Reading { gaps: Some(gaps.into()), ..weighting.masking() };
            passes.count.set(passes.count.get() + 1);
            require_genotypes(&op.extent_under(cx, &reading)?, &op.facts())?;
        }
        let units = Units::of(&mut observed, params.scale, weighting, &op.facts());
        let columns = &Columns::new(passes, &observed, units.gain.clone());
        let k = checked_rank(params.rank, [observed.rows, columns.used.len()])?;

        let promise = element.precision().promise();
        let tol = params.options.tol.unwrap_or(promise);
        let stop =
            Stopping { tol: tol.max(LEAST_TOL), acceptable: tol.max(promise), most_passes: MOST_PASSES };
        let mut steps = vec!["census"];
        let start = || mean_filled(op, columns, params, weighting, marker);
        let estimate = estimate(columns, k, start, storage_epsilon, stop, &mut steps)?;
        require_no_inflation(columns, &estimate, params.scale)?;

        let report =
            Report { steps, passes: passes.count.get(), error: estimate.error, solver: Solver::Auto };
        let is_scarce = |&j: &usize| observed.counts[j] < (2 * (k + 1)).min(observed.rows) as f64;
        let scarce = Vec::from_iter(columns.used.iter().copied().filter(is_scarce));
        let caution = (!scarce.is_empty()).then(|| {
            format!(
                "X has fewer than {} values in {}, too few for {k} components, so the loadings there overfit; drop \
                 such columns or fit fewer components",
                2 * (k + 1),
                listed(&scarce)
            )
        });
        Ok(Some(Self { pca: units.restore(columns, estimate, report)?, caution }))
    }
}

/// The starting point: the PCA with gaps at the column means, as `W = V √(λ - σ²)`.
fn mean_filled(
    op: &impl Operator,
    Columns { passes, gain, used, .. }: &Columns,
    params: &PcaParams,
    weighting: &Weighting,
    marker: Option<f64>,
) -> Result<Factors> {
    let weighting = Weighting {
        samples: weighting.samples.clone(),
        features: weighting.masking().scale,
        divisors: Some(Divisors::Given(gain.recip())),
        mean_fills: Some(marker.unwrap_or(f64::NAN)),
        column_epsilons: weighting.column_epsilons.clone(),
    };
    let options = Options { tol: Some(START_TOL), ..params.options };
    let pca = Pca::fit_weighted(passes.cx, op, &PcaParams { scale: false, options, ..*params }, &weighting)?;
    passes.count.set(passes.count.get() + pca.report.passes);
    ensure_room(8 * (pca.components.len() + used.len()))?;
    let lengths = pca.explained_variance.mapv(|variance| (variance - pca.noise_variance).max(0.0).sqrt());
    let loadings = Array2::from_shape_fn((used.len(), lengths.len()), |(i, a)| {
        pca.components[[a, used[i]]] * lengths[a]
    });
    Ok(Factors { loadings, mean: Array1::zeros(used.len()), noise: pca.noise_variance })
}

fn checked_rank(rank: Rank, [n, p]: [usize; 2]) -> Result<usize> {
    let limit = n.saturating_sub(1).min(p);
    match rank {
        Rank::Count(k) if (1..limit).contains(&k) => Ok(k),
        _ if limit < 2 => Err(Error::Invalid(format!(
            "missing='fit' needs at least 3 rows with values and 2 columns, but X has {n} and {p}; use missing='mean'"
        ))),
        _ => Err(Error::Invalid(format!(
            "X has gaps, so missing='fit' needs n_components to be a whole number from 1 to {}: below the {p} \
             columns, and below the {n} rows with values less one",
            limit - 1
        ))),
    }
}

/// The factor model, or the unrestricted one where one σ² for all columns would mislead.
fn estimate(
    columns: &Columns,
    k: usize,
    start: impl FnOnce() -> Result<Factors>,
    storage_epsilon: f64,
    stop: Stopping,
    steps: &mut Vec<&'static str>,
) -> Result<Estimate> {
    let variances = columns.variances();
    let mut varying = Vec::from_iter(variances.iter().copied().filter(|&variance| variance > 0.0));
    varying.sort_by(f64::total_cmp);
    let Some(&largest) = varying.last() else {
        let p = variances.len();
        let axes = Array2::from_shape_fn((p, k), |(j, a)| f64::from(j == a));
        return Ok(Estimate {
            axes,
            variances: Array1::zeros(k),
            noise: 0.0,
            diagonal: variances.clone(),
            mean: variances,
            error: 0.0,
        });
    };
    let unrestricted = |steps: &mut Vec<_>| {
        let before = columns.passes.count.get();
        let estimate = unrestricted::fit(columns, k, Stopping { most_passes: MOST_PASSES / 3, ..stop });
        steps.extend((columns.passes.count.get() > before).then_some("unrestricted EM"));
        estimate
    };
    let is_mixed = largest > MIXED_UNITS * varying[(varying.len() - 1) / 2];
    if is_mixed && let Some(estimate) = unrestricted(steps)? {
        return Ok(estimate);
    }
    let means = (&columns.observed.centre.origin + &columns.observed.centre.offset) * &columns.gain;
    let rounding = storage_epsilon.powi(2) * (means.pow2().sum() + variances.sum()) / variances.len() as f64;
    steps.extend(["mean-filled start", "factor EM"]);
    let mut estimate = factors::fit(columns, start()?, rounding, stop)?;
    if !is_mixed && estimate.as_ref().is_some_and(|found| found.total() > MOST_INFLATION * variances.sum()) {
        estimate = unrestricted(steps)?.or(estimate);
    }
    estimate.ok_or_else(|| {
        Error::Invalid(format!(
            "missing='fit' did not converge in {MOST_PASSES} passes, as the observed cells hardly determine {k} \
             components; fit fewer{}, drop the columns with most gaps, raise tol, or use missing='mean'",
            if is_mixed { ", pass scale=True" } else { "" }
        ))
    })
}

fn require_no_inflation(columns: &Columns, estimate: &Estimate, is_scaled: bool) -> Result<()> {
    let (fitted, observed) = (estimate.total(), columns.variances().sum());
    require!(
        fitted <= MOST_INFLATION * observed,
        "missing='fit' found {:.2} times the variance of the observed cells, which cannot be trusted; {}fit fewer \
         components, drop the columns with most gaps, or use missing='mean'",
        fitted / observed,
        if is_scaled { "" } else { "pass scale=True if the columns are in different units. Or " }
    );
    Ok(())
}
