//! NVIDIA GPUs as a backend. The driver and the libraries are loaded at first use, and NVRTC compiles each
//! kernel when it is first needed.

mod array;
mod backend;
mod csr;
mod dense;
mod eigen;
mod factorize;
mod kernels;
mod passes;
mod product;
mod runtime;
mod sparse;
mod transform;

pub use array::DeviceArray;
pub use dense::GpuDense;
pub use runtime::{Gpu, LIBRARIES, Matrix, check_driver, check_libraries, device_of};
pub use sparse::{GpuSparse, GpuSparseOperator};
pub use transform::{Destination, GpuTransform};

use crate::base::{Element, Precision, Result};

/// Compiles every kernel for every stored type, which needs NVRTC but no GPU. Returns the count of programs.
pub fn compile_kernels() -> Result<usize> {
    runtime::check_library("nvrtc")?;
    let programs: Vec<_> = kernels::samples()
        .chain(product::samples())
        .chain([1, eigen::MAX_ORDER].map(eigen::program))
        .collect();
    programs.iter().try_for_each(|program| program.compile(90).map(drop))?;
    Ok(programs.len())
}

/// The type in which arithmetic of this precision is stored.
fn real(precision: Precision) -> Element {
    if precision == Precision::Single { Element::F32 } else { Element::F64 }
}
