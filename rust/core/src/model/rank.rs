//! How many components to keep.

use std::f64::consts::{LN_2, PI, TAU};

use ndarray::{ArrayView1, s};
use statrs::function::gamma::ln_gamma;

use crate::base::{Precision, Result, require};
use crate::linalg::Keep;
use crate::solver::Want;

/// The number of components, or a rule for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rank {
    /// This many, up to min(n, p).
    Count(usize),
    /// min(n, p).
    All,
    /// The fewest that explain more than this share of the variance.
    Fraction(f64),
    /// The most probable number under Minka's rule (2000). PCA only.
    Mle,
}

impl Rank {
    /// What the solver must find in data of this shape, for a model of this precision.
    pub(super) fn want(self, shape: [usize; 2], precision: Precision) -> Want {
        match self {
            Self::Fraction(share) => Want::Fraction(beyond_ties(share, precision)),
            _ => Want::Count(self.at_most(shape)),
        }
    }

    /// Refuses what data of this shape cannot give. Only PCA may ask for a noise model.
    pub(super) fn check(self, [n, p]: [usize; 2], models_noise: bool) -> Result<()> {
        for (len, what) in [(n, "sample"), (p, "feature")] {
            require!(
                len > 0,
                "X is empty: it has 0 {what}(s) (shape=({n}, {p})) while a minimum of 1 is required."
            );
        }
        let (least, most) = (usize::from(!models_noise), n.min(p));
        match self {
            Self::Count(k) => {
                require!(
                    (least..=most).contains(&k),
                    "n_components={k} must be between {least} and {most}, the lesser of n_samples={n} and n_features={p}"
                );
            }
            Self::Fraction(share) => {
                let hint =
                    if share.fract() == 0.0 { "; for a number of components, pass an int" } else { "" };
                require!(
                    0.0 < share && share < 1.0,
                    "n_components={share:?} is a fraction, which must lie strictly between 0 and 1{hint}"
                );
            }
            Self::Mle => {
                require!(models_noise, "n_components='mle' is for PCA only");
                require!(n >= p, "n_components='mle' needs n_samples={n} to be at least n_features={p}");
            }
            Self::All => {}
        }
        Ok(())
    }

    /// How many axes the solver is asked for, at most, or 1 if the spectrum decides.
    pub fn at_most(self, [n, p]: [usize; 2]) -> usize {
        match self {
            Self::Count(k) => k,
            Self::All | Self::Mle => n.min(p),
            Self::Fraction(_) => 1,
        }
    }

    /// How many of the components that were found to keep, given their shares of the variance of n rows.
    pub(super) fn resolve(self, shares: ArrayView1<f64>, n: usize, precision: Precision) -> usize {
        match self {
            Self::Fraction(share) => {
                let real = || shares.iter().rposition(|&share| share > 0.0).map_or(1, |last| last + 1);
                Keep::Energy(beyond_ties(share, precision)).among(shares).unwrap_or_else(real)
            }
            // Centring alone makes the last of n values null.
            Self::Mle => most_probable(shares.slice(s![..shares.len().min(n.max(2) - 1)]), n as f64),
            Self::Count(_) | Self::All => shares.len(),
        }
    }
}

/// A share just above this one. A sum of ratios that equals the share to within their rounding then does not exceed
/// it, whichever way it was rounded and whichever route found it.
fn beyond_ties(share: f64, precision: Precision) -> f64 {
    let rest = 1.0 - share;
    share + (16.0 * precision.epsilon() + 1e-3 * precision.promise() * rest).min(rest / 4.0)
}

/// The rank that maximises Laplace's approximation of the evidence, for all descending eigenvalues.
fn most_probable(values: ArrayView1<f64>, n: f64) -> usize {
    let (p, real) = (values.len(), values.iter().filter(|&&value| value > 0.0).count());
    if real < p || p == 1 {
        // A model without noise fits exactly, and nothing is more probable.
        return real.max(1);
    }
    // Tied values would give an infinite term.
    let log_gap = |a: f64, b: f64| (a - b).max(f64::EPSILON * a).ln();
    let mut prior = 0.0;
    let mut log_values = 0.0;
    let mut curvature = 0.0;
    let mut best = (f64::NEG_INFINITY, 1);
    for k in 1..p {
        let (newest, rest, kept) = (values[k - 1], values.slice(s![k..]), values.slice(s![..k]));
        let (half, noise) = ((p - k + 1) as f64 / 2.0, rest.sum() / rest.len() as f64);
        prior += ln_gamma(half) - half * PI.ln() - LN_2;
        log_values += newest.ln();
        curvature += rest.iter().map(|&value| log_gap(newest, value)).sum::<f64>();
        curvature += kept.iter().take(k - 1).map(|value| log_gap(newest.recip(), value.recip())).sum::<f64>();
        let across: f64 = kept.iter().map(|value| log_gap(noise.recip(), value.recip())).sum();
        let (rank, free) = (k as f64, (p * k - k * (k + 1) / 2) as f64);
        let fit = -n / 2.0 * (log_values + rest.len() as f64 * noise.ln());
        let evidence = prior + fit + (free + rank) / 2.0 * (TAU / n).ln()
            - (curvature + rest.len() as f64 * across) / 2.0;
        if evidence > best.0 {
            best = (evidence, k);
        }
    }
    best.1
}
