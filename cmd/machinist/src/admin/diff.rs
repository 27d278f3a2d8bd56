//! The flags of `machinist diff`.

use clap::{ValueEnum, ValueHint};
use machinist_cli as cli;

use super::shared::{Connection, Files, Registry};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if nothing differs, 1 if something does, 2 on an error or a change that
the controllers would refuse.

Examples:
  machinist diff -f config/ --prune          # every pool, against the cluster
  machinist diff old.yaml new.yaml           # two renders: files, or names in the cluster
  machinist diff main/ branch/ -o markdown   # two folders, with no cluster
  machinist diff example.com/os:a example.com/os:b   # two images, with their bases"
)]
pub(crate) struct Args {
    /// The older side: a file, a folder, an image, or the name of a MachineConfig in the cluster
    #[arg(value_name = "A", requires = "new", required_unless_present = "filename", conflicts_with = "filename", value_hint = ValueHint::AnyPath)]
    old: Option<String>,
    /// The newer side
    #[arg(value_name = "B", value_hint = ValueHint::AnyPath)]
    new: Option<String>,
    #[command(flatten)]
    files: Files,
    /// Compare only this pool [default: every pool]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// With -f, take objects that were applied earlier and are not in the files as deleted
    #[arg(long)]
    prune: bool,
    /// The manager's --base-image [default: that of the pool's current render]
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
    /// The form of the output
    #[arg(short, long, default_value = "text")]
    output: Format,
    /// Show the contents of private files, and keys, logins and password hashes
    #[arg(long)]
    show_secrets: bool,
    #[command(flatten)]
    registry: Registry,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl From<Args> for cli::Diff {
    fn from(flags: Args) -> Self {
        let files = flags.files.into();
        Self {
            comparison: match flags.old.zip(flags.new) {
                Some((old, new)) => cli::Comparison::Renders { old, new, files },
                None => cli::Comparison::Apply { files, prune: flags.prune },
            },
            pool: flags.pool,
            base_image: flags.base_image,
            format: match flags.output {
                Format::Text => cli::DiffFormat::Text,
                Format::Json => cli::DiffFormat::Json,
                Format::Markdown => cli::DiffFormat::Markdown,
            },
            secrets: if flags.show_secrets { cli::Secrets::Shown } else { cli::Secrets::Hidden },
            registry: flags.registry.into(),
            connection: flags.connection.into(),
        }
    }
}
