//! The one way to cut work, so that a result has the same bits on any number of threads.
//!
//! The shape alone decides how a sum is cut and in what order it is merged. Threads only decide who computes
//! a piece. There are two ways to keep to that:
//!
//! - A small result is summed over fixed [`Stripes`], which merge in a fixed binary tree:
//!   `((s₀ + s₁) + (s₂ + s₃)) + …`. See [`Context::reduce`] and [`Context::sum`].
//! - A large result is shared out, and the owner of a cell sums all its terms in order. See
//!   [`Context::for_parts`].

use std::ops::Range;
use std::sync::Mutex;

use ndarray::{Array2, ArrayViewMut, ArrayViewMut2, Axis, Dimension};

use super::context::FLOPS_PER_THREAD;
use super::threads::lock;
use super::{Context, Result, zeros};

/// The most stripes of a sum, and so the most threads that can share it.
const MAX_STRIPES: usize = 256;
/// A stripe does at least this many operations for each byte of its result, which keeps the cost of clearing
/// and merging results to a few per cent.
const FLOPS_PER_MERGED_BYTE: f64 = 128.0;
/// The results that threads work on may take this many bytes, and [`BUDGET_PER_THREAD`] more for each thread.
const BUDGET: usize = 8 << 20;
const BUDGET_PER_THREAD: usize = 1 << 20;
/// Several tasks for each thread even out the load. Long ones keep the prefetch going.
const TASKS_PER_THREAD: usize = 4;

/// Consecutive ranges of `size` items; the last may be shorter.
pub(crate) fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (end, size) = (range.end, size.max(1));
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// At most `parts` near-equal ranges that cover `0..len`.
pub(crate) fn split(len: usize, parts: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    chunks(0..len, len.div_ceil(parts))
}

/// The length of a task, in whole `step`s, when `threads` share `len` items.
pub(crate) fn task_len(len: usize, step: usize, threads: usize) -> usize {
    let tasks = if threads > 1 { TASKS_PER_THREAD * threads } else { 1 };
    len.div_ceil(tasks).max(1).next_multiple_of(step.max(1))
}

/// How a sum over `0..len` is cut: into near-equal ranges, whose number is a power of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stripes {
    len: usize,
    step: usize,
    count: usize,
    flops: f64,
    result_bytes: usize,
    in_turn: bool,
}

impl Stripes {
    /// Stripes that start at multiples of `step`, for a sum of `flops` operations in all whose result takes
    /// `result_bytes`. No argument may depend on the number of threads.
    pub fn new(len: usize, step: usize, flops: f64, result_bytes: usize) -> Self {
        let step = step.max(1);
        // Two halves repay their one merge even if the result is large.
        let by_merges = (flops / (FLOPS_PER_MERGED_BYTE * result_bytes.max(1) as f64)).max(2.0);
        let most = (by_merges.min(flops / FLOPS_PER_THREAD) as usize).min(len.div_ceil(step));
        Self {
            len,
            step,
            count: 1 << most.clamp(1, MAX_STRIPES).ilog2(),
            flops,
            result_bytes,
            in_turn: false,
        }
    }

    /// No more than `most` of them, which must not depend on the number of threads either.
    pub fn at_most(self, most: usize) -> Self {
        Self { count: 1 << self.count.min(most).max(1).ilog2(), ..self }
    }

