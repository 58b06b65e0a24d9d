//! The leading eigenpairs of a positive semidefinite operator, by thick-restart block Lanczos (Wu and Simon,
//! 2000) with full reorthogonalization.
//!
//! One run cannot see more copies of a value than its block is wide, nor values that drown in the rounding
//! of the largest. In both cases the pairs that it is sure of are locked, and a fresh run looks for the rest
//! in their complement, where products round relative to what is left.

mod basis;
mod target;

use ndarray::{Array1, s};

use self::basis::Basis;
pub use self::target::{FLOOR, Target};
use self::target::{Progress, Ritz};
use crate::base::{Context, Error, Event, Result};
use crate::linalg::{Backend, Eigen, Keep, Random, side_by_side};

/// The basis restarts at this many vectors for each wanted pair, plus this many blocks.
const CAPACITY: [usize; 2] = [5, 20];
/// Checks for convergence may take about one part in this many of the time.
const STEPS_PER_CHECK: f64 = 25.0;
/// Blocks double, up to this width, while values are repeated more often than they are wide.
const MAX_BLOCK: usize = 128;
/// A run that restarts this often has stalled.
const MAX_RESTARTS: usize = 2000;

pub struct Lanczos<'a, B: Backend> {
    pub cx: &'a Context<'a>,
    pub backend: &'a B,
    pub apply: &'a dyn Fn(&B::Block) -> Result<B::Block>,
    pub order: usize,
    /// Nominal seconds of one `apply`.
    pub step_cost: f64,
    /// How far the basis may be from orthonormal, to save time. The target must allow for it.
    pub slack: f64,
    /// It gives up once it expects to spend this much more, or has spent twice as much.
    pub budget: Budget,
}

/// What another route would cost, in nominal seconds. It may itself be Lanczos on a cheaper operator.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub fixed: f64,
    /// How many times the rest is paid.
    pub solves: f64,
    /// For each vector that the spectrum turns out to need.
    pub per_vector: f64,
    /// The most that those add.
    pub most: f64,
    /// What it adds if the wanted values span more than a Gram matrix can hold.
    pub steep: f64,
    /// It loses values below this share of the largest.
    pub range: f64,
}

impl From<f64> for Budget {
    fn from(fixed: f64) -> Self {
        Self { fixed, solves: 0.0, per_vector: 0.0, most: 0.0, steep: 0.0, range: 0.0 }
    }
}

pub enum Outcome<T> {
    Found(T),
    /// The rounding of the products hides a wanted pair.
    TooCoarse,
    OverBudget,
}

