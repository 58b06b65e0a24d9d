//! The types that values are stored in, and those that they are multiplied in.

use half::{bf16, f16};

/// The type of the stored values.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    /// A float of at most 8 bits that was widened to bfloat16, which holds every such value.
    WidenedF8 {
        fraction_bits: u8,
    },
    F32,
    F64,
}

impl Element {
    /// Bytes per value.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 | Self::WidenedF8 { .. } => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The precision of a model fitted on such values.
    pub fn precision(self) -> Precision {
        match self {
            Self::F16 | Self::BF16 | Self::WidenedF8 { .. } | Self::F32 => Precision::Single,
            _ => Precision::Double,
        }
    }

    /// Whether all values are whole numbers.
    pub(crate) fn is_integer(self) -> bool {
        self.precision() == Precision::Double && self != Self::F64
    }

    /// Whether some values have more digits than float32 holds.
    pub(crate) fn exceeds_float32(self) -> bool {
        self.size() >= 4 && self != Self::F32
    }

    /// The relative rounding that storing a value may have caused.
    pub fn epsilon(self) -> f64 {
        match self {
            Self::F16 => f16::EPSILON.into(),
            Self::BF16 => bf16::EPSILON.into(),
            Self::WidenedF8 { fraction_bits } => 0.5f64.powi(fraction_bits.into()),
            _ => self.precision().epsilon(),
        }
    }
}

/// The floating-point type in which a pass multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// float32. Long sums are still carried in float64.
    Single,
    /// float64.
    Double,
}

impl Precision {
    /// Bytes in a number.
    pub fn size(self) -> usize {
        match self {
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    /// The spacing of numbers next to 1.
    pub fn epsilon(self) -> f64 {
        match self {
            Self::Single => f32::EPSILON.into(),
            Self::Double => f64::EPSILON,
        }
    }

    /// Mean squares within this factor of 1 are safe in every pass and solver.
    pub(crate) fn safe_range(self) -> f64 {
        match self {
            Self::Single => 1e20,
            Self::Double => 1e60,
        }
    }

    /// Whether products neither overflow nor vanish at this mean square.
    pub(crate) fn holds_square(self, mean_square: f64) -> bool {
        (self.safe_range().recip()..=self.safe_range()).contains(&mean_square)
    }

    /// The relative accuracy of each squared singular value that a model of this precision promises.
    pub fn promise(self) -> f64 {
        match self {
            Self::Single => 1e-4,
            Self::Double => 1e-7,
        }
    }
}
