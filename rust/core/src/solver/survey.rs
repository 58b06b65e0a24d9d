//! The first pass over the data: means, spreads, and a scale at which squares neither overflow nor vanish.

use ndarray::{Array1, Axis, Zip};

use super::null::NullRule;
use super::problem::Data;
use super::report::Log;
use super::route::Arithmetic;
use super::weighting::{Weighting, whole_column};
use crate::base::{Context, Precision, Result, require};
use crate::linalg::{Backend, Keep};
use crate::pass::{Centring, Facts, Moments, Order, Reading, Scatter};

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
    /// Whether each column is divided by a spread that the survey finds.
    pub standardize: bool,
    pub want: Want,
    /// Whether the caller has a use for [`Spectrum::scores`](super::Spectrum::scores).
    pub takes_scores: bool,
}

/// What is known of the columns. Everything is in scaled units unless it says otherwise.
pub struct Survey {
    pub goal: Goal,
    pub moments: Moments,
    /// The centring and scaling that turn X into the matrix to decompose. It is not transposed.
    pub reading: Reading,
    /// The size of a scaled unit in the units of the results.
    pub unit: f64,
    /// The precision of the model.
    pub precision: Precision,
    /// That of the scatter, if it is full.
    pub arithmetic: Option<Arithmetic>,
    pub null: NullRule,
    /// The spread that each column was divided by, if they were standardized. That of a constant column is 1.
    pub divisors: Option<Array1<f64>>,
    /// See [`units_of_constants`].
    pub constant_units: Option<Array1<f64>>,
}

impl Survey {
    /// Takes the moments about no centre, and again in float64 under a further scale if they leave the safe range.
    pub fn take<B: Backend>(
        cx: &Context,
        op: Data<B>,
        goal: Goal,
        weighting: &Weighting,
        mut reading: Reading,
        order: Order,
        log: &Log,
    ) -> Result<Self> {
        if reading.scale.iter().flatten().any(|&gain| gain > reading.precision.safe_range()) {
            reading = Reading { quantized: None, ..reading.in_double() };
        }
        let mut moments = log.pass(op).moments(cx, &reading, order)?;
        let mut unit = 1.0;
        let is_safe = in_range(&moments, goal, &reading);
        if !is_safe || weighting.is_patterson() {
            let extent = log.pass(op).extent_under(cx, &reading)?;
            if weighting.is_patterson() {
                require_genotypes(&extent, &op.facts())?;
            }
            if !is_safe && let Some(powers) = safe_scale(extent, goal, moments.weight(), &reading)? {
                unit = powers[0].recip();
                let scale = reading.scale.iter().fold(powers, |powers, scale| powers * scale);
                require!(scale.iter().all(|x| x.is_finite()), "X is too small for its scale in float64");
                reading =
                    Reading { scale: Some(scale), quantized: None, precision: Precision::Double, ..reading };
                moments = log.pass(op).moments(cx, &reading, order)?;
            }
        }
        Self::new(goal, weighting, moments, reading, unit, &op.facts())
    }

    fn new(
        goal: Goal,
        weighting: &Weighting,
        mut moments: Moments,
        mut reading: Reading,
        mut unit: f64,
        facts: &Facts,
    ) -> Result<Self> {
        let arithmetic =
            reading.quantized.take().map_or(Arithmetic::Float(reading.precision), |_| Arithmetic::Int16);
        let epsilons = weighting.storage_epsilons(facts);
        if reading.masked {
            // An operator may have chosen an origin before it knew the mask.
            (0..facts.shape[1]).filter(|&j| reading.masks(j)).for_each(|j| moments.centre.origin[j] = 0.0);
        }
        let mut divisors = None;
        let mut constant_units = None;
        if goal.standardize {
            let gain = match weighting.is_patterson() {
                true => patterson_gain(&moments, reading.scale.as_ref()),
                false => unit_variance_gain(&moments, reading.scale.as_ref(), &epsilons),
            };
            constant_units = units_of_constants(
                |j| gain[j] == 0.0,
                &moments.centre.in_units(reading.scale.as_ref()),
                &epsilons,
            );
            let mut scale = rescale(&mut moments, reading.scale, gain)?;
            divisors = Some(scale.mapv(|gain| if gain == 0.0 { 1.0 } else { gain.recip() }));
            unit = 1.0;
            if let Some(factors) = weighting.factors() {
                unit = inverse_power(factors.fold(0.0, |largest, &factor| factor.max(largest))).recip();
                scale = rescale(&mut moments, Some(scale), factors / unit)?;
            }
            reading.scale = Some(scale);
        }
        if goal.centre {
            reading.centring = Centring::Explicit(moments.centre.clone());
        }
        let centred = moments.scatter.diagonal().mapv(|squares| squares.max(0.0));
        let mut raw = moments.centre.scaled(reading.scale.as_ref());
        raw.zip_mut_with(&centred, |mean, squares| *mean = squares + moments.weight() * *mean * *mean);
        let null =
            NullRule::new(if goal.centre { centred } else { raw.clone() }, raw, moments.rows, &epsilons);
        let arithmetic = matches!(moments.scatter, Scatter::Full(_)).then_some(arithmetic);
        Ok(Self {
            goal,
            moments,
            reading,
            unit,
            precision: facts.element.precision(),
            arithmetic,
            null,
            divisors,
            constant_units,
        })
    }

