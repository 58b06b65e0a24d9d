//! The steps and passes that each kind of data takes, which guards speed without a clock.

use ndarray::{Array1, Array2, s};

use super::plan::Plan;
use super::{Goal, Options, Report, Solver, Want};
use crate::base::{Context, Precision};
use crate::data::Dense;
use crate::kernel::simd::Real;
use crate::linalg::{Random, matmul};
use crate::model::{Pca, PcaParams, Rank};
use crate::pass::{Operator, Reading};

/// Correlated columns of one variance, with a mean, whose singular values fall as `i^-decay`.
fn sample(n: usize, p: usize, decay: f64) -> Array2<f64> {
    let (random, rank) = (&mut Random::new(5), n.min(p));
    let factors =
        random.gaussian(n, rank).unwrap() * Array1::from_shape_fn(rank, |i| (1.0 + i as f64).powf(-decay));
    matmul(&Context::default(), factors.view(), random.gaussian(rank, p).unwrap().signum().view()).unwrap()
        + 3.0
}

fn single(x: Array2<f64>) -> Array2<f32> {
    x.mapv(|value| value as f32)
}

fn report<T: Real>(x: &Array2<T>, rank: Rank, solver: Solver) -> Report {
    let params =
        PcaParams { rank, options: Options { solver, ..Options::default() }, ..PcaParams::default() };
    Pca::fit(&Context::default(), &Dense::from(x.view()), &params).unwrap().report
}

#[track_caller]
fn assert_route<T: Real>(x: &Array2<T>, k: usize, steps: &[&str], passes: usize) {
    let found = report(x, Rank::Count(k), Solver::Auto);
    assert_eq!((&found.steps[..], found.passes), (steps, passes));
}

fn has_int16() -> bool {
    let x = Array2::<f32>::zeros((1, 1));
    Dense::from(x.view())
        .costs(&Context::default(), &Reading::plain(Precision::Single))
        .quantized_gram
        .is_some()
}

/// The first Gram matrix of float32 data with thousands of rows.
fn first_gram() -> &'static str {
    if has_int16() { "gram int16" } else { "gram float32" }
}

#[test]
fn tall_data_is_read_once() {
    assert_route(&sample(5000, 60, 0.5), 10, &["gram float64"], 1);
}

/// The textbook bound, `eps λ₁ / λₖ`, is far above the promise, and at the larger k so is the bound for all vectors.
#[test]
fn float32_takes_one_pass_on_a_spectrum_like_that_of_images() {
    let x = single(sample(6000, 784, 0.7));
    assert_route(&x, 100, &[first_gram()], 1);
    assert_eq!(report(&x, Rank::Count(250), Solver::Auto).steps[0], first_gram());
}

/// As in the activations of a language model.
#[test]
fn huge_columns_cost_no_pass() {
    let mut x = single(sample(12_000, 300, 0.5));
    x.slice_mut(s![.., ..2]).mapv_inplace(|value| value * 60.0);
    for rank in [Rank::Count(30), Rank::Count(150), Rank::Fraction(0.999)] {
        assert_eq!(report(&x, rank, Solver::Auto).passes, 1, "{rank:?}");
    }
}

#[test]
fn a_few_doubtful_vectors_cost_one_thin_pass() {
    let mut x = Random::new(9).gaussian(12_000, 300).unwrap();
    let blend = &x.column(0) + &x.column(1) * 0.05;
    x.column_mut(1).assign(&blend);
    assert_route(&single(x), 300, &[first_gram(), "measurement"], 2);
}

#[test]
fn small_axes_of_wide_data_are_made_orthonormal_without_a_pass() {
    let random = &mut Random::new(2);
    let x = random.gaussian(200, 3000).unwrap() * 6e-3 + random.gaussian(200, 1).unwrap().signum();
    assert_route(&x, 200, &["survey", "gram float64", "graded eigensolver", "axes"], 3);
}

#[test]
fn a_steep_float32_spectrum_moves_to_float64() {
    assert_route(&single(sample(5000, 60, 2.0)), 30, &[first_gram(), "gram float64"], 2);
}

#[test]
fn a_dependent_column_costs_two_thin_passes() {
    let mut x = sample(5000, 60, 0.5);
    let sum = &x.column(0) + &x.column(1);
    x.column_mut(2).assign(&sum);
    assert_route(&x, 60, &["gram float64", "refinement"], 3);
}

#[test]
fn mixed_units_cost_no_pass() {
    let x = sample(5000, 30, 0.0) * Array1::from_shape_fn(30, |j| 0.2f64.powi(7 * j as i32 % 30));
    assert_route(&x, 30, &["gram float64", "graded eigensolver"], 1);
}

