//! The flags of `machinist build`.

use std::path::PathBuf;

use clap::{ArgGroup, ValueHint};
use machinist_cli as cli;

use super::shared::{Files, Mirrors, Pool, Registry};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist build -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42 \\
      --push registry.example.com/os/worker:test
  machinist build -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42 \\
      --oci-layout ./image")]
#[command(mut_arg("filename", |arg| arg.required(true)))]
#[command(group(ArgGroup::new("destination").required(true).args(["push", "oci_layout"])))]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    pool: Pool,
    /// Build only for these, as in `amd64,arm64` [default: the MachineOSPolicy's, or else all of the base's]
    #[arg(long, value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new(), value_name = "NAMES")]
    architectures: Vec<String>,
    /// Push the image here
    #[arg(long, value_name = "REF")]
    push: Option<String>,
    /// Write the image to this folder instead, as an OCI layout
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    oci_layout: Option<PathBuf>,
    /// The image's name in the layout
    #[arg(long, default_value = "latest", conflicts_with = "push")]
    tag: String,
    /// Sign the image with the private key in this file, whose password is $COSIGN_PASSWORD; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "oci_layout")]
    sign_key: Vec<PathBuf>,
    /// Fail on warnings too, before anything is pushed or written
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    mirrors: Mirrors,
    #[command(flatten)]
    registry: Registry,
}

impl From<Args> for cli::Build {
    fn from(flags: Args) -> Self {
        Self {
            files: flags.files.into(),
            pool: flags.pool.pool,
            base_image: flags.pool.base_image,
            architectures: flags.architectures,
            output: match flags.oci_layout {
                Some(folder) => cli::Output::Layout { folder, tag: flags.tag },
                None => cli::Output::Push(flags.push.unwrap_or_default()),
            },
            sign_keys: flags.sign_key,
            registries_conf: flags.mirrors.registries_conf,
            registry: flags.registry.into(),
            strict: flags.strict,
        }
    }
}
