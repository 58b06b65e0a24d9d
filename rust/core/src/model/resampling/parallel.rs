//! Parallel analysis (Horn, 1965) by permutation (Buja and Eyuboglu, 1992).
//!
//! Permuting each column on its own keeps its distribution and breaks its ties to the others. Component a is kept
//! while its variance exceeds the a-th variance of every such copy.

use ndarray::{Array1, Array2, ArrayView1, Axis, s};

use super::{RankCurve, Standardized};
use crate::base::{Context, Result, buffer, task_len};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::linalg::Random;
use crate::model::{Pca, PcaParams, Rank};
use crate::solver::Options;

/// Independent columns come first among themselves and 19 copies one time in 20.
const COPIES: usize = 19;
/// Components beyond the choice that the curve shows.
const MARGIN: usize = 12;
/// The copies differ by more than this share of their variances, so these need be no more accurate.
const TOLERANCE: f64 = 1e-3;
/// The time that moving a cell to a random place takes, in floating-point operations.
const SWAP_FLOPS: f64 = 100.0;

/// The choice among components with these shares of the variance, or `None` if it needs more and can have them.
pub fn choose<T: Real>(
    cx: &Context,
    data: &Standardized,
    shares: ArrayView1<f64>,
    can_grow: bool,
    options: Options,
) -> Result<Option<RankCurve>> {
    let mut random = Random::new(options.seed);
    let mut columns = data.transposed::<T>(cx)?;
    let options = Options { tol: Some(TOLERANCE), ..options };
    // A share that permuting cannot change, such as a lone column's, must not win by rounding.
    let tie = 1.0 + 2.0 * T::ELEMENT.precision().promise();
    let mut thresholds = Array1::<f64>::zeros(shares.len());
    let mut rank = shares.len();
    for _ in 0..COPIES {
        shuffle_each_row(cx, &mut columns, &mut random)?;
        let params = PcaParams { rank: Rank::Count(thresholds.len()), options, ..Default::default() };
        let copy = Pca::fit(cx, &Dense::from(columns.t()), &params)?;
        thresholds.zip_mut_with(&copy.explained_variance_ratio, |most, share| *most = most.max(tie * share));
        rank = shares.iter().zip(&thresholds).take_while(|(share, threshold)| share > threshold).count();
        if rank == shares.len() && can_grow {
            return Ok(None);
        }
        // Further copies can only lower the rank.
        thresholds.slice_collapse(s![..thresholds.len().min(rank + MARGIN)]);
    }
    let shares = shares.slice(s![..thresholds.len()]).to_owned();
    Ok(Some(RankCurve { rank, shares, errors: None, thresholds }))
}

/// Each row has a generator of its own, so the threads do not affect the result.
fn shuffle_each_row<T: Real>(cx: &Context, matrix: &mut Array2<T>, random: &mut Random) -> Result<()> {
    let threads = cx.threads_for(SWAP_FLOPS * matrix.len() as f64);
    let len = task_len(matrix.nrows(), 1, threads);
    let mut seeds = buffer(matrix.nrows())?;
    seeds.fill_with(|| random.seed());
    cx.begin_pass(seeds.len());
    cx.map(
        threads,
        seeds.chunks(len).zip(matrix.axis_chunks_iter_mut(Axis(0), len)),
        |(seeds, mut rows)| {
            seeds.iter().zip(rows.rows_mut()).try_for_each(|(&seed, row)| {
                Random::new(seed).shuffle(row.into_slice().expect("rows are contiguous"));
                cx.advance(1)
            })
        },
    )?;
    Ok(())
}
