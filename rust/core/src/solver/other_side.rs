//! From the singular vectors of one side to those of the other: `v = A u / s`.

use ndarray::{Array1, Array2, ArrayView2, Order, s};

use super::bounds;
use super::problem::{Data, Problem};
use crate::base::{Context, Precision, Result, zeros};
use crate::linalg::{Backend, Cpu, NearlyOrthonormal, Random, complement, converted, copy};
use crate::pass::Reading;

/// Q and R of `A vectors`: the singular vectors of the other side. A null direction, whose singular value is
/// 0, gets any vector that is orthogonal to the rest. The first `sound` are known to come out orthonormal.
pub fn other_side<B: Backend>(
    cx: &Context,
    op: Data<B>,
    reading: &Reading,
    vectors: ArrayView2<f64>,
    singular: &Array1<f64>,
    sound: usize,
) -> Result<(Array2<f64>, Array2<f64>)> {
    let len = reading.shape(op.facts().shape)[0];
    if singular.is_empty() {
        return Ok((zeros(len, 0)?, zeros(0, 0)?));
    }
    let gains = gains(singular);
    // The gains go on the shorter side.
    let image = if vectors.nrows() <= len {
        op.times(cx, reading, (copy(vectors)? * &gains).view())?
    } else {
        let mut diagonal = zeros(gains.len(), gains.len())?;
        diagonal.diag_mut().assign(&gains);
        op.backend().combine(cx, None, &[op.times(cx, reading, vectors)?], diagonal.view())?
    };
    // The axes of wide data end as the rows of a row-major matrix.
    let order = if reading.transposed { Order::ColumnMajor } else { Order::RowMajor };
    let known = unit_images(len, singular, sound, op.facts().element.precision());
    let (q, r) = known.straighten(cx, op.backend(), image, order)?;
    Ok((q, r * singular))
}

/// [`other_side`] from the scores `A V` themselves, for a model of this precision.
pub fn left_vectors(
    cx: &Context,
    scores: Array2<f64>,
    singular: &Array1<f64>,
    model: Precision,
) -> Result<(Array2<f64>, Array2<f64>)> {
    let known = unit_images(scores.nrows(), singular, 0, model);
    let (q, r) = known.straighten(cx, &Cpu, copy(scores.view())? * &gains(singular), Order::RowMajor)?;
    Ok((q, r * singular))
}

/// What is known of the images `A u / s` of this length, and how far from orthonormal a model may keep them.
fn unit_images(len: usize, singular: &Array1<f64>, sound: usize, model: Precision) -> NearlyOrthonormal {
    /// Singular values down to this share of the first count as large.
    const LARGE: f64 = 1e-3;
    // Whitening and ridge regression magnify what leaks into a small direction, so none of that may stay.
    let has_small = singular.iter().any(|&value| value > 0.0 && value <= LARGE * singular[0]);
    let slack = if has_small { 0.0 } else { 16.0 * model.epsilon().max(1e-14) };
    let rank = singular.iter().rposition(|&value| value > 0.0).map_or(0, |last| last + 1);
    NearlyOrthonormal { shape: [len, singular.len()], unchecked: sound.min(rank)..rank, slack }
}

/// The axes of wide data as the rows of a float32 matrix, if the operator can write them so. They are as large as X
/// when many are kept. The images of the vectors must be orthonormal as they are, and the singular values descend.
pub fn float32_axes<B: Backend>(
    problem: &Problem<B>,
    vectors: ArrayView2<f64>,
    singular: &Array1<f64>,
) -> Result<Option<Array2<f32>>> {
    let (cx, count) = (problem.cx, singular.len());
    let rank = singular.iter().take_while(|&&value| value > 0.0).count();
    let coarse =
        singular.iter().take_while(|&&value| bounds::allows_float32_image(singular[0], value)).count();
    let weights = copy(vectors)? * &gains(singular);
    let Some(mut axes) = problem.data().float32_axes(cx, &problem.reading, weights.view(), coarse)? else {
        return Ok(None);
    };
    // Only now is it known to have been a pass.
    problem.pass();
    if rank < count {
        let head = converted(cx, axes.slice(s![..rank, ..count]).t())?;
        let fresh = complement(cx, head, &mut Random::new(0))?;
        axes.slice_mut(s![rank.., ..count]).zip_mut_with(&fresh.t(), |cell, &value| *cell = value as f32);
    }
    Ok(Some(axes))
}

/// `1 / s`, and 0 for a null direction.
fn gains(singular: &Array1<f64>) -> Array1<f64> {
    singular.mapv(|value| if value > 0.0 { value.recip() } else { 0.0 })
}
