//! The part of CEL that our CRDs use. A whole interpreter would add megabytes to the binary.

use regex::Regex;
use serde_json::Value;

/// Whether `rule` holds for a new object's `value`. `None` if the rule is not understood, which a
/// test rules out for the kinds that commands read.
pub(super) fn holds(rule: &str, value: &Value) -> Option<bool> {
    rule.split(" && ").try_fold(true, |all, term| Some(term_holds(term, value)? && all))
}

fn term_holds(term: &str, value: &Value) -> Option<bool> {
    if let Some(negated) = term.strip_prefix('!') {
        return term_holds(negated, value).map(|holds| !holds);
    }
    // `a in [b, oldSelf.?a.orValue(b)]` lets a stored object keep its value. A new one needs `b`.
    if let Some((field, list)) = term.split_once(" in [") {
        let (other, kept) = list.split_once(", ")?;
        let expected = format!("oldSelf.?{}.orValue({other})]", field.strip_prefix("self.")?);
        return (kept == expected).then_some(select(field, value)? == select(other, value)?);
    }
    if let Some(number) = value.as_i64() {
        let (operator, other) = term.strip_prefix("self ")?.split_once(' ')?;
        let other: i64 = other.parse().ok()?;
        return match operator {
            "!=" => Some(number != other),
            "<=" => Some(number <= other),
            ">=" => Some(number >= other),
            _ => None,
        };
    }
    let text = value.as_str()?;
    if term == "self == self.trim()" {
        return Some(text == text.trim());
    }
    if let Some(other) = term.strip_prefix("self != ") {
        return Some(text != literal(other)?);
    }
    let (function, argument) = term.strip_prefix("self.")?.strip_suffix(')')?.split_once('(')?;
    let argument = literal(argument)?;
    match function {
        "contains" => Some(text.contains(argument)),
        "endsWith" => Some(text.ends_with(argument)),
        "matches" => matches(argument, text),
        "startsWith" => Some(text.starts_with(argument)),
        _ => None,
    }
}

fn select<'a>(path: &str, value: &'a Value) -> Option<&'a Value> {
    Some(path.strip_prefix("self.")?.split('.').fold(value, |value, key| &value[key]))
}

/// A string in single quotes, with no escapes.
fn literal(source: &str) -> Option<&str> {
    source.strip_prefix('\'')?.strip_suffix('\'').filter(|text| !text.contains(['\'', '\\']))
}

/// Whether a pattern in Go's syntax matches any part of `text`. `None` if it does not compile.
pub(super) fn matches(pattern: &str, text: &str) -> Option<bool> {
    // To Go this is a literal bracket, and to the regex crate the start of a nested class.
    Some(Regex::new(&pattern.replace("[[]", r"\[")).ok()?.is_match(text))
}
