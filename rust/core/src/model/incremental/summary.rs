//! All that PCA needs of some rows, in p × p float64 numbers, and the operator through which it is solved.
//!
//! The scatter about the mean is `G + RᵀR`: a Gram matrix of the rows for which that is enough, and a factor of the
//! others. Joining m rows to n adds their scatters, and that of one more row, `√(m n / (m + n))` times the
//! difference of their means (Chan, Golub and LeVeque, 1983).

use std::borrow::Cow;
use std::cell::OnceCell;

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use super::checked_gram::Check;
use super::{CheckedGram, Substitution};
use crate::base::{Context, Element, Result, ensure_room, require, zeros};
use crate::data::Dense;
use crate::linalg::{Backend, Cpu, add_product, copy, cross_product, stack_factors};
use crate::model::{Pca, PcaParams};
use crate::pass::{Centre, Centring, Costs, Facts, Gram, Moments, Operator, Order, Reading, Scatter};
use crate::solver::bounds::{STREAM_MARGIN, correlation_error, exposure_of_long_sums, long_sum_of_exposure};
use crate::solver::{Options, Solver, Weighting};

/// Rows seen once cannot be rescaled, so their squares, and sums of those, must be normal numbers.
pub(super) const LARGEST_VALUE: f64 = 1e120;
const LEAST_SPREAD: f64 = 1e-120;
/// Nor can their weights: the limits of each one, and of their sum.
pub(super) const LARGEST_WEIGHT: f64 = 1e30;
const LEAST_WEIGHT: f64 = 1e-30;
/// float64 values in just under 32 MiB, beyond which glibc always returns a block to the system.
const LARGEST_KEPT_BLOCK: usize = 4_000_000;

/// The rows of an [`Accumulator`](super::Accumulator) that do not wait.
#[derive(Clone, Debug)]
pub struct Summary {
    /// With the diagonal of the scatter.
    pub moments: Moments,
    /// About how far each column varies. It tells a constant column from one whose squares vanished.
    pub spread: Array1<f64>,
    /// G.
    pub gram: Option<CheckedGram>,
    /// R, which is square.
    pub factor: Option<Array2<f64>>,
}

impl Summary {
    /// The rows of `seen`, and those of a batch. The reading of that has its weights and its mask.
    pub(super) fn with_batch(
        cx: &Context,
        seen: Option<&Self>,
        op: &impl Operator,
        plain: &Reading,
        solver: Solver,
    ) -> Result<Self> {
        let [_, p] = op.facts().shape;
        // glibc keeps twice the largest block that was freed, so this also lets the next batch reuse this
        // one's scratch matrices. Faulting them in again doubled the time of a batch.
        ensure_room((4 * p * p).min(LARGEST_KEPT_BLOCK))?;
        let mut moments =
            op.moments(cx, plain, if solver == Solver::Full { Order::Diagonal } else { Order::Full })?;
        let squares = moments.scatter.diagonal().to_owned();
        let scatter = std::mem::replace(&mut moments.scatter, Scatter::Diagonal(squares.clone()));
        let norms = squares.abs().sqrt();
        if !(moments.centre.in_units(None).abs() + &norms).iter().all(|&size| size <= LARGEST_VALUE) {
            check_values(cx, op, plain)?;
        }
        let centred = plain.centred(Centring::Explicit(moments.centre.clone()));
        let exposure = (squares.abs() + moments.centre.offset.pow2() * moments.weight())
            * exposure_of_long_sums(op.facts().longest_sum);
        let spread = Zip::from(&norms).and(&moments.centre.offset).map_collect(|a, b| a.max(b.abs()));
        let batch = Self { moments, spread, gram: None, factor: None };
        let (mut whole, gap) =
            seen.map_or_else(|| (batch.clone(), Array1::zeros(p)), |seen| seen.joined_moments(&batch));

        if let Scatter::Full(scatter) = scatter
            && solver != Solver::Full
        {
            let rows = Batch {
                op,
                centred: &centred,
                gram: CheckedGram::new(scatter, Substitution::none(p), exposure),
                gap: &gap,
            };
            whole.gram =
                rows.added_to(cx, seen.and_then(|seen| seen.gram.as_ref()), &whole.squares(), solver)?;
        }
        whole.factor = match whole.gram {
            Some(_) => seen.and_then(|seen| seen.factor.as_ref()).map(|r| copy(r.view())).transpose()?,
            None => Some(stacked(cx, seen, vec![op.factor(cx, &centred, None)?, gap.insert_axis(Axis(0))])?),
        };
        Ok(whole)
    }