    /// The same stripes, one after the other, so that all threads can share the work inside each.
    pub fn in_turn(self) -> Self {
        Self { in_turn: true, ..self }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// One of them. It is empty only if the whole sum is.
    pub fn get(&self, index: usize) -> Range<usize> {
        let steps = self.len.div_ceil(self.step);
        let start = |index: usize| (steps * index / self.count * self.step).min(self.len);
        start(index)..start(index + 1)
    }

    /// The threads that the work repays and the memory budget allows.
    pub fn threads(&self, cx: &Context) -> usize {
        if self.in_turn {
            return 1;
        }
        let affordable = (BUDGET + BUDGET_PER_THREAD * cx.threads()) / self.result_bytes.max(1);
        cx.threads_for(self.flops).min(self.count).min(affordable.max(2))
    }
}

impl Context<'_> {
    /// Computes `stripe` for each of the stripes, and merges the results in their fixed tree.
    ///
    /// `stripe` gets its thread's scratch space, its range, and perhaps a result that has been merged already,
    /// whose memory it may use again. `merge(left, right)` adds the later range's result to the earlier one's.
    ///
    /// Whoever finishes the second child of a node merges it. So merges run in parallel, and a thread that
    /// takes `m` stripes in a row holds about `log₂ m + 1` results.
    #[track_caller]
    pub(crate) fn reduce<S, P: Send>(
        &self,
        stripes: Stripes,
        scratch: impl Fn() -> Result<S> + Sync,
        stripe: impl Fn(&mut S, Range<usize>, Option<P>) -> Result<P> + Sync,
        merge: impl Fn(&mut P, &mut P) -> Result<()> + Sync,
    ) -> Result<P> {
        let count = stripes.count();
        if count == 1 {
            return stripe(&mut scratch()?, stripes.get(0), None);
        }
        // Node i has the children 2i and 2i + 1, and holds the first of them to finish. The root is node 1,
        // and stripe j is node count + j.
        let waiting: Vec<Mutex<Option<P>>> = (0..count).map(|_| Mutex::new(None)).collect();
        let climb = |mut node: usize, mut result: P, used: &mut Vec<P>| loop {
            let mut parent = lock(&waiting[node / 2]);
            let Some(mut sibling) = parent.take() else {
                *parent = Some(result);
                return Ok(());
            };
            drop(parent);
            if node % 2 == 1 {
                std::mem::swap(&mut result, &mut sibling);
            }
            merge(&mut result, &mut sibling)?;
            used.push(sibling);
            node /= 2;
        };
        let threads = stripes.threads(self);
        self.map_with(
            threads,
            chunks(0..count, task_len(count, 1, threads)),
            || Ok((scratch()?, Vec::new())),
            |(scratch, used), mut run| {
                run.try_for_each(|index| {
                    let result = stripe(scratch, stripes.get(index), used.pop())?;
                    climb(count + index, result, used)
                })
            },
        )?;
        Ok(lock(&waiting[0]).take().expect("the root has finished"))
    }

    /// [`Self::reduce`] for a sum of matrices. `add` adds the terms of a range to a row-major matrix of zeros.
    #[track_caller]
    pub(crate) fn sum<S>(
        &self,
        stripes: Stripes,
        [rows, columns]: [usize; 2],
        scratch: impl Fn() -> Result<S> + Sync,
        add: impl Fn(&mut S, Range<usize>, &mut Array2<f64>) -> Result<()> + Sync,
    ) -> Result<Array2<f64>> {
        let stripe = |scratch: &mut S, range, mut used: Option<Array2<f64>>| {
            used.iter_mut().for_each(|total| total.fill(0.0));
            let mut total = used.map_or_else(|| zeros(rows, columns), Ok)?;
            add(scratch, range, &mut total).map(|()| total)
        };
        self.reduce(stripes, scratch, stripe, |left, right| {
            *left += &*right;
            Ok(())
        })
    }

    /// Shares `out` along `axis` among the threads that `flops` operations repay. `work` gets its thread's
    /// scratch space, and a range with that part of `out`. The results come in the order of the parts.
    ///
    /// Parts start at multiples of `step`, but their lengths depend on the number of threads. So what `work`
    /// writes to a cell may depend on the cell's place in its step, but not in its part.
    #[track_caller]
    pub(crate) fn for_parts<T: Send, D: Dimension, S, O: Send>(
        &self,
        flops: f64,
        mut out: ArrayViewMut<T, D>,
        (axis, step): (Axis, usize),
        scratch: impl Fn() -> Result<S> + Sync,
        work: impl Fn(&mut S, Range<usize>, ArrayViewMut<T, D>) -> Result<O> + Sync,
    ) -> Result<Vec<O>> {
        let (len, threads) = (out.len_of(axis), self.threads_for(flops));
        if threads == 1 && len > 0 {
            return Ok(vec![work(&mut scratch()?, 0..len, out)?]);
        }
        let size = task_len(len, step, threads);
        let parts = chunks(0..len, size).zip(out.axis_chunks_iter_mut(axis, size));
        self.map_with(threads, parts, scratch, |scratch, (range, part)| work(scratch, range, part))
    }
}

