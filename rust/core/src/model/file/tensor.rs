//! An array of a model's file.

use std::borrow::Cow;
use std::io::Read;

use bytemuck::Pod;
use ndarray::{Array1, ArrayD, Ix2};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, View};

use crate::base::{Error, Result, buffer};
use crate::data::Dense;

const _: () = assert!(cfg!(target_endian = "little"), "values are copied to and from files as they lie");

/// An array in one of the types that the format has.
#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    /// float32.
    Single(ArrayD<f32>),
    /// float64.
    Double(ArrayD<f64>),
    /// int64.
    Integer(ArrayD<i64>),
}

macro_rules! in_any_type {
    ($tensor:expr, $array:ident => $result:expr) => {
        match $tensor {
            Tensor::Single($array) => $result,
            Tensor::Double($array) => $result,
            Tensor::Integer($array) => $result,
        }
    };
}

impl Tensor {
    /// Reads the next bytes of a file.
    pub(super) fn read(name: &str, info: &TensorInfo, file: &mut impl Read) -> Result<Self> {
        match info.dtype {
            Dtype::F32 => read_array(&info.shape, file).map(Self::Single),
            Dtype::F64 => read_array(&info.shape, file).map(Self::Double),
            Dtype::I64 => read_array(&info.shape, file).map(Self::Integer),
            other => Err(Error::Invalid(format!("{name} has the type {other}, not F32, F64 or I64"))),
        }
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        in_any_type!(self, array => array.shape())
    }

    pub(super) fn is_finite(&self) -> bool {
        match self {
            Self::Single(array) => array.fold(true, |all, value| all & value.is_finite()),
            Self::Double(array) => array.fold(true, |all, value| all & value.is_finite()),
            Self::Integer(_) => true,
        }
    }

    pub(super) fn to_vector(&self) -> Array1<f64> {
        match self {
            Self::Single(array) => array.iter().map(|&value| value.into()).collect(),
            Self::Double(array) => array.iter().copied().collect(),
            Self::Integer(array) => array.iter().map(|&value| value as f64).collect(),
        }
    }

    pub(super) fn matrix(&self, name: &str) -> Result<Dense<'_>> {
        let matrix = match self {
            Self::Single(array) => array.view().into_dimensionality::<Ix2>().ok().map(Dense::from),
            Self::Double(array) => array.view().into_dimensionality::<Ix2>().ok().map(Dense::from),
            Self::Integer(_) => None,
        };
        matrix.ok_or_else(|| Error::Invalid(format!("{name} must be a matrix of float32 or float64")))
    }
}

impl View for &Tensor {
    fn dtype(&self) -> Dtype {
        match self {
            Tensor::Single(_) => Dtype::F32,
            Tensor::Double(_) => Dtype::F64,
            Tensor::Integer(_) => Dtype::I64,
        }
    }

    fn shape(&self) -> &[usize] {
        Tensor::shape(self)
    }

    fn data(&self) -> Cow<'_, [u8]> {
        in_any_type!(self, array => row_major_bytes(array))
    }

    fn data_len(&self) -> usize {
        in_any_type!(self, array => array.len()) * self.dtype().bitsize() / 8
    }
}

fn read_array<T: Pod>(shape: &[usize], file: &mut impl Read) -> Result<ArrayD<T>> {
    let mut values = buffer::<T>(shape.iter().product())?;
    file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Ok(ArrayD::from_shape_vec(shape, values).expect("the buffer has the array's size"))
}

fn row_major_bytes<T: Pod>(array: &ArrayD<T>) -> Cow<'_, [u8]> {
    match array.as_slice() {
        Some(values) => bytemuck::cast_slice(values).into(),
        None => array.iter().flat_map(bytemuck::bytes_of).copied().collect(),
    }
}
