//! What every pass shares: threads, the instruction set, progress and cancellation.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, ThreadId};

use super::threads::{Crew, MAX_THREADS, lock};
use super::{Error, InstructionSet, Result, Timeline, available_cores, no_scratch};

/// Floating-point operations that repay one more thread.
pub(super) const FLOPS_PER_THREAD: f64 = 5e5;

/// What a call is doing.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A pass has read `done` of its `total` units (rows, or tiles of them).
    Pass {
        /// Units read.
        done: usize,
        /// Units in the pass.
        total: usize,
    },
    /// The Krylov solver has checked its residuals.
    Step {
        /// Passes so far.
        steps: usize,
        /// The worst residual, relative to its eigenvalue.
        residual: f64,
    },
    /// Work on small matrices goes on.
    Busy,
}

/// Watches a call. It is told of events many times a second, and only on the calling thread.
pub trait Observer: Sync {
    /// Returning an error stops the call, which then returns that error.
    fn notify(&self, event: Event) -> Result<()>;
}

/// The resources of one call.
pub struct Context<'a> {
    threads: usize,
    pub(crate) simd: InstructionSet,
    observer: Option<&'a dyn Observer>,
    caller: ThreadId,
    crew: OnceLock<Crew>,
    timeline: Option<&'a Timeline>,
    stopped: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
    /// Scratch space that one pass leaves for the next, to spare it the page faults.
    spare: Mutex<Vec<Vec<f64>>>,
}

impl Default for Context<'_> {
    /// Every core that the process may use, and the widest instruction set.
    fn default() -> Self {
        Self::new(available_cores(), InstructionSet::widest(), None)
    }
}

impl<'a> Context<'a> {
    /// A context for calls from this thread, which counts as one of `threads`. Work is cut for that many, and
    /// runs on no more threads than there are cores.
    pub fn new(threads: usize, simd: InstructionSet, observer: Option<&'a dyn Observer>) -> Self {
        Self {
            threads: threads.clamp(1, MAX_THREADS),
            simd,
            observer,
            caller: thread::current().id(),
            crew: OnceLock::new(),
            timeline: None,
            stopped: false.into(),
            done: 0.into(),
            total: 0.into(),
            spare: Mutex::default(),
        }
    }

    /// The same, but its jobs run on this thread alone, and `timeline` records how long its threads would take.
    pub fn projected_on(self, timeline: &'a Timeline) -> Self {
        Self { timeline: Some(timeline), ..self }
    }

    /// The most threads that a pass may use.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Reports an event, and fails if the call should stop.
    pub fn report(&self, event: Event) -> Result<()> {
        match self.observer {
            _ if self.stopped.load(Relaxed) => Err(Error::Cancelled),
            Some(observer) if thread::current().id() == self.caller => observer.notify(event),
            _ => Ok(()),
        }
    }

    /// Starts counting a pass of `total` units.
    pub fn begin_pass(&self, total: usize) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// Counts units of the current pass, and fails if the call should stop.
    pub fn advance(&self, units: usize) -> Result<()> {
        let done = self.done.fetch_add(units, Relaxed) + units;
        self.report(Event::Pass { done, total: self.total.load(Relaxed) })
    }

    /// A buffer of any length and contents that an earlier pass has left.
    pub(crate) fn spare_buffer(&self) -> Option<Vec<f64>> {
        lock(&self.spare).pop()
    }

    /// Keeps a buffer for [`Self::spare_buffer`].
    pub(crate) fn recycle(&self, buffer: Vec<f64>) {
        lock(&self.spare).push(buffer);
    }

    /// How many threads a job of this size deserves.
    pub(crate) fn threads_for(&self, flops: f64) -> usize {
        ((flops / FLOPS_PER_THREAD) as usize).clamp(1, self.threads)
    }

    /// Runs `work` on each task, on up to `threads` threads that each own one `scratch`.
    ///
    /// Results come in task order. To sum over tasks, use [`Self::reduce`].
    #[track_caller]
    pub(crate) fn map_with<I: Send, S, O: Send>(
        &self,
        threads: usize,
        tasks: impl IntoIterator<Item = I>,
        scratch: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, I) -> Result<O> + Sync,
    ) -> Result<Vec<O>> {
        let tasks: Vec<I> = tasks.into_iter().collect();
        let threads = threads.min(tasks.len());
        if threads <= 1 {
            let mut scratch = scratch()?;
            return tasks.into_iter().map(|task| work(&mut scratch, task)).collect();
        }
        if let Some(timeline) = self.timeline {
            return timeline.run(threads, tasks, scratch, work);
        }
        let mut results: Vec<Option<O>> = tasks.iter().map(|_| None).collect();
        let queue = Mutex::new(tasks.into_iter().zip(&mut results));
        let next = || lock(&queue).next();
        let failure = OnceLock::new();
        let drain = || -> Result<()> {
            let mut scratch = scratch()?;
            while let Some((task, result)) = next() {
                *result = Some(work(&mut scratch, task)?);
            }
            Ok(())
        };
        let record = |outcome: Result<()>| {
            if let Err(error) = outcome {
                // The cause is recorded before the others are told, so it wins over their `Cancelled`.
                let _ = failure.set(error);
                self.stopped.store(true, SeqCst);
            }
        };
        self.crew().run(threads - 1, &|| record(drain()), || record(self.report(Event::Busy)));
        self.stopped.store(false, SeqCst);
        failure.into_inner().map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
    }

    fn crew(&self) -> &Crew {
        self.crew.get_or_init(|| Crew::new(self.threads))
    }

    /// How many of `threads` can run at once. A schedule that only many threads repay is chosen by this.
    pub(crate) fn running(&self, threads: usize) -> usize {
        if threads == 1 || self.timeline.is_some() { threads } else { threads.min(self.crew().size + 1) }
    }

    /// [`Self::map_with`] without scratch space.
    #[track_caller]
    #[doc(hidden)] // Public for the benchmark against rayon.
    pub fn map<I: Send, O: Send>(
        &self,
        threads: usize,
        tasks: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<O> + Sync,
    ) -> Result<Vec<O>> {
        self.map_with(threads, tasks, no_scratch, |(), task| work(task))
    }
}
