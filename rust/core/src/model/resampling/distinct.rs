//! Leaving out copies of rows. Both rules take the rows to be independent: a copy among the training rows gives a
//! held-out row away, and copies make chance correlations look significant.
//!
//! Independent rows of discrete columns are equal by chance too, and how often is then their structure. Of d distinct
//! rows, let `fⱼᵥ` be the share that hold v in column j. Independent columns would give a row x about `λ = d Πⱼ fⱼₓ`
//! times. Where λ is small the row is *rare*, and its repeats are copies. The other rows are taken to be copied as
//! often as the rare ones are: one that occurs m times counts `m / μ` times, with μ the harmonic mean of m over the
//! rare rows. That mean is not swayed by a few rows with very many copies.

use std::hash::{DefaultHasher, Hasher};

use ndarray::Array2;

use crate::base::{Context, Event, Result, buffer, chunks, task_len, zeros};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::pass::Operator;

/// The time that converting and hashing a cell takes, in floating-point operations.
const CELL_FLOPS: f64 = 60.0;

/// Below this λ, chance repeats about one row in eight at most.
const RARE: f64 = 0.25;

/// The hash of a row's values, and its number in X.
type HashedRow = [u64; 2];

/// The rows that are not copies, in the order of X. `None` if that is all of them.
pub fn without_copies<T: Real>(cx: &Context, x: Dense) -> Result<Option<Array2<T>>> {
    let [n, p] = x.dim();
    let hashed = sorted_by_hash(cx, x)?;
    // Two of a million distinct rows share a 64-bit hash once in 1e7 tables, and one row less changes no choice.
    let sets = || hashed.chunk_by(|a, b| a[0] == b[0]);
    let mut firsts = buffer::<usize>(sets().count())?;
    if firsts.len() == n {
        return Ok(None);
    }
    firsts.iter_mut().zip(sets()).for_each(|(first, equal)| *first = equal[0][1] as usize);
    let expected = chance_occurrences(cx, x, &firsts)?;
    let rare = || sets().zip(&expected).filter(|(_, expected)| **expected < RARE);
    let reciprocals: f64 = rare().map(|(equal, _)| 1.0 / equal.len() as f64).sum();
    let copies = if reciprocals > 0.0 { rare().count() as f64 / reciprocals } else { 1.0 };

    let mut kept = buffer::<usize>(n)?;
    kept.clear();
    for (equal, &expected) in sets().zip(&expected) {
        let count = if expected < RARE { 1 } else { ((equal.len() as f64 / copies).round() as usize).max(1) };
        kept.extend(equal[..count].iter().map(|&[_, row]| row as usize));
    }
    if kept.len() == n {
        return Ok(None);
    }
    kept.sort_unstable();
    // An error about a cell must count the rows of X.
    x.extent(cx)?;
    let mut originals = zeros(kept.len(), p)?;
    for (&row, copy) in kept.iter().zip(originals.rows_mut()) {
        x.read_row(row, 0, copy.into_slice().expect("rows are contiguous"));
    }
    Ok(Some(originals))
}

/// All rows, with equal ones side by side in the order of X.
fn sorted_by_hash(cx: &Context, x: Dense) -> Result<Vec<HashedRow>> {
    let [n, p] = x.dim();
    let mut hashed = buffer::<HashedRow>(n)?;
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
    Ok(hashed)
}

/// λ for each of the distinct rows, or a bound on it once all are known to be rare.
fn chance_occurrences(cx: &Context, x: Dense, distinct: &[usize]) -> Result<Vec<f64>> {
    let d = distinct.len();
    let mut expected = buffer::<f64>(d)?;
    expected.fill(d as f64);
    // A value, and the place of its row among the distinct ones.
    let mut cells = buffer::<[f64; 2]>(d)?;
    for column in 0..x.dim()[1] {
        cx.report(Event::Busy)?;
        for (place, (&row, cell)) in distinct.iter().zip(&mut cells).enumerate() {
            x.read_row(row, column, &mut cell[..1]);
            cell[1] = place as f64;
        }
        cells.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
        for equal in cells.chunk_by(|a, b| a[0] == b[0]) {
            equal.iter().for_each(|&[_, place]| expected[place as usize] *= equal.len() as f64 / d as f64);
        }
        if expected.iter().all(|&expected| expected < RARE) {
            break;
        }
    }
    Ok(expected)
}
