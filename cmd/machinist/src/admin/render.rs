//! The flags of `machinist render`.

use machinist_cli as cli;

use super::shared::{Files, Format, Pool};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist render -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42
  kubectl get mc,mcp -o yaml | machinist render -f - --pool worker -o json")]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    pool: Pool,
    /// The form of the output
    #[arg(short, long, default_value = "yaml")]
    output: Format,
    /// Fail on warnings too: all that `check` finds without a base
    #[arg(long)]
    strict: bool,
}

impl From<Args> for cli::Render {
    fn from(Args { files, pool: Pool { pool, base_image }, output, strict }: Args) -> Self {
        Self { files: files.into(), pool, base_image, format: output.into(), strict }
    }
}
