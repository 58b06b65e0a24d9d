//! The first pass over the data: means, spreads, and a scale at which squares neither overflow nor vanish.

use ndarray::{Array1, ArrayView1, Axis, Zip};

use crate::base::{Context, Element, Precision, Result, require};
use crate::linalg::Keep;
use crate::pass::{Moments, Noise, Operator, Order, Reading, Scatter};

/// How many components are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Want {
    Count(usize),
    /// At least the fewest that explain more than this share of the variance.
    Fraction(f64),
}

/// What is to be decomposed, and how far.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub centre: bool,
    /// Whether each column is divided by its standard deviation.
    pub standardize: bool,
    pub want: Want,
}

/// What is known of the columns. Everything is in scaled units unless it says otherwise.
pub struct Survey {
    pub goal: Goal,
    pub moments: Moments,
    /// It presents the matrix to decompose, not transposed.
    pub reading: Reading,
    /// The size of a scaled unit in the units of the results.
    pub unit: f64,
    pub element: Element,
    /// What was added to the values that made the scatter. Usually nothing.
    pub noise: Noise,
    /// What rounding the stored values can do to a singular value, for each unit of weight on a column.
    roundings: Array1<f64>,
    /// The largest of them.
    worst_rounding: f64,
}

impl Survey {
    pub fn take(
        cx: &Context,
        op: &impl Operator,
        goal: Goal,
        order: Order,
        precision: Precision,
    ) -> Result<Self> {
        let mut reading = Reading::plain(precision);
        let mut moments = op.moments(cx, &reading, order)?;
        if !in_range(&moments, goal, reading.precision.safe_range()) {
            let [low, high] = op.extent(cx)?;
            let reach = |&low: &f64, &high: &f64| if goal.centre { high - low } else { high.max(-low) };
            let reaches = Zip::from(&low).and(&high).map_collect(reach);
            let widest = reaches.fold(0.0, |widest, &reach| reach.max(widest));
            require!(widest.is_finite(), "the values in a column of X span more than float64 can hold");
            let reaches = if goal.standardize { reaches } else { Array1::from_elem(reaches.len(), widest) };
            // A zero spread also looks out of range, and needs nothing.
            let bound = reading.precision.safe_range().sqrt() / 4.0;
            if reaches
                .iter()
                .any(|&reach| reach != 0.0 && !(moments.rows as f64 / bound..bound).contains(&reach))
            {
                reading = Reading { scale: Some(reaches.mapv(inverse_power_of_two)), ..reading.in_double() };
                moments = op.moments(cx, &reading, order)?;
            }
        }
        Self::new(goal, moments, reading, op.facts().element)
    }

    /// A survey with the full scatter by the operator's noisy route, if it has one and the data is in range.
    pub fn take_noisy(cx: &Context, op: &impl Operator, goal: Goal) -> Result<Option<Self>> {
        let reading = Reading::plain(op.facts().precision);
        let quantized = Reading { quantized: Some(Default::default()), ..reading.clone() };
        let moments = op.moments(cx, &quantized, Order::Full)?;
        in_range(&moments, goal, reading.precision.safe_range())
            .then(|| {
                Ok(Self { noise: moments.noise, ..Self::new(goal, moments, reading, op.facts().element)? })
            })
            .transpose()
    }

    /// A survey from moments that were taken under an uncentred reading.
    pub fn new(goal: Goal, mut moments: Moments, mut reading: Reading, element: Element) -> Result<Self> {
        let mut unit = reading.scale.as_ref().map_or(1.0, |scale| scale[0].recip());
        if goal.standardize {
            let degrees = (moments.rows - 1).max(1) as f64;
            let gain = moments
                .scatter
                .diagonal()
                .mapv(|squares| if squares > 0.0 { (degrees / squares).sqrt() } else { 1.0 });
            moments.centre.offset *= &gain;
            match &mut moments.scatter {
                Scatter::Diagonal(squares) => *squares = &*squares * &gain * &gain,
                Scatter::Full(matrix) => Zip::from(matrix)
                    .and_broadcast(&gain)
                    .and_broadcast(gain.view().insert_axis(Axis(1)))
                    .for_each(|cell, a, b| *cell *= a * b),
            }
            let scale = reading.scale.iter().fold(gain, |gain, scale| gain * scale);
            require!(
                scale.iter().all(|x| x.is_finite()),
                "a column of X varies too little to divide by in float64"
            );
            (reading.scale, unit) = (Some(scale), 1.0);
        }
        if goal.centre {
            reading.centring = crate::pass::Centring::Explicit(moments.centre.clone());
        }
        let mut survey = Self {
            goal,
            moments,
            reading,
            unit,
            element,
            noise: Noise::default(),
            roundings: Array1::zeros(0),
            worst_rounding: 0.0,
        };
        let count = survey.moments.rows as f64;
        // Rounding a constant column makes no variance.
        let norm = |&squares: &f64, &mean: &f64| {
            if goal.centre && squares <= 0.0 { 0.0 } else { (squares.max(0.0) + count * mean * mean).sqrt() }
        };
        survey.roundings =
            Zip::from(survey.moments.scatter.diagonal()).and(&survey.scaled_mean()).map_collect(norm)
                * (2.0 * element.epsilon());
        survey.worst_rounding = survey.roundings.fold(0.0, |worst, &rounding| rounding.max(worst));
        Ok(survey)
    }

