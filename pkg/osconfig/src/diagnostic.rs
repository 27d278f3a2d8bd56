//! Why a render failed, or what it ignored.

use std::fmt;

use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{self as ignition, FieldPath};

/// An error or a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The MachineConfig at fault. `None` if it is the pool, or the merged result as a whole.
    pub machine_config: Option<String>,
    /// The field, from the root of the object. It may be empty.
    pub path: FieldPath,
    /// The cause.
    pub message: String,
}

impl Diagnostic {
    /// A problem with `spec.<field>` of the pool or of the merged result.
    pub(crate) fn in_spec(field: &'static str, message: impl fmt::Display) -> Self {
        Self { path: FieldPath(vec!["spec".into(), field.into()]), ..Self::general(message) }
    }

    /// A problem that belongs to no one object or field.
    pub fn general(message: impl fmt::Display) -> Self {
        Self { machine_config: None, path: FieldPath::default(), message: message.to_string() }
    }

    pub(crate) fn in_config(problem: ignition::FieldError) -> Self {
        let path = ["spec".into(), "config".into()].into_iter().chain(problem.path.0).collect();
        Self { path: FieldPath(path), ..Self::general(problem.message) }
    }

    pub(crate) fn of(self, machine_config: &MachineConfig) -> Self {
        Self { machine_config: machine_config.metadata.name.clone(), ..self }
    }

    pub(crate) fn at_index(self, index: usize) -> Self {
        Self { path: self.path.join(index), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.machine_config {
            write!(f, "MachineConfig {name}: ")?;
        }
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Why a pool has no new render.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", summary(.errors))]
pub struct RenderError {
    /// The errors of every invalid MachineConfig, in merge order.
    pub errors: Vec<Diagnostic>,
    /// The keys that were ignored. A misspelt key often explains an error.
    pub warnings: Vec<Diagnostic>,
}

impl From<Diagnostic> for RenderError {
    fn from(error: Diagnostic) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }
}

/// The first few problems on one line, short enough for a condition.
pub fn summary(problems: &[Diagnostic]) -> String {
    const SHOWN: usize = 10;
    const CHARACTERS_EACH: usize = 800;
    let shorten =
        |problem: &Diagnostic| problem.to_string().chars().take(CHARACTERS_EACH).collect();
    let mut parts: Vec<String> = problems.iter().take(SHOWN).map(shorten).collect();
    if problems.len() > SHOWN {
        parts.push(format!("and {} more", problems.len() - SHOWN));
    }
    parts.join("; ")
}
