//! Eigenpairs of a symmetric tridiagonal matrix by divide and conquer (Cuppen, 1981; Gu and Eisenstat, 1995).
//!
//! ```text
//! T = diag(T₁, T₂) + rho u uᵀ = diag(Z₁, Z₂) (diag(Λ₁, Λ₂) + rho z zᵀ) diag(Z₁, Z₂)ᵀ
//! ```
//!
//! The values need only the first and last entry of each half's vectors. The vectors stay a tree of small
//! factors, which is multiplied out only as far as the number that is wanted repays.

use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::back_transform::strip_width;
use super::secular::{Secular, Vectors};
use super::small::{MAX_LEAF, solve_leaf};
use crate::base::{Context, Event, Result, chunks, zeros};
use crate::kernel::gemm::{Update, gemm};
use crate::kernel::prefetch::Prefetch;
use crate::kernel::tile::Tile;

/// Changes of this size to a matrix of norm 1 are rounding.
const NEGLIGIBLE: f64 = 2.0 * f64::EPSILON;
/// Vectors that one task makes. They stay in cache while the factors pass.
const STRIP: usize = 48;
/// Rows of a factor that are made and used at a time.
const BAND: usize = 24;
/// Up to this order one thread solves a part alone. The merges above are each shared by all.
const SUBTREE: usize = 128;

/// The diagonal and the off-diagonal of some consecutive rows.
type Part<'a> = (&'a mut [f64], &'a [f64]);

/// T₁ and T₂: the halves less the rank-one term, which the merge puts back.
fn halve<'a>(diagonal: &'a mut [f64], off_diagonal: &'a [f64]) -> [Part<'a>; 2] {
    let half = diagonal.len() / 2;
    let (first, second) = diagonal.split_at_mut(half);
    first[half - 1] -= off_diagonal[half - 1].abs();
    second[0] -= off_diagonal[half - 1].abs();
    [(first, off_diagonal), (second, &off_diagonal[half..])]
}

/// Halves the matrix down to its subtrees.
fn tear<'a>(diagonal: &'a mut [f64], off_diagonal: &'a [f64], subtrees: &mut Vec<Part<'a>>) {
    if diagonal.len() <= SUBTREE {
        return subtrees.push((diagonal, off_diagonal));
    }
    for (diagonal, off_diagonal) in halve(diagonal, off_diagonal) {
        tear(diagonal, off_diagonal, subtrees);
    }
}

/// The context of a task that keeps to its thread.
fn alone(cx: &Context) -> Context<'static> {
    Context::new(1, cx.simd, None)
}

/// The eigenpairs of some consecutive rows. A pair's index is its *slot*; slots are in no order.
pub struct Eigenpairs {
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
    halves: [Eigenpairs; 2],
    rotations: Vec<Rotation>,
    /// The slot of each pole, and then of each root.
    active: Vec<usize>,
    secular: Secular,
    mixtures: Vectors,
}

/// A Givens rotation.
struct Rotation {
    slots: [usize; 2],
    cos: f64,
    sin: f64,
}

impl Eigenpairs {
    /// The matrix must have rows, and a norm near 1. Its diagonal is spent.
    pub fn of(cx: &Context, diagonal: &mut [f64], off_diagonal: &[f64]) -> Result<Self> {
        let n = diagonal.len();
        if n <= SUBTREE {
            return Self::of_subtree(cx, diagonal, off_diagonal);
        }
        let mut subtrees = Vec::new();
        tear(diagonal, off_diagonal, &mut subtrees);
        let solved = cx.map(cx.threads(), subtrees, |(diagonal, off_diagonal)| {
            cx.report(Event::Busy)?;
            Self::of_subtree(&alone(cx), diagonal, off_diagonal)
        })?;
        Self::join(cx, n, off_diagonal, &mut solved.into_iter())
    }

