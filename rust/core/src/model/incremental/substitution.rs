//! A change of variables `Z = X T` that replaces a few columns of X by combinations of columns.

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::base::{Context, Precision, Result, zeros};
use crate::linalg::{copy, cross_product, invert_triangle, matmul, select_columns};
use crate::solver::bounds::weighted_squares;

/// A unit upper triangular T that differs from the identity in a few columns.
#[derive(Clone, Debug)]
pub struct Substitution {
    /// Those columns, ascending.
    pub columns: Vec<usize>,
    /// What T holds in them: p × w.
    pub vectors: Array2<f64>,
}

impl Substitution {
    /// The identity, on p columns.
    pub fn none(p: usize) -> Self {
        Self { columns: Vec::new(), vectors: Array2::zeros((p, 0)) }
    }

    pub(super) fn is_none(&self) -> bool {
        self.columns.is_empty()
    }

    /// Whether it is such a matrix, on p columns.
    pub(super) fn is_valid(&self, p: usize) -> bool {
        let is_unit_upper = |(i, &j): (usize, &usize)| {
            j < p
                && self.vectors[[j, i]] == 1.0
                && self.vectors.column(i).iter().skip(j + 1).all(|&entry| entry == 0.0)
        };
        self.vectors.dim() == (p, self.columns.len())
            && self.columns.is_sorted_by(|a, b| a < b)
            && self.vectors.iter().all(|entry| entry.is_finite())
            && self.columns.iter().enumerate().all(is_unit_upper)
    }

    /// Writes `new` over the replaced columns of a matrix.
    fn overwrite(&self, matrix: &mut Array2<f64>, new: ArrayView2<f64>) {
        self.columns.iter().zip(new.columns()).for_each(|(&j, column)| matrix.column_mut(j).assign(&column));
    }

    /// `M T`.
    pub(super) fn apply(&self, cx: &Context, mut matrix: Array2<f64>) -> Result<Array2<f64>> {
        if !self.is_none() {
            let new = matmul(cx, matrix.view(), self.vectors.view())?;
            self.overwrite(&mut matrix, new.view());
        }
        Ok(matrix)
    }

    /// `Tᵀ G T` for a symmetric G.
    pub(super) fn congruence(&self, cx: &Context, mut gram: Array2<f64>) -> Result<Array2<f64>> {
        if !self.is_none() {
            let crossed = matmul(cx, gram.view(), self.vectors.view())?;
            let own = cross_product(cx, self.vectors.view(), crossed.view())?;
            self.insert_products(&mut gram, crossed, own.view());
        }
        Ok(gram)
    }

    /// Turns `XᵀX` into `ZᵀZ`, given the products of the new columns with those of X, and with each other.
    pub(super) fn insert_products(
        &self,
        gram: &mut Array2<f64>,
        mut crossed: Array2<f64>,
        own: ArrayView2<f64>,
    ) {
        self.columns.iter().zip(own.rows()).for_each(|(&j, row)| crossed.row_mut(j).assign(&row));
        self.overwrite(gram, crossed.view());
        self.columns.iter().zip(crossed.columns()).for_each(|(&j, column)| gram.row_mut(j).assign(&column));
    }

    /// `T T₂`: this substitution, and then another in its variables.
    pub(super) fn then(&self, cx: &Context, next: &Self) -> Result<Self> {
        let mut columns = [&self.columns[..], &next.columns].concat();
        columns.sort_unstable();
        columns.dedup();
        let whole = next.apply(cx, self.to_matrix()?)?;
        Ok(Self { vectors: select_columns(whole.view(), &columns)?, columns })
    }

    /// `T⁻¹`. With E the replaced columns of the identity and W those of T, its own are `E - (W - E) (EᵀW)⁻¹`.
    pub(super) fn inverse(&self, cx: &Context) -> Result<Self> {
        if self.is_none() {
            return Ok(self.clone());
        }
        let mut corner = copy(self.vectors.select(Axis(0), &self.columns).view())?;
        invert_triangle(cx, &mut corner)?;
        let mut vectors = -matmul(cx, copy(self.vectors.view())?.view(), corner.view())?;
        // Those rows of the formula come to the corner's inverse.
        self.columns.iter().zip(corner.rows()).for_each(|(&j, row)| vectors.row_mut(j).assign(&row));
        Ok(Self { columns: self.columns.clone(), vectors })
    }

    /// The squared sizes of the errors of the columns of `X T`, if those of X are independent and have these.
    pub(super) fn squares_after(&self, squares: &Array1<f64>) -> Array1<f64> {
        let mut after = squares.clone();
        let combined = weighted_squares(self.vectors.view(), squares);
        self.columns.iter().zip(combined).for_each(|(&j, combined)| after[j] = combined);
        after
    }

    /// The squared norms that the rounding of `(X T) T⁻¹` is relative to, given those of the columns of X.
    pub(super) fn round_trip(&self, inverse: &Self, squares: &Array1<f64>) -> Array1<f64> {
        inverse.squares_after(&self.squares_after(squares))
    }

    /// Whether each column of X, of these squared norms, comes back from `X T` with digits to spare. It does not if
    /// the columns that replace it nearly depend on each other in turn.
    pub(super) fn is_reversible(&self, cx: &Context, squares: &Array1<f64>) -> Result<bool> {
        const SPARE: f64 = 1e-3;
        let most = (SPARE * Precision::Double.promise() / f64::EPSILON).powi(2);
        let trips = self.round_trip(&self.inverse(cx)?, squares);
        Ok(trips.iter().zip(squares).all(|(&trip, square)| trip <= most * square))
    }

    fn to_matrix(&self) -> Result<Array2<f64>> {
        let mut matrix = zeros(self.vectors.nrows(), self.vectors.nrows())?;
        matrix.diag_mut().fill(1.0);
        self.overwrite(&mut matrix, self.vectors.view());
        Ok(matrix)
    }
}

#[test]
fn substitutions_compose_and_invert_as_their_matrices_do() {
    use ndarray::array;
    let cx = &Context::default();
    let first = Substitution {
        columns: vec![1, 3],
        vectors: array![[2.0, 1.0], [1.0, -3.0], [0.0, 5.0], [0.0, 1.0]],
    };
    let second =
        Substitution { columns: vec![2, 3], vectors: array![[1.0, 0.0], [4.0, 2.0], [1.0, 7.0], [0.0, 1.0]] };
    let both = first.then(cx, &second).unwrap();
    let t = first.to_matrix().unwrap().dot(&second.to_matrix().unwrap());
    assert!(both.is_valid(4));
    assert_eq!(both.to_matrix().unwrap(), t);
    assert_eq!(both.inverse(cx).unwrap().to_matrix().unwrap().dot(&t), Array2::<f64>::eye(4));
    let gram = t.dot(&t.t());
    assert_eq!(both.congruence(cx, gram.clone()).unwrap(), t.t().dot(&gram).dot(&t));
}
