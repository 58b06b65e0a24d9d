//! `C += A Bᵀ` where the rows of both are contiguous. The vectors run along the sums, so neither side is
//! transposed, and no lane is idle however small C is. It suits long sums: each ends by adding up its lanes.

use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use pulp::Simd;

use super::gemm::{DEPTH, Update};
use super::prefetch::{BURST, Prefetch, fetch};
use super::simd::{Real, kernel, lanes, load, unrolled};

/// Bytes of each row that a call should have: enough to repay the last step, and few enough that some rows
/// of B stay in the first-level cache.
pub const RUN_BYTES: usize = 4 << 10;
/// Heights that are multiples of this fill the register blocks.
pub const ROW_STEP: usize = 10;

kernel! {
    /// Updates `c` with the dot product of each row of `a` and each row of `b`.
    pub fn dots<T: Real>(
        simd: S,
        c: ArrayViewMut2<'_, T>,
        update: Update,
        a: ArrayView2<'_, T>,
        b: ArrayView2<'_, T>,
        ahead: &mut Prefetch,
    ) {
        let (mut c, (m, depth), n) = (c, a.dim(), b.nrows());
        assert!(c.dim() == (m, n) && b.ncols() == depth);
        assert!(depth <= 1 || [a, b].iter().all(|side| side.is_empty() || side.strides()[1] == 1));
        if update == Update::Replace {
            c.fill(T::zero());
        }
        // The bounds on rounding count on no lane adding more terms than this.
        let (run, roomy) = (DEPTH * lanes::<S, T>(), S::REGISTER_COUNT >= 32);
        for (a, b) in a.axis_chunks_iter(Axis(1), run).zip(b.axis_chunks_iter(Axis(1), run)) {
            let mut column = 0;
            while column < n {
                let mut row = if update == Update::AddLower { column } else { 0 };
                // Five columns are left as three and two.
                let width = match n - column {
                    // One row needs this many sums to hide the latency of each.
                    8.. if m == 1 => 8,
                    5 | 6 => 3,
                    left => left.min(if roomy { 4 } else { 3 }),
                };
                while row < m {
                    let (corner, c) = ([row, column], &mut c);
                    // Shapes that cannot fit are ruled out by a constant. Merely compiling them makes the others spill.
                    row += match (m - row, width) {
                        (_, 8) => block::<S, T, 1, 8>(simd, c, corner, a, b, ahead),
                        (_, 1) => block::<S, T, 4, 1>(simd, c, corner, a, b, ahead),
                        (_, 2) => block::<S, T, 4, 2>(simd, c, corner, a, b, ahead),
                        (1, 4) if roomy => block::<S, T, 1, 4>(simd, c, corner, a, b, ahead),
                        (1, _) => block::<S, T, 1, 3>(simd, c, corner, a, b, ahead),
                        (2 | 3 | 6, 4) if roomy => block::<S, T, 3, 4>(simd, c, corner, a, b, ahead),
                        (_, 4) if roomy => block::<S, T, 5, 4>(simd, c, corner, a, b, ahead),
                        (4 | 5 | 7.., _) if roomy => block::<S, T, 5, 3>(simd, c, corner, a, b, ahead),
                        _ => block::<S, T, 3, 3>(simd, c, corner, a, b, ahead),
                    };
                }
                column += width;
            }
        }
    }
}

