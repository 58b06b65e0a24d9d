//! The evidence that a fit leaves: what it did, and how right the result is.

use std::cell::{Cell, RefCell};

use super::Solver;

/// How a fit went.
#[derive(Clone, Debug)]
pub struct Report {
    /// The names of the steps, in order.
    pub steps: Vec<&'static str>,
    /// The passes over X that they asked for.
    pub passes: usize,
    /// A bound on the relative error of each squared singular value that is not null. NaN for the randomized
    /// solver, which has none.
    pub error: f64,
    /// The solver that gave the result.
    pub solver: Solver,
}

impl Report {
    /// Puts the work of an earlier try in front.
    pub(crate) fn follow(&mut self, earlier: Self) {
        self.steps.splice(..0, earlier.steps);
        self.passes += earlier.passes;
    }
}

/// The steps and passes so far.
#[derive(Default)]
pub struct Log {
    steps: RefCell<Vec<&'static str>>,
    passes: Cell<usize>,
}

impl Log {
    pub fn step(&self, name: &'static str) {
        self.steps.borrow_mut().push(name);
    }

    /// Counts a pass, which the caller then asks of the operator.
    pub fn pass<'a, O: ?Sized>(&self, op: &'a O) -> &'a O {
        self.passes.set(self.passes.get() + 1);
        op
    }

    pub fn into_report(self, solver: Solver, error: f64) -> Report {
        Report { steps: self.steps.into_inner(), passes: self.passes.get(), error, solver }
    }
}
