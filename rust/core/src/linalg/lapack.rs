//! The bundled OpenBLAS: loaded privately, held to one thread, and called through typed wrappers.
//!
//! Its own workers would spin after each call and steal cores from the next pass, and their number changes
//! the bits of a result. Work is split between our threads instead.

use std::env::consts::DLL_EXTENSION;
use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;

use libloading::Library;
use ndarray::{Array2, ArrayViewMut2};

use crate::base::{Error, Result, buffer, ensure_room};

/// OpenBLAS maps a buffer of this many float64 values for each concurrent caller, and exits if it cannot.
const BUFFER_VALUES: usize = 5 << 20;

/// It has two buffers for each thread that it was built for, and may crash when callers need more. One pass
/// takes half at most: 64, or 24 on Windows.
pub const MAX_CALLERS: usize = match usize::from_str_radix(env!("OPENBLAS_MAX_THREADS"), 10) {
    Ok(threads) => threads,
    Err(_) => panic!("OpenBLAS's MAX_THREADS is not a number"),
};

/// Up to this order a problem takes less time than a check for that much memory is worth.
const SMALL_ORDER: usize = 64;

type Argument = *const c_void;

/// Declares the routines, with one name for each pointer argument and each hidden Fortran string length.
macro_rules! routines {
    ($($name:ident($($argument:ident),* $(; $($length:ident),*)?);)*) => {
        struct Routines {
            $($name: unsafe extern "C" fn($($argument: Argument),* $($(, $length: usize)*)?),)*
            _library: Library,
        }

        impl Routines {
            /// # Safety
            /// `library` must be OpenBLAS with 32-bit integers and the symbol prefix `scipy_`.
            unsafe fn resolve(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of reference LAPACK, and the library is kept alive.
                unsafe {
                    library.get::<unsafe extern "C" fn(i32)>("scipy_openblas_set_num_threads")?(1);
                    Ok(Self { $($name: *library.get(concat!("scipy_", stringify!($name), "_"))?,)* _library: library })
                }
            }
        }
    };
}

routines! {
    dtpqrt(m, n, l, nb, a, lda, b, ldb, t, ldt, work, info);
    dgesdd(jobz, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info; jobz_length);
    dlarfg(n, alpha, x, incx, tau);
    dtrtri(uplo, diag, n, a, lda, info; uplo_length, diag_length);
}

static ROUTINES: OnceLock<Result<Routines, String>> = OnceLock::new();

/// Loads LAPACK from `bundle`, a copy of the folder that the build script makes.
///
/// A program that is moved off the machine that built it calls this before anything else. Otherwise the
/// library is found in the build directory. Only the first call has an effect.
pub fn load_lapack(bundle: &Path) -> Result<()> {
    load(bundle)?;
    // A first call maps the buffer, before any limit on memory is likely to be near.
    invert_upper(&mut Array2::eye(2))
}

fn load(bundle: &Path) -> Result<&'static Routines> {
    let open = || {
        let path = bundle.join("lib/seraplot_lapack").with_extension(DLL_EXTENSION);
        // SAFETY: the build script put OpenBLAS there.
        unsafe { Library::new(&path).and_then(|library| Routines::resolve(library)) }
            .map_err(|error| format!("cannot load LAPACK from {}: {error}", path.display()))
    };
    ROUTINES.get_or_init(open).as_ref().map_err(|message| Error::Runtime(message.clone()))
}

fn routines() -> Result<&'static Routines> {
    load(Path::new(concat!(env!("OUT_DIR"), "/lapack")))
}

/// Checks that LAPACK is there, with room for a problem of this order and `values` more float64 values.
///
/// Its 32-bit integers only hold single dimensions here, which memory limits first. The exception is the
/// workspace of `dgesdd`, 4n² + 7n, and that routine is only given small matrices.
pub(super) fn admit(order: usize, values: usize) -> Result<()> {
    routines()?;
    // One buffer was mapped on loading, and small problems are over too soon to need many more.
    ensure_room(if order > SMALL_ORDER { values.saturating_add(BUFFER_VALUES) } else { values })
}

/// A reference that LAPACK reads, or a mutable one that it may write.
trait IntoArgument {
    fn into_argument(self) -> Argument;
}

