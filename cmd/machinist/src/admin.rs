//! The flags of the commands for administrators.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum, ValueHint};
use machinist_cli as cli;

use crate::start::selection::{self, Name, Term};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the MachineConfig that the controller would render, with no cluster
    #[command(after_help = "Examples:
  machinist render -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42
  kubectl get mc,mcp -o yaml | machinist render -f - --pool worker -o json")]
    Render(Render),

    /// Build a pool's image from files, with no cluster, daemon or root, and print its digest
    #[command(after_help = "Examples:
  machinist build -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42 \\
      --push registry.example.com/os/worker:test
  machinist build -f config/ --pool worker --base-image quay.io/fedora/fedora-bootc:42 \\
      --oci-layout ./image")]
    Build(Build),

    /// Show what applying files would change, or compare two renders
    #[command(after_help = "Exit status: 0 if nothing differs, 1 if something does, 2 on an error.

Examples:
  machinist diff -f config/ --pool worker     # against the cluster
  machinist diff old.yaml new.yaml            # two renders: files, or names in the cluster
  machinist diff --pool worker main/ branch/  # two folders, with no cluster")]
    Diff(Diff),

    /// Say which MachineConfig supplied a path or unit, and which were overridden
    #[command(after_help = "Examples:
  machinist blame --pool worker /etc/chrony.conf
  machinist blame --pool worker -f config/ chronyd.service")]
    Blame(Blame),

    /// Show pools, builds, the override, the observer and the leader
    #[command(after_help = "Examples:
  machinist status
  machinist status --context staging --watch
  machinist status -o json | jq -r '.pools[].image'")]
    Status(Status),

    /// Show which of the pools' old images can be deleted from the registry, and with --delete do so
    #[command(after_help = "Examples:
  machinist prune                             # only print
  machinist prune --delete
  machinist prune --pool worker --keep 3 --older-than 7d --delete")]
    Prune(Prune),
}

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.required(true)))]
pub(crate) struct Render {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    pool: Pool,
    /// The form of the output
    #[arg(short, long, default_value = "yaml")]
    output: Format,
    /// Fail on warnings too, such as a misspelt key
    #[arg(long)]
    strict: bool,
}

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.required(true)))]
#[command(group(ArgGroup::new("destination").required(true).args(["push", "oci_layout"])))]
pub(crate) struct Build {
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
    /// Take the base image's mirrors from this file [default: Podman's registries.conf]
    #[arg(long, value_name = "FILE")]
    registries_conf: Option<PathBuf>,
    #[command(flatten)]
    registry: Registry,
}

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.requires("pool")))]
pub(crate) struct Diff {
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

#[derive(Args)]
#[command(mut_arg("filename", |arg| arg.num_args(1).help("Look in this file, folder or - (stdin), not in the cluster; repeatable")))]
pub(crate) struct Blame {
    /// An absolute path, or the name of a unit
    #[arg(value_name = "PATH-OR-UNIT")]
    subject: String,
    /// The pool
    #[arg(long, value_name = "NAME")]
    pool: String,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub(crate) struct Status {
    /// Print data for programs instead
    #[arg(short, long)]
    output: Option<Format>,
    /// Print again whenever something changes
    #[arg(short, long)]
    watch: bool,
    /// Exit with 1 unless there is a leader, and nothing is Degraded or Unknown
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Read only what concerns these controllers, as in `render,build` or `*,-build`
    #[arg(long, default_value = "*", value_delimiter = ',', allow_hyphen_values = true, value_parser = selection::parse, value_name = "NAMES")]
    controllers: Vec<Term>,
    /// The manager's namespace
    #[arg(short, long, default_value = "machinist")]
    namespace: String,
    /// The namespace of the Lease [default: --namespace]
    #[arg(long, value_name = "NAMESPACE")]
    resourcelock_namespace: Option<String>,
    /// The name of the Lease
    #[arg(long, value_name = "NAME", default_value = "machinist")]
    leader_elect_resource_name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
#[command(mut_arg("authfile", |arg| arg.help("Take registry logins from this file, not from the pool's push Secret")))]
pub(crate) struct Prune {
    /// The pool [default: every pool that has a MachineOSConfig]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Delete. Without this flag, nothing is changed
    #[arg(long)]
    delete: bool,
    /// Keep this many of a pool's most recent images, besides the current one
    #[arg(long, default_value = "10", value_name = "COUNT")]
    keep: usize,
    /// Delete only images that stopped being current this long ago; 0s also takes those of unknown age
    #[arg(long, default_value = "30d", value_parser = crate::flags::duration, value_name = "DURATION")]
    older_than: Duration,
    /// The manager's namespace, which holds the push Secrets
    #[arg(short, long, default_value = "machinist")]
    namespace: String,
    #[command(flatten)]
    registry: Registry,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
struct Registry {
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

#[derive(Args)]
struct Files {
    /// Files, folders, or - for stdin
    #[arg(short, long, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// Read folders inside folders too
    #[arg(short = 'R', long)]
    recursive: bool,
}

#[derive(Args)]
struct Pool {
    /// The pool. If the files lack it, it selects the MachineConfigs whose role is NAME
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// The base image, unless a MachineConfig or a ControllerConfig names one
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
}

#[derive(Args)]
struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        // As with `kubectl diff`, 1 is taken: it means that there are differences.
        let failure = if matches!(self, Self::Diff(_)) { 2 } else { 1 };
        let status = match self {
            Self::Render(flags) => cli::Render::from(flags).run().map(|()| 0),
            Self::Build(flags) => cli::Build::from(flags).run().await.map(|()| 0),
            Self::Diff(flags) => cli::Diff::from(flags).run().await.map(u8::from),
            Self::Blame(flags) => cli::Blame::from(flags).run().await.map(|()| 0),
            Self::Status(flags) => cli::Status::from(flags).run().await.map(|()| 0),
            Self::Prune(flags) => cli::Prune::from(flags).run().await.map(|()| 0),
        };
        status.inspect_err(cli::print_error).unwrap_or(failure).into()
    }
}

impl From<Render> for cli::Render {
    fn from(Render { files, pool: Pool { pool, base_image }, output, strict }: Render) -> Self {
        Self { files: files.into(), pool, base_image, format: output.into(), strict }
    }
}

impl From<Build> for cli::Build {
    fn from(flags: Build) -> Self {
        Self {
            files: flags.files.into(),
            pool: flags.pool.pool,
            base_image: flags.pool.base_image,
            architectures: flags.architectures,
            output: match flags.oci_layout {
                Some(folder) => cli::Output::Layout { folder, tag: flags.tag },
                None => cli::Output::Push(flags.push.unwrap_or_default()),
            },
            registries_conf: flags.registries_conf,
            registry: flags.registry.into(),
        }
    }
}

impl From<Diff> for cli::Diff {
    fn from(Diff { old, new, files, pool, base_image, connection }: Diff) -> Self {
        let comparison = match old.zip(new) {
            Some((old, new)) => {
                cli::Comparison::Renders { old, new, pool, recursive: files.recursive }
            }
            None => cli::Comparison::Apply { files: files.into(), pool: pool.unwrap_or_default() },
        };
        Self { comparison, base_image, connection: connection.into() }
    }
}

impl From<Blame> for cli::Blame {
    fn from(Blame { subject, pool, files, connection }: Blame) -> Self {
        Self { subject, pool, files: files.into(), connection: connection.into() }
    }
}

impl From<Status> for cli::Status {
    fn from(flags: Status) -> Self {
        Self {
            connection: flags.connection.into(),
            lease_namespace: flags
                .resourcelock_namespace
                .unwrap_or_else(|| flags.namespace.clone()),
            lease_name: flags.leader_elect_resource_name,
            namespace: flags.namespace,
            format: flags.output.map(Into::into),
            watch: flags.watch,
            check: flags.check,
            controllers: selection::enabled(&flags.controllers)
                .into_iter()
                .map(Into::into)
                .collect(),
        }
    }
}

impl From<Prune> for cli::Prune {
    fn from(flags: Prune) -> Self {
        Self {
            pool: flags.pool,
            delete: flags.delete,
            keep: flags.keep,
            older_than: flags.older_than,
            namespace: flags.namespace,
            registry: flags.registry.into(),
            connection: flags.connection.into(),
        }
    }
}

impl From<Registry> for cli::RegistryOptions {
    fn from(Registry { authfile, ca_file, insecure_registry }: Registry) -> Self {
        Self { auth_file: authfile, ca_files: ca_file, insecure_registries: insecure_registry }
    }
}

impl From<Name> for cli::Controller {
    fn from(name: Name) -> Self {
        match name {
            Name::Render => Self::Render,
            Name::Build => Self::Build,
            Name::ResourceOverride => Self::ResourceOverride,
            Name::ConfigObserver => Self::ConfigObserver,
        }
    }
}

impl From<Files> for cli::Files {
    fn from(Files { filename, recursive }: Files) -> Self {
        Self { paths: filename, recursive }
    }
}

impl From<Connection> for cli::Connection {
    fn from(Connection { kubeconfig, context }: Connection) -> Self {
        Self { kubeconfig, context }
    }
}

impl From<Format> for cli::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Yaml => Self::Yaml,
            Format::Json => Self::Json,
        }
    }
}
