//! A Gram matrix of rows that cannot be read again, with the evidence that it holds every eigenvalue.
//!
//! Its entries err by about `eps √(eᵢ eⱼ)`, where e is each column's *exposure*: the sum of the squares that went
//! into it. So every eigenvalue keeps the promise if `G ⪰ τ diag(e)`. More rows only add to G, so one Cholesky
//! factorization vouches for all further rows up to an *allowance* of exposure.
//!
//! A column that nearly depends on earlier ones fails that test. It is replaced by its residual, which is computed
//! from the rows of each batch, and so has rounding errors of its own small size.

use ndarray::{Array1, Array2, Axis, Zip};

use super::Substitution;
use crate::base::{Context, Result, ensure_room};
use crate::linalg::{
    DEFER_BELOW, Eigen, Keep, Random, cholesky, copy, cross_product, eigh, invert_triangle, matmul,
    select_columns,
};
use crate::solver::bounds::{STREAM_MARGIN, correlation_error, exposure_of_long_sums, weighted_squares};

/// Once the test has failed, a column is replaced if earlier ones explain all but one part in this many of it.
const NEARLY_DEPENDENT: f64 = 300.0;

/// The Gram matrix of `Z = X T`.
#[derive(Clone, Debug)]
pub struct CheckedGram {
    /// `ZᵀZ`.
    pub matrix: Array2<f64>,
    /// T.
    pub substitution: Substitution,
    /// Of each column of Z.
    pub exposure: Array1<f64>,
    /// The exposure that the last check allows.
    pub allowance: Array1<f64>,
}

pub(super) enum Check {
    Passed,
    /// It may pass once these columns are replaced by their residuals.
    Dependent(Substitution),
    Failed,
}

impl CheckedGram {
    /// One that has not been checked.
    pub fn new(matrix: Array2<f64>, substitution: Substitution, exposure: Array1<f64>) -> Self {
        Self { allowance: Array1::zeros(exposure.len()), matrix, substitution, exposure }
    }

    pub(super) fn try_clone(&self) -> Result<Self> {
        ensure_room(2 * self.matrix.len()).map(|()| self.clone())
    }

    /// Takes in other rows, which are in the same variables. The whole sum is rounded once more.
    pub(super) fn add(&mut self, other: &Self) {
        self.matrix += &other.matrix;
        self.exposure += &other.exposure;
        self.exposure.scaled_add(exposure_of_long_sums(1) - 1.0, &self.matrix.diag().abs());
        self.allowance += &other.allowance;
    }

    /// Takes in one row of X.
    pub(super) fn add_row(&mut self, cx: &Context, row: &Array1<f64>) -> Result<()> {
        let z = self.substitution.apply(cx, row.clone().insert_axis(Axis(0)))?.remove_axis(Axis(0));
        Zip::from(self.matrix.rows_mut()).and(&z).for_each(|mut cells, &entry| cells.scaled_add(entry, &z));
        self.exposure += &z.pow2();
        Ok(())
    }

    /// The same rows after a further substitution. Combining columns combines their errors.
    pub(super) fn substituted(&self, cx: &Context, next: &Substitution) -> Result<Self> {
        let matrix = next.congruence(cx, copy(self.matrix.view())?)?;
        Ok(Self::new(matrix, self.substitution.then(cx, next)?, next.squares_after(&self.exposure)))
    }