    /// The same rows with their weights multiplied by a factor of at most 1.
    pub(super) fn faded(&self, factor: f64) -> Result<Self> {
        let mut faded = self.try_clone()?;
        let Self { moments, spread, gram, factor: triangle } = &mut faded;
        moments.weight.total *= factor;
        moments.weight.pairs *= factor * factor;
        let mut squares = &moments.scatter.diagonal() * factor;
        let Centre { origin, offset } = &mut moments.centre;
        for (j, spread) in spread.iter_mut().enumerate() {
            let was_visible = *spread >= LEAST_SPREAD;
            *spread *= factor.sqrt();
            // A column that has long stopped varying becomes constant before its squares vanish.
            if was_visible && *spread < LEAST_SPREAD {
                let mean = origin[j] + offset[j];
                origin[j] = if mean.abs() < LEAST_SPREAD { 0.0 } else { mean };
                [offset[j], squares[j], *spread] = [0.0; 3];
            }
        }
        moments.scatter = Scatter::Diagonal(squares);
        if let Some(CheckedGram { matrix, exposure, allowance, .. }) = gram {
            *matrix *= factor;
            *exposure *= factor;
            *allowance *= factor;
        }
        triangle.iter_mut().for_each(|r| *r *= factor.sqrt());
        Ok(faded)
    }

    /// These rows and some others.
    pub(super) fn merged(&self, cx: &Context, other: &Self, solver: Solver) -> Result<Self> {
        let (mut whole, gap) = self.joined_moments(other);
        if let (Some(ours), Some(theirs)) = (&self.gram, &other.gram)
            && ours.substitution.is_none()
            && theirs.substitution.is_none()
        {
            let mut sum = ours.try_clone()?;
            sum.add(theirs);
            sum.add_row(cx, &gap)?;
            if solver == Solver::Covariance || matches!(sum.check(cx, &whole.squares())?, Check::Passed) {
                let factors = Vec::from_iter(self.factor.iter().chain(&other.factor).map(|r| r.view()));
                whole.factor = (!factors.is_empty()).then(|| stack_factors(cx, &factors)).transpose()?;
                return Ok(Self { gram: Some(sum), ..whole });
            }
        }
        whole.factor = Some(stacked(
            cx,
            Some(self),
            vec![stacked(cx, Some(other), Vec::new())?, gap.insert_axis(Axis(0))],
        )?);
        Ok(whole)
    }

    /// The moments and spreads of both, and the row that joining adds to the scatter.
    fn joined_moments(&self, other: &Self) -> (Self, Array1<f64>) {
        let [m, n] = [self, other].map(|summary| summary.moments.weight());
        let gap = self.moments.gap_to(&other.moments, None) * (m * n / (m + n)).sqrt();
        let mut moments = self.moments.clone();
        moments.merge(&other.moments, None);
        let spread = Zip::from(&self.spread)
            .and(&other.spread)
            .and(&gap)
            .map_collect(|ours, &theirs, gap| ours.max(theirs).max(gap.abs()));
        (Self { moments, spread, gram: None, factor: None }, gap)
    }

    fn squares(&self) -> Array1<f64> {
        self.moments.scatter.diagonal().mapv(|square| square.max(0.0))
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        ensure_room(3 * self.spread.len().pow(2)).map(|()| self.clone())
    }

