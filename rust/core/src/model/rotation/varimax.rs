//! Kaiser's varimax (1958): the orthogonal T that maximises the summed variances of the squared columns of `L T`.
//!
//! For columns a and b, and `u = (a + ib)²` in each of the p rows, the best rotation of their plane is by
//! `¼ arg(Σu² - (Σu)² / p)`. Sweeps over all planes climb to a local maximum, so several starts are tried.

use ndarray::{Array2, ArrayView2, Axis, s};

use crate::base::{Context, Error, Event, InstructionSet, Result, chunks, zeros};
use crate::kernel::lanes::{LANES, Lanes};
use crate::kernel::simd::{dot, kernel};
use crate::linalg::{Random, copy, cross_product, matmul, svd};

/// Starts besides the identity.
const RANDOM_STARTS: usize = 10;
/// A plane has converged when its angle is below this.
const ANGLE_TOLERANCE: f64 = 1e-10;
/// Loadings with no structure take some hundreds.
const MAX_SWEEPS: usize = 100_000;
/// A later start must be better by this share. So of equal maxima the first is kept, whatever the rounding.
const TIE: f64 = 1e-10;
/// Rows whose products are formed at a time.
const ROW_BLOCK: usize = 2048;

/// The best T, for loadings whose rows have a length of at most 1.
pub fn varimax(cx: &Context, loadings: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (p, k) = loadings.dim();
    let mut random = Random::new(0);
    let mut starts = vec![Array2::eye(k)];
    for _ in 0..RANDOM_STARTS {
        starts.push(svd(cx, random.gaussian(k, k)?, false)?.u);
    }
    let pairs = k * (k + 1) / 2;
    let scatter = (pairs * pairs < 2 * p).then(|| product_scatter(cx, loadings)).transpose()?;
    let threads = cx.threads_for(500.0 * (pairs * p) as f64);
    let maxima = cx.map(threads, starts, |start| {
        let alone = Context::new(1, cx.simd, None);
        let mut planes = match &scatter {
            Some(scatter) => Planes::Moments { scatter, real: vec![0.0; pairs], imaginary: vec![0.0; pairs] },
            None => Planes::Columns(columns(&alone, loadings, start.view())?),
        };
        let axes = climb(cx, &mut planes, start, p)?;
        Ok((criterion(columns(&alone, loadings, axes.view())?, p), axes))
    })?;
    let best =
        maxima.into_iter().reduce(|best, next| if next.0 > best.0 + TIE * p as f64 { next } else { best });
    Ok(best.expect("there are starts").1.reversed_axes())
}

/// The columns of `L T` as rows, padded with zeros to whole vectors. `axes` is Tᵀ.
fn columns(cx: &Context, loadings: ArrayView2<f64>, axes: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (p, k) = loadings.dim();
    let mut padded = zeros(k, p.next_multiple_of(LANES))?;
    padded.slice_mut(s![.., ..p]).assign(&matmul(cx, loadings, axes.t())?.t());
    Ok(padded)
}

/// p times the summed variances of the squares.
fn criterion(mut columns: Array2<f64>, p: usize) -> f64 {
    columns.mapv_inplace(|x| x * x);
    columns.rows().into_iter().map(|squares| squares.dot(&squares) - squares.sum().powi(2) / p as f64).sum()
}

/// The Tᵀ at which sweeps from this one come to rest.
fn climb(cx: &Context, planes: &mut Planes, start: Array2<f64>, p: usize) -> Result<Array2<f64>> {
    let mut axes = copy(start.view())?;
    let k = axes.nrows();
    // Below this the criterion is flat in a plane, and the angle would be that of rounding errors.
    let noise = 32.0 * f64::EPSILON * p as f64;
    for _ in 0..MAX_SWEEPS {
        let mut moved = false;
        for a in 0..k {
            cx.report(Event::Busy)?;
            for b in a + 1..k {
                let Complex { real, imaginary } = planes.spread(cx.simd, &axes, [a, b], p);
                let angle = imaginary.atan2(real) / 4.0;
                if angle.abs() > ANGLE_TOLERANCE && (imaginary.abs() > noise || real < -noise) {
                    moved = true;
                    rotate_rows(cx.simd, &mut axes, [a, b], angle);
                    if let Planes::Columns(columns) = planes {
                        rotate_rows(cx.simd, columns, [a, b], angle);
                    }
                }
            }
        }
        if !moved {
            return Ok(axes);
        }
    }
    Err(Error::Runtime(format!("varimax did not converge in {MAX_SWEEPS} sweeps; rotate fewer components")))
}

