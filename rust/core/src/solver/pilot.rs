//! A look at the spectrum of a few rows, which spares a steep one a Gram pass that would have to be repeated.
//! It only picks the first route: every result is still checked.

use super::plan::Plan;
use super::{Goal, Survey};
use crate::base::{Context, Error, Precision, Result};
use crate::linalg::{Backend, Cpu, Keep};
use crate::pass::{Operator, Order};

/// A value below this share of a column's sum of squares is lost in float32 sums, and too low to correct.
const STEEP: f64 = 0.02;
/// Heavy tails can make a sample understate a value this many times. That is allowed for where a needless
/// float64 pass would double the work.
const UNDERSTATED: f64 = 20.0;
/// The least and the most rows of the sample.
const ROWS: [usize; 2] = [24, 128];
/// The look may cost this share of what it may save.
const SHARE: f64 = 0.1;

/// Whether the wanted values seem to need a float64 Gram matrix.
pub fn looks_steep(
    cx: &Context,
    op: &impl Operator,
    goal: Goal,
    plan: &Plan,
    transposed: bool,
) -> Result<bool> {
    // A few doubtful values are cheaper to refine.
    let last = plan.rank.min(plan.order - plan.order / 8);
    let rows = (3 * last).clamp(ROWS[0], ROWS[1]);
    let affordable = last > 1 && 2.0 * Cpu.eigh_cost(rows, 0) <= SHARE * plan.exact_covariance();
    let Some(sample) = op.sample(rows, transposed).filter(|_| affordable) else { return Ok(false) };
    let survey = match Survey::take(cx, &sample, goal, Order::Diagonal, Precision::Double) {
        // The real pass will say where, if all the rows have that fault too.
        Err(Error::NotFinite { .. } | Error::Invalid(_)) => return Ok(false),
        survey => survey?,
    };
    let gram = sample.gram(cx, &survey.reading.oriented(!transposed))?.matrix;
    let values = Cpu.eigh(cx, gram.view(), Keep::Count(0))?.values;
    // Only the upper half of the sample's values says anything. Real spectra end faster than 1 / i.
    let seen = last.min(rows / 2);
    let value = values[seen - 1] * (seen as f64 / last as f64).powf(1.5);
    let widest = match transposed {
        true => survey.energy() / plan.order as f64,
        false => rows as f64 * survey.mean_squares().fold(0.0, |widest, &square| square.max(widest)),
    };
    let is_dear = 2 * plan.rank < plan.order && !plan.corrects_noise && plan.gram() > plan.leading_pairs();
    Ok(value * if is_dear { UNDERSTATED } else { 1.0 } < STEEP * widest)
}
