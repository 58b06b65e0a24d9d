//! The leading eigenpairs of a symmetric matrix on the host, `A V = V Λ`.
//!
//! The stages are those of LAPACK's `syevd`: `A = Q T Qᵀ` with T tridiagonal, `T Z = Z Λ` by divide and
//! conquer, and `V = Q Z`. Only the wanted columns of Z and V are made. The bits do not depend on the threads.

mod back_transform;
mod divide;
mod secular;
mod small;
mod tridiagonal;

use ndarray::{Array1, Array2, ArrayView2};

use self::divide::Eigenpairs;
use self::tridiagonal::Tridiagonal;
use crate::base::{Context, Result};

/// How many leading eigenpairs are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// This many.
    Count(usize),
    /// The fewest whose values add up to more than this.
    Energy(f64),
}

impl Keep {
    /// How many of these descending values that is; `None` if they do not suffice.
    pub fn among<'a>(self, values: impl IntoIterator<Item = &'a f64>) -> Option<usize> {
        match self {
            Self::Count(count) => (values.into_iter().count() >= count).then_some(count),
            Self::Energy(energy) => {
                let mut sum = 0.0;
                let reached = |value: &f64| {
                    sum += value;
                    sum > energy
                };
                values.into_iter().position(reached).map(|index| index + 1)
            }
        }
    }

    /// What is still wanted once these values have been found.
    pub(crate) fn after(self, found: &[f64]) -> Self {
        match self {
            Self::Count(count) => Self::Count(count - found.len()),
            Self::Energy(energy) => Self::Energy(energy - found.iter().sum::<f64>()),
        }
    }
}

/// Eigenpairs, largest first.
#[derive(Clone, Debug)]
pub struct Eigen {
    /// Every eigenvalue.
    pub values: Array1<f64>,
    /// The wanted eigenvectors, one in each column.
    pub vectors: Array2<f64>,
}

pub fn eigh(cx: &Context, matrix: ArrayView2<f64>, keep: Keep) -> Result<Eigen> {
    let n = matrix.nrows();
    if n == 0 {
        return Ok(Eigen { values: Array1::zeros(0), vectors: Array2::zeros((0, 0)) });
    }
    if n <= small::MAX_SMALL {
        return small::solve(cx.simd, matrix, keep);
    }
    let mut reduced = Tridiagonal::reduce(cx, matrix)?;
    let norm = reduced
        .diagonal
        .iter()
        .chain(&reduced.off_diagonal)
        .fold(f64::MIN_POSITIVE, |norm, x| x.abs().max(norm));
    reduced.diagonal.iter_mut().chain(&mut reduced.off_diagonal).for_each(|x| *x /= norm);
    let mut pairs = Eigenpairs::of(cx, &mut reduced.diagonal, &reduced.off_diagonal)?;
    let mut slots = Vec::from_iter(0..n);
    slots.sort_unstable_by(|&i, &j| pairs.values[j].total_cmp(&pairs.values[i]));
    let values: Array1<f64> = slots.iter().map(|&slot| pairs.values[slot] * norm).collect();
    let vectors = pairs.vectors(cx, &slots[..keep.among(&values).unwrap_or(n)])?;
    drop(pairs);
    Ok(Eigen { values, vectors: reduced.back_transform(cx, vectors)? })
}

#[cfg(test)]
mod tests {
    use ndarray::s;

    use super::*;
    use crate::base::InstructionSet;
    use crate::linalg::{Cpu, Random, orthonormalize};

    /// Orders above a leaf of divide and conquer, on matrices whose merges deflate little, much and wholly.
    #[test]
    fn merges_keep_vectors_orthonormal() {
        const N: usize = 431;
        let cells: [fn(usize, usize) -> f64; 5] = [
            |i, j| ((i * j + i + j) as f64).sin(),
            |i, j| [2.0, -1.0, 0.0][i.abs_diff(j).min(2)],
            |i, j| {
                [(i % 21).abs_diff(10) as f64, if i.max(j) % 21 == 0 { 1e-9 } else { 1.0 }, 0.0]
                    [i.abs_diff(j).min(2)]
            },
            |i, j| 1.0 + f64::from(i == j),
            |i, j| 1.0 / (1 + i + j) as f64,
        ];
        let cx = &Context::new(2, InstructionSet::widest(), None);
        for cell in cells {
            let matrix = Array2::from_shape_fn((N, N), |(i, j)| cell(i, j));
            for k in [7, 60, N] {
                let Eigen { values, vectors } = eigh(cx, matrix.view(), Keep::Count(k)).unwrap();
                let residual = matrix.dot(&vectors) - &vectors * &values.slice(s![..k]);
                let small = |error: &f64| error.abs() < 2e-14;
                assert!(values.iter().is_sorted_by(|a, b| a >= b));
                assert!((residual / values[0]).iter().all(small));
                assert!((vectors.t().dot(&vectors) - Array2::<f64>::eye(k)).iter().all(small));
            }
        }
    }

    #[test]
    fn the_threads_change_no_bit() {
        for n in [170, 299, 700] {
            let block = Random::new(5).block(n, n).unwrap();
            let matrix = &block + &block.t();
            for k in [9, n] {
                let solve = |threads| {
                    let cx = Context::new(threads, InstructionSet::widest(), None);
                    eigh(&cx, matrix.view(), Keep::Count(k)).unwrap()
                };
                let alone = solve(1);
                for shared in [2, 3, 16, 64].map(solve) {
                    assert!(shared.values == alone.values && shared.vectors == alone.vectors);
                }
            }
        }
    }

    #[test]
    fn recovers_planted_spectra() {
        let spectra: [fn(usize) -> f64; 4] =
            [|i| 1.0 / (1 + i) as f64, |_| 3.0, |i| f64::from(i < 7), |i| 1e90 * 0.5f64.powi(i as i32)];
        for (_, simd) in InstructionSet::available() {
            let (cx, random) = (&Context::new(2, simd, None), &mut Random::new(1));
            for (n, spectrum) in
                [1, 2, 9, 16, 17, 32, 40, 131].into_iter().flat_map(|n| spectra.map(|spectrum| (n, spectrum)))
            {
                let (q, ..) = orthonormalize(cx, &Cpu, &[], random.block(n, n).unwrap(), n, random).unwrap();
                let planted = Array1::from_shape_fn(n, spectrum);
                let matrix = (&q * &planted).dot(&q.t());
                for k in [0, n / 5, n] {
                    let Eigen { values, vectors } = eigh(cx, matrix.view(), Keep::Count(k)).unwrap();
                    let small = |error: &f64| error.abs() < 1e-13;
                    assert!(((&values - &planted) / planted[0]).iter().all(small));
                    assert!(
                        ((matrix.dot(&vectors) - &vectors * &values.slice(s![..k])) / planted[0])
                            .iter()
                            .all(small)
                    );
                    assert!((vectors.t().dot(&vectors) - Array2::<f64>::eye(k)).iter().all(small));
                }
            }
        }
    }
}
