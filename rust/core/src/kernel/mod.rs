//! Vectorised loops over one tile, on one thread. Each is written once for all types and instruction sets.

pub mod dots;
pub mod gemm;
pub mod integer;
pub mod jacobi;
pub mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
pub mod prefetch;
pub mod quantize;
pub mod scatter;
pub mod simd;
pub mod systems;
pub mod tile;
pub mod transpose;
pub mod whole;
