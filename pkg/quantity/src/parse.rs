//! Reads `<sign><digits>.<digits><suffix>` with no floating point.

use std::str::FromStr;

use crate::{BINARY_SUFFIXES, DECIMAL_SUFFIXES, Format, MAX_NANOS, NANOS_PER_UNIT, Quantity};

const MAX_LENGTH: usize = 256;

/// Why a text is not a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// It has no digit before its suffix.
    #[error("a quantity must start with a number")]
    NoNumber,
    /// What follows the number is no suffix or exponent.
    #[error("a quantity may end in n, u, m, k, M, G, T, P, E, Ki to Ei, or an exponent such as e6")]
    UnknownSuffix,
    /// It is over 256 bytes long.
    #[error("a quantity may have at most {MAX_LENGTH} characters")]
    TooLong,
    /// Its magnitude is over 10²⁷.
    #[error("a quantity may be at most 1e27")]
    OutOfRange,
}

impl FromStr for Quantity {
    type Err = ParseError;

    /// As in the API server, what is finer than 10⁻⁹ rounds away from zero, and a value with a
    /// binary suffix is capped at 2⁶³ − 1.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_LENGTH {
            return Err(ParseError::TooLong);
        }
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return Err(ParseError::NoNumber);
        }
        let (format, factor, exponent) = read_suffix(suffix).ok_or(ParseError::UnknownSuffix)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
        let point = whole.len() as i64 + i64::from(exponent) + 9;
        let nanos = match (format, multiply(digits, point, factor)) {
            (Format::Binary, nanos) => nanos.min(i128::from(i64::MAX) * NANOS_PER_UNIT),
            (_, nanos @ ..=MAX_NANOS) => nanos,
            _ => return Err(ParseError::OutOfRange),
        };
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, format })
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The format, and what the suffix multiplies by as `factor × 10^exponent`.
fn read_suffix(suffix: &str) -> Option<(Format, i128, i32)> {
    if let Some(power) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        Some((Format::Decimal, 1, 3 * power as i32 - 9))
    } else if let Some(power) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        Some((Format::Binary, 1 << (10 * power), 0))
    } else {
        Some((Format::Exponent, 1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
    }
}

/// `factor` times the number whose decimal point comes after `point` of `digits`, rounded up and
/// saturating. The point may lie before the first digit only if `factor` is 1.
fn multiply(
    digits: impl DoubleEndedIterator<Item = i128> + Clone,
    point: i64,
    factor: i128,
) -> i128 {
    let count = digits.clone().count() as i64;
    let whole_count = point.clamp(0, count);
    let whole = digits.clone().take(whole_count as usize);
    let whole = whole.fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add(digit));
    let padding = 10_i128.saturating_pow((point - count).clamp(0, 40) as u32);

    // Long multiplication, so that any number of decimals is exact.
    let (mut carry, mut inexact) = (0, false);
    for digit in digits.rev().take((count - whole_count) as usize) {
        let product = digit * factor + carry;
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    whole.saturating_mul(padding).saturating_mul(factor).saturating_add(carry + i128::from(inexact))
}
