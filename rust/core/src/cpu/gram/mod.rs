//! The Gram matrix `AᵀA` and the column sums `1ᵀA`, in one pass.
//!
//! The shape fixes the order of every sum. A tile of rows is summed in registers, a run of tiles in the
//! working precision, a stripe of runs in float64 with Kahan's compensation, and the stripes in their tree.
//! Two schedules keep that order, and so give the same bits: each thread takes whole stripes, or, where those
//! are too few or the matrix is too large, all threads share each stripe ([`panels`]).

mod multiplier;
mod panels;

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut2, Axis, s};

pub use self::multiplier::{AsFloats, AsInt16, AsWhole};
use self::multiplier::{Multiplier, Operand, Part};
use self::panels::Panels;
use super::load::Loader;
use super::quantization::NoiseSums;
use super::sums::{drain, sum_rows};
use crate::base::{Context, InstructionSet, Result, Stripes, chunks, no_scratch};
use crate::kernel::dots::{RUN_BYTES, dots};
use crate::kernel::gemm::{BLOCK_ROWS, Update};
use crate::kernel::quantize::note;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;
use crate::linalg::{copy, mirror_lower};
use crate::pass::Noise;

/// Rows that are summed in the working precision before the sum moves to float64.
pub const ROUNDED_RUN: usize = 2048;
/// Bytes of each column that a stripe needs to repay its merge.
const STRIPE_BYTES: usize = 16 << 10;
/// The most columns for which many stripes can each have a result, of 1 MB.
const MAX_STRIPED: usize = 360;
/// The most columns that one thread takes alone. A tile then fits the second-level cache.
const MAX_ALONE: usize = 1024;

/// The result of the pass.
pub struct Products {
    /// `AᵀA`.
    pub matrix: Array2<f64>,
    /// The sums of [`note`] for each column of A. Only the first is known unless the values were packed.
    pub sums: Array2<f64>,
    pub noise: Noise,
}

/// The products of the values as they are, by the kernel that suits their layout.
pub fn exact_gram<T: Real>(cx: &Context, a: &Loader<T>) -> Result<Products> {
    /// Beyond this many columns, transposing them costs less than adding up the lanes of each product.
    const FEW_LINES: usize = 128;
    match !a.row_major && a.shape[1] <= FEW_LINES {
        true => gram_of_lines(cx, a),
        false => gram(cx, a, &AsFloats),
    }
}

pub fn gram<L: Real, T: Real>(
    cx: &Context,
    a: &Loader<L>,
    multiplier: &dyn Multiplier<L, T>,
) -> Result<Products> {
    let [n, p] = a.shape;
    let (height, run) = (multiplier.height(p), multiplier.run());
    let pass = Pass { cx, a, multiplier, height, run };
    let flops = n as f64 * (p + 16).pow(2) as f64;
    let stripes = Stripes::new(n, height, flops, 8 * p * p).at_most(match p {
        _ if p > MAX_ALONE => 1,
        _ if p > MAX_STRIPED => 2,
        _ => (n / (STRIPE_BYTES / size_of::<T>())).max(2),
    });
    let sharers = cx.running(panels::useful_threads(p).min(cx.threads_for(flops)));
    let merge = |left: &mut Totals, right: &mut Totals| left.merge(cx, right);
    cx.begin_pass(n);
    let Totals { mut matrix, columns } = if p > MAX_ALONE || 2 * sharers >= 3 * stripes.threads(cx) {
        cx.reduce(
            stripes.in_turn(),
            || Panels::new(&pass, sharers),
            |panels, rows, used| panels.sum(rows, Totals::new(cx, p, used)?),
            merge,
        )?
    } else {
        cx.reduce(
            stripes,
            || {
                Ok(Scratch {
                    operand: Operand::new(p)?,
                    spare: [Tile::empty(), Tile::empty()],
                    products: Tile::zeros(p, p)?,
                })
            },
            |scratch, rows, used| pass.sum_alone(scratch, rows, Totals::new(cx, p, used)?),
            merge,
        )?
    };
    mirror_lower(cx, &mut matrix)?;
    Ok(Products { matrix, sums: columns.sums, noise: columns.noise.finish() })
}

struct Pass<'a, L, T> {
    cx: &'a Context<'a>,
    a: &'a Loader<'a, L>,
    multiplier: &'a dyn Multiplier<L, T>,
    /// Rows of a tile.
    height: usize,
    /// Rows of a run.
    run: usize,
}

/// A bound on the int32 sums of products of whole numbers.
#[derive(Clone, Copy, Default)]
struct Reach(f64);

impl Reach {
    /// Counts in the products of a tile, and says whether the sums must first move to float64.
    fn needs_room(&mut self, more: f64) -> bool {
        let is_full = self.0 + more > f64::from(i32::MAX);
        self.0 = if is_full { more } else { self.0 + more };
        is_full
    }
}

/// What a thread needs to take stripes alone.
struct Scratch<L, T> {
    operand: Operand<T>,
    spare: [Tile<L>; 2],
    products: Tile<T>,
}

