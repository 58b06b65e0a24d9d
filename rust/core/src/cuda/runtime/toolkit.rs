//! The choice of CUDA's libraries for a GPU: the first installed set that its driver runs and whose NVRTC knows it.

use std::env::consts::OS;
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::cublas::sys::{cublasGetProperty, libraryPropertyType};
use cudarc::nvrtc::sys::{nvrtcGetNumSupportedArchs, nvrtcGetSupportedArchs, nvrtcVersion};

use super::status::driver_major;
use super::{Library, Status, call};
use crate::base::{Error, Result};

/// The major versions of CUDA that the backend works with.
const OLDEST: i32 = 12;
const NEWEST: i32 = 13;
/// CUDA 13 dropped the GPUs before Turing.
const TURING: i32 = 75;

/// The files of one installation of the toolkit: paths, or names for the system's loader.
#[derive(Clone, Debug, Default)]
pub struct ToolkitFiles {
    /// What the others depend on and might not find. They are loaded first.
    pub dependencies: Vec<PathBuf>,
    /// The compiler.
    pub nvrtc: Option<PathBuf>,
    /// Dense products.
    pub cublas: Option<PathBuf>,
    /// Sparse products.
    pub cusparse: Option<PathBuf>,
    /// Factorizations.
    pub cusolver: Option<PathBuf>,
}

impl ToolkitFiles {
    fn on_system(major: i32) -> Self {
        let file = |name: &str, version: i32| {
            Some(PathBuf::from(match (OS, name) {
                ("windows", "nvrtc") => format!("nvrtc64_{version}0_0.dll"),
                ("windows", _) => format!("{name}64_{version}.dll"),
                _ => format!("lib{name}.so.{version}"),
            }))
        };
        Self {
            dependencies: Vec::new(),
            nvrtc: file("nvrtc", major),
            cublas: file("cublas", major),
            // These two have version numbers of their own.
            cusparse: file("cusparse", 12),
            cusolver: file("cusolver", major - 1),
        }
    }
}

static SUGGESTED: OnceLock<Vec<ToolkitFiles>> = OnceLock::new();

/// Names installations to try, in order, before the system's. Only the first call counts.
///
/// # Safety
/// The files must be the NVIDIA libraries that their fields name.
pub unsafe fn suggest_toolkits(installations: Vec<ToolkitFiles>) {
    SUGGESTED.get_or_init(|| installations);
}

/// Why an installation cannot be used.
enum Fault {
    Missing(&'static str),
    Unfit(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Unfit(error.to_string())
    }
}

fn open(name: &'static str, file: &Option<PathBuf>) -> Result<Library, Fault> {
    // SAFETY: the file has NVIDIA's name, or was vouched for in `suggest_toolkits`.
    file.as_ref().and_then(|file| unsafe { Library::open(file) }).ok_or(Fault::Missing(name))
}

fn check_version(name: &str, major: i32) -> Result<(), Fault> {
    let fault = match major {
        ..OLDEST => "older than 12",
        _ if major > driver_major() => "newer than the driver",
        _ => return Ok(()),
    };
    Err(Fault::Unfit(format!("the {name} library is of CUDA {major}, which is {fault}")))
}

/// What `load` makes of the first installation that suits, or an error with advice that fits the GPU.
fn first_usable<T>(architecture: i32, load: impl Fn(&ToolkitFiles) -> Result<T, Fault>) -> Result<T> {
    let on_system = [NEWEST, OLDEST].map(ToolkitFiles::on_system);
    let mut missing = None;
    let mut unfit = None;
    for files in SUGGESTED.get().into_iter().flatten().chain(&on_system) {
        match load(files) {
            Ok(loaded) => return Ok(loaded),
            Err(Fault::Missing(name)) => {
                missing = missing.or(Some(format!("the {name} library was not found")))
            }
            Err(Fault::Unfit(reason)) => unfit = unfit.or(Some(reason)),
        }
    }
    let reason = unfit.or(missing).expect("each installation had a fault");
    let major = if architecture < TURING { OLDEST } else { driver_major().min(NEWEST) };
    Err(Error::Runtime(format!(
        "CUDA is not available: {reason}; install the latest CUDA {major} toolkit, or run pip install --upgrade \
         cuda-pathfinder \"cuda-toolkit[cublas,cusolver,cusparse,nvjitlink,nvrtc]=={major}.*\""
    )))
}

/// NVRTC, and the architecture that it compiles for.
pub struct Compiler {
    pub nvrtc: Library,
    pub target: i32,
}

impl Compiler {
    /// It needs neither a GPU nor the other libraries.
    pub fn find(architecture: i32) -> Result<Self> {
        first_usable(architecture, |files| Self::load(files, architecture))
    }

    fn load(files: &ToolkitFiles, architecture: i32) -> Result<Self, Fault> {
        for file in &files.dependencies {
            // SAFETY: as in `open`. One that fails shows when the library that needs it is opened.
            unsafe { Library::open(file) };
        }
        let nvrtc = open("nvrtc", &files.nvrtc)?;
        let mut major = 0;
        let mut minor = 0;
        let mut count = 0;
        // SAFETY: the calls write one integer through each pointer, and then `count` of them.
        let known = unsafe {
            call!(nvrtc, nvrtcVersion(&mut major, &mut minor))?.check("nvrtcVersion")?;
            check_version("nvrtc", major)?;
            call!(nvrtc, nvrtcGetNumSupportedArchs(&mut count))?.check("nvrtcGetNumSupportedArchs")?;
            let mut known = vec![0; count as usize];
            call!(nvrtc, nvrtcGetSupportedArchs(known.as_mut_ptr()))?.check("nvrtcGetSupportedArchs")?;
            known
        };
        // Machine code also runs on later GPUs of the same major version.
        let runs_here = |sm: &i32| sm / 10 == architecture / 10 && *sm <= architecture;
        let target = known.into_iter().filter(runs_here).max().ok_or_else(|| {
            Fault::Unfit(format!(
                "NVRTC {major}.{minor} cannot compile for this GPU, which is sm_{architecture}"
            ))
        })?;
        Ok(Self { nvrtc, target })
    }
}

/// The libraries that the backend needs beside the driver.
pub struct Toolkit {
    pub compiler: Compiler,
    pub cublas: Library,
    pub cusparse: Library,
    pub cusolver: Library,
}

impl Toolkit {
    pub fn find(architecture: i32) -> Result<Self> {
        first_usable(architecture, |files| {
            let compiler = Compiler::load(files, architecture)?;
            let cublas = open("cublas", &files.cublas)?;
            let mut major = 0;
            // SAFETY: it writes the local.
            unsafe { call!(cublas, cublasGetProperty(libraryPropertyType::MAJOR_VERSION, &mut major)) }?
                .check("cublasGetProperty")?;
            check_version("cublas", major)?;
            let cusparse = open("cusparse", &files.cusparse)?;
            Ok(Self { compiler, cublas, cusparse, cusolver: open("cusolver", &files.cusolver)? })
        })
    }
}
