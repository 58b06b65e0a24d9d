//! Tiles of whole rows of A, with 0 in their gaps and a list of where those are.

use std::ops::Range;

use ndarray::Array1;

use crate::base::{Context, Error, InstructionSet, Precision, Result, ensure_room, require, reserve};
use crate::cpu::load::{Loader, Source};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::tile::Tile;
use crate::pass::{Gaps, Reading, RowWeights};

/// Cells of a tile that leave room in the second-level cache for the sums,
const TILE_CELLS: usize = 12 << 10;
/// unless that gives fewer rows than repay a walk over the loadings.
const HEIGHTS: Range<usize> = 16..128;

pub struct GapLoader<'a> {
    stored: Loader<'a, f64>,
    simd: InstructionSet,
    /// As it would be stored. NaN equals nothing.
    pub marker: f64,
    /// A cell of A is `(x - origin) * gain - offset`.
    pub origin: Vec<f64>,
    pub gain: Vec<f64>,
    pub offset: Vec<f64>,
    weights: Option<RowWeights>,
    /// The columns whose gain is not 0.
    pub used: usize,
    pub shape: [usize; 2],
}

pub struct GapTile {
    pub cells: Tile<f64>,
    spare: Tile<f64>,
    /// The columns of the gaps, row after row.
    columns: Vec<usize>,
    starts: Vec<usize>,
    /// That of a row with no value is 0.
    pub weights: Vec<f64>,
}

impl GapTile {
    pub fn new() -> Result<Self> {
        Ok(Self {
            cells: Tile::empty(),
            spare: Tile::empty(),
            columns: vec![],
            starts: vec![],
            weights: vec![],
        })
    }

    /// The columns of a row's gaps, ascending.
    #[inline(always)]
    pub fn gaps(&self, row: usize) -> &[usize] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    /// A row and its gaps.
    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> (&mut [f64], &[usize]) {
        (self.cells.row_mut(row), &self.columns[self.starts[row]..self.starts[row + 1]])
    }
}

impl<'a> GapLoader<'a> {
    pub fn new(cx: &Context, source: Source<'a>, reading: &Reading, marker: Option<f64>) -> Result<Self> {
        let stored = Loader::new(cx, source, &Reading::plain(Precision::Double))?;
        let element = match source {
            Source::Dense(x) => x.stored(),
            Source::Sparse(x) => x.stored(),
        };
        require!(
            marker != Some(0.0) || matches!(source, Source::Dense(_)),
            "missing_values=0 does not suit a sparse matrix, whose absent entries are zeros; store NaN in the gaps"
        );
        ensure_room(3 * stored.shape[1])?;
        let gain = reading.scale.as_ref().map_or_else(|| vec![1.0; stored.shape[1]], |scale| scale.to_vec());
        let where_used = |term: Option<&Array1<f64>>| {
            let value = |(j, &gain)| term.filter(|_| gain != 0.0).map_or(0.0, |term| term[j]);
            gain.iter().enumerate().map(value).collect::<Vec<f64>>()
        };
        Ok(Self {
            simd: cx.simd,
            marker: Gaps::stored_marker(marker.unwrap_or(f64::NAN), element),
            origin: where_used(reading.centre().map(|centre| &centre.origin)),
            offset: where_used(reading.centre().map(|centre| &centre.offset)),
            weights: reading.weights.clone(),
            used: gain.iter().filter(|&&gain| gain != 0.0).count(),
            shape: stored.shape,
            gain,
            stored,
        })
    }

    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.roots()[row].powi(2))
    }

    pub fn tile_height(&self) -> usize {
        (TILE_CELLS / self.shape[1].max(1)).clamp(HEIGHTS.start, HEIGHTS.end) / 8 * 8
    }

    pub fn load(&self, rows: Range<usize>, tile: &mut GapTile) -> Result<()> {
        self.load_stored(rows.clone(), tile)?;
        self.shift(rows, tile)
    }

    /// The first half of [`Self::load`], which leaves the values of X.
    pub fn load_stored(&self, rows: Range<usize>, tile: &mut GapTile) -> Result<()> {
        self.stored.load_rows(rows, 0..self.shape[1], &mut tile.cells, &mut tile.spare)
    }

    /// A prefetch of the tile from this row on, spread over `products` multiplications, if the cache can hold it.
    pub fn ahead(&self, first: usize, products: usize) -> Prefetch {
        let (height, p) = (self.tile_height(), self.shape[1]);
        if height * p > 4 * TILE_CELLS {
            return Prefetch::none();
        }
        self.stored.ahead(first..first + height, 0..p, products)
    }

    /// The second half.
    pub fn shift(&self, rows: Range<usize>, tile: &mut GapTile) -> Result<()> {
        tile.columns.clear();
        tile.weights.clear();
        tile.starts.clear();
        tile.starts.push(0);
        self.simd.run(
            #[inline(always)]
            || {
                for (i, row) in rows.enumerate() {
                    let weight = self.weight(row);
                    reserve(&mut tile.columns, self.used)?;
                    if weight == 0.0 {
                        tile.cells.row_mut(i).fill(0.0);
                    } else {
                        self.shift_row(row, tile.cells.row_mut(i), &mut tile.columns)?;
                    }
                    let is_empty = tile.columns.len() - tile.starts[i] == self.used;
                    tile.weights.push(if is_empty { 0.0 } else { weight });
                    tile.starts.push(tile.columns.len());
                }
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn shift_row(&self, row: usize, cells: &mut [f64], gaps: &mut Vec<usize>) -> Result<()> {
        const RUN: usize = u64::BITS as usize;
        let marker = self.marker;
        for (run, cells) in cells.chunks_mut(RUN).enumerate() {
            let first = run * RUN;
            let terms = self.origin[first..].iter().zip(&self.gain[first..]).zip(&self.offset[first..]);
            // One bit for each cell, so that this loop has no branch and vectorises.
            let mut unusual = 0_u64;
            for (bit, (cell, ((origin, gain), offset))) in cells.iter_mut().zip(terms).enumerate() {
                let is_value = (cell.abs() < f64::INFINITY) & (*cell != marker);
                let shifted = (*cell - origin) * gain - offset;
                unusual |= u64::from(!is_value) << bit;
                *cell = if is_value { shifted } else { *cell };
            }
            while unusual != 0 {
                let bit = unusual.trailing_zeros() as usize;
                unusual &= unusual - 1;
                let (column, value) = (first + bit, std::mem::take(&mut cells[bit]));
                if self.gain[column] != 0.0 {
                    if value.is_infinite() {
                        return Err(Error::NotFinite { row, column, value });
                    }
                    gaps.push(column);
                }
            }
        }
        Ok(())
    }
}
