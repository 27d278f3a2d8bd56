//! What is wrong with the input, and where.

use std::fmt;

use crate::terminal;

/// An error or a warning, shown as `FILE:LINE: KIND NAME: FIELD: CAUSE` without the parts that are unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Finding {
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

impl Finding {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), ..Self::default() }
    }

    /// A finding that no one object causes. `pool` is empty if it is not known.
    pub(crate) fn of_pool(pool: &str, cause: impl ToString) -> Self {
        let object = if pool.is_empty() { String::new() } else { format!("pool {pool}") };
        Self { object, ..Self::new(cause) }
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

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_ref().map(Place::to_string).unwrap_or_default();
        for part in [&place, &self.object, &self.field].into_iter().filter(|part| !part.is_empty())
        {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.cause)
    }
}

/// Gathers findings, so that one run tells of all of them.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) errors: Vec<Finding>,
    /// What is ignored or left out. These fail `check`.
    pub(crate) warnings: Vec<Finding>,
    /// Whether any warning makes [`finish`](Self::finish) fail.
    pub(crate) is_strict: bool,
}

impl Report {
    pub(crate) fn append(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
    }

    /// Makes warnings of the errors, for a command that can do its work in spite of them.
    pub(crate) fn tolerated(mut self) -> Self {
        self.warnings.append(&mut self.errors);
        self
    }

    /// Prints the warnings, and fails with the errors if there are any. Whoever gave no `result`
    /// has reported why.
    pub(crate) fn finish<T>(mut self, result: Option<T>) -> anyhow::Result<T> {
        self.warnings.sort();
        self.warnings.dedup();
        self.warnings.iter().for_each(terminal::warn);
        self.errors.sort();
        self.errors.dedup();
        match result {
            Some(result) if self.errors.is_empty() => {
                anyhow::ensure!(
                    !self.is_strict || self.warnings.is_empty(),
                    "--strict allows no warning"
                );
                Ok(result)
            }
            _ => Err(InputErrors(self.errors).into()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the input has {} errors", .0.len())]
struct InputErrors(Vec<Finding>);

/// Prints why a command failed, with a line for each error in its input.
pub fn print_error(error: &anyhow::Error) {
    match error.downcast_ref::<InputErrors>() {
        Some(InputErrors(errors)) => errors.iter().for_each(terminal::error),
        None => terminal::error(terminal::causes(error)),
    }
}