impl<T: ?Sized> IntoArgument for &T {
    fn into_argument(self) -> Argument {
        std::ptr::from_ref(self).cast()
    }
}

impl<T: ?Sized> IntoArgument for &mut T {
    fn into_argument(self) -> Argument {
        std::ptr::from_mut(self).cast_const().cast()
    }
}

impl IntoArgument for *mut f64 {
    fn into_argument(self) -> Argument {
        self.cast_const().cast()
    }
}

macro_rules! call {
    ($name:ident($($argument:expr),* $(; $($length:expr),*)?)) => {
        (routines()?.$name)($(IntoArgument::into_argument($argument)),* $($(, $length)*)?)
    };
}

fn succeeded(routine: &str, info: i32) -> Result<()> {
    if info == 0 {
        Ok(())
    } else {
        Err(Error::Runtime(format!("LAPACK's {routine} failed with code {info}")))
    }
}

/// Makes the reflector `I - tau v vᵀ` that zeroes all of `x` but its last entry. Returns that entry's new
/// value and tau, and leaves v, which ends in 1, in `x`.
pub(super) fn reflector(x: &mut [f64]) -> Result<(f64, f64)> {
    let n = x.len();
    let (mut last, mut tau) = (std::mem::replace(&mut x[n - 1], 1.0), 0f64);
    // SAFETY: n - 1 values come before the last.
    unsafe { call!(dlarfg(&(n as i32), &mut last, &mut x[..n - 1], &1i32, &mut tau)) };
    Ok((last, tau))
}

/// Updates the factor R with more rows, which it spends. Both are given transposed, with contiguous rows.
pub(super) fn fold_rows(mut factor: ArrayViewMut2<f64>, mut rows: ArrayViewMut2<f64>) -> Result<()> {
    let (order, count) = rows.dim();
    assert!(factor.dim() == (order, order) && order > 0 && count > 0);
    // A single row or column may have any stride.
    let leading = |matrix: &ArrayViewMut2<f64>| {
        assert!(matrix.ncols() == 1 || matrix.strides()[1] == 1);
        i32::try_from(matrix.strides()[0].max(matrix.ncols() as isize)).expect("blocks are short")
    };
    let panel = order.min(if order < 256 { 8 } else { 32 });
    let mut reflectors = buffer::<f64>(panel * order)?;
    let mut work = buffer::<f64>(panel * order)?;
    let mut info = 0i32;
    let [m, n, nb] = [count, order, panel].map(|size| size as i32);
    let [lda, ldb] = [leading(&factor), leading(&rows)];
    // SAFETY: the sizes are the documented ones for L = 0, and each pointer covers its whole matrix.
    unsafe {
        call!(dtpqrt(
            &m,
            &n,
            &0i32,
            &nb,
            factor.as_mut_ptr(),
            &lda,
            rows.as_mut_ptr(),
            &ldb,
            &mut reflectors[..],
            &nb,
            &mut work[..],
            &mut info
        ))
    };
    succeeded("dtpqrt", info)
}

/// Inverts a row-major upper triangular matrix in place.
pub(super) fn invert_upper(matrix: &mut Array2<f64>) -> Result<()> {
    assert!(matrix.is_square());
    let (n, mut info) = (matrix.nrows() as i32, 0i32);
    let cells = matrix.as_slice_mut().expect("the matrix is row-major");
    // SAFETY: there are n² cells, which LAPACK sees as a lower triangle.
    unsafe { call!(dtrtri(b"L", b"N", &n, cells, &n.max(1), &mut info; 1, 1)) };
    succeeded("dtrtri", info)
}

/// The unprefixed symbol that ndarray-linalg links against. Callers have passed [`admit`].
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn dgesdd_(
    jobz: Argument, m: Argument, n: Argument, a: Argument, lda: Argument, s: Argument, u: Argument,
    ldu: Argument, vt: Argument, ldvt: Argument, work: Argument, lwork: Argument, iwork: Argument, info: Argument,
) {
    let dgesdd = routines().expect("LAPACK is loaded").dgesdd;
    // SAFETY: the arguments pass through unchanged, followed by the length of the one string.
    unsafe { dgesdd(jobz, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info, 1) }
}
