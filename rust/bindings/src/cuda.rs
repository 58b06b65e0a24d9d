//! Data that a GPU works on. Its handle lives for one call of an estimator, so `fit_transform` uploads once.

use std::path::PathBuf;
use std::sync::{Mutex, Once, PoisonError};

use numpy::{PyArrayDescr, PyReadwriteArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use seraplot::cuda::{self, Destination, DeviceArray, Gpu, GpuDense, GpuSparse, GpuTransform, Pending};
use seraplot::{Context, Element, Operator, Precision};

use crate::arrays::element;
use crate::call::exception;
use crate::input::{Held, Input, Job, RowMap};

/// Starts the driver, or says why it cannot, and returns the number of GPUs. Opening one loads its libraries.
pub fn require(py: Python) -> PyResult<usize> {
    let count = py.detach(cuda::check_driver).map_err(exception)?;
    suggest_toolkits(py)?;
    Ok(count)
}

/// Whether any GPU can be opened.
pub fn available(py: Python) -> bool {
    require(py).is_ok_and(|count| py.detach(|| (0..count).any(|ordinal| Gpu::open(ordinal, 1).is_ok())))
}

/// `_cuda_toolkits.Installation`.
#[derive(FromPyObject)]
struct Installation {
    dependencies: Vec<PathBuf>,
    nvrtc: Option<PathBuf>,
    cublas: Option<PathBuf>,
    cusparse: Option<PathBuf>,
    cusolver: Option<PathBuf>,
}

/// The system's loader does not look inside pip's packages.
fn suggest_toolkits(py: Python) -> PyResult<()> {
    static DONE: Once = Once::new();
    if !DONE.is_completed() {
        let found: Vec<Installation> =
            py.import("seraplot._cuda_toolkits")?.call_method0("installations")?.extract()?;
        let files =
            found.into_iter().map(|Installation { dependencies, nvrtc, cublas, cusparse, cusolver }| {
                cuda::ToolkitFiles { dependencies, nvrtc, cublas, cusparse, cusolver }
            });
        // SAFETY: they come from cuda-pathfinder and from NVIDIA's packages.
        DONE.call_once(|| unsafe { cuda::suggest_toolkits(files.collect()) });
    }
    Ok(())
}

/// Compiles the kernels, which needs no GPU, and returns how many programs that was.
#[pyfunction]
pub fn compile_cuda_kernels(py: Python) -> PyResult<usize> {
    suggest_toolkits(py)?;
    py.detach(cuda::compile_kernels).map_err(exception)
}

/// The bytes that running calls hold on a GPU.
#[pyfunction]
pub fn cuda_memory_in_use(py: Python, ordinal: usize) -> PyResult<usize> {
    require(py)?;
    py.detach(|| Ok(Gpu::open(ordinal, 1)?.used_memory())).map_err(exception)
}

/// The stream to hand to `__dlpack__` of an array on this GPU.
#[pyfunction]
pub fn cuda_intake_stream(py: Python, ordinal: usize) -> PyResult<usize> {
    py.detach(|| cuda::intake_stream(ordinal)).map_err(exception)
}

/// Fills `out` with the bytes of a device array's cells, row by row.
#[pyfunction]
pub fn cuda_copy_to_host(py: Python, x: Exposed, mut out: PyReadwriteArray1<u8>) -> PyResult<()> {
    let Some(ordinal) = x.ordinal()? else { return Ok(()) };
    // SAFETY: `x` holds the array, and this is its GPU.
    let cells = unsafe { x.cells()? };
    let out = out.as_slice_mut()?;
    py.detach(|| cells.copy_to_host(ordinal, out)).map_err(exception)
}

/// `_cuda_libraries.Exposed`: an array in device memory, and where it is.
#[derive(FromPyObject)]
pub struct Exposed<'py> {
    owner: Bound<'py, PyAny>,
    address: u64,
    shape: [usize; 2],
    strides: [isize; 2],
    dtype: Bound<'py, PyArrayDescr>,
    converted_from: Option<Bound<'py, PyArrayDescr>>,
    stream: Option<usize>,
    on_any_stream: bool,
}

impl Exposed<'_> {
    /// The number of its GPU. An empty array has no address, and so none.
    fn ordinal(&self) -> PyResult<Option<usize>> {
        (!self.shape.contains(&0)).then(|| cuda::device_of(self.address)).transpose().map_err(exception)
    }

    /// # Safety
    /// The owner must outlive the result, which must be used on the GPU that holds it.
    unsafe fn cells(&self) -> PyResult<DeviceArray<'static>> {
        let pending = match self.stream {
            Some(stream) => Pending::OnStream(stream),
            None if self.on_any_stream => Pending::Anywhere,
            None => Pending::Nowhere,
        };
        // SAFETY: the caller's promise, and the array's own account of its cells.
        unsafe {
            DeviceArray::from_raw(self.address, self.shape, self.strides, element(&self.dtype)?, pending)
        }
        .map_err(exception)
    }
}

