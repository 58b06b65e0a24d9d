//! Timing the jobs of calls, to project their speed onto more threads than the machine has.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use pyo3::prelude::*;
use seraplot::{Context, Timeline};

/// Whether calls run inside [`time_jobs`].
static PROJECTING: AtomicBool = AtomicBool::new(false);
static TIMELINE: Timeline = Timeline::new();

/// The context itself, unless calls are being projected.
pub fn projected_if_asked(cx: Context) -> Context {
    if PROJECTING.load(Relaxed) { cx.projected_on(&TIMELINE) } else { cx }
}

/// A [`seraplot::JobTime`] in seconds.
#[derive(IntoPyObject)]
pub struct JobSeconds {
    site: String,
    start: f64,
    end: f64,
    work: f64,
    span: f64,
}

/// For `make scaling`: calls `function` with every job's tasks in turn on one thread, and returns their times.
#[pyfunction]
pub fn time_jobs(function: &Bound<PyAny>) -> PyResult<Vec<JobSeconds>> {
    let origin = Instant::now();
    PROJECTING.store(true, Relaxed);
    let outcome = function.call0();
    PROJECTING.store(false, Relaxed);
    let jobs = TIMELINE.take().into_iter().map(|job| JobSeconds {
        site: format!("{}:{}", job.site.file(), job.site.line()),
        start: (job.start - origin).as_secs_f64(),
        end: (job.end - origin).as_secs_f64(),
        work: job.work.as_secs_f64(),
        span: job.span.as_secs_f64(),
    });
    outcome.map(|_| jobs.collect())
}
