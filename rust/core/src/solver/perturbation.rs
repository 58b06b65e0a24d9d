//! How far the error E of a Gram matrix can move each eigenvalue, given its vector and the real gaps around it.
//!
//! In the basis of the computed eigenvectors v, the entries of E are nearly independent, with the variances
//!
//! ```text
//! f²ᵢⱼ = ε² wᵢ wⱼ + λᵢ qⱼ + qᵢ λⱼ,      w = ‖v ∘ d‖²,   q = ‖v ∘ σ‖²
//! ```
//!
//! from rounding and from quantization noise of deviation σ. For any positive t, the largest eigenvalue of
//! `diag(λ) + E` is then about `maxᵢ (λᵢ + tᵢ + Σⱼ f²ᵢⱼ / tⱼ)` at most (Lehner, 1999). By Courant and Fischer, the
//! directions from i on bound λᵢ from above in that way, and those up to i from below.

use ndarray::{Array1, ArrayView1, ArrayView2, Axis, Zip};

use super::bounds::{GramError, weighted_squares};
use crate::base::{Context, Event, Result, no_scratch};

/// Derived: three standard deviations of `2 (A v)ᵀ N v`, in units of `√(λ q)`.
const CHANCE: f64 = 6.0;
/// Derived: a measured direction has no term for chance, so its few nearest couplings count at three deviations.
const COUPLING_CHANCE: f64 = 9.0;

/// An eigenvector of the computed matrix, or the worst of some that are not known.
#[derive(Clone, Copy)]
struct Direction {
    value: f64,
    /// `ε w`.
    rounding: f64,
    /// q.
    noise: f64,
    /// A bound on `|vᵀE v|`.
    diagonal: f64,
    /// `[ε w, q, λ]`, summed over all the directions that it stands for.
    totals: [f64; 3],
    /// Whether its value, and its couplings to the other such directions, are from the data.
    is_measured: bool,
}

/// `Σⱼ [ε wⱼ, qⱼ, λⱼ] / tⱼ` over the directions that are not measured, and over those that are.
#[derive(Clone, Copy, Default)]
struct Sums([[f64; 3]; 2]);

impl Sums {
    fn of(directions: &[Direction], t: impl Fn(&Direction) -> f64) -> Self {
        let mut sums = Self::default();
        for direction in directions {
            let weight = t(direction).recip();
            for (sum, total) in sums.0[usize::from(direction.is_measured)].iter_mut().zip(direction.totals) {
                *sum += weight * total;
            }
        }
        sums
    }

    /// `Σⱼ f²ᵢⱼ / tⱼ`.
    fn along(&self, direction: &Direction) -> f64 {
        let [free, measured] = self.0.map(|[roundings, noises, values]| {
            direction.rounding * roundings + direction.value * noises + direction.noise * values
        });
        if direction.is_measured { COUPLING_CHANCE * free } else { free + measured }
    }
}

/// The leading directions of a Gram matrix, and what is known of the others.
#[derive(Clone)]
pub struct Perturbation {
    /// Descending. Up to two at the end stand for all that are not known: as many as the trace allows at the bound
    /// on the next eigenvalue, and the others at 0.
    directions: Vec<Direction>,
    known: usize,
    /// `trace(P G̃ P)`, for the projector P onto those others.
    rest: f64,
    /// A bound on `|trace(P E P)|`.
    rest_error: f64,
}

impl Perturbation {
    /// From the leading vectors, their values in the computed matrix, and a bound on the next value.
    pub fn new(error: &GramError, values: ArrayView1<f64>, vectors: ArrayView2<f64>, next: f64) -> Self {
        let peaks =
            Array1::from_shape_fn(vectors.nrows(), |j| error.noise.peaks.get(j).copied().unwrap_or(0.0));
        let [bound, deviation] = error.rounding_of_a_vector();
        let direction = |value: f64, square: f64, noise: f64| Direction {
            value,
            rounding: deviation * square,
            noise,
            diagonal: bound * square
                + error.proportional(value)
                + CHANCE * (value * noise).sqrt()
                + error.rows() * noise,
            totals: [deviation * square, noise, value],
            is_measured: false,
        };
        let [squares, noises] =
            [&error.with_copies, &peaks].map(|columns| weighted_squares(vectors, columns));
        let known = Zip::from(values).and(&squares).and(&noises);
        let mut directions =
            known.map_collect(|&value, &square, &noise| direction(value.max(0.0), square, noise)).to_vec();

        // The subtraction is only right to a few eps.
        let uncovered =
            vectors.rows().into_iter().map(|row| (1.0 - row.dot(&row)).max(0.0) + 1e-14).collect();
        let [square, noise] =
            [&error.with_copies, &peaks].map(|columns| largest_uncovered(columns, &uncovered));
        // Directions that the shape shows to be null count too: E couples to them as to any other.
        let (rest, others) = (error.rest(values), (vectors.nrows() - values.len()) as f64);
        let near = if next > 0.0 { others.min(rest / next) } else { 0.0 };
        let [trace, noise_trace] = [&error.with_copies, &peaks].map(|columns| uncovered.dot(columns));
        for (value, count) in [(next.max(0.0), near), (0.0, others - near)] {
            let totals =
                [deviation * trace.min(count * square), noise_trace.min(count * noise), count * value];
            directions
                .extend((count > 0.0).then_some(Direction { totals, ..direction(value, square, noise) }));
        }

        // For a diagonal D, `‖D P D‖²_F ≤ ‖P D² P‖ trace(P D²)`, and it is at most `‖D²‖²_F`.
        let spread = (square * trace).min(error.squares.dot(&error.squares)).sqrt();
        let of_noise = error.rows() * noise_trace.min(error.noise.row) + 8.0 * (noise * rest).sqrt();
        Self {
            directions,
            known: values.len(),
            rest,
            rest_error: error.trace_rounding(rest, spread, trace) + of_noise,
        }
    }

