//! The checked layer over the driver: devices, libraries, streams, memory, copies and compiled programs.

mod device;
mod gpu;
mod library;
mod matrix;
mod memory;
mod program;
mod status;
mod toolkit;
mod transfer;

pub use device::{Device, Stream, device_of, intake_stream};
pub use gpu::Gpu;
pub use library::Library;
pub(super) use library::call;
pub use matrix::{Matrix, View};
pub use program::{Arguments, Launch, Program, type_name};
pub(super) use status::checked;
pub use status::{Status, check_driver};
pub use toolkit::{Compiler, ToolkitFiles, suggest_toolkits};
