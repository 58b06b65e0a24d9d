//! What the products of a sparse matrix share: its reading as a rank-one term and two scales, and a packed Q.
//!
//! ```text
//! A = diag(row scale) (S - row shift · column shiftᵀ) diag(column scale)
//! ```
//!
//! S is the stored matrix or its transpose.

use std::ops::Range;

use ndarray::Array1;

use super::block::{Block, MAX_WIDTH};
use super::entries::gather;
use crate::base::{Context, Precision, Result, chunks, ensure_room};
use crate::cpu::load::{Loader, Source};
use crate::data::{Dense, Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::pass::Reading;

/// The most rows that go through the kernels together.
pub const BATCH: usize = 128;
/// Tasks are cut to about equal work, and each cut is a search. So two for each thread do, unless they are few.
const MIN_TASKS: usize = 8;

/// The number of values that a reading holds, and so that a copy of it needs room for.
pub fn values_of(reading: &Reading) -> usize {
    reading.scale.as_ref().map_or(0, Array1::len)
        + reading.centre().map_or(0, |centre| 2 * centre.origin.len())
}

/// One side's scale and shift. Where either is missing it counts as 1.
#[derive(Clone, Default)]
pub struct Side {
    pub scale: Option<Array1<f64>>,
    pub shift: Option<Array1<f64>>,
}

impl Side {
    /// The side of the features of X.
    pub fn features(reading: &Reading) -> Result<Self> {
        ensure_room(values_of(reading))?;
        let scale = reading.scale.clone();
        let shift = reading.centre().map(|centre| centre.in_units(scale.as_ref()));
        Ok(Self { scale, shift })
    }

    #[inline(always)]
    pub fn scale(&self, index: usize) -> f64 {
        self.scale.as_ref().map_or(1.0, |scale| scale[index])
    }

    #[inline(always)]
    pub fn shift(&self, index: usize) -> f64 {
        self.shift.as_ref().map_or(1.0, |shift| shift[index])
    }
}

/// The centring, scaling and orientation that turn S into A.
pub struct Product {
    pub rows: Side,
    pub columns: Side,
    /// Whether there is a rank-one term.
    pub shifted: bool,
}

/// A panel of Q, ready for products with S.
pub struct Factor<T> {
    /// `diag(column scale) Q`.
    pub block: Block<T>,
    /// The product of the column shift with that.
    pub shift: [f64; MAX_WIDTH],
    /// The sum of the squares of that product's terms.
    pub shift_squares: [f64; MAX_WIDTH],
}

impl Sparse<'_> {
    /// The operations of a dense product that take as long as a product with this many vectors.
    pub(super) fn flops(&self, vectors: usize) -> f64 {
        8.0 * (self.entries() + self.lines[0]) as f64 * vectors.max(8) as f64
    }

    /// The threads that such a product repays, and the number of their tasks.
    pub(super) fn threads_and_tasks(&self, cx: &Context, vectors: usize) -> (usize, usize) {
        let threads = cx.threads_for(self.flops(vectors));
        (threads, if threads > 1 { MIN_TASKS.max(2 * threads) } else { 1 })
    }

    /// Writes the product of each of a batch of lines with a block. Returns where their entries start and end.
    pub(super) fn gather_batch<'c, T: Real>(
        &self,
        cx: &Context,
        batch: Range<usize>,
        block: &Block<T>,
        sums: &mut [T],
        cuts: &'c mut [usize; BATCH + 1],
    ) -> &'c [usize] {
        let cuts = &mut cuts[..=batch.len()];
        with_lines!(self, lines => {
            cuts.iter_mut().zip(&lines.starts[batch.start..]).for_each(|(cut, start)| *cut = start.at());
            gather(block.simd(cx), lines, cuts, block, sums);
        });
        cuts
    }
}

impl Product {
    pub fn new(features: Side, transposed: bool) -> Self {
        let shifted = features.shift.is_some();
        match transposed {
            true => Self { rows: features, columns: Side::default(), shifted },
            false => Self { rows: Side::default(), columns: features, shifted },
        }
    }

    pub fn of(reading: &Reading) -> Result<Self> {
        let mut product = Self::new(Side::features(reading)?, reading.transposed);
        if let Some(weights) = &reading.weights {
            ensure_room(weights.roots().len())?;
            let samples = if reading.transposed { &mut product.columns } else { &mut product.rows };
            samples.scale = Some(weights.roots().to_vec().into());
        }
        Ok(product)
    }

    /// Packs some columns of `q * gain`.
    pub fn factor<T: Real>(
        &self,
        cx: &Context,
        q: Dense,
        gain: Option<&Array1<f64>>,
        columns: Range<usize>,
    ) -> Result<Factor<T>> {
        /// Rows of one task. The shift is the sum of the tasks' parts, in order.
        const HEIGHT: usize = 256;
        let [p, _] = q.dim();
        let reading = Reading { scale: gain.cloned(), ..Reading::plain(Precision::Double) };
        let loader = Loader::<f64>::new(cx, Source::Dense(q), &reading)?;
        let mut block = Block::<T>::spare(cx, p, columns.len())?;
        let width = block.width;
        let parts = cx.map_with(
            cx.threads_for(32.0 * (p * width) as f64),
            chunks(0..p, HEIGHT).zip(block.cells_mut().chunks_mut(HEIGHT * width)),
            || Ok([Tile::empty(), Tile::empty()]),
            |[tile, spare], (rows, cells)| {
                loader.load_rows(rows.clone(), columns.clone(), tile, spare)?;
                let mut part = vec![0.0; 2 * width * usize::from(self.shifted)];
                cx.simd.run(
                    #[inline(always)]
                    || self.pack(rows, tile, cells, &mut part),
                );
                Ok(part)
            },
        )?;
        let mut factor = Factor { block, shift: [0.0; MAX_WIDTH], shift_squares: [0.0; MAX_WIDTH] };
        for part in parts {
            let totals = factor.shift[..width].iter_mut().chain(&mut factor.shift_squares);
            totals.zip(part).for_each(|(total, part)| *total += part);
        }
        Ok(factor)
    }

    /// Scales a tile into padded rows. `sums` gets the terms of the shift, and then their squares.
    #[inline(always)]
    fn pack<T: Real>(&self, rows: Range<usize>, tile: &Tile<f64>, cells: &mut [T], sums: &mut [f64]) {
        let width = cells.len() / rows.len();
        let (shifts, squares) = sums.split_at_mut(sums.len() / 2);
        cells.fill(T::zero());
        for (i, (j, out)) in rows.zip(cells.chunks_exact_mut(width)).enumerate() {
            let scale = self.columns.scale(j);
            out.iter_mut().zip(tile.row(i)).for_each(|(out, value)| *out = T::of(scale * value));
            let shift = self.columns.shift(j);
            for ((sum, squares), value) in shifts.iter_mut().zip(squares.iter_mut()).zip(out) {
                let term = shift * value.widen();
                *sum += term;
                *squares += term * term;
            }
        }
    }
}
