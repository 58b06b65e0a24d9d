//! The schedule in which all threads share a stripe of the Gram pass.
//!
//! They load and prepare a panel of rows together, once. Then each adds the panel's products to the blocks of
//! the result that it takes: `G[I, J] += A[panel, I]ᵀ A[panel, J]`, tile by tile in row order.

use std::ops::Range;

use super::multiplier::Operand;
use super::{ColumnTotals, Pass, Reach, Totals};
use crate::base::{Block, Result, blocks_of, chunks};
use crate::kernel::gemm::Update;
use crate::kernel::prefetch::Prefetch;
use crate::kernel::quantize::note;
use crate::kernel::simd::Real;
use crate::kernel::tile::Tile;

/// Blocks are whole numbers of the widest register block.
const BLOCK_STEP: usize = 48;
/// Bytes across the widest block, which shares the second-level cache with its two tiles.
const MAX_BLOCK_BYTES: usize = 1152;
/// Bytes of a panel: the least, and for each thread. A taller one has threads wait for each other less often.
const PANEL_BYTES: usize = 4 << 20;
const PANEL_BYTES_PER_THREAD: usize = 128 << 10;

/// The most threads that the blocks of a Gram matrix of this order can keep busy.
pub fn useful_threads(order: usize) -> usize {
    (order.div_ceil(BLOCK_STEP).pow(2) / 2).max(1)
}

pub struct Panels<'a, L, T> {
    pass: &'a Pass<'a, L, T>,
    threads: usize,
    /// Of a block.
    side: usize,
    /// Blocks across the matrix.
    across: usize,
    /// The panel: for each tile of rows, an operand for each block of columns.
    operands: Vec<Operand<T>>,
    /// For each block of the result, its sum over the current run.
    products: Vec<RunSum<T>>,
    /// The notes of all columns, as a thread that is alone has them.
    notes: Tile<T>,
}

struct RunSum<T> {
    cells: Tile<T>,
    reach: Reach,
}

enum Task<'a, T> {
    Columns { notes: &'a mut Tile<T>, totals: &'a mut ColumnTotals },
    Products { products: &'a mut RunSum<T>, block: Block<'a, f64> },
}

impl<'a, L: Real, T: Real> Panels<'a, L, T> {
    pub fn new(pass: &'a Pass<'a, L, T>, threads: usize) -> Result<Self> {
        let [n, p] = pass.a.shape;
        // About four blocks for each thread even out their loads.
        let side = p.div_ceil((8 * threads).isqrt()).next_multiple_of(BLOCK_STEP);
        let side = side.min(MAX_BLOCK_BYTES / size_of::<T>());
        let across = p.div_ceil(side);
        // Each panel visits all the sums, and the quicker its products, the more rows it takes to repay that.
        let bytes =
            PANEL_BYTES.max(threads * PANEL_BYTES_PER_THREAD).max(p * p * pass.multiplier.packing() / 2);
        let tiles = bytes.div_ceil(pass.height * p * size_of::<T>()).min(n.div_ceil(pass.height).max(1));
        let operands = (0..tiles).flat_map(|_| chunks(0..p, side)).map(|columns| Operand::new(columns.len()));
        Ok(Self {
            pass,
            threads,
            side,
            across,
            operands: operands.collect::<Result<_>>()?,
            products: (0..across * (across + 1) / 2)
                .map(|_| RunSum { cells: Tile::empty(), reach: Reach::default() })
                .collect(),
            notes: Tile::zeros(note::COUNT, p)?,
        })
    }

