//! Probabilistic PCA (Tipping and Bishop, 1999): a model as the normal distribution with its variances along
//! the axes, and the noise variance across them.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, Axis};

use super::Model;
use crate::base::{Context, Error, Precision, Result, ensure_room, require};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::linalg::{Backend, Cpu};
use crate::pass::Quadratic;

/// How far from orthonormal the axes may be. It admits axes that were printed with three decimals.
const SKEW: f64 = 0.01;

impl<'a> Model<'a> {
    /// Hotelling's T²: the sum of squared whitened scores.
    pub fn hotelling(&self) -> Result<Quadratic<'a>> {
        Ok(Quadratic {
            map: self.scores(self.divisors()?, Some(self.deviations()?))?,
            inside: 1.0,
            outside: 0.0,
            constant: 0.0,
            reprojects: false,
        })
    }

    /// Q: the squared residual, in scaled units.
    pub fn residual(&self) -> Result<Quadratic<'a>> {
        // A row of zeros is a component that was taken out. One product with V Vᵀ clears it from the probe.
        self.require_orthonormal(self.probe())
            .or_else(|_| self.require_orthonormal(self.gram_times(&self.probe())?))?;
        Ok(Quadratic {
            map: self.scores(self.divisors_of_residuals()?.as_ref(), None)?,
            inside: 0.0,
            outside: 1.0,
            constant: 0.0,
            reprojects: self.rounding_swamps_residual(),
        })
    }

    /// Whether the rounding of the largest score comes near the promise for a typical Q.
    fn rounding_swamps_residual(&self) -> bool {
        let precision = self.float_type();
        let largest =
            self.explained_variance.iter().flatten().fold(0.0, |largest, &variance| variance.max(largest));
        let typical = self.discarded().unwrap_or(0.0);
        typical > 0.0 && 100.0 * precision.epsilon().powi(2) * largest > precision.promise() * typical
    }

    /// The log of the density, in the units of X.
    pub fn log_likelihood(&self) -> Result<Quadratic<'a>> {
        let [k, p] = self.counted_shape();
        let deviations = self.deviations_of_density()?;
        let noise = self.noise()?;
        let log_scale = self
            .divisors()?
            .into_iter()
            .flatten()
            .filter(|x| x.is_finite())
            .map(|x| x.abs().ln())
            .sum::<f64>();
        let log_noise = noise.map_or(0.0, |noise| (p - k) as f64 * noise.ln());
        Ok(Quadratic {
            constant: -(p as f64 * TAU.ln() + log_noise) / 2.0 - deviations.ln().sum() - log_scale,
            inside: -0.5,
            reprojects: self.rounding_swamps_residual(),
            outside: noise.map_or(0.0, |noise| -0.5 / noise),
            map: self.scores(self.divisors_of_residuals()?.as_ref(), Some(deviations))?,
        })
    }

    /// The axes times the standard deviations of their scores: p × k.
    pub fn loadings(&self) -> Result<Array2<f64>> {
        Ok(self.components.to_array()?.reversed_axes() * &self.deviations()?)
    }

    /// p × p, in the units of X.
    pub fn covariance(&self, cx: &Context) -> Result<Array2<f64>> {
        self.matrix(cx, self.deviations()?.pow2(), self.noise()?.unwrap_or(0.0), self.units()?)
    }

    /// The inverse of the covariance.
    pub fn precision(&self, cx: &Context) -> Result<Array2<f64>> {
        let along = self.deviations_of_density()?.recip().pow2();
        let across = self.noise()?.map_or(0.0, f64::recip);
        self.matrix(cx, along, across, self.divisors()?.map(|divisors| divisors.recip()))
    }

    /// The variance across the axes: (p - k) σ².
    pub(super) fn discarded(&self) -> Option<f64> {
        let [k, p] = self.counted_shape();
        self.noise_variance.map(|noise| noise * p.saturating_sub(k) as f64)
    }

    /// The noise variance, if the axes leave a direction for it.
    pub(super) fn noise(&self) -> Result<Option<f64>> {
        let [k, p] = self.counted_shape();
        if k >= p {
            return Ok(None);
        }
        let noise = self.noise_variance.ok_or(Error::Missing("noise_variance_"))?;
        require!(noise >= 0.0, "noise_variance_={noise} must be at least 0");
        Ok(Some(noise))
    }

    /// The deviations, or an error if the model has no density.
    fn deviations_of_density(&self) -> Result<Array1<f64>> {
        let [k, p] = self.counted_shape();
        require!(
            k <= p,
            "components_ has shape ({k}, {p}), but {p} features have at most {p} orthonormal axes"
        );
        let deviations = self.deviations()?;
        let noise = self.noise()?;
        let real = real_components(&deviations);
        let largest = deviations.fold(0.0, |a, &b| b.max(a));
        require!(
            noise.is_none_or(f64::is_normal) || largest == 0.0 || (1e-130..1e130).contains(&largest),
            "the noise variance is outside the range of float64, as X varies by about {largest:.0e}; rescale X"
        );
        let has_density = real == k && noise.is_none_or(|noise| noise > 0.0);
        require!(
            has_density || real > 0,
            "the model's covariance is singular: the data is constant, so it has no density or precision"
        );
        require!(
            has_density,
            "the model's covariance is singular: the data varies in only {real} of {p} directions, so it has no \
             density or precision; fit fewer than {real} components"
        );
        self.require_orthonormal(self.probe())?;
        Ok(deviations)
    }

    /// Tests V Vᵀ z = z (Freivalds, 1977), which costs as little as scoring one row.
    fn require_orthonormal(&self, z: Array1<f64>) -> Result<()> {
        require!(
            (self.gram_times(&z)? - &z).pow2().sum() <= SKEW * SKEW * z.dot(&z),
            "the rows of components_ must be orthonormal for Q, the likelihood and the precision"
        );
        Ok(())
    }

    /// Weights between 1 and 2 with no pattern that axes could share.
    fn probe(&self) -> Array1<f64> {
        Array1::from_shape_fn(self.components.dim()[0], |i| 1.0 + (i as f64 * TAU).fract())
    }

    /// V Vᵀ z, for the axes V.
    fn gram_times(&self, z: &Array1<f64>) -> Result<Array1<f64>> {
        ensure_room(2 * self.components.dim()[1])?;
        Ok(match self.float_type() {
            Precision::Single => gram_times::<f32>(self.components, z),
            Precision::Double => gram_times::<f64>(self.components, z),
        })
    }

    /// The matrix with these eigenvalues along the axes and across them, scaled on both sides.
    fn matrix(
        &self,
        cx: &Context,
        along: Array1<f64>,
        across: f64,
        scale: Option<Array1<f64>>,
    ) -> Result<Array2<f64>> {
        let axes = self.components.to_array()?;
        ensure_room(axes.len())?;
        let weighted = &axes * (along - across).insert_axis(Axis(1));
        let mut matrix = Cpu.combine(cx, None, &[axes.reversed_axes()], weighted.view())?;
        for (i, j) in (0..matrix.nrows()).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let cell = (matrix[[i, j]] + if i == j { across } else { 0.0 })
                * scale.as_ref().map_or(1.0, |scale| scale[i] * scale[j]);
            (matrix[[i, j]], matrix[[j, i]]) = (cell, cell);
        }
        Ok(matrix)
    }
}

/// It reads one row at a time, so the axes are never copied.
fn gram_times<T: Real>(axes: Dense, z: &Array1<f64>) -> Array1<f64> {
    let [k, p] = axes.dim();
    let mut buffer = vec![T::zero(); p];
    let mut each_axis = |visit: &mut dyn FnMut(usize, ArrayView1<T>)| {
        for i in 0..k {
            let row = axes.row_slice(i).unwrap_or_else(|| {
                axes.read_row(i, 0, &mut buffer);
                &buffer
            });
            visit(i, row.into());
        }
    };
    let mut sum = Array1::zeros(p);
    each_axis(&mut |i, axis| sum.scaled_add(T::of(z[i]), &axis));
    let mut image = Array1::zeros(k);
    each_axis(&mut |i, axis| image[i] = axis.dot(&sum).widen());
    image
}

/// How many components are not null.
pub(super) fn real_components(deviations: &Array1<f64>) -> usize {
    deviations.iter().filter(|&&deviation| deviation > 0.0).count()
}
