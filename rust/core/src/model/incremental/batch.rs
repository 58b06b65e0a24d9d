//! Adding a batch to a checked Gram matrix. While its rows can still be read, columns that fail the check can be
//! replaced by their residuals.

use std::borrow::Cow;

use ndarray::Array1;

use super::checked_gram::Check;
use super::summary::LARGEST_KEPT_BLOCK;
use super::{CheckedGram, Substitution};
use crate::base::{Context, Result};
use crate::linalg::{Backend, copy, cross_product};
use crate::pass::{Operator, Reading};
use crate::solver::Solver;

/// Rows that can still be read, and the row that joins them to the earlier ones.
pub struct Batch<'a, O> {
    pub op: &'a O,
    pub centred: &'a Reading,
    pub gram: CheckedGram,
    pub gap: &'a Array1<f64>,
}

impl<O: Operator> Batch<'_, O> {
    /// The Gram matrix of these rows and the earlier ones, or `None` if it would not keep the promise.
    pub fn added_to(
        mut self,
        cx: &Context,
        mut earlier: Option<Cow<CheckedGram>>,
        squares: &Array1<f64>,
        solver: Solver,
    ) -> Result<Option<CheckedGram>> {
        /// Residuals may depend on each other in turn.
        const SUBSTITUTIONS: usize = 2;
        let mut substitution =
            earlier.as_ref().map_or(&self.gram.substitution, |earlier| &earlier.substitution).clone();
        for _ in 0..=SUBSTITUTIONS {
            let Some(mut sum) = self.in_variables(cx, &substitution)? else { break };
            sum.add_row(cx, self.gap)?;
            earlier.iter().for_each(|earlier| sum.add(earlier));
            match if solver == Solver::Auto { sum.check(cx, squares)? } else { Check::Passed } {
                Check::Passed => return Ok(Some(sum)),
                Check::Failed => break,
                Check::Dependent(next) => {
                    substitution = substitution.then(cx, &next)?;
                    if !substitution.is_reversible(cx, squares)? {
                        break;
                    }
                    earlier =
                        earlier.map(|earlier| earlier.substituted(cx, &next).map(Cow::Owned)).transpose()?;
                }
            }
        }
        Ok(None)
    }

    /// The Gram matrix of `X T`, by two thin passes, unless its new columns would be too large to hold.
    fn in_variables(&mut self, cx: &Context, substitution: &Substitution) -> Result<Option<CheckedGram>> {
        let mut gram = CheckedGram::new(
            copy(self.gram.matrix.view())?,
            substitution.clone(),
            self.gram.exposure.clone(),
        );
        if substitution.is_none() {
            return Ok(Some(gram));
        }
        let ([n, p], backend) = (self.op.facts().shape, self.op.backend());
        let transposed = self.centred.oriented(true);
        if n * substitution.columns.len() > LARGEST_KEPT_BLOCK.max(n * p / 4)
            || !self.op.costs(cx, &transposed).transposable
        {
            return Ok(None);
        }
        let new = backend.download(self.op.times(cx, self.centred, substitution.vectors.view())?)?;
        let crossed = backend.download(self.op.times(cx, &transposed, new.view())?)?;
        let own = cross_product(cx, new.view(), new.view())?;
        substitution.insert_products(&mut gram.matrix, crossed, own.view());
        substitution.columns.iter().zip(own.diag()).for_each(|(&j, &square)| gram.exposure[j] = square);
        Ok(Some(gram))
    }
}
