//! Orthonormal blocks from two matrix products, so that any backend can make them.
//!
//! ```text
//! Y <- Y - V (VᵀY),   RᵀR = YᵀY,   Y <- Y R⁻¹
//! ```
//!
//! This is block Gram-Schmidt against the basis V, and then Cholesky QR, repeated until it is exact (Fukaya et
//! al., 2014). Unlike there, the block may have any rank. A column that loses most of its norm waits for the
//! next round, and one that is rounding error alone is replaced by a random one.

use std::slice::from_ref;

use ndarray::{Array1, Array2, s};

use super::cholesky::{cholesky, growth, invert_triangle};
use super::lapack::admit;
use super::{Backend, Cpu, Random, copy};
use crate::base::{Context, Error, Result, zeros};

/// A round is the last if every column keeps this share of its squared norm.
const EXACT_ABOVE: f64 = 0.05;
/// Each round spans two orders of magnitude, so this is far more than float64 can need.
const MAX_ROUNDS: usize = 100;

pub(super) fn identity(order: usize) -> Result<Array2<f64>> {
    let mut matrix = zeros(order, order)?;
    matrix.diag_mut().fill(1.0);
    Ok(matrix)
}

/// Takes the part along an orthonormal basis out of `block`. Returns the rest and `basisᵀ block`.
pub fn project_out<B: Backend>(
    cx: &Context,
    backend: &B,
    basis: &[B::Block],
    block: B::Block,
) -> Result<(B::Block, Array2<f64>)> {
    let along = backend.inner(cx, basis, &block)?;
    Ok((backend.combine(cx, Some(block), basis, (-copy(along.view())?).view())?, along))
}

/// Q, H and upper triangular R with `block = basis H + Q R`, where Q extends the orthonormal basis.
///
/// The vectors have `len` entries, which must leave room for Q. The block may have any rank.
pub fn orthonormalize<B: Backend>(
    cx: &Context,
    backend: &B,
    basis: &[B::Block],
    mut block: B::Block,
    len: usize,
    random: &mut Random,
) -> Result<(B::Block, Array2<f64>, Array2<f64>)> {
    let mut along = Array2::zeros((0, 0));
    let mut r = Array2::zeros((0, 0));
    let mut first_norms = Array1::zeros(0);
    for round in 0..MAX_ROUNDS {
        let mut removed = None;
        if !basis.is_empty() {
            let (rest, part) = project_out(cx, backend, basis, block)?;
            (block, removed) = (rest, Some(part));
        }
        let mut factor = backend.inner(cx, from_ref(&block), &block)?;
        let width = factor.nrows();
        let kept = factor.diag().to_owned();
        let removed = removed.unwrap_or_else(|| Array2::zeros((0, width)));
        let mut before = kept.clone();
        removed.rows().into_iter().for_each(|row| before.zip_mut_with(&row, |sum, x| *sum += x * x));
        if round == 0 {
            admit(width, 0)?;
            (along, r, first_norms) = (removed, identity(width)?, before.sqrt());
        } else {
            along = Cpu.combine(cx, Some(along), &[removed], r.view())?;
        }

        let is_noise = |j: usize| {
            kept[j].sqrt() * r.row(j).fold(0.0, |most, x| x.abs().max(most))
                <= 4.0 * f64::EPSILON * first_norms[j]
        };
        // A replacement has a zero row in R and a zero first norm, and is only replaced again if it vanishes.
        let dead: Vec<_> =
            (0..width).filter(|&j| kept[j] == 0.0 || (first_norms[j] > 0.0 && is_noise(j))).collect();
        if !dead.is_empty() {
            let mut fresh = zeros(len, width)?;
            let mut alive = identity(width)?;
            for j in dead {
                fresh.slice_mut(s![.., j..=j]).assign(&random.block(len, 1)?);
                r.row_mut(j).fill(0.0);
                (alive[[j, j]], first_norms[j]) = (0.0, 0.0);
            }
            block = backend.combine(
                cx,
                Some(backend.upload(cx, fresh.view())?),
                from_ref(&block),
                alive.view(),
            )?;
            continue;
        }

        let pivots = cholesky(cx, &mut factor)?;
        r = if round == 0 {
            copy(factor.view())?
        } else {
            Cpu.combine(cx, None, from_ref(&factor), r.view())?
        };
        invert_triangle(cx, &mut factor)?;
        block = backend.combine(cx, None, from_ref(&block), factor.view())?;
        // Small pivots can hide in their product, so the inverse is checked as well.
        let growth = growth(&factor, &before);
        if (0..width).all(|j| pivots[j] >= EXACT_ABOVE * before[j] && growth[j] * EXACT_ABOVE <= 2.0) {
            return Ok((block, along, r));
        }
    }
    Err(Error::Runtime("orthonormalisation did not converge".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_rank_and_grading_gives_an_exact_factorization() {
        let (cx, random) = (&Context::default(), &mut Random::new(3));
        let (basis, ..) = orthonormalize(cx, &Cpu, &[], random.block(30, 10).unwrap(), 30, random).unwrap();
        let grading = Array1::from_shape_fn(20, |j| 0.1f64.powi(j as i32));
        let graded = (random.block(30, 20).unwrap() * grading).dot(&random.block(20, 20).unwrap());
        let inside = basis.dot(&random.block(10, 20).unwrap());
        for block in [graded, inside, Array2::zeros((30, 20)), Array2::ones((30, 20))] {
            let (q, h, r) = orthonormalize(cx, &Cpu, from_ref(&basis), block.clone(), 30, random).unwrap();
            let small = |error: &f64| error.abs() < 1e-12;
            assert!((q.t().dot(&q) - Array2::<f64>::eye(20)).iter().all(small));
            assert!(basis.t().dot(&q).iter().all(small));
            assert!((basis.dot(&h) + q.dot(&r) - &block).iter().all(small));
        }
    }
}
