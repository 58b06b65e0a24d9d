//! Compiling and launching kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::thread;

use cudarc::driver::sys::*;
use cudarc::nvrtc::sys::*;

use super::device::lock;
use super::{Compiler, Gpu, Status, call, checked};
use crate::base::{Element, Error, Result};
use crate::cuda::HOPPER;

/// The compiler recurses deeply, and expects at least a main thread's stack.
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// A file of kernels, specialised by macros.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Program {
    file: &'static str,
    macros: String,
}

/// The name of a type in the kernels.
pub fn type_name(element: Element) -> &'static str {
    match element {
        Element::Bool => "Bool",
        Element::U8 => "unsigned char",
        Element::I8 => "signed char",
        Element::U16 => "unsigned short",
        Element::I16 => "short",
        Element::U32 => "unsigned",
        Element::I32 => "int",
        Element::U64 => "unsigned long long",
        Element::I64 => "long long",
        Element::F16 => "Half",
        Element::BF16 | Element::WidenedF8 { .. } => unreachable!("bfloat16 is widened as it is uploaded"),
        Element::F32 => "float",
        Element::F64 => "double",
    }
}

impl Program {
    pub fn new(file: &'static str, stored: Element, real: Element) -> Self {
        Self { file, macros: String::new() }.with("STORED", type_name(stored)).with("REAL", type_name(real))
    }

    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.macros += &format!("#define {name} {value}\n");
        self
    }

    /// Machine code, which unlike PTX also loads on a driver that is older than the compiler.
    pub fn compile(&self, compiler: &Compiler) -> Result<Vec<u8>> {
        let body = match self.file {
            "cells" => include_str!("../kernels/cells.cu"),
            "lines" => include_str!("../kernels/lines.cu"),
            "single" => include_str!("../kernels/single.cu"),
            "double" => include_str!("../kernels/double.cu"),
            "eigen" => include_str!("../kernels/eigen.cu"),
            other => unreachable!("there is no file of kernels named {other}"),
        };
        let source = [&self.macros, include_str!("../kernels/common.cuh"), body].concat();
        let source = CString::new(source).expect("the source is text");
        // Before 12.6.2, NVRTC leaves its thread in the C locale, where Python's `open` fails on UTF-8.
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
            let compiling = builder.spawn_scoped(scope, || compiler.compile(&source));
            let compiling =
                compiling.map_err(|error| Error::Runtime(format!("cannot start NVRTC: {error}")))?;
            compiling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

impl Compiler {
    fn compile(&self, source: &CStr) -> Result<Vec<u8>> {
        let mut program = null_mut();
        // SAFETY: the program and its source are alive until it is destroyed, once.
        unsafe {
            call!(self.nvrtc, nvrtcCreateProgram(&mut program, source.as_ptr(), null(), 0, null(), null()))?
                .check("nvrtcCreateProgram")?;
            let code = self.machine_code(program);
            call!(self.nvrtc, nvrtcDestroyProgram(&mut program))?.check("nvrtcDestroyProgram")?;
            code
        }
    }

    /// # Safety
    /// The program must be alive.
    unsafe fn machine_code(&self, program: nvrtcProgram) -> Result<Vec<u8>> {
        let Self { nvrtc, target } = self;
        // Hopper's asynchronous products need the target that runs on nothing else.
        let suffix = if *target == HOPPER { "a" } else { "" };
        let architecture =
            CString::new(format!("--gpu-architecture=sm_{target}{suffix}")).expect("it is text");
        let options = [architecture.as_ptr(), c"--std=c++17".as_ptr()];
        let mut size = 0;
        // SAFETY: the caller's promise. Each buffer has the size that NVRTC asks for.
        unsafe {
            let status = call!(nvrtc, nvrtcCompileProgram(program, options.len() as i32, options.as_ptr()))?;
            if status != nvrtcResult::NVRTC_SUCCESS {
                call!(nvrtc, nvrtcGetProgramLogSize(program, &mut size))?.check("nvrtcGetProgramLogSize")?;
                let mut log = vec![0u8; size];
                call!(nvrtc, nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?
                    .check("nvrtcGetProgramLog")?;
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                return Err(Error::Runtime(format!("NVRTC cannot compile for sm_{target}: {log}")));
            }
            call!(nvrtc, nvrtcGetCUBINSize(program, &mut size))?.check("nvrtcGetCUBINSize")?;
            let mut code = vec![0u8; size];
            call!(nvrtc, nvrtcGetCUBIN(program, code.as_mut_ptr().cast()))?.check("nvrtcGetCUBIN")?;
            Ok(code)
        }
    }
}

/// The blocks of a launch, the threads of each, and its bytes of dynamic shared memory.
#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub blocks: [usize; 2],
    pub threads: [usize; 2],
    pub shared: usize,
    /// Whether all blocks must be resident at once, because they wait for each other.
    pub together: bool,
}

/// The parameters of a kernel, each as the 64-bit words of its value.
pub type Arguments<'a> = &'a [&'a [u64]];

impl Gpu {
    fn module(&self, program: &Program) -> Result<CUmodule> {
        let mut modules = lock(&self.device.modules);
        if let Some(&module) = modules.get(program) {
            return Ok(module as _);
        }
        let code = program.compile(&self.device.toolkit()?.compiler)?;
        let mut module = null_mut();
        // SAFETY: the image is NVRTC's output, and the driver copies it.
        unsafe { checked!(self.device, cuModuleLoadData(&mut module, code.as_ptr().cast()))? };
        modules.insert(program.clone(), module as usize);
        Ok(module)
    }

    /// Queues a kernel, unless it has no blocks.
    ///
    /// # Safety
    /// The arguments must be the kernel's parameters, and cover all memory that it touches in this launch.
    pub(in crate::cuda) unsafe fn launch(
        &self,
        program: &Program,
        name: &CStr,
        Launch { blocks, threads, shared, together }: Launch,
        arguments: Arguments,
    ) -> Result<()> {
        if blocks.contains(&0) {
            return Ok(());
        }
        let module = self.module(program)?;
        let mut kernel = null_mut();
        let mut pointers: Vec<*mut c_void> = arguments.iter().map(|words| words.as_ptr() as _).collect();
        let [x, y, across, down] = [blocks[0], blocks[1], threads[0], threads[1]]
            .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        let stream = self.stream().raw as _;
        let pointers = pointers.as_mut_ptr();
        // SAFETY: the caller's promise. Modules are never unloaded, and the driver copies the arguments.
        unsafe {
            checked!(self.device, cuModuleGetFunction(&mut kernel, module, name.as_ptr()))?;
            if shared > 0 {
                let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                checked!(self.device, cuFuncSetAttribute(kernel, limit, shared as i32))?;
            }
            if together {
                return checked!(
                    self.device,
                    cuLaunchCooperativeKernel(
                        kernel,
                        x,
                        y,
                        1,
                        across,
                        down,
                        1,
                        shared as u32,
                        stream,
                        pointers
                    )
                );
            }
            checked!(
                self.device,
                cuLaunchKernel(kernel, x, y, 1, across, down, 1, shared as u32, stream, pointers, null_mut())
            )
        }
    }
}
