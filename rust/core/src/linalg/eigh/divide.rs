//! Eigenpairs of a symmetric tridiagonal matrix by divide and conquer (Cuppen, 1981; Gu and Eisenstat, 1995).
//!
//! The values need only the first and last entry of each half's vectors. The vectors stay a tree of small
//! factors, which is multiplied out only as far as the number that is wanted repays.

use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::leaf::{self, MAX_LEAF};
use super::secular::{Secular, Vectors};
use crate::base::{Context, Event, Result, chunks, zeros};
use crate::kernel::gemm::{BLOCK_ROWS, Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::tile::Tile;

/// Changes of this size to a matrix of norm 1 are rounding.
const NEGLIGIBLE: f64 = 2.0 * f64::EPSILON;
/// Vectors that one task makes. They stay in cache while the factors pass.
const STRIP: usize = 48;
/// Rows of a factor that are made and used at a time.
const BAND: usize = 24;

/// The eigenpairs of some consecutive rows. A pair's index is its *slot*; slots are in no order.
pub struct Pairs {
    pub values: Vec<f64>,
    /// The first and the last entry of each vector.
    ends: Vec<[f64; 2]>,
    basis: Basis,
}

enum Basis {
    /// The vectors, in columns.
    Explicit(Array2<f64>),
    Merged(Box<Merge>),
}

/// The vectors of both halves, turned by some rotations, and then mixed in the active slots.
struct Merge {
    halves: [Pairs; 2],
    /// Two slots, and the cosine and sine.
    rotations: Vec<([usize; 2], [f64; 2])>,
    /// The slot of each pole, and then of each root.
    active: Vec<usize>,
    secular: Secular,
    mixtures: Vectors,
}

impl Pairs {
    /// The matrix must have rows, and a norm near 1. Its diagonal is spent.
    pub fn of(cx: &Context, diagonal: &mut [f64], beside: &[f64]) -> Result<Self> {
        let n = diagonal.len();
        if n <= MAX_LEAF {
            let (values, vectors) = leaf::solve(cx.simd, diagonal, beside)?;
            let ends = (0..n).map(|slot| [vectors[[0, slot]], vectors[[n - 1, slot]]]).collect();
            return Ok(Self { values, ends, basis: Basis::Explicit(vectors) });
        }
        // The cut takes a rank-one term out, which the merge puts back.
        let ((first, second), coupling) = (diagonal.split_at_mut(n / 2), beside[n / 2 - 1]);
        first[n / 2 - 1] -= coupling.abs();
        second[0] -= coupling.abs();
        Self::merge(cx, [Self::of(cx, first, beside)?, Self::of(cx, second, &beside[n / 2..])?], coupling)
    }

    fn merge(cx: &Context, halves: [Self; 2], coupling: f64) -> Result<Self> {
        let [first, second] = &halves;
        let (mut values, rho) = ([&first.values[..], &second.values].concat(), 2.0 * coupling.abs());
        let (mut z, mut ends): (Vec<_>, Vec<_>) = (first.ends.iter().map(|&[top, end]| (end, [top, 0.0])))
            .chain(second.ends.iter().map(|&[top, end]| (coupling.signum() * top, [0.0, end])))
            .map(|(z, ends)| (z * std::f64::consts::FRAC_1_SQRT_2, ends))
            .unzip();

        // Pairs that the coupling hardly touches stay as they are. Of two close ones, a rotation frees one.
        let mut touched: Vec<_> = (0..z.len()).filter(|&slot| rho * z[slot].abs() > NEGLIGIBLE).collect();
        touched.sort_unstable_by(|&i, &j| values[i].total_cmp(&values[j]));
        let (mut active, mut rotations) = (Vec::<usize>::with_capacity(touched.len()), Vec::new());
        for j in touched {
            if let Some(&i) = active.last()
                && let (gap, squares) = (values[j] - values[i], z[i] * z[i] + z[j] * z[j])
                && (gap * z[i] * z[j]).abs() <= NEGLIGIBLE * squares
            {
                let (cos, sin) = (z[j] / squares.sqrt(), -z[i] / squares.sqrt());
                let [x, y] = [ends[i], ends[j]];
                ends[i] = [0, 1].map(|end| cos * x[end] + sin * y[end]);
                ends[j] = [0, 1].map(|end| cos * y[end] - sin * x[end]);
                (values[i], values[j]) = (values[i] + gap * sin * sin, values[i] + gap * cos * cos);
                z[j] = squares.sqrt();
                rotations.push(([i, j], [cos, sin]));
                active.pop();
            }
            active.push(j);
        }

        let [poles, z] = [&values, &z].map(|all| active.iter().map(|&slot| all[slot]).collect());
        let mut secular = Secular { poles, z, rho };
        let mut mixed: Vec<_> = active.iter().map(|&slot| ends[slot]).collect();
        let (roots, mixtures) = secular.solve(cx, &mut mixed)?;
        for ((&slot, root), mixed) in active.iter().zip(roots).zip(mixed) {
            (values[slot], ends[slot]) = (root.value(), mixed);
        }
        let basis = Basis::Merged(Box::new(Merge { halves, rotations, active, secular, mixtures }));
        Ok(Self { values, ends, basis })
    }

    /// The vectors of these slots, in columns.
    pub fn vectors(&mut self, cx: &Context, slots: &[usize]) -> Result<Array2<f64>> {
        let (n, k) = (self.values.len(), slots.len());
        let merge = match &mut self.basis {
            Basis::Explicit(vectors) => {
                return Ok(Array2::from_shape_fn((n, k), |(i, j)| vectors[[i, slots[j]]]));
            }
            Basis::Merged(merge) => merge,
        };
        merge.halves.iter_mut().try_for_each(|half| half.prepare_for(cx, k))?;
        let mut roots = vec![None; n];
        merge.active.iter().enumerate().for_each(|(root, &slot)| roots[slot] = Some(root));

        let (merge, mut out, threads) = (&**merge, zeros(n, k)?, cx.threads_for(2.0 * (n * n * k) as f64));
        let width = STRIP.min(k.div_ceil(threads).next_multiple_of(BLOCK_ROWS)).max(1);
        let tasks = slots.chunks(width).zip(out.axis_chunks_iter_mut(Axis(1), width));
        let scratch = || Ok([(); 3].map(|()| Tile::empty()));
        cx.map_with(threads, tasks, scratch, |[strip, spare @ ..], (slots, mut out)| {
            strip.reshape(n, slots.len())?;
            strip.cells_mut().fill(0.0);
            slots.iter().enumerate().for_each(|(column, &slot)| strip.row_mut(slot)[column] = 1.0);
            let mixtures = merge.mixtures.select(slots.iter().map(|&slot| roots[slot]));
            merge.write_poles(cx, &mixtures, 0..merge.active.len(), strip, |pole| merge.active[pole]);
            merge.descend(cx, strip, 0, spare)?;
            out.assign(&strip.view());
            Ok(())
        })?;
        Ok(out)
    }

    /// Multiplies out the parts of the tree that are cheaper that way for this many vectors.
    fn prepare_for(&mut self, cx: &Context, count: usize) -> Result<()> {
        let n = self.values.len();
        match &mut self.basis {
            Basis::Explicit(_) => {}
            Basis::Merged(merge) if n > count => {
                merge.halves.iter_mut().try_for_each(|half| half.prepare_for(cx, count))?
            }
            Basis::Merged(_) => self.basis = Basis::Explicit(self.vectors(cx, &Vec::from_iter(0..n))?),
        }
        Ok(())
    }

    /// Multiplies the rows of a strip from `first` on by the matrix of all vectors.
    fn apply(
        &self,
        cx: &Context,
        strip: &mut Tile<f64>,
        first: usize,
        spare: &mut [Tile<f64>; 2],
    ) -> Result<()> {
        let ([input, band], width, none) = (&mut *spare, strip.dim()[1], &mut Prefetch::none());
        match &self.basis {
            Basis::Explicit(vectors) => {
                input.assign_rows(strip, first..first + vectors.nrows())?;
                for rows in chunks(0..vectors.nrows(), 8 * BAND) {
                    let out = strip.view_mut().slice_move(s![first + rows.start..first + rows.end, ..]);
                    gemm(cx.simd, out, Update::Replace, vectors.slice(s![rows, ..]), input.panel(), none);
                    cx.report(Event::Busy)?;
                }
                Ok(())
            }
            Basis::Merged(merge) => {
                let count = merge.active.len();
                input.assign_rows(strip, merge.active.iter().map(|slot| first + slot))?;
                let mut mixed = Tile::empty();
                for poles in chunks(0..count, BAND) {
                    band.reshape(poles.len(), count)?;
                    mixed.reshape(poles.len(), width)?;
                    merge.write_poles(cx, &merge.mixtures, poles.clone(), band, |pole| pole - poles.start);
                    gemm(cx.simd, mixed.view_mut(), Update::Replace, band.view(), input.panel(), none);
                    for (row, slot) in merge.active[poles].iter().enumerate() {
                        strip.row_mut(first + slot).copy_from_slice(mixed.row(row));
                    }
                    cx.report(Event::Busy)?;
                }
                merge.descend(cx, strip, first, spare)
            }
        }
    }
}

impl Merge {
    /// Writes the entries that some mixtures have at each of these poles into that pole's row of a tile.
    fn write_poles(
        &self,
        cx: &Context,
        mixtures: &Vectors,
        poles: Range<usize>,
        tile: &mut Tile<f64>,
        row: impl Fn(usize) -> usize,
    ) {
        cx.simd.run(
            #[inline(always)]
            || {
                for pole in poles {
                    mixtures.entries(self.secular.poles[pole], self.secular.z[pole], tile.row_mut(row(pole)));
                }
            },
        )
    }

    /// Multiplies rows that are already mixed by the rotations, and by the vectors of the halves.
    fn descend(
        &self,
        cx: &Context,
        strip: &mut Tile<f64>,
        first: usize,
        spare: &mut [Tile<f64>; 2],
    ) -> Result<()> {
        let stride = strip.stride();
        for &(slots, [cos, sin]) in self.rotations.iter().rev() {
            let rows = slots.map(|slot| (first + slot) * stride..(first + slot + 1) * stride);
            let [x, y] = strip.cells_mut().get_disjoint_mut(rows).expect("the slots differ");
            x.iter_mut().zip(y).for_each(|(x, y)| (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y));
        }
        self.halves[0].apply(cx, strip, first, spare)?;
        self.halves[1].apply(cx, strip, first + self.halves[0].values.len(), spare)
    }
}
