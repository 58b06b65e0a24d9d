//! The vector operations of both float types under one set of names.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::NdFloat;
use pulp::{MemMask, Simd};

use crate::base::Element;

/// Defines `fn name(set: InstructionSet, ...)` from a body that is generic over `simd: S`.
macro_rules! kernel {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident<$($generic:ident: $bound:path),*>(
            $simd:ident: S $(, $argument:ident: $type:ty)* $(,)?
        ) $(-> $output:ty)? $body:block
    ) => {
        $(#[$attribute])*
        $visibility fn $name<$($generic: $bound),*>(
            set: $crate::base::InstructionSet $(, $argument: $type)*
        ) $(-> $output)? {
            #[inline(always)]
            fn body<S: pulp::Simd, $($generic: $bound),*>($simd: S $(, $argument: $type)*) $(-> $output)? $body

            #[allow(non_camel_case_types)]
            struct Call<$($argument),*>($($argument),*);

            #[allow(unused_parens)]
            impl<$($generic: $bound),*> pulp::WithSimd for Call<$($type),*> {
                type Output = ($($output)?);

                #[inline(always)]
                fn with_simd<S: pulp::Simd>(self, simd: S) -> Self::Output {
                    let Call($($argument),*) = self;
                    body::<S, $($generic),*>(simd $(, $argument)*)
                }
            }

            set.dispatch(Call($($argument),*))
        }
    };
}
pub(crate) use kernel;

/// A loop of at most 8 turns with a constant bound, written out. An array of vectors stays in registers only
/// if every index into it is a constant, and the compiler does not unroll long bodies by itself.
macro_rules! unrolled {
    (for $index:ident in 0..$count:tt $body:block) => {
        const { assert!($count <= 8) };
        unrolled!(@ $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $index:ident, $count:tt, $body:block, $($turn:literal)*) => {{
        $(if const { usize::checked_sub($count, $turn + 1).is_some() } {
            let $index: usize = $turn % $count;
            $body
        })*
    }};
}
pub(crate) use unrolled;

mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// `f32` or `f64`. Unsafe code trusts its sizes and its loads, so no other type can implement it.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Real: NdFloat + Pod + sealed::Sealed {
    #[doc(hidden)]
    type Vector<S: Simd>: Pod;
    /// The matching stored type.
    const ELEMENT: Element;

    /// The nearest value.
    fn of(value: f64) -> Self;
    /// The same value as a float64.
    fn widen(self) -> f64;

    #[doc(hidden)]
    fn of_small(value: i32) -> Self;
    #[doc(hidden)]
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    #[doc(hidden)]
    fn plus<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    #[doc(hidden)]
    fn minus<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// `a b + c`.
    #[doc(hidden)]
    fn fma<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>, c: Self::Vector<S>) -> Self::Vector<S>;
    #[doc(hidden)]
    fn total<S: Simd>(simd: S, a: Self::Vector<S>) -> Self;
    /// Loads these lanes, which must be readable, and zeroes the others.
    #[doc(hidden)]
    unsafe fn load_lanes<S: Simd>(simd: S, from: *const Self, lanes: Range<usize>) -> Self::Vector<S>;
    /// Stores `count` lanes, which must be writable.
    #[doc(hidden)]
    unsafe fn store_first<S: Simd>(simd: S, to: *mut Self, count: usize, value: Self::Vector<S>);
}

macro_rules! conversions {
    () => {
        #[inline(always)]
        fn of(value: f64) -> Self {
            value as Self
        }
        #[inline(always)]
        fn widen(self) -> f64 {
            self.into()
        }
        #[inline(always)]
        fn of_small(value: i32) -> Self {
            value as Self
        }
    };
}
#[cfg(target_arch = "aarch64")]
pub(super) use conversions;

