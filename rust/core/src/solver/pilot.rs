//! A look at the spectrum of a few rows, which spares a steep one a Gram pass that would have to be repeated.
//! It only picks the first route: every result is still checked.

use super::plan::Plan;
use super::problem::Data;
use super::report::Log;
use super::route::Measurable;
use super::{Goal, Survey, Weighting};
use crate::base::{Context, Error, Precision, Result};
use crate::linalg::{Backend, Cpu, Keep};
use crate::pass::{Operator, Order, Reading};

/// An eigenvalue below this share of a column's sum of squares is lost in float32 sums, and too low to correct.
const STEEP: f64 = 0.02;
/// Heavy tails can make a sample understate an eigenvalue this many times. That is allowed for where a needless
/// float64 pass would double the work.
const UNDERSTATED: f64 = 20.0;
/// A measurement reaches eigenvalues down to this share of the median column, if those that are left out add up to the second.
const MEASURABLE: f64 = 5e-5;
const MEASURABLE_REST: f64 = 0.05;
/// The rows of the sample.
const LEAST_ROWS: usize = 24;
const MOST_ROWS: usize = 128;
/// The look may cost this share of what it may save.
const SHARE: f64 = 0.1;

/// Whether the wanted eigenvalues seem to need a float64 Gram matrix.
pub fn looks_steep<B: Backend>(
    cx: &Context,
    op: Data<B>,
    goal: Goal,
    plan: &Plan,
    log: &Log,
) -> Result<bool> {
    let transposed = plan.transposed;
    // A few doubtful eigenvalues are cheaper to refine.
    let last = plan.rank.min(plan.dimension - plan.dimension / 8);
    let rows = (3 * last).clamp(LEAST_ROWS, MOST_ROWS);
    let affordable = last > 1 && 2.0 * Cpu.eigh_cost(rows, 0) <= SHARE * plan.float_covariance();
    let Some(sample) = op.sample(rows, transposed).filter(|_| affordable) else { return Ok(false) };
    let survey = match Survey::take(
        cx,
        &sample,
        goal,
        &Weighting::default(),
        Reading::plain(Precision::Double),
        Order::Diagonal,
        &Log::default(),
    ) {
        // The real pass will say where, if all the rows have that fault too.
        Err(Error::NotFinite { .. } | Error::Invalid(_)) => return Ok(false),
        survey => survey?,
    };
    let gram = sample.gram(cx, &survey.reading.oriented(!transposed))?.matrix;
    let values = Cpu.eigh(cx, gram.view(), Keep::Count(0))?.values;
    // Only the upper half of the sample's eigenvalues says anything. Real spectra end faster than 1 / i.
    let seen = last.min(rows / 2);
    let value = values[seen - 1] * (seen as f64 / last as f64).powf(1.5);
    let mut squares = match transposed {
        true => vec![survey.energy() / plan.dimension as f64],
        false => survey.null.column_squares().to_vec(),
    };
    squares.sort_unstable_by(f64::total_cmp);
    let (median, widest) = (squares[squares.len() / 2], squares[squares.len() - 1]);
    let is_expensive =
        2 * plan.rank < plan.dimension && !plan.corrects_int16 && plan.gram() > plan.leading_pairs();
    // Huge columns lie in the first vectors, so the bound for each of the others goes by the ordinary ones.
    let least = match plan.measurement(Measurable { vectors: plan.rank, lost: 0 }) < plan.gram() {
        true => MEASURABLE,
        false => plan.tolerable_cancellation().recip(),
    };
    let has_rest = plan.rank > last || values.iter().skip(seen).sum::<f64>() >= MEASURABLE_REST * median;
    let is_measurable = plan.measures && value >= least * median && has_rest;
    let is_steep = !is_measurable && value * if is_expensive { UNDERSTATED } else { 1.0 } < STEEP * widest;
    if is_steep {
        log.step("sample");
    }
    Ok(is_steep)
}
