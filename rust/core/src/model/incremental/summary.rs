//! All that PCA needs of some rows, in p × p float64 numbers.
//!
//! The scatter about the mean is `G + RᵀR`: a Gram matrix of the rows for which that is enough, and a factor of the
//! others. Joining m rows to n adds their scatters, and that of one more row, `√(m n / (m + n))` times the
//! difference of their means (Chan, Golub and LeVeque, 1983).

use ndarray::{Array1, Array2, Axis, Zip};

use super::batch::Batch;
use super::checked_gram::Check;
use super::checks::{LARGEST_VALUE, LEAST_SPREAD, check_values};
use super::{CheckedGram, Substitution};
use crate::base::{Context, Result, ensure_room};
use crate::linalg::{copy, stack_factors};
use crate::pass::{Centre, Centring, Moments, Operator, Order, Reading, Scatter};
use crate::solver::Solver;
use crate::solver::bounds::exposure_of_long_sums;

/// float64 values in just under 32 MiB, beyond which glibc always returns a block to the system.
pub(super) const LARGEST_KEPT_BLOCK: usize = 4_000_000;

/// The rows of an [`Accumulator`](super::Accumulator), but for its waiting ones.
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

    pub(super) fn squares(&self) -> Array1<f64> {
        self.moments.scatter.diagonal().mapv(|square| square.max(0.0))
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        ensure_room(3 * self.spread.len().pow(2)).map(|()| self.clone())
    }
}

/// The factor R of all the rows of `seen`, and of these.
pub(super) fn stacked(
    cx: &Context,
    seen: Option<&Summary>,
    mut parts: Vec<Array2<f64>>,
) -> Result<Array2<f64>> {
    parts.extend(seen.and_then(|seen| seen.gram.as_ref()).map(|gram| gram.root(cx)).transpose()?);
    let views = seen.and_then(|seen| seen.factor.as_ref()).into_iter().chain(&parts).map(|part| part.view());
    stack_factors(cx, &Vec::from_iter(views))
}