    /// Adds the rows of a stripe to `totals`.
    pub fn sum(&mut self, stripe: Range<usize>, mut totals: Totals) -> Result<Totals> {
        let Self { pass, threads, side, across, .. } = *self;
        let Pass { cx, a, height, .. } = *pass;
        self.notes.cells_mut().fill(T::zero());
        for rows in chunks(stripe.clone(), self.operands.len() / across * height) {
            let pieces = chunks(rows.clone(), height)
                .flat_map(|rows| chunks(0..a.shape[1], side).map(move |columns| (rows.clone(), columns)));
            let loads = pieces.zip(&mut self.operands);
            cx.map_with(
                threads,
                loads,
                || Ok([Tile::empty(), Tile::empty()]),
                |spare, ((rows, columns), operand)| {
                    operand.notes.cells_mut().fill(T::zero());
                    pass.load(rows, columns, operand, spare)
                },
            )?;

            let panel =
                Panel { pass, stripe: &stripe, rows: rows.clone(), side, across, operands: &self.operands };
            let columns = Task::Columns { notes: &mut self.notes, totals: &mut totals.columns };
            let blocks = blocks_of(totals.matrix.view_mut(), side, true).into_iter().zip(&mut self.products);
            let blocks = blocks.map(|(block, products)| Task::Products { products, block });
            cx.map(threads, std::iter::once(columns).chain(blocks), |task| {
                match task {
                    Task::Columns { notes, totals } => panel.add_notes(notes, totals),
                    Task::Products { products, block } => panel.add_products(products, block)?,
                }
                cx.advance(0)
            })?;
            cx.advance(rows.len())?;
        }
        Ok(totals)
    }
}

/// Some rows of a stripe, loaded.
struct Panel<'a, L, T> {
    pass: &'a Pass<'a, L, T>,
    stripe: &'a Range<usize>,
    rows: Range<usize>,
    side: usize,
    across: usize,
    operands: &'a [Operand<T>],
}

impl<L: Real, T: Real> Panel<'_, L, T> {
    /// The rows and the operands of each tile.
    fn tiles(&self) -> impl Iterator<Item = (Range<usize>, &[Operand<T>])> {
        chunks(self.rows.clone(), self.pass.height).zip(self.operands.chunks(self.across))
    }

    fn ends_a_run(&self, rows: &Range<usize>) -> bool {
        rows.end == self.stripe.end || (rows.end - self.stripe.start).is_multiple_of(self.pass.run)
    }

    fn add_notes(&self, notes: &mut Tile<T>, totals: &mut ColumnTotals) {
        for (rows, operands) in self.tiles() {
            for kind in 0..note::COUNT {
                for (all, operand) in notes.row_mut(kind).chunks_mut(self.side).zip(operands) {
                    let own = operand.notes.row(kind);
                    match kind < note::SUMS {
                        true => all.iter_mut().zip(own).for_each(|(sum, &term)| *sum += term),
                        false => all.copy_from_slice(own),
                    }
                }
            }
            if self.pass.multiplier.quantizes() {
                totals.noise.add_tile(notes);
            }
            if self.ends_a_run(&rows) {
                totals.drain(self.pass.cx.simd, notes);
            }
        }
    }

    fn add_products(&self, sum: &mut RunSum<T>, mut block: Block<f64>) -> Result<()> {
        let RunSum { cells: products, reach } = sum;
        let Pass { cx, multiplier, height, .. } = *self.pass;
        if self.rows.start == self.stripe.start {
            products.reshape(block.rows.len(), block.columns.len())?;
            products.cells_mut().fill(T::zero());
        }
        let left = block.rows.start / self.side;
        let right = block.columns.start / self.side;
        let update = if left == right { Update::AddLower } else { Update::Add };
        let mut tiles = self.tiles().peekable();
        while let Some((rows, operands)) = tiles.next() {
            // The kernel waits longest for its left operand, of which it reads a few values from each line.
            let ahead = &mut tiles.peek().map_or_else(Prefetch::none, |(_, next)| {
                next[left].tile.prefetch(0..height / multiplier.packing(), height * block.cells.len() / 2)
            });
            if reach.needs_room(operands[left].reach.max(operands[right].reach)) {
                multiplier.drain(cx.simd, products, block.cells.view_mut(), left == right);
            }
            multiplier.multiply(
                cx.simd,
                products.view_mut(),
                update,
                [&operands[left], &operands[right]],
                ahead,
            );
            if self.ends_a_run(&rows) {
                multiplier.drain(cx.simd, products, block.cells.view_mut(), left == right);
                *reach = Reach::default();
            }
        }
        Ok(())
    }
}
