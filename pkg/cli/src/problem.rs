//! What is wrong with the input, and where.

use std::fmt;

use crate::terminal;

/// One fault, shown as `FILE:LINE: KIND NAME: FIELD: CAUSE` without the parts that are unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub(crate) place: Option<Place>,
    pub(crate) object: String,
    pub(crate) field: String,
    pub(crate) cause: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) file: String,
    pub(crate) line: Option<usize>,
}

impl Problem {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), ..Self::default() }
    }

    pub(crate) fn in_file(file: &str, line: Option<usize>, cause: impl ToString) -> Self {
        Self { place: Some(Place { file: file.to_owned(), line }), ..Self::new(cause) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_ref().map(Place::to_string).unwrap_or_default();
        for part in [&place, &self.object, &self.field].into_iter().filter(|part| !part.is_empty())
        {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.cause)
    }
}

/// Gathers problems, so that one run tells of all of them.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) errors: Vec<Problem>,
    pub(crate) warnings: Vec<Problem>,
}

impl Report {
    /// Prints the warnings, and fails with the errors if there are any. Whoever gave no `result`
    /// has reported why.
    pub(crate) fn finish<T>(mut self, result: Option<T>) -> anyhow::Result<T> {
        self.warnings.sort();
        self.warnings.dedup();
        self.warnings.iter().for_each(terminal::warn);
        self.errors.sort();
        self.errors.dedup();
        result.filter(|_| self.errors.is_empty()).ok_or_else(|| Problems(self.errors).into())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the input has {} problems", .0.len())]
pub(crate) struct Problems(pub(crate) Vec<Problem>);
