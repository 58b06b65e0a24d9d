//! Column sums and products of columns, in one pass.

use std::ops::Range;

use ndarray::{Array2, ArrayViewMut2, Axis, s};

use super::load::Loader;
use super::quantization::{self, Record};
use super::sums::{drain, sum_columns, sum_rows};
use crate::base::{Context, InstructionSet, Result, chunks, split, zeros};
use crate::kernel::dots::{RUN_BYTES, dots};
use crate::kernel::gemm::{BLOCK_ROWS, Update, gemm};
use crate::kernel::int16::{self, Pairs, Rounded, note};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::simd::Real;
use crate::kernel::tile::{LINE, Tile};
use crate::linalg::{add_up, mirror_lower};
use crate::pass::Noise;

/// The widest block of the output that one task makes. Its tile then fits the second-level cache.
const MAX_BLOCK: usize = 1024;
/// Blocks are whole numbers of the widest register block.
const BLOCK_STEP: usize = 48;
/// Rows of a tile: enough to repay each visit to the output. Products of differences of bytes, summed over
/// this many rows, are still exact in float32.
const HEIGHT: usize = int16::MAX_ROWS;
/// Rows that are summed in the working precision before the sum moves to float64.
pub const ROUNDED_RUN: usize = 2048;
/// Threads get their own copy of the output while all copies fit this many bytes, or a share of the input.
const COPIES_BUDGET: usize = 16 << 20;

/// The result of the pass.
pub struct Products {
    /// `AᵀA`.
    pub matrix: Array2<f64>,
    /// The sums of [`note`] for each column of A. Only the first is known unless the values were rounded.
    pub sums: Array2<f64>,
    pub noise: Noise,
}

/// A tile of some columns, and their notes.
pub struct Operand<T> {
    tile: Tile<T>,
    notes: Tile<T>,
}

/// How tiles are multiplied.
pub trait Multiplier<T>: Sync {
    /// Whether the values are bytes less a byte, whose products must stay exact.
    fn is_exact(&self) -> bool;

    /// Takes the notes of a tile that starts at this row and column, and readies it.
    fn prepare(&self, set: InstructionSet, operand: &mut Operand<T>, corner: [usize; 2]);

    /// What that did to the tile, if it may have added noise.
    fn record(&self, _operand: &Operand<T>, _corner: [usize; 2]) -> Option<Record> {
        None
    }

    /// Updates `c` with the product of some columns of `a`, transposed, and `b`.
    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        a: (&Operand<T>, Range<usize>),
        b: &Operand<T>,
        ahead: &mut Prefetch,
    );
}

/// The values as they are.
pub struct AsFloats {
    pub bytes: bool,
}

impl<T: Real> Multiplier<T> for AsFloats {
    fn is_exact(&self) -> bool {
        self.bytes
    }

    fn prepare(&self, set: InstructionSet, operand: &mut Operand<T>, _: [usize; 2]) {
        sum_columns(set, &operand.tile, &mut operand.notes);
    }

    fn multiply(
        &self,
        set: InstructionSet,
        c: ArrayViewMut2<T>,
        update: Update,
        (a, columns): (&Operand<T>, Range<usize>),
        b: &Operand<T>,
        ahead: &mut Prefetch,
    ) {
        gemm(
            set,
            c,
            update,
            a.tile.view().slice_move(s![.., columns]).reversed_axes(),
            b.tile.panel(),
            ahead,
        );
    }
}

/// The values rounded to 16 bits, which bytes fit as they are.
pub struct AsPairs {
    pub pairs: Pairs,
    pub bytes: bool,
    /// Where the dither counts the rows from.
    pub first_row: usize,
}

impl Multiplier<f32> for AsPairs {
    fn is_exact(&self) -> bool {
        self.bytes
    }

    fn prepare(&self, set: InstructionSet, operand: &mut Operand<f32>, [row, column]: [usize; 2]) {
        int16::round(set, &mut operand.tile, &mut operand.notes, [self.first_row + row, column]);
    }

    fn record(&self, operand: &Operand<f32>, corner: [usize; 2]) -> Option<Record> {
        (!self.bytes).then(|| Record::new(&operand.notes, corner))
    }