/// A block of a matrix, for one thread to own.
pub(crate) struct Block<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub cells: ArrayViewMut2<'a, T>,
}

/// Cuts a matrix, or if `lower` its lower triangle, into square blocks. Those with most cells come first, so
/// that threads which take them in turn finish together.
pub(crate) fn blocks_of<T>(matrix: ArrayViewMut2<T>, side: usize, lower: bool) -> Vec<Block<T>> {
    let (height, width) = matrix.dim();
    let mut blocks = Vec::new();
    let mut below = matrix;
    for rows in chunks(0..height, side) {
        let mut band;
        (band, below) = below.split_at(Axis(0), rows.len());
        for columns in chunks(0..if lower { rows.end } else { width }, side) {
            let cells;
            (cells, band) = band.split_at(Axis(1), columns.len());
            blocks.push(Block { rows: rows.clone(), columns, cells });
        }
    }
    let halved = |block: &Block<T>| u32::from(lower && block.rows == block.columns);
    blocks.sort_by_key(|block| std::cmp::Reverse(block.cells.len() >> halved(block)));
    blocks
}

/// The scratch space of work that needs none.
pub(crate) fn no_scratch() -> Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use ndarray::Array1;

    use super::*;
    use crate::base::{InstructionSet, Timeline};

    /// Runs `check` with real threads, and with projected ones.
    fn on_any_threads(check: impl Fn(&Context)) {
        for threads in [1, 2, 3, 16, 64] {
            let new = || Context::new(threads, InstructionSet::widest(), None);
            check(&new());
            check(&new().projected_on(&Timeline::new()));
        }
    }

    #[test]
    fn stripes_cover_the_range_in_whole_steps() {
        for (len, step) in [(0, 8), (1, 8), (17, 8), (1000, 1), (100_003, 256)] {
            let stripes = Stripes::new(len, step, 1e12, 8);
            let ranges: Vec<_> = (0..stripes.count()).map(|index| stripes.get(index)).collect();
            assert!(ranges.iter().cloned().flatten().eq(0..len));
            assert!(ranges.iter().all(|range| range.start % step == 0 && range.is_empty() == (len == 0)));
        }
    }

    #[test]
    fn the_tree_is_the_same_on_any_threads() {
        on_any_threads(|cx| {
            let tree = cx.reduce(
                Stripes::new(8, 1, 1e12, 8),
                no_scratch,
                |(), range, _| Ok(range.start.to_string()),
                |left, right| {
                    *left = format!("({left} {right})");
                    Ok(())
                },
            );
            assert_eq!(tree.unwrap(), "(((0 1) (2 3)) ((4 5) (6 7)))");
        });
    }

    #[test]
    fn a_sum_clears_the_results_that_it_uses_again() {
        on_any_threads(|cx| {
            let total = cx.sum(Stripes::new(1000, 1, 1e12, 8), [1, 1], no_scratch, |(), range, total| {
                *total += range.sum::<usize>() as f64;
                Ok(())
            });
            assert_eq!(total.unwrap()[[0, 0]], 499_500.0);
        });
    }

    #[test]
    fn each_cell_has_one_owner() {
        on_any_threads(|cx| {
            let mut out = Array1::<usize>::zeros(1001);
            cx.for_parts(1e12, out.view_mut(), (Axis(0), 8), no_scratch, |(), range, mut part| {
                assert_eq!(range.start % 8, 0);
                part += &Array1::from_iter(range);
                Ok(())
            })
            .unwrap();
            assert!(out.into_iter().eq(0..1001));
        });
    }
}
