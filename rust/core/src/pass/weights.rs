//! Weights of rows. Row i of A is multiplied by `√wᵢ`, so `AᵀA = Σ wᵢ aᵢ aᵢᵀ`.
//!
//! With `W = Σ wᵢ` and `P = Σ(i≠j) wᵢ wⱼ`, the covariance is the scatter over `D = max(W - 1, P / W)`. That is
//! `W - min(1, Σ wᵢ² / W)` without its cancellation: whole numbers repeat rows, and weights up to 1 are relative.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ndarray::{ArrayView1, Axis};

use crate::base::{Context, Element, Error, InstructionSet, Result, buffer, require};
use crate::kernel::simd::Real;
use crate::linalg::converted;

/// Rows between two stored running totals.
const RUN: usize = 1024;
/// Separate sums for this many rows let a loop vectorise.
const LANES: usize = 16;
/// Rows of one thread's task, and the operations that take as long as a row.
const TASK: usize = 32 * RUN;
const FLOPS_PER_ROW: f64 = 16.0;
/// The share of the largest weight by which rounding may leave a weight of 0 negative. It is that of a few steps in
/// float32, whatever type the weights have by now: there `cos(π / 2)` is -4e-8.
const ROUNDING: f64 = 8.0 * f32::EPSILON as f64;

/// What some rows weigh together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    /// W.
    pub total: f64,
    /// P.
    pub pairs: f64,
    /// What a weight of 1 has become, if all were scaled to keep their products in range.
    pub one: f64,
}

impl Weight {
    /// That of this many rows of weight 1.
    pub fn of_rows(rows: usize) -> Self {
        let total = rows as f64;
        Self { total, pairs: total * (total - 1.0).max(0.0), one: 1.0 }
    }

    /// That of these rows and some others.
    pub fn merged(self, other: Self) -> Self {
        let pairs = self.pairs + other.pairs + 2.0 * self.total * other.total;
        Self { total: self.total + other.total, pairs, ..self }
    }

    /// D. A single row has no scatter, and gets its own weight.
    pub fn degrees_of_freedom(self) -> f64 {
        let counted = self.total - self.one;
        // Rows of weight 1 keep the exact n - 1.
        let degrees = if self.pairs > counted * self.total { self.pairs / self.total } else { counted };
        if degrees > 0.0 { degrees } else { self.total.max(f64::MIN_POSITIVE) }
    }

    /// The number of equal rows that would say as much: `W / min(1, Σ wᵢ² / W)`, rounded.
    pub fn effective_rows(self) -> usize {
        const MOST: f64 = (1u64 << 53) as f64;
        let typical = self.total - self.pairs / self.total;
        let one = if typical > 0.0 { typical.min(self.one) } else { self.one };
        (self.total / one).round().clamp(1.0, MOST) as usize
    }
}

/// Refuses weights that are too few or too many, not finite, or negative by more than rounding. `parts` names what
/// they belong to. The negative weights that pass count as 0.
pub fn check_weights(name: &str, weights: &[f64], count: usize, parts: &str) -> Result<()> {
    require!(weights.len() == count, "{name} has {} values, but X has {count} {parts}", weights.len());
    // A batch of a stream may have no positive weight. The scale is then that of a row without weights.
    let positive = weights.iter().copied().filter(|&weight| weight > 0.0 && weight.is_finite());
    let valid = -ROUNDING * positive.reduce(f64::max).unwrap_or(1.0)..f64::INFINITY;
    let Some(position) = weights.iter().position(|weight| !valid.contains(weight)) else {
        return Ok(());
    };
    Err(Error::Invalid(format!(
        "{name} holds {:?} at position {position}; weights must be finite and at least 0",
        weights[position]
    )))
}

/// The sum of some weights, with `negative` in the place of each that is below 0.
#[inline(always)]
fn sum_with(weights: &[f64], negative: f64) -> f64 {
    let mut sums = [0.0; LANES];
    by_lanes(
        weights,
        #[inline(always)]
        |lane, weight| sums[lane] += if weight < 0.0 { negative } else { weight },
    );
    sums.iter().sum()
}

/// The square roots of the weights of all rows. Clones share them.
#[derive(Clone, Debug)]
pub struct RowWeights(Arc<Roots>);

#[derive(Debug)]
struct Roots {
    double: Vec<f64>,
    single: OnceLock<Vec<f32>>,
    /// The total weight up to the end of each run.
    running: Vec<f64>,
    positive: usize,
    weight: Weight,
}

impl RowWeights {
    /// Checks the weights of this many rows, and scales them by a power of 4 to a mean near 1. `None` if all are 1.
    pub fn new(cx: &Context, weights: &[f64], rows: usize) -> Result<Option<Self>> {
        // On narrow data these loops take as long as the fit unless they are shared and vectorised.
        let threads = cx.threads_for(FLOPS_PER_ROW * weights.len() as f64);
        let total_with = |negative| {
            let sums = cx.map(threads, weights.chunks(TASK), |part| {
                Ok(cx.simd.run(
                    #[inline(always)]
                    || sum_with(part, negative),
                ))
            });
            sums.map(|sums| sums.iter().sum::<f64>())
        };
        let mut total = total_with(f64::NAN)?;
        if !total.is_finite() || weights.len() != rows {
            check_weights("sample_weight", weights, rows, "rows")?;
            total = total_with(0.0)?;
        }
        if weights.iter().all(|&weight| weight == 1.0) {
            return Ok(None);
        }
        require!(total > 0.0, "sample_weight is zero for all rows");
        let log_mean = total.min(f64::MAX).log2() - (rows as f64).log2();
        let gain = 2f64.powi((-log_mean / 2.0).clamp(-500.0, 500.0) as i32);
        let mut double = cx.buffer::<f64>(rows)?;
        let runs =
            cx.map(threads, double.chunks_mut(TASK).zip(weights.chunks(TASK)), |(roots, weights)| {
                cx.simd.run(
                    #[inline(always)]
                    || {
                        roots
                            .iter_mut()
                            .zip(weights)
                            .for_each(|(root, weight)| *root = weight.max(0.0).sqrt() * gain)
                    },
                );
                Ok(runs_of(roots))
            })?;
        Ok(Some(Self::from_runs(double, runs.concat(), gain * gain)))
    }

