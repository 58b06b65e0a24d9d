//! How many threads a call gets, and which instruction set.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seraplot::InstructionSet;

use crate::params::integer;

fn cores() -> usize {
    static CORES: AtomicUsize = AtomicUsize::new(0);
    cached(&CORES, seraplot::available_cores)
}

static LIMIT: AtomicUsize = AtomicUsize::new(0);

/// The threads of a call without `n_jobs`.
fn limit() -> usize {
    cached(&LIMIT, || {
        let asked = std::env::var("OMP_NUM_THREADS")
            .ok()
            .and_then(|list| list.split(',').next()?.trim().parse().ok());
        asked.filter(|&threads| threads > 0).map_or(cores(), |threads: usize| threads.min(cores()))
    })
}

/// The count in `cell`, where 0 means that it is still to be found. threadpoolctl calls without the GIL, so a
/// forked child could find a lock held.
fn cached(cell: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if cell.load(Relaxed) == 0 {
        // A count that was set meanwhile stays.
        let _ = cell.compare_exchange(0, find(), Relaxed, Relaxed);
    }
    cell.load(Relaxed)
}

/// For threadpoolctl, which finds libraries by their symbols.
#[unsafe(no_mangle)]
extern "C" fn seraplot_get_threads() -> i32 {
    limit() as i32
}

#[unsafe(no_mangle)]
extern "C" fn seraplot_set_threads(threads: i32) {
    LIMIT.store((threads.max(1) as usize).min(cores()), Relaxed);
}

/// The threads that `n_jobs` stands for. As in joblib, -1 is every core and -2 all but one.
#[pyfunction]
pub fn thread_count(n_jobs: &Bound<PyAny>) -> PyResult<usize> {
    if n_jobs.is_none() {
        return Ok(limit());
    }
    match integer("n_jobs", n_jobs)? {
        0 => Err(PyValueError::new_err("n_jobs=0 means no threads; use None, a positive number or -1")),
        jobs if jobs > 0 => Ok(jobs as usize),
        jobs => Ok((cores() as i64 + 1 + jobs).max(1) as usize),
    }
}

/// The names that `SERAPLOT_SIMD` can have on this CPU, fastest first.
#[pyfunction]
pub fn instruction_sets() -> Vec<&'static str> {
    InstructionSet::available().into_iter().map(|(name, _)| name).collect()
}

pub fn instruction_set() -> PyResult<InstructionSet> {
    static CHOICE: LazyLock<Result<InstructionSet, String>> = LazyLock::new(|| {
        let Ok(asked) = std::env::var("SERAPLOT_SIMD") else { return Ok(InstructionSet::widest()) };
        let found = InstructionSet::available().into_iter().find(|(name, _)| *name == asked);
        found.map(|(_, set)| set).ok_or_else(|| {
            format!("SERAPLOT_SIMD={asked:?}, but this CPU has {}", instruction_sets().join(", "))
        })
    });
    CHOICE.clone().map_err(PyValueError::new_err)
}
