//! Exact PCA of rows that are seen once, in batches.

mod checked_gram;
mod substitution;
mod summary;

use std::borrow::Cow;

use ndarray::{Array2, Axis};

pub use self::checked_gram::CheckedGram;
pub use self::substitution::Substitution;
pub use self::summary::Summary;
use self::summary::{LARGEST_VALUE, check_values};
use super::{Pca, PcaParams, Rank};
use crate::base::{Context, Element, Error, Result, ensure_room, require, zeros};
use crate::data::{Dense, Sparse};
use crate::pass::{Facts, Operator};
use crate::solver::Solver;

/// Small batches wait until there are this many rows, which repay a visit to the p × p state.
const WAITING_ROWS: usize = 1024;

/// The rows seen so far. A call that fails changes nothing.
#[derive(Clone, Debug)]
pub struct Accumulator {
    /// What is kept of the rows: moments (covariance), a factor R (full), or whichever keeps the promise (auto).
    pub solver: Solver,
    /// The rows that do not wait.
    pub summary: Option<Summary>,
    /// Checked rows of small batches.
    pub waiting: Array2<f64>,
    /// The sum, over all rows, of the squared eps of the type that each was stored in.
    pub epsilon_squares: f64,
    /// Whether every batch gives a float32 model, which makes this one so.
    pub all_single: bool,
}

impl Accumulator {
    /// The most features. A p × p matrix is then 2 GiB.
    pub const MAX_FEATURES: usize = 16_384;

    /// No rows yet, of p features.
    pub fn new(p: usize, solver: Solver) -> Result<Self> {
        if !matches!(solver, Solver::Auto | Solver::Covariance | Solver::Full) {
            return Err(Self::unsuited(solver.name()));
        }
        require!(
            p <= Self::MAX_FEATURES,
            "X has {p} features, and IncrementalPCA keeps a p x p matrix for at most {}; give PCA.fit a memory \
             map, an h5py dataset, a Zarr array or a Dask array instead",
            Self::MAX_FEATURES
        );
        Ok(Self {
            solver,
            summary: None,
            waiting: Array2::zeros((0, p)),
            epsilon_squares: 0.0,
            all_single: true,
        })
    }

    /// The error for the name of any other solver.
    pub fn unsuited(solver: &str) -> Error {
        Error::Invalid(format!(
            "svd_solver must be 'auto', 'covariance' or 'full' for rows that are seen once, not '{solver}'"
        ))
    }

    /// Refuses a state, such as one that was read from a damaged file, whose parts do not fit each other.
    pub fn validate(&self) -> Result<()> {
        let p = self.waiting.ncols();
        Self::new(p, self.solver)?;
        let flaw = match &self.summary {
            _ if p == 0 => Some("number of features"),
            _ if !self.waiting.iter().all(|value| value.abs() <= LARGEST_VALUE) => Some("waiting rows"),
            Some(summary) => summary.flaw(p, self.solver),
            None => None,
        };
        match flaw.or_else(|| {
            (!(0.0..=self.shape()[0] as f64).contains(&self.epsilon_squares)).then_some("record of types")
        }) {
            Some(part) => Err(Error::Invalid(format!(
                "the stored state of this IncrementalPCA is damaged, in its {part}"
            ))),
            None => Ok(()),
        }
    }

    /// The rows and the features seen.
    pub fn shape(&self) -> [usize; 2] {
        let summarized = self.summary.as_ref().map_or(0, |summary| summary.moments.rows);
        [summarized + self.waiting.nrows(), self.waiting.ncols()]
    }

    /// Refuses a rank that no number of further rows would allow.
    pub fn admit_rank(&self, rank: Rank) -> Result<()> {
        let p = self.waiting.ncols();
        if let Rank::Count(k) = rank {
            require!(k <= p || p == 0, "n_components={k} must be between 0 and n_features={p}");
        }
        rank.check([p.max(1), p], true)
    }

    /// Takes in the rows of any operator, at a cost of at least p × p.
    pub fn add(&mut self, cx: &Context, op: &impl Operator) -> Result<()> {
        let Facts { shape, element, .. } = op.facts();
        self.admit_batch(shape)?;
        self.summary = Some(Summary::with_batch(cx, self.summary.as_ref(), op, self.solver)?);
        self.record(shape[0], element);
        Ok(())
    }

    /// Whether a batch of this many rows is better given to [`Self::add_few`] or [`Self::add_few_sparse`].
    pub fn is_few(&self, rows: usize) -> bool {
        2 * rows < self.capacity()
    }

    /// Takes in a copy of some rows, and summarizes them once enough wait.
    pub fn add_few(&mut self, cx: &Context, x: Dense) -> Result<()> {
        self.hold(cx, x).map(|()| self.record(x.dim()[0], x.stored()))
    }

