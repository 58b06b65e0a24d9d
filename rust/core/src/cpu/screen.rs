//! The steps of the loader that only weights and gaps need.

use std::ops::Range;

use super::shift::RUN;
use crate::base::{Result, buffer, chunks};
use crate::data::Dense;
use crate::kernel::simd::{Real, kernel, lanes, load, store};
use crate::kernel::tile::Tile;
use crate::pass::{Reading, Terms};

/// The [`Terms`] of each column, for a reading that fills gaps or leaves out columns.
pub struct Screen<U> {
    origin: Vec<U>,
    gain: Vec<U>,
    bias: Vec<U>,
    /// NaN if the reading has no gaps, so that a NaN still shows.
    fill: Vec<U>,
    marker: U,
}

impl<U: Real> Screen<U> {
    pub fn new(reading: &Reading, columns: usize) -> Result<Self> {
        let mut screen = Self {
            origin: buffer(columns)?,
            gain: buffer(columns)?,
            bias: buffer(columns)?,
            fill: buffer(columns)?,
            marker: U::of(reading.marker()),
        };
        for j in 0..columns {
            Terms {
                origin: screen.origin[j],
                gain: screen.gain[j],
                bias: screen.bias[j],
                fill: screen.fill[j],
            } = reading.terms(j);
        }
        Ok(screen)
    }
}

/// A cell of A. It has no branches, so that its loops vectorise.
#[inline(always)]
fn screened<U: Real, T: Real>(value: U, marker: U, Terms { origin, gain, bias, fill }: Terms<U>) -> T {
    let shifted = if gain == U::zero() { U::zero() } else { (value - origin) * gain } + bias;
    T::of(if value.is_nan() | (value == marker) { fill } else { shifted }.widen())
}

/// Some lines of a dense source, and the same positions in each.
pub struct Part<'a> {
    /// Its rows are the lines.
    pub x: Dense<'a>,
    pub lines: Range<usize>,
    pub span: Range<usize>,
    pub lines_cross_features: bool,
}

kernel! {
    /// Fills a tile, by arithmetic in the type U.
    pub fn screen_lines<U: Real, T: Real>(_simd: S, screen: &Screen<U>, part: Part<'_>, tile: &mut Tile<T>) {
        let Part { x, lines, span, lines_cross_features } = part;
        let Screen { origin, gain, bias, fill, marker } = screen;
        let mut converted = [U::zero(); RUN];
        for run in chunks(span.clone(), RUN) {
            let len = run.len();
            for (i, line) in lines.clone().enumerate() {
                let out = &mut tile.row_mut(i)[run.start - span.start..][..len];
                let values = match x.row_slice::<U>(line) {
                    Some(row) => &row[run.start..][..len],
                    None => {
                        x.read_row(line, run.start, &mut converted[..len]);
                        &converted[..len]
                    }
                };
                if lines_cross_features {
                    let origin = &origin[run.start..][..len];
                    let gain = &gain[run.start..][..len];
                    let bias = &bias[run.start..][..len];
                    let fill = &fill[run.start..][..len];
                    for j in 0..len {
                        let terms = Terms { origin: origin[j], gain: gain[j], bias: bias[j], fill: fill[j] };
                        out[j] = screened(values[j], *marker, terms);
                    }
                } else {
                    let terms = Terms { origin: origin[line], gain: gain[line], bias: bias[line], fill: fill[line] };
                    for (out, &value) in out.iter_mut().zip(values) {
                        *out = screened(value, *marker, terms);
                    }
                }
            }
        }
    }
}

kernel! {
    /// Multiplies each row of a tile by its root. A root of 0 gives zeros, whatever the row holds.
    pub fn weigh_lines<T: Real>(simd: S, tile: &mut Tile<T>, roots: &[T]) {
        let ([rows, columns], stride, lanes) = (tile.dim(), tile.stride(), lanes::<S, T>());
        let (zero, cells) = (T::splat(simd, T::zero()), tile.cells_mut().as_mut_ptr());
        for (i, &root) in roots[..rows].iter().enumerate() {
            let factor = T::splat(simd, root);
            for at in (0..columns).step_by(lanes) {
                // SAFETY: rows of tiles can be read and written in whole vectors.
                unsafe {
                    let cell = cells.add(i * stride + at);
                    let weighed = T::fma(simd, load(simd, cell, lanes), factor, zero);
                    store(simd, cell, lanes, if root == T::zero() { zero } else { weighed });
                }
            }
        }
    }
}

kernel! {
    /// [`weigh_lines`] of the transpose.
    pub fn weigh_positions<T: Real>(_simd: S, tile: &mut Tile<T>, roots: &[T]) {
        for i in 0..tile.dim()[0] {
            for (cell, &root) in tile.row_mut(i).iter_mut().zip(roots) {
                *cell = if root == T::zero() { T::zero() } else { *cell * root };
            }
        }
    }
}
