//! Singular values and axes in their final form: null directions at zero, descending, with one sign rule.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::Survey;
use crate::base::{Context, Result, zeros};
use crate::kernel::simd::Real;
use crate::linalg::straighten;
use crate::pass::{Operator, Reading};

/// Columns of the axes that are transposed at a time, so that their lines stay in cache.
const STRIP: usize = 256;

pub struct Spectrum {
    pub singular: Array1<f64>,
    /// One axis in each row.
    pub axes: Array2<f64>,
}

impl Spectrum {
    /// The columns of `left`, if given, are reordered and flipped with the axes.
    pub fn new(
        cx: &Context,
        mut singular: Array1<f64>,
        axes: Array2<f64>,
        left: Option<&mut Array2<f64>>,
        survey: &Survey,
    ) -> Result<Self> {
        let ((k, p), mut own) = (axes.dim(), row_major(cx, axes)?);
        let threads = cx.threads_for(30.0 * (k * p) as f64);
        let largest = singular.fold(0.0, |largest, &value| value.max(largest));
        let tie = survey.element.precision().promise();
        let signs = cx.map(threads, singular.iter_mut().zip(own.rows_mut()), |(value, mut axis)| {
            if survey.is_null(*value, axis.view(), largest) {
                *value = 0.0;
            }
            let sign = sign(axis.view(), tie);
            if sign < 0.0 {
                axis.mapv_inplace(|x| -x);
            }
            Ok(sign)
        })?;
        let left = left.map(|left| {
            *left *= &Array1::from(signs);
            left
        });
        if !singular.iter().is_sorted_by(|a, b| a >= b) {
            let mut order: Vec<_> = (0..k).collect();
            order.sort_by(|&i, &j| singular[j].total_cmp(&singular[i]));
            (singular, own) = (singular.select(Axis(0), &order), own.select(Axis(0), &order));
            if let Some(left) = left {
                *left = left.select(Axis(1), &order);
            }
        }
        Ok(Self { singular, axes: own })
    }
}

fn row_major(cx: &Context, matrix: Array2<f64>) -> Result<Array2<f64>> {
    if matrix.is_standard_layout() {
        return Ok(matrix);
    }
    let mut copy = zeros(matrix.nrows(), matrix.ncols())?;
    let strips = matrix.axis_chunks_iter(Axis(1), STRIP).zip(copy.axis_chunks_iter_mut(Axis(1), STRIP));
    cx.map(cx.threads_for(100.0 * matrix.len() as f64), strips, |(strip, mut copy)| {
        copy.rows_mut().into_iter().zip(strip.rows()).for_each(|(mut copy, row)| copy.assign(&row));
        Ok(())
    })?;
    Ok(copy)
}

/// Makes the entry of largest magnitude in each row of `leading` positive, and flips the same rows of
/// `following`. Entries within the accuracy promise of the largest are tied, and the first wins.
pub fn flip_signs<T: Real>(mut leading: ArrayViewMut2<T>, following: Option<ArrayViewMut2<T>>) {
    let signs = leading.rows().into_iter().map(|row| sign(row, T::ELEMENT.precision().promise()));
    let signs = signs.collect::<Array1<T>>().insert_axis(Axis(1));
    leading *= &signs;
    if let Some(mut following) = following {
        following *= &signs;
    }
}

fn sign<T: Real>(row: ArrayView1<T>, tie: f64) -> T {
    let [low, high] = range(row);
    let threshold = high.max(-low) * T::of(1.0 - tie);
    // The order only matters if entries of both signs are tied.
    let first = || row.iter().copied().find(|x| x.abs() >= threshold).unwrap_or(high);
    let leader = if -low < threshold {
        high
    } else if high < threshold {
        low
    } else {
        first()
    };
    if leader < T::zero() { -T::one() } else { T::one() }
}

/// The least and the greatest of zero and the entries.
fn range<T: Real>(row: ArrayView1<T>) -> [T; 2] {
    /// Separate bounds for this many entries let the loop vectorise.
    const LANES: usize = 8;
    let widen = |[low, high]: [T; 2], x: T| [if x < low { x } else { low }, if x > high { x } else { high }];
    let Some((groups, rest)) = row.as_slice().map(<[T]>::as_chunks::<LANES>) else {
        return row.fold([T::zero(); 2], |bounds, &x| widen(bounds, x));
    };
    let (mut lows, mut highs) = ([T::zero(); LANES], [T::zero(); LANES]);
    for group in groups {
        (0..LANES).for_each(|lane| [lows[lane], highs[lane]] = widen([lows[lane], highs[lane]], group[lane]));
    }
    lows.iter().chain(&highs).chain(rest).copied().fold([T::zero(); 2], widen)
}

/// Q and R of `A vectors`: the singular vectors of the other side. A null direction, whose singular value is
/// 0, gets any vector that is orthogonal to the rest.
pub fn other_side<O: Operator>(
    cx: &Context,
    op: &O,
    reading: &Reading,
    vectors: ArrayView2<f64>,
    singular: &Array1<f64>,
) -> Result<(Array2<f64>, Array2<f64>)> {
    /// Singular values down to this share of the first count as large.
    const LARGE: f64 = 1e-3;
    let len = reading.shape(op.facts().shape)[0];
    if singular.is_empty() {
        return Ok((zeros(len, 0)?, zeros(0, 0)?));
    }
    let gains = singular.mapv(|value| if value > 0.0 { value.recip() } else { 0.0 });
    let image = op.times(cx, reading, (&vectors * &gains).view())?;
    // Whitening and ridge regression magnify what leaks into a small direction, so none of that may stay.
    let has_small = singular.iter().any(|&value| value > 0.0 && value <= LARGE * singular[0]);
    let slack = if has_small { 0.0 } else { 16.0 * op.facts().element.precision().epsilon().max(1e-14) };
    let (q, r) = straighten(cx, op.backend(), image, len, slack)?;
    Ok((q, r * singular))
}
