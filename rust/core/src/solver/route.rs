//! Which step comes next: one pure function of the plan and of the verdicts so far. `docs/solvers.md` draws it.

use super::Solver;
use super::lanczos::Budget;
use super::plan::Plan;
use crate::base::Precision;

/// The arithmetic of a Gram matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Int16,
    Float(Precision),
}

/// How Krylov multiplies, from the quickest way to the most accurate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Products {
    /// float32, on data whose other passes are float64.
    Narrow,
    /// With implicit centring, or a basis that is fully reorthogonalized on every other step.
    Quick,
    /// In the data's own precision, with no short cut.
    Exact,
    /// float64, on data whose other passes are float32.
    Widened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Forms `AᵀA`, and finds its leading eigenpairs.
    Gram(Arithmetic),
    /// Takes the error of an int16 Gram matrix out along its leading vectors.
    Correction,
    /// Takes the values that an int16 or float32 Gram matrix leaves in doubt from the data, along their vectors.
    Measurement,
    /// Solves the Gram matrix again, each part of its spectrum on its own scale.
    Graded,
    /// Finds the eigenpairs that the Gram matrix leaves in doubt from the data.
    Refinement,
    Krylov(Products),
    /// The SVD of the factor R of A.
    Qr,
    Randomized,
}

impl Step {
    /// Its name in a report.
    pub fn name(self, plan: &Plan) -> &'static str {
        match self {
            Self::Gram(Arithmetic::Int16) => "gram int16",
            Self::Gram(Arithmetic::Float(Precision::Single)) => "gram float32",
            Self::Gram(Arithmetic::Float(Precision::Double)) => "gram float64",
            Self::Correction => "correction",
            Self::Measurement => "measurement",
            Self::Graded => "graded eigensolver",
            Self::Refinement => "refinement",
            Self::Krylov(products) if plan.precision_of(products) == Precision::Single => "krylov float32",
            Self::Krylov(_) => "krylov float64",
            Self::Qr => "qr",
            Self::Randomized => "randomized",
        }
    }
}

/// Why a step gave no solution.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// The rounding of Krylov's products hides a wanted eigenpair.
    TooCoarse,
    /// Another route looks quicker than the rest of this one.
    OverBudget,
    /// Among graded columns, even float64 products leave an eigenvalue in their rounding.
    Unresolved,
    /// An int16 Gram matrix is not good enough for float64 as it is.
    NeedsCorrection,
    /// Quantization could break the promise, though rounding could not.
    TooNoisy { measurable: Option<Measurable> },
    /// The eigenvalues keep it, but the axes that their vectors give would not be orthonormal.
    Overlapping,
    /// Rounding could break it.
    InDoubt(Doubt),
}

/// What a Gram matrix has shown of the eigenvalues that it cannot vouch for.
#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    /// That of the Gram matrix.
    pub precision: Precision,
    /// How many leading eigenvalues keep the promise.
    pub sound: usize,
    /// Whether quantization spoils even those.
    pub too_noisy: bool,
    /// Whether the next one is lost in the rounding altogether, as a null direction's is.
    pub next_is_lost: bool,
    /// Whether the later ones fall into the rounding of float64 with no gap. The images of their vectors are then far
    /// from orthogonal.
    pub fades: bool,
    /// Whether float32 products of the data would resolve the last wanted one.
    pub float32_resolves: bool,
    /// Whether some columns are so small that the matrix may hold it after all.
    pub may_be_graded: bool,
    /// The measurement that is expected to end the doubt, if any is.
    pub measurable: Option<Measurable>,
    pub has_all_vectors: bool,
}

/// The size of a measurement.
#[derive(Clone, Copy, Debug)]
pub struct Measurable {
    pub vectors: usize,
    /// Those of them that need a Newton step first.
    pub lost: usize,
}

/// A step that was taken, and why it did not end the fit.
pub type Attempt = (Step, Verdict);

pub fn next(plan: &Plan, history: &[Attempt]) -> Step {
    use Verdict::*;
    let Some(&(step, verdict)) = history.last() else {
        return match plan.first_solver() {
            Solver::Covariance | Solver::Auto => Step::Gram(plan.first_gram(plan.precision)),
            Solver::Krylov => krylov(plan, history),
            Solver::Full => Step::Qr,
            Solver::Randomized => Step::Randomized,
        };
    };
    match (step, verdict, doubt(history)) {
        (_, TooCoarse, None) if plan.prefers_measurement() => Step::Gram(plan.first_gram(plan.precision)),
        (_, TooCoarse, _) => krylov(plan, history),
        (_, Unresolved, _) => Step::Qr,
        (_, NeedsCorrection, _) => Step::Correction,
        (_, Overlapping, _) => Step::Graded,
        (Step::Gram(_), TooNoisy { measurable: Some(size) }, _) if plan.measurement(size) < plan.gram() => {
            Step::Measurement
        }
        (_, TooNoisy { .. }, _) => Step::Gram(Arithmetic::Float(plan.precision)),
        (Step::Krylov(products), OverBudget, None) => {
            Step::Gram(plan.first_gram(plan.precision_of(products)))
        }
        (_, InDoubt(_) | OverBudget, _) => cheapest(remedies(plan, history)).0,
    }
}