/// Adds to up to `ROWS` rows and exactly `COLUMNS` columns of C. Returns `ROWS`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn block<S: Simd, T: Real, const ROWS: usize, const COLUMNS: usize>(
    simd: S,
    c: &mut ArrayViewMut2<T>,
    [row, column]: [usize; 2],
    a: ArrayView2<T>,
    b: ArrayView2<T>,
    ahead: &mut Prefetch,
) -> usize {
    let (lanes, depth, zero) = (lanes::<S, T>(), a.ncols(), T::splat(simd, T::zero()));
    // Rows past the edge repeat the last one, and are not stored.
    let start = |side: ArrayView2<T>, i: usize| {
        side.as_ptr().wrapping_offset(i.min(side.nrows() - 1) as isize * side.strides()[0])
    };
    let (mut left, mut right, mut sums) =
        ([a.as_ptr(); ROWS], [b.as_ptr(); COLUMNS], [[zero; COLUMNS]; ROWS]);
    unrolled!(for i in 0..ROWS {
        left[i] = start(a, row + i);
    });
    unrolled!(for j in 0..COLUMNS {
        right[j] = start(b, column + j);
    });
    macro_rules! step {
        ($row:ident => $load:expr) => {{
            let mut factors = [zero; COLUMNS];
            unrolled!(for j in 0..COLUMNS {
                let $row = right[j];
                // SAFETY: the row is contiguous, and each use of this macro loads only values that it has.
                factors[j] = unsafe { $load };
            });
            unrolled!(for i in 0..ROWS {
                let $row = left[i];
                // SAFETY: as above.
                let x = unsafe { $load };
                unrolled!(for j in 0..COLUMNS {
                    sums[i][j] = T::fma(simd, x, factors[j], sums[i][j]);
                });
            });
        }};
    }
    let mut at = 0;
    // One row is bound by reading B, which is a third quicker from aligned addresses. A short first step turns the
    // lanes, and that changes no bit: wide vectors are added up half to half.
    let skew = right[0].addr() / size_of::<T>() % lanes;
    if ROWS == 1 && lanes * size_of::<T>() >= 32 && skew > 0 && depth >= lanes {
        step!(row => T::load_lanes(simd, row.wrapping_sub(skew), skew..lanes));
        at = lanes - skew;
    }
    while depth - at >= lanes {
        // A step reads a line of each row, and so may have to fetch more than one.
        let burst = ((depth - at) / lanes).min(BURST / 2);
        let (mut wanted, stride) = ahead.next(2 * burst, ROWS * COLUMNS * lanes / 2);
        for _ in 0..burst {
            fetch(wanted);
            fetch(wanted.wrapping_add(stride));
            step!(row => load(simd, row.add(at), lanes));
            (wanted, at) = (wanted.wrapping_add(2 * stride), at + lanes);
        }
    }
    if at < depth {
        step!(row => load(simd, row.add(at), depth - at));
    }
    unrolled!(for i in 0..ROWS {
        if row + i < a.nrows() {
            unrolled!(for j in 0..COLUMNS {
                c[[row + i, column + j]] += T::total(simd, sums[i][j]);
            });
        }
    });
    ROWS
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};

    use super::*;
    use crate::base::InstructionSet;

    #[test]
    fn the_address_of_the_weights_changes_no_bit() {
        let cells = Array2::from_shape_fn((11, 320), |(i, j)| ((i * 320 + j) as f32).sin());
        for (_, set) in InstructionSet::available() {
            let product = |shift: usize| {
                let (mut moved, mut c) = (Array2::zeros((11, 336)), Array2::zeros((1, 11)));
                let mut b = moved.slice_mut(s![.., shift..shift + 320]);
                b.assign(&cells);
                dots(
                    set,
                    c.view_mut(),
                    Update::Add,
                    cells.slice(s![..1, ..]),
                    b.view(),
                    &mut Prefetch::none(),
                );
                c
            };
            assert!((1..16).all(|shift| product(shift) == product(0)), "{set:?}");
        }
    }

    #[test]
    fn every_edge_on_every_instruction_set() {
        // Small integers make every sum exact.
        let whole =
            |shape| Array2::from_shape_fn(shape, |(i, j)| ((7 * i + 3 * j + i * j) % 11) as f32 - 5.0);
        for (_, set) in InstructionSet::available() {
            for (m, n, depth) in ndarray::indices((13, 11, 4)) {
                let depth = [0, 1, 16, 301][depth];
                let (a, b, mut c) = (whole((m, depth)), whole((n, depth)) + 1.0, Array2::ones((m, n)));
                dots(set, c.view_mut(), Update::Add, a.view(), b.view(), &mut Prefetch::none());
                assert_eq!(c, a.dot(&b.t()) + 1.0, "{set:?} {m} {depth} {n}");
            }
        }
    }
}
