//! The instruction sets that kernels are compiled for. One is picked at run time.

use pulp::{Arch, WithSimd};

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Arch);

impl InstructionSet {
    /// The fastest one.
    pub fn widest() -> Self {
        Self(Arch::new())
    }

    /// All of them with their names, fastest first.
    pub fn available() -> Vec<(&'static str, Self)> {
        [
            #[cfg(target_arch = "x86_64")]
            ("avx512", pulp::x86::V4::try_new().map(Arch::V4)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", pulp::x86::V3::try_new().map(Arch::V3)),
            #[cfg(target_arch = "aarch64")]
            ("neon", pulp::aarch64::Neon::try_new().map(Arch::Neon)),
            ("scalar", Some(Arch::Scalar)),
        ]
        .into_iter()
        .filter_map(|(name, arch)| Some((name, Self(arch?))))
        .collect()
    }

    /// The set with vectors half as wide, and their size in bytes, where this CPU has one.
    pub(crate) fn halved(self) -> Option<(Self, usize)> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(simd) => Some((Self(Arch::V3(*simd)), 32)),
            _ => None,
        }
    }

    /// Runs an `#[inline(always)]` closure, which the compiler vectorises for this set. The bound makes it
    /// a plain `FnOnce`: any other kind would be called through a shim that is not inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, closure: impl FnOnce() -> R) -> R {
        self.0.dispatch(closure)
    }

    /// Runs a kernel on this set.
    #[inline(always)]
    pub(crate) fn dispatch<K: WithSimd>(self, kernel: K) -> K::Output {
        self.0.dispatch(kernel)
    }
}
