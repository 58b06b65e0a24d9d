//! How a pass sees the data. Centring and scaling are recorded here, never applied to X itself.

use std::sync::Arc;

use ndarray::{Array1, Zip};

use super::{Fill, Gaps, RowWeights, Weight};
use crate::base::{Precision, Result, require};
use crate::kernel::simd::Real;

/// Column means in two terms, because one number cannot hold a huge mean to within a small spread.
#[derive(Clone, Debug)]
pub struct Centre {
    /// A point near the data, in the units of X.
    pub origin: Array1<f64>,
    /// The rest of the mean, in scaled units.
    pub offset: Array1<f64>,
}

impl Centre {
    /// The mean as one number in scaled units.
    pub(crate) fn scaled(&self, scale: Option<&Array1<f64>>) -> Array1<f64> {
        scale.into_iter().fold(self.in_units(scale), |mean, scale| mean * scale)
    }

    /// The mean as one number in the units of X, given the scale of the offset.
    pub fn in_units(&self, scale: Option<&Array1<f64>>) -> Array1<f64> {
        let Some(scale) = scale else { return &self.origin + &self.offset };
        Zip::from(&self.origin)
            .and(&self.offset)
            .and(scale)
            .map_collect(|origin, &offset, &scale| origin + unscaled(offset, scale))
    }

    /// What [`Self::in_units`] rounds away (Fast2Sum). It matters only where the origin is the larger term.
    pub(crate) fn remainder(&self, scale: Option<&Array1<f64>>) -> Array1<f64> {
        Array1::from_shape_fn(self.origin.len(), |j| {
            let offset = unscaled(self.offset[j], scale.map_or(1.0, |scale| scale[j]));
            offset - ((self.origin[j] + offset) - self.origin[j])
        })
    }
}

impl From<Array1<f64>> for Centre {
    fn from(origin: Array1<f64>) -> Self {
        Self { offset: Array1::zeros(origin.len()), origin }
    }
}

/// A length in scaled units, in the units of X. Nothing is left of a column whose scale is 0.
pub(super) fn unscaled(length: f64, scale: f64) -> f64 {
    if scale == 0.0 { 0.0 } else { length / scale }
}

/// What is subtracted from each column, and when.
#[derive(Clone, Debug)]
pub enum Centring {
    /// Nothing.
    None,
    /// The mean, before anything is multiplied.
    Explicit(Centre),
    /// The mean, which is small enough to subtract after the product: `(X - 1μᵀ) Q = X Q - 1 (μᵀQ)`.
    /// A pass may then multiply X where it lies.
    Implicit(Centre),
}

impl Centring {
    /// Explicit centring about a point in the units of X.
    pub fn about(point: Array1<f64>) -> Self {
        Self::Explicit(point.into())
    }
}

/// Refuses a vector, if there is one, of another length.
pub(crate) fn check_length(name: &str, vector: Option<&Array1<f64>>, needed: usize) -> Result<()> {
    let len = vector.map_or(needed, Array1::len);
    require!(len == needed, "the {name} has {len} values, but needs {needed}");
    Ok(())
}

/// The random offsets that are added before values are rounded to 16 bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dither {
    /// The number of X's first row in a larger matrix, which keeps the noise of its blocks independent.
    pub first_row: usize,
}

/// The centring, scaling and orientation that turn X into A, `(X - origin) * scale - offset` by columns or its
/// transpose, and the arithmetic of a pass over it.
#[derive(Clone, Debug)]
pub struct Reading {
    /// What is subtracted from each column.
    pub centring: Centring,
    /// What each column is multiplied by.
    pub scale: Option<Array1<f64>>,
    /// Whether A is the transpose. Only an operator with [`Costs::transposable`](crate::Costs) is asked.
    pub transposed: bool,
    /// The least precision that the pass may use.
    pub precision: Precision,
    /// Whether a pass that multiplies all pairs of columns may round A to 16-bit integers, for speed. Its result
    /// then says how much [`Noise`](crate::Noise) that added.
    pub quantized: Option<Dither>,
    /// Each row of X is last multiplied by the root of its weight. A row of weight 0 is never looked at.
    pub weights: Option<RowWeights>,
    /// The cells that are replaced before all else.
    pub gaps: Option<Arc<Gaps>>,
    /// Whether some columns, those whose scale is 0, must not be looked at.
    pub masked: bool,
}

/// A reading of one column in the type T: `fill` for a gap, and else `(x - origin) * gain + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Terms<T> {
    pub origin: T,
    pub gain: T,
    pub bias: T,
    pub fill: T,
}

impl Reading {
    /// X as it is.
    pub fn plain(precision: Precision) -> Self {
        Self {
            centring: Centring::None,
            scale: None,
            transposed: false,
            precision,
            quantized: None,
            weights: None,
            gaps: None,
            masked: false,
        }
    }

    /// Refuses vectors that do not fit X of this shape. Every pass begins with it, as kernels read them unchecked.
    pub(crate) fn check(&self, [n, p]: [usize; 2]) -> Result<()> {
        check_length("origin", self.centre().map(|centre| &centre.origin), p)?;
        check_length("offset", self.centre().map(|centre| &centre.offset), p)?;
        check_length("scale", self.scale.as_ref(), p)?;
        if let Some(Gaps { fill: Fill::Values(values), .. }) = self.gaps.as_deref() {
            check_length("fill", Some(values), p)?;
        }
        let weights = self.weights.as_ref().map_or(n, |weights| weights.roots().len());
        require!(weights == n, "the weights have {weights} values, but X has {n} rows");
        Ok(())
    }

