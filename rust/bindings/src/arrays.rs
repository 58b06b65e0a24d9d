//! NumPy arrays in and out.

use numpy::ndarray::{Array, Array1, ArrayViewMut2, Dimension};
use numpy::{
    AllowTypeChange, IntoPyArray, PyArray2, PyArrayDescr, PyArrayDescrMethods, PyArrayLikeDyn,
    PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use seraplot::{Dense, Element, Floats, Output, Precision};

use crate::call::{Call, exception};

pub fn element(dtype: &Bound<PyArrayDescr>) -> PyResult<Element> {
    use Element::*;
    let found = match (dtype.kind(), dtype.itemsize()) {
        (b'b', 1) => Some(Bool),
        (b'u', size) => [U8, U16, U32, U64].into_iter().find(|element| element.size() == size),
        (b'i', size) => [I8, I16, I32, I64].into_iter().find(|element| element.size() == size),
        (b'f', size) => [F16, F32, F64].into_iter().find(|element| element.size() == size),
        // NumPy has no bfloat16. `_input.half.bfloat16_cells` makes this stand-in.
        (b'V', 2) => {
            match dtype.getattr("metadata")?.get_item("fraction_bits").and_then(|bits| bits.extract()) {
                Ok(7) => Some(BF16),
                Ok(fraction_bits) => Some(WidenedF8 { fraction_bits }),
                Err(_) => None,
            }
        }
        _ => None,
    };
    found.ok_or_else(|| PyTypeError::new_err(format!("cannot read values of dtype {dtype}")))
}

/// The cells of an array in place. It goes by bytes, because strides need not be multiples of the item size.
pub fn view<'a>(
    array: &'a Bound<PyUntypedArray>,
    shape: [usize; 2],
    strides: [isize; 2],
) -> PyResult<Dense<'a>> {
    let dtype = array.dtype();
    // SAFETY: callers pass the array's own shape and strides, and NumPy keeps the cells alive.
    let cells = unsafe {
        let start = (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        Dense::from_raw(start.cast_const().cast(), shape, strides, element(&dtype)?)
    };
    Ok(if dtype.is_native_byteorder() == Some(false) { cells.byte_swapped() } else { cells })
}

pub fn dense<'a>(name: &str, array: &'a Bound<PyUntypedArray>) -> PyResult<Dense<'a>> {
    let (&[rows, columns], &[row_stride, column_stride]) = (array.shape(), array.strides()) else {
        return Err(PyValueError::new_err(format!("{name} must have 2 dimensions, not {}", array.ndim())));
    };
    view(array, [rows, columns], [row_stride, column_stride])
}

/// A float64 copy of anything that is a vector.
pub fn vector(name: &str, value: &Bound<PyAny>) -> PyResult<Array1<f64>> {
    match value.cast::<PyUntypedArray>().ok().filter(|array| array.ndim() == 1) {
        Some(array) => {
            // The core makes a few more copies of a model's vector, unchecked.
            seraplot::ensure_room(array.len().saturating_mul(8)).map_err(exception)?;
            Ok(view(array, [1, array.len()], [0, array.strides()[0]])?.row_to_array(0))
        }
        None => owned(name, value),
    }
}

/// A float64 copy of an array with this many dimensions.
pub fn owned<D: Dimension>(name: &str, value: &Bound<PyAny>) -> PyResult<Array<f64, D>> {
    let mut array: PyArrayLikeDyn<f64, AllowTypeChange> = value.extract()?;
    // A view needs an aligned address, and NumPy calls an empty array aligned wherever it points.
    if !array.is_aligned() || array.is_empty() {
        array = array.call_method0("copy")?.extract()?;
    }
    let view = array.as_array().into_dimensionality::<D>();
    let wanted = D::NDIM.unwrap_or_default();
    let view = view.map_err(|_| {
        PyValueError::new_err(format!("{name} must have {wanted} dimension(s), not {}", array.ndim()))
    })?;
    seraplot::ensure_room(view.len()).map_err(exception)?;
    Ok(view.as_standard_layout().into_owned())
}

/// Hands a result to NumPy in the model's precision.
pub fn export<D: Dimension>(
    py: Python,
    values: Array<f64, D>,
    precision: Precision,
) -> PyResult<Bound<PyAny>> {
    if precision == Precision::Double {
        return Ok(values.into_pyarray(py).into_any());
    }
    let narrow = seraplot::zeros::<f32>(1, values.len()).map_err(exception)?;
    let mut narrow = narrow.into_shape_with_order(values.raw_dim()).expect("the sizes match");
    narrow.zip_mut_with(&values, |narrow, &value| *narrow = value as f32);
    Ok(narrow.into_pyarray(py).into_any())
}

/// [`export`] for a matrix that may be as large as X, which the call's threads convert.
pub fn export_matrix<'py>(
    py: Python<'py>,
    call: &Call,
    values: impl Into<Floats>,
    precision: Precision,
) -> PyResult<Bound<'py, PyAny>> {
    /// Fewer cells do not repay releasing the GIL.
    const LARGE: usize = 1 << 16;
    let values = match values.into() {
        Floats::Single(values) => return Ok(values.into_pyarray(py).into_any()),
        Floats::Double(values) => values,
    };
    if precision == Precision::Double || values.len() < LARGE {
        return export(py, values, precision);
    }
    let narrow = call.run(py, move |cx| seraplot::converted::<f64, f32>(cx, values.view()))?;
    Ok(narrow.into_pyarray(py).into_any())
}

/// The largest finite number.
pub fn largest(precision: Precision) -> f64 {
    if precision == Precision::Single { f32::MAX.into() } else { f64::MAX }
}

/// [`export`] for values that are of no use once they overflow. `what` names them, in the plural.
pub fn export_finite<'py, D: Dimension>(
    py: Python<'py>,
    what: &str,
    values: Array<f64, D>,
    precision: Precision,
) -> PyResult<Bound<'py, PyAny>> {
    let largest = largest(precision);
    // Without an early exit the scan vectorises.
    if values.fold(true, |all, value| all & (value.abs() <= largest)) {
        return export(py, values, precision);
    }
    Err(PyValueError::new_err(format!("{what} exceed {largest:.1e}, the limit of the float type; rescale X")))
}

/// A new matrix that `fill` writes. NumPy allocates it, which gives huge pages, and `MemoryError` if it cannot.
pub fn filled<'py>(
    py: Python<'py>,
    shape: (usize, usize),
    precision: Precision,
    fill: impl FnOnce(Output) -> PyResult<()>,
) -> PyResult<Bound<'py, PyAny>> {
    match precision {
        Precision::Single => filled_in::<f32>(py, shape, |out| fill(out.into())),
        Precision::Double => filled_in::<f64>(py, shape, |out| fill(out.into())),
    }
}

fn filled_in<'py, T: numpy::Element>(
    py: Python<'py>,
    shape: (usize, usize),
    fill: impl FnOnce(ArrayViewMut2<T>) -> PyResult<()>,
) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((shape, T::get_dtype(py)))?;
    let start = array.cast::<PyArray2<T>>()?.data();
    // SAFETY: the array is new, row-major and not yet shared, and any bits are a valid float.
    fill(unsafe { ArrayViewMut2::from_shape_ptr(shape, start) })?;
    Ok(array)
}