    /// The mean in the units of X.
    pub fn mean(&self) -> Array1<f64> {
        self.moments.centre.in_units(self.reading.scale.as_ref())
    }

    pub fn scaled_mean(&self) -> Array1<f64> {
        self.moments.centre.scaled(self.reading.scale.as_ref())
    }

    /// The mean square of each column of the matrix to decompose.
    pub fn mean_squares(&self) -> Array1<f64> {
        mean_squares(&self.moments, self.goal, self.reading.scale.as_ref())
    }

    /// The sum of squares about the mean.
    pub fn scatter(&self) -> f64 {
        self.moments.scatter.diagonal().sum().max(0.0)
    }

    /// The sum of all values: the squared norm of the matrix to decompose.
    pub fn energy(&self) -> f64 {
        let mean_norm = if self.goal.centre { 0.0 } else { self.scaled_mean().pow2().sum() };
        self.scatter() + self.moments.rows as f64 * mean_norm
    }

    /// The goal as a solver sees it. Without centring, the mean may take up some of each value.
    pub fn keep(&self) -> Keep {
        match self.goal.want {
            Want::Count(count) => Keep::Count(count),
            Want::Fraction(_) if self.scatter() == 0.0 => Keep::Count(1),
            Want::Fraction(share) => Keep::Energy(self.energy() - (1.0 - share) * self.scatter()),
        }
    }

    /// A singular value up to this is lost in the arithmetic, given the largest.
    fn arithmetic_level(&self, largest: f64) -> f64 {
        10.0 * (self.moments.rows.min(self.roundings.len()) as f64).sqrt() * f64::EPSILON * largest
    }

    /// A singular value up to this is null in any direction.
    pub fn certain_null_level(&self, largest: f64) -> f64 {
        self.arithmetic_level(largest)
            .max(self.roundings.fold(f64::INFINITY, |least, &rounding| rounding.min(least)))
    }

    /// The same for directions outside the constant columns, which hold no variance to find.
    pub fn null_level(&self, largest: f64) -> f64 {
        let least = self.roundings.iter().copied().filter(|&rounding| rounding > 0.0).reduce(f64::min);
        self.arithmetic_level(largest).max(least.unwrap_or(0.0))
    }

    /// Whether rounding alone can explain this singular value along this axis.
    pub fn is_null(&self, singular: f64, axis: ArrayView1<f64>, largest: f64) -> bool {
        let rounding =
            || Zip::from(axis).and(&self.roundings).fold(0.0, |sum, v, r| sum + (v * r).powi(2)).sqrt();
        singular <= self.arithmetic_level(largest)
            || (singular < self.worst_rounding && singular < rounding())
    }

    /// Whether rounding alone can explain this much energy outside axes that cover these shares of the columns.
    pub fn is_null_rest(&self, energy: f64, covered: impl Fn() -> Array1<f64>, largest: f64) -> bool {
        // Storing a value errs by at most a quarter of what the rule for one direction allows.
        let squares = self.roundings.pow2() / 16.0;
        let rounding = || {
            Zip::from(&covered())
                .and(&squares)
                .fold(0.0, |sum, share, square| sum + (1.0 - share).max(0.0) * square)
        };
        energy.sqrt() <= self.arithmetic_level(largest) || (energy < squares.sum() && energy < rounding())
    }
}

fn mean_squares(moments: &Moments, goal: Goal, scale: Option<&Array1<f64>>) -> Array1<f64> {
    let mut squares = moments.scatter.diagonal().mapv(|squares| squares / moments.rows as f64);
    if !goal.centre {
        squares += &moments.centre.scaled(scale).pow2();
    }
    squares
}

fn in_range(moments: &Moments, goal: Goal, range: f64) -> bool {
    let squares = mean_squares(moments, goal, None);
    let visible = |&square: &f64| square >= range.recip();
    squares.iter().all(|square| square.abs() <= range)
        && if goal.standardize { squares.iter().all(visible) } else { squares.iter().any(visible) }
}

/// A power of two that brings `reach` near 1, so that scaling by it is exact.
fn inverse_power_of_two(reach: f64) -> f64 {
    if reach == 0.0 { 1.0 } else { 2f64.powi((-reach.log2() as i32).clamp(-1020, 1020)) }
}
