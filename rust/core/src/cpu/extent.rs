//! The range of each column, and the first cell that is not finite.

use ndarray::Array1;

use super::load::Loader;
use crate::base::{Context, Error, Result, Stripes, buffer, chunks};
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::RowWeights;

/// The least and the greatest value of each column, or an error that names the first cell that is not finite.
/// Rows of weight 0 are passed over.
pub fn extent(cx: &Context, a: &Loader<f64>, weights: Option<&RowWeights>) -> Result<[Array1<f64>; 2]> {
    let [n, p] = a.shape;
    cx.begin_pass(n);
    // A bad cell is a stripe's result and no failure, because an earlier stripe may yet find an earlier one.
    let bounds = cx.reduce(
        Stripes::new(n, a.tile_height(), 32.0 * n as f64 * p as f64, 16 * p),
        || Ok([Tile::empty(), Tile::empty()]),
        |[tile, spare], stripe, _| {
            let mut bounds = Bounds::of_nothing(p)?;
            for rows in chunks(stripe, a.tile_height()) {
                a.load_rows(rows.clone(), 0..p, tile, spare)?;
                let counts =
                    |&(_, row): &(usize, usize)| weights.is_none_or(|weights| weights.roots()[row] > 0.0);
                for (i, row) in rows.clone().enumerate().filter(counts) {
                    if let Some(column) = first_not_finite(tile.row(i)) {
                        bounds.fault = Some(Error::NotFinite { row, column, value: tile.row(i)[column] });
                        return Ok(bounds);
                    }
                    bounds.widen(tile.row(i), tile.row(i));
                }
                cx.advance(rows.len())?;
            }
            Ok(bounds)
        },
        |earlier, later| {
            earlier.widen(&later.lows, &later.highs);
            earlier.fault = earlier.fault.take().or(later.fault.take());
            Ok(())
        },
    )?;
    bounds.fault.map_or_else(|| Ok([bounds.lows.into(), bounds.highs.into()]), Err)
}

struct Bounds {
    lows: Vec<f64>,
    highs: Vec<f64>,
    fault: Option<Error>,
}

impl Bounds {
    fn of_nothing(columns: usize) -> Result<Self> {
        let mut bounds = Self { lows: buffer(columns)?, highs: buffer(columns)?, fault: None };
        bounds.lows.fill(f64::INFINITY);
        bounds.highs.fill(f64::NEG_INFINITY);
        Ok(bounds)
    }

    fn widen(&mut self, lows: &[f64], highs: &[f64]) {
        self.lows
            .iter_mut()
            .zip(lows)
            .for_each(|(low, &value)| *low = if value < *low { value } else { *low });
        self.highs
            .iter_mut()
            .zip(highs)
            .for_each(|(high, &value)| *high = if value > *high { value } else { *high });
    }
}

/// Where the first NaN or infinity is.
#[inline(always)]
pub fn first_not_finite<T: Real>(values: &[T]) -> Option<usize> {
    // Without an early exit the common case vectorises.
    let all_finite = values.iter().fold(true, |all, value| all & (value.abs() < T::infinity()));
    if all_finite { None } else { values.iter().position(|value| !value.is_finite()) }
}
