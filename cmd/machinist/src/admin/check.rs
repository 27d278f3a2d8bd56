//! The flags of `machinist check`.

use clap::ValueEnum;
use machinist_cli as cli;

use super::shared::{Files, Mirrors, Registry};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if the files pass, 1 if they do not.

Examples:
  machinist check -f config/
  machinist check -f config/ --base-image quay.io/fedora/fedora-bootc:42
  machinist check -f config/ -R -o github    # in GitHub Actions")]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    /// Check only this pool; repeatable [default: every pool of the files]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pool: Vec<String>,
    /// The manager's base image. Reads each pool's base, to check owners, units and paths against it
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
    /// The form of the output
    #[arg(short, long, default_value = "text")]
    output: Format,
    #[command(flatten)]
    mirrors: Mirrors,
    #[command(flatten)]
    registry: Registry,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Github,
}

impl From<Args> for cli::Check {
    fn from(flags: Args) -> Self {
        Self {
            files: flags.files.into(),
            pools: flags.pool,
            base_image: flags.base_image,
            format: match flags.output {
                Format::Text => cli::CheckFormat::Text,
                Format::Json => cli::CheckFormat::Json,
                Format::Github => cli::CheckFormat::Github,
            },
            registries_conf: flags.mirrors.registries_conf,
            registry: flags.registry.into(),
        }
    }
}
