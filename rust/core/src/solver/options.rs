//! What a caller can say about how to solve.

use std::str::FromStr;

use crate::base::{Error, Result, require};

/// A method for the leading singular values and vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Solver {
    /// The cheapest of covariance, Krylov and full that keeps the accuracy promise.
    #[default]
    Auto,
    /// Eigenpairs of the Gram matrix of the short side.
    Covariance,
    /// The SVD of the triangular factor of a blocked QR decomposition.
    Full,
    /// Block Lanczos, until the tolerance is met.
    Krylov,
    /// A fixed number of randomized power steps. The result is approximate.
    Randomized,
}

impl Solver {
    const ALL: [Self; 5] = [Self::Auto, Self::Covariance, Self::Full, Self::Krylov, Self::Randomized];

    /// The name that [`Self::from_str`] reads.
    pub fn name(self) -> &'static str {
        ["auto", "covariance", "full", "krylov", "randomized"][self as usize]
    }
}

impl FromStr for Solver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = || Self::ALL.map(Self::name).join(", ");
        let found = Self::ALL.into_iter().find(|solver| solver.name() == name);
        found.ok_or_else(|| Error::Invalid(format!("unknown solver {name:?}; the solvers are {}", names())))
    }
}

/// The solver and its settings.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The method.
    pub solver: Solver,
    /// Krylov stops when each residual is at most this times its eigenvalue, or at the rounding floor.
    /// `None` is [`Precision::promise`](crate::Precision::promise).
    pub tol: Option<f64>,
    /// The randomized solver's power steps. `None` is 7 when k < min(n, p) / 10, else 4.
    pub power_steps: Option<usize>,
    /// The randomized solver's columns beyond k.
    pub oversamples: usize,
    /// The seed of the random starting vectors.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { solver: Solver::Auto, tol: None, power_steps: None, oversamples: 10, seed: 0 }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        let tol = self.tol.unwrap_or(0.0);
        require!((0.0..1.0).contains(&tol), "tol={tol} must be at least 0 and below 1");
        Ok(())
    }
}
