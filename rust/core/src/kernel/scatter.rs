//! Sums between one vector and listed rows of a table. The vector stays in registers meanwhile.
//!
//! Rows are as long as the vector, which is a whole number of cache lines.

use pulp::Simd;

use super::simd::unrolled;

/// Calls `$function::<S, N>(…, first)` for each group of N ≤ 8 out of `$count` registers.
macro_rules! in_groups {
    ($count:expr, $function:ident($($argument:expr),*)) => {
        for first in (0..$count).step_by(8) {
            match $count - first {
                1 => $function::<S, 1>($($argument,)* first),
                2 => $function::<S, 2>($($argument,)* first),
                3 => $function::<S, 3>($($argument,)* first),
                4 => $function::<S, 4>($($argument,)* first),
                5 => $function::<S, 5>($($argument,)* first),
                6 => $function::<S, 6>($($argument,)* first),
                7 => $function::<S, 7>($($argument,)* first),
                _ => $function::<S, 8>($($argument,)* first),
            }
        }
    };
}

/// `out = Σ table[row]`. The table's rows are `stride` apart.
#[inline(always)]
pub fn gather<S: Simd>(simd: S, out: &mut [f64], table: &[f64], stride: usize, rows: &[usize]) {
    let (out, table) = (S::as_mut_simd_f64s(out).0, S::as_simd_f64s(table).0);
    let stride = stride * size_of::<f64>() / size_of::<S::f64s>();
    in_groups!(out.len(), gather_group(simd, out, table, stride, rows));
}

#[inline(always)]
fn gather_group<S: Simd, const N: usize>(
    simd: S,
    out: &mut [S::f64s],
    table: &[S::f64s],
    stride: usize,
    rows: &[usize],
    first: usize,
) {
    let mut sums = [simd.splat_f64s(0.0); N];
    for &row in rows {
        let terms = &table[row * stride + first..][..N];
        unrolled!(for i in 0..N {
            sums[i] = simd.add_f64s(sums[i], terms[i]);
        });
    }
    out[first..][..N].copy_from_slice(&sums);
}

/// `table[row] += vector`, for each row. The table's rows follow each other.
#[inline(always)]
pub fn scatter<S: Simd>(simd: S, table: &mut [f64], vector: &[f64], rows: &[usize]) {
    let (table, vector) = (S::as_mut_simd_f64s(table).0, S::as_simd_f64s(vector).0);
    in_groups!(vector.len(), scatter_group(simd, table, vector, rows));
}

#[inline(always)]
fn scatter_group<S: Simd, const N: usize>(
    simd: S,
    table: &mut [S::f64s],
    vector: &[S::f64s],
    rows: &[usize],
    first: usize,
) {
    let terms: [S::f64s; N] = *vector[first..].first_chunk().expect("the group is inside the vector");
    for &row in rows {
        let sums = &mut table[row * vector.len() + first..][..N];
        unrolled!(for i in 0..N {
            sums[i] = simd.add_f64s(sums[i], terms[i]);
        });
    }
}
