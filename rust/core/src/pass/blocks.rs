//! Blocks of rows, wherever they are kept, as one operator.

use ndarray::{Array1, Array2, ArrayView2};

use super::request::mismatch;
use super::{Costs, Facts, GapPass, Gram, Moments, Operator, Order, Partial, Pass, Reading, Request};
use crate::base::{Context, Error, Result, require};
use crate::data::Dense;
use crate::linalg::{Cpu, copy};

/// Consecutive blocks of the rows of X: in memory, in a file or on a cluster.
pub trait BlockSource {
    /// Those of all blocks together.
    fn facts(&self) -> Facts<'_>;

    /// What the passes over all blocks cost.
    fn costs(&self, cx: &Context, reading: &Reading) -> Costs;

    /// [`Request::run`] on each block, joined by [`Request::merge`] in an order that the blocks alone decide.
    /// The answer may be more precise than was asked, and have the full scatter in place of its diagonal.
    fn reduce(&self, cx: &Context, request: Request) -> Result<Partial>;
}

/// The operator of a [`BlockSource`].
///
/// ```
/// use seraplot::ndarray::array;
/// use seraplot::{Context, Dense, Pca, PcaParams, RowBlocks};
///
/// let (first, second) = (array![[2.0, 1.0]], array![[4.0, 2.0], [6.0, 3.0]]);
/// let blocks = [Dense::from(first.view()), Dense::from(second.view())];
/// let pca = Pca::fit(&Context::default(), &RowBlocks::of(&blocks)?, &PcaParams::default())?;
/// assert!((pca.explained_variance[0] - 5.0).abs() < 1e-12);
/// # Ok::<(), seraplot::Error>(())
/// ```
pub struct RowBlocks<S>(pub S);

/// Operators of one width, set on top of each other.
pub struct Operators<'a, O>(&'a [O]);

impl<'a, O: Operator> RowBlocks<Operators<'a, O>> {
    /// These blocks, which must have the same columns and type, set on top of each other.
    pub fn of(blocks: &'a [O]) -> Result<Self> {
        require!(!blocks.is_empty(), "there are no blocks of rows");
        let first = blocks[0].facts();
        for (index, facts) in blocks.iter().map(O::facts).enumerate() {
            require!(
                facts.support.is_none(),
                "block {index} leaves out its empty columns; prepare it with all of them"
            );
            require!(
                (facts.shape[1], facts.element) == (first.shape[1], first.element),
                "block {index} has {} columns of {:?}, but the first has {} of {:?}",
                facts.shape[1],
                facts.element,
                first.shape[1],
                first.element
            );
        }
        Ok(Self(Operators(blocks)))
    }
}

impl<O: Operator> BlockSource for Operators<'_, O> {
    fn facts(&self) -> Facts<'_> {
        let each = self.0.iter().map(O::facts);
        let stacked = each.reduce(|above, below| Facts {
            shape: [above.shape[0] + below.shape[0], below.shape[1]],
            least_precision: above.least_precision.max(below.least_precision),
            truncation: above.truncation.max(below.truncation),
            longest_sum: above.longest_sum.max(below.longest_sum),
            ..below
        });
        stacked.expect("there is a block")
    }

    fn costs(&self, cx: &Context, reading: &Reading) -> Costs {
        let sum = |a: Costs, b: Costs| Costs {
            read: a.read + b.read,
            vector: a.vector + b.vector,
            gram: a.gram + b.gram,
            quantized_gram: a.quantized_gram.zip(b.quantized_gram).map(|(a, b)| a + b),
            is_on_grid: a.is_on_grid && b.is_on_grid,
            gram_limit: a.gram_limit.max(b.gram_limit),
            ..a
        };
        self.0.iter().map(|block| block.costs(cx, reading)).reduce(sum).expect("there is a block")
    }

    fn reduce(&self, cx: &Context, request: Request) -> Result<Partial> {
        let run = |block: &O, first_row: usize| {
            let rows = first_row..first_row + block.facts().shape[0];
            let weights = request.reading.weights.as_ref().map(|all| all.block(rows)).transpose()?;
            request.run(cx, block, first_row, weights)
        };
        let mut merged = run(&self.0[0], 0)?;
        let mut first_row = self.0[0].facts().shape[0];
        for block in &self.0[1..] {
            merged = request.merge(cx, merged, run(block, first_row)?)?;
            first_row += block.facts().shape[0];
        }
        Ok(merged)
    }
}

impl<S: BlockSource> RowBlocks<S> {
    fn run(&self, cx: &Context, pass: Pass, reading: &Reading) -> Result<Partial> {
        // Each block's own operator checks the rest.
        reading.check_untransposed(self.0.facts().shape)?;
        self.0.reduce(cx, Request { pass, reading: reading.clone() })
    }
}

impl<S: BlockSource> Operator for RowBlocks<S> {
    type Backend = Cpu;

    fn backend(&self) -> &Cpu {
        &Cpu
    }

    fn facts(&self) -> Facts<'_> {
        self.0.facts()
    }

    fn costs(&self, cx: &Context, reading: &Reading) -> Costs {
        Costs { transposable: false, ..self.0.costs(cx, reading) }
    }

    fn sample(&self, _: usize, _: bool) -> Option<Dense<'_>> {
        None
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        match self.run(cx, Pass::Moments(order), reading)? {
            Partial::Moments(moments) => Ok(moments),
            _ => Err(mismatch()),
        }
    }

    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]> {
        match self.run(cx, Pass::Extent, reading)? {
            Partial::Extent(bounds) => Ok(bounds),
            _ => Err(mismatch()),
        }
    }

    fn gram(&self, _: &Context, _: &Reading) -> Result<Gram> {
        Err(Error::Invalid("blocks of rows cannot be transposed".into()))
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        self.run(cx, Pass::Times(copy(q)?), reading)?.into_matrix()
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Array2<f64>) -> Result<Array2<f64>> {
        self.run(cx, Pass::Normal(copy(q.view())?), reading)?.into_matrix()
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Array2<f64>>) -> Result<Array2<f64>> {
        self.run(cx, Pass::Factor(q.map(|q| copy(q.view())).transpose()?), reading)?.into_matrix()
    }

    fn gap_sums(&self, cx: &Context, reading: &Reading, pass: &GapPass) -> Result<Array2<f64>> {
        self.run(cx, Pass::Gaps(pass.clone()), reading)?.into_matrix()
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        Ok(self.run(cx, Pass::Residual(copy(axes)?), reading)?.into_matrix()?.sum())
    }
}
