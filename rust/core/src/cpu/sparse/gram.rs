//! The Gram matrix of a sparse matrix: from pairs of entries, or from dense tiles where that is cheaper.

use ndarray::{Array1, Array2, Axis};

use super::products::Product;
use crate::base::{Context, Result, chunks, zeros};
use crate::cpu::costs;
use crate::cpu::gram::{AsFloats, ROUNDED_RUN, gram};
use crate::cpu::load::{Loader, Source};
use crate::data::{Index, Sparse, with_lines};
use crate::kernel::simd::Real;
use crate::linalg::mirror_lower;
use crate::pass::Reading;

/// Nominal seconds for one pair of entries.
const PAIR_COST: f64 = 0.6e-9;

/// Nominal seconds by pairs, and by tiles. `pairs` counts the pairs of entries that share a row of A.
pub fn gram_costs([n, p]: [usize; 2], pairs: f64) -> [f64; 2] {
    // Expanding a tile costs as much as this many more columns.
    [pairs * PAIR_COST, costs::gram([n, p + 24], 8)]
}

/// `AᵀA` for a canonical matrix.
pub fn sparse_gram(cx: &Context, matrix: &Sparse, reading: &Reading, pairs: f64) -> Result<Array2<f64>> {
    let [by_pairs, by_tiles] = gram_costs(reading.shape(matrix.dim()), pairs);
    if by_tiles < by_pairs {
        return Ok(gram(
            cx,
            &Loader::<f64>::new(cx, Source::Sparse(matrix), reading)?,
            &AsFloats { bytes: false },
        )?
        .matrix);
    }
    let reoriented =
        (matrix.lines_are_rows == reading.transposed).then(|| matrix.reoriented()).transpose()?;
    let a = Product::new(reoriented.as_ref().unwrap_or(matrix), reading);
    let mut products = unshifted_gram(cx, &a, pairs)?;
    if a.shifted {
        // With u = Sᵀ shift, and b the column shift, all scaled: G - u bᵀ - b uᵀ + ‖shift‖² b bᵀ.
        let ([n, p], mut u) = (a.shape, Array1::<f64>::zeros(a.shape[1]));
        let mut norm = 0.0;
        with_lines!(a.matrix, lines => for i in 0..n {
            let (scale, shift) = a.rows.at(i);
            norm += (scale * shift).powi(2);
            lines.iter(i).for_each(|(j, value)| u[j] += (scale * shift) * (scale * value * a.columns.at(j).0));
        });
        let b = Array1::from_shape_fn(p, |j| a.columns.at(j).0 * a.columns.at(j).1);
        u.scaled_add(-norm / 2.0, &b);
        products.indexed_iter_mut().for_each(|((i, j), cell)| *cell -= u[i] * b[j] + b[i] * u[j]);
    }
    Ok(products)
}

/// Threads own bands of the output's rows, and each looks through all the rows of A for its entries.
fn unshifted_gram(cx: &Context, a: &Product, pairs: f64) -> Result<Array2<f64>> {
    let ([n, p], threads) = (a.shape, cx.threads_for(16.0 * pairs));
    let height = p.div_ceil(if threads == 1 { 1 } else { 4 * threads }).max(1);
    let mut products = zeros::<f64>(p, p)?;
    let mut tasks: Vec<_> =
        chunks(0..p, height).zip(products.axis_chunks_iter_mut(Axis(0), height)).collect();
    tasks.reverse();
    cx.begin_pass(n * tasks.len());
    cx.map(threads, tasks, |(band, out)| {
        let (out, mut scaled) = (out.into_slice().expect("it is row-major"), Vec::new());
        with_lines!(a.matrix, lines => for rows in chunks(0..n, ROUNDED_RUN) {
            for i in rows.clone() {
                let start = lines.span(i).start;
                let (first, end) = (lines.seek(i, band.start) - start, lines.seek(i, band.end));
                if start + first == end {
                    continue;
                }
                let ((positions, values), scale) = (lines.entries(start..end), a.rows.at(i).0);
                scaled.clear();
                scaled.extend(positions.iter().zip(values).map(|(j, x)| (j.at(), x.widen() * scale * a.columns.at(j.at()).0)));
                for (index, &(j, x)) in scaled.iter().enumerate().skip(first) {
                    let row = &mut out[(j - band.start) * p..][..p];
                    scaled[..=index].iter().for_each(|&(l, y)| row[l] += x * y);
                }
            }
            cx.advance(rows.len())?;
        });
        Ok(())
    })?;
    mirror_lower(cx, &mut products)?;
    Ok(products)
}