    /// [`Self::add_few`] for sparse rows.
    pub fn add_few_sparse(&mut self, cx: &Context, x: &Sparse) -> Result<()> {
        self.admit_batch(x.dim())?;
        let (canonical, mut lines) = (x.to_canonical(cx)?, zeros::<f64>(x.lines[0], x.lines[1])?);
        for (i, line) in lines.rows_mut().into_iter().enumerate() {
            canonical.read_line(i, 0, line.into_slice().expect("rows are contiguous"));
        }
        let rows = if x.lines_are_rows { lines.view() } else { lines.t() };
        self.hold(cx, rows.into()).map(|()| self.record(x.dim()[0], x.stored()))
    }

    /// Takes in the rows that another has seen.
    pub fn merge(&mut self, cx: &Context, other: &Self) -> Result<()> {
        self.admit_batch(other.shape())?;
        self.admit_solver(other.solver)?;
        let joined = match (&self.summary, &other.summary) {
            (Some(ours), Some(theirs)) => Some(ours.merged(cx, theirs, self.solver)?),
            (ours, theirs) => ours.as_ref().or(theirs.as_ref()).map(Summary::try_clone).transpose()?,
        };
        self.summary = other.with_waiting(cx, joined.as_ref())?.or(joined);
        self.epsilon_squares += other.epsilon_squares;
        self.all_single &= other.all_single;
        Ok(())
    }

    /// Refuses rows that are meant for another solver.
    pub fn admit_solver(&self, solver: Solver) -> Result<()> {
        let [ours, theirs] = [self.solver, solver].map(Solver::name);
        require!(
            ours == theirs,
            "rows seen with svd_solver='{ours}' cannot be joined by rows for '{theirs}'"
        );
        Ok(())
    }

    /// The PCA of all the rows. The solver in `params` is ignored: the state decides.
    pub fn solve(&self, cx: &Context, params: &PcaParams) -> Result<Pca> {
        params.rank.check(self.shape(), true)?;
        // The waiting rows go on waiting, so that asking for a result never changes the bits of a later one.
        let whole = self
            .with_waiting(cx, self.summary.as_ref())?
            .map(Cow::Owned)
            .or(self.summary.as_ref().map(Cow::Borrowed));
        let facts = Facts {
            storage_epsilon: (self.epsilon_squares / self.shape()[0] as f64).sqrt(),
            element: if self.all_single { Element::F32 } else { Element::F64 },
            ..Facts::dense(self.shape(), Element::F64)
        };
        whole.expect("there are rows").solve(cx, params, facts, self.solver)
    }

    /// `summary` and the waiting rows, if there are any.
    fn with_waiting(&self, cx: &Context, summary: Option<&Summary>) -> Result<Option<Summary>> {
        let waiting = Dense::from(self.waiting.view());
        (!self.waiting.is_empty())
            .then(|| Summary::with_batch(cx, summary, &waiting, self.solver))
            .transpose()
    }

    fn admit_batch(&self, shape: [usize; 2]) -> Result<()> {
        let [ours, theirs] = [self.waiting.ncols(), shape[1]];
        require!(
            ours == theirs,
            "X has {theirs} features, but IncrementalPCA is expecting {ours} features as input."
        );
        Rank::All.check(shape, true)
    }

    /// Merging two factors costs as much as 2 p more rows, and the columns of fewer than p rows depend on each other.
    fn capacity(&self) -> usize {
        let adds_moments = self.solver == Solver::Covariance
            || self.summary.as_ref().is_some_and(|summary| summary.gram.is_some());
        WAITING_ROWS.max(if adds_moments { 0 } else { 2 * self.waiting.ncols() })
    }

    fn hold(&mut self, cx: &Context, x: Dense) -> Result<()> {
        self.admit_batch(x.dim())?;
        let rows = x.to_array()?;
        if !rows.iter().fold(true, |all, value| all & (value.abs() <= LARGEST_VALUE)) {
            check_values(cx, &x)?;
        }
        if self.waiting.nrows() + rows.nrows() > self.capacity() {
            self.summary = self.with_waiting(cx, self.summary.as_ref())?;
            self.waiting = Array2::zeros((0, rows.ncols()));
        }
        let room = self.capacity().saturating_sub(self.waiting.nrows()).max(rows.nrows());
        if self.waiting.is_empty() {
            ensure_room(room * rows.ncols())?;
        }
        self.waiting.reserve_rows(room).expect("the capacity is far below the largest size");
        self.waiting.append(Axis(0), rows.view()).expect("the widths match");
        Ok(())
    }

    fn record(&mut self, rows: usize, element: Element) {
        self.all_single &= element.precision() == Element::F32.precision();
        self.epsilon_squares += rows as f64 * element.epsilon().powi(2);
    }
}
