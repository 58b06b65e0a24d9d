//! All that PCA needs of some rows, in p × p float64 numbers.
//!
//! The scatter about the mean is `G + RᵀR`: a Gram matrix of the rows for which that is enough, and a factor of the
//! others. Joining m rows to n adds their scatters, and that of one more row, `√(m n / (m + n))` times the
//! difference of their means (Chan, Golub and LeVeque, 1983).

use std::borrow::Cow;

use ndarray::{Array1, Array2, Axis};

use super::batch::Batch;
use super::checked_gram::Check;
use super::checks::{LARGEST_VALUE, check_values};
use super::marginals::power_of_two_above;
use super::stuck::RECENT_RATE;
use super::{CheckedGram, Marginals, Substitution};
use crate::base::{Context, Precision, Result, ensure_room};
use crate::linalg::{copy, stack_factors};
use crate::pass::{Centring, Facts, Operator, Order, Reading, Scatter};
use crate::solver::Solver;
use crate::solver::bounds::exposure_of_long_sums;

/// float64 values in just under 32 MiB, beyond which glibc always returns a block to the system.
pub(super) const LARGEST_KEPT_BLOCK: usize = 4_000_000;

/// The rows of an [`Accumulator`](super::Accumulator), but for its waiting ones.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The means and the diagonal of the scatter.
    pub marginals: Marginals,
    /// Under a half-life, marginals whose weights fade faster. They show which columns have stopped varying.
    pub recent: Option<Marginals>,
    /// G.
    pub gram: Option<CheckedGram>,
    /// R, which is square.
    pub factor: Option<Array2<f64>>,
}

impl Summary {
    /// The rows of `seen`, and those of a batch. The readings of that have its mask, and its weights in the
    /// scatter and in the recent marginals.
    pub(super) fn with_batch(
        cx: &Context,
        seen: Option<&Self>,
        op: &impl Operator,
        plain: &Reading,
        recent: Option<&Reading>,
        solver: Solver,
    ) -> Result<Self> {
        let Facts { shape: [n, p], longest_sum, .. } = op.facts();
        // glibc keeps twice the largest block that was freed, so this also lets the next batch reuse this
        // one's scratch matrices. Faulting them in again doubled the time of a batch.
        ensure_room((4 * p * p).min(LARGEST_KEPT_BLOCK))?;
        // Beside a factor, a Gram matrix of a few rows alone would give those rows away.
        let joins_factor = seen.is_some_and(|seen| seen.gram.is_none()) && plain.rows(n) <= p;
        let order = if solver == Solver::Full || joins_factor { Order::Diagonal } else { Order::Full };
        let moments = op.moments(cx, plain, order)?;
        let squares = moments.scatter.diagonal().abs();
        if !(moments.centre.in_units(None).abs() + squares.sqrt()).iter().all(|&size| size <= LARGEST_VALUE) {
            check_values(cx, op, plain)?;
        }
        let centred = plain.centred(Centring::Explicit(moments.centre.clone()));
        let exposure = (squares + (moments.centre.offset.pow2() * moments.weight()).mapv(power_of_two_above))
            * exposure_of_long_sums(longest_sum);
        let recent = recent.map(|reading| op.moments(cx, reading, Order::Diagonal)).transpose()?;
        let batch = Self {
            marginals: Marginals::of(&moments, longest_sum as f64),
            recent: recent.map(|moments| Marginals::of(&moments, longest_sum as f64)),
            gram: None,
            factor: None,
        };
        let (mut whole, gap) =
            seen.map_or_else(|| (batch.clone(), Array1::zeros(p)), |seen| seen.joined_marginals(&batch));

        if let Scatter::Full(scatter) = moments.scatter
            && order == Order::Full
        {
            let rows = Batch {
                op,
                centred: &centred,
                gram: CheckedGram::new(scatter, Substitution::none(p), exposure),
                gap: &gap,
            };
            let earlier = seen.map(|seen| seen.gram_to_continue(cx)).transpose()?.flatten();
            whole.gram = rows.added_to(cx, earlier, &whole.marginals.squares(), solver)?;
        }
        whole.factor = match whole.gram {
            Some(_) => seen.and_then(|seen| seen.factor.as_ref()).map(|r| copy(r.view())).transpose()?,
            None => Some(stacked(cx, seen, vec![op.factor(cx, &centred, None)?, gap.insert_axis(Axis(0))])?),
        };
        whole.with_stuck_as_constant(cx, Precision::Double)
    }

    /// G, in the variables that further rows are to be summed in. The columns of at most p rows depend on each
    /// other whatever the data, and keeping that substitution would slow every later batch.
    fn gram_to_continue(&self, cx: &Context) -> Result<Option<Cow<'_, CheckedGram>>> {
        let (rows, p) = (self.marginals.moments.rows, self.marginals.spread.len());
        Ok(match &self.gram {
            Some(gram) if rows <= p => Some(Cow::Owned(CheckedGram::new(
                gram.gram(cx)?,
                Substitution::none(p),
                gram.gram_exposure(cx, &self.marginals.squares())?,
            ))),
            gram => gram.as_ref().map(Cow::Borrowed),
        })
    }

    /// The same rows with their weights multiplied by a factor of at most 1.
    pub(super) fn faded(&self, factor: f64) -> Result<Self> {
        let mut faded = self.try_clone()?;
        let Self { marginals, recent, gram, factor: triangle } = &mut faded;
        marginals.fade(factor);
        recent.iter_mut().for_each(|recent| recent.fade(factor.powi(RECENT_RATE)));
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
        let (mut whole, gap) = self.joined_marginals(other);
        if let (Some(ours), Some(theirs)) = (&self.gram, &other.gram)
            && ours.substitution.is_none()
            && theirs.substitution.is_none()
        {
            let mut sum = ours.try_clone()?;
            sum.add(theirs);
            sum.add_row(cx, &gap)?;
            if solver == Solver::Covariance
                || matches!(sum.check(cx, &whole.marginals.squares())?, Check::Passed)
            {
                let factors = Vec::from_iter(self.factor.iter().chain(&other.factor).map(|r| r.view()));
                whole.factor = (!factors.is_empty()).then(|| stack_factors(cx, &factors)).transpose()?;
                return Self { gram: Some(sum), ..whole }.with_stuck_as_constant(cx, Precision::Double);
            }
        }
        whole.factor = Some(stacked(
            cx,
            Some(self),
            vec![stacked(cx, Some(other), Vec::new())?, gap.insert_axis(Axis(0))],
        )?);
        whole.with_stuck_as_constant(cx, Precision::Double)
    }

    /// The marginals of both, and the row that joining adds to the scatter.
    fn joined_marginals(&self, other: &Self) -> (Self, Array1<f64>) {
        let (marginals, gap) = self.marginals.joined(&other.marginals);
        let recent =
            self.recent.as_ref().zip(other.recent.as_ref()).map(|(ours, theirs)| ours.joined(theirs).0);
        (Self { marginals, recent, gram: None, factor: None }, gap)
    }

    /// Removes the origin of the sums, which older formats hold, and the sizes that give it away.
    pub fn forget_origin(&mut self) {
        for marginals in self.recent.iter_mut().chain([&mut self.marginals]) {
            *marginals = Marginals::of(&marginals.moments, marginals.longest_sum);
        }
        self.gram.iter_mut().for_each(|gram| gram.exposure.mapv_inplace(power_of_two_above));
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        ensure_room(3 * self.marginals.spread.len().pow(2)).map(|()| self.clone())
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
