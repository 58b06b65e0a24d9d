//! The state of `IncrementalPCA` as one flat dictionary of numbers and arrays. Stored models hold it, so a change
//! here needs a new format version.

use numpy::ndarray::{Array1, Array2};
use pyo3::exceptions::{PyKeyError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{Accumulator, CheckedGram, Moments, Noise, Scatter, Substitution, Summary, Weight};

use crate::call::exception;
use crate::incremental::stream_solver;
use crate::record::{array, optional, optional_number, put, read_centre, write_centre};

pub fn write(py: Python, state: Accumulator) -> PyResult<Bound<PyDict>> {
    let record = PyDict::new(py);
    record.set_item("svd_solver", state.solver.name())?;
    record.set_item("epsilon_squares", state.epsilon_squares)?;
    record.set_item("all_single", state.all_single)?;
    put(&record, "waiting", state.waiting)?;
    state
        .column_epsilon_squares
        .map(|squares| put(&record, "column_epsilon_squares", squares))
        .transpose()?;
    // Weights are left out where they are all 1.
    if state.waiting_weights.iter().any(|&weight| weight != 1.0) {
        put(&record, "waiting_weights", Array1::from(state.waiting_weights))?;
    }
    state.feature_weights.map(|weights| put(&record, "feature_weight", weights)).transpose()?;
    state.halflife.map(|halflife| record.set_item("halflife", halflife)).transpose()?;
    let Some(Summary { moments, spread, gram, factor }) = state.summary else { return Ok(record) };
    record.set_item("rows", moments.rows)?;
    if moments.weight != Weight::of_rows(moments.rows) {
        record.set_item("weight", moments.weight.total)?;
        record.set_item("weight_pairs", moments.weight.pairs)?;
    }
    put(&record, "squares", moments.scatter.diagonal().to_owned())?;
    write_centre(&record, moments.centre)?;
    put(&record, "spread", spread)?;
    factor.map(|r| put(&record, "factor", r)).transpose()?;
    if let Some(CheckedGram { matrix, substitution, exposure, allowance }) = gram {
        put(&record, "gram", matrix)?;
        put(&record, "exposure", exposure)?;
        put(&record, "allowance", allowance)?;
        record.set_item("replaced_columns", substitution.columns)?;
        put(&record, "replacements", substitution.vectors)?;
    }
    Ok(record)
}

pub fn read(record: &Bound<PyAny>) -> PyResult<Accumulator> {
    let py = record.py();
    let state = read_unchecked(record).map_err(|error| {
        let is_damage = error.is_instance_of::<PyKeyError>(py)
            || error.is_instance_of::<PyTypeError>(py)
            || error.is_instance_of::<PyValueError>(py)
            || error.is_instance_of::<PyOverflowError>(py);
        if is_damage {
            PyValueError::new_err(format!("the stored state of this IncrementalPCA is damaged ({error})"))
        } else {
            error
        }
    })?;
    state.validate().map_err(exception)?;
    Ok(state)
}

fn read_unchecked(record: &Bound<PyAny>) -> PyResult<Accumulator> {
    let waiting: Array2<f64> = array(record, "waiting")?;
    let weights: Option<Array1<f64>> = optional(record, "waiting_weights")?;
    Ok(Accumulator {
        waiting_weights: weights.map_or_else(|| vec![1.0; waiting.nrows()], |weights| weights.to_vec()),
        feature_weights: optional(record, "feature_weight")?,
        halflife: optional_number(record, "halflife")?,
        solver: stream_solver(&record.get_item("svd_solver")?)?,
        summary: record.contains("rows")?.then(|| read_summary(record)).transpose()?,
        waiting,
        epsilon_squares: record.get_item("epsilon_squares")?.extract()?,
        column_epsilon_squares: optional(record, "column_epsilon_squares")?,
        all_single: record.get_item("all_single")?.extract()?,
    })
}

fn read_summary(record: &Bound<PyAny>) -> PyResult<Summary> {
    let rows = record.get_item("rows")?.extract()?;
    let weight = match optional_number(record, "weight")? {
        Some(total) => Weight { total, pairs: record.get_item("weight_pairs")?.extract()?, one: 1.0 },
        None => Weight::of_rows(rows),
    };
    let moments = Moments {
        rows,
        weight,
        centre: read_centre(record)?,
        scatter: Scatter::Diagonal(array(record, "squares")?),
        noise: Noise::default(),
    };
    let gram = optional(record, "gram")?.map(|matrix| {
        let substitution = Substitution {
            columns: record.get_item("replaced_columns")?.extract()?,
            vectors: array(record, "replacements")?,
        };
        PyResult::Ok(CheckedGram {
            matrix,
            substitution,
            exposure: array(record, "exposure")?,
            allowance: array(record, "allowance")?,
        })
    });
    Ok(Summary {
        moments,
        spread: array(record, "spread")?,
        gram: gram.transpose()?,
        factor: optional(record, "factor")?,
    })
}
