//! Probabilistic PCA (Tipping and Bishop, 1999): likelihood, covariance and outlier scores.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, Axis};
use statrs::distribution::{ContinuousCDF, FisherSnedecor, Gamma};

use super::Projection;
use crate::base::{Context, Result, require};
use crate::linalg::{Backend, Cpu};
use crate::pass::Quadratic;

/// The gamma distribution takes longer the narrower it is. At this shape its spread is 1e-4 of its mean.
const MAX_SHAPE: f64 = 1e8;

/// The normal distribution with the fitted variances along the axes, and the noise variance across them.
#[derive(Clone, Debug)]
pub struct Gaussian<'a> {
    /// It must whiten.
    projection: Projection<'a>,
    deviations: Array1<f64>,
    noise_variance: f64,
    samples: usize,
}

/// Thresholds that a share of normal rows stay below.
#[derive(Clone, Copy, Debug)]
pub struct ControlLimits {
    /// For Hotelling's T².
    pub t2: f64,
    /// For the squared residual Q.
    pub q: f64,
}

impl<'a> Gaussian<'a> {
    /// The model of a fit on this many samples. The projection's own whitening is ignored.
    pub fn new(
        projection: Projection<'a>,
        singular_values: &Array1<f64>,
        noise_variance: f64,
        samples: usize,
    ) -> Result<Self> {
        let [k, p] = projection.components.dim();
        require!(
            k <= p,
            "components_ has shape ({k}, {p}), but {p} features have at most {p} orthonormal axes"
        );
        let deviations = Projection::deviations(singular_values, samples);
        let projection = Projection { whitening: Some(deviations.clone()), ..projection }.checked()?;
        Ok(Self { projection, deviations, noise_variance, samples })
    }

    /// Hotelling's T²: the sum of squared whitened scores.
    pub fn hotelling(self) -> Quadratic<'a> {
        Quadratic { map: self.projection.forward(), inside: 1.0, outside: 0.0, constant: 0.0 }
    }

    /// Q: the squared residual, in scaled units.
    pub fn residual(self) -> Quadratic<'a> {
        Quadratic { inside: 0.0, outside: 1.0, ..self.hotelling() }
    }

    /// The log of the density, in the units of X.
    pub fn log_likelihood(self) -> Result<Quadratic<'a>> {
        let ([k, p], across) = (self.projection.components.dim(), self.noise_precision()?);
        let log_scale = self.projection.scale.as_ref().map_or(0.0, |scale| scale.ln().sum());
        let log_noise = if k < p { (p - k) as f64 * self.noise_variance.ln() } else { 0.0 };
        let constant = -(p as f64 * TAU.ln() + log_noise) / 2.0 - self.deviations.ln().sum() - log_scale;
        Ok(Quadratic { inside: -0.5, outside: -across / 2.0, constant, ..self.hotelling() })
    }

    /// The inverse of the noise variance, 0 if no direction is left for noise, or an error if there is no density.
    fn noise_precision(&self) -> Result<f64> {
        let [k, p] = self.projection.components.dim();
        let (real, largest) =
            (self.real_components(), self.deviations.first().map_or(1.0, |&largest| largest));
        require!(
            k >= p || self.noise_variance.is_normal() || largest == 0.0 || (1e-130..1e130).contains(&largest),
            "the noise variance is outside the range of float64, as X varies by about {largest:.0e}; rescale X"
        );
        let has_density = real == k && (k >= p || self.noise_variance > 0.0);
        require!(
            has_density || real > 0,
            "the model's covariance is singular: the data is constant, so it has no density or precision"
        );
        require!(
            has_density,
            "the model's covariance is singular: the data varies in only {real} of {p} directions, so it has no \
             density or precision; fit fewer than {real} components"
        );
        Ok(if k < p { self.noise_variance.recip() } else { 0.0 })
    }

    fn real_components(&self) -> usize {
        self.deviations.iter().filter(|&&deviation| deviation > 0.0).count()
    }

    /// The axes times the standard deviations of their scores: p × k.
    pub fn loadings(&self) -> Result<Array2<f64>> {
        Ok(self.projection.components.to_array()?.reversed_axes() * &self.deviations)
    }

    /// p × p, in the units of X.
    pub fn covariance(&self, cx: &Context) -> Result<Array2<f64>> {
        self.matrix(cx, self.deviations.pow2(), self.noise_variance, self.projection.scale.clone())
    }

    /// The inverse of the covariance.
    pub fn precision(&self, cx: &Context) -> Result<Array2<f64>> {
        let scale = self.projection.scale.as_ref().map(|scale| scale.recip());
        self.matrix(cx, self.deviations.recip().pow2(), self.noise_precision()?, scale)
    }

    /// The matrix with these eigenvalues along the axes and across them, scaled on both sides.
    fn matrix(
        &self,
        cx: &Context,
        along: Array1<f64>,
        across: f64,
        scale: Option<Array1<f64>>,
    ) -> Result<Array2<f64>> {
        let axes = self.projection.components.to_array()?;
        let weighted = &axes * (along - across).insert_axis(Axis(1));
        let mut matrix = Cpu.combine(cx, None, &[axes.reversed_axes()], weighted.view())?;
        for (i, j) in (0..matrix.nrows()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let cell = (matrix[[i, j]] + if i == j { across } else { 0.0 })
                * scale.as_ref().map_or(1.0, |scale| scale[i] * scale[j]);
            (matrix[[i, j]], matrix[[j, i]]) = (cell, cell);
        }
        Ok(matrix)
    }

    /// The limits for new rows at this confidence, given Q on reference rows.
    ///
    /// T² follows a scaled F distribution. Q follows, nearly, the scaled χ² with the reference's mean and
    /// variance (Box, 1954); the noise variance alone would ignore how unequal the discarded variances are.
    pub fn control_limits(&self, reference: ArrayView1<f64>, confidence: f64) -> Result<ControlLimits> {
        require!(
            0.0 < confidence && confidence < 1.0,
            "confidence={confidence} must lie strictly between 0 and 1"
        );
        require!(
            reference.len() >= 2,
            "control limits need at least 2 reference rows, not {}",
            reference.len()
        );
        let (n, k) = (self.samples as f64, self.real_components() as f64);
        let t2 = FisherSnedecor::new(k, n - k)
            .map_or(0.0, |f| k * (n * n - 1.0) / (n * (n - k)) * quantile(&f, confidence));
        let mean = reference.sum() / reference.len() as f64;
        let shape = (&reference / mean).var(1.0).recip();
        let shape = if shape > MAX_SHAPE { MAX_SHAPE } else { shape };
        let q = Gamma::new(shape, shape).map_or(mean, |gamma| mean * quantile(&gamma, confidence));
        Ok(ControlLimits { t2, q })
    }
}

/// The quantile of a distribution on the positive numbers, by bisection of its logarithm. statrs's own
/// inverses lose accuracy, or panic, at the millions of degrees of freedom that large fits have.
fn quantile(distribution: &impl ContinuousCDF<f64, f64>, probability: f64) -> f64 {
    let (mut low, mut high) = (-100.0f64, 100.0);
    for _ in 0..60 {
        let middle = (low + high) / 2.0;
        *(if distribution.cdf(middle.exp()) < probability { &mut low } else { &mut high }) = middle;
    }
    high.exp()
}
