//! A reading's centre and scale, in the form that the tile loader applies.

use crate::base::{InstructionSet, Result, buffer};
use crate::kernel::simd::Real;
use crate::kernel::tile::LINE;
use crate::pass::Reading;

/// Columns whose terms can be read at a time. They stay in the first-level cache.
pub const RUN: usize = 512;

/// A number for each column of X, padded to whole vectors. Where all are alike it holds only one run of them,
/// because in a matrix of few rows filling it would be much of the pass.
pub struct Term<T> {
    cells: Vec<T>,
    varies: bool,
}

impl<T: Real> Term<T> {
    fn constant(value: f64, columns: usize) -> Self {
        Self { cells: vec![T::of(value); columns.min(RUN) + LINE], varies: false }
    }

    #[inline(always)]
    fn of(values: impl ExactSizeIterator<Item = f64>) -> Result<Self> {
        let mut cells = buffer(values.len() + LINE)?;
        for (cell, value) in cells.iter_mut().zip(values) {
            *cell = T::of(value);
        }
        Ok(Self { cells, varies: true })
    }

    /// Those from this column on: at least a run, or all that are left.
    #[inline(always)]
    pub fn onward(&self, column: usize) -> &[T] {
        &self.cells[column * usize::from(self.varies)..]
    }

    /// [`Self::onward`] for inner loops.
    #[inline(always)]
    pub fn cursor(&self) -> impl Fn(usize) -> *const T {
        let (start, step) = (self.cells.as_ptr(), usize::from(self.varies));
        #[inline(always)]
        move |column| start.wrapping_add(column * step)
    }
}

/// `(x - origin) * gain + bias` for each column of X.
pub struct Shift<T>(pub [Term<T>; 3]);

impl<T: Real> Shift<T> {
    /// For a reading that has been checked against this many columns.
    pub fn new(set: InstructionSet, reading: &Reading, columns: usize) -> Result<Self> {
        set.run(
            #[inline(always)]
            || Self::of(reading, columns),
        )
    }

    #[inline(always)]
    fn of(reading: &Reading, columns: usize) -> Result<Self> {
        let scale = reading.scale.as_ref().map(|scale| scale.as_standard_layout());
        let scale = scale.as_ref().and_then(|scale| scale.as_slice());
        let constant = |value| Ok(Term::constant(value, columns));
        let gain = scale.map_or_else(|| constant(1.0), |scale| Term::of(scale.iter().copied()))?;
        let Some(centre) = reading.centre() else { return Ok(Self([constant(0.0)?, gain, constant(0.0)?])) };
        let [points, offsets] = [&centre.origin, &centre.offset].map(|term| term.as_standard_layout());
        let [points, offsets] = [&points, &offsets].map(|term| term.as_slice().expect("it is contiguous"));
        let biases = points.iter().zip(offsets).enumerate().map(|(j, (&point, offset))| {
            (T::of(point).widen() - point) * scale.map_or(1.0, |scale| scale[j]) - offset
        });
        let mut is_biased = false;
        for (&point, &offset) in points.iter().zip(offsets) {
            is_biased |= (T::of(point).widen() != point) | (offset != 0.0);
        }
        Ok(Self([
            Term::of(points.iter().copied())?,
            gain,
            if is_biased { Term::of(biases)? } else { constant(0.0)? },
        ]))
    }
}
