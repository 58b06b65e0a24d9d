//! A dense matrix in host memory as an operator.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis};

use super::combinations::combinations;
use super::extent::extent;
use super::factor::factor;
use super::fold::Folded;
use super::gaps::gap_sums;
use super::gram::{AsInt16, Products, exact_gram, gram};
use super::grid::Grid;
use super::load::{Loader, Source};
use super::measure::Measure;
use super::normal::{can_follow_rows, normal};
use super::product;
use super::project::apply;
use super::sums::column_sums;
use crate::base::{Context, Error, Precision, Result, ensure_room, zeros};
use crate::data::Dense;
use crate::kernel::integer::{IntegerKernel, Packing};
use crate::kernel::quantize::note;
use crate::kernel::simd::Real;
use crate::kernel::tile::LINE;
use crate::linalg::Cpu;
use crate::pass::{
    Affine, Centring, Costs, Facts, GapPass, Gram, Moments, Noise, Operator, Order, Quadratic, Reading,
    Scatter, provisional_origin, transform_in_either_float,
};

/// Evaluates `$body` with `$loader` bound to a loader of the reading's precision.
macro_rules! in_precision {
    ($cx:expr, $source:expr, $reading:expr, $loader:ident => $body:expr) => {
        match $reading.precision {
            Precision::Single => {
                let $loader = &Loader::<f32>::new($cx, $source, $reading)?;
                $body
            }
            Precision::Double => {
                let $loader = &Loader::<f64>::new($cx, $source, $reading)?;
                $body
            }
        }
    };
}

/// The 16-bit products, if the reading allows them and this CPU has them.
fn quantizer(cx: &Context, reading: &Reading) -> Option<AsInt16> {
    Some(AsInt16 {
        first_row: reading.quantized?.first_row,
        kernel: IntegerKernel::new(cx.simd, Packing::Pairs)?,
    })
}

impl Dense<'_> {
    fn moments_about(
        &self,
        cx: &Context,
        reading: &Reading,
        order: Order,
        origin: Array1<f64>,
    ) -> Result<Moments> {
        // The origin and the reading are copied unchecked.
        ensure_room(6 * origin.len())?;
        // The origin is one that the loader can hold, so that it adds no second term.
        let origin = match reading.precision {
            Precision::Single => origin.mapv(|point| f64::from(point as f32)),
            Precision::Double => origin,
        };
        let mut shifted = reading.centred(Centring::about(origin.clone()));
        // The error in the means is a direction of its own, which only many rows average away.
        if order == Order::Diagonal && self.dim()[0] < 4 * self.dim()[1] {
            shifted.precision = Precision::Double;
        }
        let folded = Folded::new(*self, reading, self.dim()[1], shifted.precision);
        let (mut total, mut noise) =
            folded.as_ref().map_or(*self, |folded| folded.rest).sums(cx, &shifted, order)?;
        if let Some(folded) = folded {
            let (more, more_noise) = folded.wide.sums(cx, &folded.reading(&shifted), order)?;
            folded.unfold(more, &mut total);
            noise.merge(&more_noise);
        }
        Ok(Moments { noise, ..Moments::from_sums(reading, self.dim()[0], origin, total.0, total.1) })
    }

    /// The column sums of A and its products.
    fn sums(&self, cx: &Context, reading: &Reading, order: Order) -> Result<((Array1<f64>, Scatter), Noise)> {
        if order == Order::Diagonal {
            let [sums, squares] = in_precision!(cx, Source::Dense(*self), reading, a => column_sums(cx, a)?);
            return Ok(((sums, Scatter::Diagonal(squares)), Noise::default()));
        }
        let Products { matrix, sums, noise } = self.unrounded_products(cx, reading)?;
        Ok(((sums.row(note::SUM).to_owned(), Scatter::Full(matrix)), noise))
    }

    /// The products of the values as they are: as integers if they are on a grid, and else as floats.
    fn unrounded_products(&self, cx: &Context, reading: &Reading) -> Result<Products> {
        if let Some(grid) = Grid::of(cx, *self, reading)
            && let Some(products) = grid.products(cx, *self, reading)?
        {
            return Ok(products);
        }
        in_precision!(cx, Source::Dense(*self), reading, a => exact_gram(cx, a))
    }

    fn quantized_products(&self, cx: &Context, reading: &Reading, multiplier: &AsInt16) -> Result<Products> {
        gram(cx, &Loader::new(cx, Source::Dense(*self), reading)?, multiplier)
    }

    fn quantized_moments(&self, cx: &Context, reading: &Reading, multiplier: &AsInt16) -> Result<Moments> {
        let (n, scale) = (self.dim()[0], reading.scale.as_ref());
        let origin = reading
            .centre()
            .map_or_else(|| provisional_origin(cx, *self, reading), |centre| Ok(centre.in_units(scale)))?;
        Moments::settled(origin, scale, |origin| {
            let shifted = reading.centred(Centring::about(origin.clone()));
            let Products { matrix, sums, noise } = self.quantized_products(cx, &shifted, multiplier)?;
            let mut moments = Moments::from_sums(
                reading,
                n,
                origin,
                sums.row(note::QUANTIZED_SUM).to_owned(),
                Scatter::Full(matrix),
            );
            moments.centre.offset = &sums.row(note::SUM) / moments.weight().max(f64::MIN_POSITIVE);
            Ok(Moments { noise, ..moments })
        })
    }

    /// Writes the image of each row, and says whether all of it is finite.
    fn images<T: Real>(&self, cx: &Context, map: &Affine, out: ArrayViewMut2<T>) -> Result<bool> {
        let run = |x: Dense, map: &Affine, out: ArrayViewMut2<T>| {
            apply(cx, &Loader::new(cx, Source::Dense(x), &map.reading)?, map, out)
        };
        // Each member of a group is multiplied by the others' zeros too, so its rows must be short.
        let width = out.ncols().max(self.dim()[1] / 4);
        let Some(folded) = Folded::new(*self, &map.reading, width, T::ELEMENT.precision())
            .filter(|_| !map.reading.transposed)
        else {
            return run(*self, map, out);
        };
        let (groups, k, weights) = (folded.wide.dim()[0], out.ncols(), folded.weights(map));
        let (wide, rest) = out.split_at(Axis(0), groups * folded.group);
        let wide = wide.into_shape_with_order((groups, folded.group * k)).expect("the output is row-major");
        Ok(run(folded.wide, &folded.map(map, &weights), wide)? & run(folded.rest, map, rest)?)
    }
}