/// What Krylov may spend, as the next step, before the route gives up on it.
pub fn krylov_budget(plan: &Plan, history: &[Attempt]) -> Budget {
    match (plan.solver, doubt(history)) {
        (Solver::Auto, None) => plan.for_flat_spectrum().covariance_budget(),
        (Solver::Auto, Some(_)) => Budget::fixed(
            cheapest(remedies(plan, history).filter(|(step, _)| !matches!(step, Step::Krylov(_)))).1,
        ),
        _ => Budget::fixed(f64::INFINITY),
    }
}

/// Krylov with the quickest products that have not proved too coarse.
fn krylov(plan: &Plan, history: &[Attempt]) -> Step {
    let too_coarse = |products| {
        history
            .iter()
            .any(|&(step, verdict)| step == Step::Krylov(products) && matches!(verdict, Verdict::TooCoarse))
    };
    Step::Krylov(
        plan.products()
            .find(|&products| !too_coarse(products))
            .expect("the last products are never too coarse"),
    )
}

/// The latest doubt.
fn doubt(history: &[Attempt]) -> Option<Doubt> {
    history
        .iter()
        .rev()
        .find_map(|(_, verdict)| if let Verdict::InDoubt(doubt) = verdict { Some(*doubt) } else { None })
}

/// The steps that can end the doubt and have not been tried on this Gram matrix, with their costs.
fn remedies<'a>(plan: &Plan, history: &'a [Attempt]) -> impl Iterator<Item = (Step, f64)> + use<'a> {
    let doubt = doubt(history).expect("only a doubt needs a remedy");
    let is_single = doubt.precision == Precision::Single;
    let is_auto = plan.solver == Solver::Auto;
    let doubtful = plan.dimension - doubt.sound;
    // Refinement mixes the doubtful directions, and so would lose those of tiny columns.
    let can_refine = !doubt.too_noisy && !plan.is_graded;
    // A few lost eigenvalues are most likely null, and so would be lost in float64 too.
    let float64_helps = !(can_refine && doubt.next_is_lost && 4 * doubtful <= plan.dimension);
    // Large columns spoil a float32 Gram matrix long before they spoil float32 products.
    let krylov_runs = if is_single && doubt.float32_resolves { 1.0 } else { 2.0 };
    let refinement = plan.refinement(doubtful, doubt.has_all_vectors)
        + if doubt.fades { plan.qr_of_images(doubtful) } else { 0.0 };
    let table = [
        (
            Step::Gram(Arithmetic::Float(Precision::Double)),
            is_single && float64_helps,
            plan.float64_covariance(),
        ),
        (
            Step::Measurement,
            doubt.measurable.is_some(),
            doubt.measurable.map_or(0.0, |size| plan.measurement(size)),
        ),
        (Step::Graded, !is_single && doubt.may_be_graded, plan.graded(doubtful, doubt.has_all_vectors)),
        (Step::Refinement, can_refine, refinement),
        (krylov(plan, history), is_auto && !plan.fills_space(), krylov_runs * plan.krylov()),
        (Step::Qr, is_auto || plan.is_graded, plan.qr()),
    ];
    let since_gram = history.rsplit(|(step, _)| matches!(step, Step::Gram(_))).next().unwrap_or(history);
    let is_untried = |step: Step| since_gram.iter().all(|&(tried, _)| tried != step);
    table
        .into_iter()
        .filter(move |&(step, applies, _)| applies && is_untried(step))
        .map(|(step, _, cost)| (step, cost))
}

fn cheapest(steps: impl Iterator<Item = (Step, f64)>) -> (Step, f64) {
    steps.min_by(|a, b| a.1.total_cmp(&b.1)).expect("float64, refinement or QR is always left")
}

#[cfg(test)]
mod tests {
    use super::Arithmetic::*;
    use super::Step::*;
    use super::Verdict::*;
    use super::*;
    use crate::base::Context;
    use crate::base::Element::{self, F32, F64};
    use crate::base::Precision::{Double, Single};
    use crate::data::Dense;
    use crate::pass::Reading;
    use crate::solver::{Goal, Options, Want};

    /// Without the int16 route, which not every CPU has.
    fn plan(shape: [usize; 2], element: Element, k: usize, solver: Solver) -> Plan {
        let cell = if element == F32 {
            std::ptr::from_ref(&0.3f32).cast()
        } else {
            std::ptr::from_ref(&0.3f64).cast()
        };
        // SAFETY: with zero strides every cell is this one value.
        let x = unsafe { Dense::from_raw(cell, shape, [0, 0], element) };
        let reading = Reading::plain(element.precision()).oriented(shape[0] < shape[1]);
        let goal = Goal { centre: true, standardize: false, want: Want::Count(k), takes_scores: false };
        Plan::new(&Context::default(), &x, &reading, goal, &Options { solver, ..Options::default() })
            .without_int16()
    }

