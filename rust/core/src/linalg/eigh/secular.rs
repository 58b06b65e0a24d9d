//! The eigenpairs of `diag(poles) + rho z zᵀ`, from the roots of the secular function `1 / rho + Σ z² / (pole - λ)`.
//!
//! The iteration is Li's (1993), as in LAPACK, but it follows several roots at once, one in each lane.

use std::ops::Range;

use crate::base::{Context, Error, Event, InstructionSet, Result, chunks};

/// Roots that are followed together.
const LANES: usize = 8;
/// Roots, or poles, of one task.
const TASK: usize = 8 * LANES;
/// After this many steps every other one is a bisection.
const BISECT_AFTER: usize = 16;
/// Bisection ends within this many.
const MAX_STEPS: usize = 200;

/// An eigenvalue as an offset from the nearest pole, so that its distance to each pole keeps every digit.
#[derive(Clone, Copy, Default)]
pub struct Root {
    origin: f64,
    offset: f64,
}

impl Root {
    pub fn value(self) -> f64 {
        self.origin + self.offset
    }

    #[inline(always)]
    fn up_to(self, pole: f64) -> f64 {
        (pole - self.origin) - self.offset
    }
}

/// Eigenvectors, which are made on demand. Entry j of vector c is `gains[c] z[j] / (poles[j] - root c)`.
#[derive(Default)]
pub struct Vectors {
    origins: Vec<f64>,
    offsets: Vec<f64>,
    gains: Vec<f64>,
}

impl Vectors {
    /// Some of them. `None` picks a vector of zeros.
    pub fn select(&self, picks: impl Iterator<Item = Option<usize>> + Clone) -> Self {
        let take = |all: &[f64], none| picks.clone().map(|pick| pick.map_or(none, |i| all[i])).collect();
        Self {
            origins: take(&self.origins, f64::INFINITY),
            offsets: take(&self.offsets, 0.0),
            gains: take(&self.gains, 0.0),
        }
    }

    /// The entry of each vector at a pole with this z.
    #[inline(always)]
    pub fn entries(&self, pole: f64, z: f64, out: &mut [f64]) {
        for (((out, &origin), &offset), gain) in
            out.iter_mut().zip(&self.origins).zip(&self.offsets).zip(&self.gains)
        {
            *out = z * gain / Root { origin, offset }.up_to(pole);
        }
    }
}

/// The poles must ascend strictly, rho must be positive, and z must have no zero and a norm of at most 1.
pub struct Secular {
    pub poles: Vec<f64>,
    pub z: Vec<f64>,
    pub rho: f64,
}

impl Secular {
    /// The ascending roots and their unit vectors. Each of `rows` is multiplied by the matrix of those vectors.
    pub fn solve(&mut self, cx: &Context, rows: &mut [[f64; 2]]) -> Result<(Vec<Root>, Vectors)> {
        let (k, set) = (self.poles.len(), cx.simd);
        let threads = cx.threads_for(100.0 * (k * k) as f64);
        let roots = in_tasks(cx, threads, k, |some| self.roots(set, some))?;
        self.z = in_tasks(cx, threads, k, |some| Ok(self.exact_z(set, &roots, some)))?;
        let sums = in_tasks(cx, threads, k, |some| Ok(self.products(set, &roots[some], rows)))?;
        let gains: Vec<_> = sums.iter().map(|[squares, ..]| squares.sqrt().recip()).collect();
        for ((row, [_, first, second]), gain) in rows.iter_mut().zip(sums).zip(&gains) {
            *row = [first * gain, second * gain];
        }
        let (origins, offsets) = roots.iter().map(|root| (root.origin, root.offset)).unzip();
        Ok((roots, Vectors { origins, offsets, gains }))
    }

