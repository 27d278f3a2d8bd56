//! What is wrong with a config, and where.

use std::borrow::Cow;
use std::fmt;

/// One step into a JSON value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// A key of an object.
    Key(Cow<'static, str>),
    /// A position in a list.
    Index(usize),
}

impl From<&'static str> for Segment {
    fn from(key: &'static str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Segment {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// The way to a field, shown as `storage.files[0].mode`. The field itself may be absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldPath(pub Vec<Segment>);

impl FieldPath {
    /// This path, one step further.
    pub fn join(mut self, segment: impl Into<Segment>) -> Self {
        self.0.push(segment.into());
        self
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Key(key) if position == 0 => write!(f, "{}", key.escape_debug()),
            Segment::Key(key) => write!(f, ".{}", key.escape_debug()),
            Segment::Index(index) => write!(f, "[{index}]"),
        })
    }
}

/// An error or a warning about one field. It never quotes contents, URLs or password hashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// The field, from the root of the config.
    pub path: FieldPath,
    /// The cause.
    pub message: String,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// A config that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .errors.iter().map(FieldError::to_string).collect::<Vec<_>>().join("; "))]
pub struct Invalid {
    /// The first 100 errors.
    pub errors: Vec<FieldError>,
    /// The first 100 warnings. A misspelt key often explains an error.
    pub warnings: Vec<FieldError>,
}

pub(crate) const MAX_REPORTED: usize = 100;

/// Collects problems during a walk over a config.
#[derive(Default)]
pub(crate) struct FieldReport {
    /// The minor version of Ignition 3 that the config declares, and 0 for Ignition 2.
    pub(crate) minor: u8,
    /// Set while a 2.2 config still holds the repeats that its conversion folds.
    pub(crate) allow_repeats: bool,
    /// How many more bytes may be decoded to compare hashes. With `None`, no source is decoded.
    pub(crate) hash_budget: Option<u64>,
    /// The latest key that was ignored.
    pub(crate) last_unknown_key: Option<FieldPath>,
    here: FieldPath,
    errors: Vec<FieldError>,
    warnings: Vec<FieldError>,
}

impl FieldReport {
    pub(crate) fn at<T>(
        &mut self,
        step: impl Into<Segment>,
        visit: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.here.0.push(step.into());
        let result = visit(self);
        self.here.0.pop();
        result
    }

    pub(crate) fn error(&mut self, message: impl fmt::Display) {
        record(&mut self.errors, &self.here, message);
    }

    pub(crate) fn error_in(&mut self, path: &FieldPath, message: impl fmt::Display) {
        record(&mut self.errors, path, message);
    }

    /// Warns that the current key is ignored.
    pub(crate) fn ignore_key(&mut self, message: impl fmt::Display) {
        record(&mut self.warnings, &self.here, message);
        self.last_unknown_key = Some(self.here.clone());
    }

    /// Whether the current value is an item of the list with this key.
    pub(crate) fn is_item_of(&self, list: &str) -> bool {
        matches!(&self.here.0[..], [.., Segment::Key(key), Segment::Index(_)] if key.eq_ignore_ascii_case(list))
    }

    pub(crate) fn error_at(&mut self, step: impl Into<Segment>, message: impl fmt::Display) {
        self.at(step, |report| report.error(message));
    }

    /// Reports `message` on the field `key` unless `holds`.
    pub(crate) fn require(&mut self, key: &'static str, holds: bool, message: impl fmt::Display) {
        if !holds {
            self.error_at(key, message);
        }
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// The warnings, if there was no error.
    pub(crate) fn finish(self) -> Result<Vec<FieldError>, Invalid> {
        let Self { errors, warnings, .. } = self;
        if errors.is_empty() { Ok(warnings) } else { Err(Invalid { errors, warnings }) }
    }
}

fn record(problems: &mut Vec<FieldError>, path: &FieldPath, message: impl fmt::Display) {
    if problems.len() < MAX_REPORTED {
        problems.push(FieldError { path: path.clone(), message: message.to_string() });
    }
}
