//! `seraplot._native`: buffers to views, the GIL released, errors to exceptions.
//!
//! Calls borrow the model's NumPy arrays and keep nothing, so a model pickles as plain data.

mod apply;
mod arrays;
mod batch;
mod blocks;
mod call;
mod chunks;
mod columns;
#[cfg(feature = "cuda")]
mod cuda;
mod explain;
mod export;
mod fit;
mod functions;
mod gaps;
mod incremental;
mod input;
mod model;
mod params;
mod passes;
mod record;
mod resampling;
mod rotation;
mod stream_state;
mod threads;
mod timeline;
mod weights;

use pyo3::prelude::*;

// Nothing has been tested without the GIL, so free-threaded Python turns it on at import.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::apply::{control_limits, measure, model_matrix, project};
    #[pymodule_export]
    use super::batch::batch_pca;
    #[pymodule_export]
    use super::chunks::ChunkedRows;
    #[pymodule_export]
    use super::columns::{clip_columns, select_columns};
    #[cfg(feature = "cuda")]
    #[pymodule_export]
    use super::cuda::{
        CudaData, compile_cuda_kernels, cuda_copy_to_host, cuda_intake_stream, cuda_memory_in_use,
    };
    #[pymodule_export]
    use super::explain::{contributions, variables};
    #[pymodule_export]
    use super::export::{fold_model, load_model, noise_variance_beyond, save_model};
    #[pymodule_export]
    use super::fit::{fit_pca, fit_truncated_svd};
    #[pymodule_export]
    use super::functions::{flip_signs, ridge, svd};
    #[pymodule_export]
    use super::gaps::{count_gaps, fit_incomplete, map_incomplete};
    #[pymodule_export]
    use super::incremental::Accumulator;
    #[pymodule_export]
    use super::passes::{merge_passes, run_pass};
    #[pymodule_export]
    use super::rotation::rotate;
    #[pymodule_export]
    use super::threads::{instruction_sets, thread_count};
    #[pymodule_export]
    use super::timeline::time_jobs;
    #[pymodule_export]
    use super::weights::check_sample_weight;
    use super::*;

    #[allow(non_upper_case_globals)]
    #[pymodule_export]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn load_lapack(bundle: std::path::PathBuf) -> PyResult<()> {
        seraplot::load_lapack(&bundle).map_err(call::exception)
    }

    /// Raises the `RuntimeError` that says why the driver cannot be used, if it cannot.
    #[pyfunction]
    fn require_cuda(_py: Python) -> PyResult<()> {
        #[cfg(feature = "cuda")]
        return cuda::require(_py).map(drop);
        #[cfg(not(feature = "cuda"))]
        Err(pyo3::exceptions::PyRuntimeError::new_err(
            "CUDA is not available: seraplot was built without the Cargo feature 'cuda'",
        ))
    }

    /// Whether `device="cuda"` can be used: a GPU opens, and CUDA 12 or 13 libraries that suit it are installed.
    #[pyfunction]
    fn cuda_available(_py: Python) -> bool {
        #[cfg(feature = "cuda")]
        return cuda::available(_py);
        #[cfg(not(feature = "cuda"))]
        false
    }
}
