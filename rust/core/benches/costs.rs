//! Fits the constants of `cpu/costs.rs` to timed passes, and shows how well the present ones predict them.
//!
//! `cargo bench -p seraplot`

use std::slice::from_ref;
use std::time::Instant;

use seraplot::ndarray::{Array1, Array2, ArrayView2, array};
use seraplot::*;

/// Rows and columns of X: the range of the sweep in which the solvers compete.
const SHAPES: [[usize; 2]; 12] = [
    [500_000, 40],
    [200_000, 130],
    [50_000, 300],
    [30_000, 600],
    [20_000, 1_500],
    [3_000, 3_000],
    [10_000, 5_000],
    [4_000, 2_000],
    [2_000, 10_000],
    [1_000, 20_000],
    [300, 20_000],
    [100, 200_000],
];

/// Timed cases of a cost that is linear in some terms.
#[derive(Default)]
struct Model {
    terms: Vec<Vec<f64>>,
    seconds: Vec<f64>,
    known: Vec<f64>,
    predicted: Vec<f64>,
}

impl Model {
    /// `known` seconds are not the model's to explain.
    fn time<T>(&mut self, terms: &[f64], known: f64, predicted: f64, work: impl Fn() -> Result<T>) {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < 2 || start.elapsed().as_secs_f64() < 0.05 {
            let began = Instant::now();
            work().expect("the pass runs");
            times.push(began.elapsed().as_secs_f64());
        }
        self.terms.push(terms.to_vec());
        self.seconds.push(times.into_iter().fold(f64::INFINITY, f64::min));
        self.known.push(known);
        self.predicted.push(known + predicted);
    }

    /// Least squares on the relative errors.
    fn report(&self, cx: &Context, name: &str) {
        let shape = (self.terms.len(), self.terms[0].len());
        let terms = Array2::from_shape_fn(shape, |(i, j)| self.terms[i][j] / self.seconds[i]);
        let rest = Array1::from_shape_fn(shape.0, |i| 1.0 - self.known[i] / self.seconds[i]);
        let fitted = ridge(cx, &Dense::from(terms.view()), rest.view(), array![0.0].view(), None);
        let mut ratios: Vec<_> = self.predicted.iter().zip(&self.seconds).map(|(a, b)| a / b).collect();
        ratios.sort_by(f64::total_cmp);
        let [least, middle, most] = [0, ratios.len() / 2, ratios.len() - 1].map(|rank| ratios[rank]);
        println!("{name:<7} fitted {:.1e}", fitted.expect("the terms are finite").column(0));
        println!("        predicted over measured: {least:.2} to {most:.2}, median {middle:.2}");
    }
}

fn scrambled<T: Real>(rows: usize, columns: usize) -> Array2<T> {
    let mut cells = zeros(rows, columns).expect("there is room");
    cells.iter_mut().zip(0u64..).for_each(|(cell, i)| {
        *cell = T::of((i.wrapping_mul(i).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f64 / 1e7)
    });
    cells
}

fn time_passes<T: Real>(cx: &Context, x: ArrayView2<T>, [read, normal, gram, quantized]: &mut [Model; 4]) {
    let (x, (n, p)) = (Dense::from(x), x.dim());
    let (plain, order, cells) = (Reading::plain(x.stored().precision()), n.min(p), (n * p) as f64);
    let reading = plain.oriented(n < p).centred(Centring::Implicit(Array1::ones(p).into()));
    let (costs, bytes, m) = (x.costs(cx, &reading), cells * size_of::<T>() as f64, order as f64);
    read.time(&[2.0 * bytes], 0.0, 2.0 * costs.read, || x.moments(cx, &plain, Order::Diagonal));
    for width in [costs.least_block, costs.block, 24] {
        let (q, b) = (scrambled(order, width), width as f64);
        normal.time(&[bytes * b], costs.read, costs.vector * b, || x.normal(cx, &reading, &q));
    }
    gram.time(&[bytes * m, bytes], costs.read, costs.gram, || match n < p {
        true => x.gram(cx, &reading).map(drop),
        false => x.moments(cx, &plain, Order::Full).map(drop),
    });
    if let Some(cost) = costs.quantized_gram {
        let [reading, plain] =
            [reading, plain].map(|reading| Reading { quantized: Some(Dither::default()), ..reading });
        quantized.time(&[cells * m / 2.0, cells, cells * f64::from(n < p), bytes], costs.read, cost, || {
            match n < p {
                true => x.gram(cx, &reading).map(drop),
                false => x.moments(cx, &plain, Order::Full).map(drop),
            }
        });
    }
}

fn main() {
    let (cx, mut passes) = (&Context::default(), Default::default());
    for [n, p] in SHAPES {
        time_passes(cx, scrambled::<f32>(n, p).view(), &mut passes);
        time_passes(cx, scrambled::<f64>(n, p).view(), &mut passes);
    }
    for (model, name) in
        passes.iter().zip(["READ", "NORMAL", "GRAM", "INTEGER"]).filter(|(model, _)| !model.terms.is_empty())
    {
        model.report(cx, name);
    }

    let (mut eigh, mut blocks) = (Model::default(), Model::default());
    for order in [30, 60, 130, 300, 600, 1_000, 1_500, 2_200, 3_200] {
        let (factor, n) = (scrambled(2 * order, order) - 0.8, order as f64);
        let matrix = Cpu.inner(cx, from_ref(&factor), &factor).expect("there is room");
        for kept in [2, order / 8, order] {
            let terms = [n * n * n, n * n * (n - 1500.0).max(0.0), n * n, n * n * kept as f64];
            eigh.time(&terms, 0.0, Cpu.eigh_cost(order, kept), || {
                Cpu.eigh(cx, matrix.view(), Keep::Count(kept))
            });
        }
    }
    for len in [500, 3_000, 30_000] {
        let (basis, flops) = (vec![scrambled(len, 8); 24], 4.0 * (len * 192 * 8) as f64);
        blocks.time(&[flops], 0.0, flops / Cpu.flop_rate(), || {
            let along = Cpu.inner(cx, &basis, &basis[0])?;
            Cpu.combine(cx, None, &basis, along.view())
        });
    }
    eigh.report(cx, "EIGH");
    blocks.report(cx, "THIN");
}
