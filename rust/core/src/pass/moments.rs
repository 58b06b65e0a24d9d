//! Counts, means and scatter of columns, in a form that merges without loss.

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip};

use super::reading::unscaled;
use super::{Centre, Noise, Reading, Weight};
use crate::base::{Context, Result, no_scratch};
use crate::data::Dense;

/// Sums about an origin further than this many variances from the mean are taken again.
pub const MAX_SQUARED_OFFSET: f64 = 64.0;

/// Below this share of the weight, the mean of some rows is a poor start towards that of all.
const NEGLIGIBLE_WEIGHT: f64 = 1e-9;

/// Columns whose origin is found at a time.
const ORIGIN_CHUNK: usize = 128;

/// How much of the scatter matrix is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The sum of squares of each column.
    Diagonal,
    /// All products of columns.
    Full,
}

/// Sums of products of columns.
#[derive(Clone, Debug)]
pub enum Scatter {
    /// Of each column with itself.
    Diagonal(Array1<f64>),
    /// Of every pair; symmetric.
    Full(Array2<f64>),
}

impl Scatter {
    /// The sum of squares of each column.
    pub fn diagonal(&self) -> ArrayView1<'_, f64> {
        match self {
            Self::Diagonal(squares) => squares.view(),
            Self::Full(matrix) => matrix.diag(),
        }
    }

    /// Adds `weight v vᵀ`.
    fn add_outer(&mut self, weight: f64, v: &Array1<f64>) {
        match self {
            Self::Diagonal(squares) => squares.zip_mut_with(v, |square, x| *square += weight * (x * x)),
            Self::Full(matrix) => Zip::from(matrix.rows_mut())
                .and(v)
                .for_each(|mut row, &x| row.zip_mut_with(v, |cell, y| *cell += weight * (x * y))),
        }
    }
}

/// The first and second moments of some rows.
#[derive(Clone, Debug)]
pub struct Moments {
    /// The number of rows whose weight is above 0.
    pub rows: usize,
    /// What they weigh.
    pub weight: Weight,
    /// Their mean. The offset is also how far from the mean the sums were taken, which bounds their rounding.
    pub centre: Centre,
    /// Their scatter about the mean.
    pub scatter: Scatter,
    /// What quantization added to the values that made the scatter.
    pub noise: Noise,
}

impl Moments {
    /// Moments from the weighted column sums and products of `(X - origin) * scale`, for a reading of n rows.
    pub fn from_sums(
        reading: &Reading,
        n: usize,
        origin: Array1<f64>,
        sums: Array1<f64>,
        mut scatter: Scatter,
    ) -> Self {
        let weight = reading.weight(n);
        let offset = sums / weight.total.max(f64::MIN_POSITIVE);
        scatter.add_outer(-weight.total, &offset);
        Self {
            rows: reading.rows(n),
            weight,
            centre: Centre { origin, offset },
            scatter,
            noise: Noise::default(),
        }
    }

    /// The total weight of the rows, which divides their sum to give the mean.
    pub fn weight(&self) -> f64 {
        self.weight.total
    }

    /// What divides the scatter to give the covariance.
    pub fn degrees_of_freedom(&self) -> f64 {
        self.weight.degrees_of_freedom()
    }

    /// Each column's sum of squares about the origin, which the rounding of the scatter is relative to.
    pub(crate) fn squares_about_origin(&self) -> Array1<f64> {
        self.centre.offset.pow2() * self.weight() + self.scatter.diagonal()
    }

    /// Runs `pass` about a provisional origin, and once more about the mean if that origin was a poor one.
    pub fn settled(
        origin: Array1<f64>,
        scale: Option<&Array1<f64>>,
        mut pass: impl FnMut(Array1<f64>) -> Result<Self>,
    ) -> Result<Self> {
        let moments = pass(origin)?;
        let weight = moments.weight();
        let near = |offset: &f64, squares: &f64| weight * offset * offset <= MAX_SQUARED_OFFSET * squares;
        let finite = moments.centre.offset.iter().all(|offset| offset.is_finite());
        if !finite || Zip::from(&moments.centre.offset).and(moments.scatter.diagonal()).all(near) {
            return Ok(moments);
        }
        let mean = moments.centre.in_units(scale);
        drop(moments);
        pass(mean)
    }

    /// Whether any one of this many rows is near enough to their mean to be their origin.
    pub(crate) fn suits_any_origin(count: usize) -> bool {
        (1.0..=MAX_SQUARED_OFFSET).contains(&(count as f64))
    }

    /// The mean of `other` less this mean, in scaled units and without cancellation.
    pub(crate) fn gap_to(&self, other: &Self, scale: Option<&Array1<f64>>) -> Array1<f64> {
        let mut gap = &other.centre.origin - &self.centre.origin;
        if let Some(scale) = scale {
            gap *= scale;
        }
        gap + (&other.centre.offset - &self.centre.offset)
    }

