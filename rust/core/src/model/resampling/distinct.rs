//! Leaving out copies of rows. Both rules take the rows to be independent: a copy among the training rows gives a
//! held-out row away, and copies make chance correlations look significant.
//!
//! Independent rows of a few discrete columns are equal by chance too, and how often is then their structure. With
//! `fⱼᵥ` the share of the distinct rows that hold v in column j, independent columns make two rows equal with the
//! probability `c = Πⱼ Σᵥ fⱼᵥ²`. Dropping the `n c` of the rows that this affects would move a correlation by as
//! much. So equal rows count as copies only if `n c` is below the sampling error `1 / √n`.

use std::hash::{DefaultHasher, Hasher};

use ndarray::Array2;

use crate::base::{Context, Event, Result, buffer, chunks, task_len, zeros};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::pass::Operator;

/// The time that converting and hashing a cell takes, in floating-point operations.
const CELL_FLOPS: f64 = 60.0;

/// The first of each set of equal rows, in the order of X. `None` if X has no copies.
pub fn without_copies<T: Real>(cx: &Context, x: Dense) -> Result<Option<Array2<T>>> {
    let [n, p] = x.dim();
    let firsts = first_occurrences(cx, x)?;
    if firsts.len() == n || repeats_by_chance(cx, x, &firsts)? {
        return Ok(None);
    }
    // An error about a cell must count the rows of X.
    x.extent(cx)?;
    let mut distinct = zeros(firsts.len(), p)?;
    for (&row, copy) in firsts.iter().zip(distinct.rows_mut()) {
        x.read_row(row, 0, copy.into_slice().expect("rows are contiguous"));
    }
    Ok(Some(distinct))
}

/// The rows that equal no earlier one, ascending.
fn first_occurrences(cx: &Context, x: Dense) -> Result<Vec<usize>> {
    let [n, p] = x.dim();
    let mut hashed = buffer::<[u64; 2]>(n)?;
    let threads = cx.threads_for(CELL_FLOPS * n as f64 * p as f64);
    let len = task_len(n, 1, threads);
    cx.begin_pass(n);
    cx.map_with(
        threads,
        chunks(0..n, len).zip(hashed.chunks_mut(len)),
        || buffer::<f64>(p),
        |values, (rows, hashed)| {
            for (row, entry) in rows.zip(&mut *hashed) {
                x.read_row(row, 0, values);
                // -0 becomes 0, so that equal values have equal bits.
                values.iter_mut().for_each(|value| *value += 0.0);
                let mut hasher = DefaultHasher::new();
                hasher.write(bytemuck::cast_slice(values));
                *entry = [hasher.finish(), row as u64];
            }
            cx.advance(hashed.len())
        },
    )?;
    hashed.sort_unstable();
    // Two of a million distinct rows share a 64-bit hash once in 1e7 tables, and one row less changes no choice.
    hashed.dedup_by_key(|[hash, _]| *hash);
    let mut firsts = buffer(hashed.len())?;
    firsts.iter_mut().zip(hashed).for_each(|(first, [_, row])| *first = row as usize);
    firsts.sort_unstable();
    Ok(firsts)
}

/// Whether `n c ≥ 1 / √n`, given the distinct rows.
fn repeats_by_chance(cx: &Context, x: Dense, distinct: &[usize]) -> Result<bool> {
    let [n, p] = x.dim();
    let mut values = buffer::<f64>(distinct.len())?;
    let mut chance = 1.0;
    for column in 0..p {
        cx.report(Event::Busy)?;
        for (&row, value) in distinct.iter().zip(values.chunks_mut(1)) {
            x.read_row(row, column, value);
        }
        values.sort_unstable_by(f64::total_cmp);
        let shares = values.chunk_by(|a, b| a == b).map(|equal| equal.len() as f64 / distinct.len() as f64);
        chance *= shares.map(|share| share * share).sum::<f64>();
        if chance * (n as f64).powf(1.5) < 1.0 {
            return Ok(false);
        }
    }
    Ok(true)
}
