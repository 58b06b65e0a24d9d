//! Exact PCA of rows that are seen once, in batches.

use std::borrow::Cow;

use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use super::{Pca, PcaParams, Rank};
use crate::base::{Context, Element, Error, Precision, Result, ensure_room, require, zeros};
use crate::data::{Dense, Sparse};
use crate::linalg::stack_factors;
use crate::pass::{Moments, Operator, Order, Reading, Scatter};
use crate::solver::{Solver, Survey, solve_factor, solve_settled};

/// Rows seen once cannot be rescaled, so their squares, and sums of those, must be normal numbers.
const LARGEST_VALUE: f64 = 1e120;
const LEAST_SPREAD: f64 = 1e-120;
/// Small batches wait until there are this many rows, which repay a visit to the p × p state.
const WAITING_ROWS: usize = 1024;
/// float64 values in just under 32 MiB, beyond which glibc always returns a block to the system.
const LARGEST_KEPT_BLOCK: usize = 4_000_000;

/// All that PCA needs of some rows, in float64. Its size is p × p.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Their scatter is full unless there is a factor.
    pub moments: Moments,
    /// For the full solver: the factor R of the centred rows.
    pub factor: Option<Array2<f64>>,
    /// About how far each column varies. It tells a constant column from one whose squares vanished.
    pub spread: Array1<f64>,
}

impl Summary {
    fn of(cx: &Context, op: &impl Operator, solver: Solver) -> Result<Self> {
        // glibc keeps twice the largest block that was freed, so this also lets the next batch reuse this
        // one's scratch matrices. Faulting them in again doubled the time of a batch.
        ensure_room((4 * op.facts().shape[1].pow(2)).min(LARGEST_KEPT_BLOCK))?;
        let (reading, full) = (Reading::plain(Precision::Double), solver == Solver::Full);
        let mut moments = op.moments(cx, &reading, if full { Order::Diagonal } else { Order::Full })?;
        if full {
            moments.scatter = Scatter::Diagonal(moments.scatter.diagonal().to_owned());
        }
        let norms = moments.scatter.diagonal().abs().sqrt();
        if !(moments.centre.in_units(None).abs() + &norms).iter().all(|&size| size <= LARGEST_VALUE) {
            check_values(cx, op)?;
        }
        let spread = Zip::from(&norms).and(&moments.centre.offset).map_collect(|a, b| a.max(b.abs()));
        let centred = reading.centred(crate::pass::Centring::Explicit(moments.centre.clone()));
        Ok(Self { factor: full.then(|| op.factor(cx, &centred, None)).transpose()?, moments, spread })
    }

    /// On an error nothing has changed.
    fn merge(&mut self, cx: &Context, other: &Self) -> Result<()> {
        let [m, n] = [&*self, other].map(|summary| summary.moments.rows as f64);
        let gap = self.moments.gap_to(&other.moments, None) * (m * n / (m + n)).sqrt();
        if let (Some(ours), Some(theirs)) = (&self.factor, &other.factor) {
            self.factor =
                Some(stack_factors(cx, &[ours.view(), theirs.view(), gap.view().insert_axis(Axis(0))])?);
        }
        self.moments.merge(&other.moments, None);
        Zip::from(&mut self.spread)
            .and(&other.spread)
            .and(&gap)
            .for_each(|ours, &theirs, gap| *ours = ours.max(theirs).max(gap.abs()));
        Ok(())
    }

