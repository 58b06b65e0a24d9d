//! Exact dependences among huge columns, such as one time in nanoseconds that is stored twice.
//!
//! QR leaves each column an error of eps times its norm. Along such a dependence nothing else remains, and that
//! error can be as large as the small columns, and mix with their components. So the dependence is found among the
//! columns at unit norm, where it is plain, and the SVD is taken in its complement.

use ndarray::{Array1, Array2, Axis, concatenate, s};

use crate::base::{Context, Result, zeros};
use crate::linalg::{
    Cpu, Eigen, Random, matmul, orthonormalize, select_columns, side_by_side, squared_svd, stack_factors,
};

/// A column is huge if its squared norm is this many times the smallest.
const HUGE: f64 = 1e14;
/// At unit norm, a column with a smaller coefficient takes no part in a dependence.
const NO_PART: f64 = 1e-13;

/// The eigenpairs of `RᵀR`, for graded columns with these squared norms and this many rows, whose relative error is
/// `rounding`.
pub fn graded_eigenpairs(
    cx: &Context,
    r: Array2<f64>,
    squares: &Array1<f64>,
    rows: usize,
    rounding: f64,
) -> Result<Eigen> {
    let p = squares.len();
    let least = squares.iter().copied().filter(|&square| square > 0.0).fold(f64::INFINITY, f64::min);
    let huge = Vec::from_iter((0..p).filter(|&j| squares[j] >= HUGE * least));
    // As many columns as rows always depend on each other.
    if huge.len() < 2 || huge.len() >= rows {
        return squared_svd(cx, r, true);
    }
    let norms = squares.select(Axis(0), &huge).sqrt();
    let at_unit_norm =
        squared_svd(cx, stack_factors(cx, &[(select_columns(r.view(), &huge)? / &norms).view()])?, false)?;
    let rank = at_unit_norm.values.iter().filter(|&&value| value > rounding * rounding).count();
    if rank == huge.len() {
        return squared_svd(cx, r, true);
    }
    let mut relations = at_unit_norm.vectors.slice(s![.., rank..]).t().to_owned();
    let dependent = reduce_to_echelon_form(&mut relations);

    // With A = A_S M for the independent columns S, the rows of M span all real directions.
    let independent = Vec::from_iter((0..p).filter(|&j| !dependent.iter().any(|&pivot| huge[pivot] == j)));
    let mut span = zeros(p, independent.len())?;
    for (column, &j) in independent.iter().enumerate() {
        span[[j, column]] = 1.0;
        let Ok(i) = huge.binary_search(&j) else { continue };
        for (relation, &pivot) in
            relations.rows().into_iter().zip(&dependent).filter(|(relation, _)| relation[i].abs() > NO_PART)
        {
            span[[huge[pivot], column]] = -relation[i] * norms[pivot] / norms[i];
        }
    }
    // Cholesky QR leaves the unit vectors of all other columns exactly as they are.
    let random = &mut Random::new(0);
    let basis = [orthonormalize(cx, &Cpu, &[], span, p, random)?.0];
    let real = squared_svd(cx, stack_factors(cx, &[matmul(cx, r.view(), basis[0].view())?.view()])?, true)?;
    let mut null = zeros(p, dependent.len())?;
    dependent.iter().enumerate().for_each(|(column, &pivot)| null[[huge[pivot], column]] = 1.0);
    let null = orthonormalize(cx, &Cpu, &basis, null, p, random)?.0;
    Ok(Eigen {
        values: concatenate![Axis(0), real.values, Array1::zeros(dependent.len())],
        vectors: side_by_side(p, [matmul(cx, basis[0].view(), real.vectors.view()), Ok(null)])?,
    })
}

/// Gauss-Jordan elimination, which separates dependences that an SVD has mixed. Returns the pivot of each row.
fn reduce_to_echelon_form(relations: &mut Array2<f64>) -> Vec<usize> {
    let mut pivots = Vec::new();
    for i in 0..relations.nrows() {
        let mut row = relations.row(i).to_owned();
        let pivot =
            (0..row.len()).max_by(|&a, &b| row[a].abs().total_cmp(&row[b].abs())).expect("there are columns");
        row /= row[pivot];
        for mut other in relations.rows_mut() {
            let multiple = other[pivot];
            other.scaled_add(-multiple, &row);
        }
        relations.row_mut(i).assign(&row);
        pivots.push(pivot);
    }
    pivots
}
