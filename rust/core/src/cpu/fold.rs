//! Rows much narrower than a vector, read several at a time as one wider row.

use ndarray::{Array1, Array2, Axis, s};

use crate::base::Precision;
use crate::data::Dense;
use crate::kernel::tile::LINE;
use crate::pass::{Affine, Centre, Centring, Reading, Scatter};

/// Fewer rows do not repay the preparation.
const MIN_ROWS: usize = 4096;

/// The rows of a matrix in groups, and those left over.
pub struct Folded<'a> {
    pub group: usize,
    pub wide: Dense<'a>,
    pub rest: Dense<'a>,
}

impl<'a> Folded<'a> {
    /// Groups as many rows as fit a vector if each takes `width` lanes. `None` if they do not follow each
    /// other in memory, if that is fewer than two, or if the reading has weights or gaps.
    pub fn new(x: Dense<'a>, reading: &Reading, width: usize, precision: Precision) -> Option<Self> {
        let ([n, p], [row_step, step]) = (x.dim(), x.strides());
        let group = (LINE / precision.size()).checked_div(width).filter(|&group| group >= 2)?;
        if n < MIN_ROWS
            || row_step != step * p as isize
            || reading.weights.is_some()
            || reading.gaps.is_some()
        {
            return None;
        }
        Some(Self { group, wide: x.regrouped(group), rest: x.block(n / group * group..n, 0..p) })
    }

    fn repeat(&self, vector: &Array1<f64>) -> Array1<f64> {
        vector.iter().copied().cycle().take(self.group * vector.len()).collect()
    }

    /// The reading of the wide rows.
    pub fn reading(&self, reading: &Reading) -> Reading {
        let repeat = |centre: &Centre| Centre {
            origin: self.repeat(&centre.origin),
            offset: self.repeat(&centre.offset),
        };
        Reading {
            centring: reading.centre().map(repeat).map_or(Centring::None, Centring::Explicit),
            scale: reading.scale.as_ref().map(|scale| self.repeat(scale)),
            weights: None,
            gaps: None,
            ..*reading
        }
    }

    /// Adds the sums of the wide rows to those of the narrow ones.
    pub fn unfold(&self, (sums, scatter): (Array1<f64>, Scatter), total: &mut (Array1<f64>, Scatter)) {
        let p = total.0.len();
        for part in (0..self.group).map(|member| member * p..(member + 1) * p) {
            total.0 += &sums.slice(s![part.clone()]);
            match (&mut total.1, &scatter) {
                (Scatter::Full(total), Scatter::Full(wide)) => *total += &wide.slice(s![part.clone(), part]),
                (Scatter::Diagonal(total), wide) => *total += &wide.diagonal().slice(s![part]),
                (Scatter::Full(_), Scatter::Diagonal(_)) => unreachable!("both passes had one order"),
            }
        }
    }

    /// The block-diagonal weights that apply a map to each member of a group.
    pub fn weights(&self, map: &Affine) -> Array2<f64> {
        let [k, p] = map.weights.dim();
        let mut weights = Array2::zeros((self.group * k, self.group * p));
        for (i, mut row) in weights.axis_iter_mut(Axis(0)).enumerate() {
            row.slice_mut(s![i / k * p..(i / k + 1) * p]).assign(&map.weights.row_to_array(i % k));
        }
        weights
    }

    /// The map of the wide rows, given its weights.
    pub fn map<'w>(&self, map: &Affine, weights: &'w Array2<f64>) -> Affine<'w> {
        let [gain, bias] = [&map.gain, &map.bias].map(|part| part.as_ref().map(|part| self.repeat(part)));
        Affine { reading: self.reading(&map.reading), weights: weights.view().into(), gain, bias }
    }
}
