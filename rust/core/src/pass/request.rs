//! A pass as a value that can travel to a block of rows, and the result that comes back and merges.

use ndarray::{Array1, Array2, Axis};

use super::{Dither, GapPass, Moments, Operator, Order, Reading, RowWeights};
use crate::base::{Context, Error, Result, zeros};
use crate::linalg::{Backend, stack_factors};

/// A method of [`Operator`] whose results merge over blocks of rows, with its argument.
#[derive(Clone, Debug)]
pub enum Pass {
    /// [`Operator::moments`].
    Moments(Order),
    /// [`Operator::extent_under`].
    Extent,
    /// [`Operator::times`], with Q.
    Times(Array2<f64>),
    /// [`Operator::normal`], with Q.
    Normal(Array2<f64>),
    /// [`Operator::factor`], with Q.
    Factor(Option<Array2<f64>>),
    /// [`Operator::residual`], with the axes.
    Residual(Array2<f64>),
    /// [`Operator::gap_sums`].
    Gaps(GapPass),
}

/// What is asked of each block.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to compute.
    pub pass: Pass,
    /// It is not transposed.
    pub reading: Reading,
}

/// The result of a pass over some consecutive rows. Each kind merges in its own way.
#[derive(Clone, Debug)]
pub enum Partial {
    /// Moments, which merge by Chan's formula.
    Moments(Moments),
    /// The least and the greatest value of each column.
    Extent([Array1<f64>; 2]),
    /// Runs of rows of a result, which follow each other.
    Rows(Vec<Array2<f64>>),
    /// A sum over the rows.
    Sum(Array2<f64>),
    /// The factor R of a QR decomposition.
    Factor(Array2<f64>),
}

impl Request {
    /// The result for a block whose first row has this number in the whole, and whose rows have these weights.
    pub fn run(
        &self,
        cx: &Context,
        block: &impl Operator,
        first_row: usize,
        weights: Option<RowWeights>,
    ) -> Result<Partial> {
        let reading = &Reading {
            quantized: self.reading.quantized.map(|_| Dither { first_row }),
            weights,
            ..self.reading.clone()
        };
        let backend = block.backend();
        let run = || {
            Ok(match &self.pass {
                Pass::Moments(order) => Partial::Moments(block.moments(cx, reading, *order)?),
                Pass::Extent => Partial::Extent(block.extent_under(cx, reading)?),
                Pass::Times(q) => {
                    Partial::Rows(vec![backend.download(block.times(cx, reading, q.view())?)?])
                }
                Pass::Normal(q) => Partial::Sum(backend.download(block.normal(
                    cx,
                    reading,
                    &backend.upload(cx, q.view())?,
                )?)?),
                Pass::Factor(q) => {
                    let q = q.as_ref().map(|q| backend.upload(cx, q.view())).transpose()?;
                    Partial::Factor(block.factor(cx, reading, q.as_ref())?)
                }
                Pass::Gaps(pass) => Partial::Sum(block.gap_sums(cx, reading, pass)?),
                Pass::Residual(axes) => {
                    Partial::Sum(Array2::from_elem((1, 1), block.residual(cx, reading, axes.view())?))
                }
            })
        };
        run().map_err(|error: Error| error.below_row(first_row))
    }

    /// The result for two consecutive runs of rows.
    pub fn merge(&self, cx: &Context, earlier: Partial, later: Partial) -> Result<Partial> {
        Ok(match (earlier, later) {
            (Partial::Moments(mut moments), Partial::Moments(more)) => {
                moments.merge(&more, self.reading.scale.as_ref());
                Partial::Moments(moments)
            }
            (Partial::Extent([mut low, mut high]), Partial::Extent([other_low, other_high])) => {
                low.zip_mut_with(&other_low, |low, &other| *low = low.min(other));
                high.zip_mut_with(&other_high, |high, &other| *high = high.max(other));
                Partial::Extent([low, high])
            }
            (Partial::Rows(mut runs), Partial::Rows(more)) => {
                runs.extend(more);
                Partial::Rows(runs)
            }
            (Partial::Sum(mut sum), Partial::Sum(more)) => {
                match &self.pass {
                    Pass::Gaps(pass) => pass.sums.merge(&mut sum, &more),
                    _ => sum += &more,
                }
                Partial::Sum(sum)
            }
            (Partial::Factor(r), Partial::Factor(more)) => {
                Partial::Factor(stack_factors(cx, &[r.view(), more.view()])?)
            }
            _ => return Err(mismatch()),
        })
    }
}

pub(super) fn mismatch() -> Error {
    Error::Invalid("a partial result is that of another pass".into())
}

impl Partial {
    /// The result of a pass that gives one matrix.
    pub(super) fn into_matrix(self) -> Result<Array2<f64>> {
        match self {
            Self::Sum(matrix) | Self::Factor(matrix) => Ok(matrix),
            Self::Rows(runs) => {
                let width = runs.first().map_or(0, Array2::ncols);
                let mut whole = zeros(runs.iter().map(Array2::nrows).sum(), width)?;
                let mut rest = whole.view_mut();
                for run in runs {
                    let (mut rows, below) = rest.split_at(Axis(0), run.nrows());
                    rows.assign(&run);
                    rest = below;
                }
                Ok(whole)
            }
            Self::Moments(_) | Self::Extent(_) => Err(mismatch()),
        }
    }
}
