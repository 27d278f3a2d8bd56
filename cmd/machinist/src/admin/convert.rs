//! The flags of `machinist convert`.

use machinist_cli as cli;

use super::shared::Files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist convert -f 50-time.bu | kubectl apply -f -
  machinist convert -f butane/ --files-dir files/ > machine-configs.yaml")]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
}

impl From<Args> for cli::Convert {
    fn from(Args { files }: Args) -> Self {
        Self { files: files.into() }
    }
}