fn rotate_rows(set: InstructionSet, matrix: &mut Array2<f64>, [a, b]: [usize; 2], angle: f64) {
    let (sin, cos) = angle.sin_cos();
    let (first, second) = matrix.multi_slice_mut((s![a, ..], s![b, ..]));
    let [first, second] = [first, second].map(|row| row.into_slice().expect("rows are contiguous"));
    set.run(
        #[inline(always)]
        || {
            for (x, y) in first.iter_mut().zip(second) {
                (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
            }
        },
    );
}

struct Complex {
    real: f64,
    imaginary: f64,
}

/// Two ways to `Σu² - (Σu)² / p`.
enum Planes<'a> {
    /// From the rotated columns, in O(p).
    Columns(Array2<f64>),
    /// In O(k⁴), whatever p is. u is `wᵀz`, where z holds the products `lᵢ lⱼ`, i ≤ j, of a row of L, and w depends
    /// on T alone. So the sum is `wᵀ C w`, with C the scatter of z. The vectors are scratch space for w.
    Moments { scatter: &'a Array2<f64>, real: Vec<f64>, imaginary: Vec<f64> },
}

impl Planes<'_> {
    fn spread(&mut self, set: InstructionSet, axes: &Array2<f64>, [a, b]: [usize; 2], p: usize) -> Complex {
        match self {
            Self::Columns(columns) => spread_of_columns(set, row(columns, a), row(columns, b), p),
            Self::Moments { scatter, real, imaginary } => {
                let [a, b] = [row(axes, a), row(axes, b)];
                for (at, [i, j]) in index_pairs(a.len()).enumerate() {
                    let copies = if i == j { 1.0 } else { 2.0 };
                    real[at] = copies * (a[i] * a[j] - b[i] * b[j]);
                    imaginary[at] = copies * (a[i] * b[j] + b[i] * a[j]);
                }
                quadratic_form(set, scatter, real, imaginary)
            }
        }
    }
}

fn row(matrix: &Array2<f64>, index: usize) -> &[f64] {
    matrix.row(index).to_slice().expect("rows are contiguous")
}

fn index_pairs(k: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..k).flat_map(move |j| (0..=j).map(move |i| [i, j]))
}

/// The C of [`Planes::Moments`].
fn product_scatter(cx: &Context, loadings: ArrayView2<f64>) -> Result<Array2<f64>> {
    let (p, k) = loadings.dim();
    let pairs: Vec<_> = index_pairs(k).collect();
    let means = cross_product(cx, loadings, loadings)? / p as f64;
    let mut scatter = zeros(pairs.len(), pairs.len())?;
    for rows in chunks(0..p, ROW_BLOCK) {
        let block = loadings.slice_axis(Axis(0), rows.into());
        let mut products = zeros(block.nrows(), pairs.len())?;
        for ((row, pair), product) in products.indexed_iter_mut() {
            let [i, j] = pairs[pair];
            *product = block[[row, i]] * block[[row, j]] - means[[i, j]];
        }
        scatter += &cross_product(cx, products.view(), products.view())?;
    }
    Ok(scatter)
}

kernel! {
    fn quadratic_form<>(simd: S, matrix: &Array2<f64>, real: &[f64], imaginary: &[f64]) -> Complex {
        let mut form = Complex { real: 0.0, imaginary: 0.0 };
        for i in 0..real.len() {
            let x = dot(simd, row(matrix, i), real);
            let y = dot(simd, row(matrix, i), imaginary);
            form.real += real[i] * x - imaginary[i] * y;
            form.imaginary += real[i] * y + imaginary[i] * x;
        }
        form
    }
}

kernel! {
    fn spread_of_columns<>(simd: S, first: &[f64], second: &[f64], p: usize) -> Complex {
        let [mut a, mut b, mut sum_x, mut sum_y, mut squares, mut products] = [Lanes::splat(simd, 0.0); 6];
        for (first, second) in first.as_chunks().0.iter().zip(second.as_chunks().0) {
            a.values = *first;
            b.values = *second;
            // u = x + iy.
            let x = (a - b) * (a + b);
            let y = (a + a) * b;
            sum_x = sum_x + x;
            sum_y = sum_y + y;
            squares = (x - y).mul_add(x + y, squares);
            products = x.mul_add(y, products);
        }
        let total = |lanes: Lanes<S>| lanes.values.iter().sum::<f64>();
        let [x, y] = [total(sum_x), total(sum_y)];
        Complex {
            real: total(squares) - (x * x - y * y) / p as f64,
            imaginary: 2.0 * (total(products) - x * y / p as f64),
        }
    }
}