/// What the handle borrows from its owner.
enum Source {
    Host(Input<'static>),
    Device(DeviceArray<'static>),
}

#[allow(clippy::large_enum_variant, reason = "there is one for a whole call")]
enum Loaded {
    Dense(GpuDense<'static>),
    Sparse(GpuSparse<'static>),
}

// SAFETY: the counted references inside are shared with nothing outside once a method has returned, so they
// all move together.
unsafe impl Send for Loaded {}

/// Its lock is only taken without the GIL, because whoever holds it may be waiting for the GIL.
#[pyclass(frozen, module = "seraplot._native")]
pub struct CudaData {
    loaded: Mutex<Option<Loaded>>,
    source: Source,
    ordinal: usize,
    pub shape: [usize; 2],
    pub element: Element,
    /// If results stay on the GPU: from a shape and a dtype's name to an exposed, uninitialised array.
    allocate: Option<Py<PyAny>>,
    /// It keeps the source alive, and is dropped last.
    _owner: Py<PyAny>,
}

#[pymethods]
impl CudaData {
    /// A dense or sparse matrix in host memory.
    #[staticmethod]
    fn from_host(x: Bound<PyAny>, ordinal: usize, allocate: Option<Py<PyAny>>) -> PyResult<Self> {
        require(x.py())?;
        let held: Held = x.extract()?;
        let input = held.input()?;
        if !matches!(input, Input::Dense(_) | Input::Sparse(..)) {
            return Err(PyTypeError::new_err("a GPU needs a matrix that is in memory"));
        }
        let (shape, element) = (input.shape(), input.element());
        // SAFETY: these two kinds borrow only what `x` keeps alive: the cells of NumPy arrays, and their list.
        let source = Source::Host(unsafe { std::mem::transmute::<Input, Input<'static>>(input) });
        Ok(Self { loaded: None.into(), source, ordinal, shape, element, allocate, _owner: x.unbind() })
    }

    /// A dense matrix in device memory. It must be on the GPU of this number, if one is given.
    #[staticmethod]
    fn from_device(x: Exposed, ordinal: Option<usize>, allocate: Option<Py<PyAny>>) -> PyResult<Self> {
        require(x.owner.py())?;
        let home = x.ordinal()?.or(ordinal).unwrap_or(0);
        if let Some(asked) = ordinal.filter(|&asked| asked != home) {
            return Err(PyValueError::new_err(format!("X is on cuda:{home}, but device is 'cuda:{asked}'")));
        }
        // SAFETY: the handle owns the array, and opens its GPU.
        let source = Source::Device(unsafe { x.cells()? });
        Ok(Self {
            loaded: None.into(),
            source,
            ordinal: home,
            shape: x.shape,
            element: element(x.converted_from.as_ref().unwrap_or(&x.dtype))?,
            allocate,
            _owner: x.owner.unbind(),
        })
    }
}

impl CudaData {
    fn load(&self, cx: &Context) -> seraplot::Result<Loaded> {
        let gpu = Gpu::open(self.ordinal, cx.threads())?;
        Ok(match &self.source {
            Source::Device(x) => Loaded::Dense(GpuDense::from_device(gpu, *x)?.converted_from(self.element)),
            Source::Host(Input::Dense(x)) => Loaded::Dense(GpuDense::from_host(gpu, *x)),
            Source::Host(Input::Sparse(x)) => Loaded::Sparse(GpuSparse::new(gpu, x.clone().checked(cx)?)),
            Source::Host(_) => unreachable!("the constructor refuses other kinds"),
        })
    }

    /// Runs `work`, and even after an error waits until the GPU has let go of the caller's arrays.
    fn with<T>(
        &self,
        cx: &Context,
        work: impl FnOnce(&Loaded) -> seraplot::Result<T>,
    ) -> seraplot::Result<T> {
        let mut slot = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let loaded = match &mut *slot {
            Some(loaded) => loaded,
            empty => empty.insert(self.load(cx)?),
        };
        let result = work(loaded);
        let idle = match loaded {
            Loaded::Dense(x) => x.backend().synchronize(),
            Loaded::Sparse(x) => x.gpu().synchronize(),
        };
        result.and_then(|value| idle.map(|()| value))
    }

    pub fn run<J: Job>(&self, cx: &Context, job: J) -> seraplot::Result<J::Output> {
        self.with(cx, |loaded| match loaded {
            Loaded::Dense(x) => job.run(cx, x),
            Loaded::Sparse(x) => {
                let prepared = x.prepare(cx, job.least_columns(self.shape))?;
                job.run(cx, &prepared)
            }
        })
    }

    pub fn map_rows(&self, cx: &Context, map: &RowMap, out: Destination) -> seraplot::Result<()> {
        self.with(cx, |loaded| {
            let rows: &dyn GpuTransform = match loaded {
                Loaded::Dense(x) => x,
                Loaded::Sparse(x) => x,
            };
            match map {
                RowMap::Affine(map) => rows.apply_to(cx, map, out),
                RowMap::Quadratic(form) => rows.measure_to(cx, form, out),
            }
        })
    }

    /// A new device array that `fill` writes, or `None` if results go to the host.
    pub fn filled<'py>(
        &self,
        py: Python<'py>,
        shape: (usize, usize),
        precision: Precision,
        fill: impl FnOnce(Destination) -> PyResult<()>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(allocate) = &self.allocate else { return Ok(None) };
        let dtype = if precision == Precision::Single { "float32" } else { "float64" };
        let out: Exposed = allocate.bind(py).call1((shape, dtype))?.extract()?;
        // SAFETY: `out` holds the array, which the allocator made on this handle's GPU.
        fill(Destination::Device(unsafe { out.cells()? }))?;
        Ok(Some(out.owner))
    }
}
