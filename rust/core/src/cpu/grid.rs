//! The exact Gram matrix of data on a grid: counts, allele calls, or pixels over 255.
//!
//! A sample suggests a step h with `X ≈ h K` for whole numbers K. The pass multiplies K as integers, and checks every
//! cell. The result stands if each column's distance from the grid is no more than the rounding of float sums.

use ndarray::{Array1, Array2, ArrayViewMut1, Axis, Zip, s};

use super::gram::{AsWhole, Products, gram};
use super::load::{Loader, Source};
use crate::base::{Context, Precision, Result, no_scratch};
use crate::data::Dense;
use crate::kernel::integer::{IntegerKernel, Packing};
use crate::kernel::quantize::{MAX_ROWS, NORM_IN_STEPS, note};
use crate::kernel::simd::Real;
use crate::pass::{Centring, Noise, Reading};

/// A sample may lie this many eps times its norm off the grid. Pixels over 255 lie under one.
const SAMPLE_MARGIN: f64 = 1.25;
/// Bytes may count from this far off their origin. A value and its bias are then exact in float32 if their sum is a byte.
const LARGEST_BIAS: f64 = 4096.0;
/// Fewer columns than this take longer to pack than to multiply as floats, unless they are stored as bytes.
const FEWEST_COLUMNS: usize = 64;
/// The rows and columns of each sampled block, the most blocks, and the operations of a pass that repay one.
const BLOCK: [usize; 2] = [16, 32];
const MOST_BLOCKS: usize = 32;
const FLOPS_PER_BLOCK: f64 = 1e7;

/// What a sample shows of X.
#[derive(Clone, Copy)]
pub struct Grid {
    step: f64,
    /// The least and the greatest value, in steps.
    range: [f64; 2],
    /// The largest root mean square of a column's values about their mean, in steps.
    spread: f64,
}

impl Grid {
    /// The grid that X seems to be on, if this reading keeps it there and this CPU gains by it.
    pub fn of(cx: &Context, x: Dense, reading: &Reading) -> Option<Self> {
        let [rows, order] = reading.shape(x.dim());
        let is_bytes = x.stored().size() == 1;
        let repaid = (rows as f64 * (order as f64).powi(2) / FLOPS_PER_BLOCK) as usize;
        if !reading.only_shifts()
            || rows * order == 0
            || !(is_bytes || (order >= FEWEST_COLUMNS && repaid > 0))
        {
            return None;
        }
        let blocks = sample(x, repaid.clamp(1, MOST_BLOCKS));
        let values = || blocks.iter().flatten().copied();
        let step = if x.stored().is_integer() { 1.0 } else { step_of(&blocks, reading.precision)? };
        let range = values().fold([f64::MAX, f64::MIN], |[low, high], x| [low.min(x), high.max(x)]);
        let spread = blocks.iter().flat_map(|block| block.std_axis(Axis(0), 0.0)).fold(0.0, f64::max);
        let grid = Self { step, range: range.map(|value| (value / step).round()), spread: spread / step };
        grid.kernels(cx).next().map(|_| grid)
    }

    /// The kernels that are likely to hold the values, quickest first. Those for bytes come with the value, in steps,
    /// that they count from.
    pub fn kernels(self, cx: &Context) -> impl Iterator<Item = (IntegerKernel, Option<f64>)> {
        let [low, high] = self.range;
        [Packing::SmallBytes, Packing::Bytes, Packing::Pairs].into_iter().filter_map(move |packing| {
            let kernel = IntegerKernel::new(cx.simd, packing)?;
            if packing == Packing::Pairs {
                let fits = self.spread * (MAX_ROWS as f64).sqrt() <= f64::from(NORM_IN_STEPS);
                return fits.then_some((kernel, None));
            }
            // The sample may have missed the ends of the range, which is most often unsigned or symmetric.
            let count = f64::from(packing.range().1);
            let start =
                [0.0, -count / 2.0, low].into_iter().find(|&start| start <= low && high < start + count);
            Some((kernel, Some(start?)))
        })
    }