    /// Weights with these roots. See [`Weight::one`].
    pub fn of(roots: impl ExactSizeIterator<Item = f64>, one: f64) -> Result<Self> {
        let mut double = buffer::<f64>(roots.len())?;
        double.iter_mut().zip(roots).for_each(|(cell, root)| *cell = root);
        let runs = runs_of(&double);
        Ok(Self::from_runs(double, runs, one))
    }

    fn from_runs(double: Vec<f64>, runs: Vec<(Weight, usize)>, one: f64) -> Self {
        let mut weight = Weight { one, ..Weight::of_rows(0) };
        let mut running = Vec::new();
        for &(more, _) in &runs {
            weight = weight.merged(more);
            running.push(weight.total);
        }
        let positive = runs.iter().map(|(_, positive)| positive).sum();
        Self(Arc::new(Roots { double, single: OnceLock::new(), running, positive, weight }))
    }

    /// Those of some rows.
    pub fn block(&self, rows: Range<usize>) -> Result<Self> {
        Self::of(self.roots()[rows].iter().copied(), self.0.weight.one)
    }

    /// `√wᵢ`.
    pub fn roots(&self) -> &[f64] {
        &self.0.double
    }

    /// A clone whose [`Self::roots_in`] can give this type.
    pub(crate) fn ready_in<T: Real>(&self, cx: &Context) -> Result<Self> {
        if T::ELEMENT == Element::F32 && self.0.single.get().is_none() {
            let single = converted(cx, ArrayView1::from(self.roots()).insert_axis(Axis(0)))?;
            self.0.single.get_or_init(|| single.into_raw_vec_and_offset().0);
        }
        Ok(self.clone())
    }

    /// The roots in either float type.
    pub(crate) fn roots_in<T: Real>(&self) -> &[T] {
        match T::ELEMENT {
            Element::F32 => bytemuck::cast_slice(self.0.single.get().expect("they have been made ready")),
            _ => bytemuck::cast_slice(self.roots()),
        }
    }

    /// What all rows weigh.
    pub fn weight(&self) -> Weight {
        self.0.weight
    }

    /// The number of rows whose weight is above 0.
    pub fn positive_rows(&self) -> usize {
        self.0.positive
    }

    /// Whether some rows must not be looked at.
    pub(crate) fn has_zeros(&self) -> bool {
        self.0.positive < self.roots().len()
    }

    /// The row of positive weight at which the running total passes this share of the whole, if any has one.
    pub(crate) fn quantile(&self, share: f64) -> Option<usize> {
        let Roots { double, running, weight, .. } = &*self.0;
        let target = share * weight.total;
        let run = running.partition_point(|&total| total < target || total == 0.0);
        let mut total = run.checked_sub(1).map_or(0.0, |before| running[before]);
        let mut found = None;
        for (row, root) in
            double.iter().enumerate().skip(run * RUN).take(RUN).filter(|(_, root)| **root > 0.0)
        {
            found = Some(row);
            total += root * root;
            if total >= target {
                break;
            }
        }
        found
    }
}

/// Calls `add(lane, value)` for each value, in a loop that vectorises.
#[inline(always)]
fn by_lanes(values: &[f64], mut add: impl FnMut(usize, f64)) {
    let (groups, rest) = values.as_chunks::<LANES>();
    for group in groups {
        for (lane, &value) in group.iter().enumerate() {
            add(lane, value);
        }
    }
    for (lane, &value) in rest.iter().enumerate() {
        add(lane, value);
    }
}

/// What each run of these roots weighs, and how many of its weights are above 0.
fn runs_of(roots: &[f64]) -> Vec<(Weight, usize)> {
    let mut runs = Vec::new();
    InstructionSet::widest().run(
        #[inline(always)]
        || {
            for run in roots.chunks(RUN) {
                let mut positive = 0;
                for root in run {
                    positive += usize::from(root * root > 0.0);
                }
                runs.push((weight_of(run), positive));
            }
        },
    );
    runs
}

#[inline(always)]
fn weight_of(roots: &[f64]) -> Weight {
    let mut totals = [0.0; LANES];
    let mut pairs = [0.0; LANES];
    by_lanes(
        roots,
        #[inline(always)]
        |lane, root| {
            pairs[lane] += 2.0 * totals[lane] * (root * root);
            totals[lane] += root * root;
        },
    );
    let lanes = totals.into_iter().zip(pairs).map(|(total, pairs)| Weight { total, pairs, one: 1.0 });
    lanes.fold(Weight::of_rows(0), Weight::merged)
}
