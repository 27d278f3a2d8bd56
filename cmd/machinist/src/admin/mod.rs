//! The commands for administrators. Each command has a file for its flags.

mod blame;
mod build;
mod check;
mod convert;
mod diff;
mod history;
mod pin;
mod preview;
mod prune;
mod render;
mod shared;
mod status;

use std::process::ExitCode;

use clap::Subcommand;
use machinist_cli as cli;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Find all that the API server, the controllers or a build would refuse or leave out, with no cluster
    Check(check::Args),

    /// Print the MachineConfig that the controller would render, with no cluster
    Render(render::Args),

    /// Build a pool's image from files, with no cluster, daemon or root, and print its digest
    Build(build::Args),

    /// Show what applying files would change, or compare two renders or two images
    Diff(diff::Args),

    /// Print the MachineConfigs that Butane files stand for, for kubectl or Git
    Convert(convert::Args),

    /// Say which MachineConfig supplied a path or unit, and which were overridden
    Blame(blame::Args),

    /// Show what a resource override policy would do to workloads, and what it would free
    Preview(preview::Args),

    /// Show pools, builds, the override, the observer and the leader
    Status(status::Args),

    /// List a pool's images: when each was current, what changed, and what runs it
    History(history::Args),

    /// Print a pool's policy with an image pinned, to go back or to promote
    Pin(pin::Args),

    /// Show which of the pools' old images can be deleted from the registry, and with --delete do so
    Prune(prune::Args),
}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        // As with `kubectl diff`, 1 is taken: it means that there are differences.
        let failure = if matches!(self, Self::Diff(_)) { 2 } else { 1 };
        let status = match self {
            Self::Check(flags) => {
                cli::Check::from(flags).run().await.map(|passes| u8::from(!passes))
            }
            Self::Render(flags) => cli::Render::from(flags).run().await.map(|()| 0),
            Self::Build(flags) => cli::Build::from(flags).run().await.map(|()| 0),
            Self::Diff(flags) => cli::Diff::from(flags).run().await.map(u8::from),
            Self::Convert(flags) => cli::Convert::from(flags).run().map(|()| 0),
            Self::Blame(flags) => cli::Blame::from(flags).run().await.map(|()| 0),
            Self::Preview(flags) => cli::Preview::from(flags).run().await.map(|()| 0),
            Self::Status(flags) => cli::Status::from(flags).run().await.map(|()| 0),
            Self::History(flags) => cli::History::from(flags).run().await.map(|()| 0),
            Self::Pin(flags) => cli::Pin::from(flags).run().await.map(|()| 0),
            Self::Prune(flags) => cli::Prune::from(flags).run().await.map(|()| 0),
        };
        status.inspect_err(cli::print_error).unwrap_or(failure).into()
    }
}
