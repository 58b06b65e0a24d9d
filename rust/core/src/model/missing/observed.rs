//! The passes of a fit with gaps, and what the first of them finds.

use std::cell::Cell;

use ndarray::{Array1, Array2, Zip, s};

use crate::base::{Context, Precision, Result, ensure_room, require};
use crate::pass::census::{COUNT, GAPS, SIZE, SQUARED_WEIGHT, SQUARES, SUM, WEIGHT};
use crate::pass::{
    Centre, Centring, GapPass, GapSums, MAX_SQUARED_OFFSET, Operator, Reading, RowWeights, Weight,
};

type Run<'a> = Box<dyn Fn(&Reading, &GapPass) -> Result<Array2<f64>> + 'a>;

/// The data, whose passes are counted.
pub struct Passes<'a> {
    pub cx: &'a Context<'a>,
    run: Run<'a>,
    marker: Option<f64>,
    weights: Option<RowWeights>,
    pub count: Cell<usize>,
}

impl<'a> Passes<'a> {
    pub fn new(
        cx: &'a Context,
        op: &'a impl Operator,
        marker: Option<f64>,
        weights: Option<RowWeights>,
    ) -> Self {
        let run = Box::new(move |reading: &Reading, pass: &GapPass| op.gap_sums(cx, reading, pass));
        Self { cx, run, marker, weights, count: Cell::new(0) }
    }

    pub fn sum(&self, centre: Centre, scale: Array1<f64>, sums: GapSums) -> Result<Array2<f64>> {
        let p = scale.len();
        let reading = Reading {
            centring: Centring::Explicit(centre),
            scale: Some(scale),
            weights: self.weights.clone(),
            ..Reading::plain(Precision::Double)
        };
        self.count.set(self.count.get() + 1);
        let k = if let GapSums::Factors(loadings) = &sums { loadings.ncols() } else { 0 };
        let result = (self.run)(&reading, &GapPass { marker: self.marker, sums })?;
        // Up to the next pass, vectors and copies of the parameters are allocated unchecked.
        ensure_room(p * (24 + 12 * k)).map(|()| result)
    }
}

/// The observed cells of each column, in the units of X.
pub struct Observed {
    /// Their mean.
    pub centre: Centre,
    /// Their standard deviation.
    pub deviations: Array1<f64>,
    /// What turns its square into the mean square about the mean: `(n - 1) / n`.
    pub shrinkage: Array1<f64>,
    pub counts: Array1<f64>,
    pub weights: Array1<f64>,
    /// The rows that have a value.
    pub rows: usize,
    /// What they weigh.
    pub weight: Weight,
}

impl Observed {
    /// `None` if there is no gap. `looked_at` is 1 for the columns that count, and 0 for the others.
    pub fn take(passes: &Passes, looked_at: Array1<f64>) -> Result<Option<Self>> {
        let p = looked_at.len();
        ensure_room(4 * p)?;
        let mut origin = Array1::zeros(p);
        let mut gain = looked_at;
        let mut sums = passes.sum(origin.clone().into(), gain.clone(), GapSums::Census)?;
        if sums[[GAPS, p + 1]] == 0.0 {
            return Ok(None);
        }
        let empty = Vec::from_iter((0..p).filter(|&j| gain[j] != 0.0 && sums[[COUNT, j]] == 0.0));
        require!(
            empty.is_empty(),
            "X has no value at all in {}; drop {}",
            super::listed(&empty),
            if empty.len() == 1 {
                "it, or give it a feature_weight of 0"
            } else {
                "them, or give them a feature_weight of 0"
            }
        );
        let weights = sums.slice(s![WEIGHT, ..p]).to_owned();
        let mean_of = |sums: &Array2<f64>, row| &sums.slice(s![row, ..p]) / &weights;
        let (means, sizes) = (mean_of(&sums, SUM), mean_of(&sums, SIZE));
        let is_settled = |&mean: &f64, &square: &f64, &size: &f64| {
            let is_near = mean * mean <= MAX_SQUARED_OFFSET * (square - mean * mean);
            size == 0.0 || (is_near && Precision::Double.holds_square(size * size))
        };
        if !Zip::from(&means).and(&mean_of(&sums, SQUARES)).and(&sizes).all(is_settled) {
            gain.zip_mut_with(&sizes, |gain, &size| *gain /= if size.is_normal() { size } else { 1.0 });
            origin = means;
            sums = passes.sum(origin.clone().into(), gain.clone(), GapSums::Census)?;
        }
        let unit = gain.mapv(|gain| if gain == 0.0 { 0.0 } else { gain.recip() });
        let offset = mean_of(&sums, SUM);
        let spread = (mean_of(&sums, SQUARES) - offset.pow2()).mapv_into(|square| square.max(0.0));
        let one = passes.weights.as_ref().map_or(1.0, |weights| weights.weight().one);
        let weigh = |total: f64, squared: f64| Weight { total, pairs: total * total - squared, one };
        let shrinkage = Zip::from(&weights)
            .and(sums.slice(s![SQUARED_WEIGHT, ..p]))
            .map_collect(|&weight, &squared| weigh(weight, squared).degrees_of_freedom() / weight);
        let deviations = (spread / &shrinkage).sqrt() * &unit;
        require!(
            deviations.iter().chain(&origin).all(|value| value.is_finite()),
            "the sums of X are too large for float64; rescale X"
        );
        Ok(Some(Self {
            centre: Centre { origin, offset: offset * unit },
            deviations,
            shrinkage,
            counts: sums.slice(s![COUNT, ..p]).to_owned(),
            weights,
            rows: sums[[COUNT, p]] as usize,
            weight: weigh(sums[[WEIGHT, p]], sums[[SQUARED_WEIGHT, p]]),
        }))
    }
}

/// A, the columns that a model is fitted to: less their observed means, and times their gains.
pub struct Columns<'a> {
    pub passes: &'a Passes<'a>,
    pub observed: &'a Observed,
    /// For each column of X. Those that are not in A have 0.
    pub gain: Array1<f64>,
    /// Where the columns of A are in X.
    pub used: Vec<usize>,
}

impl<'a> Columns<'a> {
    pub fn new(passes: &'a Passes, observed: &'a Observed, gain: Array1<f64>) -> Self {
        Self { used: (0..gain.len()).filter(|&j| gain[j] != 0.0).collect(), passes, observed, gain }
    }

    /// The mean square of each column's observed cells.
    pub fn variances(&self) -> Array1<f64> {
        let Observed { deviations, shrinkage, .. } = self.observed;
        self.used.iter().map(|&j| (deviations[j] * self.gain[j]).powi(2) * shrinkage[j]).collect()
    }

    /// A pass over `(A - mean) / unit`, with columns of zeros where X has more.
    pub fn sum(&self, mean: &[f64], unit: f64, sums: GapSums) -> Result<Array2<f64>> {
        let Centre { origin, offset } = &self.observed.centre;
        let mut offset = offset * &self.gain;
        self.used.iter().zip(mean).for_each(|(&j, mean)| offset[j] += mean);
        self.passes.sum(Centre { origin: origin.clone(), offset: offset / unit }, &self.gain / unit, sums)
    }
}