    /// [`Self::check`] for a pass that is defined on the rows of X only.
    pub(crate) fn check_untransposed(&self, shape: [usize; 2]) -> Result<()> {
        require!(!self.transposed, "this pass cannot read the transpose of X");
        self.check(shape)
    }

    /// [`Self::check`] for the product of A with vectors of this length, if there are any.
    pub(crate) fn check_product(&self, shape: [usize; 2], len: Option<usize>) -> Result<()> {
        let columns = self.shape(shape)[1];
        let len = len.unwrap_or(columns);
        require!(len == columns, "the vectors have {len} values, but need {columns}");
        self.check(shape)
    }

    /// What is subtracted, before or after the products.
    pub fn centre(&self) -> Option<&Centre> {
        match &self.centring {
            Centring::None => None,
            Centring::Explicit(centre) | Centring::Implicit(centre) => Some(centre),
        }
    }

    /// The same scale, orientation and arithmetic under another centring.
    pub fn centred(&self, centring: Centring) -> Self {
        Self {
            centring,
            scale: self.scale.clone(),
            weights: self.weights.clone(),
            gaps: self.gaps.clone(),
            ..*self
        }
    }

    /// Whether it fills gaps or leaves out columns.
    pub(crate) fn screens(&self) -> bool {
        self.gaps.is_some() || self.masked
    }

    /// Whether some rows or columns must not be looked at.
    pub(crate) fn skips_cells(&self) -> bool {
        self.masked || self.weights.as_ref().is_some_and(RowWeights::has_zeros)
    }

    /// Whether the scale may be applied after a product of the stored values, with no risk of overflow.
    pub(crate) fn has_moderate_scale(&self) -> bool {
        self.scale.iter().flatten().all(|gain| (1e-6..1e6).contains(gain))
    }

    /// Whether differences of stored values stay as they are.
    pub(crate) fn only_shifts(&self) -> bool {
        self.scale.is_none() && self.weights.is_none() && self.gaps.is_none()
    }

    /// What marks a gap beside NaN, or NaN.
    pub(crate) fn marker(&self) -> f64 {
        self.gaps.as_ref().map_or(f64::NAN, |gaps| gaps.marker)
    }

    /// Whether this column must not be looked at.
    pub(crate) fn masks(&self, column: usize) -> bool {
        self.masked && self.scale.as_ref().is_some_and(|scale| scale[column] == 0.0)
    }

    /// What is read for a stored value of this column, before it is centred and scaled.
    pub(crate) fn screened(&self, column: usize, value: f64) -> f64 {
        match &self.gaps {
            _ if self.masks(column) => 0.0,
            Some(gaps) => gaps.read(column, value),
            None => value,
        }
    }

    /// The same for a copy of X that has been screened already.
    pub(crate) fn unscreened(&self) -> Self {
        Self { gaps: None, masked: false, ..self.clone() }
    }

    /// X in float64 with only its gaps filled and its masked columns at 0.
    pub(crate) fn screening(&self) -> Self {
        let scale = self.scale.as_ref().filter(|_| self.masked);
        Self {
            scale: scale.map(|scale| scale.mapv(|gain| f64::from(gain != 0.0))),
            gaps: self.gaps.clone(),
            masked: self.masked,
            ..Self::plain(Precision::Double)
        }
    }

    /// Those of a column. What T cannot hold of the origin goes into the bias, and the fill is shifted in float64.
    pub(crate) fn terms<T: Real>(&self, column: usize) -> Terms<T> {
        let scale = self.scale.as_ref().map_or(1.0, |scale| scale[column]);
        let point = self.centre().map_or(0.0, |centre| centre.origin[column]);
        let offset = self.centre().map_or(0.0, |centre| centre.offset[column]);
        let shifted = |value: f64| T::of((value - point) * scale - offset);
        let origin = T::of(point);
        let unfilled = if self.masks(column) { 0.0 } else { f64::NAN };
        let fill = shifted(self.gaps.as_ref().map_or(unfilled, |gaps| gaps.filler(column)));
        match self.gaps.as_deref() {
            Some(Gaps { fill: Fill::Indicator, .. }) => {
                Terms { origin, gain: T::zero(), bias: shifted(0.0), fill }
            }
            _ => Terms { origin, gain: T::of(scale), bias: shifted(origin.widen()), fill },
        }
    }

    /// The number of X's n rows that count.
    pub(crate) fn rows(&self, n: usize) -> usize {
        self.weights.as_ref().map_or(n, RowWeights::positive_rows)
    }

    /// What X's n rows weigh.
    pub(crate) fn weight(&self, n: usize) -> Weight {
        self.weights.as_ref().map_or_else(|| Weight::of_rows(n), RowWeights::weight)
    }

    /// The same columns in float64.
    pub fn in_double(&self) -> Self {
        Self { precision: Precision::Double, ..self.clone() }
    }

    /// The same columns, transposed or not.
    pub fn oriented(&self, transposed: bool) -> Self {
        Self { transposed, ..self.clone() }
    }

    /// The shape of A, given that of X.
    pub fn shape(&self, [n, p]: [usize; 2]) -> [usize; 2] {
        if self.transposed { [p, n] } else { [n, p] }
    }
}
