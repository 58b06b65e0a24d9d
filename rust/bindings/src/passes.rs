//! The wire format of a pass over blocks of rows: a [`Request`] and a [`Partial`] as dictionaries of arrays, which
//! can travel to a worker and back. Nothing is stored in it, so it may change in any release.

use std::sync::Arc;

use numpy::ndarray::Array1;
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice};
use seraplot::{
    Centring, Context, Dither, Fill, GapPass, GapSums, Gaps, InstructionSet, Moments, Noise, Operator, Order,
    Partial, Pass, Precision, Reading, Request, RowWeights, Scatter, Weight,
};

use crate::arrays::owned;
use crate::call::{Call, exception};
use crate::input::{Held, Job};
use crate::record::{array, flag, optional, put, read_centre, write_centre};

/// Only "pass" is always needed. Without the other keys, X is read as it is, in float64.
pub fn write_request(py: Python, Request { pass, reading }: Request) -> PyResult<Bound<PyDict>> {
    let record = PyDict::new(py);
    let (name, matrix) = match pass {
        Pass::Moments(Order::Diagonal) => ("diagonal", None),
        Pass::Moments(Order::Full) => ("full", None),
        Pass::Extent => ("extent", None),
        Pass::Times(q) => ("times", Some(q)),
        Pass::Normal(q) => ("normal", Some(q)),
        Pass::Factor(q) => ("factor", q),
        Pass::Residual(axes) => ("residual", Some(axes)),
        Pass::Gaps(GapPass { marker, sums }) => {
            record.set_item("gap_marker", marker)?;
            match sums {
                GapSums::Census => ("census", None),
                GapSums::Factors(loadings) => ("factors", Some(loadings)),
                GapSums::Unrestricted(precision) => ("unrestricted", Some(precision)),
            }
        }
    };
    record.set_item("pass", name)?;
    record.set_item("single", reading.precision == Precision::Single)?;
    record.set_item("quantized", reading.quantized.is_some())?;
    record.set_item("implicit", matches!(reading.centring, Centring::Implicit(_)))?;
    if let Centring::Explicit(centre) | Centring::Implicit(centre) = reading.centring {
        write_centre(&record, centre)?;
    }
    reading.scale.map(|scale| put(&record, "scale", scale)).transpose()?;
    record.set_item("masked", reading.masked)?;
    if let Some(weights) = reading.weights {
        record.set_item("roots", PyArray1::from_slice(py, weights.roots()))?;
        record.set_item("one", weights.weight().one)?;
    }
    if let Some(Gaps { marker, fill }) = reading.gaps.as_deref() {
        record.set_item("marker", marker)?;
        if let Fill::Values(values) = fill {
            put(&record, "fill", values.clone())?;
        }
    }
    matrix.map(|matrix| put(&record, "matrix", matrix)).transpose()?;
    Ok(record)
}

fn read_gaps(record: &Bound<PyAny>) -> PyResult<Arc<Gaps>> {
    let fill = optional(record, "fill")?.map_or(Fill::Indicator, Fill::Values);
    Ok(Arc::new(Gaps { marker: record.get_item("marker")?.extract()?, fill }))
}

/// The weights of a block. Only its own are copied.
fn read_weights(record: &Bound<PyAny>, first_row: usize, rows: usize) -> PyResult<RowWeights> {
    let own = PySlice::new(record.py(), first_row as isize, (first_row + rows) as isize, 1);
    let roots: Array1<f64> = owned("roots", &record.get_item("roots")?.get_item(own)?)?;
    if roots.len() != rows {
        return Err(PyValueError::new_err("X has more rows than it declares, and than there are weights"));
    }
    RowWeights::of(roots.iter().copied(), record.get_item("one")?.extract()?).map_err(exception)
}

/// It leaves out the weights, which each block reads for itself.
fn read_request(record: &Bound<PyAny>) -> PyResult<Request> {
    let gaps =
        |sums| PyResult::Ok(Pass::Gaps(GapPass { marker: record.get_item("gap_marker")?.extract()?, sums }));
    let pass = match &*record.get_item("pass")?.extract::<String>()? {
        "diagonal" => Pass::Moments(Order::Diagonal),
        "full" => Pass::Moments(Order::Full),
        "extent" => Pass::Extent,
        "times" => Pass::Times(array(record, "matrix")?),
        "normal" => Pass::Normal(array(record, "matrix")?),
        "factor" => Pass::Factor(optional(record, "matrix")?),
        "residual" => Pass::Residual(array(record, "matrix")?),
        "census" => gaps(GapSums::Census)?,
        "factors" => gaps(GapSums::Factors(array(record, "matrix")?))?,
        "unrestricted" => gaps(GapSums::Unrestricted(array(record, "matrix")?))?,
        other => return Err(PyValueError::new_err(format!("unknown pass {other:?}"))),
    };
    let centring = match (record.contains("origin")?, flag(record, "implicit")?) {
        (false, _) => Centring::None,
        (true, false) => Centring::Explicit(read_centre(record)?),
        (true, true) => Centring::Implicit(read_centre(record)?),
    };
    let reading = Reading {
        centring,
        scale: optional(record, "scale")?,
        transposed: false,
        precision: if flag(record, "single")? { Precision::Single } else { Precision::Double },
        quantized: flag(record, "quantized")?.then(Dither::default),
        weights: None,
        gaps: record.contains("marker")?.then(|| read_gaps(record)).transpose()?,
        masked: flag(record, "masked")?,
    };
    Ok(Request { pass, reading })
}

