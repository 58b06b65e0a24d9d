//! Everything that can go wrong, in words that name the cause.

use std::io;
use std::path::PathBuf;

/// The crate's result type.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A parameter or an input is out of range or of the wrong shape.
    #[error("{0}")]
    Invalid(String),
    /// A model lacks this field, which the call needs.
    #[error("the model has no {0}")]
    Missing(&'static str),
    /// A cell of the data is NaN or infinite.
    #[error("X holds {} at row {row}, column {column}", if value.is_nan() { "NaN" } else { "infinity" })]
    NotFinite {
        /// The cell's row.
        row: usize,
        /// The cell's column.
        column: usize,
        /// What it holds.
        value: f64,
    },
    /// The memory that a step needs cannot be had.
    #[error("cannot allocate {:.1} MiB", *.0 as f64 / (1 << 20) as f64)]
    OutOfMemory(u128),
    /// The same on a GPU. The size is 0 if a library of NVIDIA's did not tell it.
    #[error("{}", match .0 {
        0 => "CUDA ran out of memory".into(),
        &bytes => format!("cannot allocate {:.1} MiB of GPU memory", bytes as f64 / (1 << 20) as f64),
    })]
    OutOfDeviceMemory(usize),
    /// A library or a device is missing or has failed.
    #[error("{0}")]
    Runtime(String),
    /// A file cannot be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file, as the caller named it.
        path: PathBuf,
        /// The system's error, with its code.
        source: io::Error,
    },
    /// Another thread of the same call failed, or the caller asked to stop.
    #[error("cancelled")]
    Cancelled,
    /// An error from an [`Operator`](crate::Operator) or [`Observer`](crate::Observer) outside this crate.
    #[error(transparent)]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
}

/// The function that was given the path adds it.
impl From<io::Error> for Error {
    fn from(source: io::Error) -> Self {
        Self::Io { path: PathBuf::new(), source }
    }
}

impl Error {
    /// The same error about a block whose first row has this number in the whole.
    pub fn below_row(self, first_row: usize) -> Self {
        match self {
            Self::NotFinite { row, column, value } => Self::NotFinite { row: first_row + row, column, value },
            other => other,
        }
    }

    /// Finite input gave a result that is not finite.
    pub(crate) fn overflow<T>() -> Self {
        let bits = 8 * size_of::<T>();
        Self::Invalid(format!(
            "the result is not finite: X is too large for float{bits}, or the model holds NaN"
        ))
    }
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::base::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