    /// The products of the columns of X about the reading's origin, or the Gram matrix of its rows if the reading is
    /// transposed. `None` if the data is not on the grid after all.
    pub fn products(self, cx: &Context, x: Dense, reading: &Reading) -> Result<Option<Products>> {
        let in_single = reading.precision == Precision::Single || x.stored().is_integer();
        for (kernel, start) in self.kernels(cx) {
            let products = match in_single && !x.stored().exceeds_float32() {
                true => self.multiply::<f32>(cx, x, reading, kernel, start)?,
                false => self.multiply::<f64>(cx, x, reading, kernel, start)?,
            };
            let Some(Products { mut matrix, mut sums, .. }) = products else { continue };
            if reading.transposed && reading.centre().is_some() {
                centre_whole_numbers(cx, &mut matrix)?;
            }
            let share = tolerance(reading.precision).powi(2);
            if !Zip::from(sums.row(note::OFF_GRID))
                .and(matrix.diag())
                .all(|&off, square| off <= share * square)
            {
                break;
            }
            if self.step != 1.0 {
                matrix *= self.step * self.step;
                sums *= self.step;
            }
            return Ok(Some(Products { matrix, sums, noise: Noise::of_exact_integers() }));
        }
        Ok(None)
    }

    /// The products in steps, or `None` if a value does not fit the kernel.
    fn multiply<T: Real>(
        self,
        cx: &Context,
        x: Dense,
        reading: &Reading,
        kernel: IntegerKernel,
        start: Option<f64>,
    ) -> Result<Option<Products>> {
        let [rows, order] = reading.shape(x.dim());
        // Rows are centred after their products, so any origin on the grid serves.
        let on_grid = |mean: f64| T::of((mean / self.step).round() * self.step).widen();
        let origin = reading.centre().and_then(|centre| match (reading.transposed, start) {
            (false, _) => Some(centre.origin.clone()),
            (true, None) => Some(centre.in_units(None).mapv_into(on_grid)),
            (true, Some(_)) => None,
        });
        let in_steps = |j: usize| origin.as_ref().map_or(0.0, |origin| (origin[j] / self.step).round());
        let biases = Array1::from_shape_fn(order, |j| start.map_or(0.0, |start| in_steps(j) - start));
        if biases.iter().any(|bias| bias.abs() > LARGEST_BIAS) {
            return Ok(None);
        }
        let shifted = reading.centred(origin.map_or(Centring::None, Centring::about));
        let multiplier = AsWhole::new(kernel, self.step, biases.view());
        let mut products = match gram(cx, &Loader::<T>::new(cx, Source::Dense(x), &shifted)?, &multiplier) {
            Err(_) if multiplier.has_refused() => return Ok(None),
            products => products?,
        };

        // With `U = K + 1 bᵀ` and its column sums s, `KᵀK = UᵀU - s bᵀ - b (s - n b)ᵀ`. All terms are whole numbers.
        let biased = products.sums.row(note::SUM).to_owned();
        let sums = &biased - &biases * rows as f64;
        if kernel.right_bias != 0.0 || biases.iter().any(|&bias| bias != 0.0) {
            let taken = &biased * kernel.right_bias;
            for_rows(cx, &mut products.matrix, |i, mut row| {
                // The lower triangle was mirrored.
                row.slice_mut(s![..i]).mapv_inplace(|cell| cell + taken[i]);
                row.slice_mut(s![i..]).zip_mut_with(&taken.slice(s![i..]), |cell, taken| *cell += taken);
                let [own_sum, own_bias] = [biased[i], biases[i]];
                Zip::from(row)
                    .and(&biases)
                    .and(&sums)
                    .for_each(|cell, bias, sum| *cell -= own_sum * bias + own_bias * sum);
            })?;
        }
        products.sums.row_mut(note::SUM).assign(&sums);
        Ok(Some(products))
    }
}

/// How far a column may lie off the grid, as a share of its norm. An entry moves by twice that in `dᵢ dⱼ`, which the
/// bounds allow for: 4 eps for integer sums in float32, and 12 eps or more in float64.
fn tolerance(precision: Precision) -> f64 {
    precision.epsilon() * if precision == Precision::Single { 1.5 } else { 5.5 }
}

