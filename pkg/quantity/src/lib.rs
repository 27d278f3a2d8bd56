//! Kubernetes resource quantities, exact and in canonical form.
//!
//! ```
//! use machinist_quantity::Quantity;
//!
//! let memory: Quantity = "1.5Gi".parse()?;
//! assert_eq!(memory.to_string(), "1536Mi");
//! assert_eq!(memory.units(), 1_610_612_736);
//! assert_eq!(memory, "1610612736".parse()?);
//! # Ok::<(), machinist_quantity::ParseError>(())
//! ```

#![warn(missing_docs)]

mod parse;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;

pub use parse::ParseError;

const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_UNIT: i128 = 1_000_000_000;
const MAX_NANOS: i128 = 10_i128.pow(27) * NANOS_PER_UNIT;

/// Powers of 1000, from 10⁻⁹.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Powers of 1024, from 1.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The family of suffixes that a quantity was written with, and is printed with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// `500m`, `2`, `1G`.
    #[default]
    Decimal,
    /// `512Mi`.
    Binary,
    /// `5e8`.
    Exponent,
}

/// An amount of at most 10²⁷ units either way, exact to 10⁻⁹ as in the API server.
///
/// Comparisons are by value and ignore the format. [`Display`](fmt::Display) gives the canonical
/// spelling: an integer, with the largest suffix of its format that loses nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    format: Format,
}

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self::from_units(0, Format::Decimal);

    /// So many bytes or cores. Saturates at the ends of the range.
    pub const fn from_units(units: i128, format: Format) -> Self {
        Self::from_nanos(units.saturating_mul(NANOS_PER_UNIT), format)
    }

    /// So many thousandths. Saturates at the ends of the range.
    pub const fn from_millis(millis: i128, format: Format) -> Self {
        Self::from_nanos(millis.saturating_mul(NANOS_PER_MILLI), format)
    }

    const fn from_nanos(nanos: i128, format: Format) -> Self {
        let nanos = if nanos.unsigned_abs() > MAX_NANOS as u128 {
            MAX_NANOS * nanos.signum()
        } else {
            nanos
        };
        Self { nanos, format }
    }

    /// The value in whole units, rounded away from zero.
    pub fn units(self) -> i128 {
        self.rounded_to(NANOS_PER_UNIT)
    }

    /// The value in thousandths, rounded away from zero.
    pub fn millis(self) -> i128 {
        self.rounded_to(NANOS_PER_MILLI)
    }

    fn rounded_to(self, step: i128) -> i128 {
        (self.nanos + self.nanos.signum() * (step - 1)) / step
    }

    /// The family of suffixes that it prints with.
    pub fn format(self) -> Format {
        self.format
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let is_whole_and_large = self.nanos % NANOS_PER_UNIT == 0 && self.units().abs() >= 1024;
        match self.format {
            Format::Binary if is_whole_and_large => {
                let (number, power) = factor_out(self.units(), 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{number}{}", BINARY_SUFFIXES[power])
            }
            Format::Binary | Format::Decimal => {
                let (number, power) = factor_out(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{number}{}", DECIMAL_SUFFIXES[power])
            }
            Format::Exponent => match factor_out(self.nanos, 1000, usize::MAX) {
                (number, 3) => write!(f, "{number}"),
                (number, power) => write!(f, "{number}e{}", 3 * power as i32 - 9),
            },
        }
    }
}

/// Writes a non-zero `number` as `n × baseᵖ`, with the largest `p` up to `max_power`.
fn factor_out(mut number: i128, base: i128, max_power: usize) -> (i128, usize) {
    let mut power = 0;
    while power < max_power && number % base == 0 {
        number /= base;
        power += 1;
    }
    (number, power)
}
