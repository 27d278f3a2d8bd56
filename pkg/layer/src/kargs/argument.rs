//! One kernel argument, as the kernel and bootc parse it.

use std::hash::{Hash, Hasher};

use crate::StepResult;

/// Two arguments are equal if bootc takes them for repeats: it ignores the outer quotes, and the
/// difference between `-` and `_` in a key.
#[derive(Clone, Debug)]
pub(super) struct Argument {
    text: String,
    key: String,
    value: Option<String>,
}

impl Argument {
    pub(super) fn new(text: String) -> Self {
        let inner = text.strip_prefix('"').unwrap_or(&text);
        let inner = inner.strip_suffix('"').unwrap_or(inner);
        let (key, value) = match inner.split_once('=') {
            Some((key, value)) => (key, Some(value.strip_prefix('"').unwrap_or(value).into())),
            None => (inner, None),
        };
        Self { key: key.replace('-', "_"), value, text }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The key, with `_` for each `-`.
    pub(super) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }
}

impl PartialEq for Argument {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.value) == (&other.key, &other.value)
    }
}

impl Eq for Argument {}

impl Hash for Argument {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.key, &self.value).hash(state);
    }
}

/// Splits at white space outside double quotes. The quotes stay.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    let is_gap = move |c: char| {
        in_quotes ^= c == '"';
        !in_quotes && c.is_ascii_whitespace()
    };
    text.split(is_gap).filter(|word| !word.is_empty())
}

/// The [`words`] of an item that a boot entry can hold.
pub(super) fn split(item: &str) -> StepResult<Vec<Argument>> {
    let words: Vec<_> = words(item).collect();
    if item.matches('"').count() % 2 == 1 {
        Err("a double quote is not closed, and would swallow the arguments after it".into())
    } else if words.iter().any(|word| word.contains(char::is_control)) {
        Err("a boot entry cannot hold a control character".into())
    } else {
        Ok(words.into_iter().map(|word| Argument::new(word.into())).collect())
    }
}

/// Splits `text` after the digits at its start.
pub(super) fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_digit(radix)).unwrap_or(text.len()))
}
