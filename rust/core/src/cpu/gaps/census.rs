//! The counts and moments of the observed cells.

use ndarray::{Array2, Axis, s};

use super::tiles::{GapLoader, GapTile};
use crate::base::{Context, Error, Event, Result, Stripes, buffer, chunks, zeros};
use crate::data::{Sparse, with_lines};
use crate::pass::census::{
    self, COUNT, FIRST_COLUMN, FIRST_ROW, GAPS, HEIGHT, ROWS_READ, SIZE, SQUARED_WEIGHT, SQUARES, SUM, WEIGHT,
};

pub fn sums(cx: &Context, a: &GapLoader) -> Result<Array2<f64>> {
    let ([n, p], height) = (a.shape, a.tile_height());
    // A bad cell is a stripe's result and no failure, because an earlier stripe may yet find an earlier one.
    cx.reduce(
        Stripes::new(n, height, 32.0 * n as f64 * p as f64, 8 * HEIGHT * p),
        GapTile::new,
        |tile, stripe, _| {
            let mut sums = zeros(HEIGHT, p + 2)?;
            for rows in chunks(stripe, height) {
                if let Err(fault) = a.load(rows.clone(), tile) {
                    return Ok(Err(fault));
                }
                cx.simd.run(
                    #[inline(always)]
                    || add(tile, &mut sums),
                );
                locate(tile, &mut sums);
                cx.advance(rows.len())?;
            }
            for row in [COUNT, WEIGHT, SQUARED_WEIGHT] {
                let all = sums[[row, p]];
                sums.slice_mut(s![row, ..p]).mapv_inplace(|missing| all - missing);
            }
            Ok(Ok(sums))
        },
        |earlier, later| {
            match (&mut *earlier, &mut *later) {
                (Ok(sums), Ok(more)) => census::merge(sums, more),
                (Ok(_), Err(_)) => std::mem::swap(earlier, later),
                (Err(_), _) => {}
            }
            Ok(())
        },
    )?
}

/// Counts the gaps, and notes the first.
fn locate(tile: &GapTile, sums: &mut Array2<f64>) {
    let mut found = sums.slice_mut(s![.., -1]);
    for gaps in (0..tile.weights.len()).map(|i| tile.gaps(i)) {
        if found[GAPS] == 0.0 && !gaps.is_empty() {
            found[FIRST_ROW] = found[ROWS_READ];
            found[FIRST_COLUMN] = gaps[0] as f64;
        }
        found[GAPS] += gaps.len() as f64;
        found[ROWS_READ] += 1.0;
    }
}

/// The columns' counts and weights are still those of their gaps.
#[inline(always)]
fn add(tile: &GapTile, sums: &mut Array2<f64>) {
    let p = sums.ncols() - 2;
    let mut rows = Vec::from_iter(sums.as_slice_mut().expect("it is row-major").chunks_mut(p + 2));
    let [count, total, squared, sum, squares, size] =
        rows.get_disjoint_mut([COUNT, WEIGHT, SQUARED_WEIGHT, SUM, SQUARES, SIZE]).expect("they differ");
    for (i, &weight) in tile.weights.iter().enumerate() {
        if weight == 0.0 {
            continue;
        }
        for &j in tile.gaps(i).iter().chain(&[p]) {
            count[j] += 1.0;
            total[j] += weight;
            squared[j] += weight * weight;
        }
        let moments = sum.iter_mut().zip(squares.iter_mut()).zip(size.iter_mut());
        for (((sum, squares), size), &cell) in moments.zip(tile.cells.row(i)) {
            let weighted = weight * cell;
            *sum += weighted;
            *squares += weighted * cell;
            *size += weighted.abs();
        }
    }
}

/// The same from the stored entries of a canonical matrix alone, whose absent ones are zeros.
pub fn sparse_sums(cx: &Context, a: &GapLoader, x: &Sparse) -> Result<Array2<f64>> {
    let [n, p] = a.shape;
    let is_gap = |value: f64| value.is_nan() || value == a.marker;
    let mut gaps = buffer::<usize>(n)?;
    let mut first = (n, 0);
    each_entry(cx, a, x, |row, column, value| {
        if is_gap(value) {
            gaps[row] += 1;
            first = first.min((row, column));
        }
    })?;
    let mut sums = zeros::<f64>(HEIGHT, p + 2)?;
    let add_cell = |sums: &mut Array2<f64>, j: usize, weight: f64, value: f64| {
        let cell = (value - a.origin[j]) * a.gain[j] - a.offset[j];
        sums[[SUM, j]] += weight * cell;
        sums[[SQUARES, j]] += weight * cell * cell;
        sums[[SIZE, j]] += weight * cell.abs();
    };
    let tally = |weight: f64| [1.0, weight, weight * weight];
    let mut all = [0.0; 3];
    for weight in (0..n).filter(|&i| gaps[i] < a.used).map(|i| a.weight(i)).filter(|&weight| weight > 0.0) {
        all.iter_mut().zip(tally(weight)).for_each(|(sum, term)| *sum += term);
    }
    [COUNT, WEIGHT, SQUARED_WEIGHT].into_iter().zip(all).for_each(|(at, sum)| sums.row_mut(at).fill(sum));
    // The number and the weight of the absent entries.
    let mut absent = sums.select(Axis(0), &[COUNT, WEIGHT]);
    each_entry(cx, a, x, |row, j, value| {
        let weight = a.weight(row);
        if gaps[row] == a.used {
            return;
        }
        absent[[0, j]] -= 1.0;
        absent[[1, j]] -= weight;
        if is_gap(value) {
            [COUNT, WEIGHT, SQUARED_WEIGHT]
                .into_iter()
                .zip(tally(weight))
                .for_each(|(at, term)| sums[[at, j]] -= term);
        } else {
            add_cell(&mut sums, j, weight, value);
        }
    })?;
    (0..p).filter(|&j| absent[[0, j]] > 0.0).for_each(|j| add_cell(&mut sums, j, absent[[1, j]], 0.0));
    let found = [(GAPS, gaps.iter().sum()), (ROWS_READ, n), (FIRST_ROW, first.0), (FIRST_COLUMN, first.1)];
    found.into_iter().for_each(|(at, number)| sums[[at, p + 1]] = number as f64);
    cx.advance(n).map(|()| sums)
}

/// Visits the row, column and value of each entry that is looked at.
fn each_entry(
    cx: &Context,
    a: &GapLoader,
    x: &Sparse,
    mut visit: impl FnMut(usize, usize, f64),
) -> Result<()> {
    with_lines!(x, lines => for line in 0..lines.count() {
        for (position, value) in lines.iter(line) {
            let (row, column) = if x.lines_are_rows { (line, position) } else { (position, line) };
            if a.gain[column] != 0.0 && a.weight(row) != 0.0 {
                if value.is_infinite() {
                    return Err(Error::NotFinite { row, column, value });
                }
                visit(row, column, value);
            }
        }
        if line % 1024 == 0 {
            cx.report(Event::Busy)?;
        }
    });
    Ok(())
}