    fn solve(self, cx: &Context, params: &PcaParams, element: Element) -> Result<Pca> {
        let Self { mut moments, factor, spread } = self;
        let (n, p, widest) = (moments.rows, spread.len(), spread.fold(0.0, |a, &b| b.max(a)));
        let vanishes = |&spread: &f64| 0.0 < spread && spread < LEAST_SPREAD;
        require!(
            !if params.scale { spread.iter().any(vanishes) } else { vanishes(&widest) },
            "the columns of X vary by less than {LEAST_SPREAD:e}, the limit of IncrementalPCA; rescale X"
        );
        let mut reading = Reading::plain(Precision::Double);
        if widest > 0.0 && !params.scale {
            // A power of two is exact, and keeps the eigensolver's squares of squares in range.
            let scale = (-widest.log2().round()).exp2();
            moments.centre.offset *= scale;
            match &mut moments.scatter {
                Scatter::Diagonal(squares) => *squares *= scale * scale,
                Scatter::Full(matrix) => *matrix *= scale * scale,
            }
            reading.scale = Some(Array1::from_elem(p, scale));
        }
        let survey = Survey::new(params.goal([n, p])?, moments, reading, element)?;
        let solution = match factor {
            Some(r) => {
                solve_factor(cx, survey.reading.scale.iter().fold(r, |r, scale| r * scale), survey.keep())
            }
            None => solve_settled(cx, &survey),
        };
        let found = solution?.truncated(n.min(p)).finish(cx, survey)?;
        Pca::from_decomposition(found, params.rank, None, |_| unreachable!("every value is known"))
    }
}

fn check_values(cx: &Context, op: &impl Operator) -> Result<()> {
    for (column, value) in op.extent(cx)?.iter().flat_map(|bounds| bounds.iter().enumerate()) {
        require!(
            value.abs() <= LARGEST_VALUE,
            "X holds {value:e} in column {column}, and IncrementalPCA's limit is {LARGEST_VALUE:e}; rescale X"
        );
    }
    Ok(())
}

/// The rows seen so far. A call that fails changes nothing.
#[derive(Clone, Debug)]
pub struct Accumulator {
    /// The covariance or the full solver.
    pub solver: Solver,
    /// The rows that do not wait.
    pub summary: Option<Summary>,
    /// Checked rows of small batches.
    pub waiting: Array2<f64>,
    /// The coarsest type of the stored values; float64 for every exact one.
    pub element: Element,
    /// Whether every batch was float32, which makes the model so.
    pub all_single: bool,
}

impl Accumulator {
    /// The most features. The state is then 2 GiB.
    pub const MAX_FEATURES: usize = 16_384;

    /// No rows yet, of p features.
    pub fn new(p: usize, solver: Solver) -> Result<Self> {
        if !matches!(solver, Solver::Covariance | Solver::Full) {
            return Err(Self::unsuited(solver.name()));
        }
        require!(
            p <= Self::MAX_FEATURES,
            "X has {p} features, and IncrementalPCA keeps a p x p matrix for at most {}; give PCA.fit a memory \
             map, an h5py dataset, a Zarr array or a Dask array instead",
            Self::MAX_FEATURES
        );
        let waiting = Array2::zeros((0, p));
        Ok(Self { solver, summary: None, waiting, element: Element::F64, all_single: true })
    }

    /// The error for the name of any solver but its two.
    pub fn unsuited(solver: &str) -> Error {
        Error::Invalid(format!(
            "svd_solver must be 'covariance' or 'full' for rows that are seen once, not '{solver}'"
        ))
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
        rank.want([p.max(1), p], true).map(drop)
    }

    /// Takes in the rows of any operator, at a cost of at least p × p.
    pub fn add(&mut self, cx: &Context, op: &impl Operator) -> Result<()> {
        self.admit_batch(op.facts().shape)?;
        self.absorb(cx, Cow::Owned(Summary::of(cx, op, self.solver)?))?;
        self.record(op.facts().element);
        Ok(())
    }

    /// Whether a batch of this many rows is better given to [`Self::add_few`] or [`Self::add_few_sparse`].
    pub fn is_few(&self, rows: usize) -> bool {
        2 * rows < self.capacity()
    }

    /// Takes in a copy of some rows, and summarizes them once enough wait.
    pub fn add_few(&mut self, cx: &Context, x: Dense) -> Result<()> {
        self.hold(cx, x).map(|()| self.record(x.stored()))
    }

