//! The PCA of a summary, by the usual solvers on an operator that stands in for its rows.

use std::cell::OnceCell;

use ndarray::{Array1, Array2, ArrayView2, Zip};

use super::checked_gram::scale_both_sides;
use super::checks::{LEAST_SPREAD, LEAST_WEIGHT};
use super::summary::stacked;
use super::{Marginals, Summary};
use crate::base::{Context, Element, Result, require, zeros};
use crate::data::Dense;
use crate::linalg::{Cpu, add_product, copy};
use crate::model::{Pca, PcaParams};
use crate::pass::{Centring, Costs, Facts, Gram, Moments, Operator, Order, Reading, Scatter};
use crate::solver::bounds::{
    STREAM_MARGIN, correlation_error, exposure_of_long_sums, long_sum_of_exposure, weighted_squares,
};
use crate::solver::{Options, Solver, Weighting};

impl Summary {
    pub(super) fn solve(
        &self,
        cx: &Context,
        params: &PcaParams,
        weighting: &Weighting,
        facts: Facts,
        solver: Solver,
    ) -> Result<Pca> {
        let Marginals { moments, spread, longest_sum } = &self.marginals;
        require!(
            moments.weight() >= LEAST_WEIGHT,
            "sample_weight sums to less than {LEAST_WEIGHT:e}, the limit of IncrementalPCA; rescale it"
        );
        let least = LEAST_SPREAD * moments.weight().min(1.0).sqrt();
        let vanishes = |&spread: &f64| 0.0 < spread && spread < least;
        require!(
            !if params.scale {
                spread.iter().any(vanishes)
            } else {
                vanishes(&spread.fold(0.0, |widest, &spread| spread.max(widest)))
            },
            "the columns of X vary by less than {LEAST_SPREAD:e}, the limit of IncrementalPCA; rescale X"
        );
        let exposure =
            self.gram.as_ref().map(|gram| gram.gram_exposure(cx, &self.marginals.squares())).transpose()?;
        let magnified = exposure.map_or(1.0, |exposure| {
            Zip::from(&exposure).and(&self.marginals.squares()).fold(1.0, |most, exposure, &square| {
                if square > 0.0 { (exposure / square).max(most) } else { most }
            })
        });
        // The exposure counts long sums only as far as the promise needs. Here they count in full.
        let magnified = (magnified / exposure_of_long_sums(*longest_sum as usize)).max(1.0);
        let longest_sum = long_sum_of_exposure(magnified).saturating_add((magnified * longest_sum) as usize);
        let op = Summarized { summary: self, facts: Facts { longest_sum, ..facts }, root: OnceCell::new() };
        let options = Options {
            solver: if self.gram.is_some() { Solver::Covariance } else { Solver::Full },
            ..Options::default()
        };
        let mut pca = Pca::fit_weighted(cx, &op, &PcaParams { options, ..*params }, weighting)?;
        // The rows were read once, whatever was asked of their summary.
        pca.report.passes = 1;
        if op.root.get().is_some() {
            // The root's columns err by as much more as the substitution has magnified their rounding.
            pca.report.error *= magnified.sqrt();
            pca.report.error += match solver {
                Solver::Auto => correlation_error(0.0) / STREAM_MARGIN,
                // Nothing has checked that the Gram matrix holds what its root is asked for.
                Solver::Covariance => f64::INFINITY,
                _ => 0.0,
            };
        }
        Ok(pca)
    }
}

/// A summary in the place of its rows. Solvers only depend on `AᵀA`, so any matrix with the same one will do.
struct Summarized<'a> {
    summary: &'a Summary,
    facts: Facts<'a>,
    /// Such a matrix for the centred rows. It is only made if their Gram matrix leaves a doubt.
    root: OnceCell<Array2<f64>>,
}

impl Summarized<'_> {
    fn root(&self, cx: &Context) -> Result<Dense<'_>> {
        if self.root.get().is_none() {
            let root = match (&self.summary.gram, &self.summary.factor) {
                (None, Some(r)) => copy(r.view())?,
                _ => stacked(cx, Some(self.summary), Vec::new())?,
            };
            self.root.get_or_init(|| root);
        }
        Ok(self.root.get().expect("it has been made").view().into())
    }
}

impl Operator for Summarized<'_> {
    type Backend = Cpu;

    fn backend(&self) -> &Cpu {
        &Cpu
    }

    fn facts(&self) -> Facts<'_> {
        self.facts
    }

    fn costs(&self, cx: &Context, reading: &Reading) -> Costs {
        let square = Costs::dense(cx, [self.facts.shape[1]; 2], Element::F64, true, reading);
        Costs { quantized_gram: None, transposable: false, ..square }
    }

    fn sample(&self, _: usize, _: bool) -> Option<Dense<'_>> {
        None
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        let Summary { marginals: marginals @ Marginals { moments, spread, .. }, gram, factor, .. } =
            self.summary;
        let scale = reading.scale.clone().unwrap_or_else(|| Array1::ones(spread.len()));
        let mut moments = moments.clone();
        moments.centre.offset *= &scale;
        let squares = match (gram, factor) {
            // R is of the centred rows, and the marginals were summed about an origin that may be far from the mean.
            (None, Some(r)) => {
                weighted_squares(r.view(), &Array1::ones(r.nrows()))
                    * spread.mapv(|spread| f64::from(spread > 0.0))
            }
            _ => marginals.squares(),
        };
        moments.scatter = Scatter::Diagonal(squares * &scale * &scale);
        if order == Order::Full {
            let mut matrix =
                gram.as_ref().map_or_else(|| zeros(scale.len(), scale.len()), |gram| gram.gram(cx))?;
            if let Some(r) = factor {
                matrix = add_product(cx, matrix, copy(r.t())?.view(), r.view())?;
            }
            // A constant column is exactly zero, whatever a change of variables has left in it.
            let scale = Zip::from(&scale)
                .and(spread)
                .map_collect(|&scale, &spread| if spread > 0.0 { scale } else { 0.0 });
            scale_both_sides(&mut matrix, &scale);
            moments.scatter = Scatter::Full(matrix);
        }
        Ok(moments)
    }

    /// Only the differences are known, and PCA needs no more.
    fn extent_under(&self, _: &Context, _: &Reading) -> Result<[Array1<f64>; 2]> {
        let spread = &self.summary.marginals.spread;
        Ok([Array1::zeros(spread.len()), spread.clone()])
    }

    fn gram(&self, _: &Context, _: &Reading) -> Result<Gram> {
        unreachable!("a summary is not transposable")
    }

    fn times(&self, _: &Context, _: &Reading, _: ArrayView2<f64>) -> Result<Array2<f64>> {
        unreachable!("PCA only asks this of the transpose")
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Array2<f64>) -> Result<Array2<f64>> {
        self.root(cx)?.normal(cx, &reading.centred(Centring::None), q)
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Array2<f64>>) -> Result<Array2<f64>> {
        self.root(cx)?.factor(cx, &reading.centred(Centring::None), q)
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        self.root(cx)?.residual(cx, &reading.centred(Centring::None), axes)
    }
}
