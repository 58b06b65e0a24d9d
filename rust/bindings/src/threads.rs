//! How many threads a call gets, and which instruction set.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use seraplot::InstructionSet;

use crate::params::integer;

/// The cores that this process may use, under its affinity and its container's quota.
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// The threads of a call without `n_jobs`.
static LIMIT: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let asked =
        std::env::var("OMP_NUM_THREADS").ok().and_then(|list| list.split(',').next()?.trim().parse().ok());
    asked.filter(|&threads| threads > 0).map_or(*CORES, |threads: usize| threads.min(*CORES)).into()
});

/// For threadpoolctl, which finds libraries by their symbols.
#[unsafe(no_mangle)]
extern "C" fn seraplot_get_threads() -> i32 {
    LIMIT.load(Relaxed) as i32
}

#[unsafe(no_mangle)]
extern "C" fn seraplot_set_threads(threads: i32) {
    LIMIT.store((threads.max(1) as usize).min(*CORES), Relaxed);
}

/// The threads that `n_jobs` stands for. As in joblib, -1 is every core and -2 all but one.
#[pyfunction]
pub fn thread_count(n_jobs: &Bound<PyAny>) -> PyResult<usize> {
    if n_jobs.is_none() {
        return Ok(LIMIT.load(Relaxed));
    }
    match integer("n_jobs", n_jobs)? {
        0 => Err(PyValueError::new_err("n_jobs=0 means no threads; use None, a positive number or -1")),
        jobs if jobs > 0 => Ok(jobs as usize),
        jobs => Ok((*CORES as i64 + 1 + jobs).max(1) as usize),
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