    fn roots(&self, set: InstructionSet, some: Range<usize>) -> Result<Vec<Root>> {
        let mut roots = Vec::with_capacity(some.len());
        for group in chunks(some, LANES) {
            let mut searches: [_; LANES] =
                std::array::from_fn(|lane| Search::start(self, (group.start + lane).min(group.end - 1)));
            for step in 0.. {
                let sums = self.sums(set, group.start, searches.map(|search| search.root));
                let open = searches[..group.len()].iter_mut().enumerate().filter(|(_, search)| !search.done);
                open.for_each(|(lane, search)| search.advance(self, step, sums.map(|side| side.at(lane))));
                if searches[..group.len()].iter().all(|search| search.done) {
                    break;
                } else if step == MAX_STEPS {
                    return Err(Error::Runtime("the eigensolver did not converge".into()));
                }
            }
            roots.extend(searches[..group.len()].iter().map(|search| search.root));
        }
        Ok(roots)
    }

    /// The terms of the poles below and above each of the roots from `first` on. Near poles are added last.
    fn sums(&self, set: InstructionSet, first: usize, roots: [Root; LANES]) -> [Sums; 2] {
        let (origins, offsets) = (roots.map(|root| root.origin), roots.map(|root| root.offset));
        let (poles, z, end) = (&self.poles[..], &self.z[..], self.poles.len().min(first + LANES));
        set.run(
            #[inline(always)]
            || {
                let [mut below, mut above] = [Sums::default(); 2];
                let mut ratios = [0.0; LANES];
                macro_rules! ratios_at {
                    ($j:expr) => {{
                        let (pole, z) = (poles[$j], z[$j]);
                        for lane in 0..LANES {
                            ratios[lane] =
                                z / Root { origin: origins[lane], offset: offsets[lane] }.up_to(pole);
                        }
                        z
                    }};
                }
                for j in 0..first {
                    below.add(ratios_at!(j), ratios);
                }
                for j in (end..poles.len()).rev() {
                    above.add(ratios_at!(j), ratios);
                }
                for j in first..end {
                    let z = ratios_at!(j);
                    let mut lower = [0.0; LANES];
                    for lane in 0..LANES {
                        lower[lane] = if ratios[lane] * z < 0.0 { ratios[lane] } else { 0.0 };
                        ratios[lane] -= lower[lane];
                    }
                    below.add(z, lower);
                    above.add(z, ratios);
                }
                [below, above]
            },
        )
    }

    /// Part of the z for which the computed roots are exact, up to a factor. It makes the vectors orthogonal.
    fn exact_z(&self, set: InstructionSet, roots: &[Root], some: Range<usize>) -> Vec<f64> {
        let mut products = vec![1.0; some.len()];
        set.run(
            #[inline(always)]
            || {
                for (root, &own) in roots.iter().zip(&self.poles) {
                    for (product, &pole) in products.iter_mut().zip(&self.poles[some.clone()]) {
                        *product *= root.up_to(pole) / if pole == own { 1.0 } else { pole - own };
                    }
                }
            },
        );
        products
            .iter_mut()
            .zip(&self.z[some])
            .for_each(|(product, &z)| *product = product.abs().sqrt().copysign(z));
        products
    }

    /// For the vector of each root, before it is scaled: its sum of squares, and its products with `rows`.
    fn products(&self, set: InstructionSet, roots: &[Root], rows: &[[f64; 2]]) -> Vec<[f64; 3]> {
        let group_products = |group: &[Root]| {
            let root = |lane: usize| group[lane.min(group.len() - 1)];
            let origins: [_; LANES] = std::array::from_fn(|lane| root(lane).origin);
            let offsets: [_; LANES] = std::array::from_fn(|lane| root(lane).offset);
            let sums = set.run(
                #[inline(always)]
                || {
                    let mut sums = [[0.0; LANES]; 3];
                    for ((&pole, z), row) in self.poles.iter().zip(&self.z).zip(rows) {
                        for lane in 0..LANES {
                            let entry = z / Root { origin: origins[lane], offset: offsets[lane] }.up_to(pole);
                            sums[0][lane] += entry * entry;
                            sums[1][lane] += entry * row[0];
                            sums[2][lane] += entry * row[1];
                        }
                    }
                    sums
                },
            );
            (0..group.len()).map(move |lane| sums.map(|sum| sum[lane]))
        };
        roots.chunks(LANES).flat_map(group_products).collect()
    }
}