    /// Tests `G ⪰ τ diag(e)`, unless the allowance still covers it. `squares` holds `d²` of the columns of X.
    pub(super) fn check(&mut self, cx: &Context, squares: &Array1<f64>) -> Result<Check> {
        // An error of `eps e` is then below `(eps d)²`, which no backward-stable method resolves.
        let is_negligible = Zip::from(&self.exposure)
            .and(squares)
            .map_collect(|&exposure, square| exposure <= f64::EPSILON * square);
        if Zip::from(&self.exposure)
            .and(&self.allowance)
            .and(&is_negligible)
            .all(|exposure, allowance, &is_negligible| is_negligible || exposure <= allowance)
        {
            return Ok(Check::Passed);
        }
        let gain = Zip::from(&self.exposure).and(&is_negligible).map_collect(|exposure, &is_negligible| {
            if is_negligible { 0.0 } else { exposure.sqrt().recip() }
        });
        let mut factor = self.scaled(&gain)?;
        Zip::from(factor.diag_mut())
            .and(&is_negligible)
            .for_each(|cell, &is_negligible| *cell += f64::from(is_negligible));
        if !factor.diag().iter().all(|&cell| cell > 0.0) {
            return Ok(Check::Failed);
        }
        let largest = factor
            .rows()
            .into_iter()
            .map(|row| row.fold(0.0, |sum, cell| sum + cell.abs()))
            .fold(0.0, f64::max);
        let diagonal = factor.diag().to_owned();
        let pivots = cholesky(cx, &mut factor)?;
        invert_triangle(cx, &mut factor)?;

        let is_deferred = |j: usize| pivots[j] < DEFER_BELOW * diagonal[j];
        if !(0..pivots.len()).any(is_deferred) {
            let needed = STREAM_MARGIN * correlation_error(largest) / correlation_error(0.0);
            let room = (needed * squared_norm(cx, &factor)?).recip();
            if room >= 1.0 {
                self.allowance = Zip::from(&self.exposure)
                    .and(&gain)
                    .map_collect(|exposure, &gain| if gain > 0.0 { room * exposure } else { 0.0 });
                return Ok(Check::Passed);
            }
        }
        // Column j of R⁻¹ is the residual of column j on the earlier ones, scaled to length 1. The longer it is, the
        // more nearly they depend on each other.
        let lengths = weighted_squares(factor.view(), &Array1::ones(pivots.len()));
        let long = NEARLY_DEPENDENT.min(lengths.fold(0.0, |longest, &length| length.max(longest)) / 10.0);
        let columns = Vec::from_iter(
            (0..pivots.len()).filter(|&j| gain[j] > 0.0 && (is_deferred(j) || lengths[j] > long)),
        );
        let mut vectors = select_columns(factor.view(), &columns)?;
        for (mut vector, &j) in vectors.columns_mut().into_iter().zip(&columns) {
            vector *= &gain;
            vector /= vector[j];
        }
        let next = Substitution { columns, vectors };
        Ok(if next.is_valid(pivots.len()) { Check::Dependent(next) } else { Check::Failed })
    }

    fn scaled(&self, gain: &Array1<f64>) -> Result<Array2<f64>> {
        let mut scaled = copy(self.matrix.view())?;
        scale_both_sides(&mut scaled, gain);
        Ok(scaled)
    }

    /// `XᵀX`.
    pub(super) fn gram(&self, cx: &Context) -> Result<Array2<f64>> {
        self.substitution.inverse(cx)?.congruence(cx, copy(self.matrix.view())?)
    }

    /// The exposure of the columns of [`Self::gram`], whose squared norms are `squares`.
    pub(super) fn gram_exposure(&self, cx: &Context, squares: &Array1<f64>) -> Result<Array1<f64>> {
        let inverse = self.substitution.inverse(cx)?;
        let mut exposure = inverse.squares_after(&self.exposure);
        let trips = self.substitution.round_trip(&inverse, squares);
        self.substitution.columns.iter().for_each(|&j| exposure[j] += trips[j].sqrt() * squares[j].sqrt());
        Ok(exposure)
    }

    /// A square R with `RᵀR = XᵀX`: `Λ^½ Uᵀ diag(√e) T⁻¹`, from the eigenpairs of the matrix at unit exposure.
    /// An eigenvalue that is lost in the rounding counts as zero.
    pub(super) fn root(&self, cx: &Context) -> Result<Array2<f64>> {
        let norms = self.exposure.sqrt();
        let scaled = self.scaled(&norms.mapv(|norm| if norm > 0.0 { norm.recip() } else { 0.0 }))?;
        let Eigen { values, vectors } = eigh(cx, scaled.view(), Keep::Count(norms.len()))?;
        drop(scaled);
        let lost = correlation_error(values[0]);
        let mut root = copy(vectors.t())?;
        for (mut row, &value) in root.rows_mut().into_iter().zip(&values) {
            let singular = if value > lost { value.sqrt() } else { 0.0 };
            row.zip_mut_with(&norms, |cell, norm| *cell *= singular * norm);
        }
        self.substitution.inverse(cx)?.apply(cx, root)
    }
}

/// `M <- D M D`, with `D = diag(gain)`.
pub(super) fn scale_both_sides(matrix: &mut Array2<f64>, gain: &Array1<f64>) {
    Zip::from(matrix.rows_mut())
        .and(gain)
        .for_each(|mut row, a| row.zip_mut_with(gain, |cell, b| *cell = *cell * a * b));
}

/// `‖M‖²`, within a factor of about 2, by power steps on a random block.
fn squared_norm(cx: &Context, matrix: &Array2<f64>) -> Result<f64> {
    const STEPS: usize = 6;
    let mut block = Random::new(0).block(matrix.ncols(), 4)?;
    let mut growth = 0.0;
    for _ in 0..STEPS {
        block /= block.pow2().sum().sqrt();
        block = cross_product(cx, matrix.view(), matmul(cx, matrix.view(), block.view())?.view())?;
        growth = block.pow2().sum().sqrt();
    }
    Ok(growth)
}
