//! One document through serde-saphyr, into a small tree that knows its lines.
//!
//! serde-saphyr does the syntax, anchors, tags and limits. Two things are left for [`Node`] to
//! decide, since kubectl decides them differently: what an unquoted scalar is (`nO` is text, `089`
//! a number), and which keys `<<` replaces.
//!
//! [`Node`]: crate::Node

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    DefaultMessageFormatter, DuplicateKeyPolicy, MergeKeyPolicy, MessageFormatter,
    NonFiniteFloatPolicy, Spanned, Tagged,
};

use crate::Error;

const MAX_DEPTH: usize = 100;
/// Keys and values in one file. Real files have one for every 20 bytes or more.
const MAX_NODES: usize = 4_000_000;
/// The text that the aliases of one file may add to it.
const MAX_ALIAS_BYTES: usize = 32 << 20;
/// The keys and values that the aliases of one document may add to it.
const MAX_ALIAS_NODES: usize = 250_000;
/// The text of one file that may be parsed again, for comments that lack a space before them.
const MAX_REPARSED_BYTES: usize = 16 << 20;

/// A value in 24 bytes, where a `serde_json::Value` takes 700 for the smallest mapping.
#[derive(Debug)]
pub(crate) enum Stored {
    /// An unquoted scalar, by its place in the document's text.
    Plain {
        line: u32,
        start: u32,
        end: u32,
    },
    Text {
        line: u32,
        text: Box<str>,
    },
    /// A scalar that has a tag and is not text, such as `!!int "1"`.
    Tagged {
        line: u32,
        value: Box<Value>,
    },
    Sequence {
        line: u32,
        items: Box<[Self]>,
    },
    Mapping {
        line: u32,
        entries: Box<[(Self, Self)]>,
    },
}

/// What the rest of a file's documents may hold, once their aliases are expanded.
pub(crate) struct Allowance {
    pub(crate) nodes: usize,
    pub(crate) bytes: usize,
    reparsed_bytes: usize,
    /// Set when a document passed a limit, which ends the reading of the file.
    pub(crate) is_exceeded: bool,
}

impl Allowance {
    pub(crate) fn for_file(text: &str) -> Self {
        Self {
            nodes: MAX_NODES,
            bytes: text.len() + MAX_ALIAS_BYTES,
            reparsed_bytes: MAX_REPARSED_BYTES,
            is_exceeded: false,
        }
    }
}

/// Parses a text of one document. Lines are counted from its start.
///
/// kubectl takes `"a"# note`, and serde-saphyr does not, so the text is given the missing space.
pub(crate) fn parse(text: &mut String, allowance: &mut Allowance) -> Result<Stored, Error> {
    loop {
        let error = match serde_saphyr::from_str_with_options(text, options(allowance)) {
            Ok(root) => return Ok(root),
            Err(error) => error,
        };
        if let Some(at) = unspaced_comment(text, &error)
            && let Some(left) = allowance.reparsed_bytes.checked_sub(text.len())
        {
            allowance.reparsed_bytes = left;
            text.insert(at, ' ');
            continue;
        }
        let line = error.location().map_or(1, |location| location.line().max(1) as usize);
        let limit = exceeded_limit(error.original_error());
        allowance.is_exceeded = limit.is_some();
        return Err(Error::at(line, limit.unwrap_or_else(|| cause(error.original_error()))));
    }
}

/// The offset of the `#`, if the error is that no space comes before it.
fn unspaced_comment(text: &str, error: &serde_saphyr::Error) -> Option<usize> {
    let location = error.location()?;
    let lines = text.split_inclusive('\n').take((location.line() as usize).checked_sub(1)?);
    let start: usize = lines.map(str::len).sum();
    let (at, c) = text[start..].char_indices().nth((location.column() as usize).checked_sub(1)?)?;
    let is_cause = cause(error.original_error()).starts_with("comments must be separated");
    (c == '#' && is_cause).then_some(start + at)
}

fn options(allowance: &Allowance) -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: allowance.nodes,
            max_total_scalar_bytes: allowance.bytes,
            max_recorded_anchor_events: 2 * MAX_ALIAS_NODES,
            // The limits above cover these.
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_NODES },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        legacy_octal_numbers: true,
        block_scalar_indent_at_least_one: true,
        with_snippet: false,
    }
}

fn exceeded_limit(error: &serde_saphyr::Error) -> Option<String> {
    let is_alias = matches!(error, serde_saphyr::Error::AliasReplayLimitExceeded { .. });
    Some(match error.budget_breach() {
        None if !is_alias => return None,
        Some(BudgetBreach::Depth { .. }) => format!("nested more than {MAX_DEPTH} levels deep"),
        Some(BudgetBreach::Nodes { .. }) => format!("more than {MAX_NODES} keys and values"),
        Some(BudgetBreach::Anchors { anchors }) => format!("more than {} anchors", anchors - 1),
        _ => format!(
            "aliases expand to more than {} MiB or {MAX_ALIAS_NODES} keys and values",
            MAX_ALIAS_BYTES >> 20
        ),
    })
}

fn cause(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error::{
        MultipleDocuments, RecursiveReferencesRequireWeakTypes, UnknownAnchor,
    };
    match error {
        MultipleDocuments { .. } => "a new document must follow a line that holds only ---".into(),
        UnknownAnchor { .. } | RecursiveReferencesRequireWeakTypes { .. } => {
            "an alias such as *a must follow a complete &a; quote text that starts with *".into()
        }
        _ => DefaultMessageFormatter.format_message(error).into_owned(),
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Tagged(content, tag), defined, .. } =
            Spanned::<Tagged<Content>>::deserialize(deserializer)?;
        // No file is larger than 64 MiB, so these fit.
        let line = defined.line().max(1) as u32;
        let start = defined.span().byte_offset().unwrap_or(0) as u32;
        let length = defined.span().byte_len().unwrap_or(0) as u32;
        let plain = Self::Plain { line, start, end: start + length };
        Ok(match content {
            // The span of any other scalar also holds quotes or line ends.
            Content::Verbatim(text) if tag.is_none() && text.len() == length as usize => plain,
            Content::Verbatim(text) => Self::Text { line, text: text.into() },
            Content::Text(text) => Self::Text { line, text },
            Content::Typed(_) if tag.is_none() => plain,
            Content::Typed(value) => Self::Tagged { line, value: Box::new(value) },
            Content::Sequence(items) => Self::Sequence { line, items },
            Content::Mapping(entries) => Self::Mapping { line, entries },
        })
    }
}

enum Content<'de> {
    Verbatim(&'de str),
    Text(Box<str>),
    Typed(Value),
    Sequence(Box<[Stored]>),
    Mapping(Box<[(Stored, Stored)]>),
}

impl<'de> Deserialize<'de> for Content<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Content::Typed(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Content::Typed(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Content::Typed(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Content::Typed(value.into()))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Self::Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Self::Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Content::Typed(crate::resolve::whole_or_float(value).into()))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Content::Verbatim(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Content::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let items = std::iter::from_fn(|| source.next_element().transpose());
        items.collect::<Result<_, _>>().map(Content::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let entries = std::iter::from_fn(|| source.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Content::Mapping)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_may_use_only_what_the_earlier_ones_left() {
        let allowance = &mut Allowance { nodes: 3, ..Allowance::for_file("") };
        assert!(crate::Document::parse("[a]\n".into(), 0, allowance).is_ok());
        let error = crate::Document::parse("[a]\n".into(), 2, allowance).unwrap_err();
        assert_eq!(error, Error::at(3, "more than 4000000 keys and values"));
    }
}
