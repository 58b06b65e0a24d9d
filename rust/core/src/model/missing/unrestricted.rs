//! Rows as `N(μ, C)` with any C, by EM (Dempster, Laird and Rubin, 1977), and then the PCA of C.
//!
//! This model does not depend on the columns' units, so it is fitted to standardized columns. One σ² for columns in
//! mixed units would trust the large ones too much, and inflate the variances.

use ndarray::{Array1, Array2, Axis, concatenate, s};

use super::Estimate;
use super::iteration::{Em, Step, Stopping, converge};
use super::observed::Columns;
use crate::base::{Result, zeros};
use crate::linalg::{Eigen, Keep, eigh, matmul, squared_svd};
use crate::pass::GapSums;

/// The eigenvalues of C are raised to this, so that dependent columns leave it an inverse.
const FLOOR: f64 = 1e-8;
/// A pass costs p² for each row, and a step p³.
const MOST_COLUMNS: usize = 512;
/// A small component in the units of X may change this many times more than the correlations do.
const SENSITIVITY: f64 = 10.0;

/// The coordinates are the cells of C, and then μ.
struct NormalEm<'a>(Columns<'a>);

/// The first k axes of these columns. `None` if they have too few values for the model, if it does not converge,
/// or if they vary in at most k directions, which the factor model fits exactly.
pub fn fit(columns: &Columns, k: usize, stop: Stopping) -> Result<Option<Estimate>> {
    let Columns { passes, observed, gain, used } = columns;
    let cx = passes.cx;
    let spreads = columns.variances().sqrt();
    let varying = Vec::from_iter((0..used.len()).filter(|&i| spreads[i] > 0.0));
    let p = varying.len();
    if p <= k || p > MOST_COLUMNS || varying.iter().any(|&i| observed.counts[used[i]] < 2.0 * p as f64) {
        return Ok(None);
    }
    let mut standardizing = Array1::zeros(gain.len());
    varying.iter().for_each(|&i| standardizing[used[i]] = gain[used[i]] / spreads[i]);
    let mut em = NormalEm(Columns::new(passes, observed, standardizing));
    let start = NormalEm::encode(Array2::eye(p), Array1::zeros(p));
    let Some(converged) = converge(cx, &mut em, start, stop)? else { return Ok(None) };

    let (Eigen { values, vectors }, mean) = em.decode(&converged.parameters)?;
    let rank = values.iter().filter(|&&value| value > FLOOR).count();
    if rank <= k {
        return Ok(None);
    }
    // Its Gram matrix is the covariance in the units of A.
    let units = spreads.select(Axis(0), &varying);
    let root =
        |(a, i): (usize, usize)| if a < rank { values[a].sqrt() * vectors[[i, a]] * units[i] } else { 0.0 };
    let root = Array2::from_shape_fn((p, p), root);
    let diagonal = root.pow2().sum_axis(Axis(0));
    let Eigen { values, vectors } = squared_svd(cx, root, true)?;
    let mut estimate = Estimate {
        axes: zeros(used.len(), k)?,
        variances: values.slice(s![..k]).to_owned(),
        noise: values.slice(s![k..rank]).sum() / (used.len() - k) as f64,
        diagonal: Array1::zeros(used.len()),
        mean: Array1::zeros(used.len()),
        error: converged.error,
    };
    for (from, &to) in varying.iter().enumerate() {
        estimate.axes.row_mut(to).assign(&vectors.slice(s![from, ..k]));
        estimate.diagonal[to] = diagonal[from];
        estimate.mean[to] = mean[from] * units[from];
    }
    Ok(Some(estimate))
}

impl NormalEm<'_> {
    fn encode(covariance: Array2<f64>, mean: Array1<f64>) -> Array1<f64> {
        concatenate![Axis(0), covariance.into_flat(), mean]
    }

    fn decode(&self, x: &Array1<f64>) -> Result<(Eigen, Array1<f64>)> {
        let p = self.0.used.len();
        let covariance = x.slice(s![..p * p]).into_shape_with_order((p, p)).expect("it is contiguous");
        Ok((eigh(self.0.passes.cx, covariance, Keep::Count(p))?, x.slice(s![p * p..]).to_owned()))
    }
}

impl Em for NormalEm<'_> {
    fn step(&mut self, from: &Array1<f64>) -> Result<Step> {
        let Columns { passes, observed, gain, used } = &self.0;
        let (p, width, weight) = (used.len(), gain.len(), observed.weight.total);
        let (Eigen { values, vectors }, mean) = self.decode(from)?;
        let values = values.mapv_into(|value| value.max(FLOOR));
        let precision = matmul(passes.cx, (&vectors / &values).view(), vectors.t())?;
        let mut whole = zeros(width, width)?;
        precision.indexed_iter().for_each(|((a, b), &cell)| whole[[used[a], used[b]]] = cell);
        let sums =
            self.0.sum(mean.as_slice().expect("it is new"), 1.0, GapSums::Unrestricted(whole))? / weight;

        let second = Array2::from_shape_fn((p, p), |(a, b)| sums[[used[a.max(b)], used[a.min(b)]]]);
        let shift = sums.row(width).select(Axis(0), used);
        // log det Cₒₒ = log det C + log det Pₘₘ, and tr(P S) is the squared distance plus the number of gaps.
        let deviance = values.ln().sum() + sums[[width + 1, 0]] + (&precision * &second).sum();
        let covariance = Array2::from_shape_fn((p, p), |(a, b)| second[[a, b]] - shift[a] * shift[b]);
        Ok(Step {
            to: Self::encode(covariance, mean + shift),
            deviance: deviance / p as f64,
            slack: 1e-11 + 16.0 * f64::EPSILON / values[p - 1],
            is_warming: false,
        })
    }

    fn restart(&mut self, from: Array1<f64>) -> Result<Array1<f64>> {
        Ok(from)
    }

    fn change(&self, from: &Array1<f64>, to: &Array1<f64>) -> f64 {
        SENSITIVITY * (to - from).fold(0.0, |most, change| change.abs().max(most))
    }
}
