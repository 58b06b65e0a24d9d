//! Householder reduction of a symmetric matrix to tridiagonal form, and the way back for eigenvectors.
//!
//! It is LAPACK's blocked method (Dongarra, Hammarling and Sorensen, 1989) on our own kernels, which are
//! faster, use our threads and can be interrupted. The lower triangle is reduced from its last row up.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};

use crate::base::{Context, Event, Result, chunks};
use crate::kernel::gemm::{BLOCK_ROWS, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::{Real, axpy, dot, kernel, lanes, load, store};
use crate::kernel::tile::Tile;
use crate::linalg::lapack::reflector;

/// Reflectors that are applied together on the way back.
const BACK_PANEL: usize = 32;
/// Eigenvectors that one task carries back. They stay in cache while all reflectors pass.
const BACK_WIDTH: usize = 48;

/// `A = Q T Qᵀ`.
pub struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// Entry i couples i and i + 1.
    pub beside: Vec<f64>,
    /// Row i holds the reflector that acts on the first i coordinates.
    reflectors: Tile<f64>,
    taus: Vec<f64>,
}

impl Tridiagonal {
    pub fn reduce(cx: &Context, matrix: ArrayView2<f64>) -> Result<Self> {
        let n = matrix.nrows();
        let padded = n.next_multiple_of(BLOCK_ROWS);
        let mut a = Tile::zeros(padded, padded)?;
        a.view_mut().slice_mut(s![..n, ..n]).assign(&matrix);
        let (mut diagonal, mut beside, mut taus) = (vec![0.0; n], vec![0.0; n], vec![0.0; n]);
        // Wider panels touch the rest of the matrix less often, but cost more to keep up.
        let panel = (n / 32).clamp(4, 32);
        // The pending update is `A -= Σ v wᵀ + w vᵀ`. One tile holds rows v, w and the other -w, -v.
        let (mut pairs, mut mates) = (Tile::zeros(2 * panel, padded)?, Tile::zeros(2 * panel, padded)?);
        let (mut v, mut w, mut pending) = (vec![0.0; padded], vec![0.0; padded], 0);
        for i in (0..n).rev() {
            let row = a.row_mut(i);
            update_row(cx.simd, &mut row[..=i], &pairs, &mates, pending);
            diagonal[i] = row[i];
            row[i..].fill(0.0);
            if i == 0 {
                break;
            }
            (beside[i - 1], taus[i]) = reflector(&mut row[..i])?;
            v.copy_from_slice(row);
            symmetric_product(cx, &a, &v, i, &mut w)?;
            finish_mate(cx.simd, &mut w[..i], &v[..i], taus[i], &pairs, pending);
            for (offset, vector) in [&v, &w].into_iter().enumerate() {
                pairs.row_mut(pending + offset)[..i].copy_from_slice(&vector[..i]);
                mates
                    .row_mut(pending + 1 - offset)
                    .iter_mut()
                    .zip(&vector[..i])
                    .for_each(|(mate, x)| *mate = -x);
            }
            pending += 2;
            if pending == 2 * panel {
                update_leading(cx, &mut a, i, &pairs, &mates)?;
                pending = 0;
            }
        }
        Ok(Self { diagonal, beside, reflectors: a, taus })
    }

    /// Q times the columns of `vectors`.
    pub fn carry_back(&self, cx: &Context, mut vectors: Array2<f64>) -> Result<Array2<f64>> {
        let (n, k) = vectors.dim();
        let threads = cx.threads_for(2.0 * (n * n) as f64 * k as f64);
        let panel = BACK_PANEL.min(k.next_multiple_of(BLOCK_ROWS));
        let overlaps =
            cx.map(threads, chunks(1..n, panel), |rows| Ok(overlaps(cx.simd, &self.reflectors, rows)))?;
        let width = BACK_WIDTH.min(k.div_ceil(threads).next_multiple_of(BLOCK_ROWS)).max(1);
        let (tasks, scratch) =
            (vectors.axis_chunks_iter_mut(Axis(1), width), || Ok([Tile::empty(), Tile::empty()]));
        cx.map_with(threads, tasks, scratch, |[z, steps], mut strip| {
            let none = &mut Prefetch::none();
            z.assign(strip.view())?;
            for (rows, overlaps) in chunks(1..n, panel).zip(&overlaps) {
                let (reach, width) = (rows.end - 1, strip.ncols());
                let reflectors = self.reflectors.view().slice_move(s![rows.clone(), ..reach]);
                steps.reshape(rows.len(), width)?;
                gemm(
                    cx.simd,
                    steps.view_mut(),
                    Update::Replace,
                    reflectors,
                    z.block(0..reach, 0..width),
                    none,
                );
                chain_steps(cx.simd, steps, overlaps, &self.taus[rows]);
                gemm(
                    cx.simd,
                    z.view_mut().slice_move(s![..reach, ..]),
                    Update::Add,
                    reflectors.t(),
                    steps.panel(),
                    none,
                );
                cx.report(Event::Busy)?;
            }
            strip.assign(&z.view());
            Ok(())
        })?;
        Ok(vectors)
    }
}

/// Ranges of rows, in whole blocks, that hold equal shares of the lower triangle of this order.
fn bands(order: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let cut = move |part| {
        (((part as f64 / parts as f64).sqrt() * order as f64) as usize)
            .next_multiple_of(BLOCK_ROWS)
            .min(order)
    };
    (0..parts).map(move |part| cut(part)..cut(part + 1))
}