impl<B: Backend> Lanczos<'_, B> {
    /// The values that it returns are only those that were wanted.
    pub fn solve(&self, whole: Target, mut block: usize, seed: u64) -> Result<Outcome<Eigen>> {
        let (random, mut spent) = (&mut Random::new(seed), 0.0);
        let (mut locked, mut values) = (vec![], Vec::<f64>::new());
        while values.len() < self.order && whole.keep.among(&values).is_none() {
            let mut basis = Basis::start(self, locked, values.len(), block, random)?;
            let (ritz, sure) =
                match self.run(&mut basis, whole.after(&values), values.first().copied(), &mut spent)? {
                    Outcome::Found(found) => found,
                    Outcome::TooCoarse => return Ok(Outcome::TooCoarse),
                    Outcome::OverBudget => return Ok(Outcome::OverBudget),
                };
            if sure.repeated {
                block = block.max((2 * block).min(MAX_BLOCK));
            }
            values.extend(ritz.values.slice(s![..sure.count]));
            locked = basis.lock(ritz.vectors.slice(s![.., ..sure.count]))?;
            if sure.is_all {
                break;
            }
        }
        let vectors = side_by_side(self.order, locked.into_iter().map(|block| self.backend.download(block)))?;
        Ok(Outcome::Found(Eigen { values: Array1::from(values), vectors }))
    }

    /// Nominal seconds to keep one more block orthogonal to a basis of this size.
    fn upkeep(&self, size: usize, block: usize) -> f64 {
        8.0 * (self.order * size * block) as f64 / self.backend.flop_rate()
    }

    /// Grows the basis until some leading pairs are certain. `largest` is that of earlier runs.
    fn run(
        &self,
        basis: &mut Basis<B>,
        target: Target,
        largest: Option<f64>,
        spent: &mut f64,
    ) -> Result<Outcome<(Eigen, target::Sure)>> {
        let (block, mut wait, mut restarts, mut is_steep) = (basis.width(), 0, 0, false);
        for steps in 1.. {
            basis.extend()?;
            if largest.is_none()
                && target.is_hopeless(basis.projected().diag().fold(0.0, |top, &x| x.max(top)))
            {
                return Ok(Outcome::TooCoarse);
            }
            let size = basis.size();
            let step_cost = self.step_cost + self.upkeep(size, block);
            *spent += step_cost;
            wait = usize::saturating_sub(wait, 1);
            let to_reach = basis.steps_to_reach(target.keep);
            // Converging takes at least as long again.
            let mut steps_left = if to_reach > 0.0 { steps as f64 + 2.0 * to_reach } else { wait as f64 };
            if basis.is_complete() || (wait == 0 && to_reach == 0.0 && basis.has_residuals()) {
                let eigen = self.backend.eigh(self.cx, basis.projected(), target.keep)?;
                let (kept, residuals) = (eigen.vectors.ncols(), basis.residuals(&eigen.vectors));
                let ritz = Ritz {
                    values: &eigen.values,
                    residuals,
                    block,
                    largest,
                    complete: basis.is_complete(),
                    order: size + basis.room(),
                };
                self.cx.report(Event::Step { steps, residual: ritz.worst_residual() })?;
                steps_left = match target.judge(&ritz) {
                    Progress::Done(sure) => return Ok(Outcome::Found((eigen, sure))),
                    Progress::TooCoarse => return Ok(Outcome::TooCoarse),
                    Progress::StepsLeft(steps) => steps,
                };
                is_steep = eigen.values[kept - 1] < self.budget.range * largest.unwrap_or(eigen.values[0]);
                let check_cost = self.backend.eigh_cost(size, kept);
                *spent += check_cost;
                let capacity = CAPACITY[0] * kept + CAPACITY[1] * block;
                let mut size = size;
                // A basis that nearly fills the space is finished instead.
                if size + block > capacity && basis.room() > 4 * block {
                    size = kept + (kept / 2).max(4 * block);
                    basis.restart(self.backend.eigh(self.cx, basis.projected(), Keep::Count(size))?)?;
                    restarts += 1;
                }
                if restarts > MAX_RESTARTS {
                    break;
                }
                let room = capacity.saturating_sub(size) / block;
                wait = (steps_left.min(STEPS_PER_CHECK * check_cost / step_cost) as usize).min(room);
            }
            let Budget { fixed, solves, per_vector, most, steep, .. } = self.budget;
            let grown = (size + (steps_left * block as f64) as usize).min(2 * size + CAPACITY[1] * block);
            let upkeep = self.upkeep((size + grown) / 2, block);
            let other = fixed
                + solves * most.min((steps as f64 + steps_left) * (per_vector * block as f64 + upkeep))
                + if is_steep { steep } else { 0.0 };
            let checks =
                if steps_left > 0.0 { self.backend.eigh_cost(grown.min(self.order), 0) } else { 0.0 };
            // What is spent only counts in case the estimates keep falling short.
            if (*spent / 2.0).max(steps_left * (self.step_cost + upkeep) + checks) > other {
                return Ok(Outcome::OverBudget);
            }
        }
        Err(Error::Runtime(
            "the krylov solver did not converge; raise tol, or use the covariance solver".into(),
        ))
    }
}
