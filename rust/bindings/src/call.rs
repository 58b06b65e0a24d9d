//! Running the core without the GIL, while signals and progress still reach Python.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use seraplot::{Context, Error, Event, InstructionSet, Observer};

use crate::threads::{instruction_set, thread_count};
use crate::timeline::projected_if_asked;

/// How often a running call takes the GIL.
const POLL: Duration = Duration::from_millis(50);

/// The settings of one call, from the Python record `Call`.
pub struct Call {
    threads: usize,
    simd: InstructionSet,
    /// Called with `("pass", done, total)` or `("step", steps, residual)`.
    progress: Option<Py<PyAny>>,
    polled: Mutex<Instant>,
}

impl<'py> FromPyObject<'_, 'py> for Call {
    type Error = PyErr;

    fn extract(record: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let py = record.py();
        Ok(Self {
            threads: thread_count(&record.getattr(intern!(py, "n_jobs"))?)?,
            simd: instruction_set()?,
            progress: record.getattr(intern!(py, "progress"))?.extract()?,
            polled: Instant::now().into(),
        })
    }
}

impl Observer for Call {
    fn notify(&self, event: Event) -> seraplot::Result<()> {
        let mut polled = self.polled.lock().expect("only the calling thread takes this lock");
        let milestone = match event {
            Event::Pass { done, total } => done == total,
            Event::Step { .. } => true,
            Event::Busy => false,
        };
        if polled.elapsed() < POLL && !(milestone && self.progress.is_some()) {
            return Ok(());
        }
        let told = Python::attach(|py| {
            match (&self.progress, event) {
                (Some(progress), Event::Pass { done, total }) => {
                    drop(progress.call1(py, ("pass", done, total))?)
                }
                (Some(progress), Event::Step { steps, residual }) => {
                    drop(progress.call1(py, ("step", steps, residual))?)
                }
                _ => {}
            }
            py.check_signals()
        });
        *polled = Instant::now();
        told.map_err(foreign)
    }
}

impl Call {
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&Context) -> seraplot::Result<T> + Send,
    ) -> PyResult<T> {
        let result = py.detach(|| {
            catch_unwind(AssertUnwindSafe(|| {
                work(&projected_if_asked(Context::new(self.threads, self.simd, Some(self))))
            }))
        });
        let explain = |panic: Box<dyn std::any::Any + Send>| {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            PyRuntimeError::new_err(format!(
                "internal error in seraplot: {}",
                message.unwrap_or("no message")
            ))
        };
        result.map_err(explain)?.map_err(exception)
    }
}

/// Carries a Python exception through the core.
pub fn foreign(error: PyErr) -> Error {
    Error::Foreign(Box::new(error))
}

pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) | Error::NotFinite { .. } => PyValueError::new_err(error.to_string()),
        Error::Missing(name) => Python::attach(|py| {
            let error = py.import("seraplot._model").and_then(|model| model.call_method1("missing", (name,)));
            error.map_or_else(|failure| failure, PyErr::from_value)
        }),
        Error::OutOfMemory(_) | Error::OutOfDeviceMemory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Runtime(_) | Error::Cancelled => PyRuntimeError::new_err(error.to_string()),
        Error::Io { ref path, ref source } => match source.raw_os_error() {
            Some(code) => {
                let reason = source.to_string().replace(&format!(" (os error {code})"), "");
                // Python picks the subclass. On Windows it derives `errno` from the last argument.
                PyOSError::new_err((code, reason, path.clone().into_os_string(), code))
            }
            None => PyOSError::new_err(error.to_string()),
        },
        Error::Foreign(inner) => {
            inner.downcast().map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |ours| *ours)
        }
    }
}
