//! Exact PCA of rows that are seen once, in batches.

mod batch;
mod checked_gram;
mod checks;
mod marginals;
mod solve;
mod stuck;
mod substitution;
mod summary;
mod weights;

use std::borrow::Cow;

use ndarray::{Array1, Array2, Axis};

pub use self::checked_gram::CheckedGram;
use self::checks::{LARGEST_VALUE, check_values};
pub use self::marginals::Marginals;
pub use self::substitution::Substitution;
pub use self::summary::Summary;
use self::weights::{check_row_weights, fading};
use super::{Pca, PcaParams};
use crate::base::{Context, Element, Result, ensure_room, require, zeros};
use crate::data::{Dense, Sparse};
use crate::pass::{Facts, Operator, Reading};
use crate::solver::{Divisors, Solver, Weighting};

/// Small batches wait until there are this many rows, which repay a visit to the p × p state.
const WAITING_ROWS: usize = 1024;

/// The rows seen so far. A call that fails changes nothing.
#[derive(Clone, Debug)]
pub struct Accumulator {
    /// What is kept of the rows: moments (covariance), a factor R (full), or whichever keeps the promise (auto).
    pub solver: Solver,
    /// All rows but the waiting ones.
    pub summary: Option<Summary>,
    /// Checked rows of small batches, which wait to be summarized together. To store none of them, store
    /// [`Self::summarized`].
    pub waiting: Array2<f64>,
    /// Their weights, which are above 0 and have not faded.
    pub waiting_weights: Vec<f64>,
    /// Of the columns. One of weight 0 is never looked at. Set them by [`Self::with_weights`].
    pub feature_weights: Option<Array1<f64>>,
    /// If given, a row that is followed by a others weighs `2^(-a / halflife)` of what it did.
    pub halflife: Option<f64>,
    /// The sum, over all rows, of the squared eps of the type that each was stored in.
    pub epsilon_squares: f64,
    /// The same for each column, over the batches that were made of columns of several types.
    pub column_epsilon_squares: Option<Array1<f64>>,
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
            waiting_weights: Vec::new(),
            feature_weights: None,
            halflife: None,
            epsilon_squares: 0.0,
            column_epsilon_squares: None,
            all_single: true,
        })
    }

    /// The same with weights for its columns, and a half-life in rows. It must not have seen rows.
    pub fn with_weights(self, feature_weights: Option<Array1<f64>>, halflife: Option<f64>) -> Result<Self> {
        require!(self.shape()[0] == 0, "feature_weight and halflife must be set before the first row");
        let weighted = Self { feature_weights, halflife, ..self };
        weighted.check_weights().map(|()| weighted)
    }

    /// The rows and the features seen. Rows of weight 0 do not count.
    pub fn shape(&self) -> [usize; 2] {
        let summarized = self.summary.as_ref().map_or(0, |summary| summary.marginals.moments.rows);
        [summarized + self.waiting.nrows(), self.waiting.ncols()]
    }

    /// Takes in the rows of any operator, with any weights of theirs, at a cost of at least p × p.
    pub fn add(&mut self, cx: &Context, op: &impl Operator, weights: Option<&[f64]>) -> Result<()> {
        let Facts { shape, element, .. } = op.facts();
        self.admit_batch(shape)?;
        let rows = check_row_weights(weights, shape[0])?;
        if rows == 0 {
            return Ok(());
        }
        let flushed = self.flushed(cx)?;
        self.summary = Some(self.followed_by(cx, flushed.as_ref().or(self.summary.as_ref()), op, weights)?);
        if flushed.is_some() {
            self.clear_waiting();
        }
        self.record(rows, element);
        Ok(())
    }

    /// Whether a batch of this many rows is better given to [`Self::add_few`] or [`Self::add_few_sparse`].
    pub fn is_few(&self, rows: usize) -> bool {
        2 * rows < self.capacity()
    }

    /// Takes in a copy of some rows, and summarizes them once enough wait.
    pub fn add_few(&mut self, cx: &Context, x: Dense, weights: Option<&[f64]>) -> Result<()> {
        self.hold(cx, x, weights).map(|rows| self.record(rows, x.stored()))
    }

    /// [`Self::add_few`] for sparse rows.
    pub fn add_few_sparse(&mut self, cx: &Context, x: &Sparse, weights: Option<&[f64]>) -> Result<()> {
        self.admit_batch(x.dim())?;
        let (canonical, mut lines) = (x.to_canonical(cx)?, zeros::<f64>(x.lines[0], x.lines[1])?);
        for (i, line) in lines.rows_mut().into_iter().enumerate() {
            canonical.read_line(i, 0, line.into_slice().expect("rows are contiguous"));
        }
        let rows = if x.lines_are_rows { lines.view() } else { lines.t() };
        self.hold(cx, rows.into(), weights).map(|rows| self.record(rows, x.stored()))
    }

    /// Takes in a batch by `add`, and notes its [`Weighting::column_epsilons`].
    pub fn with_column_epsilons(
        &mut self,
        epsilons: Option<Array1<f64>>,
        add: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.shape()[0];
        epsilons.iter().try_for_each(|epsilons| self.admit_batch([1, epsilons.len()]))?;
        add(self)?;
        let rows = (self.shape()[0] - before) as f64;
        epsilons.iter().for_each(|epsilons| self.add_column_squares(&(epsilons.pow2() * rows)));
        Ok(())
    }

    fn add_column_squares(&mut self, squares: &Array1<f64>) {
        *self.column_epsilon_squares.get_or_insert_with(|| Array1::zeros(squares.len())) += squares;
    }

    /// Takes in the rows that another has seen. Under a half-life they count as the later ones.
    pub fn merge(&mut self, cx: &Context, other: &Self) -> Result<()> {
        self.admit_batch([other.shape()[0].max(1), other.shape()[1]])?;
        self.admit_solver(other.solver)?;
        self.admit_weights(other.feature_weights.as_ref(), other.halflife)?;
        require!(
            self.feature_weights == other.feature_weights,
            "rows seen with a feature_weight cannot be joined by rows seen without"
        );
        let flushed = self.flushed(cx)?;
        let ours =
            self.faded(flushed.as_ref().or(self.summary.as_ref()), other.shape()[0] - other.waiting.nrows())?;
        let joined = match (ours.as_deref(), other.summary.as_ref()) {
            (Some(ours), Some(theirs)) => Some(ours.merged(cx, theirs, self.solver)?),
            (ours, theirs) => ours.or(theirs).map(Summary::try_clone).transpose()?,
        };
        self.summary = other.with_waiting(cx, joined.as_ref())?.or(joined);
        if flushed.is_some() {
            self.clear_waiting();
        }
        self.epsilon_squares += other.epsilon_squares;
        other.column_epsilon_squares.iter().for_each(|squares| self.add_column_squares(squares));
        self.all_single &= other.all_single;
        Ok(())
    }

    /// A copy in which no rows wait. Its results are the same to the bit, and to rounding after further rows.
    pub fn summarized(&self, cx: &Context) -> Result<Self> {
        let summary = match self.with_waiting(cx, self.summary.as_ref())? {
            None => self.summary.as_ref().map(Summary::try_clone).transpose()?,
            whole => whole,
        };
        Ok(Self {
            summary,
            waiting: Array2::zeros((0, self.waiting.ncols())),
            waiting_weights: Vec::new(),
            feature_weights: self.feature_weights.clone(),
            column_epsilon_squares: self.column_epsilon_squares.clone(),
            ..*self
        })
    }

    /// The PCA of all the rows. The solver in `params` is ignored: the state decides.
    pub fn solve(&self, cx: &Context, params: &PcaParams, divisors: Option<Divisors>) -> Result<Pca> {
        params.rank.check(self.shape(), true)?;
        self.admit_divisors(divisors.clone())?;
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
        let column_epsilons =
            self.column_epsilon_squares.as_ref().map(|squares| (squares / self.shape()[0] as f64).sqrt());
        let (mut whole, precision) = (whole.expect("there are rows"), facts.element.precision());
        // The state keeps what a float64 model needs, because a later batch may make it one.
        if !whole.stuck_columns(precision).is_empty() {
            whole = Cow::Owned(whole.try_clone()?.with_stuck_as_constant(cx, precision)?);
        }
        whole.solve(
            cx,
            params,
            &Weighting { divisors, column_epsilons, ..self.weighting() },
            facts,
            self.solver,
        )
    }

    /// `summary` and the waiting rows, if there are any.
    fn with_waiting(&self, cx: &Context, summary: Option<&Summary>) -> Result<Option<Summary>> {
        let waiting = Dense::from(self.waiting.view());
        (!self.waiting.is_empty())
            .then(|| self.followed_by(cx, summary, &waiting, Some(&self.waiting_weights)))
            .transpose()
    }

    /// All the rows as one summary, if some wait and their place in the order matters.
    fn flushed(&self, cx: &Context) -> Result<Option<Summary>> {
        self.halflife.map_or(Ok(None), |_| self.with_waiting(cx, self.summary.as_ref()))
    }

    fn clear_waiting(&mut self) {
        self.waiting = Array2::zeros((0, self.waiting.ncols()));
        self.waiting_weights.clear();
    }

    fn weighting(&self) -> Weighting {
        Weighting { features: self.feature_weights.clone(), ..Default::default() }
    }

    /// A summary once this many rows have followed it.
    fn faded<'a>(&self, summary: Option<&'a Summary>, rows: usize) -> Result<Option<Cow<'a, Summary>>> {
        match self.halflife {
            Some(halflife) => {
                summary.map(|summary| summary.faded(fading(rows, halflife)).map(Cow::Owned)).transpose()
            }
            None => Ok(summary.map(Cow::Borrowed)),
        }
    }

    /// `earlier` and then a batch with checked weights, of which some are above 0.
    fn followed_by(
        &self,
        cx: &Context,
        earlier: Option<&Summary>,
        op: &impl Operator,
        weights: Option<&[f64]>,
    ) -> Result<Summary> {
        let [n, _] = op.facts().shape;
        let weighted = |weights| Reading { weights, ..self.weighting().masking() };
        let reading = weighted(weights::of_batch(weights, n, self.halflife)?);
        let recent =
            self.halflife.map(|halflife| weights::recent_of_batch(weights, n, halflife)).transpose()?;
        let recent = recent.map(|weights| weighted(Some(weights)));
        let earlier = self.faded(earlier, reading.rows(n))?;
        Summary::with_batch(cx, earlier.as_deref(), op, &reading, recent.as_ref(), self.solver)
    }

    /// Merging two factors costs as much as 2 p more rows, and the columns of fewer than p rows depend on each other.
    fn capacity(&self) -> usize {
        let adds_moments = self.solver == Solver::Covariance
            || self.summary.as_ref().is_some_and(|summary| summary.gram.is_some());
        WAITING_ROWS.max(if adds_moments { 0 } else { 2 * self.waiting.ncols() })
    }

    /// Adds to the waiting rows those whose weight is above 0, and gives their number.
    fn hold(&mut self, cx: &Context, x: Dense, weights: Option<&[f64]>) -> Result<usize> {
        self.admit_batch(x.dim())?;
        let count = check_row_weights(weights, x.dim()[0])?;
        let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
        let mut rows = x.to_array()?;
        if count < rows.nrows() {
            rows = rows.select(Axis(0), &Vec::from_iter((0..rows.nrows()).filter(|&row| weight(row) > 0.0)));
        }
        for (j, _) in self.feature_weights.iter().flatten().enumerate().filter(|(_, weight)| **weight <= 0.0)
        {
            rows.column_mut(j).fill(0.0);
        }
        if !rows.iter().fold(true, |all, value| all & (value.abs() <= LARGEST_VALUE)) {
            let weights = weights::of_batch(weights, x.dim()[0], None)?;
            check_values(cx, &x, &Reading { weights, ..self.weighting().masking() })?;
        }
        if self.waiting.nrows() + rows.nrows() > self.capacity() {
            self.summary = self.with_waiting(cx, self.summary.as_ref())?;
            self.clear_waiting();
        }
        let room = self.capacity().saturating_sub(self.waiting.nrows()).max(rows.nrows());
        if self.waiting.is_empty() {
            ensure_room(room * rows.ncols())?;
        }
        self.waiting.reserve_rows(room).expect("the capacity is far below the largest size");
        self.waiting.append(Axis(0), rows.view()).expect("the widths match");
        self.waiting_weights.extend((0..x.dim()[0]).map(weight).filter(|&weight| weight > 0.0));
        Ok(count)
    }

    fn record(&mut self, rows: usize, element: Element) {
        self.all_single &= rows == 0 || element.precision() == Element::F32.precision();
        self.epsilon_squares += rows as f64 * element.epsilon().powi(2);
    }
}
