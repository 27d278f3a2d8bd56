//! The flags that several commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use machinist_cli as cli;

#[derive(Args)]
pub(super) struct Files {
    /// Files, folders, or - for stdin
    #[arg(short, long, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// Read folders inside folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The folder of the local files that Butane names [default: the Butane file's own]
    #[arg(short = 'd', long, value_name = "FOLDER", value_hint = clap::ValueHint::DirPath)]
    files_dir: Option<PathBuf>,
}

impl From<Files> for cli::Files {
    fn from(Files { filename, recursive, files_dir }: Files) -> Self {
        Self { paths: filename, recursive, files_dir }
    }
}

#[derive(Args)]
pub(super) struct Pool {
    /// The pool. If the files lack it, it selects the MachineConfigs whose role is NAME
    #[arg(long, value_name = "NAME")]
    pub(super) pool: String,
    /// The base image, unless a MachineConfig or a ControllerConfig names one
    #[arg(long, value_name = "REF")]
    pub(super) base_image: Option<String>,
}

#[derive(Args)]
pub(super) struct Mirrors {
    /// Take the base image's mirrors from this file [default: Podman's registries.conf]
    #[arg(long, value_name = "FILE")]
    pub(super) registries_conf: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Registry {
    /// Take registry logins from this file, not from Podman's and Docker's
    #[arg(long, value_name = "FILE")]
    authfile: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file; repeatable
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// Use plain HTTP for this registry; repeatable
    #[arg(long, value_parser = crate::flags::registry_host, value_name = "HOST:PORT")]
    insecure_registry: Vec<String>,
}

impl From<Registry> for cli::RegistryOptions {
    fn from(Registry { authfile, ca_file, insecure_registry }: Registry) -> Self {
        Self { auth_file: authfile, ca_files: ca_file, insecure_registries: insecure_registry }
    }
}

#[derive(Args)]
pub(super) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl From<Connection> for cli::Connection {
    fn from(Connection { kubeconfig, context }: Connection) -> Self {
        Self { kubeconfig, context }
    }
}

// For the commands that reach a pool's registry as the manager does. clap would take a doc comment
// for the command's description.
#[derive(Args)]
#[command(mut_arg("authfile", |arg| arg.help("Take registry logins from this file, not from the pool's push Secret")))]
pub(super) struct PoolAccess {
    /// The manager's namespace, which holds the push Secrets
    #[arg(short, long, default_value = "machinist")]
    pub(super) namespace: String,
    #[command(flatten)]
    pub(super) registry: Registry,
    #[command(flatten)]
    pub(super) connection: Connection,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Yaml,
    Json,
}

impl From<Format> for cli::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Yaml => Self::Yaml,
            Format::Json => Self::Json,
        }
    }
}