    /// The same, once the data has given these places their values. The directions then descend in the order returned.
    pub fn measured(mut self, values: impl IntoIterator<Item = (usize, f64)>) -> (Self, Vec<usize>) {
        for (place, value) in values {
            self.directions[place] =
                Direction { value, diagonal: 0.0, is_measured: true, ..self.directions[place] };
        }
        let mut order = Vec::from_iter(0..self.known);
        order.sort_by(|&i, &j| self.directions[j].value.total_cmp(&self.directions[i].value));
        let sorted = Vec::from_iter(order.iter().map(|&place| self.directions[place]));
        self.directions[..sorted.len()].copy_from_slice(&sorted);
        (self, order)
    }

    /// The known values, descending.
    pub fn values(&self) -> Array1<f64> {
        self.directions[..self.known].iter().map(|direction| direction.value).collect()
    }

    /// A bound on the error of each known value.
    pub fn errors(&self, cx: &Context) -> Result<Array1<f64>> {
        /// The operations that each pair of directions takes as long as.
        const FLOPS_PER_PAIR: f64 = 100.0;
        let mut errors = Array1::zeros(self.known);
        let flops = FLOPS_PER_PAIR * (self.known as f64).powi(2);
        cx.for_parts(flops, errors.view_mut(), (Axis(0), 1), no_scratch, |(), places, errors| {
            for (i, error) in places.zip(errors) {
                let own = &self.directions[i];
                *error = shift(own, &self.directions[i..], -1.0).max(shift(own, &self.directions[..=i], 1.0));
            }
            cx.report(Event::Busy)
        })?;
        Ok(errors)
    }

    /// A bound on the error of a measured value, far below all that are not measured, whose couplings c to those were
    /// divided by their values Λ and taken out. That leaves `(E - λ) Λ⁻¹ c`, whose energy is at most
    /// `(‖Λ^-½ E Λ^-½‖ + λ / λₘᵢₙ)² Σ c² / Λ`. The eigensolver's error adds to c.
    pub fn after_newton_step(&self, place: usize, of_solver: f64) -> f64 {
        let own = &self.directions[place];
        let others =
            Vec::from_iter(self.directions[..self.known].iter().filter(|other| !other.is_measured).copied());
        let sums = Sums::of(&others, |other| other.value);
        let relative = |other: &Direction| {
            2.0 * (sums.along(other) / other.value).sqrt()
                + (other.diagonal + of_solver + own.value) / other.value
        };
        let least = others.last().map_or(f64::INFINITY, |other| other.value);
        others.iter().map(relative).fold(0.0, f64::max).powi(2)
            * (sums.along(own) + of_solver * of_solver / least)
    }

    /// The sum of the other eigenvalues and a bound on its error, given the [errors](Self::errors).
    pub fn rest(&self, errors: &Array1<f64>) -> (f64, f64) {
        /// Derived: `Σ f² / (error + gap)` is a quarter of the shift in a cluster, and all of it across a gap.
        const CLUSTER: f64 = 4.0;
        let (known, others) = self.directions.split_at(self.known);
        let missed = |(own, error): (&Direction, &f64)| {
            let sums = Sums::of(others, |other| error + (own.value - other.value).max(0.0));
            (CLUSTER * sums.along(&Direction { is_measured: false, ..*own })).min(*error)
        };
        (self.rest, self.rest_error + known.iter().zip(errors).map(missed).sum::<f64>())
    }
}

/// How far the directions on one side can move the value of `own`, which is among them. They lie above it if `side`
/// is 1, and below if it is -1. Half of each gap goes into `tⱼ = t + gapⱼ / 2`.
fn shift(own: &Direction, directions: &[Direction], side: f64) -> f64 {
    let half_gap = |other: &Direction| side * (other.value - own.value) / 2.0;
    let sums = |t: f64| Sums::of(directions, |other| t + half_gap(other).max(0.0));
    // The best t solves `t = Σ f² / tⱼ`. One geometric mean finds it for a lone value and for a cluster alike.
    let least = (f64::EPSILON * own.value).max(f64::MIN_POSITIVE);
    let first = (own.rounding.powi(2) + 2.0 * own.value * own.noise).sqrt().max(least);
    let coupling = sums(first).along(own);
    let t = (first * coupling).sqrt().min(coupling).max(least);
    let sums = sums(t);
    let reach = |other: &Direction| {
        other.diagonal + sums.along(other) + t - half_gap(other).min(2.0 * half_gap(other))
    };
    directions.iter().map(reach).fold(0.0, f64::max)
}

/// A bound on `‖P diag(x) P‖`, given the diagonal u of the projector P: `τ + Σⱼ uⱼ max(xⱼ - τ, 0)` for any τ ≥ 0. That is
/// least where the u of the larger x add up to 1.
fn largest_uncovered(x: &Array1<f64>, uncovered: &Array1<f64>) -> f64 {
    let mut columns = Vec::from_iter(x.iter().zip(uncovered));
    columns.sort_unstable_by(|a, b| b.0.total_cmp(a.0));
    let (mut room, mut bound) = (1.0, 0.0);
    for (x, share) in columns {
        bound += share.min(room) * x;
        room -= share.min(room);
    }
    bound
}
