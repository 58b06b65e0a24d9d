//! Compiling and launching kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::*;
use cudarc::nvrtc::result::{compile_program, create_program, destroy_program, get_program_log};
use cudarc::nvrtc::sys::{nvrtcGetCUBIN, nvrtcGetCUBINSize, nvrtcProgram};

use super::device::lock;
use super::{Gpu, Status, checked};
use crate::base::{Element, Error, Result};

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
    pub fn compile(&self, architecture: i32) -> Result<Vec<u8>> {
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
        let program = create_program(&source, None).map_err(|error| Error::Runtime(error.to_string()))?;
        // SAFETY: the program and its source are alive until it is destroyed, once.
        unsafe {
            let code = machine_code(program, architecture);
            destroy_program(program).map_err(|error| Error::Runtime(error.to_string()))?;
            code
        }
    }
}

/// # Safety
/// The program must be alive.
unsafe fn machine_code(program: nvrtcProgram, architecture: i32) -> Result<Vec<u8>> {
    // Hopper's asynchronous products need the target that runs on nothing else.
    let suffix = if architecture == 90 { "a" } else { "" };
    let (options, mut size) =
        ([format!("--gpu-architecture=sm_{architecture}{suffix}"), "--std=c++17".into()], 0);
    // SAFETY: the caller's promise. The log ends in a zero, and the buffer has the size that NVRTC asks for.
    unsafe {
        if compile_program(program, &options).is_err() {
            let log = get_program_log(program).unwrap_or_else(|_| vec![0]);
            let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
            return Err(Error::Runtime(format!("NVRTC cannot compile for sm_{architecture}: {log}")));
        }
        nvrtcGetCUBINSize(program, &mut size).check("nvrtcGetCUBINSize")?;
        let mut code = vec![0u8; size];
        nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).check("nvrtcGetCUBIN")?;
        Ok(code)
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
        let (code, mut module) = (program.compile(self.device.architecture)?, null_mut());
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
        let (module, mut kernel) = (self.module(program)?, null_mut());
        let mut pointers: Vec<*mut c_void> = arguments.iter().map(|words| words.as_ptr() as _).collect();
        let [x, y, across, down] = [blocks[0], blocks[1], threads[0], threads[1]]
            .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        let (stream, pointers) = (self.stream().raw as _, pointers.as_mut_ptr());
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
