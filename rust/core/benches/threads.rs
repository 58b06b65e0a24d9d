//! Races the crate's threads against plain rayon on what a fit asks of them: short jobs with serial steps
//! between. `cargo bench -p seraplot --bench threads`

use std::hint::black_box;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use seraplot::Context;

const JOBS: u32 = 200;
const ROUNDS: usize = 5;

/// Keeps a core busy for this long.
fn work(time: Duration) {
    let start = Instant::now();
    while black_box(start.elapsed()) < time {}
}

/// The best mean time, in microseconds, of a job that follows a serial step.
fn time(serial: Duration, job: impl Fn()) -> f64 {
    let round = || {
        let start = Instant::now();
        for _ in 0..JOBS {
            work(serial);
            job();
        }
        (start.elapsed() / JOBS - serial).as_secs_f64() * 1e6
    };
    (0..ROUNDS).map(|_| round()).fold(f64::INFINITY, f64::min)
}

fn main() {
    let cx = Context::default();
    let threads = cx.threads();
    let tasks = 4 * threads as u32;
    println!("{threads} threads. Microseconds for a job:\n");
    println!(
        "| Ideal | Serial step before | Ours | rayon | rayon, all inside its pool |\n|---|---|---|---|---|"
    );
    for ideal in [10, 50, 500] {
        for serial in [5, 100] {
            let task = Duration::from_micros(ideal) / 4;
            let pause = Duration::from_micros(serial);
            let ours = time(pause, || {
                let done = cx.map(threads, 0..tasks, |_| {
                    work(task);
                    Ok(())
                });
                done.expect("no task fails");
            });
            let with_rayon = || time(pause, || (0..tasks).into_par_iter().for_each(|_| work(task)));
            let outside = with_rayon();
            // This is rayon at its best, but it leaves the calling thread unable to poll for signals.
            let inside = rayon::scope(|_| with_rayon());
            println!("| {ideal} | {serial} | {ours:.1} | {outside:.1} | {inside:.1} |");
        }
    }
}
