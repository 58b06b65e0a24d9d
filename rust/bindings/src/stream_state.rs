//! The state of `IncrementalPCA` as a dictionary of numbers and arrays. Stored models hold it, so a change
//! here needs a new format version.
//!
//! Older formats have `waiting` rows in place of the number of `features`. They are read, and never written.

use numpy::ndarray::{Array1, Array2};
use pyo3::exceptions::{PyKeyError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seraplot::{Accumulator, CheckedGram, Marginals, Moments, Noise, Scatter, Substitution, Summary, Weight};

use crate::call::exception;
use crate::incremental::stream_solver;
use crate::record::{array, optional, optional_number, put, read_centre, write_centre};

/// Takes a state that has been [summarized](Accumulator::summarized).
pub fn write(py: Python, state: Accumulator) -> PyResult<Bound<PyDict>> {
    let record = PyDict::new(py);
    record.set_item("svd_solver", state.solver.name())?;
    record.set_item("epsilon_squares", state.epsilon_squares)?;
    record.set_item("all_single", state.all_single)?;
    record.set_item("features", state.shape()[1])?;
    state
        .column_epsilon_squares
        .map(|squares| put(&record, "column_epsilon_squares", squares))
        .transpose()?;
    state.feature_weights.map(|weights| put(&record, "feature_weight", weights)).transpose()?;
    state.halflife.map(|halflife| record.set_item("halflife", halflife)).transpose()?;
    let Some(Summary { marginals, recent, gram, factor }) = state.summary else { return Ok(record) };
    write_marginals(&record, marginals)?;
    if let Some(recent) = recent {
        let inner = PyDict::new(py);
        write_marginals(&inner, recent)?;
        record.set_item("recent", inner)?;
    }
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

fn write_marginals(record: &Bound<PyDict>, marginals: Marginals) -> PyResult<()> {
    let Marginals { moments, spread, longest_sum } = marginals;
    record.set_item("longest_sum", longest_sum)?;
    record.set_item("rows", moments.rows)?;
    // Weights are left out where they are all 1.
    if moments.weight != Weight::of_rows(moments.rows) {
        record.set_item("weight", moments.weight.total)?;
        record.set_item("weight_pairs", moments.weight.pairs)?;
    }
    put(record, "squares", moments.scatter.diagonal().to_owned())?;
    write_centre(record, moments.centre)?;
    put(record, "spread", spread)
}

pub fn read(record: &Bound<PyAny>) -> PyResult<Accumulator> {
    let py = record.py();
    let mut state = read_unchecked(record).map_err(|error| {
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
    if is_older(record)? {
        state.summary.iter_mut().for_each(Summary::forget_origin);
    }
    Ok(state)
}

fn is_older(record: &Bound<PyAny>) -> PyResult<bool> {
    record.contains("waiting")
}

fn read_unchecked(record: &Bound<PyAny>) -> PyResult<Accumulator> {
    let waiting: Array2<f64> = match is_older(record)? {
        true => array(record, "waiting")?,
        false => Array2::zeros((0, record.get_item("features")?.extract::<u32>()? as usize)),
    };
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

fn read_marginals(record: &Bound<PyAny>) -> PyResult<Marginals> {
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
    let longest_sum = optional_number(record, "longest_sum")?.unwrap_or(0.0);
    Ok(Marginals { moments, spread: array(record, "spread")?, longest_sum })
}

fn read_summary(record: &Bound<PyAny>) -> PyResult<Summary> {
    let marginals = read_marginals(record)?;
    let recent = match is_older(record)? {
        // No column counts as stuck until later rows show it.
        true => record.contains("halflife")?.then(|| marginals.clone()),
        false => {
            record.contains("recent")?.then(|| read_marginals(&record.get_item("recent")?)).transpose()?
        }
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
    Ok(Summary { marginals, recent, gram: gram.transpose()?, factor: optional(record, "factor")? })
}
