//! The SVD of a triangular host matrix.
//!
//! LAPACK's runs on one thread and cannot be interrupted, so a large matrix is peeled instead: the eigensolver
//! finds the values within a safe range of the largest, and the rest is solved again on its own scale.

use std::slice::from_ref;

use ndarray::{Array1, Array2, Axis, s};
use ndarray_linalg::{JobSvd, SVDDCInto};

use super::lapack::admit;
use super::{Backend, Cpu, Eigen, Keep, Random, eigh, orthonormalize, side_by_side, turn_apart};
use crate::base::{Context, Error, Result};

/// The largest order that LAPACK solves whole, in about half a second.
const WHOLE: usize = 1200;
/// The range of squared values in one layer. Its images are then orthogonal to 1e-12.
const LAYER: f64 = 1e4;

/// `u diag(s) vt`, with s descending.
pub struct Svd {
    pub u: Array2<f64>,
    pub s: Array1<f64>,
    pub vt: Array2<f64>,
}

pub fn svd(cx: &Context, matrix: Array2<f64>) -> Result<Svd> {
    if suits_lapack(&matrix) { whole(matrix) } else { peel(cx, matrix)?.into_svd(cx) }
}

/// The squared singular values and the right vectors.
pub fn squared_svd(cx: &Context, matrix: Array2<f64>) -> Result<Eigen> {
    if suits_lapack(&matrix) {
        return whole(matrix)
            .map(|Svd { s, vt, .. }| Eigen { values: s.pow2(), vectors: vt.reversed_axes() });
    }
    peel(cx, matrix).map(|Peeled { vectors, squares, .. }| Eigen { values: squares, vectors })
}

/// One layer is quicker than LAPACK, and many are slower. A factor's values span at least as much as its diagonal.
fn suits_lapack(factor: &Array2<f64>) -> bool {
    let squares = factor.diag().pow2();
    let least = squares.fold(f64::INFINITY, |least, &square| square.min(least));
    factor.nrows() <= WHOLE && squares.iter().any(|&square| square > LAYER * least)
}

fn whole(matrix: Array2<f64>) -> Result<Svd> {
    // Two factors, and three times as much workspace.
    admit(matrix.nrows(), 5 * matrix.len())?;
    match matrix
        .svddc_into(JobSvd::Some)
        .map_err(|error| Error::Runtime(format!("LAPACK failed: {error}")))?
    {
        (Some(u), s, Some(vt)) => Ok(Svd { u, s, vt }),
        _ => unreachable!("both factors were asked for"),
    }
}

/// The right vectors, the matrix times them, and the squared norms of those images, descending.
struct Peeled {
    vectors: Array2<f64>,
    images: Array2<f64>,
    squares: Array1<f64>,
}

impl Peeled {
    fn into_svd(self, cx: &Context) -> Result<Svd> {
        let (mut u, _, r) =
            orthonormalize(cx, &Cpu, &[], self.images, self.squares.len(), &mut Random::new(0))?;
        u *= &r.diag().signum();
        Ok(Svd { u, s: self.squares.sqrt(), vt: self.vectors.reversed_axes() })
    }
}

fn peel(cx: &Context, matrix: Array2<f64>) -> Result<Peeled> {
    let order = matrix.nrows();
    // Each side is what is done, layer by layer, and what is left. The vectors start as the identity.
    let (mut done, mut images, mut vectors, mut floor) = ([vec![], vec![]], matrix, None, None);
    while images.ncols() > 0 {
        let gram = Cpu.inner(cx, from_ref(&images), &images)?;
        let Eigen { values, vectors: turn } = eigh(cx, gram.view(), Keep::Count(gram.nrows()))?;
        // Below the rounding of the largest value there is nothing to tell apart.
        let floor = *floor.get_or_insert(f64::EPSILON.powi(2) * values[0]);
        let count =
            values.iter().take_while(|&value| value * LAYER >= values[0] || values[0] <= floor).count();
        let (mut layer, mut rest) = (Vec::new(), Vec::new());
        for side in [Some(images), vectors] {
            let [top, low] = [s![.., ..count], s![.., count..]].map(|part| match &side {
                Some(side) => Cpu.combine(cx, None, from_ref(side), turn.slice(part)),
                None => Cpu.upload(cx, turn.slice(part)),
            });
            layer.push(top?);
            rest.push(low?);
        }
        // A Newton step takes out what rounding left of the layer in the much smaller rest.
        let leak = Cpu.inner(cx, &layer[..1], &rest[0])? / values.slice(s![..count]).insert_axis(Axis(1));
        let mut cleaned = Vec::new();
        for ((top, low), done) in layer.into_iter().zip(rest).zip(&mut done) {
            let [top, low] = turn_apart(cx, [top, low], &leak)?;
            done.push(top);
            cleaned.push(low);
        }
        (vectors, images) = (cleaned.pop(), cleaned.remove(0));
    }
    let [images, vectors] = done.map(|layers| side_by_side(order, layers.into_iter().map(Ok)));
    let (images, vectors) = (images?, vectors?);
    let squares = images.rows().into_iter().fold(Array1::zeros(order), |sum, row| sum + row.pow2());
    let mut slots = Vec::from_iter(0..order);
    slots.sort_by(|&i, &j| f64::total_cmp(&squares[j], &squares[i]));
    let sorted = |matrix: Array2<f64>| Array2::from_shape_fn(matrix.dim(), |(i, j)| matrix[[i, slots[j]]]);
    Ok(Peeled { squares: squares.select(Axis(0), &slots), images: sorted(images), vectors: sorted(vectors) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peeling_is_as_stable_as_lapack() {
        const N: usize = 230;
        let spectra: [fn(usize) -> f64; 6] = [
            |i| 0.85f64.powi(i as i32),
            |i| 1.0 / (1 + i) as f64,
            |i| f64::from(i < 40),
            |i| if i < 3 { 1e40 } else { 1e38 * (1.0 + 1e-9 * (N - i) as f64) },
            |i| 0.01f64.powi(i as i32 / 50),
            |_| 0.0,
        ];
        let (cx, random) = (&Context::default(), &mut Random::new(4));
        for planted in spectra.map(|spectrum| Array1::from_shape_fn(N, spectrum)) {
            let [left, right] = [(); 2]
                .map(|()| orthonormalize(cx, &Cpu, &[], random.block(N, N).unwrap(), N, random).unwrap().0);
            let matrix = (left * &planted).dot(&right);
            let (Svd { u, s, vt }, reference) =
                (peel(cx, matrix.clone()).unwrap().into_svd(cx).unwrap(), whole(matrix.clone()).unwrap());
            let within = |limit: f64| move |error: &f64| error.abs() <= limit;
            assert!(
                (&s - &reference.s).iter().all(within(100.0 * f64::EPSILON * planted[0])),
                "{s} {planted}"
            );
            assert!(((&u * &s).dot(&vt) - &matrix).iter().all(within(20.0 * f64::EPSILON * planted[0])));
            for vectors in [u.view(), vt.t()] {
                assert!((vectors.t().dot(&vectors) - Array2::<f64>::eye(N)).iter().all(within(1e-13)));
            }
        }
    }
}
