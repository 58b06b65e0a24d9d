//! What every solver is given, and what it gives back.

use ndarray::{Array1, Array2, s};

use super::lanczos::Budget;
use super::plan::Plan;
use super::{Decomposition, Options, Solver, Spectrum, Survey};
use crate::base::{Context, Precision, Result};
use crate::linalg::{Backend, Cpu, Eigen, Keep, squared_svd};
use crate::pass::{Operator, Reading};

pub struct Problem<'a, O> {
    pub cx: &'a Context<'a>,
    pub op: &'a O,
    pub survey: &'a Survey,
    /// It presents A.
    pub reading: Reading,
    pub keep: Keep,
    /// The relative accuracy that each value needs.
    pub promise: f64,
    pub plan: Plan,
    pub options: &'a Options,
}

impl<'a, O: Operator> Problem<'a, O> {
    pub fn new(
        cx: &'a Context,
        op: &'a O,
        survey: &'a Survey,
        transposed: bool,
        plan: Plan,
        options: &'a Options,
    ) -> Self {
        let (reading, promise) =
            (survey.reading.oriented(transposed), op.facts().element.precision().promise());
        Self { cx, op, survey, reading, keep: survey.keep(), promise, plan, options }
    }

    /// The most values that can be above zero.
    pub fn most_rank(&self) -> usize {
        if !self.survey.goal.centre {
            return self.plan.order;
        }
        let varying =
            self.survey.moments.scatter.diagonal().iter().filter(|&&squares| squares != 0.0).count();
        varying.min(self.op.facts().shape[0] - 1)
    }

    /// The best pairs within the span of an orthonormal basis, from the SVD of its image in float64.
    pub fn within(&self, basis: Array2<f64>) -> Result<Eigen> {
        let r = self.op.factor(self.cx, &self.reading.in_double(), Some(basis.view()))?;
        let Eigen { values, vectors } = squared_svd(self.cx, r)?;
        Ok(Eigen { values, vectors: Cpu.combine(self.cx, None, &[basis], vectors.view())? })
    }

    /// Finds tiny values again from the image of all the vectors. What long sums leave of a large direction
    /// in a null one would otherwise pose as a component.
    pub fn confirm(&self, solution: Solution) -> Result<Solution> {
        /// Singular values below this share of the largest are tiny.
        const TINY: f64 = 1e-9;
        let largest = solution.values.first().map_or(0.0, |value| value.sqrt());
        let suspect = self.survey.certain_null_level(largest)..TINY * largest;
        if solution.solver == Solver::Randomized
            || !solution.values.iter().any(|value| suspect.contains(&value.sqrt()))
        {
            return Ok(solution);
        }
        let Eigen { values, vectors } = self.within(solution.vectors)?;
        Ok(Solution { values, vectors, ..solution })
    }

    /// What a solver may spend before another, which costs this much, takes over.
    pub fn budget(&self, alternative: Budget) -> Budget {
        if self.options.solver == Solver::Auto { alternative } else { f64::INFINITY.into() }
    }
}

/// The leading eigenpairs of `AᵀA`.
pub struct Solution {
    /// Descending.
    pub values: Array1<f64>,
    /// One in each column.
    pub vectors: Array2<f64>,
    /// The sum of the other values, if it is known to the promised accuracy.
    pub discarded: Option<f64>,
    /// The precision that the data turned out to need.
    pub precision: Precision,
    pub solver: Solver,
}

impl Solution {
    /// The wanted part of a whole spectrum that is right to float64 rounding.
    pub fn leading(values: Array1<f64>, vectors: Array2<f64>, keep: Keep, solver: Solver) -> Self {
        let count = keep.among(&values).unwrap_or(values.len());
        Self { values, vectors, discarded: Some(0.0), precision: Precision::Double, solver }.truncated(count)
    }

    pub fn truncated(mut self, count: usize) -> Self {
        let count = count.min(self.values.len());
        self.discarded = self.discarded.map(|rest| rest + self.values.slice(s![count..]).sum());
        self.values.slice_collapse(s![..count]);
        self.vectors.slice_collapse(s![.., ..count]);
        self
    }

    /// `energy` less the values, unless an error of this size in the difference would break the promise.
    pub fn rest(energy: f64, values: &Array1<f64>, error: f64, promise: f64) -> Option<f64> {
        Some(energy - values.sum()).filter(|rest| error <= promise * rest)
    }

    /// The decomposition, once the vectors are on the feature side.
    pub fn finish(self, cx: &Context, survey: Survey) -> Result<Decomposition> {
        let singular = self.values.mapv(|value| value.max(0.0).sqrt());
        let spectrum = Spectrum::new(cx, singular, self.vectors.reversed_axes(), None, &survey)?;
        Ok(Decomposition { survey, spectrum, discarded: self.discarded, solver: self.solver })
    }
}
