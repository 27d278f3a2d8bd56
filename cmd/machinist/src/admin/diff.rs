//! The flags of `machinist diff`.

use clap::ValueHint;
use machinist_cli as cli;

use super::shared::{Connection, Files};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if nothing differs, 1 if something does, 2 on an error.

Examples:
  machinist diff -f config/ --pool worker     # against the cluster
  machinist diff old.yaml new.yaml            # two renders: files, or names in the cluster
  machinist diff --pool worker main/ branch/  # two folders, with no cluster")]
#[command(mut_arg("filename", |arg| arg.requires("pool")))]
pub(crate) struct Args {
    /// The older render: a file, or the name of a MachineConfig in the cluster
    #[arg(value_name = "A", requires = "new", required_unless_present = "filename", conflicts_with = "filename", value_hint = ValueHint::AnyPath)]
    old: Option<String>,
    /// The newer render
    #[arg(value_name = "B", value_hint = ValueHint::AnyPath)]
    new: Option<String>,
    #[command(flatten)]
    files: Files,
    /// The pool. With A and B, those that are paths are rendered for it first
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// The manager's --base-image [default: that of the pool's current render]
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl From<Args> for cli::Diff {
    fn from(Args { old, new, files, pool, base_image, connection }: Args) -> Self {
        let comparison = match old.zip(new) {
            Some((old, new)) => {
                cli::Comparison::Renders { old, new, pool, recursive: files.recursive }
            }
            None => cli::Comparison::Apply { files: files.into(), pool: pool.unwrap_or_default() },
        };
        Self { comparison, base_image, connection: connection.into() }
    }
}