    fn of_subtree(cx: &Context, diagonal: &mut [f64], off_diagonal: &[f64]) -> Result<Self> {
        let n = diagonal.len();
        if n <= MAX_LEAF {
            let (values, vectors) = solve_leaf(cx.simd, diagonal, off_diagonal)?;
            let ends = (0..n).map(|slot| [vectors[[0, slot]], vectors[[n - 1, slot]]]).collect();
            return Ok(Self { values, ends, basis: Basis::Explicit(vectors) });
        }
        let [first, second] = halve(diagonal, off_diagonal)
            .map(|(diagonal, off_diagonal)| Self::of_subtree(cx, diagonal, off_diagonal));
        Self::merge(cx, [first?, second?], off_diagonal[n / 2 - 1])
    }

    /// Merges the next solved subtrees into the eigenpairs of n rows.
    fn join(
        cx: &Context,
        n: usize,
        off_diagonal: &[f64],
        subtrees: &mut impl Iterator<Item = Self>,
    ) -> Result<Self> {
        if n <= SUBTREE {
            return Ok(subtrees.next().expect("the matrix was torn the same way"));
        }
        let first = Self::join(cx, n / 2, off_diagonal, subtrees)?;
        let second = Self::join(cx, n - n / 2, &off_diagonal[n / 2..], subtrees)?;
        Self::merge(cx, [first, second], off_diagonal[n / 2 - 1])
    }

    fn merge(cx: &Context, halves: [Self; 2], coupling: f64) -> Result<Self> {
        let [first, second] = &halves;
        let mut values = [&first.values[..], &second.values].concat();
        let rho = 2.0 * coupling.abs();
        let (mut z, mut ends): (Vec<_>, Vec<_>) = (first.ends.iter().map(|&[top, end]| (end, [top, 0.0])))
            .chain(second.ends.iter().map(|&[top, end]| (coupling.signum() * top, [0.0, end])))
            .map(|(z, ends)| (z * std::f64::consts::FRAC_1_SQRT_2, ends))
            .unzip();

        // Deflation: pairs that the coupling hardly touches stay as they are.
        // Of two close ones, a Givens rotation frees one.
        let mut touched: Vec<_> = (0..z.len()).filter(|&slot| rho * z[slot].abs() > NEGLIGIBLE).collect();
        touched.sort_unstable_by(|&i, &j| values[i].total_cmp(&values[j]));
        let mut active = Vec::<usize>::with_capacity(touched.len());
        let mut rotations = Vec::new();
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
                rotations.push(Rotation { slots: [i, j], cos, sin });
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
        if self.values.len() > SUBTREE && slots.len() > MAX_LEAF {
            let mut subtrees = Vec::new();
            self.collect_subtrees(&mut subtrees);
            cx.map(cx.threads(), subtrees, |subtree| {
                cx.report(Event::Busy)?;
                subtree.prepare_for(&alone(cx), slots.len())
            })?;
        }
        self.multiply_out(cx, slots)
    }

    fn collect_subtrees<'a>(&'a mut self, subtrees: &mut Vec<&'a mut Self>) {
        if self.values.len() <= SUBTREE {
            subtrees.push(self);
        } else if let Basis::Merged(merge) = &mut self.basis {
            merge.halves.iter_mut().for_each(|half| half.collect_subtrees(subtrees));
        }
    }

    fn multiply_out(&mut self, cx: &Context, slots: &[usize]) -> Result<Array2<f64>> {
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

        let merge = &**merge;
        let mut out = zeros(n, k)?;
        let threads = cx.threads_for(2.0 * (n * n) as f64 * k as f64);
        let width = strip_width(k, threads, STRIP);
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
            Basis::Merged(_) => self.basis = Basis::Explicit(self.multiply_out(cx, &Vec::from_iter(0..n))?),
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
        let [input, band] = &mut *spare;
        let width = strip.dim()[1];
        let none = &mut Prefetch::none();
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
        for &Rotation { slots, cos, sin } in self.rotations.iter().rev() {
            let rows = slots.map(|slot| (first + slot) * stride..(first + slot + 1) * stride);
            let [x, y] = strip.cells_mut().get_disjoint_mut(rows).expect("the slots differ");
            x.iter_mut().zip(y).for_each(|(x, y)| (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y));
        }
        self.halves[0].apply(cx, strip, first, spare)?;
        self.halves[1].apply(cx, strip, first + self.halves[0].values.len(), spare)
    }
}
