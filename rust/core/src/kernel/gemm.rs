//! The one matrix product behind every dense pass: `C = A B`.
//!
//! A's values are broadcast, so it may have any strides and is never repacked. B and C go by vectors.
//! BLAS would repack both sides of each small tile and cannot fetch the next one meanwhile.

use std::marker::PhantomData;

use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use pulp::Simd;

use super::prefetch::{BURST, Prefetch, fetch};
use super::simd::{Real, kernel, lanes, load, store, unrolled};
use super::tile::{LINE, Panel};
use crate::base::{Blocking, InstructionSet};

/// The most terms that any CPU sums in registers before C is touched. It bounds float32 rounding.
pub const DEPTH: usize = Blocking::STREAMING.depth;
/// The tallest register block. Diagonal blocks of this size are whole under [`Update::AddLower`].
pub const BLOCK_ROWS: usize = 8;

/// What happens to C.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Update {
    Replace,
    Add,
    /// Adds to the lower triangle, and to some cells above it.
    AddLower,
}

/// Rows of B, each of which can be read in whole vectors.
#[derive(Clone, Copy)]
pub struct Columns<'a, T> {
    start: *const T,
    stride: isize,
    dim: [usize; 2],
    borrow: PhantomData<&'a T>,
}

impl<'a, T> From<Panel<'a, T>> for Columns<'a, T> {
    fn from(Panel { cells, stride, dim }: Panel<'a, T>) -> Self {
        Self { start: cells.as_ptr(), stride: stride as isize, dim, borrow: PhantomData }
    }
}

impl<'a, T> Columns<'a, T> {
    /// Contiguous rows that are a whole number of cache lines long need no padding.
    pub fn of_whole_lines(view: ArrayView2<'a, T>) -> Self {
        assert!(
            (view.ncols() * size_of::<T>()).is_multiple_of(LINE)
                && (view.is_empty() || view.strides()[1] == 1)
        );
        Self { start: view.as_ptr(), stride: view.strides()[0], dim: view.dim().into(), borrow: PhantomData }
    }

    /// The columns before and from a multiple of a cache line.
    fn split_at(self, column: usize) -> [Self; 2] {
        let [depth, n] = self.dim;
        [
            Self { dim: [depth, column], ..self },
            Self { start: self.start.wrapping_add(column), dim: [depth, n - column], ..self },
        ]
    }
}

/// One register block's operands.
#[derive(Clone, Copy)]
struct Operands<T> {
    a: *const T,
    a_strides: [isize; 2],
    b: *const T,
    b_stride: isize,
    c: *mut T,
    c_stride: isize,
    corner: [usize; 2],
    rows: usize,
    columns: usize,
    depth: usize,
    add: bool,
}

/// Updates `c`, whose rows are contiguous, with `a b`.
pub fn gemm<'b, T: Real>(
    set: InstructionSet,
    c: ArrayViewMut2<T>,
    update: Update,
    a: ArrayView2<T>,
    b: impl Into<Columns<'b, T>>,
    ahead: &mut Prefetch,
) {
    let b = b.into();
    // Some CPUs take twice as long over the widest vectors, so last columns that fit a narrower one use it.
    let (n, spare) = (b.dim[1], b.dim[1] % (LINE / size_of::<T>()));
    // Partial stores of that kind are slow, and only a deep product repays them.
    let fits = |lanes: usize| spare == lanes || ((1..lanes).contains(&spare) && b.dim[0] >= 4 * BURST);
    match set.halved().filter(|(_, bytes)| fits(bytes / size_of::<T>())) {
        Some((half, _)) if update != Update::AddLower => {
            let ((left, right), [wide, narrow]) = (c.split_at(Axis(1), n - spare), b.split_at(n - spare));
            products(set, set.blocking, left, update, a, wide, ahead);
            products(half, set.blocking, right, update, a, narrow, ahead);
        }
        _ => products(set, set.blocking, c, update, a, b, ahead),
    }
}

kernel! {
    fn products<T: Real>(
        simd: S,
        blocking: Blocking,
        c: ArrayViewMut2<'_, T>,
        update: Update,
        a: ArrayView2<'_, T>,
        b: Columns<'_, T>,
        ahead: &mut Prefetch,
    ) {
        multiply(simd, (Floats, blocking), c, update, a, b, ahead)
    }
}

/// What the cells of A and B mean.
pub trait Arithmetic<S: Simd, T: Real>: Copy {
    /// Whether `mul_add` needs a register for the product.
    const UNFUSED: bool = false;

    /// `sum + a b`. A sum starts as zero bits.
    fn mul_add(self, simd: S, a: T::Vector<S>, b: T::Vector<S>, sum: T::Vector<S>) -> T::Vector<S>;

