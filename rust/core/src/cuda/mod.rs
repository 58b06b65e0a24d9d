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

pub use array::{DeviceArray, Pending};
pub use dense::GpuDense;
pub use runtime::{Gpu, Matrix, ToolkitFiles, check_driver, device_of, intake_stream, suggest_toolkits};
pub use sparse::{GpuSparse, GpuSparseOperator};
pub use transform::{Destination, GpuTransform};

use crate::base::{Element, Precision, Result};

/// The architecture, as the compute capability times ten, for which the fused kernels are written.
const HOPPER: i32 = 90;

/// Compiles every kernel for every stored type, which needs NVRTC but no GPU. Returns the count of programs.
pub fn compile_kernels() -> Result<usize> {
    let compiler = runtime::Compiler::find(HOPPER)?;
    let programs: Vec<_> = kernels::samples()
        .chain(product::samples())
        .chain([1, eigen::MAX_ORDER].map(eigen::program))
        .collect();
    programs.iter().try_for_each(|program| program.compile(&compiler).map(drop))?;
    Ok(programs.len())
}

/// The type in which arithmetic of this precision is stored.
fn real(precision: Precision) -> Element {
    if precision == Precision::Single { Element::F32 } else { Element::F64 }
}
