//! Float64 vectors on arm64, where every CPU has NEON.
//!
//! pulp's `f64x2` is a pair of scalars to the compiler, which keeps its halves in two registers and spills.

use std::arch::aarch64::*;
use std::ops::Range;

use bytemuck::cast;
use pulp::Simd;

use super::simd::{Real, conversions};
use crate::base::Element;

impl Real for f64 {
    type Vector<S: Simd> = float64x2_t;
    const ELEMENT: Element = Element::F64;

    conversions!();

    #[inline(always)]
    fn splat<S: Simd>(_: S, value: f64) -> float64x2_t {
        // SAFETY: NEON is part of arm64.
        unsafe { vdupq_n_f64(value) }
    }
    #[inline(always)]
    fn plus<S: Simd>(_: S, a: float64x2_t, b: float64x2_t) -> float64x2_t {
        // SAFETY: as above.
        unsafe { vaddq_f64(a, b) }
    }
    #[inline(always)]
    fn minus<S: Simd>(_: S, a: float64x2_t, b: float64x2_t) -> float64x2_t {
        // SAFETY: as above.
        unsafe { vsubq_f64(a, b) }
    }
    #[inline(always)]
    fn fma<S: Simd>(_: S, a: float64x2_t, b: float64x2_t, c: float64x2_t) -> float64x2_t {
        // SAFETY: as above.
        unsafe { vfmaq_f64(c, a, b) }
    }
    #[inline(always)]
    fn total<S: Simd>(_: S, a: float64x2_t) -> f64 {
        // SAFETY: as above.
        unsafe { vaddvq_f64(a) }
    }
    #[inline(always)]
    unsafe fn load_lanes<S: Simd>(_: S, from: *const f64, lanes: Range<usize>) -> float64x2_t {
        // SAFETY: the caller's promise.
        cast([0, 1].map(|lane| if lanes.contains(&lane) { unsafe { *from.wrapping_add(lane) } } else { 0.0 }))
    }
    #[inline(always)]
    unsafe fn store_first<S: Simd>(_: S, to: *mut f64, count: usize, value: float64x2_t) {
        for (lane, value) in cast::<_, [f64; 2]>(value).into_iter().enumerate().take(count) {
            // SAFETY: the caller's promise.
            unsafe { *to.add(lane) = value };
        }
    }
}
