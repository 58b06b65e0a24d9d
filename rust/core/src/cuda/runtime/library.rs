//! Calls into a shared library of our choosing, with the signatures that cudarc declares.
//!
//! cudarc's own loader takes the first file of a fixed list of names. Where two toolkits are installed, that can
//! be the one that the driver or the GPU cannot run.

use std::mem::ManuallyDrop;
use std::path::Path;

use crate::base::{Error, Result};

/// It is never unloaded, because NVIDIA's libraries register exit handlers.
pub struct Library(ManuallyDrop<libloading::Library>);

impl Library {
    /// # Safety
    /// The file must be one of NVIDIA's libraries, whose initialisers are harmless.
    pub unsafe fn open(file: &Path) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { libloading::Library::new(file) }.ok().map(|library| Self(ManuallyDrop::new(library)))
    }

    /// # Safety
    /// `_declared` must have the signature of the function of this name.
    pub unsafe fn function<F: Signature>(&self, name: &str, _declared: F) -> Result<F::Foreign> {
        // SAFETY: the caller's promise. The pointer stays valid, since the library stays loaded.
        let symbol = unsafe { self.0.get::<F::Foreign>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| Error::Runtime(format!("the CUDA libraries lack {name}")))
    }
}

/// The type of a Rust function, and that of a C function with the same parameters.
pub trait Signature {
    type Foreign: Copy;
}

macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> Status {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> Status;
        }
        signatures!($($rest)*);
    };
}
signatures!(A B C D E F G H I J K L M N O P Q R S T U V W);

/// Calls `library`'s function of the same name as one of cudarc's, and gives its status.
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let declared: unsafe fn($($crate::cuda::runtime::call!(@type $argument)),*) -> _ = $function;
        $library.function(stringify!($function), declared).map(|function| function($($argument),*))
    }};
}
pub(in crate::cuda) use call;
