//! What go-yaml takes an unquoted scalar to be. The reader follows it and the emitter avoids it.

use serde_json::Number;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Plain {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text,
}

pub(crate) fn resolve(text: &str) -> Plain {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Plain::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Plain::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Plain::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Plain::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Plain::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Plain::Float(f64::NEG_INFINITY),
        _ if text.starts_with('.') && underscores_part_digits(text) => {
            float(&text.replace('_', "")).unwrap_or(Plain::Text)
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or(Plain::Text)
        }
        _ => Plain::Text,
    }
}

/// Whether some YAML 1.1 reader would take `text`, unquoted, for anything but a string.
pub(crate) fn needs_quotes(text: &str) -> bool {
    resolve(text) != Plain::Text || is_base_60(text) || timestamp(text).is_some()
}

/// kubectl sends `1e3` and `420.0` as integers.
pub(crate) fn whole_or_float(number: f64) -> Option<Number> {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        Some((number as i64).into())
    } else {
        Number::from_f64(number)
    }
}

fn underscores_part_digits(text: &str) -> bool {
    let digit_at = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    text.match_indices('_').all(|(at, _)| digit_at(at.wrapping_sub(1)) && digit_at(at + 1))
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Plain> {
    // go-yaml alone takes a sign after the prefix, and only after this one.
    if let Some(number) = text.strip_prefix("0b").and_then(|bits| i64::from_str_radix(bits, 2).ok())
    {
        return Some(Plain::Integer(number.into()));
    }
    let body = unsigned(text);
    let (radix, digits) = match body.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &body[2..]),
        [b'0', b'o' | b'O', ..] => (8, &body[2..]),
        [b'0', b'b' | b'B', ..] => (2, &body[2..]),
        [b'0', _, ..] => (8, &body[1..]),
        _ => (10, body),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    (body.len() == text.len() || i64::try_from(number).is_ok()).then_some(Plain::Integer(number))
}

fn float(text: &str) -> Option<Plain> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Plain::Float)
}

/// `12:30` or `1:02:03.5`.
fn is_base_60(text: &str) -> bool {
    let text = unsigned(text);
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let digits = |part: &str| part.bytes().all(|b| b.is_ascii_digit() || b == b'_');
    let below_60 =
        |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole
        .split_once(':')
        .is_some_and(|(first, rest)| digits(first) && rest.split(':').all(below_60))
        && digits(fraction)
}

/// `Some` if `text` is a date that exists, alone or with a time, in a layout that go-yaml knows.
fn timestamp(text: &str) -> Option<()> {
    let (year, rest) = field(text, 4, 4, 9999)?;
    let (month, rest) = field(rest.strip_prefix('-')?, 1, 2, 12)?;
    let days = match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    let (day, rest) = field(rest.strip_prefix('-')?, 1, 2, days)?;
    let rest = if rest.is_empty() {
        rest
    } else if let Some(time) = rest.strip_prefix(['T', 't']) {
        after_zone(after_time(time)?)?
    } else {
        after_time(rest.strip_prefix(' ')?.trim_start_matches(' '))?
    };
    (month > 0 && day > 0 && rest.is_empty()).then_some(())
}

fn after_time(text: &str) -> Option<&str> {
    let (_, rest) = field(text, 1, 2, 23)?;
    let (_, rest) = field(rest.strip_prefix(':')?, 1, 2, 59)?;
    let (_, rest) = field(rest.strip_prefix(':')?, 1, 2, 59)?;
    Some(match rest.as_bytes() {
        [b'.' | b',', b'0'..=b'9', ..] => {
            rest[1..].trim_start_matches(|c: char| c.is_ascii_digit())
        }
        _ => rest,
    })
}

fn after_zone(text: &str) -> Option<&str> {
    text.strip_prefix('Z').or_else(|| {
        let (_, rest) = field(text.strip_prefix(['+', '-'])?, 2, 2, 24)?;
        Some(field(rest.strip_prefix(':')?, 2, 2, 60)?.1)
    })
}

/// A number of `shortest` to `longest` digits, up to `largest`, and the text after it.
fn field(text: &str, shortest: usize, longest: usize, largest: u32) -> Option<(u32, &str)> {
    let length = text.bytes().take(longest).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    let number = digits.parse().ok()?;
    (length >= shortest && number <= largest).then_some((number, rest))
}
