//! Projecting a call's time onto more threads than the machine has.
//!
//! Each job's tasks run in turn on the calling thread and are timed. A task goes to the worker that would be
//! free first, as it does with real threads, and that worker pays for its own scratch space. Merges lie inside
//! tasks. All else counts as serial: `projected time = time between jobs + Σ span`.
//!
//! Memory bandwidth and the cost of waking threads are left out, so a projected speed-up is a ceiling.

use std::panic::Location;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Result;
use super::threads::lock;

/// The times of one job.
#[derive(Clone, Copy, Debug)]
pub struct JobTime {
    /// Where the source starts it.
    pub site: &'static Location<'static>,
    /// When it began.
    pub start: Instant,
    /// When it ended.
    pub end: Instant,
    /// The time of all its tasks.
    pub work: Duration,
    /// The time of the worker that finishes last.
    pub span: Duration,
}

/// The jobs of calls that are projected. See [`Context::projected_on`](super::Context::projected_on).
#[derive(Default)]
pub struct Timeline {
    jobs: Mutex<Vec<JobTime>>,
    /// Held while a job runs.
    running: Mutex<()>,
}

impl Timeline {
    /// One without jobs.
    pub const fn new() -> Self {
        Self { jobs: Mutex::new(Vec::new()), running: Mutex::new(()) }
    }

    /// Removes the jobs so far.
    pub fn take(&self) -> Vec<JobTime> {
        std::mem::take(&mut lock(&self.jobs))
    }

    /// Runs a job as `threads` workers would.
    #[track_caller]
    pub(super) fn run<I, S, O>(
        &self,
        threads: usize,
        tasks: Vec<I>,
        scratch: impl Fn() -> Result<S>,
        work: impl Fn(&mut S, I) -> Result<O>,
    ) -> Result<Vec<O>> {
        struct Worker<S> {
            busy: Duration,
            scratch: Option<S>,
        }
        // A job within a job finds the other workers busy, and is part of its task's time.
        let outermost = self.running.try_lock().ok();
        let threads = if outermost.is_some() { threads } else { 1 };
        let mut workers: Vec<_> =
            (0..threads).map(|_| Worker { busy: Duration::ZERO, scratch: None }).collect();
        let mut results = Vec::with_capacity(tasks.len());
        let start = Instant::now();
        for task in tasks {
            let worker = workers.iter_mut().min_by_key(|worker| worker.busy).expect("there is a worker");
            let since = Instant::now();
            let own = worker.scratch.take().map_or_else(&scratch, Ok)?;
            results.push(work(worker.scratch.insert(own), task)?);
            worker.busy += since.elapsed();
        }
        // Each worker frees its own scratch space. Here they have one heap, which shrinks in a single step.
        let since = Instant::now();
        workers.iter_mut().for_each(|worker| worker.scratch = None);
        let freeing = since.elapsed() / threads as u32;
        if outermost.is_some() {
            let times = workers.iter().map(|worker| worker.busy + freeing);
            let span = times.clone().max().unwrap_or_default();
            lock(&self.jobs).push(JobTime {
                site: Location::caller(),
                start,
                end: Instant::now(),
                work: times.sum(),
                span,
            });
        }
        Ok(results)
    }
}
