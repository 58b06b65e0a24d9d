//! The Gram matrix, and how far its rounding and noise can move its values.

use ndarray::{Array1, Array2, ArrayView1, CowArray, Ix2, Zip};

use crate::base::{Precision, Result};
use crate::pass::{Moments, Noise, Operator, Order, Reading, Scatter};
use crate::solver::{Problem, Solution, Survey};

/// `AᵀA`, and the sums of squares that its rounding is relative to.
pub struct Gram<'a> {
    pub matrix: CowArray<'a, f64, Ix2>,
    squares: Array1<f64>,
    precision: Precision,
    /// What was added to the values that made it.
    noise: Noise,
    sums: Sums,
}

/// How the entries were summed.
#[derive(Clone, Copy)]
struct Sums {
    rows: usize,
    /// See [`Operator::longest_sum`].
    longest: usize,
    /// See [`Operator::truncation`].
    truncation: f64,
}

impl Sums {
    fn of<O: Operator>(Problem { op, reading, .. }: &Problem<O>) -> Self {
        Self {
            rows: reading.shape(op.facts().shape)[0],
            longest: op.facts().longest_sum,
            truncation: op.facts().truncation,
        }
    }
}

impl<'a> Gram<'a> {
    /// The one that the survey made, if it did.
    pub fn surveyed<O: Operator>(problem: &Problem<'a, O>) -> Option<Self> {
        Self::in_survey(problem.survey, Sums::of(problem)).filter(|_| !problem.reading.transposed)
    }

    /// The same for rows that were summed in blocks, and cannot be read again.
    pub fn settled(survey: &'a Survey) -> Option<Self> {
        let sums = Sums { rows: survey.moments.rows, longest: 0, truncation: 0.0 };
        Some(Self { precision: Precision::Double, ..Self::in_survey(survey, sums)? })
    }

    fn in_survey(survey: &'a Survey, sums: Sums) -> Option<Self> {
        let Scatter::Full(scatter) = &survey.moments.scatter else { return None };
        let gram = Self::from_scatter(scatter.view().into(), &survey.moments, survey, sums);
        Some(Self { noise: survey.noise, ..gram })
    }

    /// One from a pass in this precision.
    pub fn exact<O: Operator>(problem: &Problem<O>, precision: Precision) -> Result<Self> {
        let (Problem { cx, op, survey, .. }, sums) = (problem, Sums::of(problem));
        let reading = Reading { precision, ..problem.reading.clone() };
        if reading.transposed {
            return Ok(Self::from_products(op.gram(cx, &reading)?.matrix, precision, Noise::default(), sums));
        }
        let moments = op.moments(cx, &reading, Order::Full)?;
        Ok(Self { precision, ..Self::from_moments(moments, survey, sums) })
    }

    /// One from a noisy pass, if the operator has that route.
    pub fn noisy<O: Operator>(problem: &Problem<O>) -> Result<Option<Self>> {
        let (Problem { cx, op, survey, reading, .. }, sums) = (problem, Sums::of(problem));
        let precision = Precision::Single;
        let reading = &Reading { quantized: Some(Default::default()), ..reading.clone() };
        if reading.transposed {
            let found = op.gram(cx, reading)?;
            return Ok(Some(Self::from_products(found.matrix, precision, found.noise, sums)));
        }
        let moments = op.moments(cx, reading, Order::Full)?;
        Ok(Some(Self { precision, noise: moments.noise, ..Self::from_moments(moments, survey, sums) }))
    }

    fn from_moments(mut moments: Moments, survey: &Survey, sums: Sums) -> Self {
        let squares = Scatter::Diagonal(moments.scatter.diagonal().to_owned());
        let Scatter::Full(scatter) = std::mem::replace(&mut moments.scatter, squares) else {
            unreachable!("it was asked for")
        };
        Self::from_scatter(scatter.into(), &moments, survey, sums)
    }

    fn from_products(matrix: Array2<f64>, precision: Precision, noise: Noise, sums: Sums) -> Self {
        Self { squares: matrix.diag().to_owned(), matrix: matrix.into(), precision, noise, sums }
    }