    /// `c + sum` for a finished sum, whose vector starts at this cell of C.
    #[inline(always)]
    fn add(self, simd: S, c: T::Vector<S>, sum: T::Vector<S>, _cell: [usize; 2]) -> T::Vector<S> {
        T::plus(simd, c, sum)
    }
}

#[derive(Clone, Copy)]
struct Floats;

impl<S: Simd, T: Real> Arithmetic<S, T> for Floats {
    #[inline(always)]
    fn mul_add(self, simd: S, a: T::Vector<S>, b: T::Vector<S>, sum: T::Vector<S>) -> T::Vector<S> {
        T::fma(simd, a, b, sum)
    }
}

/// [`gemm`] in any arithmetic.
#[inline(always)]
pub fn multiply<S: Simd, T: Real, A: Arithmetic<S, T>>(
    simd: S,
    (arithmetic, blocking): (A, Blocking),
    mut c: ArrayViewMut2<T>,
    update: Update,
    a: ArrayView2<T>,
    b: Columns<T>,
    ahead: &mut Prefetch,
) {
    let ((m, depth), n, lanes) = (a.dim(), b.dim[1], lanes::<S, T>());
    assert!(b.dim[0] == depth && c.dim() == (m, n) && (n <= 1 || m == 0 || c.strides()[1] == 1));
    if depth == 0 && update == Update::Replace {
        c.fill(T::zero());
    }
    let (a_strides, c_stride, c) = ([a.strides()[0], a.strides()[1]], c.strides()[0], c.as_mut_ptr());
    let (roomy, lower) = (S::REGISTER_COUNT >= 32, update == Update::AddLower);
    let band_rows = blocking.band_bytes / size_of::<T>();
    for term in (0..depth).step_by(blocking.depth) {
        for band in (0..m).step_by(band_rows) {
            let (mut column, last_row) = (0, m.min(band + band_rows));
            while column < n {
                let vectors = match (n - column).div_ceil(lanes) {
                    4 if roomy && !lower => 4,
                    4 => 2,
                    left => left.min(if A::UNFUSED && !roomy { 2 } else { 3 }),
                };
                let end = n.min(column + vectors * lanes);
                let mut row = if lower { band.max(column / BLOCK_ROWS * BLOCK_ROWS) } else { band };
                while row < last_row {
                    let reach = if lower { end.min((row + BLOCK_ROWS).next_multiple_of(lanes)) } else { end };
                    // SAFETY: the block is inside all three matrices, and B can be read in whole vectors.
                    row += unsafe {
                        let at = Operands {
                            a: a.as_ptr().offset(row as isize * a_strides[0] + term as isize * a_strides[1]),
                            a_strides,
                            b: b.start.offset(term as isize * b.stride).add(column),
                            b_stride: b.stride,
                            c: c.offset(row as isize * c_stride).add(column),
                            c_stride,
                            corner: [row, column],
                            rows: last_row - row,
                            columns: reach - column,
                            depth: blocking.depth.min(depth - term),
                            add: term > 0 || update != Update::Replace,
                        };
                        fitting_block(simd, arithmetic, at, ahead)
                    };
                }
                column = end;
            }
        }
    }
}

/// [`block`] of the shape that suits the operands and fits the registers.
///
/// # Safety
/// As for [`block`].
#[inline(always)]
unsafe fn fitting_block<S: Simd, T: Real, A: Arithmetic<S, T>>(
    simd: S,
    arithmetic: A,
    at: Operands<T>,
    ahead: &mut Prefetch,
) -> usize {
    // Shapes that cannot fit are ruled out by constants. Merely compiling them makes the others spill.
    let roomy = S::REGISTER_COUNT >= 32;
    // SAFETY: the caller's promise.
    unsafe {
        match at.columns.div_ceil(lanes::<S, T>()) {
            1 if at.rows <= 4 => block::<S, T, 4, 1>(simd, arithmetic, at, ahead),
            1 => block::<S, T, 8, 1>(simd, arithmetic, at, ahead),
            2 if at.rows <= 2 => block::<S, T, 2, 2>(simd, arithmetic, at, ahead),
            2 if at.rows <= 4 => block::<S, T, 4, 2>(simd, arithmetic, at, ahead),
            2 if roomy => block::<S, T, 8, 2>(simd, arithmetic, at, ahead),
            vectors if vectors == 2 || (A::UNFUSED && !roomy) => {
                block::<S, T, 6, 2>(simd, arithmetic, at, ahead)
            }
            4 if roomy => block::<S, T, 6, 4>(simd, arithmetic, at, ahead),
            _ if at.rows <= 2 => block::<S, T, 2, 3>(simd, arithmetic, at, ahead),
            _ if roomy && at.rows > 4 => block::<S, T, 8, 3>(simd, arithmetic, at, ahead),
            _ => block::<S, T, 4, 3>(simd, arithmetic, at, ahead),
        }
    }
}