/// `w = A v` for the leading block of this order. v is zero beyond it.
fn symmetric_product(cx: &Context, a: &Tile<f64>, v: &[f64], order: usize, w: &mut [f64]) -> Result<()> {
    let order = order.next_multiple_of(BLOCK_ROWS);
    w[..order].fill(0.0);
    // It is bound by cache bandwidth, and the workers are still awake from the last one.
    let threads = cx.threads_for(32.0 * (order * order) as f64);
    if threads == 1 {
        add_band_product(cx.simd, a, v, 0..order, w);
        return Ok(());
    }
    let parts = cx.map(threads, bands(order, threads), |rows| {
        let mut part = vec![0.0; rows.end];
        add_band_product(cx.simd, a, v, rows, &mut part);
        Ok(part)
    })?;
    parts.iter().for_each(|part| w.iter_mut().zip(part).for_each(|(w, part)| *w += part));
    Ok(())
}

/// Applies the pending update to the leading block of this order.
fn update_leading(
    cx: &Context,
    a: &mut Tile<f64>,
    order: usize,
    pairs: &Tile<f64>,
    mates: &Tile<f64>,
) -> Result<()> {
    let depth = pairs.dim()[0];
    let threads = cx.threads_for((order * order * depth) as f64);
    let (mut rest, mut tasks) = (a.view_mut(), Vec::new());
    for rows in bands(order, threads) {
        let (band, tail) = rest.split_at(Axis(0), rows.len());
        tasks.push((rows, band));
        rest = tail;
    }
    cx.map(threads, tasks, |(rows, mut band)| {
        let factors = pairs.view().slice_move(s![.., rows.clone()]).reversed_axes();
        for (columns, update) in [(0..rows.start, Update::Add), (rows, Update::AddLower)] {
            let block = band.slice_mut(s![.., columns.clone()]);
            gemm(cx.simd, block, update, factors, mates.block(0..depth, columns), &mut Prefetch::none());
        }
        Ok(())
    })?;
    cx.report(Event::Busy)
}

kernel! {
    /// Adds what whole blocks of rows of the lower triangle, and their mirror image, give to `A v`.
    fn add_band_product<T: Real>(simd: S, a: &Tile<T>, v: &[T], rows: Range<usize>, w: &mut [T]) {
        const GROUP: usize = 4;
        let (a, lanes) = (a.panel(), lanes::<S, T>());
        assert!(rows.end.is_multiple_of(BLOCK_ROWS) && BLOCK_ROWS.is_multiple_of(lanes));
        assert!(rows.end <= v.len().min(w.len()).min(a.dim[0]).min(a.dim[1]));
        for first in rows.step_by(GROUP) {
            let corner = first / BLOCK_ROWS * BLOCK_ROWS;
            let mut sums = [T::splat(simd, T::zero()); GROUP];
            let mut factors = sums;
            for (factor, &value) in factors.iter_mut().zip(&v[first..]) {
                *factor = T::splat(simd, value);
            }
            for at in (0..corner + BLOCK_ROWS).step_by(lanes) {
                // SAFETY: rows and columns up to `rows.end` exist in all three.
                unsafe {
                    // A diagonal block is stored whole, so it counts once.
                    let x = if at < corner { load(simd, v.as_ptr().add(at), lanes) } else { T::splat(simd, T::zero()) };
                    let mut y = load(simd, w.as_ptr().add(at), lanes);
                    for i in 0..GROUP {
                        let cells = load(simd, a.cells.as_ptr().add((first + i) * a.stride + at), lanes);
                        sums[i] = T::fma(simd, cells, x, sums[i]);
                        y = T::fma(simd, cells, factors[i], y);
                    }
                    store(simd, w.as_mut_ptr().add(at), lanes, y);
                }
            }
            for (w, sum) in w[first..].iter_mut().zip(sums) {
                *w += T::total(simd, sum);
            }
        }
    }
}

kernel! {
    /// Brings the lower part of one row up to date.
    fn update_row<T: Real>(simd: S, row: &mut [T], pairs: &Tile<T>, mates: &Tile<T>, pending: usize) {
        let len = row.len();
        for l in 0..pending {
            axpy(simd, row, mates.row(l)[len - 1], &pairs.row(l)[..len]);
        }
    }
}

kernel! {
    /// Turns `A v`, without the pending update, into the w of the reflector's own update.
    fn finish_mate<T: Real>(simd: S, w: &mut [T], v: &[T], tau: T, pairs: &Tile<T>, pending: usize) {
        for l in 0..pending {
            axpy(simd, w, -dot(simd, &pairs.row(l ^ 1)[..v.len()], v), &pairs.row(l)[..v.len()]);
        }
        let along = dot(simd, w, v) * tau * T::of(-0.5);
        for (w, &v) in w.iter_mut().zip(v) {
            *w = tau * (*w + along * v);
        }
    }
}

kernel! {
    /// The dot product of each of these rows with each earlier one, row after row.
    fn overlaps<T: Real>(simd: S, reflectors: &Tile<T>, rows: Range<usize>) -> Vec<T> {
        let mut products = Vec::new();
        for i in rows.clone() {
            for j in rows.start..i {
                products.push(dot(simd, &reflectors.row(i)[..j], &reflectors.row(j)[..j]));
            }
        }
        products
    }
}

kernel! {
    /// Turns each reflector's product with the original vectors into the step that it takes in its turn.
    fn chain_steps<T: Real>(simd: S, steps: &mut Tile<T>, overlaps: &[T], taus: &[T]) {
        let (stride, mut overlaps) = (steps.stride(), overlaps.iter());
        for (i, &tau) in taus.iter().enumerate() {
            let (earlier, rest) = steps.cells_mut().split_at_mut(i * stride);
            let step = &mut rest[..stride];
            for (earlier, &overlap) in earlier.chunks_exact(stride).zip(&mut overlaps) {
                axpy(simd, step, overlap, earlier);
            }
            for value in step {
                *value *= -tau;
            }
        }
    }
}