    fn from_scatter(
        mut matrix: CowArray<'a, f64, Ix2>,
        moments: &Moments,
        survey: &Survey,
        sums: Sums,
    ) -> Self {
        let count = moments.rows as f64;
        if !survey.goal.centre {
            let mean = survey.scaled_mean();
            matrix
                .rows_mut()
                .into_iter()
                .zip(&mean)
                .for_each(|(mut row, x)| row.scaled_add(count * x, &mean));
        }
        let squares = moments.centre.offset.pow2() * count + moments.scatter.diagonal();
        Self { matrix, squares, precision: survey.reading.precision, noise: Noise::default(), sums }
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The sum of all values but these.
    fn rest(&self, values: ArrayView1<f64>) -> f64 {
        (self.matrix.diag().sum() - values.sum()).max(0.0)
    }

    /// The most values that can lie as close together as the last of these: no more than the energy allows.
    fn cluster(&self, values: ArrayView1<f64>) -> f64 {
        let last = values.last().map_or(0.0, |last| last.max(0.0));
        (self.squares.len() as f64).min(values.len() as f64 + self.rest(values) / last)
    }

    /// The largest sum of squares of a column. Near copies of a column round alike, so they count as one.
    /// In float64 the eigensolver's share covers that.
    fn widest(&self) -> f64 {
        /// The squared correlation from which columns count as copies.
        const ALIKE: f64 = 1.0 - 2e-5;
        let alone = self.squares.fold(0.0, |widest, &squares| squares.max(widest));
        if self.precision == Precision::Double {
            return alone;
        }
        // A column whose squares vanished in float32 would pass for a copy of any other.
        let visible = self.sums.rows as f64 * f64::from(f32::MIN_POSITIVE);
        let diagonal = self.matrix.diag().mapv(|squares| squares.max(visible));
        let with_copies = |(row, own): (ArrayView1<f64>, &f64)| {
            let columns = Zip::from(row).and(&diagonal).and(&self.squares);
            columns.fold(0.0, |sum, cell, other, &squares| {
                sum + if cell * cell >= ALIKE * own * other { squares } else { 0.0 }
            })
        };
        self.matrix.rows().into_iter().zip(&diagonal).map(with_copies).fold(alone, f64::max)
    }

    /// How far rounding can move one of these leading values.
    ///
    /// Entries err in proportion to their columns' norms, so this is far below the textbook `eps λ₁` when no
    /// one column dominates. Their random errors add up over a cluster, and partly average out over many
    /// rows. The eigensolver adds its own.
    pub fn rounding(&self, values: ArrayView1<f64>) -> f64 {
        self.rounding_in(self.cluster(values)) + 8.0 * f64::EPSILON * values.first().unwrap_or(&0.0)
    }

    /// The norm of the entries' rounding in a subspace of this dimension.
    fn rounding_in(&self, dimension: f64) -> f64 {
        let averaging = (self.sums.rows as f64 / 2048.0).sqrt().clamp(1.0, 3.0);
        let blocked = self.precision.epsilon() * (12.0 + 2.0 * dimension.sqrt() / averaging);
        // A value that is added again and again rounds the same way each time.
        let unblocked = f64::EPSILON * self.sums.longest as f64 / 8.0;
        (blocked + unblocked) * self.widest()
    }

    /// What the noise adds to each value.
    fn noise_energy(&self) -> f64 {
        self.sums.rows as f64 * self.noise.cell
    }

    /// Whether the noise could move one of these leading values by more than the promise.
    pub fn is_too_noisy(&self, values: ArrayView1<f64>, promise: f64) -> bool {
        let Some(&last) = values.last().filter(|_| self.noise.cell > 0.0) else { return false };
        let shift = self.noise.shift(last, self.cluster(values));
        last <= 0.0 || 2.0 * shift * last.sqrt() + self.noise_energy() > promise * last
    }

    /// The norm of the whole error, outside the vectors of these leading values. With noise N it is
    /// `AᵀN + NᵀA + NᵀN` there.
    pub fn error_beyond(&self, values: ArrayView1<f64>) -> f64 {
        let (order, last) = (self.squares.len() as f64, values.last().map_or(0.0, |last| last.max(0.0)));
        let crossed = self.noise.crossed(last, self.rest(values));
        2.0 * crossed + 4.0 * self.noise_energy() + self.rounding_in(order)
    }

    /// The sum of the values that were not kept, if rounding leaves it accurate.
    pub fn discarded(&self, values: &Array1<f64>, promise: f64) -> Option<f64> {
        let trace = self.matrix.diag().sum();
        let error = 8.0
            * (self.precision.epsilon() * self.squares.pow2().sum().sqrt()
                + f64::EPSILON * (1.0 + self.sums.longest as f64 / 64.0) * trace);
        let noise = self.noise.energy_error(self.sums.rows, self.rest(values.view()));
        // Truncation takes from every square alike, so unlike rounding it adds up along the diagonal.
        let lost = if self.precision == Precision::Single { self.sums.truncation * trace } else { 0.0 };
        Solution::rest(trace, values, error + noise + lost, promise)
    }
}
