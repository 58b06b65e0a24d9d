//! The mean and the sum of squares of each column of a stream.
//!
//! A pass takes its sums about an origin that is made of stored values, and often is a whole row. A stream is
//! written to files, so it keeps neither that origin nor its exact distance from the mean.

use ndarray::{Array1, Zip};

use crate::pass::{Centre, Moments, Scatter};

/// What is known of each column by itself.
#[derive(Clone, Debug)]
pub struct Marginals {
    /// With the diagonal of the scatter. The origin is the rounded mean, and the offset its remainder.
    pub moments: Moments,
    /// The norm of each centred column. It tells a constant column from one whose squares vanished.
    pub spread: Array1<f64>,
    /// The terms that were added one by one to give a sum of products: those of a pass, and one for each join.
    /// Their rounding fades with their weight.
    pub longest_sum: f64,
}

impl Marginals {
    /// From the moments of a pass, and its [`Facts::longest_sum`](crate::Facts::longest_sum).
    pub(super) fn of(moments: &Moments, longest_sum: f64) -> Self {
        let distances = moments.centre.offset.abs() * moments.weight().sqrt();
        let squares = moments.scatter.diagonal().to_owned();
        let spread = Zip::from(&squares).and(&distances).map_collect(|square, &distance| {
            if square.is_normal() { square.abs().sqrt() } else { power_of_two_above(distance) }
        });
        let (centre, scatter) = (about_the_mean(&moments.centre), Scatter::Diagonal(squares));
        Self {
            moments: Moments { centre, scatter, noise: moments.noise.clone(), ..*moments },
            spread,
            longest_sum,
        }
    }

    /// The marginals of both, and the row that joining adds to the scatter.
    pub(super) fn joined(&self, other: &Self) -> (Self, Array1<f64>) {
        let [m, n] = [self, other].map(|marginals| marginals.moments.weight());
        let gap = self.moments.gap_to(&other.moments, None) * (m * n / (m + n)).sqrt();
        let mut moments = self.moments.clone();
        moments.merge(&other.moments, None);
        moments.centre = about_the_mean(&moments.centre);
        let spread = Zip::from(&self.spread)
            .and(&other.spread)
            .and(&gap)
            .map_collect(|ours, &theirs, &gap| ours.hypot(theirs).hypot(gap));
        (Self { moments, spread, longest_sum: self.longest_sum.max(other.longest_sum) + 1.0 }, gap)
    }

    /// Multiplies the weights of the rows by a factor.
    pub(super) fn fade(&mut self, factor: f64) {
        self.moments.weight.total *= factor;
        self.moments.weight.pairs *= factor * factor;
        self.moments.scatter = Scatter::Diagonal(&self.moments.scatter.diagonal() * factor);
        self.spread *= factor.sqrt();
        self.longest_sum *= factor;
    }

    /// Makes a column hold this value in every row.
    pub(super) fn fill(&mut self, column: usize, value: f64) {
        let Moments { centre, scatter: Scatter::Diagonal(squares), .. } = &mut self.moments else {
            unreachable!("marginals hold only the diagonal")
        };
        centre.origin[column] = value;
        [centre.offset[column], squares[column], self.spread[column]] = [0.0; 3];
    }

    pub(super) fn squares(&self) -> Array1<f64> {
        self.moments.scatter.diagonal().mapv(|square| square.max(0.0))
    }

    /// The standard deviation of each column.
    pub(super) fn deviations(&self) -> Array1<f64> {
        &self.spread / self.moments.degrees_of_freedom().sqrt()
    }
}

fn about_the_mean(centre: &Centre) -> Centre {
    Centre { origin: centre.in_units(None), offset: centre.remainder(None) }
}

/// An upper bound on a size that tells no more than its magnitude. That of 0 is 0.
pub(super) fn power_of_two_above(size: f64) -> f64 {
    size.log2().ceil().exp2()
}
