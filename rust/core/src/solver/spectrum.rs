//! Singular values and axes in their final form: null directions at zero, descending, with one sign rule.

use std::mem::replace;

use ndarray::{Array1, Array2, ArrayView1, ArrayViewMut2, Axis, s};

use super::Survey;
use crate::base::{Context, Result, zeros};
use crate::kernel::simd::Real;
use crate::linalg::{Cpu, Floats, Random, converted, copy, descending, orthonormalize, select_columns};

/// Axes that are this near to orthonormal stay as they are.
const ORTHONORMAL: f64 = 1e-12;

pub struct Spectrum {
    pub singular: Array1<f64>,
    /// One axis in each row.
    pub axes: Floats,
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
        axes: impl Into<Floats>,
        left: Option<&mut Array2<f64>>,
        survey: &Survey,
        by_columns: bool,
    ) -> Result<Self> {
        let mut axes = axes.into();
        let found = singular.clone();
        let changes = match &mut axes {
            Floats::Single(axes) => settle(cx, &mut singular, axes, survey, by_columns),
            Floats::Double(axes) => settle(cx, &mut singular, axes, survey, by_columns),
        }?;
        let (signs, cleared): (Vec<f64>, Vec<f64>) = changes.into_iter().unzip();
        let order = descending(&singular);
        order.iter().skip(survey.most_rank()).for_each(|&i| singular[i] = 0.0);
        let null_energy = (found - &singular).pow2().sum();
        if let Some(left) = left {
            *left *= &Array1::from(signs);
            if !order.is_sorted() {
                *left = select_columns(left.view(), &order)?;
            }
        }
        if !order.is_sorted() {
            let unsorted = axes.into_double(cx)?;
            let mut sorted = zeros(unsorted.nrows(), unsorted.ncols())?;
            sorted.rows_mut().into_iter().zip(&order).for_each(|(mut row, &i)| row.assign(&unsorted.row(i)));
            (singular, axes) = (singular.select(Axis(0), &order), sorted.into());
        }
        // What was cleared of one axis overlaps that of another, or a null axis, which may lie on those columns.
        let cleared = cleared.into_iter().fold(0.0, f64::max);
        let overlap = if singular.last() == Some(&0.0) { cleared.sqrt() } else { cleared };
        if overlap > survey.precision.epsilon().max(ORTHONORMAL) {
            let (len, columns) = (axes.dim().1, copy(axes.into_double(cx)?.t())?);
            axes = copy(orthonormalize(cx, &Cpu, &[], columns, len, &mut Random::new(0))?.0.t())?.into();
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
        self.axes = self.axes.first_rows(count);
        self.order.truncate(count);
        self.scores.iter_mut().for_each(|scores| scores.slice_collapse(s![.., ..count]));
        self
    }
}

/// Sets the values of null directions to 0, clears the other axes of constant columns, and fixes the signs. Gives each
/// axis's sign, and the sum of the squares that were cleared.
fn settle<T: Real>(
    cx: &Context,
    singular: &mut Array1<f64>,
    axes: &mut Array2<T>,
    survey: &Survey,
    by_columns: bool,
) -> Result<Vec<(f64, f64)>> {
    if !axes.is_standard_layout() {
        *axes = converted(cx, axes.view())?;
    }
    let largest = (!by_columns).then(|| singular.fold(0.0, |largest, &value| value.max(largest)));
    let squares = survey.null.column_squares();
    let constant = Vec::from_iter((0..squares.len()).filter(|&j| squares[j] == 0.0));
    let threads = cx.threads_for(30.0 * axes.len() as f64);
    cx.map(threads, singular.iter_mut().zip(axes.rows_mut()), |(value, mut axis)| {
        let mut cleared = 0.0;
        if survey.null.is_null(*value, axis.view(), largest) {
            *value = 0.0;
        } else {
            // New rows may vary in such a column by any amount.
            cleared = constant.iter().map(|&j| replace(&mut axis[j], T::zero()).widen().powi(2)).sum();
        }
        let sign = cx.simd.run(
            #[inline(always)]
            || {
                let sign = sign(axis.view(), survey.precision.promise());
                if sign < T::zero() {
                    axis.as_slice_mut().expect("rows are contiguous").iter_mut().for_each(|x| *x = -*x);
                }
                sign
            },
        );
        Ok((sign.widen(), cleared))
    })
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
    // The order only matters if entries of both signs are tied, as the crests of a wave are.
    let leader = if -low < threshold {
        high
    } else if high < threshold {
        low
    } else {
        first_reaching(row, threshold).unwrap_or(high)
    };
    if leader < T::zero() { -T::one() } else { T::one() }
}

/// The first entry of at least this magnitude.
#[inline(always)]
fn first_reaching<T: Real>(row: ArrayView1<T>, threshold: T) -> Option<T> {
    /// Entries that are ruled out at a time, by a loop that vectorises.
    const RUN: usize = 512;
    let reaches = |x: &T| x.abs() >= threshold;
    let holds_one = |run: &ArrayView1<T>| run.fold(0u32, |count, x| count + u32::from(reaches(x))) > 0;
    row.axis_chunks_iter(Axis(0), RUN).find(holds_one)?.iter().copied().find(reaches)
}

/// The least and the greatest of zero and the entries.
#[inline(always)]
fn range<T: Real>(row: ArrayView1<T>) -> [T; 2] {
    /// Separate bounds for this many entries let the loop vectorise, and hide its latency.
    const LANES: usize = 128;
    let widen = |[low, high]: [T; 2], x: T| [if x < low { x } else { low }, if x > high { x } else { high }];
    let Some(entries) = row.as_slice().filter(|entries| entries.len() > 4 * LANES) else {
        return row.fold([T::zero(); 2], |bounds, &x| widen(bounds, x));
    };
    let (mut lows, mut highs) = ([T::zero(); LANES], [T::zero(); LANES]);
    for group in entries.chunks(LANES) {
        for ((low, high), &x) in lows.iter_mut().zip(&mut highs).zip(group) {
            [*low, *high] = widen([*low, *high], x);
        }
    }
    lows.into_iter().chain(highs).fold([T::zero(); 2], widen)
}