impl Operator for Dense<'_> {
    type Backend = Cpu;

    fn backend(&self) -> &Cpu {
        &Cpu
    }

    fn facts(&self) -> Facts<'_> {
        Facts::dense(self.dim(), self.stored())
    }

    fn sample(&self, count: usize, transposed: bool) -> Option<Dense<'_>> {
        if transposed { self.t().thinned(count).map(Dense::t) } else { self.thinned(count) }
    }

    fn costs(&self, cx: &Context, reading: &Reading) -> Costs {
        let mut costs = Costs::dense(cx, self.dim(), self.stored(), self.is_row_major(), reading);
        if let Some((kernel, _)) = Grid::of(cx, *self, reading).and_then(|grid| grid.kernels(cx).next()) {
            costs = costs.on_grid(self.dim(), self.stored(), self.is_row_major(), reading, kernel.packing);
        }
        // The cells between those of a strided view are fetched too, up to a cache line.
        let step = self.strides()[usize::from(self.is_row_major())].unsigned_abs().min(LINE);
        costs.read *= (step / self.stored().size()).max(1) as f64;
        let row_bytes = reading.shape(self.dim())[1] * reading.precision.size();
        match can_follow_rows(self.is_row_major() != reading.transposed, row_bytes) {
            true => Costs { least_block: 8, ..costs },
            false => costs,
        }
    }

    fn moments(&self, cx: &Context, reading: &Reading, order: Order) -> Result<Moments> {
        reading.check_untransposed(self.dim())?;
        if let Some(multiplier) = quantizer(cx, reading).filter(|_| order == Order::Full) {
            return self.quantized_moments(cx, reading, &multiplier);
        }
        let pass = |origin| self.moments_about(cx, reading, order, origin);
        let is_whole = reading.weights.is_none() && !reading.screens();
        // Of few rows, reading those for a median would be much of the work.
        let origin = match order == Order::Diagonal && is_whole && Moments::suits_any_origin(self.dim()[0]) {
            true => self.row_to_array(0),
            false => provisional_origin(cx, *self, reading)?,
        };
        Moments::settled(origin, reading.scale.as_ref(), pass)
    }

    fn extent_under(&self, cx: &Context, reading: &Reading) -> Result<[Array1<f64>; 2]> {
        reading.check(self.dim())?;
        extent(cx, &Loader::new(cx, Source::Dense(*self), &reading.screening())?, reading.weights.as_ref())
    }

    fn gram(&self, cx: &Context, reading: &Reading) -> Result<Gram> {
        reading.check(self.dim())?;
        let Products { matrix, noise, .. } = match quantizer(cx, reading) {
            Some(multiplier) => self.quantized_products(cx, reading, &multiplier)?,
            None => self.unrounded_products(cx, reading)?,
        };
        Ok(Gram { matrix, noise })
    }

    fn times(&self, cx: &Context, reading: &Reading, q: ArrayView2<f64>) -> Result<Array2<f64>> {
        reading.check_product(self.dim(), Some(q.nrows()))?;
        // Where the rows of A are contiguous, transposing a thin product costs less than transposing A.
        if !reading.transposed || (!self.is_row_major() && 2 * q.ncols() < q.nrows()) {
            return product(cx, self, self.dim(), reading, q);
        }
        let upright = &reading.oriented(false);
        in_precision!(cx, Source::Dense(*self), upright, a => Ok(combinations(cx, a, q, 0)?.reversed_axes()))
    }

    fn float32_axes(
        &self,
        cx: &Context,
        reading: &Reading,
        q: ArrayView2<f64>,
        coarse: usize,
    ) -> Result<Option<Array2<f32>>> {
        reading.check_product(self.dim(), Some(q.nrows()))?;
        let a =
            Loader::<f64>::new(cx, Source::Dense(*self), &reading.oriented(!reading.transposed).in_double())?;
        combinations(cx, &a, q, coarse).map(Some)
    }

    fn normal(&self, cx: &Context, reading: &Reading, q: &Array2<f64>) -> Result<Array2<f64>> {
        reading.check_product(self.dim(), Some(q.nrows()))?;
        let is_explicit = matches!(reading.centring, Centring::Explicit(_));
        if is_explicit || reading.skips_cells() || !reading.has_moderate_scale() || reading.gaps.is_some() {
            return in_precision!(cx, Source::Dense(*self), reading, a => normal(cx, a, q.view(), None, None));
        }
        // Subtracting the mean and scaling afterwards spares the tiles a copy.
        let bare = &Reading { transposed: reading.transposed, ..Reading::plain(reading.precision) };
        let rank_one = reading
            .centre()
            .map(|centre| (Axis(usize::from(!reading.transposed)), -centre.in_units(reading.scale.as_ref())));
        let mut factors = [
            reading.weights.as_ref().map(|weights| ArrayView1::from(weights.roots())),
            reading.scale.as_ref().map(|scale| scale.view()),
        ];
        if reading.transposed {
            factors.reverse();
        }
        let [of_rows, of_columns] = factors;
        let run = |q: ArrayView2<f64>| {
            Ok(in_precision!(cx, Source::Dense(*self), bare, a => normal(cx, a, q, rank_one, of_rows)?))
        };
        match of_columns.map(|factors| factors.insert_axis(Axis(1))) {
            Some(factors) => run((q * &factors).view()).map(|product| product * factors),
            None => run(q.view()),
        }
    }

    fn factor(&self, cx: &Context, reading: &Reading, q: Option<&Array2<f64>>) -> Result<Array2<f64>> {
        reading.check_product(self.dim(), q.map(|q| q.nrows()))?;
        let q = q.map(|q| q.view());
        factor(cx, &Loader::new(cx, Source::Dense(*self), reading)?, q)
    }

    fn gap_sums(&self, cx: &Context, reading: &Reading, pass: &GapPass) -> Result<Array2<f64>> {
        gap_sums(cx, Source::Dense(*self), reading, pass)
    }

    fn residual(&self, cx: &Context, reading: &Reading, axes: ArrayView2<f64>) -> Result<f64> {
        reading.check_untransposed(self.dim())?;
        reading.check_product(self.dim(), Some(axes.ncols()))?;
        let mut distances = zeros::<f64>(self.dim()[0], 1)?;
        self.measure_in(cx, &Quadratic::residual(reading.clone(), axes), distances.view_mut())?;
        Ok(distances.sum())
    }
}

transform_in_either_float!(Dense<'_>);

impl Dense<'_> {
    pub(super) fn apply_in<T: Real>(
        &self,
        cx: &Context,
        map: &Affine,
        mut out: ArrayViewMut2<T>,
    ) -> Result<()> {
        map.check(self.dim(), out.view(), map.weights.dim()[0])?;
        let finite = self.images(cx, map, out.view_mut())?;
        // With no components the output cannot show a NaN.
        if !finite || out.is_empty() {
            self.extent_under(cx, &map.reading)?;
        }
        if finite { Ok(()) } else { Err(Error::overflow::<T>()) }
    }

    pub(super) fn measure_in<T: Real>(
        &self,
        cx: &Context,
        form: &Quadratic,
        out: ArrayViewMut2<T>,
    ) -> Result<()> {
        form.map.check(self.dim(), out.view(), 1)?;
        let finite = Measure::new(cx, Source::Dense(*self), form)?.all(cx, out)?;
        if finite {
            Ok(())
        } else {
            self.extent_under(cx, &form.map.reading).and(Err(Error::overflow::<T>()))
        }
    }
}