    #[test]
    fn the_first_step_follows_the_shape_or_the_name() {
        let table = [
            ([400, 20], F64, 5, Solver::Auto, Gram(Float(Double))),
            ([10_000_000, 2], F64, 1, Solver::Auto, Gram(Float(Double))),
            ([4_000_000, 32], F32, 8, Solver::Auto, Gram(Float(Single))),
            ([70_000, 784], F32, 50, Solver::Auto, Gram(Float(Single))),
            ([5_000, 1_000], F64, 1_000, Solver::Auto, Gram(Float(Double))),
            ([100, 200_000], F64, 10, Solver::Auto, Gram(Float(Double))),
            ([10_000, 5_000], F32, 50, Solver::Auto, Krylov(Products::Exact)),
            ([20_000, 2_000], F64, 2, Solver::Auto, Krylov(Products::Exact)),
            ([20_000, 2_000], F64, 2, Solver::Covariance, Gram(Float(Double))),
            ([400, 20], F64, 5, Solver::Krylov, Krylov(Products::Exact)),
            ([400, 20], F64, 5, Solver::Full, Qr),
            ([400, 20], F64, 5, Solver::Randomized, Randomized),
        ];
        for (shape, element, k, solver, step) in table {
            assert_eq!(next(&plan(shape, element, k, solver), &[]), step, "{shape:?} {solver:?}");
        }
    }

    #[test]
    fn each_verdict_has_its_next_step() {
        let tall32 = plan([100_000, 100], F32, 50, Solver::Auto);
        let tall64 = plan([100_000, 100], F64, 100, Solver::Auto);
        let square32 = plan([10_000, 5_000], F32, 5, Solver::Auto);
        let named64 = plan([10_000, 5_000], F64, 5, Solver::Covariance);
        let square64 = plan([10_000, 5_000], F64, 5, Solver::Auto);
        let graded64 = tall64.with_graded_columns();
        let doubt = |precision, sound| Doubt {
            precision,
            sound,
            too_noisy: false,
            next_is_lost: false,
            fades: false,
            float32_resolves: false,
            may_be_graded: false,
            measurable: None,
            has_all_vectors: true,
        };
        let in_single = |doubt| (Gram(Float(Single)), InDoubt(doubt));
        let in_double = |doubt| (Gram(Float(Double)), InDoubt(doubt));
        let mixed_units = Doubt { may_be_graded: true, ..doubt(Double, 90) };
        let loud32 = plan([25_000, 768], F32, 64, Solver::Auto);
        let measurable = Doubt { measurable: Some(Measurable { vectors: 64, lost: 0 }), ..doubt(Single, 1) };
        let noise = TooNoisy { measurable: None };
        let measurable_noise = TooNoisy { measurable: Some(Measurable { vectors: 64, lost: 0 }) };
        let (exact, widened) = (Krylov(Products::Exact), Krylov(Products::Widened));
        let table: [(&Plan, &[Attempt], Step); _] = [
            (&loud32, &[(Gram(Int16), measurable_noise)], Measurement),
            (
                &loud32,
                &[(Gram(Int16), measurable_noise), (Measurement, measurable_noise)],
                Gram(Float(Single)),
            ),
            (&loud32, &[in_single(measurable)], Measurement),
            (&loud32, &[in_single(measurable), (Measurement, InDoubt(measurable))], Gram(Float(Double))),
            (&tall64, &[(Gram(Int16), NeedsCorrection)], Correction),
            (&tall64, &[(Gram(Int16), NeedsCorrection), (Correction, noise)], Gram(Float(Double))),
            (&tall32, &[(Gram(Int16), noise)], Gram(Float(Single))),
            (&tall32, &[in_single(doubt(Single, 10))], Gram(Float(Double))),
            (&tall32, &[in_single(Doubt { next_is_lost: true, ..doubt(Single, 99) })], Refinement),
            (&tall64, &[in_double(doubt(Double, 99))], Refinement),
            (&tall64, &[in_double(doubt(Double, 10))], Refinement),
            (&tall64, &[in_double(Doubt { fades: true, ..doubt(Double, 10) })], Qr),
            (&tall64, &[in_double(Doubt { fades: true, ..doubt(Double, 90) })], Refinement),
            (&tall64, &[in_double(mixed_units)], Graded),
            (&tall64, &[(Gram(Float(Double)), Overlapping)], Graded),
            (&tall64, &[in_double(mixed_units), (Graded, InDoubt(mixed_units))], Refinement),
            (&graded64, &[in_double(mixed_units), (Graded, InDoubt(mixed_units))], Qr),
            (&square64, &[in_double(doubt(Double, 2))], exact),
            (&named64, &[in_double(doubt(Double, 2))], Refinement),
            (&graded64, &[(exact, Unresolved)], Qr),
            (&square32, &[(exact, TooCoarse)], widened),
            (&square32, &[(exact, OverBudget)], Gram(Float(Single))),
            (&square32, &[(exact, TooCoarse), (widened, OverBudget)], Gram(Float(Double))),
            (&square32, &[in_single(doubt(Single, 2)), (exact, OverBudget)], Gram(Float(Double))),
        ];
        for (plan, history, step) in table {
            assert_eq!(next(plan, history), step, "after {history:?}");
        }
    }
}