    /// [`Self::add_few`] for sparse rows.
    pub fn add_few_sparse(&mut self, cx: &Context, x: &Sparse) -> Result<()> {
        self.admit_batch(x.dim())?;
        let (canonical, mut lines) = (x.to_canonical(cx)?, zeros::<f64>(x.lines[0], x.lines[1])?);
        for (i, line) in lines.rows_mut().into_iter().enumerate() {
            canonical.read_line(i, 0, line.into_slice().expect("rows are contiguous"));
        }
        let rows = if x.lines_are_rows { lines.view() } else { lines.t() };
        self.hold(cx, rows.into()).map(|()| self.record(x.stored()))
    }

    /// Takes in the rows that another has seen.
    pub fn merge(&mut self, cx: &Context, other: &Self) -> Result<()> {
        self.admit_batch(other.shape())?;
        self.admit_solver(other.solver)?;
        self.absorb(cx, other.whole(cx)?)?;
        self.record(other.element);
        self.all_single &= other.all_single;
        Ok(())
    }

    /// Refuses rows that are meant for the other solver.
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
        params.goal(self.shape())?;
        self.whole(cx)?.into_owned().solve(cx, params, self.element)
    }

    fn admit_batch(&self, shape: [usize; 2]) -> Result<()> {
        let [ours, theirs] = [self.waiting.ncols(), shape[1]];
        require!(
            ours == theirs,
            "X has {theirs} features, but IncrementalPCA is expecting {ours} features as input."
        );
        Rank::All.want(shape, true).map(drop)
    }

    /// Merging two factors costs as much as 2 p more rows.
    fn capacity(&self) -> usize {
        WAITING_ROWS.max(if self.solver == Solver::Full { 2 * self.waiting.ncols() } else { 0 })
    }

    fn hold(&mut self, cx: &Context, x: Dense) -> Result<()> {
        self.admit_batch(x.dim())?;
        let rows = x.to_array()?;
        if !rows.iter().fold(true, |all, value| all & (value.abs() <= LARGEST_VALUE)) {
            check_values(cx, &x)?;
        }
        if self.waiting.nrows() + rows.nrows() > self.capacity() {
            self.absorb(cx, Cow::Owned(self.summarize(cx, self.waiting.view())?))?;
            self.waiting = Array2::zeros((0, rows.ncols()));
        }
        let room = self.capacity().saturating_sub(self.waiting.nrows());
        if self.waiting.is_empty() {
            ensure_room(room * rows.ncols())?;
        }
        self.waiting.reserve_rows(room).expect("the capacity is far below the largest size");
        self.waiting.append(Axis(0), rows.view()).expect("the widths match");
        Ok(())
    }

    fn summarize(&self, cx: &Context, rows: ArrayView2<f64>) -> Result<Summary> {
        Summary::of(cx, &Dense::from(rows), self.solver)
    }

    fn absorb(&mut self, cx: &Context, other: Cow<Summary>) -> Result<()> {
        match &mut self.summary {
            Some(summary) => summary.merge(cx, &other)?,
            None => self.summary = Some(other.into_owned()),
        }
        Ok(())
    }

    /// The waiting rows go on waiting, so that asking for a result never changes the bits of a later one.
    fn whole(&self, cx: &Context) -> Result<Cow<'_, Summary>> {
        if self.waiting.is_empty() {
            let summary = self.summary.as_ref().map(Cow::Borrowed);
            return summary.ok_or_else(|| Error::Invalid("no rows have been seen".into()));
        }
        let mut whole = self.summarize(cx, self.waiting.view())?;
        self.summary.iter().try_for_each(|summary| whole.merge(cx, summary))?;
        Ok(Cow::Owned(whole))
    }

    fn record(&mut self, element: Element) {
        self.all_single &= element == Element::F32;
        if element.epsilon() > self.element.epsilon() {
            self.element = element;
        }
    }
}