macro_rules! real {
    (
        $float:ty, $element:ident, $vector:ident, $splat:ident, $add:ident, $sub:ident, $fma:ident,
        $sum:ident, $mask:ident, $load:ident, $store:ident
    ) => {
        impl Real for $float {
            type Vector<S: Simd> = S::$vector;
            const ELEMENT: Element = Element::$element;

            conversions!();

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }
            #[inline(always)]
            fn plus<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }
            #[inline(always)]
            fn minus<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$sub(a, b)
            }
            #[inline(always)]
            fn fma<S: Simd>(simd: S, a: S::$vector, b: S::$vector, c: S::$vector) -> S::$vector {
                simd.$fma(a, b, c)
            }
            #[inline(always)]
            fn total<S: Simd>(simd: S, a: S::$vector) -> Self {
                simd.$sum(a)
            }
            #[inline(always)]
            unsafe fn load_lanes<S: Simd>(simd: S, from: *const Self, lanes: Range<usize>) -> S::$vector {
                // A bare mask makes pulp use the masked instruction, where it would call out of line.
                // SAFETY: the caller's promise.
                unsafe { simd.$load(MemMask::new(simd.$mask(lanes.start as _, lanes.end as _).mask()), from) }
            }
            #[inline(always)]
            unsafe fn store_first<S: Simd>(simd: S, to: *mut Self, count: usize, value: S::$vector) {
                // SAFETY: the caller's promise.
                unsafe { simd.$store(MemMask::new(simd.$mask(0, count as _).mask()), to, value) }
            }
        }
    };
}

real!(
    f32,
    F32,
    f32s,
    splat_f32s,
    add_f32s,
    sub_f32s,
    mul_add_e_f32s,
    reduce_sum_f32s,
    mask_between_m32s,
    mask_load_ptr_f32s,
    mask_store_ptr_f32s
);
#[cfg(not(target_arch = "aarch64"))]
real!(
    f64,
    F64,
    f64s,
    splat_f64s,
    add_f64s,
    sub_f64s,
    mul_add_e_f64s,
    reduce_sum_f64s,
    mask_between_m64s,
    mask_load_ptr_f64s,
    mask_store_ptr_f64s
);

/// Values in one vector.
#[inline(always)]
pub const fn lanes<S: Simd, T: Real>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// Loads up to one vector of the `count` values at `from`.
///
/// # Safety
/// That many values must be readable.
#[inline(always)]
pub unsafe fn load<S: Simd, T: Real>(simd: S, from: *const T, count: usize) -> T::Vector<S> {
    // SAFETY: the caller's promise.
    unsafe {
        if count >= lanes::<S, T>() {
            from.cast::<T::Vector<S>>().read_unaligned()
        } else {
            T::load_lanes(simd, from, 0..count)
        }
    }
}

/// Stores up to one vector of the `count` values at `to`.
///
/// # Safety
/// That many values must be writable.
#[inline(always)]
pub unsafe fn store<S: Simd, T: Real>(simd: S, to: *mut T, count: usize, value: T::Vector<S>) {
    // SAFETY: the caller's promise.
    unsafe {
        if count >= lanes::<S, T>() {
            to.cast::<T::Vector<S>>().write_unaligned(value)
        } else {
            T::store_first(simd, to, count, value)
        }
    }
}

/// The dot product of slices of equal length.
#[inline(always)]
pub fn dot<S: Simd, T: Real>(simd: S, a: &[T], b: &[T]) -> T {
    assert!(a.len() == b.len());
    let (lanes, mut at) = (lanes::<S, T>(), 0);
    // Four chains hide the latency of one.
    let mut sums = [T::splat(simd, T::zero()); 4];
    // SAFETY: each load is given the number of values that are left.
    unsafe {
        while at + 4 * lanes <= a.len() {
            for sum in &mut sums {
                *sum = T::fma(
                    simd,
                    load(simd, a.as_ptr().add(at), lanes),
                    load(simd, b.as_ptr().add(at), lanes),
                    *sum,
                );
                at += lanes;
            }
        }
        while at < a.len() {
            let left = a.len() - at;
            sums[0] = T::fma(
                simd,
                load(simd, a.as_ptr().add(at), left),
                load(simd, b.as_ptr().add(at), left),
                sums[0],
            );
            at += lanes;
        }
    }
    T::total(simd, T::plus(simd, T::plus(simd, sums[0], sums[1]), T::plus(simd, sums[2], sums[3])))
}

/// `y += factor x`.
#[inline(always)]
pub fn axpy<S: Simd, T: Real>(simd: S, y: &mut [T], factor: T, x: &[T]) {
    assert!(x.len() == y.len());
    let (factor, len, y) = (T::splat(simd, factor), x.len(), y.as_mut_ptr());
    for at in (0..len).step_by(lanes::<S, T>()) {
        // SAFETY: each access is given the number of values that are left.
        unsafe {
            let sum = T::fma(
                simd,
                factor,
                load(simd, x.as_ptr().add(at), len - at),
                load(simd, y.add(at), len - at),
            );
            store(simd, y.add(at), len - at, sum);
        }
    }
}