    fn multiply(
        &self,
        _: InstructionSet,
        c: ArrayViewMut2<f32>,
        update: Update,
        (a, columns): (&Operand<f32>, Range<usize>),
        b: &Operand<f32>,
        ahead: &mut Prefetch,
    ) {
        let (depth, width) = (b.tile.dim()[0].div_ceil(2), b.tile.dim()[1]);
        let steps = &a.notes.row(note::STEP)[columns.clone()];
        let a = Rounded { cells: a.tile.view().slice_move(s![..depth, columns]).reversed_axes(), steps };
        let b = Rounded {
            cells: b.tile.block(0..depth, 0..width),
            steps: b.notes.block(note::STEP..note::COUNT, 0..width).cells,
        };
        // Each step of the kernel does two multiplications.
        self.pairs.gemm(c, update, a, b, ahead.hurried(2));
    }
}

/// The products of the values as they are, by the kernel that suits their layout.
pub fn exact_gram<T: Real>(cx: &Context, a: &Loader<T>) -> Result<Products> {
    /// Beyond this many columns, transposing them costs less than adding up the lanes of each product.
    const FEW_LINES: usize = 128;
    match !a.row_major && a.shape[1] <= FEW_LINES {
        true => gram_of_lines(cx, a),
        false => gram(cx, a, &AsFloats { bytes: false }),
    }
}

pub fn gram<T: Real>(cx: &Context, a: &Loader<T>, multiplier: &dyn Multiplier<T>) -> Result<Products> {
    let [n, p] = a.shape;
    let threads = cx.threads_for(n as f64 * (p + 16).pow(2) as f64);
    let budget = COPIES_BUDGET.max(n.saturating_mul(p) * size_of::<T>() / 16);
    let copies = (budget / (8 * p * p).max(1)).clamp(1, threads).min(n.div_ceil(HEIGHT).max(1));
    // Where threads share a copy they split it, into enough blocks to even out their loads.
    let least_blocks = if copies == threads { 1 } else { (8 * threads / copies).isqrt() };
    let width = p.div_ceil(p.div_ceil(MAX_BLOCK).max(least_blocks)).next_multiple_of(BLOCK_STEP);

    let mut outputs = (0..copies).map(|_| zeros(p, p)).collect::<Result<Vec<Array2<f64>>>>()?;
    let mut tasks = Vec::new();
    for (rows, output) in split(n, copies).zip(&mut outputs) {
        for (left, mut rest) in chunks(0..p, width).zip(output.axis_chunks_iter_mut(Axis(0), width)) {
            for right in chunks(0..left.end, width) {
                let (out, tail) = rest.split_at(Axis(1), right.len());
                tasks.push(Task { rows: rows.clone(), left: left.clone(), right, out });
                rest = tail;
            }
        }
    }
    // Diagonal blocks are half the work, so they go last.
    tasks.sort_by_key(|task| task.left == task.right);
    cx.begin_pass(tasks.iter().map(|task| task.rows.len()).sum());
    let parts = cx.map(threads, tasks, |task| task.run(cx, a, multiplier))?;

    let (mut sums, mut records) = (Array2::<f64>::zeros((note::SUMS, p)), Vec::new());
    for part in parts.into_iter().flatten() {
        sums.slice_mut(s![.., part.columns]).zip_mut_with(&part.sums, |total, sum| *total += sum);
        records.extend(part.records);
    }
    let mut matrix = outputs.swap_remove(0);
    outputs.into_iter().for_each(|output| matrix += &output);
    mirror_lower(&mut matrix);
    Ok(Products { matrix, sums, noise: quantization::noise(records, p) })
}

/// [`gram`] of a few columns that are each contiguous, which need no transposing for their dot products.
fn gram_of_lines<T: Real>(cx: &Context, a: &Loader<T>) -> Result<Products> {
    let ([n, p], height) = (a.shape, RUN_BYTES / size_of::<T>());
    let threads = cx.threads_for(n as f64 * (p + 8).pow(2) as f64).min(n.div_ceil(height).max(1));
    cx.begin_pass(n);
    let parts = cx.map(threads, split(n, threads), |rows| {
        // The last row of the total holds the sums of the columns.
        let (mut tile, mut partial, mut total) = (Tile::empty(), Tile::<T>::zeros(p, p)?, zeros(p + 1, p)?);
        let mut sums = Tile::zeros(2, p)?;
        for stretch in chunks(rows, ROUNDED_RUN) {
            for rows in chunks(stretch.clone(), height) {
                let ahead = &mut a.ahead(rows.end..rows.end + height, 0..p, height * p * (p + 4) / 2);
                let lines = a.load(rows, 0..p, &mut tile)?.reversed_axes();
                dots(cx.simd, partial.view_mut(), Update::AddLower, lines, lines, ahead);
                sum_rows(cx.simd, &tile, &mut sums);
            }
            for (i, total) in total.rows_mut().into_iter().enumerate() {
                let partial = if i < p { &mut partial.row_mut(i)[..=i] } else { sums.row_mut(0) };
                drain(cx.simd, partial, total.into_slice().expect("rows are contiguous"));
            }
            cx.advance(stretch.len())?;
        }
        Ok(total)
    })?;
    let total = add_up(parts, [p + 1, p])?;
    let (mut matrix, sums) = (total.slice(s![..p, ..]).to_owned(), total.slice(s![p.., ..]).to_owned());
    mirror_lower(&mut matrix);
    Ok(Products { matrix, sums, noise: Noise::default() })
}