    /// The first part that does not fit p features and this solver.
    pub(super) fn flaw(&self, p: usize, solver: Solver) -> Option<&'static str> {
        let is_vector =
            |vector: &Array1<f64>| vector.len() == p && vector.iter().all(|value| value.is_finite());
        let is_size = |vector: &Array1<f64>| is_vector(vector) && vector.iter().all(|&value| value >= 0.0);
        let is_square =
            |matrix: &Array2<f64>| matrix.dim() == (p, p) && matrix.iter().all(|value| value.is_finite());
        let Moments { rows, weight, centre, scatter, .. } = &self.moments;
        let has_its_parts = match solver {
            Solver::Covariance => self.gram.is_some() && self.factor.is_none(),
            Solver::Full => self.gram.is_none() && self.factor.is_some(),
            _ => self.gram.is_some() || self.factor.is_some(),
        };
        let is_gram = |gram: &CheckedGram| {
            is_square(&gram.matrix)
                && is_size(&gram.exposure)
                && is_size(&gram.allowance)
                && gram.substitution.is_valid(p)
        };
        let checks = [
            ("number of rows", (1..1 << 53).contains(&(*rows as u64))),
            (
                "weights",
                weight.total > 0.0
                    && weight.total.is_finite()
                    && (0.0..f64::INFINITY).contains(&weight.pairs),
            ),
            ("mean", is_vector(&centre.origin) && is_vector(&centre.offset)),
            (
                "sums of squares",
                matches!(scatter, Scatter::Diagonal(squares) if is_vector(squares)) && is_size(&self.spread),
            ),
            ("solver", has_its_parts),
            ("Gram matrix", self.gram.as_ref().is_none_or(is_gram)),
            ("factor", self.factor.as_ref().is_none_or(is_square)),
        ];
        checks.into_iter().find(|(_, holds)| !holds).map(|(part, _)| part)
    }

    pub(super) fn solve(
        &self,
        cx: &Context,
        params: &PcaParams,
        weighting: &Weighting,
        facts: Facts,
        solver: Solver,
    ) -> Result<Pca> {
        require!(
            self.moments.weight() >= LEAST_WEIGHT,
            "sample_weight sums to less than {LEAST_WEIGHT:e}, the limit of IncrementalPCA; rescale it"
        );
        let vanishes = |&spread: &f64| 0.0 < spread && spread < LEAST_SPREAD;
        require!(
            !if params.scale {
                self.spread.iter().any(vanishes)
            } else {
                vanishes(&self.spread.fold(0.0, |widest, &spread| spread.max(widest)))
            },
            "the columns of X vary by less than {LEAST_SPREAD:e}, the limit of IncrementalPCA; rescale X"
        );
        let exposure = self.gram.as_ref().map(|gram| gram.gram_exposure(cx)).transpose()?;
        let magnified = exposure.map_or(1.0, |exposure| {
            Zip::from(&exposure).and(&self.squares()).fold(1.0, |most, exposure, &square| {
                if square > 0.0 { (exposure / square).max(most) } else { most }
            })
        });
        let op = Summarized {
            summary: self,
            facts: Facts { longest_sum: long_sum_of_exposure(magnified), ..facts },
            root: OnceCell::new(),
        };
        let options = Options {
            solver: if self.gram.is_some() { Solver::Covariance } else { Solver::Full },
            ..Options::default()
        };
        let mut pca = Pca::fit_weighted(cx, &op, &PcaParams { options, ..*params }, weighting)?;
        // The rows were read once, whatever was asked of their summary.
        pca.report.passes = 1;
        if op.root.get().is_some() {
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

impl CheckedGram {
    fn try_clone(&self) -> Result<Self> {
        ensure_room(2 * self.matrix.len()).map(|()| self.clone())
    }
}

/// The factor R of all the rows of `seen`, and of these.
fn stacked(cx: &Context, seen: Option<&Summary>, mut parts: Vec<Array2<f64>>) -> Result<Array2<f64>> {
    parts.extend(seen.and_then(|seen| seen.gram.as_ref()).map(|gram| gram.root(cx)).transpose()?);
    let views = seen.and_then(|seen| seen.factor.as_ref()).into_iter().chain(&parts).map(|part| part.view());
    stack_factors(cx, &Vec::from_iter(views))
}

pub(super) fn check_values(cx: &Context, op: &impl Operator, reading: &Reading) -> Result<()> {
    for (column, value) in op.extent_under(cx, reading)?.iter().flat_map(|bounds| bounds.iter().enumerate()) {
        require!(
            value.abs() <= LARGEST_VALUE,
            "X holds {value:e} in column {column}, and IncrementalPCA's limit is {LARGEST_VALUE:e}; rescale X"
        );
    }
    Ok(())
}

/// Rows that can still be read, and the row that joins them to the earlier ones.
struct Batch<'a, O> {
    op: &'a O,
    centred: &'a Reading,
    gram: CheckedGram,
    gap: &'a Array1<f64>,
}

impl<O: Operator> Batch<'_, O> {
    /// The Gram matrix of these rows and the earlier ones, or `None` if it would not keep the promise.
    fn added_to(
        mut self,
        cx: &Context,
        earlier: Option<&CheckedGram>,
        squares: &Array1<f64>,
        solver: Solver,
    ) -> Result<Option<CheckedGram>> {
        /// Residuals may depend on each other in turn.
        const SUBSTITUTIONS: usize = 2;
        let mut substitution =
            earlier.map_or(&self.gram.substitution, |earlier| &earlier.substitution).clone();
        let mut earlier = earlier.map(Cow::Borrowed);
        for _ in 0..=SUBSTITUTIONS {
            let Some(mut sum) = self.in_variables(cx, &substitution)? else { break };
            sum.add_row(cx, self.gap)?;
            earlier.iter().for_each(|earlier| sum.add(earlier));
            match if solver == Solver::Auto { sum.check(cx, squares)? } else { Check::Passed } {
                Check::Passed => return Ok(Some(sum)),
                Check::Failed => break,
                Check::Dependent(next) => {
                    earlier =
                        earlier.map(|earlier| earlier.substituted(cx, &next).map(Cow::Owned)).transpose()?;
                    substitution = substitution.then(cx, &next)?;
                }
            }
        }
        Ok(None)
    }

    /// The Gram matrix of `X T`, by two thin passes, unless its new columns would be too large to hold.
    fn in_variables(&mut self, cx: &Context, substitution: &Substitution) -> Result<Option<CheckedGram>> {
        let mut gram = CheckedGram::new(
            copy(self.gram.matrix.view())?,
            substitution.clone(),
            self.gram.exposure.clone(),
        );
        if substitution.is_none() {
            return Ok(Some(gram));
        }
        let ([n, p], backend) = (self.op.facts().shape, self.op.backend());
        let transposed = self.centred.oriented(true);
        if n * substitution.columns.len() > LARGEST_KEPT_BLOCK.max(n * p / 4)
            || !self.op.costs(cx, &transposed).transposable
        {
            return Ok(None);
        }
        let new = backend.download(self.op.times(cx, self.centred, substitution.vectors.view())?)?;
        let crossed = backend.download(self.op.times(cx, &transposed, new.view())?)?;
        let own = cross_product(cx, new.view(), new.view())?;
        substitution.insert_products(&mut gram.matrix, crossed, own.view());
        substitution.columns.iter().zip(own.diag()).for_each(|(&j, &square)| gram.exposure[j] = square);
        Ok(Some(gram))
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
        let Summary { moments, gram, factor, spread } = self.summary;
        let scale = reading.scale.clone().unwrap_or_else(|| Array1::ones(spread.len()));
        let mut moments = moments.clone();
        moments.centre.offset *= &scale;
        moments.scatter = Scatter::Diagonal(self.summary.squares() * &scale * &scale);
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
            Zip::from(matrix.rows_mut())
                .and(&scale)
                .for_each(|mut row, a| row.zip_mut_with(&scale, |cell, b| *cell = *cell * a * b));
            moments.scatter = Scatter::Full(matrix);
        }
        Ok(moments)
    }

    /// Only the differences are known, and PCA needs no more.
    fn extent_under(&self, _: &Context, _: &Reading) -> Result<[Array1<f64>; 2]> {
        Ok([Array1::zeros(self.summary.spread.len()), self.summary.spread.clone()])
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
