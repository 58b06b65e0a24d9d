//! The process's one pool of threads. It grows as calls need, up to the cores that the process may use.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::cores::on_all_cores;
use super::ensure_room;
use super::threads::lock;

/// A thread starts only while this many bytes of address space are free. Its stack and its arena in glibc's
/// allocator take up to 130 MiB, and a thread that cannot allocate as it starts aborts the process.
const ROOM_FOR_A_THREAD: usize = 192 << 20;

/// How long an idle thread stays awake, because one call often follows another at once.
const LINGER: Duration = Duration::from_micros(50);

type Errand = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Pool {
    process: u32,
    size: Mutex<usize>,
    errands: Mutex<VecDeque<Errand>>,
    /// How many errands there are, for threads that linger.
    pending: AtomicUsize,
    posted: Condvar,
}

impl Pool {
    /// This process's pool. A forked child has none of its parent's threads and may inherit a held lock, so
    /// it replaces the pool without taking one.
    pub fn get() -> &'static Self {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
        let process = std::process::id();
        loop {
            let current = CURRENT.load(Acquire);
            // SAFETY: pools are never freed.
            if let Some(pool) = unsafe { current.as_ref() }.filter(|pool| pool.process == process) {
                return pool;
            }
            let fresh = Box::leak(Box::new(Self { process, ..Self::default() }));
            // A thread that loses this race takes the winner's pool.
            let _ = CURRENT.compare_exchange(current, fresh, AcqRel, Acquire);
        }
    }

    /// Grows to `wanted` threads, as far as there are cores beside the caller's and the system allows.
    /// Returns how many of the wanted threads there are.
    pub fn grow(&'static self, wanted: usize) -> usize {
        let mut size = lock(&self.size);
        if *size < wanted {
            on_all_cores(|cores| {
                while *size < wanted.min(cores - 1) && self.start_thread(*size) {
                    *size += 1;
                }
            });
        }
        wanted.min(*size)
    }

    /// Says whether it could. It waits for the thread, so that the next check for room counts this one's.
    fn start_thread(&'static self, index: usize) -> bool {
        let (started, has_started) = mpsc::channel();
        let builder = thread::Builder::new().name(format!("seraplot-{index}"));
        ensure_room(ROOM_FOR_A_THREAD / size_of::<f64>()).is_ok()
            && builder.spawn(move || started.send(()).map(|()| self.run_errands())).is_ok()
            && has_started.recv().is_ok()
    }

    fn run_errands(&self) {
        loop {
            let idle_since = Instant::now();
            while self.pending.load(Relaxed) == 0 && idle_since.elapsed() < LINGER {
                thread::yield_now();
            }
            let errands = self.posted.wait_while(lock(&self.errands), |errands| errands.is_empty());
            let errand = errands.expect("nothing panics under this lock").pop_front();
            self.pending.fetch_sub(1, Relaxed);
            errand.expect("there is one")();
        }
    }

    /// Has the next free thread run `errand`, which must not panic.
    pub fn spawn(&self, errand: impl FnOnce() + Send + 'static) {
        let mut errands = lock(&self.errands);
        errands.push_back(Box::new(errand));
        self.pending.fetch_add(1, Relaxed);
        drop(errands);
        self.posted.notify_one();
    }
}