impl<L: Real, T: Real> Pass<'_, L, T> {
    fn load(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        operand: &mut Operand<T>,
        spare: &mut [Tile<L>; 2],
    ) -> Result<()> {
        operand.rows = rows.len();
        self.multiplier.load(self.cx.simd, Part { a: self.a, rows, columns, spare }, operand)
    }

    fn sum_alone(
        &self,
        scratch: &mut Scratch<L, T>,
        stripe: Range<usize>,
        mut totals: Totals,
    ) -> Result<Totals> {
        let Self { cx, a, multiplier, height, run } = *self;
        let Scratch { operand, spare, products } = scratch;
        let p = a.shape[1];
        for run in chunks(stripe, run) {
            let mut reach = Reach::default();
            for rows in chunks(run.clone(), height) {
                let ahead =
                    &mut a.ahead(rows.end..rows.end + height, 0..p, height * p * (p / 2 + BLOCK_ROWS));
                self.load(rows, 0..p, operand, spare)?;
                if multiplier.quantizes() {
                    totals.columns.noise.add_tile(&operand.notes);
                }
                if reach.needs_room(operand.reach) {
                    multiplier.drain(cx.simd, products, totals.matrix.view_mut(), true);
                }
                multiplier.multiply(
                    cx.simd,
                    products.view_mut(),
                    Update::AddLower,
                    [operand, operand],
                    ahead,
                );
            }
            multiplier.drain(cx.simd, products, totals.matrix.view_mut(), true);
            totals.columns.drain(cx.simd, &mut operand.notes);
            cx.advance(run.len())?;
        }
        // No compensation may pass to whichever stripe this thread takes next.
        (0..p).for_each(|i| products.row_mut(i)[..=i].fill(T::zero()));
        operand.notes.cells_mut().fill(T::zero());
        Ok(totals)
    }
}

/// The sums over some stripes.
struct Totals {
    /// The lower triangle.
    matrix: Array2<f64>,
    columns: ColumnTotals,
}

struct ColumnTotals {
    sums: Array2<f64>,
    noise: NoiseSums,
}

/// Reading and writing a cell of a large matrix takes as long as this many operations.
const FLOPS_PER_CELL: f64 = 16.0;

impl Totals {
    /// Zeros, in the memory of `used` if there is any.
    fn new(cx: &Context, p: usize, mut used: Option<Self>) -> Result<Self> {
        used.iter_mut().for_each(|used| used.matrix.fill(0.0));
        Ok(Self {
            matrix: used.map_or_else(|| cx.zeros(p, p), |used| Ok(used.matrix))?,
            columns: ColumnTotals { sums: Array2::zeros((note::SUMS, p)), noise: NoiseSums::default() },
        })
    }

    fn merge(&mut self, cx: &Context, other: &Self) -> Result<()> {
        self.columns.sums += &other.columns.sums;
        self.columns.noise.merge(&other.columns.noise);
        let flops = FLOPS_PER_CELL * self.matrix.len() as f64;
        let added =
            cx.for_parts(flops, self.matrix.view_mut(), (Axis(0), 8), no_scratch, |(), rows, mut band| {
                for (i, row) in rows.zip(band.rows_mut()) {
                    let row = &mut row.into_slice().expect("rows are contiguous")[..=i];
                    let more = other.matrix.row(i).to_slice().expect("rows are contiguous");
                    row.iter_mut().zip(more).for_each(|(cell, more)| *cell += more);
                }
                Ok(())
            });
        added.map(drop)
    }
}

impl ColumnTotals {
    /// Ends a run: moves the sums in the notes to float64.
    fn drain<T: Real>(&mut self, set: InstructionSet, notes: &mut Tile<T>) {
        drain_block(set, notes, self.sums.view_mut(), false);
    }
}

/// [`drain`] for a block, or if `lower` for its lower triangle.
fn drain_block<T: Real>(
    set: InstructionSet,
    partial: &mut Tile<T>,
    mut totals: ArrayViewMut2<f64>,
    lower: bool,
) {
    for (i, row) in totals.rows_mut().into_iter().enumerate() {
        let row = row.into_slice().expect("rows are contiguous");
        drain(set, partial.row_mut(i), if lower { &mut row[..=i] } else { row });
    }
}

/// [`gram`] of a few columns that are each contiguous, which need no transposing for their dot products.
fn gram_of_lines<T: Real>(cx: &Context, a: &Loader<T>) -> Result<Products> {
    let [n, p] = a.shape;
    let height = RUN_BYTES / size_of::<T>();
    let stripes = Stripes::new(n, height, n as f64 * (p + 8).pow(2) as f64, 8 * p * p);
    let stripes = stripes.at_most((n / (STRIPE_BYTES / size_of::<T>())).max(2));
    cx.begin_pass(n);
    // The last row of the total holds the sums of the columns.
    let total = cx.sum(
        stripes,
        [p + 1, p],
        || Ok(Tile::empty()),
        |tile, stripe, total| {
            let mut products = Tile::<T>::zeros(p, p)?;
            let mut sums = Tile::zeros(2, p)?;
            for run in chunks(stripe, ROUNDED_RUN) {
                for rows in chunks(run.clone(), height) {
                    let ahead = &mut a.ahead(rows.end..rows.end + height, 0..p, height * p * (p + 4) / 2);
                    let lines = a.load(rows.clone(), 0..p, tile)?.reversed_axes();
                    dots(cx.simd, products.view_mut(), Update::AddLower, lines, lines, ahead);
                    sum_rows(cx.simd, tile, a.roots(rows), &mut sums);
                }
                drain_block(cx.simd, &mut products, total.slice_mut(s![..p, ..]), true);
                drain_block(cx.simd, &mut sums, total.slice_mut(s![p.., ..]), false);
                cx.advance(run.len())?;
            }
            Ok(())
        },
    )?;
    let mut matrix = copy(total.slice(s![..p, ..]))?;
    mirror_lower(cx, &mut matrix)?;
    Ok(Products { matrix, sums: total.slice(s![p.., ..]).to_owned(), noise: Noise::default() })
}