/// What some rows give to one block of the lower triangle.
struct Task<'a> {
    rows: Range<usize>,
    left: Range<usize>,
    right: Range<usize>,
    out: ArrayViewMut2<'a, f64>,
}

/// What a task on the diagonal learns of its columns.
struct Findings {
    columns: Range<usize>,
    sums: Array2<f64>,
    records: Vec<Record>,
}

impl Task<'_> {
    fn run<T: Real>(
        mut self,
        cx: &Context,
        a: &Loader<T>,
        multiplier: &dyn Multiplier<T>,
    ) -> Result<Option<Findings>> {
        let (diagonal, m, width) = (self.left == self.right, self.left.len(), self.right.len());
        // A narrow tile stays in the first-level cache at half the height.
        let height =
            if (LINE + 1..=4 * LINE).contains(&(width * size_of::<T>())) && diagonal && m == a.shape[1] {
                HEIGHT / 2
            } else {
                HEIGHT
            };
        let work = height * m * if diagonal { width / 2 + BLOCK_ROWS } else { width };
        let operand = |columns| {
            Ok::<_, crate::base::Error>(Operand {
                tile: Tile::empty(),
                notes: Tile::zeros(note::COUNT, columns)?,
            })
        };
        let (mut left, mut right, mut spare) = (operand(m)?, operand(width)?, Tile::empty());
        let (mut products, mut sums) = (Tile::<T>::zeros(m, width)?, Array2::zeros((note::SUMS, width)));
        let mut records = Vec::new();
        for stretch in chunks(self.rows, if multiplier.is_exact() { HEIGHT } else { ROUNDED_RUN }) {
            for rows in chunks(stretch.clone(), height) {
                let ahead = |columns: &Range<usize>, work| {
                    a.ahead(rows.end..rows.end + height, columns.clone(), work)
                };
                let mut load = |operand: &mut Operand<T>, columns: &Range<usize>| {
                    a.load_rows(rows.clone(), columns.clone(), &mut operand.tile, &mut spare)
                        .map(|()| multiplier.prepare(cx.simd, operand, [rows.start, columns.start]))
                };
                load(&mut right, &self.right)?;
                if diagonal {
                    records.extend(multiplier.record(&right, [rows.start, self.right.start]));
                    multiplier.multiply(
                        cx.simd,
                        products.view_mut(),
                        Update::AddLower,
                        (&right, 0..m),
                        &right,
                        &mut ahead(&self.right, work),
                    );
                    continue;
                }
                load(&mut left, &self.left)?;
                // Two halves, so that each fetches one of the next tile's two blocks.
                let half = m / 2 / BLOCK_ROWS * BLOCK_ROWS;
                for (part, next) in [(0..half, &self.right), (half..m, &self.left)] {
                    let products = products.view_mut().slice_move(s![part.clone(), ..]);
                    multiplier.multiply(
                        cx.simd,
                        products,
                        Update::Add,
                        (&left, part),
                        &right,
                        &mut ahead(next, work / 2),
                    );
                }
            }
            for (i, row) in self.out.rows_mut().into_iter().enumerate() {
                let row = &mut row.into_slice().expect("rows are contiguous")
                    [..if diagonal { i + 1 } else { width }];
                drain(cx.simd, products.row_mut(i), row);
            }
            for kind in 0..note::SUMS {
                drain(
                    cx.simd,
                    right.notes.row_mut(kind),
                    sums.row_mut(kind).into_slice().expect("rows are contiguous"),
                );
            }
            cx.advance(stretch.len())?;
        }
        Ok(diagonal.then_some(Findings { columns: self.right, sums, records }))
    }
}