/// Updates up to `ROWS` rows and `VECTORS` vectors of C. Returns `ROWS`.
///
/// # Safety
/// The operands must be valid for their `rows`, `columns` and `depth`, and B's rows for whole vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn block<S: Simd, T: Real, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    arithmetic: impl Arithmetic<S, T>,
    at: Operands<T>,
    ahead: &mut Prefetch,
) -> usize {
    let lanes = lanes::<S, T>();
    // Rows past the edge repeat the last one, and are not stored.
    let mut offsets = [0; ROWS];
    for i in 0..ROWS {
        offsets[i] = i.min(at.rows - 1) as isize * at.a_strides[0];
    }
    // A large C lies in a far cache, and has time to arrive while a deep block is summed.
    if VECTORS > 1 && at.depth >= 4 * BURST {
        for i in 0..ROWS {
            for j in 0..VECTORS {
                fetch(at.c.wrapping_offset(i as isize * at.c_stride).wrapping_add(j * lanes).cast());
            }
        }
    }
    let mut sums = [[T::splat(simd, T::zero()); VECTORS]; ROWS];
    let (mut a, mut b, mut left) = (at.a, at.b, at.depth);
    // SAFETY: the caller's promise.
    unsafe {
        while left > 0 {
            let burst = left.min(BURST);
            let (mut wanted, stride) = ahead.next(burst, ROWS * VECTORS * lanes);
            for _ in 0..burst {
                fetch(wanted);
                wanted = wanted.wrapping_add(stride);
                let row = b.cast::<[T::Vector<S>; VECTORS]>().read_unaligned();
                for i in 0..ROWS {
                    let factor = T::splat(simd, *a.offset(offsets[i]));
                    for j in 0..VECTORS {
                        sums[i][j] = arithmetic.mul_add(simd, factor, row[j], sums[i][j]);
                    }
                }
                (a, b) = (a.wrapping_offset(at.a_strides[1]), b.wrapping_offset(at.b_stride));
            }
            left -= burst;
        }
        let last = at.columns - (VECTORS - 1) * lanes;
        unrolled!(for i in 0..ROWS {
            if i < at.rows {
                unrolled!(for j in 0..VECTORS {
                    let c = at.c.offset(i as isize * at.c_stride).add(j * lanes);
                    let count = if j + 1 < VECTORS { lanes } else { last };
                    let before = if at.add { load(simd, c, count) } else { T::splat(simd, T::zero()) };
                    let cell = [at.corner[0] + i, at.corner[1] + j * lanes];
                    store(simd, c, count, arithmetic.add(simd, before, sums[i][j], cell));
                });
            }
        });
    }
    ROWS
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::kernel::tile::Tile;

    fn check<T: Real>(set: InstructionSet, [m, depth, n]: [usize; 3]) {
        // Small integers make every sum exact.
        let whole =
            |shape| Array2::from_shape_fn(shape, |(i, j)| ((7 * i + 3 * j + i * j) % 11) as f64 - 5.0);
        let (a, b) = (whole((depth, m)).reversed_axes(), whole((depth, n)));
        let (want, a, b) = (a.dot(&b), a.mapv(T::of), Tile::copy_of(b.view()).unwrap());
        for (update, before) in [(Update::Replace, 0.0), (Update::Add, 1.0), (Update::AddLower, 1.0)] {
            let mut c = Array2::from_elem((m, n), T::one());
            gemm(set, c.view_mut(), update, a.view(), b.panel(), &mut Prefetch::none());
            for ((i, j), cell) in c.indexed_iter() {
                if update != Update::AddLower || j / BLOCK_ROWS <= i / BLOCK_ROWS {
                    assert_eq!(cell.widen(), before + want[[i, j]], "{set:?} {m} {depth} {n} at {i}, {j}");
                }
            }
        }
    }

    #[test]
    fn every_edge_on_every_instruction_set() {
        for (_, set) in InstructionSet::available() {
            for n in (0..20).chain([31, 32, 33, 48, 49, 64, 65, 113]) {
                for [m, depth] in [[1, 1], [7, 0], [9, 17], [n, 5], [13, DEPTH + 3], [391, 2]] {
                    check::<f32>(set, [m, depth, n]);
                    check::<f64>(set, [m, depth, n]);
                }
            }
        }
    }
}