/// Blocks from along the diagonal of X.
fn sample(x: Dense, count: usize) -> Vec<Array2<f64>> {
    let [n, p] = x.dim();
    let [height, width] = [BLOCK[0].min(n), BLOCK[1].min(p)];
    let block = |index: usize| {
        let [row, column] = [n - height, p - width].map(|room| room * (2 * index + 1) / (2 * count));
        let mut block = Array2::zeros((height, width));
        for (i, values) in block.rows_mut().into_iter().enumerate() {
            x.read_row(row + i, column, values.into_slice().expect("rows are contiguous"));
        }
        block
    };
    (0..count).map(block).collect()
}

/// 1 for whole numbers, and else the least difference between neighbours, if all values are near its multiples.
fn step_of(blocks: &[Array2<f64>], precision: Precision) -> Option<f64> {
    let values = || blocks.iter().flatten().copied();
    if values().all(|x| x.fract() == 0.0) {
        // Zeros alone say nothing of the other values.
        return values().any(|x| x != 0.0).then_some(1.0);
    }
    let differences = values().zip(values().skip(1)).map(|(a, b)| (a - b).abs());
    let rough = differences.filter(|&difference| difference > 0.0).fold(f64::INFINITY, f64::min);
    if !values().all(|x| (x / rough - (x / rough).round()).abs() < 0.25) {
        return None;
    }
    // The difference has lost digits. Each round of least squares on what is left of the values restores more.
    let refined = |step: f64| {
        let terms = values().map(|x| (x, (x / step).round())).map(|(x, k)| [k.mul_add(-step, x) * k, k * k]);
        let [along, squares] = terms.fold([0.0; 2], |sums, terms| [sums[0] + terms[0], sums[1] + terms[1]]);
        step + along / squares
    };
    let step = refined(refined(rough));
    let off_grid: f64 = values().map(|x| (x / step).round().mul_add(-step, x).powi(2)).sum();
    let scatter: f64 =
        blocks.iter().map(|block| block.var_axis(Axis(0), 0.0).sum() * block.nrows() as f64).sum();
    let is_near = off_grid <= (SAMPLE_MARGIN * precision.epsilon()).powi(2) * scatter;
    (is_near && Precision::Single.holds_square(step * step)).then_some(step)
}

/// Turns `X Xᵀ` into the Gram matrix of the centred rows: `Gᵢⱼ - tᵢ - tⱼ`, where `tᵢ` is the mean of row i less half
/// the mean of all cells. The whole parts of t go first, and exactly, so no digits cancel.
fn centre_whole_numbers(cx: &Context, matrix: &mut Array2<f64>) -> Result<()> {
    let n = matrix.nrows() as i128;
    let sums =
        Array1::from(for_rows(cx, matrix, |_, row| row.fold(0, |sum, &cell| sum + i128::from(cell as i64)))?);
    let total = sums.sum();
    let numerators = sums.mapv(|sum| 2 * n * sum - total);
    let denominator = 2 * n * n;
    let wholes = numerators.mapv(|numerator| (numerator / denominator) as f64);
    let parts = numerators.mapv(|numerator| (numerator % denominator) as f64 / denominator as f64);
    let centred = for_rows(cx, matrix, |i, row| {
        let [own_whole, own_part] = [wholes[i], parts[i]];
        Zip::from(row).and(&wholes).and(&parts).for_each(|cell, whole, part| {
            *cell = (*cell - (own_whole + whole)) - (own_part + part);
        });
    });
    centred.map(drop)
}

/// The result of `work` on each row and its number, shared among the threads.
fn for_rows<O: Send>(
    cx: &Context,
    matrix: &mut Array2<f64>,
    work: impl Fn(usize, ArrayViewMut1<f64>) -> O + Sync,
) -> Result<Vec<O>> {
    let parts = cx.for_parts(
        32.0 * matrix.len() as f64,
        matrix.view_mut(),
        (Axis(0), 1),
        no_scratch,
        |(), rows, mut part| Ok(Vec::from_iter(rows.zip(part.rows_mut()).map(|(i, row)| work(i, row)))),
    )?;
    Ok(parts.into_iter().flatten().collect())
}
