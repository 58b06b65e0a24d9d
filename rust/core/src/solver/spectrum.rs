//! Singular values and axes in their final form: null directions at zero, descending, with one sign rule.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, Order, s};

use super::Survey;
use super::problem::Data;
use crate::base::{Context, Result, zeros};
use crate::kernel::simd::Real;
use crate::linalg::{
    Backend, Cpu, NearlyOrthonormal, Random, copy, descending, orthonormalize, select_columns,
};
use crate::pass::Reading;

/// Columns of the axes that are transposed at a time, so that their lines stay in cache.
const STRIP: usize = 256;
/// Axes that are this near to orthonormal stay as they are.
const ORTHONORMAL: f64 = 1e-12;

pub struct Spectrum {
    pub singular: Array1<f64>,
    /// One axis in each row.
    pub axes: Array2<f64>,
    /// The place that each had before null directions were moved to the end.
    pub order: Vec<usize>,
    /// The sum of the eigenvalues that were set to zero.
    pub null_energy: f64,
    /// The scores of the fitted rows, if the fit has them at no cost.
    pub scores: Option<Array2<f64>>,
}

impl Spectrum {
    /// The columns of `left`, if given, are reordered and flipped with the axes. `by_columns` says that the
    /// solver's errors are relative to the norms of the columns, and not to the largest singular value.
    pub fn new(
        cx: &Context,
        mut singular: Array1<f64>,
        axes: Array2<f64>,
        left: Option<&mut Array2<f64>>,
        survey: &Survey,
        by_columns: bool,
    ) -> Result<Self> {
        let mut axes = row_major(cx, axes)?;
        let found = singular.clone();
        let largest = (!by_columns).then(|| singular.fold(0.0, |largest, &value| value.max(largest)));
        let squares = survey.null.column_squares();
        let constant = Vec::from_iter((0..squares.len()).filter(|&j| squares[j] == 0.0));
        let threads = cx.threads_for(30.0 * axes.len() as f64);
        let changes = cx.map(threads, singular.iter_mut().zip(axes.rows_mut()), |(value, mut axis)| {
            let mut cleared = 0.0;
            if survey.null.is_null(*value, axis.view(), largest) {
                *value = 0.0;
            } else {
                // New rows may vary in such a column by any amount.
                cleared = constant.iter().map(|&j| std::mem::take(&mut axis[j]).powi(2)).sum();
            }
            let sign = sign(axis.view(), survey.precision.promise());
            if sign < 0.0 {
                axis.mapv_inplace(|x| -x);
            }
            Ok((sign, cleared))
        })?;
        let (signs, cleared): (Vec<f64>, Vec<f64>) = changes.into_iter().unzip();
        let null_energy = (found - &singular).pow2().sum();
        let order = descending(&singular);
        if let Some(left) = left {
            *left *= &Array1::from(signs);
            if !order.is_sorted() {
                *left = select_columns(left.view(), &order)?;
            }
        }
        if !order.is_sorted() {
            let mut sorted = zeros(axes.nrows(), axes.ncols())?;
            sorted.rows_mut().into_iter().zip(&order).for_each(|(mut row, &i)| row.assign(&axes.row(i)));
            (singular, axes) = (singular.select(Axis(0), &order), sorted);
        }
        // What was cleared of one axis overlaps that of another, or a null axis, which may lie on those columns.
        let cleared = cleared.into_iter().fold(0.0, f64::max);
        let overlap = if singular.last() == Some(&0.0) { cleared.sqrt() } else { cleared };
        if overlap > survey.precision.epsilon().max(ORTHONORMAL) {
            let len = axes.ncols();
            axes = copy(orthonormalize(cx, &Cpu, &[], copy(axes.t())?, len, &mut Random::new(0))?.0.t())?;
        }
        Ok(Self { singular, axes, order, null_energy, scores: None })
    }

    /// The number of directions that are not null.
    pub fn rank(&self) -> usize {
        self.singular.iter().filter(|&&value| value > 0.0).count()
    }

    pub fn truncated(mut self, count: usize) -> Self {
        let count = count.min(self.singular.len());
        self.singular.slice_collapse(s![..count]);
        self.axes.slice_collapse(s![..count, ..]);
        self.order.truncate(count);
        self
    }
}

fn row_major(cx: &Context, matrix: Array2<f64>) -> Result<Array2<f64>> {
    if matrix.is_standard_layout() {
        return Ok(matrix);
    }
    let mut copy = cx.zeros(matrix.nrows(), matrix.ncols())?;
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

#[inline(always)]
pub(crate) fn sign<T: Real>(row: ArrayView1<T>, tie: f64) -> T {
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
/// 0, gets any vector that is orthogonal to the rest. The first `sound` are known to come out orthonormal.
pub fn other_side<B: Backend>(
    cx: &Context,
    op: Data<B>,
    reading: &Reading,
    vectors: ArrayView2<f64>,
    singular: &Array1<f64>,
    sound: usize,
) -> Result<(Array2<f64>, Array2<f64>)> {
    /// Singular values down to this share of the first count as large.
    const LARGE: f64 = 1e-3;
    let len = reading.shape(op.facts().shape)[0];
    if singular.is_empty() {
        return Ok((zeros(len, 0)?, zeros(0, 0)?));
    }
    let gains = singular.mapv(|value| if value > 0.0 { value.recip() } else { 0.0 });
    // The gains go on the shorter side.
    let image = if vectors.nrows() <= len {
        op.times(cx, reading, (copy(vectors)? * &gains).view())?
    } else {
        let mut diagonal = zeros(gains.len(), gains.len())?;
        diagonal.diag_mut().assign(&gains);
        op.backend().combine(cx, None, &[op.times(cx, reading, vectors)?], diagonal.view())?
    };
    // Whitening and ridge regression magnify what leaks into a small direction, so none of that may stay.
    let has_small = singular.iter().any(|&value| value > 0.0 && value <= LARGE * singular[0]);
    let slack = if has_small { 0.0 } else { 16.0 * op.facts().element.precision().epsilon().max(1e-14) };
    // The axes of wide data end as the rows of a row-major matrix.
    let order = if reading.transposed { Order::ColumnMajor } else { Order::RowMajor };
    let rank = singular.iter().rposition(|&value| value > 0.0).map_or(0, |last| last + 1);
    let known = NearlyOrthonormal { shape: [len, singular.len()], unchecked: sound.min(rank)..rank, slack };
    let (q, r) = known.straighten(cx, op.backend(), image, order)?;
    Ok((q, r * singular))
}
