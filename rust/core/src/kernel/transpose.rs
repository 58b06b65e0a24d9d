//! Transposing one tile into another, for passes that need rows where the source has columns.

use super::simd::Real;
use super::tile::Tile;
use crate::base::InstructionSet;

/// The side of the squares that are transposed in registers. The compiler finds the shuffles.
const SIDE: usize = 4;

/// Writes row i of `from` into column `first + i` of `to`, and may write into the padding after them.
pub fn transpose_into<T: Real>(set: InstructionSet, from: &Tile<T>, to: &mut Tile<T>, first: usize) {
    let ([count, len], source, stride) = (from.dim(), from.panel(), to.stride());
    assert!(len == to.dim()[0] && first + count.next_multiple_of(SIDE) <= stride);
    let target = to.cells_mut().as_mut_ptr();
    set.run(
        #[inline(always)]
        || {
            for j in (0..len).step_by(SIDE) {
                for i in (0..count).step_by(SIDE) {
                    // SAFETY: rows past the last repeat it, rows are padded, and the stores stay in `to`'s rows.
                    unsafe {
                        let row = |i: usize| {
                            source
                                .cells
                                .as_ptr()
                                .add(i.min(count - 1) * source.stride + j)
                                .cast::<[T; SIDE]>()
                                .read()
                        };
                        let (a, b, c, d) = (row(i), row(i + 1), row(i + 2), row(i + 3));
                        let put = |l: usize| {
                            target
                                .add((j + l) * stride + first + i)
                                .cast::<[T; SIDE]>()
                                .write([a[l], b[l], c[l], d[l]])
                        };
                        if j + SIDE <= len {
                            (0..SIDE).for_each(put);
                        } else {
                            (0..len - j).for_each(put);
                        }
                    }
                }
            }
        },
    )
}
