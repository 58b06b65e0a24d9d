//! The leading eigenpairs of a positive semidefinite operator M, by thick-restart block Lanczos (Wu and Simon,
//! 2000) with full reorthogonalization: `M Q = Q T + Q₊ B Eᵀ`, where Q is the basis and `Q₊` its next block.
//!
//! One run cannot see more copies of an eigenvalue than its block is wide, nor eigenvalues that drown in the
//! rounding of the largest. In both cases the pairs that it is sure of are locked, and a fresh run looks for the
//! rest in their complement, where products round relative to what is left.

mod basis;
mod target;

use ndarray::{Array1, Array2, Order, s};

use self::basis::Basis;
use self::target::{Progress, Ritz, Sure};
pub use self::target::{Promise, Target};
use super::null::uncovered;
use super::route::Verdict;
use crate::base::{Context, Error, Event, Result};
use crate::linalg::{Backend, Eigen, Keep, Random, orthonormalize, project_out};

/// The basis restarts at this many vectors for each wanted pair, plus this many blocks.
const CAPACITY_PER_PAIR: usize = 5;
const CAPACITY_BLOCKS: usize = 20;
/// Checks for convergence may take about one part in this many of the time.
const STEPS_PER_CHECK: f64 = 25.0;
/// Blocks double, up to this width, while eigenvalues are repeated more often than they are wide.
const MAX_BLOCK: usize = 128;
/// A run that restarts this often has stalled.
const MAX_RESTARTS: usize = 2000;

pub struct Lanczos<'a, B: Backend> {
    pub cx: &'a Context<'a>,
    pub backend: &'a B,
    /// `Q ↦ M Q`.
    pub apply: &'a dyn Fn(&B::Block) -> Result<B::Block>,
    pub dimension: usize,
    /// Nominal seconds of one `apply`.
    pub step_cost: f64,
    /// How far the basis may be from orthonormal, to save time. The target must allow for it.
    pub slack: f64,
    /// The squared norms d² of the columns of A, for `M = AᵀA`, if they differ hugely. A product `A q` rounds
    /// relative to `‖q ∘ d‖`, so q is then kept clear of the locked vectors to far below eps.
    pub graded_squares: Option<&'a Array1<f64>>,
    /// It gives up once it expects to spend this much more, or has spent twice as much.
    pub budget: Budget,
}

/// What another route would cost, in nominal seconds. It may itself be Lanczos on a cheaper operator:
/// `cost = fixed + solves · min(most, vectors · per_vector)`, plus `steep` if `λₖ < range · λ₁`.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub fixed: f64,
    pub solves: f64,
    pub per_vector: f64,
    pub most: f64,
    pub steep: f64,
    pub range: f64,
}

impl Budget {
    pub fn fixed(fixed: f64) -> Self {
        Self { fixed, solves: 0.0, per_vector: 0.0, most: 0.0, steep: 0.0, range: 0.0 }
    }
}

/// The wanted eigenpairs.
#[derive(Clone)]
pub struct Found {
    pub values: Array1<f64>,
    pub vectors: Array2<f64>,
    /// Bounds on their residuals, and so on the errors of the eigenvalues.
    pub errors: Array1<f64>,
    /// A bound on the next eigenvalue.
    pub next: f64,
}