    /// The mean in the units of X.
    pub fn mean(&self) -> Array1<f64> {
        self.moments.centre.in_units(self.reading.scale.as_ref())
    }

    pub fn scaled_mean(&self) -> Array1<f64> {
        self.moments.centre.scaled(self.reading.scale.as_ref())
    }

    /// The size of a scaled singular value in the units of the results. Row weights have been scaled too.
    pub fn singular_unit(&self) -> f64 {
        self.unit / self.moments.weight.one.sqrt()
    }

    /// What each column's squares hold of the mean, if that is subtracted after a product. Implicit centring leaves
    /// all of it until then. Explicit centring leaves the offset, which for sparse data is most of it.
    pub fn late_squares(&self, is_implicit: bool) -> Array1<f64> {
        let late = if is_implicit { self.scaled_mean() } else { self.moments.centre.offset.clone() };
        let weight = if self.goal.centre { self.moments.weight() } else { 0.0 };
        late.mapv_into(|mean| weight * mean * mean)
    }

    /// What the [late squares](Self::late_squares) add to `s₁` in the rounding of a product.
    pub fn mean_size(&self, is_implicit: bool) -> f64 {
        let late = self.late_squares(is_implicit);
        (late.sum() / self.moments.weight().min(late.len() as f64)).sqrt()
    }

    /// The sum of squares about the mean.
    pub fn scatter(&self) -> f64 {
        self.moments.scatter.diagonal().sum().max(0.0)
    }

    /// The sum of all eigenvalues: the squared norm of the matrix to decompose.
    pub fn energy(&self) -> f64 {
        self.null.column_squares().sum()
    }

    /// The most eigenvalues that can be above zero. Constant columns, and the last direction of n centred rows,
    /// are known to be null.
    pub fn most_rank(&self) -> usize {
        self.null.varying_columns().min(self.moments.rows - usize::from(self.goal.centre))
    }

    /// What a solver must find. Without centring, the mean may take up some of each eigenvalue.
    pub fn keep(&self, want: Want) -> Keep {
        match want {
            Want::Count(count) => Keep::Count(count),
            Want::Fraction(_) if self.scatter() == 0.0 => Keep::Count(1),
            Want::Fraction(share) => Keep::Energy(self.energy() - (1.0 - share) * self.scatter()),
        }
    }
}

/// The factors that bring the moments to unit variance.
///
/// A column whose standard deviation is at most `2 eps |mean|` varies only by the rounding of its values, which
/// scaling would blow up to a whole component. Its scale is 0. Types narrower than float32 count as float32,
/// because real data often has only a few distinct values in them.
fn unit_variance_gain(moments: &Moments, scale: Option<&Array1<f64>>, epsilons: &Array1<f64>) -> Array1<f64> {
    let degrees = moments.degrees_of_freedom();
    Zip::from(moments.scatter.diagonal()).and(&moments.centre.scaled(scale)).and(epsilons).map_collect(
        |squares, &mean, &epsilon| {
            if (squares / degrees).sqrt() > jitter(mean, epsilon) { (degrees / squares).sqrt() } else { 0.0 }
        },
    )
}

/// The greatest standard deviation of a column that counts as constant.
pub fn jitter(mean: f64, epsilon: f64) -> f64 {
    /// A computed constant, such as a row total, is off by a unit or two in the last place.
    const LAST_PLACES: f64 = 2.0;
    LAST_PLACES * epsilon.min(Precision::Single.epsilon()) * mean.abs()
}

/// The units in which residuals are measured, if any is above 1. That of a constant column is so large that its
/// jitter adds at most 1e-4 to Q, on average.
pub fn units_of_constants(
    is_constant: impl Fn(usize) -> bool,
    means: &Array1<f64>,
    epsilons: &Array1<f64>,
) -> Option<Array1<f64>> {
    const JITTERS: f64 = 100.0;
    let units = Zip::indexed(means).and(epsilons).map_collect(|j, &mean, &epsilon| {
        if is_constant(j) { (JITTERS * jitter(mean, epsilon)).max(1.0) } else { 1.0 }
    });
    units.iter().any(|&unit| unit > 1.0).then_some(units)
}

