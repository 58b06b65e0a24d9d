//! Using a fitted model, which is borrowed from the estimator's attributes.

use numpy::PyUntypedArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seraplot::{Error, Gaussian, Precision, Projection, Quadratic};

use crate::arrays::{dense, export_finite, filled, largest, vector};
use crate::call::{Call, exception};
use crate::input::{Held, RowMap};
use crate::params::{count, flag, number};

/// `(components_, statistics)`, with no statistics for a truncated SVD.
#[derive(FromPyObject)]
pub struct Model<'py>(Bound<'py, PyUntypedArray>, Option<Statistics<'py>>);

/// `(mean_, scale_, singular_values_, noise_variance_, n_samples_, whiten)`.
#[derive(FromPyObject)]
struct Statistics<'py>(
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
);

impl Model<'_> {
    fn projection(&self) -> PyResult<Projection<'_>> {
        let mut projection = Projection {
            components: dense("components_", &self.0)?,
            mean: None,
            scale: None,
            whitening: None,
        };
        if let Some(Statistics(mean, scale, singular_values, _, samples, whiten)) = &self.1 {
            projection.mean = Some(vector("mean_", mean)?);
            projection.scale = Some(vector("scale_", scale)?);
            if flag("whiten", whiten)? {
                projection.whitening = Some(Projection::deviations(
                    &vector("singular_values_", singular_values)?,
                    count("n_samples_", samples)?,
                ));
            }
        }
        projection.checked().map_err(exception)
    }

    fn gaussian(&self) -> PyResult<Gaussian<'_>> {
        let Statistics(_, _, singular_values, noise, samples, _) =
            self.1.as_ref().ok_or_else(|| PyValueError::new_err("this needs a PCA"))?;
        let (noise, samples) = (number("noise_variance_", noise)?, count("n_samples_", samples)?);
        Gaussian::new(self.projection()?, &vector("singular_values_", singular_values)?, noise, samples)
            .map_err(exception)
    }

    fn precision(&self) -> PyResult<Precision> {
        Ok(dense("components_", &self.0)?.stored().precision())
    }

    /// The result is float32 if the model and the data both are.
    fn map_rows<'py>(
        &self,
        py: Python<'py>,
        x: &Held,
        map: RowMap,
        call: &Call,
        first_row: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let input = x.input()?;
        let shape = (input.shape()[0], if let RowMap::Affine(map) = &map { map.weights.dim()[0] } else { 1 });
        let precision = if self.precision()? == Precision::Single {
            input.element().precision()
        } else {
            Precision::Double
        };
        let explain = |error| explain(error, &map, precision, first_row);
        #[cfg(feature = "cuda")]
        if let crate::input::Input::Cuda(data) = input
            && let Some(result) = data.filled(py, shape, precision, |out| {
                call.run(py, |cx| data.map_rows(cx, &map, out).map_err(explain))
            })?
        {
            return Ok(result);
        }
        if precision == Precision::Single {
            filled::<f32>(py, shape, |out| {
                call.run(py, |cx| input.map_rows(cx, &map, out.into()).map_err(explain))
            })
        } else {
            filled::<f64>(py, shape, |out| {
                call.run(py, |cx| input.map_rows(cx, &map, out.into()).map_err(explain))
            })
        }
    }
}

/// Adds what a pass cannot know: where its rows begin, and that the model's own factors overflow.
fn explain(error: Error, map: &RowMap, precision: Precision, first_row: usize) -> Error {
    let (RowMap::Affine(map) | RowMap::Quadratic(Quadratic { map, .. })) = map;
    let (mut factors, largest) = (map.reading.scale.iter().chain(&map.gain).flatten(), largest(precision));
    match error {
        Error::Invalid(_) if factors.any(|&factor| factor > largest) => Error::Invalid(format!(
            "X varies too little: the model divides by a standard deviation below {:.1e}, whose reciprocal \
             overflows the float type; rescale X",
            largest.recip()
        )),
        other => other.below_row(first_row),
    }
}

/// Data to scores, or back. Errors count rows from `first_row`.
#[pyfunction]
pub fn project<'py>(
    py: Python<'py>,
    model: Model,
    inverse: bool,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let projection = model.projection()?;
    model.map_rows(
        py,
        &x,
        RowMap::Affine(if inverse { projection.backward() } else { projection.forward() }),
        &call,
        first_row,
    )
}

/// One column of "t2", "q" or "log_likelihood".
#[pyfunction]
pub fn measure<'py>(
    py: Python<'py>,
    model: Model,
    what: &str,
    call: Call,
    x: Held,
    first_row: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let form = match what {
        "t2" => model.gaussian()?.hotelling(),
        "q" => model.gaussian()?.residual(),
        _ => model.gaussian()?.log_likelihood().map_err(exception)?,
    };
    model.map_rows(py, &x, RowMap::Quadratic(form), &call, first_row)
}

/// The model's "covariance", "precision" or "loadings".
#[pyfunction]
pub fn model_matrix<'py>(
    py: Python<'py>,
    model: Model,
    what: &str,
    call: Call,
) -> PyResult<Bound<'py, PyAny>> {
    let gaussian = model.gaussian()?;
    let matrix = call.run(py, |cx| match what {
        "covariance" => gaussian.covariance(cx),
        "precision" => gaussian.precision(cx),
        _ => gaussian.loadings(),
    });
    export_finite(py, &format!("the entries of the {what}"), matrix?, model.precision()?)
}

/// The limits of T² and Q, given Q on the reference rows.
#[pyfunction]
pub fn control_limits(
    model: Model,
    reference: &Bound<PyAny>,
    confidence: &Bound<PyAny>,
) -> PyResult<(f64, f64)> {
    let limits =
        model.gaussian()?.control_limits(vector("Q", reference)?.view(), number("confidence", confidence)?);
    limits.map(|limits| (limits.t2, limits.q)).map_err(exception)
}