impl<B: Backend> Lanczos<'_, B> {
    pub fn solve(&self, whole: Target, mut block: usize, seed: u64) -> Result<Result<Found, Verdict>> {
        let random = &mut Random::new(seed);
        let mut spent = 0.0;
        let mut locked = Vec::new();
        let mut values = Vec::new();
        let mut errors = Vec::new();
        let mut rounding_scale = None;
        let mut next = 0.0;
        while values.len() < self.dimension && whole.keep.among(&values).is_none() {
            let mut basis = Basis::start(self, locked, values.len(), block, random)?;
            let (ritz, sure) = match self.run(&mut basis, whole.after(&values), rounding_scale, &mut spent)? {
                Ok(found) => found,
                Err(verdict) => return Ok(Err(verdict)),
            };
            next = bound_on_next(&ritz.values, sure.errors.len(), block);
            if sure.repeated {
                block = block.max((2 * block).min(MAX_BLOCK));
            }
            let count = sure.errors.len();
            values.extend(ritz.values.slice(s![..count]));
            errors.extend(sure.errors);
            locked = basis.lock(ritz.vectors.slice(s![.., ..count]))?;
            if sure.is_all {
                break;
            }
            rounding_scale = Some(match self.graded_squares {
                Some(squares) => self.polish(&mut locked, values.len(), random)?.dot(squares).min(values[0]),
                None => values[0],
            });
        }
        let vectors = self.backend.collect(locked, self.dimension, Order::ColumnMajor)?;
        Ok(Ok(Found { values: values.into(), vectors, errors: errors.into(), next }))
    }

    /// Clears a block of the locked vectors, if the columns are graded. Each projection gains a factor of eps.
    fn deflate(&self, locked: &[B::Block], mut block: B::Block) -> Result<B::Block> {
        const PROJECTIONS: usize = 2;
        if self.graded_squares.is_some() && !locked.is_empty() {
            for _ in 0..PROJECTIONS {
                block = project_out(self.cx, self.backend, locked, block)?.0;
            }
        }
        Ok(block)
    }

    /// One power step on the last locked block, which makes even its tiny entries accurate. Returns the share of
    /// each column that the `count` locked vectors leave.
    fn polish(&self, locked: &mut Vec<B::Block>, count: usize, random: &mut Random) -> Result<Array1<f64>> {
        let Self { cx, backend, dimension, .. } = *self;
        let last = locked.pop().expect("a block was locked");
        let image = self.deflate(locked, (self.apply)(&self.deflate(locked, last)?)?)?;
        let polished =
            self.deflate(locked, orthonormalize(cx, backend, locked, image, dimension, random)?.0)?;
        locked.push(polished);
        let all = backend.download(backend.combine(cx, None, locked, Array2::eye(count).view())?)?;
        Ok(uncovered(all.t()))
    }

    /// Nominal seconds to keep one more block orthogonal to a basis of this size.
    fn upkeep(&self, size: usize, block: usize) -> f64 {
        8.0 * (self.dimension * size * block) as f64 / self.backend.flop_rate()
    }

    /// Grows the basis until some leading pairs are certain. See [`Ritz`] for `rounding_scale`.
    fn run(
        &self,
        basis: &mut Basis<B>,
        target: Target,
        rounding_scale: Option<f64>,
        spent: &mut f64,
    ) -> Result<Result<(Eigen, Sure), Verdict>> {
        let block = basis.width();
        let mut steps_to_check = 0usize;
        let mut restarts = 0;
        let mut is_steep = false;
        for steps in 1.. {
            basis.extend()?;
            if rounding_scale.is_none()
                && target.is_hopeless(basis.projected().diag().fold(0.0, |top, &x| x.max(top)))
            {
                return Ok(Err(Verdict::TooCoarse));
            }
            let size = basis.size();
            let step_cost = self.step_cost + self.upkeep(size, block);
            *spent += step_cost;
            steps_to_check = steps_to_check.saturating_sub(1);
            let to_reach = basis.steps_to_reach(target.keep);
            // Converging takes at least as long again.
            let mut steps_left =
                if to_reach > 0.0 { steps as f64 + 2.0 * to_reach } else { steps_to_check as f64 };
            if basis.is_complete() || (steps_to_check == 0 && to_reach == 0.0 && basis.has_residuals()) {
                let eigen = self.backend.eigh(self.cx, basis.projected(), target.keep)?;
                let kept = eigen.vectors.ncols();
                let ritz = Ritz {
                    values: &eigen.values,
                    residuals: basis.residuals(&eigen.vectors),
                    block,
                    rounding_scale,
                    complete: basis.is_complete(),
                    dimension: size + basis.room(),
                };
                self.cx.report(Event::Step { steps, residual: ritz.worst_residual() })?;
                steps_left = match target.judge(&ritz) {
                    Progress::Done(sure) => return Ok(Ok((eigen, sure))),
                    Progress::TooCoarse => return Ok(Err(Verdict::TooCoarse)),
                    Progress::StepsLeft(steps) => steps,
                };
                is_steep =
                    eigen.values[kept - 1] < self.budget.range * rounding_scale.unwrap_or(eigen.values[0]);
                let check_cost = self.backend.eigh_cost(size, kept);
                *spent += check_cost;
                let capacity = CAPACITY_PER_PAIR * kept + CAPACITY_BLOCKS * block;
                // A basis that nearly fills the space is finished instead.
                if size + block > capacity && basis.room() > 4 * block {
                    let restart_size = kept + (kept / 2).max(4 * block);
                    basis.restart(self.backend.eigh(
                        self.cx,
                        basis.projected(),
                        Keep::Count(restart_size),
                    )?)?;
                    restarts += 1;
                }
                if restarts > MAX_RESTARTS {
                    break;
                }
                let room = capacity.saturating_sub(basis.size()) / block;
                steps_to_check =
                    (steps_left.min(STEPS_PER_CHECK * check_cost / step_cost) as usize).min(room);
            }
            if self.is_over_budget(size, block, steps as f64, steps_left, *spent, is_steep) {
                return Ok(Err(Verdict::OverBudget));
            }
        }
        Err(Error::Runtime(
            "the krylov solver did not converge; raise tol, or use the covariance solver".into(),
        ))
    }

    /// Whether the other route looks cheaper than the rest of a run whose basis has this size.
    fn is_over_budget(
        &self,
        size: usize,
        block: usize,
        steps: f64,
        steps_left: f64,
        spent: f64,
        is_steep: bool,
    ) -> bool {
        let Budget { fixed, solves, per_vector, most, steep, .. } = self.budget;
        let grown = (size + (steps_left * block as f64) as usize).min(2 * size + CAPACITY_BLOCKS * block);
        let upkeep = self.upkeep((size + grown) / 2, block);
        let other = fixed
            + solves * most.min((steps + steps_left) * (per_vector * block as f64 + upkeep))
            + if is_steep { steep } else { 0.0 };
        let checks =
            if steps_left > 0.0 { self.backend.eigh_cost(grown.min(self.dimension), 0) } else { 0.0 };
        // What is spent only counts in case the estimates keep falling short.
        (spent / 2.0).max(steps_left * (self.step_cost + upkeep) + checks) > other
    }
}

/// A bound on the eigenvalue after `count` converged ones, from all Ritz values. One in the upper half of the gap would
/// have grown almost as fast as the last, and so have shown, unless a whole block of values lies as close.
fn bound_on_next(values: &Array1<f64>, count: usize, block: usize) -> f64 {
    let last = values[count - 1];
    let below = values.get(count).map_or(0.0, |next| last - next);
    let above = count.checked_sub(block).map_or(f64::INFINITY, |first| values[first] - last);
    last - below.min(above) / 2.0
}
