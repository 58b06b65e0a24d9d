//! Arithmetic on eight independent numbers at once, so that one algorithm runs on eight small problems.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

/// Problems that are solved together.
pub const LANES: usize = 8;

/// One number of each problem. No operation mixes lanes. Code that uses it must be inlined into a kernel.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Lanes<S> {
    pub values: [f64; LANES],
    simd: S,
}

/// Evaluates an expression on each of the machine's vectors in the operands.
macro_rules! lanewise {
    ($simd:expr, $($name:ident = $operand:expr),+ => $value:expr) => {{
        let mut result = Lanes::splat($simd, 0.0);
        for (part, out) in cast_slice_mut::<f64, S::f64s>(&mut result.values).iter_mut().enumerate() {
            $(let $name = cast_slice::<f64, S::f64s>(&$operand.values)[part];)+
            *out = $value;
        }
        result
    }};
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self { values: [value; LANES], simd }
    }

    /// The same value in every lane.
    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.simd, value)
    }

    /// `self factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        lanewise!(self.simd, a = self, b = factor, c = term => self.simd.mul_add_e_f64s(a, b, c))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        lanewise!(self.simd, a = self => self.simd.abs_f64s(a))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        lanewise!(self.simd, a = self => self.simd.sqrt_f64s(a))
    }

    /// `if self > limit { then } else { otherwise }`.
    #[inline(always)]
    pub fn if_above(self, limit: Self, then: Self, otherwise: Self) -> Self {
        let simd = self.simd;
        lanewise!(simd, a = self, b = limit, c = then, d = otherwise
            => simd.select_f64s(simd.greater_than_f64s(a, b), c, d))
    }

    /// The greater, or `floor` in place of NaN.
    #[inline(always)]
    pub fn max(self, floor: Self) -> Self {
        self.if_above(floor, self, floor)
    }

    /// Whether every lane is +0.
    #[inline(always)]
    pub fn is_zero(self) -> bool {
        let mut bits = 0;
        for value in self.values {
            bits |= value.to_bits();
        }
        bits == 0
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:ident) => {
        impl<S: Simd> $trait for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanewise!(self.simd, a = self, b = other => self.simd.$instruction(a, b))
            }
        }
    };
}

operator!(Add, add, add_f64s);
operator!(Sub, sub, sub_f64s);
operator!(Mul, mul, mul_f64s);
operator!(Div, div, div_f64s);