/// The factors that make the whole scale `1 / √(f (1 - f))`, with `f = mean / 2`, and 0 where one allele is absent.
fn patterson_gain(moments: &Moments, scale: Option<&Array1<f64>>) -> Array1<f64> {
    let mut gain = moments.centre.in_units(scale);
    for (j, gain) in gain.iter_mut().enumerate() {
        let frequency = *gain / 2.0;
        let divisor = (frequency * (1.0 - frequency)).sqrt() * scale.map_or(1.0, |scale| scale[j]);
        *gain = if divisor > 0.0 { divisor.recip() } else { 0.0 };
    }
    gain
}

pub(crate) fn require_genotypes([low, high]: &[Array1<f64>; 2], facts: &Facts) -> Result<()> {
    /// A mean that fills a gap may have been rounded this far outside.
    const SLACK: f64 = 1e-9;
    for (j, value) in low.iter().enumerate().chain(high.iter().enumerate()) {
        require!(
            (-SLACK..=2.0 + SLACK).contains(value),
            "scale='patterson' needs counts of alleles from 0 to 2, but X holds {value} in column {}; if that \
             marks a missing call, pass it as missing_values",
            whole_column(facts, j)
        );
    }
    Ok(())
}

/// Multiplies the columns of moments under a scale by a further gain, and gives the whole scale.
fn rescale(moments: &mut Moments, scale: Option<Array1<f64>>, gain: Array1<f64>) -> Result<Array1<f64>> {
    // A column of scale 0 has no offset to hold part of its mean.
    let mean = moments.centre.in_units(scale.as_ref());
    Zip::from(&mut moments.centre.origin).and(&mean).and(&gain).for_each(|origin, &mean, &gain| {
        if gain == 0.0 {
            *origin = mean;
        }
    });
    moments.centre.offset *= &gain;
    match &mut moments.scatter {
        Scatter::Diagonal(squares) => *squares = &*squares * &gain * &gain,
        Scatter::Full(matrix) => Zip::from(matrix)
            .and_broadcast(&gain)
            .and_broadcast(gain.view().insert_axis(Axis(1)))
            .for_each(|cell, a, b| *cell *= a * b),
    }
    let scale = scale.iter().fold(gain, |gain, scale| gain * scale);
    require!(scale.iter().all(|x| x.is_finite()), "a column of X varies too little to divide by in float64");
    Ok(scale)
}

fn in_range(moments: &Moments, goal: Goal, reading: &Reading) -> bool {
    let range = reading.precision.safe_range();
    let mut squares = moments.scatter.diagonal().mapv(|squares| squares / moments.weight());
    if !goal.centre {
        squares += &moments.centre.scaled(reading.scale.as_ref()).pow2();
    }
    let visible = |&square: &f64| square >= range.recip();
    squares.iter().all(|square| square.abs() <= range)
        && if goal.standardize {
            squares.iter().enumerate().all(|(j, square)| visible(square) || reading.masks(j))
        } else {
            squares.iter().any(visible)
        }
}

/// Powers of two, which scale exactly, that bring columns with these bounds near 1. `None` if they need none:
/// a zero spread also looks out of range.
fn safe_scale(
    [low, high]: [Array1<f64>; 2],
    goal: Goal,
    weight: f64,
    reading: &Reading,
) -> Result<Option<Array1<f64>>> {
    let reach = |&low: &f64, &high: &f64| if goal.centre { high - low } else { high.max(-low) };
    let reaches = Zip::from(&low).and(&high).map_collect(reach);
    let reaches = reading.scale.iter().fold(reaches, |reaches, scale| reaches * scale);
    let widest = reaches.fold(0.0, |widest, &reach| reach.max(widest));
    require!(widest.is_finite(), "the values in a column of X span more than float64 can hold");
    let reaches = if goal.standardize { reaches } else { Array1::from_elem(reaches.len(), widest) };
    let bound = reading.precision.safe_range().sqrt() / 4.0;
    let is_safe = |&reach: &f64| reach == 0.0 || (weight / bound..bound).contains(&reach);
    Ok((!reaches.iter().all(is_safe)).then(|| reaches.mapv(inverse_power)))
}

/// The power of two that brings a size near 1.
fn inverse_power(size: f64) -> f64 {
    if size == 0.0 { 1.0 } else { 2f64.powi((-size.log2() as i32).clamp(-1020, 1020)) }
}