    /// Takes in other rows, measured under the same scale (Chan, Golub and LeVeque, 1983).
    pub fn merge(&mut self, other: &Self, scale: Option<&Array1<f64>>) {
        if other.rows == 0 {
            return;
        }
        if self.rows == 0 {
            return self.clone_from(other);
        }
        if self.weight() < NEGLIGIBLE_WEIGHT * other.weight() {
            // The new mean is reached from the heavier one, however far away the other lies.
            let light = std::mem::replace(self, other.clone());
            return self.merge(&light, scale);
        }
        let gap = self.gap_to(other, scale);
        let share = other.weight() / (self.weight() + other.weight());
        let weight = self.weight() * share;
        match (&mut self.scatter, &other.scatter) {
            (Scatter::Full(ours), Scatter::Full(theirs)) => {
                Zip::from(ours.rows_mut()).and(theirs.rows()).and(&gap).for_each(|ours, theirs, &x| {
                    Zip::from(ours)
                        .and(theirs)
                        .and(&gap)
                        .for_each(|cell, more, y| *cell += more + weight * (x * y))
                })
            }
            (Scatter::Diagonal(ours), theirs) => *ours += &(gap.pow2() * weight + theirs.diagonal()),
            (Scatter::Full(_), Scatter::Diagonal(_)) => panic!("a diagonal cannot complete a full scatter"),
        }
        // The origin follows the mean, at the root mean square of the two offsets. Left at a wild first
        // block it would overstate the rounding of every later one.
        let Centre { origin, offset } = &mut self.centre;
        for (j, (origin, offset)) in origin.iter_mut().zip(offset).enumerate() {
            let (scale, whole) = (scale.map_or(1.0, |scale| scale[j]), *offset + share * gap[j]);
            let distance = (*offset * (1.0 - share).sqrt()).hypot(other.centre.offset[j] * share.sqrt());
            let moved = *origin + unscaled(whole - distance.copysign(whole), scale);
            (*origin, *offset) = (moved, whole - (moved - *origin) * scale);
        }
        self.rows += other.rows;
        self.weight = self.weight.merged(other.weight);
        self.noise.merge(&other.noise);
    }
}

/// A stored value near the middle of each column: a median of medians of three, over rows spread over X.
///
/// It survives sorted rows and a wild row, and it makes a constant column exactly zero. The nearer it is to
/// the mean, the less the sums about it round.
pub fn provisional_origin(cx: &Context, x: Dense, reading: &Reading) -> Result<Array1<f64>> {
    /// On one thread, the origin of wide data can take longer than a pass over it.
    const FLOPS_PER_COLUMN: f64 = 200.0;
    let [n, p] = x.dim();
    let rows = typical_rows(reading, n, if n < 8192 { 9 } else { 81 });
    let mut origin = Array1::from(cx.buffer(p)?);
    if rows.is_empty() {
        return Ok(origin);
    }
    let flops = FLOPS_PER_COLUMN * p as f64;
    cx.for_parts(flops, origin.view_mut(), (Axis(0), ORIGIN_CHUNK), no_scratch, |(), columns, part| {
        let part = part.into_slice().expect("it is contiguous");
        for (first, chunk) in columns.step_by(ORIGIN_CHUNK).zip(part.chunks_mut(ORIGIN_CHUNK)) {
            let read = |rank: usize, out: &mut [f64]| {
                x.read_row(rows[rank], first, out);
                if reading.screens() {
                    (first..).zip(out).for_each(|(j, value)| *value = reading.screened(j, *value));
                }
            };
            median_of_medians(&read, 0, 1, rows.len(), chunk);
        }
        Ok(())
    })?;
    Ok(origin)
}

/// This many of n rows, evenly spread over their weight. There are none if no row counts.
pub fn typical_rows(reading: &Reading, n: usize, count: usize) -> Vec<usize> {
    let row = |rank: usize| match &reading.weights {
        Some(weights) => weights.quantile((rank as f64 + 0.5) / count as f64),
        None => (n > 0).then_some((2 * rank + 1) * n / (2 * count)),
    };
    (0..count).map(row).collect::<Option<_>>().unwrap_or_default()
}

/// Takes the rows of rank `first`, `first + step` and so on, up to `end`. Each three span all of X.
fn median_of_medians(
    read: &impl Fn(usize, &mut [f64]),
    first: usize,
    step: usize,
    end: usize,
    out: &mut [f64],
) {
    if step == end {
        return read(first, out);
    }
    let [mut second, mut third] = [[0.0; ORIGIN_CHUNK]; 2];
    let (second, third) = (&mut second[..out.len()], &mut third[..out.len()]);
    for (member, out) in [&mut *out, second, third].into_iter().enumerate() {
        median_of_medians(read, first + member * step, 3 * step, end, out);
    }
    // Unlike `min` and `max`, a bare comparison is one instruction. A NaN shows in the pass either way.
    let sorted = |a: f64, b: f64| if a < b { (a, b) } else { (b, a) };
    for ((a, &b), &c) in out.iter_mut().zip(&*second).zip(&*third) {
        *a = sorted(sorted(*a, b).0, sorted(sorted(*a, b).1, c).0).1;
    }
}
