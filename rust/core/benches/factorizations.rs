//! Races our eigensolver, Cholesky factorization and triangular inverse against LAPACK, both called directly
//! and through ndarray-linalg. All have one thread, but for the column that says otherwise.
//!
//! `cargo bench -p seraplot --bench factorizations`

use std::env::consts::DLL_EXTENSION;
use std::ffi::c_void;
use std::hint::black_box;
use std::path::Path;
use std::ptr::{from_mut, from_ref};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use libloading::Library;
use ndarray_linalg::{CholeskyInto, Diag, EighInto, SolveTriangularInto, UPLO};
use seraplot::ndarray::Array2;
use seraplot::{Backend, Context, Cpu, InstructionSet, Keep, cholesky, invert_triangle, load_lapack};

const ORDERS: [usize; 5] = [8, 32, 100, 300, 1000];
const BUNDLE: &str = concat!(env!("OUT_DIR"), "/lapack");

type Argument = *const c_void;

static LAPACK: LazyLock<Library> = LazyLock::new(|| {
    let path = Path::new(BUNDLE).join("lib/seraplot_lapack").with_extension(DLL_EXTENSION);
    // SAFETY: the build script put OpenBLAS there.
    unsafe { Library::new(path) }.expect("LAPACK loads")
});

/// Defines the unprefixed symbols that ndarray-linalg links against. Each string has one character.
macro_rules! forward {
    ($($name:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: Argument),*) {
            type Routine = unsafe extern "C" fn($($argument: Argument,)* usize, usize, usize);
            static ROUTINE: LazyLock<Routine> = LazyLock::new(|| {
                // SAFETY: the signature is that of reference LAPACK, with lengths for up to three strings.
                *unsafe { LAPACK.get(concat!("scipy_", stringify!($name))) }.expect("LAPACK has the routine")
            });
            // SAFETY: the arguments pass through unchanged.
            unsafe { ROUTINE($($argument,)* 1, 1, 1) }
        }
    )*};
}

forward! {
    dsyev_(jobz, uplo, n, a, lda, w, work, lwork, info);
    dsyevd_(jobz, uplo, n, a, lda, w, work, lwork, iwork, liwork, info);
    dpotrf_(uplo, n, a, lda, info);
    dtrtri_(uplo, diag, n, a, lda, info);
    dtrtrs_(uplo, trans, diag, n, nrhs, a, lda, b, ldb, info);
}

fn read<T: ?Sized>(value: &T) -> Argument {
    from_ref(value).cast()
}

fn write<T: ?Sized>(value: &mut T) -> Argument {
    from_mut(value).cast_const().cast()
}

/// Calls a routine with the order, the cells and the status of a matrix.
fn call(mut matrix: Array2<f64>, routine: impl FnOnce(Argument, Argument, Argument)) -> Array2<f64> {
    let n = matrix.nrows() as i32;
    let mut info = 0i32;
    routine(read(&n), write(matrix.as_slice_mut().expect("it is row-major")), write(&mut info));
    assert_eq!(info, 0);
    matrix
}

fn syevd(matrix: Array2<f64>) -> Array2<f64> {
    let order = matrix.nrows();
    let mut values = vec![0f64; order];
    // More than the documented least, so that every stage can work in blocks.
    let mut work = vec![0f64; 1 + 134 * order + 2 * order * order];
    let mut integers = vec![0i32; 3 + 5 * order];
    let [lwork, liwork] = [work.len(), integers.len()].map(|len| len as i32);
    let [w, work, iwork] = [write(&mut values[..]), write(&mut work[..]), write(&mut integers[..])];
    // SAFETY: the sizes are the documented ones.
    call(matrix, |n, a, info| unsafe {
        dsyevd_(read(b"V"), read(b"L"), n, a, n, w, work, read(&lwork), iwork, read(&liwork), info)
    })
}

fn potrf(matrix: Array2<f64>) -> Array2<f64> {
    // SAFETY: the matrix has this order.
    call(matrix, |n, a, info| unsafe { dpotrf_(read(b"L"), n, a, n, info) })
}

fn trtri(matrix: Array2<f64>) -> Array2<f64> {
    // SAFETY: the matrix has this order.
    call(matrix, |n, a, info| unsafe { dtrtri_(read(b"L"), read(b"N"), n, a, n, info) })
}

/// The least microseconds that `work` takes on a copy of the matrix.
fn time<T>(matrix: &Array2<f64>, work: impl Fn(Array2<f64>) -> T) -> f64 {
    let start = Instant::now();
    let mut least = Duration::MAX;
    while start.elapsed() < Duration::from_millis(80) {
        let copy = matrix.clone();
        let began = Instant::now();
        black_box(work(copy));
        least = least.min(began.elapsed());
    }
    1e6 * least.as_secs_f64()
}

fn race<A, B, C>(
    name: &str,
    matrix: &Array2<f64>,
    ours: impl Fn(&Context, Array2<f64>) -> A,
    lapack: impl Fn(Array2<f64>) -> B,
    wrapped: impl Fn(Array2<f64>) -> C,
) {
    let [alone, shared] = [Context::new(1, InstructionSet::widest(), None), Context::default()]
        .map(|cx| time(matrix, |matrix| ours(&cx, matrix)));
    let lapack = time(matrix, lapack);
    let wrapped = time(matrix, wrapped);
    println!("{name:<10}{:>6}{alone:>12.1}{shared:>12.1}{lapack:>12.1}{wrapped:>16.1}", matrix.nrows());
}

fn main() {
    load_lapack(Path::new(BUNDLE)).expect("LAPACK loads");
    println!(
        "{:<10}{:>6}{:>12}{:>12}{:>12}{:>16}",
        "µs", "order", "ours", "all cores", "LAPACK", "ndarray-linalg"
    );
    for order in ORDERS {
        let noise = |(i, j): (usize, usize)| (((i * order + j) as f64).sin() * 1e6).fract();
        let x = Array2::from_shape_fn((3 * order, order), noise);
        let gram = x.t().dot(&x).as_standard_layout().into_owned();
        race(
            "eigh",
            &gram,
            |cx, gram| Cpu.eigh(cx, gram.view(), Keep::Count(order)).expect("it converges"),
            syevd,
            |gram| gram.eigh_into(UPLO::Upper).expect("it converges"),
        );
        let factorize = |cx: &Context, mut gram| cholesky(cx, &mut gram).map(|_| gram).expect("it fits");
        race("Cholesky", &gram, factorize, potrf, |gram| {
            gram.cholesky_into(UPLO::Upper).expect("it is definite")
        });
        race(
            "inverse",
            &factorize(&Context::default(), gram),
            |cx, mut r| invert_triangle(cx, &mut r).expect("it is regular"),
            trtri,
            |r| {
                r.solve_triangular_into(UPLO::Upper, Diag::NonUnit, Array2::eye(order))
                    .expect("it is regular")
            },
        );
    }
}
