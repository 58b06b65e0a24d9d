//! The threads that help one call. They stay awake between its jobs, because waking one takes longer than
//! many of those, and the caller never waits for one that has not begun.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::pool::Pool;

/// The most threads that one call uses.
pub const MAX_THREADS: usize = 256;
/// How long a thread spins before it sleeps: a few times what waking it would cost.
const SPIN: Duration = Duration::from_micros(200);
/// How often a waiting caller wakes, as only it can hear that the call should stop.
const WATCH: Duration = Duration::from_millis(20);

type Job<'a> = &'a (dyn Fn() + Sync);

/// The helpers of one call.
pub struct Crew {
    pool: &'static Pool,
    /// How many there are.
    pub size: usize,
    board: Arc<Board>,
}

/// What the caller and its helpers share.
#[derive(Default)]
struct Board {
    /// The current job, and who waits for it.
    job: Mutex<Option<(Job<'static>, Thread)>>,
    /// How many more helpers may begin it.
    seats: AtomicUsize,
    finished: AtomicUsize,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
    /// Helpers that watch the board, or are on their way to it.
    hired: AtomicUsize,
    closed: AtomicBool,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

impl Crew {
    /// Helpers that make `threads` with the caller, or fewer if the pool cannot grow so far.
    pub fn new(threads: usize) -> Self {
        let pool = Pool::get();
        Self { pool, size: pool.grow(threads - 1), board: Arc::default() }
    }

    /// Runs `job` on this thread, and on up to `helpers` others that are free before it returns here.
    /// `watch` is called now and then while they finish.
    pub fn run(&self, helpers: usize, job: Job, watch: impl Fn()) {
        let Self { pool, size, board } = self;
        let helpers = helpers.min(*size);
        let mut posted = lock(&board.job);
        // A job within a job finds the helpers busy.
        if posted.is_some() {
            drop(posted);
            return job();
        }
        // SAFETY: a helper only uses the job from taking a seat until it counts as finished. This function
        // neither returns nor unwinds before the seats are gone and all who took one have finished.
        *posted = Some((unsafe { std::mem::transmute::<Job, Job<'static>>(job) }, thread::current()));
        drop(posted);
        board.finished.store(0, SeqCst);
        board.seats.store(helpers, SeqCst);
        board.shielded(|| {
            for _ in board.hired.fetch_max(helpers, SeqCst)..helpers {
                let board = Arc::clone(board);
                pool.spawn(move || board.serve());
            }
            job()
        });
        let (seated, since) = (helpers - board.seats.swap(0, SeqCst), Instant::now());
        while board.finished.load(SeqCst) < seated {
            if since.elapsed() > SPIN {
                thread::park_timeout(WATCH);
                board.shielded(&watch);
            }
            std::hint::spin_loop();
        }
        let panic = lock(&board.panic).take();
        *lock(&board.job) = None;
        if let Some(panic) = panic {
            resume_unwind(panic)
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.closed.store(true, Relaxed);
    }
}

impl Board {
    /// Keeps a panic for the caller.
    fn shielded(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            lock(&self.panic).get_or_insert(panic);
        }
    }

    /// Takes jobs until none has come for a while.
    fn serve(&self) {
        let mut idle_since = Instant::now();
        loop {
            if self.seats.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1)).is_ok() {
                let (job, caller) = lock(&self.job).clone().expect("a seat has a job");
                self.shielded(job);
                self.finished.fetch_add(1, SeqCst);
                caller.unpark();
                idle_since = Instant::now();
            } else if self.closed.load(Relaxed) || idle_since.elapsed() > SPIN {
                self.hired.fetch_sub(1, SeqCst);
                // A job that was posted meanwhile has counted on this helper.
                if self.seats.load(SeqCst) == 0 {
                    return;
                }
                self.hired.fetch_add(1, SeqCst);
            }
            std::hint::spin_loop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a job that only ends once a helper has joined it, and calls `then` on that helper.
    fn with_a_helper(crew: &Crew, then: impl Fn() + Sync) {
        let (caller, joined) = (thread::current().id(), AtomicBool::new(false));
        let job = || match thread::current().id() == caller {
            true => {
                std::iter::repeat_with(thread::yield_now).take_while(|()| !joined.load(SeqCst)).for_each(drop)
            }
            false => {
                joined.store(true, SeqCst);
                then()
            }
        };
        crew.run(1, &job, || {});
    }

    #[test]
    fn a_helper_comes_however_long_the_pause_and_is_waited_for() {
        let (crew, finished) = (Crew::new(2), AtomicUsize::new(0));
        for round in (0..300).take_while(|_| crew.size > 0) {
            thread::sleep(SPIN * round / 200);
            with_a_helper(&crew, || {
                thread::sleep(SPIN / 4);
                finished.fetch_add(1, SeqCst);
            });
            assert_eq!(finished.load(SeqCst), round as usize + 1);
        }
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_crew_goes_on() {
        let (crew, nested) = (Crew::new(2), AtomicUsize::new(0));
        if crew.size == 0 {
            return eprintln!("skipped: there is one core");
        }
        let panic = catch_unwind(AssertUnwindSafe(|| with_a_helper(&crew, || panic!("in a helper"))));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in a helper"));
        with_a_helper(&crew, || crew.run(1, &|| _ = nested.fetch_add(1, SeqCst), || {}));
        assert_eq!(nested.into_inner(), 1);
    }
}