fn write_partial(py: Python, partial: Partial) -> PyResult<Bound<PyDict>> {
    let record = PyDict::new(py);
    match partial {
        Partial::Moments(Moments { rows, weight, centre, scatter, noise }) => {
            record.set_item("weight", weight.total)?;
            record.set_item("pairs", weight.pairs)?;
            record.set_item("one", weight.one)?;
            record.set_item("rows", rows)?;
            write_centre(&record, centre)?;
            put(&record, "peak_noise", Array1::from(noise.peaks))?;
            record.set_item("row_noise", noise.row)?;
            record.set_item("column_noise", noise.column)?;
            record.set_item("integer_sums", noise.has_integer_sums)?;
            match scatter {
                Scatter::Diagonal(squares) => put(&record, "squares", squares),
                Scatter::Full(matrix) => put(&record, "scatter", matrix),
            }
        }
        Partial::Extent([low, high]) => put(&record, "low", low).and(put(&record, "high", high)),
        Partial::Rows(runs) => {
            record.set_item("runs", Vec::from_iter(runs.into_iter().map(|run| run.into_pyarray(py))))
        }
        Partial::Sum(sum) => put(&record, "sum", sum),
        Partial::Factor(r) => put(&record, "factor", r),
    }?;
    Ok(record)
}

pub fn read_partial(record: &Bound<PyAny>) -> PyResult<Partial> {
    if let Some(sum) = optional(record, "sum")? {
        return Ok(Partial::Sum(sum));
    }
    if let Some(r) = optional(record, "factor")? {
        return Ok(Partial::Factor(r));
    }
    if let Some(low) = optional(record, "low")? {
        return Ok(Partial::Extent([low, array(record, "high")?]));
    }
    if record.contains("runs")? {
        return record
            .get_item("runs")?
            .try_iter()?
            .map(|run| owned("rows", &run?))
            .collect::<PyResult<_>>()
            .map(Partial::Rows);
    }
    let scatter = match optional(record, "squares")? {
        Some(squares) => Scatter::Diagonal(squares),
        None => Scatter::Full(array(record, "scatter")?),
    };
    let number = |key| record.get_item(key)?.extract();
    let peaks: Array1<f64> = array(record, "peak_noise")?;
    let noise = Noise {
        peaks: peaks.to_vec(),
        row: number("row_noise")?,
        column: number("column_noise")?,
        has_integer_sums: flag(record, "integer_sums")?,
    };
    Ok(Partial::Moments(Moments {
        rows: record.get_item("rows")?.extract()?,
        weight: Weight { total: number("weight")?, pairs: number("pairs")?, one: number("one")? },
        centre: read_centre(record)?,
        scatter,
        noise,
    }))
}

struct OnBlock<'a> {
    request: &'a Request,
    first_row: usize,
    weights: Option<RowWeights>,
}

impl Job for OnBlock<'_> {
    type Output = Partial;

    fn run(self, cx: &Context, op: &impl Operator) -> seraplot::Result<Partial> {
        self.request.run(cx, op, self.first_row, self.weights)
    }
}

fn merge(
    cx: &Context,
    request: &Request,
    earlier: Option<Partial>,
    later: Partial,
) -> seraplot::Result<Partial> {
    match earlier {
        Some(earlier) => request.merge(cx, earlier, later),
        None => Ok(later),
    }
}

/// The partial result of consecutive blocks, given as pairs `(number of the first row, block)`. It holds one
/// block at a time.
#[pyfunction]
pub fn run_pass<'py>(
    request: &Bound<'py, PyAny>,
    blocks: &Bound<PyAny>,
    call: Call,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let record = request;
    let (py, request) = (record.py(), &read_request(record)?);
    let merged = blocks.try_iter()?.try_fold(None, |earlier, pair| {
        let (first_row, x): (usize, Held) = pair?.extract()?;
        let input = x.input()?;
        let weights = record
            .contains("roots")?
            .then(|| read_weights(record, first_row, input.shape()[0]))
            .transpose()?;
        call.run(py, |cx| {
            merge(cx, request, earlier, input.run(cx, OnBlock { request, first_row, weights })?)
        })
        .map(Some)
    })?;
    merged.map(|partial| write_partial(py, partial)).transpose()
}

/// The partial result of consecutive runs of rows.
#[pyfunction]
pub fn merge_passes<'py>(
    request: &Bound<'py, PyAny>,
    partials: &Bound<PyAny>,
) -> PyResult<Option<Bound<'py, PyDict>>> {
    let (py, request) = (request.py(), &read_request(request)?);
    let cx = &Context::new(1, InstructionSet::widest(), None);
    let merged = partials.try_iter()?.try_fold(None, |earlier, later| {
        let later = read_partial(&later?)?;
        py.detach(|| merge(cx, request, earlier, later)).map(Some).map_err(exception)
    })?;
    merged.map(|partial| write_partial(py, partial)).transpose()
}
