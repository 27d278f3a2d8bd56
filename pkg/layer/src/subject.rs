//! What an error or a warning is about, so that a command can give its file and line.

/// A part of a MachineConfig.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A file, directory or link.
    Path(String),
    /// A unit, with its drop-ins.
    Unit(String),
    /// A field of a user or a group.
    Account {
        /// `users` or `groups`.
        list: &'static str,
        /// The account's name.
        name: String,
        /// The field, or `name` for the account as a whole.
        field: &'static str,
    },
    /// A field of `spec`, such as `config.storage.disks` or `kernelArguments[2]`.
    Field(String),
}

impl Subject {
    /// The position in `spec.kernelArguments`, if this is one of its items.
    pub fn kernel_argument(&self) -> Option<usize> {
        let Self::Field(field) = self else { return None };
        field.strip_prefix("kernelArguments[")?.strip_suffix(']')?.parse().ok()
    }

    pub(crate) fn path(path: impl AsRef<std::path::Path>) -> Self {
        Self::Path(path.as_ref().to_string_lossy().into())
    }

    pub(crate) fn unit(name: impl ToString) -> Self {
        Self::Unit(name.to_string())
    }

    pub(crate) fn user(name: &str, field: &'static str) -> Self {
        Self::Account { list: "users", name: name.into(), field }
    }

    pub(crate) fn group(name: &str, field: &'static str) -> Self {
        Self::Account { list: "groups", name: name.into(), field }
    }
}

/// What a build does about a part of a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The build fails.
    Refused,
    /// The image lacks it, or hosts do not get it as it is written.
    LeftOut,
}

/// An error or a warning of a build.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    /// The text, which names its subject.
    pub message: String,
    /// What the build does.
    pub effect: Effect,
    /// The part of the config that causes it.
    pub subject: Subject,
}
