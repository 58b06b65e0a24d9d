//! The kinds of CPU that kernels are compiled for, each with its integer products and block sizes. One is picked
//! at run time.

use pulp::{Arch, WithSimd};

/// The integer instructions that beat floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integers {
    None,
    /// `vpmaddwd` for int16 and `vpmaddubsw` for small bytes, each followed by an addition.
    #[cfg(target_arch = "x86_64")]
    MultiplyAdd,
    /// `vpdpwssd` for int16 and `vpdpbusd` for bytes.
    #[cfg(target_arch = "x86_64")]
    Vnni,
    /// `udot` for bytes. Arm's 16-bit `smlal` is no faster than floats.
    #[cfg(target_arch = "aarch64")]
    Udot,
}

/// How a matrix product is cut for the caches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    /// Terms summed in registers before C is touched.
    pub depth: usize,
    /// Bytes of each term's column of A that meet all of B before the next do.
    pub band_bytes: usize,
}

impl Blocking {
    /// With 32 registers a block does enough arithmetic to stream both factors from the second-level cache.
    pub const STREAMING: Self = Self { depth: 256, band_bytes: 1 << 30 };
    /// With 16 it does not. A strip of B takes half of a 32 KB first-level cache, and a band of A under half of a
    /// 512 KB second-level one.
    #[cfg(target_arch = "x86_64")]
    const CACHED: Self = Self { depth: 128, band_bytes: 1536 };
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet {
    pub(crate) arch: Arch,
    pub(crate) integers: Integers,
    pub(crate) blocking: Blocking,
}

impl InstructionSet {
    /// The record of each kind of CPU, fastest first, for those whose instructions this one has.
    fn kinds() -> impl Iterator<Item = (&'static str, Self)> {
        #[cfg(target_arch = "x86_64")]
        let table = {
            let (v4, v3) = (pulp::x86::V4::try_new().map(Arch::V4), pulp::x86::V3::try_new().map(Arch::V3));
            let v4_vnni = v4.filter(|_| is_x86_feature_detected!("avx512vnni"));
            let v3_vnni = v3.filter(|_| is_x86_feature_detected!("avxvnni"));
            [
                ("avx512vnni", v4_vnni, Integers::Vnni, Blocking::STREAMING),
                ("avx512", v4, Integers::MultiplyAdd, Blocking::STREAMING),
                ("avxvnni", v3_vnni, Integers::Vnni, Blocking::CACHED),
                ("avx2", v3, Integers::MultiplyAdd, Blocking::CACHED),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        let table = {
            let neon = pulp::aarch64::Neon::try_new().map(Arch::Neon);
            let dotprod = neon.filter(|_| std::arch::is_aarch64_feature_detected!("dotprod"));
            [
                ("dotprod", dotprod, Integers::Udot, Blocking::STREAMING),
                ("neon", neon, Integers::None, Blocking::STREAMING),
            ]
        };
        #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
        let table = [];
        table
            .into_iter()
            .chain([("scalar", Some(Arch::Scalar), Integers::None, Blocking::STREAMING)])
            .filter_map(|(name, arch, integers, blocking)| {
                Some((name, Self { arch: arch?, integers, blocking }))
            })
    }

    /// The fastest one.
    pub fn widest() -> Self {
        Self::kinds().next().expect("every CPU has scalars").1
    }

    /// All of them with their names, fastest first.
    pub fn available() -> Vec<(&'static str, Self)> {
        Self::kinds().collect()
    }

    /// The set with vectors half as wide, and their size in bytes, where this CPU has one. It sums in the same order.
    pub(crate) fn halved(self) -> Option<(Self, usize)> {
        match self.arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(simd) => {
                Some((Self { arch: Arch::V3(*simd), integers: Integers::MultiplyAdd, ..self }, 32))
            }
            _ => None,
        }
    }

    /// The set for products whose B is at most a cache line wide, and so fits any cache at full depth.
    pub(crate) fn for_thin_products(self) -> Self {
        Self { blocking: Blocking::STREAMING, ..self }
    }

    /// Runs an `#[inline(always)]` closure, which the compiler vectorises for this set. The bound makes it
    /// a plain `FnOnce`: any other kind would be called through a shim that is not inlined.
    #[inline(always)]
    pub(crate) fn run<R>(self, closure: impl FnOnce() -> R) -> R {
        self.arch.dispatch(closure)
    }

    /// Runs a kernel on this set.
    #[inline(always)]
    pub(crate) fn dispatch<K: WithSimd>(self, kernel: K) -> K::Output {
        self.arch.dispatch(kernel)
    }
}
