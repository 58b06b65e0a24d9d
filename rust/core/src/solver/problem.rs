//! What every solver is given, and what it gives back.

use ndarray::{Array1, Array2, ArrayView2, Order, s};

use super::plan::Plan;
use super::report::Log;
use super::route::Verdict;
use super::{Options, Solver, Survey, Want};
use crate::base::{Context, Precision, Result};
use crate::linalg::{Backend, Eigen, Keep, squared_svd};
use crate::pass::{self, Centring, Facts, Operator, Reading};

/// The data, of any kind, whose vectors live on the backend B.
pub type Data<'a, B> = &'a dyn Operator<Backend = B>;

/// A solution, or why a step could not give one.
pub type Outcome = Result<Solution, Verdict>;

pub struct Problem<'a, B: Backend> {
    pub cx: &'a Context<'a>,
    op: Data<'a, B>,
    pub backend: &'a B,
    pub facts: Facts<'a>,
    pub survey: &'a Survey,
    /// The centring, scaling and orientation that turn X into A.
    pub reading: Reading,
    pub keep: Keep,
    pub plan: Plan,
    pub options: &'a Options,
    pub log: &'a Log,
}

impl<'a, B: Backend> Problem<'a, B> {
    pub fn new(
        cx: &'a Context,
        op: Data<'a, B>,
        survey: &'a Survey,
        want: Want,
        plan: Plan,
        options: &'a Options,
        log: &'a Log,
    ) -> Self {
        let reading = survey.reading.oriented(plan.transposed);
        Self {
            cx,
            op,
            backend: op.backend(),
            facts: op.facts(),
            survey,
            reading,
            keep: survey.keep(want),
            plan,
            options,
            log,
        }
    }

    /// The data, for one pass, which is counted.
    pub fn pass(&self) -> Data<'a, B> {
        self.log.pass(self.op)
    }

    /// The data, for what takes no pass.
    pub fn data(&self) -> Data<'a, B> {
        self.op
    }

    /// Takes the means again if a float32 pass made them. Their rounding is a direction of its own, as large as that
    /// of the stored values, which float64 products would resolve. The survey of transposed data is always float64.
    pub fn centre_in_float64(&mut self) -> Result<()> {
        if self.reading.precision == Precision::Single && self.survey.goal.centre && !self.plan.transposed {
            self.log.step("survey");
            self.reading.precision = Precision::Double;
            let moments = self.pass().moments(self.cx, &self.reading, pass::Order::Diagonal)?;
            self.reading.centring = Centring::Explicit(moments.centre);
        }
        Ok(())
    }

    /// `AᵀA Q` for vectors on the host.
    pub fn normal(&self, reading: &Reading, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.backend.download(self.pass().normal(self.cx, reading, &self.backend.upload(self.cx, q)?)?)
    }

    /// The best eigenpairs within the span of an orthonormal basis Q, from the SVD of `A Q` in float64.
    /// See [`squared_svd`] for `graded`.
    pub fn rayleigh_ritz(&self, reading: &Reading, basis: B::Block, graded: bool) -> Result<Eigen> {
        let r = self.pass().factor(self.cx, &reading.in_double(), Some(&basis))?;
        let Eigen { values, vectors } = squared_svd(self.cx, r, graded)?;
        let ritz = self.backend.combine(self.cx, None, &[basis], vectors.view())?;
        let [_, dimension] = reading.shape(self.facts.shape);
        Ok(Eigen { values, vectors: self.backend.collect(vec![ritz], dimension, Order::ColumnMajor)? })
    }
}

/// The leading eigenpairs of `AᵀA`.
pub struct Solution {
    /// Descending.
    pub values: Array1<f64>,
    /// One in each column.
    pub vectors: Array2<f64>,
    /// A bound on the error of each eigenvalue.
    pub errors: Array1<f64>,
    /// A bound on `|uᵢᵀE uⱼ|` between eigenvectors on different scales, if they were decoupled.
    pub coupling: Option<f64>,
    /// The sum of the other eigenvalues, if it is known to the promised accuracy.
    pub discarded: Option<f64>,
    /// The precision that the data turned out to need.
    pub precision: Precision,
    pub solver: Solver,
}

impl Solution {
    /// The wanted part of a whole spectrum that was found in float64.
    pub fn leading(
        Eigen { values, vectors }: Eigen,
        errors: Array1<f64>,
        keep: Keep,
        solver: Solver,
    ) -> Self {
        let count = keep.among(&values).unwrap_or(values.len());
        Self {
            values,
            vectors,
            errors,
            coupling: None,
            discarded: Some(0.0),
            precision: Precision::Double,
            solver,
        }
        .truncated(count)
    }

    pub fn truncated(mut self, count: usize) -> Self {
        let count = count.min(self.values.len());
        self.discarded = self.discarded.map(|rest| rest + self.values.slice(s![count..]).sum());
        self.values.slice_collapse(s![..count]);
        self.errors.slice_collapse(s![..count]);
        self.vectors.slice_collapse(s![.., ..count]);
        self
    }

    /// `energy` less the eigenvalues, unless an error of this size in the difference would break the promise.
    pub fn rest(energy: f64, values: &Array1<f64>, error: f64, promise: f64) -> Option<f64> {
        Some(energy - values.sum()).filter(|rest| error <= promise * rest)
    }
}