/// The results of `work` for all of `0..len`, joined.
fn in_tasks<T: Send + Clone>(
    cx: &Context,
    threads: usize,
    len: usize,
    work: impl Fn(Range<usize>) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    if len <= TASK {
        return work(0..len);
    }
    Ok(cx.map(threads, chunks(0..len, TASK), |some| cx.report(Event::Busy).and(work(some)))?.concat())
}

/// Sums of `z² / (pole - λ)`, and of its derivative.
#[derive(Clone, Copy, Default)]
struct Sums {
    values: [f64; LANES],
    slopes: [f64; LANES],
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, z: f64, ratios: [f64; LANES]) {
        for (lane, ratio) in ratios.into_iter().enumerate() {
            self.values[lane] += z * ratio;
            self.slopes[lane] += ratio * ratio;
        }
    }

    fn at(&self, lane: usize) -> (f64, f64) {
        (self.values[lane], self.slopes[lane])
    }
}

/// The search for one root, between a pole and the next.
#[derive(Clone, Copy)]
struct Search {
    root: Root,
    /// The nearer pole.
    near: usize,
    /// The other pole less that one.
    span: f64,
    /// Bounds on the size of the offset.
    bracket: [f64; 2],
    /// Whether the near pole stands for all poles on its side, or keeps its own weight.
    lumped: bool,
    last_value: f64,
    done: bool,
}

impl Search {
    fn start(secular: &Secular, index: usize) -> Self {
        let origin = secular.poles[index];
        // The last root is within rho of its pole, so a pole without weight can close its interval.
        let span = secular.poles.get(index + 1).map_or(4.0 * secular.rho, |next| next - origin);
        let (root, bracket) = (Root { origin, offset: span / 2.0 }, [0.0, span / 2.0]);
        Self { root, near: index, span, bracket, lumped: false, last_value: 0.0, done: false }
    }

    /// Moves to the root of a function with two poles that has the same value and slope here.
    fn advance(&mut self, secular: &Secular, step: usize, [below, above]: [(f64, f64); 2]) {
        let (value, slope) = (secular.rho.recip() + below.0 + above.0, below.1 + above.1);
        let rounding = 4.0 * (above.0 - below.0) + secular.rho.recip() + self.root.offset.abs() * slope;
        self.done = value.abs() <= f64::EPSILON * rounding;
        if self.done {
            return;
        }
        if step == 0 && value < 0.0 {
            (self.near, self.span) = (self.near + 1, -self.span);
            self.root = Root { origin: secular.poles[self.near], offset: self.span / 2.0 };
        }
        let (offset, side) = (self.root.offset, self.span.signum());
        self.bracket[usize::from(side * value > 0.0)] = offset.abs();
        self.lumped ^= value * self.last_value > 0.0 && value.abs() > self.last_value.abs() / 10.0;
        self.last_value = value;

        let (near, far) = (-offset, self.span - offset);
        let near_slope = match (self.lumped, side > 0.0) {
            (true, true) => below.1,
            (true, false) => above.1,
            (false, _) => (secular.z[self.near] / near).powi(2),
        };
        let c = value - near * near_slope - far * (slope - near_slope);
        let (a, b) = ((near + far) * value - near * far * slope, near * far * value);
        let radical = (a * a - 4.0 * b * c).abs().sqrt();
        let change = if a > 0.0 { 2.0 * b / (a + radical) } else { (a - radical) / (2.0 * c) };

        let ([low, high], size) = (self.bracket, side * (offset + change));
        let trusted = low < size && size < high && (step < BISECT_AFTER || step.is_multiple_of(2));
        // The offset can be any number of orders below the span, so the middle is a geometric one.
        self.root.offset = side * if trusted { size } else { (low.max(f64::EPSILON * high) * high).sqrt() };
        self.done = high - low <= 4.0 * f64::EPSILON * high;
    }
}