#[test]
fn wide_data_is_read_three_times() {
    assert_route(&sample(40, 3000, 0.5), 5, &["survey", "gram float64", "axes"], 3);
}

#[test]
fn krylov_converges_in_few_passes() {
    let found = report(&sample(900, 700, 0.5), Rank::Count(20), Solver::Krylov);
    assert!(found.passes <= 20 && found.steps == ["survey", "krylov float64"], "{found:?}");
}

#[test]
fn float64_takes_an_int16_gram_matrix_and_one_correction() {
    if has_int16() {
        let x = sample(12_000, 400, 0.5);
        assert_route(&x, 10, &["survey", "gram int16", "correction"], 3);
        assert_route(&x.reversed_axes(), 10, &["survey", "gram int16", "correction", "axes"], 4);
    }
}

#[test]
fn a_sample_spares_a_steep_spectrum_the_passes_that_would_fail() {
    if has_int16() {
        let x = sample(12_000, 400, 2.5);
        assert_route(&x, 10, &["sample", "gram float64"], 1);
        assert_route(&single(x), 20, &["sample", "gram float64"], 1);
    }
}

/// Embedding tables begin with special tokens, which lie far out in a few columns.
#[test]
fn one_stretch_of_large_rows_does_not_spoil_the_int16_matrix() {
    if has_int16() {
        let mut x = single(Random::new(7).gaussian(24_000, 300).unwrap());
        x.slice_mut(s![..256, ..3]).mapv_inplace(|value| value + 2.2);
        assert_route(&x, 30, &["gram int16"], 1);
    }
}

/// Sentence embeddings have dead columns of about this size.
#[test]
fn a_column_whose_squares_vanish_is_no_copy_of_the_others() {
    let mut x = single(sample(5000, 300, 0.5) - 3.0);
    x.column_mut(7).mapv_inplace(|value| value * 1e-33);
    assert_route(&x, 100, &[first_gram()], 1);
}

#[test]
fn a_dependent_float32_column_costs_no_second_gram_matrix() {
    let mut x = Random::new(8).gaussian(12_000, 400).unwrap();
    let sum = &x.column(0) + &x.column(1);
    x.column_mut(2).assign(&sum);
    let steps = report(&single(x), Rank::All, Solver::Auto).steps;
    assert!(steps.len() == 3 && steps[..2] == [first_gram(), "survey"], "{steps:?}");
}

#[test]
fn known_nulls_cost_no_pass() {
    let mut x = sample(5000, 60, 0.5);
    x.column_mut(7).fill(0.1);
    assert_route(&x, 60, &["gram float64"], 1);
    assert_route(&sample(3000, 40, 0.5).reversed_axes(), 40, &["survey", "gram float64", "axes"], 3);
}

/// The tail is flat, which Krylov would hand over, but so small that it would come straight back.
#[test]
fn krylov_keeps_a_spectrum_that_a_gram_matrix_would_lose() {
    let noise = Random::new(6).gaussian(1500, 900).unwrap() * 1e-5;
    let x = sample(1500, 900, 0.0).slice(s![.., ..4]).dot(&sample(4, 900, 0.0)) + noise;
    let steps = report(&x, Rank::Count(12), Solver::Auto).steps;
    assert!(
        steps.contains(&"krylov float64") && !steps.iter().any(|step| step.starts_with("gram")),
        "{steps:?}"
    );
}

#[test]
fn the_plan_knows_how_many_vectors_krylov_needs() {
    let (cx, x) = (&Context::default(), sample(2400, 800, 0.5));
    let (op, reading) = (Dense::from(x.view()), Reading::plain(Precision::Double));
    for k in [2, 10, 40] {
        let goal = Goal { centre: true, standardize: false, want: Want::Count(k), takes_scores: false };
        let plan = Plan::new(cx, &op, &reading, goal, &Options::default());
        let block = plan.krylov_block(&op.costs(cx, &reading));
        let vectors = (report(&x, Rank::Count(k), Solver::Krylov).passes - 1) * block;
        let ratio = plan.krylov_vectors(block, plan.tol) / vectors as f64;
        assert!((0.8..1.25).contains(&ratio), "{ratio} at k = {k}");
    }
}

#[test]
fn a_large_fraction_takes_one_int16_pass() {
    if has_int16() {
        assert_eq!(
            report(&single(sample(24_000, 300, 0.5)), Rank::Fraction(0.9), Solver::Auto).steps,
            ["gram int16"]
        );
    }
}
