//! EM to convergence, with Anderson acceleration (Walker and Ni, 2011) that may never lower the likelihood.

use std::collections::VecDeque;

use ndarray::{Array1, Array2};

use crate::base::{Context, Event, Result};
use crate::linalg::{Keep, eigh};

/// Earlier steps that an extrapolation uses.
const MEMORY: usize = 10;
/// Passes without a new least change, after which rounding is taken to be its cause.
const STALL: usize = 15;
/// No parameter of a sound step is this large.
const DIVERGED: f64 = 1e50;

/// A model whose parameters are one vector.
pub trait Em {
    /// One pass.
    fn step(&mut self, from: &Array1<f64>) -> Result<Step>;

    /// Parameters to go on from with no memory. They may be in other coordinates than `from`.
    fn restart(&mut self, from: Array1<f64>) -> Result<Array1<f64>>;

    /// The relative change of the variances that a move may cause.
    fn change(&self, from: &Array1<f64>, to: &Array1<f64>) -> f64;
}

pub struct Step {
    pub to: Array1<f64>,
    /// -2 times the log-likelihood before the step, but for a constant, over the number of observed cells.
    pub deviance: f64,
    /// Its rounding error.
    pub slack: f64,
    /// Whether the step is so far from linear that extrapolation would mislead.
    pub is_warming: bool,
}

/// When to stop.
#[derive(Clone, Copy)]
pub struct Stopping {
    /// The change that ends the iteration.
    pub tol: f64,
    /// A greater one that will do if rounding allows no less.
    pub acceptable: f64,
    pub most_passes: usize,
}

pub struct Converged {
    pub parameters: Array1<f64>,
    /// An estimate of the change that is still to come.
    pub error: f64,
}

/// `None` if the passes run out, or the steps diverge.
///
/// A plain step understates the error by `1 - rate`. The extrapolated one does not, so both must be small.
pub fn converge(
    cx: &Context,
    em: &mut impl Em,
    start: Array1<f64>,
    stop: Stopping,
) -> Result<Option<Converged>> {
    let mut at = em.restart(start)?;
    let mut history = History::default();
    let mut deviance = f64::INFINITY;
    let mut least = f64::INFINITY;
    let mut stalled = 0;
    for pass in 1..=stop.most_passes {
        let step = em.step(&at)?;
        let is_sound = step.deviance.is_finite() && step.to.iter().all(|x| x.abs() < DIVERGED);
        let is_no_worse = is_sound && step.deviance <= deviance + step.slack;
        if history.extrapolates() && !is_no_worse {
            at = em.restart(std::mem::take(&mut history).last.expect("it has extrapolated").to)?;
            continue;
        }
        if !is_sound {
            return Ok(None);
        }
        deviance = step.deviance;
        let plain = em.change(&at, &step.to);
        cx.report(Event::Step { steps: pass, residual: plain })?;
        if step.is_warming {
            history = History::default();
            at = em.restart(step.to)?;
            continue;
        }
        let next = history.extrapolate(cx, &at, step.to)?;
        // With no history the rate is unknown, and taken to be a very slow one.
        let error = if history.moves.len() < 2 { 1e3 * plain } else { plain.max(em.change(&at, &next)) };
        stalled = if error < least { 0 } else { stalled + 1 };
        least = least.min(error);
        if error <= stop.tol || (stalled >= STALL && error <= stop.acceptable) {
            return Ok(Some(Converged { parameters: next, error }));
        }
        at = next;
    }
    Ok(None)
}

/// Where a step ended, and `to - from`; or the differences of both between two steps.
struct Move {
    to: Array1<f64>,
    residual: Array1<f64>,
}

#[derive(Default)]
struct History {
    last: Option<Move>,
    /// Differences, scaled so that each residual has length 1.
    moves: VecDeque<Move>,
    /// The products of their residuals: each with the earlier ones and itself.
    products: VecDeque<VecDeque<f64>>,
}

impl History {
    fn extrapolates(&self) -> bool {
        !self.moves.is_empty()
    }

    /// The combination of the remembered steps whose residual is least.
    fn extrapolate(&mut self, cx: &Context, from: &Array1<f64>, to: Array1<f64>) -> Result<Array1<f64>> {
        let residual = &to - from;
        if let Some(last) = self.last.take() {
            self.remember(Move { to: &to - last.to, residual: &residual - last.residual });
        }
        let count = self.moves.len();
        let gram = Array2::from_shape_fn((count, count), |(i, j)| self.products[i.max(j)][i.min(j)]);
        let along = Array1::from_iter(self.moves.iter().map(|earlier| earlier.residual.dot(&residual)));
        let eigen = eigh(cx, gram.view(), Keep::Count(count))?;
        let mut shares = Array1::zeros(count);
        for (vector, &value) in eigen.vectors.columns().into_iter().zip(&eigen.values) {
            // The Gram matrix has lost the directions below this.
            if value > 1e-13 * eigen.values[0] {
                shares.scaled_add(vector.dot(&along) / value, &vector);
            }
        }
        let mut next = to.clone();
        self.moves
            .iter()
            .zip(shares)
            .for_each(|(earlier, share): (_, f64)| next.scaled_add(-share, &earlier.to));
        self.last = Some(Move { to, residual });
        Ok(next)
    }

    fn remember(&mut self, Move { to, residual }: Move) {
        let length = residual.dot(&residual).sqrt();
        if !length.is_normal() {
            return;
        }
        if self.moves.len() == MEMORY {
            self.moves.pop_front();
            self.products.pop_front();
            self.products.iter_mut().for_each(|row| _ = row.pop_front());
        }
        let newest = Move { to: to / length, residual: residual / length };
        let products = self.moves.iter().chain([&newest]).map(|other| other.residual.dot(&newest.residual));
        self.products.push_back(products.collect());
        self.moves.push_back(newest);
    }
}
