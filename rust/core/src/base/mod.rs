//! What every other layer stands on: errors, memory, number types, threads, and how work is cut.

mod context;
mod cores;
mod element;
mod error;
mod instruction_set;
mod memory;
mod pool;
mod reduce;
mod threads;
mod timeline;

pub use context::{Context, Event, Observer};
pub use cores::available_cores;
pub use element::{Element, Precision};
pub(crate) use error::require;
pub use error::{Error, Result};
pub use instruction_set::InstructionSet;
pub(crate) use instruction_set::{Blocking, Integers};
pub use memory::{buffer, ensure_room, reserve, with_capacity, zeros};
pub(crate) use reduce::{Block, Stripes, blocks_of, chunks, no_scratch, split, task_len};
pub use timeline::{JobTime, Timeline};
